//! A provider that is restored from a backup, changes its signing key, or has unreadable objects.

use std::time::Duration;

use kbind_e2e::{
    Cluster, Object, Result, Value, condition, ensure, eventually, eventually_within, holds, json,
    resources::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES},
    unique,
};

use crate::{Api, Tenant, endpoints, idle_provider, no_trace_of, text};

const IDENTITY: &str = "/api/v1/namespaces/kube-system";

/// Replaces the objects as a backup tool would: with new UIDs, and no owners, status or managers.
async fn restore(provider: &Cluster, objects: &[Object]) -> Result<()> {
    let mut saved = Vec::new();
    for object in objects {
        let mut copy = object.back_up().await?;
        // With this, Kubernetes would itself delete the dead token.
        if let Some(marks) = copy["metadata"]["annotations"].as_object_mut() {
            marks.remove("kubernetes.io/service-account.uid");
        }
        saved.push(copy);
    }
    for object in objects.iter().rev() {
        if object.try_get().await?.is_some() {
            object
                .patch(json!({"metadata": {"finalizers": null}}))
                .await?;
            object.delete().await?;
        }
    }
    for object in objects {
        object.gone().await?;
    }
    for copy in &saved {
        provider.create(copy).await?;
    }
    Ok(())
}

#[tokio::test]
async fn what_a_backup_tool_restores_behaves_like_any_other_object() -> Result<()> {
    let (provider, _turn) = idle_provider().await?;
    let mut issuer = provider.issuer().start().await?;
    let subject = unique("alice");
    let (first, second) = (
        endpoints::issue(&provider, &subject).await?,
        endpoints::issue(&provider, &subject).await?,
    );
    let (namespace, idle) = (
        first.namespace("app").await?,
        first.namespace("idle").await?,
    );
    second.namespace("app").await?;
    let mut data = Vec::new();
    for (tenant, name) in [(&second, "web-endpoint"), (&first, "web-database-endpoint")] {
        data.insert(0, tenant.order(&namespace, "web").await?);
        data.push(endpoints::expose(tenant, &namespace, "web").await?);
        data.push(endpoints::points_to(tenant, &namespace, name).await?);
    }
    first.claim("idle").await?.delete().await?;
    let idle = provider.object("namespaces", "", &idle);
    let is_retained =
        |namespace: &Value| namespace["metadata"]["labels"]["iam.kbind.io/retained"] == "true";
    idle.eventually("retained", is_retained).await?;
    let export = first.api.offer(json!({})).await?;
    export.ready().await?;
    issuer.stop().await?;

    let (mut objects, own) = (
        Vec::new(),
        format!("iam.kbind.io/identity={}", &first.home["kbind-".len()..]),
    );
    for resource in [
        "serviceaccounts",
        "secrets",
        "resourcequotas",
        ROLES,
        ROLE_BINDINGS,
        CLUSTER_ROLES,
        CLUSTER_ROLE_BINDINGS,
    ] {
        for object in provider.list(resource, "", &own).await? {
            let [namespace, name] = ["namespace", "name"]
                .map(|key| object["metadata"][key].as_str().unwrap_or_default());
            objects.push(provider.object(resource, namespace, name));
        }
    }
    objects.extend([first.claim("app").await?, second.claim("app").await?]);
    objects.extend([
        idle.clone(),
        export.clone(),
        first.grant.clone(),
        second.grant.clone(),
    ]);
    // A namespace comes before its content.
    objects.sort_by_key(|object| object.name() != idle.name());
    objects.extend(data);
    restore(&provider, &objects).await?;

    // The Grants name no isolation, and must not follow this.
    let _issuer = provider
        .issuer()
        .args(["--default-isolation=Shared"])
        .start()
        .await?;
    export.ready().await?;
    let mut tenants = Vec::new();
    for (old, name) in [(&first, "web-database-endpoint"), (&second, "web-endpoint")] {
        let tenant = Tenant::of(&old.api, old.grant.clone()).await?;
        assert_ne!(tenant.token, old.token);
        assert_eq!(tenant.grant.get().await?["status"]["isolation"], "Tenant");
        tenant.gets(200, &old.api.collection(&namespace)).await?;
        let map = endpoints::points_to(&tenant, &namespace, name).await?;
        let owner = provider
            .object(&old.api.name, &namespace, "web")
            .uid()
            .await?;
        map.eventually("owned", |map| {
            map["metadata"]["ownerReferences"][0]["uid"] == owner
        })
        .await?;
        tenants.push(tenant);
    }
    tenants[0].namespace("idle").await?;
    assert!(!is_retained(&idle.get().await?));
    for tenant in tenants {
        tenant.revoke().await?;
        no_trace_of(&provider, tenant.grant.name()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_new_signing_key_gets_each_grant_a_new_token() -> Result<()> {
    let (provider, _turn) = idle_provider().await?;
    let mut issuer = provider.issuer().start().await?;
    let api = Api::install(&provider).await?;
    let old = api.issue(&unique("alice"), json!({})).await?;
    let namespace = old.namespace("web").await?;
    issuer.stop().await?;
    provider.replace_signing_key().await?;

    let issuer = provider
        .issuer()
        .args(["--log-level=debug"])
        .start()
        .await?;
    let new = eventually_within(Duration::from_secs(40), "a token that works", async || {
        let tenant = Tenant::of(&api, old.grant.clone()).await?;
        ensure!(tenant.code(IDENTITY).await? == 200, "it is dead");
        Ok(tenant)
    })
    .await?;
    new.order(&namespace, "db").await?;
    let status = &old.grant.get().await?["status"];
    assert!(status["tokenReplacedAt"].is_string(), "{status}");
    let gateway = provider
        .with_token(&provider.account_token("kbind", "kbind-gateway").await?)
        .await?;
    gateway
        .object("secrets", &old.home, &text(&status["tokenSecret"])?)
        .exists()
        .await?;
    let events = provider.events("default", old.grant.name()).await?;
    assert!(
        events.iter().any(|event| event["reason"] == "Unauthorized"),
        "{events:?}"
    );

    // The replacement has used up no count.
    old.grant
        .patch(json!({"spec": {"rotation": {"count": 1}}}))
        .await?;
    let rotated = Tenant::of(&api, old.grant.clone()).await?;
    assert_ne!(rotated.token, new.token);
    assert_eq!(provider.list("secrets", &old.home, "").await?.len(), 1);
    for tenant in [&old, &new, &rotated] {
        assert!(!issuer.logs().contains(&tenant.token));
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_read_at_start_is_not_taken_for_absent() -> Result<()> {
    let (provider, _turn) = idle_provider().await?;
    let mut issuer = provider.issuer().start().await?;
    let (a, b) = tokio::try_join!(Api::install(&provider), Api::install(&provider))?;
    let subject = unique("alice");
    let (odd, other) = (
        a.issue(&subject, json!({})).await?,
        b.issue(&subject, json!({})).await?,
    );
    let (first, second) = (
        odd.namespace("first").await?,
        other.namespace("second").await?,
    );
    issuer.stop().await?;

    // Later than a clock commonly reads, and deeper than a JSON parser commonly goes.
    let never = "9999-12-31T23:59:59Z";
    odd.grant
        .patch(json!({"spec": {"conflictPolicy": "Adopt"}}))
        .await?;
    let mut status = odd.grant.get().await?["status"].take();
    status["previousTokenExpiry"] = never.into();
    odd.grant.set_status(status).await?;
    let claim = other.claim("second").await?;
    let mut status = claim.get().await?["status"].take();
    status["conditions"][0]["lastTransitionTime"] = never.into();
    claim.set_status(status).await?;
    let deep = (0..70).fold(
        json!({"type": "string"}),
        |inner, _| json!({"type": "object", "properties": {"a": inner}}),
    );
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/deep";
    // The answer is as deep.
    let _ = provider
        .crd(&b.name)
        .patch(json!([{"op": "add", "path": path, "value": deep}]))
        .await;

    issuer.restart().await?;
    holds(
        Duration::from_secs(1),
        "both keep their rights",
        async || {
            ensure!(
                odd.code(&a.collection(&first)).await? == 200,
                "the Grant has lost them"
            );
            ensure!(
                other.code(&b.collection(&second)).await? == 200,
                "the claim has lost them"
            );
            Ok(())
        },
    )
    .await?;
    let message = odd.grant.condition("Ready", "False", "InvalidSpec").await?;
    assert!(message.contains("cannot read"), "{message}");
    assert!(issuer.metric("kbind_unreadable_objects").await? >= 3.0);
    other
        .grant
        .patch(json!({"spec": {"rotation": {"count": 1}}}))
        .await?;
    other
        .grant
        .eventually("rotated", |grant| {
            grant["status"]["rotationCount"] == 1
                && condition(grant, "Ready")["reason"] == "SchemaRefused"
        })
        .await?;
    let own = format!(
        "iam.kbind.io/retained,iam.kbind.io/identity={}",
        &odd.home["kbind-".len()..]
    );
    assert_eq!(
        provider.list("namespaces", "", &own).await?,
        [Value::Null; 0]
    );

    odd.revoke().await?;
    no_trace_of(&provider, odd.grant.name()).await?;
    claim.delete().await?;
    let binding = format!("kbind:grant:{}:tenant", other.grant.name());
    provider
        .object(ROLE_BINDINGS, &second, &binding)
        .gone()
        .await?;
    let _ = provider.crd(&b.name).delete().await;
    eventually("all to be readable", async || {
        ensure!(
            issuer.metric("kbind_unreadable_objects").await? < 1.0,
            "not yet"
        );
        Ok(())
    })
    .await
}
