//! What is kept of Secrets, of ConfigMaps and of the objects that name them. Tenants can make all of
//! them large.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kbind_api::carried::{ACCOUNT_NAME, OPENSHIFT_ACCOUNT};
use kbind_api::core::RelatedKind;
use kbind_api::iam::NamespaceClaim;
use kbind_api::iam::released::{is_name, requested};
use kbind_api::names::{annotation, manager};
use kbind_client::Object;
use kbind_client::owners::Owner;
use kube::ResourceExt;
use kube::api::ApiResource;
use kube::core::SelectorExt;
use serde_json::Value;

use super::rule::{Chooser, Rule};

/// The most names that one reference may give for one object, as in the konnector.
const MAX_PER_OBJECT: usize = 64;

/// A Secret or a ConfigMap of the namespace.
pub type Name = (RelatedKind, String);

/// The metadata of a Secret or a ConfigMap.
#[derive(Debug, Default, PartialEq)]
pub struct Candidate {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Option<Timestamp>,
    pub owners: Vec<Owner>,
    /// The positions of the rules whose filter selects it.
    pub filters: Vec<usize>,
    /// It holds the token of an account.
    pub is_token: bool,
    /// It has a konnector's mark, which an operator may also copy from a tenant's object.
    pub is_marked: bool,
    /// The API server has recorded a konnector among its writers.
    pub was_sent: bool,
}

impl Candidate {
    pub fn new(object: &Object, kind: RelatedKind, rules: &[Rule]) -> Self {
        let labels = object.labels.iter();
        let labels = labels
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        let selects = |rule: &Rule| {
            let mut filter = rule.filter.iter();
            rule.kind == kind
                && rule.admits(object.name())
                && filter.any(|(it, _)| it.matches(&labels))
        };
        let has = |key| object.annotations.get(key).is_some();
        let mut writers = object.managed_fields.iter();
        Self {
            name: object.name().to_owned(),
            uid: object.uid.to_string(),
            version: object.version.to_string(),
            created: object.created,
            owners: Owner::all_of(object),
            filters: (0..rules.len()).filter(|at| selects(&rules[*at])).collect(),
            is_token: kind == RelatedKind::Secrets && (has(ACCOUNT_NAME) || has(OPENSHIFT_ACCOUNT)),
            is_marked: has(annotation::RELATED_OWNER),
            was_sent: writers.any(|entry| &*entry.manager == manager::RELATED),
        }
    }
}

/// An object that names Secrets or ConfigMaps.
#[derive(Debug, PartialEq)]
pub struct Namer {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub created: Option<Timestamp>,
    /// Each name, with the position of its rule and whether the tenant chose all of it.
    pub names: BTreeSet<(usize, String, bool)>,
}

impl Namer {
    /// Gives `None` for an object that names nothing.
    pub fn new(object: &Object, resource: &ApiResource, rules: &[Rule]) -> Option<Self> {
        let (value, mut names) = (object.to_value(), BTreeSet::new());
        for (at, rule) in rules.iter().enumerate() {
            for reference in rule.references.iter().filter(|it| it.resource == *resource) {
                let given = reference.template.expand(&value).unwrap_or_default();
                let given = given.into_iter().filter(|name| is_name(name));
                let given = given.map(|name| {
                    let is_chosen = match reference.chooser {
                        Chooser::Export => false,
                        Chooser::Operator => {
                            object.name() == name || has_text(&value["spec"], &name)
                        }
                        Chooser::Tenant => true,
                    };
                    (at, name, is_chosen)
                });
                names.extend(given.take(MAX_PER_OBJECT));
            }
        }
        (!names.is_empty()).then(|| Self {
            group: resource.group.clone(),
            kind: resource.kind.clone(),
            name: object.name().to_owned(),
            created: object.created,
            names,
        })
    }
}

fn has_text(value: &Value, text: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has_text(item, text)),
        Value::Object(fields) => fields.values().any(|field| has_text(field, text)),
        _ => value == text,
    }
}

/// The names that a claim asks for.
pub fn requests(claim: &NamespaceClaim) -> Vec<Name> {
    let marks = claim.annotations().iter();
    let asked = marks.filter_map(|(key, value)| requested(key, value));
    asked.map(|(kind, name)| (kind, name.to_owned())).collect()
}
