//! What is kept about related resources between reconciles, and the way into their queue.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kbind_client::Key;
use kbind_controller::{Priority, Problem, Queue, Repairs};
use tokio::time::Instant;

use super::bindings::Bindings;
use super::configure::Stale;
use super::key::{KINDS, RelatedKey, in_namespace};
use super::watches::Watches;
use crate::changes::Mark;
use crate::context::Context;
use crate::objects::ApiSyncers;
use crate::task::Task;

/// Namespaces that begin with one of these hold the cluster's own credentials.
const SYSTEM_NAMESPACES: [&str; 2] = ["kube-", "openshift-"];
/// Every namespace has its own ConfigMaps of these names.
const SYSTEM_NAMES: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

pub struct Related {
    pub(super) context: Rc<Context>,
    pub(super) syncers: ApiSyncers,
    pub(super) bindings: RefCell<Bindings>,
    pub(super) stale: RefCell<Stale>,
    pub(super) watches: Watches,
    /// The names that are selected, are copies of ours, or are queued.
    pub(super) known: RefCell<BTreeMap<RelatedKey, Entry>>,
    pub(super) problems: RefCell<BTreeMap<RelatedKey, BindingProblem>>,
    /// Its groups are the owner scopes.
    pub(super) queue: Queue<RelatedKey>,
    /// The bindings that need a [sweep](super::sweep).
    pub(super) sweeps: Queue<Key>,
    workers: OnceCell<[Task; 2]>,
}

/// What is remembered about one name. Each array has the consumer's side and then the provider's.
#[derive(Default)]
pub(super) struct Entry {
    /// The version that the last reconcile saw or wrote.
    pub versions: [Option<Box<str>>; 2],
    /// The revision at which it was last seen to exist.
    pub revisions: [u64; 2],
    /// The provider has a copy of ours.
    pub sent_up: bool,
    /// The version of the source that was last written. To write it again is a repair.
    pub written: Option<Box<str>>,
    pub repairs: Repairs,
    /// Until when a create that got no answer may still land, and the UID of its binding.
    pub unconfirmed: Option<(Instant, String)>,
}

/// Why one name is not delivered.
pub(super) struct BindingProblem {
    /// The UID of the binding that answers for it.
    pub binding: String,
    pub problem: Problem,
    /// The API in whose counts it shows.
    pub api: String,
    /// The UIDs of the objects that name it, which have had an Event.
    pub told: BTreeSet<Box<str>>,
}

impl BindingProblem {
    pub fn new(binding: &str, problem: Problem) -> Self {
        Self {
            binding: binding.to_owned(),
            problem,
            api: String::new(),
            told: BTreeSet::new(),
        }
    }
}

impl Related {
    pub fn start(context: &Rc<Context>, syncers: &ApiSyncers) -> Rc<Self> {
        let related = Rc::new(Self {
            context: context.clone(),
            syncers: syncers.clone(),
            bindings: RefCell::default(),
            stale: RefCell::default(),
            watches: Watches::default(),
            known: RefCell::default(),
            problems: RefCell::default(),
            queue: Queue::default(),
            sweeps: Queue::default(),
            workers: OnceCell::new(),
        });
        let listener = related.clone();
        syncers.on_reference_change(move |names| listener.enqueue_named(names));
        related.workers.get_or_init(|| {
            [
                Task::spawn(related.clone().run()),
                Task::spawn(related.clone().run_sweeps()),
            ]
        });
        related
    }

    /// The known names of a consumer namespace, or of all for `""`.
    pub(super) fn known_in(&self, namespace: &str) -> Vec<RelatedKey> {
        let known = self.known.borrow();
        in_namespace(&known, namespace)
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Whether this namespace holds the cluster's own credentials.
    pub(super) fn is_reserved(&self, namespace: &str) -> bool {
        namespace.is_empty()
            || namespace == self.context.namespace
            || SYSTEM_NAMESPACES
                .iter()
                .any(|prefix| namespace.starts_with(prefix))
    }

    /// Whether this name is never read or written, on either side.
    pub(super) fn is_off_limits(&self, key: &RelatedKey) -> bool {
        self.is_reserved(key.namespace()) || SYSTEM_NAMES.contains(&&*key.key.name)
    }

    /// Queues a name, unless it is off limits and no object has named it.
    pub(super) fn enqueue(&self, key: RelatedKey, priority: Priority) {
        if !self.is_off_limits(&key) || self.known.borrow().contains_key(&key) {
            self.known.borrow_mut().entry(key.clone()).or_default();
            let group = key.owner_scope.clone();
            self.queue.add(key, &group, priority);
        }
    }

    /// Looks again at every known name in a consumer namespace.
    pub fn requeue(&self, namespace: &str) {
        for key in self.known_in(namespace) {
            self.enqueue(key, Priority::Normal);
        }
    }

    /// Queues the names that objects have begun or ceased to name, for each rule with references.
    pub(super) fn enqueue_named(&self, names: &[Key]) {
        // Such a name may be that of a Service, which any delivered Secret may mention.
        if let Some(Key { namespace, .. }) = names.first()
            && self.has_changing_hosts(namespace)
        {
            self.requeue(namespace);
        }
        for (name, kind) in names.iter().flat_map(|name| KINDS.map(|kind| (name, kind))) {
            for binding in self.bindings.borrow().applying_in(&name.namespace) {
                let mut rules = binding.rules_for(kind, &name.namespace);
                if binding.in_shard && rules.any(|rule| !rule.references.is_empty()) {
                    let key = binding.related_key(kind, name.clone());
                    // This lets in a name that is off limits, because its object has to be told.
                    self.known.borrow_mut().entry(key.clone()).or_default();
                    self.enqueue(key, Priority::Normal);
                }
            }
        }
    }

    /// Has the bindings that apply in the name's namespace report anew.
    pub(super) fn mark_progress(&self, key: &RelatedKey) {
        for binding in self.bindings.borrow().of_key(key) {
            self.context
                .changes
                .soon(Mark::Progress(binding.binding.clone()));
        }
    }
}
