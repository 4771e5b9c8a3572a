//! The Secrets and ConfigMaps that the issuer opens by name, and how a konnector asks for a name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::core::{RelatedKind, RelatedResource};
use crate::names::{MAX_NAME, digest};

/// The most names that one Grant gets in one namespace.
pub const MAX_NAMES: usize = 1000;
/// The most names that one claim may ask for at a time. The others wait for their turn.
pub const MAX_REQUESTS: usize = 256;
/// How the annotations begin by which a claim asks for a name to send.
const REQUEST: &str = "send.iam.kbind.io/";

/// What the rules of a claim's Grants select in its namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Released {
    /// The rules that were evaluated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RelatedResource>,
    /// What they select.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ReleasedItem>,
    /// Whether the rules select nothing else.
    pub complete: bool,
    /// Why the list is not complete, unless it is about to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// One Secret or ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub struct ReleasedItem {
    /// What it is: secrets or configmaps.
    pub resource: RelatedKind,
    /// Its name.
    pub name: String,
    /// Read for what the provider has made, Write for what the konnector has sent, Create for a free
    /// name that it has asked for, or Withheld.
    pub access: Access,
    /// Its resourceVersion, under Read and Write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Why it is withheld.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What the credentials may do under one name, from the least to the most.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub enum Access {
    Withheld,
    Create,
    Read,
    Write,
}

impl Released {
    /// The list of a claim whose Grants have no rules.
    pub fn nothing() -> Self {
        Self {
            complete: true,
            ..Self::default()
        }
    }

    pub fn find(&self, resource: RelatedKind, name: &str) -> Option<&ReleasedItem> {
        let mut items = self.items.iter();
        items.find(|item| item.resource == resource && item.name == name)
    }
}

/// The key and the value of the annotation that asks for a name. Each name has its own, so that no
/// two requests conflict.
pub fn request(resource: RelatedKind, name: &str) -> (String, String) {
    let value = format!("{}/{name}", resource.plural());
    (format!("{REQUEST}{}", digest(&value, 16)), value)
}

/// What an annotation asks for, if it is a request.
pub fn requested<'a>(key: &str, value: &'a str) -> Option<(RelatedKind, &'a str)> {
    let (plural, name) = value.split_once('/').filter(|_| key.starts_with(REQUEST))?;
    let mut kinds = [RelatedKind::Secrets, RelatedKind::ConfigMaps].into_iter();
    let resource = kinds.find(|kind| kind.plural() == plural)?;
    is_name(name).then_some((resource, name))
}

/// Whether a Secret could be called that. The text is a user's, and goes into URLs and roles.
pub fn is_name(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= MAX_NAME
        && text.starts_with(edge)
        && text.chars().all(|c| edge(c) || "-.".contains(c))
}
