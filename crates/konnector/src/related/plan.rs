//! The planner for one related name in one direction. No client, no clock.

use kbind_api::carried::{ACCOUNT_NAME, OPENSHIFT_ACCOUNT};
use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::names::annotation::{
    CONSUMER, NAMED_BY, RELATED_BINDING, RELATED_BINDING_NAME, RELATED_OWNER,
};
use kbind_client::{Item, Object};
use kbind_controller::Problem;

use super::RelatedKey;
use super::binding_rules::BindingRules;
use super::need::Need;
use crate::copy::{Content, Currency, Skip};
use crate::store::ObjectExt;

/// These would let the other cluster log in to this one, or have it mint a token.
const NEVER: [&str; 2] = [
    r#""kubernetes.io/service-account-token""#,
    r#""bootstrap.kubernetes.io/token""#,
];

/// One binding's view.
#[derive(Clone, Copy, Debug)]
pub struct Selection<'a> {
    pub uid: &'a str,
    pub name: &'a str,
    /// It may write on the target's side now.
    pub active: bool,
    pub adopt: bool,
    /// `None` if not known.
    pub selects: Option<bool>,
    /// `None` if not known.
    pub need: Option<Need>,
}

pub struct Observed<'a> {
    pub related_key: &'a RelatedKey,
    pub direction: Direction,
    pub source: Option<&'a Object>,
    pub target: Option<&'a Object>,
    /// Of every binding in the owner scope.
    pub selections: &'a [Selection<'a>],
    /// A rule for the other direction selects the target, so it is an original.
    pub contested: bool,
    /// What the copy should record of the object that names it.
    pub named_by: Option<&'a str>,
    pub skip: &'a Skip,
}

/// Each index is that of the selection that answers for the step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Rest,
    /// Look again later: it is not known whether the copy is still wanted.
    Wait,
    Stuck(usize, Problem),
    Write(usize, Write),
    Delete(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Create,
    Update,
    Repair,
    Adopt,
    /// Delete and create: its type, or its immutable data, has to change.
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Us,
    Nobody,
    /// Go kbind, for a binding that is not in this owner scope.
    Unknown,
    /// Another consumer of this provider.
    Neighbour,
    /// One of these bindings, before the provider was rebuilt or replaced.
    Earlier,
    /// A binding to another provider.
    Stranger,
}

impl RelatedKey {
    /// The value of the owner mark. It has the key, so that a duplicate which someone makes of a
    /// copy, marks and all, is theirs.
    pub fn mark(&self) -> String {
        format!("{}#{}", self.owner_scope, self.key)
    }

    /// Whether the object is a copy that the bindings of this owner scope have made.
    pub fn owns(&self, object: &Object, wants: &[BindingRules]) -> bool {
        self.owner(object, |uid| wants.iter().any(|want| want.uid == uid)) == Owner::Us
    }

    /// `is_ours` says whether a UID is that of a binding in the owner scope.
    pub fn owner(&self, object: &Object, is_ours: impl Fn(&str) -> bool) -> Owner {
        let provider = |owner_scope: &str| owner_scope.split('/').next().map(str::to_owned);
        match (
            object
                .annotations
                .get(RELATED_OWNER)
                .and_then(|mark| mark.rsplit_once('#')),
            object.annotations.get(RELATED_BINDING),
        ) {
            (Some((owner_scope, key)), _) if *owner_scope == *self.owner_scope => {
                if key == self.key.to_string() {
                    Owner::Us
                } else {
                    Owner::Nobody
                }
            }
            (Some((owner_scope, _)), _) if provider(owner_scope) == provider(&self.owner_scope) => {
                Owner::Neighbour
            }
            (Some(_), _) => Owner::Stranger,
            (None, Some(uid)) if is_ours(uid) => Owner::Us,
            (None, Some(_)) => Owner::Unknown,
            (None, None) => Owner::Nobody,
        }
    }
}

