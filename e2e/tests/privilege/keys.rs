//! Bundles without a token, and tokens that expire.

use std::time::Duration;

use kbind_e2e::{
    Cluster, Environment, Result, Value, condition, documents, ensure, eventually,
    eventually_within, free_port, json, text,
};

use crate::{CLUSTER_BINDINGS, CONNECTIONS, GRANTS, World, apply, gateway, gets};

#[tokio::test]
async fn a_bundle_from_git_needs_one_approval_and_a_removed_key_ends_access() -> Result<()> {
    let world = crate::world().await?;
    let (widgets, alice) = (
        world.offer(|_| json!({})).await?,
        world.user("alice").await?,
    );
    let print = ["export", &widgets.export, "--consumer-id=git", "-o=yaml"];
    let bundle = alice.kbind(print)?.ok().await?;
    let objects = documents(&bundle)?;
    assert!(
        objects.iter().all(|object| object["kind"] != "Secret"),
        "{bundle}"
    );
    let name = apply(&world.consumer, &bundle).await?;
    assert_eq!(
        objects[0]["spec"]["gateway"],
        json!({"url": world.url, "grant": name})
    );

    let connection = world.consumer.object(CONNECTIONS, "", &name);
    let message = connection
        .condition("Ready", "False", "KeyNotApproved")
        .await?;
    let key = alice.kbind(["cluster-key"])?.ok().await?.trim().to_owned();
    assert!(
        message.contains(&format!("kbind clusters approve {name} {key}")),
        "{message}"
    );
    assert_eq!(connection.get().await?["status"]["publicKey"], key);
    let approve = ["clusters", "approve", &name, &key, "--yes"];
    world.user("carol").await?.kbind(approve)?.fails().await?;
    alice.kbind(approve)?.ok().await?;
    world
        .consumer
        .object(CLUSTER_BINDINGS, "", &name)
        .ready()
        .await?;
    let copy = widgets
        .round_trip(&world.consumer, &world.provider, "w")
        .await?;

    // The issuer rests during a grace period.
    let rotate = ["grants", "rotate", &name, "--grace=10m", "--yes"];
    alice.kbind(rotate)?.ok().await?;
    let grant = world.provider.object(GRANTS, "", &name);
    let has_expiry = |it: &Value| it["status"]["previousTokenExpiry"].is_string();
    grant.eventually("to give the expiry", has_expiry).await?;
    world
        .provider
        .stays_quiet(Duration::from_secs(5), |it| {
            it.uri.contains(&format!("/grants/{name}/status"))
        })
        .await?;

    // A rotation ends the old token, and a Secret that is pruned comes back.
    let old = world.credentials(&name).await?;
    let rotate = ["grants", "rotate", &name, "--grace=0s", "--yes"];
    alice.kbind(rotate)?.ok().await?;
    gets(&old, 401, "/apis").await?;
    let secret = world.consumer.object("secrets", "kbind", &name);
    let uid = secret.uid().await?;
    secret.delete().await?;
    let is_new = |it: &Value| it["metadata"]["uid"] != uid;
    secret.eventually("to be made again", is_new).await?;
    widgets
        .round_trip(&world.consumer, &world.provider, "w")
        .await?;

    let tenant = world.credentials(&name).await?;
    alice
        .kbind(["clusters", "remove", &name, &key, "--yes"])?
        .ok()
        .await?;
    eventually_within(Duration::from_secs(15), "the token to end", async || {
        ensure!(tenant.request("GET", "/apis", None).await?.code == 401);
        Ok(())
    })
    .await?;
    connection
        .condition("Ready", "False", "KeyNotApproved")
        .await?;
    let refusal = alice.kbind(rotate)?.fails().await?;
    assert!(refusal.contains("does not list the key"), "{refusal}");
    copy.get().await.map(drop)
}

