//! The routes under `/api`, and their OpenAPI description. Each handler only translates
//! between HTTP and a function of `catalog`, `grants`, `inventory` or `apply`.

mod info;
mod keys;
mod tenant;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{Path, Query},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, Method, StatusCode, header};
use jiff::Timestamp;
use kbind_api::gateway::{
    Applied, ApplyRequest, BindRequest, BindResponse, BundleBody, Catalog, Clusters, ErrorBody,
    ExportDetail, GrantInfo, Grants, Instances, Me, Owners, Provider, RetainedInstances,
    RotateRequest, paths,
};
use serde::Deserialize;
use utoipa::{
    IntoParams, OpenApi,
    openapi::{
        Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};

use self::info::info;
use crate::{
    app::{App, State},
    apply,
    body::Body,
    catalog,
    error::{Error, Result},
    grants, inventory,
    login::{self, Caller},
    serving::ClientAddress,
};

const YAML: &str = "application/yaml";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "kbind gateway",
        description = "A provider's catalog, credentials and inventory."
    ),
    components(schemas(ErrorBody))
)]
struct Description;

pub fn router(app: &App) -> Router<Arc<App>> {
    let (router, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(healthz))
        .routes(routes!(provider))
        .routes(routes!(me))
        .routes(routes!(list_catalog))
        .routes(routes!(get_export))
        .routes(routes!(list_instances))
        .routes(routes!(list_owners))
        .routes(routes!(list_retained))
        .routes(routes!(bind))
        .routes(routes!(pick_up_bundle))
        .routes(routes!(list_clusters))
        .routes(routes!(list_grants))
        .routes(routes!(get_grant, revoke_grant))
        .routes(routes!(rotate_grant))
        .routes(routes!(approve_grant))
        .routes(routes!(deny_grant))
        .routes(routes!(apply_to_cluster))
        .routes(routes!(konnector))
        .merge(keys::router())
        .merge(tenant::router())
        .merge(login::routes::router().with_state(Arc::clone(&app.login)))
        .split_for_parts();
    complete(&mut description);
    router.route(paths::OPENAPI, get(Json(description)))
}

/// Adds what all routes share.
fn complete(description: &mut utoipa::openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description
        .components
        .get_or_insert_default()
        .add_security_scheme("login", bearer);
    let failure = ResponseBuilder::new()
        .description("A failure")
        .content(
            "application/json",
            Content::new(Some(Ref::from_schema_name("ErrorBody"))),
        )
        .build();
    for item in description.paths.paths.values_mut() {
        // Each needs an ID of its own, also where one function serves two methods.
        if let (Some(get), Some(post)) = (&item.get, &mut item.post) {
            post.operation_id = get.operation_id.as_ref().map(|id| format!("{id}_by_post"));
        }
        for operation in [&mut item.get, &mut item.post, &mut item.delete]
            .into_iter()
            .flatten()
        {
            operation
                .responses
                .responses
                .insert("default".to_owned(), failure.clone().into());
        }
    }
}

/// Check that the gateway runs
#[utoipa::path(get, path = "/api/healthz", tag = "Provider", responses((status = 200, description = "`ok`", body = str)))]
async fn healthz() -> &'static str {
    "ok"
}

/// Read who runs this gateway, and how to log in
#[utoipa::path(get, path = "/api/provider", tag = "Provider", responses((status = 200, description = "The provider", body = Provider)))]
async fn provider(app: State) -> Json<Provider> {
    Json(Provider {
        name: app.flags.provider_name.clone(),
        version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        auth_methods: app.login.methods(),
        apply_enabled: app.flags.enable_apply,
        konnector_image: app.flags.konnector_image.clone(),
    })
}

/// Read the konnector's install manifest
#[utoipa::path(get, path = "/api/konnector", tag = "Provider",
    responses((status = 200, description = "The manifest", body = str, content_type = "application/yaml")))]
async fn konnector(app: State) -> Result<Response> {
    let manifest = app.konnector.clone().ok_or_else(apply::no_image)?;
    Ok(([(header::CONTENT_TYPE, YAML)], manifest).into_response())
}

/// Read who you are
#[utoipa::path(get, path = "/api/me", tag = "Login", security(("login" = [])), responses((status = 200, description = "The caller", body = Me)))]
async fn me(caller: Caller) -> Json<Me> {
    Json(Me {
        subject: caller.subject(),
        display_name: Some(caller.name().to_owned()),
        groups: caller.groups,
        admin: caller.admin,
    })
}

/// List the Exports that you may bind
#[utoipa::path(get, path = "/api/catalog", tag = "Catalog", security(("login" = [])), responses((status = 200, description = "The catalog", body = Catalog)))]
async fn list_catalog(app: State, caller: Caller) -> Result<Json<catalog::Listing>> {
    catalog::list(&app.caches, &caller).map(Json)
}

