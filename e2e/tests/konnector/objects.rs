//! Content up, status and Events down.

use kbind_e2e::{
    AuditMark, Cluster, Object, Result, Value, condition, ensure, eventually, json, merged,
    samples::{open, version},
    servers,
};

use crate::pair::{Pair, QUIET, annotation, event, set_finalizers, shows};

#[tokio::test]
async fn each_change_costs_the_stated_writes_and_a_restart_none() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let writes = async |pair: &Pair, expected: usize| {
        pair.quiet().await?;
        let mut all = [
            pair.provider.requests_since(AuditMark::START)?,
            pair.consumer.requests_since(AuditMark::START)?,
        ]
        .concat();
        all.retain(|request| {
            request.is_write() && request.group == pair.group && pair.concerns(request)
        });
        ensure!(all.len() == expected, "expected {expected}: {all:#?}");
        Ok(())
    };
    let (widget, copy) = pair.synced("w", json!({"size": 1})).await?;
    writes(&pair, 2).await?;
    pair.synced("w", json!({"size": 2})).await?;
    copy.set_status(json!({"phase": "Up"})).await?;
    widget
        .eventually("the status", |w| w["status"] == json!({"phase": "Up"}))
        .await?;
    shows(&pair.binding(), "syncedCount", json!(1)).await?;
    writes(&pair, 4).await?;

    let marks = (pair.provider.audit_mark()?, pair.consumer.audit_mark()?);
    pair.konnector.restart().await?;
    eventually("the count", async || {
        let line = format!("kbind_objects{{api=\"{}\",state=\"synced\"}} 1", pair.api());
        ensure!(pair.konnector.metrics().await?.contains(&line));
        Ok(())
    })
    .await?;
    writes(&pair, 4).await?;
    let mut since = [
        pair.provider.requests_since(marks.0)?,
        pair.consumer.requests_since(marks.1)?,
    ]
    .concat();
    // Other tests' exports come and go in the Connection's status.
    since.retain(|r| {
        r.is_write()
            && (pair.concerns(r) || r.name == pair.name)
            && r.resource != "connections/status"
    });
    ensure!(since.is_empty(), "{since:#?}");

    widget.delete().await?;
    tokio::try_join!(widget.gone(), copy.gone())?;
    writes(&pair, 6).await
}

#[tokio::test]
async fn what_is_removed_at_its_source_vanishes_and_the_providers_own_fields_stay() -> Result<()> {
    let pair = Pair::new().await?;
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    pair.offer(
        json!({"versions": [version("v1", &merged(open(), json!({"properties": {"map": map}})))]}),
    )
    .await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let (widget, copy) = pair
        .synced("w", json!({"a": 1, "b": 2, "map": {"k": "v"}}))
        .await?;
    widget.label("team", "a").await?;
    copy.patch(json!({"spec": {"theirs": true}})).await?;
    copy.set_status(json!({"x": 1, "y": 2})).await?;
    widget
        .eventually("the status", |w| w["status"]["y"] == 2)
        .await?;
    copy.eventually("the label", |c| c["metadata"]["labels"]["team"] == "a")
        .await?;

    widget
        .patch(json!({"metadata": {"labels": null}, "spec": {"b": null, "map": {"k": null}}}))
        .await?;
    copy.set_status(json!({"x": 1})).await?;
    let spec = json!({"a": 1, "map": {}, "theirs": true});
    copy.eventually("the removals", |c| {
        c["spec"] == spec && c["metadata"]["labels"]["team"].is_null()
    })
    .await?;
    widget
        .eventually("less status", |w| w["status"] == json!({"x": 1}))
        .await?;

    copy.patch(json!({"spec": {"a": 9}})).await?;
    copy.eventually("the repair", |c| c["spec"] == spec).await?;
    pair.quiet().await
}

