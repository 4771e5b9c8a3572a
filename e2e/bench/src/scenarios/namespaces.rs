//! One tenant with an object of each of three APIs in each of many namespaces. Its credentials
//! reach one namespace at a time, so each takes watches of its own.

use std::collections::BTreeMap;

use kbind_e2e::{Cluster, Result, json};
use tokio::time::Instant;

use super::latency::{DIRECTIONS, sample};
use crate::{
    Flags,
    api::{self, Api},
    client::for_each,
    pair::Pair,
    report::{Target, judge, note, real},
    usage::Usage,
};

pub async fn run(flags: &Flags) -> Result<()> {
    let (count, samples) = (flags.count(500), flags.count(500));
    let (mut pair, apis) = (Pair::start(flags).await?, ["a", "b", "c"].map(Api::new));
    let provider = pair.provider.cluster.clone();
    provider.install_provider(json!({})).await?;
    let mut issuer = provider.issuer().start().await?;
    pair.bind_as_tenant(&apis, json!([])).await?;

    let user = &pair.consumer.admin;
    let order = async |namespace: &str| {
        for api in &apis {
            user.create(
                &api.collection(namespace),
                &api.object("widget", &api::spec()),
            )
            .await?;
        }
        anyhow::Ok(())
    };
    order("default").await?;
    let copy = provider.find(&apis[0].name(), |_| true).await?;
    let way = pair.through_konnector(&apis[0], copy.namespace()).await?;
    let [with_one] = sample([&way], samples).await?;

    let mut observers = Vec::new();
    for api in &apis {
        observers.push(pair.provider.observe(api).await?);
    }
    let began = Instant::now();
    for_each(1..count, async |number| {
        let name = format!("team-{number}");
        user.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}))
            .await?;
        order(&name).await
    })
    .await?;
    for (observer, probes) in observers.into_iter().zip([1, 0, 0]) {
        observer
            .until(|seen| seen.objects.len() == count + probes)
            .await?;
    }
    note(
        &format!("{count} namespaces claimed and synced in"),
        format!("{:.1?}", began.elapsed()),
    );
    let usage = pair.usage()?;
    usage.idle().await?;
    let [with_many] = sample([&way], samples).await?;

    for ((what, one), many) in DIRECTIONS.into_iter().zip(with_one).zip(with_many) {
        note(&format!("{what}, 1 namespace"), &one);
        note(&format!("{what}, {count} namespaces"), &many);
        let ratio = many.percentile(50) / one.percentile(50);
        judge(
            &format!("{what}, median to that of 1"),
            ratio,
            "×",
            Target::AtMost(1.2),
        );
    }
    let [there, here] =
        [&provider, &pair.consumer.cluster].map(|c| usage.connections_to(c.server()));
    judge(
        "TCP connections to the provider",
        real(there?),
        "",
        Target::AtMost(16.0),
    );
    note("and to its own cluster", here?);
    judge(
        "peak memory",
        usage.peak_mib()?,
        "MiB",
        Target::AtMost(128.0),
    );
    note(
        "the konnector's CPU in all",
        format!("{:.1?}", usage.cpu()?),
    );
    let issuer = Usage::of(&mut issuer)?;
    note(
        "the issuer",
        format!(
            "{:.1} MiB, {:.1?} of CPU",
            issuer.peak_mib()?,
            issuer.cpu()?
        ),
    );

    count_watches(pair).await
}

/// What the provider sheds when the konnector ends.
async fn count_watches(mut pair: Pair) -> Result<()> {
    let with = Load::of(&pair.provider.cluster).await?;
    pair.konnector.kill();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let without = Load::of(&pair.provider.cluster).await?;
    let mut watches = 0.0;
    for (resource, count) in &with.watches {
        let ours = count - without.watches.get(resource).unwrap_or(&0.0);
        if ours > 0.0 {
            note(&format!("watches at the provider, {resource}"), ours);
            watches += ours;
        }
    }
    let each = (with.bytes - without.bytes) / 1024.0 / watches;
    note(
        "the provider's live memory for each",
        format!("{each:.0} KiB"),
    );
    Ok(())
}

/// What an API server holds, by its own metrics.
struct Load {
    /// By resource.
    watches: BTreeMap<String, f64>,
    bytes: f64,
}

impl Load {
    async fn of(cluster: &Cluster) -> Result<Self> {
        // Collects the garbage. What sits in a pool goes on the second time.
        for _ in 0..2 {
            cluster
                .request("GET", "/debug/pprof/heap?gc=1", None)
                .await?
                .ok()?;
        }
        let metrics = cluster.request("GET", "/metrics", None).await?.ok()?;
        let mut load = Self {
            watches: BTreeMap::new(),
            bytes: 0.0,
        };
        for line in metrics.as_str().unwrap_or_default().lines() {
            let (series, value) = line.rsplit_once(' ').unwrap_or_default();
            let value: f64 = value.parse().unwrap_or_default();
            if matches!(
                series,
                "go_memstats_heap_alloc_bytes" | "go_memstats_stack_inuse_bytes"
            ) {
                load.bytes += value;
            } else if let Some(labels) = series.strip_prefix("apiserver_longrunning_requests{") {
                let resource = labels
                    .split(',')
                    .find_map(|label| label.strip_prefix("resource="));
                let resource = resource.unwrap_or_default().trim_matches('"');
                *load.watches.entry(resource.into()).or_default() += value;
            }
        }
        Ok(load)
    }
}
