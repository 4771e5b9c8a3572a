//! Which binding answers for an object.

use kbind_e2e::{AuditMark, Cluster, Result, ensure, eventually, json, merged};

use crate::pair::{Pair, QUIET, account, consumer, is_held, shows};

#[tokio::test]
async fn a_binding_syncs_and_watches_only_its_namespace() -> Result<()> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    pair.bind_in(&pair.name, "b", json!({}))
        .await?
        .ready()
        .await?;
    let other = pair.consumer.new_namespace("other").await?;
    let outside = pair
        .consumer
        .create(&merged(
            pair.widget("w", json!({})),
            json!({"metadata": {"namespace": other}}),
        ))
        .await?;
    pair.synced("w", json!({})).await?;
    outside
        .stays(QUIET, "unmarked", |w| {
            w["metadata"]["generation"] == 1 && !is_held(w)
        })
        .await?;
    let mut wide = [
        pair.provider.requests_since(AuditMark::START)?,
        pair.consumer.requests_since(AuditMark::START)?,
    ]
    .concat();
    wide.retain(|request| {
        request.group == pair.group && pair.concerns(request) && request.namespace != pair.name
    });
    ensure!(wide.is_empty(), "{wide:#?}");

    // On one Connection a ClusterBinding wins, though it is younger.
    shows(&pair.bind(json!({})).await?, "syncedCount", json!(2)).await?;
    shows(
        &pair
            .consumer
            .object("bindings.core.kbind.io", &pair.name, "b"),
        "syncedCount",
        json!(0),
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn two_namespaces_get_one_api_from_two_providers_and_no_object_is_rerouted() -> Result<()> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let older = pair
        .bind_in(&pair.name, "a", json!({"deletionPolicy": "Orphan"}))
        .await?;
    older.ready().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;

    let far = consumer("second").await?;
    far.apply(&pair.crd_manifest(json!({}))).await?;
    let kubeconfig = far.kubeconfig_for(&account(&far, &pair.name, &pair.group).await?, &pair.name);
    let name = format!("{}-2", pair.name);
    pair.consumer
        .apply(&merged(
            pair.secret_manifest(&kubeconfig),
            json!({"metadata": {"name": name}}),
        ))
        .await?;
    pair.connect_again(json!({"kubeconfigSecretRef": {"name": name}}))
        .await?;
    let younger = pair.bind(json!({"connectionRef": {"name": name}})).await?;
    younger.ready().await?;
    let rival = pair
        .bind_in(&pair.name, "b", json!({"connectionRef": {"name": name}}))
        .await?;
    rival.condition("Ready", "False", "Superseded").await?;
    let other = pair.consumer.new_namespace("other").await?;
    pair.consumer
        .create(&merged(
            pair.widget("x", json!({})),
            json!({"metadata": {"namespace": other}}),
        ))
        .await?;
    far.object(&pair.api(), &other, "x").exists().await?;
    pair.synced("new", json!({})).await?;
    assert_eq!(pair.provider.list(&pair.api(), "", "").await?.len(), 2);

    older.delete().await?;
    ensure!(
        widget
            .condition("KbindSynced", "False", "OriginMismatch")
            .await?
            .contains("core.kbind.io/origin")
    );
    let moved = far.object(&pair.api(), &pair.name, "w");
    moved.stays_absent(QUIET).await?;
    widget
        .patch(json!({"metadata": {"annotations": {"core.kbind.io/origin": null}}}))
        .await?;
    moved.exists().await?;
    copy.get().await.map(drop)
}

