//! One test's API, namespace, credentials and konnector, on clusters that tests share.

use std::time::Duration;

use kbind_e2e::{
    AuditEntry, AuditMark, Cluster, Environment, Object, Result, Service, Value, ensure,
    eventually, is_deleting, json, merged, samples, unique,
};

/// Long enough for a write loop to show.
pub const QUIET: Duration = Duration::from_millis(1500);
pub const SYNCER: &str = "core.kbind.io/syncer";

pub async fn provider() -> Result<Cluster> {
    Ok(Environment::default().shared("provider", []).await?.0)
}

pub async fn consumer(name: &str) -> Result<Cluster> {
    Ok(Environment::open_consumer().shared(name, []).await?.0)
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][format!("core.kbind.io/{key}")]
}

pub fn is_held(object: &Value) -> bool {
    object["metadata"]["finalizers"]
        .as_array()
        .is_some_and(|names| names.iter().any(|name| name == SYNCER))
}

pub async fn set_finalizers(object: &Object, names: &[&str]) -> Result<()> {
    object
        .patch(json!({"metadata": {"finalizers": names}}))
        .await
        .map(drop)
}

/// Deletes an object without giving the konnector its say.
pub async fn force_away(object: &Object) -> Result<()> {
    set_finalizers(object, &[]).await?;
    object.delete().await?;
    object.gone().await
}

/// Waits for a count or another field of a binding's first API.
pub async fn shows(binding: &Object, field: &str, value: Value) -> Result<Value> {
    let found = binding
        .eventually(&format!("{field} {value}"), |binding| {
            binding["status"]["boundAPIs"][0][field] == value
        })
        .await?;
    Ok(found["status"]["boundAPIs"][0].clone())
}

/// Waits for an Event about the object, and gives it.
pub async fn event(cluster: &Cluster, object: &Object, reason: &str) -> Result<Value> {
    eventually(&format!("an Event {reason}"), async || {
        let events = cluster.events(object.namespace(), object.name()).await?;
        let found = events.iter().find(|event| event["reason"] == reason);
        found.cloned().ok_or_else(|| anyhow::anyhow!("{events:?}"))
    })
    .await
}

pub struct Pair {
    pub provider: Cluster,
    pub consumer: Cluster,
    pub konnector: Service,
    /// Of the namespace on both sides, the account, the Secret, the Connection and the binding.
    pub name: String,
    pub group: String,
    pub token: String,
}

impl Pair {
    /// Credentials and a running konnector, with nothing offered or applied.
    pub async fn new() -> Result<Self> {
        let (provider, consumer) = tokio::try_join!(provider(), consumer("consumer"))?;
        Self::between(provider, consumer).await
    }

    pub async fn between(provider: Cluster, consumer: Cluster) -> Result<Self> {
        let name = unique("t");
        let group = format!("{name}.example.com");
        let token = account(&provider, &name, &group).await?;
        Self::start(provider, consumer, name, token).await
    }

    async fn start(
        provider: Cluster,
        consumer: Cluster,
        name: String,
        token: String,
    ) -> Result<Self> {
        consumer.namespace(&name).await?;
        let konnector = consumer
            .konnector()
            .args([format!("--watch-label-selector=test={name}")])
            .start()
            .await?;
        Ok(Self {
            provider,
            consumer,
            konnector,
            group: format!("{name}.example.com"),
            name,
            token,
        })
    }

    /// The same names and credentials in another consumer cluster.
    pub async fn elsewhere(&self) -> Result<Self> {
        Self::start(
            self.provider.clone(),
            consumer("second").await?,
            self.name.clone(),
            self.token.clone(),
        )
        .await
    }

    /// Widgets are offered, and bound by a ClusterBinding that is Ready.
    pub async fn bound() -> Result<Self> {
        Self::new().await?.ready(json!({}), json!({})).await
    }

    /// Offers widgets and binds them, with more fields for the two specs.
    pub async fn ready(self, connection: Value, binding: Value) -> Result<Self> {
        self.offer(json!({})).await?;
        self.connect(connection).await?;
        self.bind(binding).await?.ready().await?;
        Ok(self)
    }

    pub fn api(&self) -> String {
        format!("widgets.{}", self.group)
    }

    pub fn crd_manifest(&self, spec: Value) -> Value {
        samples::exported(samples::crd(&self.group, "Widget", spec))
    }

    pub async fn offer(&self, spec: Value) -> Result<Object> {
        self.provider.apply(&self.crd_manifest(spec)).await
    }

    pub fn kubeconfig(&self) -> String {
        self.provider.kubeconfig_for(&self.token, &self.name)
    }

    pub fn secret_manifest(&self, kubeconfig: &str) -> Value {
        samples::kubeconfig_secret(&self.name, kubeconfig)
    }

    pub fn connection_manifest(&self, spec: Value) -> Value {
        samples::labelled_connection(&self.name, spec)
    }

    pub fn binding_manifest(&self, spec: Value) -> Value {
        samples::cluster_binding(
            &self.name,
            merged(json!({"apis": [{"name": self.api()}]}), spec),
        )
    }

