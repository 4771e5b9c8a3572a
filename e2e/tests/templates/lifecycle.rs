//! What a Template publishes, and what its edits and its deletion do.

use kbind_e2e::{Context, Result, Value, json, unique};

use crate::{Offer, QUIET, config_map, has_text, note, provider};

#[tokio::test]
async fn a_deleted_template_leaves_the_catalog_and_serves_only_the_instances_that_it_has()
-> Result<()> {
    let cluster = provider().await?;
    let category = unique("data");
    let view = json!({"columns": [{"header": "Text", "path": "spec.text"}]});
    let mut offers = Vec::new();
    for _ in 0..2 {
        let mut offer = Offer::draft(&cluster, &[note()]).await?;
        let more = json!({
            "displayName": "Notes", "description": "Keeps a note.", "iconURL": "https://example.com/n.png",
            "category": category.to_uppercase(), "sampleValues": {"text": "hi"}, "view": view,
            "agent": {"usage": "For notes."}, "export": {"limits": {"objectsPerNamespace": 3}},
        });
        for (field, value) in more.as_object().into_iter().flatten() {
            offer.spec()[field] = value.clone();
        }
        offer.apply().await?.ready().await?;
        offers.push(offer);
    }
    let offer = &offers[0];
    let export = cluster.object("exports.catalog.kbind.io", "", &offer.name);
    let example = json!({"apiVersion": crate::API_VERSION, "kind": offer.kind, "metadata": {"name": format!("my-{}", offer.name)}, "spec": {"text": "hi"}});
    let expected = json!({
        "title": "Notes", "description": "Keeps a note.", "icon": {"url": "https://example.com/n.png"},
        "apis": [{"name": offer.api()}], "example": example, "view": view, "agent": {"usage": "For notes."},
        "approval": "Automatic", "limits": {"objectsPerNamespace": 3},
    });
    assert_eq!(export.ready().await?["spec"], expected);
    export.patch(json!({"spec": {"title": "Edited"}})).await?;
    export
        .eventually("repaired", |e| e["spec"] == expected)
        .await?;
    let collection = cluster.object(
        "collections.catalog.kbind.io",
        "",
        &format!("templates-{category}"),
    );
    let members =
        |count| move |c: &Value| c["spec"]["exports"].as_array().map(Vec::len) == Some(count);
    collection.eventually("both members", members(2)).await?;

    let order = offer.order("a", json!({"text": "shown"})).await?;
    order.ready().await?;
    let table = cluster
        .kubectl(["get", "-n", &offer.namespace, &offer.api()])
        .ok()
        .await?;
    let words: Vec<_> = table.split_whitespace().take(7).collect();
    assert_eq!(
        words,
        ["NAME", "TEXT", "PHASE", "AGE", "a", "shown", "Ready"]
    );

    let template = offer.apply().await?;
    template.delete().await?;
    template
        .condition("Ready", "False", "DrainingObjects")
        .await?;
    order
        .patch(json!({"spec": {"text": "still served"}}))
        .await?;
    has_text(&offer.map("a"), "still served").await?;
    assert!(export.try_get().await?.is_none());
    kbind_e2e::eventually("new orders to be refused", async || {
        let late = offer.order(&unique("late"), json!({"text": "late"})).await;
        let refusal = format!("{:#}", late.err().context("it was accepted")?);
        kbind_e2e::ensure!(refusal.contains("takes no new orders"), "{refusal}");
        Ok(())
    })
    .await?;

    order.delete().await?;
    template.gone().await?;
    assert!(cluster.crd(&offer.api()).try_get().await?.is_none());
    collection.eventually("one member", members(1)).await?;
    offers[1].apply().await?.delete().await?;
    collection.gone().await
}

#[tokio::test]
async fn a_breaking_edit_needs_a_new_version_and_spares_what_no_longer_fits() -> Result<()> {
    let mut offer = Offer::draft(&provider().await?, &[note()]).await?;
    offer.spec()["schema"] = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    offer.apply().await?.ready().await?;
    let short = offer.order("short", json!({"text": "hi"})).await?;
    let long = offer.order("long", json!({"text": "far too long"})).await?;
    long.ready().await?;

    offer.spec()["schema"]["properties"]["end"] = json!({"type": "string", "default": "!"});
    let ending = |end: &str| {
        json!([config_map(
            "note",
            "${schema.metadata.name}",
            &json!({"text": format!("${{schema.spec.text}}{end}")})
        )])
    };
    offer.spec()["backendConfig"]["resources"] = ending("${schema.spec.end}");
    offer.apply().await?.ready().await?;
    has_text(&offer.map("long"), "far too long!").await?;

    offer.spec()["schema"]["properties"]["text"]["maxLength"] = 5.into();
    offer.spec()["backendConfig"]["resources"] = ending("?");
    let refusal = offer.refusal("SchemaValid").await?;
    assert!(
        refusal.contains(".spec.text") && refusal.contains("raise spec.version"),
        "{refusal}"
    );

    offer.spec()["version"] = "2.0.0".into();
    offer.spec()["instanceCRD"]["version"] = "v1".into();
    offer.apply().await?.ready().await?;
    let crd = offer.cluster.crd(&offer.api()).get().await?;
    let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let versions: Vec<_> = versions
        .map(|v| json!([v["name"], v["served"], v["storage"]]))
        .collect();
    assert_eq!(
        versions,
        [json!(["v1alpha1", true, false]), json!(["v1", true, true])]
    );
    has_text(&offer.map("short"), "hi?").await?;
    short
        .eventually("2.0.0", |o| o["status"]["templateVersion"] == "2.0.0")
        .await?;
    crate::is_held(&long, "spec.text: must be at most 5 characters long").await?;
    assert_eq!(
        offer.map("long").get().await?["data"]["text"],
        "far too long!"
    );
    offer.stays_quiet().await
}

