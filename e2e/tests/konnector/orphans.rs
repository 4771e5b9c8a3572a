//! Copies that outlive their objects on purpose, and what a recovery makes of them.

use futures::future::try_join_all;
use kbind_e2e::{Object, Result, Value, condition, ensure, eventually, json, merged};

use crate::pair::{Pair, QUIET, annotation, force_away, shows};
use crate::related::rule;

const POLICY: &str = "core.kbind.io/deletion-policy";

/// What happens between a namespace's deletion and its controller's first step.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    ObjectsFirst,
    /// And a ClusterBinding covers the objects too.
    BindingFirst,
    SecretAlone,
    /// The policy is edited and the namespace deleted while no konnector runs.
    Unseen,
}

async fn copies_outlive_their_namespace(order: Order) -> Result<()> {
    let mut pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let policy = if order == Order::Unseen {
        "Delete"
    } else {
        "Orphan"
    };
    let rules = [rule("secrets", "FromConsumer", json!({"names": ["input"]}))];
    let spec = json!({"deletionPolicy": policy, "relatedResources": rules});
    let binding = pair.bind_in(&pair.name, "b", spec).await?;
    binding.ready().await?;
    if order == Order::BindingFirst {
        pair.bind(json!({})).await?.ready().await?;
    }
    let mut both = vec![pair.secret_in(&pair.consumer, "input", json!({})).await?];
    both[0].1.exists().await?;
    for name in ["a", "b", "c"]
        .into_iter()
        .filter(|_| order != Order::SecretAlone)
    {
        both.push(pair.synced(name, json!({})).await?);
    }
    let uids = try_join_all(both.iter().map(|(_, copy)| copy.uid())).await?;

    if order == Order::Unseen {
        pair.konnector.kill();
        binding
            .patch(json!({"spec": {"deletionPolicy": "Orphan"}}))
            .await?;
    }
    let namespace = pair.consumer.object("namespaces", "", &pair.name);
    namespace.delete().await?;
    // The controller is slow among other tests' APIs, so its steps are taken here, unless it comes first.
    if order == Order::BindingFirst {
        binding.request("DELETE", "", None).await?;
        eventually("the konnector's answer", async || {
            let waits = |b: Value| condition(&b, "Ready")["reason"] == "DrainingObjects";
            ensure!(binding.try_get().await?.is_none_or(waits));
            Ok(())
        })
        .await?;
    }
    for (object, _) in &both {
        object.request("DELETE", "", None).await?;
    }
    if order == Order::Unseen {
        pair.konnector.restart().await?;
    }
    try_join_all(both.iter().map(|(object, _)| object.gone())).await?;
    let all_survive = async || {
        let copies = both.iter().zip(&uids);
        try_join_all(copies.map(|((_, copy), uid)| pair.survives(copy, uid))).await
    };
    all_survive().await?;
    binding.request("DELETE", "", None).await?;
    binding.gone().await?;
    all_survive().await.map(drop)
}

#[tokio::test]
async fn a_namespace_deleted_with_an_orphan_binding_leaves_every_copy_in_any_order() {
    let orders = [
        Order::ObjectsFirst,
        Order::BindingFirst,
        Order::SecretAlone,
        Order::Unseen,
    ];
    let outcomes = futures::future::join_all(orders.map(copies_outlive_their_namespace)).await;
    let failed = orders.iter().zip(outcomes);
    let failed: Vec<_> = failed
        .filter_map(|(order, outcome)| {
            Some(format!("{order:?}: {:.600}", outcome.err()?.to_string()))
        })
        .collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[tokio::test]
async fn an_orphan_binding_keeps_no_copy_of_an_object_that_is_deleted_by_itself() -> Result<()> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let spec = json!({"deletionPolicy": "Orphan"});
    pair.bind_in(&pair.name, "b", spec).await?.ready().await?;
    let (widget, copy) = pair.synced("w", json!({})).await?;
    widget.delete().await?;
    tokio::try_join!(widget.gone(), copy.gone()).map(drop)
}

async fn restore(pair: &Pair, count: usize) -> Result<()> {
    let binding = pair.binding();
    shows(&binding, "strandedCount", json!(count)).await?;
    binding
        .annotate("core.kbind.io/stranded", "Restore")
        .await?;
    let is_done = |binding: &Value| binding["metadata"]["annotations"].is_null();
    binding.eventually("no annotation", is_done).await.map(drop)
}

/// All that its user has given an object.
async fn as_given(object: &Object) -> Result<Value> {
    let object = object.get().await?;
    let metadata = &object["metadata"];
    let origin = json!({"core.kbind.io/origin": null});
    let annotations = merged(metadata["annotations"].clone(), origin);
    Ok(json!([metadata["labels"], annotations, object["spec"]]))
}

#[tokio::test]
async fn an_object_is_recovered_as_it_was_and_as_an_orphan_when_its_copy_cannot_tell() -> Result<()>
{
    let mut pair = Pair::bound().await?;
    let (orphan, orphan_copy) = pair.synced("orphan", json!({"n": 1, "m": 1})).await?;
    let (plain, plain_copy) = pair.synced("plain", json!({"n": 1})).await?;
    let (old, old_copy) = pair.synced("old", json!({"n": 1})).await?;
    pair.konnector.kill();
    let metadata = json!({
        "labels": {"team": "a", "team.kbind.io/tier": "gold"},
        "annotations": {POLICY: "orphan", "note": "say \"hi\""},
    });
    orphan
        .patch(json!({"metadata": metadata, "spec": {"n": 2}}))
        .await?;
    let given = [as_given(&orphan).await?, as_given(&plain).await?];
    orphan.delete().await?;
    force_away(&plain).await?;
    force_away(&old).await?;
    // As the first release wrote it.
    let marks = json!({"core.kbind.io/source-metadata": null, "core.kbind.io/sent-fields": null});
    old_copy
        .patch(json!({"metadata": {"annotations": marks}}))
        .await?;
    pair.konnector.restart().await?;
    orphan.gone().await?;
    // The provider takes over one field, and adds another.
    for m in [2, 1] {
        orphan_copy
            .patch(json!({"spec": {"m": m, "theirs": 1}}))
            .await?;
    }

    restore(&pair, 3).await?;
    assert_eq!([as_given(&orphan).await?, as_given(&plain).await?], given);
    assert_eq!(
        as_given(&old).await?,
        json!([null, {POLICY: "Orphan"}, {"n": 1}])
    );
    ensure!(annotation(&orphan_copy.get().await?, "deletion-policy").is_null());
    for object in [&orphan, &plain, &old] {
        object.delete().await?;
    }
    tokio::try_join!(orphan.gone(), old.gone(), plain_copy.gone())?;
    let stays = async |copy: &Object| copy.stays(QUIET, "there", |_| true).await;
    tokio::try_join!(stays(&orphan_copy), stays(&old_copy)).map(drop)
}

#[tokio::test]
async fn an_object_orphaned_while_the_provider_is_out_of_reach_is_recovered_as_an_orphan()
-> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, _) = pair.synced("w", json!({})).await?;
    let revoked = pair.provider.kubeconfig_for("revoked", &pair.name);
    pair.consumer.apply(&pair.secret_manifest(&revoked)).await?;
    pair.binding()
        .condition("Ready", "False", "Unauthorized")
        .await?;
    widget.annotate(POLICY, "Orphan").await?;
    widget.delete().await?;
    widget.gone().await?;
    pair.connect(json!({})).await?;
    restore(&pair, 1).await?;
    assert_eq!(
        annotation(&widget.get().await?, "deletion-policy"),
        "Orphan"
    );
    Ok(())
}
