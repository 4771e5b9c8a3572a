//! What a token of a Grant's account says of itself. Nothing here checks its signature.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use kbind_api::names;
use serde_json::Value;

#[derive(Clone)]
pub struct Claims {
    /// The name that the API server gives its holder.
    pub user: String,
    /// The tenant's home namespace.
    pub home: String,
    /// The tenant's hash.
    pub tenant: String,
    /// The account is named after its Grant.
    pub grant: String,
    /// The Secret that a cluster's token is bound to. A person's has none.
    pub secret: Option<String>,
    pub expiry: Timestamp,
}

impl Claims {
    pub fn of(token: &str) -> Option<Self> {
        let payload = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?);
        let claims: Value = serde_json::from_slice(&payload.ok()?).ok()?;
        let user = claims["sub"].as_str()?;
        let (home, grant) = user
            .strip_prefix("system:serviceaccount:")?
            .split_once(':')?;
        let secret = claims["kubernetes.io"]["secret"]["name"].as_str();
        Some(Self {
            user: user.to_owned(),
            home: home.to_owned(),
            tenant: names::tenant_in(home)?.to_owned(),
            grant: grant.to_owned(),
            secret: secret.map(str::to_owned),
            expiry: Timestamp::from_second(claims["exp"].as_i64()?).ok()?,
        })
    }
}
