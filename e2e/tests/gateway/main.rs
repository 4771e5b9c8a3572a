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

use jiff::Timestamp;
use kbind_api::gateway::token::GRANT_TYPE;
use kbind_e2e::{
    Answer, Cluster, Environment, Launch, Object, Result, Value, Widgets, ensure,
    gateway::{Client, answer},
    json,
    resources::EXPORTS,
    text,
};
use kbind_keys::PrivateKey;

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

    /// The same, of an Export whose bundles hold a token.
    async fn offer_static(&self) -> Result<Widgets> {
        let widgets = self.offer().await?;
        let spec = json!({"spec": {"credentials": "Static", "title": "Static"}});
        self.export(&widgets).patch(spec).await?;
        self.await_export(&widgets, "alice", |it| it["title"] == "Static")
            .await?;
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
        if bundle["bundle"][0]["kind"] == "Secret" {
            return self.cluster.with_kubeconfig(&kubeconfig(&bundle)?).await;
        }
        let issued = self.enrol(&bundle).await?;
        self.cluster.with_token(text(&issued["access_token"])).await
    }

    /// Gives a bundle's code and a new key for a token, as a konnector would.
    async fn enrol(&self, bundle: &Value) -> Result<Value> {
        let gateway = &bundle["bundle"][0]["spec"]["gateway"];
        let url = format!("{}/api/token", text(&gateway["url"]));
        let key = PrivateKey::parse(&PrivateKey::generate()?)?;
        let assertion = key.assert(text(&gateway["grant"]), &url, Timestamp::now())?;
        let form = [
            ("grant_type", GRANT_TYPE),
            ("assertion", &assertion),
            ("code", text(&gateway["code"])),
        ];
        let request = self.nobody().request("POST", "/api/token")?;
        answer(request.form(&form).send().await?).await?.ok()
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
