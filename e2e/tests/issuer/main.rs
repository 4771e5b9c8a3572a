//! The issuer against a real API server, under the chart's RBAC.

mod catalog;
mod claims;
mod endpoints;
mod grants;
mod reaper;
mod recovery;
mod refusals;
mod restarts;
mod rights;
mod shared;
mod syncing;

use kbind_api::names;
use kbind_e2e::{
    Cluster, Context, Environment, Object, Result, Value, eventually, json,
    resources::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES},
    samples, unique,
};
use tokio::sync::{Mutex, MutexGuard};

const TEMPLATE: &str = "
labels: {example.com/tier: tenant}
objects:
  - apiVersion: v1
    kind: LimitRange
    metadata: {name: defaults}
    spec: {limits: [{type: Container, default: {cpu: 1000m}}]}
  - apiVersion: v1
    kind: ResourceQuota
    metadata: {name: storage}
    spec: {hard: {requests.storage: 1024Mi}}
  - apiVersion: networking.k8s.io/v1
    kind: NetworkPolicy
    metadata: {name: closed}
    spec: {podSelector: {}}
";

/// The provider that most tests share. Its issuer has a namespace template and a cap of 4.
async fn provider() -> Result<Cluster> {
    let issuer = |cluster: &Cluster| {
        cluster
            .issuer()
            .file("--namespace-template", TEMPLATE)
            .args(["--max-namespaces-per-tenant=4"])
    };
    Ok(Environment::provider()
        .shared("provider", [issuer])
        .await?
        .0)
}

/// A provider with no issuer running, for one test at a time.
async fn idle_provider() -> Result<(Cluster, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    Ok((Environment::provider().shared("idle", []).await?.0, turn))
}

fn text(value: &Value) -> Result<String> {
    Ok(value
        .as_str()
        .with_context(|| format!("{value} is not a string"))?
        .to_owned())
}

/// `base` with the top-level fields of `more`.
fn with(mut base: Value, more: &Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
    base
}

fn related(rules: &[(&str, &str)]) -> Value {
    let rules: Vec<_> = rules
        .iter()
        .map(|(resource, direction)| json!({"resource": resource, "direction": direction}))
        .collect();
    json!({"relatedResources": rules})
}

/// An exported CRD in a group of its own.
#[derive(Clone)]
struct Api {
    provider: Cluster,
    /// Also the name of its Export.
    export: String,
    name: String,
}

impl Api {
    async fn install(provider: &Cluster) -> Result<Self> {
        Self::with_scope(provider, "Namespaced").await
    }

    async fn with_scope(provider: &Cluster, scope: &str) -> Result<Self> {
        let export = unique("db");
        let api = Self {
            provider: provider.clone(),
            name: format!("databases.{export}.example.com"),
            export,
        };
        let spec = json!({"type": "object", "properties": {"size": {"type": "string"}}});
        let spec = json!({"scope": scope, "versions": [samples::version("v1", &spec)]});
        let crd = samples::crd(&api.group(), "Database", spec);
        provider.apply(&samples::exported(crd)).await?;
        Ok(api)
    }

    fn group(&self) -> String {
        format!("{}.example.com", self.export)
    }

    fn database(&self, namespace: &str, name: &str) -> Value {
        json!({
            "apiVersion": format!("{}/v1", self.group()), "kind": "Database",
            "metadata": {"namespace": namespace, "name": name}, "spec": {"size": "small"},
        })
    }

    fn collection(&self, namespace: &str) -> String {
        format!("/apis/{}/v1/namespaces/{namespace}/databases", self.group())
    }

    async fn offer(&self, more: Value) -> Result<Object> {
        let export = samples::export(&self.export, "Databases", &self.name, more);
        self.provider.apply(&export).await
    }

    fn grant_manifest(&self, subject: &str, more: &Value) -> Value {
        let spec = with(json!({"apis": [{"name": self.name}]}), more);
        let hash = names::tenant_hash(subject, spec["consumerID"].as_str());
        let name = names::grant(spec["exportName"].as_str().unwrap_or(&self.export), &hash);
        samples::grant(&name, subject, &self.export, spec)
    }

