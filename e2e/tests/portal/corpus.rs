//! The schema browser and the form on other projects' CRDs.

use std::fs;

use kbind_e2e::{Result, documents, fixtures, json, samples, text};

use crate::{Portal, field};

#[tokio::test]
async fn the_form_gives_back_each_real_example_and_the_largest_schema_can_be_browsed() -> Result<()>
{
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let mut offers = Vec::new();
    for folder in kbind_e2e::corpus_sample(&fixtures)? {
        let read = |file| {
            Ok::<_, anyhow::Error>(documents(&fs::read_to_string(folder.join(file))?)?.remove(0))
        };
        let (crd, example) = (samples::exported(read("crd.yaml")?), read("example.yaml")?);
        provider.apply(&crd).await?;
        let name = crd["metadata"]["name"].as_str().unwrap().to_owned();
        let spec = json!({"isolation": "Shared", "access": {"groups": ["corpus", "team-a"]}, "example": example});
        let export = samples::export(&name, text(&example["kind"]), &name, spec);
        offers.push((provider.apply(&export).await?, example));
    }
    portal.open("/").await?;
    portal.sign_in("erin", "corpus").await?;
    for (export, example) in &offers {
        portal.await_export(export.name(), "schemas").await?;
        portal
            .open(&format!("/services/{}/create", export.name()))
            .await?;
        assert_eq!(portal.manifest().await?, *example, "{export}");
        assert_eq!(browser.sees("#problems", "").await?, "", "{export}");
    }

    let prometheus = "/services/prometheuses.monitoring.coreos.com";
    let elements = async || {
        Ok::<_, anyhow::Error>(
            browser
                .script("return document.querySelectorAll('*').length")
                .await?
                .as_u64(),
        )
    };
    portal.open(&format!("{prometheus}/create")).await?;
    portal.manifest().await?;
    portal.review("corpus-create").await?;
    assert!(elements().await? < Some(3000));
    browser
        .click(&format!("{} > .inside > .more > summary", field("spec")))
        .await?;
    browser
        .click(&format!("{} > summary", field("spec.containers")))
        .await?;
    browser
        .click(&format!("{} > [data-add]", field("spec.containers")))
        .await?;
    browser
        .fill(
            &format!("{} textarea", field("spec.containers.name")),
            "proxy",
        )
        .await?;
    assert_eq!(
        portal.manifest().await?["spec"]["containers"],
        json!([{"name": "proxy"}])
    );

    portal.open(&format!("{prometheus}/schema")).await?;
    portal.review("corpus-schema").await?;
    assert!(elements().await? < Some(3000));
    browser
        .fill("[type=search]", ".spec.remoteWrite[0] tlsConfig.ca.secret")
        .await?;
    browser
        .sees("#fields", "spec.remoteWrite[].tlsConfig.ca.secret")
        .await?;
    browser.page.refresh().await?;
    browser
        .sees("#fields", "spec.remoteWrite[].tlsConfig.ca.secret")
        .await?;
    browser.click("#fields summary").await?;
    browser.sees("#fields .inside", "optional").await?;
    portal.review("corpus-search").await?;
    portal.require_no_complaints().await
}
