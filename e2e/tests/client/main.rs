//! What every service does alike when it talks to an API server: watches, readiness, retries,
//! proxies and kubeconfigs.

mod example;
mod lists;
mod networks;
mod readiness;
mod restore;

use kbind_e2e::{Cluster, Result, json};

/// Installs both charts with every add-on.
async fn install(cluster: &Cluster) -> Result<()> {
    let enabled = json!({"enabled": true});
    let values = json!({"templates": enabled, "secretgen": enabled});
    cluster.install_provider(values).await?;
    cluster.install_konnector(json!({})).await
}

/// A cluster that tests share. Each starts the services that it needs.
async fn shared() -> Result<Cluster> {
    Cluster::shared("client", install).await
}

/// Orders a Password and waits for secretgen to make its Secret.
async fn secretgen_works(cluster: &Cluster, name: &str) -> Result<()> {
    let password = json!({"apiVersion": "secretgen.k14s.io/v1alpha1", "kind": "Password", "metadata": {"name": name}, "spec": {}});
    cluster.apply(&password).await?;
    let secret = cluster.object("secrets", "default", name);
    secret.exists().await.map(drop)
}
