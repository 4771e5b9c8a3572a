//! Turns the events of one metadata watch into queued names.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind};
use kbind_client::Object;
use kbind_client::watch::Event;
use kbind_controller::Priority;

use crate::changes::Mark;
use crate::provider::ProviderClient;
use crate::related::binding_rules::BindingRules;
use crate::related::key::{RelatedKey, Side};
use crate::related::state::Related;

pub struct Reader {
    related: Rc<Related>,
    /// `None` in this cluster.
    provider: Option<Rc<ProviderClient>>,
    scope: Arc<str>,
    kind: RelatedKind,
    /// During a list, these are the known names that it has shown.
    listed: Option<BTreeSet<RelatedKey>>,
}

impl Reader {
    pub fn new(
        related: Rc<Related>,
        provider: Option<Rc<ProviderClient>>,
        scope: Arc<str>,
        kind: RelatedKind,
    ) -> Self {
        Self {
            related,
            provider,
            scope,
            kind,
            listed: None,
        }
    }

    pub fn take(&mut self, event: Event<Object>, health_changed: bool) {
        let is_denial = matches!(&event, Event::Failed(failure) if failure.is_denied());
        let is_denial = is_denial && self.provider.is_none();
        if health_changed || matches!(event, Event::Listed(_)) || is_denial {
            self.status_changed();
        }
        match event {
            Event::Listing => self.listed = Some(BTreeSet::new()),
            Event::Applied(object) => self.changed(&object, Some(&object.version)),
            Event::Deleted(object) => self.changed(&object, None),
            Event::Listed(_) => self.enqueue_unlisted(),
            // Only metadata is watched, which can be read of every object.
            Event::Unreadable(_)
            | Event::UnreadableDeleted(_)
            | Event::Watching
            | Event::Failed(_) => {}
        }
    }

    /// The consumer namespace that a namespace on this side stands for.
    fn consumer_namespace(&self, namespace: &Arc<str>) -> Option<Arc<str>> {
        let provider = self.provider.as_ref();
        provider.map_or(Some(namespace.clone()), |it| it.unmap(namespace))
    }

    fn serves(&self, binding: &BindingRules) -> bool {
        let provider = self.provider.as_ref();
        binding.in_shard && provider.is_none_or(|it| it.name == binding.connection)
    }

    /// The owner scopes of the bindings that it serves in a consumer namespace.
    fn owner_scopes(&self, namespace: &str) -> BTreeSet<Arc<str>> {
        let bindings = self.related.bindings.borrow();
        let served = bindings.applying_in(namespace).filter(|it| self.serves(it));
        served.map(|binding| binding.owner_scope.clone()).collect()
    }

    fn status_changed(&self) {
        if let Some(provider) = self.provider.as_ref().filter(|_| self.scope.is_empty()) {
            self.related.rewatch(&provider.name);
        }
        let namespace = self.consumer_namespace(&self.scope).unwrap_or_default();
        for binding in self.related.bindings.borrow().served_by(&namespace) {
            if self.serves(binding) {
                let mark = Mark::Progress(binding.binding.clone());
                self.related.context.changes.now(mark);
            }
        }
    }

    /// Queues the known names that the list has not shown, because they have gone meanwhile.
    fn enqueue_unlisted(&mut self) {
        let listed = self.listed.take().unwrap_or_default();
        let namespace = self.consumer_namespace(&self.scope);
        for key in namespace.iter().flat_map(|it| self.related.known_in(it)) {
            if key.kind == self.kind
                && !listed.contains(&key)
                && self.is_news(&key, None) == Some(true)
                && self
                    .owner_scopes(key.namespace())
                    .contains(&key.owner_scope)
            {
                self.related.enqueue(key, Priority::Low);
            }
        }
    }

    /// Whether the last reconcile of a name saw another version. `None` if the name is not known.
    fn is_news(&self, key: &RelatedKey, version: Option<&str>) -> Option<bool> {
        let (side, known) = (Side::of(self.direction()).0, self.related.known.borrow());
        Some(known.get(key)?.versions[side as usize].as_deref() != version)
    }

    /// The direction in which what it watches is a source.
    fn direction(&self) -> Direction {
        match self.provider {
            Some(_) => Direction::FromProvider,
            None => Direction::FromConsumer,
        }
    }

    /// Whether the object is a copy of ours, or a source that a rule selects.
    fn matters(&self, key: &RelatedKey, object: &Object) -> bool {
        let bindings = self.related.bindings.borrow().of_key(key);
        key.owns(object, &bindings)
            || bindings.iter().any(|binding| {
                binding.selects(key, self.direction(), Some(object), &self.related.syncers)
                    == Some(true)
            })
    }

    fn changed(&mut self, object: &Object, version: Option<&str>) {
        let Some(namespace) = self.consumer_namespace(&object.key.namespace) else {
            return;
        };
        let priority = match self.listed {
            Some(_) => Priority::Low,
            None => Priority::Normal,
        };
        for owner_scope in self.owner_scopes(&namespace) {
            let key = RelatedKey {
                key: object.key.in_namespace(namespace.clone()),
                kind: self.kind,
                owner_scope,
            };
            match self.is_news(&key, version) {
                None if !self.matters(&key, object) => continue,
                // A deletion always counts: a running reconcile may have read the object before it.
                Some(false) if version.is_some() => {}
                _ => self.related.enqueue(key.clone(), priority),
            }
            if let Some(listed) = &mut self.listed {
                listed.insert(key);
            }
        }
    }
}
