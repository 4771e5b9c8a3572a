//! A consumer and a provider with the konnector between them, and the two ways across: through the
//! konnector, and by a direct client that writes a twin of the bound API as the konnector would.

use std::{cell::Cell, time::Duration};

use http::Method;
use kbind_api::names::{annotation, finalizer, label};
use kbind_client::rest;
use kbind_e2e::{
    AuditEntry, AuditMark, Cluster, Context, Environment, Result, Service, Value, json,
};
use tokio::time::Instant;

use crate::{
    Flags,
    api::{self, Api},
    client::{Client, for_each},
    observer::Observer,
    usage::Usage,
};

pub const NAMESPACE: &str = "default";
/// The object whose edits are timed.
const PROBE: &str = "probe";
/// As long as a UID or a hash, and a third of the record of a spec's fields.
const ID: &str = "00000000-0000-0000-0000-000000000000";

pub struct Side {
    pub cluster: Cluster,
    pub admin: Client,
}

impl Side {
    pub async fn start(flags: &Flags) -> Result<Self> {
        let cluster = flags.cluster().await?;
        let admin = Client::admin(&cluster).await?;
        Ok(Self { cluster, admin })
    }

    pub async fn observe(&self, api: &Api) -> Result<Observer> {
        Observer::start(&self.admin, api.collection("")).await
    }

    /// Creates `count` objects.
    pub async fn fill(&self, api: &Api, count: usize) -> Result<()> {
        let collection = api.collection(NAMESPACE);
        for_each(0..count, async |number| {
            let object = api.object(&format!("widget-{number:06}"), &api::spec());
            self.admin.create(&collection, &object).await
        })
        .await
    }
}

pub struct Pair {
    pub konnector: Service,
    pub consumer: Side,
    pub provider: Side,
}

impl Pair {
    /// Nothing is bound yet.
    pub async fn start(flags: &Flags) -> Result<Self> {
        let (consumer, provider) = tokio::try_join!(Side::start(flags), Side::start(flags))?;
        consumer
            .cluster
            .install_konnector(Environment::any_api())
            .await?;
        let mut launch = consumer.cluster.konnector();
        if let Some(path) = &flags.konnector {
            launch = launch.program(path.clone());
        }
        Ok(Self {
            konnector: launch.start().await?,
            consumer,
            provider,
        })
    }

    /// With one API bound name for name, which any konnector can do.
    pub async fn bound(flags: &Flags, related: Value) -> Result<(Self, Api)> {
        let (pair, api) = (Self::start(flags).await?, Api::new("synced"));
        pair.provider.cluster.apply(&api.crd()).await?;
        let kubeconfig = pair.provider_admin().await?;
        let binding = json!({"apis": [{"name": api.name()}], "relatedResources": related});
        pair.bind("bench", &kubeconfig, json!({}), binding).await?;
        Ok((pair, api))
    }

