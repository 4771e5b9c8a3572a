//! Who asks for a Grant, and whether an Export lets them in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::Export;

/// Someone who can hold a Grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// `<issuer URL>#<user>` or `kubernetes#<user>`; for a team, `group:<issuer URL>#<group>` or
    /// `group:kubernetes#<group>`. Immutable.
    #[schemars(length(min = 1))]
    pub subject: String,
    /// A name to show in place of the subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub display_name: Option<String>,
    /// The groups of whoever last bound. They give no rights, and only decide AccessWithdrawn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
}

impl Identity {
    /// The group's name, if the subject is a team.
    pub fn team(&self) -> Option<&str> {
        // An issuer URL has no fragment, so the first `#` ends it.
        Some(self.subject.strip_prefix("group:")?.split_once('#')?.1)
    }
}

impl Export {
    /// Whether `identity` may see and bind this Export. A team counts as a member of itself.
    pub fn admits(&self, identity: &Identity) -> bool {
        self.spec.access.as_ref().is_none_or(|access| {
            access.subjects.contains(&identity.subject)
                || access.groups.iter().any(|group| {
                    identity.groups.contains(group) || identity.team() == Some(group.as_str())
                })
        })
    }
}
