//! A member's way into the tunnel: a short token, and the logs that the portal shows with one.

use std::time::Duration;

use kbind_api::tunnel::{ObjectRef, Request, TunnelToken};
use kbind_client::{Key, tunnel::Endpoint};
use serde_json::json;
use tokio::time::timeout;

use super::{
    audit::{self, Action},
    authority,
    manage::find_live,
    token,
};
use crate::{
    app::App,
    error::{Error, Result},
    login::Caller,
};

/// The least that Kubernetes gives.
const LIFETIME: Duration = Duration::from_mins(10);
const LOG_LINES: u32 = 200;
const LOG_BYTES: usize = 256 << 10;
const LOG_DEADLINE: Duration = Duration::from_secs(20);

pub(super) fn url(app: &App) -> Option<String> {
    Some(
        app.flags
            .tunnel_url
            .as_ref()?
            .origin()
            .ascii_serialization(),
    )
}

/// Fails if a static token would have no way to the API server, since the tunnel takes none.
pub(super) fn check_static(app: &App) -> Result<()> {
    if app.flags.tunnel_carries_api_server && app.flags.external_address.is_none() {
        return Err(Error::conflict(
            "this needs a static token, and this provider's API server is reached only through its tunnel, which takes none; ask its admin to set externalAddress, or to offer the service with isolation: Tenant and credentials: ClusterKey",
        ));
    }
    Ok(())
}

pub async fn admit(app: &App, caller: &Caller, name: &str) -> Result<TunnelToken> {
    let grant = find_live(app, caller, name).await?;
    if !caller.owns(&grant.spec.holder().subject) {
        return Err(Error::forbidden(format!(
            "only its tenant may use the tunnel with Grant {name}"
        )));
    }
    let refused = |why: &str| Err(Error::conflict(format!("Grant {name} {why}")));
    if !grant.spec.terms().uses_tunnel() {
        return refused("offers no Services, logs or verbs; if its Export does now, bind again");
    }
    if !grant.uses_keys() {
        return refused(
            "has a static token, which the tunnel does not take; `kbind grants rotate` moves it to cluster keys",
        );
    }
    let is_open = grant.spec.is_approved() && grant.metadata.deletion_timestamp.is_none();
    let home = grant.status.as_ref().and_then(|it| it.namespace.as_ref());
    let Some(home) = home.filter(|_| is_open) else {
        return refused("is not approved, or is being revoked");
    };
    let spec = json!({"expirationSeconds": LIFETIME.as_secs()});
    let token = token::for_tunnel(app, &Key::new(home, name), spec).await?;
    let token = token.ok_or_else(|| {
        Error::conflict("this provider has no tunnel; ask its admin to set tunnel.enabled")
    })?;
    audit::record(app, &grant, Action::Tunnelled, &caller.subject());
    Ok(token)
}

/// The last lines of an object's pods. The tunnel server decides which pods those are.
pub async fn logs(app: &App, caller: &Caller, grant: &str, object: ObjectRef) -> Result<String> {
    let (TunnelToken { url, token, .. }, flags) = (admit(app, caller, grant).await?, &app.flags);
    let ca = authority("--gateway-ca-file", flags.gateway_ca_file.as_deref())?;
    let (ca, name) = (
        ca.as_deref().map(str::as_bytes),
        flags.tunnel_url.as_ref().and_then(url::Url::host_str),
    );
    let endpoint = match flags.tunnel_internal_url.as_ref().zip(name) {
        Some((inside, name)) => Endpoint::inside(&inside.origin().ascii_serialization(), name, ca),
        None => Endpoint::new(&url, ca),
    };
    let endpoint = endpoint.map_err(|error| Error::internal(error.to_string()))?;
    let request = Request::Logs {
        object,
        lines: LOG_LINES,
        follow: false,
    };
    let lines = timeout(
        LOG_DEADLINE,
        endpoint.last_lines(&token, &request, LOG_BYTES),
    )
    .await;
    let lines =
        lines.unwrap_or_else(|_| Err("the tunnel server did not answer in time".to_owned()));
    lines.map_err(|why| Error::conflict(format!("cannot read the logs: {why}")))
}
