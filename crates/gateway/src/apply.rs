//! `POST /api/apply`: the gateway writes a bundle into a consumer cluster with the caller's kubeconfig.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Method;
use kbind_api::{
    gateway::{Applied, ApplyRequest, BindRequest},
    names::manager,
};
use kbind_client::Failure;
use kbind_client::kubeconfig::{self, Allow};
use kbind_client::rest;
use kube::{
    Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    core::{GroupVersionKind, TypeMeta},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    app::App,
    catalog,
    error::{Error, Result, quoted},
    grants::{
        self, Issued,
        audit::{self, Action},
    },
    login::Caller,
};

/// How long a CRD that was just applied may take to be served.
const ESTABLISH: Duration = Duration::from_secs(10);

pub async fn apply(app: &Arc<App>, caller: &Caller, request: ApplyRequest) -> Result<Applied> {
    if !app.flags.enable_apply {
        return Err(Error::not_found(
            "this gateway does not apply bundles (--enable-apply is off); use `kbind export`",
        ));
    }
    let export = request.export.filter(|export| !export.is_empty());
    if export.is_none() && !request.install_konnector {
        return Err(Error::bad_request(
            "there is nothing to apply: give export, installKonnector or both",
        ));
    }
    let consumer = connect(&request.kubeconfig, &app.flags.apply_allowed_hosts)?;
    if let Some(export) = &export {
        catalog::bindable(&app.caches, caller, export)?;
    }

    let mut applied = Vec::new();
    let has_konnector = exists(&consumer, "/apis/core.kbind.io/v1alpha1").await?;
    if request.install_konnector && !managed_by_helm(&consumer).await? {
        let image = app.flags.konnector_image.as_ref().ok_or_else(no_image)?;
        let objects = kbind_bundle::konnector::objects(image)
            .map_err(|error| Error::internal(error.to_string()))?;
        write_all(&consumer, &objects, manager::INSTALLER, &mut applied).await?;
    } else if !has_konnector {
        return Err(Error::conflict(
            "that cluster has no konnector; set installKonnector",
        ));
    }
    if let Some(export) = export {
        let request = BindRequest {
            export,
            consumer_id: request.consumer_id,
            group: request.group,
            namespace: None,
        };
        let Issued { grant, bundle } = grants::issue(app, caller, &request).await?;
        let bundle = bundle.ok_or_else(|| {
            Error::conflict(format!(
                "Grant {} awaits an admin's approval; apply again once it is given",
                grant.name_any()
            ))
        })?;
        audit::record(app, &grant, Action::Applied, &caller.subject());
        write_all(&consumer, &bundle.objects(), manager::GATEWAY, &mut applied).await?;
    }
    Ok(Applied { applied })
}

pub fn no_image() -> Error {
    Error::not_found(
        "this gateway names no konnector image (--konnector-image); install the konnector with its Helm chart",
    )
}

fn connect(encoded: &str, allowed: &[String]) -> Result<Client> {
    let encoded: String = encoded.split_whitespace().collect();
    let bytes = BASE64_STANDARD
        .decode(encoded)
        .map_err(|_| Error::bad_request("the field kubeconfig is not base64"))?;
    let config = kubeconfig::parse(&bytes, Allow::default())
        .map_err(|error| Error::bad_request(error.to_string()))?;
    if kbind_client::proxy::from_env(&config.cluster_url).as_ref() != Ok(&config.proxy_url) {
        return Err(Error::bad_request(
            "the kubeconfig has a proxy-url, which would lead past the gateway's list of hosts; remove it",
        ));
    }
    let (host, port) = (
        config.cluster_url.host().unwrap_or_default(),
        config.cluster_url.port_u16().unwrap_or(443),
    );
    if !allowed.iter().any(|pattern| matches(pattern, host, port)) {
        return Err(Error::forbidden(format!(
            "this gateway may not write to {} (--apply-allowed-hosts); use `kbind export`",
            quoted(&format!("{host}:{port}"))
        )));
    }
    kbind_client::connect(&config, "consumer")
        .map(kbind_client::retrying)
        .map_err(|error| Error::bad_request(error.to_string()))
}

