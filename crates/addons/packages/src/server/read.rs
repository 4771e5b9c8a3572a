//! Get, list and watch. A namespace has its own objects, and the global ones that it does not hide.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use http::{StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Namespace;
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::DATA_API;
use kbind_client::{Api, Key, Object, rest};
use serde_json::{Value, json};
use tokio::io::AsyncBufReadExt;
use tokio_util::io::StreamReader;

use super::Server;
use super::translate::{Call, Form, Refusal};
use crate::catalog::{Stored, sees_global};

const SELECTABLE: [&str; 4] = [
    "metadata.name",
    "metadata.namespace",
    "spec.refName",
    "spec.version",
];
const META: &str = "meta.k8s.io/v1";

/// The global namespace, if the call's own sees that.
async fn global<'a>(server: &'a Server, call: &Call) -> Result<Option<&'a str>, Refusal> {
    if call.namespace.is_empty() || call.namespace == server.global_namespace {
        return Ok(None);
    }
    let namespace = Api::of::<Namespace>(&server.client, PACKAGES)
        .get_metadata(&Key::cluster(&call.namespace))
        .await;
    let namespace = namespace.map_err(|failure| call.refusal(&failure))?;
    Ok(sees_global(namespace.as_ref()).then_some(&*server.global_namespace))
}

/// The global object of the call's name, as it is stored.
pub async fn global_object(server: &Server, call: &Call) -> Result<Option<Value>, Refusal> {
    let Some(namespace) = global(server, call).await? else {
        return Ok(None);
    };
    call.kind
        .api(&server.client)
        .get(&call.key(namespace))
        .await
        .map_err(|failure| call.refusal(&failure))
}

pub async fn get(server: &Server, call: &Call) -> Result<Response, Refusal> {
    let path = call
        .kind
        .api(&server.client)
        .path(&call.key(&call.namespace));
    let object = match rest::get(&server.client, &path).await {
        Err(failure) if failure.code() == Some(404) => global_object(server, call)
            .await?
            .ok_or_else(|| call.refusal(&failure))?,
        own => own.map_err(|failure| call.refusal(&failure))?,
    };
    Ok(Json(in_form(call, call.shown(object))).into_response())
}

/// The objects of one namespace that the call selects, and the version of that list.
pub async fn selected(
    server: &Server,
    call: &Call,
    namespace: &str,
) -> Result<(Vec<Value>, Value), Refusal> {
    check_fields(call)?;
    let path = format!(
        "{}?{}",
        call.kind.api(&server.client).query(namespace).path,
        call.passed(&["labelSelector"])
    );
    let mut list: Value = rest::get(&server.client, &path)
        .await
        .map_err(|failure| call.refusal(&failure))?;
    let items = list["items"]
        .as_array_mut()
        .map(std::mem::take)
        .unwrap_or_default();
    let items = items
        .into_iter()
        .map(|item| call.shown(item))
        .filter(|item| has_fields(call, item));
    Ok((items.collect(), list["metadata"]["resourceVersion"].take()))
}

/// The stored names of the objects in the call's own namespace, which hide global ones.
async fn own_names(server: &Server, call: &Call) -> Result<BTreeSet<String>, Refusal> {
    let api = call.kind.api(&server.client);
    let own = api
        .list::<Object>(&api.query(&call.namespace).metadata_only())
        .await
        .map_err(|failure| call.refusal(&failure))?;
    Ok(own.iter().map(|object| object.name().to_owned()).collect())
}

