//! Both charts and the images, as real pods. hack/pods runs this.

#[path = "../cli/agent.rs"]
#[expect(dead_code, reason = "the CLI's tests use the rest")]
mod agent;
mod chart;
mod contract;
mod development;
mod front;
mod nodes;
mod redis;
mod tunnel;

use std::time::{Duration, Instant};

use kbind_e2e::{
    Cluster, Context, Object, Process, Result, Run, User, Value, Widgets, ensure, eventually,
    free_port, http_client, json, repository, scratch_dir,
};
use nodes::Clusters;

/// The longest that syncing may pause when the leader goes.
const FAILOVER: Duration = Duration::from_secs(20);

fn helm(cluster: &Cluster, args: &[&str]) -> Run {
    Run::new("helm")
        .env("KUBECONFIG", cluster.kubeconfig())
        .args(args)
        .args(["--namespace=kbind", "--wait", "--timeout=2m"])
}

/// `helm upgrade --install` of a chart.
async fn install(cluster: &Cluster, chart: &str, values: &Value, extra: &[&str]) -> Result<String> {
    let folder = repository().join("charts").join(chart);
    let run = helm(cluster, &["upgrade", "--install", "kbind", "--values=-"])
        .arg(folder)
        .args(extra);
    run.stdin(values.to_string()).ok().await
}

/// The UIDs of the pods in `kbind`, once no old one lingers and none has ever crashed.
async fn settled_pods(cluster: &Cluster, count: usize) -> Result<Vec<Value>> {
    let pods = eventually("the pods to settle", async || {
        let pods = cluster.list("pods", "kbind", "").await?;
        ensure!(
            pods.len() == count && pods.iter().all(kbind_e2e::is_ready),
            "{} pods",
            pods.len()
        );
        Ok(pods)
    })
    .await?;
    for pod in &pods {
        assert_eq!(
            pod["status"]["containerStatuses"][0]["restartCount"], 0,
            "{}",
            pod["status"]
        );
    }
    Ok(pods
        .iter()
        .map(|pod| pod["metadata"]["uid"].clone())
        .collect())
}

async fn leading_pod(cluster: &Cluster, service: &str) -> Result<Object> {
    let lease = cluster.object("leases.coordination.k8s.io", "kbind", service);
    let lease = lease
        .eventually("held", |lease| lease["spec"]["holderIdentity"].is_string())
        .await?;
    let holder = lease["spec"]["holderIdentity"]
        .as_str()
        .and_then(|holder| holder.split_once('_'));
    Ok(cluster.object(
        "pods",
        "kbind",
        holder.context("the holder names no pod")?.0,
    ))
}

/// One story, since each step builds on the pods of the one before.
struct Story<'a> {
    provider: &'a Cluster,
    consumer: &'a Cluster,
    values: Value,
    widgets: Widgets,
}

impl<'a> Story<'a> {
    async fn install_and_bind(clusters: &'a Clusters) -> Result<Self> {
        let Clusters {
            provider, consumer, ..
        } = clusters;
        for cluster in [provider, consumer] {
            cluster
                .namespace("kbind")
                .await?
                .label("pod-security.kubernetes.io/enforce", "restricted")
                .await?;
        }
        let port = free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let optional = json!({"enabled": true, "replicas": 1});
        let values = json!({
            "externalURL": url, "externalAddress": clusters.provider_address, "kubernetesAuth": true,
            "kubernetesAuthSubjects": [{"kind": "Group", "name": "system:authenticated"}],
            "templates": optional, "secretgen": optional, "packages": optional, "contracts": optional,
        });
        let notes = install(provider, "provider", &values, &[]).await?;
        assert!(notes.contains(&format!("kbind login {url}")), "{notes}");

        let forward = provider.kubectl([
            "-n=kbind",
            "port-forward",
            "service/kbind-gateway",
            &format!("{port}:80"),
        ]);
        let mut forward = Process::spawn(forward.command(), scratch_dir("forward")?.join("log"))?;
        let client = http_client()?;
        let answers = async || {
            Ok(client
                .get(format!("{url}/api/healthz"))
                .send()
                .await?
                .error_for_status()?)
        };
        forward.until("the gateway", answers).await?;

        let widgets = Widgets::offer(provider).await?;
        let user = User::log_in(
            consumer,
            &url,
            &provider.account_token("default", "pods").await?,
        )
        .await?;
        let about = client.get(format!("{url}/api/provider")).send().await?;
        let about: Value = about.json().await?;
        let export = [
            "export",
            &widgets.export,
            "--yes",
            "--install-konnector",
            "--konnector-image",
            about["konnectorImage"].as_str().context("no image")?,
            "--consumer-id=prod",
        ];
        user.kbind(export)?.ok().await?;
        // Here, while the gateway's port is forwarded.
        Box::pin(redis::order_use_and_delete(provider, &user)).await?;
        Box::pin(contract::keep_and_break(provider)).await?;
        Box::pin(chart::order_change_and_delete(provider, &user)).await?;
        Ok(Self {
            provider,
            consumer,
            values,
            widgets,
        })
    }

    async fn round_trip(&self, name: &str) -> Result<Object> {
        self.widgets
            .round_trip(self.consumer, self.provider, name)
            .await
    }

    async fn pods(&self) -> Result<Vec<Value>> {
        Ok([
            settled_pods(self.provider, 8).await?,
            settled_pods(self.consumer, 2).await?,
        ]
        .concat())
    }

