//! Other ways to the API server, and what needs a tunnel server of the test's own.

use std::sync::atomic::Ordering;
use std::time::Duration;

use kbind_e2e::pki::Authority;
use kbind_e2e::{Cluster, Result, World, free_port, holds, json, servers};
use nix::sys::signal::Signal;

use crate::{Ordered, gateway, is_cut, is_refused, issuer, ping, says, sides, world};

#[tokio::test]
async fn a_tunnel_with_tls_carries_the_api_server_limits_a_tenant_and_drains() -> Result<()> {
    let (provider, consumer) = sides();
    let ((provider, [_issuer]), (consumer, [mut agent, _konnector])) = tokio::try_join!(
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
    let (mut server, gateway) = tokio::try_join!(server.start(), gateway.start())?;
    let world = World {
        provider,
        consumer,
        url: gateway.url().into(),
    };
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
    order
        .widgets
        .round_trip(&world.consumer, &world.provider, "after")
        .await?;

    agent.stop().await?;
    is_cut(&mut socket).await?;
    let status = world.user("alice").await?.kbind(["status"])?.ok().await?;
    says(&status, "no tunnel agent is running");
    // The same port again, since the EndpointSlice keeps it.
    agent.restart().await?;
    let mut socket = order.reconnect().await?;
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