/// Read an Export with its schemas, example and history
#[utoipa::path(get, path = "/api/catalog/{export}", tag = "Catalog", security(("login" = [])), params(("export" = String, Path)),
    responses((status = 200, description = "The Export", body = ExportDetail)))]
async fn get_export(
    app: State,
    caller: Caller,
    Path(export): Path<String>,
) -> Result<Json<ExportDetail>> {
    let export = catalog::bindable(&app.caches, &caller, &export)?;
    catalog::detail(&app.caches, &export).map(Json)
}

/// List your objects of an Export
#[utoipa::path(get, path = "/api/catalog/{export}/instances", tag = "Inventory", security(("login" = [])), params(("export" = String, Path)),
    responses((status = 200, description = "The objects on the provider", body = Instances)))]
async fn list_instances(
    app: State,
    caller: Caller,
    Path(export): Path<String>,
) -> Result<Json<Instances>> {
    inventory::instances(&app, &caller, &export).await.map(Json)
}

/// List the objects that your revoked Grants have left behind
#[utoipa::path(get, path = "/api/retained", tag = "Inventory", security(("login" = [])),
    responses((status = 200, description = "The objects on the provider", body = RetainedInstances)))]
async fn list_retained(app: State, caller: Caller) -> Result<Json<RetainedInstances>> {
    let retained = inventory::retained(&app.caches, &caller)?;
    let instances = retained.iter().map(inventory::Retained::instance).collect();
    Ok(Json(RetainedInstances { instances }))
}

/// List your clusters
#[utoipa::path(get, path = "/api/clusters", tag = "Inventory", security(("login" = [])), responses((status = 200, description = "The clusters", body = Clusters)))]
async fn list_clusters(app: State, caller: Caller) -> Result<Json<Clusters>> {
    inventory::clusters(&app.caches, &caller).map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Consumer {
    /// The cluster's name, as it would be given to a bind.
    #[serde(rename = "consumerID")]
    consumer_id: Option<String>,
}

/// List who, of you and your teams, has data of an Export
#[utoipa::path(get, path = "/api/catalog/{export}/owners", tag = "Grants", security(("login" = [])), params(("export" = String, Path), Consumer),
    responses((status = 200, description = "As whom to bind to get that data back", body = Owners)))]
async fn list_owners(
    app: State,
    caller: Caller,
    Path(export): Path<String>,
    Query(consumer): Query<Consumer>,
) -> Result<Json<Owners>> {
    let export = catalog::bindable(&app.caches, &caller, &export)?;
    let consumer_id = consumer.consumer_id.filter(|id| !id.is_empty());
    let owners =
        grants::owners::find(&app.caches, &caller, &export, consumer_id.as_deref()).await?;
    Ok(Json(Owners { owners }))
}

/// Get credentials for an Export
#[utoipa::path(post, path = "/api/bind", tag = "Grants", security(("login" = [])), request_body = BindRequest,
    responses(
        (status = 200, description = "Where to pick up the bundle", body = BindResponse),
        (status = 202, description = "An admin must approve first", body = BindResponse)))]
async fn bind(
    app: State,
    caller: Caller,
    Body(request): Body<BindRequest>,
) -> Result<(StatusCode, Json<BindResponse>)> {
    let answer = grants::bind(&app, &caller, &request).await?;
    Ok((
        if answer.pending {
            StatusCode::ACCEPTED
        } else {
            StatusCode::OK
        },
        Json(answer),
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BundleOptions {
    /// Gives the bundle a Binding in this namespace in place of the ClusterBinding.
    namespace: Option<String>,
    /// With `false`, the bundle has no code that enrols a cluster's key.
    code: Option<bool>,
    /// Whether it has its roles. By default YAML has them, and JSON does not.
    roles: Option<bool>,
}

/// Pick up a bundle, once
#[utoipa::path(get, path = "/api/bundle/{token}", tag = "Grants", params(("token" = String, Path), BundleOptions),
    responses((status = 200, description = "The bundle", content((str = "application/yaml"), (BundleBody = "application/json")))))]
async fn pick_up_bundle(
    app: State,
    method: Method,
    headers: HeaderMap,
    Extension(ClientAddress(address)): Extension<ClientAddress>,
    Path(token): Path<String>,
    Query(options): Query<BundleOptions>,
) -> Result<Response> {
    grants::check_namespace(options.namespace.as_deref())?;
    let as_json = headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("application/json"));
    if method == Method::HEAD {
        grants::peek(&app, &token).await?;
        return Ok([(
            header::CONTENT_TYPE,
            if as_json { "application/json" } else { YAML },
        )]
        .into_response());
    }
    let actor = match app.login.credential(&headers) {
        login::Credential::Known(caller) => format!("{} at {address}", caller.subject()),
        _ => format!("the holder of the URL at {address}"),
    };
    let wants_code = options.code != Some(false);
    grants::pick_up(&app, &token, (&actor, wants_code), |grant, bundle| {
        let bundle = bundle.in_namespace(options.namespace.as_deref());
        let bundle = bundle.beside(grants::claimed_namespaces(&app, grant)?);
        let bundle = bundle.with_roles(options.roles.unwrap_or(!as_json).then(Default::default));
        if as_json {
            return Ok(Json(BundleBody {
                bundle: bundle.objects(),
            })
            .into_response());
        }
        let yaml = bundle
            .to_yaml()
            .map_err(|error| Error::internal(error.to_string()))?;
        let file = format!("attachment; filename=\"{}.yaml\"", bundle.name());
        Ok((
            [
                (header::CONTENT_TYPE, YAML),
                (header::CONTENT_DISPOSITION, &file),
            ],
            yaml,
        )
            .into_response())
    })
    .await
}

