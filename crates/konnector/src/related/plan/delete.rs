//! When a related Secret or ConfigMap is deleted. Nothing else decides that.
//!
//! The konnector never deletes a source. It deletes a copy in two cases.
//!
//! **To replace it** ([`must_replace`]). The source has another type, or the copy is immutable and
//! the source has other data. The copy is then created again at once. Under `Adopt`, this also
//! replaces a Secret or ConfigMap of that name that kbind did not make.
//!
//! **Because nobody wants it** ([`plan`]). All of these must hold:
//!
//! 1. It is a copy that these bindings made, and the binding that it names is still there and may
//!    write. So the copies of a binding that was deleted under `Orphan` stay.
//! 2. Its source is gone, or no binding selects the source, or the source has become a token
//!    Secret: that of a service account, or a bootstrap token.
//! 3. No binding needs it, unless the source has become a token. It is needed while an object names
//!    it, and when its source seems lost rather than deleted: see [`Need`] and [`track_restore`].
//! 4. Each binding knows all this. Whatever is unknown keeps the copy.
//! 5. Live reads confirm what the caches showed ([`confirm`]).
//! 6. At the provider, no object's copy may still need it for a clean-up or a recovery
//!    ([`provider_may_need_it`]).

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::names::annotation::{RELATED_OWNER, SOURCE_UNDONE};
use kbind_client::Object;
use kbind_controller::Problem;

use super::{LiveBindings, LiveNamespace, Observed, Read, Selection, Step};
use crate::related::need::Need;
use crate::related::ownership::is_token;

/// Whether the API server would refuse to update the copy, so that it has to be created again.
pub fn must_replace(source: &Object, copy: &Object, same_data: bool) -> bool {
    let is_frozen = copy.field("immutable") == Some("true") && !same_data;
    is_frozen || source.field("type") != copy.field("type")
}

/// The step for a copy of ours that has no source to follow. `holder` is the binding that it names.
pub fn plan(observed: &Observed<'_>, holder: Option<usize>) -> Step {
    if observed.source.is_none()
        && let Some(by) = observed.needing(Need::PresumedLost)
    {
        let message = match observed.direction {
            Direction::FromProvider => {
                "it is missing at the provider, so the copy here stays and may be the last one; keep it, and ask the provider to restore its own"
            }
            Direction::FromConsumer => {
                "it is missing in this cluster, so its copy at the provider stays; create it again, or stop selecting it"
            }
        };
        return Step::Stuck(by, Problem::new(Reason::RelatedMissing, message));
    }
    let Some(holder) = holder.filter(|index| observed.selections[*index].active) else {
        return Step::Rest;
    };
    let lets_go = |selection: &Selection<'_>| {
        selection.selects.is_some()
            && (observed.need(selection) == Some(Need::No) || observed.source.is_some_and(is_token))
    };
    if observed.selections.iter().all(lets_go) {
        confirm(observed, holder).unwrap_or(Step::Delete(holder))
    } else if observed.provider_was_read {
        Step::Wait
    } else {
        // No binding can reach the provider's side, and one that can will bring another reconcile.
        Step::Rest
    }
}

/// Asks for each live read that a deletion needs, and gives `None` once all of them allow it.
fn confirm(observed: &Observed<'_>, holder: usize) -> Option<Step> {
    let retry = |why| Some(Step::Retry(holder, Problem::transient(why)));
    if let Some(step) = observed.confirm_lease(holder) {
        return Some(step);
    }
    // Watches resume one by one, so a restored copy may be seen before the object that names it.
    if !observed.objects_are_current {
        return retry("listing the objects that may name it");
    }
    let Some(bindings) = observed.live.bindings else {
        return Some(Step::Read(holder, Read::Bindings));
    };
    if !(bindings.are_as_cached && bindings.holder_may_delete && observed.bindings_are_current) {
        return retry("the bindings have changed");
    }
    match observed.live.namespace {
        _ if observed.direction == Direction::FromProvider => None,
        None => Some(Step::Read(holder, Read::Namespace)),
        Some(namespace) => provider_may_need_it(bindings, namespace).then_some(Step::Wait),
    }
}

/// An operator may need a Secret to clean up after a terminating copy, and a recovery needs the
/// Secrets of the stranded ones.
fn provider_may_need_it(bindings: LiveBindings, namespace: LiveNamespace) -> bool {
    let Some(copies) = namespace.copies else {
        return true;
    };
    copies.unsettled || (namespace.is_ending && (copies.any || bindings.holder_orphans))
}

/// Keeps the copy's record of whether its source went with a restore of etcd, and not by a
/// deletion. The source's cluster is then behind the revision at which we saw the source. It soon
/// catches up, which is why the copy has to record it.
pub fn track_restore(observed: &Observed<'_>) -> Option<Step> {
    let (by, was_undone) = restore_record(observed)?;
    let is_undone = match observed.live.revision {
        _ if observed.source.is_some() => false,
        _ if was_undone || observed.source_revision == 0 => was_undone,
        Some(reached) => reached < observed.source_revision,
        None => return Some(Step::Read(by, Read::Revision)),
    };
    (is_undone != was_undone).then(|| {
        observed
            .confirm_lease(by)
            .unwrap_or(Step::RecordLostToRestore(by, is_undone))
    })
}

/// Whether the copy records that a restore took its source away.
pub fn source_was_undone(observed: &Observed<'_>) -> bool {
    restore_record(observed).is_some_and(|(_, is_undone)| is_undone)
}

/// The binding that can keep that record, and what the record says.
fn restore_record(observed: &Observed<'_>) -> Option<(usize, bool)> {
    let (by, marks) = (observed.reader?, &observed.target?.annotations);
    let is_ours = marks.get(RELATED_OWNER) == Some(&observed.key.mark());
    is_ours.then(|| (by, marks.get(SOURCE_UNDONE).is_some()))
}
