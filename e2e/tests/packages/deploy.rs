//! Applying, repairing, pruning and deleting, as the App's own account.

use std::time::Duration;

use kbind_e2e::packages::{config_map, inline, is_in_state};
use kbind_e2e::{Environment, Result, Value, json, merged, packages, text};

use crate::{DEPLOYMENTS, deployment, make_ready, site, with};

fn options(flags: &[&str]) -> Value {
    json!({"deploy": [{"kapp": {"rawOptions": flags}}]})
}

#[tokio::test]
async fn drift_and_lost_readiness_show_at_once_and_an_autoscaler_keeps_its_replicas() -> Result<()>
{
    let site = site!();
    let app = site
        .app(
            "web",
            &[config_map("settings", "a"), deployment("web")],
            json!({"syncPeriod": "1h"}),
        )
        .await?;
    let (map, web) = (
        site.object("configmaps", "settings"),
        site.object(DEPLOYMENTS, "web"),
    );
    make_ready(&web).await?;
    app.succeeded().await?;
    map.patch(json!({"data": {"key": "edited", "other": "theirs"}}))
        .await?;
    assert_eq!(
        site.shows("settings", "a").await?["data"]["other"],
        "theirs"
    );
    map.delete().await?;
    site.shows("settings", "a").await?;

    site.cluster
        .kubectl([
            "scale",
            "-n",
            &site.namespace,
            "deployment/web",
            "--replicas=4",
        ])
        .ok()
        .await?;
    let waiting = app
        .eventually("waiting", |app| is_in_state(app, "Reconciling"))
        .await?;
    assert!(
        text(&waiting["status"]["friendlyDescription"]).contains("/web: "),
        "{waiting}"
    );
    web.stays(Duration::from_secs(2), "scaled", |web| {
        web["spec"]["replicas"] == 4
    })
    .await?;
    app.patch(json!({"spec": {"fetch": inline(&[merged(deployment("web"), json!({"spec": {"replicas": 2}}))])}})).await?;
    web.eventually("the new number", |web| web["spec"]["replicas"] == 2)
        .await?;
    map.gone().await
}

