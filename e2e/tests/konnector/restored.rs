//! Connections, bindings and CRDs that a backup tool has restored, and the garbage collector.

use kbind_e2e::{Cluster, Result, Value, ensure, is_deleting, json, merged, saved};

use crate::pair::{Pair, consumer, force_away, is_held};

/// `autoBind` installs all that the provider exports, so it gets a provider of its own.
async fn auto_bound() -> Result<Pair> {
    let (provider, cluster) = tokio::try_join!(Cluster::start(), consumer("consumer"))?;
    let pair = Pair::between(provider, cluster).await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({"autoBind": true})).await?;
    pair.consumer.crd(&pair.api()).exists().await?;
    shows_widgets(&pair).await?;
    Ok(pair)
}

async fn shows_widgets(pair: &Pair) -> Result<Value> {
    let connection = pair.connection().uid().await?;
    pair.binding()
        .eventually("its owner and its API", |binding| {
            let mut apis = binding["status"]["boundAPIs"]
                .as_array()
                .into_iter()
                .flatten();
            binding["metadata"]["ownerReferences"][0]["uid"] == connection
                && apis.any(|api| api["name"] == pair.api() && api["reason"] == "AsExpected")
        })
        .await
}

#[tokio::test]
async fn what_a_backup_tool_restored_works_and_goes_like_any_other() -> Result<()> {
    let mut pair = auto_bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let (uid, crd) = (copy.uid().await?, pair.consumer.crd(&pair.api()));
    pair.konnector.kill();
    let mut backup = Vec::new();
    for object in [
        &widget,
        &crd,
        &pair.binding(),
        &pair.connection(),
        &pair.secret(),
    ] {
        let unowned = json!({"metadata": {"ownerReferences": null}});
        backup.push(merged(saved(object.get().await?), unowned));
        force_away(object).await?;
    }
    pair.konnector.restart().await?;
    pair.consumer.create(&backup[1]).await?;
    crd.condition("Established", "True", "InitialNamesAccepted")
        .await?;
    for index in [2, 3, 0, 4] {
        pair.consumer.create(&backup[index]).await?;
    }
    shows_widgets(&pair).await?;
    pair.synced("w", json!({"n": 2})).await?;

    // Go kbind's policy, and an owner from before the restore, which the garbage collector acts on.
    pair.konnector.kill();
    let mut owners = pair.binding().get().await?["metadata"]["ownerReferences"].take();
    owners[0]["uid"] = "00000000-0000-0000-0000-000000000000".into();
    let stale =
        json!({"metadata": {"ownerReferences": owners}, "spec": {"deletionPolicy": "Delete"}});
    pair.binding().patch(stale).await?;
    pair.binding().eventually("collected", is_deleting).await?;
    pair.konnector.restart().await?;
    shows_widgets(&pair).await?;
    widget
        .eventually("held again", |w| is_held(w) && !is_deleting(w))
        .await?;
    pair.survives(&copy, &uid).await?;

    widget.delete().await?;
    copy.gone().await?;
    pair.connection().delete().await?;
    for object in [pair.binding(), pair.connection(), crd] {
        object.gone().await?;
    }
    ensure!(pair.leases().await?.is_empty());
    Ok(())
}
