//! Following tags, and logging in.

use std::collections::BTreeSet;
use std::time::Duration;

use kbind_e2e::contracts::{REVISIONS, contract};
use kbind_e2e::sources::{PASSWORD, Registry};
use kbind_e2e::{Result, ensure, eventually, eventually_within, json, text};

use crate::{Site, bundle, refused, registry};

async fn push(registry: &Registry, tag: &str, version: &str, note: &str) -> Result<String> {
    let contract = contract(json!({"service": {"version": version}, "metadata": {"note": note}}));
    registry
        .push(&format!("orders:{tag}"), &bundle(&contract, &[])?)
        .await
}

async fn versions(site: &Site, pacto: &str, count: usize) -> Result<Vec<String>> {
    eventually("the revisions", async || {
        let all = site
            .cluster
            .list(
                REVISIONS,
                &site.namespace,
                &format!("pacto.trianalab.io/pacto={pacto}"),
            )
            .await?;
        let mut versions: Vec<_> = all
            .iter()
            .map(|it| text(&it["spec"]["version"]).to_owned())
            .collect();
        ensure!(versions.len() == count, "{versions:?}");
        versions.sort();
        Ok(versions)
    })
    .await
}

#[tokio::test]
async fn a_new_tag_is_followed_and_a_moved_one_is_reported_with_one_lookup_for_all() -> Result<()> {
    let (registry, site) = (registry!(), Site::new().await?);
    let ((front, counts), (doomed, _)) = (registry.counted().await?, registry.counted().await?);
    for version in ["1.2.0", "1.10.0"] {
        push(&registry, version, version, "first").await?;
    }
    let pinned = push(&registry, "latest", "0.1.0", "first").await?;
    let name = format!("oci://{}/orders", front.host);
    let by_digest = site.bundled("by-digest", &pinned, json!({})).await?;
    let cut_off = site
        .bundled("cut-off", &format!("{}/orders", doomed.host), json!({}))
        .await?;
    let by_tag = site
        .bundled(
            "by-tag",
            &format!("{}/orders:1.2.0", registry.host),
            json!({}),
        )
        .await?;
    let mut followers = Vec::new();
    for follower in ["a", "b", "c"] {
        followers.push(site.bundled(follower, &name, json!({})).await?);
        assert_eq!(versions(&site, follower, 2).await?, ["1.10.0", "1.2.0"]);
    }
    let status = followers[0].complies("Reference").await?;
    assert_eq!(
        (
            text(&status["resolutionPolicy"]),
            text(&status["contractVersion"])
        ),
        ("Latest", "1.10.0")
    );
    assert_eq!(
        counts.take().into_values().collect::<BTreeSet<_>>(),
        [1].into()
    );
    versions(&site, "by-tag", 2).await?;
    cut_off.complies("Reference").await?;

    doomed.break_down();
    push(&registry, "2.0.0", "2.0.0", "first").await?;
    push(&registry, "1.2.0", "1.2.0", "second").await?;
    // The same pacto.yaml beside another file.
    let same = contract(json!({"service": {"version": "1.10.0"}, "metadata": {"note": "first"}}));
    registry
        .push("orders:1.10.0", &bundle(&same, &[("README.md", "new")])?)
        .await?;
    for pacto in followers.iter().chain([&by_tag, &by_digest, &cut_off]) {
        pacto
            .patch(json!({"spec": {"checkIntervalSeconds": 30}}))
            .await?;
    }
    let checked = by_digest.complies("Reference").await?["lastReconciledAt"].take();
    eventually_within(Duration::from_secs(90), "the new tag", async || {
        ensure!(followers[2].get().await?["status"]["contractVersion"] == "2.0.0");
        Ok(())
    })
    .await?;
    for follower in &followers {
        assert_eq!(
            versions(&site, follower.name(), 4).await?,
            ["1.10.0", "1.2.0", "1.2.0", "2.0.0"]
        );
        let events = site.events(follower, "TagOverwritten", 2).await?;
        assert!(
            events
                .iter()
                .any(|it| it.contains("orders:1.10.0 was sha256:")),
            "{events:?}"
        );
        site.events(follower, "RevisionCreated", 4).await?;
    }
    assert_eq!(counts.take()["GET /v2/orders/tags/list"], 1);
    by_tag
        .eventually("the new content", |it| {
            it["status"]["metadata"]["note"] == "second"
        })
        .await?;
    by_digest
        .eventually("checked again", |it| {
            it["status"]["lastReconciledAt"] != checked
        })
        .await?;
    assert_eq!(versions(&site, "by-digest", 1).await?, ["0.1.0"]);
    assert_eq!(
        cut_off.complies("Unknown").await?["contract"]["ownerDisplay"],
        "shop"
    );
    Ok(())
}