#[tokio::test]
async fn nothing_is_written_or_run_at_rest_and_nothing_is_written_after_a_restart() -> Result<()> {
    let _programs = site!();
    let environment =
        Environment::default().konnector_chart(json!({"packages": {"enabled": true}}));
    let (cluster, [mut service]) = environment
        .start([|cluster| cluster.packages().args(["--leader-elect"])])
        .await?;
    cluster.add_deployer("default", &["*"]).await?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "b"}});
    let stray = merged(
        config_map("stray", "a"),
        json!({"colour": "red", "metadata": {"shape": "round"}}),
    );
    let objects = [
        with(
            config_map("versioned", "a"),
            &[("versioned", ""), ("nonce", "")],
        ),
        secret,
    ];
    let repository = kbind_e2e::sources::folder(&[(
        "all.yml",
        text(&inline(&objects)[0]["inline"]["paths"]["objects.yml"]),
    )])?;
    kbind_e2e::sources::commit(&repository).await?;
    let web = kbind_e2e::sources::Web::git(&repository).await?;
    let fetch =
        json!({"spec": {"fetch": [{"git": {"url": web.url("app"), "ref": "origin/develop"}}]}});
    cluster
        .apply(&merged(packages::app("default", "rest", &[]), fetch))
        .await?
        .succeeded()
        .await?;
    let lenient = cluster
        .apply(&packages::app("default", "stray", &[stray]))
        .await?;
    assert!(text(&lenient.succeeded().await?["status"]["deploy"]["stdout"]).contains(".colour"));

    let (mark, runs) = (
        cluster.audit_mark()?,
        service.metric("kbind_packages_program_runs_total").await?,
    );
    tokio::time::sleep(Duration::from_secs(33)).await;
    assert_eq!(
        service
            .metric("kbind_packages_program_runs_total")
            .await?
            .to_string(),
        runs.to_string()
    );
    assert!(
        cluster
            .requests_since(mark)?
            .iter()
            .any(|it| it.name == "rest.app"),
        "no sync has happened"
    );
    service.stop().await?;
    service.restart().await?;
    kbind_e2e::eventually("both renders", async || {
        kbind_e2e::ensure!(
            service
                .metric("kbind_packages_program_runs_total{program=\"ytt\"")
                .await?
                >= 2.0
        );
        Ok(())
    })
    .await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let mut writes = cluster.requests_since(mark)?;
    writes.retain(|it| {
        it.is_write()
            && it.code < 300
            && it.user == service.user()
            && !it.uri.contains("dryRun")
            && !it.uri.contains("/leases")
            && !it.uri.contains("accessreviews")
    });
    assert_eq!(writes.iter().map(|it| &it.uri).collect::<Vec<_>>(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn an_app_can_do_only_what_its_account_can() -> Result<()> {
    let site = site!();
    site.cluster
        .add_deployer(&site.namespace, &["configmaps"])
        .await?;
    let app = site
        .app("narrow", &[config_map("old", "a")], json!({}))
        .await?;
    app.succeeded().await?;
    let elsewhere = merged(
        config_map("x", "a"),
        json!({"metadata": {"namespace": "kube-system"}}),
    );
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "never"}});
    for (object, words) in [
        (deployment("web"), "deployments"),
        (elsewhere, "kube-system"),
        (namespace, "namespaces"),
    ] {
        app.patch(json!({"spec": {"fetch": inline(&[config_map("new", "a"), object])}}))
            .await?;
        let failed = app.fails_with("Forbidden", words).await?;
        assert!(
            text(&failed["status"]["usefulErrorMessage"])
                .contains(&format!("{}:deployer", site.namespace))
        );
        assert_eq!(site.deployed("configmaps").await?, ["old"]);
    }
    app.patch(json!({"spec": {"serviceAccountName": null}}))
        .await?;
    app.fails_with("InvalidSpec", "serviceAccountName").await?;

    app.patch(json!({"spec": {"serviceAccountName": "deployer", "fetch": inline(&[config_map("old", "a")])}})).await?;
    let mended = app.succeeded().await?;
    assert!(
        !mended["status"].to_string().contains("orbidden"),
        "{}",
        mended["status"]
    );
    site.object("serviceaccounts", "deployer").delete().await?;
    app.fails_with("AccountMissing", "does not exist").await?;
    app.delete().await?;
    app.fails_with("AccountMissing", "spec.noopDelete").await?;
    app.patch(json!({"spec": {"noopDelete": true}})).await?;
    app.gone().await?;
    assert_eq!(site.deployed("configmaps").await?, ["old"]);
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_deploys_unless_it_names_a_file_or_a_program() -> Result<()> {
    let (site, target) = (site!(), site!());
    let token = site
        .cluster
        .account_token(&target.namespace, "deployer")
        .await?;
    let kubeconfig = site.cluster.kubeconfig_for(&token, &target.namespace);
    let mut with_file: Value = serde_json::from_str(&kubeconfig)?;
    with_file["users"][0]["user"] = json!({"tokenFile": site.cluster.save("token", &token)?});
    site.secret("target", json!({"value": with_file.to_string()}))
        .await?;
    let spec =
        json!({"serviceAccountName": null, "cluster": {"kubeconfigSecretRef": {"name": "target"}}});
    let app = site
        .app("far", &[config_map("settings", "a")], spec)
        .await?;
    app.fails_with("AccountMissing", "tokenFile").await?;
    site.secret("target", json!({"value": kubeconfig})).await?;
    target.shows("settings", "a").await?;
    target.object("configmaps", "far.app").exists().await?;
    app.delete().await?;
    app.gone().await?;
    assert_eq!(
        site.cluster
            .list("configmaps", &target.namespace, "")
            .await?,
        Vec::<Value>::new()
    );
    Ok(())
}

