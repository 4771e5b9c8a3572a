//! When an object's sources are asked again, and the output that they last gave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kbind_api::packages::AppSpec;
use kbind_render::{Files, Inputs, Pinned, Rendered, ResolvedTag};
use kube::api::ObjectMeta;
use serde_json::json;

use crate::context::{Context, Owner};
use crate::error::{Error, Reason, Result};

const LEAST_PERIOD: Duration = Duration::from_secs(30);
/// A template that has failed is not run again on the same input for this many times as long as it took.
const REST_FACTOR: u32 = 10;

pub fn period(given: &str, default: Duration) -> Result<Duration> {
    let period = if given.is_empty() {
        Ok(default)
    } else {
        kbind_api::duration::parse(given)
    };
    Ok(period
        .map_err(|why| Reason::InvalidSpec.because(format!("spec.syncPeriod: {why}")))?
        .max(LEAST_PERIOD))
}

#[derive(Default)]
pub struct Sync {
    /// The spec and marks that the last good sync was for, and when the next one is due.
    settled: Option<(String, Instant)>,
    /// A digest of all that went into `output`.
    fingerprint: String,
    /// The JSON of a list of documents, which takes far less room than they do.
    output: Option<Arc<str>>,
    failure: Option<(Error, Instant)>,
    tags: Vec<ResolvedTag>,
    /// What was fetched.
    pub sources: String,
    pub secret_values: kbind_render::SecretValues,
}

fn intent(metadata: &ObjectMeta) -> String {
    kbind_oci::digest(
        json!([metadata.generation, metadata.labels, metadata.annotations]).to_string(),
    )
}

impl Sync {
    /// The last output, unless a sync is due.
    pub fn current(
        &mut self,
        context: &Context,
        owner: &Owner,
        metadata: &ObjectMeta,
    ) -> Option<Arc<str>> {
        let is_stale = context.triggers.take_stale(owner);
        self.settled.take_if(|(settled, due)| {
            is_stale || *due <= Instant::now() || *settled != intent(metadata)
        });
        if self.settled.is_none() {
            context.triggers.dependents.clear(owner);
        }
        self.settled.as_ref().and(self.output.clone())
    }

    /// Notes that a sync has succeeded.
    pub fn settle(&mut self, metadata: &ObjectMeta, period: Duration) {
        self.settled = Some((intent(metadata), Instant::now() + period));
    }

    pub fn time_left(&self) -> Duration {
        self.settled.as_ref().map_or(LEAST_PERIOD, |(_, due)| {
            due.saturating_duration_since(Instant::now())
        })
    }

    /// Asks the sources what they have, and runs `template` only if that, an input or `extra` is new.
    pub async fn run(
        &mut self,
        context: &Context,
        (spec, inputs, extra): (&AppSpec, &Inputs, &str),
        template: impl AsyncFnOnce(Files, &Pinned) -> Result<Rendered>,
    ) -> Result<Arc<str>> {
        let (renderer, unfetched) = (&context.renderer, |error| {
            Reason::FetchFailed.because(error)
        });
        let work = async {
            let pinned = renderer.pin(&spec.fetch, inputs).await.map_err(unfetched)?;
            self.sources = pinned.describe();
            let fingerprint = kbind_oci::digest(
                json!([
                    spec.fetch,
                    self.sources,
                    inputs.digest(&spec.template),
                    extra
                ])
                .to_string(),
            );
            match (&self.output, &self.failure) {
                _ if fingerprint != self.fingerprint => {}
                (Some(output), _) if !renderer.has_moved(&self.tags, &pinned).await => {
                    return Ok(output.clone());
                }
                (_, Some((error, until))) if *until > Instant::now() => return Err(error.clone()),
                _ => {}
            }
            let files = renderer.load(&pinned).await.map_err(unfetched)?;
            self.secret_values = inputs.secret_values();
            let began = Instant::now();
            let outcome = template(files, &pinned).await;
            let rest = (began.elapsed() * REST_FACTOR).max(LEAST_PERIOD);
            (self.fingerprint, self.output) = (fingerprint, None);
            self.failure = outcome
                .as_ref()
                .err()
                .map(|error| (error.clone(), Instant::now() + rest));
            let Rendered { documents, tags } = outcome?;
            self.tags = tags;
            Ok(self
                .output
                .insert(json!(kbind_render::flatten(documents)).to_string().into())
                .clone())
        };
        context.in_turn(Box::pin(work)).await
    }
}
