//! A new version of a bound API, and errors that the provider has for one object alone.

use kbind_e2e::{
    Cluster, Result, Value, condition, ensure, eventually, free_port, json, merged,
    samples::version,
};

use crate::pair::{Pair, event, shows};

fn spec(more: Value) -> Value {
    let fields = json!({"size": {"type": "integer"}, "note": {"type": "string"}});
    json!({"type": "object", "properties": merged(fields, more)})
}

/// Waits until the cluster's API server works with version 2.
async fn serves_v2(pair: &Pair, cluster: &Cluster) -> Result<()> {
    let v2 = cluster.object(&format!("{}/v2", pair.api()), &pair.name, "w");
    v2.exists().await.map(drop)
}

/// `old` is what becomes of version 1, and `tier` the field that version 2 adds.
async fn upgrade(old: Option<Value>, tier: Value) -> Result<()> {
    let pair = Pair::new().await?;
    let v1 = version("v1", &spec(json!({})));
    let crd = pair.offer(json!({"versions": [v1]})).await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let (widget, copy) = pair.synced("w", json!({"size": 1, "note": "a"})).await?;
    copy.set_status(json!({"phase": "Up"})).await?;
    widget
        .eventually("the status", |w| w["status"]["phase"] == "Up")
        .await?;

    let v2 = version("v2", &spec(json!({"tier": tier})));
    let kept = merged(
        v1,
        merged(json!({"storage": false}), old.clone().unwrap_or(json!({}))),
    );
    pair.offer(json!({"versions": [kept, v2]})).await?;
    tokio::try_join!(
        serves_v2(&pair, &pair.provider),
        serves_v2(&pair, &pair.consumer)
    )?;
    let at_v2 = |cluster: &Cluster| cluster.object(&format!("{}/v2", pair.api()), &pair.name, "w");
    let (widget, copy) = (at_v2(&pair.consumer), at_v2(&pair.provider));
    if old.is_none() {
        // Stored anew, with the managers that it had.
        let managers = copy.get().await?["metadata"]["managedFields"].clone();
        let metadata = json!({"labels": {"stored": "anew"}, "managedFields": managers});
        copy.patch(json!({"metadata": metadata})).await?;
        let stored = json!({"status": {"storedVersions": ["v2"]}});
        crd.request("PATCH", "/status", Some(&stored)).await?.ok()?;
        pair.offer(json!({"versions": [v2]})).await?;
    }

    let wanted = json!({"size": 2, "tier": "gold"});
    let manifest = pair.widget("w", wanted.clone());
    let manifest = merged(
        manifest,
        json!({"apiVersion": format!("{}/v2", pair.group)}),
    );
    eventually("the user's apply", async || {
        pair.consumer.apply(&manifest).await
    })
    .await?;
    copy.eventually("the new field", |c| c["spec"] == wanted)
        .await?;
    copy.set_status(json!({"phase": "Gold"})).await?;
    widget
        .eventually("the status", |w| w["status"] == json!({"phase": "Gold"}))
        .await?;
    shows(&pair.binding(), "syncedCount", json!(1)).await?;
    pair.quiet().await
}

#[tokio::test]
async fn an_existing_object_takes_the_field_that_a_new_version_adds() {
    let (plain, defaulted) = (
        json!({"type": "string"}),
        json!({"type": "string", "default": "tin"}),
    );
    let outcomes = futures::future::join_all(vec![
        upgrade(Some(json!({})), plain.clone()),
        upgrade(Some(json!({})), defaulted.clone()),
        upgrade(Some(json!({"served": false})), defaulted),
        upgrade(None, plain),
    ]);
    let outcomes = outcomes.await.into_iter();
    let outcomes: Vec<_> = outcomes
        .map(|outcome| outcome.map_err(|error| format!("{:.2500}", format!("{error:#}"))))
        .collect();
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:#?}");
}

#[tokio::test]
async fn an_error_that_one_object_gets_shows_on_that_object_and_holds_up_no_other() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let hook = json!({
        "name": format!("down.{}", pair.group), "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{}/", free_port()?)},
        "objectSelector": {"matchLabels": {"hooked": "yes"}},
        "rules": [{"apiGroups": [pair.group], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["UPDATE"]}],
    });
    let kind = "ValidatingWebhookConfiguration";
    let hook = pair.provider.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": pair.name}, "webhooks": [hook]})).await?;
    let hooked = json!({"metadata": {"labels": {"hooked": "yes"}}});
    eventually("the webhook to be called", async || {
        ensure!(
            copy.request("PATCH", "?dryRun=All", Some(&hooked))
                .await?
                .code
                == 500
        );
        Ok(())
    })
    .await?;

    widget.patch(hooked).await?;
    let message = widget
        .condition("KbindSynced", "False", "ProviderError")
        .await?;
    ensure!(message.contains("failed calling webhook"), "{message}");
    assert_eq!(
        event(&pair.consumer, &widget, "ProviderError").await?["type"],
        "Warning"
    );
    pair.binding()
        .condition("Synced", "False", "ProviderError")
        .await?;
    assert_eq!(
        condition(&pair.binding().get().await?, "Connected")["status"],
        "True"
    );
    pair.synced("other", json!({})).await?;

    // That edit might be the one that says to keep the data.
    let uid = copy.uid().await?;
    widget.delete().await?;
    pair.survives(&copy, &uid).await?;
    hook.delete().await?;
    tokio::try_join!(widget.gone(), copy.gone()).map(drop)
}