#[tokio::test]
async fn pruning_spares_what_is_orphaned_or_was_made_by_a_controller_and_another_apps_object_is_refused()
-> Result<()> {
    let site = site!();
    site.apply(config_map("adopted", "by hand")).await?;
    let objects = [
        config_map("adopted", "a"),
        config_map("dropped", "a"),
        with(config_map("orphan", "a"), &[("delete-strategy", "orphan")]),
    ];
    let app = site.app("first", &objects, json!({})).await?;
    app.succeeded().await?;
    let done = app.get().await?["status"]["deploy"]["stdout"].take();
    let is_takeover = |line: &str| line.starts_with("update") && line.contains("adopted");
    assert!(text(&done).lines().any(is_takeover), "{done}");
    let marks = site.shows("adopted", "a").await?["metadata"].take();
    let copy =
        json!({"metadata": {"labels": marks["labels"], "annotations": marks["annotations"]}});
    site.apply(merged(config_map("child", "a"), copy)).await?;

    let rival = site
        .app(
            "second",
            &[config_map("own", "b"), config_map("adopted", "b")],
            json!({}),
        )
        .await?;
    rival
        .fails_with("DeployFailed", "is already associated with a different")
        .await?;
    assert_eq!(
        site.deployed("configmaps").await?,
        ["adopted", "child", "dropped", "orphan"]
    );
    app.patch(json!({"spec": {"fetch": inline(&objects[..1])}}))
        .await?;
    app.succeeded().await?;
    assert_eq!(site.deployed("configmaps").await?, ["adopted", "child"]);
    assert_eq!(
        site.shows("orphan", "a").await?["metadata"]["labels"]["kapp.k14s.io/orphaned"],
        ""
    );
    for app in [rival, app] {
        app.delete().await?;
        app.gone().await?;
    }
    let left = site.cluster.list("configmaps", &site.namespace, "").await?;
    assert_eq!(
        left.iter()
            .map(|it| text(&it["metadata"]["name"]))
            .collect::<Vec<_>>(),
        ["child", "orphan"]
    );
    Ok(())
}

#[tokio::test]
async fn a_crd_comes_before_its_objects_and_the_rules_of_a_config_are_followed() -> Result<()> {
    let site = site!();
    let group = format!("{}.example.com", site.namespace);
    site.cluster
        .account_with(
            &site.namespace,
            &site.namespace,
            json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
        )
        .await?;
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.{group}")}, "spec": spec});
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}, "spec": {"size": 1, "colour": "red"}});
    let [widgets, maps] = [(&*group, "Widget"), ("", "ConfigMap")]
        .map(|(group, kind)| json!([{"apiGroupKindMatcher": {"apiGroup": group, "kind": kind}}]));
    let overlay = "#@ load(\"@ytt:overlay\", \"overlay\")\n#@ load(\"@ytt:data\", \"data\")\n#@overlay/match by=overlay.all\n---\ndata:\n  key: #@ data.values.existing.data.key\n";
    let config = json!({
        "apiVersion": "kapp.k14s.io/v1alpha1", "kind": "Config",
        "rebaseRules": [
            {"paths": [["spec", "size"], ["metadata", "annotations"]], "type": "copy", "sources": ["existing", "new"], "resourceMatchers": widgets},
            {"ytt": {"overlayContractV1": {"overlay.yml": overlay}}, "resourceMatchers": maps},
        ],
        "waitRules": [
            {"conditionMatchers": [{"type": "Up", "status": "True", "success": true}, {"type": "Up", "status": "False", "failure": true}], "resourceMatchers": widgets},
            {"ytt": {"funcContractV1": {"resource.star": "def is_done(r):\n  return {'done': r.data.key == 'theirs', 'successful': True, 'message': 'not yet'}\nend\n"}}, "resourceMatchers": maps},
        ],
    });
    let app = site
        .app(
            "operator",
            &[widget, config, crd, config_map("settings", "a")],
            json!({"serviceAccountName": site.namespace}),
        )
        .await?;
    let (widget, map) = (
        site.object(&format!("widgets.{group}"), "w"),
        site.object("configmaps", "settings"),
    );
    app.eventually("the rule's message", |app| {
        text(&app["status"]["friendlyDescription"]).contains("not yet")
    })
    .await?;
    map.patch(json!({"data": {"key": "theirs"}})).await?;
    widget.exists().await?;
    widget.patch(json!({"spec": {"size": 7, "colour": "blue"}, "status": {"conditions": [{"type": "Up", "status": "False", "message": "no disk"}]}})).await?;
    app.fails_with("DeployFailed", "no disk").await?;
    assert_eq!(
        widget.get().await?["spec"],
        json!({"size": 7, "colour": "red"})
    );
    widget
        .patch(json!({"status": {"conditions": [{"type": "Up", "status": "True"}]}}))
        .await?;
    app.succeeded().await?;
    assert_eq!(map.get().await?["data"]["key"], "theirs");
    // The CRD stays while one of its objects is wanted.
    let only =
        json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}});
    app.patch(json!({"spec": {"fetch": inline(&[only])}}))
        .await?;
    assert_eq!(
        app.succeeded().await?["status"]["kept"],
        json!([format!("CustomResourceDefinition widgets.{group}")])
    );
    app.delete().await?;
    app.gone().await?;
    assert_eq!(
        site.cluster
            .crd(&format!("widgets.{group}"))
            .try_get()
            .await?,
        None
    );
    Ok(())
}

