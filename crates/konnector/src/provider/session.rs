//! What runs for each Connection, and what a reconcile may conclude from it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, Connection, ConnectionStatus, ExportedApi, Place};
use kbind_api::names::{annotation, digest};
use kbind_client::kubeconfig;
use kbind_client::{Item, Key};
use kbind_controller::Problem;
use kube::Client;
use tokio::time::Instant;

use super::heartbeat::Heartbeat;
use super::mirror::Mirror;
use super::probe::{Identity, Probe};
use super::{ProviderClient, secret};
use crate::crd::{Exports, Offers};
use crate::manager::Context;

/// By the Connection's name.
#[derive(Default)]
pub struct Sessions(BTreeMap<String, (String, Result<Session, Problem>)>);

/// Lives as long as the Connection and its kubeconfig stay the same.
struct Session {
    client: Client,
    namespace: String,
    /// Another shard's Connection is read, but its provider is not called.
    probe: Option<Probe>,
    live: Option<Rc<Live>>,
}

/// Lives as long as the provider is the pinned one.
pub(super) struct Live {
    pub identity: Identity,
    pub provider: Rc<ProviderClient>,
    pub heartbeat: Rc<Heartbeat>,
    pub exports: Exports,
    pub events: Mirror,
    /// Since when copies are being taken back.
    pub taking_back: Cell<Option<Instant>>,
}

/// One Connection in one reconcile.
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts about one Connection"
)]
pub struct ConnectionState {
    pub object: Arc<Connection>,
    pub in_shard: bool,
    /// Known from the pins and the Secret alone, so also while the provider is down.
    pub place: Option<Place>,
    pub secret_problem: Option<Problem>,
    /// Why nothing can cross, be it the Secret, the provider or the fence.
    pub problem: Option<Problem>,
    /// The other cluster that has the consumer ID.
    pub fenced_by: Option<String>,
    pub taking_back: bool,
    pub offers: Result<Rc<Offers>, Problem>,
    pub last_contact: Option<Instant>,
    pub bindings: Vec<Key>,
    /// It is being deleted.
    pub leaving: bool,
    /// `object` is a stand-in, which is suspended.
    pub unreadable: bool,
    pub(super) live: Option<Rc<Live>>,
}

fn pin<'a>(
    connection: &'a Connection,
    field: fn(&'a ConnectionStatus) -> &'a Option<String>,
) -> Option<&'a str> {
    field(connection.status.as_ref()?)
        .as_deref()
        .filter(|uid| !uid.is_empty())
}

fn place(connection: &Connection, namespace: &str, provider: &str, cluster: &str) -> Place {
    Place {
        provider: provider.to_owned(),
        namespace: namespace.to_owned(),
        mapping: connection.spec.namespace_mapping,
        consumer_id: connection
            .spec
            .consumer_id
            .as_deref()
            .unwrap_or(cluster)
            .to_owned(),
    }
}

impl Sessions {
    /// Starts and ends sessions, and gives the state of every Connection by name.
    pub fn observe(
        &mut self,
        context: &Rc<Context>,
        bindings: &[Arc<Binding>],
    ) -> BTreeMap<String, ConnectionState> {
        let (mut before, mut states) = (std::mem::take(&mut self.0), BTreeMap::new());
        for connection in context.caches.connections.all() {
            let name = connection.key().name.to_string();
            let mut state = ConnectionState::new(context, &connection, bindings);
            let session = secret::kubeconfig(context, &connection).and_then(|bytes| {
                let stamp = format!(
                    "{} {} {}",
                    connection.uid(),
                    state.in_shard,
                    digest(&bytes, 32)
                );
                let kept = before.remove(&name).filter(|(old, _)| *old == stamp);
                let fresh = || {
                    (
                        stamp,
                        Session::start(context, &connection, &bytes, state.in_shard),
                    )
                };
                let (_, session) = self
                    .0
                    .entry(name.clone())
                    .or_insert(kept.unwrap_or_else(fresh));
                session.as_mut().map_err(|problem| problem.clone())
            });
            match session {
                Ok(session) => session.observe(context, &mut state),
                Err(problem) => {
                    (state.secret_problem, state.problem) = (Some(problem.clone()), Some(problem));
                }
            }
            states.insert(name, state);
        }
        states
    }
}

impl Session {
    fn start(
        context: &Context,
        connection: &Connection,
        bytes: &[u8],
        in_shard: bool,
    ) -> Result<Self, Problem> {
        let invalid = |error: &dyn std::error::Error| {
            Problem::new(
                Reason::InvalidKubeconfig,
                format!("the Secret {}: {error}", secret::key(connection)),
            )
        };
        let config = kubeconfig::parse(bytes, context.allow).map_err(|error| invalid(&error))?;
        let client = kbind_client::connect(&config, "provider").map_err(|error| invalid(&error))?;
        let probe = in_shard.then(|| Probe::start(&client, &context.wake));
        Ok(Self {
            client,
            namespace: config.default_namespace,
            probe,
            live: None,
        })
    }

