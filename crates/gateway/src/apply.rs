//! `POST /api/apply`: the gateway writes a bundle into a consumer cluster with the caller's kubeconfig.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::apps::v1::Deployment;
use kbind_api::{
    core::Connection,
    gateway::{Applied, ApplyRequest, BindRequest},
    names::manager,
};
use kbind_client::{
    Api, Class, Failure, Key, Precondition, discovery,
    kubeconfig::{self, Allow},
};
use kube::{
    Client, Resource, ResourceExt,
    api::ApiResource,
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
            "this gateway does not apply bundles (--enable-apply is off); use `kbind bind`",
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
    let has_konnector = has_konnector(&consumer).await?;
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
        let bundle = grants::hand_over(app, caller, grant.clone(), bundle).await?;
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
            "this gateway may not write to {} (--apply-allowed-hosts); use `kbind bind`",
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
    let cause = match (
        failure.status().filter(|status| status.is_failure()),
        failure.code(),
    ) {
        (None, Some(code)) => format!("it answered {code}"),
        _ => failure.to_string(),
    };
    let message = format!("cannot {step} in your cluster{done}: {cause}");
    match failure.class() {
        Class::Unavailable => Error::bad_gateway(message),
        _ => Error::bad_request(message),
    }
}

async fn has_konnector(consumer: &Client) -> Result<bool> {
    let (api_version, kind) = (Connection::api_version(&()), Connection::kind(&()));
    match discovery::find_kind(consumer, &api_version, &kind).await {
        Ok(found) => Ok(found.is_some()),
        Err(failure) => Err(failed("look for the konnector", &[], &failure)),
    }
}

async fn managed_by_helm(consumer: &Client) -> Result<bool> {
    let deployments = Api::of::<Deployment>(consumer, manager::GATEWAY);
    let selector = "app.kubernetes.io/name=kbind-konnector,app.kubernetes.io/managed-by=Helm";
    let query = deployments.query("").labels(selector).metadata_only();
    match deployments.list::<IgnoredAny>(&query).await {
        Ok(found) => Ok(!found.is_empty()),
        Err(failure) => Err(failed("look for the konnector", &[], &failure)),
    }
}

async fn write_all(
    consumer: &Client,
    objects: &[Value],
    manager: &'static str,
    applied: &mut Vec<String>,
) -> Result<()> {
    for object in objects {
        let kind = TypeMeta::deserialize(object)
            .ok()
            .and_then(|meta| GroupVersionKind::try_from(meta).ok());
        let kind = kind.ok_or_else(|| Error::internal("an object to apply has no kind"))?;
        let key = Key::deserialize(&object["metadata"])
            .map_err(|_| Error::internal("an object to apply has no name"))?;
        let api = Api::new(consumer, &ApiResource::from_gvk(&kind), manager);
        let (label, deadline) = (
            format!("{}/{}", kind.kind, key.name),
            Instant::now() + ESTABLISH,
        );
        while let Err(failure) = api
            .apply::<IgnoredAny>(&key, Precondition::None, object)
            .await
        {
            if failure.class() != Class::NotFound || Instant::now() > deadline {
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
