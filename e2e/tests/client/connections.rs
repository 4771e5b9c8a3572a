//! Requests share as few connections as the server's stream limit allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use kbind_client::{kubeconfig, rest};
use kbind_e2e::{Cluster, Options, Result, Value, servers};
use kube::client::Body;
use tokio::net::TcpListener;

use crate::shared;

/// Opens `limit` watches at once and then one more, and counts the connections after each step.
async fn fills_one_connection_at(cluster: &Cluster, limit: usize) -> Result<()> {
    let (proxy, tunnels) = servers::proxy(cluster.server().trim_start_matches("https://")).await?;
    let file = cluster.kubeconfig_for(&cluster.user_token("admin")?, "default");
    let mut config = kubeconfig::parse(file.as_bytes(), kubeconfig::Allow::default())?;
    config.proxy_url = Some(format!("http://{proxy}").parse()?);
    let client = kbind_client::connect(&config, "local")?;
    let watch = async || {
        let path = "/api/v1/namespaces/default/podtemplates?watch=true&resourceVersion=0";
        let request = http::Request::get(path).body(Body::empty())?;
        let answer = client.send(request).await?;
        assert_eq!(answer.status(), 200);
        anyhow::Ok(answer)
    };
    let mut watches = try_join_all((0..limit).map(|_| watch())).await?;
    assert_eq!(tunnels.load(Relaxed), 1);

    // A watch that has ended leaves its stream to the next.
    watches.pop();
    watches.push(watch().await?);
    assert_eq!(tunnels.load(Relaxed), 1);

    watches.push(watch().await?);
    assert_eq!(tunnels.load(Relaxed), 2);
    Ok(())
}

#[tokio::test]
async fn a_connection_carries_as_many_streams_as_the_server_allows_up_to_1000() -> Result<()> {
    let wide = Options::default().api_server_flag("--http2-max-streams-per-connection=2000");
    let (usual, wide) = tokio::try_join!(shared(), wide.start())?;
    fills_one_connection_at(&usual, 100).await?;
    fills_one_connection_at(&wide, 1000).await
}

#[tokio::test]
async fn requests_that_wait_for_a_dial_share_its_failure_and_later_ones_dial_again() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    let dials = Arc::<AtomicUsize>::default();
    let count = dials.clone();
    tokio::spawn(async move {
        while let Ok((_socket, _)) = listener.accept().await {
            count.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    });
    let mut config = kube::Config::new(url.parse()?);
    config.accept_invalid_certs = true;
    let client = kbind_client::connect(&config, "local")?;
    for round in 1..=2 {
        let outcomes = join_all((0..20).map(|_| rest::get::<Value>(&client, "/version"))).await;
        assert!(outcomes.iter().all(Result::is_err));
        assert_eq!(dials.load(Relaxed), round);
    }
    Ok(())
}
