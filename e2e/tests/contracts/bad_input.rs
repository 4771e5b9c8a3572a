//! Bundles that cannot be used.

use kbind_e2e::contracts::contract;
use kbind_e2e::sources::{Web, tar_gz};
use kbind_e2e::{Result, json};

use crate::{Site, bundle, kbind, refused, registry};

const PATH: &str = "spec.contractRef.oci";

#[tokio::test]
async fn each_bad_bundle_has_a_code_in_the_cluster_and_is_not_pulled() -> Result<()> {
    let (registry, site) = (registry!(), Site::new().await?);
    let (plain, huge) = (
        bundle(&contract(json!({})), &[])?,
        "0".repeat((10 << 20) + 1),
    );
    let (linked, large) = (
        bundle(&contract(json!({})), &[])?,
        bundle(&contract(json!({})), &[("large", &huge)])?,
    );
    std::os::unix::fs::symlink("/etc/hostname", linked.join("link"))?;
    let good = tar_gz(&plain, &[]).await?;
    for (name, layers, code, words) in [
        (
            "escapes",
            vec![tar_gz(&plain, &["-P", "--transform=s,^./p,../p,"]).await?],
            "INVALID_BUNDLE",
            "leaves its folder",
        ),
        (
            "linked",
            vec![tar_gz(&linked, &[]).await?],
            "INVALID_BUNDLE",
            "is a link",
        ),
        (
            "nested",
            vec![tar_gz(&plain, &["--transform=s,^./p,a/p,"]).await?],
            "INVALID_BUNDLE",
            "no pacto.yaml",
        ),
        (
            "no-tar",
            vec![vec![7; 600]],
            "INVALID_BUNDLE",
            "cannot be read",
        ),
        (
            "layers",
            vec![good.clone(), good],
            "INVALID_BUNDLE",
            "2 layers",
        ),
        (
            "large",
            vec![tar_gz(&large, &[]).await?],
            "BUNDLE_TOO_LARGE",
            "10 MiB",
        ),
        ("absent", vec![], "BUNDLE_NOT_FOUND", "404"),
    ] {
        if !layers.is_empty() {
            registry
                .push_layers(&format!("{name}:1.0.0"), layers)
                .await?;
        }
        let (reference, folder) = (
            format!("oci://{}/{name}", registry.host),
            plain.join("pulled"),
        );
        let message = refused(
            &site.bundled(name, &reference, json!({})).await?,
            code,
            PATH,
        )
        .await?;
        let printed = kbind("pull")?.arg(&reference).arg(&folder).fails().await?;
        assert!(
            message.contains(words) && printed.contains(code) && !folder.exists(),
            "{message}\n{printed}"
        );
    }
    registry.push("absent:1.0.0", &plain).await?;
    site.bundled(
        "absent",
        &format!("oci://{}/absent", registry.host),
        json!({}),
    )
    .await?
    .complies("Reference")
    .await
    .map(drop)
}

#[tokio::test]
async fn a_schema_without_end_is_stopped_and_an_override_is_validated_without_being_shown()
-> Result<()> {
    let (registry, site) = (registry!(), Site::new().await?);
    let configured = contract(
        json!({"configurations": [{"name": "app", "schema": "schema.json", "values": {"KEY": "a"}}]}),
    );
    let levels = (0..60).map(|level| {
        (
            level.to_string(),
            json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", level + 1)}); 2]}),
        )
    });
    let endless = json!({"$ref": "#/$defs/0", "$defs": levels.chain([("60".into(), json!({}))]).collect::<serde_json::Map<_, _>>()});
    let endless = registry
        .push(
            "endless",
            &bundle(&configured, &[("schema.json", &endless.to_string())])?,
        )
        .await?;
    let endless = site.bundled("endless", &endless, json!({})).await?;

    let schema = r#"{"properties": {"KEY": {"pattern": "^a$"}}}"#;
    let fine = registry
        .push("fine", &bundle(&configured, &[("schema.json", schema)])?)
        .await?;
    let overrides =
        json!({"overrides": {"configurations": [{"name": "app", "values": {"KEY": "hunter2"}}]}});
    let overridden = site.bundled("overridden", &fine, overrides).await?;
    let message = refused(
        &overridden,
        "CONFIG_VALUES_VALIDATION_FAILED",
        "configurations[0].values.KEY",
    )
    .await?;
    assert!(!message.contains("hunter2"), "{message}");
    site.bundled("fine", &fine, json!({}))
        .await?
        .complies("Reference")
        .await?;
    refused(&endless, "BUNDLE_TOO_COMPLEX", PATH)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_bad_reference_and_a_registry_that_says_too_much_have_a_code() -> Result<()> {
    let site = Site::new().await?;
    refused(
        &site
            .bundled("malformed", "me:hunter2@a b", json!({}))
            .await?,
        "INVALID_OCI_REF",
        PATH,
    )
    .await?;
    refused(
        &site.bundled("neither", "", json!({})).await?,
        "NO_CONTRACT",
        "spec.contractRef",
    )
    .await?;

    let flood = json!({"tags": vec!["1"; 50_001]}).to_string();
    let liar = Web::files([
        ("v2/tags/tags/list", flood.into()),
        ("v2/large/manifests/1", vec![b' '; 5 << 20]),
    ])
    .await?;
    assert!(
        refused(
            &site
                .bundled("tags", &format!("{}/tags", liar.host), json!({}))
                .await?,
            "INVALID_BUNDLE",
            PATH
        )
        .await?
        .contains("50000")
    );
    refused(
        &site
            .bundled("manifest", &format!("{}/large:1", liar.host), json!({}))
            .await?,
        "BUNDLE_TOO_LARGE",
        PATH,
    )
    .await?;
    Ok(())
}
