//! The gateway writes into a consumer's cluster. Here the provider's cluster stands in for one.

use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_e2e::{Result, Value, items, json, text};

use crate::{Provider, gateway, refused};

#[tokio::test]
async fn apply_installs_the_konnector_and_a_bundle_with_inline_credentials_on_listed_hosts_only()
-> Result<()> {
    let shared = Provider::shared().await?;
    let cluster = &shared.cluster;
    let hosts = format!(
        "--apply-allowed-hosts={}",
        cluster.server().trim_start_matches("https://")
    );
    let service = gateway(cluster)
        .args(["--enable-apply", &hosts, "--log-level=trace"])
        .start()
        .await?;
    let provider = shared.at(service.url());
    let (widgets, alice) = (provider.offer().await?, provider.user("alice")?);
    assert_eq!(alice.get("/api/provider").await?.body["applyEnabled"], true);
    let token = cluster.user_token("admin")?;
    let admin: Value = serde_json::from_str(&cluster.kubeconfig_for(&token, "default"))?;
    let apply = async |kubeconfig: &Value, install: bool| {
        let kubeconfig = BASE64_STANDARD.encode(kubeconfig.to_string());
        alice.post("/api/apply", json!({"export": widgets.export, "kubeconfig": kubeconfig, "installKonnector": install})).await
    };

    let unused = format!("https://127.0.0.1:{}", kbind_e2e::free_port()?);
    for (section, field, value, code, words) in [
        ("user", "exec", json!({"command": "true"}), 400, "exec"),
        ("user", "tokenFile", json!("token"), 400, "tokenFile"),
        ("cluster", "proxy-url", json!(unused), 400, "proxy-url"),
        (
            "cluster",
            "server",
            json!(unused),
            403,
            "--apply-allowed-hosts",
        ),
        (
            "user",
            "token",
            json!(cluster.user_token("carol")?),
            400,
            "forbidden",
        ),
    ] {
        let mut kubeconfig = admin.clone();
        kubeconfig[format!("{section}s")][0][section][field] = value;
        refused(&apply(&kubeconfig, true).await?, code, words)?;
    }
    refused(&apply(&admin, false).await?, 409, "no konnector")?;
    assert!(
        !alice
            .get("/api/grants")
            .await?
            .body
            .to_string()
            .contains(&widgets.export)
    );

    let answer = apply(&admin, true).await?;
    let applied: Vec<_> = items(&answer.body["applied"]).map(text).collect();
    assert!(
        applied.contains(&"Deployment/kbind-konnector"),
        "{answer:?}"
    );
    let name = applied
        .iter()
        .find_map(|it| it.strip_prefix("ClusterBinding/"))
        .unwrap();
    assert!(applied.contains(&&*format!("ClusterRoleBinding/kbind:bundle:{name}")));
    let binding = cluster
        .object("clusterbindings.core.kbind.io", "", name)
        .get()
        .await?;
    assert_eq!(binding["spec"]["apis"][0]["name"], widgets.api());
    assert!(!service.logs().contains(&token));
    Ok(())
}
