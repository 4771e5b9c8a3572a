//! The routes under `/api/auth`.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::Query,
    response::{IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use http::{HeaderMap, StatusCode, header};
use jiff::Timestamp;
use kbind_api::{
    gateway::{DeviceLogin, DeviceToken, DeviceTokenRequest},
    names,
};
use serde::Deserialize;
use url::Url;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    Browser, Caller, Login, State, Target,
    caller::DEMO,
    delivery::deliver,
    oidc::{self, Attempt, DevicePoll},
    redirect::is_loopback,
    session,
};
use crate::{
    body::Body,
    error::{Error, Result, quoted},
    metrics,
};

const BROWSER_LOGIN: &str = "browser login";
const DEVICE_LOGIN: &str = "device login";
/// How long a person may take at the identity provider.
const ATTEMPT: Duration = Duration::from_mins(15);
const ATTEMPT_COOKIE: &str = "kbind_login_";
/// Logins that were begun and left must not fill the browser's headers.
const MAX_ATTEMPTS: usize = 4;

pub fn router() -> OpenApiRouter<Arc<Login>> {
    OpenApiRouter::new()
        .routes(routes!(login))
        .routes(routes!(callback))
        .routes(routes!(logout))
        .routes(routes!(end_session))
        .routes(routes!(begin_device_login))
        .routes(routes!(poll_device_login))
}

fn provider(login: &Login) -> Result<&oidc::Provider> {
    match &login.browser {
        Some(Browser::Oidc(provider)) => Ok(provider),
        Some(Browser::Demo) => Err(Error::not_found(
            "the demo login has no identity provider; log in with a browser",
        )),
        None => Err(Error::not_found(
            "this gateway has no identity provider; use `kbind login --token` with a token of the provider's cluster",
        )),
    }
}

/// Each login has a cookie of its own, so that two tabs do not spoil each other's.
fn attempt_cookie(state: &str) -> String {
    format!("{ATTEMPT_COOKIE}{}", names::digest(state, 10))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Begin {
    /// A path on this gateway, or a loopback URL, which is given the token as `?token=`.
    #[serde(default)]
    #[param(required = false)]
    redirect: String,
    /// Under `--oidc-mock`, who to be.
    user: Option<String>,
    /// Under `--oidc-mock`, their groups, parted by commas.
    groups: Option<String>,
}

/// Begin a browser login
#[utoipa::path(get, path = "/api/auth/oidc/login", tag = "Login", params(Begin),
    responses((status = 303, description = "To the identity provider")))]
async fn login(state: State, Query(begin): Query<Begin>, headers: HeaderMap) -> Result<Response> {
    let (login, mut jar) = (state.0, CookieJar::from_headers(&headers));
    let target = Target::parse(&begin.redirect)?;
    if login.is_demo() {
        let token = login.admit("demo", demo_caller(begin, &headers))?;
        return deliver(&login, jar, target, &token);
    }
    let started = provider(&login)?.begin().await;
    let (url, attempt) = started.inspect_err(|error| metrics::login("oidc", Some(error)))?;
    let earlier: Vec<_> = jar
        .iter()
        .map(|cookie| cookie.name().to_owned())
        .filter(|name| name.starts_with(ATTEMPT_COOKIE))
        .collect();
    for name in earlier.into_iter().skip(MAX_ATTEMPTS - 1) {
        jar = jar.add(session::cookie(
            name,
            String::new(),
            Duration::ZERO,
            login.secure,
        ));
    }
    let sealed = login.keys.get()?.seal(
        BROWSER_LOGIN,
        &(&attempt, begin.redirect),
        Timestamp::now() + ATTEMPT,
    )?;
    let jar = jar.add(session::cookie(
        attempt_cookie(&attempt.state),
        sealed,
        ATTEMPT,
        login.secure,
    ));
    Ok((jar, Redirect::to(url.as_str())).into_response())
}

