//! What may be carried from an object to its copy, or to something that is made from it.

/// OpenShift fills a Secret that has this annotation with a token of the account that it names.
pub const OPENSHIFT_ACCOUNT: &str = "openshift.io/internal-registry-auth-token.service-account";
/// The same for Kubernetes' own token Secrets, and for OpenShift's before 4.16.
pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";

/// Keys by which a deployment tool knows its own objects. On any other object they would have that
/// tool prune it.
const TRACKING: [&str; 9] = [
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "helm.sh/",
    "kapp.k14s.io/",
    "applyset.kubernetes.io/",
    "velero.io/backup-name",
    "velero.io/restore-name",
];

/// Whether a label or an annotation speaks to kbind. In the other cluster it would speak to that one's.
pub fn is_kbind_key(key: &str) -> bool {
    key.split_once('/')
        .is_some_and(|(domain, _)| domain == "kbind.io" || domain.ends_with(".kbind.io"))
}

/// Whether a label or an annotation is kbind's own, or a deployment tool's.
pub fn is_tool_metadata(key: &str, value: &str) -> bool {
    is_kbind_key(key)
        // Argo CD's tracking label.
        || key == "app.kubernetes.io/instance"
        || (key, value) == ("app.kubernetes.io/managed-by", "Helm")
        || TRACKING.iter().any(|prefix| key.starts_with(prefix))
}
