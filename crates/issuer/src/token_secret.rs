//! What the issuer knows about the Secret that holds a Grant's token.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use k8s_openapi::ByteString;
use kbind_client::Object;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
/// The values of the annotation that records the verdict of a TokenReview.
pub const ACCEPTED: &str = "Accepted";
pub const REJECTED: &str = "Rejected";
/// The field under which a cached Secret has its [`TokenInfo`], in place of its data.
pub const INFO_FIELD: &str = "tokenInfo";

#[derive(Default, Deserialize, Serialize)]
pub struct TokenInfo {
    /// The ID of the key that signed the token. Old tokens do not name it.
    pub key_id: Option<String>,
    account_uid: Option<String>,
}

impl TokenInfo {
    /// Reads a Secret as the API server sent it. It gives `None` if there is no token yet.
    pub fn read(secret: &Object) -> Option<Self> {
        let token = token_in(secret)?;
        let field = |part: usize, name: &str| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(part)?);
            let fields: Value = serde_json::from_slice(&json.ok()?).ok()?;
            fields[name].as_str().map(str::to_owned)
        };
        Some(Self {
            key_id: field(0, "kid"),
            account_uid: field(1, "kubernetes.io/serviceaccount/service-account.uid"),
        })
    }

    /// [`Self::read`], for a cached Secret.
    pub fn of(secret: &Object) -> Option<Self> {
        secret.parse_field(INFO_FIELD)
    }
}

/// The token of a Secret that was read live.
pub fn token_in(secret: &Object) -> Option<String> {
    let mut data: BTreeMap<String, ByteString> = secret.parse_field("data")?;
    let token = String::from_utf8(data.remove("token")?.0).ok();
    token.filter(|token| !token.is_empty())
}

/// The UID of the account that a cached Secret's token is for. The token itself is asked first,
/// because backup tools may drop the annotation.
pub fn account_uid(secret: &Object) -> Option<String> {
    let noted = secret.annotations.get("kubernetes.io/service-account.uid");
    let signed = TokenInfo::of(secret).and_then(|info| info.account_uid);
    signed.or_else(|| noted.map(str::to_owned))
}
