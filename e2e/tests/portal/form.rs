//! The form gives exactly what was typed.

use kbind_e2e::{Result, Value, Widgets, json, resources::EXPORTS};

use crate::{Portal, field};

const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";

/// Opens the form of a new API with these fields, and gives the API and its example.
async fn open(portal: &Portal, fields: Value, spec: Value) -> Result<(Widgets, Value)> {
    let widgets = Widgets::offer(&portal.provider).await?;
    let schema = json!({"type": "object", "description": "The fields.", "properties": fields});
    let crd = portal.provider.crd(&widgets.api());
    crd.patch(json!([{"op": "add", "path": SPEC, "value": schema}]))
        .await?;
    let example = widgets.manifest("first", &spec);
    let export = portal.provider.object(EXPORTS, "", &widgets.export);
    export.patch(json!({"spec": {"example": example}})).await?;
    for words in ["The fields.", r#""name":"first""#] {
        portal.await_export(&widgets.export, words).await?;
    }
    portal
        .open(&format!("/services/{}/create", widgets.export))
        .await?;
    portal.sign_in("ivy", "").await?;
    portal.manifest().await?;
    Ok((widgets, example))
}

/// Sets a control's text as a paste does, and then runs `next` at once.
async fn paste(portal: &Portal, path: &str, text: &str, next: &str) -> Result<()> {
    let selector = json!(format!("{} :is(textarea, input)", field(path)));
    let script = format!(
        "const control = document.querySelector({selector}); control.value = {}; \
         control.dispatchEvent(new Event('input', {{bubbles: true}})); {next}",
        json!(text)
    );
    portal.browser.script(&script).await.map(drop)
}

#[tokio::test]
async fn lines_empty_values_and_numbers_stay_as_written_through_a_reload() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, text) = (&portal.browser, json!({"type": "string"}));
    let fields = json!({
        "sql": text, "note": text, "prefix": {"type": "string", "default": "app"},
        "tags": {"type": "array", "items": text, "default": ["usual"]},
        "port": {"x-kubernetes-int-or-string": true}, "mode": {"x-kubernetes-int-or-string": true},
    });
    let (widgets, mut expected) = open(
        &portal,
        fields,
        json!({"tags": [], "prefix": "", "port": "8080"}),
    )
    .await?;
    assert_eq!(portal.manifest().await?, expected);
    browser
        .sees(&field("spec.tags"), r#"The default is ["usual"]"#)
        .await?;

    let sql = "\t-- the owner\ncreate role a;\n\tgrant b to a;\n";
    paste(&portal, "spec.mode", "010", "").await?;
    paste(&portal, "spec.note", "kept", "").await?;
    paste(
        &portal,
        "spec.sql",
        sql,
        "document.querySelector('[data-save]').click()",
    )
    .await?;
    for (name, value) in [("sql", sql), ("mode", "010"), ("note", "kept")] {
        expected["spec"][name] = value.into();
    }
    let read = portal.provider.kubectl([
        "create",
        "--dry-run=client",
        "--validate=false",
        "-o=json",
        "-f",
    ]);
    let read = read
        .arg(browser.downloaded("widget.yaml").await?)
        .json()
        .await?;
    assert_eq!(read["spec"], expected["spec"]);

    browser.click(".tabs a[href$=schema]").await?;
    assert!(browser.page.title().await?.starts_with("Schema"));
    browser.click(".tabs a[href$=create]").await?;
    assert_eq!(portal.manifest().await?, expected);

    let removal = json!([{"op": "remove", "path": format!("{SPEC}/properties/note")}, {"op": "add", "path": format!("{SPEC}/description"), "value": "Fewer."}]);
    portal.provider.crd(&widgets.api()).patch(removal).await?;
    portal.await_export(&widgets.export, "Fewer.").await?;
    paste(&portal, "spec.mode", "10", "").await?;
    browser
        .sees("#problems", "spec.note is no longer a field")
        .await?;
    browser.page.refresh().await?;
    browser
        .sees("#builder", "spec.note is no longer a field")
        .await?;
    assert_eq!(portal.manifest().await?["spec"]["mode"], 10);
    portal.review("form-draft").await?;

    browser.click("[data-discard]").await?;
    kbind_e2e::eventually("the example", async || {
        kbind_e2e::ensure!(portal.manifest().await?["spec"]["mode"].is_null());
        Ok(())
    })
    .await?;
    portal.require_no_complaints().await
}

