//! The objects of one of our own kinds, with a stand-in for each that cannot be read.

use std::cell::RefCell;
use std::sync::Arc;

use kbind_api::conditions::{READY, Reason, Setter};
use kbind_client::{Api, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Lookup};
use serde_json::json;

use super::Context;
use super::caches::waking;
use crate::problem;
use crate::store::{ObjectExt, Salvage};
use crate::work::Wake;

pub struct Kind<K> {
    pub cache: Cache<K>,
    resource: Api,
    wake: Wake,
    /// The same objects unparsed, watched only while one cannot be read.
    raw: RefCell<Option<Cache<Object>>>,
}

impl<K: Item + Salvage + 'static> Kind<K> {
    pub fn watch(resource: Api, wake: &Wake) -> Self {
        Self {
            cache: waking(resource.client(), resource.query(ALL_NAMESPACES), wake),
            resource,
            wake: wake.clone(),
            raw: RefCell::default(),
        }
    }

    /// Whether each object that cannot be read has its stand-in.
    pub fn is_complete(&self) -> bool {
        let (keys, mut raw) = (self.cache.unreadable(), self.raw.borrow_mut());
        if keys.is_empty() {
            *raw = None;
            return true;
        }
        let query = self.resource.query(ALL_NAMESPACES);
        let raw = raw.get_or_insert_with(|| waking(self.resource.client(), query, &self.wake));
        raw.knows(ALL_NAMESPACES)
            && !keys
                .iter()
                .any(|key| matches!(raw.get(key), Lookup::Absent))
    }

    pub fn is_unreadable(&self, key: &Key) -> bool {
        matches!(self.cache.get(key), Lookup::Unknown | Lookup::Unreadable)
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        match self.cache.get(key) {
            Lookup::Unknown | Lookup::Unreadable => {
                let object = self.raw.borrow().as_ref()?.get(key).present()?;
                K::salvage(&object).map(Arc::new)
            }
            known => known.present(),
        }
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        let (mut all, unreadable) = (self.cache.all(), self.cache.unreadable());
        if !unreadable.is_empty() {
            all.retain(|item| !unreadable.contains(&item.key()));
            all.extend(unreadable.iter().filter_map(|key| self.get(key)));
        }
        all
    }

    /// Has each object that cannot be read say so. That mends one whose conditions were the cause.
    pub fn report(&self, context: &Context) {
        let Some(raw) = self.raw.borrow().clone() else {
            return;
        };
        for key in self.cache.unreadable() {
            let Some(object) = raw.get(&key).present() else {
                continue;
            };
            let shown = object.status_value().filter(serde_json::Value::is_object);
            let mut status = shown.unwrap_or_else(|| json!({}));
            if status["observedGeneration"] == object.generation
                && status["conditions"][0]["reason"] == Reason::Unreadable.as_str()
            {
                continue;
            }
            let problem = problem::unreadable(format!("this {}", self.resource.resource().kind));
            let (mut conditions, now) = (Vec::new(), jiff::Timestamp::now());
            let mut setter = Setter::new(&mut conditions, Some(object.generation), now);
            setter.set(READY, false, problem.reason, &problem.message);
            status["conditions"] = json!(conditions);
            status["observedGeneration"] = object.generation.into();
            context.write_status(&raw, self.resource.clone(), &object, &status);
        }
    }
}
