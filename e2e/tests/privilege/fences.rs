//! What the charts' admission policies refuse of the services' own accounts, although RBAC allows it.

use kbind_e2e::{Cluster, Environment, Result, Value, ensure, eventually, json, merged, samples};

const RBAC: &str = "rbac.authorization.k8s.io";

fn role(name: &str, rest: Value) -> Value {
    let metadata = json!({"name": name});
    merged(
        json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": metadata}),
        rest,
    )
}

/// A policy takes a moment to hold, so `write` must be a dry run.
async fn is_refused(account: &Cluster, manifest: &Value, words: &str) -> Result<()> {
    eventually(words, async || {
        let apply = [
            "apply",
            "--server-side",
            "--force-conflicts",
            "--dry-run=server",
            "-f",
            "-",
        ];
        let message = account
            .kubectl(apply)
            .stdin(manifest.to_string())
            .fails()
            .await?;
        ensure!(message.contains(words), "{message}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn each_service_is_kept_to_what_is_its_own() -> Result<()> {
    let on = json!({"enabled": true});
    let both =
        Environment::open_consumer().provider_chart(json!({"templates": on, "secretgen": on}));
    let cluster = both.cluster().await?;
    let account = async |name| {
        cluster
            .with_token(&cluster.account_token("kbind", name).await?)
            .await
    };

    let konnector = account("kbind-konnector").await?;
    let mut token = samples::secret("default", "token");
    token["type"] = "kubernetes.io/service-account-token".into();
    token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": "default"});
    is_refused(&konnector, &token, "token of an account").await?;
    is_refused(
        &konnector,
        &samples::secret("kube-system", "a"),
        "system namespace",
    )
    .await?;
    let mut crd = samples::crd("own.example.com", "Widget", json!({}));
    cluster.apply(&crd).await?;
    crd["metadata"]["annotations"] = json!({"core.kbind.io/schema-hash": "a"});
    is_refused(&konnector, &crd, "CRDs that it has installed").await?;
    let finalizer = json!({"metadata": {"finalizers": ["core.kbind.io/cleanup"]}});
    let pods = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let label = json!({"metadata": {"labels": {format!("{RBAC}/aggregate-to-view"): "true"}}});
    for name in ["kbind:bundle:a", "other"] {
        cluster.apply(&role(name, json!({}))).await?;
    }
    for (name, change) in [
        ("other", &finalizer),
        ("kbind:bundle:a", &pods),
        ("kbind:bundle:a", &label),
    ] {
        is_refused(
            &konnector,
            &role(name, change.clone()),
            "only its own finalizer",
        )
        .await?;
    }
    let own = konnector.object(&format!("clusterroles.{RBAC}"), "", "kbind:bundle:a");
    own.patch(finalizer).await?;

    let issuer = account("kbind-issuer").await?;
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default"}});
    let account_in = merged(
        samples::secret("kube-system", "a"),
        json!({"kind": "ServiceAccount"}),
    );
    for manifest in [namespace, account_in, role("other", pods)] {
        is_refused(&issuer, &manifest, "only the namespaces and roles of kbind").await?;
    }
    let admin = json!({"kind": "ClusterRoleBinding", "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}});
    is_refused(
        &issuer,
        &role("kbind:a", admin),
        "bind only the roles of kbind",
    )
    .await?;

    let templates = account("kbind-templates").await?;
    for namespace in ["kube-system", "kbind"] {
        is_refused(
            &templates,
            &samples::secret(namespace, "a"),
            "system namespace",
        )
        .await?;
    }
    let secretgen = account("kbind-secretgen").await?;
    let impersonate = [
        "get",
        "namespaces",
        "--as=system:serviceaccount:default:default",
    ];
    assert!(
        secretgen
            .kubectl(impersonate)
            .fails()
            .await?
            .contains("cannot impersonate")
    );
    Ok(())
}
