//! Objects and copies that a backup tool has restored: new UIDs, no status, and other managers.

use kbind_e2e::{
    Cluster, Object, Result, Value, ensure, json, merged,
    samples::{open, version},
    saved,
};

use crate::pair::{Pair, QUIET, annotation, force_away};

/// Puts a backup in the object's place, while no konnector runs.
async fn put_back(cluster: &Cluster, object: &Object, backup: &Value, managed: bool) -> Result<()> {
    force_away(object).await?;
    cluster.create(backup).await?;
    if !managed {
        object
            .patch(json!({"metadata": {"managedFields": [{}]}}))
            .await?;
    }
    Ok(())
}

async fn behaves_like_any_other(managed: bool) -> Result<()> {
    let mut pair = Pair::new().await?;
    let ports = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
        "items": {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}},
    });
    let schema = merged(open(), json!({"properties": {"ports": ports}}));
    pair.offer(json!({"versions": [version("v1", &schema)]}))
        .await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let ports = json!([{"name": "x"}, {"name": "y"}]);
    let spec = json!({"a": 1, "b": 2, "c": 3, "map": {"k": "v"}, "ports": ports});
    let (widget, copy) = pair.synced("w", spec).await?;
    widget.label("team", "a").await?;
    copy.eventually("the label", |c| c["metadata"]["labels"]["team"] == "a")
        .await?;
    let backup = saved(copy.patch(json!({"spec": {"theirs": 1}})).await?);

    // The copy's backup is older than the object's.
    pair.konnector.kill();
    let removals = json!({"b": null, "map": null, "ports": [{"name": "x"}]});
    let edited = widget
        .patch(json!({"metadata": {"labels": null}, "spec": removals}))
        .await?;
    put_back(&pair.provider, &copy, &backup, managed).await?;
    put_back(&pair.consumer, &widget, &saved(edited), managed).await?;
    let uid = copy.uid().await?;
    pair.konnector.restart().await?;
    let spec = json!({"a": 1, "c": 3, "ports": [{"name": "x"}], "theirs": 1});
    copy.eventually("the removals", |c| {
        c["spec"] == spec && c["metadata"]["labels"]["team"].is_null()
    })
    .await?;

    widget
        .patch(json!({"spec": {"a": 2, "c": null, "ports": null}}))
        .await?;
    copy.eventually("the edit", |c| c["spec"] == json!({"a": 2, "theirs": 1}))
        .await?;
    copy.set_status(json!({"phase": "Up"})).await?;
    widget
        .eventually("the status", |w| w["status"] == json!({"phase": "Up"}))
        .await?;
    tokio::try_join!(pair.quiet(), pair.survives(&copy, &uid))?;
    let events = pair.consumer.events(&pair.name, "w").await?;
    ensure!(events.is_empty(), "{events:?}");
    widget.delete().await?;
    tokio::try_join!(widget.gone(), copy.gone()).map(drop)
}

#[tokio::test]
async fn a_restored_object_and_an_older_restored_copy_behave_like_any_other() -> Result<()> {
    tokio::try_join!(behaves_like_any_other(true), behaves_like_any_other(false)).map(drop)
}

#[tokio::test]
async fn a_restored_object_does_not_take_the_copy_of_a_later_one() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let backup = saved(widget.get().await?);
    widget.delete().await?;
    widget.gone().await?;
    pair.synced("w", json!({"n": 2})).await?;
    pair.konnector.kill();
    put_back(&pair.consumer, &widget, &backup, true).await?;
    let before = copy.get().await?;
    pair.konnector.restart().await?;
    widget
        .eventually("a conflict", |w| {
            annotation(w, "conflict") == "OwnedByAnother"
        })
        .await?;
    widget.delete().await?;
    widget.gone().await?;
    copy.stays(QUIET, "untouched", |now| *now == before).await
}
