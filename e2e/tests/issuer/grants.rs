//! A Grant from approval to revocation.

use std::time::Duration;

use kbind_api::names;
use kbind_e2e::{
    Result, Value, condition, ensure, eventually, eventually_within, is_ready, json,
    resources::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS},
    unique,
};

use crate::{Api, Tenant, no_trace_of, provider, refusal, text};

const IDENTITY: &str = "/api/v1/namespaces/kube-system";

#[tokio::test]
async fn revoking_ends_access_within_two_seconds_and_binding_again_finds_the_data() -> Result<()> {
    let provider = provider().await?;
    let (api, subject) = (Api::install(&provider).await?, unique("alice"));
    let tenant = api.issue(&subject, json!({})).await?;
    let namespace = tenant.namespace("default").await?;
    let database = tenant.order(&namespace, "db").await?;
    let uid = database.uid().await?;

    tenant.grant.delete().await?;
    eventually_within(Duration::from_secs(2), "access to end", async || {
        for path in [
            IDENTITY,
            &api.collection(&namespace),
            &format!(
                "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
                tenant.home
            ),
        ] {
            ensure!(
                matches!(tenant.code(path).await?, 401 | 403),
                "{path} is open"
            );
        }
        Ok(())
    })
    .await?;
    tenant.grant.gone().await?;
    no_trace_of(&provider, tenant.grant.name()).await?;
    let retained =
        |namespace: &Value| namespace["metadata"]["labels"]["iam.kbind.io/retained"] == "true";
    provider
        .object("namespaces", "", &namespace)
        .eventually("retained", retained)
        .await?;

    let again = api.issue(&subject, json!({})).await?;
    assert_ne!(again.token, tenant.token);
    assert_eq!(again.namespace("default").await?, namespace);
    assert_eq!(
        again
            .client
            .object(&api.name, &namespace, "db")
            .uid()
            .await?,
        uid
    );
    assert!(!retained(
        &provider.object("namespaces", "", &namespace).get().await?
    ));
    let events = provider.events("default", tenant.grant.name()).await?;
    for reason in ["Issued", "AccessEnded"] {
        assert!(
            events.iter().any(|event| event["reason"] == reason),
            "{reason}: {events:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn grants_whose_subject_and_export_join_alike_are_separate() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let first = api.issue("a-b", json!({"exportName": "c"})).await?;
    let second = api.issue("a", json!({"exportName": "b-c"})).await?;
    let (theirs, ours) = (
        first.namespace("default").await?,
        second.namespace("default").await?,
    );
    assert_ne!(first.home, second.home);
    assert_eq!(second.code(&api.collection(&theirs)).await?, 403);
    first.revoke().await?;
    second.order(&ours, "db").await?;
    assert!(is_ready(&second.grant.get().await?));
    Ok(())
}

#[tokio::test]
async fn a_replaced_token_lasts_for_its_grace_period_and_a_later_rotation_cannot_extend_it()
-> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let first = api.issue(&unique("alice"), json!({})).await?;
    let rotate = async |count: u32, grace: u32| {
        first
            .grant
            .patch(json!({"spec": {"rotation": {"count": count, "gracePeriodSeconds": grace}}}))
            .await?;
        Tenant::of(&api, first.grant.clone()).await
    };
    let secret = |suffix: &str| {
        provider.object(
            "secrets",
            &first.home,
            &format!("{}-token{suffix}", first.grant.name()),
        )
    };
    let expiry = async || {
        text(&secret("").get().await?["metadata"]["annotations"]["iam.kbind.io/token-expiry"])
    };

    let second = rotate(1, 600).await?;
    assert_ne!(second.token, first.token);
    assert_eq!(
        (first.code(IDENTITY).await?, second.code(IDENTITY).await?),
        (200, 200)
    );
    let promised = expiry().await?;
    assert_eq!(
        first.grant.get().await?["status"]["previousTokenExpiry"],
        promised
    );
    rotate(2, 3600).await?;
    assert_eq!(expiry().await?, promised);

    let fourth = rotate(3, 2).await?;
    for suffix in ["", "-1", "-2"] {
        secret(suffix).gone().await?;
    }
    let fifth = rotate(4, 0).await?;
    assert_eq!(secret("-3").try_get().await?, None);
    // As when Git puts the manifest back as it was.
    first
        .grant
        .patch(json!({"spec": {"rotation": null}}))
        .await?;
    assert_eq!(
        Tenant::of(&api, first.grant.clone()).await?.token,
        fifth.token
    );
    assert_eq!(fourth.code(IDENTITY).await?, 401);
    Ok(())
}

#[tokio::test]
async fn a_grant_gives_nothing_while_it_is_not_approved() -> Result<()> {
    let provider = provider().await?;
    let (api, subject) = (Api::install(&provider).await?, unique("alice"));
    let grant = api.grant(&subject, json!({"approved": false})).await?;
    assert!(
        grant
            .condition("Ready", "False", "AwaitingApproval")
            .await?
            .contains("kbind admin approve")
    );
    let home = names::home_namespace(&names::tenant_hash(&subject, None));
    assert_eq!(
        provider.object("namespaces", "", &home).try_get().await?,
        None
    );

    let approve = async |approved: bool| grant.patch(json!({"spec": {"approved": approved}})).await;
    approve(true).await?;
    let tenant = Tenant::of(&api, grant.clone()).await?;
    let namespace = tenant.namespace("default").await?;
    let requested = json!({"apis": [{"name": api.name}], "relatedResources": [{"resource": "secrets", "direction": "FromProvider"}]});
    grant
        .patch(json!({"spec": {"requested": requested}}))
        .await?;
    grant.ready().await?;
    assert_eq!(
        tenant
            .code(&format!("/api/v1/namespaces/{namespace}/secrets"))
            .await?,
        403
    );

    approve(false).await?;
    tenant.gets(403, &api.collection(&namespace)).await?;
    tenant.gets(403, IDENTITY).await?;
    approve(true).await?;
    grant.ready().await?;
    tenant.gets(200, &api.collection(&namespace)).await
}

#[tokio::test]
async fn drift_is_repaired_and_then_nothing_is_written() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let tenant = api
        .issue(
            &unique("alice"),
            json!({"limits": {"objectsPerNamespace": 1000}}),
        )
        .await?;
    let namespace = tenant.namespace("default").await?;
    let name = format!("kbind:grant:{}", tenant.grant.name());
    let edits = [
        (
            provider.object(CLUSTER_ROLES, "", &name),
            json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]}]}),
        ),
        (
            provider.object(CLUSTER_ROLE_BINDINGS, "", &name),
            json!({"subjects": [{"kind": "Group", "name": "others"}]}),
        ),
        (
            provider.object(ROLE_BINDINGS, &tenant.home, tenant.grant.name()),
            json!({"metadata": {"labels": null}}),
        ),
        (
            provider.object("namespaces", "", &namespace),
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}),
        ),
        (
            provider.object("limitranges", &namespace, "defaults"),
            json!({"spec": {"limits": []}}),
        ),
    ];
    let content = |object: &Value| {
        json!([
            object["rules"],
            object["subjects"],
            object["spec"],
            object["metadata"]["labels"]
        ])
    };
    for (object, edit) in edits {
        let before = content(&object.get().await?);
        assert_ne!(content(&object.patch(edit).await?), before);
        object
            .eventually("as it was", |now| content(now) == before)
            .await?;
    }
    for object in [
        provider.object(ROLE_BINDINGS, &namespace, &format!("{name}:tenant")),
        provider.object(
            "secrets",
            &tenant.home,
            &format!("{}-token", tenant.grant.name()),
        ),
        provider.object("networkpolicies.networking.k8s.io", &namespace, "closed"),
    ] {
        object.delete().await?;
        object
            .eventually("back", |now| {
                now["kind"] != "Secret" || now["data"]["token"].is_string()
            })
            .await?;
    }
    // As after a restore, which brings back neither.
    let token = Tenant::of(&api, tenant.grant.clone()).await?.token;
    tenant
        .grant
        .patch(json!({"metadata": {"finalizers": null}}))
        .await?;
    tenant.grant.set_status(json!({})).await?;
    assert_eq!(Tenant::of(&api, tenant.grant.clone()).await?.token, token);

    let concerns = |request: &kbind_e2e::AuditEntry| {
        request.user.ends_with("kbind-issuer")
            && request
                .uri
                .contains(tenant.home.trim_start_matches("kbind-"))
    };
    eventually("the issuer to rest", async || {
        provider.stays_quiet(Duration::from_secs(1), concerns).await
    })
    .await?;
    assert!(is_ready(&tenant.grant.get().await?));
    Ok(())
}

