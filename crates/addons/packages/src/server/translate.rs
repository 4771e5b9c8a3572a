//! Between a request for Packages and the stored objects: paths, names, forms and refusals.

use std::collections::BTreeMap;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{Method, Request, StatusCode, header::ACCEPT};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::{DATA_API, INTERNAL_API};
use kbind_client::{Api, Failure, Key};
use kube::Client;
use serde_json::{Value, json};

use crate::catalog::Stored;

pub fn group() -> &'static str {
    DATA_API.split('/').next().unwrap_or_default()
}

pub fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}

/// `text` with the names of the stored kinds changed to those that people know.
pub fn outward(text: &str) -> String {
    let names = [
        ("internal.packaging.carvel.dev", group()),
        ("dev.carvel.packaging.internal", "dev.carvel.packaging.data"),
        ("InternalPackage", "Package"),
        ("internalpackage", "package"),
    ];
    names.iter().fold(text.to_owned(), |text, (stored, shown)| {
        text.replace(stored, shown)
    })
}

/// A `Status` with a failure.
pub struct Refusal(pub Value);

impl Refusal {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        let reason = if code == StatusCode::UNPROCESSABLE_ENTITY {
            "Invalid".into()
        } else {
            code.canonical_reason().unwrap_or_default().replace(' ', "")
        };
        Self(
            json!({"status": "Failure", "code": code.as_u16(), "reason": reason, "message": message.into()}),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(mut self) -> Response {
        (self.0["apiVersion"], self.0["kind"]) = ("v1".into(), "Status".into());
        let code = serde_json::from_value(self.0["code"].clone())
            .ok()
            .and_then(|code| StatusCode::from_u16(code).ok());
        (
            code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            Json(self.0),
        )
            .into_response()
    }
}

/// How the caller wants objects.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Whole,
    Metadata,
    Table,
}

/// A request for one of the two resources.
pub struct Call {
    pub kind: Stored,
    pub verb: &'static str,
    /// It is empty for all namespaces.
    pub namespace: String,
    pub name: String,
    pub query: BTreeMap<String, String>,
    pub form: Form,
}

impl Call {
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        let parts: Vec<_> = request
            .uri()
            .path()
            .strip_prefix(&format!("/apis/{DATA_API}/"))?
            .split('/')
            .collect();
        let (namespace, plural, name) = match parts[..] {
            [plural] => ("", plural, ""),
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            _ => return None,
        };
        let query: BTreeMap<_, _> =
            url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
                .into_owned()
                .collect();
        let verb = match (request.method(), name.is_empty()) {
            (&Method::GET, true)
                if query
                    .get("watch")
                    .is_some_and(|it| it == "true" || it == "1") =>
            {
                "watch"
            }
            (&Method::GET, true) => "list",
            (&Method::GET, false) => "get",
            _ if namespace.is_empty() => return None,
            (&Method::POST, true) => "create",
            (&Method::PUT, false) => "update",
            (&Method::PATCH, false) => "patch",
            (&Method::DELETE, true) => "deletecollection",
            (&Method::DELETE, false) => "delete",
            _ => return None,
        };
        let form = match request
            .headers()
            .get(ACCEPT)
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default()
        {
            accept if accept.contains("as=Table") => Form::Table,
            accept if accept.contains("as=PartialObjectMetadata") => Form::Metadata,
            _ => Form::Whole,
        };
        let kind = Stored::ALL
            .into_iter()
            .find(|kind| kind.plural() == plural)?;
        Some(Self {
            kind,
            verb,
            namespace: unescape(namespace),
            name: unescape(name),
            query,
            form,
        })
    }

    /// Each field of the selector, whether it must be equal, and to what.
    pub fn fields(&self) -> impl Iterator<Item = (&str, bool, &str)> {
        let terms = self
            .query
            .get("fieldSelector")
            .into_iter()
            .flat_map(|selector| selector.split(','));
        terms
            .filter_map(|term| term.split_once('='))
            .map(|(field, value)| {
                (
                    field.trim_end_matches('!'),
                    !field.ends_with('!'),
                    value.trim_start_matches('='),
                )
            })
    }

    /// The one object that it is about, if it is about one.
    pub fn subject(&self) -> &str {
        let selected = self
            .fields()
            .find(|(field, is_equal, _)| *field == "metadata.name" && *is_equal);
        selected
            .filter(|_| matches!(self.verb, "list" | "watch"))
            .map_or(&self.name, |(.., name)| name)
    }

    /// Requires that the API server allows `user` this verb on what the call is about.
    pub async fn authorize(
        &self,
        client: &Client,
        user: &Value,
        verb: &str,
    ) -> Result<(), Refusal> {
        let (resource, mut spec) = (self.kind.plural(), user.clone());
        spec["resourceAttributes"] = json!({
            "group": group(), "version": DATA_API.rsplit('/').next(), "resource": resource,
            "namespace": self.namespace, "name": self.subject(), "verb": verb,
        });
        let review = Api::of::<SubjectAccessReview>(client, PACKAGES)
            .create::<Value>("", &json!({"spec": spec}))
            .await;
        match review.map_err(|failure| self.refusal(&failure))?["status"]["allowed"].as_bool() {
            Some(true) => Ok(()),
            _ => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                format!("User {} cannot {verb} {resource}", user["user"]),
            )),
        }
    }

    pub fn key(&self, namespace: &str) -> Key {
        Key::new(namespace, &self.kind.stored_name(&self.name))
    }

    /// These parameters of the request, as a query.
    pub fn passed(&self, names: &[&str]) -> String {
        let pairs = self
            .query
            .iter()
            .filter(|(name, _)| names.contains(&name.as_str()));
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish()
    }

    /// A stored object as the caller sees it. A global one appears in the caller's namespace.
    pub fn shown(&self, mut object: Value) -> Value {
        retype(&mut object, DATA_API, &format!("{:?}", self.kind));
        if let Some(name) = object["metadata"]["name"]
            .as_str()
            .map(|name| self.kind.shown_name(name))
        {
            object["metadata"]["name"] = name.into();
            if !self.namespace.is_empty() {
                object["metadata"]["namespace"] = self.namespace.as_str().into();
            }
        }
        object
    }

    pub fn stored(&self, mut object: Value) -> Value {
        retype(
            &mut object,
            INTERNAL_API,
            &format!("Internal{:?}", self.kind),
        );
        if let Some(Value::String(name)) = object.pointer_mut("/metadata/name") {
            *name = self.kind.stored_name(name);
        }
        object
    }

    pub fn refusal(&self, failure: &Failure) -> Refusal {
        let Some(status) = failure.status() else {
            return Refusal::new(StatusCode::SERVICE_UNAVAILABLE, failure.to_string());
        };
        let stored = status.details.as_ref().map_or("", |details| &details.name);
        let mut text = outward(&json!(status).to_string());
        if !stored.is_empty() && !failure.is_missing_namespace() {
            let shown = json!(self.kind.shown_name(stored)).to_string();
            text = text.replace(stored, shown.trim_matches('"'));
        }
        Refusal(serde_json::from_str(&text).unwrap_or_default())
    }
}

fn retype(object: &mut Value, api_version: &str, kind: &str) {
    (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
    let entries = object
        .pointer_mut("/metadata/managedFields")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten();
    entries
        .filter_map(|entry| entry.get_mut("apiVersion"))
        .for_each(|version| *version = api_version.into());
}
