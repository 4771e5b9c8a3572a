//! The manager: one reconcile over the caches decides everything that is not about a single object.
//!
//! Connections become sessions; sessions and bindings say which CRDs are wanted; all three become
//! routes, which the syncers and the related Secrets follow; what those have achieved becomes status.
//! A reconcile never waits: each write that is still needed is a job, and its end brings the next reconcile.

mod caches;
mod context;
mod kind;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

pub use context::Context;
use kbind_api::core::Binding;
use kbind_client::Item;
use kbind_service::Service;
use tokio::time::sleep;

use crate::binding::{self, Bound};
use crate::crd::Schemas;
use crate::metrics;
use crate::options::Options;
use crate::provider::{self, ConnectionState, Sessions};
use crate::related::Related;
use crate::routing::{self, Eligibility, Mode, Routes, Standing};

/// Changes that come close together share a reconcile.
const PAUSE: Duration = Duration::from_millis(20);
/// Heartbeats and the age of the last contact need no event.
const TICK: Duration = Duration::from_secs(5);

/// What one reconcile has worked out.
pub struct Snapshot<'a> {
    pub context: &'a Rc<Context>,
    /// By name.
    pub connections: &'a BTreeMap<String, ConnectionState>,
    pub schemas: &'a Schemas,
    pub related: &'a Rc<Related>,
}

pub async fn run(service: &Service, options: &Options) -> Infallible {
    let cluster = provider::own_identity(&service.client).await;
    let context = Context::new(service, options, cluster);
    let related = Related::start(&context);
    let (mut sessions, mut schemas) = (Sessions::default(), Schemas::default());
    let mut complaint = None;
    loop {
        match context.caches.unknown() {
            None => {
                service.set_ready(true);
                reconcile(&context, &mut sessions, &mut schemas, &related);
            }
            Some(problem) if !problem.is_transient && complaint.as_ref() != Some(&problem) => {
                tracing::error!("{}", problem.message);
                complaint = Some(problem);
            }
            Some(_) => {}
        }
        sleep(PAUSE).await;
        context.wake.wait(TICK).await;
    }
}

fn reconcile(
    context: &Rc<Context>,
    sessions: &mut Sessions,
    schemas: &mut Schemas,
    related: &Rc<Related>,
) {
    let bindings = context.caches.all_bindings();
    let connections = sessions.observe(context, &bindings);
    schemas.update(context, &bindings, &connections);
    let snapshot = Snapshot {
        context,
        connections: &connections,
        schemas,
        related,
    };

    let table = routing::route(&bindings, |binding, api| {
        snapshot.standing(binding, binding::eligibility(&snapshot, binding, api))
    });
    snapshot.configure_syncers(&table);
    let all: Vec<_> = bindings
        .iter()
        .map(|binding| Bound::new(&snapshot, binding, &table))
        .collect();
    related.configure(&all);

    let ours = || {
        all.iter()
            .filter(|bound| bound.connection.is_none_or(|state| state.in_shard))
    };
    for bound in ours() {
        binding::reconcile(&snapshot, bound, &all);
    }
    for state in connections.values().filter(|state| state.in_shard) {
        let own: Vec<_> = all
            .iter()
            .filter(|bound| bound.connection_name() == state.name())
            .collect();
        binding::auto::reconcile(&snapshot, state);
        provider::reconcile(&snapshot, state, &own);
    }
    provider::reconcile_secret_finalizers(&snapshot);
    context.caches.report_unreadable(context);
    metrics::publish(&snapshot, ours());
    context.end_reconcile();
}

impl Snapshot<'_> {
    pub fn connection_of(&self, binding: &Binding) -> Option<&ConnectionState> {
        self.connections.get(&binding.spec.connection_ref.name)
    }

    pub fn standing(&self, binding: &Binding, eligibility: Eligibility) -> Standing {
        let connection = self.connection_of(binding);
        Standing {
            eligibility,
            place: connection.and_then(|state| state.place.clone()),
            taking_back: connection.is_some_and(|state| state.taking_back),
            uninstalling: self
                .context
                .caches
                .is_uninstalling(&binding::resource(&self.context.client, &binding.key())),
        }
    }

    /// A syncer runs for each bound API, and for each CRD of ours: its objects may hold finalizers.
    fn configure_syncers(&self, table: &BTreeMap<String, Routes>) {
        let (syncers, mut running) = (&self.context.syncers, BTreeSet::new());
        for shape in self.schemas.shapes() {
            let api = shape.api.as_str();
            let routes = table.get(api).cloned().unwrap_or_default();
            let mut providers = BTreeMap::new();
            for route in routes.0.iter().filter(|route| route.mode != Mode::Release) {
                let state = self
                    .connections
                    .get(&*route.connection)
                    .filter(|state| state.serves(api, &shape.version));
                providers.extend(
                    state
                        .and_then(ConnectionState::provider)
                        .map(|provider| (&provider.name, provider.clone())),
                );
            }
            let providers: Vec<_> = providers.into_values().collect();
            let uninstalling = self
                .context
                .caches
                .crd(api)
                .is_none_or(|crd| crd.is_deleting());
            syncers
                .ensure(self.context, shape)
                .configure(routes, uninstalling, &providers);
            running.insert(api);
        }
        syncers.retain(|api| running.contains(api));
        for provider in self
            .connections
            .values()
            .filter_map(ConnectionState::provider)
        {
            for namespace in provider.take_remapped() {
                syncers
                    .all()
                    .iter()
                    .for_each(|syncer| syncer.requeue(&namespace));
                self.related.requeue(&namespace);
            }
        }
    }
}
