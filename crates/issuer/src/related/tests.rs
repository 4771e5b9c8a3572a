use std::collections::BTreeSet;
use std::sync::Arc;

use kbind_api::core::RelatedKind::Secrets;
use kbind_api::iam::released::{Access, MAX_NAMES};
use kbind_api::names::{annotation, manager};
use kbind_client::Object;
use serde_json::{Value, json};

use super::lookup::{Answer, Answers, Question};
use super::record::Record;
use super::rows::{Candidate, Namer};
use super::rule::{Opening, Rule};
use super::select::{Observed, Selection, select};
use super::{plan, rows};
use crate::exported::ExportedApi;
use kbind_client::owners::Owner;

const EARLY: &str = "2026-01-01T00:00:00Z";
const LATE: &str = "2026-01-02T00:00:00Z";

fn opening(direction: &str, selector: &Value) -> Opening {
    let rule = json!({"resource": "secrets", "direction": direction, "selector": selector, "types": ["listed"]});
    let api = ExportedApi {
        name: "dbs.x.io".into(),
        kind: "Db".into(),
        version: Some("v1".into()),
        has_status_subresource: true,
        ..ExportedApi::default()
    };
    Opening {
        grant: "g".into(),
        rules: vec![serde_json::from_value(rule).unwrap()],
        apis: vec![Arc::new(api)],
        claims: Vec::new(),
    }
}

fn reference(template: &str) -> Value {
    json!({"references": [{"api": "dbs.x.io", "name": template}]})
}

/// The Db `orders` is made at `LATE`. Its status names `orders-app`, as does its spec where a
/// reference reads that.
fn observe(opening: &Opening, secrets: &[Value]) -> Observed {
    let rules = Rule::all_of(std::slice::from_ref(opening));
    let name = json!({"secret": "orders-app"});
    let reads_spec = json!(opening.rules).to_string().contains(".spec.");
    let spec = json!({"secret": reads_spec.then_some("orders-app"), "user": "app"});
    let db = json!({"metadata": {"name": "orders", "creationTimestamp": LATE}, "spec": spec, "status": name});
    let resource = opening.apis[0].resource().unwrap();
    let namer = Namer::new(&Object::from_value(&db).unwrap(), &resource, &rules);
    let candidates = secrets.iter().map(|metadata| {
        let secret = Object::from_value(&json!({"metadata": metadata})).unwrap();
        let name = (Secrets, secret.name().to_owned());
        (name, Arc::new(Candidate::new(&secret, Secrets, &rules)))
    });
    Observed {
        grants: [("g".to_owned(), BTreeSet::new())].into(),
        candidates: candidates.collect(),
        namers: namer.into_iter().map(Arc::new).collect(),
        record: Record::default(),
        rules,
    }
}

/// Every Secret has this type. The Password `via-X` belongs to the Db X, and `loop` to itself.
fn settle(observed: &Observed, type_: &str) -> Selection {
    let mut answers = Answers::new();
    loop {
        let selection = select(observed, &answers);
        let Some(open) = selection
            .questions
            .iter()
            .find(|it| !answers.contains_key(it))
        else {
            return selection;
        };
        let answer = match open {
            Question::Type { .. } => Answer::Type(type_.to_owned()),
            Question::Owners(owner) if owner.name == "loop" => Answer::Owners(vec![owner.clone()]),
            Question::Owners(owner) => {
                let db = owner.name.strip_prefix("via-").map(|name| Owner {
                    kind: "Db".into(),
                    name: name.into(),
                    ..owner.clone()
                });
                Answer::Owners(db.into_iter().collect())
            }
        };
        answers.insert(open.clone(), answer);
    }
}

fn access(selection: &Selection, name: &str) -> Option<Access> {
    let name: rows::Name = (Secrets, name.to_owned());
    Some(selection.items.get("g")?.get(&name)?.access)
}

fn secret(created: &str, owner: Option<(&str, &str)>) -> Value {
    let owners = owner.map(
        |(kind, name)| json!([{"apiVersion": "x.io/v1", "kind": kind, "name": name, "uid": "u"}]),
    );
    json!({"name": "orders-app", "creationTimestamp": created, "ownerReferences": owners})
}

