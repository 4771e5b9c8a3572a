//! From a selection to its steps: first each Grant's Role, and once that is in place, its claims.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kbind_api::core::RelatedKind;
use kbind_api::iam::released::{Access, MAX_NAMES, Released, ReleasedItem};
use kbind_api::names::{self, annotation, label};
use kbind_client::{Key, Object};

use super::rule::Opening;
use super::select::Selection;
use crate::caches::Caches;
use crate::kind::{Id, Kind};
use crate::rights;
use crate::step::{Action, Failures, Step, Steps, Unmet};

/// An apply that creates an object needs `create` too, and unlike a POST it can be granted by name.
const VERBS: [(Access, &[&str]); 3] = [
    (Access::Read, &["get"]),
    (Access::Write, &["get", "create", "patch", "delete"]),
    (Access::Create, &["create", "patch"]),
];

pub fn steps(
    caches: &Caches,
    namespace: &Object,
    openings: &[Opening],
    selection: &Selection,
    failures: &Failures,
) -> Vec<Step> {
    let id = |it: &Opening| {
        Id::new(
            Kind::Role,
            namespace.name(),
            &rights::related_role(&it.grant),
        )
    };
    let roles = openings.iter().map(id);
    let roles =
        roles.filter_map(|id| Some((id.clone(), caches.objects(id.kind).last_read(&id.key)?)));
    let roles = roles.collect();
    let mut steps = Steps::new(&roles, failures);
    // It is `None` for a claim that has to wait for a Role.
    let mut lists = BTreeMap::<&Key, Option<Released>>::new();
    for opening in openings {
        let mut released = released(opening, selection);
        let role = rights::role(
            namespace.name(),
            &id(opening).key.name,
            &rules(&released.items),
        )
        .label(
            label::IDENTITY,
            names::tenant_in(namespace.name()).unwrap_or_default(),
        )
        .label(label::GRANT, &names::fit(&opening.grant, names::MAX_LABEL));
        let progress = steps.want(&role);
        if let Err(Unmet::Blocked(problem)) = &progress {
            (released.complete, released.message) = (false, Some(problem.message.clone()));
        }
        for claim in &opening.claims {
            let list = lists
                .entry(claim)
                .or_insert_with(|| Some(Released::nothing()));
            list.take_if(|_| progress == Err(Unmet::UnderWay));
            if let Some(list) = list {
                merge(list, &released);
            }
        }
    }
    let mut steps = steps.list;
    steps.extend(lists.into_iter().filter_map(|(claim, list)| {
        let list = list?;
        report(caches, claim, |shown| *shown = list)
    }));
    let record = selection.record.text();
    if namespace.annotations.get(annotation::RELEASED) != record.as_deref() {
        let action = Action::annotate(annotation::RELEASED, &record);
        steps.push(Step::on(Kind::Namespace, namespace, action));
    }
    steps
}

/// Tells the claims why the namespace cannot be read. What they list stays as it is.
pub fn obstructed(caches: &Caches, openings: &[Opening], cause: Option<&str>) -> Vec<Step> {
    let Some(cause) = cause else {
        return Vec::new();
    };
    let mut claims: Vec<_> = openings.iter().flat_map(|it| &it.claims).collect();
    claims.sort();
    claims.dedup();
    let message = format!("the provider's issuer cannot watch the namespace: {cause}");
    let tell =
        |shown: &mut Released| (shown.complete, shown.message) = (false, Some(message.clone()));
    let steps = claims
        .into_iter()
        .filter_map(|claim| report(caches, claim, tell));
    steps.collect()
}

/// A claim gets its first status from the tenant's plan.
fn report(caches: &Caches, claim: &Key, edit: impl FnOnce(&mut Released)) -> Option<Step> {
    let claim = caches.claims.cache.last_read(claim)?;
    let mut status = claim.status.clone()?;
    edit(status.related.as_mut()?);
    Step::status(
        Kind::NamespaceClaim,
        &*claim,
        claim.status.as_ref(),
        &status,
    )
}

/// What one Grant gets, within the limit.
pub fn released(opening: &Opening, selection: &Selection) -> Released {
    let selected = selection.items.get(&opening.grant);
    let mut items: Vec<_> = selected
        .iter()
        .flat_map(|it| it.values())
        .cloned()
        .collect();
    // A refusal takes no room from a name that is open.
    items.sort_by_key(|item| item.access == Access::Withheld);
    let message = (items.len() > MAX_NAMES).then(|| {
        format!(
            "the rules select {} Secrets and ConfigMaps in one namespace, and the provider opens only {MAX_NAMES}; use more namespaces",
            items.len()
        )
    });
    items.truncate(MAX_NAMES);
    Released {
        rules: opening.rules.clone(),
        items,
        complete: message.is_none(),
        message,
    }
}

/// A rule with no names would open everything, so there is none for an empty list.
pub fn rules(items: &[ReleasedItem]) -> Vec<PolicyRule> {
    let mut rules = Vec::new();
    for kind in [RelatedKind::Secrets, RelatedKind::ConfigMaps] {
        for (access, verbs) in VERBS {
            let given = items
                .iter()
                .filter(|it| (it.resource, it.access) == (kind, access));
            let names = given.map(|item| item.name.clone()).collect();
            rules.extend(rights::named_rule(kind.plural(), verbs, names));
        }
    }
    rules
}

/// Adds one Grant's list to that of a claim, which may stand for several Grants.
fn merge(list: &mut Released, more: &Released) {
    list.rules.extend_from_slice(&more.rules);
    list.items.extend_from_slice(&more.items);
    list.items
        .sort_by(|a, b| (a.resource, &a.name, b.access).cmp(&(b.resource, &b.name, a.access)));
    list.items
        .dedup_by(|a, b| (a.resource, &a.name) == (b.resource, &b.name));
    list.complete &= more.complete;
    list.message = list.message.take().or(more.message.clone());
}
