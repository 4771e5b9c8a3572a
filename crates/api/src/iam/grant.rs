//! The Grant: one tenant's credentials for one Export.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::clusters::ClusterKey;
use super::{Identity, Terms};
use crate::catalog::{Approval, Credentials, Endpoint, Export, Isolation, Limits, Retention};
use crate::conditions::{self, Condition};
use crate::core::{ApiRef, ConflictPolicy, LogRule, RelatedResource, ServiceRule};

/// Who gets the credentials, and what they open.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "iam.kbind.io",
    version = "v1alpha1",
    kind = "Grant",
    category = "kbind",
    status = "GrantStatus",
    derive = "PartialEq",
    doc = "A Grant gives one tenant credentials for one Export. Deleting it revokes them.",
    printcolumn(
        name = "Subject",
        type_ = "string",
        json_path = ".spec.identity.subject"
    ),
    printcolumn(name = "Export", type_ = "string", json_path = ".spec.exportName"),
    printcolumn(name = "Namespace", type_ = "string", json_path = ".status.namespace"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner.subject"),
    printcolumn(name = "Consumer", type_ = "string", json_path = ".spec.consumerID"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.identity.subject == oldSelf.identity.subject",
        "message": "identity.subject cannot be changed; write a new Grant",
    },
    {
        "rule": "has(self.consumerID) == has(oldSelf.consumerID) && (!has(self.consumerID) || self.consumerID == oldSelf.consumerID)",
        "message": "consumerID cannot be changed; write a new Grant",
    },
    {
        "rule": "!has(oldSelf.isolation) || (has(self.isolation) && self.isolation == oldSelf.isolation)",
        "message": "isolation cannot be changed; revoke the Grant and bind again",
    },
    {
        "rule": "!has(oldSelf.credentials) || oldSelf.credentials != 'ClusterKey' || (has(self.credentials) && self.credentials == 'ClusterKey')",
        "message": "credentials cannot go back from ClusterKey; revoke the Grant and bind again",
    },
    {
        "rule": "!has(oldSelf.owner) || has(self.owner)",
        "message": "owner cannot be removed; to give the tenant back, set it to the identity",
    },
    {
        "rule": "(has(self.follow) && self.follow) || (has(self.apis) && size(self.apis) > 0)",
        "message": "list apis, or set follow: true to take them from the Export",
    },
]))]
pub struct GrantSpec {
    /// The person, machine or team that the tenant is named after. It holds the credentials, unless
    /// there is an owner.
    pub identity: Identity,
    /// Who holds the credentials since a transfer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Identity>,
    /// Has the issuer keep the terms as the Export has them. Leave out apis, conflictPolicy,
    /// relatedResources, limits, endpoints, services, logs, verbs and retention then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follow: bool,
    /// The Export that the Grant was issued for.
    #[schemars(length(min = 1))]
    pub export_name: String,
    /// The APIs that the credentials may write, as far as their CRDs are exported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apis: Vec<ApiRef>,
    /// The conflict policy of the bundle's binding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ConflictPolicy")]
    pub conflict_policy: Option<ConflictPolicy>,
    /// The Secrets and ConfigMaps that the bundle's binding syncs. Under Tenant isolation the
    /// credentials reach only what a rule selects. Under Shared, a rule opens its whole resource.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_resources: Vec<RelatedResource>,
    /// How much the tenant may create.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// The Services whose outside address the tenant is told.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    /// The Services that the tenant reaches through the tunnel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub services: Vec<ServiceRule>,
    /// The pods whose logs the tenant may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub logs: Vec<LogRule>,
    /// The verbs that the tenant may call on its instances.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub verbs: Vec<String>,
    /// How long the copy of a deleted object keeps running. With it, the credentials cannot delete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Retention")]
    pub retention: Option<Retention>,
    /// Tenant or Shared. Unset means the Export's, or else the issuer's default. It never changes
    /// once credentials are issued.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Isolation")]
    pub isolation: Option<Isolation>,
    /// Names one of the subject's clusters, which makes it a tenant of its own. Immutable.
    #[serde(
        default,
        rename = "consumerID",
        skip_serializing_if = "Option::is_none"
    )]
    #[schemars(length(max = 63), pattern(crate::names::CONSUMER_ID_PATTERN))]
    pub consumer_id: Option<String>,
    /// While false, the Grant gives no rights. Unset means true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    /// Wider terms that wait for an admin. They give no rights; approving moves them into the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested: Option<Terms>,
    /// Static is one token that does not expire, and is what unset means. Under ClusterKey, each of
    /// the clusters gets expiring tokens from the gateway. A Shared Grant is always Static.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Credentials")]
    pub credentials: Option<Credentials>,
    /// The clusters that may use a ClusterKey Grant. Removing one ends its access.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub clusters: Vec<ClusterKey>,
    /// Asks for a new token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
}

/// A request for a new token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// Raise it to get a new token. Lowering or removing it does nothing.
    #[schemars(with = "i32", range(min = 0))]
    pub count: u32,
    /// How long earlier tokens stay after the new one is issued.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0))]
    pub grace_period_seconds: u32,
}

/// What the issuer has provisioned.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrantStatus {
    /// The metadata.generation that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The tenant's home namespace, which holds its accounts, tokens, Leases and claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The ServiceAccount, in the home namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    /// The Secret with the current token, in the home namespace. A ClusterKey Grant has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_secret: Option<String>,
    /// The isolation that the credentials were issued under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Isolation")]
    pub isolation: Option<Isolation>,
    /// How far a Shared Grant reaches: Cluster, or Namespace for the home namespace alone. Fixed at
    /// issuance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Scope")]
    pub scope: Option<Scope>,
    /// Set on a Grant that Go kbind provisioned: a hash of its APIs and related resources. Its
    /// roles stay as they were until one of those changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited_terms: Option<String>,
    /// The spec.rotation.count that the current token answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub rotation_count: Option<u32>,
    /// When the last of the earlier tokens is deleted. Unset when there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_token_expiry: Option<Time>,
    /// When the token last died without a rotation: the cluster's signing key changed, or the Grant
    /// was restored from a backup. A bundle from before then may no longer work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_replaced_at: Option<Time>,
    /// Ready, Stale, OutOfDate, AccessWithdrawn and KonnectorOutdated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "crate::conditions::schema")]
    pub conditions: Vec<Condition>,
}

