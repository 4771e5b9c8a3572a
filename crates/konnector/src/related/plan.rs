//! The planner for one related name in one direction. No client, no clock.

use kbind_api::conditions::Reason;
use kbind_api::core::Direction;
use kbind_api::names::annotation::{RELATED_BINDING, RELATED_OWNER};

use super::Slot;
use super::want::Want;
use crate::copy::{Content, Currency, Skip};
use crate::problem::Problem;
use crate::store::Object;

/// These would let the other cluster log in to this one, or have it mint a token.
const NEVER: [&str; 2] = [
    r#""kubernetes.io/service-account-token""#,
    r#""bootstrap.kubernetes.io/token""#,
];

/// One binding's view.
#[derive(Clone, Copy, Debug)]
pub struct Voice<'a> {
    pub uid: &'a str,
    /// It may write on the target's side now.
    pub active: bool,
    pub adopt: bool,
    /// `None` if not known.
    pub selects: Option<bool>,
}

pub struct Seen<'a> {
    pub slot: &'a Slot,
    pub direction: Direction,
    pub source: Option<&'a Object>,
    pub target: Option<&'a Object>,
    /// Of every binding in the realm.
    pub voices: &'a [Voice<'a>],
    /// A rule for the other direction selects the target, so it is an original.
    pub contested: bool,
    pub skip: &'a Skip,
}

/// Each index is that of the voice that answers for the step.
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
    /// Go kbind, for a binding that is not in this realm.
    Unknown,
    /// Another consumer of this provider.
    Neighbour,
    /// A binding to another provider.
    Stranger,
}

impl Slot {
    /// The value of the owner mark. It has the key, so that a duplicate which someone makes of a
    /// copy, marks and all, is theirs.
    pub fn mark(&self) -> String {
        format!("{}#{}", self.realm, self.key)
    }

    /// Whether the object is a copy that the bindings of this realm have made.
    pub fn owns(&self, object: &Object, wants: &[Want]) -> bool {
        self.owner(object, |uid| wants.iter().any(|want| want.uid == uid)) == Owner::Us
    }

    /// `is_ours` says whether a UID is that of a binding in the realm.
    pub fn owner(&self, object: &Object, is_ours: impl Fn(&str) -> bool) -> Owner {
        let provider = |realm: &str| realm.split('/').next().map(str::to_owned);
        match (
            object
                .annotations
                .get(RELATED_OWNER)
                .and_then(|mark| mark.rsplit_once('#')),
            object.annotations.get(RELATED_BINDING),
        ) {
            (Some((realm, key)), _) if *realm == *self.realm => {
                if key == self.key.to_string() {
                    Owner::Us
                } else {
                    Owner::Nobody
                }
            }
            (Some((realm, _)), _) if provider(realm) == provider(&self.realm) => Owner::Neighbour,
            (Some(_), _) => Owner::Stranger,
            (None, Some(uid)) if is_ours(uid) => Owner::Us,
            (None, Some(_)) => Owner::Unknown,
            (None, None) => Owner::Nobody,
        }
    }
}

pub fn is_token(object: &Object) -> bool {
    object
        .field("type")
        .is_some_and(|type_| NEVER.contains(&type_))
}