#[tokio::test]
async fn kubectl_wait_and_describe_behave_as_if_the_operator_ran_here() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"size": 1})).await?;
    // The two generations part ways.
    for n in 0..3 {
        copy.patch(json!({"spec": {"theirs": n}})).await?;
    }
    let observe = async || {
        let generation = copy.get().await?["metadata"]["generation"].clone();
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        copy.set_status(json!({"observedGeneration": generation, "conditions": [ready]}))
            .await
    };
    let api = pair.api();
    let wait = |timeout| {
        pair.consumer.kubectl([
            "wait",
            "-n",
            &pair.name,
            &api,
            "w",
            "--for=condition=Ready",
            timeout,
        ])
    };
    observe().await?;
    wait("--timeout=60s").ok().await?;
    assert_eq!(widget.get().await?["status"]["observedGeneration"], 1);

    widget.patch(json!({"spec": {"size": 2}})).await?;
    copy.eventually("the edit", |c| c["spec"]["size"] == 2)
        .await?;
    wait("--timeout=1s").fails().await?;
    observe().await?;
    wait("--timeout=60s").ok().await?;
    assert_eq!(widget.get().await?["status"]["observedGeneration"], 2);

    let about = json!({"apiVersion": format!("{}/v1", pair.group), "kind": "Widget", "namespace": pair.name, "name": "w", "uid": copy.uid().await?});
    let told = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "w.1", "namespace": pair.name}, "involvedObject": about,
        "type": "Warning", "reason": "DiskLow", "message": "3% left", "source": {"component": "widget-operator"},
    });
    pair.provider.create(&told).await?;
    event(&pair.consumer, &widget, "DiskLow").await?;
    let described = pair
        .consumer
        .kubectl(["describe", "-n", &pair.name, &api, "w"])
        .ok()
        .await?;
    ensure!(
        described
            .lines()
            .any(|line| line.contains("widget-operator") && line.contains("3% left")),
        "{described}"
    );
    Ok(())
}

#[tokio::test]
async fn a_cluster_scoped_api_with_no_spec_and_no_status_subresource_syncs() -> Result<()> {
    let pair = Pair::new().await?;
    let schema =
        json!({"type": "object", "properties": {"driver": {"type": "string"}, "status": open()}});
    let plain = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    pair.offer(json!({"scope": "Cluster", "versions": [plain]}))
        .await?;
    pair.connect(json!({})).await?;
    let narrow = pair.bind_in(&pair.name, "narrow", json!({})).await?;
    narrow
        .condition("Ready", "False", "ClusterScopedAPI")
        .await?;
    pair.bind(json!({})).await?.ready().await?;

    let widget = pair
        .consumer
        .create(&merged(
            pair.widget("w", Value::Null),
            json!({"metadata": {"namespace": null}, "driver": "a"}),
        ))
        .await?;
    let copy = pair.provider.object(&pair.api(), "", "w");
    copy.eventually("the field", |c| c["driver"] == "a").await?;
    copy.set_status(json!({"observedGeneration": 7})).await?;
    widget
        .eventually("the status, as it is", |w| {
            w["status"]["observedGeneration"] == 7
        })
        .await?;
    pair.quiet().await?;
    widget.delete().await?;
    tokio::try_join!(widget.gone(), copy.gone()).map(drop)
}

#[tokio::test]
async fn a_huge_crd_a_huge_object_a_big_integer_and_odd_text_sync_exactly() -> Result<()> {
    let pair = Pair::new().await?;
    let fields: Value = (0..900)
        .map(|n| {
            (
                format!("f{n}"),
                json!({"type": "string", "description": "d".repeat(1000)}),
            )
        })
        .collect();
    let crd = pair
        .offer(json!({"versions": [version("v1", &merged(open(), json!({"properties": fields})))]}))
        .await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?.ready().await?;
    let text = "yes\u{85}\u{2028}\u{7f}\u{feff}\0\t\"\\ 😀 <&> #: ~";
    let spec = |n: i64| json!({"blob": "x".repeat(500_000), "big": 9_007_199_254_740_993 + n, "text": text, "words": ["no", "1e3", "null", "0o7"], "ratios": [0.1, 1e-7, 1.5e300], "<<": {"a/b": 1}});
    let widget = pair.consumer.create(&pair.widget("w", spec(0))).await?;
    pair.copy("w")
        .eventually("the spec", |c| c["spec"] == spec(0))
        .await?;
    widget.patch(json!({"spec": spec(2)})).await?;
    pair.copy("w")
        .eventually("the edit", |c| c["spec"] == spec(2))
        .await?;
    pair.copy("w")
        .set_status(json!({"big": i64::MAX, "text": text}))
        .await?;
    widget
        .eventually("the status", |w| {
            w["status"] == json!({"big": i64::MAX, "text": text})
        })
        .await?;
    pair.quiet().await?;
    // Other tests need not list it.
    crd.delete().await
}

