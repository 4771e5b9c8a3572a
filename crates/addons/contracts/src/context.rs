//! What all reconciles share, and the polls that run beside them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kbind_api::contracts::Issue;
use kbind_api::names::manager::CONTRACTS;
use kbind_client::Key;
use kbind_controller::{Change, Controller, Limits, Polls, Recorder};
use kube::Client;

use crate::caches::Caches;
use crate::fetch::{Fetcher, Found, Mirror, Source, Version, in_time};
use crate::metrics::polled;
use crate::probe::{Miss, Probe, Prober};

const CONCURRENCY: u16 = 32;
/// A namespace whose servers hang uses up only its own places.
const REGISTRY_CALLS: Limits = Limits {
    total: 256,
    per_group: 32,
};
const PROBES: Limits = Limits {
    total: 512,
    per_group: 64,
};
const REGISTRY_RETRY: Duration = Duration::from_secs(2);
const PROBE_RETRY: Duration = Duration::from_millis(500);
/// The first probe after a change may still reach the old pods, since the proxies lag behind.
const PROBE_RECHECKS: &[Duration] = &[Duration::from_secs(1), Duration::from_secs(10)];

pub struct Context {
    pub caches: Caches,
    pub controller: Controller,
    pub recorder: Recorder,
    pub polls: Arc<AllPolls>,
}

pub struct AllPolls {
    /// Which bundle a reference leads to. Pactos share this whatever their overrides.
    pub bundles: Polls<Source, Found, Issue>,
    /// That bundle, validated with a Pacto's overrides.
    pub overridden: Polls<Source, Found, Issue>,
    pub versions: Polls<Mirror, Vec<Version>, Issue>,
    /// For health and for metrics.
    pub probes: [Polls<Probe, kbind_api::contracts::Probed, Miss>; 2],
}

impl AllPolls {
    pub fn forget_registry(&self, pacto: &Key) {
        self.bundles.forget(pacto);
        self.overridden.forget(pacto);
        self.versions.forget(pacto);
    }

    pub fn forget_probes(&self, pacto: &Key) {
        self.probes.iter().for_each(|polls| polls.forget(pacto));
    }
}

impl Context {
    pub fn start(client: &Client) -> Self {
        let caches = Caches::start(client);
        let controller = Controller::new(&caches.pactos.api)
            .with_concurrency(CONCURRENCY)
            .with_rate_limit(40, Duration::from_secs(2))
            .ignoring_echoes();
        let polls = Arc::new(AllPolls {
            bundles: Polls::new(REGISTRY_RETRY),
            overridden: Polls::new(REGISTRY_RETRY),
            versions: Polls::new(REGISTRY_RETRY),
            probes: [(); 2].map(|()| Polls::new(PROBE_RETRY).with_rechecks(PROBE_RECHECKS)),
        });
        caches.subscribe(&controller);
        let shared = polls.clone();
        caches.pactos.cache.subscribe(move |change| {
            if let Change::Object { key, new: None, .. } = change {
                shared.forget_registry(key);
                shared.forget_probes(key);
            }
        });
        Self {
            caches,
            controller,
            recorder: Recorder::new(client, CONTRACTS),
            polls,
        }
    }

    pub async fn poll(&self, fetcher: &Fetcher, prober: &Prober) -> Infallible {
        let (polls, wake) = (&self.polls, |key| self.controller.enqueue(key));
        let find = async |source: &Source, namespace: &str| {
            polled("bundle", in_time(fetcher.find(source, namespace)).await)
        };
        let mirror = async |mirror: &Mirror, namespace: &str| {
            let versions = polled(
                "versions",
                in_time(fetcher.versions(mirror, namespace)).await,
            );
            versions
                .inspect_err(|issue| tracing::warn!("cannot record {mirror}: {}", issue.message))
        };
        let probe =
            async |probe: &Probe, _: &str| polled("probe", Box::pin(prober.run(probe)).await);
        tokio::select! {
            never = polls.bundles.run(REGISTRY_CALLS, find, wake) => never,
            never = polls.overridden.run(REGISTRY_CALLS, find, wake) => never,
            never = polls.versions.run(REGISTRY_CALLS, mirror, wake) => never,
            never = polls.probes[0].run(PROBES, probe, wake) => never,
            never = polls.probes[1].run(PROBES, probe, wake) => never,
        }
    }
}
