//! From the login to a working service, and out again.

use kbind_api::names;
use kbind_e2e::{Cluster, Environment, Object, Result, Run, json};

use crate::{Portal, field};

const DATABASES: &str = "databases.portal.example.com";

#[tokio::test]
async fn a_user_finds_a_service_connects_it_creates_an_instance_and_revokes() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let browser = &portal.browser;
    let (consumer, _konnector) = Environment::consumer().start([Cluster::konnector]).await?;
    let subject = format!("group:{}#shop", portal.idp.issuer());
    let tenant = names::tenant_hash(&subject, Some("prod-eu"));
    let (grant, home) = (
        names::grant("postgres", &tenant),
        names::home_namespace(&tenant),
    );

    portal.open("/my").await?;
    portal.review("login").await?;
    portal.sign_in("alice", "shop").await?;
    browser.sees("main", "Nothing is connected yet").await?;
    portal.review("my-empty").await?;
    find_the_service(&portal).await?;

    browser.click("#connect").await?;
    browser
        .sees("#review", "Secrets named by {.metadata.name}-app")
        .await?;
    browser.fill("[name=cluster]", "prod-eu").await?;
    browser.click("option[value=shop]").await?;
    portal.review("connect").await?;
    browser.click("#bind").await?;
    browser
        .sees("#progress", "Waiting for your cluster")
        .await?;
    browser
        .sees(
            "#cli",
            "kbind bind postgres --consumer-id=prod-eu --group=shop",
        )
        .await?;
    portal.review("bundle").await?;
    browser.click("#download").await?;
    let bundle = browser.downloaded(&format!("{grant}.yaml")).await?;
    consumer.kubectl(["apply", "-f"]).arg(bundle).ok().await?;
    browser.sees("#progress", "Connected").await?;
    portal.review("connected").await?;

    browser.click("#progress a").await?;
    fill_in_the_form(&portal).await?;
    browser.click("[data-save]").await?;
    consumer
        .object("clusterbindings.core.kbind.io", "", &grant)
        .ready()
        .await?;
    consumer
        .kubectl(["apply", "-f"])
        .arg(browser.downloaded("database.yaml").await?)
        .ok()
        .await?;
    let copy = portal
        .provider
        .find(DATABASES, |copy| copy["metadata"]["name"] == "orders")
        .await?;
    see_the_instance(&portal, &copy).await?;

    browser.click("a[href$='/rotate']").await?;
    browser.sees("h1", "Rotate").await?;
    portal.review("rotate").await?;
    browser.click("#confirm").await?;
    let line = browser.sees("#curl", "| kubectl apply -f -").await?;
    portal.review("rotated").await?;
    let applied = Run::new("sh")
        .args(["-c", &line])
        .env("KUBECONFIG", consumer.kubeconfig())
        .env("no_proxy", "127.0.0.1")
        .ok()
        .await?;
    assert!(
        applied.contains(&format!("connection.core.kbind.io/{grant} configured")),
        "{applied}"
    );
    approve_a_cluster(&portal).await?;

    portal.open("/my").await?;
    browser.click("a[href$='/revoke']").await?;
    browser
        .sees("main", "the provider keeps 1 instance")
        .await?;
    portal.review("revoke").await?;
    browser.click("#confirm").await?;
    browser.sees("main", "Access is revoked").await?;
    portal
        .provider
        .object("grants.iam.kbind.io", "", &grant)
        .gone()
        .await?;
    assert_eq!(
        copy.get().await?["spec"]["users"],
        json!([{"name": "reader"}])
    );

    portal.browser.page.delete_all_cookies().await?;
    portal.open("/admin").await?;
    portal.sign_in("dana", "platform-admins").await?;
    browser
        .sees("#retained", &format!("{subject} prod-eu {home} Database 1"))
        .await?;
    filter_what_is_retained(&portal).await?;
    portal.require_no_complaints().await
}

async fn filter_what_is_retained(portal: &Portal) -> Result<()> {
    let browser = &portal.browser;
    browser.fill("[type=search]", "zebra").await?;
    browser.sees("#tenants", "No tenant matches").await?;
    assert!(!browser.sees("#retained", "").await?.contains("prod-eu"));
    browser.fill("[type=search]", "prod-eu").await?;
    browser.sees("#retained", "prod-eu").await?;
    Ok(())
}

async fn approve_a_cluster(portal: &Portal) -> Result<()> {
    let (browser, key) = (&portal.browser, format!("ed25519:{}", "A".repeat(43)));
    portal.open("/my").await?;
    browser.click("a[href$='/clusters']").await?;
    browser.fill("[name=approve]", &key).await?;
    browser.click("#approve").await?;
    browser.sees("main", &key).await?;
    portal.review("clusters").await
}

