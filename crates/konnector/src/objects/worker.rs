//! One object's reconcile: observe, plan, execute, and again until the plan is to rest.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_client::{Key, Object};
use kbind_controller::{Attempt, Limits, Requeue, Retry};

use super::execute::{Interruption, Reconcile};
use super::ownership::{self, Owner};
use super::plan::{self, Observed, Outcome, Step};
use super::provider::ObservedCopy;
use super::state::{QUIET_FAILURES, SyncState};
use super::syncer::ApiSyncer;
use crate::copy::Content;
use crate::metrics::SYNC_LAG;

/// No object needs this many steps. One that is edited without pause gives way to the others.
const MAX_STEPS: usize = 10;

impl ApiSyncer {
    pub(super) async fn run(self: Rc<Self>) -> Infallible {
        let syncer = &self;
        let work = |key: Key, attempt: Attempt| async move {
            let outcome = syncer.reconcile(&key, attempt).await;
            syncer.outdate_counts(&key.namespace);
            outcome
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

    async fn reconcile(&self, key: &Key, attempt: Attempt) -> Result<Requeue, Retry> {
        let mut permit = None;
        for _ in 0..MAX_STEPS {
            let Some(source) = self.source(key) else {
                return Ok(Requeue::OnChange);
            };
            let (routes, state) = (self.routes.borrow().clone(), self.state(&source));
            let assignment = ownership::assign(&routes, &source);
            let provider = assignment
                .route()
                .and_then(|route| self.provider(&route.connection));
            let observed_copy = provider
                .as_ref()
                .map_or(ObservedCopy::Unknown, |provider| provider.look(key));
            let content = Content::of(&source, &self.context.skip);
            if let Some((copy, provider)) = observed_copy.copy().zip(provider.as_ref())
                && ownership::owner(&source, copy, &provider.client.consumer_id) == Owner::Us
            {
                state.borrow_mut().saw(&content, copy);
            }
            let step = plan::plan(&Observed {
                content: &content,
                assignment,
                remote: observed_copy.as_remote(),
                shape: &self.shape,
                uninstalling: self.uninstalling.get(),
                kept: routes
                    .reaching(&key.namespace)
                    .any(|route| self.is_kept_by(route, &source)),
                hints: state.borrow().hints(&content, observed_copy.copy()),
                now: jiff::Timestamp::now(),
            });

            let direction = match step {
                Step::Rest(outcome) => return Ok(self.rest(&source, &state, outcome).await),
                Step::Status(ref status) if state.borrow().holds_back(status.as_ref()) => {
                    return Ok(self.rest(&source, &state, Outcome::Pending).await);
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
                failures: attempt.failures,
            };
            match reconcile.execute(step).await {
                Ok(()) => {
                    if let Some(direction) = direction {
                        SYNC_LAG
                            .with_label_values(&[direction])
                            .observe(attempt.since.elapsed().as_secs_f64());
                    }
                }
                Err(interruption) => {
                    return self
                        .interrupted(&source, &state, interruption, attempt)
                        .await;
                }
            }
        }
        Ok(Requeue::After(Duration::from_millis(100)))
    }

    async fn interrupted(
        &self,
        source: &Object,
        state: &RefCell<SyncState>,
        interruption: Interruption,
        attempt: Attempt,
    ) -> Result<Requeue, Retry> {
        let (problem, wait) = match interruption {
            Interruption::Wait(wait) => return Ok(wait.into()),
            Interruption::Stale => return Err(Retry::default()),
            Interruption::Failed(problem, wait) => (problem, wait),
        };
        let failures = attempt.failures + 1;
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
        Err(Retry {
            cause: None,
            not_before: wait,
        })
    }

    async fn rest(&self, source: &Object, state: &RefCell<SyncState>, outcome: Outcome) -> Requeue {
        let again = state.borrow_mut().rest(outcome);
        let outcome = state.borrow().outcome.clone();
        if let Outcome::Stuck(problem) = outcome {
            self.announce(source, state, &problem).await;
        }
        again.into()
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
        let route = ownership::assign(&routes, &source).route()?;
        (*route.connection == *connection
            && route.is_active()
            && ownership::owner(&source, &copy, &provider.client.consumer_id) == Owner::Us)
            .then_some(source)
    }
}
