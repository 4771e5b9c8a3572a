//! An instance works, or says that it does not.

use std::time::{Duration, Instant};

use kbind_e2e::{Result, Value, condition, json, samples};

use crate::{API_VERSION, Offer, config_map, has_text, note, provider};

#[tokio::test]
async fn a_new_api_version_with_one_more_field_breaks_no_write() -> Result<()> {
    let cluster = provider().await?;
    let text = json!({"text": "${schema.spec.text}${schema.spec.?more.orValue('')}"});
    let mut offer = Offer::draft(
        &cluster,
        &[config_map("note", "${schema.metadata.name}", &json!({}))],
    )
    .await?;
    offer.namespace = "kbind-instances".into();
    offer.spec()["schema"] = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    offer.apply().await?.ready().await?;
    let name = offer.name.clone();
    let instance = async |values| {
        let spec = json!({"template": name, "values": values});
        let manifest = json!({"apiVersion": API_VERSION, "kind": "Instance", "metadata": {"name": name}, "spec": spec});
        cluster.apply(&manifest).await?.ready().await
    };
    instance(json!({"text": "a"})).await?;
    let direct = format!("{name}-direct");
    offer
        .order(&direct, json!({"text": "a"}))
        .await?
        .ready()
        .await?;

    offer.spec()["instanceCRD"]["version"] = "v2".into();
    offer.spec()["schema"]["properties"]["more"] = json!({"type": "string", "default": "?"});
    offer.spec()["backendConfig"]["resources"][0]["template"]["data"] = text;
    offer.apply().await?.ready().await?;
    has_text(&offer.map(&name), "a?").await?;
    for (values, expected) in [
        (json!({"text": "b", "more": "!"}), "b!"),
        (json!({"text": "c"}), "c?"),
    ] {
        instance(values.clone()).await?;
        has_text(&offer.map(&name), expected).await?;
        let metadata = json!({"name": direct, "namespace": offer.namespace});
        let order = json!({"apiVersion": "infrastructure.faros.sh/v2", "kind": offer.kind, "metadata": metadata, "spec": values});
        cluster.apply(&order).await?.ready().await?;
        has_text(&offer.map(&direct), expected).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_child_whose_api_gains_a_version_is_still_applied() -> Result<()> {
    let cluster = provider().await?;
    let version = |name: &str, fields: Value| {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        json!({"name": name, "served": true, "storage": name == "v2", "schema": {"openAPIV3Schema": schema}})
    };
    let text = json!({"type": "string"});
    let versions = [
        version("v1", json!({"a": text, "b": text})),
        version("v2", json!({"a": text, "b": text, "more": text})),
    ];
    let crd = samples::crd(
        "infrastructure.faros.sh",
        "Mover",
        json!({"versions": versions}),
    );
    cluster.apply(&crd).await?;
    let child = |version: &str, spec: Value| {
        let api_version = format!("infrastructure.faros.sh/{version}");
        json!([{"id": "child", "template": {"apiVersion": api_version, "kind": "Mover", "metadata": {"name": "child"}, "spec": spec}}])
    };
    let mut offer = Offer::draft(&cluster, &[]).await?;
    offer.spec()["backendConfig"]["resources"] = child("v1", json!({"a": "1"}));
    offer.apply().await?.ready().await?;
    offer.order("a", json!({})).await?.ready().await?;
    let mover = |version| {
        cluster.object(
            &format!("movers.infrastructure.faros.sh/{version}"),
            &offer.namespace,
            "child",
        )
    };
    mover("v1").patch(json!({"spec": {"b": "theirs"}})).await?;
    let mover = mover("v2");
    for more in ["x", "y"] {
        offer.spec()["backendConfig"]["resources"] = child("v2", json!({"a": "1", "more": more}));
        offer.apply().await?;
        mover
            .eventually(more, |mover| mover["spec"]["more"] == more)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn kstatus_takes_nothing_for_current_before_it_has_been_seen() -> Result<()> {
    let cluster = provider().await?;
    let mut offer = Offer::ready(&cluster, &[note()]).await?;
    let instance = json!({"template": offer.name});
    for (resource, namespace, kind, spec) in [
        (
            offer.api(),
            offer.namespace.as_str(),
            offer.kind.as_str(),
            &json!({}),
        ),
        (
            "instances.infrastructure.faros.sh".to_owned(),
            "",
            "Instance",
            &instance,
        ),
        (
            "templates.infrastructure.faros.sh".to_owned(),
            "",
            "Template",
            &offer.manifest["spec"],
        ),
    ] {
        let path = cluster
            .path(&resource, namespace)
            .await?
            .unwrap_or_default();
        let object = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "unseen"}, "spec": spec});
        let answer = cluster
            .request("POST", &format!("{path}?dryRun=All"), Some(&object))
            .await?;
        assert_eq!(answer.ok()?["status"]["observedGeneration"], -1, "{kind}");
    }
    offer.spec()["backend"] = "other".into();
    offer
        .apply()
        .await?
        .condition("Stalled", "True", "BackendNotFound")
        .await?;
    offer.spec()["backend"] = "kro".into();
    let template = offer.apply().await?.ready().await?;
    assert!(condition(&template, "Stalled").is_null());
    assert_eq!(
        template["status"]["observedGeneration"],
        template["metadata"]["generation"]
    );
    Ok(())
}

#[tokio::test]
async fn a_quota_that_is_not_counted_yet_is_waited_for() -> Result<()> {
    let offer = Offer::ready(&provider().await?, &[note()]).await?;
    let metadata = json!({"name": "quota", "namespace": offer.namespace});
    let hard = json!({"count/configmaps": "0"});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}});
    let quota = offer.cluster.apply(&quota).await?;
    quota
        .eventually("counted", |q| q["status"]["used"].is_object())
        .await?;
    // The quota controller looks again only when the spec changes.
    quota.set_status(json!({"hard": hard})).await?;
    let order = offer.order("a", json!({"text": "1"})).await?;
    let is_told = |o: &Value| {
        o["status"]["message"]
            .to_string()
            .contains("status unknown for quota")
    };
    assert_eq!(
        order.eventually("the quota", is_told).await?["status"]["phase"],
        "Pending"
    );
    quota
        .set_status(json!({"hard": hard, "used": hard}))
        .await?;
    order
        .condition("Ready", "False", "QuotaExceeded")
        .await
        .map(drop)
}

