//! Proxies, busy servers and kubeconfigs as companies have them.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use kbind_client::kubeconfig;
use kbind_client::rest;
use kbind_e2e::{
    Cluster, Object, Options, Process, Result, Value, ensure, eventually_within, free_port, json,
    kbind,
    relay::{Action, Relay},
    samples, scratch_dir, servers, unique,
};
use tokio::{
    io::{self},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::{secretgen_works, shared};

/// Forwards to `port`. On a change of `drop_packets`, the open connections fall silent for good.
async fn lossy_path(port: u16, drop_packets: watch::Receiver<()>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut drop_packets = drop_packets.clone();
            drop_packets.mark_unchanged();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::select! {
                    outcome = io::copy_bidirectional(&mut near, &mut far) => outcome.map(drop),
                    _ = drop_packets.changed() => io::copy(&mut near, &mut io::sink()).await.map(drop),
                }
            });
        }
    });
    Ok(url)
}

#[tokio::test]
async fn a_watch_whose_packets_an_http_1_proxy_drops_is_noticed_within_a_minute() -> Result<()> {
    let cluster = shared().await?;
    let token = cluster.account_token("kbind", "kbind-secretgen").await?;
    let (account, port) = (cluster.with_token(&token).await?, free_port()?);
    let proxy = account.kubectl(["proxy", &format!("--port={port}")]);
    let _proxy = Process::spawn(proxy.command(), cluster.save("proxy", "")?)?;
    let (drop_packets, dropping) = watch::channel(());
    let path = lossy_path(port, dropping).await?;
    let file = cluster.kubeconfig_for(&token, "kbind");
    let file = cluster.save("kubeconfig", file.replace(cluster.server(), &path))?;
    let launch = cluster.secretgen();
    let launch = launch.args([format!("--kubeconfig={}", file.display())]);
    let secretgen = launch.start().await?;
    secretgen_works(&cluster, "heard").await?;

    drop_packets.send(())?;
    let dropped = Instant::now();
    cluster.apply(&samples::password("unheard")).await?;
    let secret = cluster.object("secrets", "default", "unheard");
    // The margin is for a busy machine to do the work once it has noticed.
    eventually_within(Duration::from_secs(70), "the Secret", async || {
        secret.get().await
    })
    .await?;
    assert!(
        dropped.elapsed() > Duration::from_secs(20),
        "nothing was dropped"
    );
    assert!(secretgen.logs().contains("no answer in time"));
    Ok(())
}

/// A Connection that only a konnector with the selector `test=<name>` serves.
async fn connection(cluster: &Cluster, name: &str, kubeconfig: &str) -> Result<Object> {
    cluster
        .apply(&samples::kubeconfig_secret(name, kubeconfig))
        .await?;
    cluster
        .apply(&samples::labelled_connection(name, json!({})))
        .await
}

#[tokio::test]
async fn the_proxy_variables_mean_what_they_do_to_kubectl() -> Result<()> {
    let cluster = shared().await?;
    let address = cluster.server().trim_start_matches("https://");
    let (proxy, tunnels) = servers::proxy(address).await?;
    let token = cluster.user_token("admin")?;
    let direct = cluster.kubeconfig_for(&token, "default");
    // Only the proxy knows this name.
    let proxied = direct.replace(address, "api.kbind.test:6443");
    let variables = [("HTTPS_PROXY", proxy.as_str()), ("NO_PROXY", "a,b,")];

    for (kubeconfig, is_proxied) in [(&direct, false), (&proxied, true)] {
        let before = tunnels.load(Ordering::Relaxed);
        let status = kbind(&scratch_dir("home")?)?.args(["status"]);
        let status = status.env("KUBECONFIG", cluster.save("kubeconfig", kubeconfig)?);
        let status = variables
            .iter()
            .fold(status, |run, (name, value)| run.env(name, value));
        let output = status.output().await?;
        assert!(!output.stderr.contains("cannot"), "{}", output.stderr);
        assert_eq!(tunnels.load(Ordering::Relaxed) > before, is_proxied);
    }

    let name = unique("proxied");
    let launch = cluster.konnector();
    let launch = launch.args([format!("--watch-label-selector=test={name}")]);
    let launch = variables
        .iter()
        .fold(launch, |launch, (name, value)| launch.env(name, value));
    let before = tunnels.load(Ordering::Relaxed);
    let _konnector = launch.start().await?;
    assert_eq!(tunnels.load(Ordering::Relaxed), before);
    connection(&cluster, &name, &proxied).await?.ready().await?;
    assert!(tunnels.load(Ordering::Relaxed) > before);
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_be_read_is_refused_cheaply_and_with_its_cause() -> Result<()> {
    let (cluster, name) = (shared().await?, unique("unread"));
    let launch = cluster.konnector();
    let launch = launch.args([format!("--watch-label-selector=test={name}")]);
    let konnector = launch.start().await?;
    // Ten times the nodes of a bomb with nine levels.
    let level = |n: usize| {
        format!(
            "a{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 10].join(",")
        )
    };
    let bomb = format!("a0: &a0 x\n{}", (1..=10).map(level).collect::<String>());
    let before = konnector.peak_memory()?;
    for (kubeconfig, cause) in [
        (bomb.as_str(), "aliases"),
        ("clusters:\n\t- name: a\n", "a tab"),
        ("```yaml\nclusters: []\n```\n", "Markdown"),
    ] {
        let connection = connection(&cluster, &name, kubeconfig).await?;
        let says_why = |connection: &Value| connection["status"].to_string().contains(cause);
        connection.eventually(cause, says_why).await?;
    }
    let growth = konnector.peak_memory()? - before;
    assert!(growth < 32, "{growth} MiB");
    Ok(())
}

fn retrying(file: &str) -> Result<kube::Client> {
    let config = kubeconfig::parse(file.as_bytes(), kubeconfig::Allow::default())?;
    Ok(kbind_client::retrying(kbind_client::connect(
        &config, "local",
    )?))
}

/// Creates a ConfigMap, which fails if an earlier attempt took effect.
async fn create(client: &kube::Client) -> Result<Value> {
    let body = json!({"metadata": {"name": unique("once")}}).to_string();
    let path = "/api/v1/namespaces/default/configmaps";
    Ok(rest::send(client, http::Method::POST, path, rest::JSON, body.into()).await?)
}

#[tokio::test]
async fn a_write_that_met_a_goaway_or_a_429_is_made_once() -> Result<()> {
    let options = Options::default().api_server_flag("--goaway-chance=0.02");
    let cluster = options.start().await?;
    let token = cluster.user_token("admin")?;
    let client = retrying(&cluster.kubeconfig_for(&token, "default"))?;
    let writer = async || {
        for _ in 0..30 {
            create(&client).await?;
        }
        anyhow::Ok(())
    };
    futures::future::try_join_all((0..20).map(|_| writer())).await?;

    let relay = Relay::start(&shared().await?).await?;
    let token = relay.cluster().user_token("admin")?;
    let client = retrying(&relay.kubeconfig_for(&token, "default"))?;
    let refusals = AtomicUsize::new(0);
    relay.rule(move |_| match refusals.fetch_add(1, Ordering::Relaxed) {
        0 | 1 => Action::Throttle(1),
        2 => Action::Pass,
        _ => Action::Throttle(600),
    });
    let began = Instant::now();
    create(&client).await?;
    assert!(began.elapsed() >= Duration::from_secs(2));
    let error = create(&client).await.unwrap_err();
    ensure!(relay.exchanges().len() == 4, "{error}");
    Ok(())
}
