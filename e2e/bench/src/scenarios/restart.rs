//! The konnector starts beside many synced objects, two of which were edited while it was down. It
//! cannot act before it has listed both sides, so it is judged against those two lists alone.

use std::time::Duration;

use kbind_client::rest;
use kbind_e2e::{Context, Result, ensure, json};
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Flags,
    client::Client,
    clones::{self, Clones},
    observer::Observer,
    pair::{NAMESPACE, Pair},
    report::{Target, judge, note},
};

/// The direct client tries to read each list in this many pages. Few pages are usually quickest,
/// so they come first, and a later try is given up once it cannot win.
const PAGES: [usize; 4] = [5, 1, 20, 100];
const PATIENCE: Duration = Duration::from_mins(10);

/// `filled` are the clusters of `memory`, if it has just run.
pub async fn run(flags: &Flags, filled: Option<Clones>) -> Result<()> {
    let count = flags.count(100_000);
    let mut clones = match filled {
        Some(clones) => clones,
        None => Clones::start(flags).await?,
    };
    // After a crash the konnector would also wait to see whether its predecessor still writes.
    clones.pair.konnector.stop().await?;
    clones.fill(count).await?;
    let Clones { mut pair, api, .. } = clones;

    // A watch opens only when the API server has filled its cache, so that is not timed.
    let mut edited = Vec::new();
    for name in [0, count - 1].map(clones::name) {
        let (collection, only) = (api.collection(NAMESPACE), format!("metadata.name={name}"));
        let (_, copy) = tokio::try_join!(
            Observer::selecting(&pair.consumer.admin, collection.clone(), &only),
            Observer::selecting(&pair.provider.admin, collection, &only),
        )?;
        let (path, edit) = (api.path(NAMESPACE, &name), json!({"spec": {"mark": 2}}));
        pair.consumer.admin.patch(&path, &edit).await?;
        edited.push(copy);
    }

    // The object that was cloned is there too.
    let direct = best_lists(&pair, &api.collection(""), count + 1).await?;
    servers_idle(&pair).await?;
    let (marks, began) = (pair.audit_marks()?, Instant::now());
    pair.konnector.respawn()?;
    let arrivals = edited
        .iter()
        .map(|copy| copy.until_within(PATIENCE, |seen| seen.spec == 2));
    let mut arrivals = futures::future::try_join_all(arrivals).await?;
    arrivals.sort();
    let [first, second] = [arrivals[0] - began, arrivals[1] - began];

    let requests = pair.requests_since(marks)?.concat();
    let (writes, reads): (Vec<_>, Vec<_>) = requests
        .iter()
        .filter(|request| request.group == api.group)
        .partition(|request| request.is_write());
    ensure!(
        writes.len() <= 2,
        "the konnector made {} writes for two edits",
        writes.len()
    );
    let pages = reads
        .iter()
        .filter(|request| request.verb == "list")
        .count();
    note(
        &format!("first edit synced, {count} objects"),
        format!("{first:.1?}, and the second at {second:.1?}"),
    );
    note(
        "the konnector",
        format!("{pages} pages in all, {:.1?} of CPU", pair.usage()?.cpu()?),
    );
    judge(
        "first edit to the quickest two lists",
        first.div_duration_f64(direct),
        "×",
        Target::AtMost(1.2),
    );
    Ok(())
}

/// The shortest time in which both sides are listed at once, with the konnector's credentials.
async fn best_lists(pair: &Pair, collection: &str, count: usize) -> Result<Duration> {
    let consumer = Client::service(&pair.consumer.cluster, "kbind-konnector").await?;
    let provider = Client::service(&pair.provider.cluster, "consumer").await?;
    let mut best = None;
    for size in PAGES.map(|pages| count.div_ceil(pages)) {
        servers_idle(pair).await?;
        let began = Instant::now();
        let both = futures::future::try_join(
            list(&consumer, collection, size),
            list(&provider, collection, size),
        );
        let outcome = match timeout(best.unwrap_or(PATIENCE), both).await {
            Ok(Ok(found)) => {
                ensure!(found == (count, count), "listed {found:?} of {count}");
                let took = began.elapsed();
                best = Some(took.min(best.unwrap_or(took)));
                format!("{took:.1?}")
            }
            // A very large page can outlast a request's deadline.
            Ok(Err(error)) => format!("failed: {error:#}"),
            Err(_) => "slower".into(),
        };
        note(&format!("two lists, direct, in pages of {size}"), outcome);
    }
    best.context("the direct client could not list at any page size")
}

#[derive(Deserialize)]
struct Page {
    metadata: Position,
    items: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Position {
    #[serde(default, rename = "continue")]
    next: String,
}

/// Counts a collection's objects, and keeps nothing of them.
async fn list(client: &Client, collection: &str, size: usize) -> Result<usize> {
    let (mut count, mut next) = (0, String::new());
    loop {
        let url = format!("{collection}?limit={size}&continue={}", rest::escape(&next));
        let page: Page = rest::get(&client.0, &url).await?;
        count += page.items.len();
        next = page.metadata.next;
        if next.is_empty() {
            return Ok(count);
        }
    }
}

/// Waits until the API servers use under a fifth of a core: they go on with a page that was given
/// up, and then collect its garbage.
async fn servers_idle(pair: &Pair) -> Result<()> {
    const STEP: Duration = Duration::from_secs(1);
    let began = Instant::now();
    loop {
        let before = pair.servers_cpu()?;
        sleep(STEP).await;
        if pair.servers_cpu()? < before + STEP / 5 {
            return Ok(());
        }
        ensure!(began.elapsed() < PATIENCE, "the API servers stay busy");
    }
}
