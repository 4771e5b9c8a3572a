//! What `kbind contract diff` prints, and the dependencies that it follows.

use kbind_e2e::contracts::contract;
use kbind_e2e::{Result, json};

use crate::{answer, bundle, kbind, registry};

#[tokio::test]
async fn the_text_has_a_line_for_each_change_and_for_each_package() -> Result<()> {
    let side = |version: &str, paths: &str, (file, sbom): (&str, &str)| {
        let interfaces =
            json!([{"name": "api", "type": "http", "port": 80, "contract": "api.yaml"}]);
        bundle(
            &contract(json!({"service": {"version": version}, "interfaces": interfaces})),
            &[("api.yaml", paths), (file, sbom)],
        )
    };
    let old = side(
        "1.2.0",
        "paths: {/charges: {}}",
        (
            "sbom/a.spdx.json",
            r#"{"packages": [{"name": "zlib", "versionInfo": "1"}]}"#,
        ),
    )?;
    let new = side(
        "2.0.0",
        "paths: {\"/a\\e[2J\": {}}",
        (
            "sbom/a.cdx.json",
            r#"{"components": [{"name": "zlib", "version": "2"}]}"#,
        ),
    )?;
    let output = kbind("diff")?.arg(&old).arg(new).output().await?;
    let lines: Vec<_> = output
        .stdout
        .lines()
        .filter(|it| !it.contains("paths[/a"))
        .collect();
    let expected = [
        "Classification: BREAKING",
        "Changes (3):",
        "  [BREAKING] openapi.paths[/charges] (removed): API path /charges removed [- /charges]",
        "  [NON_BREAKING] service.version (modified): service.version modified [1.2.0 -> 2.0.0]",
        "SBOM changes (1):",
        "  zlib (modified): version 1 -> 2",
    ];
    assert_eq!(lines, expected);
    assert!(output.code == Some(1) && !output.stdout.contains('\x1b'));
    assert_eq!(
        kbind("diff")?.args([&old, &old]).ok().await?,
        "Classification: NON_BREAKING\nNo changes detected.\n"
    );
    Ok(())
}

#[tokio::test]
async fn a_breaking_change_of_a_dependency_counts_and_one_out_of_reach_is_named() -> Result<()> {
    let registry = registry!();
    for (version, port) in [("1.4.0", 80), ("2.1.0", 81), ("3.0.0", 80)] {
        let more = json!({"service": {"version": version}, "interfaces": [{"name": "api", "type": "http", "port": port}]});
        registry
            .push(&format!("db:{version}"), &bundle(&contract(more), &[])?)
            .await?;
    }
    let using = |range: &str| {
        let dependency = json!({"name": "db", "ref": format!("oci://{}/db", registry.host), "compatibility": range});
        bundle(&contract(json!({"dependencies": [dependency]})), &[])
    };
    let (found, is_ok) = answer(kbind("diff")?.args([using("^1")?, using("^2")?])).await?;
    assert!(
        !is_ok && found["dependencyDiffs"][0]["changes"][0]["newValue"] == "api: 81",
        "{found}"
    );
    assert_eq!(
        found["graphDiff"]["changes"],
        json!([{"name": "db", "type": "modified", "oldVersion": "1.4.0", "newVersion": "2.1.0"}])
    );
    kbind("diff")?
        .args([using("^1")?, using("^2")?])
        .arg("--no-dependencies")
        .ok()
        .await?;
    let printed = kbind("diff")?
        .args([using("^1")?, using("^9")?])
        .ok()
        .await?;
    assert!(
        printed.contains("db (modified): ^1 -> ^9, not compared: BUNDLE_NOT_FOUND"),
        "{printed}"
    );
    Ok(())
}
