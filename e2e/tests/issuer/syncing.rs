//! What a tenant with a running konnector notices of the issuer.

use kbind_e2e::{
    Cluster, Environment, Object, Result, condition, ensure, eventually, json, samples, unique,
};

use crate::{Api, Tenant, provider, with};

async fn consumer() -> Result<Cluster> {
    let shared = Environment::open_consumer().shared("consumer", [Cluster::konnector]);
    Ok(shared.await?.0)
}

/// Applies the Secret, Connection and binding of a bundle.
async fn bind(consumer: &Cluster, tenant: &Tenant) -> Result<Object> {
    let name = tenant.grant.name();
    let kubeconfig = tenant
        .api
        .provider
        .kubeconfig_for(&tenant.token, &tenant.home);
    consumer
        .apply(&samples::kubeconfig_secret(name, &kubeconfig))
        .await?;
    let spec = json!({"namespaceMapping": "Claimed", "consumerID": "prod"});
    consumer.apply(&samples::connection(name, spec)).await?;
    let spec = json!({"apis": [{"name": tenant.api.name}], "deletionPolicy": "Orphan"});
    let binding = consumer
        .apply(&samples::cluster_binding(name, spec))
        .await?;
    binding.ready().await?;
    Ok(binding)
}

/// Edits `default/db`, and gives its copy once the edit has arrived.
async fn round_trip(consumer: &Cluster, api: &Api) -> Result<Object> {
    let spec = json!({"size": unique("size")});
    consumer
        .apply(&with(api.database("default", "db"), &json!({"spec": spec})))
        .await?;
    api.provider
        .find(&api.name, |copy| copy["spec"] == spec)
        .await
}

#[tokio::test]
async fn the_sync_goes_on_through_a_rotation_and_resumes_after_binding_again() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(provider(), consumer())?;
    let (api, subject) = (Api::install(&provider).await?, unique("alice"));
    let tenant = api.issue(&subject, json!({})).await?;
    bind(&consumer, &tenant).await?;
    let uid = round_trip(&consumer, &api).await?.uid().await?;

    let mark = provider.audit_mark()?;
    tenant
        .grant
        .patch(json!({"spec": {"rotation": {"count": 1, "gracePeriodSeconds": 600}}}))
        .await?;
    let rotated = Tenant::of(&api, tenant.grant.clone()).await?;
    round_trip(&consumer, &api).await?;
    bind(&consumer, &rotated).await?;
    round_trip(&consumer, &api).await?;
    tenant
        .grant
        .patch(json!({"spec": {"rotation": {"gracePeriodSeconds": 0}}}))
        .await?;
    provider
        .object(
            "secrets",
            &tenant.home,
            &format!("{}-token", tenant.grant.name()),
        )
        .gone()
        .await?;
    round_trip(&consumer, &api).await?;
    let mut refused = provider.requests_since(mark)?;
    refused.retain(|request| {
        request.uri.contains(&tenant.home)
            && matches!(request.code, 401 | 403)
            && request.user.contains(&tenant.home)
    });
    assert!(refused.is_empty(), "{refused:#?}");

    rotated.revoke().await?;
    bind(&consumer, &api.issue(&subject, json!({})).await?).await?;
    assert_eq!(round_trip(&consumer, &api).await?.uid().await?, uid);
    Ok(())
}

#[tokio::test]
async fn a_tenant_over_a_limit_reads_why_on_its_own_object() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(provider(), consumer())?;
    let api = Api::install(&provider).await?;
    let tenant = api
        .issue(
            &unique("alice"),
            json!({"limits": {"namespaces": 1, "objectsPerNamespace": 1}}),
        )
        .await?;
    bind(&consumer, &tenant).await?;
    round_trip(&consumer, &api).await?;

    let elsewhere = consumer.new_namespace("web").await?;
    for (namespace, cause) in [
        ("default", "exceeded quota"),
        (elsewhere.as_str(), "limits each tenant to 1 namespace"),
    ] {
        let object = consumer
            .apply(&api.database(namespace, &unique("more")))
            .await?;
        object
            .eventually(cause, |object| {
                condition(object, "KbindSynced")["message"]
                    .to_string()
                    .contains(cause)
            })
            .await?;
        eventually("a Warning Event", async || {
            let events = consumer.events(namespace, object.name()).await?;
            ensure!(
                events.iter().any(|event| event["type"] == "Warning"
                    && event["message"].to_string().contains(cause)),
                "{events:?}"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}
