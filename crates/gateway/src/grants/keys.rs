//! Which Grants use keys, and adding and removing the keys of their clusters.

use kbind_api::{
    catalog::{Credentials, Export, Isolation},
    iam::{Grant, clusters::parse_key},
};
use kbind_client::proxy::is_loopback;
use kube::ResourceExt;

use super::{
    audit::{self, Action},
    await_cache, edit,
    manage::find_live,
};
use crate::{
    app::App,
    error::{Error, Result, quoted},
    login::Caller,
};

/// Whether consumers can reach this gateway as they reach the API server, and not in plain text.
pub fn can_issue(app: &App) -> bool {
    if is_loopback(&app.origin) {
        app.flags.tunnel_carries_api_server || is_loopback(&app.external_address)
    } else {
        app.origin.starts_with("https:")
    }
}

/// Whether a Grant of this Export and this isolation gets expiring tokens.
pub(super) fn are_offered(
    app: &App,
    export: &Export,
    isolation: Option<Isolation>,
) -> Result<bool> {
    match export.spec.credentials {
        _ if isolation != Some(Isolation::Tenant) => Ok(false),
        Some(Credentials::Static) => Ok(false),
        asked if !can_issue(app) && (asked.is_some() || export.terms().needs_tunnel()) => {
            Err(Error::conflict(format!(
                "the Export {} needs credentials that expire, which needs a gateway that consumers reach by https; ask the provider's admin to set externalURL",
                export.name_any()
            )))
        }
        _ => Ok(can_issue(app)),
    }
}

pub(super) fn enrol(grant: &mut Grant, key: &str, caller: &Caller) -> Result<()> {
    let key = parse_key(key).map_err(Error::bad_request)?;
    let enrolled = grant.enrol(&key, &caller.subject());
    enrolled.map_err(|refusal| Error::conflict(format!("{refusal}; remove one that is not used")))
}

pub(super) fn record(app: &App, grant: &Grant, action: Action, caller: &Caller, key: &str) {
    let actor = format!("{}, for {}", caller.subject(), key.trim());
    audit::record(app, grant, action, &actor);
}

/// Lets a cluster use a Grant of the caller's.
pub async fn add(app: &App, caller: &Caller, name: &str, key: &str) -> Result<Grant> {
    let grant = find_live(app, caller, name).await?;
    if !caller.owns(&grant.spec.holder().subject) {
        return Err(Error::forbidden(format!(
            "only its tenant may approve a cluster for Grant {name}; an admin may remove one"
        )));
    }
    if !grant.uses_keys() {
        return Err(Error::conflict(format!(
            "Grant {name} has a static token; `kbind grants rotate {name}` moves it to cluster keys, unless its Export says credentials: Static"
        )));
    }
    if grant.has_key(key.trim()) {
        return Ok(grant);
    }
    let grant = edit(app, grant, |grant| enrol(grant, key, caller)).await?;
    record(app, &grant, Action::Enrolled, caller, key);
    await_cache(app, &grant).await;
    Ok(grant)
}

pub async fn remove(app: &App, caller: &Caller, name: &str, key: &str) -> Result<Grant> {
    let grant = find_live(app, caller, name).await?;
    if !grant.has_key(key) {
        let (name, key) = (grant.name_any(), quoted(key));
        return Err(Error::not_found(format!("Grant {name} has no key {key}")));
    }
    let grant = edit(app, grant, |grant| {
        grant.spec.clusters.retain(|it| it.public_key != key);
        Ok(())
    })
    .await?;
    record(app, &grant, Action::KeyRemoved, caller, key);
    await_cache(app, &grant).await;
    Ok(grant)
}
