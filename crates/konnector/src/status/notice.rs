//! The conditions that pass the provider's notice on: `Deprecated` and `OutOfDate`.

use kbind_api::conditions::{DEPRECATED, OUT_OF_DATE, Reason, Setter};
use kbind_api::core::{Binding, BindingStatus};
use kbind_api::iam::{Notice, Terms};
use kbind_controller::Problem;

use crate::snapshot::Bound;

/// They stay as they are while the notice is not known.
pub fn report(bound: &Bound<'_>, status: &mut BindingStatus) {
    let provider = bound.connection.and_then(|state| state.provider());
    let Some(notice) = provider.and_then(|provider| provider.notice()) else {
        return;
    };
    let reason = if notice.lifecycle.closed {
        Reason::ExportClosed
    } else {
        Reason::ExportDeprecated
    };
    let ending = notice.lifecycle.describe(&notice.export);
    for (type_, problem) in [
        (DEPRECATED, ending.map(|it| Problem::new(reason, it))),
        (OUT_OF_DATE, behind(bound.binding, &notice)),
    ] {
        let Some(problem) = problem else {
            status.conditions.retain(|it| it.type_ != type_);
            continue;
        };
        let (generation, now) = (status.observed_generation, jiff::Timestamp::now());
        let mut setter = Setter::new(&mut status.conditions, generation, now);
        setter.set(type_, true, problem.reason, &problem.message);
    }
}

fn behind(binding: &Binding, notice: &Notice) -> Option<Problem> {
    let spec = &binding.spec;
    let own = Terms {
        apis: spec.apis.clone(),
        related_resources: spec.related_resources.clone(),
        services: spec.services.clone(),
        ..Terms::default()
    };
    let granted = Terms {
        apis: notice.terms.apis.clone(),
        related_resources: notice.terms.binding_rules(),
        services: notice.terms.services.clone(),
        ..Terms::default()
    };
    let mut fields = Terms::in_words(&notice.behind);
    // Only a bundle's binding is meant to have all of the terms, and it has its Connection's name.
    if fields.is_empty() && binding.metadata.name.as_ref() == Some(&spec.connection_ref.name) {
        fields = Terms::in_words(&own.differences(&granted));
    }
    let is_in_bundle =
        |field: &String| !["limits", "logs", "verbs", "retention"].contains(&&**field);
    let (subject, request) = if notice.behind.is_empty() || notice.behind.iter().any(is_in_bundle) {
        ("bundle", "for a new bundle")
    } else {
        ("Grant", "to reissue it, which needs no new bundle")
    };
    let message = format!(
        "its {subject} is behind: the service {} now has other {fields}; run `kbind bind` again, or ask the provider {request}",
        notice.export
    );
    (!fields.is_empty()).then(|| Problem::new(Reason::ExportChanged, message))
}
