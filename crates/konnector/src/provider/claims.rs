//! One Connection's NamespaceClaims: filing them, reading the answers, and giving them back.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use kbind_api::conditions::{self, READY, Reason};
use kbind_api::core::Place;
use kbind_api::iam::NamespaceClaim;
use kbind_api::names::{self, annotation, label};
use kbind_client::{Api, Failure, Item, Key, Target};
use kbind_controller::{ALL_NAMESPACES, Cache, Lookup, Problem};
use kube::Client;
use serde_json::json;

use super::Mapped;
use crate::problem;
use crate::store::{CacheExt, Unconfirmed, cache_of, resources};
use crate::work::Wake;

pub struct Claims {
    connection: String,
    place: Place,
    resource: Api,
    cache: Cache<NamespaceClaim>,
    outdated: Rc<Cell<bool>>,
    table: RefCell<Table>,
    remapped: RefCell<BTreeSet<Arc<str>>>,
    /// By consumer namespace. An entry dies with the call, even one that is cancelled.
    filing: RefCell<BTreeMap<String, Weak<()>>>,
    unconfirmed: Unconfirmed,
}

#[derive(Default)]
struct Table {
    /// By consumer namespace.
    answers: BTreeMap<Arc<str>, Mapped>,
    /// By provider namespace.
    back: BTreeMap<Arc<str>, Arc<str>>,
}

impl Claims {
    pub(super) fn watch(client: &Client, connection: &str, place: &Place, wake: &Wake) -> Self {
        let (resource, outdated) = (
            resources::of::<NamespaceClaim>(client),
            Rc::new(Cell::new(true)),
        );
        let (flag, wake) = (outdated.clone(), wake.clone());
        let cache = cache_of(client, resource.query(&place.namespace), move |_| {
            flag.set(true);
            wake.now();
        });
        Self {
            connection: connection.to_owned(),
            place: place.clone(),
            resource,
            cache,
            outdated,
            table: RefCell::default(),
            remapped: RefCell::default(),
            filing: RefCell::default(),
            unconfirmed: Unconfirmed::default(),
        }
    }

    /// Why the claims are not known.
    pub(super) fn problem(&self) -> Option<Problem> {
        (!self.cache.knows(ALL_NAMESPACES)).then(|| match self.cache.watch_error(ALL_NAMESPACES) {
            Some(failure) if failure.code() == Some(404) => Problem::new(
                Reason::Pending,
                "the provider serves no NamespaceClaims; namespaceMapping: Claimed needs kbind's issuer there",
            ),
            Some(failure) => problem::remote("watch NamespaceClaims", &failure),
            None => Problem::transient("listing NamespaceClaims"),
        })
    }

    fn key(&self, namespace: &str) -> Key {
        Key::new(
            &self.place.namespace,
            &names::claim(&self.connection, &self.place.consumer_id, namespace),
        )
    }

    fn table(&self) -> Ref<'_, Table> {
        if self.outdated.replace(false) {
            let mut table = Table::default();
            for claim in self
                .cache
                .known_in(ALL_NAMESPACES)
                .iter()
                .filter(|claim| claim.key() == self.key(&claim.spec.namespace))
            {
                let (here, answer) = (
                    Arc::<str>::from(claim.spec.namespace.as_str()),
                    answer(claim),
                );
                if let Mapped::To(there) = &answer {
                    table.back.insert(there.clone(), here.clone());
                }
                table.answers.insert(here, answer);
            }
            let (old, new) = (
                self.table.replace(table).answers,
                &self.table.borrow().answers,
            );
            let changed = old
                .keys()
                .chain(new.keys())
                .filter(|here| old.get(*here) != new.get(*here));
            self.remapped.borrow_mut().extend(changed.cloned());
        }
        self.table.borrow()
    }

    pub(super) fn map(&self, namespace: &str) -> Mapped {
        match self.table().answers.get(namespace) {
            Some(answer) => answer.clone(),
            None if matches!(self.cache.get(&self.key(namespace)), Lookup::Absent) => {
                Mapped::Unclaimed
            }
            None => Mapped::Pending,
        }
    }

    pub(super) fn unmap(&self, namespace: &str) -> Option<Arc<str>> {
        self.table().back.get(namespace).cloned()
    }

    /// The provider namespaces of those consumer namespaces that `wanted` picks.
    pub(super) fn granted(&self, wanted: impl Fn(&str) -> bool) -> BTreeSet<Arc<str>> {
        self.table()
            .back
            .iter()
            .filter(|(_, here)| wanted(here))
            .map(|(there, _)| there.clone())
            .collect()
    }

    /// The consumer namespaces that have a claim.
    pub fn namespaces(&self) -> Vec<Arc<str>> {
        self.table().answers.keys().cloned().collect()
    }

    pub(super) fn take_remapped(&self) -> BTreeSet<Arc<str>> {
        drop(self.table());
        self.remapped.take()
    }

    pub(super) async fn file(&self, namespace: &str) -> Result<(), Failure> {
        let call = Rc::new(());
        self.filing
            .borrow_mut()
            .retain(|_, call| call.strong_count() > 0);
        if self.filing.borrow().contains_key(namespace) {
            return Ok(());
        }
        self.filing
            .borrow_mut()
            .insert(namespace.to_owned(), Rc::downgrade(&call));
        let claim = json!({
            "metadata": {
                "name": self.key(namespace).name,
                "labels": {label::MANAGED: "true"},
                "annotations": {annotation::CONNECTION: self.connection},
            },
            "spec": {"consumerID": self.place.consumer_id, "namespace": namespace},
        });
        match self.resource.create(&self.place.namespace, &claim).await {
            Ok(claim) => self.cache.observe(claim),
            Err(failure) if failure.is_conflict() => {}
            Err(failure) => {
                self.unconfirmed.note(&failure);
                return Err(failure);
            }
        }
        self.outdated.set(true);
        Ok(())
    }

    /// Whether a claim that is not known yet may still be filed. `wake` hears when that has passed.
    pub fn may_grow(&self, wake: &Wake) -> bool {
        let until = self.unconfirmed.until();
        until.inspect(|until| wake.at(*until)).is_some()
            || self
                .filing
                .borrow()
                .values()
                .any(|call| call.strong_count() > 0)
    }

    /// Deletes a claim. The provider keeps the namespace, and a new claim finds it again.
    pub async fn release(&self, namespace: &str) -> Result<(), Problem> {
        if let Some(claim) = self.cache.get(&self.key(namespace)).present() {
            let deleted = self.resource.delete(&*claim).await;
            let left = deleted.map_err(|failure| {
                problem::remote(format!("release the claim for {namespace}"), &failure)
            })?;
            self.cache.observe_delete(&Target::from(&*claim), left);
            self.outdated.set(true);
        }
        Ok(())
    }
}

fn answer(claim: &NamespaceClaim) -> Mapped {
    let Some(status) = &claim.status else {
        return Mapped::Pending;
    };
    if let Some(namespace) = status.namespace.as_deref().filter(|name| !name.is_empty()) {
        return Mapped::To(namespace.into());
    }
    match conditions::find(&status.conditions, READY) {
        Some(ready) if ready.status == "False" && ready.reason != Reason::Pending.as_str() => {
            let reason = Reason::ALL
                .iter()
                .find(|reason| reason.as_str() == ready.reason);
            let message = format!(
                "the provider gives no namespace for {}: {}",
                claim.spec.namespace, ready.message
            );
            Mapped::Refused(Problem::new(
                reason.copied().unwrap_or(Reason::Refused),
                message,
            ))
        }
        _ => Mapped::Pending,
    }
}
