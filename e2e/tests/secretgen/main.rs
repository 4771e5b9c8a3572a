//! `kbind-secretgen` against a real API server, under its chart's account.

mod carvel;
mod certificates;
mod examples;
mod generated;
mod losses;
mod sharing;
mod starts;
mod templates;

use std::time::Duration;

use kbind_e2e::{Cluster, Environment, Object, Result, Run, Value, condition, json};

const QUIET: Duration = Duration::from_secs(1);

/// A consumer whose chart has secretgen.
fn environment() -> Environment {
    Environment::default()
        .konnector_chart(json!({"secretgen": {"enabled": true, "secretTemplates": true}}))
}

/// A namespace of one test's own.
struct Place {
    cluster: Cluster,
    namespace: String,
}

impl Place {
    /// In the cluster that the tests share.
    async fn new() -> Result<Self> {
        let (cluster, _) = environment()
            .shared("secretgen", [Cluster::secretgen])
            .await?;
        Self::within(&cluster).await
    }

    async fn within(cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            namespace: cluster.new_namespace("secrets").await?,
            cluster: cluster.clone(),
        })
    }

    async fn apply(&self, kind: &str, name: &str, spec: Value) -> Result<Object> {
        let group = if kind.starts_with("Secret") {
            "carvel.dev"
        } else {
            "k14s.io"
        };
        self.put(
            &format!("secretgen.{group}/v1alpha1"),
            kind,
            name,
            json!({"spec": spec}),
        )
        .await
    }

    async fn put(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        mut object: Value,
    ) -> Result<Object> {
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"]["name"] = name.into();
        object["metadata"]["namespace"] = self.namespace.as_str().into();
        self.cluster.apply(&object).await
    }

    async fn put_secret(&self, name: &str, texts: Value) -> Result<Object> {
        self.put("v1", "Secret", name, json!({"stringData": texts}))
            .await
    }

    fn secret(&self, name: &str) -> Object {
        self.cluster.object("secrets", &self.namespace, name)
    }

    /// Waits for the Secret, and gives one of its values.
    async fn value(&self, name: &str, key: &str) -> Result<String> {
        self.secret(name).exists().await?;
        self.secret(name).secret_value(key).await
    }

    /// The same, as the path of a file.
    async fn file(&self, name: &str, key: &str) -> Result<String> {
        let path = self.cluster.save(name, self.value(name, key).await?)?;
        Ok(path.display().to_string())
    }

    async fn until_value(&self, name: &str, key: &str, expected: &str) -> Result<()> {
        kbind_e2e::eventually(&format!("{name} to have {key}={expected}"), async || {
            let value = self.secret(name).secret_value(key).await?;
            kbind_e2e::ensure!(value == expected, "{value}");
            Ok(())
        })
        .await
    }
}

/// Waits until the object's one true condition, as of its generation, is `state` and has these words.
async fn reaches(object: &Object, state: &str, words: &str) -> Result<Value> {
    let check = |object: &Value| {
        let (status, found) = (&object["status"], condition(object, state));
        status["observedGeneration"] == object["metadata"]["generation"]
            && status["conditions"]
                .as_array()
                .is_some_and(|all| all.iter().filter(|one| one["status"] == "True").count() == 1)
            && found["status"] == "True"
            && status["friendlyDescription"]
                .as_str()
                .is_some_and(|text| text.contains(words))
    };
    object
        .eventually(&format!("{state} ({words})"), check)
        .await
}

async fn succeeds(object: &Object) -> Result<Value> {
    reaches(object, "ReconcileSucceeded", "Reconcile succeeded").await
}

async fn fails(object: &Object, words: &str) -> Result<Value> {
    reaches(object, "ReconcileFailed", words).await
}

async fn openssl(args: &[&str]) -> Result<String> {
    Run::new("openssl").args(args).ok().await
}
