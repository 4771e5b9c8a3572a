//! Mistakes of a Template's author, and values of a tenant.

use kbind_e2e::{Result, Value, condition, json, samples};

use crate::{API_VERSION, Offer, config_map, has_text, note, provider};

#[tokio::test]
async fn a_bad_edit_is_a_condition_and_instances_go_on_as_before() -> Result<()> {
    let mut offer = Offer::ready(&provider().await?, &[note()]).await?;
    let order = offer.order("a", json!({"text": "1"})).await?;
    order.ready().await?;
    let good = offer.manifest.clone();
    let mark = offer.cluster.audit_mark()?;
    let uses = |id, text: &str| config_map(id, id, &json!({"v": text}));
    let object = |api_version, kind| json!([{"id": "a", "template": {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}}]);
    let bad_rule =
        json!({"type": "object", "x-kubernetes-validations": [{"rule": "self.nope > 1"}]});
    let resources = "/backendConfig/resources";
    for (field, value, condition, expected) in [
        (
            resources,
            json!([uses("a", "${b.data.v}"), uses("b", "${a.data.v}")]),
            "BackendReady",
            "InvalidSpec: spec.backendConfig.resources[0]: the references form a cycle: a -> b -> a",
        ),
        (
            resources,
            json!([uses("a", "${nope.data.v}")]),
            "BackendReady",
            "InvalidSpec: spec.backendConfig.resources[0].template.data.v: there is no resource with the id nope",
        ),
        (
            resources,
            json!([uses("a", "${1 +}")]),
            "BackendReady",
            "resources[0].template.data.v: ${1 +}: it is not valid CEL",
        ),
        (
            resources,
            object("example.com/v1", "Gadget"),
            "BackendReady",
            "BackendError: spec.backendConfig.resources[0]: the provider's cluster does not serve Gadget",
        ),
        (
            resources,
            object("v1", "Pod"),
            "BackendReady",
            "[pods]} in templates.extraKinds",
        ),
        (
            resources,
            object("node.k8s.io/v1", "RuntimeClass"),
            "BackendReady",
            "is in no namespace",
        ),
        (
            "/backend",
            json!("terraform"),
            "BackendReady",
            "BackendNotFound: spec.backend",
        ),
        (
            "/schema/type",
            json!("list"),
            "SchemaValid",
            "InvalidSpec: spec.schema.type",
        ),
        (
            "/instanceCRD/kind",
            json!("Other"),
            "SchemaValid",
            "cannot be renamed",
        ),
    ] {
        offer.manifest = good.clone();
        if let Some(slot) = offer.spec().pointer_mut(field) {
            *slot = value;
        }
        let refusal = offer.refusal(condition).await?;
        assert!(refusal.contains(expected), "{refusal}");
    }
    offer.manifest = good.clone();
    offer.spec()["version"] = "2.0.0".into();
    offer.spec()["schema"] = bad_rule;
    offer.spec()["schema"]["properties"] = json!({"text": {"type": "string"}});
    let refusal = offer.refusal("SchemaValid").await?;
    assert!(
        refusal.contains("spec.schema.x-kubernetes-validations[0].rule"),
        "{refusal}"
    );
    assert_eq!(offer.writes(mark)?, [""; 0]);

    order.patch(json!({"spec": {"text": "2"}})).await?;
    has_text(&offer.map("a"), "2").await?;
    offer.manifest = good;
    offer.apply().await?.ready().await.map(drop)
}

#[tokio::test]
async fn no_instance_overwrites_what_is_not_its_own() -> Result<()> {
    let named = config_map(
        "note",
        "${schema.spec.name}",
        &json!({"text": "${schema.spec.text}"}),
    );
    let offer = Offer::ready(&provider().await?, &[named]).await?;
    let first = offer
        .order("first", json!({"name": "taken", "text": "first"}))
        .await?;
    first.ready().await?;
    let foreign = offer.foreign_map("foreign", "theirs").await?;
    let before = [offer.map("taken").get().await?, foreign.get().await?];

    let second = offer
        .order("second", json!({"name": "taken", "text": "second"}))
        .await?;
    let message = second.condition("Ready", "False", "OwnedByAnother").await?;
    assert!(
        message.contains(&format!("ConfigMap taken belongs to {} first", offer.kind)),
        "{message}"
    );
    let third = offer
        .order("third", json!({"name": "foreign", "text": "third"}))
        .await?;
    third
        .condition("Ready", "False", "ForeignObjectExists")
        .await?;
    assert_eq!(third.get().await?["status"]["phase"], "Failed");
    offer.stays_quiet().await?;
    second.delete().await?;
    second.gone().await?;
    assert_eq!(
        [offer.map("taken").get().await?, foreign.get().await?],
        before
    );

    foreign.delete().await?;
    third.ready().await?;
    has_text(&foreign, "third").await
}

