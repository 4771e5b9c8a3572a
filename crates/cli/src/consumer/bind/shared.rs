//! The bundle of a `Shared` Export. The gateway sends only fields that Go kbind's konnector has,
//! so the cluster's name and `deletionPolicy: Orphan` are added here, where the konnector is known.

use kbind_api::core::Connection;
use kbind_bundle::Bundle;
use kube::CustomResourceExt;

use super::Bind;
use super::tenant::Tenant;
use crate::cluster::Cluster;
use crate::consumer::Setup;
use crate::failure::{Result, tolerate};
use crate::screen;

const PRUNE: &str = "Deleting or pruning this binding deletes its objects at the provider";

/// With no cluster to ask, `--consumer-id` says that the konnector is ours.
pub fn for_file(bundle: Bundle, export: &Bind) -> Bundle {
    if bundle.terms().isolated {
        return bundle;
    }
    if export.go_konnector {
        screen::warn(PRUNE);
    } else if let Some(id) = &export.consumer_id {
        return bundle.for_our_konnector(Some(id));
    } else {
        screen::warn(&format!(
            "{PRUNE}. Unless the konnector is Go kbind's, pass --consumer-id, which keeps them"
        ));
    }
    bundle
}

pub async fn for_cluster(
    bundle: Bundle,
    tenant: &Tenant,
    cluster: &Cluster,
    setup: &Setup,
) -> Result<Bundle> {
    if bundle.terms().isolated {
        return Ok(bundle);
    }
    if !connections_have("consumerID", cluster).await? {
        screen::warn(&format!(
            "This cluster's konnector is Go kbind's, which knows it by its UID alone. {PRUNE}"
        ));
        return Ok(bundle.with_roles(None));
    }
    // The copies bear the ID that the Connection has had, and the field is immutable.
    let id = match setup.connection(bundle.name()) {
        Some(connection) => &connection.spec.consumer_id,
        None => &tenant.consumer_id,
    };
    if *id != tenant.consumer_id {
        screen::warn(&format!(
            "The Connection {} goes on under {}, which its copies are marked with",
            bundle.name(),
            id.as_deref().unwrap_or("this cluster's UID")
        ));
    }
    Ok(bundle.for_our_konnector(id.as_deref()))
}

/// Whether the cluster's Connections have this field.
pub async fn connections_have(field: &str, cluster: &Cluster) -> Result<bool> {
    let crd = tolerate(&[403], cluster.crd(Connection::crd_name()).await)?;
    let schema = if let Some(crd) = crd {
        crd.unwrap_or_default()["spec"]["versions"].take()
    } else {
        cluster.openapi::<Connection>().await?
    };
    Ok(schema.to_string().contains(&format!("{field:?}:")))
}
