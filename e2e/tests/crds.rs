//! Our CRDs, against Go kbind's published ones and against a real API server.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_api::crds;
use kbind_e2e::{Context, Environment, Result, Value, fixtures, json};

fn ours() -> Vec<CustomResourceDefinition> {
    [
        crds::consumer(),
        crds::provider(),
        crds::secretgen(),
        crds::contracts(),
    ]
    .concat()
}

#[test]
fn our_crds_accept_all_that_the_reference_crds_accept_with_the_same_defaults() -> Result<()> {
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let (mut compared, mut faults) = (0, Vec::new());
    for entry in std::fs::read_dir(fixtures.join("reference/kbind-crds"))? {
        let document = kbind_text::yaml::documents(&std::fs::read(entry?.path())?)?.remove(0);
        let reference: CustomResourceDefinition = serde_json::from_value(document)?;
        let name = reference.metadata.name.clone().unwrap_or_default();
        let ours = ours()
            .into_iter()
            .find(|crd| crd.metadata.name == reference.metadata.name)
            .context(name.clone())?;
        let mut changes = kbind_schema::compare(&reference, &ours);
        // This rule holds whenever our own field is unset, as it is in all that the reference accepts.
        changes.retain(|change| {
            !change
                .description
                .starts_with("rule \"has(self.consumerID) == has(oldSelf.consumerID)")
        });
        // Only the konnector writes a status, and its default says that it has not yet.
        changes.retain(|change| change.path != ".status");
        faults.extend(
            changes
                .iter()
                .filter(|change| change.breaking)
                .map(|change| format!("{name} {change}")),
        );
        compared += 1;
    }
    assert_eq!(compared, 3);
    assert_eq!(faults, [""; 0]);
    Ok(())
}

#[test]
fn our_crds_for_packages_accept_all_that_kapp_controllers_accept() -> Result<()> {
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let documents = kbind_text::yaml::documents(&std::fs::read(
        fixtures.join("reference/kapp-controller/crds.yml"),
    )?)?;
    assert_eq!(documents.len(), crds::packages().len());
    for document in documents {
        let reference: CustomResourceDefinition = serde_json::from_value(document)?;
        let ours = crds::packages()
            .into_iter()
            .find(|crd| crd.metadata.name == reference.metadata.name);
        let changes = kbind_schema::compare(&reference, &ours.context("a CRD is missing")?);
        // Only the controller writes a status, and the stored kinds have none.
        let faults = changes
            .iter()
            .filter(|change| change.breaking && !change.to_string().contains("status"));
        assert_eq!(
            faults.map(ToString::to_string).collect::<Vec<_>>(),
            [""; 0],
            "{}",
            reference.spec.names.kind
        );
    }
    Ok(())
}

#[test]
fn our_crds_for_contracts_accept_all_that_pactos_accept() -> Result<()> {
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    for ours in crds::contracts() {
        let file = fixtures.join(format!(
            "reference/pacto/pacto.trianalab.io_{}.yaml",
            ours.spec.names.plural
        ));
        let reference =
            serde_json::from_value(kbind_text::yaml::documents(&std::fs::read(file)?)?.remove(0))?;
        let mut changes = kbind_schema::compare(&reference, &ours);
        // The default of a status says that the controller has not written it yet.
        changes.retain(|change| {
            change.breaking
                && !(change.path.starts_with(".status") && change.description.contains("default"))
        });
        assert_eq!(
            changes.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [""; 0]
        );
    }
    Ok(())
}

fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        if field["description"].as_str().is_none_or(str::is_empty) {
            found.push(path.clone());
        }
        for inner in [field, &field["items"], &field["additionalProperties"]] {
            undescribed(&path, inner, found);
        }
    }
}

#[test]
fn every_field_has_a_description_and_every_kind_is_in_the_category() {
    let mut found = Vec::new();
    for crd in ours() {
        let kind = &crd.spec.names.kind;
        assert_eq!(
            crd.spec.names.categories,
            Some(vec!["kbind".to_owned()]),
            "{kind}"
        );
        undescribed(
            kind,
            &json!(crd.spec.versions[0].schema)["openAPIV3Schema"],
            &mut found,
        );
    }
    assert_eq!(found, [""; 0]);
}

/// Go kbind publishes no CRD files for these kinds, so this manifest has every field of its reference.
#[tokio::test]
async fn the_providers_kinds_keep_every_field_of_go_kbind_and_default_none_of_them() -> Result<()> {
    let cluster = Environment::provider().cluster().await?;
    let apis = json!([{"name": "databases.example.com"}]);
    let selector = json!({"names": ["a"], "labelSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "In", "values": ["d"]}]}});
    let rules = json!([{"group": "", "resource": "secrets", "direction": "FromProvider", "selector": selector}]);
    let least_export = json!({"title": "T", "apis": apis, "defaults": {}});
    let least_grant = json!({"identity": {"subject": "s"}, "exportName": "e", "apis": apis});
    let specs = [
        ("catalog", "Export", least_export),
        (
            "catalog",
            "Export",
            json!({
                "title": "T", "description": "D", "icon": {"url": "u"}, "docs": "d", "apis": apis,
                "defaults": {"conflictPolicy": "Adopt", "relatedResources": rules},
            }),
        ),
        (
            "catalog",
            "Collection",
            json!({"title": "T", "description": "D", "exports": [{"name": "e"}]}),
        ),
        ("iam", "Grant", least_grant),
        (
            "iam",
            "Grant",
            json!({
                "identity": {"subject": "s", "displayName": "n", "groups": ["g"]}, "exportName": "e", "apis": apis,
                "conflictPolicy": "Fail", "relatedResources": rules,
            }),
        ),
    ];
    for (number, (group, kind, mut spec)) in specs.into_iter().enumerate() {
        let manifest = |spec: &Value| json!({"apiVersion": format!("{group}.kbind.io/v1alpha1"), "kind": kind, "metadata": {"name": format!("n{number}")}, "spec": spec});
        assert!(
            cluster.create(&manifest(&json!({}))).await.is_err(),
            "an empty {kind}"
        );
        let stored = cluster.create(&manifest(&spec)).await?.get().await?;
        if kind == "Export" {
            spec["approval"] = json!("Automatic");
        }
        assert_eq!(stored["spec"], spec);
    }
    Ok(())
}

#[test]
fn every_status_has_an_observed_generation_that_is_minus_one_until_it_is_written() {
    let mut lacking = Vec::new();
    for crd in [ours(), crds::templates()].concat() {
        let schema = json!(crd.spec.versions[0].schema);
        let status = &schema["openAPIV3Schema"]["properties"]["status"];
        if !status.is_null()
            && (status["default"] != json!({"observedGeneration": -1})
                || status["properties"]["observedGeneration"]["default"] != -1)
        {
            lacking.push(crd.spec.names.kind);
        }
    }
    assert_eq!(lacking, [""; 0]);
}
