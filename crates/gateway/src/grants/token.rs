//! From a cluster's assertion to a token of its Grant's account.
//!
//! Nobody is logged in here. So nothing is asked of the API server before the signature is good,
//! and the cached Grant has the key or the code.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::TokenRequest as ClusterTokenRequest,
    core::v1::{ConfigMap, Secret, ServiceAccount},
};
use kbind_api::{
    gateway::{
        paths,
        token::{GRANT_TYPE, NOT_ENROLLED, TokenRequest, TokenResponse},
    },
    iam::Grant,
    names::{annotation::LAST_ASSERTION, manager::GATEWAY},
    tunnel::{AUDIENCE, TunnelToken},
};
use kbind_client::{Api, Class, Failure, Key, Object, rest};
use kbind_keys::Assertion;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{
    audit::{self, Action},
    authority, await_cache, edit,
};
use crate::{
    app::{App, CARRIED_SERVER},
    error::{Error, Result, quoted},
};

/// How long the issuer gets to open a new key's Secret to the gateway.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long the cache gets to show a code.
const NEW_CODE: Duration = Duration::from_secs(2);
/// Kubernetes keeps its CA under this name in every namespace.
const ROOT_CA: &str = "kube-root-ca.crt";

pub async fn exchange(app: &App, request: &TokenRequest) -> Result<TokenResponse> {
    if request.grant_type != GRANT_TYPE {
        return Err(Error::bad_request(format!(
            "grant_type must be {GRANT_TYPE}"
        )));
    }
    let audience = format!("{}{}", app.origin, paths::TOKEN);
    let assertion = Assertion::verify(request.assertion.trim(), &audience, Timestamp::now())
        .map_err(|refusal| Error::unauthorized(refusal.to_string()))?;
    let (key, code) = (&assertion.public_key, request.code.as_deref());
    let grant = app.caches.grants.get(&assertion.grant)?.filter(|grant| {
        grant.uses_keys() && grant.spec.is_approved() && grant.metadata.deletion_timestamp.is_none()
    });
    let grant = grant.ok_or_else(|| not_enrolled(&assertion, None))?;
    let mut grant = Grant::clone(&grant);
    let was_enrolled = grant.has_key(key);
    if !was_enrolled {
        let code = code.ok_or_else(|| not_enrolled(&assertion, None))?;
        // The bundle may have been picked up a moment ago, and at another replica.
        let has_code = |seen: Option<&Arc<Grant>>| seen.filter(|it| it.has_code(code)).cloned();
        let seen = app.caches.grants.until(&assertion.grant, has_code);
        if let Ok(seen) = timeout(NEW_CODE, seen).await {
            grant = Grant::clone(&seen);
        }
        grant = redeem(app, grant, code, &assertion).await?;
        await_cache(app, &grant).await;
    }
    let home = grant.status.as_ref().and_then(|it| it.namespace.clone());
    let home = home.ok_or_else(|| not_issued(&grant))?;
    let secret = accept(app, &grant, &home, &assertion).await?;
    // A cluster that needed no code must not leave its bundle good for another.
    if let Some(code) = code.filter(|_| was_enrolled)
        && let Err(error) = redeem(app, grant.clone(), code, &assertion).await
        && error.status.is_server_error()
    {
        return Err(error);
    }
    answer(app, &grant, &secret).await
}

/// Tokens that end with `secret`, and the way to the API server.
async fn answer(app: &App, grant: &Grant, secret: &Object) -> Result<TokenResponse> {
    let (flags, is_carried) = (&app.flags, app.flags.tunnel_carries_api_server);
    let ca = if is_carried {
        root_ca(app).await?
    } else {
        external_ca(app).await?
    };
    let account = secret.key.with_name(&grant.name_any());
    let spec = json!({
        "expirationSeconds": flags.token_ttl.as_secs(),
        "boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": secret.name(), "uid": secret.uid},
    });
    let (access_token, expiry) = mint(app, &account, &spec).await?;
    let left = expiry.duration_since(Timestamp::now());
    Ok(TokenResponse {
        access_token,
        token_type: "Bearer".to_owned(),
        expires_in: left.as_secs().try_into().unwrap_or_default(),
        server: if is_carried {
            CARRIED_SERVER.to_owned()
        } else {
            app.external_address.clone()
        },
        ca,
        tls_server_name: flags
            .external_tls_server_name
            .clone()
            .filter(|_| !is_carried),
        proxy_url: flags.external_proxy_url.clone(),
        through_tunnel: is_carried,
        namespace: account.namespace.to_string(),
        tunnel: for_tunnel(app, &account, spec).await?,
    })
}

