//! The tunnel between real API servers, each service under its chart's RBAC. What needs pods, such as
//! logs and rolling restarts, is in the suite `pods`.

mod access;
mod people;
mod private;
mod services;
mod streams;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use kbind_e2e::network::{ISSUER_FLAG, echo};
use kbind_e2e::{
    Cluster, Environment, Launch, Object, Options, Result, Service, User, Value, Widgets, World,
    ensure, eventually, free_port, json,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

const PORT: u16 = 5432;
/// A port of each Service on which a test may listen itself.
const OTHER_PORT: u16 = 5433;
const SERVICE: &str = "db-rw";
const PROMPTLY: Duration = Duration::from_secs(15);
static TUNNEL_PORT: LazyLock<u16> = LazyLock::new(|| free_port().unwrap_or_default());

fn tunnel_url() -> String {
    format!("http://127.0.0.1:{}", *TUNNEL_PORT)
}

fn issuer(cluster: &Cluster) -> Launch {
    cluster.issuer().args([ISSUER_FLAG])
}

fn gateway(cluster: &Cluster) -> Launch {
    let flags = [
        "--kubernetes-auth",
        "--rate-limit=0",
        "--admin-group=platform-admins",
    ];
    cluster.gateway().args(flags)
}

fn sides() -> (Environment, Environment) {
    let on = json!({"tunnel": {"enabled": true}});
    let provider = Environment::default().options(Options::default().with_loopback_services());
    (
        provider.provider_chart(on.clone()),
        Environment::default().konnector_chart(on),
    )
}

/// The shared clusters, with the tunnel server and the agent.
async fn world() -> Result<(World, [&'static Service; 2])> {
    let (provider, consumer) = sides();
    let ((provider, [gateway, server, _]), (consumer, [agent, _])) = tokio::try_join!(
        provider.shared(
            "provider",
            [
                |it| gateway(it).args([format!("--tunnel-url={}", tunnel_url())]),
                |it| it.tunnel_server().port(*TUNNEL_PORT),
                issuer,
            ]
        ),
        consumer.shared_with(
            "consumer",
            [Cluster::tunnel_agent, Cluster::konnector],
            async |it| it.agent_pod().await.map(drop)
        )
    )?;
    let url = gateway.url().to_owned();
    Ok((
        World {
            provider,
            consumer,
            url,
        },
        [server, agent],
    ))
}

fn terms(widgets: &Widgets) -> Value {
    json!({"services": [{"api": widgets.api(), "name": "{.metadata.name}-rw", "rewriteHosts": true}]})
}

/// A loopback address that no other pod has.
fn new_address() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(Ipv4Addr::new(127, 8, 0, 1).to_bits());
    Ipv4Addr::from_bits(NEXT.fetch_add(1, Ordering::Relaxed))
}

async fn new_pod(cluster: &Cluster, namespace: &str, more: Value) -> Result<Ipv4Addr> {
    let (address, name) = (new_address(), kbind_e2e::unique("app"));
    cluster
        .pod_at(namespace, &name, &address.to_string(), more)
        .await?;
    Ok(address)
}

/// The widget `db` of a tenant of team-a's own, whose Service echoes, and a pod beside it.
struct Ordered {
    world: World,
    widgets: Widgets,
    grant: Object,
    binding: Object,
    widget: Object,
    copy: Object,
    /// The Service's cluster IP at the provider.
    backend: std::net::IpAddr,
    /// The agent's address for its port.
    address: SocketAddr,
    pod: Ipv4Addr,
}

impl Ordered {
    async fn new(world: &World) -> Result<Self> {
        Box::pin(Self::by(world, &world.user("alice").await?)).await
    }

    async fn by(world: &World, user: &User) -> Result<Self> {
        let World {
            provider, consumer, ..
        } = world;
        let widgets = world.offer(terms).await?;
        let export = widgets.export.as_str();
        let bind = [
            "export",
            export,
            "--yes",
            "--install-konnector=false",
            "--group=team-a",
            "--consumer-id",
            export,
        ];
        user.kbind(bind)?.ok().await?;
        let grant = world.grant(export).await?;
        let (mut widget, namespace) = (
            widgets.manifest("db", &json!({})),
            consumer.new_namespace("shop").await?,
        );
        widget["metadata"]["namespace"] = namespace.as_str().into();
        let widget = consumer.create(&widget).await?;
        let copy = provider.find(&widgets.api(), |_| true).await?;
        let ports = json!({"ports": [{"name": "sql", "port": PORT}, {"name": "other", "port": OTHER_PORT}, {"name": "udp", "port": 53, "protocol": "UDP"}]});
        let backend = provider
            .service_of(&copy.get().await?, SERVICE, ports)
            .await?;
        tokio::spawn(echo(TcpListener::bind((backend, PORT)).await?));
        let binding = consumer.object("clusterbindings.core.kbind.io", "", grant.name());
        let is_served = |it: &Value| it["status"]["services"][0]["reason"] == "AsExpected";
        binding.eventually("its Service", is_served).await?;
        Ok(Self {
            address: consumer.agent_address(&namespace, SERVICE, "sql").await?,
            pod: new_pod(consumer, &namespace, json!({})).await?,
            world: world.clone(),
            widgets,
            grant,
            binding,
            widget,
            copy,
            backend,
        })
    }

    /// A connection from its pod that has been seen to work.
    async fn connect(&self) -> Result<TcpStream> {
        let mut socket = connect(self.pod, self.address).await?;
        ping(&mut socket).await?;
        Ok(socket)
    }

    async fn reconnect(&self) -> Result<TcpStream> {
        eventually("a connection", async || self.connect().await).await
    }
}

async fn connect(from: Ipv4Addr, to: SocketAddr) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((from, 0).into())?;
    Ok(socket.connect(to).await?)
}

async fn ping(socket: &mut TcpStream) -> Result<()> {
    let number = fastrand::u64(..);
    socket.write_u64(number).await?;
    ensure!(
        timeout(PROMPTLY, socket.read_u64()).await?? == number,
        "another answer"
    );
    Ok(())
}

/// Requires a reset, which no client takes for an orderly end.
async fn is_cut(socket: &mut TcpStream) -> Result<()> {
    let read = timeout(PROMPTLY, socket.read_to_end(&mut Vec::new())).await?;
    ensure!(
        read.as_ref()
            .is_err_and(|it| it.kind() == std::io::ErrorKind::ConnectionReset),
        "{read:?}"
    );
    Ok(())
}

async fn is_refused(from: Ipv4Addr, to: SocketAddr) -> Result<()> {
    match connect(from, to).await {
        Ok(mut socket) => is_cut(&mut socket).await,
        // The reset can come before the client has seen that it was connected.
        Err(_) => Ok(()),
    }
}

#[track_caller]
fn says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}
