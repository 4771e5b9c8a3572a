//! What the gateway sends to identity providers that are stricter than the one in `e2e/oidc`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use axum::{
    Form, Json, Router,
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, StatusCode};
use kbind_e2e::{Answer, Context, Result, Service, Value, gateway::Client, json, oidc::Visitor};
use sha2::{Digest, Sha256};

use crate::{Provider, refused};

type Fields = BTreeMap<String, String>;

#[derive(Default)]
struct Seen {
    /// How each request named the client.
    ways: Vec<&'static str>,
    challenge: Option<String>,
    /// How many requests to refuse with 429.
    busy: u32,
}

/// It takes one way of client authentication, and insists on PKCE. Nobody ever logs in.
struct Strict {
    gateway: Service,
    seen: Arc<Mutex<Seen>>,
}

fn respond(
    seen: &mut Seen,
    takes: &str,
    headers: &HeaderMap,
    form: &Fields,
) -> (StatusCode, Value) {
    if let Some(left) = seen.busy.checked_sub(1) {
        seen.busy = left;
        return (
            StatusCode::TOO_MANY_REQUESTS,
            json!({"errorCode": "E0000047"}),
        );
    }
    let basic = headers.get("authorization");
    let (id, secret) = (form.get("client_id"), form.get("client_secret"));
    let way = match (basic, id, secret) {
        (Some(basic), None, None) if basic == "Basic a2JpbmQ6czNjcmV0" => "basic",
        (None, Some(id), Some(secret)) if id == "kbind" && secret == "s3cret" => "post",
        _ => "mixed",
    };
    seen.ways.push(way);
    let error = |error| (StatusCode::BAD_REQUEST, json!({"error": error}));
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let proof = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(field("code_verifier")));
    match field("grant_type") {
        _ if way != takes => error("invalid_client"),
        "" if field("code_challenge_method") == "S256" => {
            seen.challenge = form.get("code_challenge").cloned();
            let login = json!({"device_code": "d", "user_code": "u", "verification_uri": "/"});
            (StatusCode::OK, login)
        }
        "authorization_code" => error("invalid_grant"),
        _ if seen.challenge == Some(proof) => error("authorization_pending"),
        _ => error("invalid_request"),
    }
}

impl Strict {
    async fn start(offers: Value, takes: &'static str, device_path: &str) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let issuer = format!("http://{}", listener.local_addr()?);
        let at = |path: &str| format!("{issuer}{path}");
        let metadata = json!({
            "issuer": issuer, "authorization_endpoint": at("/auth"), "token_endpoint": at("/token"),
            "device_authorization_endpoint": at(device_path), "jwks_uri": at("/keys"),
            "response_types_supported": ["code"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"], "token_endpoint_auth_methods_supported": offers,
        });
        let seen = Arc::<Mutex<Seen>>::default();
        let record = seen.clone();
        let endpoint = move |headers: HeaderMap, Form(form): Form<Fields>| {
            let mut seen = record.lock().unwrap_or_else(PoisonError::into_inner);
            let (code, body) = respond(&mut seen, takes, &headers, &form);
            std::future::ready((code, Json(body)))
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(Json(metadata)))
            .route("/keys", get(Json(json!({"keys": []}))))
            .route("/token", post(endpoint.clone()))
            .route(device_path, post(endpoint));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let gateway = Provider::shared().await?.cluster.gateway().args([
            &format!("--oidc-issuer-url={issuer}"),
            "--oidc-client-id=kbind",
            "--oidc-client-secret=s3cret",
        ]);
        let gateway = gateway.start().await?;
        Ok(Self { gateway, seen })
    }

    async fn post(&self, path: &str, body: Value) -> Result<Answer> {
        Client::new(self.gateway.url(), None).post(path, body).await
    }
}

#[tokio::test]
async fn each_request_names_the_client_in_one_way_and_a_device_login_has_pkce() -> Result<()> {
    let both = json!(["client_secret_basic", "client_secret_post"]);
    for (offers, takes, ways) in [
        (both.clone(), "post", vec!["post"]),
        (both, "basic", vec!["post", "basic"]),
        (json!(["client_secret_basic"]), "basic", vec!["basic"]),
        (Value::Null, "basic", vec!["basic"]),
    ] {
        let idp = Strict::start(offers, takes, "/device").await?;
        idp.seen.lock().unwrap().busy = 1;
        let login = idp.post("/api/auth/device", Value::Null).await?.ok()?;
        let poll = idp.post("/api/auth/device/token", login).await?;
        assert_eq!((poll.code, poll.body), (202, json!({"pending": true})));

        let (mut visitor, url) = (Visitor::new("", &[])?, idp.gateway.url());
        let begun = visitor
            .until(&format!("{url}/api/auth/oidc/login"), "/auth")
            .await?;
        let state = begun.query_pairs().find(|(key, _)| key == "state");
        let state = state.context("no state")?.1;
        let callback = format!("{url}/api/auth/oidc/callback?code=spent&state={state}");
        let (_, body) = visitor.visit(&callback).await?;
        assert!(body.contains("already used"), "{body}");
        assert_eq!(idp.seen.lock().unwrap().ways, ways.repeat(3));
    }
    Ok(())
}

#[tokio::test]
async fn dex_never_gets_the_client_secret_with_a_device_request() -> Result<()> {
    let offers = json!(["client_secret_basic", "client_secret_post"]);
    let idp = Strict::start(offers, "post", "/device/code").await?;
    refused(
        &idp.post("/api/auth/device", Value::Null).await?,
        404,
        "public client",
    )?;
    assert!(idp.seen.lock().unwrap().ways.is_empty());
    Ok(())
}
