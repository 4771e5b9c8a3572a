//! Watches take streams: the provider limits those on a connection, and we those for Events.

use kbind_e2e::{AuditMark, Object, Options, Result, ensure, eventually, json, merged};

use crate::pair::{Pair, consumer, event};

#[tokio::test]
async fn a_provider_that_allows_fewer_streams_than_there_are_watches_is_synced() -> Result<()> {
    let narrow = Options::default().api_server_flag("--http2-max-streams-per-connection=2");
    let (provider, consumer) = tokio::try_join!(narrow.start(), consumer("consumer"))?;
    let pair = Pair::between(provider, consumer).await?;
    let pair = pair.ready(json!({}), json!({})).await?;
    pair.synced("a", json!({"size": 1})).await.map(drop)
}

#[tokio::test]
async fn events_arrive_once_from_more_namespaces_than_there_are_watches_for() -> Result<()> {
    let mut pair = Pair::new().await?;
    let shard = format!("--watch-label-selector=test={}", pair.name);
    let launch = pair
        .consumer
        .konnector()
        .args([&shard, "--max-event-watches=1"]);
    pair.konnector.kill();
    pair.konnector = launch.start().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    // The first by age and by name has the watch, until a copy changes in the other.
    let (idle, busy) = (format!("{}-a", pair.name), format!("{}-b", pair.name));
    for namespace in [&idle, &busy] {
        pair.consumer.namespace(namespace).await?;
        pair.bind_in(namespace, "b", json!({}))
            .await?
            .ready()
            .await?;
    }
    let order = async |namespace: &str| {
        let place = json!({"metadata": {"namespace": namespace}});
        let widget = pair
            .consumer
            .apply(&merged(pair.widget("w", json!({})), place))
            .await?;
        pair.provider
            .object(&pair.api(), namespace, "w")
            .exists()
            .await?;
        anyhow::Ok(widget)
    };
    let tell = async |widget: &Object, reason: &str| {
        let namespace = widget.namespace();
        let about = json!({"apiVersion": format!("{}/v1", pair.group), "kind": "Widget", "namespace": namespace, "name": "w"});
        let metadata = json!({"name": reason.to_lowercase(), "namespace": namespace});
        pair.provider.create(&json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about, "reason": reason})).await?;
        event(&pair.consumer, widget, reason).await
    };
    let await_reads = async |namespace: &str, verb: &str, since: AuditMark, wanted: usize| {
        eventually(&format!("a {verb} of Events in {namespace}"), async || {
            let mut reads = pair.provider.requests_since(since)?;
            reads.retain(|r| {
                r.resource == "events" && r.namespace.starts_with(namespace) && r.verb == verb
            });
            ensure!(reads.len() >= wanted, "{reads:?}");
            Ok(())
        })
        .await
    };
    let watched = order(&busy).await?;
    await_reads(&busy, "watch", AuditMark::START, 1).await?;
    let listed = order(&idle).await?;
    tell(&watched, "Watched").await?;
    tell(&listed, "Listed").await?;

    let marks = (pair.provider.audit_mark()?, pair.consumer.audit_mark()?);
    // By the second list, the first has been acted on.
    await_reads(&pair.name, "list", marks.0, 2).await?;
    let mut repeats = pair.consumer.requests_since(marks.1)?;
    repeats.retain(|r| {
        r.resource == "events" && r.verb == "patch" && r.namespace.starts_with(&pair.name)
    });
    ensure!(repeats.is_empty(), "{repeats:?}");
    Ok(())
}
