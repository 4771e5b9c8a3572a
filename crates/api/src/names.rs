//! Every label, annotation, finalizer and derived name on the wire.
//!
//! All of these are stored in users' clusters: a change here needs a migration.

use sha2::{Digest, Sha256};

/// The namespace of our services, unless `--namespace` says otherwise.
pub const DEFAULT_NAMESPACE: &str = "kbind";

/// Labels.
pub mod label {
    /// `true` on a provider CRD that consumers may bind.
    pub const EXPORTED: &str = "core.kbind.io/exported";
    /// `true` on all that the konnector writes, and on the issuer's namespaces.
    pub const MANAGED: &str = "core.kbind.io/managed";
    /// On a bundle's roles and their bindings: `konnector`, `tunnel` or `users`, for whom they are.
    pub const ROLE_FOR: &str = "core.kbind.io/role-for";
    /// On a copy whose object was deleted under `retention`: when, in milliseconds since 1970.
    pub const DELETED: &str = "core.kbind.io/deleted";
    /// On a Grant and on its tenant's namespaces: the name of their owner, for cost tools.
    pub const OWNER: &str = "iam.kbind.io/owner";
    /// The same for their consumer ID.
    pub const CONSUMER_ID: &str = "iam.kbind.io/consumer-id";
    /// The tenant's hash, on all that the issuer keeps for it.
    pub const IDENTITY: &str = "iam.kbind.io/identity";
    /// The Grant that an account, role or token belongs to.
    pub const GRANT: &str = "iam.kbind.io/grant";
    /// On a tenant namespace: the consumer namespace that it stands for.
    pub const CONSUMER_NAMESPACE: &str = "iam.kbind.io/consumer-namespace";
    /// On a tenant namespace that is kept though nothing uses it.
    pub const RETAINED: &str = "iam.kbind.io/retained";
    /// `true` on a ConfigMap that holds an object's outside address; `reserved` while it has none.
    pub const ENDPOINT: &str = "iam.kbind.io/endpoint";
    /// `true` on the Services and EndpointSlices that the tunnel agent writes.
    pub const TUNNEL: &str = "core.kbind.io/tunnel";
}

