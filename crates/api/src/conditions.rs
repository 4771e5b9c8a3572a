//! Conditions, and the one vocabulary of reasons that conditions, Events, metrics and docs share.

use std::fmt;

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use schemars::{Schema, SchemaGenerator, json_schema};

use kbind_text::shorten;

pub const READY: &str = "Ready";
pub const SECRET_VALID: &str = "SecretValid";
pub const CONNECTED: &str = "Connected";
pub const TOKEN_RENEWED: &str = "TokenRenewed";
pub const SCHEMA_IN_SYNC: &str = "SchemaInSync";
pub const SYNCED: &str = "Synced";
pub const CONFLICTS: &str = "Conflicts";
pub const PERMISSION_DENIED: &str = "PermissionDenied";
pub const SERVICES_REACHABLE: &str = "ServicesReachable";
pub const STALE: &str = "Stale";
pub const OUT_OF_DATE: &str = "OutOfDate";
pub const DEPRECATED: &str = "Deprecated";
pub const ACCESS_WITHDRAWN: &str = "AccessWithdrawn";
pub const KONNECTOR_OUTDATED: &str = "KonnectorOutdated";
/// The conditions of a Grant that warn when they are true.
pub const GRANT_WARNINGS: [&str; 4] = [STALE, OUT_OF_DATE, ACCESS_WITHDRAWN, KONNECTOR_OUTDATED];
/// Added to a bound object's own conditions while it cannot be synced.
pub const OBJECT_SYNCED: &str = "KbindSynced";

const MAX_MESSAGE: usize = 4096;

macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ $name:ident,)+) => {
        /// Why a condition has its status, or why an Event was written.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Reason { $($(#[doc = $doc])+ $name,)+ }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)+ }
            }
        }
    };
}

