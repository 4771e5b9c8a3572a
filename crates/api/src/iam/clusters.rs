//! The clusters that may use a Grant, each by its public key, and the codes that enrol one.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Grant;
use crate::catalog::{Credentials, Isolation};
use crate::names::{self, annotation::CODES};

/// How a public key begins. The rest is its 32 bytes in URL-safe base64.
pub const KEY_PREFIX: &str = "ed25519:";
const KEY_PATTERN: &str = "^ed25519:[A-Za-z0-9_-]{43}$";
/// The konnector's Secret with its private key, and its ConfigMap with the public one.
pub const KEY_OBJECT: &str = "kbind-cluster-key";
/// The entry of that ConfigMap.
pub const PUBLIC_KEY: &str = "publicKey";
const MAX_CLUSTERS: usize = 64;
const CODE_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// One more replaces the oldest.
const MAX_CODES: usize = 16;

/// A cluster that may use the Grant.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterKey {
    /// Its public key, as `kbind cluster-key` prints it.
    #[schemars(pattern(KEY_PATTERN))]
    pub public_key: String,
    /// The subject who approved it, or who fetched the bundle that enrolled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_by: Option<String>,
}

/// Why a key is not enrolled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the bundle's code has been used already")]
    Used,
    #[error("the bundle's code is unknown, withdrawn or expired")]
    Unknown,
    #[error("the Grant has {MAX_CLUSTERS} keys, which is the limit")]
    Full,
}

#[derive(Deserialize, Serialize)]
struct Code {
    sha256: String,
    expiry: Timestamp,
    by: String,
    used: bool,
}

/// A public key as people paste it.
pub fn parse_key(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_key = text.strip_prefix(KEY_PREFIX).is_some_and(|rest| {
        rest.len() == 43
            && rest
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    });
    is_key.then(|| text.to_owned()).ok_or(
        "a cluster's public key is ed25519: and 43 more characters, as `kbind cluster-key` prints it",
    )
}

impl Grant {
    /// Whether its clusters get tokens for their keys, so that it has none of its own.
    pub fn uses_keys(&self) -> bool {
        self.spec.credentials == Some(Credentials::ClusterKey)
            && self.isolation() != Some(Isolation::Shared)
    }

    pub fn has_key(&self, key: &str) -> bool {
        self.spec.clusters.iter().any(|it| it.public_key == key)
    }

    /// The Secret in the home namespace that a key's tokens are bound to. A rotation gives another.
    pub fn key_secret(&self, key: &str) -> String {
        let hash = names::digest(format!("{key} {}", self.rotation_count()), 16);
        names::fit(&format!("{}-key-{hash}", self.name_any()), names::MAX_NAME)
    }

    /// Enrolling a key a second time changes nothing.
    pub fn enrol(&mut self, key: &str, by: &str) -> Result<(), Refusal> {
        if self.has_key(key) {
            return Ok(());
        }
        if self.spec.clusters.len() >= MAX_CLUSTERS {
            return Err(Refusal::Full);
        }
        self.spec.clusters.push(ClusterKey {
            public_key: key.to_owned(),
            added_by: Some(by.to_owned()),
        });
        Ok(())
    }

    /// Records the hash of a code that `by` gets.
    pub fn add_code(&mut self, code: &str, by: &str, now: Timestamp) {
        let mut codes = self.codes();
        codes.retain(|it| it.expiry > now);
        codes.drain(..codes.len().saturating_sub(MAX_CODES - 1));
        codes.push(Code {
            sha256: names::digest(code, 64),
            expiry: now + CODE_LIFETIME,
            by: by.to_owned(),
            used: false,
        });
        self.set_codes(&codes);
    }

    /// Whether it has a record of this code, used or not.
    pub fn has_code(&self, code: &str) -> bool {
        let sha256 = names::digest(code, 64);
        self.codes().iter().any(|it| it.sha256 == sha256)
    }

    /// Spends a code on a key, even on one that is enrolled already.
    pub fn redeem(&mut self, code: &str, key: &str, now: Timestamp) -> Result<(), Refusal> {
        let (mut codes, sha256) = (self.codes(), names::digest(code, 64));
        let found = codes
            .iter_mut()
            .find(|it| it.sha256 == sha256 && it.expiry > now);
        let found = found.ok_or(Refusal::Unknown)?;
        if std::mem::replace(&mut found.used, true) {
            return Err(Refusal::Used);
        }
        self.enrol(key, &found.by)?;
        self.set_codes(&codes);
        Ok(())
    }

    /// Ends the unused codes of one subject, or with `None` those of all.
    pub fn withdraw_codes(&mut self, subject: Option<&str>) {
        let mut codes = self.codes();
        codes.retain(|it| it.used || subject.is_some_and(|subject| it.by != subject));
        self.set_codes(&codes);
    }

    fn codes(&self) -> Vec<Code> {
        let text = self.annotations().get(CODES);
        text.and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    fn set_codes(&mut self, codes: &[Code]) {
        let marks = self.annotations_mut();
        match codes {
            [] => marks.remove(CODES),
            _ => marks.insert(
                CODES.to_owned(),
                serde_json::to_string(codes).unwrap_or_default(),
            ),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::iam::GrantSpec;

    #[test]
    fn a_code_enrols_one_key_within_a_day() {
        let (mut grant, now) = (Grant::new("g", GrantSpec::default()), Timestamp::UNIX_EPOCH);
        for (code, by) in [("a", "alice"), ("b", "bob"), ("c", "alice")] {
            grant.add_code(code, by, now);
        }
        assert_eq!(
            grant.redeem("a", "one", now + CODE_LIFETIME),
            Err(Refusal::Unknown)
        );
        assert_eq!(grant.redeem("a", "one", now), Ok(()));
        grant.withdraw_codes(Some("alice"));
        assert_eq!(grant.redeem("a", "two", now), Err(Refusal::Used));
        assert_eq!(grant.redeem("c", "two", now), Err(Refusal::Unknown));
        assert_eq!(grant.redeem("b", "one", now), Ok(()));
        assert_eq!(grant.redeem("b", "two", now), Err(Refusal::Used));
        let [only] = &grant.spec.clusters[..] else {
            panic!("{:?}", grant.spec.clusters);
        };
        assert_eq!(
            (&*only.public_key, only.added_by.as_deref()),
            ("one", Some("alice"))
        );
    }
}
