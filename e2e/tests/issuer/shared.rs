//! `Shared` isolation, and Grants that Go kbind provisioned.

use kbind_api::names;
use kbind_e2e::{Cluster, Environment, Object, Result, Value, json, samples::secret, unique};

use crate::{Api, Tenant, no_trace_of, provider, refusal, related, with};

fn shared(more: &Value) -> Value {
    with(json!({"isolation": "Shared"}), more)
}

#[tokio::test]
async fn a_cluster_wide_grant_holds_back_a_tenant_export_and_cannot_write_into_tenants()
-> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let export = api.offer(json!({})).await?;
    let fenced = api.issue(&unique("carol"), json!({})).await?;
    let theirs = fenced.namespace("default").await?;

    let tenant = api
        .issue(
            &unique("alice"),
            shared(&related(&[("configmaps", "FromConsumer")])),
        )
        .await?;
    let namespace = tenant
        .client
        .create(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": unique("web")}}),
        )
        .await?;
    tenant.order(namespace.name(), "db").await?;
    assert_eq!(tenant.code("/api/v1/events").await?, 403);
    assert!(
        export
            .condition("Ready", "False", "IsolationBreached")
            .await?
            .contains(tenant.grant.name())
    );
    assert_eq!(export.get().await?["status"]["isolation"], "Tenant");

    provider.namespace("openshift-config").await?;
    let config_map = |namespace| with(secret(namespace, "a"), &json!({"kind": "ConfigMap"}));
    let namespace =
        |metadata| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    for (manifest, cause) in [
        (api.database(&theirs, "db"), "another tenant's namespace"),
        (config_map(&fenced.home), "another tenant's namespace"),
        (config_map("kube-system"), "system namespace"),
        (config_map("kbind"), "system namespace"),
        (config_map("openshift-config"), "system namespace"),
        (
            namespace(json!({"name": format!("{}-ffffff-a", tenant.home)})),
            "passes for one of the issuer's",
        ),
        (
            namespace(json!({"name": "a", "labels": {"iam.kbind.io/identity": "0123456789"}})),
            "passes for one of the issuer's",
        ),
    ] {
        let message = refusal(tenant.client.create(&manifest).await)?;
        assert!(message.contains(cause), "{message}");
    }

    tenant
        .grant
        .patch(json!({"spec": related(&[("secrets", "FromProvider")])}))
        .await?;
    tenant
        .grant
        .condition("Ready", "False", "SecretsRefused")
        .await?;
    assert_eq!(
        tenant.code("/api/v1/namespaces/default/secrets").await?,
        403
    );
    tenant.revoke().await?;
    export.ready().await.map(drop)
}

/// What Go kbind leaves for a Grant with cluster scope and a rule for Secrets.
async fn provision_as_go(
    provider: &Cluster,
    api: &Api,
    subject: &str,
) -> Result<(Object, Vec<Object>)> {
    let mut grant = api.grant_manifest(subject, &related(&[("secrets", "FromProvider")]));
    grant["metadata"]["finalizers"] = json!(["iam.kbind.io/cleanup"]);
    let grant = provider.apply(&grant).await?;
    let (name, hash) = (grant.name(), names::tenant_hash(subject, None));
    let (home, role) = (names::home_namespace(&hash), format!("kbind:grant:{name}"));
    let labels = json!({"core.kbind.io/managed": "true", "iam.kbind.io/identity": hash});
    provider.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home, "labels": labels}})).await?;

    let rbac = "rbac.authorization.k8s.io";
    let binding = |kind: &str, role: &str| json!({"roleRef": {"apiGroup": rbac, "kind": kind, "name": role}, "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": name}]});
    let rules = json!({"rules": [
        {"apiGroups": [api.group()], "resources": ["databases", "databases/status"], "verbs": ["get", "list", "create", "patch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"]},
    ]});
    let token = format!("{name}-token");
    let mut objects = Vec::new();
    for (kind, object_name, body) in [
        ("ServiceAccount", name, json!({})),
        (
            "Secret",
            &token,
            json!({"type": "kubernetes.io/service-account-token"}),
        ),
        ("ClusterRole", &role, rules),
        ("ClusterRoleBinding", &role, binding("ClusterRole", &role)),
        (
            "Role",
            name,
            json!({"rules": [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]}]}),
        ),
        ("RoleBinding", name, binding("Role", name)),
    ] {
        let version = if kind.contains("Role") {
            format!("{rbac}/v1")
        } else {
            "v1".to_owned()
        };
        let metadata = json!({
            "name": object_name, "namespace": home,
            "labels": {"iam.kbind.io/grant": name}, "annotations": {"kubernetes.io/service-account.name": name},
        });
        objects.push(
            provider
                .create(&with(
                    json!({"apiVersion": version, "kind": kind, "metadata": metadata}),
                    &body,
                ))
                .await?,
        );
    }
    objects[1]
        .eventually("filled", |secret| secret["data"]["token"].is_string())
        .await?;
    grant
        .set_status(json!({"namespace": home, "serviceAccount": name, "tokenSecret": token}))
        .await?;
    Ok((grant, objects))
}

