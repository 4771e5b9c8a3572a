//! The data that one revoked Grant leaves, while its tenant goes on using another.

use kbind_e2e::{Context, Result, ensure, eventually, json};

use crate::world::{Bound, Provider, row, says, transcript};

async fn portal_lists_one_object(provider: &Provider, home: &str) -> Result<()> {
    let gateway = provider.cluster.gateway();
    let gateway = gateway.args([
        "--kubernetes-auth",
        "--admin-groups=platform-admins",
        "--rate-limit=0",
    ]);
    let gateway = gateway.start().await?;
    let token = provider.cluster.user_token("dana")?;
    let cells = format!(
        "{home}</code></td><td data-label=\"Kinds\">Database</td><td data-label=\"Objects\">1<"
    );
    eventually("the portal to list one object", async || {
        let page = kbind_e2e::http_client()?.get(format!("{}/admin", gateway.url()));
        let page = page.bearer_auth(&token).send().await?.text().await?;
        ensure!(page.contains(&cells), "{page}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn what_one_of_two_grants_leaves_is_listed_and_purged_and_nothing_else_is() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (provider, alice, revoked) = (&bound.provider, &bound.alice, &bound.service);
    let (other, never_granted) =
        tokio::try_join!(provider.offer(json!({})), provider.offer(json!({})))?;
    let bind = format!("export {} --consumer-id {} --yes", other.name, revoked.name);
    alice.kbind(&bind)?.ok().await?;
    bound.consumer.apply(&other.object("live", "small")).await?;
    let live = provider.copy(&other, "live").await?;
    let (_, left) = bound.order("left").await?;

    // What Templates and operators make for the live object, as made and as restored.
    let owner = json!({
        "apiVersion": live.get().await?["apiVersion"], "kind": "Database", "name": "live", "uid": live.uid().await?,
    });
    let mut kept = vec![live.clone()];
    for (service, name, field, value) in [
        (revoked, "child", "ownerReferences", json!([owner])),
        (
            revoked,
            "restored-child",
            "labels",
            json!({"templates.kbind.io/template": "app"}),
        ),
        (&never_granted, "bystander", "labels", json!({})),
    ] {
        let mut object = service.object(name, "small");
        object["metadata"]["namespace"] = live.namespace().into();
        object["metadata"][field] = value;
        kept.push(provider.cluster.create(&object).await?);
    }

    let grants = provider.grants(revoked).await?;
    let home = grants[0]["status"]["namespace"]
        .as_str()
        .context("no home")?;
    let admin = provider.admin()?;
    assert!(!admin.kbind("admin purge")?.ok().await?.contains(home));
    bound.kbind("grants revoke", "--yes")?.ok().await?;
    let listed = admin.kbind("admin purge")?.ok().await?;
    assert_eq!(
        row(&listed, home),
        [
            home,
            "kubernetes#alice",
            "default",
            &revoked.api,
            &revoked.name
        ]
    );

    let retained = alice
        .sees(&format!("instances {}", revoked.name), &["Retained"])
        .await?;
    assert_eq!(
        row(&retained, "left")[..5],
        [&revoked.name, "default", "left", &revoked.api, "Retained"]
    );
    let all = alice.kbind("instances -o json")?.json().await?;
    let mut ours: Vec<_> = all["instances"].as_array().into_iter().flatten().collect();
    ours.retain(|instance| instance["namespace"] == live.namespace());
    let ours: Vec<_> = ours
        .iter()
        .map(|i| json!([i["name"], i["retained"], i["export"]]))
        .collect();
    assert_eq!(
        ours,
        [
            json!(["live", null, other.name]),
            json!(["left", true, revoked.name])
        ]
    );
    let carol = provider.log_in("carol").await?;
    assert!(
        !carol
            .kbind("instances")?
            .ok()
            .await?
            .contains(&revoked.name)
    );

    portal_lists_one_object(provider, home).await?;

    let purge = |words: &str| admin.kbind(&format!("admin purge {words}"));
    let in_use = format!("{} --yes", provider.grant(&other).await?);
    says(&purge(&in_use)?.fails().await?, &["still has a Grant"]);
    let unrelated = bound.grant.replace(&revoked.name, &never_granted.name);
    let refusal = purge(&format!("{unrelated} --yes"))?.fails().await?;
    says(&refusal, &["no retained object"]);
    says(
        &purge(&format!("{home} --dry-run"))?.ok().await?,
        &["databases: left\n"],
    );
    says(
        &transcript(purge(&format!("{} --yes", bound.grant))?).await?,
        &["Deleted 1 retained object"],
    );
    assert!(left.try_get().await?.is_none());
    for object in kept {
        assert!(object.get().await?["metadata"]["deletionTimestamp"].is_null());
    }
    says(
        &purge(&format!("{home} --yes"))?.fails().await?,
        &["still has a Grant"],
    );
    Ok(())
}
