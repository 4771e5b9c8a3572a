//! The script of kbind-packages. Each case has a namespace, an App and a service of its own.

use futures::future::try_join_all;
use kbind_e2e::packages::{self, APPS, config_map, is_in_state};
use kbind_e2e::{Cluster, Options, Result, Value, bail, ensure, json, merged, relay::Relay, text};

use crate::{
    site::{self, one_at_a_time},
    state::{State, Words},
    strike::{Fault, Link},
    supervised::Supervised,
    sweep::{Script, Story},
};

pub const SCRIPTS: &[Script] = &[Script {
    name: "app",
    phases: &["deploy", "upgrade", "remove"],
    sweeps: |_, _| true,
}];

/// A cluster with the service's certificate, and with no APIService that would have to be answered.
pub async fn cluster() -> Result<Cluster> {
    let cluster = one_at_a_time(Options::default().start()).await?;
    cluster
        .install_konnector(json!({"packages": {"enabled": true}}))
        .await?;
    cluster.packages().start().await?.stop().await?;
    cluster.packages_api().delete().await?;
    Ok(cluster)
}

pub struct Run {
    cluster: Cluster,
    service: Supervised,
    namespace: String,
}

impl Story for Run {
    type Stage = Cluster;
    const FAULTS: &[Fault] = &[Fault::Kill, Fault::Lost];

    async fn begin(cluster: &Cluster, _: &Script) -> Result<Self> {
        let (namespace, relay) = (site::tag(), Relay::start(cluster).await?);
        cluster.namespace(&namespace).await?;
        cluster.add_deployer(&namespace, &["*"]).await?;
        let own = namespace.clone();
        relay.hide(move |json| json.contains(r#""kind":"App""#) && !json.contains(&own));
        let launch = cluster.packages().args(["--listen-address=127.0.0.1:0"]);
        Ok(Self {
            cluster: cluster.clone(),
            service: Supervised::start(relay, "kbind-packages", launch).await?,
            namespace,
        })
    }

    async fn act(&self, phase: &str) -> Result<()> {
        let versioned = |value| {
            merged(
                config_map("env", value),
                json!({"metadata": {"annotations": {"kapp.k14s.io/versioned": ""}}}),
            )
        };
        let plain = |kind: &str, name: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        let objects = match phase {
            "deploy" => [
                config_map("data", "a"),
                versioned("a"),
                plain("Secret", "dropped"),
            ],
            "upgrade" => [
                config_map("data", "b"),
                versioned("b"),
                plain("LimitRange", "added"),
            ],
            "remove" => {
                return self
                    .cluster
                    .object(APPS, &self.namespace, "web")
                    .delete()
                    .await;
            }
            _ => bail!("no such phase"),
        };
        // This step needs no program.
        let app = merged(
            packages::app(&self.namespace, "web", &objects),
            json!({"spec": {"template": [{"kbld": {}}]}}),
        );
        self.cluster.apply(&app).await.map(drop)
    }

    fn check(phase: &str, state: &State) -> Result<()> {
        let expected: &[_] = match phase {
            "deploy" => &[
                "apps web",
                "configmaps data",
                "configmaps env-ver-1",
                "configmaps web.app",
                "secrets dropped",
            ],
            "upgrade" => &[
                "apps web",
                "configmaps data",
                "configmaps env-ver-1",
                "configmaps env-ver-2",
                "configmaps web.app",
                "limitranges added",
            ],
            _ => &[],
        };
        ensure!(state.keys() == expected, "{:?}", state.keys());
        ensure!(
            expected.is_empty() || state.get("apps web")["succeeded"] == true,
            "{}",
            state.get("apps web")
        );
        Ok(())
    }

    async fn observe(&self) -> Result<State> {
        let lists = [APPS, "configmaps", "secrets", "limitranges"].map(async |resource| {
            let list = self.cluster.list(resource, &self.namespace, "").await?;
            // How many changes are recorded depends on where a deploy was cut. None may outlive the record.
            let has_record = list.iter().any(|it| it["metadata"]["name"] == "web.app");
            let kept = list.iter().filter(|it| !has_record || !text(&it["metadata"]["name"]).contains("-change-"));
            let essence = kept.map(|it| {
                let record: Value = serde_json::from_str(text(&it["data"]["spec"])).unwrap_or_default();
                let metadata = json!({"name": it["metadata"]["name"], "uid": it["metadata"]["uid"], "finalizers": it["metadata"]["finalizers"]});
                let record = [&record["usedGKs"], &record["lastChange"]["successful"]];
                json!({"metadata": metadata, "value": it["data"]["key"], "record": record, "succeeded": is_in_state(it, "ReconcileSucceeded")})
            });
            anyhow::Ok((resource.split('.').next().unwrap_or_default().to_owned(), essence.collect()))
        });
        State::of(try_join_all(lists).await?, &self.words())
    }

    fn links(&self) -> Vec<Link<'_>> {
        vec![Link {
            name: "packages",
            relay: &self.service.relay,
            service: &self.service,
        }]
    }

    fn words(&self) -> Words {
        let names = self
            .service
            .relay
            .exchanges()
            .into_iter()
            .map(|exchange| exchange.request.name.clone());
        let changes = names
            .filter(|name| name.contains(".app-change-"))
            .map(|name| (name, "change".to_owned()));
        Words(
            changes
                .chain([(self.namespace.clone(), "case".to_owned())])
                .collect(),
        )
    }

    async fn end(&self) -> Result<()> {
        self.service.service.borrow_mut().kill();
        Ok(())
    }
}
