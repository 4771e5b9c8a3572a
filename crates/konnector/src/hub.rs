//! The hub: one pass over the caches decides everything that is not about a single object.
//!
//! Connections become sessions; sessions and bindings say which CRDs are wanted; all three become
//! routes, which the lanes and the related Secrets follow; what those have achieved becomes status.
//! A pass never waits: each write that is still needed is a job, and its end brings the next pass.

mod context;
mod kind;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

pub use context::Context;
use kbind_api::core::Binding;
use kbind_client::Item;
use kbind_service::Service;
use tokio::time::sleep;

use crate::binding::route::{self, Gate, Mode, Routes, Standing};
use crate::binding::{self, Bound};
use crate::connection::{self, Sessions, State};
use crate::metrics;
use crate::options::Options;
use crate::related::Related;
use crate::schema::Schemas;

/// Changes that come close together share a pass.
const PAUSE: Duration = Duration::from_millis(20);
/// Heartbeats and the age of the last contact need no event.
const TICK: Duration = Duration::from_secs(5);

/// What one pass has worked out.
pub struct Pass<'a> {
    pub context: &'a Rc<Context>,
    /// By name.
    pub connections: &'a BTreeMap<String, State>,
    pub schemas: &'a Schemas,
    pub related: &'a Rc<Related>,
}

pub async fn run(service: &Service, options: &Options) -> Infallible {
    let cluster = connection::own_identity(&service.client).await;
    let context = Context::new(service, options, cluster);
    let related = Related::start(&context);
    let (mut sessions, mut schemas) = (Sessions::default(), Schemas::default());
    let mut complaint = None;
    loop {
        match context.world.unknown() {
            None => {
                service.set_ready(true);
                pass(&context, &mut sessions, &mut schemas, &related);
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

fn pass(
    context: &Rc<Context>,
    sessions: &mut Sessions,
    schemas: &mut Schemas,
    related: &Rc<Related>,
) {
    let bindings = context.world.all_bindings();
    let connections = sessions.observe(context, &bindings);
    schemas.update(context, &bindings, &connections);
    let pass = Pass {
        context,
        connections: &connections,
        schemas,
        related,
    };

    let table = route::route(&bindings, |binding, api| {
        pass.standing(binding, binding::gate(&pass, binding, api))
    });
    pass.drive_lanes(&table);
    let all: Vec<_> = bindings
        .iter()
        .map(|binding| Bound::new(&pass, binding, &table))
        .collect();
    related.configure(&all);

    let ours = || {
        all.iter()
            .filter(|bound| bound.connection.is_none_or(|state| state.in_shard))
    };
    for bound in ours() {
        binding::tend(&pass, bound, &all);
    }
    for state in connections.values().filter(|state| state.in_shard) {
        let own: Vec<_> = all
            .iter()
            .filter(|bound| bound.connection_name() == state.name())
            .collect();
        binding::auto::keep(&pass, state);
        connection::tend(&pass, state, &own);
    }
    connection::hold_secrets(&pass);
    context.world.report_unreadable(context);
    metrics::publish(&pass, ours());
    context.end_pass();
}

impl Pass<'_> {
    pub fn connection_of(&self, binding: &Binding) -> Option<&State> {
        self.connections.get(&binding.spec.connection_ref.name)
    }

    pub fn standing(&self, binding: &Binding, gate: Gate) -> Standing {
        let connection = self.connection_of(binding);
        Standing {
            gate,
            place: connection.and_then(|state| state.place.clone()),
            taking_back: connection.is_some_and(|state| state.taking_back),
            uninstalling: self
                .context
                .world
                .is_uninstalling(&binding::resource(&self.context.client, &binding.key())),
        }
    }

    /// A lane runs for each bound API, and for each CRD of ours: its objects may hold finalizers.
    fn drive_lanes(&self, table: &BTreeMap<String, Routes>) {
        let (lanes, mut running) = (&self.context.lanes, BTreeSet::new());
        for shape in self.schemas.shapes() {
            let api = shape.api.as_str();
            let routes = table.get(api).cloned().unwrap_or_default();
            let mut links = BTreeMap::new();
            for route in routes.0.iter().filter(|route| route.mode != Mode::Release) {
                let state = self
                    .connections
                    .get(&*route.connection)
                    .filter(|state| state.serves(api, &shape.version));
                links.extend(
                    state
                        .and_then(State::link)
                        .map(|link| (&link.name, link.clone())),
                );
            }
            let links: Vec<_> = links.into_values().collect();
            let uninstalling = self
                .context
                .world
                .crd(api)
                .is_none_or(|crd| crd.is_deleting());
            lanes
                .ensure(self.context, shape)
                .configure(routes, uninstalling, &links);
            running.insert(api);
        }
        lanes.retain(|api| running.contains(api));
        for link in self.connections.values().filter_map(State::link) {
            for namespace in link.take_remapped() {
                lanes.all().iter().for_each(|lane| lane.requeue(&namespace));
                self.related.requeue(&namespace);
            }
        }
    }
}
