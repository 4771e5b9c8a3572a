//! A binding syncs Secrets both ways by label, and both clusters fill with others.

use kbind_e2e::{Result, Value, json};

use crate::{
    Flags, api,
    client::for_each,
    pair::{NAMESPACE, Pair},
    report::{Target, judge, note},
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
    Ok(())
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
