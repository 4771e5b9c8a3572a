//! What all pages share: the frame, the way to the login, and the error page.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::{FromRequestParts, Request},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use http::{Method, StatusCode, Uri, header, request::Parts};
use kbind_client::rest::escape;
use tokio::sync::OwnedSemaphorePermit;

use super::assets;
use crate::{
    app::{App, State},
    error::{Error, Result},
    login::{Caller, Credential},
};

pub type Page = Result<Html<String>>;

pub fn render(template: &impl Template) -> Page {
    template
        .render()
        .map(Html)
        .map_err(|error| Error::internal(format!("cannot draw the page: {error}")))
}

/// What is around a page's content.
pub struct Frame {
    pub provider: String,
    pub caller: Option<Caller>,
    /// The entry of the navigation that is lit.
    pub section: &'static str,
    pub demo: bool,
    /// For an admin, how many requests wait.
    pub waiting: usize,
    pub assets: &'static str,
}

impl Frame {
    pub fn new(app: &App, caller: Option<&Caller>, section: &'static str) -> Self {
        let grants = caller
            .filter(|caller| caller.admin)
            .and_then(|_| app.caches.grants.all().ok());
        let open = grants.iter().flatten().filter(|grant| {
            grant.spec.awaits_approval() && grant.metadata.deletion_timestamp.is_none()
        });
        Self {
            provider: app.flags.provider_name.clone(),
            caller: caller.cloned(),
            section,
            demo: app.login.is_demo(),
            waiting: open.count(),
            assets: &assets::VERSION,
        }
    }
}

/// A caller who is sent to the login page, and back, if they have to log in.
pub struct Viewer(pub Caller);

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        match Caller::from_request_parts(parts, app).await {
            Ok(caller) => Ok(Self(caller)),
            Err(error) if error.status == StatusCode::UNAUTHORIZED => {
                // A form's page has what was typed in its address.
                let page = match parts.method {
                    Method::GET => Some(parts.uri.clone()),
                    _ => parts
                        .headers
                        .get(header::REFERER)
                        .and_then(|it| Uri::try_from(it.as_bytes()).ok()),
                };
                let back = page
                    .as_ref()
                    .and_then(Uri::path_and_query)
                    .map_or("/", |path| path.as_str());
                Err(Redirect::to(&format!("/login?redirect={}", escape(back))).into_response())
            }
            Err(error) => Err(error.into_response()),
        }
    }
}

/// The request's permit from [`App::trees`].
pub struct ParsePermit(
    #[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit,
);

impl FromRequestParts<Arc<App>> for ParsePermit {
    type Rejection = Error;

    async fn from_request_parts(_: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let permit = Arc::clone(&app.trees).acquire_owned().await;
        permit
            .map(Self)
            .map_err(|error| Error::internal(error.to_string()))
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    frame: Frame,
    code: u16,
    heading: &'a str,
    message: String,
}

/// Shows a failure to a browser as a page, in place of its JSON.
pub async fn error_page(app: State, request: Request, next: Next) -> Response {
    let accept = request
        .headers()
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok());
    let headers = accept
        .is_some_and(|accept| accept.starts_with("text/html"))
        .then(|| request.headers().clone());
    let mut response = next.run(request).await;
    let (Some(headers), Some(error)) = (headers, response.extensions_mut().remove::<Error>())
    else {
        return response;
    };
    let caller = match app.login.credential(&headers) {
        known @ Credential::Known(_) => app.login.identify(known).await.ok(),
        _ => None,
    };
    let heading = match error.status.as_u16() {
        401 | 403 => "That is not open to you",
        404 => "Nothing here",
        410 => "This link no longer works",
        429 => "Too many requests",
        500.. => "Something is down on our side",
        _ => "That did not work",
    };
    let page = ErrorPage {
        frame: Frame::new(&app, caller.as_ref(), ""),
        code: error.status.as_u16(),
        heading,
        message: super::text::sentence(&error.message),
    };
    let Ok(page) = render(&page) else {
        return response;
    };
    let (mut parts, _) = response.into_parts();
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, page).into_response()
}
