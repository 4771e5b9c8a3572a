//! Which Secrets and ConfigMaps the objects of one API name, for one JSONPath template.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::Place;
use kbind_api::iam::released::is_name;
use kbind_client::{Api, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Lookup};
use kbind_jsonpath::Template;

use super::ownership::origin;
use super::syncer::ApiSyncer;
use crate::provider::Mapped;
use crate::store::ObjectExt;

/// The most names that one template may give for one object.
const MAX_PER_OBJECT: usize = 64;

pub struct Index {
    template: Rc<Template>,
    by_object: BTreeMap<Key, BTreeSet<Arc<str>>>,
    /// What is named, and the name of an object that names it.
    by_target: BTreeSet<(Key, Arc<str>)>,
}

impl Index {
    pub fn new(template: Rc<Template>) -> Self {
        Self {
            template,
            by_object: BTreeMap::new(),
            by_target: BTreeSet::new(),
        }
    }

    /// Takes in an object's new state, and gives what it has begun or ceased to name.
    pub fn update(&mut self, key: &Key, object: Option<&Object>, resource: &Api) -> Vec<Key> {
        let new = object
            .map(|object| names(&self.template, object, object, resource))
            .unwrap_or_default();
        let old = self.by_object.remove(key).unwrap_or_default();
        let mut changed = Vec::new();
        for name in old.symmetric_difference(&new) {
            let target = Key {
                namespace: key.namespace.clone(),
                name: name.clone(),
            };
            let pair = (target.clone(), key.name.clone());
            if !self.by_target.remove(&pair) {
                self.by_target.insert(pair);
            }
            changed.push(target);
        }
        if !new.is_empty() {
            self.by_object.insert(key.clone(), new);
        }
        changed
    }

    /// The objects that name `target`.
    pub fn naming<'a>(&'a self, target: &'a Key) -> impl Iterator<Item = Key> + 'a {
        self.by_target
            .range((target.clone(), Arc::from(""))..)
            .take_while(move |(named, _)| named == target)
            .map(|(named, object)| Key {
                namespace: named.namespace.clone(),
                name: object.clone(),
            })
    }

    /// The objects of a namespace, or of all for `""`, that name anything, with what they name.
    fn in_namespace<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a BTreeSet<Arc<str>>)> {
        let from_there = self.by_object.range(Key::new(namespace, "")..);
        from_there.take_while(move |(key, _)| namespace.is_empty() || *key.namespace == *namespace)
    }
}

impl ApiSyncer {
    /// Keeps an index for each of these templates, by its text, and no other.
    pub fn follow_references(&self, templates: BTreeMap<String, Rc<Template>>) {
        let mut indexes = self.references.borrow_mut();
        if indexes.keys().eq(templates.keys()) {
            return;
        }
        indexes.retain(|text, _| templates.contains_key(text));
        for (text, template) in templates {
            indexes.entry(text).or_insert_with(|| Index::new(template));
        }
        drop(indexes);
        self.reindex(ALL_NAMESPACES);
    }

    /// Indexes the objects of a namespace, or of all, anew.
    pub(super) fn reindex(&self, namespace: &str) {
        if self.references.borrow().is_empty() {
            return;
        }
        let mut keys = BTreeSet::from_iter(self.sources.keys(namespace));
        for index in self.references.borrow().values() {
            keys.extend(index.in_namespace(namespace).map(|(key, _)| key.clone()));
        }
        for key in &keys {
            self.index(key);
        }
    }

    /// Takes in the state of one object. Only an object that has been routed names anything.
    pub(super) fn index(&self, key: &Key) {
        for index in self.references.borrow_mut().values_mut() {
            let source = self.source(key).filter(|source| origin(source).is_some());
            let changed = index.update(key, source.as_deref(), &self.local);
            if let Some(listener) = self.reference_listener.get() {
                listener(&changed);
            }
        }
    }

    /// Everything that the objects of a namespace, or of all, name.
    pub fn referenced(&self, namespace: &str) -> Vec<Key> {
        let indexes = self.references.borrow();
        let objects = indexes
            .values()
            .flat_map(|index| index.in_namespace(namespace));
        objects
            .flat_map(|(key, names)| names.iter().map(|name| key.with_name(name)))
            .collect()
    }

    /// The objects that are synced to `place` and name `target`; `None` if that is not known.
    pub fn naming(&self, template: &str, target: &Key, place: &Place) -> Option<Vec<Arc<Object>>> {
        if matches!(
            self.sources.get(target),
            Lookup::Unknown | Lookup::Unreadable
        ) {
            return None;
        }
        let indexes = self.references.borrow();
        let sources = indexes
            .get(template)?
            .naming(target)
            .filter_map(|key| self.source(&key))
            .filter(|source| origin(source).is_some_and(|origin| origin.place == *place));
        Some(sources.collect())
    }

    /// What a template gives for `object`, if it had the status of `other`.
    pub fn names(
        &self,
        template: &Template,
        object: &Object,
        other: &Object,
    ) -> BTreeSet<Arc<str>> {
        names(template, object, other, &self.local)
    }

    /// What this Connection's provider has for the object at `key`.
    pub fn provider_copy(&self, connection: &str, key: &Key) -> Lookup<Object> {
        let Some(provider) = self.provider(connection) else {
            return Lookup::Unknown;
        };
        match provider.client.map(&key.namespace) {
            Mapped::To(namespace) => provider.copies.get(&key.in_namespace(namespace)),
            _ => Lookup::Unknown,
        }
    }
}

fn names(
    template: &Template,
    object: &Object,
    with_status: &Object,
    resource: &Api,
) -> BTreeSet<Arc<str>> {
    let mut value = object.content_value();
    value["apiVersion"] = resource.resource().api_version.as_str().into();
    value["kind"] = resource.resource().kind.as_str().into();
    if template.may_read("status") {
        let status = with_status.status.as_ref();
        value["status"] = status.map(|status| status.parse().0).unwrap_or_default();
    }
    let names = template.expand(&value).unwrap_or_default();
    names
        .into_iter()
        .filter(|name| is_name(name))
        .take(MAX_PER_OBJECT)
        .map(Arc::from)
        .collect()
}
