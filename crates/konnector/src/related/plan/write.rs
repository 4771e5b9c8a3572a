//! Plans the write of a copy that a binding wants.

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::names::annotation::RELATED_OWNER;
use kbind_client::Object;
use kbind_controller::Problem;

use super::delete::must_replace;
use super::{Observed, Step, Write};
use crate::copy::{Content, Currency};
use crate::related::ownership::{Owner, is_token};
use crate::store::ObjectExt;

/// The step where the other side already has something of that name. `marked` says that this has
/// the marks that we would write.
pub fn over(
    observed: &Observed<'_>,
    source: &Object,
    (target, owner): (&Object, Owner),
    writer: usize,
    marked: bool,
) -> Step {
    let (side, key) = (observed.sides().1, &target.key);
    let content = Content::of(source, observed.skip);
    let same_data = content.has_same_body(target) && source.body.len() == target.body.len();
    let adopt = observed.selections[writer].adopt && !is_token(target);
    let conflict = |reason, message: String| Step::Stuck(writer, Problem::new(reason, message));
    match owner {
        Owner::Us => {}
        // Here it may be the last copy of what the earlier provider made.
        Owner::PreviousProvider
            if same_data || adopt || observed.direction == Direction::FromConsumer => {}
        Owner::PreviousProvider => {
            return conflict(
                Reason::OwnedByAnother,
                format!(
                    "{key} in {side} came from an earlier provider and has other data; remove it, or set conflictPolicy: Adopt on the binding"
                ),
            );
        }
        Owner::Nobody if observed.contested => {
            return conflict(
                Reason::ForeignObjectExists,
                "both sides have one, and rules select both; remove one of them".to_owned(),
            );
        }
        Owner::Nobody if adopt => {}
        Owner::Nobody => {
            return conflict(
                Reason::ForeignObjectExists,
                format!(
                    "{side} already has {key}, which kbind did not create; remove it, or set conflictPolicy: Adopt on the binding"
                ),
            );
        }
        // At the provider it could be another consumer's.
        Owner::GoKbind if adopt && observed.direction == Direction::FromProvider => {}
        _ => {
            return conflict(
                Reason::OwnedByAnother,
                format!(
                    "{key} in {side} is a copy for another consumer, provider or binding; remove it, or use another name"
                ),
            );
        }
    }

    let how = match content.currency(target) {
        _ if must_replace(source, target, same_data) => Write::Replace,
        _ if owner != Owner::Us || target.owned().is_none() => Write::Adopt,
        Currency::Drifted => Write::Repair,
        Currency::Current if marked && target.annotations.get(RELATED_OWNER).is_some() => {
            return Step::Rest;
        }
        _ => Write::Update,
    };
    when_allowed(observed, writer, how)
}

/// The write, or what has to come before it.
pub fn when_allowed(observed: &Observed<'_>, writer: usize, how: Write) -> Step {
    if let Some(step) = observed.confirm_lease(writer) {
        step
    } else if observed.direction == Direction::FromProvider && observed.has_namespace != Some(true)
    {
        // No consumer namespace is created for a Secret. Its arrival brings another reconcile, but
        // the end of a denied watch on namespaces does not.
        observed.has_namespace.map_or(Step::Wait, |_| Step::Rest)
    } else if observed.repair_backoff && (observed.was_written || how == Write::Repair) {
        Step::PutOffRepair
    } else {
        Step::Write(writer, how)
    }
}
