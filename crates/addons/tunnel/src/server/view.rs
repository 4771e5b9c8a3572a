//! What one Grant may reach in one tenant namespace, kept up to date for as long as a link uses it.
//!
//! A view watches the namespace's Services, their EndpointSlices and the objects that name them.
//! Each change queues it, and its reconcile publishes a new [`Table`].

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::{self, label};
use kbind_client::owners::Owner;
use kbind_client::{Api, Key, Object};
use kbind_controller::{Cache, Limits, Outcome, Priority, Problem, Queue, Requeue, lock};
use kube::Client;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::access::Access;
use super::owners::trace;
use super::policy::{Service, Standing, Table, Target};
use crate::sources::{Apis, Sources, Trigger, is_known, on_difference};

/// How long a request waits for a new view to list.
const FIRST_LIST: Duration = Duration::from_secs(10);
/// How soon a Service's owners are looked at again after a refusal, since no watch shows them.
const RECHECK: Duration = Duration::from_secs(10);
/// The most Services of one view. A line that lists them has to stay under its limit.
const MAX_OFFERS: usize = 500;
const BY_SERVICE: &str = "service";

/// It is `None` until the first list has ended or failed.
type Published = Option<Result<Arc<Table>, String>>;

pub struct Views {
    client: Client,
    access: Arc<Access>,
    pub apis: Apis,
    /// A key has the tenant namespace, and the name of the Grant.
    all: Mutex<BTreeMap<Key, Weak<View>>>,
    queue: Queue<Key>,
}

pub struct View {
    trigger: Trigger,
    services: Cache<Object, Service>,
    /// The Service of each EndpointSlice that has a ready endpoint.
    ready: Cache<Object, String>,
    /// A reconcile takes this out while it runs.
    state: Mutex<State>,
    /// By Service, why the last connection failed.
    failed_dials: Arc<Mutex<BTreeMap<String, String>>>,
    published: watch::Sender<Published>,
}

#[derive(Default)]
struct State {
    sources: Sources,
    /// The owners that have been followed to an object, with that object's UID.
    traced: BTreeSet<(Vec<Owner>, String)>,
}

impl Views {
    pub fn start(client: &Client, access: &Arc<Access>) -> Arc<Self> {
        let views = Arc::new(Self {
            client: client.clone(),
            access: access.clone(),
            apis: Apis::watch(client, &format!("{}=true", label::EXPORTED)),
            all: Mutex::default(),
            queue: Queue::default(),
        });
        let listener = views.clone();
        access
            .grants
            .subscribe(move |change| listener.enqueue(change.key()));
        let listener = views.clone();
        views
            .apis
            .crds
            .subscribe(on_difference(Arc::new(move || listener.enqueue(None))));
        views
    }

    /// Queues the views of one Grant, or all.
    fn enqueue(&self, grant: Option<&Key>) {
        let mut all = lock(&self.all);
        all.retain(|_, view| view.strong_count() > 0);
        for key in all
            .keys()
            .filter(|key| grant.is_none_or(|it| it.name == key.name))
        {
            self.trigger(key)();
        }
    }

    fn trigger(&self, key: &Key) -> Trigger {
        let tenant = names::tenant_in(&key.namespace).unwrap_or_default().into();
        let (queue, key) = (self.queue.clone(), key.clone());
        Arc::new(move || queue.add(key.clone(), &tenant, Priority::Normal))
    }

    pub fn get(&self, grant: &str, namespace: &str) -> Arc<View> {
        let (key, mut all) = (Key::new(namespace, grant), lock(&self.all));
        all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let view = Arc::new(View::start(&self.client, namespace, self.trigger(&key)));
            all.insert(key, Arc::downgrade(&view));
            (view.trigger)();
            view
        })
    }

    pub async fn run(&self) -> Infallible {
        let reconcile = |key, _| Box::pin(self.reconcile(key));
        self.queue.run(Limits::per_group(2), reconcile).await
    }

    async fn reconcile(&self, key: Key) -> Outcome {
        let view = lock(&self.all).get(&key).and_then(Weak::upgrade);
        // Without its Grant, the view's links are being closed.
        let Some((view, grant)) = view.zip(self.access.grant(&key.name)) else {
            return Ok(Requeue::OnChange);
        };
        let mut state = std::mem::take(&mut *lock(&view.state));
        let built = self.build(&key.namespace, &grant, &view, &mut state).await;
        *lock(&view.state) = state;
        let (table, requeue) = match built {
            Ok((table, requeue)) => (Ok(Arc::new(table)), requeue),
            Err(problem) if problem.is_transient => return Ok(Requeue::OnChange),
            Err(problem) => (
                Err(format!("the tunnel server {problem}")),
                Requeue::OnChange,
            ),
        };
        let table = Some(table);
        view.published
            .send_if_modified(|old| std::mem::replace(old, table.clone()) != table);
        Ok(requeue)
    }

    async fn build(
        &self,
        namespace: &str,
        grant: &Grant,
        view: &View,
        state: &mut State,
    ) -> Result<(Table, Requeue), Problem> {
        let mut rules = grant.spec.services.clone();
        rules.retain(|rule| grant.spec.apis.iter().any(|api| api.name == rule.api));
        // An API that cannot be watched, as before the issuer has opened it, must not cut off the others.
        if let Err(problem) = state
            .sources
            .follow(&self.apis, namespace, &rules, &view.trigger)
        {
            let has_others = state.sources.0.iter().any(|it| it.objects.knows(namespace));
            if problem.is_transient || problem.reason == Reason::InvalidSpec || !has_others {
                return Err(problem);
            }
            tracing::warn!(namespace, "{problem}");
        }
        is_known(&view.services, "Services")?;
        is_known(&view.ready, "EndpointSlices")?;
        let named = state.sources.0.iter().flat_map(|source| {
            let objects = source.objects.all().into_iter();
            objects.flat_map(move |object| {
                let names = object.services.clone().into_iter();
                names.map(move |name| (source.clone(), object.clone(), name))
            })
        });
        // At the limit, a new object must not push out one that is in use.
        let mut named: Vec<_> = named.collect();
        named.sort_by_key(|(_, object, _)| object.created);
        named.truncate(MAX_OFFERS);
        let (mut table, mut requeue) = (Table::default(), Requeue::OnChange);
        let earlier = std::mem::take(&mut state.traced);
        for (source, object, name) in named {
            let entry = [&*source.api, &object.key.name, &name];
            let Some(service) = view.services.last_read(&Key::new(namespace, &name)) else {
                table.add(entry, None);
                continue;
            };
            let (path, mut foreign) = ((service.owners.clone(), object.uid.clone()), None);
            if !service.owners.is_empty() && !earlier.contains(&path) {
                let is_granted = |api: &str| grant.spec.apis.iter().any(|it| it.name == api);
                let named = (&*source.resource, &object.key);
                foreign = trace(&self.client, &service.owners, named, is_granted)
                    .await
                    .err();
            }
            if foreign.is_none() {
                state.traced.insert(path);
            } else {
                requeue = Requeue::After(RECHECK);
            }
            let unreachable = view.why_unreachable(&name);
            table.add(
                entry,
                Some((
                    &service,
                    Standing {
                        foreign,
                        unreachable,
                    },
                )),
            );
        }
        Ok((table, requeue))
    }
}

