//! The changes from one contract to another, each classed by what it does to the service's users.

mod change;
mod openapi;
pub mod sbom;
mod schema;

use std::collections::BTreeMap;

use kbind_api::contracts::plain;
use serde_json::Value;

pub use self::change::{Change, Class, Kind, pairs};
use crate::bundle::Bundle;

/// Where a bundle that exists to publish a policy has it, if its contract lists none.
pub const USUAL_POLICY: &str = "policy/schema.json";

const FIELDS: &str = "service.name service.version service.owner service.image service.chart \
    runtime.workload runtime.state.type runtime.state.persistence.scope runtime.state.persistence.durability \
    runtime.state.dataCriticality runtime.lifecycle.upgradeStrategy runtime.lifecycle.gracefulShutdownSeconds \
    runtime.health.interface runtime.health.path runtime.health.initialDelaySeconds \
    runtime.metrics.interface runtime.metrics.path";
/// The lists whose items are matched by name, with the fields that are compared.
const LISTS: [(&str, &[&str]); 4] = [
    ("interfaces", &["type", "port", "visibility", "contract"]),
    ("configurations", &["schema", "ref"]),
    ("policies", &["schema", "ref"]),
    ("dependencies", &["ref", "compatibility", "required"]),
];

/// A bundle with the document of its contract.
pub type Side<'a> = (&'a Bundle, &'a Value);

/// The contracts' own changes, with the worst first.
pub fn compare(old: Side, new: Side) -> Vec<Change> {
    let mut changes = Vec::new();
    let has_scaling = [old, new].iter().all(|side| side.1["scaling"].is_object());
    let scaling = if has_scaling {
        "scaling.replicas scaling.min scaling.max"
    } else {
        "scaling"
    };
    for path in FIELDS.split_whitespace().chain(scaling.split(' ')) {
        let [was, is] =
            [old, new].map(|side| path.split('.').fold(side.1, |value, key| &value[key]));
        changes.extend(of_field(path, was, is));
    }
    for (list, fields) in LISTS {
        let [were, are] = [old, new].map(|side| by_name(&side.1[list]));
        for (name, was, is) in pairs(&were, &are) {
            let (Some(was), Some(is)) = (was, is) else {
                let [was, is] = [was, is].map(|item| item.map_or(&Value::Null, |it| &it["name"]));
                changes.extend(of_field(list, was, is));
                continue;
            };
            for field in fields {
                let [was, is] = [was, is].map(|item| with_default(field, &item[field]));
                changes.extend(
                    of_field(&format!("{list}.{field}"), &was, &is).map(|it| it.of_item(name)),
                );
            }
            let file =
                |side: Side, item: &Value, field: &str| side.0.document(item[field].as_str()?).ok();
            let files = |field| file(old, was, field).zip(file(new, is, field));
            changes.extend(
                files("contract")
                    .iter()
                    .flat_map(|(was, is)| openapi::compare(was, is)),
            );
            changes.extend(
                files("schema")
                    .iter()
                    .flat_map(|(was, is)| schema::compare(was, is)),
            );
        }
    }
    if [old, new].iter().all(|side| side.1["policies"].is_null())
        && let (Ok(was), Ok(is)) = (old.0.document(USUAL_POLICY), new.0.document(USUAL_POLICY))
    {
        changes.extend(schema::compare(&was, &is));
    }
    changes.sort_by(|a, b| (b.classification, &a.path).cmp(&(a.classification, &b.path)));
    changes
}

/// Why the files of `side` cannot be read whose counterparts in `other` can. [`compare`] sees no
/// change in those.
pub fn unreadable(side: Side, other: Side) -> Vec<String> {
    let mut causes = Vec::new();
    for (list, field) in [
        ("interfaces", "contract"),
        ("configurations", "schema"),
        ("policies", "schema"),
    ] {
        let [ours, theirs] = [side, other].map(|side| by_name(&side.1[list]));
        for (_, ours, theirs) in pairs(&ours, &theirs) {
            let [ours, theirs] = [ours, theirs].map(|item| item?[field].as_str());
            if let (Some(ours), Some(theirs)) = (ours, theirs)
                && other.0.document(theirs).is_ok()
            {
                causes.extend(side.0.document(ours).err());
            }
        }
    }
    causes
}

fn by_name(list: &Value) -> BTreeMap<String, &Value> {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| (plain(&item["name"]), item)).collect()
}

/// Spelling out a default changes nothing.
fn with_default(field: &str, value: &Value) -> Value {
    match (field, value) {
        ("required", Value::Null) => false.into(),
        ("visibility", Value::Null) => "internal".into(),
        _ => value.clone(),
    }
}

fn of_field(path: &str, old: &Value, new: &Value) -> Option<Change> {
    let [old, new] = [old, new].map(|value| Some(value).filter(|it| !it.is_null()));
    let kind = Kind::of(old, new)?;
    Some(Change::new(path, path, kind, class(path, kind)).with_values(old, new))
}

fn class(path: &str, kind: Kind) -> Class {
    use Kind::{Added, Modified, Removed};
    match (kind, path) {
        (
            Modified,
            "service.name"
            | "interfaces.type"
            | "interfaces.port"
            | "runtime.workload"
            | "runtime.state.type"
            | "runtime.state.persistence.scope"
            | "runtime.state.persistence.durability",
        )
        | (
            Removed,
            "interfaces"
            | "interfaces.port"
            | "configurations"
            | "configurations.schema"
            | "configurations.ref"
            | "dependencies",
        ) => Class::Breaking,
        (_, "service.version" | "service.owner" | "service.image" | "service.chart")
        | (
            Modified,
            "runtime.lifecycle.gracefulShutdownSeconds"
            | "runtime.health.initialDelaySeconds"
            | "scaling.max",
        )
        | (
            Added,
            "interfaces"
            | "configurations"
            | "configurations.schema"
            | "configurations.ref"
            | "policies"
            | "policies.ref"
            | "dependencies"
            | "scaling"
            | "runtime.lifecycle.upgradeStrategy",
        ) => Class::NonBreaking,
        _ => Class::PotentialBreaking,
    }
}