#[tokio::test]
async fn a_picked_up_bundle_takes_one_apply_and_gives_a_second_cluster_nothing() -> Result<()> {
    let (world, (second, _konnector)) = tokio::try_join!(
        crate::world(),
        Environment::consumer().start([Cluster::konnector])
    )?;
    let widgets = world.offer(|_| json!({})).await?;
    let bundle = world.pick_up(json!({"export": widgets.export})).await?;
    let name = apply(&world.consumer, &bundle).await?;
    world
        .consumer
        .object(CLUSTER_BINDINGS, "", &name)
        .ready()
        .await?;
    widgets
        .round_trip(&world.consumer, &world.provider, "w")
        .await?;

    apply(&second, &bundle).await?;
    let connection = second.object(CONNECTIONS, "", &name);
    let message = connection
        .condition("Ready", "False", "KeyNotApproved")
        .await?;
    assert!(message.contains("code has been used"), "{message}");
    assert_eq!(
        second.object("secrets", "kbind", &name).try_get().await?,
        None
    );
    let clusters = world.grant(&widgets.export).await?.get().await?["spec"]["clusters"].take();
    assert_eq!(
        (&clusters[0]["addedBy"], &clusters[1]),
        (&json!("kubernetes#alice"), &Value::Null)
    );
    Ok(())
}

#[tokio::test]
async fn the_sync_outlives_renewals_a_gateway_outage_a_restart_and_a_new_signing_key() -> Result<()>
{
    let eager = |cluster: &Cluster| cluster.konnector().args(["--token-renewal-interval=1s"]);
    let ((provider, _issuer), (consumer, [mut konnector])) = tokio::try_join!(
        Environment::provider().start([Cluster::issuer]),
        Environment::consumer().start([eager])
    )?;
    let mut gateway = gateway(&provider).port(free_port()?).start().await?;
    let url = gateway.url().to_owned();
    let world = World {
        provider,
        consumer,
        url,
    };
    let (provider, consumer) = (&world.provider, &world.consumer);
    let widgets = world.offer(|_| json!({})).await?;
    let grant = world.bind(&widgets.export).await?;
    widgets.round_trip(consumer, provider, "w").await?;

    let secret = consumer.object("secrets", "kbind", grant.name());
    let mark = provider.audit_mark()?;
    for _ in 0..5 {
        let before = secret.get().await?;
        secret
            .eventually("a new token", |now| now["data"] != before["data"])
            .await?;
        widgets.round_trip(consumer, provider, "w").await?;
    }
    let mut pauses = provider.requests_since(mark)?;
    pauses.retain(|it| {
        it.resource == "widgets" && it.user.ends_with(grant.name()) && it.verb == "list"
    });
    assert!(pauses.is_empty(), "{pauses:?}");

    gateway.stop().await?;
    let connection = consumer.object(CONNECTIONS, "", grant.name());
    let message = connection
        .condition("TokenRenewed", "False", "RenewalFailed")
        .await?;
    assert!(message.contains("the token expires at"), "{message}");
    let status = kbind_e2e::kbind(&kbind_e2e::scratch_dir("home")?)?.arg("status");
    let status = status.env("KUBECONFIG", consumer.kubeconfig()).ok().await?;
    assert!(status.contains("Its token is not renewed"), "{status}");
    konnector.restart().await?;
    widgets.round_trip(consumer, provider, "w").await?;
    assert_eq!(
        text(&condition(&connection.get().await?, "Ready")["status"]),
        "True"
    );
    eventually("the metric", async || {
        ensure!(konnector.metric("kbind_token_overdue_seconds").await? > 0.0);
        Ok(())
    })
    .await?;
    let is_marked =
        |lease: &Value| lease["metadata"]["annotations"]["core.kbind.io/token-overdue"] == "true";
    provider
        .find("leases.coordination.k8s.io", is_marked)
        .await?;
    gateway.restart().await?;
    connection
        .condition("TokenRenewed", "True", "AsExpected")
        .await?;

    // With the usual interval, only the refusal of the old token can bring a new one.
    konnector.stop().await?;
    let _konnector = consumer.konnector().start().await?;
    provider.replace_signing_key().await?;
    drop(gateway);
    let port = world.url.rsplit(':').next().unwrap_or_default().parse()?;
    let _gateway = crate::gateway(provider).port(port).start().await?;
    widgets.round_trip(consumer, provider, "w").await.map(drop)
}
