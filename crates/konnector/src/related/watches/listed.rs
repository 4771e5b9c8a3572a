//! Turns the changes of a claim's list into queued names.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kbind_client::Key;
use kbind_controller::{Priority, Problem};

use super::{Id, Spec, Watches};
use crate::changes::Mark;
use crate::provider::Listing;
use crate::related::binding_rules::BindingRules;
use crate::related::by_name::incomplete;
use crate::related::state::Related;

/// The list that was last taken in for each kind and consumer namespace.
pub(super) type Followed = BTreeMap<Id, (Spec, Arc<Listing>)>;

impl Watches {
    /// Why the provider's lists do not cover what this binding asks for.
    pub(super) fn listing_error(&self, binding: &BindingRules) -> Option<Problem> {
        let listed = self.listed.borrow();
        let lists = listed.get(&binding.connection)?.iter();
        let own = lists.filter(|((namespace, kind), _)| {
            binding.reaches(namespace) && binding.has_rules(*kind)
        });
        let problems = own.filter_map(|(_, (_, listing))| {
            let ungranted = || Some(binding.ungranted(&listing.released).next()?.1);
            incomplete(&listing.released).or_else(ungranted)
        });
        problems.min_by_key(|problem| problem.is_transient)
    }
}

impl Related {
    /// Queues the names about which `new` says something else than `old` did.
    pub(super) fn follow(
        &self,
        (namespace, kind): &Id,
        served: &[&Rc<BindingRules>],
        old: Option<&Arc<Listing>>,
        new: &Arc<Listing>,
    ) {
        if old.is_some_and(|old| Arc::ptr_eq(old, new)) {
            return;
        }
        let released = &new.released;
        let before = old.map(|old| &old.released).filter(|old| {
            (&old.rules, old.complete, &old.message)
                == (&released.rules, released.complete, &released.message)
        });
        let now: BTreeSet<_> = released.items.iter().collect();
        let then = before.iter().flat_map(|old| &old.items).collect();
        let changed = now.symmetric_difference(&then);
        let mut names: BTreeSet<_> = changed.map(|it| (it.resource, it.name.as_str())).collect();
        if before.is_none() {
            names.extend(
                new.requests
                    .iter()
                    .map(|(kind, name)| (*kind, name.as_str())),
            );
            self.requeue(namespace);
        }
        let priority = before.map_or(Priority::Low, |_| Priority::Normal);
        for binding in served.iter().filter(|binding| binding.in_shard) {
            for (_, name) in names.iter().filter(|(resource, _)| resource == kind) {
                self.enqueue(
                    binding.related_key(*kind, Key::new(namespace, name)),
                    priority,
                );
            }
            if before.is_none() {
                self.context
                    .changes
                    .now(Mark::Progress(binding.binding.clone()));
            }
        }
    }
}
