//! The instance of a call: whether the caller may reach it, and where its status says that a verb goes.
//!
//! A tenant can often shape that status through its values. So a reference counts only if it stays in
//! the instance's namespace, and leads to something that belongs to the instance.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::UPGRADE;
use http::{HeaderValue, Request, StatusCode};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kbind_api::conditions::{self, Condition, READY, Reason};
use kbind_api::iam::Grant;
use kbind_api::names::label;
use kbind_api::templates::data_plane::{self, Endpoint};
use kbind_api::templates::development::{CONTROL_SECRET, NETWORK_PHASE, TOKEN_KEY, is_asked_for};
use kbind_api::templates::{self, GROUP, annotation};
use kbind_api::tunnel::SERVER;
use kbind_client::owners::Owner;
use kbind_client::{Api, Failure, Key, Object, Target};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::proxy::Upstream;
use super::templates::Template;
use super::{Address, Who};
use crate::server::owners::trace;
use crate::server::policy::Service;
use crate::server::refusal::Refused;
use crate::server::session::Shared;

pub struct Instance<'a> {
    client: &'a Client,
    pub template: Arc<Template>,
    /// The caller's, if that is a tenant.
    grant: Option<Arc<Grant>>,
    /// That of the object of the published API, which an Instance has too.
    key: Key,
    object: Value,
}

fn conflict(message: impl Into<String>) -> Refused {
    Refused::new(StatusCode::CONFLICT, message)
}

/// A right that is missing is most often on its way.
fn cannot(status: StatusCode, what: &str, failure: &Failure) -> Refused {
    Refused::new(
        status,
        format!("the tunnel server cannot {what}: {failure}"),
    )
    .for_now()
}

async fn read(api: &Api, key: &Key) -> Result<Value, Refused> {
    let found = api.get::<Object>(key).await;
    let found =
        found.map_err(|it| cannot(StatusCode::SERVICE_UNAVAILABLE, "read the instance", &it))?;
    let found = found.filter(|it| it.labels.get(label::DELETED).is_none() && it.deleted.is_none());
    found.map(|it| it.to_value()).ok_or_else(|| {
        let message = format!(
            "the provider has no {} named {}",
            api.resource().kind,
            key.name
        );
        Refused::new(StatusCode::NOT_FOUND, message)
    })
}

impl<'a> Instance<'a> {
    pub async fn find<B>(
        server: &'a Shared,
        who: &Who,
        address: &Address,
        request: &Request<B>,
    ) -> Result<Self, Refused> {
        let (
            client,
            Address {
                resource,
                name,
                verb,
                ..
            },
        ) = (&server.service.client, address);
        let no_verbs = || {
            Refused::new(
                StatusCode::NOT_FOUND,
                format!(
                    "there is no {resource} with verbs here, or this token is for another service's Grant"
                ),
            )
        };
        let forbidden = |message| Refused::new(StatusCode::FORBIDDEN, message);
        let templates = server.templates.as_ref().ok_or_else(no_verbs)?;
        match (who, &address.namespace) {
            (Who::Tenant(claims), Some(namespace)) => {
                let grant = server
                    .access
                    .grant_in(claims, namespace)
                    .map_err(forbidden)?;
                let apis = grant.spec.apis.iter().map(|it| it.name.as_str());
                let mut apis =
                    apis.filter(|it| it == resource || it.split('.').next() == Some(resource));
                let template = apis
                    .find_map(|api| templates.of_api(api))
                    .ok_or_else(no_verbs)?;
                // Without any verb in its terms, the tunnel server may not read the namespace.
                if grant.spec.verbs.is_empty() {
                    return Err(lacks(&address.term()));
                }
                let key = Key::new(namespace, name);
                let object = read(&Api::new(client, &template.resource, ""), &key).await?;
                Ok(Self {
                    client,
                    template,
                    grant: Some(grant),
                    key,
                    object,
                })
            }
            (Who::User(user), None) if resource == "instances" => {
                let only_reads =
                    request.method().is_safe() && !request.headers().contains_key(UPGRADE);
                let right = if only_reads { "get" } else { "create" };
                let attributes = json!({"group": GROUP, "resource": resource, "subresource": verb, "name": name, "verb": right});
                if !server.access.allows(user, attributes).await? {
                    let user = user.username.as_deref().unwrap_or_default();
                    return Err(forbidden(format!(
                        "{user} may not {right} instances/{verb} of {GROUP} for {name}"
                    )));
                }
                let object = read(
                    &Api::of::<templates::Instance>(client, ""),
                    &Key::cluster(name),
                )
                .await?;
                let template =
                    templates.named(object["spec"]["template"].as_str().unwrap_or_default());
                let key = Key::new(&templates.instance_namespace, name);
                Ok(Self {
                    client,
                    template: template.ok_or_else(no_verbs)?,
                    grant: None,
                    key,
                    object,
                })
            }
            _ => Err(no_verbs()),
        }
    }

