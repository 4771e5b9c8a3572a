//! `bind`.

use kbind_e2e::{Result, documents, json, unique};

use crate::world::{Bound, Provider, consumer, says, transcript};

#[tokio::test]
async fn export_reviews_asks_binds_and_prints_an_example_that_works() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Provider::shared(), consumer())?;
    let rule = json!({"resource": "secrets", "direction": "FromProvider", "selector": {"names": ["login"]}});
    let service = provider
        .offer(json!({"defaults": {"relatedResources": [rule]}}))
        .await?;
    let alice = provider.log_in("alice").await?.at(&consumer);
    let export = format!("{0} --consumer-id {0} --group team-a", service.name);

    let review = [
        "Reads from your cluster",
        &service.api,
        "Writes to your cluster",
        "Secrets named login",
    ];
    says(
        &transcript(alice.kbind(&format!("{export} --dry-run --yes"))?).await?,
        &review,
    );
    says(
        &alice.kbind(&export)?.stdin("y\n").fails().await?,
        &["no terminal", "--yes"],
    );
    let declined = alice
        .terminal(&export, "\n")?
        .env("NO_COLOR", "1")
        .output()
        .await?;
    says(&declined.stdout, &["[y/N]", "✗ cancelled"]);
    assert_eq!(declined.code, Some(1));
    assert!(provider.grants(&service).await?.is_empty());

    let bound = alice.kbind(&format!("{export} --yes"))?.output().await?;
    says(
        &bound.stderr,
        &[
            "Created Connection",
            "Created ClusterBinding",
            "Created ClusterRole kbind:bundle:",
            "is ready",
        ],
    );
    assert!(!bound.stderr.contains('\u{1b}'));
    consumer
        .kubectl(["apply", "-f", "-"])
        .stdin(bound.stdout)
        .ok()
        .await?;
    assert_eq!(
        provider.copy(&service, "example").await?.get().await?["spec"],
        json!({"size": "small"})
    );

    // A team mate who names neither the cluster nor the team finds the same Grant.
    let bob = provider.log_in("bob").await?.at(&consumer);
    let again = transcript(bob.kbind(&service.name)?).await?;
    says(&again, &["permissions have not changed", "team-a"]);
    assert_eq!(again.matches("is unchanged").count(), 6, "{again}");
    let grants = provider.grants(&service).await?;
    assert_eq!(
        grants
            .iter()
            .map(|g| &g["spec"]["identity"]["subject"])
            .collect::<Vec<_>>(),
        ["group:kubernetes#team-a"]
    );
    Ok(())
}

#[tokio::test]
async fn run_again_it_shows_what_changed_and_asks() -> Result<()> {
    let rule = |name| json!({"resource": "configmaps", "direction": "FromConsumer", "selector": {"names": [name]}});
    let bound = Bound::new(json!({"defaults": {"relatedResources": [rule("old")]}})).await?;
    let export = bound
        .provider
        .cluster
        .object("exports.catalog.kbind.io", "", &bound.service.name);
    let offer = async |rules: kbind_e2e::Value| {
        export
            .patch(json!({"spec": {"defaults": {"relatedResources": rules}}}))
            .await?;
        let name = &rules[0]["selector"];
        bound
            .provider
            .listed(&bound.service, |detail| {
                detail["relatedRules"][0]["selector"] == *name
            })
            .await
    };
    let rules =
        async || anyhow::Ok(bound.binding().get().await?["spec"]["relatedResources"].clone());

    offer(json!([rule("new")])).await?;
    let asked = bound.kbind("export", "")?.fails().await?;
    says(
        &asked,
        &[
            "- no longer: ConfigMaps named old",
            "+ new: ConfigMaps named new",
            "--yes",
        ],
    );
    assert_eq!(rules().await?[0]["selector"]["names"], json!(["old"]));
    says(
        &transcript(bound.kbind("export", "--yes")?).await?,
        &["Changed relatedResources of ClusterBinding"],
    );

    // A rule goes even if another tool wrote it.
    bound
        .binding()
        .patch(json!({"spec": {"relatedResources": [rule("by-hand")]}}))
        .await?;
    offer(json!([])).await?;
    bound.kbind("export", "--yes")?.ok().await?;
    assert!(rules().await?[0].is_null());
    Ok(())
}

