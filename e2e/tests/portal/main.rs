//! The portal in real Chromium, with real clusters and a real identity provider.
//!
//! With `KBIND_SCREENSHOTS=DIR`, each page is saved there in light, in dark and at a phone's width.

mod actions;
mod admin;
mod approval;
mod browser;
mod contract;
mod corpus;
mod day_two;
mod form;
mod hostile;
mod journey;
mod many_groups;
mod owners;
mod refusals;

use kbind_e2e::{
    Cluster, Environment, Result, Service, Value, ensure, gateway::Client, oidc::IdentityProvider,
    resources::EXPORTS,
};

use crate::browser::Browser;

struct Portal {
    provider: Cluster,
    idp: IdentityProvider,
    gateway: Service,
    browser: Browser,
}

impl Portal {
    /// A gateway and a browser of the test's own, at a provider that offers `catalog.yaml`.
    async fn start() -> Result<Option<Self>> {
        let Some(browser) = Browser::start().await? else {
            return Ok(None);
        };
        let provider =
            Environment::provider().shared_with("provider", [Cluster::issuer], async |provider| {
                provider.apply_yaml(include_str!("catalog.yaml")).await?;
                for export in ["postgres", "buckets", "queues"] {
                    provider.object(EXPORTS, "", export).ready().await?;
                }
                Ok(())
            });
        let ((provider, _), idp) = tokio::try_join!(provider, IdentityProvider::start())?;
        let flags = [
            "--provider-name=Example Platform",
            "--kubernetes-auth",
            "--admin-groups=platform-admins",
            "--konnector-image=konnector.test/konnector:1",
        ];
        let gateway = provider
            .gateway()
            .args(idp.gateway_args())
            .args(flags)
            .start()
            .await?;
        Ok(Some(Self {
            provider,
            idp,
            gateway,
            browser,
        }))
    }

    async fn open(&self, path: &str) -> Result<()> {
        self.browser
            .open(&format!("{}{path}", self.gateway.url()))
            .await
    }

    /// Waits until the gateway's caches show these words in an Export, since a page is drawn only once.
    async fn await_export(&self, export: &str, words: &str) -> Result<()> {
        let alice = Client::new(
            self.gateway.url(),
            Some(&self.provider.user_token("alice")?),
        );
        let has_words = |detail: &Value| detail.to_string().contains(words);
        alice
            .until(&format!("/api/catalog/{export}"), has_words)
            .await
            .map(drop)
    }

    /// From the login page, through the identity provider.
    async fn sign_in(&self, name: &str, groups: &str) -> Result<()> {
        self.browser.click("#sso").await?;
        self.browser.fill("[name=login]", name).await?;
        self.browser.fill("[name=groups]", groups).await?;
        self.browser.click("button").await?;
        self.browser
            .sees("nav[aria-label=Main]", "My services")
            .await
            .map(drop)
    }

    /// From the login page, with a token of the provider's cluster.
    async fn sign_in_with(&self, token: &str) -> Result<()> {
        self.browser.click("summary").await?;
        self.browser.fill("[name=token]", token).await?;
        self.browser.click("form[action='/login'] button").await
    }

    /// Requires that the page fits a phone, and saves screenshots if asked.
    async fn review(&self, name: &str) -> Result<()> {
        let (browser, folder) = (&self.browser, std::env::var_os("KBIND_SCREENSHOTS"));
        for (look, width, scheme) in [
            ("phone", 375, "light"),
            ("dark", 1280, "dark"),
            ("light", 1280, "light"),
        ] {
            browser.emulate(width, 800, scheme).await?;
            let size = browser.script("const page = document.documentElement; return [page.scrollWidth, page.scrollHeight]").await?;
            if let Some(folder) = &folder {
                browser
                    .emulate(
                        width,
                        size[1].as_u64().unwrap_or_default().min(2400),
                        scheme,
                    )
                    .await?;
                browser
                    .screenshot(&std::path::Path::new(folder).join(format!("{name}-{look}.png")))
                    .await?;
            }
            ensure!(
                size[0].as_u64() <= Some(width),
                "{name} is {} pixels wide in a window of {width}",
                size[0]
            );
        }
        Ok(())
    }

    /// The form's manifest, once it has caught up with the controls.
    async fn manifest(&self) -> Result<Value> {
        let yaml = self
            .browser
            .sees("#manifest:not([aria-busy])", "apiVersion")
            .await?;
        Ok(kbind_e2e::documents(&yaml)?.remove(0))
    }

    async fn complaints(&self) -> Result<Vec<String>> {
        self.browser
            .complaints(&[self.gateway.url(), self.idp.issuer()])
            .await
    }

    async fn require_no_complaints(&self) -> Result<()> {
        let complaints = self.complaints().await?;
        ensure!(complaints.is_empty(), "{complaints:#?}");
        Ok(())
    }
}

/// The selector of a field of the form, from its dotted path.
fn field(path: &str) -> String {
    path.split('.')
        .map(|name| format!("[data-name={name}]"))
        .collect::<Vec<_>>()
        .join(" ")
}
