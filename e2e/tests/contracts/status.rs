//! Every field of a Pacto's status, and of a revision.

use std::collections::BTreeSet;
use std::time::Duration;

use kbind_e2e::contracts::{IMAGE, PORT, REVISIONS, contract, deployment, probes, service};
use kbind_e2e::sources::Web;
use kbind_e2e::{Cluster, Environment, Options, Result, Value, json, merged, text};

use crate::{Site, bundle, registry};

const SCHEMA: &str = r#"{"properties": {"WORKERS": {"type": "integer"}, "DEBUG": {"type": "boolean"}, "ZONE": {"type": "string"}}}"#;

fn rich() -> Value {
    let owner = json!({"team": "shop", "dri": "lead@example.com", "contacts": [{"type": "chat", "value": "#shop", "purpose": "support"}]});
    contract(merged(
        probes("/healthz", "/metrics"),
        json!({
            "service": {"owner": owner},
            "interfaces": [
                {"name": "api", "type": "http", "port": PORT, "visibility": "public", "contract": "openapi.yaml"},
                {"name": "admin", "type": "http", "port": 9000},
            ],
            "configurations": [
                {"name": "app", "schema": "config.json", "values": {"WORKERS": 1, "TOKEN": "secret://vault/token"}},
                {"name": "platform", "ref": "oci://registry.example.com/platform"},
            ],
            "policies": [{"name": "own", "schema": "policy.json"}, {"name": "shared", "ref": "oci://registry.example.com/policy"}],
            "dependencies": [{"name": "db", "ref": "oci://registry.example.com/db:1.0.0", "compatibility": "^1.0.0", "required": true}],
            "runtime": {"health": {"initialDelaySeconds": 5}},
            "scaling": {"min": 0, "max": 4},
            "metadata": {"tier": "gold", "tags": ["a", 1]},
        }),
    ))
}

/// The paths of the fields in a schema that `value` lacks.
fn unfilled(path: &str, schema: &Value, values: &[&Value], found: &mut BTreeSet<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let inner = values.iter().filter_map(|it| it.get(name));
        let inner: Vec<_> = inner
            .flat_map(|it| it.as_array().map_or(vec![it], |all| all.iter().collect()))
            .collect();
        if inner.is_empty() {
            found.insert(format!("{path}.{name}"));
        } else {
            unfilled(
                &format!("{path}.{name}"),
                field.get("items").unwrap_or(field),
                &inner,
                found,
            );
        }
    }
}

