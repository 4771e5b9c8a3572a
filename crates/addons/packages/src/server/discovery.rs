//! What the API says of itself.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header::CONTENT_TYPE};
use kbind_api::packages::{DATA_API, INTERNAL_API};
use kbind_client::rest;
use kube::Client;
use serde_json::json;
use serde_json::value::RawValue;

use super::translate::{Refusal, group, outward};
use crate::catalog::Stored;

const VERBS: [&str; 8] = [
    "create",
    "delete",
    "deletecollection",
    "get",
    "list",
    "patch",
    "update",
    "watch",
];

pub async fn answer(client: &Client, path: &str) -> Result<Response, Refusal> {
    let (path, api) = (path.trim_matches('/'), format!("apis/{DATA_API}"));
    let answer = if path == api {
        let resources = [(Stored::Package, "pkg"), (Stored::PackageMetadata, "pkgm")].map(|(kind, short)| {
            let name = format!("{kind:?}");
            json!({"name": kind.plural(), "singularName": name.to_lowercase(), "kind": name, "shortNames": [short], "namespaced": true, "verbs": VERBS})
        });
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": DATA_API, "resources": resources})
    } else if path == format!("apis/{}", group()) {
        let version = json!({"groupVersion": DATA_API, "version": DATA_API.rsplit('/').next()});
        json!({"apiVersion": "v1", "kind": "APIGroup", "name": group(), "versions": [version], "preferredVersion": version})
    } else if path == "openapi/v3" {
        json!({"paths": {&api: {"serverRelativeURL": format!("/openapi/v3/{api}")}}})
    } else if path == format!("openapi/v3/{api}") {
        let stored =
            rest::get::<Box<RawValue>>(client, &format!("/openapi/v3/apis/{INTERNAL_API}")).await;
        let stored = stored.map_err(|failure| {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, failure.to_string())
        })?;
        return Ok(([(CONTENT_TYPE, rest::JSON)], outward(stored.get())).into_response());
    } else {
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            "the server could not find the requested resource",
        ));
    };
    Ok(Json(answer).into_response())
}
