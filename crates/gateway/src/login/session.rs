//! The login token, and the cookies that carry it.

use std::time::Duration;

use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use kbind_api::{logouts::Session, names};
use serde::{Deserialize, Serialize};

use super::{Caller, groups, keys::Keys, random};
use crate::error::{Error, Result};

/// How long the ID of a login is.
pub const ID_DIGITS: usize = 16;
const AUDIENCE: &str = "kbind-gateway";
/// Tells our tokens from those meant for TokenReview.
const TYPE: &str = "kbind+jwt";
const COOKIE: &str = "kbind_session";
/// Browsers drop a cookie above 4096 bytes, attributes included.
const COOKIE_BYTES: usize = 3900;
const MAX_COOKIES: usize = 8;
/// A claim is put into base64 a second time. So more groups than this follow the JWT, after a `~`.
const CLAIM_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    aud: String,
    exp: i64,
    #[serde(default)]
    iat: i64,
    /// It tells two logins of one second apart.
    #[serde(default)]
    jti: String,
    sub: String,
    /// The issuer of `sub`.
    idp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<String>,
    /// In place of `groups`: the SHA-256 of what follows the JWT.
    #[serde(skip_serializing_if = "Option::is_none")]
    appendix: Option<String>,
}

/// A token that stands for `caller` at the gateway whose URL is `issuer`.
pub fn sign(keys: &Keys, issuer: &str, caller: &Caller, expiry: Timestamp) -> Result<String> {
    let claim = Some(groups::to_claim(&caller.groups)).filter(|text| text.len() <= CLAIM_BYTES);
    let appendix = claim.is_none().then(|| groups::to_appendix(&caller.groups));
    let claims = Claims {
        iss: issuer.to_owned(),
        aud: AUDIENCE.to_owned(),
        exp: expiry.as_second(),
        iat: Timestamp::now().as_second(),
        jti: names::digest(random::<8>()?, 8),
        sub: caller.user.clone(),
        idp: caller.issuer.clone(),
        name: caller.display_name.clone(),
        groups: claim,
        appendix: appendix.as_ref().map(|text| names::digest(text, 64)),
    };
    let mut header = Header::new(Algorithm::HS256);
    header.typ = Some(TYPE.to_owned());
    let mut token = EncodingKey::from_secret(keys.signing.current())
        .and_then(|key| jsonwebtoken::encode(&header, &claims, &key))
        .map_err(|error| Error::internal(format!("cannot sign the login: {error}")))?;
    if let Some(appendix) = appendix {
        token = format!("{token}~{appendix}");
    }
    if token.len() > COOKIE_BYTES * MAX_COOKIES {
        return Err(Error::forbidden(format!(
            "your {} groups do not fit into a login; ask the identity provider's admin to send only the groups that matter here",
            caller.groups.len()
        )));
    }
    Ok(token)
}

pub fn is_ours(token: &str) -> bool {
    jsonwebtoken::decode_header(token).is_ok_and(|header| header.typ.as_deref() == Some(TYPE))
}

pub fn invalid() -> Error {
    Error::unauthorized("the login token is not valid here; log in again")
}

pub fn verify(keys: &Keys, issuer: &str, token: &str) -> Result<Caller> {
    let (token, appendix) = token.split_once('~').unwrap_or((token, ""));
    let mut validation = Validation::new(Algorithm::HS256);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[AUDIENCE]);
    validation.leeway = 0;
    for key in keys.signing.all() {
        match DecodingKey::from_secret(key)
            .and_then(|key| jsonwebtoken::decode::<Claims>(token, &key, &validation))
        {
            Ok(data) => return caller(data.claims, appendix).ok_or_else(invalid),
            Err(error) if matches!(error.kind(), ErrorKind::ExpiredSignature) => {
                return Err(Error::unauthorized("the login has expired; log in again"));
            }
            Err(_) => {}
        }
    }
    Err(invalid())
}