    fn observe(&mut self, context: &Rc<Context>, state: &mut ConnectionState) {
        let connection = state.object.clone();
        let (provider, cluster) = (
            pin(&connection, |s| &s.remote_cluster_uid),
            pin(&connection, |s| &s.local_cluster_uid),
        );
        state.place = provider
            .zip(cluster)
            .map(|(provider, cluster)| place(&connection, &self.namespace, provider, cluster));
        let Some(probe) = &self.probe else {
            return;
        };
        state.last_contact = Some(probe.last_contact());
        let identity = probe.identity();
        let changed = identity_change("this cluster", cluster, &context.cluster)
            .or_else(|| identity_change("the provider", provider, &identity.as_ref()?.uid));
        let Some(identity) = identity.filter(|_| changed.is_none()) else {
            (self.live, state.problem) = (None, changed.or_else(|| probe.problem()));
            return;
        };

        self.live.take_if(|live| live.identity.uid != identity.uid);
        let live = self.live.get_or_insert_with(|| {
            let place = place(
                &connection,
                &self.namespace,
                &identity.uid,
                &context.cluster,
            );
            let provider = Rc::new(ProviderClient::new(
                context,
                state.name(),
                &self.client,
                &place,
                connection.spec.consumer_id.is_some(),
                probe.poke(),
            ));
            Rc::new(Live {
                heartbeat: Heartbeat::start(context, &provider),
                exports: Exports::new(&provider.client, &context.wake, identity.is_kcp),
                events: Mirror::start(context, &provider),
                taking_back: Cell::default(),
                identity,
                provider,
            })
        });
        state.offers = live.exports.offers(&connection);
        state.fenced_by = live.heartbeat.fenced_by();
        state.taking_back = state.fenced_by.is_none()
            && (state.take_over().is_some() || live.heartbeat.was_taken());
        state.problem = probe
            .problem()
            .or_else(|| state.fence(&live.provider))
            .or_else(|| live.heartbeat.doubt())
            .or_else(|| live.provider.claims.as_ref()?.problem());
        state.live = Some(live.clone());
    }
}

fn identity_change(which: &str, pinned: Option<&str>, now: &str) -> Option<Problem> {
    let pinned = pinned.filter(|pinned| *pinned != now)?;
    let message = format!(
        "{which} is now {now}, but the Connection was made for {pinned}; if that is meant, set deletionPolicy: Orphan on its bindings, then delete and apply them and the Connection again"
    );
    Some(Problem::new(Reason::ClusterIdentityChanged, message))
}

impl ConnectionState {
    fn new(context: &Context, connection: &Arc<Connection>, bindings: &[Arc<Binding>]) -> Self {
        let own = bindings.iter().filter(|binding| {
            Some(&binding.spec.connection_ref.name) == connection.metadata.name.as_ref()
        });
        Self {
            object: connection.clone(),
            in_shard: context.caches.in_shard(connection),
            place: None,
            secret_problem: None,
            problem: None,
            fenced_by: None,
            taking_back: false,
            offers: Err(Problem::new(
                Reason::Pending,
                "the provider has not been reached",
            )),
            last_contact: None,
            bindings: own.map(|binding| binding.key()).collect(),
            leaving: connection.metadata.deletion_timestamp.is_some(),
            unreadable: context.caches.connections.is_unreadable(&connection.key()),
            live: None,
        }
    }

    pub fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn provider(&self) -> Option<&Rc<ProviderClient>> {
        self.live.as_ref().map(|live| &live.provider)
    }

    pub fn is_ready(&self) -> bool {
        self.problem.is_none() && self.offers.is_ok() && !self.unreadable
    }

    /// What the provider exports, or did when it was last seen.
    pub fn exported(&self, api: &str) -> Option<&ExportedApi> {
        match &self.offers {
            Ok(offers) => offers.get(api).map(|offer| &offer.api),
            Err(_) => self
                .object
                .status
                .as_ref()?
                .exported_apis
                .iter()
                .find(|exported| exported.name == api),
        }
    }

    /// Whether the provider has ever said what it exports. A restored Connection has no status.
    pub fn has_known_exports(&self) -> bool {
        let mut shown = self.object.status.iter();
        self.offers.is_ok() || shown.any(|status| !status.exported_apis.is_empty())
    }

    pub fn serves(&self, api: &str, version: &str) -> bool {
        self.exported(api)
            .is_some_and(|exported| exported.versions.iter().any(|served| served == version))
    }

    /// The cluster that the user wants to take the consumer ID from.
    pub(super) fn take_over(&self) -> Option<&str> {
        self.object
            .metadata
            .annotations
            .as_ref()?
            .get(annotation::TAKE_OVER)
            .map(|from| from.trim())
    }

    fn fence(&self, provider: &ProviderClient) -> Option<Problem> {
        let (holder, id) = (self.fenced_by.as_ref()?, &provider.consumer_id);
        let misnamed = match self.take_over() {
            Some(named) if named != holder => format!("; the annotation names {named:?} instead"),
            _ => String::new(),
        };
        let rival = if *holder == provider.cluster {
            "another cluster with this one's identity (one is a clone of the other's etcd)"
                .to_owned()
        } else {
            format!("the cluster {holder}")
        };
        let message = format!(
            "{rival} holds the consumer ID {id}, so nothing syncs; if this cluster replaces it, run `kbind recover`, or annotate this Connection with {}={holder}{misnamed}",
            annotation::TAKE_OVER,
        );
        Some(Problem::new(Reason::ConsumerIDInUse, message))
    }

    /// Whether it is leaving and needs its provider no more.
    pub(super) fn is_finished(&self) -> bool {
        let parted = self
            .live
            .as_ref()
            .is_some_and(|live| live.heartbeat.has_parted());
        let out_of_reach = self
            .problem
            .as_ref()
            .is_some_and(|problem| !problem.is_transient)
            && self
                .live
                .as_ref()
                .is_none_or(|live| !live.heartbeat.may_appear());
        self.leaving && self.bindings.is_empty() && (parted || out_of_reach || !self.in_shard)
    }
}
