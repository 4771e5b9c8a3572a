//! Metrics and logs, and the alerts, dashboards and docs that are built on them.

use std::{collections::BTreeSet, fs};

use kbind_e2e::{Result, Run, Service, Value, Widgets, eventually, json, repository, skip};

use crate::Shared;

/// The names of our metrics that a text mentions, without a histogram's suffixes.
fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("kbind_"))
        .map(|word| {
            ["_bucket", "_sum", "_count"]
                .iter()
                .find_map(|end| word.strip_suffix(end))
                .unwrap_or(word)
        })
        .collect()
}

fn read(path: &str) -> Result<String> {
    Ok(fs::read_to_string(repository().join(path))?)
}

/// The shared services, once each has done its job for this test.
async fn busy_services() -> Result<(Shared, Widgets)> {
    let shared = Shared::get().await?;
    let widgets = Widgets::offer(&shared.provider).await?;
    shared
        .user("dana", &shared.consumer)
        .await?
        .bind(&widgets.export, "prod")
        .await?;
    widgets
        .round_trip(&shared.consumer, &shared.provider, "a")
        .await?;
    Ok((shared, widgets))
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_they_are_those_of_the_alerts_dashboards_and_docs()
-> Result<()> {
    if Run::new("promtool").arg("--version").ok().await.is_err() {
        return skip("promtool is not installed");
    }
    let (shared, widgets) = busy_services().await?;
    let synced = format!(
        "kbind_objects{{api=\"{}\",state=\"synced\"}} 1\n",
        widgets.api()
    );
    eventually("the widget to be counted", async || {
        let metrics = shared.konnector.metrics().await?;
        kbind_e2e::ensure!(metrics.contains(&synced), "{metrics}");
        Ok(())
    })
    .await?;

    let mut all = String::new();
    for (chart, services) in [
        ("konnector", &[shared.konnector][..]),
        ("provider", &[shared.issuer, shared.gateway]),
    ] {
        let mut served = String::new();
        for service in services {
            let metrics = service.metrics().await?;
            Run::new("promtool")
                .args(["check", "metrics"])
                .stdin(metrics.clone())
                .ok()
                .await?;
            served += &metrics;
        }
        for file in ["alerts.yaml", "dashboard.json"] {
            let text = read(&format!("charts/{chart}/files/{file}"))?;
            let (mut used, served) = (metric_names(&text), metric_names(&served));
            // The tunnel's own tests look for these.
            used.retain(|name| !name.starts_with("kbind_tunnel_"));
            assert!(
                !used.is_empty() && used.is_subset(&served),
                "{chart}'s {file} uses {:?}",
                &used - &served
            );
        }
        all += &served;
    }

    // Some metrics appear only once they count something, and some belong to the optional services.
    let source = Run::new("sh")
        .args([
            "-c",
            r#"cd "$0" && grep -oh '"kbind_[a-z_]*"' $(grep -rlE 'register(_[a-z_]+!)?[(]' --include='*.rs' .)"#,
        ])
        .arg(repository().join("crates"))
        .ok()
        .await?;
    let page = read("docs/guides/operations.md")?;
    let (documented, served) = (metric_names(&page), metric_names(&all));
    assert!(served.is_subset(&documented), "{:?}", &served - &documented);
    let odd = &documented ^ &metric_names(&source);
    assert!(odd.is_empty(), "either undocumented or undefined: {odd:?}");
    Ok(())
}

#[tokio::test]
async fn every_log_line_is_json_and_none_holds_a_token() -> Result<()> {
    let (shared, _) = busy_services().await?;
    let keys = shared
        .consumer
        .object("secrets", "kbind", "kbind-cluster-key");
    let keys = keys.get().await?["data"].take();
    let keys = keys.as_object().into_iter().flat_map(|keys| keys.values());
    // Every issued token and every assertion is a JWT.
    let mut tokens = vec![shared.provider.user_token("dana")?, "eyJ".to_owned()];
    tokens.extend(keys.map(|key| kbind_e2e::text(key).to_owned()));
    assert!(tokens.len() > 2, "the cluster has no key");

    for logs in [shared.issuer, shared.gateway, shared.konnector].map(Service::logs) {
        let (whole_lines, _) = logs.rsplit_once('\n').unwrap();
        for line in whole_lines.lines() {
            let entry: Value = serde_json::from_str(line).unwrap_or(json!({}));
            assert!(
                ["timestamp", "level", "message"]
                    .iter()
                    .all(|key| entry[key].is_string()),
                "{line}"
            );
            assert!(!tokens.iter().any(|token| line.contains(token)), "{line}");
        }
    }
    Ok(())
}
