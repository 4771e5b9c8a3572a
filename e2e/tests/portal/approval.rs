//! A request, and the admin who decides on it.

use kbind_e2e::Result;

use crate::{Portal, browser::Browser};

#[tokio::test]
async fn an_admin_denies_then_approves_a_request_while_its_page_waits() -> Result<()> {
    let (Some(portal), Some(user)) = tokio::try_join!(Portal::start(), Browser::start())? else {
        return Ok(());
    };
    let (admin, url) = (&portal.browser, portal.gateway.url());
    let connect = format!("{url}/services/queues/connect?cluster=staging&group=team-b");
    user.open(&connect).await?;
    user.click("summary").await?;
    user.fill("[name=token]", &portal.provider.user_token("carol")?)
        .await?;
    user.click("form[action='/login'] button").await?;
    user.click("#bind").await?;
    user.sees("#progress", "Waiting for an admin").await?;

    portal.open("/admin").await?;
    portal.sign_in("dana", "platform-admins").await?;
    admin
        .sees("#approvals", "Write topics.portal.example.com")
        .await?;
    admin.sees("#approvals", "Asked by carol").await?;
    let denial = ".denial[action*='/queues-']";
    admin
        .fill(&format!("{denial} input"), "Ask <b>finance</b> first")
        .await?;
    admin.click(&format!("{denial} button")).await?;
    admin.sees("main", "The request is denied").await?;
    user.sees("#progress", "Ask <b>finance</b> first").await?;
    user.open(&format!("{url}/my")).await?;
    user.sees(".refusal", "denied the request for").await?;

    user.open(&connect).await?;
    user.click("#bind").await?;
    user.sees("#progress", "Waiting for an admin").await?;
    portal.open("/admin").await?;
    admin.sees("#approvals", "Team team-b").await?;
    portal.review("admin-request").await?;
    admin.click("[action*='/queues-'] .primary").await?;
    admin.sees("#tenants", "staging").await?;
    portal.review("admin").await?;
    admin.fill("[type=search]", "zebra").await?;
    admin.sees("#tenants", "No tenant matches").await?;
    user.sees("#progress", "Approved").await?;
    user.open(&format!("{url}/my")).await?;
    let news = user.sees("#holdings", "An admin has approved").await?;
    assert!(!news.contains("denied"), "{news}");
    user.click("a[href*='/queues/connect']").await?;
    user.click("#bind").await?;
    user.sees("#curl", &format!("curl -fsS {url}/api/bundle/"))
        .await?;
    assert_eq!(user.complaints(&[url]).await?, [""; 0]);

    portal.open("/services/queues/connect?cluster=lab").await?;
    admin.click("#bind").await?;
    admin.sees("#progress", "Waiting for an admin").await?;
    portal.review("requested").await?;
    portal.require_no_complaints().await?;

    user.open(&format!("{url}/admin")).await?;
    user.sees("main", "Only the provider's admins").await?;
    portal.open("/services/nothing").await?;
    admin.sees("main", "Your catalog has no Export").await?;
    portal.review("error").await?;
    assert!(
        portal.complaints().await?.concat().contains("404"),
        "console errors are not seen"
    );
    admin.click(".account").await?;
    admin.click("#account button").await?;
    admin.sees("h1", "Sign in").await.map(drop)
}
