//! A page says what was refused, and why.

use kbind_e2e::resources::{EXPORTS, GRANTS};
use kbind_e2e::{Cluster, Environment, Result, User, Value, World, json};

use crate::Portal;

#[tokio::test]
async fn a_cluster_is_connected_only_once_it_syncs_and_hears_of_a_limit_and_a_revocation()
-> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider, url) = (&portal.browser, &portal.provider, portal.gateway.url());
    let (consumer, _konnector) = Environment::consumer().start([Cluster::konnector]).await?;
    let world = World {
        provider: provider.clone(),
        consumer: consumer.clone(),
        url: url.to_owned(),
    };
    let widgets = world
        .offer(|_| json!({"limits": {"objectsPerNamespace": 1, "namespaces": 1}}))
        .await?;
    let grant = world.bind(&widgets.export).await?;
    portal.open("/my").await?;
    portal.sign_in_with(&provider.user_token("alice")?).await?;
    let card = format!(".holding:has(a[href*='{}'])", grant.name());
    browser.sees(&card, "Connected").await?;
    let mut order = widgets.manifest("first", &json!({}));
    order["metadata"]["namespace"] = "default".into();
    consumer.create(&order).await?;
    browser
        .sees(&card, "The namespace default is at its limit of 1")
        .await?;

    browser
        .sees(&card, "The limit on namespaces, which is 1")
        .await?;

    // A second tenant's binding of the same API, in the same cluster.
    let bob = world.user("bob").await?;
    let bind = [
        "bind",
        &widgets.export,
        "--yes",
        "--consumer-id=second",
        "-o=yaml",
    ];
    consumer.apply_yaml(&bob.kbind(bind)?.ok().await?).await?;
    let second = provider
        .find(GRANTS, |it| it["spec"]["consumerID"] == "second")
        .await?;
    let key = bob.kbind(["cluster-key"])?.ok().await?;
    bob.kbind(["clusters", "approve", second.name(), key.trim(), "--yes"])?
        .ok()
        .await?;
    let progress = format!("/grants/{}/progress", second.name());
    world
        .caller("bob")?
        .until(&progress, |it| kbind_e2e::text(it).contains("Superseded"))
        .await?;
    let binding = consumer.object("clusterbindings.core.kbind.io", "", grant.name());
    binding.patch(json!({"spec": {"suspend": true}})).await?;
    assert!(
        !browser
            .sees(&card, "is not Ready (Suspended)")
            .await?
            .contains("Connected")
    );
    portal.review("my-not-syncing").await?;
    second.delete().await?;

    let (alice, dana) = (world.user("alice").await?, world.user("dana").await?);
    let revoke = |reason: &str| {
        dana.kbind([
            "grants",
            "revoke",
            grant.name(),
            "--yes",
            "--reason",
            reason,
        ])
    };
    assert!(
        revoke(&"x".repeat(501))?
            .fails()
            .await?
            .contains("nothing was changed")
    );
    revoke("Cost & size")?.ok().await?;
    let refusal = format!(".refusal[action*='{}']", grant.name());
    browser.sees(&refusal, "Cost & size").await?;
    portal.review("my-revoked").await?;
    let told = async |user: &User| {
        anyhow::Ok(
            user.kbind(["grants"])?
                .output()
                .await?
                .stderr
                .contains("revoked the access"),
        )
    };
    assert!(told(&alice).await? && !told(&world.user("carol").await?).await?);
    browser.click(&format!("{refusal} button")).await?;
    kbind_e2e::eventually("its dismissal", async || {
        kbind_e2e::ensure!(!told(&alice).await?);
        Ok(())
    })
    .await?;
    provider.object(EXPORTS, "", &widgets.export).delete().await
}

