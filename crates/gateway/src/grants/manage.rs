//! Rotating, revoking and deciding on Grants that exist.

use std::sync::Arc;

use kbind_api::{
    catalog::Credentials,
    gateway::{BindResponse, RefusalKind, RotateRequest},
    iam::Grant,
    names,
};
use kbind_client::{Class, Failure};
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use tokio::time::timeout;

use super::{
    ATTEMPTS, CONFIRMATION, api,
    audit::{self, Action},
    await_cache, await_issued, bind, check_namespace, contended, edit, keys, pickup, read, revoked,
    write,
};
use crate::{
    app::App,
    error::{Error, Result, quoted},
    login::Caller,
    refusals::check_reason,
};

const DEFAULT_GRACE_SECONDS: u32 = 3600;
const MAX_GRACE_SECONDS: u32 = 30 * 24 * 3600;
const REQUEST_CHANGED: &str =
    "this request has changed since your page showed it; review it again on the Admin page";

/// The same answer for a Grant that does not exist and for another tenant's.
fn unknown(name: &str) -> Error {
    Error::not_found(format!("you have no Grant {}", quoted(name)))
}

/// What a page showed of a Grant. An action that brings it along is refused once that has changed.
pub fn fingerprint(grant: &Grant) -> String {
    let spec = &grant.spec;
    let shown = (
        grant.uid(),
        spec.is_approved(),
        spec.terms(),
        &spec.requested,
        grant.rotation_count(),
    );
    names::digest(serde_json::json!(shown).to_string(), 16)
}

fn check_seen(grant: &Grant, seen: Option<&str>, message: &str) -> Result<()> {
    match seen {
        Some(seen) if seen != fingerprint(grant) => Err(Error::conflict(message)),
        _ => Ok(()),
    }
}

/// Finds a Grant that the caller oversees, in the cache.
pub fn find(app: &App, caller: &Caller, name: &str) -> Result<Arc<Grant>> {
    let grant = app.caches.grants.get(name)?;
    grant
        .filter(|grant| caller.oversees(&grant.spec.holder().subject))
        .ok_or_else(|| unknown(name))
}

pub(super) async fn find_live(app: &App, caller: &Caller, name: &str) -> Result<Grant> {
    let grant = read(app, name).await?;
    grant
        .filter(|grant| caller.oversees(&grant.spec.holder().subject))
        .ok_or_else(|| unknown(name))
}

pub(super) fn grace_period(seconds: Option<u32>) -> Result<u32> {
    match seconds.unwrap_or(DEFAULT_GRACE_SECONDS) {
        seconds @ ..=MAX_GRACE_SECONDS => Ok(seconds),
        _ => Err(Error::bad_request(format!(
            "the grace period may be at most {MAX_GRACE_SECONDS} seconds (30 days)"
        ))),
    }
}

pub async fn rotate(
    app: &App,
    caller: &Caller,
    name: &str,
    request: &RotateRequest,
    seen: Option<&str>,
) -> Result<BindResponse> {
    let grace = grace_period(request.grace_period_seconds)?;
    let namespace = request
        .namespace
        .as_deref()
        .filter(|namespace| !namespace.is_empty());
    check_namespace(namespace)?;
    let grant = find_live(app, caller, name).await?;
    if !caller.owns(&grant.spec.holder().subject) {
        return Err(Error::forbidden(format!(
            "only its tenant may rotate Grant {name}, since that hands out its credentials; an admin may revoke it"
        )));
    }
    let export = app.caches.exports.get(&grant.spec.export_name)?;
    let key = match (request.public_key.as_deref(), export) {
        (Some(key), _) if grant.uses_keys() => Some(key),
        (Some(key), Some(export)) if keys::are_offered(app, &export, grant.isolation())? => {
            Some(key)
        }
        _ => None,
    };
    if key.is_none() && !grant.uses_keys() {
        super::tunnel::check_static(app)?;
    }
    let grant = edit(app, grant, |grant| {
        if !grant.spec.is_approved() {
            return Err(Error::conflict(format!(
                "Grant {name} awaits approval, and has no token to rotate"
            )));
        }
        check_seen(grant, seen, "this token has been rotated, or its Grant has changed, since your page showed it; nothing was rotated now")?;
        grant.rotate(grace);
        bind::note_limit(grant, request.namespace.as_deref());
        // A URL that leaked with the old token must not give the new one.
        pickup::withdraw(grant);
        grant.withdraw_codes(None);
        if let Some(key) = key {
            grant.spec.credentials = Some(Credentials::ClusterKey);
            keys::enrol(grant, key, caller)?;
        }
        Ok(())
    })
    .await?;
    audit::record(app, &grant, Action::Rotated, &caller.subject());
    if let Some(key) = key {
        keys::record(app, &grant, Action::Enrolled, caller, key);
    }
    let (grant, _) = await_issued(app, &grant).await?;
    pickup::offer(app, caller, grant, namespace).await
}