pub async fn list(server: &Server, call: &Call) -> Result<Response, Refusal> {
    // A watch from the version of the first list misses nothing of either.
    let (mut items, version) = selected(server, call, &call.namespace).await?;
    if let Some(namespace) = global(server, call).await? {
        let (hidden, (global, _)) =
            tokio::try_join!(own_names(server, call), selected(server, call, namespace))?;
        let name = |item: &Value| {
            item["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        let global = global
            .into_iter()
            .filter(|item| !hidden.contains(&call.kind.stored_name(&name(item))));
        items = global
            .chain(items)
            .map(|item| (name(&item), item))
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .collect();
    }
    let metadata = json!({"resourceVersion": version});
    let list = match call.form {
        Form::Whole => {
            json!({"apiVersion": DATA_API, "kind": format!("{:?}List", call.kind), "metadata": metadata, "items": items})
        }
        Form::Metadata => {
            json!({"apiVersion": META, "kind": "PartialObjectMetadataList", "metadata": metadata, "items": items.iter().map(partial).collect::<Vec<_>>()})
        }
        Form::Table => table(call, &items, &metadata),
    };
    Ok(Json(list).into_response())
}

pub async fn watch(server: &Server, call: Call) -> Result<Response, Refusal> {
    check_fields(&call)?;
    let (api, global) = (
        call.kind.api(&server.client),
        global(server, &call).await?.map(str::to_owned),
    );
    let own = if global.is_some() {
        own_names(server, &call).await?
    } else {
        BTreeSet::new()
    };
    // One watch on all namespaces keeps the events of the two in the order of their versions.
    let path = api
        .query(if global.is_some() {
            ""
        } else {
            &call.namespace
        })
        .path;
    let passed = call.passed(&[
        "labelSelector",
        "resourceVersion",
        "resourceVersionMatch",
        "sendInitialEvents",
        "allowWatchBookmarks",
        "timeoutSeconds",
    ]);
    let opened = rest::open(
        &server.client,
        &format!("{path}?watch=true&{passed}"),
        rest::JSON,
    )
    .await;
    let body = opened
        .map_err(|failure| call.refusal(&failure))?
        .into_body()
        .into_data_stream();
    let lines = StreamReader::new(Box::pin(body.map_err(io::Error::other))).lines();
    let events = stream::try_unfold(
        (
            lines,
            Watch {
                api,
                call,
                global,
                own,
            },
        ),
        |(mut lines, mut watch)| async move {
            while let Some(line) = lines.next_line().await? {
                if let Some(event) = watch.event(serde_json::from_str(&line)?).await? {
                    return io::Result::Ok(Some((format!("{event}\n"), (lines, watch))));
                }
            }
            Ok(None)
        },
    );
    Ok(([(CONTENT_TYPE, rest::JSON)], Body::from_stream(events)).into_response())
}

struct Watch {
    api: Api,
    call: Call,
    global: Option<String>,
    own: BTreeSet<String>,
}

impl Watch {
    async fn event(&mut self, mut event: Value) -> io::Result<Option<Value>> {
        let [namespace, name] = ["namespace", "name"].map(|field| {
            event["object"]["metadata"][field]
                .as_str()
                .unwrap_or_default()
                .to_owned()
        });
        let is_change = event["type"] != "BOOKMARK";
        match &self.global {
            _ if event["type"] == "ERROR" => return Ok(Some(event)),
            Some(global)
                if is_change && namespace == self.call.namespace && event["type"] == "DELETED" =>
            {
                self.own.remove(&name);
                let uncovered = self
                    .api
                    .get::<Value>(&Key::new(global, &name))
                    .await
                    .map_err(io::Error::other)?;
                if let Some(mut object) =
                    uncovered.filter(|_| !self.call.query.contains_key("labelSelector"))
                {
                    object["metadata"]["resourceVersion"] =
                        event["object"]["metadata"]["resourceVersion"].take();
                    event = json!({"type": "MODIFIED", "object": object});
                }
            }
            Some(_) if is_change && namespace == self.call.namespace => drop(self.own.insert(name)),
            Some(global) if is_change && (namespace != *global || self.own.contains(&name)) => {
                return Ok(None);
            }
            _ => {}
        }
        let object = self.call.shown(event["object"].take());
        if is_change && !has_fields(&self.call, &object)
            || !is_change && self.call.form == Form::Table
        {
            return Ok(None);
        }
        event["object"] = in_form(&self.call, object);
        Ok(Some(event))
    }
}

fn check_fields(call: &Call) -> Result<(), Refusal> {
    match call
        .fields()
        .find(|(field, ..)| !SELECTABLE.contains(field))
    {
        Some((field, ..)) => Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("field label not supported: {field}"),
        )),
        None => Ok(()),
    }
}

fn field<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, name| &value[name])
}

fn has_fields(call: &Call, object: &Value) -> bool {
    call.fields()
        .all(|(path, is_equal, value)| (field(object, path) == value) == is_equal)
}

fn partial(object: &Value) -> Value {
    json!({"apiVersion": META, "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
}

fn in_form(call: &Call, object: Value) -> Value {
    match call.form {
        Form::Whole => object,
        Form::Metadata => partial(&object),
        Form::Table => table(
            call,
            std::slice::from_ref(&object),
            &json!({"resourceVersion": object["metadata"]["resourceVersion"]}),
        ),
    }
}

fn table(call: &Call, objects: &[Value], metadata: &Value) -> Value {
    let own: &[_] = match call.kind {
        Stored::Package => &[
            ("PackageMetadata Name", "spec.refName"),
            ("Version", "spec.version"),
        ],
        Stored::PackageMetadata => &[
            ("Display Name", "spec.displayName"),
            ("Categories", "spec.categories"),
            ("Short Description", "spec.shortDescription"),
        ],
    };
    let columns = [
        &[("Name", "metadata.name")],
        own,
        &[("Age", "metadata.creationTimestamp")],
    ]
    .concat();
    let row = |object: &Value| {
        let cells = columns
            .iter()
            .map(|(name, path)| match field(object, path) {
                Value::String(time) if *name == "Age" => age(time),
                Value::Array(words) => words
                    .iter()
                    .filter_map(Value::as_str)
                    .collect::<Vec<_>>()
                    .join(","),
                other => other.as_str().unwrap_or_default().to_owned(),
            });
        let is_whole = call
            .query
            .get("includeObject")
            .is_some_and(|it| it == "Object");
        json!({"cells": cells.collect::<Vec<_>>(), "object": if is_whole { object.clone() } else { partial(object) }})
    };
    let definition = |(name, _): &(&str, &str)| json!({"name": name, "type": "string", "format": if *name == "Name" { "name" } else { "" }});
    let (definitions, rows) = (
        columns.iter().map(definition).collect::<Vec<_>>(),
        objects.iter().map(row).collect::<Vec<_>>(),
    );
    json!({"apiVersion": META, "kind": "Table", "metadata": metadata, "columnDefinitions": definitions, "rows": rows})
}

fn age(created: &str) -> String {
    let seconds = created.parse().map_or(0, |time| {
        jiff::Timestamp::now().duration_since(time).as_secs().max(0)
    });
    let unit = [(86_400, 'd'), (3600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length);
    let (length, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / length)
}