    /// Makes an account that may do anything at the provider, and gives its kubeconfig.
    pub async fn provider_admin(&self) -> Result<String> {
        let provider = &self.provider.cluster;
        provider.namespace("kbind").await?;
        provider
            .apply(&json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding",
                "metadata": {"name": "consumer"},
                "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "namespace": "kbind", "name": "consumer"}],
            }))
            .await?;
        let token = provider.account_token("kbind", "consumer").await?;
        Ok(provider.kubeconfig_for(&token, "kbind"))
    }

    /// Creates a Connection with this spec, and its Secret.
    pub async fn connect(&self, name: &str, kubeconfig: &str, mut spec: Value) -> Result<()> {
        let (user, metadata) = (
            &self.consumer.admin,
            json!({"namespace": "kbind", "name": name}),
        );
        let secret = json!({"metadata": metadata, "stringData": {"kubeconfig": kubeconfig}});
        user.create("/api/v1/namespaces/kbind/secrets", &secret)
            .await?;
        spec["kubeconfigSecretRef"] = metadata;
        user.create(
            &api::core("connections"),
            &core_object("Connection", name, &spec),
        )
        .await
    }

    /// Applies a bundle with these specs, and waits until it is Ready.
    pub async fn bind(
        &self,
        name: &str,
        kubeconfig: &str,
        connection: Value,
        mut binding: Value,
    ) -> Result<()> {
        let consumer = &self.consumer.cluster;
        self.connect(name, kubeconfig, connection).await?;
        consumer
            .object("connections.core.kbind.io", "", name)
            .ready()
            .await?;
        binding["connectionRef"] = json!({"name": name});
        let binding = consumer
            .apply(&core_object("ClusterBinding", name, &binding))
            .await?;
        binding.ready().await.map(drop)
    }

    /// As a bundle of a `Tenant` Export would.
    pub async fn bind_as_tenant(&self, apis: &[Api], related: Value) -> Result<()> {
        let provider = &self.provider.cluster;
        for api in apis {
            provider.apply(&api.crd()).await?;
        }
        provider
            .apply(&api::export("widgets", apis))
            .await?
            .ready()
            .await?;
        let mut grant = api::grant("widgets", "tenant", apis);
        grant["spec"]["relatedResources"] = related.clone();
        let grant = provider.apply(&grant).await?;
        let issued = grant.ready().await?;
        let text = |value: &Value| {
            value
                .as_str()
                .map(str::to_owned)
                .context("the Grant names no token")
        };
        let home = text(&issued["status"]["namespace"])?;
        let secret = provider.object("secrets", &home, &text(&issued["status"]["tokenSecret"])?);
        let kubeconfig = provider.kubeconfig_for(&secret.secret_value("token").await?, &home);
        let (connection, binding) = (
            json!({"namespaceMapping": "Claimed"}),
            json!({"apis": issued["spec"]["apis"], "relatedResources": related}),
        );
        self.bind(grant.name(), &kubeconfig, connection, binding)
            .await
    }

    /// Creates a namespace, and a Binding in it.
    pub async fn bind_namespace(&self, name: &str, connection: &str, api: &Api) -> Result<()> {
        let user = &self.consumer.admin;
        user.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .await?;
        let bindings = api::core(&format!("namespaces/{name}/bindings"));
        user.create(&bindings, &api.binding("Binding", connection))
            .await
    }

    /// The present point in the audit logs of the consumer and the provider.
    pub fn audit_marks(&self) -> Result<[AuditMark; 2]> {
        Ok([
            self.consumer.cluster.audit_mark()?,
            self.provider.cluster.audit_mark()?,
        ])
    }

    /// The konnector's requests since then: to the consumer, and to the provider.
    pub fn requests_since(
        &self,
        [consumer, provider]: [AuditMark; 2],
    ) -> Result<[Vec<AuditEntry>; 2]> {
        let both = [
            self.consumer.cluster.requests_since(consumer)?,
            self.provider.cluster.requests_since(provider)?,
        ];
        Ok(both.map(|mut requests| {
            requests.retain(|request| request.user.starts_with("system:serviceaccount:kbind:"));
            requests
        }))
    }

    pub fn usage(&mut self) -> Result<Usage> {
        Usage::of(&mut self.konnector)
    }

    /// The CPU time of both kube-apiservers, without etcd's.
    pub fn servers_cpu(&self) -> Result<Duration> {
        let sides = [&self.consumer, &self.provider].into_iter();
        sides
            .map(|side| Usage(side.cluster.api_server_id()?).cpu())
            .sum()
    }

    /// The way through the konnector. `there` is the provider's name for [`NAMESPACE`].
    pub async fn through_konnector(&self, api: &Api, there: &str) -> Result<Way> {
        let way = self.way(api, there, None).await?;
        way.edit().await?;
        Ok(way)
    }

    /// The direct client's way. Needs [`Self::bound`].
    pub async fn direct(&self) -> Result<(Way, Direct)> {
        let (api, consumer, provider) = (Api::new("direct"), &self.consumer, &self.provider);
        let mut crd = api.crd();
        crd["metadata"]["labels"].take();
        tokio::try_join!(consumer.cluster.apply(&crd), provider.cluster.apply(&crd))?;
        let direct = Direct {
            consumer: Client::service(&consumer.cluster, "kbind-konnector").await?,
            provider: Client::service(&provider.cluster, "consumer").await?,
            api,
        };
        let way = self
            .way(&direct.api, NAMESPACE, Some(direct.clone()))
            .await?;
        direct.create(PROBE, &way.spec).await?;
        Ok((way, direct))
    }

    async fn way(&self, api: &Api, there: &str, direct: Option<Direct>) -> Result<Way> {
        let (consumer, provider, spec) = (&self.consumer, &self.provider, api::spec());
        consumer.cluster.create(&api.object(PROBE, &spec)).await?;
        // The probe alone, or a backlog would pay for one more watch than a user's does.
        let only_probe = format!("metadata.name={PROBE}");
        Ok(Way {
            here: Observer::selecting(&consumer.admin, api.collection(NAMESPACE), &only_probe)
                .await?,
            there: Observer::selecting(&provider.admin, api.collection(there), &only_probe).await?,
            user: (consumer.admin.clone(), api.path(NAMESPACE, PROBE)),
            operator: (provider.admin.clone(), api.path(there, PROBE) + "/status"),
            mark: Cell::new(0),
            direct,
            spec,
        })
    }
}

