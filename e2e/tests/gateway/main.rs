//! The gateway's HTTP API and logins, with a real API server, issuer and identity provider.

mod access;
mod apply;
mod bad_input;
mod decisions;
mod floods;
mod grants;
mod groups;
mod identity_providers;
mod inventory;
mod login;
mod outages;
mod pickup;
mod serving;
mod throttling;

use kbind_e2e::{
    Answer, Cluster, Environment, Launch, Object, Result, Value, Widgets, ensure, gateway::Client,
    resources::EXPORTS, text,
};

/// A provider whose gateway takes the cluster's tokens: alice and bob are in `team-a`, carol is in
/// `team-b`, and dana is an admin.
struct Provider {
    cluster: Cluster,
    url: String,
}

fn gateway(cluster: &Cluster) -> Launch {
    cluster.gateway().args([
        "--kubernetes-auth",
        "--admin-groups=platform-admins",
        "--rate-limit=0",
        "--konnector-image=konnector.test/konnector:1",
    ])
}

impl Provider {
    async fn shared() -> Result<Self> {
        let shared = Environment::provider().shared("provider", [Cluster::issuer, gateway]);
        let (cluster, [_, gateway]) = shared.await?;
        Ok(Self {
            cluster,
            url: gateway.url().to_owned(),
        })
    }

    /// The same cluster, through another gateway.
    fn at(&self, url: &str) -> Self {
        Self {
            cluster: self.cluster.clone(),
            url: url.to_owned(),
        }
    }

    fn nobody(&self) -> Client {
        Client::new(&self.url, None)
    }

    fn user(&self, name: &str) -> Result<Client> {
        Ok(Client::new(
            &self.url,
            Some(&self.cluster.user_token(name)?),
        ))
    }

    /// A new Export that this gateway has seen.
    async fn offer(&self) -> Result<Widgets> {
        let widgets = Widgets::offer(&self.cluster).await?;
        self.await_export(&widgets, "alice", |_| true).await?;
        Ok(widgets)
    }

    fn export(&self, widgets: &Widgets) -> Object {
        self.cluster.object(EXPORTS, "", &widgets.export)
    }

    async fn await_export(
        &self,
        widgets: &Widgets,
        user: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        self.user(user)?
            .until(&format!("/api/catalog/{}", widgets.export), check)
            .await
    }

    /// Picks up a bind's or a rotation's bundle, and returns the provider as its credentials see it.
    async fn redeem(&self, answer: &Value) -> Result<Cluster> {
        let bundle = self.nobody().get(text(&answer["pickupURL"])).await?.ok()?;
        self.cluster.with_kubeconfig(&kubeconfig(&bundle)?).await
    }
}

fn kubeconfig(bundle: &Value) -> Result<String> {
    use base64::{Engine, prelude::BASE64_STANDARD};
    Ok(String::from_utf8(BASE64_STANDARD.decode(text(
        &bundle["bundle"][0]["data"]["kubeconfig"],
    ))?)?)
}

/// Requires a failure with this status, whose whole body is an error with these words.
fn refused(answer: &Answer, code: u16, words: &str) -> Result<()> {
    let only_error = answer.body.as_object().is_some_and(|body| body.len() == 1);
    ensure!(
        answer.code == code && only_error && text(&answer.body["error"]).contains(words),
        "expected {code} with {words:?}, got {answer:?}"
    );
    Ok(())
}
