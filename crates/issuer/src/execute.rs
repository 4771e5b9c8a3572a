//! Carries out plans. [`attempts`] picks the steps that are due, and [`write`] sends each through
//! its kind's writer, so that the next plan sees it.
//!
//! While a watch is denied, plans rest on the state that it last read, and are still carried out:
//! taking access away must not wait. Only the reaper deletes a tenant's data.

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
use crate::context::Context;
use crate::step::{Effect, Failures, Step};

/// Runs the plans of one key of a queue.
#[derive(Default)]
pub struct Executor(Attempts);

impl Executor {
    pub fn failures(&self) -> Failures {
        self.0.failures()
    }

    /// Takes the first steps of a plan that was made from the caches, and says when to plan again.
    pub async fn run(&mut self, context: &Context, steps: Vec<Step>) -> Outcome {
        let (mut steps, next) = self.0.schedule(steps);
        if steps.is_empty() {
            let delay = next.map(|next| next.saturating_duration_since(Instant::now()));
            return Ok(delay.into());
        }
        steps.truncate(STEPS_PER_RECONCILE);
        let writes = steps.into_iter().map(|step| async move {
            let outcome = write(context, &step).await;
            (step, outcome)
        });
        let mut outcomes = stream::iter(writes).buffer_unordered(IN_FLIGHT);
        let (mut written, mut has_news) = (Vec::new(), false);
        while let Some((step, outcome)) = outcomes.next().await {
            match outcome {
                Ok(effect) => {
                    self.0.succeeded(&step);
                    written.push((step, effect));
                }
                Err(failure) => {
                    self.0
                        .failed(&step, &failure, write::is_race(&step, &failure));
                    has_news = true;
                }
            }
        }
        // The next plan counts namespaces against limits, so it must see these writes. A cache
        // shows them at once, unless the write was a revocation.
        let cached = written.into_iter().map(|(step, effect)| async move {
            let is_shown = effect == Effect::Unchanged
                || timeout(CACHE_PATIENCE, write::cached(&context.caches, &step))
                    .await
                    .is_ok();
            is_shown.then_some((step, effect))
        });
        for (step, effect) in join_all(cached).await.into_iter().flatten() {
            has_news = true;
            if effect != Effect::Missed
                && let Some(contested) = self.0.took_effect(&step)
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
