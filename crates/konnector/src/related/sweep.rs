//! Finds the copies that a removed rule has left at the provider.
//!
//! A kind that no rule is about is not watched there, and its rule may have been removed while no
//! konnector ran. So it is listed once for each binding, after a start and after an edit.

use std::convert::Infallible;
use std::rc::Rc;

use kbind_api::core::RelatedKind;
use kbind_api::names::label;
use kbind_client::{Key, Object};
use kbind_controller::{ALL_NAMESPACES, Limits, Outcome, Priority, Problem, Requeue};

use super::binding_rules::BindingRules;
use super::bindings::Sweep;
use super::key::{KINDS, RelatedKey};
use super::state::Related;
use crate::changes::Mark;
use crate::problem;
use crate::provider::ProviderClient;
use crate::store::resources;

/// How many bindings of one Connection are swept at once.
const AT_ONCE: usize = 8;

impl Related {
    /// Queues a sweep, unless this generation of the binding has had one or is waiting for one.
    pub(super) fn request_sweep(&self, binding: &BindingRules) {
        let (key, generation) = (&binding.binding, binding.generation);
        let sweeps = &mut self.bindings.borrow_mut().sweeps;
        if binding.in_shard
            && binding.active
            && sweeps.get(key).is_none_or(|it| it.generation != generation)
        {
            sweeps.insert(
                key.clone(),
                Sweep {
                    generation,
                    is_done: false,
                },
            );
            self.sweeps
                .add(key.clone(), &binding.connection, Priority::Normal);
        }
    }

    pub(super) async fn run_sweeps(self: Rc<Self>) -> Infallible {
        self.sweeps
            .run(Limits::per_group(AT_ONCE), |key, _| self.sweep(key))
            .await
    }

    async fn sweep(&self, key: Key) -> Outcome {
        let binding = self.bindings.borrow().get(&key).cloned();
        let binding = binding.filter(|binding| binding.active);
        let Some((binding, provider)) = binding
            .as_ref()
            .and_then(|it| Some((it, it.provider.as_ref()?)))
        else {
            // It is asked for again when the binding is active.
            self.bindings.borrow_mut().sweeps.remove(&key);
            return Ok(Requeue::OnChange);
        };
        for kind in KINDS.into_iter().filter(|kind| !binding.has_rules(*kind)) {
            let mut scopes = provider.scopes([key.namespace.clone()]);
            while let Some(scope) = scopes.pop_first() {
                let namespace = provider.unmap(&scope).unwrap_or_default();
                if let Some(listing) = provider.listing(&namespace) {
                    for name in listing.sent(kind) {
                        self.was_sent(binding.related_key(kind, Key::new(&namespace, name)));
                    }
                    continue;
                }
                let copies = list_copies(provider, kind, &scope).await?;
                if copies.is_none() && *scope == *ALL_NAMESPACES {
                    scopes.extend(self.copy_namespaces(&provider.name));
                    scopes.remove(ALL_NAMESPACES);
                }
                for copy in copies.iter().flatten() {
                    self.found(binding, provider, kind, copy);
                }
            }
        }
        let mut bindings = self.bindings.borrow_mut();
        let is_same = bindings.get(&key).is_some_and(|now| now.uid == binding.uid);
        if let Some(sweep) = bindings.sweeps.get_mut(&key) {
            sweep.is_done |= is_same && sweep.generation == binding.generation;
        }
        self.context.changes.now(Mark::Progress(key));
        Ok(Requeue::OnChange)
    }

    fn found(
        &self,
        binding: &BindingRules,
        provider: &ProviderClient,
        kind: RelatedKind,
        copy: &Object,
    ) {
        let Some(namespace) = provider.unmap(&copy.key.namespace) else {
            return;
        };
        let key = binding.related_key(kind, copy.key.in_namespace(namespace));
        if key.owns(copy, &self.bindings.borrow().of_key(&key)) {
            self.was_sent(key);
        }
    }

    fn was_sent(&self, key: RelatedKey) {
        if !self.is_off_limits(&key) {
            self.known
                .borrow_mut()
                .entry(key.clone())
                .or_default()
                .sent_up = true;
            self.enqueue(key, Priority::Low);
        }
    }
}

/// Gives `None` without the right to list them, which is usual for a kind that never had a rule.
async fn list_copies(
    provider: &ProviderClient,
    kind: RelatedKind,
    scope: &str,
) -> Result<Option<Vec<Object>>, Problem> {
    let resource = resources::related(&provider.client, kind);
    let query = resource
        .query(scope)
        .labels(format!("{}=true", label::MANAGED));
    match resource.list(&query.metadata_only()).await {
        Ok(copies) => Ok(Some(copies)),
        Err(failure)
            if failure
                .status()
                .is_some_and(|it| matches!(it.code, 403 | 404)) =>
        {
            Ok(None)
        }
        Err(failure) => Err(problem::remote(format!("list {}", kind.plural()), &failure)),
    }
}
