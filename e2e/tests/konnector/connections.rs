//! Kubeconfigs, identities and the heartbeat.

use std::sync::atomic::Ordering;

use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_e2e::{
    AuditMark, Cluster, Result, Value, ensure, eventually, json, merged,
    samples::{self, open},
    scratch_dir, servers,
};

use crate::pair::{Pair, QUIET, account, annotation, consumer, shows};

fn kubeconfig(pair: &Pair, cluster: Value, user: Value) -> Result<Value> {
    let mut config: Value = serde_json::from_str(&pair.kubeconfig())?;
    config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), cluster);
    config["users"][0]["user"] = merged(config["users"][0]["user"].take(), user);
    Ok(config)
}

#[tokio::test]
async fn a_kubeconfig_that_kubectl_accepts_works_however_it_was_saved() -> Result<()> {
    let pair = Pair::bound().await?;
    let address = pair.provider.server().trim_start_matches("https://");
    let (proxy, tunnels) = servers::proxy(address).await?;
    let proxy = format!("http://{proxy}");
    let ca = BASE64_STANDARD.encode(pair.provider.ca_pem().trim_end());
    let yaml = format!(
        "# mine\nclusters:\n- name: c\n  cluster:\n    server: {}/\n    certificate-authority-data: {ca}\n    extra: 1\nusers:\n- name: other\n  user: {{exec: {{command: x, apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never}}}}\n- name: u\n  user:\n    token: {}\ncontexts:\n- name: x\n  context: {{cluster: c, user: other}}\n- name: k\n  context: {{cluster: c, user: u, namespace: {}}}\ncurrent-context: k",
        pair.provider.server(),
        pair.token,
        pair.name,
    );
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let identity = pair
        .provider
        .authority()?
        .client(&format!("system:serviceaccount:{0}:{0}", pair.name), "none")?;
    let certificate = json!({
        "token": null,
        "client-certificate-data": BASE64_STANDARD.encode(identity.certificate.trim_end()),
        "client-key-data": BASE64_STANDARD.encode(identity.key.trim_end()),
    });
    let tunnelled = json!({"server": "https://provider.invalid", "tls-server-name": "127.0.0.1", "proxy-url": proxy});
    let files = [
        yaml.into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        kubeconfig(&pair, json!({}), certificate)?
            .to_string()
            .into_bytes(),
        kubeconfig(&pair, tunnelled, json!({}))?
            .to_string()
            .into_bytes(),
    ];
    for (index, file) in files.iter().enumerate() {
        let path = pair.provider.save("kubeconfig", file)?;
        kbind_e2e::Run::new("kubectl")
            .args(["get", "namespace", "kube-system"])
            .env("KUBECONFIG", path)
            .ok()
            .await?;
        tunnels.store(0, Ordering::Relaxed);
        pair.secret()
            .patch(json!({"data": {"kubeconfig": BASE64_STANDARD.encode("not: [a kubeconfig")}}))
            .await?;
        pair.connection()
            .condition("SecretValid", "False", "InvalidKubeconfig")
            .await?;
        pair.secret()
            .patch(json!({"data": {"kubeconfig": BASE64_STANDARD.encode(file)}}))
            .await?;
        pair.synced("w", json!({"file": index})).await?;
        pair.connection().ready().await?;
    }
    ensure!(tunnels.load(Ordering::Relaxed) > 0);
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_would_run_or_read_something_is_refused_by_name() -> Result<()> {
    let pair = Pair::new().await?;
    let (folder, none) = (scratch_dir("exec")?, || json!({}));
    let (ran, token) = (folder.join("ran"), folder.join("token"));
    std::fs::write(&token, &pair.token)?;
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran], "interactiveMode": "Never"});
    let connection = pair
        .consumer
        .apply(&pair.connection_manifest(none()))
        .await?;
    for (field, cluster, user) in [
        ("exec", none(), json!({"exec": exec})),
        ("tokenFile", none(), json!({"tokenFile": token})),
        (
            "insecure-skip-tls-verify",
            json!({"insecure-skip-tls-verify": true}),
            none(),
        ),
    ] {
        pair.consumer
            .apply(&pair.secret_manifest(&kubeconfig(&pair, cluster, user)?.to_string()))
            .await?;
        let names = |c: &Value| {
            kbind_e2e::condition(c, "SecretValid")["message"]
                .as_str()
                .is_some_and(|text| text.contains(&format!("uses {field},")))
        };
        connection.eventually(field, names).await?;
        connection
            .condition("SecretValid", "False", "InvalidKubeconfig")
            .await?;
    }
    ensure!(
        !ran.exists()
            && !pair
                .provider
                .requests_since(AuditMark::START)?
                .iter()
                .any(|request| request.user.ends_with(&pair.name))
    );
    ensure!(!pair.konnector.logs().contains(&pair.token));
    Ok(())
}

