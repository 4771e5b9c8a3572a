//! A binding syncs Secrets both ways by label, and both clusters fill with others.

use kbind_e2e::{Result, Value, json};
use tokio::time::Instant;

use crate::{
    Flags, api,
    client::for_each,
    observer::Observer,
    pair::{NAMESPACE, Pair},
    report::{Samples, Target, judge, note},
};

/// Two runs with nothing changed differ by about this much.
const NOISE: f64 = 1.0;

fn secret(name: &str, direction: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": {"sync": direction}}, "stringData": api::spec()})
}

pub async fn run(flags: &Flags) -> Result<()> {
    let count = flags.count(10_000);
    let rules = ["FromConsumer", "FromProvider"].map(|direction| {
        json!({"resource": "secrets", "direction": direction, "selector": {"labelSelector": {"matchLabels": {"sync": direction}}}})
    });
    let (mut pair, _) = Pair::bound(flags, json!(rules)).await?;
    let before = peak(&mut pair, "before").await?;

    let collection = format!("/api/v1/namespaces/{NAMESPACE}/secrets");
    for side in [&pair.consumer, &pair.provider] {
        for_each(0..count, async |number| {
            side.admin
                .create(&collection, &secret(&format!("other-{number}"), "none"))
                .await
        })
        .await?;
    }
    let watching = peak(&mut pair, "watching").await?;
    pair.konnector.restart().await?;
    let listing = peak(&mut pair, "listing").await?;

    note(
        "peak memory",
        format!(
            "{before:.1} MiB before, {watching:.1} as they arrive, {listing:.1} after a restart"
        ),
    );
    let what = format!("growth from {count} Secrets in each cluster");
    judge(
        &what,
        watching.max(listing) - before,
        "MiB",
        Target::AtMost(NOISE),
    );

    let times = rotate(&pair, &collection, "before-fromprovider", flags.count(200)).await?;
    note("a rotation to the consumer", &times);
    judge(
        "a rotation, p99",
        times.percentile(99),
        "ms",
        Target::AtMost(1000.0),
    );
    Ok(())
}

/// From sending each change of the provider's Secret to seeing it in the copy.
async fn rotate(pair: &Pair, collection: &str, name: &str, count: usize) -> Result<Samples> {
    let (only, path) = (
        format!("metadata.name={name}"),
        format!("{collection}/{name}"),
    );
    let copy = Observer::selecting(&pair.consumer.admin, collection.into(), &only).await?;
    let mut times = Samples::default();
    for number in 0..count {
        // Any four digits are base64.
        let mark = format!("{number:04}");
        let (change, began) = (json!({"data": {"mark": mark}}), Instant::now());
        let arrival = copy.until(|seen| seen.data == mark);
        let ((), arrived) = tokio::try_join!(pair.provider.admin.patch(&path, &change), arrival)?;
        times.0.push(arrived - began);
    }
    Ok(times)
}

/// The peak once a Secret has crossed each way, which shows that both are watched.
async fn peak(pair: &mut Pair, name: &str) -> Result<f64> {
    let (consumer, provider) = (&pair.consumer.cluster, &pair.provider.cluster);
    for (from, to, direction) in [
        (consumer, provider, "FromConsumer"),
        (provider, consumer, "FromProvider"),
    ] {
        let name = format!("{name}-{}", direction.to_lowercase());
        from.create(&secret(&name, direction)).await?;
        to.object("secrets", NAMESPACE, &name).exists().await?;
    }
    let usage = pair.usage()?;
    usage.idle().await?;
    usage.peak_mib()
}
