//! Export readiness and schema history.

use kbind_e2e::{Environment, Result, json};

use crate::{Api, provider, refusal, related};

#[tokio::test]
async fn an_export_is_ready_exactly_while_its_apis_are_labelled() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let export = api.offer(json!({})).await?;
    assert_eq!(export.ready().await?["status"]["isolation"], "Tenant");
    provider
        .crd(&api.name)
        .patch(json!({"metadata": {"labels": null}}))
        .await?;
    let message = export.condition("Ready", "False", "APINotExported").await?;
    assert!(
        message.contains(&api.name) && message.contains("core.kbind.io/exported=true"),
        "{message}"
    );
    provider
        .crd(&api.name)
        .label("core.kbind.io/exported", "true")
        .await?;
    export.ready().await.map(drop)
}

#[tokio::test]
async fn an_export_that_cannot_be_honoured_says_why() -> Result<()> {
    let provider = provider().await?;
    let (api, global) = tokio::try_join!(
        Api::install(&provider),
        Api::with_scope(&provider, "Cluster")
    )?;
    let selecting = |selector| json!({"relatedResources": [{"resource": "configmaps", "direction": "FromConsumer", "selector": selector}]});
    let reference =
        |name: &str| selecting(json!({"references": [{"api": api.name, "name": name}]}));
    let bad_labels = selecting(
        json!({"labelSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}),
    );
    for (spec, reason, cause) in [
        (
            json!({"apis": [{"name": global.name}]}),
            "IsolationUnsupported",
            "cluster-scoped",
        ),
        (
            json!({"apis": [{"name": "grants.iam.kbind.io"}]}),
            "InvalidSpec",
            "part of kbind",
        ),
        (
            json!({"isolation": "Shared", "defaults": related(&[("secrets", "FromProvider")])}),
            "SecretsRefused",
            "--allow-cluster-wide-secrets",
        ),
        (
            json!({"isolation": "Shared", "defaults": reference("{.spec.a}")}),
            "IsolationUnsupported",
            "references need",
        ),
        (
            json!({"isolation": "Shared", "limits": {"namespaces": 1}}),
            "IsolationUnsupported",
            "limits, endpoints",
        ),
        (
            json!({"defaults": reference("{.spec.a")}),
            "InvalidSpec",
            "missing '}'",
        ),
        (
            json!({"defaults": reference("{..a}")}),
            "InvalidSpec",
            "may read status",
        ),
        (
            json!({"defaults": bad_labels}),
            "InvalidSpec",
            "relatedResources",
        ),
        (
            json!({"endpoints": [{"api": "other.example.com", "service": "a"}]}),
            "InvalidSpec",
            "not one of spec.apis",
        ),
    ] {
        let judged = api.offer(spec).await?;
        let judged = judged
            .eventually("judged", |export| {
                export["status"]["conditions"][0]["observedGeneration"]
                    == export["metadata"]["generation"]
            })
            .await?;
        let ready = kbind_e2e::condition(&judged, "Ready");
        assert!(
            ready["reason"] == reason && crate::text(&ready["message"])?.contains(cause),
            "{cause}: {ready}"
        );
    }
    global
        .offer(json!({"isolation": "Shared"}))
        .await?
        .ready()
        .await
        .map(drop)
}

#[tokio::test]
async fn each_schema_change_becomes_a_revision_that_says_whether_it_breaks() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let revision = |number: u32| {
        provider.object(
            "schemarevisions.catalog.kbind.io",
            "",
            &format!("{number}.{}", api.name),
        )
    };
    let first = revision(1).exists().await?;
    let set_fields = async |fields| {
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
        provider
            .crd(&api.name)
            .patch(json!([{"op": "add", "path": path, "value": fields}]))
            .await
    };
    set_fields(json!({"size": {"type": "string"}, "zone": {"type": "string"}})).await?;
    let second = &revision(2).exists().await?["spec"];
    assert_eq!(second["breaking"], false);
    assert_eq!(
        second["changes"],
        json!([{"version": "v1", "path": ".spec.zone", "description": "field added", "breaking": false}])
    );

    provider
        .crd(&api.name)
        .annotate("example.com/note", "no change of schema")
        .await?;
    set_fields(json!({"size": {"type": "string"}})).await?;
    let third = &revision(3).exists().await?["spec"];
    assert_eq!(
        (&third["breaking"], &third["crdHash"]),
        (&json!(true), &first["spec"]["crdHash"])
    );
    assert!(
        refusal(
            revision(3)
                .patch(json!({"spec": {"breaking": false}}))
                .await
        )?
        .contains("cannot be changed")
    );
    Ok(())
}

#[tokio::test]
async fn a_real_crd_has_the_same_hash_as_a_file_and_in_the_cluster() -> Result<()> {
    let Some(fixtures) = kbind_e2e::fixtures()? else {
        return Ok(());
    };
    let provider = Environment::provider().cluster().await?;
    let _issuer = provider.issuer().start().await?;
    let mut seen = 0;
    for entry in std::fs::read_dir(fixtures.join("corpus"))? {
        let Ok(file) = std::fs::read(entry?.path().join("crd.yaml")) else {
            continue;
        };
        let mut manifest = kbind_text::yaml::documents(&file)?.remove(0);
        manifest["metadata"]["labels"] = json!({"core.kbind.io/exported": "true"});
        let crd = provider.apply(&manifest).await?;
        let revision = provider
            .object(
                "schemarevisions.catalog.kbind.io",
                "",
                &format!("1.{}", crd.name()),
            )
            .exists()
            .await?;
        let (filed, stored) = (
            serde_json::from_value(manifest)?,
            serde_json::from_value(crd.get().await?)?,
        );
        assert_eq!(kbind_schema::compare(&filed, &stored), [], "{crd}");
        assert_eq!(
            revision["spec"]["crdHash"],
            kbind_schema::hash(&filed),
            "{crd}"
        );
        seen += 1;
    }
    assert!(seen > 0);
    Ok(())
}
