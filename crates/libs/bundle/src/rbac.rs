//! The roles that one binding needs: for the konnector, for the tunnel agent, and for the people who
//! use its APIs.

use std::collections::BTreeSet;

use kbind_api::api_name::why_invalid;
use kbind_api::core::{BindingSpec, Direction};
use kbind_api::names::{BUNDLE_ROLES, label};
use kbind_api::tunnel::AGENT;
use serde_json::{Value, json};

pub const GROUP: &str = "rbac.authorization.k8s.io";
pub const KINDS: [&str; 4] = ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"];
const READ: &[&str] = &["get", "list", "watch"];
/// A recovery creates again what this cluster has lost.
const RESTORE: &[&str] = &["get", "list", "watch", "create"];
const SYNC: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
const EDIT: &[&str] = &[
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];

/// Who may use the APIs of a Binding.
#[derive(Clone, Debug, Default)]
pub struct People {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

pub struct Roles<'a> {
    /// The binding's name.
    pub name: &'a str,
    /// The namespace of a Binding. A ClusterBinding has none.
    pub namespace: Option<&'a str>,
    pub spec: &'a BindingSpec,
    pub konnector_namespace: &'a str,
    pub people: &'a People,
}

/// The names of all roles that the binding of this name can have. Their bindings are named alike.
pub fn names(binding: &str) -> [String; 4] {
    ["", ":edit", ":view", ":tunnel"].map(|suffix| format!("{BUNDLE_ROLES}{binding}{suffix}"))
}

impl Roles<'_> {
    /// A name that no foreign CRD can have, such as a wildcard or a built-in API, gets no rule.
    pub fn objects(&self) -> Vec<Value> {
        let [own, edit, view, tunnel] = names(self.name);
        let account = |name: &str| json!({"kind": "ServiceAccount", "namespace": self.konnector_namespace, "name": name});
        let rules = [
            self.api_rules("", SYNC),
            self.api_rules("/status", &["patch"]),
            self.related_rules(),
        ];
        let mut objects = vec![
            self.role(&own, "konnector", &rules.concat()),
            self.binding(&own, "konnector", &[account("kbind-konnector")]),
        ];
        // The agent reads the objects, so that only they decide which Services appear.
        if !self.spec.services.is_empty() {
            objects.push(self.role(&tunnel, "tunnel", &self.api_rules("", &["list", "watch"])));
            objects.push(self.binding(&tunnel, "tunnel", &[account(AGENT)]));
        }
        if self.namespace.is_none() {
            for (name, verbs, roles) in [
                (&edit, EDIT, &["admin", "edit"][..]),
                (&view, READ, &["view"]),
            ] {
                let mut role = self.role(name, "users", &self.api_rules("", verbs));
                for built_in in roles {
                    role["metadata"]["labels"][format!("{GROUP}/aggregate-to-{built_in}")] =
                        "true".into();
                }
                objects.push(role);
            }
            return objects;
        }
        let subjects = [("User", &self.people.users), ("Group", &self.people.groups)];
        let subjects = subjects.into_iter().flat_map(|(kind, names)| {
            names
                .iter()
                .map(move |name| json!({"apiGroup": GROUP, "kind": kind, "name": name}))
        });
        let subjects: Vec<_> = subjects.collect();
        if !subjects.is_empty() {
            objects.push(self.role(&edit, "users", &self.api_rules("", EDIT)));
            objects.push(self.binding(&edit, "users", &subjects));
        }
        objects
    }

    fn api_rules(&self, subresource: &str, verbs: &[&str]) -> Vec<Value> {
        let apis = self
            .spec
            .apis
            .iter()
            .filter(|api| why_invalid(&api.name).is_none());
        let apis = apis.filter_map(|api| api.name.split_once('.'));
        apis.map(|(plural, group)| rule(group, &format!("{plural}{subresource}"), verbs))
            .collect()
    }

    fn related_rules(&self) -> Vec<Value> {
        let rules = self.spec.related_resources.iter();
        let rules: BTreeSet<_> = rules.map(|it| (it.resource, it.direction)).collect();
        let rules = rules.into_iter().map(|(kind, direction)| match direction {
            Direction::FromProvider => rule("", kind.plural(), SYNC),
            Direction::FromConsumer => rule("", kind.plural(), RESTORE),
        });
        rules.collect()
    }

    fn kind(&self, kind: &str) -> String {
        format!("{}{kind}", self.namespace.map_or("Cluster", |_| ""))
    }

    fn object(&self, kind: &str, name: &str, holder: &str) -> Value {
        let mut metadata = json!({"name": name, "labels": {label::ROLE_FOR: holder}});
        if let Some(namespace) = self.namespace {
            metadata["namespace"] = namespace.into();
        }
        json!({"apiVersion": format!("{GROUP}/v1"), "kind": self.kind(kind), "metadata": metadata})
    }

    fn role(&self, name: &str, holder: &str, rules: &[Value]) -> Value {
        let mut role = self.object("Role", name, holder);
        role["rules"] = rules.into();
        role
    }

    fn binding(&self, name: &str, holder: &str, subjects: &[Value]) -> Value {
        let mut binding = self.object("RoleBinding", name, holder);
        binding["roleRef"] = json!({"apiGroup": GROUP, "kind": self.kind("Role"), "name": name});
        binding["subjects"] = subjects.into();
        binding
    }
}

fn rule(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
}
