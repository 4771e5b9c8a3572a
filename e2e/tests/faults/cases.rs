//! Which cases run, many at once, and how long they may take.

use std::{
    env,
    time::{Duration, Instant},
};

use futures::{
    FutureExt, StreamExt,
    future::{LocalBoxFuture, join_all, try_join_all},
    stream,
};
use kbind_e2e::{Context, Result, ensure};

/// Several of the services' deadlines in a row, on a loaded machine. A passing case never waits it out.
const PATIENCE: Duration = Duration::from_mins(3);
const AT_ONCE: usize = 18;

pub type Case<'a> = (String, LocalBoxFuture<'a, Result<()>>);
/// Cases that run beside those of the other groups, as soon as it is known which there are.
pub type Group<'a> = LocalBoxFuture<'a, Result<Vec<Case<'a>>>>;

pub fn case<'a>(name: impl Into<String>, work: impl Future<Output = Result<()>> + 'a) -> Case<'a> {
    (name.into(), work.boxed_local())
}

/// A pattern for the names of the only cases to run.
pub fn only() -> Option<String> {
    let only = env::var("KBIND_FAULTS_ONLY").ok();
    only.filter(|only| !only.is_empty())
}

pub fn seed() -> Result<u64> {
    let seed = env::var("KBIND_FAULTS_SEED").map_or(Ok(1), |seed| seed.parse());
    seed.context("KBIND_FAULTS_SEED is not a number")
}

/// Runs them all, or `only` some, and reports every one that fails.
pub async fn run(groups: Vec<Group<'_>>, only: Option<&str>) -> Result<()> {
    if let Some(only) = only {
        let all = try_join_all(groups).await?.into_iter().flatten();
        return run_together(select(all.collect(), only)?).await;
    }
    let outcomes = join_all(groups.into_iter().map(async |group| {
        let cases = group
            .await
            .inspect_err(|error| println!("FAILED {error:#}\n"));
        run_together(cases?).await
    }))
    .await;
    let errors = outcomes.into_iter().filter_map(Result::err);
    let errors: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}

fn select<'a>(mut cases: Vec<Case<'a>>, only: &str) -> Result<Vec<Case<'a>>> {
    let mut names: Vec<_> = cases.iter().map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    for part in only.split('|') {
        ensure!(
            !part.is_empty() && names.iter().any(|name| name.contains(part)),
            "the cases are called:\n{}\n\nKBIND_FAULTS_ONLY has {part:?}, which names none of them",
            names.join("\n")
        );
    }
    cases.retain(|(name, _)| only.split('|').any(|part| name.contains(part)));
    Ok(cases)
}

async fn run_together(cases: Vec<Case<'_>>) -> Result<()> {
    let outcomes = stream::iter(cases).map(async |(name, work)| {
        let began = Instant::now();
        let outcome = work.await;
        let seconds = began.elapsed().as_secs();
        match &outcome {
            Ok(()) => println!("ok     {seconds:3} s  {name}"),
            Err(error) => println!("FAILED {seconds:3} s  {name}\n{error:#}\n"),
        }
        outcome.map_err(|_| name)
    });
    let outcomes: Vec<_> = outcomes.buffer_unordered(AT_ONCE).collect().await;
    let all = outcomes.len();
    let failed: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    ensure!(
        failed.is_empty(),
        "{} passed, and these failed (KBIND_FAULTS_ONLY=NAME runs one):\n{}",
        all - failed.len(),
        failed.join("\n")
    );
    Ok(())
}

/// Polls until `check` passes. Unlike the harness's own, it does not show every case's logs.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(50));
    loop {
        match check().await {
            Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(pause).await,
            outcome => return outcome.with_context(|| format!("waited {PATIENCE:?} for {what}")),
        }
        pause = (pause * 3 / 2).min(Duration::from_secs(1));
    }
}
