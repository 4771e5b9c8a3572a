//! What every reconciler works with.

use kbind_api::names::manager::ISSUER;
use kbind_controller::Recorder;
use kube::Client;

use crate::caches::Caches;
use crate::settings::Settings;

pub struct Context {
    pub client: Client,
    pub caches: Caches,
    pub recorder: Recorder,
    pub settings: Settings,
}

impl Context {
    /// Starts the cluster-wide watches, and waits until each has listed.
    pub async fn start(client: &Client, settings: Settings) -> Self {
        let caches = Caches::start(client);
        caches.synced().await;
        Self {
            client: client.clone(),
            caches,
            recorder: Recorder::new(client, ISSUER),
            settings,
        }
    }
}
