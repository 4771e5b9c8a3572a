//! Both clusters with the tunnel between them, and one object whose Service has the three backends.

use std::{net::SocketAddr, time::Duration};

use kbind_e2e::{
    Cluster, Object, Result, Service, Value, World, json, network::ISSUER_FLAG, pki::Authority,
};
use tokio::time::sleep;

use super::{Path, rivals::far_from};
use crate::Flags;

const PORTS: [(&str, u16); 3] = [("iperf", 5201), ("postgres", 15432), ("echo", 7007)];

pub struct Ours {
    pub server: Service,
    pub agent: Service,
    /// At the agent.
    pub path: Path,
    /// At the Service's cluster IP.
    pub behind: Path,
    consumer: Cluster,
    connection: Object,
    _rest: (Cluster, [Service; 3]),
}

impl Path {
    fn of([iperf, postgres, echo]: [SocketAddr; 3]) -> Self {
        Self {
            iperf,
            postgres,
            echo,
        }
    }
}

impl Ours {
    pub async fn start(flags: &Flags) -> Result<Self> {
        let mut flags = flags.clone();
        flags
            .api_server_flag
            .push(kbind_e2e::network::LOOPBACK_SERVICES.into());
        let (provider, consumer) = tokio::try_join!(flags.cluster(), flags.cluster())?;
        let (on, authority) = (
            json!({"tunnel": {"enabled": true}}),
            Authority::new("tunnel")?,
        );
        tokio::try_join!(
            provider.install_provider(on.clone()),
            consumer.install_konnector(on)
        )?;
        let identity = authority.server(&["127.0.0.1"])?;
        let server = provider
            .tunnel_server()
            .file("--tls-cert-file", &identity.certificate);
        let server = server.file("--tls-key-file", &identity.key).start().await?;
        let gateway = provider
            .gateway()
            .file("--gateway-ca-file", &authority.pem());
        let gateway = gateway.args([
            "--kubernetes-auth",
            &format!("--tunnel-url={}", server.url().replace("http", "https")),
        ]);
        let (gateway, issuer, konnector, agent, ..) = tokio::try_join!(
            gateway.start(),
            provider.issuer().args([ISSUER_FLAG]).start(),
            consumer.konnector().start(),
            consumer.tunnel_agent().start(),
            consumer.agent_pod(),
            consumer.pod_at("default", "client", "127.0.0.1", json!({})),
        )?;
        let world = World {
            provider,
            consumer,
            url: gateway.url().into(),
        };
        let widgets = world
            .offer(|it| json!({"services": [{"api": it.api(), "name": "{.metadata.name}"}]}))
            .await?;
        let grant = world.bind(&widgets.export).await?;
        let World {
            provider, consumer, ..
        } = world;
        let copy = widgets
            .round_trip(&consumer, &provider, "db")
            .await?
            .get()
            .await?;
        let ports: [Value; 3] = PORTS.map(|(name, port)| json!({"name": name, "port": port}));
        let address = provider
            .service_of(&copy, "db", json!({"ports": ports}))
            .await?;
        let at = |index: usize| consumer.agent_address("default", "db", PORTS[index].0);
        Ok(Self {
            server,
            agent,
            path: Path::of([at(0).await?, at(1).await?, at(2).await?]),
            behind: Path::of(PORTS.map(|(_, port)| (address, port).into())),
            connection: consumer.object("connections.core.kbind.io", "", grant.name()),
            consumer,
            _rest: (provider, [gateway, issuer, konnector]),
        })
    }

    /// A second agent, which takes a warm link for each connection and multiplexes nothing.
    pub async fn with_a_link_for_each(&self) -> Result<(Path, Service)> {
        let agent = self
            .consumer
            .tunnel_agent()
            .args(["--listen-host=127.0.0.2", "--max-connections-per-link=1"]);
        let Path {
            iperf,
            postgres,
            echo,
        } = self.path;
        Ok((
            Path::of([iperf, postgres, echo].map(|it| ([127, 0, 0, 2], it.port()).into())),
            agent.start().await?,
        ))
    }

    /// Moves the server this far from the agent.
    pub async fn delay(&self, round_trip: Duration) -> Result<()> {
        let far = far_from(
            self.server.url().replace("http://", "").parse()?,
            Some(round_trip),
        )
        .await?;
        self.connection
            .patch(json!({"spec": {"gateway": {"tunnelURL": format!("https://{far}")}}}))
            .await?;
        sleep(Duration::from_secs(3)).await;
        Ok(())
    }
}
