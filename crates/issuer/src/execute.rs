//! Carries out plans. [`attempts`] picks the steps that are due, and [`write`] sends each through
//! its kind's writer, so that the next plan sees it.

mod attempts;
mod delete;
mod limits;
mod quota;
mod revocation;
mod write;

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use kbind_controller::{Outcome, Requeue, Retry};
use tokio::time::{Instant, timeout};

use self::attempts::Attempts;
pub use self::limits::{BACKOFF, IN_FLIGHT};
use self::limits::{CACHE_PATIENCE, STEPS_PER_RECONCILE};
pub use self::write::{publish, write};
use crate::caches::Caches;
use crate::context::Context;
use crate::step::{Action, Effect, Failures, Step};

/// Runs the plans of one key of a queue.
#[derive(Default)]
pub struct Executor(Attempts);

impl Executor {
    pub fn failures(&self) -> Failures {
        self.0.failures()
    }

    /// Takes the first steps of a plan that was made from the caches, and says when to plan again.
    pub async fn run(&mut self, context: &Context, mut steps: Vec<Step>) -> Outcome {
        let planned = steps.len();
        steps.retain(|step| is_founded(&context.caches, step));
        let withheld = Requeue::from((steps.len() < planned).then_some(CACHE_PATIENCE));
        let (mut steps, next) = self.0.schedule(steps);
        if steps.is_empty() {
            let delay = next.map(|next| next.saturating_duration_since(Instant::now()));
            return Ok(withheld.min(delay.into()));
        }
        steps.truncate(STEPS_PER_RECONCILE);
        let mut outcomes = stream::iter(&steps)
            .map(|step| async move { (step, write(context, step).await) })
            .buffer_unordered(IN_FLIGHT);
        let (mut written, mut has_news) = (Vec::new(), false);
        while let Some((step, outcome)) = outcomes.next().await {
            match outcome {
                Ok(effect) => {
                    self.0.succeeded(step);
                    written.push((step, effect));
                }
                Err(failure) => {
                    self.0
                        .failed(step, &failure, write::is_race(step, &failure));
                    has_news = true;
                }
            }
        }
        // The next plan counts namespaces against limits, so it must see these writes. A cache
        // shows them at once, unless it is listing or the write was a revocation.
        let cached = written.into_iter().map(|(step, effect)| async move {
            let shown = timeout(CACHE_PATIENCE, write::cached(&context.caches, step));
            (effect == Effect::Unchanged || shown.await.is_ok()).then_some((step, effect))
        });
        for (step, effect) in join_all(cached).await.into_iter().flatten() {
            has_news = true;
            if effect != Effect::Missed
                && let Some(contested) = self.0.took_effect(step)
            {
                publish(context, &contested).await;
            }
        }
        if has_news {
            Ok(Requeue::After(Duration::ZERO))
        } else {
            Err(Retry::default())
        }
    }
}

/// A watch that has lost its right shows an ever older state, and nothing is taken away on that.
fn is_founded(caches: &Caches, step: &Step) -> bool {
    match step.action {
        Action::Revoke { .. } => caches.knows_tenants(),
        Action::Delete => caches.knows_if_wanted(&step.id),
        _ => true,
    }
}
