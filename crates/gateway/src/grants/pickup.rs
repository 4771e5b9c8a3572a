//! One-time bundle URLs. The Grant holds the token's hash, and whoever removes it has won.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kbind_api::{
    gateway::{BindResponse, paths},
    iam::Grant,
    names::{
        self,
        annotation::{PICKUP_BY, PICKUP_EXPIRY, PICKUP_SHA256},
    },
};
use kbind_bundle::Bundle;
use kube::ResourceExt;

use super::{
    ATTEMPTS,
    audit::{self, Action},
    bundle, contended, edit, read, write,
};
use crate::{
    app::{App, CARRIED_SERVER},
    error::{Error, Result},
    login::{Caller, random},
};

/// Makes a new URL, which replaces any that was not used.
pub(super) async fn offer(
    app: &App,
    caller: &Caller,
    grant: Grant,
    namespace: Option<&str>,
) -> Result<BindResponse> {
    let mut server_ca = None;
    if app.external_address == CARRIED_SERVER {
        server_ca = Some(super::token::external_ca(app).await?);
    }
    let name = grant.name_any();
    let token = format!(
        "{}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(&name),
        BASE64_URL_SAFE_NO_PAD.encode(random::<24>()?)
    );
    let expiry = Timestamp::now() + app.flags.pickup_ttl;
    let expiry = Timestamp::from_second(expiry.as_second()).unwrap_or(expiry);
    let marks = [
        (PICKUP_SHA256.to_owned(), names::digest(&token, 64)),
        (PICKUP_EXPIRY.to_owned(), expiry.to_string()),
        (PICKUP_BY.to_owned(), caller.subject()),
    ];
    edit(app, grant, |grant| {
        grant.annotations_mut().extend(marks.clone());
        if !grant.spec.awaits_approval() {
            grant
                .annotations_mut()
                .remove(names::annotation::REQUESTED_BY);
        }
        Ok(())
    })
    .await?;
    let query = namespace
        .map(|namespace| format!("?namespace={namespace}"))
        .unwrap_or_default();
    Ok(BindResponse {
        grant: name,
        denied: None,
        pickup_url: Some(paths::bundle(&token) + &query),
        expires_at: Some(expiry),
        server: Some(app.external_address.clone()),
        server_ca,
        pending: false,
    })
}

pub(super) fn withdraw(grant: &mut Grant) {
    grant
        .annotations_mut()
        .retain(|key, _| ![PICKUP_SHA256, PICKUP_EXPIRY, PICKUP_BY].contains(&&**key));
}

/// The Grant that the token opens. The token is not spent.
pub async fn peek(app: &App, token: &str) -> Result<Grant> {
    let gone = || {
        Error::gone("this pickup URL is unknown, already used or expired; bind again for a new one")
    };
    let name = token
        .split_once('.')
        .and_then(|(name, _)| BASE64_URL_SAFE_NO_PAD.decode(name).ok());
    let name = name
        .and_then(|name| String::from_utf8(name).ok())
        .ok_or_else(gone)?;
    let grant = read(app, &name).await?.ok_or_else(gone)?;
    let marks = grant.annotations();
    let expiry = marks
        .get(PICKUP_EXPIRY)
        .and_then(|expiry| expiry.parse::<Timestamp>().ok());
    // Timing can tell of the hash at most, which opens nothing.
    let opens = marks.get(PICKUP_SHA256) == Some(&names::digest(token, 64))
        && expiry.is_some_and(|expiry| Timestamp::now() < expiry)
        && grant.metadata.deletion_timestamp.is_none();
    if opens { Ok(grant) } else { Err(gone()) }
}

fn new_code() -> Result<String> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random::<24>()?))
}

/// Notes on the Grant that `subject` gets its token, or else this code.
fn note(grant: &mut Grant, subject: &str, code: Option<&str>) {
    if !grant.uses_keys() {
        grant.add_holder(subject);
    } else if let Some(code) = code {
        grant.add_code(code, subject, Timestamp::now());
    }
}

/// Completes a bundle that the caller gets without a URL.
pub async fn hand_over(app: &App, caller: &Caller, grant: Grant, bundle: Bundle) -> Result<Bundle> {
    let code = new_code()?;
    edit(app, grant, |grant| {
        note(grant, &caller.subject(), Some(&code));
        Ok(())
    })
    .await?;
    Ok(bundle.with_code(Some(code)))
}

/// Builds the answer first, and spends the token only when nothing else can fail.
pub async fn pick_up<T>(
    app: &App,
    token: &str,
    (actor, wants_code): (&str, bool),
    answer: impl Fn(&Grant, Bundle) -> Result<T>,
) -> Result<T> {
    let code = wants_code.then(new_code).transpose()?;
    let mut name = String::new();
    for _ in 0..ATTEMPTS {
        let mut grant = peek(app, token).await?;
        name = grant.name_any();
        let Some(bundle) = bundle(app, &grant).await? else {
            return Err(Error::unavailable(format!(
                "the credentials of Grant {name} are not ready just now; this URL is still good, so try again shortly"
            )));
        };
        let answer = answer(&grant, bundle.with_code(code.clone()))?;
        let subject = grant.annotations().get(PICKUP_BY).cloned();
        note(&mut grant, &subject.unwrap_or_default(), code.as_deref());
        withdraw(&mut grant);
        if write(app, &grant).await?.is_some() {
            audit::record(app, &grant, Action::PickedUp, actor);
            return Ok(answer);
        }
    }
    Err(contended(&name))
}
