//! A contract against each kind of workload, and against changes to one.

use kbind_e2e::contracts::{PORT, REVISIONS, contract, pacto, pod_template};
use kbind_e2e::{Result, Value, items, json, merged, text};

use crate::{Site, refused};

/// Each condition that is not a plain pass, as `Type=Reason`.
fn findings(status: &Value) -> String {
    let odd = items(&status["conditions"])
        .filter(|it| it["status"] != "True" || it["reason"] == "Skipped");
    odd.map(|it| format!("{}={}", text(&it["type"]), text(&it["reason"])))
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
async fn each_change_of_the_target_shows_without_an_interval_and_clears_when_it_is_undone()
-> Result<()> {
    let site = Site::new().await?;
    let pacto = site.inline("orders", &contract(json!({}))).await?;
    assert_eq!(
        findings(&pacto.complies("NonCompliant").await?),
        "ServiceExists=NotFound WorkloadExists=NotFound"
    );
    let (service, workload) = site.target("orders").await?;
    pacto.complies("Compliant").await?;

    let pod = |spec: Value| json!({"template": {"spec": spec}});
    let strategy = |name: &str| json!({"strategy": {"type": name, "rollingUpdate": null}});
    let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    for (object, finding, broken, kept) in [
        (
            &service,
            "PortsValid=MissingPorts",
            json!({"ports": [{"port": 80}]}),
            json!({"ports": [{"port": PORT}]}),
        ),
        (
            &workload,
            "UpgradeStrategyMatch=Mismatch",
            strategy("Recreate"),
            strategy("RollingUpdate"),
        ),
        (
            &workload,
            "ImageMatch=Mismatch",
            pod(json!({"containers": [{"name": "main", "image": "other"}]})),
            json!({"template": pod_template("orders")}),
        ),
        (
            &workload,
            "GracefulShutdownMatch=Mismatch",
            pod(json!({"terminationGracePeriodSeconds": 1})),
            pod(json!({"terminationGracePeriodSeconds": 30})),
        ),
        (
            &workload,
            "StateModelMatch=Mismatch",
            pod(json!({"volumes": claim})),
            pod(json!({"volumes": null})),
        ),
    ] {
        object.patch(json!({"spec": broken})).await?;
        assert_eq!(findings(&pacto.complies("Warning").await?), finding);
        object.patch(json!({"spec": kept})).await?;
        pacto.complies("Compliant").await?;
    }
    site.events(&pacto, "ValidationFailed", 7).await?;
    workload.delete().await?;
    let status = pacto.complies("NonCompliant").await?;
    assert_eq!(
        (
            &status["resources"]["workload"]["exists"],
            &status["observedRuntime"]
        ),
        (&json!(false), &Value::Null)
    );
    Ok(())
}

#[tokio::test]
async fn each_kind_of_workload_is_compared_with_what_the_contract_declares() -> Result<()> {
    let site = Site::new().await?;
    let set = json!({"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": pod_template("a")});
    let job = json!({"suspend": true, "template": merged(pod_template("a"), json!({"spec": {"restartPolicy": "Never"}}))});
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let stored = merged(set.clone(), json!({"volumeClaimTemplates": [claim]}));
    let stateful = |strategy: &str| json!({"state": {"type": "stateful", "persistence": {"durability": "persistent"}}, "lifecycle": {"upgradeStrategy": strategy}});
    let delayed = json!({"health": {"interface": "api", "path": "/", "initialDelaySeconds": 3}});
    let cases = [
        ("StatefulSet", stored.clone(), stateful("ordered"), ""),
        (
            "StatefulSet",
            stored.clone(),
            stateful("rolling"),
            "UpgradeStrategyMatch=Mismatch",
        ),
        (
            "StatefulSet",
            merged(stored, json!({"podManagementPolicy": "Parallel"})),
            stateful("ordered"),
            "UpgradeStrategyMatch=Mismatch",
        ),
        (
            "StatefulSet",
            set.clone(),
            stateful("ordered"),
            "StateModelMatch=Mismatch",
        ),
        (
            "Deployment",
            set.clone(),
            json!({"state": {"type": "stateful"}}),
            "StateModelMatch=Mismatch",
        ),
        (
            "Deployment",
            set.clone(),
            json!({"state": {"type": "hybrid"}}),
            "",
        ),
        (
            "Deployment",
            set.clone(),
            delayed,
            "HealthTimingMatch=Missing",
        ),
        (
            "ReplicaSet",
            set,
            json!({}),
            "WorkloadTypeMatch=Mismatch UpgradeStrategyMatch=Skipped",
        ),
        (
            "Job",
            job.clone(),
            json!({"workload": "job"}),
            "UpgradeStrategyMatch=Skipped",
        ),
        (
            "CronJob",
            json!({"schedule": "@yearly", "jobTemplate": {"spec": job}}),
            json!({"workload": "scheduled"}),
            "UpgradeStrategyMatch=Skipped",
        ),
    ];
    for (number, (kind, spec, runtime, expected)) in cases.into_iter().enumerate() {
        let (name, version) = (
            format!("case-{number}"),
            if kind.ends_with("Job") {
                "batch/v1"
            } else {
                "apps/v1"
            },
        );
        site.apply(
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}),
        )
        .await?;
        let spec = json!({"contractRef": {"inline": contract(json!({"runtime": runtime})).to_string()}, "target": {"workloadRef": {"kind": kind, "name": name}}});
        let is_kept = !expected.contains("=M");
        let status = site
            .apply(pacto(&name, spec))
            .await?
            .complies(if is_kept { "Compliant" } else { "Warning" })
            .await?;
        assert_eq!(findings(&status), expected, "{name}");
        assert_eq!(
            status["observedRuntime"]["podManagementPolicy"].is_string(),
            kind == "StatefulSet"
        );
    }
    Ok(())
}

#[tokio::test]
async fn an_inline_contract_wins_and_gets_a_revision_with_a_valid_name_for_each_text() -> Result<()>
{
    let (site, name) = (Site::new().await?, "n".repeat(253));
    let source = |version: &str| json!({"contractRef": {"inline": contract(json!({"service": {"version": version}})).to_string()}});
    let pacto = site
        .bundled(&name, "not a reference", source("1.0.0"))
        .await?;
    let first = pacto.complies("Reference").await?;
    assert_eq!(
        (
            text(&first["conditions"][0]["reason"]),
            &first["resolutionPolicy"]
        ),
        ("ReferenceOnly", &Value::Null)
    );
    pacto
        .patch(json!({"spec": source("v2.0.0-RC.1+Build-")}))
        .await?;
    let second = pacto.complies("Reference").await?;
    assert_ne!(first["currentRevision"], second["currentRevision"]);

    let revision =
        site.cluster
            .object(REVISIONS, &site.namespace, text(&second["currentRevision"]));
    let made = revision.get().await?;
    assert_eq!(made["spec"]["source"], json!({"inline": true}));
    revision.delete().await?;
    revision
        .eventually("made again", |it| {
            it["metadata"]["uid"] != made["metadata"]["uid"]
        })
        .await?;
    assert_eq!(
        site.cluster
            .list(REVISIONS, &site.namespace, "")
            .await?
            .len(),
        2
    );

    pacto.patch(json!({"spec": {"overrides": {"configurations": [{"name": "absent", "values": {"a": "b"}}]}}})).await?;
    refused(
        &pacto,
        "UNKNOWN_CONFIGURATION",
        "spec.overrides.configurations[0].name",
    )
    .await?;
    site.events(&pacto, "ContractInvalid", 1).await.map(drop)
}