#[tokio::test]
async fn only_the_highest_versions_of_a_large_repository_are_fetched() -> Result<()> {
    let (registry, site) = (registry!(), Site::new().await?);
    let ((front, counts), pushed) = (
        registry.counted().await?,
        push(&registry, "0.0.1", "0.0.1", "").await?,
    );
    for number in 2..=60 {
        registry.tag(&pushed, &format!("0.0.{number}")).await?;
    }
    let pacto = site
        .bundled("many", &format!("{}/orders", front.host), json!({}))
        .await?;
    let has_all = |it: &kbind_e2e::Value| {
        it["status"]["tagDigests"]
            .as_object()
            .is_some_and(|all| all.len() > 1)
    };
    let status = pacto.eventually("the other tags", has_all).await?["status"].take();
    assert!(text(&status["contract"]["resolvedRef"]).ends_with(":0.0.60"));
    assert_eq!(
        counts
            .take()
            .keys()
            .filter(|it| it.starts_with("HEAD"))
            .count(),
        32
    );
    Ok(())
}

#[tokio::test]
async fn each_form_of_pull_secret_works_and_none_opens_a_bundle_for_another() -> Result<()> {
    let (registry, site) = (registry!(), Site::new().await?);
    let (guard, pushed) = (
        registry.guarded().await?,
        push(&registry, "1.0.0", "1.0.0", "").await?,
    );
    // By digest, nothing but the cache could stand between a stranger and the bundle.
    let reference = pushed.replace(&registry.host, &guard.host);
    let with = async |name: &str| {
        site.bundled(
            name,
            &reference,
            json!({"contractRef": {"pullSecretRef": name}}),
        )
        .await
    };
    let config = |host: &str| json!({".dockerconfigjson": json!({"auths": {host: {"username": "me", "password": PASSWORD}}}).to_string()});
    let docker = "kubernetes.io/dockerconfigjson";
    for (name, type_, data) in [
        ("token", "Opaque", json!({"token": "granted\n"})),
        (
            "basic",
            "Opaque",
            json!({"username": "me", "password": PASSWORD}),
        ),
        ("docker", docker, config(&guard.host)),
    ] {
        site.secret(name, type_, data).await?;
        with(name).await?.complies("Reference").await?;
    }

    let path = "spec.contractRef.pullSecretRef";
    refused(
        &site.bundled("none", &reference, json!({})).await?,
        "REGISTRY_DENIED",
        path,
    )
    .await?;
    for (name, type_, data) in [
        ("no-keys", "Opaque", json!({"user": "me"})),
        ("other-host", docker, config("registry.example.com")),
        (
            "other-type",
            "example.com/session",
            json!({"token": "granted"}),
        ),
    ] {
        site.secret(name, type_, data).await?;
        refused(&with(name).await?, "INVALID_PULL_SECRET", path).await?;
    }
    let late = with("late").await?;
    refused(&late, "PULL_SECRET_NOT_FOUND", path).await?;
    site.secret(
        "late",
        "Opaque",
        json!({"username": "me", "password": "wrong-horse"}),
    )
    .await?;
    let message = refused(&late, "REGISTRY_DENIED", path).await?;
    site.secret(
        "late",
        "Opaque",
        json!({"username": "me", "password": PASSWORD}),
    )
    .await?;
    late.complies("Reference").await?;
    assert!(!(message + &site.service.logs()).contains("-horse"));
    Ok(())
}
