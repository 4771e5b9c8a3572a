//! What every reconcile works with: the stores, the compiled Templates, and who is woken by which change.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kbind_api::conditions::Reason;
use kbind_api::templates::{GROUP, MANAGER};
use kbind_controller::events::{Note, Recorder};
use kbind_graph::Settings;
use kube::Client;

use crate::compiled::CompiledTemplate;
use crate::instance::Readers;
use crate::origin::{Parent, claimant};
use crate::queue::{Key, ObjectKey, Queue};
use crate::row::Row;
use crate::store::{Address, Change, Reach, Role, Store};
use crate::write::Writer;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub instance_namespace: String,
    pub queue: Arc<Queue>,
    pub readers: Arc<Readers>,
    pub templates: Store,
    pub instances: Store,
    pub crds: Store,
    pub exports: Store,
    pub collections: Store,
    /// By Template, from the end of its first reconcile. `None` if it has never been valid.
    pub compiled_templates: Mutex<BTreeMap<String, Option<Arc<CompiledTemplate>>>>,
    /// The stores that compiled Templates share. Each ends with the last compiled Template that uses it.
    shared: Mutex<HashMap<(Address, Reach), Weak<Store>>>,
}

impl Context {
    pub fn start(client: Client, settings: Settings, instance_namespace: String) -> Self {
        let queue = Arc::<Queue>::default();
        let store = |api_version: &str, plural, reach, wake: fn(&Row) -> Vec<Key>| {
            let (queue, address) = (queue.clone(), Address::new(api_version, plural));
            let role = if plural == "instances" {
                Role::Orders
            } else {
                Role::Catalog
            };
            Store::start(&client, address, reach, role, move |change| match change {
                Change::Of(object) => wake(object).into_iter().for_each(|key| queue.push(key)),
                Change::Listed => {}
                Change::Health => queue.push(Key::Watches),
            })
        };
        let (ours, catalog) = (format!("{GROUP}/v1alpha1"), "catalog.kbind.io/v1alpha1");
        let definitions = "customresourcedefinitions";
        Self {
            templates: store(&ours, "templates", Reach::All, |template| {
                vec![Key::Template(template.name.clone())]
            }),
            instances: store(&ours, "instances", Reach::All, |instance| {
                vec![Key::Instance(instance.name.clone())]
            }),
            crds: store("apiextensions.k8s.io/v1", definitions, Reach::Ours, |crd| {
                Vec::from_iter(crd.template.clone().map(Key::Template))
            }),
            exports: store(catalog, "exports", Reach::Ours, |export| {
                let template = export.template.clone().map(Key::Template);
                template.into_iter().chain([Key::Collections]).collect()
            }),
            collections: store(catalog, "collections", Reach::Ours, |_| {
                vec![Key::Collections]
            }),
            client,
            settings,
            instance_namespace,
            queue,
            readers: Arc::default(),
            compiled_templates: Mutex::default(),
            shared: Mutex::default(),
        }
    }

    /// Waits until the fixed stores are filled.
    pub async fn listed(&self) {
        for store in [
            &self.templates,
            &self.instances,
            &self.crds,
            &self.exports,
            &self.collections,
        ] {
            while store.listed().await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    pub fn writer<'a>(&'a self, store: &'a Store) -> Writer<'a> {
        Writer {
            client: &self.client,
            store,
        }
    }

    /// Wakes the objects of `compiled` that pass `test`.
    pub fn wake(&self, compiled: &CompiledTemplate, test: impl Fn(&Row) -> bool) {
        for object in compiled.objects.all().iter().filter(|object| test(object)) {
            let kind = &compiled.blueprint.api.kind;
            self.queue
                .push(object_key(kind, &object.namespace, &object.name));
        }
    }

    pub fn wake_all(&self) {
        let compiled_templates: Vec<_> = lock(&self.compiled_templates)
            .values()
            .flatten()
            .cloned()
            .collect();
        for compiled in compiled_templates {
            self.wake(&compiled, |_| true);
        }
        for template in self.templates.all() {
            self.queue.push(Key::Template(template.name.clone()));
        }
        for instance in self.instances.all() {
            self.queue.push(Key::Instance(instance.name.clone()));
        }
        self.queue.push(Key::Collections);
    }

    /// Writes a Warning Event about `parent`.
    pub async fn warn(&self, parent: &Parent<'_>, reason: Reason, message: &str) {
        let object = parent.object;
        let reference = ObjectReference {
            api_version: Some(parent.api_version.to_owned()),
            kind: Some(parent.kind.to_owned()),
            namespace: Some(object.namespace.clone()).filter(|name| !name.is_empty()),
            name: Some(object.name.clone()),
            uid: Some(object.uid.clone()),
            ..ObjectReference::default()
        };
        let note = Note {
            warning: true,
            reason: reason.as_str(),
            message,
        };
        Recorder::new(&self.client, MANAGER)
            .publish(reference, note)
            .await;
    }

    pub fn compiled(&self, template: &str) -> Option<Arc<CompiledTemplate>> {
        lock(&self.compiled_templates).get(template)?.clone()
    }

    pub fn compiled_for_kind(&self, kind: &str) -> Option<Arc<CompiledTemplate>> {
        let compiled_templates = lock(&self.compiled_templates);
        let mut compiled_templates = compiled_templates.values().flatten();
        compiled_templates
            .find(|compiled| compiled.blueprint.api.kind == kind)
            .cloned()
    }

    /// The store of a published API (`All`), of a kind of children (`Ours`), or of a kind that is
    /// only read (`Changes`).
    pub fn store(&self, address: Address, kind: &str, reach: Reach) -> Arc<Store> {
        let mut shared = lock(&self.shared);
        shared.retain(|_, store| store.strong_count() > 0);
        let slot = shared.entry((address.clone(), reach)).or_default();
        if let Some(running) = slot.upgrade() {
            return running;
        }
        let (queue, readers) = (self.queue.clone(), self.readers.clone());
        let (kind, watched) = (kind.to_owned(), address.collection(""));
        let changed = move |change: Change<'_>| {
            let read_again = |object| readers.take(&watched, object).into_iter().map(Key::Object);
            let keys = match (reach, change) {
                (_, Change::Health) => vec![Key::Watches],
                (Reach::Changes, Change::Listed) => read_again(None).collect(),
                (Reach::Changes, Change::Of(object)) => read_again(Some(object)).collect(),
                (_, Change::Listed) => Vec::new(),
                (Reach::Ours, Change::Of(object)) => Vec::from_iter(parent_key(object)),
                (Reach::All, Change::Of(object)) => {
                    let own = object_key(&kind, &object.namespace, &object.name);
                    [own].into_iter().chain(parent_key(object)).collect()
                }
            };
            for key in keys {
                queue.push(key);
            }
        };
        let store = Arc::new(Store::start(
            &self.client,
            address,
            reach,
            Role::Graph,
            changed,
        ));
        *slot = Arc::downgrade(&store);
        store
    }
}

/// Who must hear of a change to `child`.
fn parent_key(child: &Row) -> Option<Key> {
    Some(match claimant(child)?.split_once('/') {
        Some(("Instance", name)) => Key::Instance(name.to_owned()),
        Some((kind, name)) => object_key(kind, &child.namespace, name),
        None if child.resource.is_none() => Key::Instance(child.name.clone()),
        None => Key::Namespace {
            template: child.template.clone()?,
            name: child.namespace.clone(),
        },
    })
}

pub fn object_key(kind: &str, namespace: &str, name: &str) -> Key {
    Key::Object(ObjectKey {
        namespace: namespace.to_owned(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    })
}