#[tokio::test]
async fn a_secret_that_leads_to_another_cluster_stops_the_sync() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let status = &pair.connection().get().await?["status"];
    ensure!(
        status["remoteClusterUID"] == pair.provider.uid().await?
            && status["localClusterUID"] == pair.consumer.uid().await?
    );
    let other = consumer("second").await?;
    other.apply(&pair.crd_manifest(json!({}))).await?;
    let token = account(&other, &pair.name, &pair.group).await?;
    pair.consumer
        .apply(&pair.secret_manifest(&other.kubeconfig_for(&token, &pair.name)))
        .await?;
    pair.binding()
        .condition("Connected", "False", "ClusterIdentityChanged")
        .await?;
    widget.patch(json!({"spec": {"n": 2}})).await?;
    other
        .object(&pair.api(), &pair.name, "w")
        .stays_absent(QUIET)
        .await?;
    ensure!(
        other
            .list("leases.coordination.k8s.io", &pair.name, "")
            .await?
            .is_empty()
    );
    pair.connect(json!({})).await?;
    copy.eventually("the edit", |c| c["spec"]["n"] == 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn the_lease_names_the_cluster_and_its_schemas_and_a_refused_one_stops_only_a_fence()
-> Result<()> {
    let pair = Pair::new().await?;
    pair.set_rule(4, "verbs", json!(["watch"])).await?;
    let pair = pair.ready(json!({}), json!({})).await?;
    ensure!(
        pair.connection()
            .condition("Connected", "True", "Forbidden")
            .await?
            .contains("leases")
    );
    pair.synced("w", json!({})).await?;
    let fenced = pair.connect_again(json!({"consumerID": "prod"})).await?;
    fenced.condition("Ready", "False", "Forbidden").await?;

    pair.set_rule(4, "verbs", json!(["*"])).await?;
    let (uid, hash) = (
        pair.consumer.uid().await?,
        shows(&pair.binding(), "syncedCount", json!(1)).await?["crdHash"].clone(),
    );
    let lease = pair.provider.object(
        "leases.coordination.k8s.io",
        &pair.name,
        &format!("{}-{}", pair.name, &uid[..10]),
    );
    let schemas = json!({pair.api(): hash}).to_string();
    let lease = lease
        .eventually("the schemas", |lease| {
            *annotation(lease, "schemas") == schemas
        })
        .await?;
    ensure!(lease["spec"]["holderIdentity"] == uid && lease["spec"]["leaseDurationSeconds"] == 60);
    ensure!(
        *annotation(&lease, "consumer-cluster-uid") == uid
            && *annotation(&lease, "connection") == pair.name
    );
    fenced.ready().await.map(drop)
}

/// kcp's `LogicalCluster` is served here by a CRD; no kcp runs.
#[tokio::test]
async fn where_discovery_shows_kcp_its_logical_cluster_is_the_identity_and_openapi_the_source()
-> Result<()> {
    let (provider, cluster) = tokio::try_join!(Cluster::start(), consumer("consumer"))?;
    let spec =
        json!({"scope": "Cluster", "versions": [samples::bare_version("v1alpha1", &open())]});
    provider
        .apply(&samples::crd("core.kcp.io", "LogicalCluster", spec))
        .await?;
    let logical = provider.apply(&json!({"apiVersion": "core.kcp.io/v1alpha1", "kind": "LogicalCluster", "metadata": {"name": "cluster"}})).await?;
    let pair = Pair::between(provider, cluster).await?;
    pair.set_rule(0, "apiGroups", json!([pair.group, "core.kcp.io"]))
        .await?;
    let pair = pair.ready(json!({}), json!({})).await?;
    pair.synced("w", json!({})).await?;
    let uid = logical.uid().await?;
    eventually("the status", async || {
        let status = &pair.connection().get().await?["status"];
        ensure!(
            status["remoteClusterUID"] == uid && status["activeSchemaSource"] == "OpenAPI",
            "{status}"
        );
        ensure!(
            status["exportedAPIs"][0]["name"] == pair.api() && status["exportedAPIs"][1].is_null(),
            "{status}"
        );
        Ok(())
    })
    .await
}
