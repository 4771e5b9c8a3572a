//! Connecting a cluster whose data is a team's.

use kbind_api::names;
use kbind_e2e::{Result, ensure, eventually, json, resources::EXPORTS};

use crate::Portal;

#[tokio::test]
async fn the_team_that_has_data_under_a_name_is_offered_before_an_empty_start() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    // What a revoked Grant leaves behind.
    let subject = format!("group:{}#dba", portal.idp.issuer());
    let tenant = names::tenant_hash(&subject, Some("rebuilt"));
    let namespace = names::tenant_namespace(&tenant, "rebuilt", "default");
    provider.namespace(&namespace).await?;
    let export = provider.object(EXPORTS, "", "postgres").get().await?;
    let mut object = export["spec"]["example"].clone();
    object["metadata"] = json!({"namespace": namespace, "name": "left-behind"});
    let object = provider.create(&object).await?;

    portal.open("/my").await?;
    portal.sign_in("frank", "dba,other").await?;
    let offer = "Team dba has data of this service";
    eventually("the offer", async || {
        portal
            .open("/services/postgres/connect?cluster=rebuilt")
            .await?;
        let page = browser.sees("main", "Your cluster").await?;
        ensure!(page.contains(offer), "{page}");
        Ok(())
    })
    .await?;

    for insists in [false, true] {
        portal.open("/services/postgres/connect").await?;
        browser.fill("[name=cluster]", "rebuilt").await?;
        browser.click("#bind").await?;
        browser.sees("main", offer).await?;
        if insists {
            browser
                .script("document.querySelector('[name=group]').value = ''")
                .await?;
        }
        browser.click("#bind").await?;
        let page = browser.sees("main", "--consumer-id=rebuilt").await?;
        assert_eq!(page.contains("--group=dba"), !insists, "{page}");
    }

    // Any other problem comes back in the form too.
    portal
        .open("/services/postgres/connect?cluster=lab")
        .await?;
    let script = "document.querySelector('[name=namespace]').value = 'Not a name'; document.querySelector('#bind').form.noValidate = true";
    browser.script(script).await?;
    browser.click("#bind").await?;
    let page = browser.sees("main", "is not a namespace name").await?;
    assert!(page.contains("Your cluster"), "{page}");
    object.delete().await
}