/// A token that only the tunnel accepts, if there is a tunnel.
pub(super) async fn for_tunnel(
    app: &App,
    account: &Key,
    mut spec: Value,
) -> Result<Option<TunnelToken>> {
    let Some(url) = &app.flags.tunnel_url else {
        return Ok(None);
    };
    spec["audiences"] = json!([AUDIENCE]);
    let (token, expires_at) = mint(app, account, &spec).await?;
    Ok(Some(TunnelToken {
        url: url.origin().ascii_serialization(),
        token,
        expires_at,
    }))
}

/// The same answer for a Grant that does not exist.
fn not_enrolled(assertion: &Assertion, cause: Option<&str>) -> Error {
    let usual = "it has not been approved, it was removed, or the Grant was revoked";
    let cause = cause.map(|cause| format!(", and {cause}"));
    Error::unauthorized(format!(
        "the key {NOT_ENROLLED} {}: {usual}{}",
        quoted(&assertion.grant),
        cause.unwrap_or_default()
    ))
}

fn not_issued(grant: &Grant) -> Error {
    Error::unavailable(format!(
        "the issuer has not yet set this key up for Grant {}; try again, or ask the provider's admin whether kbind-issuer is running",
        grant.name_any()
    ))
}

async fn redeem(app: &App, grant: Grant, code: &str, assertion: &Assertion) -> Result<Grant> {
    let grant = edit(app, grant, |grant| {
        let redeemed = grant.redeem(code, &assertion.public_key, Timestamp::now());
        redeemed.map_err(|refusal| not_enrolled(assertion, Some(&refusal.to_string())))
    })
    .await?;
    let actor = format!("the code of a bundle, for {}", assertion.public_key);
    audit::record(app, &grant, Action::Enrolled, &actor);
    Ok(grant)
}

/// Records the assertion on its key's Secret, unless that has one as new. Replicas need no lock,
/// because the write names the version that was read.
async fn accept(app: &App, grant: &Grant, home: &str, assertion: &Assertion) -> Result<Object> {
    let secrets = Api::of::<Secret>(&app.client, GATEWAY);
    let key = Key::new(home, &grant.key_secret(&assertion.public_key));
    let deadline = Instant::now() + PATIENCE;
    let failed = |failure: &Failure| Error::cluster("record the assertion", failure);
    while Instant::now() < deadline {
        let secret = match secrets.get_metadata(&key).await {
            Err(failure) if matches!(failure.class(), Class::Denied | Class::NotFound) => None,
            found => found.map_err(|failure| failed(&failure))?,
        };
        let Some(secret) = secret else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let last = secret.annotations.get(LAST_ASSERTION);
        if last.and_then(|time| time.parse::<Timestamp>().ok()) >= Some(assertion.made) {
            return Err(Error::unauthorized(
                "the assertion is replayed: this one or a newer one has been used already",
            ));
        }
        let patch = json!({"metadata": {"annotations": {LAST_ASSERTION: assertion.made}}});
        match secrets.patch(&secret, patch).await {
            Err(failure) if failure.is_conflict() => {}
            written => return written.map_err(|failure| failed(&failure)),
        }
    }
    Err(not_issued(grant))
}

/// A token and its end. The API server may shorten the lifetime that is asked for.
async fn mint(app: &App, account: &Key, spec: &Value) -> Result<(String, Timestamp)> {
    let path = Api::of::<ServiceAccount>(&app.client, GATEWAY).path(account) + "/token";
    let request =
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
    let body = request.to_string().into_bytes();
    let answer = rest::send(&app.client, http::Method::POST, &path, rest::JSON, body).await;
    let answer: ClusterTokenRequest = answer.map_err(|it| Error::cluster("make a token", &it))?;
    let status = answer
        .status
        .ok_or_else(|| Error::bad_gateway("the API server gave no token"))?;
    Ok((status.token, status.expiration_timestamp.0))
}

pub(super) async fn external_ca(app: &App) -> Result<String> {
    match authority("--external-ca-file", app.flags.external_ca_file.as_deref())? {
        Some(ca) => Ok(ca),
        None => root_ca(app).await,
    }
}

/// It is read each time, so that consumers follow a new CA.
async fn root_ca(app: &App) -> Result<String> {
    let maps = Api::of::<ConfigMap>(&app.client, GATEWAY);
    let map = maps
        .get::<ConfigMap>(&Key::new(&app.namespace, ROOT_CA))
        .await;
    let map = map.map_err(|failure| Error::cluster("read the cluster's CA", &failure))?;
    map.and_then(|map| map.data?.remove("ca.crt")).ok_or_else(|| {
        Error::internal(format!(
            "the provider's cluster publishes no ConfigMap {ROOT_CA}; its admin should set externalCA"
        ))
    })
}
