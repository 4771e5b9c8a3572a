//! Objects as kapp leaves them.

use kbind_e2e::packages::config_map;
use kbind_e2e::{Result, Value, json, merged, text};

use crate::{DEPLOYMENTS, Site, deployment, make_ready, site, with};

const ID: &str = "1700000000123456789";

/// Creates an object with kapp's marks, under kapp's field manager. `base` is its name in the manifest.
async fn leave(site: &Site, group: &str, base: &str, mut object: Value) -> Result<()> {
    let key = |name: &str| {
        format!(
            "{}/{group}/{}/{name}",
            site.namespace,
            text(&object["kind"])
        )
    };
    let sum = kbind_e2e::Run::new("md5sum").stdin(key(base)).ok().await?;
    let labels =
        json!({"kapp.k14s.io/app": ID, "kapp.k14s.io/association": format!("v1.{}", &sum[..32])});
    let identity = format!(
        "v1;{};{}",
        key(text(&object["metadata"]["name"])),
        text(&object["apiVersion"])
    );
    object = merged(
        object,
        json!({"metadata": {"labels": labels, "annotations": {"kapp.k14s.io/identity": identity, "kapp.k14s.io/original": "{}"}}}),
    );
    let scope = json!({"kapp.k14s.io/app": ID});
    object = match text(&object["kind"]) {
        "Deployment" => merged(
            object,
            json!({"spec": {"selector": {"matchLabels": scope}, "template": {"metadata": {"labels": labels}}}}),
        ),
        "Service" => merged(object, json!({"spec": {"selector": scope}})),
        _ => object,
    };
    site.cluster
        .kubectl([
            "create",
            "--field-manager=kapp",
            "-n",
            &site.namespace,
            "-f=-",
        ])
        .stdin(object.to_string())
        .ok()
        .await
        .map(drop)
}

async fn leave_record(site: &Site) -> Result<kbind_e2e::Object> {
    let kinds = [
        ("apps", "Deployment"),
        ("", "Service"),
        ("", "ConfigMap"),
        ("", "Secret"),
        ("", "PersistentVolumeClaim"),
    ]
    .map(|(group, kind)| json!({"Group": group, "Kind": kind}));
    let record = json!({"labelKey": "kapp.k14s.io/app", "labelValue": ID, "usedGKs": kinds, "lastChange": {"successful": true, "namespaces": [site.namespace]}});
    let metadata = json!({"name": "web-ctrl", "labels": {"kapp.k14s.io/is-app": ""}});
    site.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"spec": record.to_string()}})).await
}

#[tokio::test]
async fn what_kapp_has_deployed_is_taken_over_with_no_change_to_a_selector_or_a_pod_template()
-> Result<()> {
    let site = site!();
    let digest = kbind_e2e::sources::digest("");
    let web = |image: &str, map: &str| {
        let container = json!({"name": "main", "image": format!("{image}@{digest}"), "envFrom": [{"configMapRef": {"name": map}}]});
        merged(
            deployment("web"),
            json!({"spec": {"template": {"spec": {"containers": [container]}}}}),
        )
    };
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
    let versioned = |name: &str, value: &str| with(config_map(name, value), &[("versioned", "")]);
    leave(
        &site,
        "apps",
        "web",
        web("index.docker.io/library/nginx", "env-ver-7"),
    )
    .await?;
    leave(&site, "", "web", service.clone()).await?;
    leave(&site, "", "env", versioned("env-ver-7", "a")).await?;
    leave(
        &site,
        "",
        "settings",
        merged(
            config_map("settings", "a"),
            json!({"data": {"retired": "x"}}),
        ),
    )
    .await?;
    leave(
        &site,
        "",
        "stale",
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "stale"}}),
    )
    .await?;
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data-0", "labels": {"kapp.k14s.io/app": ID}}, "spec": claim});
    let claim = site.apply(claim).await?;
    let old_record = leave_record(&site).await?;
    let (workload, front) = (
        site.object(DEPLOYMENTS, "web"),
        site.object("services", "web"),
    );
    let before = [workload.get().await?, front.get().await?];

    let objects = |value: &str| {
        [
            web("nginx", "env"),
            service.clone(),
            versioned("env", value),
            config_map("settings", "a"),
        ]
    };
    let replaced = with(
        web("nginx", "env"),
        &[("update-strategy", "always-replace")],
    );
    let app = site
        .app(
            "web",
            &[&[replaced], &objects("a")[1..]].concat(),
            json!({}),
        )
        .await?;
    site.object("secrets", "stale").gone().await?;
    make_ready(&workload).await?;
    assert_eq!(
        app.succeeded().await?["status"]["deploy"]["kapp"]["associatedResources"]["label"],
        format!("kapp.k14s.io/app={ID}")
    );
    for (before, after) in before
        .iter()
        .zip([workload.get().await?, front.get().await?])
    {
        assert_eq!(
            (&after["spec"], &after["metadata"]["uid"]),
            (&before["spec"], &before["metadata"]["uid"])
        );
    }
    assert_eq!(
        site.shows("settings", "a").await?["data"],
        json!({"key": "a"})
    );
    assert_eq!(
        site.deployed("configmaps").await?,
        ["env-ver-7", "settings"]
    );
    assert!(!kbind_e2e::is_deleting(&claim.get().await?) && old_record.try_get().await?.is_none());

    // With the record lost, the status still has the label.
    site.object("configmaps", "web.app").delete().await?;
    site.app("web", &objects("b"), json!({})).await?;
    assert_eq!(
        site.shows("env-ver-8", "b").await?["metadata"]["labels"]["kapp.k14s.io/app"],
        ID
    );
    Ok(())
}
