//! The contract on a service's page.

use kbind_e2e::contracts::{contract, pacto};
use kbind_e2e::{Environment, Result, json, resources::EXPORTS};

use crate::{Browser, Cluster, IdentityProvider, Portal};

#[tokio::test]
async fn a_service_shows_its_owner_interfaces_and_compliance_as_text() -> Result<()> {
    let Some(browser) = Browser::start().await? else {
        return Ok(());
    };
    let environment =
        Environment::default().provider_chart(json!({"contracts": {"enabled": true}}));
    let ((provider, _services), idp) = tokio::try_join!(
        environment.start([Cluster::issuer, Cluster::contracts]),
        IdentityProvider::start()
    )?;
    provider.apply_yaml(include_str!("catalog.yaml")).await?;
    let export = provider.object(EXPORTS, "", "postgres");
    export
        .patch(json!({"spec": {"contractRef": {"namespace": "default", "name": "db"}}}))
        .await?;
    export.ready().await?;
    let gateway = provider
        .gateway()
        .args(idp.gateway_args())
        .args(["--kubernetes-auth"])
        .start()
        .await?;
    let portal = Portal {
        provider,
        idp,
        gateway,
        browser,
    };

    portal.open("/services/postgres").await?;
    portal.sign_in("erin", "").await?;
    portal.open("/services/postgres").await?;
    portal.browser.sees("#contract", "Unknown").await?;

    let contacts = json!([
        {"type": "url", "value": "https://help.example.com/db", "purpose": "support"},
        {"type": "url", "value": "javascript:alert(1)"},
        {"type": "chat", "value": format!("<b>{}</b>", "long".repeat(40))},
    ]);
    let dependencies = json!([{"name": "backups", "ref": "oci://private.example.com/backups", "compatibility": "^2.0.0", "required": true}]);
    let contract = contract(
        json!({"service": {"owner": {"team": "databases", "contacts": contacts}}, "dependencies": dependencies}),
    );
    let spec = json!({"contractRef": {"inline": contract.to_string()}, "target": {"serviceName": "absent"}});
    portal.provider.create(&pacto("db", spec)).await?;
    portal.await_export("postgres", "NonCompliant").await?;
    portal.open("/services/postgres").await?;
    let shown = portal.browser.sees("#contract", "NonCompliant").await?;
    for words in [
        "databases",
        "<b>long",
        "http on port 18080",
        "backups",
        "ServiceExists",
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    let links = portal
        .browser
        .script("return [...document.querySelectorAll('#contract a')].map(a => a.href)")
        .await?;
    assert_eq!(links, json!(["https://help.example.com/db"]));
    portal.review("contract").await?;
    portal.require_no_complaints().await
}
