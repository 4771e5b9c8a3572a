//! Plans what the consumer object shows: its copy's status, and what is wrong with it.

use kbind_api::conditions::Reason;
use kbind_api::names::annotation;
use kbind_client::Object;
use kbind_controller::Problem;
use serde_json::Value;

use super::{Observed, Outcome, Step};
use crate::objects::status::{self, Generations};
use crate::problem;
use crate::store::ObjectExt;

pub fn stuck(observed: &Observed<'_>, mirror: Option<(&Object, bool)>, problem: Problem) -> Step {
    show(
        observed,
        mirror,
        Some(&problem.clone()),
        Outcome::Stuck(Box::new(problem)),
    )
}

/// Brings the consumer object's annotation and status up to date. `mirror` is our copy, and
/// whether it is as we wrote it.
pub fn show(
    observed: &Observed<'_>,
    mirror: Option<(&Object, bool)>,
    problem: Option<&Problem>,
    outcome: Outcome,
) -> Step {
    let source = observed.content.source;
    let conflict = problem
        .filter(|problem| problem::is_conflict(problem))
        .map(|problem| problem.reason);
    if source.annotations.get(annotation::CONFLICT) != conflict.map(Reason::as_str) {
        return Step::Annotate(conflict);
    }
    let theirs = mirror.and_then(|(copy, _)| copy.status_value());
    let unread = theirs.is_none() && mirror.is_some_and(|(copy, _)| copy.status.is_some());
    if unread && problem.is_none() {
        let message = "its status at the provider cannot be read, since it nests deeper than 127 levels; ask the provider to flatten it";
        return stuck(observed, mirror, Problem::new(Reason::Refused, message));
    }
    let shown = source.status_value();
    let current = shown.as_ref().unwrap_or(&Value::Null);
    let mut wanted = match mirror {
        None => shown.clone().and_then(status::without_ours),
        Some((copy, intact)) => theirs.map(|mut status| {
            if observed.shape.status_subresource {
                let sent = intact && observed.content.body_was_sent(copy);
                Generations {
                    source: source.generation,
                    copy: sent.then_some(copy.generation),
                }
                .translate(&mut status, current);
            }
            status
        }),
    };
    if let (Some(problem), Some(room)) = (problem, &observed.shape.room) {
        wanted = status::with_ours(wanted, current, problem, room, observed.now);
    }
    if let Some(status) = wanted.as_mut().filter(|_| observed.hints.lost) {
        status::unready(status);
    }
    if wanted == shown || observed.hints.sent_status == Some(&wanted) {
        Step::Rest(outcome)
    } else {
        Step::Status(wanted)
    }
}
