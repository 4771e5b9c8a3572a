//! The PostgreSQL of docs/examples, used from the consumer's pods and from a laptop through the tunnel.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};
use std::{ffi::OsStr, fs, path::PathBuf};

use kbind_e2e::{
    Cluster, Object, Process, Result, Run, Value, ensure, eventually, free_port, json, repository,
    scratch_dir, text,
};

use crate::agent::Agent;
use crate::front::{self, Front};
use crate::nodes::Clusters;
use crate::{development, install, settled_pods};

/// hack/pods makes it from Debian's package.
const IMAGE: &str = "localhost/postgres:debian";
const GRACE: u64 = 8;

pub struct Story<'a> {
    pub provider: &'a Cluster,
    pub consumer: &'a Cluster,
    pub front: Front,
    home: PathBuf,
}

/// An order in the namespace `shop`. Both there and in `other`, a pod of its name has its credentials.
struct Database {
    order: Object,
    uri: String,
}

impl Story<'_> {
    pub fn kbind(&self, user: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Run> {
        Ok(kbind_e2e::kbind(&self.home)?
            .env("KUBECONFIG", self.consumer.kubeconfig())
            .env("KBIND_SERVER", &self.front.url)
            .env("KBIND_CA_FILE", &self.front.ca_file)
            .env("KBIND_TOKEN", self.provider.user_token(user)?)
            .env("NO_PROXY", "*")
            .args(args))
    }

    fn exec(&self, namespace: &str, pod: &str, script: &str) -> Run {
        self.consumer
            .kubectl(["exec", "-n", namespace, pod, "--", "sh", "-ec", script])
    }

    /// The nodes have no storage class, so each claim needs a volume that is made by hand.
    pub async fn volume(&self, name: &str, size: &str) -> Result<()> {
        let disk = scratch_dir("disk")?;
        fs::set_permissions(&disk, fs::Permissions::from_mode(0o777))?;
        let spec = json!({"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": disk}});
        self.provider.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})).await?;
        Ok(())
    }

    async fn order(&self, name: &str) -> Result<Database> {
        self.volume(name, "1Gi").await?;
        let metadata = json!({"name": name, "namespace": "shop"});
        let order = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Postgres", "metadata": metadata, "spec": {}});
        let order = self.consumer.create(&order).await?;
        order.ready().await?;
        let [login, trust] = ["postgres", "postgres-ca"].map(|end| {
            self.consumer
                .object("secrets", "shop", &format!("{name}-{end}"))
        });
        let authority = trust.exists().await?["data"].take();
        assert_eq!(
            authority
                .as_object()
                .map(|it| it.keys().map(String::as_str).collect()),
            Some(vec!["ca.crt"])
        );
        login.exists().await?;
        let uri = login.secret_value("uri").await?;
        assert!(
            uri.ends_with(&format!("@{name}-postgres:5432/app?sslmode=verify-full")),
            "{uri}"
        );

        let spec = json!({
            "terminationGracePeriodSeconds": 0, "securityContext": {"runAsUser": 999},
            "volumes": [{"name": "ca", "secret": {"secretName": trust.name(), "optional": true}}],
            "containers": [{
                "name": "app", "image": IMAGE, "command": ["sleep", "3600"], "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
                "env": [{"name": "PGSSLROOTCERT", "value": "/ca/ca.crt"}, {"name": "PGCONNECT_TIMEOUT", "value": "10"},
                    {"name": "URI", "valueFrom": {"secretKeyRef": {"name": login.name(), "key": "uri", "optional": true}}}],
            }],
        });
        let pods = ["shop", "other"].map(async |namespace| {
            let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec});
            self.consumer.create(&pod).await?.ready().await
        });
        futures::future::try_join_all(pods).await?;
        Ok(Database { order, uri })
    }

    async fn write_and_read(&self, database: &Database) -> Result<()> {
        let name = database.order.name();
        eventually("the database", async || {
            self.exec("shop", name, r#"psql "$URI" -c 'select 1'"#)
                .ok()
                .await
        })
        .await?;
        let sql = r#"psql "$URI" -qAt -c 'create table rows as select generate_series(1, 1000) n' -c 'select sum(n) from rows'"#;
        assert_eq!(self.exec("shop", name, sql).ok().await?, "500500\n");
        // With the right password, and with no check of the certificate that could be what fails.
        let uri = database
            .uri
            .replace(":5432", ".shop:5432")
            .replace("verify-full", "require");
        let attempt = format!("psql '{uri}' -c 'select 1'");
        self.exec("shop", name, &attempt).ok().await?;
        let refusal = self.exec("other", name, &attempt).fails().await?;
        ensure!(
            ["closed the connection", "reset by peer"]
                .iter()
                .any(|it| refusal.contains(it)),
            "{refusal}"
        );
        Ok(())
    }

    async fn delete(&self, database: &Database) -> Result<()> {
        let service = self.consumer.object(
            "services",
            "shop",
            &format!("{}-postgres", database.order.name()),
        );
        service.get().await?;
        database.order.delete().await?;
        tokio::try_join!(service.gone(), database.order.gone()).map(drop)
    }

    async fn logs(&self, database: &Database) -> Result<()> {
        let (name, log) = (database.order.name(), scratch_dir("logs")?.join("log"));
        let arguments = ["logs", "-f", &format!("postgres/{name}"), "-n=shop"];
        let refusal = self.kbind("carol", arguments)?.fails().await?;
        assert!(
            refusal.contains("neither you nor a team of yours"),
            "{refusal}"
        );
        let mut follow = Process::spawn(self.kbind("bob", arguments)?.command(), &log)?;
        let mut shows = async |words: &str| {
            let has_them = async || {
                let printed = fs::read_to_string(&log)?;
                ensure!(printed.matches(words).count() == 1, "{printed}");
                Ok(())
            };
            follow.until(words, has_them).await
        };
        shows("ready to accept connections").await?;
        self.exec("shop", name, r#"psql "$URI" -c 'select "<b>nothing"'"#)
            .fails()
            .await?;
        shows(r#"column "<b>nothing" does not exist"#).await?;

        let agent = Agent::start(self.kbind("bob", ["mcp", "-n=shop"])?).await?;
        let logs = agent
            .ok("get_logs", json!({"template": "postgres", "name": name}))
            .await?;
        assert!(text(&logs["logs"]).contains("<b>nothing"), "{logs}");

        let copy = self
            .provider
            .find("postgreses.infrastructure.faros.sh", |it| {
                it["metadata"]["name"] == name
            })
            .await?;
        let (grant, namespace) = (self.grant().await?, copy.namespace());
        let page = format!(
            "{}/grants/{}/instances/postgreses.infrastructure.faros.sh/{name}/logs?namespace={namespace}",
            self.front.url,
            grant.name()
        );
        let root = reqwest::Certificate::from_pem(&fs::read(&self.front.ca_file)?)?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([root])
            .build()?;
        let open = async |user| {
            anyhow::Ok(
                client
                    .get(&page)
                    .bearer_auth(self.provider.user_token(user)?)
                    .send()
                    .await?,
            )
        };
        let html = open("bob").await?.text().await?;
        assert!(html.contains("nothing") && !html.contains("<b>"), "{html}");
        assert_eq!(open("carol").await?.status(), 404);
        Ok(())
    }

    /// The link of a port-forward has nothing else on it that could keep nginx from closing it.
    async fn stay_silent_from_a_laptop(&self, database: &Database) -> Result<()> {
        let (name, port, dir) = (database.order.name(), free_port()?, scratch_dir("forward")?);
        let arguments = [
            "port-forward",
            &format!("postgres/{name}"),
            &format!("{port}:5432"),
            "-n=shop",
        ];
        self.kbind("carol", arguments)?.fails().await?;
        let mut forward = Process::spawn(self.kbind("bob", arguments)?.command(), dir.join("log"))?;
        let trust = self
            .consumer
            .object("secrets", "shop", &format!("{name}-postgres-ca"));
        fs::write(dir.join("ca.crt"), trust.secret_value("ca.crt").await?)?;
        let uri = format!(
            "{}&hostaddr=127.0.0.1&port={port}&sslrootcert={}/ca.crt",
            database.uri,
            dir.display()
        );
        let query = async |sql: &str| Run::new("psql").args([&uri, "-At", "-c", sql]).ok().await;
        forward
            .until("the port", async || query("select 1").await)
            .await?;
        assert_eq!(
            query("select count(*) from pg_sleep(63), rows").await?,
            "1000\n"
        );
        Ok(())
    }

    /// Runs pgbench on one connection until that is cut, and `cut` once it is open. Gives the time
    /// from what `cut` gives to the end.
    async fn until_cut(
        &self,
        pod: &str,
        cut: impl Future<Output = Result<Instant>>,
    ) -> Result<Duration> {
        let name = kbind_e2e::unique("old");
        let old = async {
            self.exec(
                "shop",
                pod,
                &format!(r#"PGAPPNAME={name} pgbench -n -S -T120 -R20 "$URI""#),
            )
            .fails()
            .await?;
            anyhow::Ok(Instant::now())
        };
        let cut = async {
            let count = format!(
                r#"psql "$URI" -Atc "select count(*) from pg_stat_activity where application_name = '{name}' and query ~ 'abalance'""#
            );
            eventually("pgbench", async || {
                ensure!(self.exec("shop", pod, &count).ok().await? == "1\n");
                Ok(())
            })
            .await?;
            cut.await
        };
        let (ended, began) = tokio::try_join!(old, cut)?;
        Ok(ended.saturating_duration_since(began))
    }

    /// Each run of pgbench has new connections that last a second, and none of them may fail.
    async fn restart_under_load(
        &self,
        pod: &str,
        cluster: &Cluster,
        deployment: &str,
    ) -> Result<()> {
        let (done, mut runs) = (std::cell::Cell::new(false), 0);
        let load = async {
            while !done.get() {
                self.exec("shop", pod, r#"pgbench -n -S -c2 -T1 -R200 "$URI""#)
                    .ok()
                    .await?;
                runs += 1;
            }
            anyhow::Ok(())
        };
        let restart = async {
            let labels = format!("app.kubernetes.io/name={deployment}");
            let before = cluster.list("pods", "kbind", &labels).await?;
            cluster
                .kubectl(["rollout", "restart", "-n=kbind", "deployment", deployment])
                .ok()
                .await?;
            let mut stopping = Instant::now();
            eventually("a pod to stop", async || {
                let asked = Instant::now();
                if cluster
                    .list("pods", "kbind", &labels)
                    .await?
                    .iter()
                    .any(kbind_e2e::is_deleting)
                {
                    return Ok(());
                }
                stopping = asked;
                kbind_e2e::bail!("none does")
            })
            .await?;
            for pod in &before {
                cluster
                    .object("pods", "kbind", text(&pod["metadata"]["name"]))
                    .gone()
                    .await?;
            }
            done.set(true);
            Ok(stopping)
        };
        let ((), lasted) = tokio::try_join!(load, self.until_cut(pod, restart))?;
        eprintln!(
            "{deployment} restarted under {runs} runs of pgbench, and an old connection went on for {lasted:.1?}"
        );
        assert!(runs > 2 && lasted >= Duration::from_secs(GRACE));
        Ok(())
    }

    async fn grant(&self) -> Result<Object> {
        self.provider
            .find("grants.iam.kbind.io", |it| {
                it["spec"]["exportName"] == "postgres"
            })
            .await
    }

    async fn revoke_under_load(&self, pod: &str) -> Result<()> {
        let revoke = async {
            let (grant, began) = (self.grant().await?, Instant::now());
            grant.delete().await.map(|()| began)
        };
        let lasted = self.until_cut(pod, revoke).await?;
        eprintln!("revoking cut pgbench after {lasted:.1?}");
        assert!(lasted < Duration::from_secs(15));
        Ok(())
    }

    async fn install(&self, values: &Value) -> Result<Process> {
        let konnector =
            json!({"replicas": 1, "tunnel": {"enabled": true, "gracePeriodSeconds": GRACE}});
        tokio::try_join!(
            install(self.provider, "provider", values, &[]),
            install(self.consumer, "konnector", &konnector, &[])
        )?;
        let nginx = self.front.serve(self.provider).await?;
        let template = fs::read_to_string(repository().join("docs/examples/postgres.yaml"))?;
        self.offer(&template.replace("docker.io/library/postgres:17", IMAGE))
            .await?;
        Ok(nginx)
    }

    /// Applies a Template, and has alice bind it for team-a.
    pub async fn offer(&self, yaml: &str) -> Result<Object> {
        let template = self.provider.apply_yaml(yaml).await?.remove(0);
        template.ready().await?;
        let name = template.name();
        eventually("the catalog", async || {
            self.kbind("alice", ["catalog", name])?.ok().await
        })
        .await?;
        self.kbind(
            "alice",
            [
                "bind",
                name,
                "--yes",
                "--group=team-a",
                "--consumer-id=prod",
            ],
        )?
        .ok()
        .await?;
        Ok(template)
    }
}

pub async fn run(clusters: &Clusters) -> Result<()> {
    let Clusters {
        provider, consumer, ..
    } = clusters;
    let story = Story {
        provider,
        consumer,
        front: Front::new()?,
        home: scratch_dir("home")?,
    };
    for (cluster, name) in [
        (provider, "kbind"),
        (consumer, "kbind"),
        (consumer, "shop"),
        (consumer, "other"),
    ] {
        cluster.namespace(name).await?;
    }
    let (one, optional, outside) = (
        json!({"replicas": 1}),
        json!({"enabled": true, "replicas": 1}),
        json!({"type": "NodePort"}),
    );
    let mut values = json!({
        "externalURL": story.front.url, "externalAddress": clusters.provider_address, "gatewayCA": fs::read_to_string(&story.front.ca_file)?,
        "kubernetesAuth": true, "kubernetesAuthSubjects": [{"kind": "Group", "name": "system:authenticated"}],
        "issuer": one, "gateway": one, "templates": optional, "secretgen": optional, "service": outside,
        "tunnel": {"enabled": true, "url": story.front.url, "gracePeriodSeconds": GRACE, "service": outside},
    });
    values["templates"]["devImages"] =
        json!({"node": development::IMAGE, "universal": development::IMAGE});
    let _nginx = story.install(&values).await?;
    let first = story.order("first").await?;
    story.write_and_read(&first).await?;
    story.delete(&first).await?;
    Box::pin(development::run(&story)).await?;

    (
        values["externalAddress"],
        values["tunnel"]["carryAPIServer"],
    ) = ("".into(), true.into());
    install(provider, "provider", &values, &[]).await?;
    settled_pods(provider, 6).await?;
    front::shut_out_the_consumer(provider).await?;
    let second = story.order("second").await?;
    story.write_and_read(&second).await?;
    let meanwhile = async {
        for address in front::closed(provider) {
            let refusal = story
                .exec(
                    "shop",
                    "second",
                    &format!("PGCONNECT_TIMEOUT=2 psql postgresql://{address}"),
                )
                .fails()
                .await?;
            assert!(
                ["refused", "timeout", "No route"]
                    .iter()
                    .any(|it| refusal.contains(it)),
                "{refusal}"
            );
        }
        story.logs(&second).await?;
        story
            .exec("shop", "second", r#"pgbench -i -q "$URI""#)
            .ok()
            .await?;
        story
            .restart_under_load("second", consumer, "kbind-tunnel-agent")
            .await?;
        story.delete(&story.order("third").await?).await
    };
    tokio::try_join!(story.stay_silent_from_a_laptop(&second), meanwhile)?;
    story
        .restart_under_load("second", provider, "kbind-tunnel-server")
        .await?;
    story.revoke_under_load("second").await
}