fn core_object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "core.kbind.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Makes the konnector's writes, with its credentials.
#[derive(Clone)]
pub struct Direct {
    pub api: Api,
    pub consumer: Client,
    provider: Client,
}

impl Direct {
    /// Marks the object, and then creates its copy.
    pub async fn create(&self, name: &str, spec: &Value) -> Result<()> {
        let origin = json!({"provider": ID, "namespace": "kbind", "consumerID": ID, "uid": ID});
        let mark = json!({"metadata": {
            "finalizers": [finalizer::SYNCER], "annotations": {annotation::ORIGIN: origin.to_string()},
        }});
        self.consumer.patch(&self.url(name, ""), &mark).await?;
        self.write_copy(name, spec).await
    }

    async fn write_copy(&self, name: &str, spec: &Value) -> Result<()> {
        let mut copy = self.api.object(name, spec);
        copy["metadata"]["labels"] = json!({label::MANAGED: "true"});
        copy["metadata"]["annotations"] = json!({
            annotation::CONSUMER: ID, annotation::OBJECT_UID: ID, annotation::CONTENT_HASH: ID,
            annotation::SENT_FIELDS: ID.repeat(3), annotation::SOURCE_METADATA: "{}",
        });
        let url = self.url(name, "") + "&force=true";
        self.provider
            .send(Method::PATCH, &url, rest::APPLY_PATCH, &copy)
            .await
    }

    /// With the options that the konnector sends, since they change what a write costs.
    fn url(&self, name: &str, subresource: &str) -> String {
        let path = self.api.path(NAMESPACE, name);
        format!("{path}{subresource}?timeout=10s&fieldValidation=Ignore&fieldManager=bench")
    }
}

/// One object and its copy, both watched.
pub struct Way {
    here: Observer,
    there: Observer,
    user: (Client, String),
    operator: (Client, String),
    direct: Option<Direct>,
    spec: Value,
    mark: Cell<u64>,
}

impl Way {
    fn next_mark(&self) -> u64 {
        self.mark.update(|mark| mark + 1);
        self.mark.get()
    }

    /// From sending an edit to seeing it at the provider.
    pub async fn edit(&self) -> Result<Duration> {
        let (mark, (user, path)) = (self.next_mark(), &self.user);
        let change = json!({"spec": {"mark": mark}});
        let relay = async {
            let Some(direct) = &self.direct else {
                return Ok(());
            };
            let mut spec = self.spec.clone();
            spec["mark"] = mark.into();
            self.here.until(|seen| seen.spec == mark).await?;
            direct.write_copy(PROBE, &spec).await
        };
        let began = Instant::now();
        let arrival = self.there.until(|seen| seen.spec == mark);
        let ((), (), arrived) = tokio::try_join!(user.patch(path, &change), relay, arrival)?;
        Ok(arrived - began)
    }

    /// From sending a status to seeing it at the consumer.
    pub async fn report(&self) -> Result<Duration> {
        let (mark, (operator, path)) = (self.next_mark(), &self.operator);
        let change = api::status(mark);
        let relay = async {
            let Some(direct) = &self.direct else {
                return Ok(());
            };
            let path = direct.url(PROBE, "/status");
            self.there.until(|seen| seen.status == mark).await?;
            direct.consumer.patch(&path, &change).await
        };
        let began = Instant::now();
        let arrival = self.here.until(|seen| seen.status == mark);
        let ((), (), arrived) = tokio::try_join!(operator.patch(path, &change), relay, arrival)?;
        Ok(arrived - began)
    }
}
