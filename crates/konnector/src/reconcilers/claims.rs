//! Releases one Connection's NamespaceClaims: each when its consumer namespace has gone, and all
//! when the last binding has drained. A claim stays while any copy is in its namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_api::conditions::Reason;
use kbind_api::names::finalizer::CLEANUP;
use kbind_client::Item;
use kbind_controller::{ALL_NAMESPACES, Lookup, Outcome, Problem, Requeue, Retry};

use super::execute::POLL;
use crate::provider::{Claims, ConnectionState};
use crate::routing::{Eligibility, Mode};
use crate::snapshot::{Bound, SharedSnapshot, Snapshot};

const AT_ONCE: usize = 8;

pub async fn reconcile(shared: &SharedSnapshot, name: Arc<str>) -> Outcome {
    let plan = |snapshot: &Snapshot| {
        let state = snapshot.connection(&name)?;
        let unwanted = unwanted(snapshot, state, state.claims()?);
        let requeue = Requeue::from((!unwanted.is_empty()).then_some(POLL));
        let empty = without_copies(snapshot, &name, unwanted);
        Some((state.provider()?.clone(), empty, requeue))
    };
    let Some((provider, namespaces, requeue)) = shared.read(plan).await else {
        return Ok(Requeue::OnChange);
    };
    let Some(claims) = &provider.claims else {
        return Ok(Requeue::OnChange);
    };
    let releases = stream::iter(&namespaces).map(|namespace| claims.release(namespace));
    let outcome: Result<(), Problem> = releases.buffer_unordered(AT_ONCE).try_collect().await;
    let is_refused = outcome.as_ref().is_err_and(|problem| {
        !problem.is_transient && problem.reason != Reason::ProviderUnreachable
    });
    if claims.is_release_refused.replace(is_refused) != is_refused {
        let wake = |snapshot: &Snapshot| {
            let leaving = snapshot.bindings.leaving(&name);
            leaving.for_each(|key| shared.queues.add_binding(key));
        };
        shared.read(wake).await;
    }
    outcome.map(|()| requeue).map_err(Retry::from)
}

/// The consumer namespaces whose claims should go once they hold no copies.
fn unwanted(snapshot: &Snapshot, state: &ConnectionState, claims: &Claims) -> Vec<Arc<str>> {
    let mut namespaces = claims.namespaces();
    let is_ending = all_have_drained(snapshot, &state.name)
        && !claims.may_grow()
        && snapshot.bound_to(&state.name).any(|bound| {
            let related = snapshot.related.counts(bound.binding.uid());
            related.is_drained
        });
    if !is_ending {
        let caches = &snapshot.context.caches;
        namespaces.retain(|namespace| matches!(caches.namespace(namespace), Lookup::Absent));
    }
    namespaces
}

/// The bindings of the Connection, but for those that have been let go and are about to vanish.
fn users<'a>(snapshot: &'a Snapshot, connection: &str) -> impl Iterator<Item = Bound<'a>> {
    let bindings = snapshot.bound_to(connection);
    bindings.filter(|bound| !bound.binding.is_deleting() || bound.binding.has_finalizer(CLEANUP))
}

/// Whether every binding of the Connection is being deleted, and has no object left.
pub fn all_have_drained(snapshot: &Snapshot, connection: &str) -> bool {
    users(snapshot, connection).all(|bound| bound.mode == Mode::Drain && bound.is_drained())
}

/// Those of these consumer namespaces that are known to hold no copy at the provider.
pub fn without_copies(
    snapshot: &Snapshot,
    connection: &str,
    mut namespaces: Vec<Arc<str>>,
) -> Vec<Arc<str>> {
    if namespaces.is_empty() {
        return namespaces;
    }
    let bindings: Vec<_> = users(snapshot, connection).collect();
    let apis = bindings.iter().flat_map(|bound| &bound.apis);
    let (mut reached, mut syncers) = (BTreeSet::new(), BTreeMap::new());
    for api in apis.filter(|api| api.listed && !matches!(api.eligibility, Eligibility::Refused(_)))
    {
        let Some(syncer) = api.syncer.as_ref().filter(|_| api.route.is_active()) else {
            return Vec::new();
        };
        reached.insert(&*api.route.binding.namespace);
        syncers.insert(api.name, syncer);
    }
    namespaces.retain(|namespace| {
        // A syncer knows nothing of a namespace that none of its routes reaches.
        (reached.contains(ALL_NAMESPACES) || reached.contains(&**namespace))
            && syncers.values().all(|syncer| {
                let holdings = syncer.holdings(connection, namespace);
                holdings.is_some_and(|holdings| !holdings.any)
            })
            && !snapshot.related.has_copies(connection, namespace)
    });
    namespaces
}