#[tokio::test]
async fn a_grant_that_go_kbind_provisioned_keeps_its_token_and_rights() -> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let (api, other) = tokio::try_join!(Api::install(&provider), Api::install(&provider))?;
    let (export, fenced) = (api.offer(json!({})).await?, other.offer(json!({})).await?);
    let (grant, objects) = provision_as_go(&provider, &api, "alice").await?;
    let content = async || {
        let objects = futures::future::try_join_all(objects.iter().map(Object::get)).await?;
        Ok::<Vec<_>, anyhow::Error>(
            objects
                .iter()
                .map(|o| json!([o["metadata"]["uid"], o["rules"], o["subjects"], o["data"]]))
                .collect(),
        )
    };
    let before = content().await?;

    let _issuer = provider
        .issuer()
        .args(["--issuer-scope=Namespace"])
        .start()
        .await?;
    let status = &grant.ready().await?["status"];
    assert_eq!(
        (&status["isolation"], &status["scope"]),
        (&json!("Shared"), &json!("Cluster"))
    );
    assert_eq!(export.ready().await?["status"]["isolation"], "Shared");
    assert!(
        fenced
            .condition("Ready", "False", "IsolationBreached")
            .await?
            .contains("reads Secrets")
    );
    // Binding again records the groups anew.
    grant
        .patch(json!({"spec": {"identity": {"groups": ["team-a"]}}}))
        .await?;
    let tenant = Tenant::of(&api, grant.clone()).await?;
    assert_eq!(content().await?, before);
    assert_eq!(tenant.code("/api/v1/secrets").await?, 200);

    grant
        .patch(json!({"spec": {"relatedResources": null}}))
        .await?;
    assert_eq!(Tenant::of(&api, grant.clone()).await?.token, tenant.token);
    tenant.gets(403, "/api/v1/secrets").await?;
    tenant.order("default", "db").await?;
    fenced.ready().await?;
    tenant.revoke().await?;
    no_trace_of(&provider, grant.name()).await
}

#[tokio::test]
async fn flags_decide_how_far_a_new_shared_grant_reaches() -> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let api = Api::install(&provider).await?;
    let secrets = related(&[("secrets", "FromProvider")]);
    let mut issuer = provider
        .issuer()
        .args(["--issuer-scope=Namespace", "--default-isolation=Shared"])
        .start()
        .await?;
    let at_home = api.issue("alice", json!({})).await?;
    at_home.order(&at_home.home, "db").await?;
    assert_eq!(at_home.code(&api.collection("default")).await?, 403);
    assert!(refusal(at_home.claim("default").await)?.contains("403"));
    at_home.grant.patch(json!({"spec": secrets})).await?;
    assert!(
        at_home
            .grant
            .condition("Ready", "False", "SecretsRefused")
            .await?
            .contains("home namespace")
    );
    issuer.stop().await?;

    let _issuer = provider
        .issuer()
        .args(["--allow-cluster-wide-secrets", "--allow-shared-overlap"])
        .start()
        .await?;
    let everywhere = api.issue("bob", shared(&secrets)).await?;
    assert_eq!(everywhere.code("/api/v1/secrets").await?, 200);
    api.offer(json!({"isolation": "Tenant"}))
        .await?
        .ready()
        .await?;
    assert_eq!(at_home.code(&api.collection("default")).await?, 403);
    assert_eq!(
        at_home
            .code(&format!("/api/v1/namespaces/{}/secrets", at_home.home))
            .await?,
        403
    );
    Ok(())
}
