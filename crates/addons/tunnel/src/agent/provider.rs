//! The links of one Connection, and what its tunnel server offers in each namespace.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::TryStreamExt;
use kbind_api::conditions::Reason;
use kbind_api::core::{Connection, Place};
use kbind_api::names;
use kbind_api::tunnel::{Offer, Request};
use kbind_client::Item;
use kbind_client::backoff::Backoff;
use kbind_client::tunnel::{self, Endpoint, Pool, PoolOptions, Slot};
use kbind_controller::{Problem, lock};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::claims::Claims;
use crate::metrics;
use crate::sources::Trigger;

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));

/// A Connection's UID, its tunnel's URL and its CA.
type Identity = (String, String, Option<String>);

pub struct Providers {
    options: PoolOptions,
    all: Mutex<HashMap<Identity, Weak<Provider>>>,
}

/// Its links end when no binding and no connection holds it any more.
pub struct Provider {
    pool: Pool,
    token: watch::Sender<String>,
}

impl Providers {
    pub fn new(streams_per_link: usize) -> Self {
        Self {
            options: PoolOptions {
                streams_per_link,
                on_event: metrics::on_event,
            },
            all: Mutex::default(),
        }
    }

    /// Starts a Connection's links, or hands them its present token. Without one they keep the last.
    pub fn get(
        &self,
        connection: &Connection,
        token: Option<String>,
    ) -> Result<Arc<Provider>, Problem> {
        let unavailable = |message: &str| Problem::new(Reason::TunnelUnavailable, message);
        let gateway = connection.spec.gateway.as_ref().ok_or_else(|| {
            unavailable("its Connection has a static token, which the tunnel does not take; run `kbind grants rotate`, and then bind again")
        })?;
        let url = gateway.tunnel_url.clone().ok_or_else(|| {
            unavailable("its Connection has no gateway.tunnelURL; run `kbind bind` again")
        })?;
        let (identity, mut all) = (
            (connection.uid().to_owned(), url, gateway.ca.clone()),
            lock(&self.all),
        );
        if let Some(running) = all.get(&identity).and_then(Weak::upgrade) {
            if let Some(token) = token.filter(|it| *it != *running.token.borrow()) {
                running.token.send_replace(token);
            }
            return Ok(running);
        }
        let token = token.ok_or_else(|| {
            unavailable("the konnector has no token for the tunnel yet; its Connection says why, unless the provider's tunnel is off")
        })?;
        let endpoint = Endpoint::new(&identity.1, identity.2.as_deref().map(str::as_bytes));
        let endpoint = endpoint.map_err(|error| unavailable(&error.to_string()))?;
        let (token, renewals) = watch::channel(token);
        let pool = Pool::start(endpoint, renewals, self.options);
        let provider = Arc::new(Provider { pool, token });
        all.retain(|_, other| other.strong_count() > 0);
        all.insert(identity, Arc::downgrade(&provider));
        Ok(provider)
    }
}

impl Provider {
    pub async fn slot(&self) -> Result<Slot, Problem> {
        let slot = self.pool.slot().await;
        slot.map_err(|cause| Problem::new(Reason::TunnelUnavailable, cause))
    }

    /// Where the copies of the objects that this Connection syncs live, as those objects record it.
    pub fn place(&self, connection: &Connection) -> Option<Place> {
        let (spec, status) = (&connection.spec, connection.status.as_ref()?);
        Some(Place {
            provider: status.remote_cluster_uid.clone()?,
            namespace: Claims::of(&self.token.borrow())?.home,
            mapping: spec.namespace_mapping,
            consumer_id: spec
                .consumer_id
                .clone()
                .or(status.local_cluster_uid.clone())?,
        })
    }
}

/// The provider's namespace for a namespace here.
pub fn tenant_namespace(place: &Place, namespace: &str) -> String {
    let tenant = names::tenant_in(&place.namespace).unwrap_or_default();
    names::tenant_namespace(tenant, &place.consumer_id, namespace)
}

type Offers = Result<Arc<[Offer]>, Problem>;

/// Follows the offers of one tenant namespace, from link to link.
pub struct Subscription {
    pub provider: Arc<Provider>,
    latest: Arc<Mutex<Offers>>,
    _task: AbortOnDropHandle<Infallible>,
}

impl Subscription {
    pub fn start(provider: &Arc<Provider>, namespace: String, trigger: Trigger) -> Self {
        let latest = Arc::new(Mutex::new(Err(Problem::transient("asking the provider"))));
        let shared = latest.clone();
        let publish = move |offers: Offers| {
            if std::mem::replace(&mut *lock(&shared), offers.clone()) != offers {
                trigger();
            }
        };
        let follow = follow(provider.clone(), Request::Services { namespace }, publish);
        Self {
            provider: provider.clone(),
            latest,
            _task: AbortOnDropHandle::new(tokio::spawn(follow)),
        }
    }

    pub fn offers(&self) -> Offers {
        lock(&self.latest).clone()
    }
}

async fn follow(provider: Arc<Provider>, request: Request, publish: impl Fn(Offers)) -> Infallible {
    let mut retry = RETRY;
    loop {
        let attempt = async {
            let slot = provider.slot().await?;
            let refused =
                |why: &dyn std::fmt::Display| Problem::new(Reason::ServiceRefused, why.to_string());
            let mut lines = tunnel::lines(slot.link(), &request);
            loop {
                let line = tokio::select! {
                    biased;
                    () = slot.retired() => return Ok(()),
                    line = lines.try_next() => line.map_err(|error| refused(&error))?,
                };
                let offers = serde_json::from_str::<Vec<Offer>>(&line.unwrap_or_default());
                let offers = offers
                    .map_err(|_| refused(&"the provider's list of Services cannot be read"))?;
                publish(Ok(offers.into()));
                retry.reset();
            }
        };
        if let Err(problem) = attempt.await {
            publish(Err(problem));
        }
        tokio::time::sleep(retry.failed()).await;
    }
}
