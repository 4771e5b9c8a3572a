//! Asks a gateway for a token, with an assertion that is good at that gateway alone.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kbind_api::conditions::Reason;
use kbind_api::core::GatewayRef;
use kbind_api::gateway::paths;
use kbind_api::gateway::token::{GRANT_TYPE, NOT_ENROLLED, TokenResponse};
use kbind_bundle::Credentials;
use kbind_client::kubeconfig::{self, Allow};
use kbind_client::proxy::is_loopback;
use kbind_client::rest::{self, escape};
use kbind_client::tunnel::api_server;
use kbind_controller::Problem;
use kbind_keys::PrivateKey;
use serde_json::json;

const FORM: &str = "application/x-www-form-urlencoded";
/// The tokens of all providers share one Secret, which none of them may fill.
const MAX_TUNNEL_TOKEN: usize = 4096;

pub struct Issued {
    /// It leads to the API server that the gateway names.
    pub kubeconfig: String,
    /// The token for the tunnel agent, if the Connection names a tunnel.
    pub tunnel_token: Option<String>,
    pub lifetime: Duration,
}

pub async fn ask(gateway: &GatewayRef, key: &PrivateKey, allow: Allow) -> Result<Issued, Problem> {
    let (url, grant) = (gateway.url.trim_end_matches('/'), &gateway.grant);
    let failed = |cause: &dyn std::fmt::Display| {
        Problem::new(
            Reason::RenewalFailed,
            format!("cannot get a token from {url}: {cause}"),
        )
    };
    let ca = gateway.ca.as_ref().map(|pem| BASE64_STANDARD.encode(pem));
    let file = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": url, "certificate-authority-data": ca}}],
    });
    let insecure = allow.insecure || is_loopback(url);
    let config = kubeconfig::parse(file.to_string().as_bytes(), Allow { insecure, ..allow });
    let config = config.map_err(|error| failed(&error))?;
    let client = kbind_client::connect(&config, "gateway").map_err(|error| failed(&error))?;

    let assertion = key.assert(grant, &format!("{url}{}", paths::TOKEN), Timestamp::now());
    let assertion = assertion.map_err(|error| failed(&error))?;
    let code = gateway
        .code
        .as_ref()
        .map(|code| format!("&code={}", escape(code)));
    let form = format!(
        "grant_type={}&assertion={assertion}{}",
        escape(GRANT_TYPE),
        code.unwrap_or_default()
    );
    let answer = rest::send(&client, http::Method::POST, paths::TOKEN, FORM, form.into()).await;
    let answer: TokenResponse = answer.map_err(|failure| match failure.to_string() {
        cause if cause.contains(NOT_ENROLLED) => Problem::new(
            Reason::KeyNotApproved,
            format!(
                "{cause}; a member of its tenant approves this cluster in the portal at {url}, or with `kbind clusters approve {grant} {}`, and binds again if the Grant is gone",
                key.public()
            ),
        ),
        cause if cause.contains("certificate") => failed(&format!(
            "{cause}; if a private CA signed it, set spec.gateway.ca, or get a bundle that has it: from a gateway with gatewayCA, or from `kbind admin bundle --gateway-ca-file`"
        )),
        cause => failed(&cause),
    })?;
    let carrier = answer.tunnel.as_ref().filter(|_| answer.through_tunnel);
    let carrier =
        carrier.map(|it| api_server::proxy_url(&it.url, &it.token, gateway.ca.as_deref()));
    let credentials = Credentials {
        proxy_url: carrier.or(answer.proxy_url).map(Into::into),
        server: answer.server,
        ca: answer.ca.into(),
        tls_server_name: answer.tls_server_name,
        token: answer.access_token.into(),
    };
    let text = credentials
        .kubeconfig(&answer.namespace)
        .map_err(|error| failed(&error))?;
    // An answer that cannot be used must not replace a token that works.
    kubeconfig::parse(text.as_bytes(), allow).map_err(|error| failed(&error))?;
    let tunnel = answer.tunnel.filter(|_| gateway.tunnel_url.is_some());
    Ok(Issued {
        kubeconfig: text,
        tunnel_token: tunnel
            .map(|it| it.token)
            .filter(|it| it.len() <= MAX_TUNNEL_TOKEN),
        lifetime: Duration::from_secs(answer.expires_in.into()),
    })
}
