//! The Secret with a provider's kubeconfig.

use k8s_openapi::ByteString;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Secret;
use kbind_api::core::{Connection, SecretKeyRef};
use kbind_api::gateway::BindResponse;
use kbind_bundle::Bundle;
use kbind_client::kubeconfig::{self, Allow};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::cluster::Cluster;
use crate::failure::{Failure, Result};

pub async fn stored_kubeconfig(cluster: &Cluster, at: &SecretKeyRef) -> Result<Option<Vec<u8>>> {
    let secret = cluster
        .get_as::<Secret>(Some(&at.namespace), &at.name)
        .await?;
    Ok(secret
        .and_then(|secret| secret.data?.remove(&at.key))
        .map(|bytes| bytes.0))
}

/// Fails before credentials are issued that could not be stored.
pub async fn ensure_may_write(cluster: &Cluster, at: &SecretKeyRef) -> Result<()> {
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(ResourceAttributes {
                verb: Some("patch".to_owned()),
                resource: Some("secrets".to_owned()),
                namespace: Some(at.namespace.clone()),
                name: Some(at.name.clone()),
                ..ResourceAttributes::default()
            }),
            ..SelfSubjectAccessReviewSpec::default()
        },
        ..SelfSubjectAccessReview::default()
    };
    let answer = cluster.create(&review).await?;
    if answer.status.is_some_and(|status| status.allowed) {
        return Ok(());
    }
    Err(Failure::new(format!(
        "you may not patch Secrets in the namespace {} of the context {}",
        at.namespace, cluster.context
    ))
    .next("Ask the cluster's admin for that right, or hand them what -o yaml prints."))
}

/// A bundle's name comes from the gateway, and two providers can choose the same one. Neither may
/// replace the other's credentials. `answer` says where a bundle without a Secret leads.
pub async fn ensure_same_provider(
    cluster: &Cluster,
    at: &SecretKeyRef,
    bundle: &Bundle,
    answer: &BindResponse,
) -> Result<()> {
    let connection = cluster.get_as::<Connection>(None, bundle.name()).await?;
    match (
        connection.and_then(|it| it.spec.gateway),
        &bundle.connection().gateway,
    ) {
        (Some(old), Some(new)) if old.url == new.url => return Ok(()),
        (Some(old), Some(new)) => {
            let name = bundle.name();
            return Err(Failure::new(format!("the Connection {name} gets its tokens from {}, not from {}", old.url, new.url))
                .next("If that gateway has moved, edit the Connection's spec.gateway.url. To use both providers, bind with another --consumer-id."));
        }
        _ => {}
    }
    let Some(stored) = stored_kubeconfig(cluster, at).await? else {
        return Ok(());
    };
    let ca = answer
        .server_ca
        .as_ref()
        .map(|pem| ByteString(pem.clone().into()));
    let named = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": answer.server, "certificate-authority-data": ca}}],
    });
    let named = named.to_string();
    let sent = bundle
        .kubeconfig()
        .map_or(&*named, |sent| sent.expose_secret());
    let sent = sent.as_bytes();
    let read = |bytes| kubeconfig::parse(bytes, Allow::default()).ok();
    let secret = format!("{}/{}", at.namespace, at.name);
    let (old, new) = match (read(&stored), read(sent)) {
        _ if stored == sent => return Ok(()),
        // A provider that moves keeps its CA, and one that renews its CA keeps its address.
        (Some(old), Some(new))
            if old.cluster_url == new.cluster_url && answer.server_ca.is_none() =>
        {
            return Ok(());
        }
        (Some(old), Some(new)) if old.root_cert.is_some() && old.root_cert == new.root_cert => {
            return Ok(());
        }
        (old, new) => (old, new),
    };
    let server = |config: Option<kube::Config>| {
        config.map_or("an unknown server".into(), |c| c.cluster_url.to_string())
    };
    Err(Failure::new(format!("the Secret {secret} has credentials for {}, not for {}", server(old), server(new)))
        .next("To use both providers, bind with another --consumer-id. To replace that one, `kbind unbind` it first."))
}