/// Annotations.
pub mod annotation {
    /// The consumer ID, on a copy and on the Lease.
    pub const CONSUMER: &str = "core.kbind.io/consumer-cluster-uid";
    /// On a copy: the UID of its consumer object.
    pub const OBJECT_UID: &str = "core.kbind.io/consumer-object-uid";
    /// On a copy: a hash of the content last sent.
    pub const CONTENT_HASH: &str = "core.kbind.io/content-hash";
    /// On a copy: a short hash of the path of each field last sent.
    pub const SENT_FIELDS: &str = "core.kbind.io/sent-fields";
    /// On a copy: the `kbind.io` labels and annotations that users gave its consumer object.
    pub const SOURCE_METADATA: &str = "core.kbind.io/source-metadata";
    /// On a binding: an `Orphan` object went before its copy could record that.
    pub const UNSENT_ORPHANS: &str = "core.kbind.io/unsent-orphans";
    /// On a copy: the namespace of its consumer object, where the two differ.
    pub const SOURCE_NAMESPACE: &str = "core.kbind.io/source-namespace";
    /// On a related copy: the UID of a binding that wants it.
    pub const RELATED_BINDING: &str = "core.kbind.io/related-binding";
    /// On a related copy: that binding's name, which unlike its UID outlives a restore.
    pub const RELATED_BINDING_NAME: &str = "core.kbind.io/related-binding-name";
    /// On a related copy: the object whose status names it.
    pub const NAMED_BY: &str = "core.kbind.io/named-by";
    /// On a related copy: a restore of etcd has taken its source away.
    pub const SOURCE_UNDONE: &str = "core.kbind.io/source-undone";
    /// On a related copy: the provider and consumer ID that it belongs to.
    pub const RELATED_OWNER: &str = "core.kbind.io/related-owner";
    /// The Connection behind a pulled CRD, a Lease or a NamespaceClaim.
    pub const CONNECTION: &str = "core.kbind.io/connection";
    /// On a pulled CRD: its `crdHash`. A CRD without it is not ours.
    pub const SCHEMA_HASH: &str = "core.kbind.io/schema-hash";
    /// On the Lease: a JSON object from API name to the `crdHash` in use.
    pub const SCHEMAS: &str = "core.kbind.io/schemas";
    /// On the Lease, while a binding of its Connection is refused or none is Ready: the reason of one.
    pub const NOT_SYNCING: &str = "core.kbind.io/not-syncing";
    /// On a Grant: who asked for the approval, until its tenant next binds.
    pub const REQUESTED_BY: &str = "iam.kbind.io/requested-by";
    /// `true` on the Lease of a konnector whose gateway gives it no new token.
    pub const TOKEN_OVERDUE: &str = "core.kbind.io/token-overdue";
    /// `true` on the Lease of a konnector that reads Secrets and ConfigMaps by name.
    pub const READS_BY_NAME: &str = "core.kbind.io/reads-by-name";
    /// On a kubeconfig Secret that the konnector renews: where and when it got the token, as JSON.
    pub const TOKEN: &str = "core.kbind.io/token";
    /// On a consumer object: the reason for its conflict.
    pub const CONFLICT: &str = "core.kbind.io/conflict";
    /// `Orphan` on a consumer object keeps its copy when it is deleted.
    pub const DELETION_POLICY: &str = "core.kbind.io/deletion-policy";
    /// On a consumer object: where its copy lives.
    pub const ORIGIN: &str = "core.kbind.io/origin";
    /// One-shot, on a Connection: the UID of the cluster to take the consumer ID from.
    pub const TAKE_OVER: &str = "core.kbind.io/take-over";
    /// On a Lease that was taken over, until its copies are taken back: the earlier holder.
    pub const TAKEN_FROM: &str = "core.kbind.io/taken-from";
    /// On the Lease, and on its record at the consumer: which process made the last renewal, as JSON.
    pub const RENEWAL: &str = "core.kbind.io/renewal";
    /// On that record: another cluster with the same identity holds the Lease.
    pub const FENCED: &str = "core.kbind.io/fenced";
    /// One-shot, on a binding: `Restore` or `Delete` its stranded copies, or `Undelete` objects.
    pub const STRANDED: &str = "core.kbind.io/stranded";
    /// On what the tunnel agent writes: the binding that wants it, as `[<namespace>/]<name>`.
    pub const TUNNEL_BINDING: &str = "core.kbind.io/tunnel-binding";
    /// On the same: a hash of the content last applied.
    pub const TUNNEL_HASH: &str = "core.kbind.io/tunnel-hash";
    /// On a Grant: the hash of its unspent pickup token.
    pub const PICKUP_SHA256: &str = "iam.kbind.io/pickup-sha256";
    /// On a Grant: when its pickup token expires.
    pub const PICKUP_EXPIRY: &str = "iam.kbind.io/pickup-expiry";
    /// On a Grant: the subject who asked for its pickup token.
    pub const PICKUP_BY: &str = "iam.kbind.io/pickup-by";
    /// On a Grant: the consumer namespace that its last bundle from the gateway was limited to.
    pub const BOUND_NAMESPACE: &str = "iam.kbind.io/bound-namespace";
    /// On a team's Grant: a JSON object from each subject to the number of the token they fetched.
    pub const FETCHED_BY: &str = "iam.kbind.io/fetched-by";
    /// On a Grant: the hashes of the codes that enrol a key, as JSON.
    pub const CODES: &str = "iam.kbind.io/codes";
    /// On the Secret that a key's tokens are bound to: that public key.
    pub const PUBLIC_KEY: &str = "iam.kbind.io/public-key";
    /// On that Secret: when the last accepted assertion was made.
    pub const LAST_ASSERTION: &str = "iam.kbind.io/last-assertion";
    /// On a Grant: since when no heartbeat has been seen.
    pub const STALE_SINCE: &str = "iam.kbind.io/stale-since";
    /// On the issuer's namespaces: the subject of their tenant.
    pub const SUBJECT: &str = "iam.kbind.io/subject";
    /// On the issuer's namespaces: the subject that their tenant was transferred to.
    pub const OWNER: &str = "iam.kbind.io/owner-subject";
    /// On a tenant namespace: when the copies of deleted objects go, as JSON.
    pub const EXPIRIES: &str = "iam.kbind.io/expiries";
    /// On a Grant: the deletions that are to end now, with commas between.
    pub const PRUNE: &str = "iam.kbind.io/prune";
    /// On a Grant's ServiceAccount: what its clusters are told, as JSON.
    pub const NOTICE: &str = "iam.kbind.io/notice";
    /// On the issuer's namespaces: the consumer ID of their tenant, if it has one.
    pub const TENANT_CONSUMER: &str = "iam.kbind.io/consumer-id";
    /// On a tenant namespace: every API ever granted there, with commas between.
    pub const GRANTED_APIS: &str = "iam.kbind.io/apis";
    /// On a tenant namespace: hashes of the Secrets and ConfigMaps that have been released there.
    pub const RELEASED: &str = "iam.kbind.io/released";
    /// On a retained namespace: since when.
    pub const RETAINED_SINCE: &str = "iam.kbind.io/retained-since";
    /// On a replaced token's Secret: when it is deleted.
    pub const TOKEN_EXPIRY: &str = "iam.kbind.io/token-expiry";
    /// On a token's Secret: `Accepted` or `Rejected`, once the API server has been asked.
    pub const TOKEN_REVIEW: &str = "iam.kbind.io/token-review";
    /// On a Grant, for after a restore: `Tenant`, `Shared/Cluster` or `Shared/Namespace`.
    pub const ISSUED_AS: &str = "iam.kbind.io/issued-as";
    /// On a tenant namespace: the keys of the labels that the template put there, with commas between.
    pub const TEMPLATE_LABELS: &str = "iam.kbind.io/template-labels";
    /// The same for annotations.
    pub const TEMPLATE_ANNOTATIONS: &str = "iam.kbind.io/template-annotations";
    /// On an endpoint ConfigMap: its object, as `<kind>.<group>/<name>`.
    pub const ENDPOINT_OF: &str = "iam.kbind.io/endpoint-of";
    /// On what the issuer keeps: a hash of the content last applied.
    pub const APPLIED_HASH: &str = "iam.kbind.io/applied-hash";
}