#[tokio::test]
async fn a_provider_webhook_that_adds_and_rewrites_fields_starts_no_fight() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let patch = json!([{"op": "add", "path": "/spec/added", "value": 1}, {"op": "add", "path": "/spec/tier", "value": "GOLD"}]);
    let hook = json!({
        "name": format!("mutate.{}", pair.group), "clientConfig": servers::webhook(&patch).await?,
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "rules": [{"apiGroups": [pair.group], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["CREATE", "UPDATE"]}],
    });
    let kind = "MutatingWebhookConfiguration";
    pair.provider.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": pair.name}, "webhooks": [hook]})).await?;
    eventually("the webhook to be called", async || {
        let probe = dry_run(&pair, &pair.provider).await?;
        ensure!(probe["spec"]["added"] == 1, "{probe}");
        Ok(())
    })
    .await?;

    let widget = pair
        .consumer
        .apply(&pair.widget("w", json!({"tier": "gold", "size": 1})))
        .await?;
    pair.copy("w").exists().await?;
    widget.patch(json!({"spec": {"size": 2}})).await?;
    pair.copy("w")
        .eventually("both", |c| {
            c["spec"] == json!({"tier": "GOLD", "size": 2, "added": 1})
        })
        .await?;
    pair.quiet().await?;
    let mark = pair.provider.audit_mark()?;
    pair.konnector.restart().await?;
    pair.synced("later", json!({"tier": "GOLD", "added": 1}))
        .await?;
    pair.quiet().await?;
    ensure!(
        !pair
            .provider
            .requests_since(mark)?
            .iter()
            .any(|r| r.is_write() && pair.concerns(r) && r.name == "w")
    );
    Ok(())
}

async fn dry_run(pair: &Pair, cluster: &Cluster) -> Result<Value> {
    let path = format!(
        "/apis/{}/v1/namespaces/{}/widgets?dryRun=All",
        pair.group, pair.name
    );
    cluster
        .request(
            "POST",
            &path,
            Some(&pair.widget("probe", json!({"extra": 1}))),
        )
        .await?
        .ok()
}

