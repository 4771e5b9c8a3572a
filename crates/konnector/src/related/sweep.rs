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

use super::binding_rules::{self, BindingRules};
use super::{KINDS, Related, RelatedKey};
use crate::binding::{self, Bound};
use crate::problem;
use crate::provider::ProviderClient;
use crate::store::resources;

impl Related {
    pub(super) fn is_swept(&self, want: &BindingRules) -> bool {
        self.swept.borrow().get(&want.uid) == Some(&want.generation)
    }

    pub(super) fn ask_for_sweeps(self: &Rc<Self>, bindings: &[Bound<'_>]) {
        // Where single namespaces must be listed, the objects say which.
        let is_cold = |uid: &str| {
            let own = bindings.iter().filter(|bound| bound.binding.uid() == uid);
            own.flat_map(|bound| &bound.apis)
                .any(|api| api.counts.as_ref().is_some_and(|counts| !counts.is_synced))
        };
        let owner_scopes = self.wants.borrow().clone();
        let all = || owner_scopes.values().flat_map(|wants| wants.iter());
        let uids: BTreeSet<_> = all().map(|want| &want.uid).collect();
        self.swept.borrow_mut().retain(|uid, _| uids.contains(uid));
        for wants in owner_scopes.values() {
            for (index, want) in wants.iter().enumerate() {
                if !(want.in_shard && want.active) || self.is_swept(want) || is_cold(&want.uid) {
                    continue;
                }
                let (related, wants) = (self.clone(), wants.clone());
                self.context.jobs.ask(
                    format!(
                        "find the related copies of {}",
                        binding::title(&want.binding)
                    ),
                    &want.signature,
                    async move { related.sweep(&wants[index], &wants).await },
                );
            }
        }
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
                        let syncers = self.context.syncers.all();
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
