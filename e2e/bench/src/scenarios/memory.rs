//! The konnector's peak memory over a start and a relist, with more and more synced objects.
//!
//! Syncing 100,000 objects would take longer than all the other scenarios together. So the konnector
//! syncs one, and that pair is cloned in both etcds, each clone with a name, UIDs, a spec and a
//! status of its own. The audit log then shows whether the konnector took them as synced.

use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_api::names::{annotation, digest};
use kbind_e2e::{Cluster, Context, Result, Value, ensure, eventually_within, http_client, json};
use tokio::time::Instant;

use crate::{
    Flags,
    api::{self, Api},
    pair::{NAMESPACE, Pair},
    report::{Target, judge, note, real},
};

/// etcd takes 128 operations in one transaction.
const BATCH: usize = 100;
const PATIENCE: std::time::Duration = std::time::Duration::from_mins(10);

pub async fn run(flags: &Flags) -> Result<()> {
    let (mut pair, api) = Pair::bound(flags, json!([])).await?;
    pair.through_konnector(&api, NAMESPACE)
        .await?
        .report()
        .await?;
    let model = Model::read(&pair, &api).await?;
    let idle = peak(&mut pair, &api).await?;
    judge("peak memory, idle", idle, "MiB", Target::AtMost(20.0));

    let (some, many) = (flags.count(10_000), flags.count(100_000));
    model.multiply(&mut pair, &api, 0..some).await?;
    let with_some = peak(&mut pair, &api).await?;
    judge(
        &format!("peak memory, {some} objects"),
        with_some,
        "MiB",
        Target::AtMost(64.0),
    );

    model.multiply(&mut pair, &api, some..many).await?;
    let with_many = peak(&mut pair, &api).await?;
    note(
        &format!("peak memory, {many} objects"),
        format!("{with_many:.1} MiB"),
    );
    let [few, all] = [(with_some, some), (with_many, many)]
        .map(|(mib, count)| (mib - idle) * 1024.0 / real(count));
    note(
        "for each",
        format!("{few:.2} KiB of {some}, {all:.2} KiB of {many}"),
    );
    judge("growth to linear", all / few, "×", Target::AtMost(1.1));
    Ok(())
}

/// Starts the konnector, lets it list, and makes it list again.
async fn peak(pair: &mut Pair, api: &Api) -> Result<f64> {
    pair.konnector.kill();
    let clusters = [pair.consumer.cluster.clone(), pair.provider.cluster.clone()];
    let start = [clusters[0].audit_mark()?, clusters[1].audit_mark()?];
    let began = Instant::now();
    pair.konnector.restart().await?;
    let usage = pair.usage()?;
    for (cluster, mark) in clusters.iter().zip(start) {
        listed(cluster, mark, api).await?;
    }
    note("both sides listed in", format!("{:.1?}", began.elapsed()));
    usage.idle().await?;
    for cluster in &clusters {
        // A new API server has no history, and answers 410 to a watch that is behind.
        let mark = cluster.audit_mark()?;
        cluster.stop_api_server()?;
        store(cluster, [("/bench".into(), json!({}))]).await?;
        cluster.start_api_server().await?;
        listed(cluster, mark, api).await?;
    }
    usage.idle().await?;
    for (cluster, mark) in clusters.iter().zip(start) {
        let mut requests = cluster.requests_since(mark)?;
        requests.retain(|request| request.is_write() && request.group == api.group);
        ensure!(
            requests.is_empty(),
            "the konnector does not take the clones as synced: {:?}",
            requests[0]
        );
    }
    usage.peak_mib()
}

/// Waits until the konnector has followed a list of the API with a watch.
async fn listed(cluster: &Cluster, mark: usize, api: &Api) -> Result<()> {
    eventually_within(PATIENCE, "the konnector to list", async || {
        let requests = cluster.requests_since(mark)?.into_iter();
        let mut ours = requests.filter(|request| request.group == api.group && request.code == 200);
        ensure!(ours.any(|request| request.verb == "list"), "no list");
        ensure!(
            ours.any(|request| request.verb == "watch"),
            "no watch after the list"
        );
        Ok(())
    })
    .await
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
            object["metadata"]["name"] = format!("widget-{number:06}").into();
            object["spec"] = spec.clone();
            object["status"]["mark"] = number.into();
        }
        Ok(both)
    }

    async fn multiply(
        &self,
        pair: &mut Pair,
        api: &Api,
        numbers: std::ops::Range<usize>,
    ) -> Result<()> {
        pair.konnector.kill();
        let clusters = [&pair.consumer.cluster, &pair.provider.cluster];
        clusters
            .iter()
            .try_for_each(|cluster| cluster.stop_api_server())?;
        for batch in numbers.collect::<Vec<_>>().chunks(BATCH) {
            let clones = batch.iter().map(|number| self.variant(*number));
            let clones = clones.collect::<Result<Vec<_>>>()?;
            for (side, cluster) in clusters.iter().enumerate() {
                let entries = clones.iter().map(|both| {
                    let name = both[side]["metadata"]["name"].as_str().unwrap_or_default();
                    (
                        format!("/registry/{}/widgets/{NAMESPACE}/{name}", api.group),
                        both[side].clone(),
                    )
                });
                store(cluster, entries).await?;
            }
        }
        tokio::try_join!(
            clusters[0].start_api_server(),
            clusters[1].start_api_server()
        )
        .map(drop)
    }
}

/// Writes keys through etcd's JSON gateway.
async fn store(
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
