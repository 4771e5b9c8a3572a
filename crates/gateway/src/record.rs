//! A ConfigMap of the chart's in which all replicas keep something.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kbind_api::names::manager::GATEWAY;
use kbind_client::{Api, Failure, Key};
use kbind_controller::{Cache, Writer};
use kbind_service::Service;

const ATTEMPTS: usize = 20;

pub type Data = BTreeMap<String, String>;

pub struct Record<T> {
    pub maps: Writer<ConfigMap, T>,
    pub key: Key,
}

impl<T: Send + Sync + 'static> Record<T> {
    /// The gateway is not ready without one that `is_essential`.
    pub fn watch(service: &Service, name: &str, is_essential: bool, read: fn(Data) -> T) -> Self {
        let api = Api::of::<ConfigMap>(&kbind_client::retrying(service.client.clone()), GATEWAY);
        let mut query = api
            .query(&service.namespace)
            .fields(format!("metadata.name={name}"));
        query.essential = is_essential;
        let cache = Cache::builder(&service.client, query)
            .project(move |map: ConfigMap| read(map.data.unwrap_or_default()));
        Self {
            maps: Writer::new(api, cache.start()),
            key: Key::new(&service.namespace, name),
        }
    }

    /// Changes the live data, and starts again if another replica writes first.
    pub async fn edit(&self, change: impl Fn(Data) -> Data) -> Result<(), Failure> {
        let (api, mut attempts) = (&self.maps.api, 1..ATTEMPTS);
        loop {
            let mut map: ConfigMap = api.get(&self.key).await?.unwrap_or_default();
            map.data = Some(change(map.data.take().unwrap_or_default()));
            // If the chart's ConfigMap is gone, the API server's refusal names it.
            map.metadata.name = Some(self.key.name.to_string());
            match api.replace(&self.key, &map).await {
                Err(failure) if failure.is_conflict() && attempts.next().is_some() => {}
                written => return written.map(|map| self.maps.cache.observe(map)),
            }
        }
    }
}
