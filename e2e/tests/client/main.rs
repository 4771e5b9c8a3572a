//! What every service does alike when it talks to an API server: connections, watches, writes,
//! controllers, leader election, readiness, proxies and kubeconfigs.

mod connections;
mod controllers;
mod example;
mod gadgets;
mod leaders;
mod lists;
mod networks;
mod readiness;
mod restore;
mod watches;
mod writes;

use kbind_client::kubeconfig;
use kbind_e2e::relay::Relay;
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

/// A relay before the shared cluster, the admin's client through it, and a new namespace.
async fn relayed(prefix: &str) -> Result<(Relay, kube::Client, String)> {
    let cluster = shared().await?;
    let relay = Relay::start(&cluster).await?;
    let file = relay.kubeconfig_for(&cluster.user_token("admin")?, "default");
    let config = kubeconfig::parse(file.as_bytes(), kubeconfig::Allow::default())?;
    let client = kbind_client::connect(&config, "local")?;
    Ok((relay, client, cluster.new_namespace(prefix).await?))
}

/// Orders a Password and waits for secretgen to make its Secret.
async fn secretgen_works(cluster: &Cluster, name: &str) -> Result<()> {
    let password = json!({"apiVersion": "secretgen.k14s.io/v1alpha1", "kind": "Password", "metadata": {"name": name}, "spec": {}});
    cluster.apply(&password).await?;
    let secret = cluster.object("secrets", "default", name);
    secret.exists().await.map(drop)
}