fn caller(claims: Claims, appendix: &str) -> Option<Caller> {
    let groups = match (claims.groups, claims.appendix) {
        (Some(claim), None) if appendix.is_empty() => groups::from_claim(&claim)?,
        (None, Some(hash)) if hash == names::digest(appendix, 64) => {
            groups::from_appendix(appendix)?
        }
        _ => return None,
    };
    let session = Session {
        id: names::digest(format!("{} {}", claims.exp, claims.jti), ID_DIGITS),
        began: claims.iat,
        expiry: claims.exp,
    };
    let caller = Caller::new(&claims.idp, claims.sub, claims.name, groups).ok()?;
    Some(caller.in_session(Some(session)))
}

/// A cookie that no script can read, and that other sites' forms do not send.
pub fn cookie(name: String, value: String, lifetime: Duration, secure: bool) -> Cookie<'static> {
    Cookie::build((name, value))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(secure)
        .max_age(lifetime.try_into().unwrap_or_default())
        .build()
}

fn cookie_names() -> impl Iterator<Item = String> {
    (0..MAX_COOKIES).map(|part| {
        if part == 0 {
            COOKIE.to_owned()
        } else {
            format!("{COOKIE}_{part}")
        }
    })
}

/// Puts an ASCII token into as many cookies as it needs, and clears the others.
pub fn store(jar: CookieJar, token: &str, lifetime: Duration, secure: bool) -> CookieJar {
    store_from(jar, 0, token, lifetime, secure)
}

/// [`store`], for the part of a token that follows its first `kept` cookies.
pub fn store_from(
    mut jar: CookieJar,
    kept: usize,
    mut token: &str,
    lifetime: Duration,
    secure: bool,
) -> CookieJar {
    for name in cookie_names().skip(kept) {
        let (part, rest) = token.split_at(token.len().min(COOKIE_BYTES));
        token = rest;
        if !part.is_empty() {
            jar = jar.add(cookie(name, part.to_owned(), lifetime, secure));
        } else if name == COOKIE || jar.get(&name).is_some() {
            jar = jar.add(cookie(name, String::new(), Duration::ZERO, secure));
        }
    }
    jar
}

pub fn load(jar: &CookieJar) -> Option<String> {
    let token: String = cookie_names()
        .map_while(|name| jar.get(&name))
        .map(Cookie::value)
        .collect();
    (!token.is_empty()).then_some(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn alice() -> Caller {
        let groups = (0..500)
            .map(|n| kbind_api::names::digest(n.to_string(), 32))
            .collect();
        Caller::new("https://idp", "alice".into(), Some("Alice".into()), groups).unwrap()
    }

    #[test]
    fn five_hundred_random_groups_survive_the_cookies() {
        let keys = Keys::of(&[1], &[1]);
        let token = sign(&keys, "gw", &alice(), Timestamp::now() + HOUR).unwrap();
        let jar = store(CookieJar::new(), &token, HOUR, true);
        assert!(jar.iter().all(|cookie| cookie.to_string().len() <= 4096));
        let caller = verify(&keys, "gw", &load(&jar).unwrap()).unwrap();
        assert_eq!(caller.in_session(None), alice());
        assert_eq!(load(&store(jar, "short", HOUR, true)).unwrap(), "short");
    }

    #[test]
    fn the_groups_that_follow_a_token_cannot_be_changed_or_dropped() {
        let keys = Keys::of(&[1], &[1]);
        let token = sign(&keys, "gw", &alice(), Timestamp::now() + HOUR).unwrap();
        let (jwt, _) = token.split_once('~').unwrap();
        let admins = groups::to_appendix(&["admins".into()]);
        assert!(verify(&keys, "gw", &format!("{jwt}~{admins}")).is_err());
        assert!(verify(&keys, "gw", jwt).is_err());
    }

    #[test]
    fn a_token_needs_a_listed_key_our_issuer_and_time_left() {
        let token = |expiry| sign(&Keys::of(&[1], &[1]), "gw", &alice(), expiry).unwrap();
        let fresh = token(Timestamp::now() + HOUR);
        assert!(verify(&Keys::of(&[2, 1], &[1]), "gw", &fresh).is_ok());
        assert!(verify(&Keys::of(&[2], &[1]), "gw", &fresh).is_err());
        assert!(verify(&Keys::of(&[1], &[1]), "other", &fresh).is_err());
        let expired = verify(&Keys::of(&[1], &[1]), "gw", &token(Timestamp::now() - HOUR));
        assert!(expired.unwrap_err().message.contains("expired"));
    }
}