/// Where a `Shared` Grant's APIs may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Scope {
    /// In every namespace.
    Cluster,
    /// In the home namespace.
    Namespace,
}

impl GrantSpec {
    /// A new Grant for `export`, which waits for an admin if the Export says so.
    pub fn resolve(export: &Export, identity: Identity, consumer_id: Option<String>) -> Self {
        let mut spec = Self {
            identity,
            export_name: export.name_any(),
            isolation: export.isolation(),
            consumer_id,
            approved: Some(export.spec.approval == Approval::Automatic),
            ..Self::default()
        };
        spec.set_terms(export.terms());
        spec
    }

    /// The terms in force.
    pub fn terms(&self) -> Terms {
        Terms {
            apis: self.apis.clone(),
            conflict_policy: self.conflict_policy,
            related_resources: self.related_resources.clone(),
            limits: self.limits,
            endpoints: self.endpoints.clone(),
            services: self.services.clone(),
            logs: self.logs.clone(),
            verbs: self.verbs.clone(),
            retention: self.retention.clone(),
        }
    }

    /// Whose the Grant is.
    pub fn holder(&self) -> &Identity {
        self.owner.as_ref().unwrap_or(&self.identity)
    }

    pub fn set_terms(&mut self, terms: Terms) {
        self.apis = terms.apis;
        self.conflict_policy = terms.conflict_policy;
        self.related_resources = terms.related_resources;
        self.limits = terms.limits;
        self.endpoints = terms.endpoints;
        self.services = terms.services;
        self.logs = terms.logs;
        self.verbs = terms.verbs;
        self.retention = terms.retention;
    }

    /// Whether the Grant may give rights at all.
    pub fn is_approved(&self) -> bool {
        self.approved != Some(false)
    }

    /// Whether an admin has something to decide: the whole Grant, or a widening of it.
    pub fn awaits_approval(&self) -> bool {
        !self.is_approved() || self.requested.is_some()
    }

    /// Approves the Grant and any wider terms that wait on it.
    pub fn approve(&mut self) {
        self.approved = Some(true);
        if let Some(terms) = self.requested.take() {
            self.set_terms(terms);
        }
    }
}

impl Grant {
    /// Whether the rights and the token of the current spec are in place.
    pub fn is_ready(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self
                .status
                .as_ref()
                .is_some_and(|status| conditions::is_ready_now(&self.metadata, &status.conditions))
    }

    /// Whether an admin has taken away rights that it had. The issuer names a home namespace only
    /// once a Grant has been approved.
    pub fn is_suspended(&self) -> bool {
        !self.spec.is_approved()
            && self
                .status
                .as_ref()
                .is_some_and(|it| it.namespace.is_some())
    }

    /// The isolation of the credentials; unknown until the issuer has applied its default.
    pub fn isolation(&self) -> Option<Isolation> {
        match &self.status {
            Some(GrantStatus {
                isolation: Some(isolation),
                ..
            }) => Some(*isolation),
            // Go kbind reports a namespace and knows no other isolation.
            Some(GrantStatus {
                namespace: Some(_), ..
            }) => Some(Isolation::Shared),
            _ => self.spec.isolation,
        }
    }

    /// Whether this Grant is that tenant's. A name alone does not say: it holds only a short hash.
    pub fn belongs_to(&self, subject: &str, consumer_id: Option<&str>) -> bool {
        self.spec.identity.subject == subject && self.spec.consumer_id.as_deref() == consumer_id
    }

    /// Whether the Export's terms are meant for the isolation that this Grant has.
    pub fn can_follow(&self, export: &Export) -> bool {
        let both = self.isolation().zip(export.isolation());
        both.is_none_or(|(issued, offered)| issued == offered)
    }

    /// Binding again: follows the Export, except that under manual approval wider terms only become
    /// a request. It never approves, and terms meant for another isolation are not taken.
    pub fn refresh(&mut self, export: &Export, identity: Identity) {
        *self.spec.owner.as_mut().unwrap_or(&mut self.spec.identity) = identity;
        if self.spec.follow || !self.can_follow(export) {
            return;
        }
        let terms = export.terms();
        let must_wait = export.spec.approval == Approval::Manual
            && self.spec.is_approved()
            && terms.is_wider_than(&self.spec.terms());
        if must_wait {
            self.spec.requested = Some(terms);
        } else {
            self.spec.requested = None;
            self.spec.set_terms(terms);
        }
    }

    /// The number of the token that the Grant should have. It never goes down, so a reverted
    /// manifest cannot bring an old token back or delete the one in use.
    pub fn rotation_count(&self) -> u32 {
        let asked = self.spec.rotation.map(|rotation| rotation.count);
        let issued = self
            .status
            .as_ref()
            .and_then(|status| status.rotation_count);
        asked.max(issued).unwrap_or(0)
    }

    /// Asks for a new token, and for the earlier ones to go `grace_period_seconds` after it is issued.
    pub fn rotate(&mut self, grace_period_seconds: u32) {
        self.settle_holders();
        let count = self.rotation_count().saturating_add(1);
        self.spec.rotation = Some(Rotation {
            count,
            grace_period_seconds,
        });
    }
}
