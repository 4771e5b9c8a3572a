//! Reconciles one binding: which Services it wants, the listeners for them, and at the leader their
//! manifests and its status.
//!
//! A Service is deleted only when the binding or the object no longer names it. It stays through any
//! outage and any refusal, so that its cluster IP does.

mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, Connection, Place};
use kbind_client::{Failure, Key};
use kbind_controller::{Limits, Lookup, Outcome, Problem, Requeue, lock};
use kbind_service::Service;

use self::service::{Listeners, Pass};
use super::caches::{BY_BINDING, Caches};
use super::manifests::{self, Wanted};
use super::provider::{Provider, Providers, Subscription, tenant_namespace};
use super::status::{self, Report};
use crate::metrics::{Counted, SERVICES};
use crate::sources::Sources;

/// How soon a binding is looked at again for what no watch shows, such as a name that is taken.
const RECHECK: Duration = Duration::from_secs(5);

pub struct Agent {
    pub caches: Arc<Caches>,
    pub is_leading: AtomicBool,
    providers: Providers,
    listen_host: Option<IpAddr>,
    /// By binding. A reconcile takes its own out while it runs.
    states: Mutex<BTreeMap<Key, State>>,
    /// The bindings whose ports have been opened, or that have a problem.
    settled: Mutex<BTreeSet<Key>>,
}

#[derive(Default)]
struct State {
    provider: Option<Arc<Provider>>,
    sources: Sources,
    /// By tenant namespace.
    subscriptions: BTreeMap<String, Subscription>,
    listeners: Listeners,
    counts: Vec<Counted>,
}

impl Agent {
    pub fn start(service: &Service, listen_host: Option<IpAddr>, streams_per_link: usize) -> Self {
        Self {
            caches: Caches::start(service),
            is_leading: AtomicBool::new(false),
            providers: Providers::new(streams_per_link),
            listen_host,
            states: Mutex::default(),
            settled: Mutex::default(),
        }
    }

    pub async fn run(&self) -> Infallible {
        let reconcile = |key, _| Box::pin(self.reconcile(key));
        self.caches.queue.run(Limits::per_group(1), reconcile).await
    }

    /// Whether it has opened the ports of every binding, as far as that can be done.
    pub fn is_listening(&self) -> bool {
        let keys = self.caches.binding_keys();
        let settled = lock(&self.settled);
        keys.iter().all(|key| settled.contains(key))
    }

    /// Closes every port, and resets what is still open.
    pub fn stop(&self) {
        lock(&self.states).clear();
    }

    async fn reconcile(&self, key: Key) -> Outcome {
        let (writer, is_leading) = (
            self.caches.bindings(&key),
            self.is_leading.load(Ordering::Relaxed),
        );
        let binding = match writer.cache.get(&key) {
            Lookup::Present(binding) => binding,
            Lookup::Unknown | Lookup::Unreadable => return Ok(Requeue::OnChange),
            Lookup::Absent => {
                lock(&self.states).remove(&key);
                lock(&self.settled).remove(&key);
                if is_leading {
                    self.prune(&key, &[]).await?;
                }
                return Ok(Requeue::OnChange);
            }
        };
        let mut state = lock(&self.states).remove(&key).unwrap_or_default();
        let reports = self.serve(&key, &binding, &mut state, is_leading).await;
        let problems = || match &reports {
            Ok(reports) => reports
                .iter()
                .filter_map(|it| it.problem.as_ref())
                .collect(),
            Err(problem) => vec![problem],
        };
        let (failing, is_transient) = (
            problems().len(),
            problems().iter().any(|it| it.is_transient),
        );
        let total = reports.as_ref().map_or(failing, Vec::len);
        if !is_transient {
            lock(&self.settled).insert(key.clone());
            let gauge = |label| SERVICES.with_label_values(&[label]);
            state.counts = vec![
                Counted::new(&gauge("true"), total - failing),
                Counted::new(&gauge("false"), failing),
            ];
        }
        lock(&self.states).insert(key.clone(), state);
        if is_leading && !is_transient {
            let status = status::of(&binding, &reports);
            writer
                .set_status(&*binding, binding.status.as_ref(), &status)
                .await?;
        }
        Ok(Requeue::from(
            (failing > 0 || total == 0).then_some(RECHECK),
        ))
    }

    /// The Connection that the binding may use, and its links.
    fn connect(&self, binding: &Binding) -> Result<(Arc<Connection>, Arc<Provider>), Problem> {
        let name = &binding.spec.connection_ref.name;
        let connection = self.caches.connections.last_read(&Key::cluster(name));
        let connection =
            connection.filter(|it| it.spec.allows(binding.metadata.namespace.as_deref()));
        let connection = connection.ok_or_else(|| {
            Problem::new(
                Reason::Pending,
                format!("the Connection {name} does not exist, or is not open to this binding"),
            )
        })?;
        let provider = self
            .providers
            .get(&connection, self.caches.token(&connection))?;
        Ok((connection, provider))
    }