pub async fn offer_again(app: &App, caller: &Caller, name: &str) -> Result<BindResponse> {
    let grant = find_live(app, caller, name).await?;
    if !caller.owns(&grant.spec.holder().subject) {
        return Err(Error::forbidden(format!(
            "only its tenant may fetch the bundle of Grant {name}"
        )));
    }
    let (grant, _) = await_issued(app, &grant).await?;
    pickup::offer(app, caller, grant, None).await
}

/// Returns the Grant, marked as deleted, and whether the issuer has confirmed that access has ended.
pub async fn revoke(app: &App, caller: &Caller, name: &str, reason: &str) -> Result<(Grant, bool)> {
    check_reason(reason)?;
    let grant = find_live(app, caller, name).await?;
    let removed = remove(app, caller, grant, Action::Revoked, reason).await?;
    removed.ok_or_else(|| contended(name))
}

/// `None` if someone else wrote first.
async fn remove(
    app: &App,
    caller: &Caller,
    mut grant: Grant,
    action: Action,
    reason: &str,
) -> Result<Option<(Grant, bool)>> {
    let (name, uid) = (grant.name_any(), grant.uid());
    // Without this, a cache that has not yet seen the Grant would pass for one that saw it go.
    await_cache(app, &grant).await;
    // A denial must not delete what another admin has just approved.
    let resource_version = grant
        .resource_version()
        .filter(|_| matches!(action, Action::Denied));
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: uid.clone(),
        resource_version,
    });
    match api(app).delete(&name, &params).await.map_err(Failure::from) {
        Ok(_) => audit::record(app, &grant, action, &caller.subject()),
        Err(failure) if failure.class() == Class::NotFound => return Err(unknown(&name)),
        Err(failure) if failure.is_conflict() => return Ok(None),
        Err(failure) => return Err(Error::cluster("delete the Grant", &failure)),
    }
    if (caller.admin && caller.subject() != grant.spec.holder().subject)
        || matches!(action, Action::Denied)
    {
        let had_rights = grant.spec.is_approved() || grant.is_suspended();
        let kind = if had_rights {
            RefusalKind::Revoked
        } else {
            RefusalKind::Denied
        };
        app.refusals.note(&grant, kind, reason).await?;
    }
    let gone = app.caches.grants.until(&name, |seen| {
        seen.is_none_or(|seen| seen.uid() != uid).then_some(())
    });
    let ended = timeout(CONFIRMATION, gone).await.is_ok();
    grant.metadata.deletion_timestamp = Some(jiff::Timestamp::now().into());
    Ok(Some((grant, ended)))
}

/// Approving what is already approved changes nothing.
pub async fn approve(app: &App, caller: &Caller, name: &str, seen: Option<&str>) -> Result<Grant> {
    for _ in 0..ATTEMPTS {
        let mut grant = find_live(app, caller, name).await?;
        caller.require_admin("approve a Grant")?;
        check_seen(&grant, seen, REQUEST_CHANGED)?;
        if !grant.spec.awaits_approval() {
            return Ok(grant);
        }
        grant.spec.approve();
        if let Some(approved) = decide(app, caller, &grant, Action::Approved).await? {
            return Ok(approved);
        }
    }
    Err(contended(name))
}

/// Deletes a Grant that was never approved. Of any other, drops the request for wider rights.
pub async fn deny(
    app: &App,
    caller: &Caller,
    name: &str,
    seen: Option<&str>,
    reason: &str,
) -> Result<Grant> {
    check_reason(reason)?;
    for _ in 0..ATTEMPTS {
        let mut grant = find_live(app, caller, name).await?;
        caller.require_admin("deny a request")?;
        check_seen(&grant, seen, REQUEST_CHANGED)?;
        let denied = if grant.is_suspended() {
            return Err(Error::conflict(format!(
                "Grant {name} is suspended, and is no request; approve it to resume it, or revoke it"
            )));
        } else if !grant.spec.is_approved() {
            let removed = remove(app, caller, grant, Action::Denied, reason).await?;
            removed.map(|(grant, _)| grant)
        } else if grant.spec.requested.take().is_some() {
            grant
                .annotations_mut()
                .remove(names::annotation::REQUESTED_BY);
            decide(app, caller, &grant, Action::Denied).await?
        } else {
            return Err(Error::conflict(format!(
                "Grant {name} has no open request; to end its access, revoke it"
            )));
        };
        if let Some(denied) = denied {
            if denied.spec.is_approved() {
                app.refusals
                    .note(&denied, RefusalKind::WideningDenied, reason)
                    .await?;
            }
            return Ok(denied);
        }
    }
    Err(contended(name))
}

/// `None` if someone else wrote first, who may have decided otherwise.
async fn decide(
    app: &App,
    caller: &Caller,
    decided: &Grant,
    action: Action,
) -> Result<Option<Grant>> {
    if decided.metadata.deletion_timestamp.is_some() {
        return Err(revoked(&decided.name_any()));
    }
    let written = write(app, decided).await?;
    if let Some(grant) = &written {
        audit::record(app, grant, action, &caller.subject());
        await_cache(app, grant).await;
    }
    Ok(written)
}