async fn see_the_instance(portal: &Portal, copy: &Object) -> Result<()> {
    let browser = &portal.browser;
    browser.click("nav a[href='/my']").await?;
    browser.sees(".holding", "orders").await?;
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Serving", "message": "All replicas are in step.",
        "lastTransitionTime": jiff::Timestamp::now(),
    });
    let status = json!({"conditions": [ready], "host": "orders.db.example.com", "dashboard": "https://metrics.example.com/orders"});
    copy.set_status(status).await?;
    browser.sees(".holding tbody", "Ready").await?;
    browser.sees(".holding tbody", "16 50 GiB").await?;
    portal.review("my").await?;

    browser.click(".holding tbody a").await?;
    browser.sees(".pairs", "orders.db.example.com:5432").await?;
    browser.sees(".pairs", "default/orders-app").await?;
    browser.sees(".pairs a", "https://metrics").await?;
    browser.sees("#conditions", "All replicas").await?;
    browser.sees("#spec", "storageGiB: 50").await?;
    portal.review("instance").await?;
    browser.click(".crumbs a").await
}

async fn find_the_service(portal: &Portal) -> Result<()> {
    let browser = &portal.browser;
    browser.click("main .button").await?;
    browser.sees("main", "Object storage").await?;
    portal.review("catalog").await?;
    browser.fill("[type=search]", "failover platform").await?;
    let found = browser.sees("main", "PostgreSQL").await?;
    assert_eq!(found.matches("PostgreSQL").count(), 1, "{found}");
    browser.fill("[type=search]", "zebra").await?;
    browser.sees("main", "No service matches").await?;
    browser.fill("[type=search]", "nightly DATABASE").await?;
    assert!(
        !browser
            .sees("main", "PostgreSQL")
            .await?
            .contains("Object storage")
    );
    browser.page.refresh().await?;
    assert!(
        !browser
            .sees("main", "PostgreSQL")
            .await?
            .contains("Object storage")
    );

    browser.click(".tile:not([hidden])").await?;
    browser.sees(".prose li", "Failover").await?;
    portal.review("service").await?;
    let schema = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    let edit = json!([
        {"op": "add", "path": format!("{schema}/replicas/maximum"), "value": 5},
        {"op": "add", "path": format!("{schema}/pooled"), "value": {"type": "boolean"}},
    ]);
    portal.provider.crd(DATABASES).patch(edit).await?;
    portal.await_export("postgres", r#""revision":2"#).await?;
    browser.click(".tabs a[href$=schema]").await?;
    browser
        .click("details[data-load$='users/items'] summary")
        .await?;
    browser.sees("#fields", "pattern ^[a-z_]+$").await?;
    portal.review("schema").await?;
    browser.click(".tabs a[href$=history]").await?;
    assert!(
        browser
            .sees(".timeline > li", "Breaking")
            .await?
            .contains(".spec.replicas")
    );
    portal.review("history").await
}

async fn fill_in_the_form(portal: &Portal) -> Result<()> {
    let browser = &portal.browser;
    let within = |path, selector| format!("{} {selector}", field(path));
    browser
        .fill(&within("metadata.name", "input"), "orders")
        .await?;
    browser
        .fill(&within("spec.storageGiB", "input"), "9000")
        .await?;
    browser
        .sees("#problems", "spec.storageGiB must be at most 4096")
        .await?;
    browser
        .click(&within("spec.version", "option[value='16']"))
        .await?;
    for (group, click) in [
        ("spec.users", "[data-add]"),
        ("spec.parameters", "[data-add]"),
        ("spec.backup", "option[value=false]"),
    ] {
        browser.click(&within(group, "> summary")).await?;
        browser.click(&within(group, click)).await?;
    }
    browser
        .fill(&within("spec.users.name", "textarea"), "reader")
        .await?;
    browser
        .fill(&within("spec.parameters", ".key"), "jit")
        .await?;
    browser
        .fill(&within("spec.parameters", ".control textarea"), "off")
        .await?;
    portal.review("create").await?;
    browser.click(&within("spec.users", "[data-add]")).await?;
    browser
        .fill(&within("spec.users", ".entry + .entry textarea"), "mistake")
        .await?;
    browser
        .click(&within("spec.users", ".entry + .entry [data-remove]"))
        .await?;
    browser
        .fill(&within("spec.storageGiB", "input"), "50")
        .await?;

    let spec = json!({"version": "16", "storageGiB": 50, "users": [{"name": "reader"}], "parameters": {"jit": "off"}, "backup": {"encrypted": false}});
    let expected = json!({"apiVersion": "portal.example.com/v1", "kind": "Database", "metadata": {"name": "orders"}, "spec": spec});
    assert_eq!(portal.manifest().await?, expected);
    assert_eq!(browser.sees("#problems", "").await?, "");
    Ok(())
}
