//! Grants: the only objects that the gateway changes.
//!
//! Every change reads the live Grant and writes it back under its resourceVersion, so replicas
//! need no lock. The wait for the issuer's answer is on the cache.

pub mod audit;
mod bind;
pub mod keys;
mod limit;
mod manage;
mod offboard;
pub mod owners;
mod pickup;
mod prune;
pub mod reissue;
mod tenant;
pub mod token;
mod transfer;
pub mod tunnel;

use std::{path::Path, sync::Arc, time::Duration};

pub use bind::{Issued, bind, issue};
use kbind_api::{
    conditions::{self, READY, Reason},
    iam::Grant,
    names::{self, manager},
};
use kbind_bundle::{Bundle, Credentials};
use kbind_client::{Class, Failure};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};
pub use manage::{approve, deny, find, fingerprint, offer_again, revoke, rotate};
pub use offboard::offboard;
pub use pickup::{hand_over, peek, pick_up};
pub use prune::prune;
use tokio::time::timeout;
pub use transfer::transfer;

use crate::{
    app::App,
    config::read_authority,
    error::{Error, Result, quoted},
};

/// How long a request waits for the issuer.
const ISSUE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a revocation or a reissue waits for the issuer to confirm it.
const CONFIRMATION: Duration = Duration::from_secs(10);
/// How long a request waits to see its own write, so that the next page shows it.
const CACHE_LAG: Duration = Duration::from_secs(3);
/// How often a write is tried that loses to another.
const ATTEMPTS: usize = 10;

fn api(app: &App) -> Api<Grant> {
    Api::all(app.client.clone())
}

fn write_params() -> PostParams {
    PostParams {
        field_manager: Some(manager::GATEWAY.to_owned()),
        ..PostParams::default()
    }
}

fn is_dns(name: &str, limit: usize, inner: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= limit
        && name.starts_with(edge)
        && name.ends_with(edge)
        && name.chars().all(|c| edge(c) || inner.contains(c))
}

pub fn check_namespace(namespace: Option<&str>) -> Result<()> {
    match namespace {
        Some(namespace) if !is_dns(namespace, names::MAX_LABEL, "-") => {
            Err(Error::bad_request(format!(
                "{} is not a namespace name: use up to 63 lower-case letters, digits and inner dashes",
                quoted(namespace)
            )))
        }
        _ => Ok(()),
    }
}

/// The live Grant. The name comes from a caller, and goes into a URL.
async fn read(app: &App, name: &str) -> Result<Option<Grant>> {
    if !is_dns(name, names::MAX_NAME, "-.") {
        return Ok(None);
    }
    match api(app).get(name).await.map_err(Failure::from) {
        Ok(grant) => Ok(Some(grant)),
        Err(failure) if failure.class() == Class::NotFound => Ok(None),
        Err(failure) => Err(Error::cluster("read the Grant", &failure)),
    }
}

/// Those that are not being revoked, from the API server: the cache may lack one that was bound a moment ago.
async fn list(app: &App) -> Result<Vec<Grant>> {
    let listed = api(app).list(&ListParams::default()).await;
    let listed = listed.map_err(|error| Error::cluster("list the Grants", &error.into()))?;
    let mut grants = listed.items;
    grants.retain(|it| it.metadata.deletion_timestamp.is_none());
    Ok(grants)
}

/// Writes a Grant that was read, or a new one. `None` if someone else wrote first.
async fn write(app: &App, grant: &Grant) -> Result<Option<Grant>> {
    let exists = grant.metadata.resource_version.is_some();
    let written = if exists {
        api(app)
            .replace(&grant.name_any(), &write_params(), grant)
            .await
    } else {
        api(app).create(&write_params(), grant).await
    };
    match written.map_err(Failure::from) {
        Ok(grant) => Ok(Some(grant)),
        Err(failure) if failure.is_conflict() || (exists && failure.class() == Class::NotFound) => {
            Ok(None)
        }
        Err(failure) => Err(Error::cluster("write the Grant", &failure)),
    }
}

fn contended(name: &str) -> Error {
    Error::conflict(format!("Grant {name} keeps changing; try again"))
}

fn revoked(name: &str) -> Error {
    Error::conflict(format!("Grant {name} has been revoked; bind again"))
}

/// Changes a Grant, reading it anew whenever the write loses to another.
async fn edit(app: &App, grant: Grant, change: impl Fn(&mut Grant) -> Result<()>) -> Result<Grant> {
    let (name, uid) = (grant.name_any(), grant.uid());
    let mut next = Some(grant);
    for _ in 0..ATTEMPTS {
        let mut grant = next
            .filter(|grant| grant.uid() == uid && grant.metadata.deletion_timestamp.is_none())
            .ok_or_else(|| revoked(&name))?;
        change(&mut grant)?;
        if let Some(written) = write(app, &grant).await? {
            return Ok(written);
        }
        next = read(app, &name).await?;
    }
    Err(contended(&name))
}

