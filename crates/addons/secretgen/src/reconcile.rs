//! One pass over one object: its kind's work, then one status write if anything changed.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;

use http::Method;
use k8s_openapi::api::core::v1::ObjectReference;
use kbind_api::conditions::{READY, Reason};
use kbind_api::names::manager::SECRETGEN;
use kbind_api::secretgen::{
    RECONCILE_FAILED, RECONCILE_SUCCEEDED, RECONCILING, SecretName, State, Status,
};
use kbind_client::Failure;
use kbind_client::rest;
use kbind_controller::events::{Note, Recorder};
use kbind_service::metrics::register;
use kbind_text::shorten;
use kube::Client;
use prometheus::{IntCounterVec, opts};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cache::Cache;
use crate::job::{Job, Kind};
use crate::object::Object;
use crate::problem::Problem;
use crate::queue::Again;
use crate::read::Budget;
use crate::{generate, share, template};

const MAX_MESSAGE: usize = 2048;

static PASSES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = opts!(
        "kbind_secretgen_passes_total",
        "Passes over an object, by its kind and how they ended."
    );
    register(IntCounterVec::new(opts, &["kind", "reason"]))
});

/// What a pass works with, and what it leaves for the status and the queue.
pub struct Pass<'a> {
    pub client: &'a Client,
    pub cache: &'a Cache,
    pub job: &'a Job,
    pub budget: Budget,
    pub again: Cell<Again>,
    /// The `resourceVersion` of the Secret, for the kinds that report it.
    pub secret_version: Option<String>,
    /// That of the object. A write names it, which keeps it off a later object of the same name.
    version: RefCell<String>,
}

pub async fn run(client: &Client, cache: &Cache, job: &Job) -> Again {
    cache.forget(job);
    let mut pass = Pass {
        client,
        cache,
        job,
        budget: Budget::default(),
        again: Cell::new(Again::Never),
        secret_version: None,
        version: RefCell::default(),
    };
    let (object, outcome) = match job.kind {
        Kind::PullSecret => (None, share::fill_pull_secret(&pass).await),
        _ => match pass.own_object().await {
            Ok(Some(object)) => {
                let outcome = pass.work(&object).await;
                (Some(object), outcome)
            }
            // The garbage collector takes its Secret.
            Ok(None) => {
                cache.retire(job);
                return Again::Never;
            }
            Err(problem) => (None, Err(problem)),
        },
    };
    let problem = pass.with_fight(outcome.err());
    let problem = problem.as_ref();
    if problem.is_some_and(Problem::is_race) {
        return Again::Backoff;
    }
    let reason = problem.map_or("AsExpected", Problem::reason);
    PASSES.with_label_values(&[job.kind.name(), reason]).inc();
    if let Some(object) = &object {
        if let Err(failure) = pass.report(object, problem).await {
            if !matches!(failure.code(), Some(404 | 409)) {
                tracing::warn!(object = job.path(), "cannot write the status: {failure}");
            }
            return Again::Backoff;
        }
    } else if let Some(problem) = problem {
        tracing::warn!(object = job.path(), "{problem}");
    }
    if problem.is_some_and(Problem::is_passing) {
        Again::Backoff
    } else {
        pass.again.get()
    }
}