#[test]
fn a_reference_releases_only_what_was_made_for_its_object() {
    let (chosen, fixed, status) = ("{.spec.secret}", "{.metadata.name}-app", "{.status.secret}");
    for (template, created, owner, type_, is_released) in [
        (chosen, EARLY, Some(("Db", "orders")), "Opaque", true),
        (
            chosen,
            LATE,
            Some(("Db", "other")),
            "kubernetes.io/tls",
            false,
        ),
        (fixed, LATE, Some(("Db", "other")), "Opaque", false),
        (
            fixed,
            LATE,
            Some(("Certificate", "orders")),
            "Opaque",
            false,
        ),
        (
            fixed,
            LATE,
            Some(("Password", "via-orders")),
            "Opaque",
            true,
        ),
        (
            fixed,
            LATE,
            Some(("Password", "via-other")),
            "Opaque",
            false,
        ),
        (fixed, LATE, Some(("Password", "loop")), "Opaque", false),
        (fixed, EARLY, None, "Opaque", true),
        (status, EARLY, None, "Opaque", true),
        (
            "{.metadata.name}-{.spec.user}",
            EARLY,
            None,
            "Opaque",
            false,
        ),
        (chosen, LATE, None, "kubernetes.io/tls", true),
        (chosen, LATE, None, "listed", true),
        (chosen, LATE, None, "Opaque", false),
        (chosen, EARLY, None, "kubernetes.io/tls", false),
    ] {
        let opening = opening("FromProvider", &reference(template));
        let selection = settle(&observe(&opening, &[secret(created, owner)]), type_);
        let expected = if is_released {
            Access::Read
        } else {
            Access::Withheld
        };
        let case = format!("{template} {created} {owner:?} {type_}");
        assert_eq!(access(&selection, "orders-app"), Some(expected), "{case}");
    }
}

#[test]
fn a_release_outlives_a_restore_but_not_the_secret() {
    let opening = opening("FromProvider", &reference("{.spec.secret}"));
    let owned = secret(LATE, Some(("Db", "orders")));
    let mut record = settle(&observe(&opening, &[owned]), "Opaque").record;
    let mut restored = observe(&opening, &[secret(EARLY, None)]);
    let mut seen = BTreeSet::new();
    record.forget_deleted(&mut seen, [].iter());
    restored.record = Record::parse(record.text().as_deref());
    assert_eq!(
        access(&settle(&restored, "Opaque"), "orders-app"),
        Some(Access::Read)
    );
    assert_eq!(
        access(&settle(&restored, "other"), "orders-app"),
        Some(Access::Withheld)
    );
    record.forget_deleted(&mut seen, restored.candidates.keys());
    record.forget_deleted(&mut seen, [].iter());
    assert_eq!(record.text(), None);
}

#[test]
fn a_konnector_gets_a_selected_name_that_is_free_or_its_own() {
    let opening = opening(
        "FromConsumer",
        &json!({"names": ["free", "own", "taken", "forged"]}),
    );
    let marks = json!({annotation::RELATED_OWNER: "x"});
    let secrets = [
        json!({"name": "own", "annotations": marks, "managedFields": [{"manager": manager::RELATED}]}),
        json!({"name": "forged", "annotations": marks, "managedFields": [{"manager": "operator"}]}),
        json!({"name": "taken"}),
    ];
    let mut observed = observe(&opening, &secrets);
    let asked = ["free", "taken", "forged", "unselected"];
    observed.grants.insert(
        "g".into(),
        asked.map(|name| (Secrets, name.to_owned())).into(),
    );
    let selection = settle(&observed, "Opaque");
    assert_eq!(access(&selection, "own"), Some(Access::Write));
    assert_eq!(
        asked.map(|name| access(&selection, name)),
        [
            Some(Access::Create),
            Some(Access::Withheld),
            Some(Access::Withheld),
            None
        ]
    );
}

#[test]
fn no_rule_is_written_without_names_and_none_has_more_than_the_limit() {
    let opening = opening("FromProvider", &json!(null));
    let released = |count: usize| {
        let secrets: Vec<_> = (0..count)
            .map(|n| json!({"name": format!("s{n}")}))
            .collect();
        plan::released(&opening, &settle(&observe(&opening, &secrets), "Opaque"))
    };
    assert_eq!(plan::rules(&released(0).items), []);
    assert!(released(MAX_NAMES).complete);
    let too_many = released(MAX_NAMES + 1);
    assert!(!too_many.complete);
    let rules = plan::rules(&too_many.items);
    assert_eq!(rules[0].resource_names.as_ref().unwrap().len(), MAX_NAMES);
}

#[test]
fn a_name_that_a_status_repeats_from_the_spec_is_the_tenants_choice() {
    let opening = opening("FromProvider", &reference("{.status.secret}"));
    let (rules, resource) = (
        Rule::all_of(std::slice::from_ref(&opening)),
        opening.apis[0].resource().unwrap(),
    );
    let db = json!({"metadata": {"name": "db"}, "spec": {"tls": [{"name": "x"}]}, "status": {"secret": "x"}});
    let namer = Namer::new(&Object::from_value(&db).unwrap(), &resource, &rules);
    assert_eq!(namer.unwrap().names, [(0, "x".to_owned(), true)].into());
}
