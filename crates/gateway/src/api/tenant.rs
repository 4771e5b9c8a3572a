//! The routes by which a member hands a tenant over, fetches its bundle afterwards, ends its
//! deletions early, or enters the tunnel.

use std::sync::Arc;

use axum::{Json, extract::Path};
use kbind_api::gateway::{BindResponse, GrantInfo, Grants, PruneRequest, TransferRequest};
use kbind_api::tunnel::TunnelToken;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::info::info;
use crate::{
    app::{App, State},
    body::Body,
    error::Result,
    grants,
    login::Caller,
};

pub fn router() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::new()
        .routes(routes!(transfer_tenant))
        .routes(routes!(offer_bundle))
        .routes(routes!(prune_deleted))
        .routes(routes!(enter_tunnel))
}

/// Hand a Grant's tenant to a team
#[utoipa::path(post, path = "/api/grants/{grant}/transfer", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)), request_body = TransferRequest,
    responses((status = 200, description = "All Grants of the tenant", body = Grants)))]
async fn transfer_tenant(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Body(request): Body<TransferRequest>,
) -> Result<Json<Grants>> {
    let all = grants::transfer(&app, &caller, &grant, &request).await?;
    let infos = all.into_iter().map(|grant| Ok(info(&app, grant)?.0));
    let grants = infos.collect::<Result<_>>()?;
    Ok(Json(Grants {
        grants,
        refusals: Vec::new(),
    }))
}

/// Get a Grant's bundle again, without changing its terms
#[utoipa::path(post, path = "/api/grants/{grant}/pickup", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)),
    responses((status = 200, description = "Where to pick up the bundle", body = BindResponse)))]
async fn offer_bundle(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
) -> Result<Json<BindResponse>> {
    grants::offer_again(&app, &caller, &grant).await.map(Json)
}

/// Delete the copies of deleted objects before their retention ends
#[utoipa::path(post, path = "/api/grants/{grant}/prune", tag = "Inventory", security(("login" = [])), params(("grant" = String, Path)), request_body = PruneRequest,
    responses((status = 200, description = "They are being deleted", body = GrantInfo)))]
async fn prune_deleted(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Body(request): Body<PruneRequest>,
) -> Result<Json<GrantInfo>> {
    let grant = grants::prune(&app, &caller, &grant, request.deletions).await?;
    info(&app, grant)
}

/// Get a token of ten minutes that only the tunnel accepts
#[utoipa::path(post, path = "/api/grants/{grant}/tunnel", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)),
    responses((status = 200, description = "The token, and the tunnel that it is for", body = TunnelToken)))]
async fn enter_tunnel(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
) -> Result<Json<TunnelToken>> {
    grants::tunnel::admit(&app, &caller, &grant).await.map(Json)
}
