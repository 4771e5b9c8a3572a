//! A consumer that binds a case's [`Site`], and what its user and the provider's operator can do.

use std::time::Instant;

use futures::future::try_join_all;
use kbind_api::{core::NamespaceMapping, names};
use kbind_e2e::{
    Cluster, Object, Result, Value,
    chart::NAMESPACE,
    ensure, is_ready, json,
    relay::Relay,
    resources::{CLAIMS, CRDS},
    samples,
};

use crate::{
    cases::until,
    site::{Clusters, Site, await_object, kind, put},
    state::{State, Words},
    supervised::{QUIET, Supervised, count, last_writes, quiet_for},
};

const LEASES: &str = "leases.coordination.k8s.io";
const CONNECTIONS: &str = "connections.core.kbind.io";
const BINDINGS: &str = "clusterbindings.core.kbind.io";

/// Has one namespace, which is named after the tag, and a konnector.
pub struct Consumer {
    pub site: Site,
    pub cluster: Cluster,
    pub konnector: Supervised,
    /// Before the provider.
    pub remote: Relay,
    id: String,
    /// The provider's namespace for ours.
    pub there: String,
}

impl Consumer {
    pub async fn start(site: &Site, cluster: &Cluster, id: &str, flags: &[String]) -> Result<Self> {
        cluster.namespace(&site.tag).await?;
        Ok(Self {
            site: site.clone(),
            cluster: cluster.clone(),
            konnector: site.konnector(cluster, flags).await?,
            remote: site.relay(&site.provider).await?,
            id: id.into(),
            there: match site.mapping {
                NamespaceMapping::Identity => site.tag.clone(),
                NamespaceMapping::Claimed => names::tenant_namespace(&site.tenant(), id, &site.tag),
            },
        })
    }

    /// The same in a clone of its cluster, with a relay of its own, which refuses for now.
    pub async fn in_clone(&self, cluster: &Cluster, flags: &[String]) -> Result<Self> {
        let (site, remote) = (&self.site, self.site.relay(&self.site.provider).await?);
        remote.refuse();
        let kubeconfig = remote.kubeconfig_for(&site.token, &site.home);
        let secret = cluster.object("secrets", NAMESPACE, &site.tag);
        secret
            .patch(json!({"stringData": {"kubeconfig": kubeconfig}}))
            .await?;
        let started = Self::start(site, cluster, &self.id, flags).await?;
        Ok(Self { remote, ..started })
    }

    /// One that has bound widgets, and has no object yet.
    pub async fn bound(clusters: &Clusters) -> Result<Self> {
        Self::bound_as(clusters, "prod").await
    }

    /// The same under another consumer ID. The cluster's UID stands for the default.
    pub async fn bound_as(clusters: &Clusters, id: &str) -> Result<Self> {
        let site = Site::issued(&clusters.provider, &["widgets"], &[]).await?;
        let consumer = Self::start(&site, &clusters.consumers[0], id, &[]).await?;
        consumer.bind(&["widgets"]).await?;
        await_object(&consumer.binding(), is_ready).await?;
        Ok(consumer)
    }

    /// One at rest with the widget `w`, its status, and a Secret in each direction.
    pub async fn in_use(clusters: &Clusters) -> Result<Self> {
        Self::bound(clusters).await?.put_to_use().await
    }

    pub async fn put_to_use(self) -> Result<Self> {
        self.round_trip("widgets", "w", 1).await?;
        self.set_input(1).await?;
        self.set_login("w", 1).await?;
        await_object(&self.secret("w-login"), |_| true).await?;
        await_object(&self.secret_there("input"), |_| true).await?;
        await_object(&self.binding(), |binding| {
            is_ready(binding) && binding["status"]["boundAPIs"][0]["syncedCount"] == 1
        })
        .await?;
        self.await_quiet().await?;
        Ok(self)
    }

    /// Runs a case, and adds what the konnector did to its failure.
    pub async fn explain(&self, case: impl Future<Output = Result<()>>) -> Result<()> {
        case.await.map_err(|error| {
            let (writes, log) = (last_writes(&self.relays()), self.konnector.log_tail());
            anyhow::anyhow!("{error:#}\n{writes}{log}")
        })
    }

    pub fn local(&self) -> &Relay {
        &self.konnector.relay
    }

    pub fn relays(&self) -> [&Relay; 2] {
        [self.local(), &self.remote]
    }

    pub async fn await_quiet(&self) -> Result<()> {
        let since = Instant::now();
        until("quiet", async || quiet_for(&self.relays(), since, QUIET)).await
    }

    pub fn has_sent_no_delete(&self) -> Result<()> {
        for relay in self.relays() {
            let deletes = count(relay, |request| request.method == "DELETE");
            ensure!(deletes == 0, "it has sent {deletes} DELETEs");
        }
        Ok(())
    }

    pub async fn bind(&self, plurals: &[&str]) -> Result<()> {
        let related = self.site.related(plurals[0]);
        self.bind_through(&self.remote, &self.site.tag, plurals, related)
            .await
    }

    /// Applies a bundle of this name.
    pub async fn bind_through(
        &self,
        relay: &Relay,
        name: &str,
        plurals: &[&str],
        related: Value,
    ) -> Result<()> {
        let site = &self.site;
        let kubeconfig = relay.kubeconfig_for(&site.token, &site.home);
        let id = (self.id != self.cluster.uid().await?).then_some(&self.id);
        let bundle = [
            samples::kubeconfig_secret(name, &kubeconfig),
            samples::connection(
                name,
                json!({"namespaceMapping": site.mapping, "consumerID": id}),
            ),
            samples::cluster_binding(
                name,
                json!({"apis": site.apis(plurals), "relatedResources": related}),
            ),
        ];
        for manifest in &bundle {
            self.cluster.apply(manifest).await?;
        }
        Ok(())
    }

