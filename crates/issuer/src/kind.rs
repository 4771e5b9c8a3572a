//! The kinds that the issuer writes, and the name of an object of any of them.

use std::fmt;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::rbac::v1 as rbac;
use kbind_api::core::RelatedKind;
use kbind_api::{catalog, iam};
use kbind_client::Key;
use kube::api::ApiResource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespace,
    ServiceAccount,
    Secret,
    ConfigMap,
    ResourceQuota,
    LimitRange,
    NetworkPolicy,
    Role,
    RoleBinding,
    ClusterRole,
    ClusterRoleBinding,
    Grant,
    NamespaceClaim,
    Export,
    SchemaRevision,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        let erase = match self {
            Self::Namespace => ApiResource::erase::<core::Namespace>,
            Self::ServiceAccount => ApiResource::erase::<core::ServiceAccount>,
            Self::Secret => ApiResource::erase::<core::Secret>,
            Self::ConfigMap => ApiResource::erase::<core::ConfigMap>,
            Self::ResourceQuota => ApiResource::erase::<core::ResourceQuota>,
            Self::LimitRange => ApiResource::erase::<core::LimitRange>,
            Self::NetworkPolicy => ApiResource::erase::<NetworkPolicy>,
            Self::Role => ApiResource::erase::<rbac::Role>,
            Self::RoleBinding => ApiResource::erase::<rbac::RoleBinding>,
            Self::ClusterRole => ApiResource::erase::<rbac::ClusterRole>,
            Self::ClusterRoleBinding => ApiResource::erase::<rbac::ClusterRoleBinding>,
            Self::Grant => ApiResource::erase::<iam::Grant>,
            Self::NamespaceClaim => ApiResource::erase::<iam::NamespaceClaim>,
            Self::Export => ApiResource::erase::<catalog::Export>,
            Self::SchemaRevision => ApiResource::erase::<catalog::SchemaRevision>,
        };
        erase(&())
    }
}

impl From<RelatedKind> for Kind {
    fn from(kind: RelatedKind) -> Self {
        match kind {
            RelatedKind::Secrets => Self::Secret,
            RelatedKind::ConfigMaps => Self::ConfigMap,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Names one object among those of several kinds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Id {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let key = Key::new(namespace, name);
        Self { kind, key }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}