pub fn is_token(object: &Object) -> bool {
    let has = |key| object.annotations.get(key).is_some();
    object.field("type").is_some_and(|type_| {
        NEVER.contains(&type_)
            || has(OPENSHIFT_ACCOUNT)
            || (type_ == r#""kubernetes.io/dockercfg""# && has(ACCOUNT_NAME))
    })
}

impl Observed<'_> {
    fn owner(&self, object: &Object, at_provider: bool) -> Owner {
        let is_ours = |uid: &str| self.selections.iter().any(|selection| selection.uid == uid);
        let owner = self.related_key.owner(object, is_ours);
        let mark = self.related_key.mark();
        let (ours, found) = (Some(mark.as_str()), object.annotations.get(RELATED_OWNER));
        let [ours, found] = [ours, found].map(|mark| Some(mark?.split_once('/')?.1));
        // In a chain of clusters, only the mark of a consumer tells which way a copy came.
        let came_this_way = object.annotations.get(CONSUMER).is_some() == at_provider;
        if owner == Owner::Stranger
            && ours == found
            && came_this_way
            && self.holder(object).is_some()
        {
            Owner::Earlier
        } else {
            owner
        }
    }

    /// The binding that a copy names. One that was restored, or bound again, has only the name.
    fn holder(&self, copy: &Object) -> Option<usize> {
        let mark = |key| copy.annotations.get(key);
        let selections = || self.selections.iter();
        selections()
            .position(|selection| Some(selection.uid) == mark(RELATED_BINDING))
            .or_else(|| {
                selections()
                    .position(|selection| Some(selection.name) == mark(RELATED_BINDING_NAME))
            })
    }

    /// An active binding with at least this need.
    fn needing(&self, least: Need) -> Option<usize> {
        let mut selections = self.selections.iter();
        selections.position(|selection| selection.active && selection.need >= Some(least))
    }

    /// How messages call the source's side and the target's.
    fn sides(&self) -> (&'static str, &'static str) {
        match self.direction {
            Direction::FromProvider => ("the provider", "this cluster"),
            Direction::FromConsumer => ("this cluster", "the provider"),
        }
    }
}

pub fn plan(observed: &Observed<'_>) -> Step {
    let down = observed.direction == Direction::FromProvider;
    // A copy is never copied back.
    match observed.source.map(|source| observed.owner(source, down)) {
        None | Some(Owner::Nobody | Owner::Stranger) => {}
        Some(Owner::Us | Owner::Earlier) => return Step::Rest,
        Some(Owner::Neighbour | Owner::Unknown) => {
            let message = "it is itself a copy for another consumer, and those are never synced";
            return observed.needing(Need::Named).map_or(Step::Rest, |by| {
                Step::Stuck(by, Problem::new(Reason::RelatedSkipped, message))
            });
        }
    }
    let owner = |target| observed.owner(target, !down);
    let copy = observed.target.filter(|target| owner(target) == Owner::Us);
    let holder = copy.and_then(|copy| observed.holder(copy));
    let selects = |index: &usize| observed.selections[*index].selects == Some(true);
    let wanting: Vec<_> = holder
        .into_iter()
        .chain(0..observed.selections.len())
        .filter(selects)
        .collect();
    let writer = wanting
        .iter()
        .copied()
        .find(|index| observed.selections[*index].active);

    match (observed.source, writer) {
        (Some(_), Some(writer)) if observed.target.is_some_and(Item::is_deleting) => {
            let message = format!(
                "the one in {} is being deleted, and a finalizer holds it",
                observed.sides().1
            );
            Step::Stuck(writer, Problem::new(Reason::Pending, message))
        }
        _ if observed.target.is_some_and(Item::is_deleting) => Step::Rest,
        (Some(source), Some(writer)) if is_token(source) && copy.is_none() => {
            let message = format!(
                "{} is a service-account or bootstrap token, and those are never synced",
                source.key
            );
            Step::Stuck(writer, Problem::new(Reason::RelatedSkipped, message))
        }
        (Some(source), Some(writer)) if !is_token(source) => match observed.target {
            None => Step::Write(writer, Write::Create),
            Some(target) => {
                let marked = holder.filter(selects).is_some_and(|index| {
                    let (selection, mark) = (&observed.selections[index], |key| {
                        target.annotations.get(key)
                    });
                    mark(RELATED_BINDING) == Some(selection.uid)
                        && mark(RELATED_BINDING_NAME) == Some(selection.name)
                        && mark(NAMED_BY) == observed.named_by
                });
                write(observed, source, (target, owner(target)), writer, marked)
            }
        },
        (Some(source), None) if !wanting.is_empty() && !is_token(source) => Step::Rest,
        _ if copy.is_some() => unwanted(observed, holder),
        _ => Step::Rest,
    }
}

/// The step for a copy of ours that has no source to follow.
fn unwanted(observed: &Observed<'_>, holder: Option<usize>) -> Step {
    if let Some(by) = observed
        .needing(Need::Lapsed)
        .filter(|_| observed.source.is_none())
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
    let lets_go = |selection: &Selection<'_>| {
        selection.selects.is_some()
            && (selection.need == Some(Need::No) || observed.source.is_some_and(is_token))
    };
    // A copy whose binding is gone was orphaned, and stays.
    match holder.filter(|index| observed.selections[*index].active) {
        Some(holder) if observed.selections.iter().all(lets_go) => Step::Delete(holder),
        Some(_) => Step::Wait,
        None => Step::Rest,
    }
}

