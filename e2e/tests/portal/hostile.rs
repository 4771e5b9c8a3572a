//! Markup and script links in other people's text.

use kbind_api::names;
use kbind_e2e::{Result, Value, Widgets, json, resources::EXPORTS};

use crate::Portal;

/// Breaks out of an attribute, a textarea and a title, wherever one is not escaped.
const MARKUP: &str =
    r#""'></textarea></title><script>document.title='ran'</script><img class=planted src=x>"#;

#[tokio::test]
async fn markup_in_any_title_description_schema_or_name_stays_text() -> Result<()> {
    let Some(portal) = Portal::start().await? else {
        return Ok(());
    };
    let (browser, provider) = (&portal.browser, &portal.provider);
    let widgets = Widgets::offer(provider).await?;
    let properties = json!({
        MARKUP: {"type": "object", "description": MARKUP, "properties": {"inner": {"type": "string", "description": MARKUP}}},
        "choice": {"type": "string", "enum": [MARKUP], "default": MARKUP},
        "line": {"type": "string", "default": MARKUP},
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let spec = json!({"type": "object", "description": MARKUP, "properties": properties});
    provider.crd(&widgets.api()).patch(json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec", "value": spec}])).await?;
    let example = widgets.manifest(
        "a",
        &json!({"choice": MARKUP, "line": MARKUP, "free": {"a": MARKUP}}),
    );
    let spec = json!({
        "title": MARKUP, "docs": "javascript:alert(1)", "icon": {"url": "javascript:alert(1)"}, "example": example,
        "view": {
            "columns": [{"header": MARKUP, "path": "spec.line", "type": "badge"}],
            "detail": [{"title": MARKUP, "fields": [
                {"label": MARKUP, "path": "spec.line", "type": "code"},
                {"label": "Link", "value": "javascript:${spec.line}", "type": "link"},
            ]}],
        },
        "description": format!("{MARKUP} [a](javascript:alert(1)) ![b](https://other.test/b.png)"),
        "defaults": {"relatedResources": [{"resource": "secrets", "direction": "FromProvider", "selector": {"names": [MARKUP]}}]},
    });
    let export = provider.object(EXPORTS, "", &widgets.export);
    export.patch(json!({"spec": spec})).await?;
    let spec =
        json!({"title": MARKUP, "description": MARKUP, "exports": [{"name": widgets.export}]});
    provider.apply(&json!({"apiVersion": "catalog.kbind.io/v1alpha1", "kind": "Collection", "metadata": {"name": widgets.export}, "spec": spec})).await?;
    for words in [r#""title":"\"'>"#, r#""choice":{"#] {
        portal.await_export(&widgets.export, words).await?;
    }

    let harmless = async || {
        browser.sees("main", MARKUP).await?;
        let planted = browser.script("return [...document.querySelectorAll('.planted, body script, [href^=javascript], [src^=javascript]')].map(e => e.outerHTML)").await?;
        kbind_e2e::ensure!(planted == json!([]), "{planted}");
        Ok(())
    };
    portal.open("/").await?;
    portal
        .sign_in(MARKUP, &format!("{MARKUP},platform-admins"))
        .await?;
    harmless().await?;
    let service = format!("/services/{}", widgets.export);
    for tab in ["", "/history", "/schema"] {
        portal.open(&format!("{service}{tab}")).await?;
        harmless().await?;
    }
    browser.click("details[data-load] summary").await?;
    browser.sees("details details .inside", MARKUP).await?;
    harmless().await?;
    portal.open(&format!("{service}/create")).await?;
    assert_eq!(portal.manifest().await?, example);
    harmless().await?;

    portal.open(&format!("{service}/connect?cluster=a")).await?;
    browser.click("[name=group] option:nth-child(2)").await?;
    harmless().await?;
    browser.click("#bind").await?;
    browser
        .sees("#cli", r#"--group='"'\''></textarea>"#)
        .await?;
    harmless().await?;
    place(&portal, &example).await?;
    portal.open("/my").await?;
    browser.sees(".holding tbody", MARKUP).await?;
    browser.click(".holding tbody a").await?;
    browser.sees(".pairs", "javascript:").await?;
    harmless().await?;
    for page in ["/admin", "/my"] {
        portal.open(page).await?;
        harmless().await?;
        portal.review(&format!("hostile-{}", &page[1..])).await?;
    }
    browser.click("a[href$='/revoke']").await?;
    browser.sees("h1", "Revoke").await?;
    harmless().await?;
    portal.require_no_complaints().await?;

    // Should markup ever get through, the policy still keeps it from running.
    let inline = "document.body.append(Object.assign(document.createElement('script'), {text: 'document.title = 1'})); return document.title";
    assert_ne!(browser.script(inline).await?, "1");
    Ok(())
}

/// Puts an object into a namespace of the team's, with markup in its status too.
async fn place(portal: &Portal, object: &Value) -> Result<()> {
    let subject = format!("group:{}#{MARKUP}", portal.idp.issuer());
    let home = names::home_namespace(&names::tenant_hash(&subject, Some("a")));
    let claim = json!({
        "apiVersion": "iam.kbind.io/v1alpha1", "kind": "NamespaceClaim",
        "metadata": {"name": "web", "namespace": home}, "spec": {"consumerID": "a", "namespace": "web"},
    });
    let claim = portal.provider.apply(&claim).await?.ready().await?;
    let mut object = object.clone();
    object["metadata"]["namespace"] = claim["status"]["namespace"].clone();
    let ready = json!({"type": "Ready", "status": "False", "reason": MARKUP, "message": MARKUP});
    let copy = portal.provider.apply(&object).await?;
    copy.set_status(json!({"conditions": [ready]}))
        .await
        .map(drop)
}
