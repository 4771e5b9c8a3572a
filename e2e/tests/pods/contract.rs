//! A running workload that keeps its contract, breaks it and keeps it again.

use std::time::{Duration, Instant};

use kbind_e2e::contracts::{contract, pacto};
use kbind_e2e::{Cluster, Object, Result, Value, condition, ensure, eventually, json, merged};

const PROMPTLY: Duration = Duration::from_secs(2);

/// The workload is a standby of kbind-contracts itself, which has a health and a metrics endpoint.
pub async fn keep_and_break(provider: &Cluster) -> Result<()> {
    let (metadata, labels) = (
        json!({"namespace": "kbind", "name": "sample"}),
        json!({"app": "sample"}),
    );
    let pod = provider
        .object("deployments.apps", "kbind", "kbind-contracts")
        .get()
        .await?["spec"]["template"]["spec"]
        .take();
    let image = pod["containers"][0]["image"].clone();
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let workload = provider.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})).await?;
    let ports = |health: u16| json!([{"name": "health", "port": health, "targetPort": 8081}, {"name": "metrics", "port": 8085}]);
    let manifest = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": ports(8081)}});
    let service = provider.create(&manifest).await?;
    let headless = provider
        .create(&merged(
            manifest,
            json!({"metadata": {"name": "headless"}, "spec": {"clusterIP": "None"}}),
        ))
        .await?;
    let contract = contract(json!({
        "service": {"image": {"ref": image}},
        "interfaces": [{"name": "health", "type": "http", "port": 8081}, {"name": "metrics", "type": "http", "port": 8085}],
        "runtime": {"health": {"interface": "health", "path": "/healthz"}, "metrics": {"interface": "metrics", "path": "/metrics"}},
    }));
    let mut pactos = Vec::new();
    for name in ["sample", "headless"] {
        let spec = json!({"contractRef": {"inline": contract.to_string()}, "target": {"serviceName": name, "workloadRef": {"name": "sample"}}});
        let pacto = provider
            .create(&merged(
                pacto(name, spec),
                json!({"metadata": {"namespace": "kbind"}}),
            ))
            .await?;
        let status = pacto.complies("Compliant").await?;
        assert_eq!(
            ["health", "metrics"].map(|it| &status["endpoints"][it]["statusCode"]),
            [200, 200]
        );
        pactos.push(pacto);
    }

    let with_image = |image: &Value| {
        let container = merged(pod["containers"][0].clone(), json!({"image": image}));
        json!({"template": {"spec": {"containers": [container]}}})
    };
    let strategy = |name: &str| json!({"strategy": {"type": name, "rollingUpdate": null}});
    for (object, check, broken, kept) in [
        (
            &service,
            "PortsValid",
            json!({"ports": ports(80)}),
            json!({"ports": ports(8081)}),
        ),
        (
            &workload,
            "UpgradeStrategyMatch",
            strategy("Recreate"),
            strategy("RollingUpdate"),
        ),
        (
            &workload,
            "ImageMatch",
            with_image(&"localhost/redis:debian".into()),
            with_image(&image),
        ),
    ] {
        for (spec, state) in [(broken, "False"), (kept, "True")] {
            shows_promptly(object, spec, &pactos[0], check, state).await?;
        }
        pactos[0].complies("Compliant").await?;
    }

    for object in pactos.iter().chain([&service, &headless, &workload]) {
        object.delete().await?;
    }
    eventually("the pods to go", async || {
        ensure!(
            provider
                .list("pods", "kbind", "app=sample")
                .await?
                .is_empty()
        );
        Ok(())
    })
    .await
}

async fn shows_promptly(
    object: &Object,
    spec: Value,
    pacto: &Object,
    check: &str,
    state: &str,
) -> Result<()> {
    object.patch(Value::from_iter([("spec", spec)])).await?;
    let began = Instant::now();
    pacto
        .eventually(check, |it| condition(it, check)["status"] == state)
        .await?;
    eprintln!("{check} was {state} after {:.1?}", began.elapsed());
    ensure!(
        began.elapsed() < PROMPTLY,
        "{check} took {:?}",
        began.elapsed()
    );
    Ok(())
}
