//! `kbind contract validate`, `push`, `pull` and `diff`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use kbind_e2e::contracts::contract;
use kbind_e2e::sources::{PASSWORD, folder};
use kbind_e2e::{Result, Value, http_client, json, scratch_dir, text};

use crate::{answer, bundle, kbind, registry};

#[tokio::test]
async fn a_pushed_bundle_comes_back_without_hidden_files_and_no_tag_is_overwritten_by_accident()
-> Result<()> {
    let registry = registry!();
    let built = contract(json!({"service": {"version": "1.0.0+7"}}));
    let source = bundle(
        &built,
        &[("docs/a.md", "one"), (".env", "KEY=1"), (".git/HEAD", "")],
    )?;
    let reference = format!("oci://{}/orders", registry.host);
    let push = || kbind("push").map(|it| it.arg(&source).arg(&reference));
    let (pushed, _) = answer(push()?).await?;
    assert_eq!(
        (text(&pushed["ref"]), &pushed["files"]),
        (
            &*format!("{reference}:1.0.0_7"),
            &json!(["docs/a.md", "pacto.yaml"])
        )
    );
    assert!(push()?.ok().await?.contains("is up to date"));
    let higher = kbind("push")?
        .arg(&source)
        .arg(format!("{reference}:9.0.0"));
    assert!(higher.fails().await?.contains("would hide later ones"));

    let get = async |path: String| -> Result<Value> {
        let request = http_client()?.get(format!("http://{}/v2/orders/{path}", registry.host));
        Ok(request
            .header("accept", "application/vnd.oci.image.manifest.v1+json")
            .send()
            .await?
            .json()
            .await?)
    };
    let manifest = get("manifests/1.0.0_7".into()).await?;
    assert_eq!(
        manifest["layers"][0]["mediaType"],
        "application/vnd.pacto.bundle.layer.v1.tar+gzip"
    );
    let labels = json!({"io.pacto.name": "orders", "io.pacto.version": "1.0.0+7", "io.pacto.pactoVersion": "1.0"});
    assert_eq!(
        get(format!("blobs/{}", text(&manifest["config"]["digest"]))).await?["config"]["Labels"],
        labels
    );

    fs::write(source.join("docs/a.md"), "two")?;
    assert!(push()?.fails().await?.contains("--force"));
    push()?.arg("--force").ok().await?;
    let target = scratch_dir("pulled")?.join("new");
    kbind("pull")?.arg(&reference).arg(&target).ok().await?;
    assert_eq!(fs::read_to_string(target.join("docs/a.md"))?, "two");
    fs::write(target.join("docs/a.md"), "mine")?;
    assert!(
        kbind("pull")?
            .arg(&reference)
            .arg(&target)
            .fails()
            .await?
            .contains("not empty")
    );
    assert_eq!(fs::read_to_string(target.join("docs/a.md"))?, "mine");
    assert!(
        kbind("validate")?
            .arg(&reference)
            .ok()
            .await?
            .contains("is valid")
    );

    let (wrong, other) = (
        bundle(&contract(json!({"service": {"version": "x"}})), &[])?,
        format!("oci://{}/wrong", registry.host),
    );
    kbind("push")?.arg(wrong).arg(&other).fails().await?;
    assert!(
        kbind("pull")?
            .arg(&other)
            .fails()
            .await?
            .contains("BUNDLE_NOT_FOUND")
    );
    Ok(())
}

#[tokio::test]
async fn the_login_comes_from_dockers_configuration_or_its_helper() -> Result<()> {
    let registry = registry!();
    let (guard, source) = (
        registry.guarded().await?,
        bundle(&contract(json!({})), &[])?,
    );
    let reference = format!("oci://{}/orders", guard.host);
    assert!(
        kbind("push")?
            .arg(&source)
            .arg(&reference)
            .fails()
            .await?
            .contains("docker login")
    );
    let saved = folder(&[(
        "config.json",
        &json!({"auths": {&guard.host: {"username": "me", "password": PASSWORD}}}).to_string(),
    )])?;
    kbind("push")?
        .env("DOCKER_CONFIG", saved)
        .arg(&source)
        .arg(&reference)
        .ok()
        .await?;

    let script = format!(
        "#!/bin/sh\nread -r host\n[ \"$host\" = {} ] && echo '{}'\n",
        guard.host,
        json!({"Username": "me", "Secret": PASSWORD})
    );
    let helped = folder(&[
        ("config.json", r#"{"credsStore": "test"}"#),
        ("docker-credential-test", &script),
    ])?;
    fs::set_permissions(
        helped.join("docker-credential-test"),
        fs::Permissions::from_mode(0o755),
    )?;
    kbind("validate")?
        .env("DOCKER_CONFIG", &helped)
        .env("PATH", &helped)
        .arg(&reference)
        .ok()
        .await
        .map(drop)
}

#[tokio::test]
async fn the_policy_of_another_bundle_is_enforced() -> Result<()> {
    let registry = registry!();
    let named = |name: &str| {
        contract(
            json!({"policies": [{"name": "rules", "ref": format!("oci://{}/{name}", registry.host)}]}),
        )
    };
    registry
        .push(
            "rules:1.0.0",
            &bundle(
                &contract(json!({})),
                &[("policy/schema.json", r#"{"required": ["scaling"]}"#)],
            )?,
        )
        .await?;
    registry
        .push("empty:1.0.0", &bundle(&contract(json!({})), &[])?)
        .await?;
    for (name, next) in [("indirect", "rules"), ("circle", "circle")] {
        registry
            .push(&format!("{name}:1.0.0"), &bundle(&named(next), &[])?)
            .await?;
    }
    for (name, code) in [
        ("rules", "POLICY_VIOLATION"),
        ("indirect", "POLICY_VIOLATION"),
        ("circle", "POLICY_REF_UNRESOLVED"),
        ("empty", "POLICY_REF_UNRESOLVED"),
    ] {
        let (found, is_ok) = answer(kbind("validate")?.arg(bundle(&named(name), &[])?)).await?;
        assert_eq!(
            (text(&found["errors"][0]["code"]), is_ok),
            (code, false),
            "{name}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_can_no_longer_be_read_fails_a_diff() -> Result<()> {
    let interface = json!({"name": "api", "type": "http", "port": 80, "contract": "api.json"});
    let named = contract(json!({"interfaces": [interface]}));
    let whole = bundle(&named, &[("api.json", r#"{"paths": {"/a": {}}}"#)])?;
    for files in [&[("api.json", r#"{"paths": {},}"#)][..], &[]] {
        let broken = bundle(&named, files)?;
        let refusal = kbind("diff")?.arg(&whole).arg(&broken).fails().await?;
        assert!(refusal.contains("api.json"), "{refusal}");
        let mended = kbind("diff")?.arg(&broken).arg(&whole).output().await?;
        assert!(mended.code == Some(0) && mended.stderr.contains("not compared"));
    }
    Ok(())
}