    pub fn check_term(&self, address: &Address) -> Result<(), Refused> {
        let term = address.term();
        match &self.grant {
            Some(grant) if !grant.spec.verbs.contains(&term) => Err(lacks(&term)),
            _ => Ok(()),
        }
    }

    pub fn status(&self) -> &Value {
        &self.object["status"]
    }

    /// Why it is not Ready at its present generation, if it is not.
    pub fn why_not_ready(&self) -> Option<Refused> {
        let all = Vec::<Condition>::deserialize(&self.status()["conditions"]).unwrap_or_default();
        let generation = self.object["metadata"]["generation"].as_i64();
        let ready = conditions::find(&all, READY).filter(|it| it.observed_generation == generation);
        let Some(ready) = ready else {
            return Some(
                conflict("the instance is not Ready: its values are being applied").for_now(),
            );
        };
        let refused = conflict(format!("the instance is not Ready: {}", ready.message));
        match ready.reason.as_str() {
            _ if ready.status == "True" => None,
            reason if reason == Reason::Pending.as_str() => Some(refused.for_now()),
            _ => Some(refused),
        }
    }

    fn at(&self, path: &str) -> Result<&Value, Refused> {
        let found = Some(data_plane::at(self.status(), path)).filter(|it| !it.is_null());
        let absent = || conflict(format!("the instance has no {path}"));
        found.ok_or_else(|| self.why_not_ready().unwrap_or_else(absent))
    }

    /// Refuses a verb whose references only development mode fills in.
    pub fn check_mode(&self, endpoint: &Endpoint) -> Result<(), Refused> {
        let (spec, paths) = (
            &self.object["spec"],
            [
                &endpoint.service_path,
                &self.template.plane.token_secret_path,
            ],
        );
        let values = if self.grant.is_some() {
            spec
        } else {
            &spec["values"]
        };
        let is_lacking = |path: &&String| {
            (path.ends_with(CONTROL_SECRET) || path.ends_with("controlServiceRef"))
                && data_plane::at(self.status(), path).is_null()
        };
        if self.template.has_development && !is_asked_for(values) && paths.iter().any(is_lacking) {
            return Err(conflict(
                "this instance is in production, and the verb needs one with farosMode: development",
            ));
        }
        Ok(())
    }

    /// The object that the status names at `path`.
    async fn follow(&self, api: &Api, path: &str) -> Result<Object, Refused> {
        let (reference, kind) = (self.at(path)?, &api.resource().kind);
        let namespace = reference["namespace"].as_str().filter(|it| !it.is_empty());
        if namespace.is_some_and(|it| *it != *self.key.namespace) {
            return Err(conflict(format!(
                "{path} names a {kind} outside the instance's namespace"
            )));
        }
        let name = reference.get("name").unwrap_or(reference).as_str();
        let name = name.filter(|it| super::address::is_name(it));
        let name = name.ok_or_else(|| conflict(format!("{path} does not name a {kind}")))?;
        let found = api.get::<Object>(&self.key.with_name(name)).await;
        let found = found.map_err(|it| {
            cannot(
                StatusCode::BAD_GATEWAY,
                &format!("read the {kind} {name}"),
                &it,
            )
        })?;
        let found =
            found.ok_or_else(|| conflict(format!("the {kind} {name} does not exist")).for_now())?;
        let granted = self.grant.iter().flat_map(|it| &it.spec.apis);
        let is_granted = |api: &str| granted.clone().any(|it| it.name == api);
        let traced = trace(
            self.client,
            &Owner::all_of(&found),
            (&self.template.resource, &self.key),
            is_granted,
        )
        .await;
        traced.map_err(|why| conflict(format!("the {kind} {name} is refused: {why}")))?;
        Ok(found)
    }

