//! Letting a deleted object go while its copy stays: because the object is annotated `Orphan`, or
//! because its namespace is being deleted with a Binding that says so.

use std::time::Duration;

use kbind_api::core::{Binding, DeletionPolicy};
use kbind_api::names::annotation::UNSENT_ORPHANS;
use kbind_client::{Item, Key, Object};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{Interruption, Reconcile, local, require};
use crate::caches::binding_api;
use crate::objects::ownership;
use crate::objects::plan::Step;
use crate::objects::record;
use crate::objects::syncer::ApiSyncer;
use crate::routing::{Route, lists};
use crate::store::resources;

/// How long an orphan waits for the provider to take its last edit.
const LAST_EDIT: Duration = Duration::from_secs(3);
/// How long it waits for a syncer that has just started to reach the provider.
const START: Duration = Duration::from_secs(5);

/// Whether the route is of a Binding that keeps this object's copy when their namespace is deleted.
fn keeps(route: &Route, source: &Object) -> bool {
    let leads_there = || {
        let places = route.place.as_ref().zip(ownership::origin(source));
        places.is_none_or(|(place, origin)| *place == origin.place)
    };
    route.deletion_policy == DeletionPolicy::Orphan && is_beside(route, source) && leads_there()
}

fn is_beside(route: &Route, source: &Object) -> bool {
    !route.binding.namespace.is_empty() && route.reaches(&source.key.namespace)
}

impl ApiSyncer {
    /// Whether the object's namespace is being deleted, and this route keeps its copy.
    pub(in crate::objects) fn is_kept_by(&self, route: &Route, source: &Object) -> bool {
        keeps(route, source) && {
            let namespace = self.context.caches.namespace(&source.key.namespace);
            namespace.present().is_some_and(|it| it.is_deleting())
        }
    }
}

impl Reconcile<'_> {
    /// Confirms that the object is not going with its namespace and a Binding that keeps its copy.
    pub(super) async fn confirm_not_kept(&self) -> Result<(), Interruption> {
        let (syncer, source) = (self.syncer, self.source());
        let (client, namespace) = (&syncer.context.client, &source.key.namespace);
        let (route, routes) = (
            self.route.ok_or(Interruption::Stale)?,
            syncer.routes.borrow().clone(),
        );
        if !routes
            .reaching(namespace)
            .chain([route])
            .any(|it| is_beside(it, source))
        {
            return Ok(());
        }
        let live = resources::namespaces(client)
            .get_metadata(&Key::cluster(namespace))
            .await
            .map_err(local("read its namespace"))?;
        if live.is_some_and(|live| !live.is_deleting()) {
            return Ok(());
        }
        let resource = binding_api(client, &source.key);
        let bindings = resource
            .list::<Binding>(&resource.query(namespace))
            .await
            .map_err(local("read its bindings"))?;
        let mut bindings = bindings.iter().filter(|it| lists(it, &syncer.shape.api));
        require(bindings.all(|binding| routes.considered(binding)))?;
        require(
            routes.of(&route.binding) == Some(route)
                && !routes.reaching(namespace).any(|route| keeps(route, source)),
        )
    }

    /// One attempt, since a provider that is gone must not hold an orphan.
    pub(super) async fn send_last_edit(&self) -> Result<(), Interruption> {
        let outcome = timeout(LAST_EDIT, self.write_copy(&Step::Update)).await;
        let mut state = self.state.borrow_mut();
        if matches!(outcome, Ok(Err(Interruption::Stale))) && !self.keeps_failing() {
            return Err(Interruption::Stale);
        }
        state.retry_state().tried_last_edit = true;
        Ok(())
    }

    /// Lets go of an object whose copy may lack its last edit.
    pub(super) async fn orphan(&self) -> Result<(), Interruption> {
        let wait = (self.syncer.started + START).saturating_duration_since(Instant::now());
        if !wait.is_zero() && !self.state.borrow_mut().retry_state().tried_last_edit {
            return Err(Interruption::Wait(Some(wait)));
        }
        let source = self.source();
        let copy = self.observed_copy.copy();
        if ownership::is_orphaned(source)
            && !copy.is_some_and(|copy| record::is_current(source, copy))
        {
            self.note_unsent_policy().await?;
        }
        self.release(json!({})).await
    }

    /// Tells a later recovery that the copies' records do not name every orphan.
    async fn note_unsent_policy(&self) -> Result<(), Interruption> {
        let (context, key) = (
            &self.syncer.context,
            &self.route.ok_or(Interruption::Stale)?.binding,
        );
        let cache = &context.caches.binding_kind(key).writer.cache;
        let seen = cache.get(key).present();
        let Some(seen) = seen.filter(|seen| !has_unsent_orphans(seen)) else {
            return Ok(());
        };
        let patch = json!({"metadata": {"annotations": {UNSENT_ORPHANS: "true"}}});
        let resource = binding_api(&context.client, key);
        match resource.patch(&*seen, patch).await {
            Ok(written) => cache.observe(written),
            Err(failure) if failure.is_conflict() || !self.keeps_failing() => {
                return Err(local("annotate its binding")(failure));
            }
            Err(failure) => {
                tracing::warn!(object = %self.source().key, "cannot record that its copy is an orphan: {failure}");
            }
        }
        Ok(())
    }
}

pub fn has_unsent_orphans(binding: &Binding) -> bool {
    binding.annotations().contains_key(UNSENT_ORPHANS)
}