reasons! {
    /// Nothing is wrong.
    AsExpected,
    /// Something that is needed does not exist yet; the message names it.
    Pending,
    /// An API server refused a request for lack of rights; the message names verb and resource.
    Forbidden,
    /// The API is not among those that the provider exports.
    APINotExported,
    /// Something else keeps undoing what kbind writes, so the repairs are slowed down.
    Contested,

    // The consumer's side.
    /// The Connection's Secret, or its key, does not exist in the konnector's namespace.
    SecretNotFound,
    /// The kubeconfig cannot be read, or has a field that the allowlist refuses.
    InvalidKubeconfig,
    /// The provider's API server does not answer.
    ProviderUnreachable,
    /// The provider no longer accepts the credentials: they were revoked, rotated or have expired.
    Unauthorized,
    /// The Grant does not list this cluster's public key.
    KeyNotApproved,
    /// The gateway gives no token.
    RenewalFailed,
    /// The provider or the consumer is another cluster than the one pinned in status.
    ClusterIdentityChanged,
    /// Another cluster holds a Lease under this consumer ID.
    ConsumerIDInUse,
    /// The konnector cannot parse a Connection, a binding, a kubeconfig Secret or a CRD.
    Unreadable,
    /// `spec.suspend` is set.
    Suspended,
    /// The name is not `<plural>.<group>`, or names an API that can never be bound.
    InvalidAPI,
    /// A Binding names a cluster-scoped API, or a cluster-scoped API meets `Claimed` mapping.
    ClusterScopedAPI,
    /// The Binding's namespace is not among the Connection's `allowedNamespaces`.
    NamespaceNotAllowed,
    /// The consumer has a CRD of that name that kbind did not install.
    CRDExists,
    /// An older binding syncs this API here through another Connection.
    Superseded,
    /// The provider's schema has breaking changes that wait for `acceptedSchemas`.
    SchemaHeld,
    /// The provider's schema cannot be read or installed.
    SchemaRefused,
    /// A label selector or a reference of `relatedResources` is not valid.
    InvalidSelector,
    /// A selected Secret is of a kind that is never synced.
    RelatedSkipped,
    /// The provider has an object of that name that no consumer owns.
    ForeignObjectExists,
    /// The provider's object belongs to another consumer, or to an earlier object of that name.
    OwnedByAnother,
    /// The object already has a copy at another provider, or under another consumer ID.
    OriginMismatch,
    /// The other side refused the object: validation, an admission policy or a webhook.
    Refused,
    /// The object's copy was deleted at the provider, and a new one takes its place.
    CopyDeleted,
    /// The provider's API server fails this object's write, and serves others.
    ProviderError,
    /// A Secret or ConfigMap that the object names is gone at the provider. Its copy here stays.
    RelatedMissing,
    /// The provider does not open a Secret or ConfigMap that a rule selects.
    RelatedWithheld,
    /// The object would pass a quota.
    QuotaExceeded,
    /// A deleted Connection or Secret waits for the bindings that use it.
    DrainingBindings,
    /// A deleted binding waits for its objects to be deleted or released.
    DrainingObjects,

    // The provider's side.
    /// The Grant's newest heartbeat is older than the reaper's TTL.
    LeaseExpired,
    /// The Grant has never had a heartbeat, and is older than the reaper's TTL.
    NoLease,
    /// The Grant has `approved: false`.
    AwaitingApproval,
    /// An Export or Grant names an API that is not its own, or has a bad selector or template.
    InvalidSpec,
    /// The isolation cannot give what the Export or Grant asks for.
    IsolationUnsupported,
    /// A cluster-wide Grant could read this Export's objects or Secrets in tenants' namespaces.
    IsolationBreached,
    /// Secrets would be opened cluster-wide or in the home namespace.
    SecretsRefused,
    /// The namespace exists, but the issuer did not create it for this tenant.
    NamespaceTaken,
    /// The tenant has as many namespaces as the Export or the issuer allows.
    LimitReached,
    /// The claim's tenant has no approved Grant with `Tenant` isolation.
    NoGrant,
    /// The API server refused or failed a write of the issuer, which keeps trying.
    ProvisioningFailed,
    /// The Export's terms are no longer those of the Grant.
    ExportChanged,
    /// The provider has announced the end of the service.
    ExportDeprecated,
    /// The service takes no new tenants and no new objects.
    ExportClosed,
    /// The tenant was transferred, and a new Grant does not name its owner.
    TenantTransferred,
    /// An Event: the retention of a deleted object has ended, and its copy is deleted.
    RetentionEnded,
    /// The Grant's Export does not exist.
    ExportNotFound,
    /// The Export's `access` no longer admits the Grant's subject.
    NotAdmitted,
    /// A konnector that uses the Grant cannot read Secrets and ConfigMaps by name.
    KonnectorTooOld,
    /// An Event: another object has the usual name of this one's endpoint ConfigMap.
    EndpointRenamed,
    /// An Event: the Grant's credentials are in place.
    Issued,
    /// An Event: an earlier token was deleted after a rotation.
    TokenRetired,
    /// An Event: the Grant's rights and tokens are gone.
    AccessEnded,
    /// An Event: the reaper deleted a Grant or a namespace.
    Reaped,

    // The tunnel.
    /// No tunnel runs on this side, or the agent has no link to the provider's.
    TunnelUnavailable,
    /// The provider does not carry this Service.
    ServiceRefused,
    /// The Service has no ready pod at the provider, or the last connection to it failed.
    ServiceUnreachable,

    // Templates.
    /// A Template's `backend` is neither `kro` nor `stub`.
    BackendNotFound,
    /// A Template needs a kind that cannot be used here, or its graph fails for one instance.
    BackendError,
    /// A part of a Template is stored but not acted on.
    NotSupported,
    /// An instance's values do not fit its Template's schema.
    InvalidValues,
    /// An Instance's Template does not exist, or has never been Ready.
    TemplateNotFound,
    /// An instance stays on an earlier revision, because the latest would lose something.
    RevisionHeld,
    /// An instance stays on an earlier revision until an admin moves it.
    AwaitingRollout,
    /// The Template no longer makes a resource that may hold data, so the resource is kept.
    ResourceKept,
    /// An Event: a resource that may have held data was gone, and a new one takes its place.
    ResourceRecreated,
    /// A development instance has been idle for too long, or has reached its lifetime.
    Ended,

    // Generated Secrets.
    /// An Event: a generated Secret was deleted, and has been made again with a new value.
    Regenerated,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The condition of that type, if there is one.
pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|c| c.type_ == type_)
}

