//! Least privilege, with both charts at their defaults: what tenants, clusters, people and the
//! services themselves can reach.

mod assertions;
mod fences;
mod keys;
mod people;
mod roles;
mod secrets;
mod upgrade;

use kbind_e2e::{
    Cluster, Context, Environment, Launch, Object, Result, User, Value, Widgets, documents, ensure,
    eventually, gateway::Client, json, text, unique,
};

const CONNECTIONS: &str = "connections.core.kbind.io";
const CLUSTER_BINDINGS: &str = "clusterbindings.core.kbind.io";
const GRANTS: &str = "grants.iam.kbind.io";

fn gateway(cluster: &Cluster) -> Launch {
    cluster
        .gateway()
        .args(["--kubernetes-auth", "--rate-limit=0"])
}

/// A provider with its gateway, and a consumer.
#[derive(Clone)]
struct World {
    provider: Cluster,
    consumer: Cluster,
    url: String,
}

impl World {
    async fn shared() -> Result<Self> {
        let ((provider, [_, gateway]), (consumer, _)) = tokio::try_join!(
            Environment::provider().shared("provider", [Cluster::issuer, gateway]),
            Environment::consumer().shared("consumer", [Cluster::konnector])
        )?;
        let url = gateway.url().to_owned();
        Ok(Self {
            provider,
            consumer,
            url,
        })
    }

    async fn user(&self, name: &str) -> Result<User> {
        User::log_in(&self.consumer, &self.url, &self.provider.user_token(name)?).await
    }

    fn caller(&self, name: &str) -> Result<Client> {
        Ok(Client::new(
            &self.url,
            Some(&self.provider.user_token(name)?),
        ))
    }

    /// A new API that the gateway lists. `spec` is merged into its Export's.
    async fn offer(&self, spec: impl FnOnce(&Widgets) -> Value) -> Result<Widgets> {
        let widgets = Widgets::offer(&self.provider).await?;
        let (export, title) = (&widgets.export, unique("title"));
        let offer = self.provider.object("exports.catalog.kbind.io", "", export);
        let mut spec = spec(&widgets);
        spec["title"] = title.as_str().into();
        offer.patch(json!({"spec": spec})).await?;
        let path = format!("/api/catalog/{export}");
        self.caller("alice")?
            .until(&path, |it| it["title"] == title)
            .await?;
        Ok(widgets)
    }

    /// Has alice bind an Export with the CLI, under a consumer ID of that name. Gives the Grant.
    async fn bind(&self, export: &str) -> Result<Object> {
        self.user("alice").await?.bind(export, export).await?;
        self.grant(export).await
    }

    async fn grant(&self, export: &str) -> Result<Object> {
        let is_its = |grant: &Value| grant["spec"]["exportName"] == export;
        self.provider.find(GRANTS, is_its).await
    }

    /// The bundle that the portal would give alice.
    async fn pick_up(&self, request: Value) -> Result<String> {
        let answer = self.caller("alice")?.bind(request).await?;
        let pickup = Client::new(&self.url, None).request("GET", text(&answer["pickupURL"]))?;
        Ok(pickup.send().await?.error_for_status()?.text().await?)
    }

    /// The provider, with the credentials that the konnector now has for a Grant.
    async fn credentials(&self, grant: &str) -> Result<Cluster> {
        let secret = self.consumer.object("secrets", "kbind", grant);
        let kubeconfig = secret.secret_value("kubeconfig").await?;
        self.provider.with_kubeconfig(&kubeconfig).await
    }
}

/// Applies a bundle as a person would, and gives its name.
async fn apply(cluster: &Cluster, bundle: &str) -> Result<String> {
    cluster
        .kubectl(["apply", "-f", "-"])
        .stdin(bundle)
        .ok()
        .await?;
    let name = documents(bundle)?[0]["metadata"]["name"].take();
    Ok(name.as_str().context("no name")?.to_owned())
}

/// Waits until a GET of `path` is answered with `code`.
async fn gets(cluster: &Cluster, code: u16, path: &str) -> Result<()> {
    eventually(&format!("{code} for {path}"), async || {
        let answer = cluster.request("GET", path, None).await?;
        ensure!(answer.code == code, "{}", answer.code);
        Ok(())
    })
    .await
}

/// Waits until a Secret has this text under the key `v`.
async fn has_value(secret: &Object, value: &str) -> Result<()> {
    eventually(&format!("{secret} to have {value}"), async || {
        let found = secret.secret_value("v").await?;
        ensure!(found == value, "{found}");
        Ok(())
    })
    .await
}

fn secret(namespace: &str, name: &str, value: &str) -> Value {
    let mut secret = kbind_e2e::samples::secret(namespace, name);
    secret["stringData"] = json!({"v": value});
    secret
}
