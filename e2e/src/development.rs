//! Development instances in clusters that have no node. The agent's three roles run as processes, on
//! the loopback address that the instance's control Service has.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::network::ISSUER_FLAG;
use crate::{
    Cluster, Environment, Object, Options, Process, Run, User, World, binary, documents, free_port,
    items, merged, repository, scratch_dir, text, unique,
};

static TUNNEL_PORT: LazyLock<u16> = LazyLock::new(|| free_port().unwrap_or_default());

pub fn tunnel_url() -> String {
    format!("http://127.0.0.1:{}", *TUNNEL_PORT)
}

/// A provider with Templates and the tunnel, and a consumer, which this binary's tests share.
pub async fn world() -> Result<World> {
    let on = json!({"enabled": true});
    let provider = Environment::default()
        .options(Options::default().with_loopback_services())
        .provider_chart(json!({"tunnel": on, "templates": on}));
    let services: [crate::Launcher; 4] = [
        |it| {
            it.gateway().args([
                "--kubernetes-auth",
                "--rate-limit=0",
                "--tunnel-url",
                &tunnel_url(),
            ])
        },
        |it| {
            it.tunnel_server()
                .port(*TUNNEL_PORT)
                .args(["--instance-namespace=kbind-instances"])
        },
        |it| it.issuer().args([ISSUER_FLAG]),
        |it| {
            it.templates().args([
                "--setting=tunnelUser=system:serviceaccount:kbind:kbind-tunnel-server",
                "--setting=devAgentImage=agent",
                "--setting=devImage.node=node",
            ])
        },
    ];
    let ((provider, [gateway, ..]), (consumer, _)) = tokio::try_join!(
        provider.shared("development", services),
        Environment::consumer().shared("developer", [Cluster::konnector])
    )?;
    Ok(World {
        provider,
        consumer,
        url: gateway.url().to_owned(),
    })
}

/// The example `node-app` under a name of its own, with shell scripts in the place of npm. Alice has
/// bound it for team-a.
pub struct Studio {
    pub world: World,
    pub template: Object,
    pub alice: User,
    /// In the consumer.
    pub namespace: String,
}

impl Studio {
    /// `spec` is merged into the Template's.
    pub async fn open(spec: Value) -> Result<Self> {
        let (world, name) = (world().await?, unique("app").replace('-', ""));
        let example = std::fs::read_to_string(repository().join("docs/examples/node-app.yaml"))?;
        let rules = json!([{"paths": ["deps.txt", "install.sh"], "command": "sh install.sh"}]);
        let own = json!({
            "instanceCRD": {"resource": format!("{name}s"), "kind": format!("A{}", &name[1..])},
            "export": {"services": []},
            "development": {"components": {"app": {"startCommand": "exec sh run.sh", "reload": {"rules": rules}}}},
        });
        let changes = json!({"metadata": {"name": name}, "spec": merged(own, spec)});
        let template = world
            .provider
            .apply(&merged(documents(&example)?.remove(0), changes))
            .await?;
        template.ready().await?;
        world
            .caller("alice")?
            .until(&format!("/api/catalog/{name}"), |it| it["name"] == name)
            .await?;
        let alice = world.user("alice").await?;
        let bind = [
            "bind",
            &name,
            "--yes",
            "--install-konnector=false",
            "--group=team-a",
            "--consumer-id",
            &name,
        ];
        alice.kbind(bind)?.ok().await?;
        let namespace = world.consumer.new_namespace("work").await?;
        Ok(Self {
            world,
            template,
            alice,
            namespace,
        })
    }

    pub fn api(&self) -> String {
        format!("{}s.infrastructure.faros.sh", self.template.name())
    }

    /// The object in the consumer, and its copy.
    pub async fn order(&self, name: &str, spec: Value) -> Result<(Object, Object)> {
        let kind = format!("A{}", &self.template.name()[1..]);
        let metadata = json!({"name": name, "namespace": self.namespace});
        let order = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
        let order = self.world.consumer.create(&order).await?;
        Ok((
            order,
            self.world
                .provider
                .find(&self.api(), |it| it["metadata"]["name"] == name)
                .await?,
        ))
    }

