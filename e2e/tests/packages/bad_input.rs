//! Each bad source or template gives a condition that names the cause, prunes nothing, and holds up no other App.

use futures::future::try_join_all;
use kbind_e2e::packages::{config_map, inline};
use kbind_e2e::{Result, Value, free_port, json, merged};

use crate::{Site, site};
use kbind_e2e::sources::{self, Web};

/// Deploys an App, breaks it with `spec`, and requires the failure and that its object stays.
async fn breaks(site: &Site, name: &str, spec: &Value, reason: &str, words: &str) -> Result<()> {
    let app = site.app(name, &[config_map(name, "a")], json!({})).await?;
    app.succeeded().await?;
    app.patch(json!({"spec": spec})).await?;
    let failed = app.fails_with(reason, words).await?;
    assert!(
        !failed["status"].to_string().contains("hunter2"),
        "{failed}"
    );
    site.object("configmaps", name).get().await?;
    app.patch(json!({"spec": {"paused": true}})).await.map(drop)
}

fn file(name: &str, text: &str) -> Value {
    json!({"fetch": [{"inline": {"paths": {name: text}}}]})
}

#[tokio::test]
async fn a_bad_source_names_its_cause() -> Result<()> {
    let site = site!();
    let escaping = sources::tar_gz(
        &sources::folder(&[("x.yml", "")])?,
        &["--absolute-names", "--transform=s,^./x,../x,"],
    )
    .await?;
    let large = sources::folder(&[])?;
    std::fs::File::create(large.join("zeros"))?.set_len(65 << 20)?;
    let web = Web::files([
        ("escaping", escaping),
        ("bomb", sources::tar_gz(&large, &[]).await?),
        ("plain.yml", b"a: b".into()),
    ])
    .await?;
    let closed = format!("127.0.0.1:{}", free_port()?);
    let sources = [
        (
            json!({"http": {"url": format!("http://me:hunter2@{closed}/x?token=hunter2")}}),
            "Connection refused",
        ),
        (
            json!({"imgpkgBundle": {"image": format!("{closed}/x:1")}}),
            "cannot reach",
        ),
        (json!({"http": {"url": web.url("missing")}}), "404"),
        (
            json!({"http": {"url": web.url("plain.yml"), "sha256": "0".repeat(64)}}),
            "has the digest",
        ),
        (
            json!({"http": {"url": web.url("escaping")}}),
            "leaves its folder",
        ),
        (
            json!({"http": {"url": web.url("bomb")}}),
            "more than 64 MiB",
        ),
        (
            json!({"http": {"url": web.url("plain.yml"), "subPath": "nowhere"}}),
            "nothing at \"nowhere\"",
        ),
        (
            json!({"inline": {"paths": {"../x.yml": ""}}}),
            "leaves its folder",
        ),
        (
            json!({"git": {"url": format!("file://{}", large.display()), "ref": "main"}}),
            "is not an https, http, ssh or git URL",
        ),
        (
            json!({"git": {"url": web.url("x")}, "inline": {}}),
            "exactly one of",
        ),
    ];
    let cases = sources
        .iter()
        .enumerate()
        .map(async |(index, (source, words))| {
            breaks(
                &site,
                &format!("source-{index}"),
                &json!({"fetch": [source]}),
                "FetchFailed",
                words,
            )
            .await
        });
    try_join_all(cases).await?;
    assert!(!site.service.logs().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn a_bad_template_or_output_names_its_cause() -> Result<()> {
    let site = site!();
    site.secret("values", json!({"values.yml": "size: hunter2-and-more"}))
        .await?;
    let values = |name: &str| json!({"template": [{"ytt": {"valuesFrom": [{"secretRef": {"name": name}}]}}]});
    let rule = json!({"path": ["metadata"], "resourceMatchers": [{"allMatcher": {}}]});
    let breaking = json!({"apiVersion": "kapp.k14s.io/v1alpha1", "kind": "Config", "additionalLabels": {"annotations": "x"}, "ownershipLabelRules": [rule]});
    let quoting = "#@ load(\"@ytt:data\", \"data\")\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: x\n  labels:\n    a: #@ data.values.size + '!'\n";
    let cases = [
        (
            file(
                "x.yml",
                "#@ for i in range(1 << 30):\n#@   print('x' * 9999)\n#@ end\n",
            ),
            "TemplateFailed",
            "printed more than",
        ),
        (
            file(
                "x.yml",
                "#@ all = ['x' * (200 << 20) + str(i) for i in range(99)]\n",
            ),
            "TemplateFailed",
            "more than 400 MiB",
        ),
        (
            merged(
                file("x.yml", "#@data/values-schema\n---\nsize: 1\n"),
                values("values"),
            ),
            "TemplateFailed",
            "[hidden]",
        ),
        (values("absent"), "InputMissing", "/absent does not exist"),
        (
            json!({"template": [{"kustomize": {}}]}),
            "TemplateFailed",
            "not supported",
        ),
        (
            json!({"template": [{"sops": {"pgp": {}}}]}),
            "TemplateFailed",
            "PGP is not supported",
        ),
        (
            merged(
                file("a=b.yml", ""),
                json!({"template": [{"ytt": {"paths": ["a=b.yml"]}}]}),
            ),
            "TemplateFailed",
            "may not have =",
        ),
        (
            file("x.yml", ""),
            "DeployFailed",
            "an empty output deletes nothing",
        ),
        (
            file("x.yml", "{apiVersion: v1, kind: Secret}"),
            "DeployFailed",
            "has no metadata.name",
        ),
        (
            file(
                "x.yml",
                "{apiVersion: v1, kind: Gadget, metadata: {name: g}}",
            ),
            "DeployFailed",
            "does not serve Gadget",
        ),
        (
            json!({"fetch": inline(&[config_map("twice", "a"), config_map("twice", "b")])}),
            "DeployFailed",
            "twice, with different",
        ),
        (
            json!({"fetch": inline(&[config_map("x", "a"), breaking])}),
            "DeployFailed",
            "breaks the metadata",
        ),
        (
            merged(file("x.yml", quoting), values("values")),
            "DeployFailed",
            "[hidden]",
        ),
        (
            json!({"syncPeriod": "soon"}),
            "InvalidSpec",
            "spec.syncPeriod",
        ),
    ];
    let cases = cases.iter().enumerate();
    try_join_all(cases.map(async |(index, (spec, reason, words))| {
        breaks(&site, &format!("template-{index}"), spec, reason, words).await
    }))
    .await
    .map(drop)
}

#[tokio::test]
async fn sources_that_hang_and_a_template_that_loops_hold_up_no_other_app() -> Result<()> {
    let site = site!();
    let silent = Web::serve(|_| std::future::pending()).await?;
    let looping = site.app("looping", &[], file("x.yml", "#@ for i in range(1 << 30):\n#@   for j in range(1 << 30):\n#@     x = j\n#@   end\n#@ end\n")).await?;
    let mut hanging = Vec::new();
    for index in 0..5 {
        hanging.push(
            site.app(
                &format!("hanging-{index}"),
                &[],
                json!({"fetch": [{"http": {"url": silent.url("x")}}]}),
            )
            .await?,
        );
    }
    site.app("other", &[config_map("other", "a")], json!({}))
        .await?;
    site.shows("other", "a").await?;
    let last = &hanging[hanging.len() - 1];
    assert_eq!(last.get().await?["status"]["fetch"], Value::Null);
    looping
        .fails_with("TemplateFailed", "did not finish within 15s")
        .await?;
    last.fails_with("FetchFailed", "no answer in time").await?;
    for app in hanging.into_iter().chain([looping]) {
        app.delete().await?;
    }
    Ok(())
}