    /// The agent's token must not reach the developer's own program.
    fn may_have_token(&self, service: &str) -> bool {
        let status = self.status();
        let secret = data_plane::at(status, &self.template.plane.token_secret_path);
        let is_agents = status[NETWORK_PHASE].is_string()
            && secret.get("name").unwrap_or(secret) == &status[CONTROL_SECRET]["name"];
        let mut components = status["components"].as_object().into_iter().flatten();
        !is_agents || components.any(|(_, it)| it["controlServiceRef"]["name"] == service)
    }

    /// Where a verb goes. Asking counts as activity.
    pub async fn upstream(&self, endpoint: &Endpoint, port: &str) -> Result<Upstream, Refused> {
        let plane = &self.template.plane;
        if *self.at(&plane.runtime_namespace_path)? != *self.key.namespace {
            return Err(conflict(format!(
                "{} is not the instance's own namespace",
                plane.runtime_namespace_path
            )));
        }
        let (services, secrets) = (
            Api::of::<core::Service>(self.client, ""),
            Api::of::<core::Secret>(self.client, ""),
        );
        let service = self.follow(&services, &endpoint.service_path).await?;
        let refused =
            |why: &str| conflict(format!("the Service {} is refused: {why}", service.name()));
        let (address, ports) = Service::new(&service).shape.map_err(refused)?;
        let found = ports
            .iter()
            .find(|it| it.name == port || it.port.to_string() == port);
        let port = found
            .ok_or_else(|| refused(&format!("it has no TCP port {port}")))?
            .port;
        let mut token = None;
        if !plane.token_secret_path.is_empty() && self.may_have_token(service.name()) {
            let secret = self.follow(&secrets, &plane.token_secret_path).await?;
            let data: Value = secret.parse_field("data").unwrap_or_default();
            let bytes = data[TOKEN_KEY]
                .as_str()
                .and_then(|it| BASE64_STANDARD.decode(it).ok());
            let value = bytes.and_then(|it| HeaderValue::from_bytes(it.trim_ascii()).ok());
            token = Some(value.ok_or_else(|| {
                let message = format!("the Secret {} has no usable key {TOKEN_KEY}", secret.name());
                Refused::new(StatusCode::BAD_GATEWAY, message).for_now()
            })?);
        }
        self.record_activity().await?;
        Ok(Upstream {
            address: (address, port).into(),
            token,
        })
    }

    /// Puts off the end of a development instance. The time is rounded up, so that most calls
    /// change nothing in etcd.
    pub async fn record_activity(&self) -> Result<(), Refused> {
        let (status, idle) = (self.status(), i64::from(self.template.idle_seconds));
        let secret = status[CONTROL_SECRET]["name"].as_str();
        let Some(secret) = secret.filter(|_| status[NETWORK_PHASE].is_string()) else {
            return Ok(());
        };
        // The instance's own revision may have a limit, or the next one, even if the latest has none.
        let step = if idle == 0 {
            60
        } else {
            (idle / 20).clamp(1, 60)
        };
        let time = Timestamp::from_second((Timestamp::now().as_second() / step + 1) * step).ok();
        let patch = json!({"metadata": {"annotations": {annotation::ACTIVITY: time}}});
        let secrets = Api::of::<core::Secret>(self.client, SERVER);
        let patched = secrets
            .patch::<Object>(
                Target {
                    key: self.key.with_name(secret),
                    uid: String::new(),
                    version: None,
                },
                patch,
            )
            .await;
        patched
            .map(drop)
            .map_err(|it| cannot(StatusCode::SERVICE_UNAVAILABLE, "record the call", &it))
    }
}

fn lacks(term: &str) -> Refused {
    let message = format!(
        "your Grant does not have the verb {term}; if its Export offers that now, bind again"
    );
    Refused::new(StatusCode::FORBIDDEN, message)
}