#[tokio::test]
async fn a_fight_with_a_provider_side_editor_backs_off() -> Result<()> {
    let pair = Pair::bound().await?;
    let (_, copy) = pair.synced("w", json!({"size": 1})).await?;
    let began = std::time::Instant::now();
    for _ in 0..5 {
        copy.patch(json!({"spec": {"size": 9}})).await?;
        copy.eventually("the repair", |c| c["spec"]["size"] == 1)
            .await?;
    }
    // Three are made at once. The next two wait at least 1.5 s and 3 s.
    ensure!(began.elapsed() > 3 * QUIET, "{:?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_refusal_shows_on_the_object_while_status_still_comes_down_and_clears_by_itself()
-> Result<()> {
    let pair = Pair::new()
        .await?
        .ready(json!({"schema": {"updatePolicy": "Once"}}), json!({}))
        .await?;
    let (widget, copy) = pair.synced("w", json!({"size": 1})).await?;
    let strict =
        json!({"type": "object", "properties": {"size": {"type": "integer", "maximum": 5}}});
    pair.offer(json!({"versions": [version("v1", &strict)]}))
        .await?;
    eventually("the new schema", async || {
        ensure!(dry_run(&pair, &pair.provider).await?["spec"] == json!({}));
        Ok(())
    })
    .await?;

    widget.patch(json!({"spec": {"size": 6}})).await?;
    ensure!(
        widget
            .condition("KbindSynced", "False", "Refused")
            .await?
            .contains("spec.size")
    );
    assert_eq!(
        event(&pair.consumer, &widget, "Refused").await?["type"],
        "Warning"
    );
    copy.set_status(json!({"phase": "Up"})).await?;
    widget
        .eventually("both", |w| {
            w["status"]["phase"] == "Up" && !condition(w, "KbindSynced").is_null()
        })
        .await?;
    let unknown = pair
        .consumer
        .apply(&pair.widget("unknown", json!({"colour": "red"})))
        .await?;
    ensure!(
        unknown
            .condition("KbindSynced", "False", "Refused")
            .await?
            .contains("colour")
    );
    shows(&pair.binding(), "failedCount", json!(2)).await?;
    pair.binding()
        .condition("Synced", "False", "Refused")
        .await?;

    pair.offer(json!({})).await?;
    widget
        .eventually("no condition of ours", |w| {
            w["status"] == json!({"phase": "Up"})
        })
        .await?;
    assert_eq!(copy.get().await?["spec"]["size"], 6);
    shows(&pair.binding(), "syncedCount", json!(2)).await?;
    pair.binding()
        .condition("Synced", "True", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_missing_right_is_named_by_verb_and_resource() -> Result<()> {
    let pair = Pair::new().await?;
    pair.set_rule(0, "verbs", json!(["get", "list", "watch"]))
        .await?;
    let pair = pair.ready(json!({}), json!({})).await?;
    pair.consumer.apply(&pair.widget("w", json!({}))).await?;
    let message = pair
        .binding()
        .condition("PermissionDenied", "True", "Forbidden")
        .await?;
    ensure!(
        message.contains(r#"cannot patch resource "widgets""#),
        "{message}"
    );
    pair.set_rule(0, "verbs", json!(["*"])).await?;
    pair.copy("w").exists().await?;
    pair.binding()
        .condition("PermissionDenied", "False", "AsExpected")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_recreated_object_gets_its_own_copy_which_returns_when_deleted() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    widget.delete().await?;
    eventually("the name to be free", async || {
        pair.consumer
            .create(&pair.widget("w", json!({"n": 2})))
            .await
    })
    .await?;
    let uid = widget.uid().await?;
    let belongs = |c: &Value| *annotation(c, "consumer-object-uid") == uid && c["spec"]["n"] == 2;
    let first = copy.eventually("the new object's", belongs).await?;

    set_finalizers(&copy, &["example.com/operator"]).await?;
    copy.delete().await?;
    widget
        .condition("KbindSynced", "False", "CopyDeleted")
        .await?;
    pair.quiet().await?;
    set_finalizers(&copy, &[]).await?;
    copy.eventually("a new copy", |c| {
        belongs(c) && c["metadata"]["uid"] != first["metadata"]["uid"]
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn owners_and_gitops_marks_stay_behind() -> Result<()> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let rules =
        json!([{"resource": "secrets", "direction": "FromConsumer", "selector": {"names": ["w"]}}]);
    pair.bind_in(&pair.name, "b", json!({"relatedResources": rules}))
        .await?
        .ready()
        .await?;
    let owner = pair.consumer.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "owner", "namespace": pair.name}})).await?;
    let metadata = json!({"metadata": {
        "name": "w", "namespace": pair.name, "finalizers": ["example.com/mine"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner.uid().await?}],
        "labels": {"team": "a", "app.kubernetes.io/managed-by": "Helm", "kustomize.toolkit.fluxcd.io/name": "apps"},
        "annotations": {
            "note": "b", "argocd.argoproj.io/tracking-id": "x", "meta.helm.sh/release-name": "x",
            "kubectl.kubernetes.io/last-applied-configuration": "{}",
        },
    }});
    pair.consumer
        .create(&merged(pair.widget("w", json!({})), metadata.clone()))
        .await?;
    pair.consumer
        .create(&merged(
            json!({"apiVersion": "v1", "kind": "Secret"}),
            metadata,
        ))
        .await?;
    let check = async |copy: Object| {
        let seen = copy.exists().await?;
        let metadata = &seen["metadata"];
        assert_eq!(
            metadata["labels"],
            json!({"team": "a", "core.kbind.io/managed": "true"})
        );
        let keys = metadata["annotations"]
            .as_object()
            .into_iter()
            .flat_map(|map| map.keys());
        assert_eq!(
            keys.filter(|key| !key.starts_with("core.kbind.io/"))
                .collect::<Vec<_>>(),
            ["note"]
        );
        ensure!(metadata["ownerReferences"].is_null() && metadata["finalizers"].is_null());
        copy.stays_quiet(QUIET).await
    };
    tokio::try_join!(
        check(pair.copy("w")),
        check(pair.provider.object("secrets", &pair.name, "w"))
    )
    .map(drop)
}
