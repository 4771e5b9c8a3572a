//! Two clusters with very many synced objects.
//!
//! Syncing 100,000 objects would take longer than all the other scenarios together. So the konnector
//! syncs one, and that pair is cloned in both etcds, each clone with a name, UIDs, a spec and a
//! status of its own. The audit log then shows whether the konnector took them as synced.

use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_api::names::{annotation, digest};
use kbind_e2e::{Cluster, Context, Result, Value, http_client, json};

use crate::{
    Flags,
    api::{self, Api},
    pair::{NAMESPACE, Pair},
};

/// etcd takes 128 operations in one transaction.
const BATCH: usize = 100;

/// The name of a clone. They are listed in the order of their numbers.
pub fn name(number: usize) -> String {
    format!("widget-{number:06}")
}

pub struct Clones {
    pub pair: Pair,
    pub api: Api,
    model: Model,
    count: usize,
}

impl Clones {
    /// With one synced object, and no clone yet.
    pub async fn start(flags: &Flags) -> Result<Self> {
        let flags = Flags {
            // Each would list every object whenever an API server starts.
            without_controllers: &["garbagecollector", "resourcequota"],
            ..flags.clone()
        };
        let (pair, api) = Pair::bound(&flags, json!([])).await?;
        let way = pair.through_konnector(&api, NAMESPACE).await?;
        way.report().await?;
        Ok(Self {
            model: Model::read(&pair, &api).await?,
            pair,
            api,
            count: 0,
        })
    }

    /// Kills the konnector, and adds clones until there are `count`.
    pub async fn fill(&mut self, count: usize) -> Result<()> {
        self.pair.konnector.kill();
        if count <= self.count {
            return Ok(());
        }
        let (consumer, provider) = (&self.pair.consumer.cluster, &self.pair.provider.cluster);
        consumer.stop_api_server()?;
        provider.stop_api_server()?;
        let folder = format!("/registry/{}/widgets/{NAMESPACE}", self.api.group);
        for start in (self.count..count).step_by(BATCH) {
            let mut entries = [Vec::new(), Vec::new()];
            for number in start..count.min(start + BATCH) {
                for (side, clone) in entries.iter_mut().zip(self.model.variant(number)?) {
                    side.push((format!("{folder}/{}", name(number)), clone));
                }
            }
            let [objects, copies] = entries;
            tokio::try_join!(store(consumer, objects), store(provider, copies))?;
        }
        self.count = count;
        tokio::try_join!(consumer.start_api_server(), provider.start_api_server()).map(drop)
    }
}

/// A synced object and its copy.
struct Model([Value; 2]);

impl Model {
    async fn read(pair: &Pair, api: &Api) -> Result<Self> {
        let read = async |cluster: &Cluster| {
            let mut object = cluster
                .list(&api.name(), NAMESPACE, "")
                .await?
                .pop()
                .context("no object")?;
            object["metadata"]
                .as_object_mut()
                .and_then(|map| map.remove("resourceVersion"));
            anyhow::Ok(object)
        };
        Ok(Self([
            read(&pair.consumer.cluster).await?,
            read(&pair.provider.cluster).await?,
        ]))
    }

    fn variant(&self, number: usize) -> Result<[Value; 2]> {
        let mut text = json!(self.0).to_string();
        for (side, object) in self.0.iter().enumerate() {
            let uid = object["metadata"]["uid"].as_str().context("no UID")?;
            text = text.replace(uid, &format!("{side:08}-0000-4000-8000-{number:012}"));
        }
        let (mut both, mut spec): ([Value; 2], _) = (serde_json::from_str(&text)?, api::spec());
        spec["mark"] = 1.into();
        // Our konnector stamps a hash of the content. Another may stamp none.
        let body = digest(json!([["spec", spec]]).to_string(), 20);
        if let Some(Value::String(hash)) =
            both[1]["metadata"]["annotations"].get_mut(annotation::CONTENT_HASH)
        {
            *hash = format!("{body}-{}", hash.rsplit('-').next().unwrap_or_default());
        }
        for object in &mut both {
            object["metadata"]["name"] = name(number).into();
            object["spec"] = spec.clone();
            object["status"]["mark"] = number.into();
        }
        Ok(both)
    }
}

/// Writes keys through etcd's JSON gateway.
pub async fn store(
    cluster: &Cluster,
    entries: impl IntoIterator<Item = (String, Value)>,
) -> Result<()> {
    let put = |(key, value): (String, Value)| {
        let [key, value] = [key, value.to_string()].map(|text| BASE64_STANDARD.encode(text));
        json!({"requestPut": {"key": key, "value": value}})
    };
    let transaction = json!({"success": entries.into_iter().map(put).collect::<Value>()});
    let request = http_client()?.post(format!("{}/v3/kv/txn", cluster.etcd_url()?));
    request
        .json(&transaction)
        .send()
        .await?
        .error_for_status()?;
    Ok(())
}
