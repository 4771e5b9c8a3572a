//! A value is made once, and a Secret of someone else's is never touched.

use kbind_e2e::{Result, Value, json};

use crate::{Place, QUIET, environment, fails, succeeds};

#[tokio::test]
async fn neither_a_restart_nor_an_edit_changes_a_value_and_nothing_is_written_at_rest() -> Result<()>
{
    let (cluster, [mut service]) = environment()
        .start([|cluster| cluster.secretgen().args(["--log-level=debug"])])
        .await?;
    let (place, other) = (
        Place::within(&cluster).await?,
        Place::within(&cluster).await?,
    );
    let template = json!({
        "inputResources": [{"name": "db", "ref": {"apiVersion": "v1", "kind": "Secret", "name": "db"}}],
        "template": {"stringData": {"uri": "redis://:$(.db.decodedData.password)@db"}},
    });
    let objects = [
        place.apply("Password", "db", json!({})).await?,
        place
            .apply("Certificate", "ca", json!({"isCA": true}))
            .await?,
        place
            .apply("Certificate", "leaf", json!({"caRef": {"name": "ca"}}))
            .await?,
        place.apply("RSAKey", "rsa", json!({})).await?,
        place.apply("SSHKey", "ssh", json!({})).await?,
        place.apply("SecretTemplate", "uri", template).await?,
        place
            .apply(
                "SecretExport",
                "db",
                json!({"toNamespace": other.namespace}),
            )
            .await?,
        other
            .apply(
                "SecretImport",
                "db",
                json!({"fromNamespace": place.namespace}),
            )
            .await?,
    ];
    for object in &objects {
        succeeds(object).await?;
    }
    let all_data = async || -> Result<Vec<Value>> {
        let secrets = cluster.list("secrets", "", "").await?;
        Ok(secrets
            .iter()
            .map(|secret| json!([secret["metadata"]["uid"], secret["data"]]))
            .collect())
    };
    let before = all_data().await?;
    assert_eq!(before.len(), 7);

    let mark = cluster.audit_mark()?;
    service.restart().await?;
    let user = service.user();
    kbind_e2e::eventually("a pass over each object", async || {
        let reads = cluster.requests_since(mark)?;
        let reads = reads
            .iter()
            .filter(|request| request.user == user && request.verb == "get");
        kbind_e2e::ensure!(reads.count() >= 10, "too few reads");
        Ok(())
    })
    .await?;
    cluster
        .stays_quiet(QUIET, |request| request.user == user)
        .await?;
    let mut writes = cluster.requests_since(mark)?;
    writes.retain(|request| request.user == user && request.is_write());
    assert!(writes.is_empty(), "{writes:#?}");

    service.stop().await?;
    objects[0].patch(json!({"spec": {"length": 12}})).await?;
    objects[2]
        .patch(json!({"spec": {"commonName": "new"}}))
        .await?;
    service.restart().await?;
    for object in &objects {
        succeeds(object).await?;
    }
    assert_eq!(all_data().await?, before);

    let password = place.value("db", "password").await?;
    assert!(!service.logs().contains(&password) && !service.logs().contains("PRIVATE KEY"));
    assert!(
        service
            .metrics()
            .await?
            .contains(r#"kbind_secretgen_passes_total{kind="Password",reason="AsExpected"}"#)
    );
    Ok(())
}

#[tokio::test]
async fn a_secret_follows_its_templates_metadata_and_is_made_anew_only_when_deleted() -> Result<()>
{
    let place = Place::new().await?;
    let spec = |labels| json!({"length": 8, "secretTemplate": {"metadata": {"labels": labels}}});
    place
        .apply("Password", "db", spec(json!({"old": "1"})))
        .await?;
    let (first, secret) = (place.value("db", "password").await?, place.secret("db"));
    secret.label("theirs", "2").await?;
    let password = place
        .apply("Password", "db", spec(json!({"new": "3"})))
        .await?;
    succeeds(&password).await?;
    assert_eq!(
        secret.get().await?["metadata"]["labels"],
        json!({"new": "3", "theirs": "2"})
    );
    assert_eq!(place.value("db", "password").await?, first);

    secret.delete().await?;
    assert_ne!(place.value("db", "password").await?, first);
    assert_eq!(
        secret.get().await?["metadata"]["ownerReferences"][0]["uid"],
        password.uid().await?
    );
    Ok(())
}

#[tokio::test]
async fn a_secret_that_is_not_ours_is_neither_overwritten_nor_deleted() -> Result<()> {
    let (place, source) = (Place::new().await?, Place::new().await?);
    let secret = place.put_secret("db", json!({"password": "mine"})).await?;
    let before = secret.get().await?;
    source
        .put_secret("db", json!({"password": "theirs"}))
        .await?;
    let export = source
        .apply(
            "SecretExport",
            "db",
            json!({"toNamespace": place.namespace}),
        )
        .await?;
    let import = place
        .apply(
            "SecretImport",
            "db",
            json!({"fromNamespace": source.namespace}),
        )
        .await?;
    let template = place
        .apply("SecretTemplate", "db", json!({"inputResources": []}))
        .await?;
    let password = place.apply("Password", "db", json!({})).await?;
    for object in [&import, &template, &password] {
        fails(object, "does not belong to this object").await?;
    }
    export.delete().await?;
    fails(&import, "no valid SecretExport").await?;
    assert_eq!(secret.get().await?, before);

    template.delete().await?;
    template.gone().await?;
    secret.delete().await?;
    succeeds(&password).await?;
    Ok(())
}

#[tokio::test]
async fn a_spec_that_cannot_be_met_says_why_and_makes_no_secret() -> Result<()> {
    let place = Place::new().await?;
    let shape = |texts| json!({"secretTemplate": {"stringData": texts}});
    let cases = [
        (
            "Password",
            json!({"length": 2, "digits": 3}),
            "more than spec.length",
        ),
        (
            "Password",
            json!({"length": 1_i64 << 40}),
            "between 1 and 4096",
        ),
        (
            "Password",
            shape(json!({"password": "$(valeu)"})),
            "must use $(value)",
        ),
        (
            "Password",
            shape(json!({"other": "$(value)"})),
            "data[password]: Required value",
        ),
        ("Certificate", json!({}), "set spec.caRef"),
        (
            "Certificate",
            json!({"isCA": true, "duration": 0}),
            "spec.duration",
        ),
        (
            "Certificate",
            json!({"isCA": true, "extendedKeyUsage": ["any"]}),
            "\"any\" is neither",
        ),
        (
            "Certificate",
            json!({"isCA": true, "alternativeNames": ["é"]}),
            "alternativeNames",
        ),
        (
            "Certificate",
            json!({"caRef": {"name": "nope"}}),
            "Secret nope does not exist",
        ),
        (
            "Certificate",
            json!({"caRef": {"name": "../x"}}),
            "must name another Secret",
        ),
        ("SecretExport", json!({}), "set spec.toNamespace"),
        ("SecretImport", json!({}), "spec.fromNamespace"),
    ];
    for (number, (kind, spec, words)) in cases.into_iter().enumerate() {
        fails(
            &place.apply(kind, &format!("n{number}"), spec).await?,
            words,
        )
        .await?;
    }
    assert_eq!(
        place
            .cluster
            .list("secrets", &place.namespace, "")
            .await?
            .len(),
        0
    );
    succeeds(&place.apply("Password", "n0", json!({})).await?).await?;
    Ok(())
}
