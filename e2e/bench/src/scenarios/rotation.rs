//! A tenant's Secret changes at the provider, and reaches the consumer by way of the issuer's list.

use kbind_e2e::{Result, json, samples};
use tokio::time::Instant;

use crate::{
    Flags,
    api::{self, Api},
    observer::Observer,
    pair::{NAMESPACE, Pair},
    report::{Samples, Target, judge, note, real},
};

const SECRET: &str = "widget-login";

pub async fn run(flags: &Flags) -> Result<()> {
    let (mut pair, api) = (Pair::start(flags).await?, Api::new("synced"));
    let provider = pair.provider.cluster.clone();
    provider.install_provider(json!({})).await?;
    let _issuer = provider.issuer().start().await?;
    let began = provider.audit_mark()?;
    let selector = json!({"references": [{"api": api.name(), "name": "{.metadata.name}-login"}]});
    let rule = json!({"resource": "secrets", "direction": "FromProvider", "selector": selector});
    pair.bind_as_tenant(std::slice::from_ref(&api), json!([rule]))
        .await?;
    let consumer = &pair.consumer.cluster;
    consumer.create(&api.object("widget", &api::spec())).await?;
    let copy = provider.find(&api.name(), |_| true).await?;
    provider
        .create(&samples::secret(copy.namespace(), SECRET))
        .await?;
    let delivered = consumer.object("secrets", NAMESPACE, SECRET);
    delivered.exists().await?;

    let times = rotate(&pair, copy.namespace(), flags.count(200)).await?;
    note("a rotation to the consumer", &times);
    let p99 = times.percentile(99);
    judge("a rotation, p99", p99, "ms", Target::AtMost(1000.0));

    // A watch is in the audit log once it has ended.
    pair.konnector.stop().await?;
    let mut watches = provider.requests_since(began)?;
    watches.retain(|it| it.verb == "watch" && it.user.contains(":widgets-"));
    note("the konnector's watches at the provider", watches.len());
    watches.retain(|it| it.resource == "secrets");
    let of_secrets = real(watches.len());
    judge("of those, on Secrets", of_secrets, "", Target::AtMost(0.0));
    Ok(())
}

/// From sending each change of the provider's Secret to seeing it in the copy.
async fn rotate(pair: &Pair, there: &str, count: usize) -> Result<Samples> {
    let secrets = |namespace| format!("/api/v1/namespaces/{namespace}/secrets");
    let (only, path) = (
        format!("metadata.name={SECRET}"),
        format!("{}/{SECRET}", secrets(there)),
    );
    let copy = Observer::selecting(&pair.consumer.admin, secrets(NAMESPACE), &only).await?;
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
