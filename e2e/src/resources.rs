//! The names that [`Cluster::object`](crate::Cluster::object) takes for common resources.

pub const CLAIMS: &str = "namespaceclaims.iam.kbind.io";
pub const CLUSTER_ROLES: &str = "clusterroles.rbac.authorization.k8s.io";
pub const CLUSTER_ROLE_BINDINGS: &str = "clusterrolebindings.rbac.authorization.k8s.io";
pub const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub const EXPORTS: &str = "exports.catalog.kbind.io";
pub const GRANTS: &str = "grants.iam.kbind.io";
pub const ROLES: &str = "roles.rbac.authorization.k8s.io";
pub const ROLE_BINDINGS: &str = "rolebindings.rbac.authorization.k8s.io";
