//! The service keeps no state of its own.

use kbind_e2e::{AuditEntry, Cluster, Result, json};

use crate::{API_VERSION, Offer, QUIET, USER, environment, example, has_text, note, templates};

#[tokio::test]
async fn a_restart_writes_nothing_and_catches_up_on_what_it_missed() -> Result<()> {
    let (cluster, [mut service, mut secretgen]) =
        environment().start([templates, Cluster::secretgen]).await?;
    let account = json!({"id": "account", "template": {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "${schema.metadata.name}"}}});
    let mut edited = Offer::ready(&cluster, &[note(), account]).await?;
    let mut broken = Offer::ready(&cluster, &[note()]).await?;
    let kept = edited.order("kept", json!({"text": "1"})).await?;
    let deleted = edited.order("deleted", json!({"text": "1"})).await?;
    let steady = broken.order("steady", json!({"text": "1"})).await?;
    for order in [&kept, &deleted, &steady] {
        order.ready().await?;
    }
    broken.spec()["backendConfig"]["resources"] = json!([]);
    broken.refusal("BackendReady").await?;
    cluster.apply_yaml(&example("redis")?).await?[0]
        .ready()
        .await?;
    let redis = json!({"apiVersion": API_VERSION, "kind": "Instance", "metadata": {"name": "cache"}, "spec": {"template": "redis"}});
    // No pod runs here, so this is as far as it gets.
    let is_started = |i: &kbind_e2e::Value| {
        i["status"]["message"]
            .to_string()
            .contains("server is not ready")
    };
    cluster
        .apply(&redis)
        .await?
        .eventually("its Deployment", is_started)
        .await?;
    let secret = cluster.object("secrets", "kbind-instances", "cache-redis");
    let password = secret.secret_value("password").await?;
    cluster
        .object("collections.catalog.kbind.io", "", "templates-databases")
        .exists()
        .await?;

    let is_ours = |request: &AuditEntry| request.user == USER;
    cluster.stays_quiet(QUIET, is_ours).await?;
    let mark = cluster.audit_mark()?;
    tokio::try_join!(service.restart(), secretgen.restart())?;
    kbind_e2e::eventually("all three Templates to be served again", async || {
        kbind_e2e::ensure!(service.logs().matches("serving template=").count() >= 6);
        Ok(())
    })
    .await?;
    cluster.stays_quiet(QUIET, is_ours).await?;
    let mut writes = cluster.requests_since(mark)?;
    writes.retain(|request| request.is_write() && is_ours(request));
    assert!(writes.is_empty(), "{writes:#?}");
    assert_eq!(secret.secret_value("password").await?, password);
    assert!(!service.logs().contains(&password));

    service.stop().await?;
    edited.spec()["backendConfig"]["resources"] = json!([note()]);
    edited.apply().await?;
    deleted.delete().await?;
    edited
        .map("kept")
        .patch(json!({"data": {"text": "drifted"}}))
        .await?;
    steady.patch(json!({"spec": {"text": "2"}})).await?;
    service.restart().await?;
    has_text(&edited.map("kept"), "1").await?;
    has_text(&broken.map("steady"), "2").await?;
    cluster
        .object("serviceaccounts", &edited.namespace, "kept")
        .gone()
        .await?;
    deleted.gone().await?;
    assert!(
        cluster
            .object("serviceaccounts", &edited.namespace, "deleted")
            .try_get()
            .await?
            .is_none()
    );
    Ok(())
}
