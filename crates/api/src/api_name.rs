//! Which names can be bound at all.

use crate::names::MAX_NAME;

/// Kubernetes' own groups under `k8s.io`. Others there, such as the Gateway API's, are CRDs.
const KUBERNETES: [&str; 21] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "custom.metrics",
    "discovery",
    "events",
    "external.metrics",
    "flowcontrol.apiserver",
    "imagepolicy",
    "internal.apiserver",
    "metrics",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

fn is_under(group: &str, domain: &str) -> bool {
    group
        .strip_suffix(domain)
        .is_some_and(|head| head.is_empty() || head.ends_with('.'))
}

/// Whether the API server itself, Kubernetes' or kcp's, serves this group.
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.')
        || is_under(group, "kcp.io")
        || group
            .strip_suffix(".k8s.io")
            .is_some_and(|head| KUBERNETES.contains(&head) || head == "storagemigration")
}

/// Whether a CRD of this group needs the annotation `api-approved.kubernetes.io`.
pub fn is_protected(group: &str) -> bool {
    is_under(group, "k8s.io") || is_under(group, "kubernetes.io")
}

/// Whether this could be one part of a domain name.
pub fn is_label(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || c == '-')
}

/// Why this name can never be bound.
pub fn why_invalid(name: &str) -> Option<String> {
    let group = name.split_once('.').map(|(_, group)| group);
    let why = match group.filter(|_| name.len() <= MAX_NAME && name.split('.').all(is_label)) {
        None => {
            "is not the name of a CRD; write <plural>.<group> in lower case, as in the Connection's status.exportedAPIs"
        }
        Some(group) if is_under(group, "kbind.io") => {
            "is one of kbind's own APIs, which are never bound"
        }
        Some(group) if is_built_in(group) => {
            "is not in a group that a CRD can have; write <plural>.<group>, as in the Connection's status.exportedAPIs"
        }
        Some(_) => return None,
    };
    let name = &name[..name.floor_char_boundary(MAX_NAME)];
    Some(format!("{name:?} {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_a_foreign_crd_can_have_are_valid() {
        for name in [
            "widgets.example.com",
            "httproutes.gateway.networking.k8s.io",
            "a.notkbind.io",
        ] {
            assert_eq!(why_invalid(name), None);
        }
        for name in [
            "",
            "widgets",
            "Widgets.example.com",
            "a..b.c",
            "a.b.c/../d",
            " a.b.c",
            "deployments.apps",
            "connections.core.kbind.io",
            "roles.rbac.authorization.k8s.io",
            "workspaces.tenancy.kcp.io",
        ] {
            assert!(why_invalid(name).is_some(), "{name}");
        }
    }
}
