//! How CRDs come, change and go.

use kbind_e2e::{
    Object, Result, Value, ensure, json, merged,
    samples::{open, version},
};

use crate::pair::{Pair, QUIET, annotation, is_held, shows};

fn fields(names: &[&str]) -> Value {
    let properties: Value = names
        .iter()
        .map(|name| (*name, json!({"type": "string"})))
        .collect();
    json!({"type": "object", "properties": properties})
}

fn with_fields(names: &[&str]) -> Value {
    json!({"versions": [version("v1", &fields(names))]})
}

fn has_fields(names: &[&str]) -> impl Fn(&Value) -> bool {
    let spec = fields(names);
    move |crd| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] == spec
}

/// Waits until the versions are these, each as `[name, served, storage]`.
async fn has_versions(crd: &Object, expected: Value) -> Result<Value> {
    let brief = |version: &Value| json!([version["name"], version["served"], version["storage"]]);
    crd.eventually(&expected.to_string(), |crd| {
        crd["spec"]["versions"]
            .as_array()
            .into_iter()
            .flatten()
            .map(brief)
            .collect::<Value>()
            == expected
    })
    .await
}

async fn bound_with(spec: Value, schema: Value) -> Result<(Pair, Object)> {
    let pair = Pair::new().await?;
    pair.offer(spec).await?;
    pair.connect(json!({"schema": schema})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let crd = pair.consumer.crd(&pair.api());
    Ok((pair, crd))
}

#[tokio::test]
async fn each_update_policy_follows_what_it_should() -> Result<()> {
    let (pair, crd) = bound_with(with_fields(&["a"]), json!({"updatePolicy": "Once"})).await?;
    pair.offer(with_fields(&["a", "b"])).await?;
    crd.stays(QUIET, "pinned", has_fields(&["a"])).await?;
    pair.connect(json!({"schema": {"updatePolicy": "Compatible"}}))
        .await?;
    crd.eventually("the harmless change", has_fields(&["a", "b"]))
        .await?;

    pair.offer(with_fields(&["a"])).await?;
    let message = pair
        .connection()
        .condition("SchemaInSync", "False", "SchemaHeld")
        .await?;
    let hash =
        shows(&pair.binding(), "reason", json!("SchemaHeld")).await?["heldSchema"]["hash"].clone();
    ensure!(
        message.contains(".spec.b") && message.contains(hash.as_str().unwrap_or("?")),
        "{message}"
    );
    pair.synced("w", json!({"a": "still syncs"})).await?;
    ensure!(has_fields(&["a", "b"])(&crd.get().await?));
    pair.bind(json!({"acceptedSchemas": [hash]})).await?;
    assert_eq!(
        *annotation(
            &crd.eventually("the accepted change", has_fields(&["a"]))
                .await?,
            "schema-hash"
        ),
        hash
    );
    shows(&pair.binding(), "crdHash", hash).await?;
    pair.connection()
        .condition("SchemaInSync", "True", "AsExpected")
        .await?;

    pair.connect(json!({"schema": {"updatePolicy": "Always"}}))
        .await?;
    pair.offer(with_fields(&["c"])).await?;
    crd.eventually("the breaking change", has_fields(&["c"]))
        .await
        .map(drop)
}

#[tokio::test]
async fn the_storage_version_moves_with_the_providers_and_a_stored_one_is_never_dropped()
-> Result<()> {
    let (pair, crd) = bound_with(json!({}), json!({})).await?;
    let (_, copy) = pair.synced("w", json!({"n": 1})).await?;
    let uid = copy.uid().await?;
    let old = merged(version("v1", &open()), json!({"storage": false}));
    let theirs = pair
        .offer(json!({"versions": [old, version("v2", &open())]}))
        .await?;
    has_versions(&crd, json!([["v1", true, false], ["v2", true, true]])).await?;
    pair.synced("w", json!({"n": 2})).await?;

    theirs
        .request(
            "PATCH",
            "/status",
            Some(&json!({"status": {"storedVersions": ["v2"]}})),
        )
        .await?
        .ok()?;
    pair.offer(json!({"versions": [version("v2", &open())]}))
        .await?;
    has_versions(&crd, json!([["v2", true, true], ["v1", false, false]])).await?;
    let api = format!("{}/v2", pair.api());
    pair.consumer
        .object(&api, &pair.name, "w")
        .patch(json!({"spec": {"n": null, "m": 3}}))
        .await?;
    let copy = pair.provider.object(&api, &pair.name, "w");
    copy.eventually("the edit", |c| c["spec"] == json!({"m": 3}))
        .await?;
    pair.survives(&copy, &uid).await?;
    pair.quiet().await
}

#[tokio::test]
async fn a_webhook_crd_comes_in_one_version_and_is_not_moved_under_its_objects() -> Result<()> {
    let hook = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "none", "name": "none"}}}});
    let spec = |v1: Value, v2: Value| json!({"conversion": hook, "versions": [merged(version("v1", &fields(&["a"])), v1), merged(version("v2", &fields(&["b"])), v2)]});
    let (pair, crd) = bound_with(spec(json!({}), json!({"storage": false})), json!({})).await?;
    assert_eq!(
        has_versions(&crd, json!([["v1", true, true]])).await?["spec"]["conversion"],
        json!({"strategy": "None"})
    );
    let (widget, _) = pair.synced("w", json!({"a": "data"})).await?;

    pair.offer(spec(json!({"storage": false}), json!({})))
        .await?;
    crd.stays_quiet(QUIET).await?;
    pair.offer(spec(json!({"storage": false, "served": false}), json!({})))
        .await?;
    ensure!(
        pair.binding()
            .condition("Ready", "False", "SchemaHeld")
            .await?
            .contains(".spec.a")
    );
    assert_eq!(widget.get().await?["spec"], json!({"a": "data"}));
    pair.provider
        .crd(&pair.api())
        .label("core.kbind.io/exported", "false")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_local_operators_crd_is_refused_until_pull_policy_none_and_outlives_the_binding()
