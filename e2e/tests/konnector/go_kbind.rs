//! Objects with Go kbind's marks, written here by hand under its field managers.

use kbind_e2e::{Cluster, Object, Result, Value, ensure, json, merged};

use crate::pair::{Pair, SYNCER, annotation, shows};
use crate::related::rule;

async fn apply_as(cluster: &Cluster, manager: &str, manifest: &Value) -> Result<()> {
    let args = [
        "apply",
        "--server-side",
        "--field-manager",
        manager,
        "-f",
        "-",
    ];
    cluster
        .kubectl(args)
        .stdin(manifest.to_string())
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn go_kbinds_objects_crds_and_related_copies_are_picked_up_in_place() -> Result<()> {
    let mut pair = Pair::new().await?;
    pair.konnector.kill();
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let binding = pair
        .bind_in(
            &pair.name,
            "b",
            json!({"relatedResources": [rule("secrets", "FromProvider", json!({"names": ["s"]}))]}),
        )
        .await?;
    let marked = |annotations: Value| json!({"metadata": {"labels": {"core.kbind.io/managed": "true", "core.kbind.io/exported": null}, "annotations": annotations}});
    let pulled = marked(
        json!({"core.kbind.io/connection": pair.name, "core.kbind.io/schema-hash": "sha256:of-go"}),
    );
    let crd = pair
        .consumer
        .apply(&merged(pair.crd_manifest(json!({})), pulled))
        .await?;

    let mut copies = Vec::new();
    for name in ["applied", "posted"] {
        let plain = pair.widget(name, json!({"a": 1, "b": 2}));
        let widget = pair
            .consumer
            .create(&merged(
                plain.clone(),
                json!({"metadata": {"finalizers": [SYNCER]}}),
            ))
            .await?;
        let owner = json!({"core.kbind.io/consumer-cluster-uid": pair.consumer.uid().await?, "core.kbind.io/consumer-object-uid": widget.uid().await?});
        let copy = merged(plain, marked(owner));
        match name {
            "applied" => apply_as(&pair.provider, "kbind-konnector", &copy).await?,
            _ => drop(pair.provider.create(&copy).await?),
        }
        copies.push((widget, pair.copy(name)));
    }
    let (source, secret) = pair
        .secret_in(&pair.provider, "s", json!({"stringData": {"j": "j"}}))
        .await?;
    let manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": pair.name}, "data": source.get().await?["data"]});
    apply_as(
        &pair.consumer,
        "kbind-konnector-related",
        &merged(
            manifest,
            marked(json!({"core.kbind.io/related-binding": binding.uid().await?})),
        ),
    )
    .await?;
    let all = [&crd, &secret, &copies[0].1, &copies[1].1];
    let uids = async || futures::future::try_join_all(all.map(Object::uid)).await;
    let before = uids().await?;

    pair.konnector.restart().await?;
    shows(&binding, "syncedCount", json!(2)).await?;
    source.patch(json!({"data": {"j": null}})).await?;
    secret
        .eventually("one key", |s| s["data"] == json!({"k": "cw=="}))
        .await?;
    for (widget, copy) in &copies {
        widget.patch(json!({"spec": {"b": null}})).await?;
        copy.eventually("one field", |c| c["spec"] == json!({"a": 1}))
            .await?;
    }
    ensure!(annotation(&crd.get().await?, "schema-hash") != "sha256:of-go");
    assert_eq!(uids().await?, before);
    pair.quiet().await
}