/// Have the gateway apply a bundle to your cluster
#[utoipa::path(post, path = "/api/apply", tag = "Grants", security(("login" = [])), request_body = ApplyRequest,
    responses((status = 200, description = "What was applied", body = Applied)))]
async fn apply_to_cluster(
    app: State,
    caller: Caller,
    Body(request): Body<ApplyRequest>,
) -> Result<Json<Applied>> {
    apply::apply(&app, &caller, request).await.map(Json)
}

/// List your Grants
#[utoipa::path(get, path = "/api/grants", tag = "Grants", security(("login" = [])), responses((status = 200, description = "The Grants", body = Grants)))]
async fn list_grants(app: State, caller: Caller) -> Result<Json<Grants>> {
    let (usages, now) = (inventory::usages(&app.caches, &caller)?, Timestamp::now());
    Ok(Json(Grants {
        grants: usages.iter().map(|usage| usage.info(now)).collect(),
        refusals: app.refusals.of(&app.caches, &caller),
    }))
}

/// Read a Grant
#[utoipa::path(get, path = "/api/grants/{grant}", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)),
    responses((status = 200, description = "The Grant", body = GrantInfo)))]
async fn get_grant(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
) -> Result<Json<GrantInfo>> {
    info(&app, grants::find(&app, &caller, &grant)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Why {
    /// An admin's reason, which the tenant is shown. At most 500 bytes.
    #[serde(default)]
    reason: String,
}

/// Revoke a Grant, and keep its data
#[utoipa::path(delete, path = "/api/grants/{grant}", tag = "Grants", security(("login" = [])), params(("grant" = String, Path), Why),
    responses(
        (status = 200, description = "Access has ended", body = GrantInfo),
        (status = 202, description = "The issuer has not confirmed it yet", body = GrantInfo)))]
async fn revoke_grant(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Query(Why { reason }): Query<Why>,
) -> Result<(StatusCode, Json<GrantInfo>)> {
    let (grant, ended) = grants::revoke(&app, &caller, &grant, &reason).await?;
    Ok((
        if ended {
            StatusCode::OK
        } else {
            StatusCode::ACCEPTED
        },
        info(&app, grant)?,
    ))
}

/// Replace a Grant's token
#[utoipa::path(post, path = "/api/grants/{grant}/rotate", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)), request_body = RotateRequest,
    responses((status = 200, description = "Where to pick up the new bundle", body = BindResponse)))]
async fn rotate_grant(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Body(request): Body<RotateRequest>,
) -> Result<Json<BindResponse>> {
    grants::rotate(&app, &caller, &grant, &request, None)
        .await
        .map(Json)
}

/// Approve a Grant, or its request for wider rights
#[utoipa::path(post, path = "/api/grants/{grant}/approve", tag = "Grants", security(("login" = [])), params(("grant" = String, Path)),
    responses((status = 200, description = "The Grant", body = GrantInfo)))]
async fn approve_grant(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
) -> Result<Json<GrantInfo>> {
    info(&app, grants::approve(&app, &caller, &grant, None).await?)
}

/// Deny a Grant, or its request for wider rights
#[utoipa::path(post, path = "/api/grants/{grant}/deny", tag = "Grants", security(("login" = [])), params(("grant" = String, Path), Why),
    responses((status = 200, description = "The Grant", body = GrantInfo)))]
async fn deny_grant(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Query(Why { reason }): Query<Why>,
) -> Result<Json<GrantInfo>> {
    info(
        &app,
        grants::deny(&app, &caller, &grant, None, &reason).await?,
    )
}
