//! What a set of terms may open, and the roles that open it. Exports and Grants are judged alike.

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject,
};
use kbind_api::catalog::Isolation;
use kbind_api::conditions::Reason;
use kbind_api::core::RelatedKind;
use kbind_api::iam::{Reach, Scope, Terms};
use kbind_api::names::label;
use kbind_controller::Problem;
use kube::api::ObjectMeta;

use crate::exported::{self, ExportedApis};
use crate::kind::{Id, Kind};
use crate::manifest::Manifest;
use crate::settings::Policy;

/// How the names of a Grant's cluster roles begin. A Grant's own name has no colon.
pub const GRANT_ROLES: &str = "kbind:grant:";
/// The issuer's rights in home namespaces.
pub const ISSUER_AT_HOME: &str = "kbind:issuer:home";
/// The issuer's rights in tenant namespaces.
pub const ISSUER_IN_TENANT: &str = "kbind:issuer:tenant";
/// The gateway's rights: cluster-wide on exported APIs, and in each home namespace on its tokens.
pub const GATEWAY: &str = "kbind:gateway";
/// The tunnel server's rights in the tenant namespaces that need it.
pub const TUNNEL: &str = "kbind:tunnel";
/// Its right to follow owners there. The chart writes this role.
pub const TUNNEL_OWNERS: &str = "kbind:tunnel:owners";

pub const READ: &[&str] = &["get", "list", "watch"];
pub const WRITE: &[&str] = &[
    "get", "list", "watch", "create", "update", "patch", "delete",
];

/// The ClusterRole that is bound cluster-wide, and the name of that binding.
pub fn cluster_role(grant: &str) -> String {
    format!("{GRANT_ROLES}{grant}")
}

/// The ClusterRole that is bound in tenant namespaces, and the name of those bindings.
pub fn tenant_role(grant: &str) -> String {
    format!("{GRANT_ROLES}{grant}:tenant")
}

/// The Role that names a Grant's Secrets and ConfigMaps in a tenant namespace, and its binding.
pub fn related_role(grant: &str) -> String {
    format!("{GRANT_ROLES}{grant}:related")
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(strings(&[group])),
        resources: Some(strings(resources)),
        verbs: strings(verbs),
        ..PolicyRule::default()
    }
}

/// A rule for these objects of a core resource. There is none for no names, as it would open all.
pub fn named_rule(resource: &str, verbs: &[&str], names: Vec<String>) -> Option<PolicyRule> {
    (!names.is_empty()).then(|| PolicyRule {
        resource_names: Some(names),
        ..rule("", &[resource], verbs)
    })
}

pub fn api_rule(api: &str, verbs: &[&str]) -> PolicyRule {
    let (plural, group) = exported::split(api);
    rule(group, &[plural], verbs)
}

/// A Role, or a ClusterRole where `namespace` is empty.
pub fn role(namespace: &str, name: &str, rules: &[PolicyRule]) -> Manifest {
    let (id, rules) = (|kind| Id::new(kind, namespace, name), Some(rules.to_vec()));
    if namespace.is_empty() {
        Manifest::new(
            id(Kind::ClusterRole),
            &ClusterRole {
                rules,
                ..ClusterRole::default()
            },
        )
    } else {
        Manifest::new(
            id(Kind::Role),
            &Role {
                rules,
                ..Role::default()
            },
        )
    }
}

/// A binding named like its role, for an account given as namespace and name. It is a
/// ClusterRoleBinding where `namespace` is empty.
pub fn binding(namespace: &str, role_kind: Kind, role: &str, account: (&str, &str)) -> Manifest {
    let (id, metadata) = (|kind| Id::new(kind, namespace, role), ObjectMeta::default());
    let role_ref = RoleRef {
        api_group: role_kind.resource().group,
        kind: role_kind.to_string(),
        name: role.to_owned(),
    };
    let subjects = Some(vec![Subject {
        kind: Kind::ServiceAccount.to_string(),
        namespace: Some(account.0.to_owned()),
        name: account.1.to_owned(),
        api_group: None,
    }]);
    if namespace.is_empty() {
        let binding = ClusterRoleBinding {
            metadata,
            role_ref,
            subjects,
        };
        Manifest::new(id(Kind::ClusterRoleBinding), &binding)
    } else {
        let binding = RoleBinding {
            metadata,
            role_ref,
            subjects,
        };
        Manifest::new(id(Kind::RoleBinding), &binding)
    }
}

/// Where a Grant's APIs are used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    TenantNamespaces,
    Home,
    Everywhere,
}

impl Place {
    pub fn of(isolation: Isolation, scope: Scope) -> Self {
        match (isolation, scope) {
            (Isolation::Tenant, _) => Self::TenantNamespaces,
            (Isolation::Shared, Scope::Namespace) => Self::Home,
            (Isolation::Shared, Scope::Cluster) => Self::Everywhere,
        }
    }
}

/// The part of some terms that can be given, and why the rest cannot.
#[derive(Debug)]
pub struct Rights {
    pub apis: Vec<String>,
    /// What may be done with the objects of those.
    verbs: Vec<&'static str>,
    pub secrets: Reach,
    config_maps: Reach,
    pub problems: Vec<Problem>,
}

