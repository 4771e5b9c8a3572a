//! Keeps a Connection's Secret filled with a fresh token from its gateway.
//!
//! The Secret records when its token is due, so a restart neither asks the gateway nor needs it.
//! While the provider refuses the token or cannot be reached, renewals come early: the gateway may
//! know of a new signing key, a new CA or a new address.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::conditions::Reason;
use kbind_api::core::{Connection, GatewayRef};
use kbind_api::iam::clusters::KEY_OBJECT;
use kbind_api::names::{annotation, digest};
use kbind_api::tunnel::TOKENS_SECRET;
use kbind_client::backoff::Backoff;
use kbind_client::kubeconfig::Allow;
use kbind_client::{Item, Key, Precondition};
use kbind_controller::{Problem, Writer};
use kbind_keys::PrivateKey;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::tunnel_tokens::TUNNEL_TOKEN;
use super::{gateway, secret};
use crate::changes::{Mark, Marker};
use crate::context::Context;
use crate::problem;
use crate::task::Task;

const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
/// Between early renewals that have not helped.
const EARLY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(1));
/// Between renewals whose token something else keeps replacing.
const REPLACED: Backoff = Backoff::new(LEAST, Duration::from_mins(1));
/// No two renewals are closer, whatever the gateway says and whoever edits the Secret.
const LEAST: Duration = Duration::from_secs(1);

/// What the Secret records of its token.
#[derive(Deserialize, Serialize)]
struct Record {
    connection: String,
    /// A digest of the gateway and the key that it came from.
    source: String,
    /// A digest of the kubeconfig, since someone may put another in its place.
    content: String,
    renewed: Timestamp,
    expiry: Timestamp,
}

pub struct Renewal {
    state: Rc<State>,
    _task: Task,
}

struct State {
    connection: (String, String),
    gateway: GatewayRef,
    key: Rc<PrivateKey>,
    source: String,
    secrets: Writer<Secret>,
    /// The Secret, and its entry for the kubeconfig.
    place: (Key, String),
    allow: Allow,
    interval: Duration,
    problem: RefCell<Option<Problem>>,
    /// When the present run of failures began.
    failing_since: Cell<Timestamp>,
    is_refused: Cell<bool>,
    changed: Notify,
}

impl Renewal {
    /// The renewal that a Connection needs, which is `running` if that still fits.
    pub fn of(
        context: &Context,
        connection: &Connection,
        gateway: &GatewayRef,
        running: Option<Rc<Self>>,
    ) -> Result<Rc<Self>, Problem> {
        let (key, at) = (context.key.get()?, secret::key(connection));
        let source = digest(format!("{gateway:?} {}", key.public()), 16);
        if let Some(running) = running.filter(|it| it.state.source == source) {
            return Ok(running);
        }
        if *at.namespace != *context.namespace || [KEY_OBJECT, TOKENS_SECRET].contains(&&*at.name) {
            let own = &context.namespace;
            return Err(Problem::new(
                Reason::SecretNotFound,
                format!(
                    "the token cannot be kept in the Secret {at}; create the Connection anew, with a Secret of its own in the konnector's namespace, {own}"
                ),
            ));
        }
        let state = Rc::new(State {
            connection: (connection.name_any(), Item::uid(connection).to_owned()),
            gateway: gateway.clone(),
            key,
            source,
            secrets: context.caches.secrets.clone(),
            place: (at, connection.spec.kubeconfig_secret_ref.key.clone()),
            allow: context.allow,
            interval: context.renewal_interval,
            problem: RefCell::default(),
            failing_since: Cell::new(Timestamp::now()),
            is_refused: Cell::new(false),
            changed: Notify::new(),
        });
        let marker = context
            .changes
            .marker(Mark::Connection(connection.key().name));
        Ok(Rc::new(Self {
            _task: Task::spawn(state.clone().run(marker)),
            state,
        }))
    }

    /// Has it look at the Secret again. `is_refused` says that the token does not work.
    pub fn observe(&self, is_refused: bool) {
        self.state.is_refused.set(is_refused);
        self.state.changed.notify_one();
    }

    /// Why the last renewal failed, and how long the present token lasts.
    pub fn problem(&self) -> Option<Problem> {
        let mut problem = self.state.problem.borrow().clone()?;
        if let Some(Record { expiry, .. }) =
            self.state.record().filter(|_| !self.state.is_refused.get())
        {
            problem.message = format!("the token expires at {expiry:.0}, and {}", problem.message);
        }
        Some(problem)
    }

    pub fn overdue(&self) -> Duration {
        let due = self.state.due().or(Some(self.state.failing_since.get()));
        let due = due.filter(|_| self.state.problem.borrow().is_some());
        let late = due.map(|due| Timestamp::now().duration_since(due));
        late.and_then(|late| late.try_into().ok())
            .unwrap_or_default()
    }
}

