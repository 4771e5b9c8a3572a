//! Other ways to the API server, and what needs a tunnel server of the test's own.

use std::sync::atomic::Ordering;
use std::time::Duration;

use kbind_e2e::pki::Authority;
use kbind_e2e::{Cluster, Result, Service, World, free_port, holds, json, servers};
use nix::sys::signal::Signal;

use crate::{Ordered, gateway, is_cut, is_refused, issuer, ping, says, sides, world};

/// Clusters of the test's own, their tunnel server, their agent and their other services.
async fn private_provider() -> Result<(World, Service, Service, [Service; 3])> {
    let (provider, consumer) = sides();
    let ((provider, [issuer]), (consumer, [agent, konnector])) = tokio::try_join!(
        provider.start([issuer]),
        consumer.start([
            |it| it.tunnel_agent().args(["--grace-period=1s"]),
            Cluster::konnector
        ])
    )?;
    consumer.agent_pod().await?;
    let (authority, port) = (Authority::new("tunnel")?, free_port()?);
    let identity = authority.server(&["127.0.0.1"])?;
    let flags = [
        "--carry-api-server",
        "--max-connections-per-tenant=8",
        "--grace-period=6s",
    ];
    let server = provider.tunnel_server().port(port).args(flags);
    let server = server
        .file("--tls-cert-file", &identity.certificate)
        .file("--tls-key-file", &identity.key);
    // Nothing listens at the address that a static token would get.
    let flags = [
        format!("--tunnel-url=https://127.0.0.1:{port}"),
        format!("--external-address=https://127.0.0.1:{}", free_port()?),
    ];
    let gateway = gateway(&provider)
        .args(flags)
        .args(["--tunnel-carries-api-server"])
        .file("--gateway-ca-file", &authority.pem());
    let (server, gateway) = tokio::try_join!(server.start(), gateway.start())?;
    let world = World {
        provider,
        consumer,
        url: gateway.url().into(),
    };
    Ok((world, server, agent, [gateway, issuer, konnector]))
}

#[tokio::test]
async fn a_tunnel_with_tls_carries_the_api_server_limits_a_tenant_and_drains() -> Result<()> {
    let (world, mut server, mut agent, _rest) = Box::pin(private_provider()).await?;
    let order = Ordered::new(&world).await?;
    let mut oldest = order.connect().await?;

    let mut more = Vec::new();
    while let Ok(socket) = order.connect().await {
        more.push(socket);
        assert!(more.len() < 8, "there is no limit");
    }
    assert!(
        server
            .metric("kbind_tunnel_failures_total{cause=\"limit\"}")
            .await?
            > 0.0
    );
    drop(more);

    server.process()?.signal(Signal::SIGTERM)?;
    holds(Duration::from_secs(2), "it drains", async || {
        ping(&mut oldest).await
    })
    .await?;
    is_cut(&mut oldest).await?;
    assert!(server.exit().await?.success());
    is_refused(order.pod, order.address).await?;
    order
        .binding
        .condition("ServicesReachable", "False", "TunnelUnavailable")
        .await?;
    server.restart().await?;
    let mut socket = order.reconnect().await?;
    order.widget.patch(json!({"spec": {"size": 2}})).await?;
    order
        .copy
        .eventually("the edit", |it| it["spec"]["size"] == 2)
        .await?;

    order
        .binding
        .condition("ServicesReachable", "True", "AsExpected")
        .await?;
    agent.stop().await?;
    is_cut(&mut socket).await?;
    let status = world.user("alice").await?.kbind(["status"])?.ok().await?;
    says(&status, "no tunnel agent is running");
    says(
        &order
            .binding
            .condition("ServicesReachable", "False", "TunnelUnavailable")
            .await?,
        "no tunnel agent",
    );
    // The same port again, since the EndpointSlice keeps it.
    agent.restart().await?;
    let mut socket = order.reconnect().await?;
    agent.kill();
    is_cut(&mut socket).await?;
    agent.restart().await?;
    let mut socket = order.reconnect().await?;
    world.provider.stop_api_server()?;
    holds(Duration::from_secs(3), "the link serves", async || {
        order.connect().await.map(drop)
    })
    .await?;
    ping(&mut socket).await?;
    server.kill();
    is_cut(&mut socket).await
}

#[tokio::test]
async fn a_proxy_url_of_the_provider_goes_into_both_kinds_of_credentials() -> Result<()> {
    let (shared, _) = world().await?;
    let (proxy, count) =
        servers::proxy(shared.provider.server().trim_start_matches("https://")).await?;
    let flags = [
        format!("--external-proxy-url=http://{proxy}"),
        format!("--external-address=https://127.0.0.1:{}", free_port()?),
    ];
    let gateway = gateway(&shared.provider).args(flags).start().await?;
    let world = World {
        url: gateway.url().into(),
        ..shared
    };
    for credentials in ["ClusterKey", "Static"] {
        let (widgets, before) = (
            world.offer(|_| json!({"credentials": credentials})).await?,
            count.load(Ordering::Relaxed),
        );
        world.bind(&widgets.export).await?;
        widgets
            .round_trip(&world.consumer, &world.provider, "a")
            .await?;
        assert!(count.load(Ordering::Relaxed) > before);
    }
    Ok(())
}

#[tokio::test]
async fn a_static_grant_keeps_its_token_at_a_private_provider_until_it_moves_to_keys() -> Result<()>
{
    let (shared, _) = world().await?;
    let provider = &shared.provider;
    let widgets = shared.offer(|_| json!({"credentials": "Static"})).await?;
    let (export, grant) = (widgets.export.as_str(), shared.bind(&widgets.export).await?);
    let server = provider
        .tunnel_server()
        .args(["--carry-api-server"])
        .start()
        .await?;
    let flags = [
        format!("--tunnel-url={}", server.url()),
        "--tunnel-carries-api-server".into(),
    ];
    let gateway = gateway(provider)
        .without("--external-address")
        .args(flags)
        .start()
        .await?;
    let world = World {
        url: gateway.url().into(),
        ..shared.clone()
    };
    let (alice, before) = (
        world.user("alice").await?,
        grant.get().await?["spec"].take(),
    );
    let rotate = || alice.kbind(["grants", "rotate", grant.name(), "--yes"]);
    let transfer = alice.kbind([
        "grants",
        "transfer",
        grant.name(),
        "--group=team-a",
        "--yes",
    ])?;
    let bind = alice.kbind(["export", export, "-o=yaml", "--consumer-id=another"])?;
    for refused in [rotate()?, transfer, bind] {
        says(&refused.fails().await?, "needs a static token");
    }
    assert_eq!(grant.get().await?["spec"], before);

    let offer = provider.object("exports.catalog.kbind.io", "", export);
    offer
        .patch(json!({"spec": {"credentials": null, "title": "Keys"}}))
        .await?;
    world
        .caller("alice")?
        .until(&format!("/api/catalog/{export}"), |it| {
            it["title"] == "Keys"
        })
        .await?;
    rotate()?.ok().await?;
    widgets.round_trip(&world.consumer, provider, "a").await?;
    assert!(server.metric("kbind_tunnel_connections_total").await? > 0.0);
    Ok(())
}
