//! Where a test runs: a cluster, the charts that are installed in it, and our services under the
//! accounts that those charts give them.
//!
//! ```ignore
//! let (provider, [issuer, gateway]) = Environment::provider()
//!     .start([Cluster::issuer, |cluster| cluster.gateway().args(["--kubernetes-auth"])])
//!     .await?;
//! ```

use std::{collections::BTreeMap, sync::Mutex};

use anyhow::{Context, Result, anyhow};
use futures::future::{OptionFuture, try_join_all};
use serde_json::{Value, json};

use crate::{Cluster, Launch, Options, Service, machine::lock};

/// Says which service to run in a cluster, and with which flags.
pub type Launcher = fn(&Cluster) -> Launch;

/// A cluster to be set up. By default it has nothing of ours.
#[derive(Default)]
#[must_use]
pub struct Environment {
    options: Options,
    provider_values: Option<Value>,
    konnector_values: Option<Value>,
}

impl Environment {
    /// A cluster with the provider's chart at its defaults.
    pub fn provider() -> Self {
        Self::default().provider_chart(json!({}))
    }

    /// A cluster with the konnector's chart at its defaults.
    pub fn consumer() -> Self {
        Self::default().konnector_chart(json!({}))
    }

    /// The values under which the konnector may sync any API, for bindings that a test writes.
    pub fn any_api() -> Value {
        json!({"rbac": {"boundResourceGroups": ["*"]}})
    }

    /// A cluster with the konnector's chart at [`Self::any_api`].
    pub fn open_consumer() -> Self {
        Self::default().konnector_chart(Self::any_api())
    }

    pub fn provider_chart(mut self, values: Value) -> Self {
        self.provider_values = Some(values);
        self
    }

    pub fn konnector_chart(mut self, values: Value) -> Self {
        self.konnector_values = Some(values);
        self
    }

    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Starts a cluster of this test's own, in which no service runs yet.
    pub async fn cluster(self) -> Result<Cluster> {
        Ok(self.start([]).await?.0)
    }

    /// Starts a cluster of this test's own, and waits until these services are ready in it. Each
    /// ends when it is dropped.
    pub async fn start<const N: usize>(
        mut self,
        services: [Launcher; N],
    ) -> Result<(Cluster, [Service; N])> {
        let cluster = std::mem::take(&mut self.options).start().await?;
        let services = self.start_on(&cluster, services).await?;
        Ok((cluster, services))
    }

    /// [`Self::start`], in a cluster that is running already.
    pub async fn start_on<const N: usize>(
        self,
        cluster: &Cluster,
        services: [Launcher; N],
    ) -> Result<[Service; N]> {
        let provider = self
            .provider_values
            .map(|values| cluster.install_provider(values));
        let konnector = self
            .konnector_values
            .map(|values| cluster.install_konnector(values));
        let (provider, konnector) =
            tokio::join!(OptionFuture::from(provider), OptionFuture::from(konnector));
        provider.transpose()?;
        konnector.transpose()?;
        let started = try_join_all(services.map(|launch| launch(cluster).start())).await?;
        started
            .try_into()
            .map_err(|_| anyhow!("a service is missing"))
    }

    /// The cluster called `name` that this binary's tests share, with services that run until the
    /// binary ends. The first test to ask sets it up.
    pub async fn shared<const N: usize>(
        self,
        name: &str,
        services: [Launcher; N],
    ) -> Result<(Cluster, [&'static Service; N])> {
        self.shared_with(name, services, async |_| Ok(())).await
    }

    /// [`Self::shared`], where no test gets the cluster before `prepare` has run on it once.
    pub async fn shared_with<const N: usize>(
        mut self,
        name: &str,
        services: [Launcher; N],
        prepare: impl AsyncFnOnce(&Cluster) -> Result<()>,
    ) -> Result<(Cluster, [&'static Service; N])> {
        static RUNNING: Mutex<BTreeMap<String, Vec<&Service>>> = Mutex::new(BTreeMap::new());
        let options = std::mem::take(&mut self.options);
        let cluster = Cluster::shared(name, options, async |cluster| {
            let started = self.start_on(cluster, services).await?;
            prepare(cluster).await?;
            lock(&RUNNING).insert(name.into(), started.map(Service::keep).into());
            Ok(())
        });
        // The set-up is a large future, which each test would otherwise carry on its stack.
        let cluster = Box::pin(cluster).await?;
        let running = lock(&RUNNING)
            .get(name)
            .and_then(|all| all[..].try_into().ok());
        let running = running.with_context(|| format!("the cluster {name} runs other services"))?;
        Ok((cluster, running))
    }
}
