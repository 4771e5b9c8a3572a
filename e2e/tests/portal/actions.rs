//! An action does what its page showed, once, and a page says what has happened.

use kbind_api::names;
use kbind_e2e::{Object, Result, Widgets, json, resources::EXPORTS, samples};

use crate::Portal;

const GRANTS: &str = "grants.iam.kbind.io";

fn grant_of(portal: &Portal, export: &str, user: &str, cluster: &str) -> Object {
    let tenant = names::tenant_hash(&format!("{}#{user}", portal.idp.issuer()), Some(cluster));
    portal
        .provider
        .object(GRANTS, "", &names::grant(export, &tenant))
}

#[tokio::test]
async fn a_limit_outlives_a_login_and_a_rotation_and_no_reload_rotates_again() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, cluster) = (&portal.browser, "c".repeat(63));
    let grant = grant_of(&portal, "buckets", "jo", &cluster);
    portal.open("/services/buckets/connect").await?;
    portal.sign_in("jo", "").await?;
    browser.fill("[name=cluster]", &cluster).await?;
    browser.fill("[name=namespace]", "shop").await?;
    browser.page.delete_all_cookies().await?;
    browser.click("#bind").await?;
    portal.sign_in("jo", "").await?;
    browser.click("#bind").await?;
    browser.sees("#cli", "--namespace=shop").await?;

    browser.click("#download").await?;
    browser
        .downloaded(&format!("{}.yaml", grant.name()))
        .await?;
    browser.click("#download").await?;
    browser.sees("#toast", "already used or expired").await?;
    browser.click("#renew").await?;
    browser.sees("[name=namespace][value=shop]", "").await?;

    portal.open("/my").await?;
    browser.sees(".holding", "for the namespace shop").await?;
    browser
        .sees("a[href$='namespace=shop']", "Get bundle")
        .await?;
    portal.review("my-long-name").await?;
    browser.click("a[href$='/rotate']").await?;
    browser.click("#confirm").await?;
    browser.sees("#curl", "?namespace=shop").await?;
    browser.page.refresh().await?;
    browser.sees("h1", "Rotate the token?").await?;
    assert_eq!(grant.get().await?["spec"]["rotation"]["count"], 1);
    // Another tab has rotated meanwhile.
    grant
        .patch(json!({"spec": {"rotation": {"count": 2}}}))
        .await?;
    browser.click("#confirm").await?;
    browser.sees("main", "nothing was rotated now").await?;
    assert_eq!(grant.get().await?["spec"]["rotation"]["count"], 2);

    portal
        .open(&format!("/grants/{}/revoke", grant.name()))
        .await?;
    browser.click("#confirm").await?;
    grant.gone().await?;
    portal.open("/services/buckets/connect").await?;
    browser
        .sees(&format!("#clusters [value={cluster}]"), "")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_request_that_has_widened_is_not_approved_and_a_suspension_is_no_request() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let widgets = Widgets::offer(provider).await?;
    portal.open("/admin").await?;
    portal.sign_in("kim", "platform-admins,payments").await?;
    let identity = json!({"displayName": "payments"});
    let terms = json!({"approved": false, "identity": identity, "apis": [{"name": widgets.api()}], "limits": {"namespaces": 1}});
    let subject = format!("group:{}#payments", portal.idp.issuer());
    let grant = provider
        .apply(&samples::grant(
            &widgets.export,
            &subject,
            &widgets.export,
            terms,
        ))
        .await?;
    let form = format!("#approvals form[action*='/{}/']", grant.name());
    browser.sees(&form, "Approve").await?;

    // A list does not change while the focus is in it.
    browser
        .script(&format!(
            "document.querySelector({}).focus()",
            json!(format!("{form} button"))
        ))
        .await?;
    grant
        .patch(json!({"spec": {"limits": {"namespaces": 9}}}))
        .await?;
    browser.click(&format!("{form} .primary")).await?;
    browser.sees("main", "This request has changed").await?;
    assert_eq!(grant.get().await?["spec"]["approved"], false);
    portal
        .open(&format!("/grants/{}/revoke", grant.name()))
        .await?;
    browser.sees("h1", "Withdraw this request?").await?;

    grant.patch(json!({"spec": {"approved": true}})).await?;
    grant.ready().await?;
    grant.patch(json!({"spec": {"approved": false}})).await?;
    // Nor does it change under the pointer.
    browser.click("h1").await?;
    portal.open("/admin?q=Team+payments").await?;
    assert!(!browser.sees(&form, "Resume").await?.contains("Deny"));
    browser.sees("#tenants", "Suspended").await?;
    portal.review("admin-suspended").await?;
    let dana =
        kbind_e2e::gateway::Client::new(portal.gateway.url(), Some(&provider.user_token("dana")?));
    let denial = dana
        .post(&format!("/api/grants/{}/deny", grant.name()), json!({}))
        .await?;
    assert_eq!(denial.code, 409);
    portal.open("/my").await?;
    browser.sees(".holding", "An admin has suspended").await?;
    browser.sees(".holding", "Up to 9 namespaces").await?;
    grant.delete().await?;
    grant.gone().await
}

#[tokio::test]
async fn a_deleted_instance_and_a_withdrawn_api_do_not_look_well() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let widgets = Widgets::offer(provider).await?;
    let terms = json!({"consumerID": "lab", "apis": [{"name": widgets.api()}]});
    let subject = format!("{}#lee", portal.idp.issuer());
    let grant = provider
        .apply(&samples::grant(
            &widgets.export,
            &subject,
            &widgets.export,
            terms,
        ))
        .await?;
    let mut copy = widgets.manifest("orders", &json!({}));
    copy["metadata"]["namespace"] = grant.ready().await?["status"]["namespace"].take();
    let copy = provider.create(&copy).await?;
    copy.set_status(json!({"conditions": [{"type": "Ready", "status": "True"}]}))
        .await?;

    portal.open("/my").await?;
    portal.sign_in("lee", "").await?;
    browser.click("a[href*=orders]").await?;
    browser.sees("h1", "Ready").await?;
    copy.delete().await?;
    assert!(
        !browser
            .sees("#instance", "Deleted")
            .await?
            .contains("Ready")
    );
    portal.review("instance-gone").await?;

    portal.open("/my").await?;
    let unlabelled = json!({"metadata": {"labels": {names::label::EXPORTED: null}}});
    provider.crd(&widgets.api()).patch(unlabelled).await?;
    browser
        .sees(".holding", "its instances cannot be listed")
        .await?;
    grant.delete().await?;
    provider.object(EXPORTS, "", &widgets.export).delete().await
}
