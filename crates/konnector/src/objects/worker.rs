//! One object's reconcile: observe, plan, execute, and again until the plan is to rest.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_client::{Failure, Key, Object};
use kbind_controller::{Attempt, Limits, Lookup, Problem};
use tokio::time::Instant;

use super::execute::{Interruption, Reconcile};
use super::plan::{self, Observed, Outcome, Owner, Remote, Step};
use super::state::{QUIET_FAILURES, SyncState};
use super::syncer::{ApiSyncer, Provider};
use crate::copy::Content;
use crate::metrics::SYNC_LAG;
use crate::problem;
use crate::provider::Mapped;
use crate::store::CacheExt;

/// No object needs this many steps. One that is edited without pause gives way to the others.
const MAX_STEPS: usize = 10;

/// The provider's side of one object.
pub(super) enum ObservedCopy {
    Unknown,
    Unclaimed,
    Blocked(Problem),
    /// The copy's key, and the copy if there is one.
    At(Key, Option<Arc<Object>>),
}

impl ObservedCopy {
    pub fn copy(&self) -> Option<&Object> {
        match self {
            Self::At(_, copy) => copy.as_deref(),
            _ => None,
        }
    }

    fn as_remote(&self) -> Remote<'_> {
        match self {
            Self::Unknown => Remote::Unknown,
            Self::Unclaimed => Remote::Unclaimed,
            Self::Blocked(problem) => Remote::Blocked(problem),
            Self::At(_, copy) => copy.as_deref().map_or(Remote::Absent, Remote::Present),
        }
    }
}

impl Provider {
    /// What the provider has for the consumer object at `key`.
    pub(super) fn look(&self, key: &Key) -> ObservedCopy {
        let key = match self.client.map(&key.namespace) {
            Mapped::To(namespace) => key.in_namespace(namespace),
            Mapped::Unclaimed => return ObservedCopy::Unclaimed,
            Mapped::Pending => return ObservedCopy::Unknown,
            Mapped::Refused(problem) => return ObservedCopy::Blocked(problem),
        };
        match self.copies.get(&key) {
            Lookup::Present(copy) => ObservedCopy::At(key, Some(copy)),
            Lookup::Absent => ObservedCopy::At(key, None),
            // A denial everywhere says nothing until the namespace itself has been tried.
            Lookup::Unknown | Lookup::Unreadable => match self
                .copies
                .scope_error(&key.namespace)
                .filter(Failure::is_denied)
            {
                Some(failure) => ObservedCopy::Blocked(problem::remote("watch its copy", &failure)),
                None => ObservedCopy::Unknown,
            },
        }
    }
}

impl ApiSyncer {
    pub(super) async fn run(self: Rc<Self>) -> Infallible {
        let syncer = &self;
        let work = |key: Key, attempt: Attempt| async move {
            let again = syncer.reconcile(&key, attempt.since).await;
            syncer.progressed();
            Ok(again.into())
        };
        self.queue
            .run(Limits::per_group(self.context.max_in_flight), work)
            .await
    }

    fn state(&self, source: &Object) -> Rc<RefCell<SyncState>> {
        let mut states = self.states.borrow_mut();
        if let Some((_, state)) = states
            .get(&source.key)
            .filter(|(uid, _)| *uid == source.uid)
        {
            return state.clone();
        }
        let state = Rc::<RefCell<SyncState>>::default();
        states.insert(source.key.clone(), (source.uid.clone(), state.clone()));
        state
    }