    /// Replaces every pod. Helm also takes over the konnector that the CLI installed.
    async fn upgrade(&mut self) -> Result<()> {
        let before = self.pods().await?;
        self.values["log"] = json!({"level": "debug"});
        self.values["namespaceTemplate"] = json!({"labels": {"tier": "tenant"}});
        let group = self.widgets.api().replacen("widgets.", "", 1);
        let narrow = json!({"log": {"level": "debug"}, "rbac": {"boundResourceGroups": [group]}});
        // Helm 3 does not apply on the server, and has no flag for its conflicts.
        let force = Run::new("helm")
            .args(["upgrade", "--help"])
            .ok()
            .await?
            .contains("--force-conflicts");
        let adopt = ["--take-ownership", "--force-conflicts"];
        tokio::try_join!(
            install(self.provider, "provider", &self.values, &[]),
            install(
                self.consumer,
                "konnector",
                &narrow,
                &adopt[..=usize::from(force)]
            ),
        )?;
        assert!(self.pods().await?.iter().all(|pod| !before.contains(pod)));
        Ok(())
    }

    async fn delete_the_leaders(&self) -> Result<()> {
        let konnector = leading_pod(self.consumer, "kbind-konnector").await?;
        let issuer = leading_pod(self.provider, "kbind-issuer").await?;
        let start = Instant::now();
        for pod in [&konnector, &issuer] {
            pod.delete().await?;
        }
        tokio::try_join!(konnector.gone(), issuer.gone())?;
        self.round_trip("db").await?;
        // A first object in a namespace needs the issuer too.
        let mut widget = self.widgets.manifest("elsewhere", &json!({}));
        widget["metadata"]["namespace"] = self.consumer.new_namespace("app").await?.into();
        self.consumer.create(&widget).await?;
        self.provider
            .find(&self.widgets.api(), |copy| {
                copy["metadata"]["name"] == "elsewhere"
            })
            .await?;
        let pause = start.elapsed();
        eprintln!("syncing went on {pause:.1?} after the leaders were deleted");
        assert!(pause < FAILOVER, "{pause:?}");
        Ok(())
    }

    /// Leaves the shard as the only konnector that runs.
    async fn move_to_the_shard(&self) -> Result<()> {
        let connection = self.consumer.find("connections.core.kbind.io", |_| true);
        connection
            .await?
            .label("core.kbind.io/shard", "bulk")
            .await?;
        self.consumer
            .object("deployments.apps", "kbind", "kbind-konnector")
            .patch(json!({"spec": {"replicas": 0}}))
            .await?;
        settled_pods(self.consumer, 1).await.map(drop)
    }

    async fn run(clusters: &'a Clusters) -> Result<()> {
        let mut story = Self::install_and_bind(clusters).await?;
        let copy = story.round_trip("db").await?;
        let uid = copy.uid().await?;
        let keys = story
            .provider
            .object("secrets", "kbind", "kbind-gateway-keys");
        let login_keys = keys
            .eventually("filled", |keys| keys["data"].is_object())
            .await?["data"]
            .clone();

        story.upgrade().await?;
        assert_eq!(story.round_trip("db").await?.uid().await?, uid);
        assert!(
            keys.get().await?["data"] == login_keys,
            "an upgrade logs nobody out"
        );

        let namespace = story.provider.object("namespaces", "", copy.namespace());
        namespace
            .eventually("the template's label", |ns| {
                ns["metadata"]["labels"]["tier"] == "tenant"
            })
            .await?;

        story.delete_the_leaders().await?;

        for cluster in [story.provider, story.consumer] {
            helm(cluster, &["uninstall", "kbind"]).ok().await?;
            settled_pods(cluster, 0).await?;
        }
        assert_eq!(
            story
                .provider
                .list("grants.iam.kbind.io", "", "")
                .await?
                .len(),
            1
        );
        assert_eq!(
            story
                .consumer
                .list("clusterbindings.core.kbind.io", "", "")
                .await?
                .len(),
            1
        );

        // With no issuer or gateway at all, a new konnector carries on with the same copy.
        let sharded = json!({"replicas": 1, "shards": ["bulk"]});
        install(story.consumer, "konnector", &sharded, &[]).await?;
        assert_eq!(story.round_trip("db").await?.uid().await?, uid);
        story.move_to_the_shard().await?;
        assert_eq!(story.round_trip("db").await?.uid().await?, uid);
        helm(story.consumer, &["uninstall", "kbind"])
            .ok()
            .await
            .map(drop)
    }
}

/// The state and logs of a cluster's pods, for a failure.
async fn report(cluster: &Cluster) -> Result<String> {
    let state = cluster
        .kubectl(["-n=kbind", "get", "pods,events"])
        .output()
        .await?;
    let logs = [
        "-n=kbind",
        "logs",
        "--prefix",
        "--tail=15",
        "--ignore-errors",
        "-l=app.kubernetes.io/part-of=kbind",
    ];
    Ok(state.stdout + &cluster.kubectl(logs).output().await?.stdout)
}

#[tokio::test]
async fn the_pods_sync_through_an_upgrade_a_failover_and_a_reinstall_and_carry_a_database()
-> Result<()> {
    let Some(clusters) = Clusters::find().await? else {
        return Ok(());
    };
    let mut outcome = Box::pin(Story::run(&clusters)).await;
    if outcome.is_ok() && clusters.has_own_network() {
        outcome = Box::pin(tunnel::run(&clusters)).await;
    }
    if outcome.is_err() {
        eprintln!(
            "{}\n{}",
            report(&clusters.provider).await?,
            report(&clusters.consumer).await?
        );
    }
    outcome
}
