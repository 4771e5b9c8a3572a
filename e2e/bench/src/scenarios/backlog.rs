//! The konnector starts and finds many new objects. The direct client does half of its own before
//! that and half after, so that neither has the emptier or the warmer servers.

use std::{convert::Infallible, time::Duration};

use kbind_client::watch::{self, Query};
use kbind_e2e::{Result, Value, json};
use serde::Deserialize;
use tokio::time::Instant;

use crate::{
    Flags,
    client::for_each,
    observer::Observer,
    pair::{Direct, NAMESPACE, Pair, Way},
    report::{Samples, Target, judge, note, rates, real},
};

const BETWEEN_EDITS: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Source {
    metadata: Named,
    spec: Value,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

pub async fn run(flags: &Flags) -> Result<()> {
    let count = flags.count(10_000);
    let (mut pair, api) = Pair::bound(flags, json!([])).await?;
    let (our_way, (direct_way, direct)) =
        tokio::try_join!(pair.through_konnector(&api, NAMESPACE), pair.direct())?;
    pair.konnector.kill();
    let consumer = &pair.consumer;
    tokio::try_join!(
        consumer.fill(&api, count),
        consumer.fill(&direct.api, count)
    )?;
    let copies = pair.provider.observe(&api).await?;
    let twins = pair.provider.observe(&direct.api).await?;

    let (began, mut sources) = (Instant::now(), Vec::new());
    let query = Query::new(direct.api.collection(""));
    watch::list(&direct.consumer.0, &query, |source| sources.push(source)).await?;
    sources.retain(|source: &Source| source.metadata.name.starts_with("widget"));
    let (first, second) = sources.split_at(count / 2);
    let mut direct_edits = Samples::default();
    let by_hand = async |sources: &[Source], total, edits: &mut Samples| {
        let work = create(&direct, sources, &twins, total);
        edit_during(&direct_way, edits, work).await
    };
    let before = pair.servers_cpu()?;
    let mut direct_time = by_hand(first, first.len(), &mut direct_edits).await? - began;
    let mut direct_cpu = pair.servers_cpu()?.saturating_sub(before);

    let (began, before, mut edits) = (Instant::now(), pair.servers_cpu()?, Samples::default());
    pair.konnector.restart().await?;
    // The probe's copy was there before.
    copies.until(|seen| seen.objects.len() > 1).await?;
    let work = copies.until(|seen| seen.objects.len() > count);
    let our_time = edit_during(&our_way, &mut edits, work).await? - began;
    let (usage, servers) = (pair.usage()?, pair.servers_cpu()?.saturating_sub(before));
    let cpu = usage.cpu()?;

    let (began, before) = (Instant::now(), pair.servers_cpu()?);
    direct_time += by_hand(second, count, &mut direct_edits).await? - began;
    direct_cpu += pair.servers_cpu()?.saturating_sub(before);

    rates("objects", count, our_time, direct_time, 0.9);
    let [cpu, servers, direct_cpu] =
        [cpu, servers, direct_cpu].map(|time| time.as_secs_f64() * 1000.0 / real(count));
    note(
        "CPU for each",
        format!("{cpu:.3} ms, API servers {servers:.2} ms, direct {direct_cpu:.2} ms"),
    );
    judge(
        "CPU to the API servers'",
        100.0 * cpu / servers,
        "%",
        Target::AtMost(10.0),
    );
    note("an edit meanwhile", &edits);
    note("an edit meanwhile, direct", &direct_edits);
    judge(
        "an edit meanwhile, p99",
        edits.percentile(99),
        "ms",
        Target::AtMost(1000.0),
    );
    judge(
        "peak memory",
        usage.peak_mib()?,
        "MiB",
        Target::AtMost(64.0),
    );
    Ok(())
}

async fn create(
    direct: &Direct,
    sources: &[Source],
    twins: &Observer,
    total: usize,
) -> Result<Instant> {
    for_each(sources, async |source| {
        direct.create(&source.metadata.name, &source.spec).await
    })
    .await?;
    twins.until(|seen| seen.objects.len() > total).await
}

/// An edit that is under way when `work` ends is waited for: it may have been starved all along.
async fn edit_during(
    way: &Way,
    edits: &mut Samples,
    work: impl Future<Output = Result<Instant>>,
) -> Result<Instant> {
    let (done, mut waiting) = tokio::sync::oneshot::channel::<Infallible>();
    let work = async {
        let _done = done;
        work.await
    };
    let edit = async {
        loop {
            edits.0.push(way.edit().await?);
            if tokio::time::timeout(BETWEEN_EDITS, &mut waiting)
                .await
                .is_ok()
            {
                return Ok(());
            }
        }
    };
    tokio::try_join!(work, edit).map(|(end, ())| end)
}
