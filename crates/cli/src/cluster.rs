//! A Kubernetes API server, as the user. Each request has a deadline, and each failure says which
//! context it came from and what to do.

mod address;
mod kubeconfig;
mod plugin;
mod session;
mod workload;

use std::time::Duration;

use address::escape;
pub use address::{Kind, Ref};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_api::names::manager;
use kbind_client::rest::{JSON, JSON_PATCH, MERGE_PATCH};
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use session::Session;
pub use workload::Workload;

use crate::failure::{Failure, Result, root_cause, tolerate};
use crate::options::Global;

/// Stands for the context in a pod that has no kubeconfig.
pub const IN_CLUSTER: &str = "in-cluster";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Cluster {
    /// The kubeconfig context, by which messages name the cluster.
    pub context: String,
    pub server: String,
    session: Box<Session>,
    deadline: Duration,
}

#[derive(Clone, Copy)]
pub enum Edit<'a> {
    Create(&'a Value),
    Merge(&'a Value),
}

impl Cluster {
    pub async fn connect(global: &Global) -> Result<Self> {
        let (context, config) = kubeconfig::load(global)?;
        Self::new(context, config, global).await
    }

    pub async fn new(context: String, config: kube::Config, global: &Global) -> Result<Self> {
        let server = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        let session = Box::new(Session::new(config, global));
        // A plugin that asks something does so before any spinner runs.
        let login = Box::pin(session.login()).await;
        login.map_err(|cause| no_credentials(&context, &cause))?;
        Ok(Self {
            context,
            server,
            session,
            deadline: REQUEST_TIMEOUT.min(global.timeout),
        })
    }

    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.session.namespace()
    }

    /// A path outside the resources, such as `/version`.
    pub async fn read(&self, path: &str) -> Result<Value> {
        self.send(&format!("read {path}"), Method::GET, path, JSON, None)
            .await
    }

    pub async fn get(&self, at: &Ref) -> Result<Option<Value>> {
        tolerate(
            &[404],
            self.send(&format!("read {at}"), Method::GET, &at.path(), JSON, None)
                .await,
        )
    }

    pub async fn get_as<K: Typed>(&self, namespace: Option<&str>, name: &str) -> Result<Option<K>> {
        self.get(&Kind::of::<K>().named(namespace, name))
            .await?
            .map(decode)
            .transpose()
    }

    pub async fn crd(&self, name: &str) -> Result<Option<Value>> {
        self.get(&crds().named(None, name)).await
    }

    /// The objects that have `labels`. A kind that is not served has none.
    pub async fn list_as<K: Typed>(&self, namespace: Option<&str>, labels: &str) -> Result<Vec<K>> {
        let items = self
            .pages(&Kind::of::<K>(), namespace, labels, JSON)
            .await?;
        items.into_iter().map(decode).collect()
    }

    /// As [`Self::list_as`], with only the metadata of each object.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Vec<Value>> {
        self.pages(kind, namespace, labels, METADATA).await
    }

    /// As [`Self::list`], with each whole object.
    pub async fn list_whole(&self, kind: &Kind, namespace: Option<&str>) -> Result<Vec<Value>> {
        self.pages(kind, namespace, "", JSON).await
    }

    async fn pages(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        labels: &str,
        accept: &str,
    ) -> Result<Vec<Value>> {
        let doing = format!("list {}", kind.plural());
        let first = format!(
            "{}?limit=500&labelSelector={}",
            kind.path(namespace),
            escape(labels)
        );
        let (mut items, mut path) = (Vec::new(), first.clone());
        while let Some(mut page) = tolerate(
            &[404],
            self.send(&doing, Method::GET, &path, accept, None).await,
        )? {
            items.extend(
                page["items"]
                    .as_array_mut()
                    .map(std::mem::take)
                    .unwrap_or_default(),
            );
            match page["metadata"]["continue"].as_str() {
                None | Some("") => break,
                Some(token) => path = format!("{first}&continue={}", escape(token)),
            }
        }
        Ok(items)
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        let at = Ref::in_manifest(object);
        let path = format!(
            "{}?fieldManager={}",
            at.kind.path(at.namespace.as_deref()),
            manager::CLI
        );
        self.send(
            &format!("create {at}"),
            Method::POST,
            &path,
            JSON,
            Some((JSON, object)),
        )
        .await
    }

    /// Creates an object that a user wrote, or merges their patch into it. A field that the schema
    /// lacks is refused, where the API server would drop it unseen.
    pub async fn submit(&self, at: &Ref, edit: Edit<'_>, dry_run: bool) -> Result<Value> {
        let (verb, method, path, body) = match edit {
            Edit::Create(object) => {
                let path = at.kind.path(at.namespace.as_deref());
                ("create", Method::POST, path, (JSON, object))
            }
            Edit::Merge(patch) => ("change", Method::PATCH, at.path(), (MERGE_PATCH, patch)),
        };
        let trial = if dry_run { "&dryRun=All" } else { "" };
        let path = format!(
            "{path}?fieldValidation=Strict&fieldManager={}{trial}",
            manager::CLI
        );
        self.send(&format!("{verb} {at}"), method, &path, JSON, Some(body))
            .await
    }

    /// Server-side apply, forced.
    pub async fn apply(&self, object: &Value, manager: &str) -> Result<Value> {
        let at = Ref::in_manifest(object);
        let path = format!("{}?force=true&fieldManager={manager}", at.path());
        let body = Some(("application/apply-patch+yaml", object));
        self.send(&format!("apply {at}"), Method::PATCH, &path, JSON, body)
            .await
    }

    /// A merge patch, or a JSON patch if it is an array.
    pub async fn patch(&self, at: &Ref, patch: &Value) -> Result<Value> {
        let url = format!("{}?fieldManager={}", at.path(), manager::CLI);
        let form = if patch.is_array() {
            JSON_PATCH
        } else {
            MERGE_PATCH
        };
        self.send(
            &format!("change {at}"),
            Method::PATCH,
            &url,
            JSON,
            Some((form, patch)),
        )
        .await
    }

    /// Sends the merge patch that `change` makes of the live object, again if that changes meanwhile.
    pub async fn update(&self, at: &Ref, change: impl Fn(&Value) -> Option<Value>) -> Result<()> {
        let mut tries = 0;
        loop {
            let Some(live) = self.get(at).await? else {
                return Ok(());
            };
            let Some(mut patch) = change(&live) else {
                return Ok(());
            };
            patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            match tolerate(&[404], self.patch(at, &patch).await) {
                Err(failure) if failure.is(409) && tries < 10 => tries += 1,
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Asks for deletion; with a `uid`, of that very object. One that is already gone is fine.
    pub async fn delete(&self, at: &Ref, uid: Option<&str>) -> Result<()> {
        // A Deployment then stays until its pods are gone.
        let policy = if at.is_a("Deployment") {
            "Foreground"
        } else {
            "Background"
        };
        let options = json!({"propagationPolicy": policy, "preconditions": {"uid": uid}});
        let (doing, path) = (format!("delete {at}"), at.path());
        tolerate(
            &[404],
            self.send(&doing, Method::DELETE, &path, JSON, Some((JSON, &options)))
                .await,
        )
        .map(drop)
    }

    async fn send(
        &self,
        doing: &str,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, accept);
        let request = match body {
            Some((form, body)) => request
                .header(CONTENT_TYPE, form)
                .body(kbind_client::rest::encode(form, body.to_string().into())),
            None => request.body(Vec::new()),
        };
        let request = request.map_err(|e| Failure::new(format!("cannot {doing}: {e}")))?;
        let unknown = |cause: String| no_credentials(&self.context, &cause);
        let login = Box::pin(self.session.login()).await.map_err(unknown)?;
        let mut outcome = self.exchange(doing, &login.client, request.clone()).await;
        if outcome.as_ref().is_err_and(|failure| failure.is(401))
            && let Some(login) = Box::pin(self.session.renew(&login))
                .await
                .map_err(unknown)?
        {
            outcome = self.exchange(doing, &login.client, request).await;
        }
        outcome
    }

    async fn exchange(
        &self,
        doing: &str,
        client: &kube::Client,
        request: Request<Vec<u8>>,
    ) -> Result<Value> {
        let answer = Box::pin(client.request_text(request));
        let text = match tokio::time::timeout(self.deadline, answer).await {
            Ok(Ok(text)) => text,
            Ok(Err(kube::Error::Api(status))) => return Err(self.refusal(doing, &status)),
            Ok(Err(error @ kube::Error::Auth(_))) => {
                return Err(no_credentials(&self.context, &error.to_string()));
            }
            Ok(Err(error)) => return Err(self.unreachable(&root_cause(&error))),
            Err(_) => return Err(self.unreachable("it did not answer in time")),
        };
        serde_json::from_str(&text)
            .map_err(|_| self.unreachable("its answer is not a Kubernetes API server's"))
    }

    fn refusal(&self, doing: &str, status: &kube::core::Status) -> Failure {
        let context = &self.context;
        let failure = Failure::new(format!(
            "cannot {doing} in the context {context}: {}",
            status.message
        ));
        let failure = match status.code {
            401 => Failure::new(format!("the cluster of the context {context} does not accept your credentials"))
                .next("Log in to the cluster again, or choose another with --context."),
            403 => failure.next("Ask the cluster's admin for that right, or choose another user with --context."),
            404 => failure.next("Check that --context names the cluster that you mean; `kbind check` shows what it lacks."),
            400 | 422 => failure.next("Correct what the message names, and try again."),
            _ => failure.next("Run the command again; `kbind check` looks for the cause."),
        };
        failure.status(status.code)
    }

    fn unreachable(&self, cause: &str) -> Failure {
        let Self {
            context, server, ..
        } = self;
        let next = if cause.contains("certificate") {
            "The kubeconfig's CA or server name does not fit this cluster: get a fresh kubeconfig."
        } else {
            "Check your network and any VPN, or choose another cluster with --context."
        };
        // As if a proxy had said so: a wait goes on through it.
        Failure::new(format!(
            "cannot reach {server} (context {context}): {cause}"
        ))
        .next(next)
        .status(503)
    }
}

/// A kind that has a Rust type.
pub trait Typed: Resource<DynamicType = ()> + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + DeserializeOwned> Typed for K {}

pub fn crds() -> Kind {
    Kind::of::<CustomResourceDefinition>()
}

pub fn decode<K: DeserializeOwned>(object: Value) -> Result<K> {
    serde_json::from_value(object).map_err(|e| {
        Failure::new(format!("cannot understand an object in the cluster: {e}"))
            .next("This kbind may be older than the one installed there: upgrade it.")
    })
}

fn no_credentials(context: &str, cause: &str) -> Failure {
    Failure::new(format!(
        "cannot get the credentials of the context {context}: {cause}"
    ))
    .next("Check that `kubectl get namespaces` works with this context.")
}
