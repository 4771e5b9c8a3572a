//! A contract in the catalog, and one for each instance of a Template.

use kbind_e2e::{Result, User, ensure, eventually, json, repository, resources::EXPORTS};

use crate::Site;

#[tokio::test]
async fn the_guides_template_reports_each_instances_compliance_and_the_catalog_shows_the_services()
-> Result<()> {
    let site = Site::new().await?;
    let example = std::fs::read_to_string(repository().join("docs/examples/worker.yaml"))?;
    for object in site
        .cluster
        .apply_yaml(&example)
        .await?
        .iter()
        .filter(|it| it.namespace().is_empty())
    {
        object.ready().await?;
    }
    let manifest = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Worker", "metadata": {"name": "mail"}, "spec": {"replicas": 0}});
    let instance = site.apply(manifest).await?;
    instance
        .eventually("compliant", |it| it["status"]["compliance"] == "Compliant")
        .await?;
    instance
        .patch(json!({"spec": {"image": "registry.example.com/other:1"}}))
        .await?;
    instance
        .eventually("a warning", |it| it["status"]["compliance"] == "Warning")
        .await?;

    site.cluster.object(EXPORTS, "", "worker").ready().await?;
    let gateway = site
        .cluster
        .gateway()
        .args(["--kubernetes-auth"])
        .start()
        .await?;
    let user = User::log_in(
        &site.cluster,
        gateway.url(),
        &site.cluster.user_token("alice")?,
    )
    .await?;
    let shows = async |args: &[&str], words: &[&str]| {
        eventually("the contract", async || {
            let page = user.kbind(args)?.ok().await?;
            ensure!(
                words.iter().all(|it| page.contains(it)) && !page.contains("oci://"),
                "{page}"
            );
            Ok(())
        })
        .await
    };
    shows(&["catalog"], &["OWNER", "platform", "Reference"]).await?;
    let details = [
        "#platform-help (chat, for support)",
        "admin (http on port 8080, internal)",
        "queue ^3.0.0 (required)",
    ];
    shows(&["catalog", "worker"], &details).await?;
    let pacto = site
        .cluster
        .object(kbind_e2e::contracts::PACTOS, "default", "worker");
    pacto
        .patch(json!({"spec": {"target": {"serviceName": "absent"}}}))
        .await?;
    shows(&["catalog", "worker"], &["NonCompliant", "ServiceExists"]).await?;
    pacto.delete().await?;
    shows(
        &["catalog", "worker", "-o=json"],
        &[r#""compliance": "Unknown""#],
    )
    .await?;
    let report = site.cluster.kbind(["check"])?.output().await?.stdout;
    assert!(
        report.contains("Pacto default/worker does not exist"),
        "{report}"
    );
    instance.delete().await?;
    instance.gone().await
}
