//! When a related copy stays, when it goes, and whose it is after a restore.

use kbind_e2e::{Cluster, Object, Result, Value, ensure, json, merged, saved};

use crate::pair::{Pair, QUIET, annotation, consumer, event, shows};
use crate::related::{rule, with_rules};

pub fn named(pair: &Pair, template: &str) -> Value {
    json!({"references": [{"api": pair.api(), "name": template}]})
}

/// Waits until the binding says that `count` are missing, and requires that these copies stay.
async fn are_kept(binding: &Object, count: usize, copies: &[&Object]) -> Result<()> {
    shows(binding, "failedCount", json!(count)).await?;
    shows(binding, "reason", json!("RelatedMissing")).await?;
    binding
        .condition("Synced", "False", "RelatedMissing")
        .await?;
    futures::future::try_join_all(copies.iter().map(|copy| copy.stays_quiet(QUIET))).await?;
    Ok(())
}

/// Deletes an object and creates it as a backup tool does: no UID, status or `managedFields`.
async fn restore(cluster: &Cluster, object: &Object, changes: Value) -> Result<()> {
    let backup = merged(saved(object.get().await?), changes);
    object
        .patch(json!({"metadata": {"finalizers": null}}))
        .await?;
    object.delete().await?;
    object.gone().await?;
    cluster.create(&backup).await.map(drop)
}

#[tokio::test]
async fn a_copy_outlives_its_source_while_an_object_names_it_in_either_direction() -> Result<()> {
    let (mut pair, binding) = with_rules(|pair| {
        json!([
            rule("secrets", "FromProvider", named(pair, "{.spec.out}")),
            rule("configmaps", "FromConsumer", named(pair, "{.spec.in}")),
        ])
    })
    .await?;
    let map = json!({"kind": "ConfigMap", "stringData": null, "data": {"k": "v"}});
    let (input, sent) = pair.secret_in(&pair.consumer, "in", map).await?;
    let (output, delivered) = pair.secret_in(&pair.provider, "out", json!({})).await?;
    let (widget, _) = pair.synced("w", json!({"in": "in", "out": "out"})).await?;
    tokio::try_join!(sent.exists(), delivered.exists())?;

    tokio::try_join!(input.delete(), output.delete())?;
    tokio::try_join!(sent.stays_quiet(QUIET), delivered.stays_quiet(QUIET))?;
    assert_eq!(
        event(&pair.consumer, &widget, "RelatedMissing").await?["type"],
        "Warning"
    );
    pair.konnector.restart().await?;
    are_kept(&binding, 2, &[&sent, &delivered]).await?;

    pair.secret_in(&pair.provider, "out", json!({"stringData": {"k": "new"}}))
        .await?;
    delivered
        .eventually("the new value", |s| s["data"]["k"] == "bmV3")
        .await?;
    widget.patch(json!({"spec": {"in": null}})).await?;
    sent.gone().await?;
    binding.condition("Synced", "True", "AsExpected").await?;
    output.delete().await?;
    widget.delete().await?;
    delivered.gone().await
}

/// A widget whose status names the Secret `out`. Gives the widget, its copy, `out` and its copy.
async fn answered(pair: &Pair) -> Result<[Object; 4]> {
    let (widget, copy) = pair.synced("w", json!({})).await?;
    let (source, delivered) = pair.secret_in(&pair.provider, "out", json!({})).await?;
    copy.set_status(json!({"secret": "out"})).await?;
    delivered.exists().await?;
    Ok([widget, copy, source, delivered])
}