fn matches(pattern: &str, host: &str, port: u16) -> bool {
    let pattern = pattern.trim().to_ascii_lowercase();
    let pattern = pattern
        .strip_suffix(&format!(":{port}"))
        .unwrap_or(&pattern);
    let host = host.to_ascii_lowercase();
    match pattern.strip_prefix("*.") {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => host == pattern,
    }
}

fn failed(step: &str, applied: &[String], failure: &Failure) -> Error {
    let done = if applied.is_empty() {
        String::new()
    } else {
        format!(" (after applying {})", applied.join(", "))
    };
    // Whatever else answers at an allowed host is not for the caller to read.
    let cause = match (failure.status(), failure.code()) {
        (None, Some(code)) => format!("it answered {code}"),
        _ => failure.to_string(),
    };
    let message = format!("cannot {step} in your cluster{done}: {cause}");
    match failure.code() {
        Some(400..500) => Error::bad_request(message),
        _ => Error::bad_gateway(message),
    }
}

async fn read(consumer: &Client, path: &str) -> Result<Option<Value>> {
    match rest::get(consumer, path).await {
        Ok(object) => Ok(Some(object)),
        Err(failure) if failure.code() == Some(404) => Ok(None),
        Err(failure) => Err(failed("look for the konnector", &[], &failure)),
    }
}

async fn exists(consumer: &Client, path: &str) -> Result<bool> {
    Ok(read(consumer, path).await?.is_some())
}

async fn managed_by_helm(consumer: &Client) -> Result<bool> {
    let selector =
        rest::escape("app.kubernetes.io/name=kbind-konnector,app.kubernetes.io/managed-by=Helm");
    let found = read(
        consumer,
        &format!("/apis/apps/v1/deployments?limit=1&labelSelector={selector}"),
    )
    .await?;
    Ok(found.is_some_and(|list| !list["items"][0].is_null()))
}

async fn write_all(
    consumer: &Client,
    objects: &[Value],
    manager: &str,
    applied: &mut Vec<String>,
) -> Result<()> {
    for object in objects {
        let kind = TypeMeta::deserialize(object)
            .ok()
            .and_then(|meta| GroupVersionKind::try_from(meta).ok());
        let kind = kind.ok_or_else(|| Error::internal("an object to apply has no kind"))?;
        let (resource, name) = (
            ApiResource::from_gvk(&kind),
            object["metadata"]["name"].as_str().unwrap_or_default(),
        );
        let collection =
            DynamicObject::url_path(&resource, object["metadata"]["namespace"].as_str());
        let path = format!(
            "{collection}/{}?fieldManager={manager}&force=true",
            rest::escape(name)
        );
        let apply = || {
            let body = object.to_string().into_bytes();
            rest::send::<IgnoredAny>(consumer, Method::PATCH, &path, rest::APPLY_PATCH, body)
        };
        let (label, deadline) = (format!("{}/{name}", kind.kind), Instant::now() + ESTABLISH);
        while let Err(failure) = apply().await {
            if failure.code() != Some(404) || Instant::now() > deadline {
                return Err(failed(&format!("apply {label}"), applied, &failure));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        applied.push(label);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_must_match_whole_or_under_a_domain() {
        for (pattern, host, port, allowed) in [
            ("api.example.com", "API.example.com", 6443, true),
            ("api.example.com:6443", "api.example.com", 6443, true),
            ("api.example.com:6443", "api.example.com", 443, false),
            ("api.example.com", "api.example.com.other.test", 443, false),
            ("*.example.com", "a.b.example.com", 443, true),
            ("*.example.com", "badexample.com", 443, false),
            ("*.example.com", "example.com", 443, false),
            ("[::1]:6443", "[::1]", 6443, true),
        ] {
            assert_eq!(
                matches(pattern, host, port),
                allowed,
                "{pattern} {host}:{port}"
            );
        }
    }
}
