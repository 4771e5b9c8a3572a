//! `clusters`, `instances` and `grants`.

use kbind_e2e::{Result, documents, json};

use crate::world::{Bound, row, says, transcript};

#[tokio::test]
async fn the_inventory_shows_the_callers_own_clusters_objects_and_grants() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (name, alice) = (bound.service.name.as_str(), &bound.alice);
    let (_, copy) = bound.order("orders").await?;
    copy.set_status(json!({"phase": "Running"})).await?;

    let instances = alice
        .sees(&format!("instances {name}"), &["Running"])
        .await?;
    assert_eq!(
        row(&instances, "orders")[..5],
        [name, "default", "orders", &bound.service.api, "Running"]
    );
    let all = alice.kbind("instances -o json")?.json().await?;
    assert!(
        all["instances"]
            .as_array()
            .unwrap()
            .iter()
            .any(|i| i["export"] == name && i["name"] == "orders")
    );
    assert_eq!(
        row(
            &alice.sees("clusters", &[&format!("\n{name} ")]).await?,
            name
        )[..5],
        [name, name, "alice", "Live", "1"]
    );
    assert_eq!(
        row(&alice.kbind("grants")?.ok().await?, name)[..5],
        [&bound.grant, name, name, "alice", "Ready"]
    );

    let carol = bound.provider.log_in("carol").await?;
    for words in [
        "clusters",
        "grants",
        "grants -o yaml",
        "instances",
        &format!("instances {name}"),
    ] {
        assert!(!carol.kbind(words)?.ok().await?.contains(name), "{words}");
    }
    says(
        &carol
            .kbind(&format!("grants revoke {} --yes", bound.grant))?
            .fails()
            .await?,
        &["you hold no Grant"],
    );
    Ok(())
}

#[tokio::test]
async fn rotating_keeps_the_sync_going_and_revoking_keeps_the_data() -> Result<()> {
    let bound = Bound::new(json!({"credentials": "Static"})).await?;
    let (object, copy) = bound.order("orders").await?;
    let first = bound.secret().secret_value("kubeconfig").await?;
    let rotation = async || {
        anyhow::Ok(bound.provider.grants(&bound.service).await?[0]["spec"]["rotation"].clone())
    };

    let elsewhere = bound
        .alice
        .at(&bound.provider.cluster)
        .kbind(&format!("grants rotate {} --yes", bound.grant))?;
    says(
        &elsewhere.fails().await?,
        &["has no Connection", "--context"],
    );
    bound.kbind("grants rotate", "")?.fails().await?;
    says(
        &transcript(bound.kbind("grants rotate", "--dry-run")?).await?,
        &["end the old one in 1h"],
    );
    assert!(rotation().await?.is_null());

    bound
        .kbind("grants rotate", "--grace 0s --yes")?
        .ok()
        .await?;
    assert_eq!(
        rotation().await?,
        json!({"count": 1, "gracePeriodSeconds": 0})
    );
    let second = bound.secret().secret_value("kubeconfig").await?;
    assert_ne!(first, second);
    object.patch(json!({"spec": {"size": "large"}})).await?;
    copy.eventually("large", |copy| copy["spec"]["size"] == "large")
        .await?;

    let printed = documents(&bound.kbind("grants rotate", "-o yaml --yes")?.ok().await?)?;
    assert_eq!(
        printed
            .iter()
            .map(|object| &object["kind"])
            .collect::<Vec<_>>(),
        ["Secret"]
    );
    assert_eq!(bound.secret().secret_value("kubeconfig").await?, second);

    says(
        &bound.kbind("grants revoke", "")?.fails().await?,
        &["--yes"],
    );
    bound.provider.grant(&bound.service).await?;
    says(
        &transcript(bound.kbind("grants revoke", "--yes")?).await?,
        &["Revoked"],
    );
    assert!(bound.provider.grants(&bound.service).await?.is_empty());
    copy.get().await.map(drop)
}