#[tokio::test]
async fn a_refused_login_connect_or_widening_says_why_and_keeps_what_was_typed() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let world = World {
        provider: provider.clone(),
        consumer: provider.clone(),
        url: portal.gateway.url().to_owned(),
    };
    let table = format!("| {0} | {0} |\n|---|---|\n| a | b |", "Wide".repeat(20));
    let access = json!({"subjects": ["group:kubernetes#team-b"]});
    let widgets = world.offer(|_| json!({"description": table})).await?;
    let export = provider.object(EXPORTS, "", &widgets.export);
    export.patch(json!({"spec": {"access": access}})).await?;
    let (carol, detail) = (
        world.caller("carol")?,
        format!("/api/catalog/{}", widgets.export),
    );
    kbind_e2e::eventually("the Export to close", async || {
        kbind_e2e::ensure!(world.caller("alice")?.get(&detail).await?.code == 404);
        carol.get(&detail).await?.ok()
    })
    .await?;
    portal
        .open(&format!("/services/{}", widgets.export))
        .await?;
    portal.sign_in_with("wrong").await?;
    browser.sees(".notice.bad", "token").await?;
    browser
        .fill("[name=token]", &provider.user_token("carol")?)
        .await?;
    browser.click("form[action='/login'] button").await?;
    browser.sees(".prose table", "Wide").await?;
    portal.review("service-table").await?;

    browser.click("#connect").await?;
    browser.fill("[name=cluster]", "typed").await?;
    browser.click("option[value='']").await?;
    browser.click("#bind").await?;
    browser
        .sees(".notice.bad", "is not open to kubernetes#carol")
        .await?;
    browser.sees("[name=cluster][value=typed]", "").await?;
    portal.review("connect-refused").await?;
    browser.click("option[value=team-b]").await?;
    browser.click("#bind").await?;
    browser.sees("#curl", "curl").await?;

    let rule = json!({"resource": "configmaps", "direction": "FromProvider"});
    export
        .patch(json!({"spec": {"approval": "Manual", "defaults": {"relatedResources": [rule]}}}))
        .await?;
    carol
        .until(&detail, |it| it["approval"] == "Manual")
        .await?;
    let grant = world.grant(&widgets.export).await?;
    let card = format!(".holding:has(a[href*='{}'])", grant.name());
    portal.open("/my").await?;
    browser
        .sees(&card, "other rules for Secrets and ConfigMaps")
        .await?;
    browser
        .click(&format!("{card} a[href*='/connect']"))
        .await?;
    browser.click("#bind").await?;
    browser.sees("#progress", "Waiting for an admin").await?;
    let deny = [
        "grants",
        "deny",
        grant.name(),
        "--yes",
        "--reason",
        "Not this year",
    ];
    world.user("dana").await?.kbind(deny)?.ok().await?;
    browser.sees("#progress", "Not this year").await?;
    browser.page.refresh().await?;
    browser
        .sees(".refusal", "The present rights stay in force")
        .await?;
    assert_eq!(grant.get().await?["spec"]["requested"], Value::Null);
    let again = [
        "bind",
        &widgets.export,
        "--group=team-b",
        "--consumer-id=typed",
        "--yes",
        "-o=yaml",
    ];
    assert!(
        world
            .user("carol")
            .await?
            .kbind(again)?
            .fails()
            .await?
            .split_whitespace()
            .collect::<String>()
            .contains("Notthisyear")
    );
    tokio::try_join!(grant.delete(), export.delete()).map(drop)
}

#[tokio::test]
async fn the_form_comes_back_at_the_limit_of_grants_and_during_a_revocation() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let flags = [
        "--oidc-mock",
        "--kubernetes-auth",
        "--max-grants-per-subject=1",
    ];
    let gateway = provider.gateway().args(flags).start().await?;
    let form = format!("{}/services/buckets/connect", gateway.url());
    let connect = async |cluster| {
        browser.open(&form).await?;
        browser.fill("[name=cluster]", cluster).await?;
        browser.click("#bind").await
    };
    let is_refused = async |cluster, words| {
        connect(cluster).await?;
        browser.sees(".notice.bad", words).await?;
        browser
            .sees(&format!("[name=cluster][value={cluster}]"), "")
            .await
    };
    browser.open(&form).await?;
    portal
        .sign_in_with(&provider.account_token("default", "limited").await?)
        .await?;
    browser.sees("#bind", "").await?;
    connect("only").await?;
    browser.sees("#curl", "curl").await?;
    is_refused("another", "reached the limit of 1").await?;

    let grant = provider
        .find(GRANTS, |it| it["spec"]["consumerID"] == "only")
        .await?;
    let hold =
        json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/hold"}]);
    grant.patch(hold).await?;
    grant.delete().await?;
    is_refused("only", "still being revoked").await?;
    grant
        .patch(json!({"metadata": {"finalizers": null}}))
        .await
        .map(drop)
}