impl Rights {
    pub fn assess(terms: &Terms, place: Place, exported: &ExportedApis, policy: &Policy) -> Self {
        let mut rights = Self {
            apis: Vec::new(),
            verbs: WRITE.to_vec(),
            secrets: terms.reach(RelatedKind::Secrets),
            config_maps: terms.reach(RelatedKind::ConfigMaps),
            problems: Vec::new(),
        };
        for api in &terms.apis {
            match check_api(&api.name, place, exported) {
                Ok(()) => rights.apis.push(api.name.clone()),
                // It is still exported, so nobody loses it.
                Err(problem) if problem.reason == Reason::SchemaRefused => {
                    rights.apis.push(api.name.clone());
                    rights.problems.push(problem);
                }
                Err(problem) => rights.problems.push(problem),
            }
        }
        rights.apis.sort();
        rights.apis.dedup();
        if let Err(problem) = check_secrets(rights.secrets, place, policy) {
            rights.secrets = Reach::None;
            rights.problems.push(problem);
        }
        let is_isolated = place == Place::TenantNamespaces;
        if is_isolated && terms.retention.is_some() {
            rights.forbid("delete");
        }
        if !is_isolated {
            rights.config_maps = Terms {
                endpoints: Vec::new(),
                ..terms.clone()
            }
            .reach(RelatedKind::ConfigMaps);
        }
        if is_isolated && terms.needs_tunnel() && policy.tunnel_service_account.is_none() {
            let message =
                "services and logs need the tunnel: set tunnel.enabled in the provider's chart";
            let problem = Problem::new(Reason::TunnelUnavailable, message);
            rights.problems.push(problem);
        }
        let errors = terms.validate(is_isolated).into_iter();
        let errors = errors.map(|(reason, message)| Problem::new(reason, message));
        rights.problems.extend(errors);
        rights
    }

    pub fn forbid(&mut self, verb: &str) {
        self.verbs.retain(|allowed| *allowed != verb);
    }

    /// The first problem's reason, with every problem's words.
    pub fn problem(&self) -> Option<Problem> {
        let messages: Vec<_> = self
            .problems
            .iter()
            .map(|problem| problem.message.as_str())
            .collect();
        Some(Problem::new(
            self.problems.first()?.reason,
            messages.join(". Also, "),
        ))
    }

    /// The rules for wherever the APIs are used. No subresource is named, so `status` stays closed.
    pub fn rules(&self, place: Place) -> Vec<PolicyRule> {
        let mut rules: Vec<_> = self
            .apis
            .iter()
            .map(|api| api_rule(api, &self.verbs))
            .collect();
        // Cluster-wide, Events would tell of everything that runs here.
        if place != Place::Everywhere {
            rules.push(PolicyRule {
                api_groups: Some(strings(&["", "events.k8s.io"])),
                ..rule("", &["events"], READ)
            });
        }
        // There, each Secret and ConfigMap is opened by its name.
        if place == Place::TenantNamespaces {
            return rules;
        }
        for (resource, reach) in [("secrets", self.secrets), ("configmaps", self.config_maps)] {
            match reach {
                Reach::None => {}
                Reach::Read => rules.push(rule("", &[resource], READ)),
                Reach::Write => rules.push(rule("", &[resource], WRITE)),
            }
        }
        rules
    }
}

fn check_api(name: &str, place: Place, exported: &ExportedApis) -> Result<(), Problem> {
    let (reason, message) = match exported.get(name) {
        _ if exported::is_ours(name) => (
            Reason::InvalidSpec,
            format!("{name} is part of kbind and is never granted"),
        ),
        None => (
            Reason::APINotExported,
            format!(
                "{name} is not exported: install its CRD and label it {}=true",
                label::EXPORTED
            ),
        ),
        Some(api) if api.is_unreadable => (
            Reason::SchemaRefused,
            format!("the CRD {name} cannot be read; its schema may nest too deeply"),
        ),
        Some(api) if !api.established => (
            Reason::Pending,
            format!("the CRD {name} is not established"),
        ),
        Some(api) if api.version.is_none() => (
            Reason::APINotExported,
            format!("the CRD {name} serves no version"),
        ),
        Some(api) if api.namespaced || place == Place::Everywhere => return Ok(()),
        Some(_) => (
            Reason::IsolationUnsupported,
            format!(
                "{name} is cluster-scoped, so no namespace can fence it: it needs isolation: Shared and --issuer-scope=Cluster"
            ),
        ),
    };
    Err(Problem::new(reason, message))
}

fn check_secrets(reach: Reach, place: Place, policy: &Policy) -> Result<(), Problem> {
    let message = match place {
        _ if reach == Reach::None => return Ok(()),
        Place::Home => {
            "a rule for Secrets would open the tokens in the home namespace: use isolation: Tenant"
        }
        Place::Everywhere if !policy.allow_cluster_wide_secrets => {
            "under Shared isolation a rule for Secrets opens every Secret of the cluster: \
             use isolation: Tenant, or start the issuer with --allow-cluster-wide-secrets"
        }
        Place::Everywhere | Place::TenantNamespaces => return Ok(()),
    };
    Err(Problem::new(Reason::SecretsRefused, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_without_rules_has_the_applied_hash_of_earlier_releases() {
        assert_eq!(role("", GATEWAY, &[]).hash(), "defe650c00193c69");
    }
}
