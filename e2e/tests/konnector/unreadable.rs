//! Connections and bindings that the konnector cannot parse.

use kbind_e2e::{Cluster, Result, Value, ensure, eventually, json, merged};

use crate::pair::{Pair, QUIET, consumer, is_held, provider};
use crate::related::rule;

/// Lets a field of one of our kinds take the value `Later`, as a later release's CRD might.
async fn loosen(cluster: &Cluster, plural: &str, field: &str) -> Result<()> {
    let path = format!(
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/{field}/enum/-"
    );
    let crd = cluster.crd(&format!("{plural}.core.kbind.io"));
    let steps = json!([{"op": "add", "path": path, "value": "Later"}]);
    crd.patch(steps).await.map(drop)
}

#[tokio::test]
async fn what_cannot_be_read_says_so_keeps_what_it_has_and_holds_up_no_other() -> Result<()> {
    let (provider, cluster) = tokio::try_join!(provider(), consumer("altered"))?;
    loosen(&cluster, "clusterbindings", "conflictPolicy").await?;
    loosen(&cluster, "connections", "schema/properties/updatePolicy").await?;
    let rules = json!({"relatedResources": [rule("secrets", "FromProvider", json!({"names": ["unread"]}))]});
    let pair = Pair::between(provider.clone(), cluster.clone()).await?;
    let mut pair = pair.ready(json!({}), rules).await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let (_, secret) = pair.secret_in(&provider, "unread", json!({})).await?;
    secret.exists().await?;
    let other = Pair::between(provider, cluster).await?;
    other.offer(json!({})).await?;
    other.connect(json!({})).await?;
    let (_, delivered) = other.secret_in(&other.provider, "read", json!({})).await?;
    let selected = rule("secrets", "FromProvider", json!({"names": ["read"]}));

    let binding = |policy| json!({"spec": {"conflictPolicy": policy}});
    let connection = |policy| json!({"spec": {"schema": {"updatePolicy": policy}}});
    for (n, object, broken, mended) in [
        (2, pair.binding(), binding("Later"), binding("Fail")),
        (
            3,
            pair.connection(),
            connection("Later"),
            connection("Always"),
        ),
    ] {
        pair.konnector.kill();
        eventually("the looser CRD", async || {
            object.patch(broken.clone()).await
        })
        .await?;
        pair.konnector.restart().await?;
        object.condition("Ready", "False", "Unreadable").await?;
        pair.binding()
            .condition("Ready", "False", "Unreadable")
            .await?;
        widget.patch(json!({"spec": {"n": n}})).await?;

        other.bind(json!({"relatedResources": [selected]})).await?;
        other.binding().ready().await?;
        delivered.exists().await?;
        let (_, theirs) = other.synced("w", json!({})).await?;
        other.binding().delete().await?;
        other.binding().gone().await?;
        ensure!(theirs.try_get().await?.is_none() && delivered.try_get().await?.is_none());

        let kubeconfig = pair.secret();
        tokio::try_join!(
            widget.stays(QUIET, "held", is_held),
            secret.stays(QUIET, "there", |_| true),
            copy.stays(QUIET, "as it was", |c| c["spec"]["n"] == n - 1),
            kubeconfig.stays(QUIET, "held", |s| s["metadata"]["finalizers"][0]
                .is_string()),
        )?;
        object.patch(mended).await?;
        copy.eventually("the edit", |c| c["spec"]["n"] == n).await?;
        pair.binding().ready().await?;
    }
    Ok(())
}

#[tokio::test]
async fn conditions_that_cannot_be_read_are_replaced() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let (_, copy) = pair.synced("w", json!({"n": 1})).await?;
    let uid = copy.uid().await?;
    pair.konnector.kill();
    for object in [pair.connection(), pair.binding()] {
        let mut status = object.get().await?["status"].take();
        let late = json!({"lastTransitionTime": "9999-12-31T23:59:59Z"});
        status["conditions"][0] = merged(status["conditions"][0].take(), late);
        object.set_status(status).await?;
    }
    pair.konnector.restart().await?;
    pair.synced("w", json!({"n": 2})).await?;
    let is_mended = |object: &Value| !object["status"].to_string().contains("9999-");
    ensure!(
        is_mended(&pair.connection().ready().await?) && is_mended(&pair.binding().ready().await?)
    );
    pair.survives(&copy, &uid).await
}
