//! An admin reissues an Export, and off-boards a person.

use kbind_api::names::annotation::PICKUP_BY;
use kbind_e2e::resources::{EXPORTS, GRANTS};
use kbind_e2e::{
    Result, Value, Widgets, ensure, eventually, gateway::Client, json, oidc::Visitor, samples, text,
};

use crate::Portal;

#[tokio::test]
async fn a_reissue_gives_the_terms_that_its_page_showed_and_none_to_a_withdrawn_owner() -> Result<()>
{
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let widgets = Widgets::offer(provider).await?;
    let (name, export) = (
        &widgets.export,
        provider.object(EXPORTS, "", &widgets.export),
    );
    let grant = async |user| {
        let terms = json!({"consumerID": "c".repeat(63), "apis": [{"name": widgets.api()}]});
        let grant = samples::grant(&format!("{name}-{user}"), &format!("i#{user}"), name, terms);
        let grant = provider.apply(&grant).await?;
        grant.ready().await.map(|_| grant)
    };
    let (kept, withdrawn) = tokio::try_join!(grant("kept"), grant("gone"))?;
    let access = json!({"subjects": ["i#kept", "kubernetes#alice"]});
    let retain = async |span| {
        export
            .patch(json!({"spec": {"retention": span, "access": access}}))
            .await?;
        export.ready().await?;
        portal.await_export(name, span).await
    };
    retain("72h").await?;
    portal.open("/admin").await?;
    portal.sign_in("ada", "platform-admins").await?;
    let link = format!("a[href='/admin/reissue/{name}']");
    browser.click(&link).await?;
    assert!(
        browser
            .sees("main", "none → 72h")
            .await?
            .contains("no longer admits")
    );
    portal.review("reissue").await?;

    retain("96h").await?;
    browser.click("#confirm").await?;
    browser.sees("main", "nothing was reissued").await?;
    assert_eq!(kept.get().await?["spec"]["retention"], Value::Null);
    portal.open("/admin").await?;
    browser.click(&link).await?;
    browser.sees("main", "none → 96h").await?;
    browser.click("#confirm").await?;
    browser.sees("main", "have the new terms").await?;
    assert_eq!(kept.get().await?["spec"]["retention"], "96h");
    assert_eq!(withdrawn.get().await?["spec"]["retention"], Value::Null);
    tokio::try_join!(kept.delete(), withdrawn.delete(), export.delete()).map(drop)
}

#[tokio::test]
async fn off_boarding_ends_a_persons_login_links_and_grants_and_names_what_is_left() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider, url) = (&portal.browser, &portal.provider, portal.gateway.url());
    let widgets = Widgets::offer(provider).await?;
    let export = provider.object(EXPORTS, "", &widgets.export);
    export
        .patch(json!({"spec": {"credentials": "Static", "title": "Leavers"}}))
        .await?;
    export.ready().await?;
    portal.await_export(&widgets.export, "Leavers").await?;
    let token = Visitor::new("lee", &["crew"])?.token(url).await?;
    let lee = Client::new(url, Some(&token));
    let own = lee.bind(json!({"export": widgets.export})).await?;
    let as_crew = json!({"export": widgets.export, "group": "crew"});
    lee.get(text(&lee.bind(as_crew.clone()).await?["pickupURL"]))
        .await?
        .ok()?;
    let unused = lee.bind(as_crew).await?;
    let [own, crews] = [&own, &unused].map(|it| provider.object(GRANTS, "", text(&it["grant"])));

    portal.open("/admin").await?;
    portal.sign_in("ada", "platform-admins").await?;
    browser.click("a[href='/admin/offboard']").await?;
    browser.fill("[name=subject]", "lee").await?;
    browser.click("#review").await?;
    browser.sees(".notice.bad", "the whole subject").await?;
    browser
        .fill("[name=subject]", &format!("{}#lee", portal.idp.issuer()))
        .await?;
    browser.click("#review").await?;
    browser.sees("main", "Its cluster stops syncing").await?;
    portal.review("offboard").await?;
    let hold =
        json!([{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/hold"}]);
    own.patch(hold).await?;
    browser.click("#confirm").await?;
    browser.sees("main", "has not confirmed").await?;
    own.patch(json!({"metadata": {"finalizers": null}})).await?;
    eventually("the page to say so", async || {
        browser.page.refresh().await?;
        ensure!(
            !browser
                .sees("main", "")
                .await?
                .contains("has not confirmed")
        );
        Ok(())
    })
    .await?;
    let told = browser.sees("main", "Their own Grants are revoked").await?;
    assert!(told.contains(&format!("rotate {}", crews.name())), "{told}");
    assert!(own.try_get().await?.is_none());
    assert_eq!(
        crews.get().await?["metadata"]["annotations"][PICKUP_BY],
        Value::Null
    );
    eventually("the end of the login", async || {
        ensure!(lee.get("/api/me").await?.code == 401);
        Ok(())
    })
    .await?;
    tokio::try_join!(crews.delete(), export.delete()).map(drop)
}
