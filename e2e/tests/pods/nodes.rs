//! Two clusters whose nodes run pods: the ones given, or our own inside the network of hack/pods.

use std::{env, fs, process::Command};

use kbind_e2e::{
    Cluster, Context, Options, Process, Result, ensure, is_ready, repository, scratch_dir, skip,
};

pub struct Clusters {
    pub provider: Cluster,
    pub consumer: Cluster,
    /// The provider's API server as the consumer's pods reach it. It is a DNS name, so that the
    /// images must resolve one.
    pub provider_address: String,
    nodes: Vec<Process>,
}

impl Clusters {
    pub fn has_own_network(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub async fn find() -> Result<Option<Self>> {
        if let Some(provider) = Cluster::given("KBIND_PROVIDER_KUBECONFIG").await? {
            let consumer = Cluster::given("KBIND_CONSUMER_KUBECONFIG").await?;
            return Ok(Some(Self {
                provider,
                consumer: consumer.context("KBIND_CONSUMER_KUBECONFIG is not set")?,
                provider_address: env::var("KBIND_PROVIDER_ADDRESS")
                    .context("KBIND_PROVIDER_ADDRESS")?,
                nodes: Vec::new(),
            }));
        }
        if env::var_os("KBIND_NODES_CGROUP").is_none() {
            return skip("run it with hack/pods").map(|()| None);
        }
        let ((provider, first), (consumer, second)) = tokio::try_join!(start("1"), start("2"))?;
        let provider_address = provider.server().replace(CONTROL_PLANES, "api.kbind.test");
        Ok(Some(Self {
            provider,
            consumer,
            provider_address,
            nodes: vec![first, second],
        }))
    }
}

pub const CONTROL_PLANES: &str = "10.200.0.1";

async fn start(number: &str) -> Result<(Cluster, Process)> {
    let cluster = Options::default().for_node(CONTROL_PLANES).start().await?;
    let dir = scratch_dir("node")?;
    fs::copy(cluster.kubeconfig(), dir.join("kubeconfig"))?;
    let mut command = Command::new(repository().join("hack/node"));
    command.arg(&dir).arg(number);
    let mut node = Process::spawn(&command, dir.join("output"))?;
    let object = cluster.object("nodes", "", &format!("node{number}"));
    node.until("the node", async || {
        let seen = object.get().await?;
        ensure!(is_ready(&seen), "{}", seen["status"]["conditions"]);
        Ok(())
    })
    .await?;
    Ok((cluster, node))
}
