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
use kbind_e2e::{Cluster, Environment, Result, json, relay::Relay, samples};

/// A cluster that has both charts, with every add-on.
fn environment() -> Environment {
    let enabled = json!({"enabled": true});
    Environment::open_consumer().provider_chart(json!({"templates": enabled, "secretgen": enabled}))
}

/// A cluster that tests share. Each starts the services that it needs.
async fn shared() -> Result<Cluster> {
    Ok(environment().shared("client", []).await?.0)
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
    cluster.apply(&samples::password(name)).await?;
    let secret = cluster.object("secrets", "default", name);
    secret.exists().await.map(drop)
}