#[tokio::test]
#[expect(clippy::too_many_lines, reason = "it spells out a whole status")]
async fn the_status_has_every_field() -> Result<()> {
    let (registry, site) = (registry!(), Site::new().await?);
    let files = [
        ("openapi.yaml", "paths: {}"),
        ("config.json", SCHEMA),
        ("policy.json", r#"{"required": ["metadata"]}"#),
    ];
    let pushed = registry
        .push("orders:1.0.0", &bundle(&rich(), &files)?)
        .await?;
    let (reference, digest) = (
        format!("{}/orders:1.0.0", registry.host),
        pushed.rsplit('@').next(),
    );
    let service = site
        .apply(merged(
            service("orders"),
            json!({"spec": {"ports": [{"name": "a", "port": PORT}, {"name": "b", "port": 7}]}}),
        ))
        .await?;
    let _server = Web::text_at(&service.address().await?, "up 1").await?;
    let container = json!({"name": "main", "image": IMAGE, "livenessProbe": {"exec": {"command": ["true"]}, "initialDelaySeconds": 5}});
    let pod = json!({"containers": [container, {"name": "side", "image": "side"}], "volumes": [{"name": "tmp", "emptyDir": {}}]});
    site.apply(merged(
        deployment("orders"),
        json!({"spec": {"template": {"spec": pod}}}),
    ))
    .await?;
    let overrides = json!({"configurations": [{"name": "app", "values": {"WORKERS": "8", "DEBUG": "true", "ZONE": "7"}}]});
    let pacto = site
        .bundled(
            "orders",
            &reference,
            json!({"target": {"serviceName": "orders"}, "overrides": overrides}),
        )
        .await?;
    let is_settled =
        |it: &Value| it["status"]["summary"] == json!({"total": 12, "passed": 11, "failed": 1});
    let whole = pacto.eventually("all checks", is_settled).await?["status"].take();

    let hash = kbind_api::names::digest(rich().to_string(), 64);
    let url = |path: &str| format!("http://orders.{}.svc:{PORT}{path}", site.namespace);
    let probed = |name: &str, path| json!({"url": url(path), "reachable": true, "statusCode": 200, "latencyMs": whole["endpoints"][name]["latencyMs"]});
    let expected = json!({
        "observedGeneration": 1, "contractStatus": "Warning", "resolutionPolicy": "PinnedTag", "contractVersion": "1.0.0",
        "summary": whole["summary"], "conditions": whole["conditions"], "lastReconciledAt": whole["lastReconciledAt"],
        "currentRevision": format!("orders-1-0-0-{}", &hash[..7]), "tagDigests": {&reference: digest},
        "contract": {"serviceName": "orders", "version": "1.0.0", "owner": rich()["service"]["owner"], "ownerDisplay": "shop", "imageRef": IMAGE, "resolvedRef": reference},
        "validation": {"valid": true, "warnings": [{"code": "TAG_NOT_DIGEST", "path": "dependencies[0].ref", "message": "a tag can be moved, and a digest cannot"}]},
        "resources": {"service": {"name": "orders", "exists": true}, "workload": {"name": "orders", "kind": "Deployment", "exists": true}},
        "ports": {"expected": [9000, PORT], "observed": [7, PORT], "missing": [9000], "unexpected": [7]},
        "endpoints": {"health": probed("health", "/healthz"), "metrics": probed("metrics", "/metrics")},
        "interfaces": [
            {"name": "api", "type": "http", "port": PORT, "visibility": "public", "hasContractFile": true},
            {"name": "admin", "type": "http", "port": 9000, "visibility": "internal", "hasContractFile": false},
        ],
        "configurations": [
            {"name": "app", "hasSchema": true, "valueKeys": ["DEBUG", "WORKERS", "ZONE"], "secretKeys": ["TOKEN"], "overriddenKeys": ["DEBUG", "WORKERS", "ZONE"]},
            {"name": "platform", "hasSchema": false, "ref": "oci://registry.example.com/platform"},
        ],
        "dependencies": rich()["dependencies"],
        "policies": [{"name": "own", "hasSchema": true, "schema": "policy.json"}, {"name": "shared", "hasSchema": false, "ref": "oci://registry.example.com/policy"}],
        "runtime": {
            "workload": "service", "stateType": "stateless", "persistenceScope": "local", "persistenceDurability": "ephemeral",
            "dataCriticality": "low", "upgradeStrategy": "rolling", "gracefulShutdownSeconds": 30, "healthInterface": "api",
            "healthPath": "/healthz", "healthInitialDelaySeconds": 5, "metricsInterface": "api", "metricsPath": "/metrics",
        },
        "observedRuntime": {
            "workloadKind": "Deployment", "deploymentStrategy": "RollingUpdate", "terminationGracePeriodSeconds": 30,
            "containerImages": [IMAGE, "side"], "hasPVC": false, "hasEmptyDir": true, "healthProbeInitialDelaySeconds": 5,
        },
        "scaling": {"min": 0, "max": 4},
        "metadata": {"tier": "gold", "tags": r#"["a",1]"#},
    });
    assert_eq!(whole, expected);

    let revision = site
        .cluster
        .object(REVISIONS, &site.namespace, text(&whole["currentRevision"]))
        .get()
        .await?;
    let source = json!({"oci": reference, "digest": digest});
    assert_eq!(
        revision["spec"],
        json!({"version": "1.0.0", "serviceName": "orders", "pactoRef": "orders", "source": source})
    );
    assert_eq!(
        revision["metadata"]["labels"],
        json!({"pacto.trianalab.io/pacto": "orders", "pacto.trianalab.io/version": "1.0.0"})
    );
    assert_eq!(
        (
            &revision["status"]["resolved"],
            text(&revision["status"]["contractHash"])
        ),
        (&json!(true), hash.as_str())
    );

    // A scaling of one number, and an error.
    let wrong = contract(
        json!({"scaling": {"replicas": 2}, "service": {"version": "one", "owner": {"dri": "lead"}}}),
    );
    let other = site
        .inline("wrong", &wrong)
        .await?
        .complies("NonCompliant")
        .await?;
    assert_eq!(
        (&other["scaling"], text(&other["contract"]["ownerDisplay"])),
        (&json!({"replicas": 2}), "lead")
    );

    let mut lacking = BTreeSet::new();
    for (crd, values) in kbind_api::crds::contracts()
        .iter()
        .zip([vec![&whole, &other], vec![&revision["status"]]])
    {
        let schema = json!(crd.spec.versions[0].schema);
        unfilled(
            "",
            &schema["openAPIV3Schema"]["properties"]["status"],
            &values,
            &mut lacking,
        );
    }
    // The tests of probes and of StatefulSets have these. A Service has no kind.
    let elsewhere = [
        ".endpoints.health.error",
        ".endpoints.metrics.error",
        ".observedRuntime.podManagementPolicy",
        ".resources.service.kind",
    ];
    assert_eq!(Vec::from_iter(lacking), elsewhere);

    pacto.delete().await?;
    site.cluster
        .object(REVISIONS, &site.namespace, text(&whole["currentRevision"]))
        .gone()
        .await
}

#[tokio::test]
async fn a_restart_writes_nothing_and_a_lost_right_is_unknown() -> Result<()> {
    let (registry, options) = (registry!(), Options::default().with_loopback_services());
    let environment = Environment::default()
        .options(options)
        .konnector_chart(json!({"contracts": {"enabled": true}}));
    let (cluster, [mut controller]) = environment.start([Cluster::contracts]).await?;
    let reference = registry
        .push("orders:1.0.0", &bundle(&contract(probes("/", "/")), &[])?)
        .await?;
    cluster.apply(&deployment("orders")).await?;
    let _server = Web::text_at(
        &cluster.apply(&service("orders")).await?.address().await?,
        "up 1",
    )
    .await?;
    let spec = json!({"contractRef": {"oci": reference}, "target": {"serviceName": "orders"}});
    let pacto = cluster
        .apply(&kbind_e2e::contracts::pacto("orders", spec))
        .await?;
    assert_eq!(
        pacto.complies("Compliant").await?["resolutionPolicy"],
        "PinnedDigest"
    );

    let before = pacto.get().await?;
    controller.restart().await?;
    kbind_e2e::eventually("the probes", async || {
        kbind_e2e::ensure!(
            controller
                .metric(r#"kbind_contracts_polls_total{kind="probe""#)
                .await?
                >= 2.0
        );
        Ok(())
    })
    .await?;
    pacto
        .stays(Duration::from_secs(1), "unchanged", |it| *it == before)
        .await?;
    assert!(
        (controller
            .metric(r#"kbind_contracts_pactos{status="Compliant"}"#)
            .await?
            - 1.0)
            .abs()
            < 0.5
    );

    let role = cluster.object(
        "clusterroles.rbac.authorization.k8s.io",
        "",
        "kbind-contracts",
    );
    let rules = role.get().await?["rules"].take();
    role.patch(json!({"rules": serde_json::from_str::<Value>(&rules.to_string().replace("deployments", "daemonsets"))?})).await?;
    controller.restart().await?;
    let message = pacto
        .condition("WorkloadExists", "Unknown", "ObservationFailed")
        .await?;
    assert!(message.contains("deployments"), "{message}");
    assert_eq!(pacto.complies("Unknown").await?["summary"]["failed"], 0);
    role.patch(json!({"rules": rules})).await?;
    pacto.complies("Compliant").await.map(drop)
}
