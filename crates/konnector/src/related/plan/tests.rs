//! Drives the planner over one name, answering its reads and making its writes, until it rests.

use kbind_api::core::RelatedKind;
use kbind_api::names::annotation::{CONTENT_HASH, SOURCE_UNDONE};
use kbind_client::Key;
use serde_json::{Value, json};

use super::*;
use crate::copy::Content;
use crate::store::object_of;

const MARK: &str = "p/c#n/s";

/// Both clusters, as caches and live reads would show them.
#[derive(Clone)]
struct Clusters {
    direction: Direction,
    source: Option<Value>,
    target: Option<Value>,
    selections: Vec<Selection<'static>>,
    has_namespace: Option<bool>,
    objects_are_current: bool,
    bindings_are_current: bool,
    holds_lease: bool,
    /// The source was last seen at revision 50.
    revision: u64,
    bindings: LiveBindings,
    namespace: LiveNamespace,
}

fn secret(annotations: &Value) -> Value {
    json!({"metadata": {"name": "s", "namespace": "n", "annotations": annotations}, "type": "Opaque"})
}

fn selection(uid: &'static str, selects: Option<bool>) -> Selection<'static> {
    Selection {
        uid,
        name: uid,
        active: true,
        adopt: false,
        selects,
        selects_target: Some(true),
        need: Some(Need::No),
    }
}

/// A user has deleted the source of a copy at the provider, and nothing speaks for keeping that.
fn deleted_source() -> Clusters {
    Clusters {
        direction: Direction::FromConsumer,
        source: None,
        target: Some(secret(&json!({RELATED_OWNER: MARK, RELATED_BINDING: "a"}))),
        selections: vec![selection("a", Some(false)), selection("b", Some(false))],
        has_namespace: Some(true),
        objects_are_current: true,
        bindings_are_current: true,
        holds_lease: true,
        revision: 60,
        bindings: LiveBindings {
            are_as_cached: true,
            holder_may_delete: true,
            holder_orphans: false,
        },
        namespace: LiveNamespace {
            is_ending: false,
            copies: Some(Holdings::default()),
        },
    }
}

impl Clusters {
    fn next_step(&self, live: LiveReads) -> Step {
        let [source, target] = [&self.source, &self.target].map(|it| it.as_ref().map(object_of));
        plan(&Observed {
            key: &RelatedKey {
                key: Key::new("n", "s"),
                kind: RelatedKind::Secrets,
                owner_scope: "p/c".into(),
            },
            direction: self.direction,
            source: source.as_ref(),
            target: target.as_ref(),
            provider_was_read: true,
            source_revision: 50,
            selections: &self.selections,
            reader: Some(0),
            contested: false,
            named_by: None,
            has_namespace: self.has_namespace,
            objects_are_current: self.objects_are_current,
            bindings_are_current: self.bindings_are_current,
            was_written: false,
            repair_backoff: false,
            live,
            skip: &Skip::default(),
        })
    }

    /// Gives every step, up to the one after which only a change can bring another.
    fn drive(&mut self) -> Vec<Step> {
        let (mut steps, mut live) = (Vec::new(), LiveReads::default());
        loop {
            assert!(steps.len() < 10, "no fixed point: {steps:?}");
            let step = self.next_step(live);
            steps.push(step.clone());
            match step {
                Step::Read(by, Read::Lease) => live.lease = Some((by, self.holds_lease)),
                Step::Read(_, Read::Revision) => live.revision = Some(self.revision),
                Step::Read(_, Read::Bindings) => live.bindings = Some(self.bindings),
                Step::Read(_, Read::Namespace) => live.namespace = Some(self.namespace),
                Step::RecordLostToRestore(_, is_undone) => {
                    let marks = &mut self.target.as_mut().unwrap()["metadata"]["annotations"];
                    let marks = marks.as_object_mut().unwrap();
                    marks.remove(SOURCE_UNDONE);
                    marks.extend(is_undone.then(|| (SOURCE_UNDONE.to_owned(), "true".into())));
                }
                Step::Write(by, _) => self.target = Some(self.copy(self.selections[by].uid)),
                Step::Delete(_) => self.target = None,
                _ => return steps,
            }
        }
    }

    fn copy(&self, binding: &str) -> Value {
        let mut copy = self.source.clone().unwrap();
        let hash = Content::of(&object_of(&copy), &Skip::default()).hash;
        copy["metadata"]["annotations"] = json!({RELATED_OWNER: MARK, RELATED_BINDING: binding, RELATED_BINDING_NAME: binding, CONTENT_HASH: hash});
        copy["metadata"]["managedFields"] = json!([{"manager": kbind_api::names::manager::RELATED, "operation": "Apply", "fieldsV1": {}}]);
        copy
    }
}

#[test]
fn a_copy_goes_with_its_source_only_after_the_live_reads_of_its_side() {
    let read = |read| Step::Read(0, read);
    let reads = [Read::Revision, Read::Lease, Read::Bindings, Read::Namespace].map(read);
    let end = [Step::Delete(0), Step::Rest];
    assert_eq!(deleted_source().drive(), [&reads[..], &end].concat());
    let mut here = Clusters {
        direction: Direction::FromProvider,
        ..deleted_source()
    };
    let reads = [Read::Revision, Read::Bindings].map(read);
    assert_eq!(here.drive(), [&reads[..], &end].concat());
}

#[test]
fn any_one_doubt_keeps_a_copy_whose_source_is_gone() {
    fn copies(any: bool, unsettled: bool, is_ending: bool) -> LiveNamespace {
        LiveNamespace {
            is_ending,
            copies: Some(Holdings { any, unsettled }),
        }
    }
    type Doubt = fn(&mut Clusters);
    let doubts: [(&str, Doubt); 16] = [
        ("its binding may not write", |it| {
            it.selections[0].active = false;
        }),
        ("its binding is gone", |it| {
            it.selections[0] = selection("c", Some(false));
        }),
        ("a selection is unknown", |it| {
            it.selections[1].selects = None;
        }),
        ("a need is unknown", |it| it.selections[1].need = None),
        ("an object names it", |it| {
            it.selections[1].need = Some(Need::Named);
        }),
        ("a terminating object names it", |it| {
            it.selections[1].need = Some(Need::Ending);
        }),
        ("a restore took the source", |it| it.revision = 49),
        ("another cluster has the Lease", |it| it.holds_lease = false),
        ("a watch on objects is broken", |it| {
            it.objects_are_current = false;
        }),
        ("the bindings were routed anew", |it| {
            it.bindings_are_current = false;
        }),
        ("the cache of bindings lags", |it| {
            it.bindings.are_as_cached = false;
        }),
        ("its binding was orphaned unseen", |it| {
            it.bindings.holder_may_delete = false;
        }),
        ("the objects' copies are unknown", |it| {
            it.namespace.copies = None;
        }),
        ("an object's copy is stranded", |it| {
            it.namespace = copies(true, true, false);
        }),
        ("its namespace ends with copies", |it| {
            it.namespace = copies(true, false, true);
        }),
        ("its namespace ends under Orphan", |it| {
            (it.namespace.is_ending, it.bindings.holder_orphans) = (true, true);
        }),
    ];
    for (name, doubt) in doubts {
        let mut clusters = deleted_source();
        doubt(&mut clusters);
        let steps = clusters.drive();
        assert!(clusters.target.is_some(), "{name}: {steps:?}");
    }
}

#[test]
fn a_source_lost_to_a_restore_is_missing_until_it_is_back_or_no_rule_selects_it() {
    let is_missing = |it: &mut Clusters| matches!(it.drive().pop(), Some(Step::Stuck(_, problem)) if problem.reason == Reason::RelatedMissing);
    let mut restored = Clusters {
        revision: 49,
        ..deleted_source()
    };
    assert!(is_missing(&mut restored));
    restored.revision = 99;
    assert!(is_missing(&mut restored), "after its cluster has caught up");

    let mut unselected = restored.clone();
    for selection in &mut unselected.selections {
        selection.selects_target = Some(false);
    }
    assert!(unselected.drive().contains(&Step::Delete(0)));

    (restored.source, restored.selections[0].selects) = (Some(secret(&json!({}))), Some(true));
    assert!(
        restored
            .drive()
            .contains(&Step::RecordLostToRestore(0, false))
    );
}

#[test]
fn a_retyped_source_has_its_copy_replaced_once_and_only_under_the_lease() {
    let mut clusters = deleted_source();
    clusters.selections[0].selects = Some(true);
    clusters.source.insert(secret(&json!({})))["type"] = "kubernetes.io/tls".into();
    let mut fenced = Clusters {
        holds_lease: false,
        ..clusters.clone()
    };
    assert!(matches!(
        fenced.drive()[..],
        [Step::Read(..), Step::Retry(..)]
    ));
    assert_eq!(
        clusters.drive(),
        [
            Step::Read(0, Read::Lease),
            Step::Write(0, Write::Replace),
            Step::Rest
        ]
    );
}

/// It tries every combination of the target's marks and two bindings' views.
#[test]
fn only_our_unwanted_copy_is_deleted_and_only_an_unowned_object_is_adopted() {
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

    let views = |uid| {
        (0..12).map(move |n| Selection {
            active: n & 1 == 0,
            adopt: n & 2 == 0,
            ..selection(uid, [Some(true), Some(false), None][n / 4])
        })
    };
    let mut deletes = 0;
    for (annotations, whose) in &marks {
        for views in views("a").flat_map(|a| views("b").map(move |b| [a, b])) {
            let mut clusters = Clusters {
                source: Some(secret(&json!({}))),
                target: Some(secret(annotations)),
                selections: views.into(),
                ..deleted_source()
            };
            for step in clusters.drive() {
                match step {
                    Step::Delete(by) => {
                        deletes += 1;
                        assert!(*whose == "ours" && views[by].active);
                        assert!(views.iter().all(|it| it.selects == Some(false)));
                    }
                    Step::Write(by, _) => {
                        assert!(views[by].active && views[by].selects == Some(true));
                        assert!(*whose != "theirs" && (*whose != "nobody's" || views[by].adopt));
                    }
                    _ => {}
                }
            }
        }
    }
    assert!(deletes > 0);
}

#[test]
fn a_delivery_is_tried_again_while_its_namespace_is_unknown() {
    for (has_namespace, step) in [
        (Some(true), Step::Write(0, Write::Create)),
        (Some(false), Step::Rest),
        (None, Step::Wait),
    ] {
        let mut clusters = Clusters {
            direction: Direction::FromProvider,
            source: Some(secret(&json!({}))),
            target: None,
            selections: vec![selection("a", Some(true))],
            has_namespace,
            ..deleted_source()
        };
        assert_eq!(clusters.drive()[0], step);
    }
}
