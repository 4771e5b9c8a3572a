//! A value that is lost is never replaced in silence, and one that is restored is kept.

use std::time::{Duration, Instant};

use kbind_e2e::{Result, condition, ensure, eventually, json};

use crate::{Place, QUIET, fails, reaches, succeeds};

/// Waits for this many Warning Events with this reason, and gives their messages.
async fn warnings(place: &Place, name: &str, reason: &str, count: usize) -> Result<String> {
    place
        .cluster
        .warnings(&place.namespace, name, reason, count)
        .await
}

#[tokio::test]
async fn each_generator_warns_when_its_secret_was_deleted_or_emptied() -> Result<()> {
    let place = Place::new().await?;
    let opaque = json!({"secretTemplate": {"type": "Opaque"}});
    for (kind, spec) in [
        ("Password", opaque.clone()),
        ("RSAKey", json!({})),
        ("SSHKey", opaque),
        ("Certificate", json!({"isCA": true})),
    ] {
        let name = kind.to_lowercase();
        let (object, secret) = (place.apply(kind, &name, spec).await?, place.secret(&name));
        succeeds(&object).await?;
        warnings(&place, &name, "Regenerated", 0).await?;
        secret.delete().await?;
        ensure!(
            warnings(&place, &name, "Regenerated", 1)
                .await?
                .contains("deleted")
        );
        secret.patch(json!({"data": null})).await?;
        ensure!(
            warnings(&place, &name, "Regenerated", 2)
                .await?
                .contains("emptied")
        );
        ensure!(secret.get().await?["data"].is_object());
    }

    // Half a pair is worth more than a new one.
    let private = place.value("rsakey", "key.pem").await?;
    place
        .secret("rsakey")
        .patch(json!({"data": {"pub.pem": null}}))
        .await?;
    let key = place
        .cluster
        .object("rsakeys.secretgen.k14s.io", &place.namespace, "rsakey");
    fails(&key, "has lost the key pub.pem").await?;
    assert_eq!(place.value("rsakey", "key.pem").await?, private);
    Ok(())
}

#[tokio::test]
async fn restored_owners_take_their_secrets_back_in_either_order_and_no_others() -> Result<()> {
    let (place, from, mapped) = tokio::try_join!(Place::new(), Place::new(), Place::new())?;
    from.put_secret("import", json!({"password": "p"})).await?;
    from.apply(
        "SecretExport",
        "import",
        json!({"toNamespace": place.namespace}),
    )
    .await?;
    let template = json!({"inputResources": [], "template": {"stringData": {"password": "t"}}});
    let mut backups = Vec::new();
    for (kind, name, spec) in [
        ("Password", "secret-first", json!({})),
        ("Password", "owner-first", json!({})),
        ("SecretTemplate", "template", template),
        (
            "SecretImport",
            "import",
            json!({"fromNamespace": from.namespace}),
        ),
    ] {
        let (owner, secret) = (place.apply(kind, name, spec).await?, place.secret(name));
        succeeds(&owner).await?;
        backups.push((owner.back_up().await?, secret.back_up().await?));
        owner.delete().await?;
        secret.gone().await?;
    }
    let mut moved = backups[0].clone();
    for object in [&mut moved.0, &mut moved.1] {
        object["metadata"]["namespace"] = mapped.namespace.as_str().into();
    }
    let mut restored = Vec::new();
    for (owner, secret) in backups.iter().chain([&moved]) {
        let cluster = &place.cluster;
        let (owner, live) = if owner["metadata"]["name"] == "owner-first" {
            let owner = cluster.create(owner).await?;
            reaches(&owner, "Reconciling", "waits").await?;
            (owner, cluster.create(secret).await?)
        } else {
            // A pass that was under way may have made it once more, for the collector to take.
            let live = eventually("its name", async || cluster.create(secret).await).await?;
            (cluster.create(owner).await?, live)
        };
        succeeds(&owner).await?;
        let now = live.get().await?;
        assert_eq!(now["data"], secret["data"]);
        assert_eq!(
            now["metadata"]["ownerReferences"][0]["uid"],
            owner.uid().await?
        );
        restored.push((owner, live));
    }
    warnings(&place, "owner-first", "Regenerated", 0).await?;

    // A duplicate under another name, another kind's, and one from another namespace.
    for (name, backup, within) in [
        ("duplicate", &backups[0], &place),
        ("template", &backups[2], &mapped),
        ("owner-first", &backups[1], &mapped),
    ] {
        let secret = within.put("v1", "Secret", name, backup.1.clone()).await?;
        let before = secret.get().await?;
        fails(
            &within.apply("Password", name, json!({})).await?,
            "does not belong",
        )
        .await?;
        assert_eq!(secret.get().await?, before);
    }
    for (owner, secret) in &restored {
        owner.delete().await?;
        secret.gone().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_fight_over_a_secret_backs_off_and_says_so() -> Result<()> {
    let place = Place::new().await?;
    let spec = json!({"inputResources": [], "template": {"stringData": {"k": "ours"}}});
    let template = place.apply("SecretTemplate", "s", spec).await?;
    let (began, mut repairs) = (Instant::now(), 0);
    while repairs < 4 || began.elapsed() < Duration::from_secs(3) {
        place.until_value("s", "k", "ours").await?;
        place
            .secret("s")
            .patch(json!({"stringData": {"k": "theirs"}}))
            .await?;
        repairs += 1;
    }
    ensure!(repairs <= 6, "{repairs} repairs in {:?}", began.elapsed());
    let status = fails(&template, "keeps changing").await?;
    assert_eq!(condition(&status, "ReconcileFailed")["reason"], "Contested");
    let events = place.cluster.events(&place.namespace, "s").await?;
    ensure!(
        events.iter().any(|event| event["reason"] == "Contested"),
        "{events:?}"
    );

    // An edit of the owner is no repair, and does not wait.
    template
        .patch(json!({"spec": {"template": {"stringData": {"k": "new"}}}}))
        .await?;
    succeeds(&template).await?;
    assert_eq!(place.value("s", "k").await?, "new");
    place.secret("s").stays_quiet(QUIET).await
}

#[tokio::test]
async fn a_value_that_was_moved_to_its_new_key_stays() -> Result<()> {
    let place = Place::new().await?;
    let spec =
        |key: &str| json!({"secretTemplate": {"type": "Opaque", "stringData": {key: "$(value)"}}});
    succeeds(&place.apply("Password", "moved", spec("old")).await?).await?;
    succeeds(&place.apply("Password", "moved", spec("new")).await?).await?;
    let secret = place.secret("moved");
    let value = secret.get().await?["data"]["old"].take();
    ensure!(value.is_string());
    secret
        .patch(json!({"data": {"old": null, "new": value}}))
        .await?;
    secret
        .stays(QUIET, "the same", |secret| secret["data"]["new"] == value)
        .await
}
