//! Writes that are refused or undone, and what a status says meanwhile.

use std::time::Duration;

use kbind_e2e::{
    Cluster, Object, Result, condition, ensure, eventually, eventually_within, is_ready, json,
    resources::{CLUSTER_ROLES, ROLE_BINDINGS},
    unique,
};

use crate::{Api, Tenant, no_trace_of, provider};

/// Refuses to change or delete the Grant's RoleBindings and quotas, until the result is deleted.
async fn protect(provider: &Cluster, tenant: &Tenant) -> Result<Object> {
    let (name, version) = (tenant.grant.name(), "admissionregistration.k8s.io/v1");
    let rule = json!({
        "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE", "DELETE"],
        "resources": ["rolebindings", "resourcequotas"],
    });
    let check = json!({"expression": format!("!oldObject.metadata.name.contains('{name}')"), "message": "protected"});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]});
    let object = |kind: &str, spec| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    provider
        .apply(&object("ValidatingAdmissionPolicy", spec))
        .await?;
    let spec = json!({"policyName": name, "validationActions": ["Deny"]});
    let binding = provider
        .apply(&object("ValidatingAdmissionPolicyBinding", spec))
        .await?;
    let at_home = provider.object(ROLE_BINDINGS, &tenant.home, name);
    eventually("the policy to be in force", async || {
        ensure!(
            at_home.annotate("probe", &unique("probe")).await.is_err(),
            "it is not"
        );
        Ok(())
    })
    .await?;
    Ok(binding)
}

#[tokio::test]
async fn a_grant_whose_writes_are_refused_says_so_and_holds_up_no_other() -> Result<()> {
    let provider = provider().await?;
    let (a, b) = tokio::try_join!(Api::install(&provider), Api::install(&provider))?;
    let (subject, limit) = (
        unique("alice"),
        |n: u32| json!({"limits": {"objectsPerNamespace": n}}),
    );
    let (stuck, other) = (
        a.issue(&subject, limit(1)).await?,
        b.issue(&subject, limit(1)).await?,
    );
    let namespace = stuck.namespace("web").await?;
    let claim = other.claim("web").await?;
    claim.ready().await?;
    let policy = protect(&provider, &stuck).await?;
    let refused = async |what: &str| {
        let says = |grant: &kbind_e2e::Value| {
            let ready = condition(grant, "Ready");
            ready["reason"] == "ProvisioningFailed" && ready["message"].to_string().contains(what)
        };
        stuck.grant.eventually(what, says).await
    };

    stuck.grant.patch(json!({"spec": limit(2)})).await?;
    refused("cannot write ResourceQuota").await?;
    claim
        .stays(Duration::from_millis(500), "Ready", is_ready)
        .await?;

    stuck.claim("web").await?.delete().await?;
    refused("cannot delete RoleBinding").await?;
    other.grant.patch(json!({"spec": {"limits": null}})).await?;
    let quota = |tenant: &Tenant| {
        provider.object(
            "resourcequotas",
            &namespace,
            &format!("kbind-{}", tenant.grant.name()),
        )
    };
    quota(&other).gone().await?;
    quota(&stuck).get().await?;

    stuck.grant.delete().await?;
    refused("cannot revoke").await?;
    provider
        .object("serviceaccounts", &stuck.home, stuck.grant.name())
        .gone()
        .await?;
    other
        .grant
        .patch(json!({"spec": {"rotation": {"count": 1}}}))
        .await?;
    let rotated = Tenant::of(&b, other.grant.clone()).await?;
    assert_ne!(rotated.token, other.token);
    rotated
        .order(&rotated.namespace("next").await?, "db")
        .await?;

    policy.delete().await?;
    stuck.grant.gone().await?;
    no_trace_of(&provider, stuck.grant.name()).await
}

#[tokio::test]
async fn a_fight_over_a_role_slows_down_and_is_reported() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let tenant = api.issue(&unique("alice"), json!({})).await?;
    let role = provider.object(
        CLUSTER_ROLES,
        "",
        &format!("kbind:grant:{}", tenant.grant.name()),
    );
    let mark = provider.audit_mark()?;
    eventually_within(Duration::from_secs(20), "Contested", async || {
        role.patch(json!({"rules": []})).await?;
        let grant = tenant.grant.get().await?;
        ensure!(
            condition(&grant, "Ready")["reason"] == "Contested",
            "{grant}"
        );
        Ok(())
    })
    .await?;
    kbind_e2e::holds(Duration::from_secs(2), "the rival writes", async || {
        role.patch(json!({"rules": []})).await.map(drop)
    })
    .await?;
    let mut repairs = provider.requests_since(mark)?;
    repairs.retain(|request| request.is_write() && request.name == role.name());
    assert!(repairs.len() <= 7, "{repairs:#?}");
    let events = provider.events("default", role.name()).await?;
    assert!(
        events.iter().any(|event| event["reason"] == "Contested"),
        "{events:?}"
    );
    tenant.grant.ready().await?;
    tenant.gets(200, "/api/v1/namespaces/kube-system").await
}

#[tokio::test]
async fn each_status_names_the_generation_that_it_is_about() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let export = api.offer(json!({})).await?;
    let tenant = api.issue(&unique("alice"), json!({})).await?;
    let claim = tenant.claim("web").await?;
    export.patch(json!({"spec": {"title": "Other"}})).await?;
    tenant
        .grant
        .patch(json!({"spec": {"conflictPolicy": "Adopt"}}))
        .await?;
    for (object, generation) in [(&export, 2), (&tenant.grant, 2), (&claim, 1)] {
        assert_eq!(
            object.ready().await?["status"]["observedGeneration"],
            generation
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_fight_over_the_status_of_an_export_is_reported() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let export = api.offer(json!({})).await?;
    export.ready().await?;
    eventually_within(Duration::from_secs(20), "Contested", async || {
        export.set_status(json!({"conditions": []})).await?;
        let events = provider.events("default", export.name()).await?;
        ensure!(
            events.iter().any(|event| event["reason"] == "Contested"),
            "{events:?}"
        );
        Ok(())
    })
    .await?;
    export.ready().await.map(drop)
}
