//! What counts as a change, and which changes break.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_schema::{Definition, compare, hash};
use serde_json::{Value, json};

fn manifest(spec: &Value) -> Value {
    json!({"metadata": {}, "spec": {
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {
            "type": "object", "properties": {"spec": spec}
        }}}]
    }})
}

fn crd(manifest: &Value) -> CustomResourceDefinition {
    serde_json::from_value(manifest.clone()).expect("a CRD")
}

fn words(old: &Value, new: &Value) -> Vec<String> {
    let mark = |breaking| if breaking { "!" } else { "" };
    compare(&crd(old), &crd(new))
        .iter()
        .map(|change| format!("{}{change}", mark(change.breaking)))
        .collect()
}

#[test]
fn tightening_breaks_and_loosening_does_not() {
    let loose_then_tight = [
        (json!({}), json!({"maxLength": 5})),
        (json!({"maximum": 9}), json!({"maximum": 5})),
        (json!({}), json!({"minimum": 0})),
        (json!({"minItems": 1}), json!({"minItems": 2})),
        (json!({}), json!({"pattern": "^a"})),
        (json!({}), json!({"format": "date-time"})),
        (json!({"format": "int64"}), json!({"format": "int32"})),
        (json!({}), json!({"enum": ["a"]})),
        (json!({"enum": ["a", "b"]}), json!({"enum": ["a"]})),
        (json!({"nullable": true}), json!({})),
        (
            json!({"x-kubernetes-preserve-unknown-fields": true}),
            json!({}),
        ),
        (
            json!({}),
            json!({"x-kubernetes-validations": [{"rule": "self == oldSelf"}]}),
        ),
        (json!({}), json!({"oneOf": [{"required": ["a"]}]})),
        (json!({"properties": {"a": {}}}), json!({})),
        (
            json!({"properties": {"a": {}}}),
            json!({"properties": {"a": {}}, "required": ["a"]}),
        ),
        (json!({"items": {}}), json!({"items": {"maxLength": 1}})),
        (
            json!({"additionalProperties": {}}),
            json!({"additionalProperties": {"maxLength": 1}}),
        ),
        (
            json!({"additionalProperties": {"type": "string"}}),
            json!({}),
        ),
    ];
    for (loose, tight) in loose_then_tight {
        let (old, new) = (crd(&manifest(&loose)), crd(&manifest(&tight)));
        let verdicts = |a, b| {
            compare(a, b)
                .iter()
                .map(|change| change.breaking)
                .collect::<Vec<_>>()
        };
        assert_eq!(verdicts(&old, &new), [true], "{loose} to {tight}");
        assert_eq!(verdicts(&new, &old), [false], "{tight} to {loose}");
        assert_ne!(hash(&old), hash(&new));
    }
}

#[test]
fn each_change_names_its_place_and_breaking_ones_come_first() {
    let old = manifest(&json!({"properties": {
        "size": {"type": "string", "maxLength": 3},
        "tier": {"default": false},
        "users": {"items": {"properties": {"description": {}}}},
    }}));
    let new = manifest(&json!({"required": ["region", "zone"], "properties": {
        "backup\u{1b}": {},
        "region": {},
        "size": {"type": "integer"},
        "tier": {"default": true},
        "users": {"items": {}},
        "zone": {"default": "a"},
    }}));
    assert_eq!(
        words(&old, &new),
        [
            "!v1 .spec.region: required field added",
            "!v1 .spec.size: type changed from string to integer",
            "!v1 .spec.tier: default changed from false to true",
            "!v1 .spec.users[].description: field removed",
            "v1 .spec.backup\u{fffd}: field added",
            "v1 .spec.zone: field added",
        ]
    );
}

#[test]
fn versions_names_scope_and_subresources_are_compared() {
    let old = manifest(&json!({}));
    let edited = |pointer: &str, key: &str, value: Value| {
        let mut new = old.clone();
        new.pointer_mut(pointer).unwrap()[key] = value;
        words(&old, &new)
    };
    assert_eq!(
        edited("/spec", "scope", json!("Cluster")),
        ["!scope changed from Namespaced to Cluster"]
    );
    assert_eq!(
        edited("/spec/names", "shortNames", json!(["w"])),
        [r#"shortNames changed from [] to ["w"]"#]
    );
    assert_eq!(
        edited("/spec/versions/0", "name", json!("v2")),
        ["!v1: version removed", "v2: version added"]
    );
    assert_eq!(
        edited("/spec/versions/0", "served", json!(false)),
        ["!v1: version removed"]
    );
    assert_eq!(
        edited("/spec/versions/0", "subresources", json!({"status": {}})),
        ["!v1: status subresource added"]
    );
}

#[test]
fn the_spelling_of_a_crd_does_not_change_its_hash() {
    let plain = manifest(&json!({"required": ["a", "b"], "default": {"n": 1}}));
    let mut stored = manifest(&json!({
        "required": ["b", "a"], "default": {"n": 1.0}, "nullable": false, "description": "", "properties": {}
    }));
    stored["metadata"]["name"] = json!("widgets.example.com");
    stored["spec"]["conversion"] = json!({"strategy": "None"});
    stored["spec"]["names"]["listKind"] = json!("WidgetList");
    stored["spec"]["names"]["singular"] = json!("widget");
    stored["spec"]["versions"][0]["subresources"] = json!({});
    assert_eq!(hash(&crd(&plain)), hash(&crd(&stored)));
}

/// Clusters store hashes, in `acceptedSchemas` among other places.
#[test]
fn the_hashed_form_is_fixed() {
    let form = concat!(
        r#"{"group":"example.com","names":{"categories":[],"kind":"Widget","listKind":"WidgetList","#,
        r#""plural":"widgets","shortNames":[],"singular":"widget"},"scope":"Namespaced","versions":{"v1":"#,
        r#"{"schema":{"properties":{"spec":{"maximum":3}},"type":"object"},"subresources":{}}}}"#,
    );
    let crd = crd(&manifest(&json!({"maximum": 3})));
    assert_eq!(
        serde_json::from_str::<Definition>(form).unwrap(),
        Definition::of(&crd)
    );
    assert_eq!(hash(&crd), kbind_api::names::digest(form, 16));
}

#[test]
fn new_words_change_the_hash_but_are_no_change() {
    let worded = |text| {
        manifest(
            &json!({"description": text, "x-kubernetes-validations": [{"rule": "true", "message": text}]}),
        )
    };
    assert_ne!(hash(&crd(&worded("old"))), hash(&crd(&worded("new"))));
    assert_eq!(words(&worded("old"), &worded("new")), [""; 0]);
}
