//! What runs for one Connection. It starts anew when the kubeconfig changes.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::{Connection, ConnectionStatus, Place};
use kbind_api::names::digest;
use kbind_client::kubeconfig;
use kbind_controller::Problem;
use kube::Client;
use tokio::time::Instant;

use super::client::ProviderClient;
use super::exports::Exports;
use super::heartbeat::Heartbeat;
use super::probe::{Identity, Probe};
use super::secret;
use super::state::{ConnectionState, Pinned};
use crate::changes::Mark;
use crate::context::Context;

/// The endpoint of the last kubeconfig, with a digest of all that it was started from.
#[derive(Default)]
pub struct Session(Option<(String, Result<Endpoint, Problem>)>);

/// Whichever cluster the kubeconfig leads to.
struct Endpoint {
    client: Client,
    namespace: String,
    /// Another shard's Connection is read, but its provider is not called.
    probe: Option<Rc<Probe>>,
    pinned: Option<Rc<Pinned>>,
}

impl Session {
    /// Starts and stops whatever the Connection calls for, and says how it stands.
    pub fn observe(&mut self, context: &Context, connection: Arc<Connection>) -> ConnectionState {
        let (mut state, earlier) = (ConnectionState::new(context, connection), self.0.take());
        let endpoint = secret::kubeconfig(context, &state.object).and_then(|bytes| {
            let input = format!("{} {}", state.in_shard, digest(&bytes, 32));
            let kept = earlier.filter(|(old, _)| *old == input);
            let start = || (input, Endpoint::start(context, &state, &bytes));
            let (_, endpoint) = self.0.insert(kept.unwrap_or_else(start));
            endpoint.as_mut().map_err(|problem| problem.clone())
        });
        match endpoint {
            Ok(endpoint) => endpoint.observe(context, &mut state),
            Err(problem) => {
                (state.secret_problem, state.problem) = (Some(problem.clone()), Some(problem));
            }
        }
        state
    }
}

impl Endpoint {
    fn start(context: &Context, state: &ConnectionState, bytes: &[u8]) -> Result<Self, Problem> {
        let invalid = |error: &dyn std::error::Error| {
            let message = format!("the Secret {}: {error}", state.secret());
            Problem::new(Reason::InvalidKubeconfig, message)
        };
        let config = kubeconfig::parse(bytes, context.allow).map_err(|error| invalid(&error))?;
        let client = kbind_client::connect(&config, "provider").map_err(|error| invalid(&error))?;
        let marker = context.changes.marker(Mark::Connection(state.name.clone()));
        Ok(Self {
            probe: state
                .in_shard
                .then(|| Rc::new(Probe::start(&client, &marker))),
            client,
            namespace: config.default_namespace,
            pinned: None,
        })
    }

    fn observe(&mut self, context: &Context, state: &mut ConnectionState) {
        let connection = state.object.clone();
        let provider = pin(&connection, |status| &status.remote_cluster_uid);
        let cluster = pin(&connection, |status| &status.local_cluster_uid);
        let pins = provider.zip(cluster);
        state.place = pins.map(|(provider, cluster)| self.place(&connection, provider, cluster));
        state.probe.clone_from(&self.probe);
        let Some(probe) = &self.probe else {
            return;
        };
        let identity = probe.identity();
        let changed = identity_change("this cluster", cluster, &context.cluster)
            .or_else(|| identity_change("the provider", provider, &identity.as_ref()?.uid));
        let Some(identity) = identity.filter(|_| changed.is_none()) else {
            (self.pinned, state.problem) = (None, changed.or_else(|| probe.problem()));
            return;
        };

        let kept = self.pinned.take().filter(|it| it.uid == identity.uid);
        let pinned = kept.unwrap_or_else(|| self.connect(context, state, probe, identity));
        let heartbeat = &pinned.heartbeat;
        state.offers = pinned.exports.offers(&connection);
        state.fenced_by = heartbeat.fenced_by();
        state.just_taken_over =
            state.fenced_by.is_none() && (state.take_over().is_some() || heartbeat.was_taken());
        let since = &pinned.just_taken_over_since;
        since.set(
            state
                .just_taken_over
                .then(|| since.get().unwrap_or_else(Instant::now)),
        );
        state.problem = probe
            .problem()
            .or_else(|| state.fence(&pinned.provider))
            .or_else(|| heartbeat.uncertainty())
            .or_else(|| pinned.provider.claims.as_ref()?.problem());
        state.pinned = Some(pinned.clone());
        self.pinned = Some(pinned);
    }

    /// Starts the work at a provider whose identity has been checked.
    fn connect(
        &self,
        context: &Context,
        state: &ConnectionState,
        probe: &Probe,
        identity: Identity,
    ) -> Rc<Pinned> {
        let provider = Rc::new(ProviderClient::new(
            context,
            &state.name,
            &self.client,
            &self.place(&state.object, &identity.uid, &context.cluster),
            state.object.spec.consumer_id.is_some(),
            probe.trigger(),
        ));
        let marker = context.changes.marker(Mark::Connection(state.name.clone()));
        Rc::new(Pinned {
            uid: identity.uid,
            heartbeat: Rc::new(Heartbeat::start(context, &provider)),
            exports: Exports::new(&self.client, &marker, identity.is_kcp),
            just_taken_over_since: Cell::default(),
            provider,
        })
    }

    fn place(&self, connection: &Connection, provider: &str, cluster: &str) -> Place {
        let consumer_id = connection.spec.consumer_id.as_deref().unwrap_or(cluster);
        Place {
            provider: provider.to_owned(),
            namespace: self.namespace.clone(),
            mapping: connection.spec.namespace_mapping,
            consumer_id: consumer_id.to_owned(),
        }
    }
}

fn pin<'a>(
    connection: &'a Connection,
    field: fn(&'a ConnectionStatus) -> &'a Option<String>,
) -> Option<&'a str> {
    field(connection.status.as_ref()?)
        .as_deref()
        .filter(|uid| !uid.is_empty())
}

fn identity_change(which: &str, pinned: Option<&str>, now: &str) -> Option<Problem> {
    let pinned = pinned.filter(|pinned| *pinned != now)?;
    let message = format!(
        "{which} is now {now}, but the Connection was made for {pinned}; if that is meant, set deletionPolicy: Orphan on its bindings, then delete and apply them and the Connection again"
    );
    Some(Problem::new(Reason::ClusterIdentityChanged, message))
}