#[tokio::test]
async fn update_strategies_replace_only_with_what_is_valid() -> Result<()> {
    let site = site!();
    let frozen = |value: &str, strategy: &str| {
        with(
            merged(config_map(strategy, value), json!({"immutable": true})),
            &[("update-strategy", strategy)],
        )
    };
    let all = |value: &str| {
        inline(
            &["fallback-on-replace", "always-replace", "skip"]
                .map(|strategy| frozen(value, strategy)),
        )
    };
    let app = site.app("frozen", &[], json!({"fetch": all("a")})).await?;
    app.succeeded().await?;
    app.patch(json!({"spec": {"fetch": all("b")}})).await?;
    app.succeeded().await?;
    for (name, value) in [
        ("fallback-on-replace", "b"),
        ("always-replace", "b"),
        ("skip", "a"),
    ] {
        assert_eq!(
            site.object("configmaps", name).get().await?["data"]["key"],
            value
        );
    }
    app.patch(json!({"spec": {"fetch": inline(&[merged(frozen("c", "always-replace"), json!({"data": {"not valid": ""}}))])}})).await?;
    app.fails_with("DeployFailed", "not valid").await?;
    assert_eq!(site.deployed("configmaps").await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn raw_options_change_the_outcome_or_are_refused() -> Result<()> {
    let site = site!();
    let app = site
        .app(
            "flags",
            &[config_map("a", "1"), deployment("web")],
            options(&["--diff-run"]),
        )
        .await?;
    assert!(
        text(&app.succeeded().await?["status"]["deploy"]["stdout"]).contains("create Deployment")
    );
    assert_eq!(
        site.cluster.list("configmaps", &site.namespace, "").await?,
        Vec::<Value>::new()
    );
    app.patch(json!({"spec": options(&["--wait-timeout=1s"])}))
        .await?;
    app.fails_with("TimedOut", "/web: ").await?;
    app.patch(json!({"spec": options(&["--kubeconfig=/etc/x"])}))
        .await?;
    app.fails_with(
        "InvalidSpec",
        "Unexpected flag '--kubeconfig' specified (either forbidden or unknown)",
    )
    .await?;
    for (flags, names) in [
        (&["--patch"][..], &["a", "b"][..]),
        (&["--filter-kind=Deployment"], &["a", "b"]),
        (&["--wait=false"], &["b"]),
    ] {
        app.patch(json!({"spec": merged(options(flags), json!({"fetch": inline(&[config_map("b", "1")])}))})).await?;
        app.succeeded().await?;
        assert_eq!(site.deployed("configmaps").await?, names, "{flags:?}");
    }
    app.patch(json!({"spec": {"paused": true, "fetch": inline(&[config_map("c", "1")])}}))
        .await?;
    app.eventually("paused", |app| {
        app["status"]["friendlyDescription"] == "Canceled/paused"
    })
    .await?;
    assert_eq!(site.deployed("configmaps").await?, ["b"]);
    let namespace = site.cluster.object("namespaces", "", &site.namespace);
    namespace.delete().await?;
    namespace.gone().await
}
