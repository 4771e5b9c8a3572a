//! A Kubernetes API server, as the user.
//!
//! The [`kubeconfig`] gives a [`session`], which logs in. Each call of [`read`] and [`write`] goes
//! through the shared client, and its failure then says which context it came from and what to do.

mod kubeconfig;
pub mod patch;
mod plugin;
mod read;
pub mod resource;
mod session;
mod workload;
mod write;

use std::time::Duration;

use kbind_client::Class;
use kube::Client;
pub use read::{crds, decode};
pub use resource::Ref;
use session::Session;
pub use workload::Workload;
pub use write::Edit;

use crate::failure::{Failure, Result};
use crate::options::Global;

/// Stands for the context in a pod that has no kubeconfig.
pub const IN_CLUSTER: &str = "in-cluster";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Cluster {
    /// The kubeconfig context, by which messages name the cluster.
    pub context: String,
    pub server: String,
    session: Box<Session>,
    /// How long a call may take that has many requests. `--timeout` sets it.
    timeout: Duration,
}

impl Cluster {
    pub async fn connect(global: &Global) -> Result<Self> {
        let (context, config) = kubeconfig::load(global)?;
        Self::new(context, config, global).await
    }

    /// Whether the user has a kubeconfig at all.
    pub fn is_configured(global: &Global) -> bool {
        !kubeconfig::files(global).is_empty()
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
            timeout: global.timeout,
        })
    }

    /// The namespace of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.session.namespace()
    }

    /// Makes one request. `doing` completes "cannot …" in the message of its failure.
    async fn call<T, F>(&self, doing: &str, call: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, kbind_client::Failure>>,
    {
        self.call_within(REQUEST_TIMEOUT.min(self.timeout), doing, call)
            .await
    }

    /// Makes a call, and makes it again if the login is refused and a new one is to be had.
    async fn call_within<T, F>(
        &self,
        limit: Duration,
        doing: &str,
        call: impl Fn(Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, kbind_client::Failure>>,
    {
        let attempt = |client| Box::pin(tokio::time::timeout(limit, call(client)));
        let unknown = |cause: String| no_credentials(&self.context, &cause);
        let login = Box::pin(self.session.login()).await.map_err(unknown)?;
        let mut outcome = attempt(login.client.clone()).await;
        if matches!(&outcome, Ok(Err(failure)) if failure.class() == Class::Unauthorized)
            && let Some(login) = Box::pin(self.session.renew(&login))
                .await
                .map_err(unknown)?
        {
            outcome = attempt(login.client).await;
        }
        let outcome = outcome.unwrap_or_else(|_| Err(kbind_client::Failure::timed_out()));
        outcome.map_err(|failure| Failure {
            status: failure.code(),
            class: Some(failure.class()),
            ..self.explain(doing, &failure)
        })
    }

    fn explain(&self, doing: &str, failure: &kbind_client::Failure) -> Failure {
        let context = &self.context;
        if *failure == kbind_client::Failure::timed_out() {
            return self.unreachable("it did not answer in time");
        }
        let next = match failure.class() {
            Class::Unavailable if failure.code().is_none() => {
                return self.unreachable(&failure.to_string());
            }
            Class::Unauthorized => {
                return Failure::new(format!(
                    "the cluster of the context {context} does not accept your credentials"
                ))
                .next("Log in to the cluster again, or choose another with --context.");
            }
            Class::Denied => {
                "Ask the cluster's admin for that right, or choose another user with --context."
            }
            Class::NotFound => {
                "Check that --context names the cluster that you mean; `kbind check` shows what it lacks."
            }
            Class::Invalid | Class::Refused => "Correct what the message names, and try again.",
            Class::Conflict | Class::Unavailable => {
                "Run the command again; `kbind check` looks for the cause."
            }
        };
        // The API server's own message is whole, so it names every field that has to be corrected.
        let message = failure
            .status()
            .map_or_else(|| failure.to_string(), |status| status.message.clone());
        Failure::new(format!(
            "cannot {doing} in the context {context}: {message}"
        ))
        .next(next)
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
        Failure::new(format!(
            "cannot reach {server} (context {context}): {cause}"
        ))
        .next(next)
    }
}

/// `None` if the object does not exist, or if the cluster does not serve its kind at all.
fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if failure.has_class(Class::NotFound) => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn no_credentials(context: &str, cause: &str) -> Failure {
    Failure::new(format!(
        "cannot get the credentials of the context {context}: {cause}"
    ))
    .next("Check that `kubectl get namespaces` works with this context.")
}