    /// Writes a Grant as an admin would.
    async fn grant(&self, subject: &str, more: Value) -> Result<Object> {
        self.provider
            .apply(&self.grant_manifest(subject, &more))
            .await
    }

    async fn issue(&self, subject: &str, more: Value) -> Result<Tenant> {
        Tenant::of(self, self.grant(subject, more).await?).await
    }
}

/// The holder of a Ready Grant.
struct Tenant {
    api: Api,
    grant: Object,
    home: String,
    token: String,
    /// The provider, with the issued credentials.
    client: Cluster,
}

impl Tenant {
    async fn of(api: &Api, grant: Object) -> Result<Self> {
        let status = &grant.ready().await?["status"];
        let home = text(&status["namespace"])?;
        let token = api
            .provider
            .object("secrets", &home, &text(&status["tokenSecret"])?)
            .secret_value("token")
            .await?;
        Ok(Self {
            api: api.clone(),
            client: api.provider.with_token(&token).await?,
            grant,
            home,
            token,
        })
    }

    /// Files a claim as this Grant's konnector would. The handle is the admin's.
    async fn claim(&self, namespace: &str) -> Result<Object> {
        self.claim_as("prod", namespace).await
    }

    async fn claim_as(&self, consumer_id: &str, namespace: &str) -> Result<Object> {
        let name = names::claim(self.grant.name(), consumer_id, namespace);
        let claim = json!({
            "apiVersion": "iam.kbind.io/v1alpha1", "kind": "NamespaceClaim",
            "metadata": {"namespace": self.home, "name": name, "annotations": {"core.kbind.io/connection": self.grant.name()}},
            "spec": {"consumerID": consumer_id, "namespace": namespace},
        });
        self.client.apply(&claim).await?;
        Ok(self
            .api
            .provider
            .object("namespaceclaims.iam.kbind.io", &self.home, &name))
    }

    /// Claims a namespace, and gives the provider's once it is Ready.
    async fn namespace(&self, namespace: &str) -> Result<String> {
        text(&self.claim(namespace).await?.ready().await?["status"]["namespace"])
    }

    /// Creates a database with the issued credentials. The handle is the admin's.
    async fn order(&self, namespace: &str, name: &str) -> Result<Object> {
        self.client
            .create(&self.api.database(namespace, name))
            .await?;
        Ok(self.api.provider.object(&self.api.name, namespace, name))
    }

    async fn code(&self, path: &str) -> Result<u16> {
        Ok(self.client.request("GET", path, None).await?.code)
    }

    /// Waits until a GET of `path` is answered with `code`.
    async fn gets(&self, code: u16, path: &str) -> Result<()> {
        eventually(&format!("{code} for {path}"), async || {
            let seen = self.code(path).await?;
            kbind_e2e::ensure!(seen == code, "{seen}");
            Ok(())
        })
        .await
    }

    async fn revoke(&self) -> Result<()> {
        self.grant.delete().await?;
        self.grant.gone().await
    }
}

/// Waits until nothing that was made for the Grant is left.
async fn no_trace_of(provider: &Cluster, grant: &str) -> Result<()> {
    eventually("the Grant's objects to go", async || {
        for resource in [
            "serviceaccounts",
            "secrets",
            ROLES,
            ROLE_BINDINGS,
            CLUSTER_ROLES,
            CLUSTER_ROLE_BINDINGS,
        ] {
            let left = provider
                .list(resource, "", &format!("iam.kbind.io/grant={grant}"))
                .await?;
            kbind_e2e::ensure!(left.is_empty(), "{} of {resource}", left.len());
        }
        Ok(())
    })
    .await
}

/// The message with which the API server refuses a write.
fn refusal<T>(outcome: Result<T>) -> Result<String> {
    Ok(format!(
        "{:#}",
        outcome.err().context("the write was accepted")?
    ))
}
