//! A cluster's Ed25519 key pair, and the assertions by which it asks a gateway for a token. No I/O.
//!
//! An assertion is a JWT. `iss` is the public key, `sub` the Grant, `aud` the URL that it is sent
//! to, and `jti` the time of its making, by which a gateway refuses any but the newest.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, dangerous};
use kbind_api::iam::clusters::KEY_PREFIX;
use serde::{Deserialize, Serialize};

/// How long an assertion is good for, and so how far the two clocks may differ.
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, thiserror::Error)]
#[error("it is not an Ed25519 key in PKCS #8")]
pub struct BadKey;

/// Why an assertion is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the assertion is malformed: it must be a JWT with iss, sub, aud, exp and jti")]
    Malformed,
    #[error("the assertion is forged: the key that it names has not signed it")]
    Forged,
    #[error("the assertion is for another gateway; the Connection's gateway.url must give {0}")]
    Foreign(String),
    #[error("the assertion has expired; check the clocks of both clusters")]
    Expired,
    #[error(
        "the assertion is from the future, or lasts over 5 minutes; check the clocks of both clusters"
    )]
    Early,
}

pub struct PrivateKey {
    key: EncodingKey,
    public: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Assertion {
    #[serde(rename = "iss")]
    pub public_key: String,
    #[serde(rename = "sub")]
    pub grant: String,
    #[serde(rename = "jti")]
    pub made: Timestamp,
    aud: String,
    exp: i64,
}

impl PrivateKey {
    /// A new key, in PKCS #8.
    pub fn generate() -> Result<Vec<u8>, BadKey> {
        let document = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        Ok(document.map_err(|_| BadKey)?.as_ref().to_vec())
    }

    pub fn parse(pkcs8: &[u8]) -> Result<Self, BadKey> {
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8).map_err(|_| BadKey)?;
        Ok(Self {
            key: EncodingKey::from_ed_der(pkcs8),
            public: KEY_PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(pair.public_key()),
        })
    }

    pub fn public(&self) -> &str {
        &self.public
    }

    /// An assertion that is good at the URL `audience` alone.
    pub fn assert(&self, grant: &str, audience: &str, now: Timestamp) -> Result<String, BadKey> {
        let assertion = Assertion {
            public_key: self.public.clone(),
            grant: grant.to_owned(),
            made: now,
            aud: audience.to_owned(),
            exp: (now + LIFETIME).as_second(),
        };
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &assertion, &self.key)
            .map_err(|_| BadKey)
    }
}

impl Assertion {
    /// Checks all but whether the Grant lists the key, and whether a newer one has been accepted.
    pub fn verify(text: &str, audience: &str, now: Timestamp) -> Result<Self, Refusal> {
        let named: Self =
            dangerous::insecure_decode_claims(text).map_err(|_| Refusal::Malformed)?;
        let key = named
            .public_key
            .strip_prefix(KEY_PREFIX)
            .filter(|key| key.len() == 43);
        let key = key.and_then(|key| DecodingKey::from_ed_components(key).ok());
        let mut validation = Validation::new(Algorithm::EdDSA);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let signed =
            jsonwebtoken::decode::<Self>(text, &key.ok_or(Refusal::Malformed)?, &validation);
        let assertion = signed.map_err(|_| Refusal::Forged)?.claims;
        let latest = now + LIFETIME;
        if assertion.aud != audience {
            Err(Refusal::Foreign(audience.to_owned()))
        } else if assertion.exp <= now.as_second() {
            Err(Refusal::Expired)
        } else if assertion.made > latest || assertion.exp > (assertion.made + LIFETIME).as_second()
        {
            Err(Refusal::Early)
        } else {
            Ok(assertion)
        }
    }
}

#[cfg(test)]
mod tests {
    use kbind_api::iam::clusters::parse_key;

    use super::*;

    fn key() -> PrivateKey {
        PrivateKey::parse(&PrivateKey::generate().unwrap()).unwrap()
    }

    #[test]
    fn an_assertion_holds_only_from_its_key_at_its_gateway_and_in_time() {
        let (key, now) = (key(), Timestamp::now());
        assert_eq!(parse_key(key.public()).unwrap(), key.public());
        let verify = |text: &str| Assertion::verify(text, "here", now).map(|it| it.public_key);
        let made = |audience, at| key.assert("g", audience, at).unwrap();
        assert_eq!(verify(&made("here", now)).unwrap(), key.public());
        assert_eq!(
            verify(&made("there", now)),
            Err(Refusal::Foreign("here".into()))
        );
        assert_eq!(verify(&made("here", now - LIFETIME)), Err(Refusal::Expired));
        assert_eq!(
            verify(&made("here", now + LIFETIME * 2)),
            Err(Refusal::Early)
        );
        assert_eq!(verify("a.b.c"), Err(Refusal::Malformed));
        let impostor = PrivateKey {
            public: key.public.clone(),
            ..self::key()
        };
        assert_eq!(
            verify(&impostor.assert("g", "here", now).unwrap()),
            Err(Refusal::Forged)
        );
    }
}
