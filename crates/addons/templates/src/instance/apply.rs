//! Applies the manifests of one resource.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kbind_api::conditions::Reason;
use kbind_api::names;
use kbind_api::templates::{Origin, annotation};
use kbind_controller::apply::ApplyError;
use kbind_graph::{CONTROL_ID, Resource};
use serde_json::Value;
use tokio::time::Instant;

use super::history::{self, History};
use super::observed::{Instance, Interrupt};
use super::walk::{Objects, Walk, name, typed};
use super::{data, development, jobs};
use crate::report::Verdict;
use crate::row::Row;
use crate::watched::Watched;
use crate::weight;

/// How many items of one `forEach` are applied at once.
const ITEMS_AT_ONCE: usize = 8;

/// What became of one manifest.
enum Applied {
    Live(Arc<Row>),
    /// A Job that has ended and been removed.
    Remembered(Value),
    /// It may hold data, and may be on its way from a backup until then.
    Awaited(Instant),
}

/// The resource whose manifests are applied.
#[derive(Clone, Copy)]
struct Destination<'a> {
    instance: &'a Instance<'a>,
    resource: &'a Resource,
    cache: &'a Watched,
    history: &'a History,
}

impl<'a> Walk<'a> {
    pub(super) async fn apply(
        &mut self,
        resource: &'a Resource,
        cache: &Watched,
        manifests: Vec<Value>,
    ) -> Result<Objects, Interrupt> {
        let (instance, kind) = (self.instance, &resource.kind);
        let key = |name: &str| instance.id.key.with_name(name);
        let names: Vec<_> = manifests.iter().map(|m| name(m).to_owned()).collect();
        let mut total = 0;
        for (name, manifest) in names.iter().zip(&manifests) {
            // Two manifests for one object would undo each other for ever.
            if !self.progress.wanted.insert(history::entry(kind, name)) {
                self.progress.is_in_doubt = true;
                let message = format!("two resources are both {} {name}", kind.kind);
                return Ok(Err(Verdict::broken(message)));
            }
            let live = cache.last_read(&key(name)).map_or(0, |live| live.weight);
            total += live.max(weight::of(&manifest.to_string()));
        }
        if let Err(verdict) = self.reserve(total)? {
            return Ok(Err(verdict));
        }
        let destination = Destination {
            instance,
            resource,
            cache,
            history: self.history,
        };
        let applies = stream::iter(manifests).map(|manifest| destination.apply(manifest));
        let outcomes: Vec<_> = applies.buffered(ITEMS_AT_ONCE).collect().await;

        let mut objects = Vec::new();
        let mut worst = Verdict::READY;
        for (name, outcome) in names.iter().zip(outcomes) {
            let what = format!("{} {name}", kind.kind);
            if let Some(until) = cache.contested_until(&key(name)) {
                self.verdict.worsen(Verdict::contested(&what));
                self.wake_at(until);
            }
            let object = match outcome {
                Ok(Applied::Live(object)) => typed(&object, kind),
                Ok(Applied::Remembered(job)) => job,
                Ok(Applied::Awaited(until)) => {
                    self.wake_at(until);
                    worst.worsen(Verdict::awaits_restore(&what));
                    continue;
                }
                Err(error) => {
                    match error {
                        ApplyError::Terminating => {}
                        ApplyError::Contested(until) => self.wake_at(until),
                        _ => self.needs_retry = true,
                    }
                    worst.worsen(Verdict::refused(&what, error)?);
                    continue;
                }
            };
            if holds_data(resource) {
                self.history.data.insert(history::entry(kind, name));
            }
            match jobs::verdict(&object).filter(|_| jobs::is_job(kind)) {
                Some(failed) => worst.worsen(failed),
                None => objects.push(object),
            }
        }
        Ok(if objects.len() == names.len() {
            Ok(objects)
        } else {
            Err(worst)
        })
    }
}

fn holds_data(resource: &Resource) -> bool {
    resource.kind.may_hold_data() && !resource.is_disposable
}

