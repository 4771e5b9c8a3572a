//! One tenant cannot exhaust the service.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kbind_e2e::{Options, Result, Value, ensure, eventually_within, is_full, json};

use crate::{API_VERSION, Offer, config_map, environment, example, note, templates};

/// Half of the chart's limit, in MiB.
const MEMORY: u64 = 256;

/// Orders in a namespace of its own, and gives how long that took.
async fn bystander(offer: &Offer, name: &str) -> Result<Duration> {
    let began = Instant::now();
    offer
        .order(name, json!({"text": "1"}))
        .await?
        .ready()
        .await?;
    Ok(began.elapsed())
}

#[tokio::test]
async fn large_orders_and_costly_expressions_hold_up_no_other_tenant() -> Result<()> {
    // Its cache would take 30 MB for each write of an order.
    let uncached = Options::default().api_server_flag("--watch-cache=false");
    let (cluster, [mut service]) = environment().options(uncached).start([templates]).await?;
    // The API server would otherwise spend seconds on the ownership of each order's variables.
    let atomic = "additionalProperties: {type: string}\n        x-kubernetes-map-type: atomic";
    let web_app = example("web-app")?.replace("additionalProperties: {type: string}", atomic);
    cluster.apply_yaml(&web_app).await?[0].ready().await?;
    let other = Offer::ready(&cluster, &[note()]).await?;
    let files = Offer::ready(&cluster, &[note()]).await?;
    let namespace = cluster.new_namespace("flood").await?;
    let env: Value = (0..30_000).map(|n| (format!("V{n}"), json!("x"))).collect();
    let path = format!("/apis/{API_VERSION}/namespaces/{namespace}/webapps");
    let order = async |n: usize| {
        let metadata = json!({"name": format!("app-{n}")});
        let app = json!({"apiVersion": API_VERSION, "kind": "WebApp", "metadata": metadata, "spec": {"image": "a", "env": env}});
        cluster.request("POST", &path, Some(&app)).await?.ok()?;
        // These have few values, and are served.
        if n.is_multiple_of(4) {
            files
                .order(&format!("file-{n}"), json!({"text": "x".repeat(900_000)}))
                .await?;
        }
        Result::<()>::Ok(())
    };
    let count = if is_full()? { 320 } else { 32 };
    let flood = stream::iter(0..count).map(order).buffer_unordered(2);
    let (_, during) =
        tokio::try_join!(flood.try_collect::<Vec<()>>(), bystander(&other, "during"))?;
    let settle = async |service: &kbind_e2e::Service| {
        eventually_within(
            Duration::from_mins(10),
            "the flood to be judged",
            async || {
                assert!(
                    service.peak_memory()? < MEMORY,
                    "{} MiB",
                    service.peak_memory()?
                );
                ensure!(service.metric("kbind_templates_queue_depth").await? < 1.0);
                Ok(())
            },
        )
        .await
    };
    settle(&service).await?;
    let last = cluster.object(
        "webapps.infrastructure.faros.sh",
        &namespace,
        &format!("app-{}", count - 1),
    );
    assert_eq!(
        last.condition("Valid", "False", "InvalidValues").await?,
        "spec: has more than 20,000 values"
    );
    cluster
        .object(&files.api(), &files.namespace, "file-0")
        .ready()
        .await?;
    let first_peak = service.peak_memory()?;

    service.restart().await?;
    let after = bystander(&other, "after").await?;
    last.patch(json!({"spec": {"env": null}})).await?;
    let is_valid = async || last.condition("Valid", "True", "AsExpected").await;
    eventually_within(Duration::from_mins(10), "the mended order", is_valid).await?;
    settle(&service).await?;
    let second_peak = service.peak_memory()?;

    // Each runs until its budget ends, and there are more of them than passes at once.
    let endless = "${string(lists.range(5000).all(a, lists.range(5000).all(b, a + b >= 0)))}";
    let costly = Offer::ready(
        &cluster,
        &[config_map("note", "a", &json!({"text": endless}))],
    )
    .await?;
    let names: Vec<_> = (0..40).map(|n| format!("costly-{n}")).collect();
    let orders =
        futures::future::try_join_all(names.iter().map(|name| costly.order(name, json!({}))))
            .await?;
    let beside = bystander(&other, "beside").await?;
    let mut judged = cluster.list(&costly.api(), &costly.namespace, "").await?;
    judged.retain(|order| order["status"]["phase"] == "Failed");
    assert!(
        judged.len() < 8,
        "it waited for {} costly orders",
        judged.len()
    );
    assert!(
        orders[0]
            .condition("Ready", "False", "BackendError")
            .await?
            .contains("stopped")
    );
    assert!(service.peak_memory()? < MEMORY);
    println!(
        "{count} orders: {first_peak} MiB, {second_peak} MiB at a restart; others took {during:?}, {after:?}, {beside:?}"
    );
    Ok(())
}
