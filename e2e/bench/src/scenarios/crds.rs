//! One Connection with many APIs, each with a ClusterBinding and an object of its own.

use std::{ops::Range, time::Duration};

use kbind_e2e::{Result, json};

use crate::{
    Flags,
    api::{self, Api},
    client::for_each,
    growth::{self, Growth},
    observer::Observer,
    pair::{NAMESPACE, Pair},
    quiet::Rest,
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// In percent of a core.
const REST_CPU: f64 = 1.0;

pub async fn run(flags: &Flags) -> Result<()> {
    let [some, many] = growth::sizes(flags.count(200));
    let mut pair = Pair::start(flags).await?;
    let kubeconfig = pair.provider_admin().await?;
    pair.connect("bench", &kubeconfig, json!({})).await?;
    let mut growth = Growth::start(&mut pair, "CRDs", REST_CPU, add).await?;
    let with_some = growth.grow_to(&mut pair, some).await?;
    let with_many = growth.grow_to(&mut pair, many).await?;
    with_many.judge_against(with_some);
    let rest = Rest::measure(&mut pair, flags.span(Duration::from_secs(30))).await?;
    rest.judge(REST_CPU);
    Ok(())
}

async fn add(pair: &Pair, numbers: Range<usize>) -> Result<()> {
    let (user, operator) = (&pair.consumer.admin, &pair.provider.admin);
    let apis: Vec<_> = numbers
        .clone()
        .map(|number| Api::new(&format!("api-{number}")))
        .collect();
    let bindings = api::core("clusterbindings");
    let observer = Observer::start(user, bindings.clone()).await?;
    for_each(&apis, async |api| {
        operator.create(CRDS, &api.crd()).await?;
        let binding = api.binding("ClusterBinding", "bench");
        user.create(&bindings, &binding).await
    })
    .await?;
    observer
        .until(|seen| seen.ready.len() == numbers.end)
        .await?;
    for_each(&apis, async |api| {
        let object = api.object("widget", &api::spec());
        user.create(&api.collection(NAMESPACE), &object).await?;
        let copies = Observer::start(operator, api.collection(NAMESPACE)).await?;
        copies.until(|seen| seen.objects.len() == 1).await.map(drop)
    })
    .await
}