fn write(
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
        Owner::Earlier if same_data || adopt || observed.direction == Direction::FromConsumer => {}
        Owner::Earlier => {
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
        Owner::Unknown if adopt && observed.direction == Direction::FromProvider => {}
        _ => {
            return conflict(
                Reason::OwnedByAnother,
                format!(
                    "{key} in {side} is a copy for another consumer, provider or binding; remove it, or use another name"
                ),
            );
        }
    }

    let frozen = target.field("immutable") == Some("true") && !same_data;
    let how = match content.currency(target) {
        _ if frozen || source.field("type") != target.field("type") => Write::Replace,
        _ if owner != Owner::Us || target.owned().is_none() => Write::Adopt,
        Currency::Drifted => Write::Repair,
        Currency::Current if marked && target.annotations.get(RELATED_OWNER).is_some() => {
            return Step::Rest;
        }
        _ => Write::Update,
    };
    Step::Write(writer, how)
}

#[cfg(test)]
mod tests {
    use kbind_api::core::RelatedKind;
    use serde_json::{Value, json};

    use super::*;
    use crate::store::object_of;
    use kbind_client::Key;

    fn secret(annotations: &Value) -> Object {
        object_of(
            &json!({"metadata": {"name": "s", "namespace": "n", "annotations": annotations}, "type": "Opaque"}),
        )
    }

    /// Every combination of marks, sources and two bindings' views.
    #[test]
    fn only_our_unwanted_copy_is_deleted_and_only_an_unowned_object_is_adopted() {
        let related_key = RelatedKey {
            key: Key::new("n", "s"),
            kind: RelatedKind::Secrets,
            owner_scope: "p/c".into(),
        };
        let marks = [
            (json!({}), "nobody's"),
            (
                json!({RELATED_OWNER: "p/c#n/other", RELATED_BINDING: "a"}),
                "nobody's",
            ),
            (
                json!({RELATED_OWNER: "p/c#n/s", RELATED_BINDING: "a"}),
                "ours",
            ),
            (json!({RELATED_BINDING: "a"}), "ours"),
            (
                json!({RELATED_OWNER: "p/c#n/s", RELATED_BINDING: "gone", RELATED_BINDING_NAME: "a"}),
                "ours",
            ),
            (
                json!({RELATED_OWNER: "q/c#n/s", RELATED_BINDING: "a"}),
                "theirs",
            ),
            (
                json!({RELATED_OWNER: "p/c#n/s", RELATED_BINDING: "gone"}),
                "orphaned",
            ),
            (
                json!({RELATED_OWNER: "p/d#n/s", RELATED_BINDING: "a"}),
                "theirs",
            ),
            (json!({RELATED_BINDING: "gone"}), "theirs"),
        ];
        let views: Vec<_> = (0..12)
            .map(|n| {
                (
                    n & 1 == 0,
                    n & 2 == 0,
                    [Some(true), Some(false), None][n / 4],
                )
            })
            .collect();
        let (original, mut deletes) = (secret(&json!({})), 0);
        for (annotations, whose) in &marks {
            for (a, b) in views.iter().flat_map(|a| views.iter().map(move |b| (a, b))) {
                let selections =
                    [("a", a), ("b", b)].map(|(uid, &(active, adopt, selects))| Selection {
                        uid,
                        name: uid,
                        need: Some(Need::No),
                        active,
                        adopt,
                        selects,
                    });
                let observed = Observed {
                    related_key: &related_key,
                    direction: Direction::FromConsumer,
                    source: Some(&original),
                    target: Some(&secret(annotations)),
                    selections: &selections,
                    contested: false,
                    named_by: None,
                    skip: &Skip::default(),
                };
                match plan(&observed) {
                    Step::Delete(by) => {
                        deletes += 1;
                        assert!(
                            *whose == "ours"
                                && selections[by].active
                                && selections
                                    .iter()
                                    .all(|selection| selection.selects == Some(false))
                        );
                    }
                    Step::Write(by, _) => {
                        assert!(selections[by].active && selections[by].selects == Some(true));
                        assert!(
                            *whose != "theirs" && (*whose != "nobody's" || selections[by].adopt)
                        );
                    }
                    _ => {}
                }
            }
        }
        assert!(deletes > 0);
    }
}