fn demo_caller(begin: Begin, headers: &HeaderMap) -> Result<Caller> {
    // A page whose own name was made to resolve to loopback must not get in.
    let host = headers
        .get(header::HOST)
        .and_then(|host| Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
    if !host.is_some_and(|host| is_loopback(&host)) {
        return Err(Error::forbidden(
            "the demo login works only at a loopback address",
        ));
    }
    let groups = begin
        .groups
        .as_deref()
        .unwrap_or(DEMO)
        .split(',')
        .map(|group| group.trim().to_owned());
    Caller::new(
        DEMO,
        begin.user.unwrap_or_else(|| DEMO.to_owned()),
        None,
        groups.collect(),
    )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Callback {
    state: String,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

/// End a browser login
#[utoipa::path(get, path = "/api/auth/oidc/callback", tag = "Login", params(Callback),
    responses(
        (status = 303, description = "To the login's `redirect`"),
        (status = 200, description = "For a login with many groups, a page that leads there by a refresh", content_type = "text/html")))]
async fn callback(
    login: State,
    Query(answer): Query<Callback>,
    jar: CookieJar,
) -> Result<Response> {
    let name = attempt_cookie(&answer.state);
    let (provider, keys) = (provider(&login)?, login.keys.get()?);
    let (attempt, redirect) = jar
        .get(&name)
        .and_then(|cookie| keys.open::<(Attempt, String)>(BROWSER_LOGIN, cookie.value()))
        .filter(|(attempt, _)| attempt.state == answer.state)
        .ok_or_else(|| {
            Error::bad_request(format!(
                "this login has expired, or was not begun in this browser at {}; log in again",
                login.origin
            ))
        })?;
    let caller = if let Some(code) = &answer.code {
        provider.finish(&attempt, code).await
    } else {
        let cause = answer
            .error_description
            .or(answer.error)
            .unwrap_or_default();
        Err(Error::forbidden(format!(
            "the identity provider did not log you in: {}",
            quoted(&cause)
        )))
    };
    let token = login.admit("oidc", caller)?;
    let jar = jar.add(session::cookie(
        name,
        String::new(),
        Duration::ZERO,
        login.secure,
    ));
    deliver(&login, jar, Target::parse(&redirect)?, &token)
}

/// End a browser's login, and clear its cookie
#[utoipa::path(method(get, post), path = "/api/auth/logout", tag = "Login",
    responses((status = 303, description = "To the portal")))]
async fn logout(login: State, headers: HeaderMap) -> Result<impl IntoResponse> {
    // After a failure of ours the cookie stays, so that the person can try again.
    let failure = login.sign_out(&headers).await.err();
    if let Some(error) = failure.filter(|error| error.status.is_server_error()) {
        return Err(error);
    }
    let jar = CookieJar::from_headers(&headers);
    let jar = session::store(jar, "", Duration::ZERO, login.secure);
    Ok((jar, Redirect::to("/")))
}

/// End the login that this request is sent with
#[utoipa::path(delete, path = "/api/auth/session", tag = "Login", security(("login" = [])),
    responses((status = 204, description = "No replica accepts it after 10 s")))]
async fn end_session(login: State, headers: HeaderMap) -> Result<StatusCode> {
    login.sign_out(&headers).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Begin a device login
#[utoipa::path(post, path = "/api/auth/device", tag = "Login",
    responses((status = 200, description = "What to show, and what to poll with", body = DeviceLogin)))]
async fn begin_device_login(login: State) -> Result<Json<DeviceLogin>> {
    let begun = provider(&login)?.begin_device().await;
    let (mut device, verifier) =
        begun.inspect_err(|error| metrics::login("device", Some(error)))?;
    device.device_code = login.keys.get()?.seal(
        DEVICE_LOGIN,
        &(&device.device_code, verifier),
        device.expires_at,
    )?;
    Ok(Json(device))
}

/// Poll a device login
#[utoipa::path(post, path = "/api/auth/device/token", tag = "Login", request_body = DeviceTokenRequest,
    responses(
        (status = 200, description = "The login token", body = DeviceToken),
        (status = 202, description = "The person has not finished", body = DeviceToken)))]
async fn poll_device_login(
    login: State,
    Body(poll): Body<DeviceTokenRequest>,
) -> Result<(StatusCode, Json<DeviceToken>)> {
    let provider = provider(&login)?;
    let (code, verifier): (String, String) = login
        .keys
        .get()?
        .open(DEVICE_LOGIN, &poll.device_code)
        .ok_or_else(oidc::device_expired)?;
    let caller = match provider.poll_device(&code, &verifier).await {
        Ok(DevicePoll::Pending { slow_down }) => {
            return Ok((
                StatusCode::ACCEPTED,
                Json(DeviceToken {
                    token: None,
                    pending: true,
                    slow_down,
                }),
            ));
        }
        Ok(DevicePoll::Done(caller)) => Ok(caller),
        Err(error) => Err(error),
    };
    let token = Some(login.admit("device", caller)?);
    Ok((
        StatusCode::OK,
        Json(DeviceToken {
            token,
            ..DeviceToken::default()
        }),
    ))
}