    /// As `kubectl delete -f` of the bundle.
    pub async fn unbind(&self) -> Result<()> {
        let secret = self.cluster.object("secrets", NAMESPACE, &self.site.tag);
        for object in [secret, self.connection(), self.binding()] {
            object.delete().await?;
        }
        Ok(())
    }

    pub fn connection(&self) -> Object {
        self.cluster.object(CONNECTIONS, "", &self.site.tag)
    }

    pub fn binding(&self) -> Object {
        self.cluster.object(BINDINGS, "", &self.site.tag)
    }

    pub fn lease(&self) -> Object {
        let (site, name) = (&self.site, names::lease(&self.site.tag, &self.id));
        site.provider.object(LEASES, &site.home, &name)
    }

    pub fn object(&self, plural: &str, name: &str) -> Object {
        let api = self.site.api(plural) + "/v1";
        self.cluster.object(&api, &self.site.tag, name)
    }

    pub fn copy(&self, plural: &str, name: &str) -> Object {
        let api = self.site.api(plural) + "/v1";
        self.site.provider.object(&api, &self.there, name)
    }

    pub fn secret(&self, name: &str) -> Object {
        self.cluster.object("secrets", &self.site.tag, name)
    }

    pub fn secret_there(&self, name: &str) -> Object {
        self.site.provider.object("secrets", &self.there, name)
    }

    /// Each edit of a case has a number, which is all that its spec, status or Secret holds.
    pub fn manifest(&self, plural: &str, namespace: &str, name: &str, edit: u64) -> Value {
        json!({
            "apiVersion": format!("{}/v1", self.site.group()), "kind": kind(plural),
            "metadata": {"namespace": namespace, "name": name}, "spec": {"edit": edit},
        })
    }

    pub async fn set_spec(&self, plural: &str, name: &str, edit: u64) -> Result<Object> {
        let manifest = self.manifest(plural, &self.site.tag, name, edit);
        put(&self.cluster, &manifest).await
    }

    pub async fn set_input(&self, edit: u64) -> Result<Object> {
        put(&self.cluster, &secret(&self.site.tag, "input", edit)).await
    }

    pub async fn set_login(&self, name: &str, edit: u64) -> Result<Object> {
        let login = secret(&self.there, &format!("{name}-login"), edit);
        put(&self.site.provider, &login).await
    }

    /// Sets or removes the operator's finalizer on a widget's copy.
    pub async fn hold_copy(&self, name: &str, held: bool) -> Result<()> {
        let finalizers = held.then_some(["example.com/operator"]);
        let patch = json!({"metadata": {"finalizers": finalizers}});
        self.copy("widgets", name).patch(patch).await.map(drop)
    }

    /// Sends a spec up and a status down.
    pub async fn round_trip(&self, plural: &str, name: &str, edit: u64) -> Result<()> {
        let (object, copy) = (
            self.set_spec(plural, name, edit).await?,
            self.copy(plural, name),
        );
        await_object(&copy, |copy| copy["spec"]["edit"] == edit).await?;
        copy.set_status(json!({"edit": edit})).await?;
        await_object(&object, |object| object["status"]["edit"] == edit).await?;
        Ok(())
    }

    pub fn words(&self) -> Words {
        let tag = &self.site.tag;
        let words = [
            (names::claim(tag, &self.id, tag), "claim"),
            (names::lease(tag, &self.id), "lease"),
            (self.site.tenant(), "tenant"),
            (tag.clone(), "case"),
        ];
        Words(words.map(|(name, word)| (name, word.into())).into())
    }

    /// What it has in its own cluster, each list under `label` and a word for the resource.
    pub async fn lists_here(&self, label: &str) -> Result<Vec<(String, Vec<Value>)>> {
        let (cluster, tag, api) = (&self.cluster, &self.site.tag, self.site.api("widgets"));
        let one = async |word: &str, object: Object| {
            let found = object.try_get().await?;
            anyhow::Ok((format!("{label} {word}"), Vec::from_iter(found)))
        };
        let mut lists = try_join_all([
            one("kubeconfig", cluster.object("secrets", NAMESPACE, tag)),
            one("connection", self.connection()),
            one("binding", self.binding()),
            one("crd", cluster.object(CRDS, "", &api)),
        ])
        .await?;
        for (word, resource) in [("widget", &*(api + "/v1")), ("secret", "secrets")] {
            let list = cluster.list(resource, tag, "").await?;
            lists.push((format!("{label} {word}"), list));
        }
        Ok(lists)
    }

    /// What it has at the provider.
    pub async fn lists_there(&self) -> Result<Vec<(String, Vec<Value>)>> {
        let (site, api) = (&self.site, self.site.api("widgets") + "/v1");
        let lists = [
            ("lease", LEASES, &site.home),
            ("claim", CLAIMS, &site.home),
            ("widget", &api, &self.there),
            ("secret", "secrets", &self.there),
        ];
        try_join_all(lists.map(async |(word, resource, namespace)| {
            let list = site.provider.list(resource, namespace, "").await?;
            Ok((format!("provider {word}"), list))
        }))
        .await
    }

    pub async fn state(&self) -> Result<State> {
        let lists = [self.lists_here("a").await?, self.lists_there().await?];
        State::of(lists.concat(), &self.words())
    }
}

/// Has the edit's number as its only key, so each edit also removes one.
fn secret(namespace: &str, name: &str, edit: u64) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name},
        "data": secret_data(edit),
    })
}

pub fn secret_data(edit: u64) -> Value {
    json!({format!("edit-{edit}"): "eWVz"})
}