pub fn plan(seen: &Seen<'_>) -> Step {
    let owner = |object| {
        seen.slot.owner(object, |uid| {
            seen.voices.iter().any(|voice| voice.uid == uid)
        })
    };
    // A copy is never copied back.
    if seen
        .source
        .is_some_and(|source| !matches!(owner(source), Owner::Nobody | Owner::Stranger))
    {
        return Step::Rest;
    }
    let copy = seen.target.filter(|target| owner(target) == Owner::Us);
    let marked = copy.and_then(|copy| copy.annotations.get(RELATED_BINDING));
    let holder = seen
        .voices
        .iter()
        .position(|voice| Some(voice.uid) == marked);
    let wants = |index: &usize| seen.voices[*index].selects == Some(true);
    let wanting: Vec<_> = holder
        .into_iter()
        .chain(0..seen.voices.len())
        .filter(wants)
        .collect();
    let writer = wanting
        .iter()
        .copied()
        .find(|index| seen.voices[*index].active);

    match (seen.source, writer) {
        _ if seen.target.is_some_and(|target| target.deleting) => Step::Rest,
        (Some(source), Some(writer)) if is_token(source) && copy.is_none() => {
            let message = format!(
                "{} is a service-account or bootstrap token, and those are never synced",
                source.key
            );
            Step::Stuck(writer, Problem::new(Reason::RelatedSkipped, message))
        }
        (Some(source), Some(writer)) if !is_token(source) => match seen.target {
            None => Step::Write(writer, Write::Create),
            Some(target) => write(
                seen,
                source,
                (target, owner(target)),
                writer,
                holder.is_some_and(|index| wants(&index)),
            ),
        },
        (Some(source), None) if !wanting.is_empty() && !is_token(source) => Step::Rest,
        // A copy whose binding is gone was orphaned, and stays.
        _ => match holder.filter(|index| seen.voices[*index].active) {
            Some(_) if seen.voices.iter().any(|voice| voice.selects.is_none()) => Step::Wait,
            Some(holder) => Step::Delete(holder),
            None => Step::Rest,
        },
    }
}

fn write(
    seen: &Seen<'_>,
    source: &Object,
    (target, owner): (&Object, Owner),
    writer: usize,
    marked: bool,
) -> Step {
    let (side, key) = (
        if seen.direction == Direction::FromProvider {
            "this cluster"
        } else {
            "the provider"
        },
        &target.key,
    );
    let adopt = seen.voices[writer].adopt && !is_token(target);
    let conflict = |reason, message: String| Step::Stuck(writer, Problem::new(reason, message));
    match owner {
        Owner::Us => {}
        Owner::Nobody if seen.contested => {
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
        Owner::Unknown if adopt && seen.direction == Direction::FromProvider => {}
        _ => {
            return conflict(
                Reason::OwnedByAnother,
                format!(
                    "{key} in {side} is a copy for another consumer, provider or binding; remove it, or use another name"
                ),
            );
        }
    }

    let content = Content::of(source, seen.skip);
    let same_data = content.has_same_body(target) && source.body.len() == target.body.len();
    let frozen = target.field("immutable") == Some("true") && !same_data;
    let how = match content.currency(target) {
        _ if frozen || source.field("type") != target.field("type") => Write::Replace,
        _ if owner != Owner::Us || target.owned.is_none() => Write::Adopt,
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
    use crate::store::Key;

    fn secret(annotations: &Value) -> Object {
        Object::of(
            &json!({"metadata": {"name": "s", "namespace": "n", "annotations": annotations}, "type": "Opaque"}),
        )
    }

    /// Every combination of marks, sources and two bindings' views.
    #[test]
    fn only_our_unwanted_copy_is_deleted_and_only_an_unowned_object_is_adopted() {
        let slot = Slot {
            key: Key::new("n", "s"),
            kind: RelatedKind::Secrets,
            realm: "p/c".into(),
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
                let voices = [("a", a), ("b", b)].map(|(uid, &(active, adopt, selects))| Voice {
                    uid,
                    active,
                    adopt,
                    selects,
                });
                let seen = Seen {
                    slot: &slot,
                    direction: Direction::FromConsumer,
                    source: Some(&original),
                    target: Some(&secret(annotations)),
                    voices: &voices,
                    contested: false,
                    skip: &Skip::default(),
                };
                match plan(&seen) {
                    Step::Delete(by) => {
                        deletes += 1;
                        assert!(
                            *whose == "ours"
                                && voices[by].active
                                && voices.iter().all(|voice| voice.selects == Some(false))
                        );
                    }
                    Step::Write(by, _) => {
                        assert!(voices[by].active && voices[by].selects == Some(true));
                        assert!(*whose != "theirs" && (*whose != "nobody's" || voices[by].adopt));
                    }
                    _ => {}
                }
            }
        }
        assert!(deletes > 0);
    }
}
