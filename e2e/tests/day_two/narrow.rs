//! `kbind template new`, over real operators' CRDs.

use std::path::Path;

use kbind_e2e::{
    Cluster, Context, Result, Value, documents, eventually, json, merged, text, unique,
};

use crate::{GROUP, corpus, read, says, world};

pub const POSTGRES: &str = "clusters.postgresql.cnpg.io";

/// Gives the CRD. One that the provider has already stays as it is.
pub async fn install(provider: &Cluster, folder: &Path) -> Result<Value> {
    let crd = read(folder.join("crd.yaml"))?;
    let present = provider.crd(text(&crd["metadata"]["name"]));
    if present.try_get().await?.is_none() {
        provider.apply(&crd).await?;
    }
    present
        .condition("Established", "True", "InitialNamesAccepted")
        .await?;
    Ok(crd)
}

#[tokio::test]
async fn one_command_offers_two_fields_of_postgres_under_the_providers_own_group() -> Result<()> {
    let Some(folders) = corpus()? else {
        return Ok(());
    };
    let world = world().await?;
    let (provider, consumer) = (&world.provider, &world.consumer);
    install(
        provider,
        folders
            .iter()
            .find(|it| it.ends_with(POSTGRES))
            .context("no CRD")?,
    )
    .await?;
    let new = |fields| {
        provider.kbind([
            "template",
            "new",
            "--from-crd",
            POSTGRES,
            "--fields",
            fields,
        ])
    };
    says(&new("spec.instanses")?.fails().await?, "instances");
    says(
        &new("spec.instances")?
            .arg("--set=spec.enableSuperuserAccess=7")
            .fails()
            .await?,
        "boolean",
    );
    let flags = [
        "--set=spec.enableSuperuserAccess=false",
        "--kind=Database",
        "--group",
        GROUP,
    ];
    let written = new("spec.instances,spec.storage.size")?
        .args(flags)
        .ok()
        .await?;
    provider.apply_yaml(&written).await?[0].ready().await?;
    world
        .user("alice")
        .await?
        .bind("database", "narrow")
        .await?;

    let order = |spec| json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": "Database", "metadata": {"name": "narrow"}, "spec": spec});
    let allowed = json!({"instances": 3, "storage": {"size": "20Gi"}});
    for (more, refusal) in [
        (json!({"imageName": "mine"}), "imageName"),
        (
            json!({"enableSuperuserAccess": true}),
            "enableSuperuserAccess",
        ),
        (json!({"storage": {"storageClass": "gold"}}), "storageClass"),
        (json!({"instances": 0}), "greater than or equal to 1"),
    ] {
        let refused = consumer.apply(&order(merged(allowed.clone(), more))).await;
        says(&format!("{:#}", refused.unwrap_err()), refusal);
    }
    let object = consumer.apply(&order(allowed)).await?;
    let cluster = provider
        .find(POSTGRES, |it| it["metadata"]["name"] == "narrow")
        .await?;
    let spec = cluster.get().await?["spec"].take();
    let sent = json!([
        spec["instances"],
        spec["storage"]["size"],
        spec["enableSuperuserAccess"]
    ]);
    assert_eq!(sent, json!([3, "20Gi", false]));
    object.condition("Ready", "False", "Pending").await?;
    let ready = json!({"type": "Ready", "status": "True", "reason": "Up", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    cluster
        .set_status(json!({"conditions": [ready], "readyInstances": 3}))
        .await?;
    let status = object.ready().await?["status"].take();
    assert_eq!(status["readyInstances"], 3);
    assert_eq!(
        status["resources"],
        json!([{"id": "resource", "kind": "Cluster", "name": "narrow", "state": "Ready"}])
    );

    let about = json!({"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "namespace": cluster.namespace(), "name": "narrow", "uid": cluster.uid().await?});
    provider.create(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"namespace": cluster.namespace(), "name": "full"},
        "involvedObject": about, "type": "Warning", "reason": "DiskFull", "message": "no space is left",
    })).await?;
    says(
        &consumer
            .warnings("default", "narrow", "DiskFull", 1)
            .await?,
        "Cluster narrow: no space is left",
    );
    Ok(())
}

/// Offers the fields that the CRD's example sets, and orders that example.
async fn offer_and_order(provider: &Cluster, folder: &Path) -> Result<()> {
    let (file, example) = (folder.join("crd.yaml"), read(folder.join("example.yaml"))?);
    let kind = unique("Narrow").replace('-', "");
    let fields = example["spec"].as_object().into_iter().flatten();
    let fields = fields
        .map(|(name, _)| format!("spec.{name}"))
        .collect::<Vec<_>>()
        .join(",");
    let new = provider.kbind([
        "template",
        "new",
        "--group",
        GROUP,
        "--kind",
        &kind,
        "--fields",
        &fields,
        "--from-crd",
    ])?;
    if read(file.clone())?["spec"]["scope"] == "Cluster" {
        says(&new.arg(file).fails().await?, "is cluster-scoped");
        return Ok(());
    }
    let template = documents(&new.arg(file).ok().await?)?.remove(0);
    let crd = install(provider, folder).await?;
    provider.apply(&template).await?.ready().await?;
    let namespace = provider.new_namespace("narrow").await?;
    let metadata = json!({"namespace": namespace, "name": "example"});
    let order = json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": kind, "metadata": metadata, "spec": example["spec"]});
    let order = provider.apply(&order).await?;
    let made = provider.object(text(&crd["metadata"]["name"]), &namespace, "example");
    eventually("the operator's object", async || {
        let order = order.get().await?;
        made.get().await.context(order["status"].to_string())
    })
    .await?;
    // Nothing is dropped, and nothing is made up.
    let direct = merged(
        example.clone(),
        json!({"metadata": {"namespace": namespace, "name": "direct"}}),
    );
    let direct = provider.apply(&direct).await?;
    let (made, direct) = (
        made.get().await?["spec"].take(),
        direct.get().await?["spec"].take(),
    );
    kbind_e2e::ensure!(made == direct, "{made}, and not {direct}");
    Ok(())
}

#[tokio::test]
async fn every_namespaced_crd_of_the_corpus_becomes_a_service_and_the_others_are_refused()
-> Result<()> {
    let Some(fixtures) = kbind_e2e::fixtures()? else {
        return Ok(());
    };
    let folders = kbind_e2e::corpus_sample(&fixtures)?;
    let (provider, mut faults) = (world().await?.provider, Vec::new());
    for folder in &folders {
        if let Err(error) = offer_and_order(&provider, folder).await {
            faults.push(format!(
                "{}: {:.1500}",
                folder.display(),
                format!("{error:#}")
            ));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}