    /// Applies the Secret and the Connection.
    pub async fn connect(&self, spec: Value) -> Result<Object> {
        self.consumer
            .apply(&self.secret_manifest(&self.kubeconfig()))
            .await?;
        self.consumer.apply(&self.connection_manifest(spec)).await
    }

    /// A second Connection, named `<name>-2`, with the same Secret unless `spec` names another.
    pub async fn connect_again(&self, spec: Value) -> Result<Object> {
        let name = json!({"metadata": {"name": format!("{}-2", self.name)}});
        self.consumer
            .apply(&merged(self.connection_manifest(spec), name))
            .await
    }

    pub async fn bind(&self, spec: Value) -> Result<Object> {
        self.consumer.apply(&self.binding_manifest(spec)).await
    }

    /// A namespaced Binding.
    pub async fn bind_in(&self, namespace: &str, name: &str, spec: Value) -> Result<Object> {
        let place = json!({"kind": "Binding", "metadata": {"namespace": namespace, "name": name}});
        self.consumer
            .apply(&merged(self.binding_manifest(spec), place))
            .await
    }

    pub fn secret(&self) -> Object {
        self.consumer.object("secrets", "kbind", &self.name)
    }

    pub fn connection(&self) -> Object {
        self.consumer
            .object("connections.core.kbind.io", "", &self.name)
    }

    pub fn binding(&self) -> Object {
        self.consumer
            .object("clusterbindings.core.kbind.io", "", &self.name)
    }

    pub async fn leases(&self) -> Result<Vec<Value>> {
        self.provider
            .list("leases.coordination.k8s.io", &self.name, "")
            .await
    }

    pub fn widget(&self, name: &str, spec: Value) -> Value {
        let widget = json!({"apiVersion": format!("{}/v1", self.group), "kind": "Widget", "metadata": {"name": name, "namespace": self.name}});
        merged(widget, Value::from_iter([("spec", spec)]))
    }

    pub fn copy(&self, name: &str) -> Object {
        self.provider
            .object(&format!("{}/v1", self.api()), &self.name, name)
    }

    /// Applies a widget, and gives it and its copy once the spec is there.
    pub async fn synced(&self, name: &str, spec: Value) -> Result<(Object, Object)> {
        let (widget, copy) = (
            self.consumer
                .apply(&self.widget(name, spec.clone()))
                .await?,
            self.copy(name),
        );
        copy.eventually("the spec", |copy| copy["spec"] == spec)
            .await?;
        Ok((widget, copy))
    }

    /// Whether a request is about this test's API or namespace.
    pub fn concerns(&self, request: &AuditEntry) -> bool {
        request.user.starts_with("system:serviceaccount:")
            && (request.group == self.group
                || request.namespace == self.name
                || request.name == self.api())
    }

    /// Requires that nothing of this test's is written on either side for a while.
    pub async fn quiet(&self) -> Result<()> {
        // An Event, and the audit line of the last write, may trail what a test has seen.
        tokio::time::sleep(Duration::from_millis(300)).await;
        let concerns = |request: &AuditEntry| {
            self.concerns(request) && !request.resource.ends_with("bindings/status")
        };
        tokio::try_join!(
            self.provider.stays_quiet(QUIET, concerns),
            self.consumer.stays_quiet(QUIET, concerns)
        )
        .map(drop)
    }

    /// Requires that the copy is there, with this UID, and stays.
    pub async fn survives(&self, copy: &Object, uid: &str) -> Result<()> {
        copy.stays(QUIET, "the same and undeleted", |copy| {
            copy["metadata"]["uid"] == uid && !is_deleting(copy)
        })
        .await?;
        let mut requests = self.provider.requests_since(AuditMark::START)?;
        requests.retain(|request| {
            request.verb == "delete" && self.concerns(request) && request.name == copy.name()
        });
        ensure!(requests.is_empty(), "{requests:?}");
        Ok(())
    }
}

/// A provider account with what the docs ask for a hand-written Connection. Gives its token.
pub async fn account(provider: &Cluster, name: &str, group: &str) -> Result<String> {
    provider.namespace(name).await?;
    let (read, write) = (
        ["get", "list", "watch"],
        [
            "get", "list", "watch", "create", "update", "patch", "delete",
        ],
    );
    let rules = json!([
        {"apiGroups": [group], "resources": ["*"], "verbs": write},
        {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]},
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": read},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": write},
        {"apiGroups": [""], "resources": ["secrets", "configmaps"], "verbs": write},
        {"apiGroups": [""], "resources": ["events"], "verbs": read},
    ]);
    provider.account_with(name, name, rules).await
}

impl Pair {
    /// Replaces one field of one rule of [`account`].
    pub async fn set_rule(&self, index: usize, field: &str, value: Value) -> Result<()> {
        let role = self
            .provider
            .object("clusterroles.rbac.authorization.k8s.io", "", &self.name);
        role.patch(
            json!([{"op": "replace", "path": format!("/rules/{index}/{field}"), "value": value}]),
        )
        .await
        .map(drop)
    }
}