impl Destination<'_> {
    async fn apply(self, mut manifest: Value) -> Result<Applied, ApplyError<Row>> {
        let Instance {
            context,
            parent,
            id,
            json,
            ..
        } = self.instance;
        let (kind, name) = (&self.resource.kind, name(&manifest).to_owned());
        let key = id.key.with_name(&name);
        let live = self.cache.last_read(&key);
        let ours = live.as_ref().filter(|live| live.belongs_to(parent.object));
        let mut origin = parent.origin(&kind.kind, &name, None);
        origin.revision.clone_from(&self.instance.revision.id);
        origin.development = self.history.development;
        data::want(
            &mut origin,
            ours.and_then(|o| o.origin.as_ref()),
            json,
            self.resource,
        );
        if jobs::is_job(kind) {
            return self.run_job(manifest, origin, ours).await;
        }
        if self.resource.id == CONTROL_ID
            && self
                .instance
                .revision
                .blueprint
                .development_of(json)
                .is_some()
        {
            let whole = match ours {
                Some(ours) => self.cache.whole(ours).await?,
                None => None,
            };
            development::fill_token(&mut manifest, whole.as_deref())?;
        }
        let is_missing = live.is_none() && holds_data(self.resource);
        if let Some(wait) = parent.restore_wait().filter(|_| is_missing) {
            return Ok(Applied::Awaited(Instant::now() + wait));
        }
        let has_existed = self.history.data.contains(&history::entry(kind, &name));
        // The cache also lacks one that has only lost our label.
        let is_lost = is_missing
            && (has_existed || parent.object.is_just_restored())
            && self.cache.read(&key).await?.is_none();
        let object = self.mark_and_apply(manifest, &origin, ours).await?;
        if is_lost {
            let message = format!(
                "{} {name} was gone, and the new one has none of its data",
                kind.kind
            );
            context
                .warn(parent, Reason::ResourceRecreated, &message)
                .await;
        }
        Ok(Applied::Live(object))
    }

    async fn mark_and_apply(
        self,
        mut manifest: Value,
        origin: &Origin,
        ours: Option<&Arc<Row>>,
    ) -> Result<Arc<Row>, ApplyError<Row>> {
        let Instance {
            parent, attempt, ..
        } = self.instance;
        parent.mark(&mut manifest, origin);
        manifest["metadata"]["annotations"][annotation::RESOURCE] =
            self.resource.id.as_str().into();

        let is_ours = |live: &Row| live.belongs_to(parent.object);
        match (
            self.cache
                .apply(manifest, is_ours, attempt.failures > 0)
                .await,
            ours,
        ) {
            // A fight over one field does not hold up the resources that refer to it.
            (Err(contested @ ApplyError::Contested(_)), Some(ours)) => {
                self.cache.whole(ours).await?.ok_or(contested)
            }
            (outcome, _) => outcome,
        }
    }

    /// A Job that has ended is left alone while its manifest stays the same, and otherwise replaced.
    async fn run_job(
        self,
        mut manifest: Value,
        mut origin: Origin,
        ours: Option<&Arc<Row>>,
    ) -> Result<Applied, ApplyError<Row>> {
        origin.manifest = names::digest(manifest.to_string(), 16);
        let live = match ours {
            Some(ours) => self.cache.whole(ours).await?,
            None => None,
        };
        let Some(ended) = live.clone().filter(|job| jobs::has_ended(&job.json())) else {
            let remembered = self.history.jobs.get(name(&manifest));
            if let Some(ended) =
                remembered.filter(|e| live.is_none() && e.manifest == origin.manifest)
            {
                return Ok(Applied::Remembered(ended.recall(manifest)));
            }
            jobs::add_finalizer(&mut manifest);
            return self
                .mark_and_apply(manifest, &origin, ours)
                .await
                .map(Applied::Live);
        };
        let ran = ended
            .origin
            .as_ref()
            .map_or("", |origin| origin.manifest.as_str());
        if ran == origin.manifest {
            return Ok(Applied::Live(ended));
        }
        // The Job does not say which manifest it ran. An apply shows whether this one differs,
        // because the API server then refuses the change.
        if ran.is_empty() {
            match self.mark_and_apply(manifest, &origin, ours).await {
                Err(ApplyError::Failed(failure)) if failure.to_string().contains("immutable") => {}
                outcome => return outcome.map(Applied::Live),
            }
        }
        self.cache.delete(ours.unwrap_or(&ended)).await?;
        Err(ApplyError::Terminating)
    }
}
