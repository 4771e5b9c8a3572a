//! The charts, short of running their pods.

use std::fs;

use kbind_e2e::{
    Context, Result, Run, Value, binary, chart, documents, generated, json, repository,
    scratch_dir, skip,
};

use crate::{Page, cluster, install_from_corpus};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn required() -> Value {
    json!({"externalURL": "https://kbind.example.com:8443", "externalAddress": "https://api.example.com:6443", "kubernetesAuth": true})
}

/// Values that turn on everything in a chart.
fn everything(chart: &str) -> Result<Value> {
    let file = repository()
        .join("charts")
        .join(chart)
        .join("ci/everything-values.yaml");
    documents(&fs::read_to_string(file)?)?
        .pop()
        .context("no values")
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

#[tokio::test]
async fn the_generated_files_of_the_charts_are_current() -> Result<()> {
    for (side, part, file) in [
        ("consumer", "core", "konnector/files/crds.yaml"),
        ("consumer", "secretgen", "shared/files/secretgen-crds.yaml"),
        ("consumer", "packages", "shared/files/packages-crds.yaml"),
        ("consumer", "contracts", "shared/files/contracts-crds.yaml"),
        ("provider", "core", "provider/files/crds.yaml"),
        (
            "provider",
            "templates",
            "provider/files/templates-crds.yaml",
        ),
    ] {
        let print = Run::new(binary("kbind")?).args(["crds", side, "--only", part]);
        let crds = print.ok().await?;
        generated(
            &format!("charts/{file}"),
            &format!("# Generated from crates/api by hack/generate.\n{crds}"),
        )?;
    }

    let rendered = chart::template("konnector", &json!({"installCRDs": false}))
        .ok()
        .await?;
    let mut manifest = String::from(
        "# Generated from charts/konnector by hack/generate.\napiVersion: v1\nkind: Namespace\nmetadata:\n  name: kbind\n",
    );
    let lines = rendered
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# Source"));
    manifest.extend(lines.flat_map(|line| [line, "\n"]));
    let manifest = manifest
        .replace("managed-by: Helm", "managed-by: kbind")
        .replace(
            &format!("localhost/kbind-konnector:{VERSION}"),
            "KONNECTOR_IMAGE",
        );
    generated("crates/libs/bundle/konnector.yaml", &manifest)
}

#[tokio::test]
async fn the_charts_lint_have_this_version_and_render_the_same_each_time() -> Result<()> {
    for name in ["provider", "konnector"] {
        let (folder, values) = (repository().join("charts").join(name), everything(name)?);
        chart::helm()
            .args(["lint", "--strict", "--values=-"])
            .arg(&folder)
            .stdin(values.to_string())
            .ok()
            .await?;
        let about = &documents(&fs::read_to_string(folder.join("Chart.yaml"))?)?[0];
        assert_eq!([&about["version"], &about["appVersion"]], [VERSION; 2]);
        assert!(chart::render(name, &values).await? == chart::render(name, &values).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_packaged_chart_holds_what_its_folder_links_to() -> Result<()> {
    for name in ["provider", "konnector"] {
        let (folder, values) = (scratch_dir("package")?, everything(name)?);
        let package = chart::helm()
            .args(["package", "--destination"])
            .arg(&folder);
        package
            .arg(repository().join("charts").join(name))
            .ok()
            .await?;
        let archive = folder.join(format!("kbind-{name}-{VERSION}.tgz"));
        let objects = chart::render(&archive.to_string_lossy(), &values).await?;
        assert!(objects == chart::render(name, &values).await?);
        for shared in ["kbind-secretgen", "passwords.secretgen.k14s.io"] {
            let is_it = |object: &Value| object["metadata"]["name"] == shared;
            assert!(objects.iter().any(is_it), "{name} lacks {shared}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_or_wrong_value_fails_with_its_name() -> Result<()> {
    for (change, words) in [
        (
            json!({"externalURL": ""}),
            "Set externalURL to the gateway's URL",
        ),
        (
            json!({"externalAddress": ""}),
            "Set externalAddress to this cluster's API server",
        ),
        (json!({"kubernetesAuth": false}), "Nobody could log in"),
        (
            json!({"oidc": {"issuerURL": "https://id.example.com"}}),
            "Set oidc.clientID",
        ),
        (
            json!({"httpRoute": {"enabled": true}}),
            "Set httpRoute.parentRefs",
        ),
        (
            json!({"apply": {"enabled": true}}),
            "Set apply.allowedHosts",
        ),
        (json!({"reaper": {"revoke": true}}), "reaper.enabled=true"),
        (json!({"reaper": {"ttl": "1m29s"}}), "at least 90s"),
        (
            json!({"externalAddress": "api.example.com:6443"}),
            "externalAddress",
        ),
        (
            json!({"reaper": {"enabled": true, "deleteBoundary": true}}),
            "reaper.revoke=true",
        ),
        (
            json!({"tunnel": {"carryAPIServer": true}}),
            "tunnel.enabled=true",
        ),
        (
            json!({"tunnel": {"enabled": true, "url": "http://tunnel.example.com"}}),
            "needs https",
        ),
        (
            json!({"tunnel": {"enabled": true}, "service": {"type": "LoadBalancer"}}),
            "Set tunnel.url",
        ),
        (
            json!({"tunnel": {"enabled": true, "url": "https://a.example.com/tunnel"}}),
            "with no path",
        ),
        (
            json!({"tunnel": {"enabled": true, "url": "https://a.example.com", "service": {"type": "LoadBalancer"}}}),
            "tunnel.service.port to 443",
        ),
        (json!({"sessionTTL": "1 day"}), "sessionTTL"),
        (
            json!({"externalUrl": "https://kbind.example.com"}),
            "externalUrl",
        ),
    ] {
        let file = scratch_dir("values")?.join("change.json");
        fs::write(&file, change.to_string())?;
        let message = chart::template("provider", &required())
            .arg("--values")
            .arg(file)
            .fails()
            .await?;
        assert!(message.contains(words), "{change}: {message}");
    }
    Ok(())
}

#[tokio::test]
async fn every_crd_is_in_its_chart_and_marked_to_outlive_it() -> Result<()> {
    for (name, values, crds) in [
        ("provider", required(), kbind_api::crds::provider()),
        ("konnector", json!({}), kbind_api::crds::consumer()),
    ] {
        let objects = chart::render(name, &values).await?;
        for crd in crds {
            let crd = serde_json::to_value(crd)?;
            let is_it = |object: &&Value| object["metadata"]["name"] == crd["metadata"]["name"];
            let rendered = objects
                .iter()
                .find(is_it)
                .with_context(|| crd["metadata"].to_string())?;
            assert_eq!(
                rendered["metadata"]["annotations"]["helm.sh/resource-policy"],
                "keep"
            );
            assert_eq!(rendered["spec"]["names"], crd["spec"]["names"]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_services_take_every_flag_that_the_charts_can_pass() -> Result<()> {
    let mut services = Vec::new();
    for name in ["provider", "konnector"] {
        for deployment in of_kind(
            &chart::render(name, &everything(name)?).await?,
            "Deployment",
        ) {
            let container = &deployment["spec"]["template"]["spec"]["containers"][0];
            let name = container["name"]
                .as_str()
                .and_then(|it| it.split('-').next());
            let service = format!("kbind-{}", name.context("no name")?);
            let args: Vec<String> = serde_json::from_value(container["args"].clone())?;
            // Flags are read in order, so one that is unknown ends the run before `--help` does.
            Run::new(binary(&service)?)
                .args(args)
                .arg("--help")
                .ok()
                .await?;
            services.push(service);
        }
    }
    for name in [
        "contracts",
        "gateway",
        "issuer",
        "konnector",
        "packages",
        "secretgen",
        "tunnel",
    ] {
        assert!(services.contains(&format!("kbind-{name}")), "{services:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_api_server_accepts_all_that_the_charts_render_under_restricted_pod_security()
-> Result<()> {
    let cluster = cluster().await?;
    cluster
        .namespace(chart::NAMESPACE)
        .await?
        .label("pod-security.kubernetes.io/warn", "restricted")
        .await?;
    let has_routes = install_from_corpus(&cluster, "httproutes.gateway.networking.k8s.io").await?;
    for name in ["provider", "konnector"] {
        let mut objects = chart::render(name, &everything(name)?).await?;
        for kind in [
            "ServiceMonitor",
            "PrometheusRule",
            "NetworkPolicy",
            "PodDisruptionBudget",
        ] {
            assert!(of_kind(&objects, kind).count() > 0, "{name} has no {kind}");
        }
        // No CRD for the Prometheus operator's two kinds is at hand.
        objects.retain(|o| {
            o["apiVersion"] != "monitoring.coreos.com/v1"
                && (has_routes || o["kind"] != "HTTPRoute")
        });
        let apply = [
            "apply",
            "--server-side",
            "--field-manager=e2e",
            "--force-conflicts",
            "--dry-run=server",
            "--warnings-as-errors",
            "-f=-",
        ];
        cluster
            .kubectl(apply)
            .stdin(json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
            .ok()
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_routes_take_their_host_from_the_external_url() -> Result<()> {
    let objects = chart::render("provider", &everything("provider")?).await?;
    let spec = |kind| {
        of_kind(&objects, kind)
            .next()
            .map(|object| &object["spec"])
            .context(kind)
    };
    assert_eq!(
        spec("Ingress")?["rules"][0]["http"]["paths"][1]["path"],
        "/tunnel"
    );
    assert_eq!(
        spec("HTTPRoute")?["rules"][1]["backendRefs"][0]["name"],
        "kbind-tunnel-server"
    );
    assert_eq!(spec("Ingress")?["rules"][0]["host"], "kbind.example.com");
    assert_eq!(
        spec("Ingress")?["tls"],
        json!([{"hosts": ["kbind.example.com"], "secretName": "kbind-tls"}])
    );
    assert_eq!(
        spec("HTTPRoute")?["hostnames"],
        json!(["kbind.example.com"])
    );
    Ok(())
}

#[tokio::test]
async fn a_tag_of_digits_stays_as_written() -> Result<()> {
    let objects = chart::render("konnector", &json!({"image": {"tag": 20_260_131}})).await?;
    let deployment = of_kind(&objects, "Deployment").next().context("none")?;
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        "localhost/kbind-konnector:20260131"
    );
    Ok(())
}

#[tokio::test]
async fn promtool_passes_the_alert_tests_and_parses_the_dashboards_queries() -> Result<()> {
    if Run::new("promtool").arg("--version").ok().await.is_err() {
        return skip("promtool is not installed");
    }
    let manual = Page::read("docs/guides/operations.md")?;
    for name in ["provider", "konnector"] {
        let folder = repository().join("charts").join(name);
        let tests = folder.join("ci/alert-tests.yaml");
        Run::new("promtool")
            .args(["test", "rules"])
            .arg(&tests)
            .ok()
            .await?;

        let (objects, tests) = (
            chart::render(name, &everything(name)?).await?,
            fs::read_to_string(tests)?,
        );
        let alerts = of_kind(&objects, "PrometheusRule")
            .next()
            .context("no rules")?;
        for rule in alerts["spec"]["groups"][0]["rules"]
            .as_array()
            .context("no rules")?
        {
            let alert = rule["alert"].as_str().context("no name")?;
            assert!(
                tests.contains(&format!("alertname: {alert}\n")),
                "{alert} has no test"
            );
            let row = format!("\n| `{alert}` |");
            assert!(manual.text.contains(&row), "{alert} is not documented");
        }

        let dashboard: Value =
            serde_json::from_str(&fs::read_to_string(folder.join("files/dashboard.json"))?)?;
        let panels = dashboard["panels"].as_array().context("no panels")?;
        let rules: Vec<Value> = (panels
            .iter()
            .filter_map(|panel| panel["targets"].as_array())
            .flatten())
        .filter_map(|target| target["expr"].as_str())
        .map(|query| json!({"record": "query", "expr": query.replace("$__rate_interval", "5m")}))
        .collect();
        assert!(rules.len() >= panels.len());
        let file = scratch_dir("rules")?.join("rules.yaml");
        fs::write(
            &file,
            json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string(),
        )?;
        Run::new("promtool")
            .args(["check", "rules", "--lint=none"])
            .arg(file)
            .ok()
            .await?;
    }
    Ok(())
}