impl View {
    fn start(client: &Client, namespace: &str, trigger: Trigger) -> Self {
        // A change of a Service or of its pods may have mended what made a connection fail.
        let failed_dials = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let (failures, requeue) = (failed_dials.clone(), trigger.clone());
        let afresh = move |service: Option<&str>| {
            lock(&failures).retain(|name: &String, _| service.is_some_and(|it| it != name));
            requeue();
        };
        let on_service = afresh.clone();
        let services = Api::of::<core::Service>(client, "").query(namespace);
        let services = Cache::builder(client, services)
            .project(|service| Service::new(&service))
            .on_change(move |change| on_service(change.key().map(|key| &*key.name)));
        let slices = Api::of::<EndpointSlice>(client, "").query(namespace);
        let ready = Cache::builder(client, slices)
            .filter_project(|slice| served_by(&slice))
            .index(BY_SERVICE, |_, service: &String| [service.clone()])
            .on_change(move |change| afresh(change.objects().next().map(|name| name.as_str())));
        Self {
            trigger,
            services: services.start(),
            ready: ready.start(),
            state: Mutex::default(),
            failed_dials,
            published: watch::Sender::new(None),
        }
    }

    fn why_unreachable(&self, service: &str) -> Option<String> {
        if self.ready.by_index(BY_SERVICE, service).is_empty() {
            return Some("it has no ready pod at the provider".to_owned());
        }
        let failure = lock(&self.failed_dials).get(service).cloned()?;
        Some(format!("the last connection failed, because {failure}"))
    }

    pub fn note_dial(&self, service: &str, failure: Option<String>) {
        let mut failures = lock(&self.failed_dials);
        if failures.get(service) != failure.as_ref() {
            failures.remove(service);
            failures.extend(failure.map(|why| (service.to_owned(), why)));
            (self.trigger)();
        }
    }

    pub async fn table(&self) -> Result<Arc<Table>, String> {
        let mut published = self.published.subscribe();
        let first = timeout(FIRST_LIST, published.wait_for(Option::is_some)).await;
        let table = first.ok().and_then(|seen| seen.ok()?.clone());
        table.unwrap_or_else(|| {
            Err("the provider's API server does not list its Services".to_owned())
        })
    }

    /// Waits until a target may no longer be dialled, and says why.
    pub async fn until_refused(&self, target: &Target) -> String {
        let mut published = self.published.subscribe();
        loop {
            let table = published.borrow_and_update().clone();
            if let Some(Err(why)) = table.map(|table| table?.address(target)) {
                return why;
            }
            // The sender lives as long as `self`.
            let _ = published.changed().await;
        }
    }

    /// Writes a line with all offers, now and after each change.
    pub async fn write_offers(&self, pipe: &mut (impl AsyncWrite + Unpin)) -> Result<(), String> {
        let mut published = self.published.subscribe();
        loop {
            let table = self.table().await?;
            let offers: Vec<_> = table.offers().collect();
            let line = serde_json::to_string(&offers).unwrap_or_default() + "\n";
            pipe.write_all(line.as_bytes())
                .await
                .map_err(|error| error.to_string())?;
            let _ = published.changed().await;
        }
    }
}

fn served_by(slice: &Object) -> Option<String> {
    let endpoints: Vec<Endpoint> = slice.parse_field("endpoints")?;
    let is_ready = |it: &Endpoint| it.conditions.as_ref().and_then(|it| it.ready) != Some(false);
    let service = slice.labels.get("kubernetes.io/service-name")?;
    endpoints.iter().any(is_ready).then(|| service.to_owned())
}
