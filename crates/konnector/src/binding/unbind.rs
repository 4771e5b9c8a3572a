//! The end of a binding: its objects first, then its related copies, then its claims.

use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_api::conditions::Reason;
use kbind_client::Item;
use kbind_controller::Problem;

use super::bound::{Bound, BoundApi};
use crate::manager::Snapshot;
use crate::provider::ProviderClient;
use crate::routing::{Eligibility, Mode, drains};

const AT_ONCE: usize = 8;
const WAY_OUT: &str = "to stop waiting and keep everything, set spec.deletionPolicy: Orphan";

/// What a deleted binding still waits for.
pub fn blocker(snapshot: &Snapshot<'_>, bound: &Bound<'_>, all: &[Bound<'_>]) -> Option<Problem> {
    let waiting = |message: String| {
        let way_out = if drains(bound.binding) {
            format!("; {WAY_OUT}")
        } else {
            String::new()
        };
        Some(Problem::new(
            Reason::DrainingObjects,
            format!("{message}{way_out}"),
        ))
    };
    if bound.mode == Mode::Suspended
        && (!bound.is_drained() || !bound.binding.spec.related_resources.is_empty())
    {
        return waiting(
            "nothing is deleted while spec.suspend is set, here or on the Connection".to_owned(),
        );
    }
    if let Some(api) = bound.apis.iter().find(|api| !api.is_let_go()) {
        return waiting(objects(api));
    }
    // Without a place, the binding has never written anything.
    let state = bound.connection.filter(|state| {
        state.place.is_some() && matches!(bound.mode, Mode::Drain | Mode::Paused)
    })?;
    let related = snapshot.related.counts(bound.binding.uid());
    // Rules that were removed may have left copies, unless the provider is not there to be asked.
    let has_related = !bound.binding.spec.related_resources.is_empty()
        || bound
            .eligibility
            .problem()
            .is_none_or(|problem| problem.is_transient);
    if has_related && !related.is_drained {
        let failure = related.objects.failure.as_ref().map(|(_, problem)| problem);
        let cause = bound
            .eligibility
            .problem()
            .or(related.problem.as_ref())
            .or(failure);
        return waiting(format!(
            "waiting for its related copies to go{}",
            because(cause)
        ));
    }

    let provider = state.provider().filter(|_| bound.mode == Mode::Drain)?;
    let peers: Vec<_> = all
        .iter()
        .filter(|other| other.connection_name() == bound.connection_name())
        .collect();
    let is_last = peers
        .iter()
        .all(|peer| peer.mode == Mode::Drain && peer.is_drained());
    let claims = provider.claims.as_ref().filter(|_| is_last)?;
    // Should the provider die meanwhile, the binding stops draining and leaves its claims.
    (claims.may_grow(&snapshot.context.wake)
        || release_claims(snapshot, provider, &peers, claims.namespaces()))
    .then(|| waiting("releasing its NamespaceClaims".to_owned()))?
}

fn because(cause: Option<&Problem>) -> String {
    cause
        .filter(|problem| !problem.is_transient)
        .map(|problem| format!(": {}", problem.message))
        .unwrap_or_default()
}

fn objects(api: &BoundApi<'_>) -> String {
    let name = api.name;
    let Some((counts, first)) = api
        .counts
        .as_ref()
        .and_then(|counts| Some((counts, counts.remaining.first()?)))
    else {
        return format!(
            "waiting for the objects of {name}{}",
            because(api.problem())
        );
    };
    let cause = api
        .problem()
        .or(counts.failure.as_ref().map(|(_, problem)| problem));
    let cause = match cause {
        None if api.route.mode == Mode::Drain => {
            ", which a finalizer at the provider may hold".to_owned()
        }
        _ => because(cause),
    };
    format!(
        "waiting for {} of {name}, such as {first}{cause}",
        counts.remaining.len()
    )
}

/// Releases the claims of those of these namespaces where no copy is left. `bindings` are all that
/// use the link. True while that is under way, and not refused.
pub fn release_claims(
    snapshot: &Snapshot<'_>,
    provider: &Rc<ProviderClient>,
    bindings: &[&Bound<'_>],
    mut namespaces: Vec<Arc<str>>,
) -> bool {
    let apis = || {
        bindings
            .iter()
            .flat_map(|bound| &bound.apis)
            .filter(|api| api.listed && !matches!(api.eligibility, Eligibility::Refused(_)))
    };
    namespaces.retain(|namespace| {
        // A syncer knows nothing of a namespace that none of its routes reaches.
        let is_empty = |api: &BoundApi<'_>| {
            let holdings = api
                .syncer
                .as_ref()
                .and_then(|syncer| syncer.holdings(&provider.name, namespace));
            api.route.is_active() && holdings.is_some_and(|holdings| !holdings.any)
        };
        apis().any(|api| api.route.reaches(namespace))
            && apis().all(is_empty)
            && !snapshot.related.has_copies(&provider.name, namespace)
    });
    if namespaces.is_empty() {
        return false;
    }
    let (name, provider) = (
        format!("release the claims of Connection {}", provider.name),
        provider.clone(),
    );
    let failure = snapshot
        .context
        .jobs
        .ask(name, &namespaces.join(" "), async move {
            let Some(claims) = &provider.claims else {
                return Ok(());
            };
            stream::iter(&namespaces)
                .map(|namespace| claims.release(namespace))
                .buffer_unordered(AT_ONCE)
                .try_collect()
                .await
        });
    failure
        .is_none_or(|problem| problem.is_transient || problem.reason == Reason::ProviderUnreachable)
}
