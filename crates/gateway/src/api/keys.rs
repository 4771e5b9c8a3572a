//! The routes for clusters' keys, and for the tokens that they get.

use std::sync::Arc;

use axum::{
    Form, Json,
    extract::{Path, rejection::FormRejection},
};
use kbind_api::gateway::{
    ClusterRequest, GrantInfo,
    token::{TokenRequest, TokenResponse},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::info::info;
use crate::{
    app::{App, State},
    body::Body,
    error::{Error, Result},
    grants::{keys, token},
    login::Caller,
};

pub fn router() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(get_token))
        .routes(routes!(add_cluster))
        .routes(routes!(remove_cluster))
}

/// Get a token for a cluster's assertion
#[utoipa::path(post, path = "/api/token", tag = "Grants",
    request_body(content = TokenRequest, content_type = "application/x-www-form-urlencoded"),
    responses((status = 200, description = "The token, and the API server that it is for", body = TokenResponse)))]
async fn get_token(
    app: State,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Json<TokenResponse>> {
    let Form(request) = form.map_err(|_| {
        Error::bad_request("the body must be a form with the fields grant_type and assertion")
    })?;
    token::exchange(&app, &request).await.map(Json)
}

/// Let a cluster use a Grant
#[utoipa::path(post, path = "/api/grants/{grant}/clusters", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)), request_body = ClusterRequest,
    responses((status = 200, description = "The Grant", body = GrantInfo)))]
async fn add_cluster(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Body(request): Body<ClusterRequest>,
) -> Result<Json<GrantInfo>> {
    info(
        &app,
        keys::add(&app, &caller, &grant, &request.public_key).await?,
    )
}

/// End a cluster's use of a Grant
#[utoipa::path(delete, path = "/api/grants/{grant}/clusters/{key}", tag = "Grants", security(("login" = [])), params(("grant" = String, Path), ("key" = String, Path)),
    responses((status = 200, description = "The Grant", body = GrantInfo)))]
async fn remove_cluster(
    app: State,
    caller: Caller,
    Path((grant, key)): Path<(String, String)>,
) -> Result<Json<GrantInfo>> {
    info(&app, keys::remove(&app, &caller, &grant, &key).await?)
}
