//! `admin`, and `check` on a provider.

use kbind_e2e::{Context, Result, json};

use crate::world::{Bound, Provider, Service, User, consumer, row, says, transcript};

#[tokio::test]
async fn publishing_again_changes_only_what_the_flags_name() -> Result<()> {
    let provider = Provider::shared().await?;
    let (service, admin) = (Service::new(), provider.admin()?);
    let (name, api) = (&service.name, &service.api);
    let crd = provider.cluster.apply(&service.crd()).await?;
    let export = provider
        .cluster
        .object("exports.catalog.kbind.io", "", name);
    let publish = |flags: &str| admin.kbind(&format!("admin publish {api} --name {name} {flags}"));
    let misspelt = admin.kbind(&format!(
        "admin publish {}",
        api.replace("databases", "database")
    ))?;
    says(
        &misspelt.fails().await?,
        &["has no CRD", "Did you mean databases."],
    );
    says(
        &publish("-o yaml")?.ok().await?,
        &["kind: Export", "title: Database"],
    );
    let mut example = service.object("shop", "small");
    let with = |example: &kbind_e2e::Value| {
        anyhow::Ok(publish("--example - -o yaml")?.stdin(example.to_string()))
    };
    says(&with(&example)?.ok().await?, &["name: shop"]);
    example["kind"] = "database".into();
    says(
        &with(&example)?.fails().await?,
        &["not a named object of these CRDs"],
    );
    publish("--dry-run")?.ok().await?;
    assert!(export.try_get().await?.is_none() && crd.get().await?["metadata"]["labels"].is_null());

    publish("--approval Manual --access-group team-a --deliver-secret {.metadata.name}-login")?
        .ok()
        .await?;
    publish("--title PostgreSQL")?.ok().await?;
    let spec = export.ready().await?["spec"].take();
    assert_eq!(
        (&spec["title"], &spec["access"]),
        (&json!("PostgreSQL"), &json!({"groups": ["team-a"]}))
    );
    let rule = &spec["defaults"]["relatedResources"][0];
    assert_eq!(
        rule["selector"]["references"],
        json!([{"api": api, "name": "{.metadata.name}-login"}])
    );
    provider
        .listed(&service, |detail| detail["approval"] == "Manual")
        .await
}

#[tokio::test]
async fn an_admin_approves_a_request_and_hands_out_its_bundle() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Provider::shared(), consumer())?;
    let rule = json!({"resource": "secrets", "direction": "FromProvider", "selector": {"names": ["login"]}});
    let service = provider
        .offer(json!({"approval": "Manual", "defaults": {"relatedResources": [rule]}}))
        .await?;
    let (name, api, admin) = (&service.name, &service.api, provider.admin()?);

    let alice = provider.log_in("alice").await?.at(&consumer);
    says(
        &alice
            .kbind(&format!("{name} --consumer-id {name} --yes"))?
            .fails()
            .await?,
        &["waits for approval", "again"],
    );
    let grant = provider.grant(&service).await?;
    assert_eq!(
        row(&admin.kbind("admin approve")?.ok().await?, &grant)[1..4],
        ["kubernetes#alice", name, "access"]
    );
    says(
        &admin.kbind("check")?.output().await?.stdout,
        &[
            "kbind-issuer has the rights",
            &format!("{name} is Ready"),
            &format!("`kbind admin approve {grant}`"),
        ],
    );
    says(
        &admin
            .kbind(&format!("admin bundle {grant}"))?
            .fails()
            .await?,
        &["not approved"],
    );
    let asked = admin
        .kbind(&format!("admin approve {grant}"))?
        .output()
        .await?;
    says(
        &asked.stdout,
        &["kubernetes#alice", api, "FromProvider: Secrets named login"],
    );
    assert_eq!(
        provider.grants(&service).await?[0]["spec"]["approved"],
        false
    );
    admin
        .kbind(&format!("admin approve {grant} --yes"))?
        .ok()
        .await?;

    let print = format!("admin bundle {grant}");
    says(&admin.kbind(&print)?.fails().await?, &["--gateway-url"]);
    let print = admin.kbind(&format!("{print} --gateway-url {}", provider.url))?;
    let bundle = print.ok().await?;
    let key = alice.kbind("cluster-key")?.ok().await?;
    let approve = format!("clusters approve {grant} {key} --yes");
    alice.kbind(&approve)?.ok().await?;
    assert_eq!(
        bundle,
        alice
            .kbind(&format!("{name} --consumer-id {name} -o yaml"))?
            .ok()
            .await?
    );
    consumer
        .kubectl(["apply", "-f", "-"])
        .stdin(bundle)
        .ok()
        .await?;
    consumer
        .object("clusterbindings.core.kbind.io", "", &grant)
        .ready()
        .await?;

    let wrong_cluster = User::new()?.at(&consumer).kbind("admin approve")?;
    says(
        &wrong_cluster.fails().await?,
        &["is not a kbind provider", "--context"],
    );
    Ok(())
}

#[tokio::test]
async fn purge_deletes_one_revoked_tenants_data_after_a_yes() -> Result<()> {
    let (bound, other) = tokio::try_join!(Bound::new(json!({})), Bound::new(json!({})))?;
    let ((_, copy), (_, others_copy)) =
        tokio::try_join!(bound.order("orders"), other.order("orders"))?;
    let admin = bound.provider.admin()?;
    let grants = bound.provider.grants(&bound.service).await?;
    let home = grants[0]["status"]["namespace"]
        .as_str()
        .context("no home")?;
    let purge = |flags: &str| admin.kbind(&format!("admin purge {home} {flags}"));
    says(
        &purge("--yes")?.fails().await?,
        &["still has a Grant", &bound.grant],
    );
    assert!(!admin.kbind("admin purge")?.ok().await?.contains(home));

    bound.kbind("unbind", "--yes")?.ok().await?;
    bound.kbind("grants revoke", "--yes")?.ok().await?;
    assert_eq!(
        row(&admin.kbind("admin purge")?.ok().await?, home)[..3],
        [home, "kubernetes#alice", "default"]
    );
    says(
        &purge("--dry-run")?.ok().await?,
        &[copy.namespace(), "databases: orders"],
    );
    purge("")?.fails().await?;
    copy.get().await?;

    says(
        &transcript(purge("--yes")?).await?,
        &["Deleted 2 namespaces"],
    );
    assert!(copy.try_get().await?.is_none());
    others_copy.get().await.map(drop)
}