    /// The Services that the objects which are synced to `place` name, oldest object first.
    fn wanted(
        &self,
        key: &Key,
        binding: &Binding,
        place: &Place,
        sources: &mut Sources,
    ) -> Result<Vec<Wanted>, Problem> {
        let (rules, apis) = (&binding.spec.services, &binding.spec.apis);
        if let Some(rule) = rules
            .iter()
            .find(|rule| apis.iter().all(|api| api.name != rule.api))
        {
            let message = format!("services: {:?} is not one of spec.apis", rule.api);
            return Err(Problem::new(Reason::InvalidSpec, message));
        }
        let followed = sources.follow(
            &self.caches.apis,
            &key.namespace,
            rules,
            &self.caches.trigger(key),
        );
        followed.map_err(|mut problem| {
            if problem.reason == Reason::Forbidden {
                problem.message += "; `kbind rbac | kubectl apply -f -` gives the agent its role";
            }
            problem
        })?;
        let mut wanted = Vec::new();
        for source in &sources.0 {
            let objects = source.objects.all().into_iter();
            for object in objects.filter(|it| {
                it.origin
                    .as_ref()
                    .is_some_and(|origin| origin.place == *place)
            }) {
                wanted.extend(object.services.iter().map(|name| Wanted {
                    key: object.key.with_name(name),
                    source: source.clone(),
                    object: object.clone(),
                }));
            }
        }
        wanted.sort_by_key(|it| (it.key.clone(), it.object.created));
        Ok(wanted)
    }

    async fn serve(
        &self,
        key: &Key,
        binding: &Binding,
        state: &mut State,
        is_leading: bool,
    ) -> Result<Vec<Report>, Problem> {
        let (connection, provider) = self
            .connect(binding)
            .inspect_err(|_| *state = State::default())?;
        state.provider = Some(provider.clone());
        let place = provider.place(&connection).ok_or_else(|| {
            Problem::new(
                Reason::Pending,
                "its Connection has not reached the provider yet",
            )
        })?;
        let wanted = self.wanted(key, binding, &place, &mut state.sources)?;
        let is_suspended = binding.spec.suspend || connection.spec.suspend;
        let mut pass = Pass {
            caches: &self.caches,
            key,
            binding,
            provider: &provider,
            listen_host: self.listen_host,
            is_leading,
            is_suspended,
            agents: self.caches.pods.agents(),
            earlier: std::mem::take(&mut state.listeners),
            listeners: Listeners::new(),
        };
        let (mut earlier, mut reports) = (std::mem::take(&mut state.subscriptions), Vec::new());
        earlier.retain(|_, it| Arc::ptr_eq(&it.provider, &provider));
        for namers in wanted.chunk_by(|a, b| a.key == b.key) {
            let namespace = tenant_namespace(&place, &namers[0].key.namespace);
            let subscription = state
                .subscriptions
                .entry(namespace.clone())
                .or_insert_with(|| {
                    let start = || {
                        Subscription::start(&provider, namespace.clone(), self.caches.trigger(key))
                    };
                    earlier.remove(&namespace).unwrap_or_else(start)
                });
            reports.extend(pass.serve(namers, namespace, subscription.offers()).await);
        }
        state.listeners = pass.listeners;
        drop((pass.earlier, earlier));
        if is_leading && !is_suspended {
            self.prune(key, &wanted).await.map_err(|failure| {
                Problem::new(
                    Reason::Refused,
                    format!("cannot delete a Service that is no longer wanted: {failure}"),
                )
            })?;
        }
        // With no Service to show it, a tunnel that is out of reach would look fine.
        if wanted.is_empty() {
            lock(&self.settled).insert(key.clone());
            provider.slot().await?;
        }
        Ok(reports)
    }

    /// Deletes what was written for this binding, but for the wanted Services.
    async fn prune(&self, binding: &Key, wanted: &[Wanted]) -> Result<(), Failure> {
        let services: BTreeSet<_> = wanted.iter().map(|it| it.key.clone()).collect();
        let slices = services.iter().map(manifests::slice_key).collect();
        for (applier, kept) in [
            (&self.caches.services, services),
            (&self.caches.slices, slices),
        ] {
            for object in applier
                .writer
                .cache
                .by_index(BY_BINDING, &binding.to_string())
            {
                if !kept.contains(&object.key) {
                    applier.delete(&object).await?;
                }
            }
        }
        Ok(())
    }
}
