//! What one new object costs the konnector, beside few namespaced Bindings and beside many.
//!
//! Each object is made only after the last one shows in its Binding's status. Objects that come
//! together would share that write, and whatever the konnector does when it sees the write.

use std::time::Duration;

use kbind_e2e::{Result, ensure, json};
use tokio::time::{Instant, sleep};

use crate::{
    Flags,
    api::{self, Api},
    client::for_each,
    observer::Observer,
    pair::Pair,
    quiet::{Rest, settle},
    report::{Target, judge, note, real},
};

/// In percent of a core.
const REST_CPU: f64 = 1.0;
/// Lets the konnector see its own last write.
const ECHO: Duration = Duration::from_millis(200);

pub async fn run(flags: &Flags) -> Result<()> {
    let (few, many, samples) = (flags.count(10), flags.count(1000), flags.count(40));
    let (mut pair, api) = (Pair::start(flags).await?, Api::new("synced"));
    pair.provider.cluster.apply(&api.crd()).await?;
    let kubeconfig = pair.provider_admin().await?;
    pair.connect("bench", &kubeconfig, json!({})).await?;
    let bindings = Observer::start(&pair.consumer.admin, api::core("bindings")).await?;
    let mut orders = Orders {
        copies: pair.provider.observe(&api).await?,
        api: &api,
        made: 0,
    };

    let mut measure = async |numbers: std::ops::Range<usize>, span| {
        let count = numbers.end;
        for_each(numbers, async |number| {
            pair.bind_namespace(&format!("team-{number}"), "bench", &api)
                .await
        })
        .await?;
        bindings.until(|seen| seen.ready.len() == count).await?;
        // The first object of a namespace also makes that namespace at the provider.
        orders.one_more(&pair).await?;
        settle(&mut pair, REST_CPU).await?;
        let rest = Rest::measure(&mut pair, flags.span(span)).await?;

        let (clock, began) = (pair.usage()?.start_clock()?, Instant::now());
        for _ in 0..samples {
            orders.one_more(&pair).await?;
        }
        sleep(ECHO).await;
        let [all, resting] = [clock.elapsed()?, began.elapsed().mul_f64(rest.cpu / 100.0)]
            .map(|cpu| cpu.as_secs_f64() * 1000.0 / real(samples));
        let each = all - resting;
        ensure!(each > 0.0, "the konnector was busier at rest than at work");
        note(
            &format!("CPU for one new object, {count} Bindings"),
            format!("{each:.2} ms, beside {resting:.2} ms that it uses at rest"),
        );
        anyhow::Ok((each, rest))
    };
    let (with_few, _) = measure(0..few, Duration::from_secs(10)).await?;
    // This is long enough to include a heartbeat.
    let (with_many, rest) = measure(few..many, Duration::from_secs(30)).await?;
    judge(
        &format!("CPU for one new object, to that with {few}"),
        with_many / with_few,
        "×",
        Target::AtMost(1.5),
    );
    rest.judge(REST_CPU);
    Ok(())
}

/// The objects that are measured. All of them go into the first namespace.
struct Orders<'a> {
    api: &'a Api,
    copies: Observer,
    made: usize,
}

impl Orders<'_> {
    /// Makes an object, and waits until it has a copy and its Binding counts it.
    async fn one_more(&mut self, pair: &Pair) -> Result<()> {
        self.made += 1;
        let (api, made, consumer) = (self.api, self.made, &pair.consumer);
        let object = api.object(&format!("widget-{made}"), &api::spec());
        consumer
            .admin
            .create(&api.collection("team-0"), &object)
            .await?;
        self.copies.until(|seen| seen.objects.len() == made).await?;
        let binding = consumer
            .cluster
            .object("bindings.core.kbind.io", "team-0", &api.group);
        binding
            .eventually("it counts the object", |binding| {
                binding["status"]["boundAPIs"][0]["syncedCount"] == made
            })
            .await
            .map(drop)
    }
}
