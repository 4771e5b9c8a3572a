//! Create, update, patch and delete. Each is passed on to the stored object of the caller's own
//! namespace, after a dry run has shown that the result is valid.

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use kbind_client::{Key, rest};
use serde_json::{Value, json};

use super::translate::{Call, Refusal};
use super::{Server, read};

const MAX_BODY: usize = 3 << 20;
const OPTIONS: &[&str] = &[
    "dryRun",
    "fieldManager",
    "fieldValidation",
    "force",
    "gracePeriodSeconds",
    "propagationPolicy",
];

pub async fn answer(
    server: &Server,
    call: &Call,
    user: &Value,
    request: Request<Body>,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let bad = |why: String| Refusal::new(StatusCode::BAD_REQUEST, why);
    let body = to_bytes(body, MAX_BODY).await.map_err(|_| {
        Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the request is larger than 3 MiB",
        )
    })?;
    let body = kbind_text::yaml::documents(&body)
        .map_err(|error| bad(format!("the request cannot be read: {error}")))?
        .pop();
    let (api, body) = (call.kind.api(&server.client), body.unwrap_or(json!({})));
    let declared = head
        .headers
        .get(CONTENT_TYPE)
        .and_then(|it| it.to_str().ok())
        .unwrap_or_default();
    let patches = [rest::APPLY_PATCH, rest::MERGE_PATCH, rest::JSON_PATCH];
    let form = match patches
        .into_iter()
        .find(|form| declared.split(';').next() == Some(form))
    {
        _ if head.method != Method::PATCH => rest::JSON,
        Some(form) => form,
        None => {
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("a patch must be one of {}", patches.join(", ")),
            ));
        }
    };
    if form != rest::JSON_PATCH
        && (!body.is_object() || body.get("metadata").is_some_and(|it| !it.is_object()))
    {
        return Err(bad("the request is not an object".into()));
    }
    let own = api.path(&call.key(&call.namespace));
    match call.verb {
        "create" => create(server, call, body).await,
        "delete" => {
            let answer = send(server, call, Method::DELETE, &own, (form, &body), "").await?;
            Ok(Json(if answer["kind"] == "Status" {
                success()
            } else {
                call.shown(answer)
            })
            .into_response())
        }
        "deletecollection" => delete_all(server, call, &body).await,
        _ => {
            let stored = if form == rest::JSON_PATCH {
                body.clone()
            } else {
                call.stored(body.clone())
            };
            let exists = api
                .get_metadata(&call.key(&call.namespace))
                .await
                .map_err(|failure| call.refusal(&failure))?
                .is_some();
            if !exists && form == rest::APPLY_PATCH {
                call.authorize(&server.client, user, "create").await?;
            } else if !exists && let Some(global) = read::global_object(server, call).await? {
                call.authorize(&server.client, user, "create").await?;
                return hide(server, call, call.shown(global), (form, body)).await;
            }
            let written = checked(server, call, head.method, &own, (form, &stored)).await?;
            Ok((
                if exists {
                    StatusCode::OK
                } else {
                    StatusCode::CREATED
                },
                Json(written),
            )
                .into_response())
        }
    }
}

async fn delete_all(server: &Server, call: &Call, body: &Value) -> Result<Response, Refusal> {
    let api = call.kind.api(&server.client);
    for object in read::selected(server, call, &call.namespace).await?.0 {
        let key = Key::new(
            &call.namespace,
            &call
                .kind
                .stored_name(object["metadata"]["name"].as_str().unwrap_or_default()),
        );
        match send(
            server,
            call,
            Method::DELETE,
            &api.path(&key),
            (rest::JSON, body),
            "",
        )
        .await
        {
            Err(refusal) if refusal.0["code"] != 404 => return Err(refusal),
            _ => {}
        }
    }
    Ok(Json(success()).into_response())
}

fn success() -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Success"})
}

async fn create(server: &Server, call: &Call, object: Value) -> Result<Response, Refusal> {
    validate(call, &object)?;
    let path = call.kind.api(&server.client).query(&call.namespace).path;
    let written = send(
        server,
        call,
        Method::POST,
        &path,
        (rest::JSON, &call.stored(object)),
        "",
    )
    .await?;
    Ok((StatusCode::CREATED, Json(call.shown(written))).into_response())
}

/// An edit of a global object through another namespace makes a copy there.
async fn hide(
    server: &Server,
    call: &Call,
    mut object: Value,
    (form, body): (&str, Value),
) -> Result<Response, Refusal> {
    let marks = json!({"name": call.name, "labels": object["metadata"]["labels"]});
    object["metadata"] = marks;
    match form {
        rest::JSON => object = body,
        rest::MERGE_PATCH => json_patch::merge(&mut object, &body),
        _ => {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                format!(
                    "{} is in the namespace {}; patch it there",
                    call.name, server.global_namespace
                ),
            ));
        }
    }
    let (labels, mut annotations) = (
        object["metadata"]["labels"].take(),
        object["metadata"]["annotations"].take(),
    );
    annotations
        .as_object_mut()
        .and_then(|all| all.remove(kbind_api::packages::annotation::REPOSITORY));
    object["metadata"] = json!({"name": call.name, "labels": labels, "annotations": annotations});
    create(server, call, object).await
}

async fn checked(
    server: &Server,
    call: &Call,
    method: Method,
    path: &str,
    body: (&str, &Value),
) -> Result<Value, Refusal> {
    validate(
        call,
        &call.shown(send(server, call, method.clone(), path, body, "&dryRun=All").await?),
    )?;
    Ok(call.shown(send(server, call, method, path, body, "").await?))
}

fn validate(call: &Call, object: &Value) -> Result<(), Refusal> {
    let (kind, name) = (
        call.kind,
        object["metadata"]["name"].as_str().unwrap_or_default(),
    );
    kind.validate(name, &object["spec"]).map_err(|error| {
        let mut refusal = Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{kind:?} {name:?} is invalid: {error}"));
        refusal.0["details"] = json!({"kind": format!("{kind:?}"), "name": name, "causes": [{"field": error.path, "message": error.problem}]});
        refusal
    })
}

async fn send(
    server: &Server,
    call: &Call,
    method: Method,
    path: &str,
    (form, body): (&str, &Value),
    more: &str,
) -> Result<Value, Refusal> {
    let url = format!("{path}?{}{more}", call.passed(OPTIONS));
    rest::send(&server.client, method, &url, form, body.to_string().into())
        .await
        .map_err(|failure| call.refusal(&failure))
}