impl Pass<'_> {
    async fn own_object(&self) -> Result<Option<Object>, Problem> {
        if !self.cache.has(self.job.kind, &self.job.at) {
            return Ok(None);
        }
        let object = self.object(self.job).await?;
        Ok(object.filter(|object| object.metadata.deletion_timestamp.is_none()))
    }

    async fn work(&mut self, object: &Object) -> Result<(), Problem> {
        self.version
            .replace(object.metadata.resource_version.clone());
        match self.job.kind {
            Kind::Password => generate::password(self, object).await,
            Kind::Certificate => generate::certificate(self, object).await,
            Kind::RsaKey => generate::rsa_key(self, object).await,
            Kind::SshKey => generate::ssh_key(self, object).await,
            Kind::Template => template::build(self, object).await,
            Kind::Export => share::export(self, object).await,
            Kind::Import => share::import(self, object).await,
            Kind::PullSecret => share::fill_pull_secret(self).await,
        }
    }

    /// A fight lasts until the Secret has been left alone for the whole wait before its next repair.
    fn with_fight(&self, problem: Option<Problem>) -> Option<Problem> {
        let written = self.cache.written.borrow();
        let repairs = written
            .get(self.job)
            .map(|written| written.repairs)
            .unwrap_or_default();
        match problem {
            None if !repairs.must_wait() => None,
            None | Some(Problem::Contested) => {
                let wait = repairs.next().map(|next| next - Instant::now());
                self.again.set(Again::After(wait.unwrap_or_default()));
                Some(Problem::Contested)
            }
            other => other,
        }
    }

    /// A Warning Event on the job's object.
    pub async fn warn(&self, uid: &str, reason: Reason, message: &str) {
        tracing::warn!(object = self.job.path(), %reason, "{message}");
        let object = ObjectReference {
            api_version: Some(self.job.kind.api_version().to_owned()),
            kind: Some(self.job.kind.name().to_owned()),
            namespace: Some(self.job.at.namespace.clone()),
            name: Some(self.job.at.name.clone()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        };
        let note = Note {
            warning: true,
            reason: reason.as_str(),
            message,
        };
        Recorder::new(self.client, SECRETGEN)
            .publish(object, note)
            .await;
    }

    /// Annotates the job's object, unless that is refused: the annotation only adds to its safety.
    pub async fn annotate(&self, key: &str, value: &str) -> Result<(), Problem> {
        let version = self.version.borrow().clone();
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {key: value}}});
        match self.patch("", rest::MERGE_PATCH, &patch).await {
            Err(failure) if matches!(failure.code(), Some(400 | 403 | 413 | 422)) => {
                tracing::warn!(object = self.job.path(), "cannot set {key}: {failure}");
                Ok(())
            }
            outcome => outcome.map_err(Problem::call("annotate the object")),
        }
    }

    async fn patch(&self, part: &str, content_type: &str, patch: &Value) -> Result<(), Failure> {
        #[derive(Deserialize)]
        struct Answer {
            metadata: Versioned,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Versioned {
            resource_version: String,
        }
        let url = format!("{}{part}?fieldManager={SECRETGEN}", self.job.path());
        let body = patch.to_string().into_bytes();
        let answer: Answer =
            rest::send(self.client, Method::PATCH, &url, content_type, body).await?;
        let new = answer.metadata.resource_version;
        self.cache
            .advance(self.job, &self.version.replace(new.clone()), &new);
        Ok(())
    }

    fn status(&self, object: &Object, problem: Option<&Problem>) -> Status {
        let message = problem.map(Problem::to_string).unwrap_or_default();
        let message = shorten(&message, MAX_MESSAGE);
        let (type_, friendly_description) = match problem {
            None => (RECONCILE_SUCCEEDED, "Reconcile succeeded".to_owned()),
            Some(Problem::Waiting(_)) => (RECONCILING, format!("Reconciling: {message}")),
            Some(_) => (RECONCILE_FAILED, format!("Reconcile failed: {message}")),
        };
        let state = |type_: &str, status: &str| State {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: problem.map(Problem::reason).unwrap_or_default().to_owned(),
            message: message.to_string(),
        };
        let mut conditions = vec![state(type_, "True")];
        // kstatus knows `Reconciling`, but would take `ReconcileFailed` alone for success.
        if type_ == RECONCILE_FAILED {
            conditions.push(state(READY, "False"));
        }
        let built = self.job.kind == Kind::Template && problem.is_none();
        Status {
            observed_generation: object.metadata.generation,
            friendly_description,
            conditions,
            observed_secret_resource_version: self.secret_version.clone(),
            secret: built.then(|| SecretName {
                name: self.job.at.name.clone(),
            }),
        }
    }

    async fn report(&self, object: &Object, problem: Option<&Problem>) -> Result<(), Failure> {
        let status = self.status(object, problem);
        if status == object.status {
            return Ok(());
        }
        let version = self.version.borrow().clone();
        let operations = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.patch("/status", rest::JSON_PATCH, &operations).await?;
        let reason = problem.map_or("AsExpected", Problem::reason);
        tracing::info!(object = self.job.path(), reason, "status changed");
        Ok(())
    }
}