#[tokio::test]
async fn a_bad_value_fails_its_own_instance_and_keeps_its_resources() -> Result<()> {
    let data = json!({"text": "${schema.spec.text}", "n": "${string(size(lists.range(schema.spec.?n.orValue(1))))}"});
    let mut resource = config_map("note", "${schema.spec.name}", &data);
    resource["template"]["metadata"]["namespace"] = "${schema.spec.?namespace}".into();
    let offer = Offer::ready(&provider().await?, &[resource]).await?;
    let elsewhere = offer.cluster.new_namespace("other").await?;
    let text = "${schema.metadata.uid} ${faros.baseDomain}";
    let order = offer.order("a", json!({"name": "a", "text": text})).await?;
    has_text(&offer.map("a"), text).await?;
    let before = offer.map("a").get().await?;

    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for (change, reason, expected) in [
        (
            json!({"namespace": elsewhere}),
            "BackendError",
            "metadata.namespace must be left out",
        ),
        (
            json!({"name": format!("../../{elsewhere}/configmaps/a")}),
            "BackendError",
            "metadata.name must be",
        ),
        (json!({"name": "Not Valid?"}), "Refused", "RFC 1123"),
        (json!({"text": 5}), "Refused", "expected string"),
        (
            json!({"n": 4_000_000_000_000_u64}),
            "BackendError",
            "data.n: stopped",
        ),
    ] {
        let mut spec = json!({"name": "a", "text": text});
        for (field, value) in change.as_object().into_iter().flatten() {
            spec[field] = value.clone();
        }
        offer.order("a", spec).await?;
        let has_failed = |order: &Value| {
            let ready = condition(order, "Ready");
            ready["observedGeneration"] == order["metadata"]["generation"]
                && ready["status"] == "False"
        };
        let failed = order.eventually("failed", has_failed).await?;
        let ready = condition(&failed, "Ready");
        assert!(
            ready["reason"] == reason && ready["message"].to_string().contains(expected),
            "{ready}"
        );
    }

    // Too deep for the tests' own JSON parser too, so kubectl writes and reads it.
    let metadata = json!({"name": "deep", "namespace": offer.namespace});
    let manifest = json!({"apiVersion": API_VERSION, "kind": offer.kind, "metadata": metadata, "spec": {"x": deep}});
    offer
        .cluster
        .kubectl(["create", "-f=-"])
        .stdin(manifest.to_string())
        .ok()
        .await?;
    let wait = [
        "wait",
        "-n",
        &offer.namespace,
        &offer.api(),
        "deep",
        "--for=condition=Valid=False",
        "--timeout=1m",
    ];
    offer.cluster.kubectl(wait).ok().await?;

    offer
        .order("b", json!({"name": "b", "text": "fine"}))
        .await?
        .ready()
        .await?;
    assert_eq!(offer.map("a").get().await?, before);
    assert_eq!(
        offer.cluster.list("configmaps", &elsewhere, "").await?,
        [Value::Null; 0]
    );
    Ok(())
}

#[tokio::test]
async fn a_template_takes_over_no_crd_and_no_export() -> Result<()> {
    let cluster = provider().await?;
    let first = Offer::ready(&cluster, &[note()]).await?;
    let crd = cluster.crd(&first.api());
    let before = crd.get().await?;
    let mut second = Offer::draft(&cluster, &[note()]).await?;
    let own = second.spec()["instanceCRD"].clone();
    second.spec()["instanceCRD"] = first.manifest["spec"]["instanceCRD"].clone();
    let refusal = second.refusal("SchemaValid").await?;
    assert!(
        refusal.contains(&format!("belongs to the Template {}", first.name)),
        "{refusal}"
    );

    second.spec()["instanceCRD"] = own.clone();
    second.spec()["instanceCRD"]["kind"] = first.kind.as_str().into();
    let refusal = second.refusal("SchemaValid").await?;
    assert!(refusal.contains("already in use"), "{refusal}");

    let export = samples::export(&second.name, "Theirs", &first.api(), json!({}));
    let export = cluster.apply(&export).await?;
    second.spec()["instanceCRD"] = own;
    let template = second.apply().await?;
    let is_told = |t: &Value| {
        condition(t, "Ready")["message"]
            .to_string()
            .contains("was not made from a Template")
    };
    template.eventually("the Export is taken", is_told).await?;
    template.delete().await?;
    template.gone().await?;
    assert_eq!(export.get().await?["spec"]["title"], "Theirs");
    assert_eq!(crd.get().await?, before);
    Ok(())
}

#[tokio::test]
async fn templates_nest_but_not_in_a_circle() -> Result<()> {
    let cluster = provider().await?;
    let child = |offer: &Offer| {
        json!({"id": "inner", "readyWhen": ["${inner.status.phase == 'Ready'}"], "template": {
            "apiVersion": API_VERSION, "kind": offer.kind, "metadata": {"name": "inner"}, "spec": {"text": "nested"},
        }})
    };
    let mut inner = Offer::ready(&cluster, &[note()]).await?;
    let outer = Offer::ready(&cluster, &[child(&inner)]).await?;
    let order = outer.order("a", json!({})).await?;
    order.ready().await?;
    assert_eq!(outer.map("inner").get().await?["data"]["text"], "nested");
    inner.spec()["backendConfig"]["resources"] = json!([child(&outer)]);
    let refusal = inner.refusal("BackendReady").await?;
    assert!(refusal.contains("would never end"), "{refusal}");
    order.delete().await?;
    order.gone().await?;
    assert!(outer.map("inner").try_get().await?.is_none());
    Ok(())
}

#[tokio::test]
async fn the_services_account_cannot_change_another_groups_crd() -> Result<()> {
    let cluster = provider().await?;
    let token = cluster.account_token("kbind", "kbind-templates").await?;
    let crd = cluster.with_token(&token).await?.crd("grants.iam.kbind.io");
    kbind_e2e::eventually("the admission policy", async || {
        let answer = crd.request("DELETE", "?dryRun=All", None).await?;
        kbind_e2e::ensure!(
            answer.body.to_string().contains("may write only"),
            "{}",
            answer.code
        );
        Ok(())
    })
    .await
}
