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

/// Whether a Grant of this Export and this isolation can have expiring tokens.
pub(super) fn are_offered(app: &App, export: &Export, isolation: Option<Isolation>) -> bool {
    // A consumer has to reach the gateway as it reaches the API server, and not in plain text.
    let is_reachable = if is_loopback(&app.origin) {
        is_loopback(&app.external_address)
    } else {
        app.origin.starts_with("https:")
    };
    is_reachable
        && isolation == Some(Isolation::Tenant)
        && export.spec.credentials != Some(Credentials::Static)
}

pub(super) fn enrol(grant: &mut Grant, key: &str, caller: &Caller) -> Result<()> {
    let key = parse_key(key).map_err(Error::bad_request)?;
    let enrolled = grant.enrol(&key, &caller.subject());
    enrolled.map_err(|refusal| Error::conflict(format!("{refusal}; remove one that is not used")))
}

/// Lets a cluster use a Grant of the caller's.
pub async fn add(app: &App, caller: &Caller, name: &str, key: &str) -> Result<Grant> {
    let grant = find_live(app, caller, name).await?;
    if !caller.owns(&grant.spec.identity.subject) {
        return Err(Error::forbidden(format!(
            "only its tenant may approve a cluster for Grant {name}; an admin may remove one"
        )));
    }
    if !grant.uses_keys() {
        return Err(Error::conflict(format!(
            "Grant {name} has a static token; `kbind grants rotate {name}` moves it to cluster keys"
        )));
    }
    if grant.has_key(key.trim()) {
        return Ok(grant);
    }
    let grant = edit(app, grant, |grant| enrol(grant, key, caller)).await?;
    audit::record(app, &grant, Action::Enrolled, &caller.subject());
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
    audit::record(app, &grant, Action::KeyRemoved, &caller.subject());
    await_cache(app, &grant).await;
    Ok(grant)
}
