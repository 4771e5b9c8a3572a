//! The benchmark's API client: HTTP/2, no discovery, and no answer parsed unless it is wanted.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kbind_client::rest;
use kbind_e2e::{Cluster, Context, Result, Value};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::IgnoredAny;

/// As many requests at once as the konnector makes by default.
const IN_FLIGHT: usize = 32;

#[derive(Clone)]
pub struct Client(pub kube::Client);

impl Client {
    pub async fn admin(cluster: &Cluster) -> Result<Self> {
        Self::new(cluster, &cluster.user_token("admin")?).await
    }

    /// With the rights of a service, whose requests cost the API server more than the admin's.
    pub async fn service(cluster: &Cluster, name: &str) -> Result<Self> {
        Self::new(cluster, &cluster.account_token("kbind", name).await?).await
    }

    pub async fn new(cluster: &Cluster, token: &str) -> Result<Self> {
        let file: Kubeconfig = serde_json::from_str(&cluster.kubeconfig_for(token, "default"))?;
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(Self(kbind_client::connect(&config, "bench")?))
    }

    /// Waits a little for rights that have only just been given.
    pub async fn send(&self, method: Method, url: &str, kind: &str, body: &Value) -> Result<()> {
        let mut attempts = 0..500;
        loop {
            let body = body.to_string().into_bytes();
            match rest::send::<IgnoredAny>(&self.0, method.clone(), url, kind, body).await {
                Err(failure) if failure.is_denied() && attempts.next().is_some() => {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                outcome => return outcome.map(drop).with_context(|| format!("{method} {url}")),
            }
        }
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.send(Method::POST, collection, rest::JSON, object)
            .await
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        let url = format!("{path}?fieldManager=bench&force=true");
        self.send(Method::PATCH, &url, rest::APPLY_PATCH, object)
            .await
    }

    /// A merge patch, or a JSON patch if it is an array.
    pub async fn patch(&self, path: &str, change: &Value) -> Result<()> {
        let kind = if change.is_array() {
            rest::JSON_PATCH
        } else {
            rest::MERGE_PATCH
        };
        self.send(Method::PATCH, path, kind, change).await
    }
}

/// Does `work` for every item, [`IN_FLIGHT`] at a time.
pub async fn for_each<T>(
    items: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> Result<()>,
) -> Result<()> {
    let items = stream::iter(items).map(Ok);
    items
        .try_for_each_concurrent(IN_FLIGHT, |item| work(item))
        .await
}
