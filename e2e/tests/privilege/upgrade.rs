//! From a static token, a bundle without roles and a konnector that may do anything, to the defaults.

use kbind_e2e::{
    Cluster, Environment, Object, Result, Value, documents, json, resources::CLUSTER_ROLES, text,
};

use crate::{CLUSTER_BINDINGS, CONNECTIONS, World, apply, gateway, gets, has_value, secret};

#[tokio::test]
async fn each_step_that_is_skipped_names_itself_and_nothing_is_made_again() -> Result<()> {
    let ((provider, [mut issuer, gateway]), (consumer, [mut konnector])) = tokio::try_join!(
        Environment::provider().start([Cluster::issuer, gateway]),
        Environment::open_consumer().start([Cluster::konnector])
    )?;
    let url = gateway.url().to_owned();
    let world = World {
        provider,
        consumer,
        url,
    };
    let (provider, consumer, alice) =
        (&world.provider, &world.consumer, world.user("alice").await?);
    let widgets = world.offer(|_| json!({"credentials": "Static"})).await?;
    let bundle = documents(&world.pick_up(json!({"export": widgets.export})).await?)?;
    let grant = world.grant(&widgets.export).await?;
    for object in &bundle[..3] {
        apply(consumer, &object.to_string()).await?;
    }
    let binding = consumer.object(CLUSTER_BINDINGS, "", grant.name());
    binding.ready().await?;
    let copy = widgets.round_trip(consumer, provider, "w").await?;

    issuer.stop().await?;
    open_all_secrets(provider, &grant).await?;
    provider
        .apply(&secret(copy.namespace(), "w-login", "1"))
        .await?;
    let delivered = consumer.object("secrets", "default", "w-login");
    has_value(&delivered, "1").await?;
    let kept = [
        &copy,
        &delivered,
        &consumer.object(&widgets.api(), "default", "w"),
    ];
    let uids = async || futures::future::try_join_all(kept.map(Object::uid)).await;
    let before = uids().await?;

    consumer.install_konnector(json!({})).await?;
    konnector.restart().await?;
    let message = binding
        .condition("PermissionDenied", "True", "Forbidden")
        .await?;
    assert!(message.contains("kbind rbac"), "{message}");
    apply(consumer, &alice.kbind(["rbac"])?.ok().await?).await?;
    binding.ready().await?;

    // The tenant has one more cluster, whose konnector has not been upgraded.
    let home = text(&grant.get().await?["status"]["namespace"]).to_owned();
    let lease = provider
        .apply(
            &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {
                "namespace": home, "name": "old", "labels": {"core.kbind.io/managed": "true"},
                "annotations": {"core.kbind.io/connection": grant.name()},
            }}),
        )
        .await?;
    let check = alice
        .kbind(["check", "provider"])?
        .env("KUBECONFIG", provider.kubeconfig());
    let report = check.output().await?.stdout;
    assert!(report.contains("cannot read Secrets by name"), "{report}");
    issuer.restart().await?;
    grant
        .condition("KonnectorOutdated", "True", "KonnectorTooOld")
        .await?;
    lease.delete().await?;
    grant
        .eventually("the warning to go", |it| {
            !it.to_string().contains("KonnectorTooOld")
        })
        .await?;
    let old = world.credentials(grant.name()).await?;
    gets(
        &old,
        403,
        &format!("/api/v1/namespaces/{}/secrets", copy.namespace()),
    )
    .await?;

    let export = provider.object("exports.catalog.kbind.io", "", &widgets.export);
    export
        .patch(json!({"spec": {"credentials": null, "title": "Keys"}}))
        .await?;
    let path = format!("/api/catalog/{}", widgets.export);
    world
        .caller("alice")?
        .until(&path, |it| it["title"] == "Keys")
        .await?;
    alice
        .kbind(["grants", "rotate", grant.name(), "--grace=5s", "--yes"])?
        .ok()
        .await?;
    consumer
        .object(CONNECTIONS, "", grant.name())
        .condition("TokenRenewed", "True", "AsExpected")
        .await?;
    gets(&old, 401, "/apis").await?;

    widgets.round_trip(consumer, provider, "w").await?;
    provider
        .apply(&secret(copy.namespace(), "w-login", "2"))
        .await?;
    has_value(&delivered, "2").await?;
    assert_eq!(uids().await?, before);
    Ok(())
}

/// As an earlier issuer does, which lists no Secrets in the claim.
async fn open_all_secrets(provider: &Cluster, grant: &Object) -> Result<()> {
    let role = provider.object(
        CLUSTER_ROLES,
        "",
        &format!("kbind:grant:{}:tenant", grant.name()),
    );
    let mut rules: Vec<Value> = serde_json::from_value(role.get().await?["rules"].take())?;
    rules.push(
        json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}),
    );
    role.patch(json!({"rules": rules})).await?;
    let claim = provider
        .find("namespaceclaims.iam.kbind.io", |_| true)
        .await?;
    let patch = r#"[{"op": "remove", "path": "/status/related"}]"#;
    let words = [
        "patch",
        "namespaceclaim",
        claim.name(),
        "-n",
        claim.namespace(),
        "--subresource=status",
    ];
    provider
        .kubectl(words)
        .args(["--type=json", "-p", patch])
        .ok()
        .await?;
    Ok(())
}