#[tokio::test]
async fn a_printed_bundle_is_read_by_kubectl_exactly() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Provider::shared(), consumer())?;
    let words = [
        "no",
        "y",
        "0644",
        "1e3",
        "1_000",
        "0x1f",
        "0o7",
        "null",
        "2001-01-01",
        "1.0",
        "off",
    ];
    let labels: serde_json::Map<_, _> = words
        .iter()
        .map(|word| ((*word).into(), json!(word)))
        .collect();
    let selector =
        json!({"names": ["no", "0644", "1e3"], "labelSelector": {"matchLabels": labels}});
    let rule = json!({"resource": "secrets", "direction": "FromProvider", "selector": selector});
    let service = provider
        .offer(json!({"credentials": "Static", "defaults": {"relatedResources": [rule]}}))
        .await?;
    // She has no kubeconfig at all.
    let alice = provider.log_in("alice").await?;
    let export = |flags: &str| alice.kbind(&format!("export {} {flags}", service.name));
    says(
        &export("-o yaml")?.fails().await?,
        &["rebuilt cluster", "--consumer-id"],
    );

    consumer.namespace("0644").await?;
    let bundle = export("-o yaml --consumer-id 1e3 -n 0644")?.ok().await?;
    consumer
        .kubectl(["apply", "-f", "-"])
        .stdin(bundle)
        .ok()
        .await?;
    let grant = provider.grant(&service).await?;
    let binding = consumer
        .object("bindings.core.kbind.io", "0644", &grant)
        .ready()
        .await?;
    assert_eq!(binding["spec"]["relatedResources"][0]["selector"], selector);
    assert_eq!(
        consumer
            .object("connections.core.kbind.io", "", &grant)
            .get()
            .await?["spec"]["consumerID"],
        "1e3"
    );

    let for_git = documents(
        &export("-o yaml --consumer-id 1e3 --without-secret --without-rbac")?
            .ok()
            .await?,
    )?;
    assert_eq!(
        for_git
            .iter()
            .map(|object| &object["kind"])
            .collect::<Vec<_>>(),
        ["Connection", "ClusterBinding"]
    );
    assert_eq!(
        export("-o json --consumer-id 1e3")?.json().await?["items"][0]["kind"],
        "Secret"
    );
    Ok(())
}

#[tokio::test]
async fn a_rule_that_reads_every_secret_needs_its_own_flag() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Provider::shared(), consumer())?;
    let rule = json!({"resource": "secrets", "direction": "FromConsumer"});
    let service = provider
        .offer(json!({"defaults": {"relatedResources": [rule]}}))
        .await?;
    let alice = provider.log_in("alice").await?.at(&consumer);
    let namespace = consumer.new_namespace("shop").await?;
    let export = format!(
        "export {0} --consumer-id {0} -n {namespace} --yes",
        service.name
    );
    for flags in ["", "-o yaml"] {
        says(
            &alice.kbind(&format!("{export} {flags}"))?.fails().await?,
            &["--accept-untrusted-claims"],
        );
    }
    assert!(provider.grants(&service).await?.is_empty());

    let accepted = transcript(alice.kbind(&format!("{export} --accept-untrusted-claims"))?).await?;
    says(
        &accepted,
        &[
            &format!("! Every Secret in the namespace {namespace}"),
            &format!("Created Binding {namespace}/"),
        ],
    );
    Ok(())
}

#[tokio::test]
async fn export_does_not_wait_for_what_waiting_cannot_mend() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Provider::shared(), consumer())?;
    let service = provider.offer(json!({})).await?;
    consumer.apply(&service.crd()).await?;
    let alice = provider.log_in("alice").await?.at(&consumer);
    let export = |flags: &str| {
        alice.kbind(&format!(
            "export {} --consumer-id {} --yes {flags}",
            service.name,
            unique("id")
        ))
    };

    says(
        &export("-n nowhere")?.fails().await?,
        &["has no namespace nowhere"],
    );
    says(
        &export("")?.fails().await?,
        &["gets no roles", "its own CRD"],
    );
    assert!(provider.grants(&service).await?.is_empty());
    let error = export("--without-rbac")?.fails().await?;
    says(&error, &["does not sync", &service.api]);
    says(
        &alice
            .kbind(&format!("status {}", service.name))?
            .ok()
            .await?,
        &["CRDExists"],
    );
    Ok(())
}
