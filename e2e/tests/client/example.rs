//! The controller that docs/contributors/architecture.md walks through.

use std::time::Duration;

use kbind_e2e::{Result, binary, json, repository};

const SOURCE: &str = "crates/libs/controller/examples/banner.rs";

#[test]
fn the_manual_shows_the_whole_example_in_under_100_lines() -> Result<()> {
    let read = |path| std::fs::read_to_string(repository().join(path));
    let source = read(SOURCE)?;
    assert!(source.lines().count() < 100);
    assert!(read("docs/contributors/architecture.md")?.contains(&source));
    Ok(())
}

#[tokio::test]
async fn the_example_makes_repairs_and_reports_its_config_map_and_then_rests() -> Result<()> {
    let cluster = crate::shared().await?;
    let manifests = repository().join(SOURCE).with_extension("yaml");
    cluster
        .apply_yaml(&std::fs::read_to_string(manifests)?)
        .await?;
    let token = cluster.account_token("default", "banner").await?;
    let account = cluster.with_token(&token).await?;
    // The harness knows only our own services, so this takes the place of one.
    let program = binary("kbind-secretgen")?.with_file_name("examples/banner");
    let kubeconfig = format!("--kubeconfig={}", account.kubeconfig().display());
    let _service = cluster
        .secretgen()
        .program(program)
        .args([kubeconfig])
        .start()
        .await?;

    let namespace = cluster.new_namespace("banner").await?;
    let manifest = |api_version, kind| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "namespace": namespace}});
    let map = cluster.apply(&manifest("v1", "ConfigMap")).await?;
    let mut banner = manifest("example.kbind.io/v1", "Banner");
    banner["spec"] = json!({"text": "hello"});
    let banner = cluster.apply(&banner).await?;
    banner
        .condition("Ready", "False", "ForeignObjectExists")
        .await?;
    assert!(map.get().await?["data"].is_null());

    map.delete().await?;
    banner.ready().await?;
    map.patch(json!({"data": {"text": "changed"}})).await?;
    map.eventually("the text again", |map| map["data"]["text"] == "hello")
        .await?;
    banner.patch(json!({"spec": {"text": "bye"}})).await?;
    map.eventually("the new text", |map| map["data"]["text"] == "bye")
        .await?;
    let is_current =
        |banner: &serde_json::Value| banner["status"]["conditions"][0]["observedGeneration"] == 2;
    banner.eventually("its status", is_current).await?;
    banner.stays_quiet(Duration::from_secs(1)).await
}