impl State {
    fn record(&self) -> Option<Record> {
        let secret = self.secrets.cache.last_read(&self.place.0)?;
        let kubeconfig = secret.data.as_ref()?.get(&self.place.1)?;
        let record = serde_json::from_str(secret.annotations().get(annotation::TOKEN)?).ok();
        record.filter(|it: &Record| it.content == digest(&kubeconfig.0, 16))
    }

    /// When the token is to be renewed. It is `None` if the Secret has none that we have renewed.
    fn due(&self) -> Option<Timestamp> {
        let record = self.record()?;
        let half = record.expiry.duration_since(record.renewed).unsigned_abs() / 2;
        let is_current = record.source == self.source && record.renewed <= Timestamp::now();
        let period = if is_current {
            half.min(self.interval)
        } else {
            Duration::ZERO
        };
        record
            .renewed
            .min(Timestamp::now())
            .checked_add(period)
            .ok()
    }

    async fn run(self: Rc<Self>, marker: Marker) -> Infallible {
        let (mut retry, mut early, mut replaced) = (RETRY, EARLY, REPLACED);
        loop {
            let left = self.due().map(|due| due.duration_since(Timestamp::now()));
            let left = left
                .and_then(|left| Duration::try_from(left).ok())
                .filter(|it| !it.is_zero());
            if let Some(left) = left.filter(|_| !self.is_refused.get()) {
                (retry, early) = (RETRY, EARLY);
                if self.problem.take().is_some() {
                    marker.now();
                }
                let _ = timeout(left, self.changed.notified()).await;
                continue;
            }
            let had_token = self.record().is_some();
            let problem = self.renew().await.err();
            let earlier = self.problem.replace(problem.clone());
            if earlier.is_none() {
                self.failing_since.set(Timestamp::now());
            }
            marker.now();
            let pause = match problem {
                Some(problem) => {
                    if earlier.is_none_or(|earlier| earlier.reason != problem.reason) {
                        tracing::warn!(connection = self.connection.0, reason = %problem.reason, "{problem}");
                    }
                    retry.failed()
                }
                None if left.is_some() => early.failed(),
                None if had_token => {
                    replaced = REPLACED;
                    LEAST
                }
                None => replaced.failed().max(LEAST),
            };
            sleep(pause).await;
        }
    }

    async fn renew(&self) -> Result<(), Problem> {
        let ((name, uid), (at, entry)) = (&self.connection, &self.place);
        if let Some(other) = self.record().filter(|it| it.connection != *name) {
            return Err(Problem::new(
                Reason::RenewalFailed,
                format!(
                    "the Secret {at} has the token of the Connection {}; give each a Secret of its own",
                    other.connection
                ),
            ));
        }
        let present = self.secrets.cache.last_read(at);
        let mut entries = present.iter().flat_map(|it| &it.data).flatten();
        if let Some((other, _)) = entries.find(|(key, _)| *key != entry && *key != TUNNEL_TOKEN) {
            return Err(Problem::new(
                Reason::RenewalFailed,
                format!(
                    "the Secret {at} also has the key {other}, so it is someone else's; give the Connection a Secret of its own"
                ),
            ));
        }
        let renewed = Timestamp::now();
        let gateway::Issued {
            kubeconfig,
            tunnel_token,
            lifetime,
        } = gateway::ask(&self.gateway, &self.key, self.allow).await?;
        let record = Record {
            connection: name.clone(),
            source: self.source.clone(),
            content: digest(&kubeconfig, 16),
            renewed,
            expiry: renewed + lifetime,
        };
        let owner = json!({"apiVersion": "core.kbind.io/v1alpha1", "kind": "Connection", "name": name, "uid": uid});
        // A Secret that someone else has made must not go with the Connection.
        let is_ours =
            present.is_none_or(|it| it.owner_references().iter().any(|by| by.name == *name));
        let mut secret = json!({
            "metadata": {
                "annotations": {annotation::TOKEN: json!(record).to_string()},
                "ownerReferences": Vec::from_iter(is_ours.then_some(owner)),
            },
            "data": {entry: ByteString(kubeconfig.into())},
        });
        if let Some(token) = tunnel_token {
            secret["data"][TUNNEL_TOKEN] = json!(ByteString(token.into()));
        }
        let written = self.secrets.apply(at, Precondition::None, &secret).await;
        written.map(drop).map_err(|failure| Problem {
            reason: Reason::RenewalFailed,
            ..problem::local(format!("write the Secret {at}"), &failure)
        })
    }
}