#[tokio::test]
async fn every_character_arrives_as_it_was_written() -> Result<()> {
    let offer = Offer::ready(&provider().await?, &[note()]).await?;
    let order = offer.order("a", json!({"text": "plain"})).await?;
    let odd = ('\0'..='\u{a0}').chain([
        '\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}', '😀',
    ]);
    for text in [
        "a \u{85} b".to_owned(),
        odd.flat_map(|c| [c, ' ']).collect(),
    ] {
        order.patch(json!({"spec": {"text": text}})).await?;
        order.ready().await?;
        assert_eq!(offer.map("a").get().await?["data"]["text"], text);
    }
    Ok(())
}

#[tokio::test]
async fn the_defaults_of_a_group_that_is_left_out_apply() -> Result<()> {
    let text = "${schema.spec.disk.class.name}/${string(has(schema.spec.backup))}";
    let mut offer = Offer::draft(
        &provider().await?,
        &[config_map("note", "a", &json!({"text": text}))],
    )
    .await?;
    let group = |name: &str, inner: Value| json!({"type": "object", "properties": {name: inner}});
    let class = group("name", json!({"type": "string", "default": "fast"}));
    offer.spec()["schema"] = json!({"type": "object", "properties": {"disk": group("class", class.clone()), "backup": class}});
    offer.apply().await?.ready().await?;
    offer.order("a", json!({})).await?;
    has_text(&offer.map("a"), "fast/false").await
}

#[tokio::test]
async fn a_fight_slows_down_and_is_reported_until_it_ends() -> Result<()> {
    let offer = Offer::ready(&provider().await?, &[note()]).await?;
    let edited = offer.order("edited", json!({"text": "ours"})).await?;
    let deleted = offer.order("deleted", json!({"text": "ours"})).await?;
    tokio::try_join!(edited.ready(), deleted.ready())?;
    let (mark, began) = (offer.cluster.audit_mark()?, Instant::now());
    let is_contested = |order: Value| condition(&order, "Ready")["reason"] == "Contested";
    while !(is_contested(edited.get().await?) && is_contested(deleted.get().await?)) {
        assert!(began.elapsed() < Duration::from_secs(20), "nobody is told");
        offer
            .map("edited")
            .patch(json!({"data": {"text": "theirs"}}))
            .await?;
        offer.map("deleted").request("DELETE", "", None).await?;
    }
    let writes = offer.writes(mark)?;
    assert!(
        writes
            .iter()
            .filter(|write| write.contains("configmaps"))
            .count()
            <= 12,
        "{writes:?}"
    );
    for order in [edited, deleted] {
        order.ready().await?;
        assert_eq!(offer.map(order.name()).get().await?["data"]["text"], "ours");
    }
    Ok(())
}