fn has_caught_up(seen: &Grant, written: &Grant) -> bool {
    seen.uid() == written.uid() && seen.metadata.generation >= written.metadata.generation
}

/// Whether the cache has caught up. The write stands either way.
async fn await_cache(app: &App, written: &Grant) -> bool {
    let name = written.name_any();
    let seen = app
        .caches
        .grants
        .until(&name, |seen| has_caught_up(seen?, written).then_some(()));
    timeout(CACHE_LAG, seen).await.is_ok()
}

/// Why the issuer will not make the current spec ready, if it has said so.
fn refusal(grant: &Grant) -> Option<&str> {
    let ready = conditions::find(&grant.status.as_ref()?.conditions, READY)?;
    let is_final = ready.status == "False"
        && ready.observed_generation == grant.metadata.generation
        && ready.reason != Reason::Pending.as_str();
    is_final.then_some(&ready.message)
}

/// Waits until the rights and the token of what was written are in place, and can be read.
async fn await_issued(app: &App, written: &Grant) -> Result<(Grant, Bundle)> {
    let name = written.name_any();
    let outcome =
        |seen: Option<&Arc<Grant>>| match seen.filter(|seen| has_caught_up(seen, written))? {
            seen if seen.metadata.deletion_timestamp.is_some() => Some(Err(revoked(&name))),
            seen if seen.is_ready() => Some(Ok(Grant::clone(seen))),
            seen => Some(Err(Error::conflict(format!(
                "Grant {name} cannot be issued: {}",
                refusal(seen)?
            )))),
        };
    let issued = async {
        loop {
            let grant = app.caches.grants.until(&name, outcome).await?;
            if let Some(bundle) = bundle(app, &grant).await? {
                return Ok((grant, bundle));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(ISSUE_TIMEOUT, issued).await.unwrap_or_else(|_| {
        Err(Error::timeout(format!(
            "Grant {name} has no credentials after 30 s; try again, or ask the provider's admin whether kbind-issuer is running"
        )))
    })
}

/// The consumer namespaces that sync through a Grant's bundle. One more must not shut them out.
pub fn claimed_namespaces(app: &App, grant: &Grant) -> Result<Vec<String>> {
    let Some(home) = grant.status.as_ref().and_then(|it| it.namespace.as_ref()) else {
        return Ok(Vec::new());
    };
    let mut claims = app.caches.claims.list(home)?;
    claims.retain(|it| {
        it.name_any() == names::claim(&grant.name_any(), &it.spec.consumer_id, &it.spec.namespace)
    });
    Ok(claims.iter().map(|it| it.spec.namespace.clone()).collect())
}

/// The CA in the file that a flag names. It is read each time, since it may be renewed.
fn authority(flag: &str, path: Option<&Path>) -> Result<Option<String>> {
    let pem = path.map(|path| read_authority(flag, path)).transpose();
    pem.map_err(|error| Error::internal(error.0))
}

/// `None` while the token is not there, or the issuer has not yet opened it to the gateway.
async fn bundle(app: &App, grant: &Grant) -> Result<Option<Bundle>> {
    let status = grant.status.as_ref().filter(|_| grant.is_ready());
    if status.is_some() && grant.uses_keys() {
        let ca = authority("--gateway-ca-file", app.flags.gateway_ca_file.as_deref())?;
        return Ok(Some(Bundle::for_keys(
            grant,
            &app.origin,
            tunnel::url(app),
            ca,
        )));
    }
    let Some((namespace, name)) =
        status.and_then(|status| status.namespace.as_ref().zip(status.token_secret.as_ref()))
    else {
        return Ok(None);
    };
    tunnel::check_static(app)?;
    let secret = match Api::namespaced(app.client.clone(), namespace)
        .get(name)
        .await
        .map_err(Failure::from)
    {
        Ok(secret) => secret,
        Err(failure) if matches!(failure.class(), Class::Denied | Class::NotFound) => {
            tracing::debug!(error = %failure, "the token cannot be read yet");
            return Ok(None);
        }
        Err(failure) => return Err(Error::cluster("read the credentials", &failure)),
    };
    let Some(mut credentials) = Credentials::from_secret(&app.external_address, &secret) else {
        return Ok(None);
    };
    credentials
        .tls_server_name
        .clone_from(&app.flags.external_tls_server_name);
    credentials.proxy_url = app.flags.external_proxy_url.clone().map(Into::into);
    if let Some(pem) = authority("--external-ca-file", app.flags.external_ca_file.as_deref())? {
        credentials.ca = pem.into();
    }
    Bundle::new(grant, &credentials)
        .map(Some)
        .map_err(|error| Error::internal(error.to_string()))
}