    /// Gives the time after which the object wants another reconcile.
    async fn reconcile(&self, key: &Key, since: Instant) -> Option<Duration> {
        let mut permit = None;
        for _ in 0..MAX_STEPS {
            let source = self.source(key)?;
            let (routes, state) = (self.routes.borrow().clone(), self.state(&source));
            let assignment = plan::assign(&routes, &source);
            let provider = assignment
                .route()
                .and_then(|route| self.provider(&route.connection));
            let observed_copy = provider
                .as_ref()
                .map_or(ObservedCopy::Unknown, |provider| provider.look(key));
            let content = Content::of(&source, &self.context.skip);
            if let Some((copy, provider)) = observed_copy.copy().zip(provider.as_ref())
                && plan::owner(&source, copy, &provider.client.consumer_id) == Owner::Us
            {
                state.borrow_mut().saw(&content, copy);
            }
            let step = plan::plan(&Observed {
                content: &content,
                assignment,
                remote: observed_copy.as_remote(),
                shape: &self.shape,
                uninstalling: self.uninstalling.get(),
                kept: routes.iter().any(|route| self.is_kept_by(route, &source)),
                hints: state.borrow().hints(&content, observed_copy.copy()),
                now: jiff::Timestamp::now(),
            });

            let direction = match step {
                Step::Rest(outcome) => return self.rest(&source, &state, outcome).await,
                Step::Status(ref status) if state.borrow().holds_back(status.as_ref()) => {
                    return self.rest(&source, &state, Outcome::Pending).await;
                }
                Step::Create | Step::Update | Step::Adopt | Step::DeleteCopy => Some("up"),
                Step::Status(_) => Some("down"),
                _ => None,
            };
            // Letting go must not queue behind a provider that does not answer.
            let lets_go = matches!(step, Step::Release | Step::LastEdit | Step::Orphan);
            if let Some(provider) = provider.as_ref().filter(|_| permit.is_none() && !lets_go) {
                permit = provider.client.permits.clone().try_acquire_owned().ok();
                if permit.is_none() {
                    permit = provider.client.permits.clone().acquire_owned().await.ok();
                    continue;
                }
            }
            tracing::debug!(api = self.shape.api, object = %key, step = step.name(), "writing");
            let route = assignment.route();
            let reconcile = Reconcile {
                syncer: self,
                content: &content,
                route,
                provider: provider.as_deref(),
                observed_copy: &observed_copy,
                state: &state,
            };
            match reconcile.execute(step).await {
                Ok(()) => {
                    if let Some(direction) = direction {
                        SYNC_LAG
                            .with_label_values(&[direction])
                            .observe(since.elapsed().as_secs_f64());
                    }
                }
                Err(interruption) => return self.interrupted(&source, &state, interruption).await,
            }
        }
        Some(Duration::from_millis(100))
    }

    async fn interrupted(
        &self,
        source: &Object,
        state: &RefCell<SyncState>,
        interruption: Interruption,
    ) -> Option<Duration> {
        let (problem, wait) = match interruption {
            Interruption::Wait(wait) => return wait,
            Interruption::Stale => return Some(state.borrow_mut().failed().1),
            Interruption::Failed(problem, wait) => (problem, wait),
        };
        let (failures, backoff) = state.borrow_mut().failed();
        if failures == QUIET_FAILURES {
            // The Connection reports these, for all of its objects.
            if matches!(
                problem.reason,
                Reason::ProviderUnreachable | Reason::Unauthorized
            ) {
                tracing::warn!(api = self.shape.api, object = %source.key, "{}", problem.message);
            } else {
                self.announce(source, state, &problem).await;
            }
        }
        if failures >= QUIET_FAILURES {
            state.borrow_mut().outcome = Outcome::Stuck(Box::new(problem));
        }
        Some(backoff.max(wait.unwrap_or_default()))
    }

    async fn rest(
        &self,
        source: &Object,
        state: &RefCell<SyncState>,
        outcome: Outcome,
    ) -> Option<Duration> {
        let again = state.borrow_mut().rest(outcome);
        let outcome = state.borrow().outcome.clone();
        if let Outcome::Stuck(problem) = outcome {
            self.announce(source, state, &problem).await;
        }
        again
    }

    /// The consumer object whose copy has this key and UID at that provider.
    pub fn original(&self, connection: &str, key: &Key, uid: &str) -> Option<Arc<Object>> {
        let provider = self.provider(connection)?;
        let copy = provider
            .copies
            .get(key)
            .present()
            .filter(|copy| uid.is_empty() || *copy.uid == *uid)?;
        let source = self.source(&key.in_namespace(provider.client.unmap(&key.namespace)?))?;
        let routes = self.routes.borrow();
        let route = plan::assign(&routes, &source).route()?;
        (*route.connection == *connection
            && route.is_active()
            && plan::owner(&source, &copy, &provider.client.consumer_id) == Owner::Us)
            .then_some(source)
    }
}