#[tokio::test]
async fn suspend_stops_all_writes_until_it_is_lifted() -> Result<()> {
    let pair = Pair::bound().await?;
    for (name, switch) in [("a", pair.binding()), ("b", pair.connection())] {
        let (doomed, copy) = pair.synced(name, json!({})).await?;
        switch.patch(json!({"spec": {"suspend": true}})).await?;
        pair.binding()
            .condition("Ready", "False", "Suspended")
            .await?;
        doomed.delete().await?;
        pair.consumer
            .apply(&pair.widget("w", json!({"by": name})))
            .await?;
        pair.quiet().await?;
        copy.get().await?;
        switch.patch(json!({"spec": {"suspend": false}})).await?;
        pair.copy("w")
            .eventually("the edit", |c| c["spec"]["by"] == name)
            .await?;
        copy.gone().await?;
        // Or the next round could take this round's Suspended for its own.
        pair.binding().ready().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_api_name_or_rule_is_a_condition_and_stops_nothing_else() -> Result<()> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let names = [
        "../../secrets?x=",
        "Widgets",
        "deployments.apps",
        "connections.core.kbind.io",
    ];
    let apis: Vec<_> = names
        .iter()
        .map(|name| json!({"name": name}))
        .chain([json!({"name": pair.api()})])
        .collect();
    let binding = pair.bind_in(&pair.name, "b", json!({"apis": apis})).await?;
    binding.condition("Ready", "False", "InvalidAPI").await?;
    pair.synced("w", json!({})).await?;
    let entries = &binding.get().await?["status"]["boundAPIs"];
    ensure!(
        (0..names.len()).all(|index| entries[index]["reason"] == "InvalidAPI"),
        "{entries}"
    );

    let rule = |selector| json!({"resource": "secrets", "direction": "FromProvider", "selector": selector});
    let rules = [
        rule(json!({"references": [{"api": pair.api(), "name": "{.spec["}]})),
        rule(json!({"names": ["s"]})),
    ];
    pair.bind_in(&pair.name, "b", json!({"relatedResources": rules}))
        .await?;
    ensure!(
        binding
            .condition("Synced", "False", "InvalidSelector")
            .await?
            .contains("relatedResources[0]")
    );
    pair.synced("w", json!({"n": 2})).await?;
    pair.provider.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": pair.name, "name": "s"}})).await?;
    pair.consumer
        .object("secrets", &pair.name, "s")
        .exists()
        .await
        .map(drop)
}

#[tokio::test]
async fn auto_bind_follows_the_exports_and_pull_all_installs_them() -> Result<()> {
    let (provider, cluster) = tokio::try_join!(Cluster::start(), consumer("consumer"))?;
    let pair = Pair::between(provider, cluster).await?;
    pair.connect(json!({"autoBind": true}))
        .await?
        .ready()
        .await?;
    ensure!(
        pair.binding().try_get().await?.is_none(),
        "it appears with the first export"
    );
    pair.offer(json!({})).await?;
    assert_eq!(
        pair.binding().ready().await?["spec"]["deletionPolicy"],
        "Orphan"
    );
    let (widget, copy) = pair.synced("w", json!({})).await?;
    let gadgets = pair
        .offer(json!({"names": {"kind": "Gadget", "plural": "gadgets"}}))
        .await?;
    pair.consumer.crd(gadgets.name()).exists().await?;
    pair.provider
        .crd(&pair.api())
        .label("core.kbind.io/exported", "false")
        .await?;
    pair.binding()
        .condition("Ready", "False", "APINotExported")
        .await?;
    assert_eq!(
        pair.binding().get().await?["spec"]["apis"],
        json!([{"name": pair.api()}, {"name": gadgets.name()}])
    );

    pair.connect(json!({})).await?;
    pair.binding().gone().await?;
    pair.consumer.crd(gadgets.name()).gone().await?;
    ensure!(!is_held(&widget.get().await?));
    pair.survives(&copy, &copy.uid().await?).await?;
    pair.connect(json!({"schema": {"pullPolicy": "All"}}))
        .await?;
    pair.consumer.crd(gadgets.name()).exists().await?;

    pair.connect(json!({"autoBind": true})).await?;
    pair.binding().ready().await?;
    pair.connection().delete().await?;
    pair.connection().gone().await?;
    pair.binding().gone().await
}

#[tokio::test]
async fn two_shards_each_serve_their_own_connections() -> Result<()> {
    let (mut a, b) = tokio::try_join!(Pair::bound(), Pair::bound())?;
    tokio::try_join!(
        a.synced("w", json!({"n": 1})),
        b.synced("w", json!({"n": 1}))
    )?;
    a.konnector.stop().await?;
    a.consumer.apply(&a.widget("w", json!({"n": 2}))).await?;
    b.synced("w", json!({"n": 2})).await?;
    a.copy("w")
        .stays(QUIET, "as it was", |c| c["spec"]["n"] == 1)
        .await?;
    a.connection().label("test", &b.name).await?;
    a.copy("w")
        .eventually("the edit, by the other shard", |c| c["spec"]["n"] == 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn one_teams_unparsable_binding_or_object_holds_up_no_other() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = json!({"manager": "m", "operation": "Update", "apiVersion": "core.kbind.io/v1alpha1", "fieldsType": "FieldsV1", "fieldsV1": deep});
    let odd = pair.bind_in(&pair.name, "odd", json!({})).await?;
    // The harness cannot parse the answers either, so it only looks at their codes.
    odd.patch(json!({"metadata": {"managedFields": [entry]}}))
        .await?;
    let path = format!("/apis/{}/v1/namespaces/{}/widgets", pair.group, pair.name);
    pair.consumer
        .request("POST", &path, Some(&pair.widget("deep", deep)))
        .await?
        .ok()?;
    pair.konnector.restart().await?;
    pair.synced("w", json!({})).await?;
    eventually("the deep copy", async || {
        pair.copy("deep").get().await.map(drop)
    })
    .await?;
    pair.quiet().await?;
    odd.delete().await?;
    eventually("the binding to go", async || {
        ensure!(odd.try_get().await?.is_none());
        Ok(())
    })
    .await
}
