//! The cases of Pacto's own material, from expected.yaml.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kbind_e2e::contracts::service;
use kbind_e2e::sources::copy;
use kbind_e2e::{Result, Value, condition, documents, fixtures, items, json, merged, text};

use crate::{Site, answer, kbind, registry};

fn cases(part: &str) -> Result<Option<(PathBuf, Vec<Value>)>> {
    let Some(root) = fixtures()?.map(|it| it.join("reference/pacto")) else {
        return Ok(None);
    };
    let all = documents(&fs::read_to_string(root.join("expected.yaml"))?)?.remove(0);
    let cases: Vec<_> = items(&all[part]).cloned().collect();
    assert!(!cases.is_empty());
    Ok(Some((root, cases)))
}

/// The contract at a path, or each version under it.
fn versions(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_file() || path.join("pacto.yaml").exists() {
        return Ok(vec![path.to_owned()]);
    }
    fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect()
}

#[tokio::test]
async fn each_contract_is_judged_as_expected_by_the_command_and_in_the_cluster() -> Result<()> {
    let (Some((root, cases)), registry) = (cases("validate")?, registry!()) else {
        return Ok(());
    };
    let (root, site) = (copy(&root).await?, Site::new().await?);
    for version in versions(&root.join("bundles/payments-service"))? {
        let file = version.join("pacto.yaml");
        fs::write(
            &file,
            fs::read_to_string(&file)?
                .replace("oci://ghcr.io", &format!("oci://{}", registry.host)),
        )?;
    }
    let policy = format!(
        "oci://{}/trianalab/pacto-demo/platform-http-policy",
        registry.host
    );
    let (unresolved, _) =
        answer(kbind("validate")?.arg(root.join("bundles/payments-service/v2.0.0"))).await?;
    assert_eq!(unresolved["errors"][0]["code"], "POLICY_REF_UNRESOLVED");
    kbind("push")?
        .arg(root.join("bundles/platform-http-policy"))
        .arg(policy)
        .ok()
        .await?;

    let mut number = 0;
    for case in cases {
        for path in versions(&root.join(text(&case["path"])))? {
            let (found, is_ok) = answer(kbind("validate")?.arg(&path)).await?;
            assert_eq!(
                (&found["valid"], &found["errors"][0]["code"]),
                (&case["valid"], &case["code"]),
                "{found}"
            );
            assert_eq!(case["valid"], is_ok);
            number += 1;
            let (name, source) = (
                format!("case-{number}"),
                if path.is_file() {
                    json!({"inline": fs::read_to_string(&path)?})
                } else {
                    json!({"oci": registry.push("case", &path).await?})
                },
            );
            let pacto = site
                .bundled(&name, "", json!({"contractRef": source}))
                .await?;
            let status = pacto
                .complies(if is_ok { "Reference" } else { "NonCompliant" })
                .await?;
            assert_eq!(status["validation"]["errors"][0]["code"], case["code"]);
        }
    }
    assert_eq!(number, 16);
    Ok(())
}

#[tokio::test]
async fn each_error_scenario_fails_its_check() -> Result<()> {
    let Some((root, cases)) = cases("operator")? else {
        return Ok(());
    };
    let site = Site::new().await?;
    site.target("frontend").await?;
    site.apply(merged(
        service("frontend"),
        json!({"spec": {"ports": [{"port": 8080}]}}),
    ))
    .await?;
    for manifest in documents(&fs::read_to_string(root.join("06-error-scenarios.yaml"))?)? {
        let pacto = site.apply(manifest).await?;
        let case = cases
            .iter()
            .find(|case| case["name"] == pacto.name())
            .unwrap();
        let status = pacto.complies(text(&case["contractStatus"])).await?;
        assert_eq!(
            condition(&json!({"status": status}), text(&case["failed"]))["status"],
            "False"
        );
    }
    Ok(())
}

#[tokio::test]
async fn each_diff_has_exactly_the_expected_changes() -> Result<()> {
    let Some((root, cases)) = cases("diffs")? else {
        return Ok(());
    };
    for case in cases {
        let paths = ["old", "new"].map(|side| root.join(text(&case[side])));
        let (found, is_ok) = answer(kbind("diff")?.args(paths).arg("--no-dependencies")).await?;
        let changes = items(&found["changes"])
            .map(|it| json!([it["classification"], it["path"], it["type"]]).to_string());
        assert_eq!(
            changes.collect::<BTreeSet<_>>(),
            items(&case["changes"]).map(Value::to_string).collect()
        );
        assert_eq!(found["classification"], case["classification"]);
        assert_eq!(is_ok, case["classification"] != "BREAKING");
    }
    Ok(())
}
