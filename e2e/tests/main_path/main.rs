//! The main job through the real CLI, gateway, issuer and konnector.

mod mistakes;
mod telemetry;
mod tenants;
mod whole_way;

use kbind_e2e::{Cluster, Environment, Launch, Result, Run, Service, User, Widgets};

/// The flags that the charts would pass, as far as these tests depend on them.
const JSON_LOGS: &str = "--log-format=json";

fn issuer(provider: &Cluster) -> Launch {
    provider.issuer().args([JSON_LOGS, "--leader-elect"])
}

fn gateway(provider: &Cluster) -> Launch {
    provider.gateway().args([JSON_LOGS, "--kubernetes-auth"])
}

fn konnector(consumer: &Cluster) -> Launch {
    consumer.konnector().args([JSON_LOGS, "--leader-elect"])
}

/// The provider and the consumer that most tests share, each with an API of its own.
struct Shared {
    provider: Cluster,
    consumer: Cluster,
    issuer: &'static Service,
    gateway: &'static Service,
    konnector: &'static Service,
}

impl Shared {
    async fn get() -> Result<Self> {
        let ((provider, [issuer, gateway]), (consumer, [konnector])) = tokio::try_join!(
            Environment::provider().shared("provider", [issuer, gateway]),
            Environment::consumer().shared("consumer", [konnector])
        )?;
        Ok(Self {
            provider,
            consumer,
            issuer,
            gateway,
            konnector,
        })
    }

    /// A user of the provider, working in `cluster`.
    async fn user(&self, name: &str, cluster: &Cluster) -> Result<User> {
        User::log_in(
            cluster,
            self.gateway.url(),
            &self.provider.user_token(name)?,
        )
        .await
    }
}

#[tokio::test]
async fn objects_keep_syncing_with_the_gateway_and_the_issuer_stopped() -> Result<()> {
    let ((provider, [mut issuer, mut gateway]), Shared { consumer, .. }) = tokio::try_join!(
        Environment::provider().start([issuer, gateway]),
        Shared::get()
    )?;
    let widgets = Widgets::offer(&provider).await?;
    let user = User::log_in(&consumer, gateway.url(), &provider.user_token("alice")?).await?;
    user.bind(&widgets.export, "prod").await?;
    let old = widgets.round_trip(&consumer, &provider, "old").await?;

    tokio::try_join!(issuer.stop(), gateway.stop())?;

    widgets.round_trip(&consumer, &provider, "old").await?;
    widgets.round_trip(&consumer, &provider, "new").await?;
    let original = consumer.object(&widgets.api(), "default", "old");
    original.delete().await?;
    old.gone().await?;
    original.gone().await
}

/// How the kind job runs it.
#[tokio::test]
async fn the_main_path_also_runs_on_two_given_kubeconfigs() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Cluster::start(), Cluster::start())?;
    Run::new(std::env::current_exe()?)
        .arg("the_demos_certificate_goes_the_whole_way")
        .env("KBIND_PROVIDER_KUBECONFIG", provider.kubeconfig())
        .env("KBIND_CONSUMER_KUBECONFIG", consumer.kubeconfig())
        .ok()
        .await?;
    assert_eq!(provider.list("grants.iam.kbind.io", "", "").await?.len(), 1);
    Ok(())
}
