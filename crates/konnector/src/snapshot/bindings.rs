//! The Bindings and ClusterBindings as the snapshot has loaded them, by key, API and Connection.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use kbind_api::conditions::{self, READY, Reason};
use kbind_api::core::Binding;
use kbind_client::{Item, Key};
use kbind_controller::Problem;
use tokio::time::Instant;

use super::index::Index;
use crate::routing::{self, Seniority};

/// It sorts oldest first.
type Ranked = (Seniority, Key);

#[derive(Default)]
pub struct Bindings {
    entries: BTreeMap<Key, BindingEntry>,
    by_api: Index<Arc<str>, Ranked>,
    by_connection: Index<Arc<str>, Ranked>,
    by_connection_and_api: Index<(Arc<str>, Arc<str>), Key>,
    /// Those that are being deleted, by Connection.
    leaving: Index<Arc<str>, Key>,
    /// Those that stay, and are neither Ready nor on their way, by Connection.
    refused: Index<Arc<str>, Key>,
}

pub struct BindingEntry {
    pub object: Arc<Binding>,
    /// `object` is a stand-in, which is suspended.
    pub unreadable: bool,
    /// Since when its status has been transient.
    pub transient_since: Cell<Option<Instant>>,
    pub settle_attempt: RefCell<Option<SettleAttempt>>,
}

/// A request to settle stranded copies that has been queued.
pub struct SettleAttempt {
    pub request: String,
    /// Why its last attempt failed.
    pub problem: Option<Problem>,
}

pub fn why_not_ready(binding: &Binding) -> Option<&str> {
    let status = binding.status.as_ref();
    match status.and_then(|it| conditions::find(&it.conditions, READY)) {
        Some(ready) if ready.status == "True" => None,
        Some(ready) => Some(&ready.reason),
        None => Some(Reason::Pending.as_str()),
    }
}

impl Bindings {
    pub fn get(&self, key: &Key) -> Option<&BindingEntry> {
        self.entries.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Key> {
        let keys = self.entries.range(Key::new(namespace, "")..);
        keys.map(|(key, _)| key)
            .take_while(move |key| *key.namespace == *namespace)
    }

    /// Those that have the API in their spec or their status, oldest first.
    pub fn of_api<'a>(&'a self, api: &str) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.by_api.get(api).map(|(_, key)| key)
    }

    /// Those that use the Connection, oldest first.
    pub fn of_connection<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.by_connection.get(name).map(|(_, key)| key)
    }

    /// Those that use the Connection and have the API.
    pub fn of_connection_and_api(
        &self,
        connection: &Arc<str>,
        api: &Arc<str>,
    ) -> impl Iterator<Item = &Key> {
        self.by_connection_and_api
            .get(&(connection.clone(), api.clone()))
    }

    pub fn any_uses(&self, connection: &str) -> bool {
        self.of_connection(connection).next().is_some()
    }

    /// The reason of one that uses the Connection and is refused. One that is only on its way counts
    /// while none is Ready, so that each new one does not cost two writes of the Lease.
    pub fn why_not_syncing(&self, connection: &str) -> Option<String> {
        let reason = |key| why_not_ready(&self.get(key)?.object);
        let refused = self.refused.get(connection).find_map(reason);
        let waiting = || match self.of_connection(connection).next() {
            None => Some("NoBinding"),
            Some(oldest) => reason(oldest).filter(|_| {
                self.of_connection(connection)
                    .all(|key| reason(key).is_some())
            }),
        };
        refused.or_else(waiting).map(str::to_owned)
    }

    /// Those that use the Connection and are being deleted.
    pub fn leaving(&self, connection: &str) -> impl Iterator<Item = &Key> {
        self.leaving.get(connection)
    }

    /// The APIs of the bindings that use the Connection.
    pub fn apis_of<'a>(&'a self, connection: &'a Arc<str>) -> impl Iterator<Item = &'a Arc<str>> {
        let first = (connection.clone(), Arc::default());
        self.by_connection_and_api
            .keys_from(first)
            .take_while(move |(name, _)| name == connection)
            .map(|(_, api)| api)
    }

    /// Replaces or removes a binding. What is remembered about it stays as long as its UID does.
    pub(super) fn put(&mut self, key: &Key, object: Option<Arc<Binding>>, unreadable: bool) {
        let old = self.entries.remove(key);
        if let Some(old) = &old {
            self.index(&old.object, false);
        }
        let Some(object) = object else {
            return;
        };
        self.index(&object, true);
        let (transient_since, settle_attempt) = old
            .filter(|old| old.object.uid() == object.uid())
            .map(|old| (old.transient_since, old.settle_attempt))
            .unwrap_or_default();
        let entry = BindingEntry {
            object,
            unreadable,
            transient_since,
            settle_attempt,
        };
        self.entries.insert(key.clone(), entry);
    }

    fn index(&mut self, binding: &Binding, is_member: bool) {
        let key = binding.key();
        let ranked = (routing::seniority(binding), key.clone());
        let connection = Arc::<str>::from(binding.spec.connection_ref.name.as_str());
        for api in routing::apis(binding).into_iter().map(Arc::<str>::from) {
            self.by_api.set(api.clone(), ranked.clone(), is_member);
            self.by_connection_and_api
                .set((connection.clone(), api), key.clone(), is_member);
        }
        self.by_connection
            .set(connection.clone(), ranked, is_member);
        let is_refused = why_not_ready(binding).is_some_and(|it| it != Reason::Pending.as_str());
        self.refused.set(
            connection.clone(),
            key.clone(),
            is_member && is_refused && !binding.is_deleting(),
        );
        self.leaving
            .set(connection, key, is_member && binding.is_deleting());
    }
}