#[tokio::test]
async fn a_copy_outlives_the_status_that_named_it_when_the_provider_loses_that() -> Result<()> {
    let (mut pair, binding) = with_rules(|pair| {
        json!([rule(
            "secrets",
            "FromProvider",
            named(pair, "{.status.secret}")
        )])
    })
    .await?;
    let [widget, copy, source, delivered] = answered(&pair).await?;
    // What the operator withdraws goes.
    copy.set_status(json!({})).await?;
    delivered.gone().await?;
    copy.set_status(json!({"secret": "out"})).await?;
    delivered.exists().await?;

    // The garbage collector takes the Secret a moment after its owner.
    let uid = copy.uid().await?;
    copy.delete().await?;
    copy.eventually("a new copy", |c| c["metadata"]["uid"] != uid)
        .await?;
    copy.set_status(json!({"phase": "Creating"})).await?;
    widget
        .eventually("no name", |w| w["status"]["phase"] == "Creating")
        .await?;
    delivered.stays_quiet(QUIET).await?;
    source.delete().await?;
    event(&pair.consumer, &widget, "RelatedMissing").await?;
    pair.konnector.restart().await?;
    are_kept(&binding, 1, &[&delivered]).await?;

    copy.set_status(json!({"secret": "other"})).await?;
    delivered.gone().await
}

#[tokio::test]
async fn a_copy_outlives_a_restore_of_the_providers_etcd() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Cluster::start(), consumer("consumer"))?;
    let pair = Pair::between(provider, consumer).await?;
    let rules = json!([
        rule("secrets", "FromProvider", named(&pair, "{.status.secret}")),
        rule("secrets", "FromProvider", json!({"names": ["listed"]}))
    ]);
    let mut pair = pair
        .ready(json!({}), json!({"relatedResources": rules}))
        .await?;
    let (_, copy) = pair.synced("w", json!({})).await?;
    copy.set_status(json!({"phase": "Creating"})).await?;
    let backup = pair.provider.backup()?;
    let [widget, _, _, delivered] = answered(&pair).await?;
    // A backup is older than the few writes of a starting API server.
    for round in 0..200 {
        copy.annotate("round", &round.to_string()).await?;
    }
    let (_, listed) = pair.secret_in(&pair.provider, "listed", json!({})).await?;
    listed.exists().await?;
    pair.provider.restore(&backup).await?;
    widget
        .eventually("the old status", |w| w["status"]["phase"] == "Creating")
        .await?;
    delivered.stays_quiet(QUIET).await?;
    let is_marked = |copy: &Value| annotation(copy, "source-undone") == "true";
    listed.eventually("its mark", is_marked).await?;
    pair.konnector.restart().await?;
    are_kept(&pair.binding(), 2, &[&delivered, &listed]).await?;

    let (source, _) = pair.secret_in(&pair.provider, "listed", json!({})).await?;
    listed
        .eventually("no mark", |copy| !is_marked(copy))
        .await?;
    source.delete().await?;
    listed.gone().await
}

#[tokio::test]
async fn a_copy_stays_when_its_source_goes_and_the_status_names_none() -> Result<()> {
    let (pair, binding) = with_rules(|pair| {
        json!([rule(
            "secrets",
            "FromProvider",
            named(pair, "{.status.secret}")
        )])
    })
    .await?;
    let [widget, copy, source, delivered] = answered(&pair).await?;
    source.delete().await?;
    copy.set_status(json!({"secret": null, "phase": "Degraded"}))
        .await?;
    widget
        .eventually("the status", |w| w["status"]["phase"] == "Degraded")
        .await?;
    delivered.stays_quiet(QUIET).await?;
    are_kept(&binding, 1, &[&delivered]).await
}

