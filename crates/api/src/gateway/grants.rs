//! Grants as their holders and admins see them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::iam::clusters::ClusterKey;

/// The Grants that the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Grants {
    pub grants: Vec<GrantInfo>,
    /// What admins have denied or revoked of the caller's own in the last 30 days.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
}

/// An admin's denial or revocation, which outlives its Grant so that the tenant hears of it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub grant: String,
    pub export: String,
    /// The Grant's owner.
    pub subject: String,
    #[serde(
        rename = "consumerID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id: Option<String>,
    pub kind: RefusalKind,
    /// In the admin's words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum RefusalKind {
    Denied,
    WideningDenied,
    Revoked,
}

impl Refusal {
    /// Completes "An admin has …".
    pub fn what(&self) -> &'static str {
        match self.kind {
            RefusalKind::Denied => "denied the request for",
            RefusalKind::WideningDenied => "denied the request for wider rights to",
            RefusalKind::Revoked => "revoked the access to",
        }
    }

    /// All of it, in plain text.
    pub fn describe(&self) -> String {
        let reason = Some(&self.reason).filter(|it| !it.is_empty());
        format!(
            "An admin has {} {} ({}) on {}{}. {}",
            self.what(),
            self.export,
            self.grant,
            self.at.strftime("%Y-%m-%d"),
            reason
                .map(|it| format!(", with the reason “{it}”"))
                .unwrap_or_default(),
            self.next_step()
        )
    }

    pub fn next_step(&self) -> &'static str {
        match self.kind {
            RefusalKind::Denied => "Talk to the provider's admins before you ask again.",
            RefusalKind::WideningDenied => "The present rights stay in force.",
            RefusalKind::Revoked => {
                "The data is kept, and connecting again under the same cluster name finds it."
            }
        }
    }
}

/// Credentials issued to one tenant for one Export.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrantInfo {
    pub name: String,
    pub export: String,
    /// Its owner.
    pub subject: String,
    /// The tenant's display name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// The team that shares it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(
        rename = "consumerID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub consumer_id: Option<String>,
    /// The tenant's home namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub apis: Vec<String>,
    pub state: GrantState,
    /// The clusters that may use it. It is absent for a Grant with a static token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clusters: Option<Vec<ClusterKey>>,
    /// Whether the Grant, or a request to widen it, waits for an admin.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaiting_approval: bool,
    /// Messages by condition: `Ready` when it is false, and `Stale`, `OutOfDate`,
    /// `AccessWithdrawn` or `KonnectorOutdated` when true.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub warnings: BTreeMap<String, String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_heartbeat: Option<Timestamp>,
    /// Whether a heartbeat came within two lease durations.
    #[serde(default)]
    pub live: bool,
    /// While it is live, and a binding in one of its clusters is not Ready: the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_syncing: Option<String>,
    /// Whether it awaits approval because an admin has taken away rights that it had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// Who asked for its approval. It stays after that, until the tenant binds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
}

impl GrantInfo {
    /// Whether `owner` is its subject, its team, or the name or user of its person.
    pub fn is_of(&self, owner: &str) -> bool {
        self.identity.as_deref() == Some(owner) || names_subject(owner, &self.subject)
    }
}

/// Whether `owner` is this subject, or its part after the issuer.
pub fn names_subject(owner: &str, subject: &str) -> bool {
    subject == owner
        || subject
            .split_once('#')
            .is_some_and(|(_, name)| name == owner)
}

/// Where a Grant is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum GrantState {
    AwaitingApproval,
    Issuing,
    Ready,
    Revoking,
}

/// Asks for a new token. The answer is a pickup of the bundle that holds it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RotateRequest {
    /// How long the old token keeps working. The default is 3600, and the most is 30 days.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<u32>,
    /// Gives the bundle a Binding in this namespace in place of the ClusterBinding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Moves the Grant to expiring tokens for this cluster's key, if its Export allows that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
}

/// Lets one more cluster use a Grant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRequest {
    /// As `kbind cluster-key` prints it.
    pub public_key: String,
}

/// Hands a Grant's tenant, with all of its Grants, to a team.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TransferRequest {
    pub group: String,
    /// How long the static tokens of the former owner keep working. The default is 3600.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<u32>,
    /// Only check that it can be done, and list the Grants.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

/// Ends the retention of deleted objects now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PruneRequest {
    /// The `deletion.id` of each instance, at most 1,000.
    pub deletions: Vec<String>,
}
