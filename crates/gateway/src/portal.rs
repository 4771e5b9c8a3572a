//! The portal: pages rendered from the same functions that answer the API.
//!
//! Templates escape all text. Only two things go in as HTML: sanitised Markdown, and what another
//! template has rendered. One script adds search, copying, and the parts that load on demand.

mod admin;
mod assets;
mod browse;
mod connect;
mod fields;
mod form;
mod instance;
mod keys;
mod manifest;
mod mine;
mod offboard;
mod page;
mod reissue;
mod service;
mod text;
mod transfer;

use std::sync::Arc;

use axum::{
    Router,
    routing::{get, post},
};
pub use page::error_page;

use crate::{app::App, login::delivery};

pub fn router(app: &App) -> Router<Arc<App>> {
    Router::new()
        .route("/", get(browse::catalog))
        .route(
            "/login",
            get(browse::sign_in).post(browse::sign_in_with_token),
        )
        .route(
            delivery::PATH,
            get(delivery::resume).with_state(Arc::clone(&app.login)),
        )
        .route("/assets/{file}", get(assets::serve))
        .route("/services/{export}", get(service::overview))
        .route("/services/{export}/schema", get(service::schema))
        .route(
            "/services/{export}/schema/fields",
            get(service::schema_fields),
        )
        .route("/services/{export}/history", get(service::history))
        .route(
            "/services/{export}/create",
            get(service::create).post(service::manifest),
        )
        .route(
            "/services/{export}/create/fields",
            get(service::form_fields).post(service::draft),
        )
        .route(
            "/services/{export}/connect",
            get(connect::ask).post(connect::bind),
        )
        .route("/my", get(mine::list))
        .route(
            "/grants/{grant}/instances/{api}/{name}",
            get(instance::show),
        )
        .route(
            "/grants/{grant}/instances/{api}/{name}/logs",
            get(instance::logs),
        )
        .route("/grants/{grant}/progress", get(connect::progress))
        .route(
            "/grants/{grant}/rotate",
            get(mine::ask_rotate).post(connect::rotate),
        )
        .route(
            "/grants/{grant}/revoke",
            get(mine::ask_revoke).post(mine::revoke),
        )
        .route(
            "/grants/{grant}/clusters",
            get(keys::list).post(keys::change),
        )
        .route(
            "/grants/{grant}/transfer",
            get(transfer::ask).post(transfer::transfer),
        )
        .route("/grants/{grant}/dismiss", post(mine::dismiss))
        .route("/grants/{grant}/prune", post(mine::prune))
        .route("/grants/{grant}/approve", post(admin::approve))
        .route("/grants/{grant}/deny", post(admin::deny))
        .route("/admin", get(admin::overview))
        .route(
            "/admin/offboard",
            get(offboard::ask).post(offboard::offboard),
        )
        .route(
            "/admin/reissue/{export}",
            get(reissue::ask).post(reissue::reissue),
        )
}
