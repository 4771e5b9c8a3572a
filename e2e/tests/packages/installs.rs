//! PackageRepositories and PackageInstalls.

use std::time::Duration;

use kbind_e2e::packages::APPS;
use kbind_e2e::{Object, Result, Value, eventually, json, merged};

use crate::{PACKAGES, Site, package, site};

const NAME: &str = "hello.example.com";

async fn repository(site: &Site, name: &str, packages: &[Value]) -> Result<Object> {
    let files = packages.iter().enumerate().map(|(index, package)| {
        (
            format!("packages/{index}.yml"),
            Value::from(package.to_string()),
        )
    });
    let spec = json!({"fetch": {"inline": {"paths": files.collect::<serde_json::Map<_, _>>()}}});
    site.apply(json!({"apiVersion": "packaging.carvel.dev/v1alpha1", "kind": "PackageRepository", "metadata": {"name": name}, "spec": spec})).await
}

async fn install(site: &Site, constraints: &str, spec: Value) -> Result<Object> {
    let own = json!({"serviceAccountName": "deployer", "packageRef": {"refName": NAME, "versionSelection": {"constraints": constraints}}});
    site.apply(json!({"apiVersion": "packaging.carvel.dev/v1alpha1", "kind": "PackageInstall", "metadata": {"name": "hello"}, "spec": merged(own, spec)})).await
}

#[tokio::test]
async fn an_install_follows_its_repository_refuses_a_downgrade_and_removes_all_that_it_made()
-> Result<()> {
    let site = site!();
    let install = install(&site, "1.x", json!({})).await?;
    install.fails_with("NoVersion", "was not found").await?;
    let mut all = vec![package(NAME, "1.0.0")];
    let source = repository(&site, "source", &all).await?;
    site.shows("result", "1.0.0 hello").await?;
    let too_new = merged(
        package(NAME, "1.3.0"),
        json!({"spec": {"kubernetesVersionSelection": {"constraints": ">=9.0.0"}}}),
    );
    all.extend([
        package(NAME, "1.1.0+build.1"),
        package(NAME, "1.2.0-rc.1"),
        too_new,
        package(NAME, "2.0.0"),
    ]);
    repository(&site, "source", &all).await?.succeeded().await?;
    install
        .eventually("the new version", |it| {
            it["status"]["version"] == "1.1.0+build.1"
        })
        .await?;
    install.succeeded().await?;

    repository(&site, "source", &all[..1]).await?;
    install
        .fails_with("Downgrade", "from 1.1.0+build.1")
        .await?;
    site.shows("result", "1.1.0+build.1 hello").await?;
    install
        .annotate("packaging.carvel.dev/downgradable", "")
        .await?;
    site.shows("result", "1.0.0 hello").await?;

    repository(&site, "source", &[json!({"apiVersion": "data.packaging.carvel.dev/v1alpha1", "kind": "PackageMetadata", "metadata": {"name": NAME}})])
        .await?
        .fails_with("TemplateFailed", "deletes nothing")
        .await?;
    assert_eq!(
        site.cluster
            .list(PACKAGES, &site.namespace, "")
            .await?
            .iter()
            .filter(|it| it["spec"]["refName"] == NAME)
            .count(),
        1
    );
    for object in [install, source] {
        object.delete().await?;
        object.gone().await?;
    }
    for resource in [
        "configmaps",
        APPS,
        "internalpackages.internal.packaging.carvel.dev",
    ] {
        assert_eq!(
            site.cluster.list(resource, &site.namespace, "").await?,
            Vec::<Value>::new()
        );
    }
    Ok(())
}

