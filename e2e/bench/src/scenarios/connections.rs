//! Many Connections to one provider. Each has its own Secret, and a namespace with a Binding and
//! an object.

use std::{collections::HashSet, ops::Range, time::Duration};

use kbind_e2e::{Result, ensure, json};

use crate::{
    Flags,
    api::{self, Api},
    client::for_each,
    growth::{self, Growth, LINEAR_CPU},
    observer::Observer,
    pair::Pair,
    quiet::Rest,
    report::{judge, note, real},
};

/// In percent of a core. For 1,000 Connections that is 0.7 ms for each request, since one makes
/// about 13 a minute.
const REST_CPU: f64 = 15.0;
/// A whole number of heartbeats and of probes, so it is the same at any scale.
const REST: Duration = Duration::from_mins(1);

pub async fn run(flags: &Flags) -> Result<()> {
    let [some, many] = growth::sizes(flags.count(1000));
    let (mut pair, api) = (Pair::start(flags).await?, Api::new("synced"));
    pair.provider.cluster.apply(&api.crd()).await?;
    let kubeconfig = pair.provider_admin().await?;
    let add = async |pair: &Pair, numbers| add(pair, &api, &kubeconfig, numbers).await;
    let mut growth = Growth::start(&mut pair, "Connections", REST_CPU, add).await?;
    let with_some = growth.grow_to(&mut pair, some).await?;
    let some_resting = rest(&mut pair, some).await?;
    let with_many = growth.grow_to(&mut pair, many).await?;
    let many_resting = rest(&mut pair, many).await?;
    with_many.judge_against(with_some);
    many_resting.judge(REST_CPU);
    let ratio = (many_resting.cpu / real(many)) / (some_resting.cpu / real(some));
    judge("CPU at rest for each, to linear", ratio, "×", LINEAR_CPU);
    Ok(())
}

async fn add(pair: &Pair, api: &Api, kubeconfig: &str, numbers: Range<usize>) -> Result<()> {
    let user = &pair.consumer.admin;
    let names: Vec<_> = numbers.clone().map(|n| format!("team-{n}")).collect();
    let bindings = Observer::start(user, api::core("bindings")).await?;
    let copies = pair.provider.observe(api).await?;
    for_each(&names, async |name| {
        pair.connect(name, kubeconfig, json!({})).await?;
        pair.bind_namespace(name, name, api).await
    })
    .await?;
    bindings
        .until(|seen| seen.ready.len() == numbers.end)
        .await?;
    for_each(&names, async |name| {
        let object = api.object("widget", &api::spec());
        user.create(&api.collection(name), &object).await
    })
    .await?;
    let synced = copies.until(|seen| seen.objects.len() == numbers.end);
    synced.await.map(drop)
}

/// Fails unless every Connection has kept up its heartbeat: one that has stopped costs nothing.
async fn rest(pair: &mut Pair, count: usize) -> Result<Rest> {
    let rest = Rest::measure(pair, REST).await?;
    let [_, to_provider] = &rest.requests;
    let renewed: HashSet<_> = to_provider
        .iter()
        .filter(|request| request.resource == "leases" && request.code == 200)
        .filter(|request| matches!(request.verb.as_str(), "update" | "patch"))
        .map(|request| &request.name)
        .collect();
    ensure!(
        renewed.len() == count,
        "{} of {count} Connections renewed their Lease in {REST:?}",
        renewed.len()
    );
    note("at rest", format!("{:.2}% of a core", rest.cpu));
    Ok(rest)
}