    /// A development instance that is Ready: its object in the consumer, its copy and its pod.
    pub async fn develop(&self, name: &str) -> Result<(Object, Object, Pod)> {
        let (order, copy) = self
            .order(name, json!({"farosMode": "development"}))
            .await?;
        let pod = Pod::start(&self.world.provider, copy.namespace(), name).await?;
        order.ready().await?;
        Ok((order, copy, pod))
    }

    /// One of alice's commands about the instance `name`.
    pub fn kbind(&self, command: &str, name: &str) -> Result<Run> {
        self.alice.kbind([
            command,
            &format!("{}/{name}", self.template.name()),
            "-n",
            &self.namespace,
        ])
    }
}

/// Stands for the pod of the component `app`.
pub struct Pod {
    /// The cluster IP of its control Service.
    pub address: String,
    pub token: String,
    pub workspace: PathBuf,
    state: PathBuf,
    containers: Vec<Value>,
    processes: Vec<Process>,
}

impl Pod {
    /// Runs what the instance's Deployment asks for, and reports that as Ready.
    pub async fn start(provider: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let deployment = provider.object("deployments.apps", namespace, name);
        let spec = deployment.exists().await?;
        let service = provider.object("services", namespace, &format!("{name}-dev-app-control"));
        let secret = provider.object("secrets", namespace, &format!("{name}-dev-control"));
        let mut pod = Self {
            address: text(&service.exists().await?["spec"]["clusterIP"]).to_owned(),
            token: secret.secret_value("token").await?,
            workspace: scratch_dir("workspace")?,
            state: scratch_dir("state")?,
            containers: items(&spec["spec"]["template"]["spec"]["containers"])
                .cloned()
                .collect(),
            processes: Vec::new(),
        };
        // No controller here would take these off when a claim is deleted.
        for end in ["", "-platform-state"] {
            let claim = provider.object(
                "persistentvolumeclaims",
                namespace,
                &format!("{name}-dev-app{end}"),
            );
            claim
                .patch(json!({"metadata": {"finalizers": null}}))
                .await?;
        }
        pod.restart().await?;
        let generation = &spec["metadata"]["generation"];
        let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1});
        deployment.set_status(status).await?;
        Ok(pod)
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.stop();
        for (container, port) in self.containers.iter().zip([7072, 7070, 7073]) {
            let mut run = Run::new(binary("kbind-dev-agent")?)
                .args(items(&container["command"]).skip(1).map(text))
                .args(["--address", &self.address, "--loopback", &self.address]);
            for variable in items(&container["env"]) {
                run = match text(&variable["name"]) {
                    name @ "FAROS_DEV_WORKDIR" => run.env(name, &self.workspace),
                    name @ "FAROS_DEV_STATE_DIR" => run.env(name, &self.state),
                    name @ "FAROS_DEV_CONTROL_TOKEN" => run.env(name, &self.token),
                    name => run.env(name, text(&variable["value"]).replace("$$", "$")),
                };
            }
            let mut process = Process::spawn(run.command(), scratch_dir("agent")?.join("log"))?;
            let listens = async || {
                TcpStream::connect((&*self.address, port))
                    .await
                    .context("no port")
            };
            process.until("the agent", listens).await?;
            self.processes.push(process);
        }
        Ok(())
    }

    /// What the agent has started is in other process groups, so it is given time to end those.
    fn stop(&mut self) {
        for mut process in std::mem::take(&mut self.processes).into_iter().rev() {
            let _ = process.signal(Signal::SIGTERM);
            for _ in 0..500 {
                if !matches!(process.exited(), Ok(None)) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }

    pub fn read(&self, path: &str) -> Result<String> {
        std::fs::read_to_string(self.workspace.join(path)).with_context(|| path.to_owned())
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        self.stop();
    }
}
