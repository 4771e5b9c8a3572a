//! One case's share of the clusters: an API group at the provider, and credentials for it.

use std::sync::atomic::{AtomicU32, Ordering};

use kbind_api::{core::NamespaceMapping, names};
use kbind_e2e::{
    Cluster, Context, Environment, Object, Result, Value, ensure, is_ready, json, relay::Relay,
    resources::GRANTS, samples,
};
use tokio::sync::Mutex;

use crate::{cases::until, supervised::Supervised};

/// Every name of a case has its tag, which begins with this.
const TAG: &str = "case0";

pub fn tag() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{TAG}{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// For the start of a cluster's servers, so that none misses its deadline on a loaded machine.
pub async fn one_at_a_time<T>(start: impl Future<Output = T>) -> T {
    static TURN: Mutex<()> = Mutex::const_new(());
    let _turn = TURN.lock().await;
    start.await
}

#[derive(Clone)]
pub struct Clusters {
    /// With an issuer.
    pub provider: Cluster,
    pub consumers: [Cluster; 2],
}

impl Clusters {
    pub async fn shared() -> Result<Self> {
        Self::named("shared").await
    }

    pub async fn named(name: &str) -> Result<Self> {
        let [provider, a, b] = ["provider", "a", "b"].map(|role| format!("{name} {role}"));
        let provider = Environment::provider().shared(&provider, [Cluster::issuer]);
        let consumer = async |name: &str| Environment::open_consumer().shared(name, []).await;
        Ok(Self {
            provider: one_at_a_time(provider).await?.0,
            consumers: [
                one_at_a_time(consumer(&a)).await?.0,
                one_at_a_time(consumer(&b)).await?.0,
            ],
        })
    }
}

pub fn crd(group: &str, plural: &str) -> Value {
    samples::exported(samples::crd(group, &kind(plural), json!({})))
}

pub fn kind(plural: &str) -> String {
    plural[..1].to_uppercase() + &plural[1..plural.len() - 1]
}

/// Applies a manifest, however long its kind takes to be served.
pub async fn put(cluster: &Cluster, manifest: &Value) -> Result<Object> {
    until("an apply to go through", async || {
        cluster.apply(manifest).await
    })
    .await
}

pub async fn await_object(object: &Object, check: impl Fn(&Value) -> bool) -> Result<Value> {
    until(&object.to_string(), async || {
        let mut found = object.get().await?;
        found["metadata"]["managedFields"].take();
        ensure!(check(&found), "{found}");
        Ok(found)
    })
    .await
}

pub async fn await_gone(object: &Object) -> Result<()> {
    until(&format!("{object} to go"), async || {
        ensure!(object.try_get().await?.is_none(), "it is there");
        Ok(())
    })
    .await
}

/// Waits until an API server that has just started serves the site's widgets.
pub async fn await_served(cluster: &Cluster, site: &Site) -> Result<()> {
    let path = format!("/apis/{}/v1/widgets", site.group());
    until("widgets to be served", async || {
        cluster.request("GET", &path, None).await?.ok().map(drop)
    })
    .await
}

/// The provider's part.
#[derive(Clone)]
pub struct Site {
    pub tag: String,
    pub provider: Cluster,
    pub mapping: NamespaceMapping,
    pub token: String,
    /// The kubeconfig's namespace.
    pub home: String,
}

impl Site {
    /// Exports `granted` and `others`, and has the issuer make credentials for the first.
    pub async fn issued(provider: &Cluster, granted: &[&str], others: &[&str]) -> Result<Self> {
        let mut site = Self::export(provider, &[granted, others].concat()).await?;
        let spec =
            json!({"apis": site.apis(granted), "relatedResources": site.related(granted[0])});
        let grant = samples::grant(&site.tag, &site.tag, &site.tag, spec);
        let grant = await_object(&provider.apply(&grant).await?, is_ready).await?;
        let text = |key| grant["status"][key].as_str().context("no credentials");
        site.home = text("namespace")?.into();
        let token = provider.object("secrets", &site.home, text("tokenSecret")?);
        site.token = token.secret_value("token").await?;
        Ok(site)
    }

    /// Exports widgets under the same names on both sides, to an account that an admin has made.
    pub async fn hand_made(provider: &Cluster) -> Result<Self> {
        let mut site = Self::export(provider, &["widgets"]).await?;
        let name = &site.tag;
        let rules = json!([
            {"apiGroups": [site.group()], "resources": ["widgets"], "verbs": ["*"]},
            {"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases"], "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "create"]},
            {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["get", "list", "watch"]},
        ]);
        site.token = provider.account_with("default", name, rules).await?;
        site.home = format!("{name}-home");
        site.mapping = NamespaceMapping::Identity;
        Ok(site)
    }

    async fn export(provider: &Cluster, plurals: &[&str]) -> Result<Self> {
        let site = Self {
            tag: tag(),
            provider: provider.clone(),
            mapping: NamespaceMapping::Claimed,
            token: String::new(),
            home: String::new(),
        };
        for plural in plurals {
            put(provider, &crd(&site.group(), plural)).await?;
        }
        Ok(site)
    }

    /// Takes away what would slow the cases that follow.
    pub async fn close(&self) -> Result<()> {
        let grant = self.provider.object(GRANTS, "", &self.tag);
        grant.request("DELETE", "", None).await?;
        self.provider.crd(&self.api("widgets")).delete().await
    }

    pub fn group(&self) -> String {
        format!("{}.example.com", self.tag)
    }

    pub fn api(&self, plural: &str) -> String {
        format!("{plural}.{}", self.group())
    }

    pub fn apis(&self, plurals: &[&str]) -> Value {
        let apis = plurals.iter();
        apis.map(|plural| json!({"name": self.api(plural)}))
            .collect()
    }

    /// The Secret `input` goes up, and each object's `<name>-login` comes down.
    pub fn related(&self, plural: &str) -> Value {
        let login = json!({"api": self.api(plural), "name": "{.metadata.name}-login"});
        json!([
            {"resource": "secrets", "direction": "FromConsumer", "selector": {"names": ["input"]}},
            {"resource": "secrets", "direction": "FromProvider", "selector": {"references": [login]}},
        ])
    }

    pub fn tenant(&self) -> String {
        names::tenant_hash(&self.tag, None)
    }

    /// A relay through which no other case can be seen.
    pub async fn relay(&self, cluster: &Cluster) -> Result<Relay> {
        let (relay, tag) = (Relay::start(cluster).await?, self.tag.clone());
        relay.hide(move |json| json.contains(TAG) && !json.contains(&tag));
        Ok(relay)
    }

    pub async fn konnector(&self, cluster: &Cluster, flags: &[String]) -> Result<Supervised> {
        let launch = cluster.konnector().args(flags);
        Supervised::start(self.relay(cluster).await?, "kbind-konnector", launch).await
    }
}
