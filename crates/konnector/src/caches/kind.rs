//! The objects of one of our own kinds, with a stand-in for each that cannot be read.

use std::cell::RefCell;
use std::sync::Arc;

use kbind_api::conditions::{READY, Reason, Setter};
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Lookup, Writer};
use serde_json::{Value, json};

use crate::changes::{Changes, Mark};
use crate::problem;
use crate::store::Salvage;

pub struct Kind<K> {
    pub writer: Writer<K>,
    changes: Changes,
    mark: fn(&Key) -> Mark,
    /// The same objects unparsed, watched only while one cannot be read.
    raw: RefCell<Option<Cache<Object>>>,
}

impl<K: Item + Clone + Salvage + 'static> Kind<K> {
    /// A change of the object at a key leaves the `mark` for that key.
    pub fn watch(api: Api, changes: &Changes, mark: fn(&Key) -> Mark) -> Self {
        let query = api.query(ALL_NAMESPACES).essential();
        let cache = Cache::builder(api.client(), query).start_local(changes.listener(mark));
        Self {
            writer: Writer::new(api, cache),
            changes: changes.clone(),
            mark,
            raw: RefCell::default(),
        }
    }

    /// Whether each object that cannot be read has its stand-in.
    pub fn is_complete(&self) -> bool {
        let (keys, mut raw) = (self.writer.cache.unreadable(), self.raw.borrow_mut());
        if keys.is_empty() {
            *raw = None;
            return true;
        }
        let raw = raw.get_or_insert_with(|| {
            let api = &self.writer.api;
            Cache::builder(api.client(), api.query(ALL_NAMESPACES).essential())
                .start_local(self.changes.listener(self.mark))
        });
        let is_missing = |key| matches!(raw.get(key), Lookup::Absent);
        raw.knows(ALL_NAMESPACES) && !keys.iter().any(is_missing)
    }

    pub fn is_unreadable(&self, key: &Key) -> bool {
        let found = self.writer.cache.get(key);
        matches!(found, Lookup::Unknown | Lookup::Unreadable)
    }

    /// The object or its stand-in.
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        match self.writer.cache.get(key) {
            Lookup::Unknown | Lookup::Unreadable => {
                let object = self.raw.borrow().as_ref()?.get(key).present()?;
                K::salvage(&object).map(Arc::new)
            }
            known => known.present(),
        }
    }

    /// The keys of all objects, readable or not.
    pub fn keys(&self) -> impl Iterator<Item = Key> + use<K> {
        let cache = &self.writer.cache;
        let readable = cache.keys(ALL_NAMESPACES);
        readable.into_iter().chain(cache.unreadable())
    }

    /// Has an object that cannot be read say so. That mends one whose conditions were the cause.
    pub async fn report_unreadable(&self, key: &Key) -> Result<(), Failure> {
        let raw = self.raw.borrow().clone();
        let Some(raw) = raw.filter(|_| self.is_unreadable(key)) else {
            return Ok(());
        };
        let Some(object) = raw.get(key).present() else {
            return Ok(());
        };
        let shown = object.parse_status().filter(Value::is_object);
        let mut status = shown.unwrap_or_else(|| json!({}));
        if status["observedGeneration"] == object.generation
            && status["conditions"][0]["reason"] == Reason::Unreadable.as_str()
        {
            return Ok(());
        }
        let api = self.writer.api.clone();
        let problem = problem::unreadable(format!("this {}", api.resource().kind));
        let (mut conditions, now) = (Vec::new(), jiff::Timestamp::now());
        let mut setter = Setter::new(&mut conditions, Some(object.generation), now);
        setter.set(READY, false, problem.reason, &problem.message);
        status["conditions"] = json!(conditions);
        status["observedGeneration"] = object.generation.into();
        let writer = Writer::new(api, raw);
        writer.set_status(&*object, None, &status).await.map(drop)
    }
}