#[tokio::test]
async fn what_the_api_server_would_refuse_shows_at_its_field_and_a_deep_field_has_room()
-> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, text) = (&portal.browser, json!({"type": "string"}));
    let (mut deep, mut value) = (text.clone(), json!("x"));
    for _ in 0..5 {
        deep = json!({"type": "array", "items": {"type": "object", "properties": {"a": deep}}});
        value = json!([{"a": value}]);
    }
    let fields = json!({
        "at": {"type": "string", "format": "date-time"}, "deep": deep, "free": {"x-kubernetes-preserve-unknown-fields": true},
        "zones": {"type": "array", "items": text, "x-kubernetes-list-type": "set"},
    });
    open(&portal, fields, json!({"zones": ["a", "b"], "deep": value})).await?;
    for (path, text) in [
        ("metadata.name", "a..b"),
        ("spec.at", "2030-01-31"),
        ("spec.zones", "b"),
    ] {
        paste(&portal, path, text, "").await?;
        browser
            .sees(&format!("{}[data-problem]", field(path)), "")
            .await?;
    }
    paste(&portal, "spec.free", "a: [1", "location.reload()").await?;
    browser
        .sees("#problems", "spec.free cannot be read")
        .await?;
    let labels = field("metadata.labels");
    browser.click(&format!("{labels} > summary")).await?;
    browser.click(&format!("{labels} [data-add]")).await?;
    browser.fill(&format!("{labels} .key"), "team").await?;
    browser.fill(&format!("{labels} textarea"), "a b").await?;
    browser
        .sees("#problems", "metadata.labels.team must match")
        .await?;

    portal.review("form-problems").await?;
    browser.emulate(390, 800, "light").await?;
    let width = format!(
        "return document.querySelector('{} textarea').offsetWidth",
        field("spec.deep")
    );
    let width = browser.script(&width).await?;
    assert!(width.as_u64() > Some(200), "{width}");
    Ok(())
}

#[tokio::test]
async fn the_search_leads_to_a_field_that_is_not_loaded_yet() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let within = |name: &str, inner| json!({"type": "object", "properties": {name: inner}});
    let backup = within("target", within("bucketName", json!({"type": "string"})));
    open(&portal, json!({"backup": backup}), json!({})).await?;
    let browser = &portal.browser;
    browser.fill("#finder input", "zebra").await?;
    browser.sees("#finder", "No field matches").await?;
    browser.fill("#finder input", "bucket").await?;
    browser
        .sees("#finder", "spec.backup.target.bucketName")
        .await?;
    portal.review("create-search").await?;
    browser.click("#finder button").await?;
    browser
        .fill(
            &format!("{} :focus", field("spec.backup.target.bucketName")),
            "mine",
        )
        .await?;
    assert_eq!(
        portal.manifest().await?["spec"]["backup"]["target"]["bucketName"],
        "mine"
    );
    portal.require_no_complaints().await
}

#[tokio::test]
async fn a_failed_update_gives_no_old_manifest_and_the_history_counts_what_it_leaves_out()
-> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let fields: Value = (0..230)
        .map(|n| (format!("f{n}"), json!({"type": "string"})))
        .collect();
    let (widgets, _) = open(&portal, fields, json!({})).await?;
    let browser = &portal.browser;
    browser.page.delete_all_cookies().await?;
    browser
        .fill(
            &format!("{} :is(input, textarea)", field("metadata.name")),
            "second",
        )
        .await?;
    for button in ["[data-copy=manifest]", "[data-save=manifest]"] {
        browser.sees("#toast", "Your login has ended").await?;
        browser
            .script("document.querySelector('#toast').replaceChildren()")
            .await?;
        browser.click(button).await?;
    }
    browser.sees("#toast", "Your login has ended").await?;

    let path = format!("/services/{}/history", widgets.export);
    portal.open(&path).await?;
    portal.sign_in("ivy", "").await?;
    let shows = async |words: &str| {
        kbind_e2e::eventually(words, async || {
            portal.open(&path).await?;
            kbind_e2e::ensure!(browser.sees("main", "").await?.contains(words));
            Ok(())
        })
        .await
    };
    shows("field added").await?;
    let emptied = json!([{"op": "add", "path": SPEC, "value": {"type": "object"}}]);
    portal.provider.crd(&widgets.api()).patch(emptied).await?;
    shows("field removed").await?;
    browser.sees(".timeline > li", "more").await?;
    browser.emulate(375, 800, "light").await?;
    let height = browser
        .script("return document.querySelector('.timeline h2').offsetHeight")
        .await?;
    assert!(height.as_u64() < Some(40), "{height}");
    Ok(())
}