-> Result<()> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({"schema": {"pullPolicy": "None"}}))
        .await?;
    ensure!(
        pair.bind(json!({}))
            .await?
            .condition("Ready", "False", "Pending")
            .await
            .is_ok()
    );
    pair.connection().ready().await?;
    let crd = pair.consumer.crd(&pair.api());
    crd.stays_absent(QUIET).await?;
    pair.binding().delete().await?;
    pair.binding().gone().await?;

    pair.consumer
        .apply(&pair.crd_manifest(with_fields(&["a"])))
        .await?;
    let (before, widget) = (
        crd.get().await?,
        pair.consumer
            .create(&pair.widget("w", json!({"a": "local"})))
            .await?,
    );
    pair.connect(json!({})).await?.ready().await?;
    pair.bind(json!({}))
        .await?
        .condition("Ready", "False", "CRDExists")
        .await?;
    pair.copy("w").stays_absent(QUIET).await?;
    ensure!(!is_held(&widget.get().await?));

    pair.connect(json!({"schema": {"pullPolicy": "None"}}))
        .await?;
    pair.copy("w").exists().await?;
    pair.binding().delete().await?;
    pair.binding().gone().await?;
    ensure!(pair.copy("w").try_get().await?.is_none());
    widget
        .stays(QUIET, "there, and free", |w| !is_held(w))
        .await?;
    assert_eq!(crd.get().await?, before);
    Ok(())
}

#[tokio::test]
async fn auto_means_openapi_where_crds_cannot_be_listed_and_stays_so() -> Result<()> {
    let mut pair = Pair::new().await?;
    pair.set_rule(3, "verbs", json!(["get"])).await?;
    let rules = json!([{"rule": "self.a != 'bad'", "message": "not that"}]);
    let spec = merged(
        fields(&["a"]),
        json!({"x-kubernetes-validations": rules, "properties": {"a": {"default": "d"}}}),
    );
    let beta = merged(version("v1beta1", &spec), json!({"storage": false}));
    pair.offer(json!({"versions": [beta, version("v1", &spec)]}))
        .await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let crd = pair.consumer.crd(&pair.api());
    let installed =
        has_versions(&crd, json!([["v1", true, true], ["v1beta1", true, false]])).await?;
    assert_eq!(
        installed["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
        spec
    );

    pair.set_rule(3, "verbs", json!(["*"])).await?;
    pair.konnector.restart().await?;
    pair.synced("w", json!({"a": "good"})).await?;
    pair.quiet().await?;
    assert_eq!(crd.get().await?, installed);
    assert_eq!(
        pair.connection().get().await?["status"]["activeSchemaSource"],
        "OpenAPI"
    );
    let beta = merged(version("v1beta1", &open()), json!({"storage": false}));
    pair.offer(json!({"versions": [beta, version("v1", &fields(&["a", "b"]))]}))
        .await?;
    crd.eventually("the polled change", has_fields(&["a", "b"]))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_crd_whose_kind_is_taken_here_says_so_and_can_be_unbound() -> Result<()> {
    let pair = Pair::new().await?;
    pair.consumer
        .apply(&pair.crd_manifest(json!({"names": {"plural": "things"}})))
        .await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    ensure!(
        pair.bind(json!({}))
            .await?
            .condition("Ready", "False", "SchemaRefused")
            .await?
            .contains("already in use")
    );
    pair.binding().delete().await?;
    pair.binding().gone().await?;
    pair.consumer.crd(&pair.api()).gone().await
}
