//! What secretgen finds when it starts: large objects, deep ones, losses and older Secrets.

use kbind_e2e::{Cluster, Result, Value, ensure, eventually, json};

use crate::{Place, environment, fails, succeeds};

#[tokio::test]
async fn a_start_keeps_values_tells_of_losses_and_holds_little_of_large_objects() -> Result<()> {
    let (cluster, [mut service]) = environment().start([Cluster::secretgen]).await?;
    let (place, to) = (
        Place::within(&cluster).await?,
        Place::within(&cluster).await?,
    );
    let lost = place.apply("Password", "lost", json!({})).await?;
    let old = place.apply("Password", "old", json!({})).await?;
    let export = place
        .apply("SecretExport", "old", json!({"toNamespace": to.namespace}))
        .await?;
    let import = to
        .apply(
            "SecretImport",
            "old",
            json!({"fromNamespace": place.namespace}),
        )
        .await?;
    for object in [&lost, &old, &export, &import] {
        succeeds(object).await?;
    }
    let (value, copy) = (
        place.value("old", "password").await?,
        to.secret("old").uid().await?,
    );
    let idle = service.peak_memory()?;
    service.stop().await?;

    place.secret("lost").delete().await?;
    // As the first release left them.
    for object in [&old, &lost, &place.secret("old")] {
        object
            .patch(json!({"metadata": {"annotations": null}}))
            .await?;
    }
    let deep = (0..200).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = json!({"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": deep});
    let namespace = cluster.object("namespaces", "", &to.namespace);
    for object in [&export, &namespace, &place.secret("old")] {
        let patch = json!({"metadata": {"managedFields": [entry]}});
        assert_eq!(object.request("PATCH", "", Some(&patch)).await?.code, 200);
    }
    // Many small maps take far more memory as a tree than as text.
    let tests = vec![json!({"key": "a", "operator": "Exists"}); 7000];
    let inputs =
        vec![json!({"name": "a", "ref": {"apiVersion": "", "kind": "", "name": ""}}); 3500];
    let mut large = Vec::new();
    for number in 0..12 {
        let name = format!("large-{number}");
        for (kind, spec) in [
            (
                "SecretExport",
                json!({"dangerousToNamespacesSelector": tests}),
            ),
            ("SecretTemplate", json!({"inputResources": inputs})),
        ] {
            let metadata = json!({"namespace": place.namespace, "name": name, "annotations": {"a": "a".repeat(250_000)}});
            let object: Value = json!({"apiVersion": "secretgen.carvel.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
            large.push(cluster.create(&object).await?);
        }
    }

    service.restart().await?;
    eventually("the Event", async || {
        let events = cluster.events(&place.namespace, "lost").await?;
        ensure!(
            events.iter().any(|event| event["reason"] == "Regenerated"),
            "{events:?}"
        );
        Ok(())
    })
    .await?;
    for object in &large {
        fails(object, "").await?;
    }
    let grown = service.peak_memory()?.saturating_sub(idle);
    println!("secretgen grew by {grown} MiB from {idle} MiB");
    ensure!(grown < 60, "it grew by {grown} MiB");
    assert_eq!(to.secret("old").uid().await?, copy);
    assert_eq!(to.value("old", "password").await?, value);
    ensure!(cluster.events(&place.namespace, "old").await?.is_empty());
    let patch = json!({"stringData": {"password": "by hand"}});
    place
        .secret("old")
        .request("PATCH", "", Some(&patch))
        .await?;
    to.until_value("old", "password", "by hand").await
}
