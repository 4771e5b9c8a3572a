//! Finds the copies that a removed rule has left at the provider.
//!
//! A kind that no rule is about is not watched there, and its rule may have been removed while no
//! konnector ran. So it is listed once for each binding, after a start and after an edit.

use std::collections::BTreeSet;
use std::rc::Rc;

use kbind_api::core::RelatedKind;
use kbind_api::names::label;
use kbind_client::watch::Query;
use kbind_client::{Item, Object};
use kbind_controller::{ALL_NAMESPACES, Priority, Problem};

use super::BindingFacts;
use super::binding_rules::{self, BindingRules};
use super::{KINDS, Related, RelatedKey};
use crate::changes::Mark;
use crate::problem;
use crate::provider::ProviderClient;
use crate::store::resources;
use kbind_client::Key;
use kbind_controller::{Limits, Requeue};
use std::convert::Infallible;

/// Where single namespaces must be listed, the objects say which, so a sweep waits for them.
fn is_due(facts: &BindingFacts) -> bool {
    facts.in_shard && facts.active && facts.objects_synced
}

impl Related {
    pub(super) fn is_swept(&self, want: &BindingRules) -> bool {
        self.swept.borrow().get(&want.uid) == Some(&want.generation)
    }

    pub(super) fn ask_for_sweeps(&self, bindings: &[&BindingFacts]) {
        let mut swept = self.swept.borrow_mut();
        let uids: BTreeSet<_> = bindings.iter().map(|it| it.binding.uid()).collect();
        swept.retain(|uid, _| uids.contains(uid.as_str()));
        for facts in bindings.iter().filter(|facts| is_due(facts)) {
            let binding = &facts.binding;
            if swept.get(binding.uid()) != Some(&binding.metadata.generation) {
                self.sweeps
                    .add(binding.key(), &facts.connection, Priority::Low);
            }
        }
    }

    pub(super) async fn run_sweeps(self: Rc<Self>) -> Infallible {
        let related = &*self;
        let sweep = |key: Key, _| async move {
            let due = related
                .bindings
                .borrow()
                .get(&key)
                .filter(|it| is_due(it))
                .map(|it| binding_rules::owner_scope(&it.place));
            let wants = due.map(|scope| related.wants(&scope)).unwrap_or_default();
            if let Some(want) = wants
                .iter()
                .find(|it| it.binding == key && !related.is_swept(it))
            {
                related.sweep(want, &wants).await?;
                related.context.changes.now(Mark::Progress(key));
            }
            Ok(Requeue::OnChange)
        };
        self.sweeps.run(Limits::per_group(8), sweep).await
    }

    async fn sweep(&self, want: &BindingRules, wants: &[BindingRules]) -> Result<(), Problem> {
        let Some(provider) = &want.provider else {
            return Ok(());
        };
        for kind in KINDS.into_iter().filter(|kind| !want.has_rules(*kind)) {
            let mut scopes = provider.scopes([want.binding.namespace.clone()]);
            while let Some(scope) = scopes.pop_first() {
                match copies(provider, kind, &scope).await? {
                    Some(copies) => {
                        for copy in &copies {
                            self.found(provider, kind, copy, want, wants);
                        }
                    }
                    None if *scope == *ALL_NAMESPACES => {
                        let syncers = self.syncers.all();
                        let watched = syncers
                            .iter()
                            .flat_map(|syncer| syncer.watched(&provider.name));
                        scopes.extend(watched.filter(|scope| !scope.is_empty()));
                    }
                    None => {}
                }
            }
        }
        self.swept
            .borrow_mut()
            .insert(want.uid.clone(), want.generation);
        Ok(())
    }

    fn found(
        &self,
        provider: &ProviderClient,
        kind: RelatedKind,
        copy: &Object,
        want: &BindingRules,
        wants: &[BindingRules],
    ) {
        let Some(namespace) = provider.unmap(&copy.key.namespace) else {
            return;
        };
        let related_key = RelatedKey {
            key: copy.key.in_namespace(namespace),
            kind,
            owner_scope: binding_rules::owner_scope(&want.place),
        };
        if related_key.owns(copy, wants) && !self.is_off_limits(&related_key) {
            let mut known = self.known.borrow_mut();
            known.entry(related_key.clone()).or_default().sent_up = true;
            drop(known);
            self.push(related_key, Priority::Low);
        }
    }
}

/// `None` without the right to list them, which is usual for a kind that never had a rule.
async fn copies(
    provider: &ProviderClient,
    kind: RelatedKind,
    scope: &str,
) -> Result<Option<Vec<Object>>, Problem> {
    let resource = resources::related(&provider.client, kind);
    let query = Query {
        labels: format!("{}=true", label::MANAGED),
        ..resource.query(scope).metadata_only()
    };
    match resource.list(&query).await {
        Ok(copies) => Ok(Some(copies)),
        Err(failure) if matches!(failure.code(), Some(403 | 404)) && failure.status().is_some() => {
            Ok(None)
        }
        Err(failure) => Err(problem::remote(format!("list {}", kind.plural()), &failure)),
    }
}