#[tokio::test]
async fn copies_go_with_rules_that_were_removed_while_no_konnector_ran() -> Result<()> {
    let only = |name: &str| json!({"names": [name]});
    let (mut pair, binding) = with_rules(|_| {
        json!([
            rule("secrets", "FromConsumer", only("removed")),
            rule(
                "configmaps",
                "FromConsumer",
                json!({"names": ["narrowed", "unbound"]})
            ),
            rule("configmaps", "FromProvider", only("delivered")),
        ])
    })
    .await?;
    let map = || json!({"kind": "ConfigMap", "stringData": null});
    let (_, removed) = pair.secret_in(&pair.consumer, "removed", json!({})).await?;
    let (_, narrowed) = pair.secret_in(&pair.consumer, "narrowed", map()).await?;
    let (source, unbound) = pair.secret_in(&pair.consumer, "unbound", map()).await?;
    let (_, delivered) = pair.secret_in(&pair.provider, "delivered", map()).await?;
    let (theirs, _) = pair.secret_in(&pair.provider, "theirs", json!({})).await?;
    tokio::try_join!(
        removed.exists(),
        narrowed.exists(),
        unbound.exists(),
        delivered.exists()
    )?;

    pair.konnector.kill();
    let rules = json!([
        rule("configmaps", "FromConsumer", only("unbound")),
        rule("configmaps", "FromProvider", only("delivered")),
    ]);
    binding
        .patch(json!({"spec": {"relatedResources": rules}}))
        .await?;
    pair.konnector.restart().await?;
    tokio::try_join!(removed.gone(), narrowed.gone())?;
    tokio::try_join!(unbound.get(), delivered.get())?;

    pair.konnector.kill();
    binding
        .patch(json!({"spec": {"relatedResources": null}}))
        .await?;
    binding.delete().await?;
    pair.konnector.restart().await?;
    binding.gone().await?;
    ensure!(unbound.try_get().await?.is_none() && delivered.try_get().await?.is_none());
    tokio::try_join!(source.get(), theirs.get()).map(drop)
}

#[tokio::test]
async fn restored_copies_and_a_restored_binding_go_on_as_before() -> Result<()> {
    let (mut pair, binding) = with_rules(|_| {
        json!([
            rule(
                "secrets",
                "FromProvider",
                json!({"names": ["down", "ended", "moved"]})
            ),
            rule("secrets", "FromConsumer", json!({"names": ["up", "lost"]})),
        ])
    })
    .await?;
    let two = || json!({"stringData": {"j": "j"}});
    let (down, down_copy) = pair.secret_in(&pair.provider, "down", two()).await?;
    let (up, up_copy) = pair.secret_in(&pair.consumer, "up", two()).await?;
    let (ended, ended_copy) = pair.secret_in(&pair.provider, "ended", json!({})).await?;
    let (moved, moved_copy) = pair.secret_in(&pair.provider, "moved", json!({})).await?;
    let (lost, lost_copy) = pair.secret_in(&pair.consumer, "lost", json!({})).await?;
    for copy in [&down_copy, &up_copy, &ended_copy, &moved_copy, &lost_copy] {
        copy.exists().await?;
    }

    pair.konnector.kill();
    for object in [&binding, &down_copy, &ended_copy] {
        restore(&pair.consumer, object, json!({})).await?;
    }
    // As if the provider had been rebuilt, with another identity.
    let uid = pair.provider.uid().await?;
    for (cluster, copy) in [(&pair.provider, &up_copy), (&pair.consumer, &moved_copy)] {
        let mark = annotation(&copy.get().await?, "related-owner").clone();
        let mark = mark.as_str().unwrap_or_default().replace(&uid, "earlier");
        let changes = json!({"metadata": {"annotations": {"core.kbind.io/related-owner": mark}}});
        restore(cluster, copy, changes).await?;
    }
    for source in [&down, &up] {
        source
            .patch(json!({"data": {"j": null, "k": "bmV3"}}))
            .await?;
    }
    tokio::try_join!(ended.delete(), lost.delete())?;
    pair.konnector.restart().await?;
    for copy in [&down_copy, &up_copy] {
        copy.eventually("the edit", |s| s["data"] == json!({"k": "bmV3"}))
            .await?;
    }
    ended_copy.gone().await?;
    // The restore may be what lost it.
    are_kept(&binding, 1, &[&lost_copy]).await?;
    moved.patch(json!({"data": {"k": "bmV3"}})).await?;
    moved_copy
        .eventually("the edit", |s| s["data"]["k"] == "bmV3")
        .await?;

    binding.delete().await?;
    binding.gone().await?;
    for copy in [&down_copy, &up_copy, &moved_copy, &lost_copy] {
        ensure!(copy.try_get().await?.is_none(), "{copy} stays");
    }
    Ok(())
}
