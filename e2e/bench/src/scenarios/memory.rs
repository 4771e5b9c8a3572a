//! The konnector's peak memory over a start and a relist, with more and more synced objects.

use kbind_e2e::{AuditMark, Cluster, Result, ensure, eventually_within, json};
use tokio::time::Instant;

use crate::{
    Flags,
    api::Api,
    clones::{Clones, store},
    report::{Target, judge, note, real},
};

const PATIENCE: std::time::Duration = std::time::Duration::from_mins(10);

/// Gives its clusters, for `restart` to go on with.
pub async fn run(flags: &Flags) -> Result<Clones> {
    let mut clones = Clones::start(flags).await?;
    let idle = peak(&mut clones).await?;
    judge("peak memory, idle", idle, "MiB", Target::AtMost(20.0));

    let (some, many) = (flags.count(10_000), flags.count(100_000));
    clones.fill(some).await?;
    let with_some = peak(&mut clones).await?;
    judge(
        &format!("peak memory, {some} objects"),
        with_some,
        "MiB",
        Target::AtMost(64.0),
    );

    clones.fill(many).await?;
    let with_many = peak(&mut clones).await?;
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
    Ok(clones)
}

/// Starts the konnector, lets it list, and makes it list again.
async fn peak(Clones { pair, api, .. }: &mut Clones) -> Result<f64> {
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
async fn listed(cluster: &Cluster, mark: AuditMark, api: &Api) -> Result<()> {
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