/// Whether the condition of that type exists and is `True`.
pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    find(conditions, type_).is_some_and(|c| c.status == "True")
}

/// Whether `Ready` is true of the object's current generation.
pub(crate) fn is_ready_now(metadata: &ObjectMeta, conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| {
        condition.type_ == READY
            && condition.status == "True"
            && condition.observed_generation == metadata.generation
    })
}

/// Sets conditions for one reconcile of one object.
pub struct Setter<'a> {
    conditions: &'a mut Vec<Condition>,
    generation: Option<i64>,
    now: jiff::Timestamp,
}

impl<'a> Setter<'a> {
    pub fn new(
        conditions: &'a mut Vec<Condition>,
        generation: Option<i64>,
        now: jiff::Timestamp,
    ) -> Self {
        // The API server keeps whole seconds; more would look like a change on the next reconcile.
        let now = jiff::Timestamp::from_second(now.as_second()).unwrap_or(now);
        Self {
            conditions,
            generation,
            now,
        }
    }

    /// Sets one condition. Its transition time moves only when its status does.
    pub fn set(&mut self, type_: &str, status: bool, reason: Reason, message: &str) {
        self.set_foreign(type_, Some(status), reason.as_str(), message);
    }

    /// [`Self::set`], for a kind whose reasons are another project's. `None` is the status Unknown.
    pub fn set_foreign(&mut self, type_: &str, status: Option<bool>, reason: &str, message: &str) {
        let status = status.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let mut new = Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: shorten(message, MAX_MESSAGE).into_owned(),
            observed_generation: self.generation,
            last_transition_time: Time(self.now),
        };
        match self.conditions.iter_mut().find(|c| c.type_ == type_) {
            Some(old) => {
                if old.status == new.status {
                    new.last_transition_time = old.last_transition_time.clone();
                }
                *old = new;
            }
            None => self.conditions.push(new),
        }
    }
}

/// The schema of a `conditions` field, for `#[schemars(schema_with)]`.
pub fn schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
        "items": {
            "type": "object",
            "description": "One aspect of the object's state.",
            "required": ["lastTransitionTime", "message", "reason", "status", "type"],
            "properties": {
                "type": {
                    "description": "Which aspect this is.",
                    "type": "string",
                    "maxLength": 316,
                    "pattern": r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$"
                },
                "status": {
                    "description": "Whether it holds.",
                    "type": "string",
                    "enum": ["True", "False", "Unknown"]
                },
                "reason": {
                    "description": "The cause in one word, for programs and for the troubleshooting page.",
                    "type": "string",
                    "minLength": 1,
                    "maxLength": 1024,
                    "pattern": "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$"
                },
                "message": {
                    "description": "The cause and the next step, for people.",
                    "type": "string",
                    "maxLength": 32768
                },
                "observedGeneration": {
                    "description": "The generation of the object that was judged.",
                    "type": "integer",
                    "format": "int64",
                    "minimum": 0
                },
                "lastTransitionTime": {
                    "description": "When the status last changed.",
                    "type": "string",
                    "format": "date-time"
                }
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let mut conditions = Vec::new();
        let mut set = |second, status, message| {
            let now = jiff::Timestamp::from_second(second).unwrap();
            Setter::new(&mut conditions, Some(1), now).set(READY, status, Reason::Pending, message);
            conditions[0].last_transition_time.0.as_second()
        };
        assert_eq!(set(1, false, "a"), 1);
        assert_eq!(set(2, false, "b"), 1);
        assert_eq!(set(3, true, "b"), 3);
    }
}