/// Finalizers.
pub mod finalizer {
    /// On a synced consumer object.
    pub const SYNCER: &str = "core.kbind.io/syncer";
    /// On a Connection, its Secret, its bindings and the konnector's roles for those.
    pub const CLEANUP: &str = "core.kbind.io/cleanup";
    /// On a Grant.
    pub const GRANT: &str = "iam.kbind.io/cleanup";
}

/// Field managers.
pub mod manager {
    pub const KONNECTOR: &str = "kbind-konnector";
    pub const RELATED: &str = "kbind-konnector-related";
    /// Writes the status of an object that has never had a copy.
    pub const NOTICE: &str = "kbind-konnector-notice";
    pub const CLI: &str = "kbind-cli";
    pub const INSTALLER: &str = "kbind-installer";
    pub const GATEWAY: &str = "kbind-gateway";
    pub const ISSUER: &str = "kbind-issuer";
    pub const SECRETGEN: &str = "kbind-secretgen";
    pub const PACKAGES: &str = "kbind-packages";
    pub const CONTRACTS: &str = "kbind-contracts";
}

/// How the names of a binding's roles begin. The konnector's go on with the binding's name alone.
pub const BUNDLE_ROLES: &str = "kbind:bundle:";

/// The longest namespace name or label value.
pub const MAX_LABEL: usize = 63;
/// The longest name of most other objects.
pub const MAX_NAME: usize = 253;

/// What a consumer ID looks like; it is at most [`MAX_LABEL`] long.
pub const CONSUMER_ID_PATTERN: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$";

/// Whether `id` fits [`CONSUMER_ID_PATTERN`] and its length limit.
pub fn is_consumer_id(id: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    id.len() <= MAX_LABEL
        && id.starts_with(edge)
        && id.ends_with(edge)
        && id.chars().all(|c| edge(c) || "-_.".contains(c))
}

/// The first `digits` hex digits of the SHA-256 of `data`.
pub fn digest(data: impl AsRef<[u8]>, digits: usize) -> String {
    let mut hex = hex::encode(Sha256::digest(data));
    hex.truncate(digits);
    hex
}

/// `name` if it fits `limit`, else its beginning and a hash of the whole.
pub fn fit(name: &str, limit: usize) -> String {
    const DIGITS: usize = 10;
    if name.len() <= limit {
        return name.to_owned();
    }
    let cut = name.floor_char_boundary(limit.saturating_sub(DIGITS + 1));
    let head = name[..cut].trim_end_matches(['-', '.', '_']);
    format!("{head}-{}", digest(name, DIGITS))
}