#[tokio::test]
async fn the_stub_backend_creates_nothing_and_reports_ready() -> Result<()> {
    let mut offer = Offer::draft(&provider().await?, &[note()]).await?;
    offer.spec()["backend"] = "stub".into();
    offer.apply().await?.ready().await?;
    offer
        .order("a", json!({"text": "1"}))
        .await?
        .ready()
        .await?;
    assert!(offer.map("a").try_get().await?.is_none());
    Ok(())
}

#[tokio::test]
async fn an_orphaning_deletion_leaves_the_resources() -> Result<()> {
    let offer = Offer::ready(&provider().await?, &[note()]).await?;
    let order = offer.order("a", json!({"text": "1"})).await?;
    order.ready().await?;
    let options = json!({"propagationPolicy": "Orphan"});
    order.request("DELETE", "", Some(&options)).await?.ok()?;
    let is_released = |o: &Value| !o["metadata"]["finalizers"].to_string().contains("kbind");
    kbind_e2e::eventually("our finalizer to go", async || {
        kbind_e2e::ensure!(order.try_get().await?.is_none_or(|o| is_released(&o)));
        Ok(())
    })
    .await?;
    offer.map("a").stays(QUIET, "there", |_| true).await
}

#[tokio::test]
async fn a_deletion_is_told_by_check_and_cancelled_without_loss() -> Result<()> {
    let cluster = provider().await?;
    let offer = Offer::ready(&cluster, &[note()]).await?;
    let order = offer.order("a", json!({"text": "1"})).await?;
    order.ready().await?;
    let (template, map) = (offer.apply().await?, offer.map("a").uid().await?);
    template.delete().await?;
    let advice = template.condition("Ready", "False", "DrainingObjects");
    assert!(advice.await?.contains("remove its finalizer"));
    let checked = cluster.kbind(["check"])?.output().await?.stdout;
    let told = format!("{} is being deleted", offer.name);
    assert!(checked.contains(&told), "{checked}");

    template
        .patch(json!({"metadata": {"finalizers": null}}))
        .await?;
    template.gone().await?;
    offer.apply().await?.ready().await?;
    let late = async || offer.order("late", json!({"text": "2"})).await;
    let late = kbind_e2e::eventually("a new order", late).await?;
    late.ready().await?;
    order.patch(json!({"spec": {"text": "3"}})).await?;
    has_text(&offer.map("a"), "3").await?;
    assert_eq!(offer.map("a").uid().await?, map);
    Ok(())
}

#[tokio::test]
async fn a_mistyped_rule_for_a_service_shows_before_it_is_applied() -> Result<()> {
    let cluster = provider().await?;
    let service = json!({"id": "service", "template": {
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "${schema.metadata.name}-db"},
        "spec": {"ports": [{"port": 5432}]},
    }});
    let mut offer = Offer::draft(&cluster, &[service]).await?;
    let api = offer.api();
    let terms = |name| json!({"services": [{"api": api, "name": name}]});
    let preview = async |offer: &Offer, command| {
        let run = cluster.kbind(["template", command, "-"])?;
        let output = run.stdin(offer.manifest.to_string()).output().await?;
        anyhow::Ok(output.stdout + &output.stderr)
    };
    offer.spec()["export"] = terms("{.metadata.name}-db");
    let is_accepted = |it: &Value| it["status"]["accepted"].is_string();
    offer
        .apply()
        .await?
        .eventually("accepted", is_accepted)
        .await?;
    let follower =
        kbind_e2e::samples::grant(&offer.name, "i#a", &offer.name, json!({"follow": true}));
    let follower = cluster.apply(&follower).await?;
    for (command, absent) in [("render", "names the Service"), ("plan", "new terms")] {
        let said = preview(&offer, command).await?;
        assert!(
            said.contains(&offer.name) && !said.contains(absent),
            "{said}"
        );
    }

    offer.spec()["export"] = terms("{.metadata.name}-pg");
    let said = preview(&offer, "render").await?;
    assert!(said.contains("names the Service"), "{said}");
    let said = preview(&offer, "plan").await?;
    assert!(
        said.contains("which 1 Grant will follow") && said.contains("-pg"),
        "{said}"
    );
    follower.delete().await
}