#[tokio::test]
async fn a_changed_export_is_reported_and_changes_no_rights() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let identity = json!({"identity": {"subject": unique("alice"), "groups": ["team-a"]}});
    let tenant = api.issue("alice", identity).await?;
    let namespace = tenant.namespace("default").await?;
    tenant
        .grant
        .condition("OutOfDate", "True", "ExportNotFound")
        .await?;

    api.offer(json!({"access": {"groups": ["team-a"]}})).await?;
    tenant
        .grant
        .condition("OutOfDate", "False", "AsExpected")
        .await?;
    assert_eq!(
        condition(&tenant.grant.get().await?, "AccessWithdrawn")["status"],
        "False"
    );

    api.offer(json!({"access": {"groups": ["team-b"]}, "limits": {"objectsPerNamespace": 0}}))
        .await?;
    assert!(
        tenant
            .grant
            .condition("OutOfDate", "True", "ExportChanged")
            .await?
            .contains("limits")
    );
    tenant
        .grant
        .condition("AccessWithdrawn", "True", "NotAdmitted")
        .await?;
    tenant.order(&namespace, "db").await.map(drop)
}

#[tokio::test]
async fn a_grant_cannot_be_moved_to_another_tenant_or_isolation() -> Result<()> {
    let provider = provider().await?;
    let api = Api::install(&provider).await?;
    let tenant = api.issue(&unique("alice"), json!({})).await?;
    for edit in [
        json!({"identity": {"subject": "bob"}}),
        json!({"consumerID": "prod"}),
    ] {
        assert!(
            refusal(tenant.grant.patch(json!({"spec": edit})).await)?.contains("cannot be changed")
        );
    }
    // The spec named none, so the API server cannot tell that this is a change.
    tenant
        .grant
        .patch(json!({"spec": {"isolation": "Shared"}}))
        .await?;
    assert_eq!(tenant.grant.ready().await?["status"]["isolation"], "Tenant");
    assert_eq!(tenant.code(&api.collection("default")).await?, 403);
    assert!(
        refusal(
            tenant
                .grant
                .patch(json!({"spec": {"isolation": null}}))
                .await
        )?
        .contains("cannot be changed")
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_that_is_not_the_tenants_is_never_adopted() -> Result<()> {
    let provider = provider().await?;
    let (api, subject) = (Api::install(&provider).await?, unique("alice"));
    // These two tenants have the same hash.
    let owner = api.issue(&subject, json!({"consumerID": "prod"})).await?;
    let twin = api
        .grant(&format!("{subject}\nprod"), json!({"exportName": "twin"}))
        .await?;
    assert!(
        twin.condition("Ready", "False", "NamespaceTaken")
            .await?
            .contains(&owner.home)
    );
    owner.revoke().await?;
    twin.stays(Duration::from_secs(1), "refused", |twin| !is_ready(twin))
        .await?;

    let home = provider
        .namespace(&names::home_namespace(&names::tenant_hash(&subject, None)))
        .await?;
    let before = home.get().await?;
    let grant = api.grant(&subject, json!({})).await?;
    grant.condition("Ready", "False", "NamespaceTaken").await?;
    assert_eq!(home.get().await?, before);
    assert_eq!(
        provider.list(ROLE_BINDINGS, home.name(), "").await?,
        [Value::Null; 0]
    );

    let tenant = api.issue(&subject, json!({"consumerID": "dev"})).await?;
    provider
        .namespace(&names::tenant_namespace(
            &names::tenant_hash(&subject, Some("dev")),
            "prod",
            "web",
        ))
        .await?;
    tenant
        .claim("web")
        .await?
        .condition("Ready", "False", "NamespaceTaken")
        .await
        .map(drop)
}
