//! The options of kapp that say where an object goes, whether it is awaited, and whose it is.

use kbind_e2e::packages::config_map;
use kbind_e2e::{Result, json, merged};

use crate::{DEPLOYMENTS, deployment, site, with};

#[tokio::test]
async fn map_ns_moves_objects_and_must_name_every_namespace() -> Result<()> {
    let site = site!();
    let placed = |name: &str, namespace: &str| {
        let metadata = json!({"metadata": {"namespace": namespace}});
        merged(config_map(name, "a"), metadata)
    };
    let spec = json!({"deploy": [{"kapp": {"mapNs": [format!("upstream={}", site.namespace)]}}]});
    let objects = [placed("mapped", "upstream"), placed("stray", "other")];
    site.app("web", &objects[..1], spec.clone())
        .await?
        .succeeded()
        .await?;
    assert_eq!(site.deployed("configmaps").await?, ["mapped"]);
    site.app("web", &objects, spec)
        .await?
        .fails_with("DeployFailed", "no entry for the namespace other")
        .await?;
    assert_eq!(site.deployed("configmaps").await?, ["mapped"]);
    Ok(())
}

#[tokio::test]
async fn an_object_with_disable_wait_does_not_hold_up_its_app() -> Result<()> {
    let site = site!();
    let unready = with(deployment("web"), &[("disable-wait", "")]);
    let app = site.app("web", &[unready], json!({})).await?;
    app.succeeded().await?;
    assert_eq!(site.deployed(DEPLOYMENTS).await?, ["web"]);
    Ok(())
}

#[tokio::test]
async fn what_others_made_goes_with_the_app_only_if_it_is_owned_for_deletion() -> Result<()> {
    let site = site!();
    let app = site
        .app("web", &[config_map("own", "a")], json!({}))
        .await?;
    app.succeeded().await?;
    let own = site.shows("own", "a").await?;
    let labels = json!({"metadata": {"labels": own["metadata"]["labels"]}});
    let made = |name: &str| merged(config_map(name, "a"), labels.clone());
    site.apply(made("kept")).await?;
    site.apply(with(made("owned"), &[("owned-for-deletion", "")]))
        .await?;
    // One watch shows all three, so this repair proves that the service has seen the other two.
    site.object("configmaps", "own").delete().await?;
    site.shows("own", "a").await?;
    app.delete().await?;
    app.gone().await?;
    assert_eq!(site.deployed("configmaps").await?, ["kept"]);
    Ok(())
}
