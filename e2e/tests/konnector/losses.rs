//! A copy that someone else deletes is replaced, and never in silence.

use kbind_e2e::{
    Cluster, Object, Result, Value, condition, ensure, eventually, json, merged,
    samples::{open, version},
};

use crate::pair::{Pair, consumer, set_finalizers, shows};

async fn ready(pair: &Pair, name: &str) -> Result<(Object, Object)> {
    let (widget, copy) = pair.synced(name, json!({})).await?;
    let status =
        json!({"secretName": "login", "conditions": [{"type": "Ready", "status": "True"}]});
    copy.set_status(status).await?;
    widget.ready().await?;
    Ok((widget, copy))
}

/// Waits until the object has so many Events about a loss, and this process has counted so many.
async fn reported(pair: &Pair, name: &str, events: usize, counted: u32) -> Result<()> {
    eventually("the report", async || {
        let mut found = pair.consumer.events(&pair.name, name).await?;
        found.retain(|event| event["reason"] == "CopyDeleted" && event["type"] == "Warning");
        let count = pair.konnector.metric("kbind_copies_deleted_total").await?;
        ensure!(found.len() == events, "{found:?}");
        ensure!((count - f64::from(counted)).abs() < 0.5, "{count}");
        Ok(())
    })
    .await
}

async fn says_so(widget: &Object) -> Result<Value> {
    let says = |widget: &Value| {
        ["KbindSynced", "Ready"].iter().all(|kind| {
            let found = condition(widget, kind);
            found["status"] == "False" && found["reason"] == "CopyDeleted"
        })
    };
    widget.eventually("CopyDeleted", says).await
}

#[tokio::test]
async fn a_deleted_copy_is_reported_once_and_its_object_says_so_while_it_terminates() -> Result<()>
{
    let mut pair = Pair::bound().await?;
    let (widget, copy) = ready(&pair, "w").await?;
    set_finalizers(&copy, &["example.com/operator"]).await?;
    copy.delete().await?;
    assert_eq!(says_so(&widget).await?["status"]["secretName"], "login");
    shows(&pair.binding(), "failedCount", json!(1)).await?;
    reported(&pair, "w", 1, 1).await?;

    pair.konnector.restart().await?;
    pair.synced("later", json!({})).await?;
    set_finalizers(&copy, &[]).await?;
    widget
        .eventually("no status", |w| w["status"].is_null())
        .await?;
    reported(&pair, "w", 1, 0).await?;
    copy.delete().await?;
    reported(&pair, "w", 2, 1).await?;

    copy.exists().await?;
    widget.delete().await?;
    widget.gone().await?;
    reported(&pair, "w", 2, 1).await
}

#[tokio::test]
async fn a_copy_deleted_while_no_konnector_ran_is_told_from_one_that_was_never_made() -> Result<()>
{
    let mut pair = Pair::new().await?;
    let defaulted = json!({"default": {"phase": "New"}});
    let status = json!({"schema": {"openAPIV3Schema": {"properties": {"status": defaulted}}}});
    let v1 = merged(version("v1", &open()), status);
    pair.offer(json!({"versions": [v1]})).await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let (_, copy) = ready(&pair, "w").await?;
    pair.set_rule(0, "verbs", json!(["get", "list", "watch"]))
        .await?;
    let as_konnector = pair.provider.with_token(&pair.token).await?;
    let there = as_konnector.object(&pair.api(), &pair.name, "w");
    eventually("the right to go", async || {
        ensure!(there.request("PATCH", "", Some(&json!({}))).await?.code == 403);
        Ok(())
    })
    .await?;
    let refused = pair
        .consumer
        .apply(&pair.widget("refused", json!({})))
        .await?;
    refused
        .condition("KbindSynced", "False", "Forbidden")
        .await?;

    pair.konnector.kill();
    copy.delete().await?;
    pair.set_rule(0, "verbs", json!(["*"])).await?;
    pair.konnector.restart().await?;
    tokio::try_join!(copy.exists(), async { pair.copy("refused").exists().await })?;
    reported(&pair, "w", 1, 1).await?;
    reported(&pair, "refused", 0, 1).await
}

#[tokio::test]
async fn a_copy_that_goes_with_its_namespace_is_reported() -> Result<()> {
    let pair = Pair::bound().await?;
    let other = pair.consumer.new_namespace("other").await?;
    let manifest = merged(
        pair.widget("w", json!({})),
        json!({"metadata": {"namespace": other}}),
    );
    let widget = pair.consumer.apply(&manifest).await?;
    let copy = pair.provider.object(&pair.api(), &other, "w");
    copy.exists().await?;
    copy.set_status(json!({"conditions": [{"type": "Ready", "status": "True"}]}))
        .await?;
    widget.ready().await?;
    let metadata = json!({"name": "slow", "namespace": other, "finalizers": ["example.com/slow"]});
    let slow = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let slow = pair.provider.create(&slow).await?;

    pair.provider
        .object("namespaces", "", &other)
        .delete()
        .await?;
    // The namespace's controller is slow among other tests' APIs, so its step is taken here.
    let probe = format!("/api/v1/namespaces/{other}/configmaps?dryRun=All");
    eventually("the namespace to take nothing new", async || {
        let body = json!({"metadata": {"name": "probe"}});
        ensure!(
            pair.provider
                .request("POST", &probe, Some(&body))
                .await?
                .code
                == 403
        );
        Ok(())
    })
    .await?;
    copy.request("DELETE", "", None).await?;
    says_so(&widget).await?;
    crate::pair::event(&pair.consumer, &widget, "CopyDeleted").await?;
    set_finalizers(&slow, &[]).await
}

#[tokio::test]
async fn a_provider_restored_from_before_a_copy_was_made_has_lost_it() -> Result<()> {
    let (provider, cluster) = tokio::try_join!(Cluster::start(), consumer("consumer"))?;
    let pair = Pair::between(provider, cluster).await?;
    let pair = pair.ready(json!({}), json!({})).await?;
    ready(&pair, "before").await?;
    let backup = pair.provider.backup()?;
    let (_, copy) = ready(&pair, "after").await?;
    pair.provider.restore(&backup).await?;
    copy.exists().await?;
    reported(&pair, "after", 1, 1).await?;
    reported(&pair, "before", 0, 1).await
}