/// H: the hash that stands for a tenant in names and labels.
pub fn tenant_hash(subject: &str, consumer_id: Option<&str>) -> String {
    match consumer_id {
        Some(id) => digest(format!("{subject}\n{id}"), 10),
        None => digest(subject, 10),
    }
}

/// G: the name of a tenant's Grant for an Export. It fits a label value.
pub fn grant(export: &str, tenant_hash: &str) -> String {
    fit(&format!("{export}-{tenant_hash}"), MAX_LABEL)
}

/// The namespace of a tenant's accounts, Leases and claims.
pub fn home_namespace(tenant_hash: &str) -> String {
    format!("kbind-{tenant_hash}")
}

/// The tenant's hash, if `namespace` is named like a home or tenant namespace.
pub fn tenant_in(namespace: &str) -> Option<&str> {
    let hash = namespace.strip_prefix("kbind-")?.split('-').next()?;
    (hash.len() == 10 && hash.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(hash)
}

/// The provider namespace that stands for one namespace of one consumer.
pub fn tenant_namespace(tenant_hash: &str, consumer_id: &str, namespace: &str) -> String {
    let consumer = digest(consumer_id, 6);
    fit(
        &format!("kbind-{tenant_hash}-{consumer}-{namespace}"),
        MAX_LABEL,
    )
}

/// The heartbeat Lease of a Connection.
pub fn lease(connection: &str, consumer_id: &str) -> String {
    let short = if is_uid(consumer_id) {
        consumer_id[..10].to_owned()
    } else {
        digest(consumer_id, 10)
    };
    fit(&format!("{connection}-{short}"), MAX_NAME)
}

/// The Lease in the konnector's namespace that records the renewals of a heartbeat Lease.
pub fn lease_record(provider: &str, namespace: &str, lease: &str) -> String {
    let place = digest(format!("{provider}\n{namespace}"), 6);
    fit(&format!("heartbeat-{lease}-{place}"), MAX_NAME)
}

/// The NamespaceClaim that a Connection files for a consumer namespace.
pub fn claim(connection: &str, consumer_id: &str, namespace: &str) -> String {
    // The hash tells (`a-b`, `c`) from (`a`, `b-c`), and two consumers of one bundle apart.
    let hash = digest(format!("{connection}\n{consumer_id}\n{namespace}"), 10);
    fit(&format!("{connection}-{namespace}-{hash}"), MAX_NAME)
}

fn is_uid(id: &str) -> bool {
    id.len() == 36
        && id.char_indices().all(|(at, c)| match at {
            8 | 13 | 18 | 23 => c == '-',
            _ => matches!(c, '0'..='9' | 'a'..='f'),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derived_names_keep_their_stored_form() {
        // SHA-256("abc") begins ba7816bf8f.
        assert_eq!(tenant_hash("abc", None), "ba7816bf8f");
        assert_eq!(tenant_hash("a", Some("b")), digest("a\nb", 10));
        assert_eq!(grant("pg", "ba7816bf8f"), "pg-ba7816bf8f");
        assert_eq!(tenant_namespace("h", "abc", "web"), "kbind-h-ba7816-web");
        assert_eq!(lease("pg", "abc"), "pg-ba7816bf8f");
        let uid = "0f8fad5b-d9cb-469f-a165-70867728950e";
        assert_eq!(lease("pg", uid), "pg-0f8fad5b-d");
    }

    #[test]
    fn long_names_are_cut_and_stay_distinct() {
        let long = "n".repeat(62);
        let a = tenant_namespace("ba7816bf8f", "prod", &format!("{long}a"));
        let b = tenant_namespace("ba7816bf8f", "prod", &format!("{long}b"));
        assert_eq!(a.len(), MAX_LABEL);
        assert_ne!(a, b);
        assert_ne!(claim("a-b", "id", "c"), claim("a", "id", "b-c"));
    }

    #[test]
    fn a_consumer_id_is_a_label_value() {
        assert!(is_consumer_id("prod-eu.1"));
        for bad in ["", "-a", "a b", "a\nb", "é", &"a".repeat(64)] {
            assert!(!is_consumer_id(bad), "{bad:?}");
        }
    }
}