#[tokio::test]
async fn values_that_break_the_schema_are_named_and_reach_nothing() -> Result<()> {
    let site = site!();
    site.apply(package(NAME, "1.0.0")).await?;
    site.secret("values", json!({"values.yml": "greting: hi"}))
        .await?;
    let install = install(
        &site,
        "1.0.0",
        json!({"values": [{"secretRef": {"name": "values"}}]}),
    )
    .await?;
    install
        .fails_with(
            "InvalidValues",
            "values.greting: there is no such field; did you mean greeting?",
        )
        .await?;
    assert_eq!(site.object(APPS, "hello").try_get().await?, None);
    site.secret("values", json!({"values.yml": "\u{feff}greeting: hi\r\n"}))
        .await?;
    site.shows("result", "1.0.0 hi").await?;
    site.secret("values", json!({"values.yml": "greeting: [hi]"}))
        .await?;
    for object in [&install, &site.object(APPS, "hello")] {
        object
            .fails_with("InvalidValues", "values.greeting: must be of type string")
            .await?;
    }

    let overlay = "#@ load(\"@ytt:overlay\", \"overlay\")\n#@overlay/match by=overlay.all\n---\ndata:\n  key: overlaid\n";
    site.secret("overlay", json!({"overlay.yml": overlay}))
        .await?;
    install.patch(json!({"metadata": {"annotations": {"ext.packaging.carvel.dev/ytt-paths-from-secret-name.0": "overlay"}}, "spec": {"values": null}})).await?;
    site.shows("result", "overlaid").await?;
    install
        .patch(json!({"spec": {"paused": true, "noopDelete": true}}))
        .await?;
    site.object(APPS, "hello")
        .eventually("paused", |app| app["spec"]["paused"] == true)
        .await?;
    install.delete().await?;
    install.gone().await?;
    site.shows("result", "overlaid").await.map(drop)
}

#[tokio::test]
async fn of_two_repositories_the_higher_revision_wins_and_the_other_steps_in() -> Result<()> {
    let site = site!();
    let revised = |revision: &str, notes: &str| {
        merged(
            package(NAME, "1.0.0"),
            json!({"metadata": {"annotations": {"packaging.carvel.dev/revision": revision}}, "spec": {"releaseNotes": notes}}),
        )
    };
    let stored = site.object(PACKAGES, &format!("{NAME}.1.0.0"));
    repository(&site, "first", &[revised("1.9", "first")])
        .await?
        .succeeded()
        .await?;
    repository(&site, "second", &[revised("1.9", "second")])
        .await?
        .fails_with("DeployFailed", "/first, with other content")
        .await?;
    let second = repository(&site, "second", &[revised("1.10", "second")]).await?;
    second.succeeded().await?;
    assert_eq!(stored.get().await?["spec"]["releaseNotes"], "second");
    second.delete().await?;
    eventually("the first again", async || {
        kbind_e2e::ensure!(stored.get().await?["spec"]["releaseNotes"] == "first");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn values_may_be_overlays_and_a_manually_controlled_app_is_left_alone() -> Result<()> {
    let site = site!();
    site.apply(package(NAME, "1.0.0")).await?;
    let overlay = "#@data/values\n---\ngreeting: #@ \"hi\".upper()\n";
    site.secret("values", json!({"a.yml": overlay})).await?;
    let install = install(&site, "1.x", json!({})).await?;
    let annotations = json!({"ext.packaging.carvel.dev/ytt-data-values-overlays": ""});
    let values = json!([{"secretRef": {"name": "values"}}]);
    install
        .patch(json!({"metadata": {"annotations": annotations}, "spec": {"values": values}}))
        .await?;
    site.shows("result", "1.0.0 HI").await?;

    let (app, manual) = (
        site.object(APPS, "hello"),
        "ext.packaging.carvel.dev/manually-controlled",
    );
    app.annotate(manual, "").await?;
    let spec = app.get().await?["spec"].clone();
    site.apply(package(NAME, "1.1.0")).await?;
    app.stays(Duration::from_secs(3), "as it was", |app| {
        app["spec"] == spec
    })
    .await?;
    app.patch(json!({"metadata": {"annotations": {manual: null}}}))
        .await?;
    site.shows("result", "1.1.0 HI").await.map(drop)
}
