//! Related Secrets and ConfigMaps.
//!
//! Each binding becomes a [`BindingRules`]. [`watches`] watch metadata on both sides and keep nothing but the
//! names that a [`rule`] selects or that are copies of ours. For each such name [`sync`] reads both
//! sides live, and carries out the pure [`plan`]. No content is ever cached. A copy whose source is
//! gone stays while there is a [`need`] for it, and what is not delivered is in the [`report`].

mod binding_rules;
mod need;
mod plan;
mod report;
mod restore;
mod rule;
mod sweep;
mod sync;
mod watches;
mod worker;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

pub use binding_rules::BindingFacts;
use binding_rules::BindingRules;
use kbind_api::core::RelatedKind;
use kbind_client::Key;
use kbind_controller::{ALL_NAMESPACES, Priority, Problem, Queue, Repairs};
use tokio::time::Instant;

use crate::changes::Mark;
use crate::context::Context;
use crate::objects::{ApiSyncers, SyncCounts};
use crate::routing::seniority;
use crate::task::Task;

const KINDS: [RelatedKind; 2] = [RelatedKind::Secrets, RelatedKind::ConfigMaps];
/// Namespaces that begin with one of these hold the cluster's own credentials.
const SYSTEM_NAMESPACES: [&str; 2] = ["kube-", "openshift-"];
/// Every namespace has its own of these.
const SYSTEM_NAMES: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

pub struct Related {
    context: Rc<Context>,
    syncers: ApiSyncers,
    bindings: RefCell<BTreeMap<Key, BindingFacts>>,
    /// The rules and watches have to be worked out again.
    is_stale: Cell<bool>,
    /// The bindings whose [`sweep`] is due.
    sweeps: Queue<Key>,
    /// By owner scope, oldest binding first.
    wants: RefCell<BTreeMap<Arc<str>, Rc<[BindingRules]>>>,
    watches: watches::Watches,
    known: RefCell<BTreeMap<RelatedKey, Entry>>,
    problems: RefCell<BTreeMap<RelatedKey, BindingProblem>>,
    /// The owner scopes in which every name has had a reconcile since their wants changed.
    is_synced: RefCell<BTreeSet<Arc<str>>>,
    /// By UID: the generation of each binding whose [`sweep`] is done.
    swept: RefCell<BTreeMap<String, Option<i64>>>,
    queue: Queue<RelatedKey>,
    worker: OnceCell<Task>,
}

/// One name on both sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RelatedKey {
    /// On the consumer's side.
    key: Key,
    kind: RelatedKind,
    /// Whose copies these are: see [`binding_rules::owner_scope`].
    owner_scope: Arc<str>,
}

impl fmt::Display for RelatedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind(), self.key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Consumer,
    Provider,
}

#[derive(Default)]
struct Entry {
    /// By [`Side`]: the version that the last reconcile saw or wrote.
    versions: [Option<Box<str>>; 2],
    /// By [`Side`]: the revision at which it was last seen to exist.
    revisions: [u64; 2],
    /// The provider has a copy of ours.
    sent_up: bool,
    /// Turns in a row that asked for another.
    retries: u32,
    /// The version of the source that was last written. To write it again is a repair.
    written: Option<Box<str>>,
    repairs: Repairs,
    /// Until when a create that got no answer may still land, and the UID of its binding.
    unconfirmed: Option<(Instant, String)>,
}

struct BindingProblem {
    /// The UID of the binding that answers for it.
    binding: String,
    problem: Problem,
    /// The API in whose counts it shows.
    api: String,
    /// The UIDs of the objects that name it, which have had an Event.
    told: BTreeSet<Box<str>>,
}

impl BindingProblem {
    fn new(binding: &str, problem: Problem) -> Self {
        Self {
            binding: binding.to_owned(),
            problem,
            api: String::new(),
            told: BTreeSet::new(),
        }
    }
}

/// How one binding's related resources stand.
#[derive(Default)]
pub struct Standing {
    pub objects: SyncCounts,
    /// A rule is not valid, or what it selects cannot be watched.
    pub problem: Option<Problem>,
    pub skipped: Option<Problem>,
    /// The binding is leaving, and its copies have been seen to.
    pub is_drained: bool,
}

impl Related {
    pub fn start(context: &Rc<Context>, syncers: &ApiSyncers) -> Rc<Self> {
        let related = Rc::new(Self {
            context: context.clone(),
            syncers: syncers.clone(),
            bindings: RefCell::default(),
            is_stale: Cell::new(false),
            sweeps: Queue::default(),
            wants: RefCell::default(),
            watches: watches::Watches::default(),
            known: RefCell::default(),
            problems: RefCell::default(),
            is_synced: RefCell::default(),
            swept: RefCell::default(),
            queue: Queue::default(),
            worker: OnceCell::new(),
        });
        let weak = Rc::downgrade(&related);
        syncers.on_renamed(move |keys| weak.upgrade().iter().for_each(|it| it.renamed(keys)));
        related.worker.get_or_init(|| {
            Task::spawn(futures::future::join(
                related.clone().run(),
                related.clone().run_sweeps(),
            ))
        });
        related
    }

    /// Takes a binding's new state, or `None` if it covers nothing. [`Self::apply`] acts on it.
    pub fn set_binding(&self, key: &Key, facts: Option<BindingFacts>) {
        let mut bindings = self.bindings.borrow_mut();
        self.is_stale
            .update(|it| it || bindings.get(key) != facts.as_ref());
        match facts {
            Some(facts) => bindings.insert(key.clone(), facts),
            None => bindings.remove(key),
        };
    }

    /// This Connection's claims have changed, or where its copies are watched.
    pub fn rewatch(&self, _connection: &str) {
        self.is_stale.set(true);
    }

    /// A syncer has started or ended.
    pub fn syncers_changed(&self) {
        self.is_stale.set(true);
    }

    fn progressed(&self) {
        for key in self.bindings.borrow().keys() {
            self.context.changes.soon(Mark::Progress(key.clone()));
        }
    }

    /// Acts on all that has changed since the last call.
    pub fn apply(self: &Rc<Self>) {
        if !self.is_stale.take() {
            return;
        }
        let bindings = self.bindings.borrow();
        let mut bindings: Vec<_> = bindings.values().collect();
        bindings.sort_by_cached_key(|facts| seniority(&facts.binding));
        let before = self.wants.take();
        let earlier: BTreeMap<_, _> = before
            .values()
            .flat_map(|wants| wants.iter())
            .map(|want| (&*want.uid, want))
            .collect();
        let mut owner_scopes = BTreeMap::<Arc<str>, Vec<BindingRules>>::new();
        for want in bindings
            .iter()
            .map(|facts| BindingRules::of(facts, &earlier))
        {
            owner_scopes
                .entry(binding_rules::owner_scope(&want.place))
                .or_default()
                .push(want);
        }
        // Another shard's bindings have a say only in an owner scope that this one serves too.
        owner_scopes.retain(|_, wants| wants.iter().any(|want| want.in_shard));
        let owner_scopes: BTreeMap<_, Rc<[BindingRules]>> = owner_scopes
            .into_iter()
            .map(|(owner_scope, wants)| (owner_scope, wants.into()))
            .collect();
        self.wants.replace(owner_scopes.clone());

        for syncer in self.syncers.all() {
            let rules = owner_scopes
                .values()
                .flat_map(|wants| wants.iter())
                .flat_map(|want| want.rules.iter());
            let references = rules
                .flat_map(|rule| &rule.references)
                .filter(|reference| reference.api == syncer.shape.api);
            syncer.follow_references(
                references
                    .map(|reference| (reference.text.clone(), reference.template.clone()))
                    .collect(),
            );
        }
        if owner_scopes != before {
            self.progressed();
            self.known
                .borrow_mut()
                .retain(|related_key, _| owner_scopes.contains_key(&related_key.owner_scope));
            self.problems
                .borrow_mut()
                .retain(|related_key, _| owner_scopes.contains_key(&related_key.owner_scope));
            let changed =
                |owner_scope: &Arc<str>| owner_scopes.get(owner_scope) != before.get(owner_scope);
            self.is_synced
                .borrow_mut()
                .retain(|owner_scope| !changed(owner_scope));
            let related_keys = self
                .related_keys(ALL_NAMESPACES)
                .into_iter()
                .filter(|related_key| changed(&related_key.owner_scope));
            related_keys.for_each(|related_key| self.push(related_key, Priority::Low));
            for syncer in self.syncers.all() {
                self.name(&syncer.referenced(), changed);
            }
        }
        self.watch();
        self.ask_for_sweeps(&bindings);
    }

    fn wants(&self, owner_scope: &str) -> Rc<[BindingRules]> {
        self.wants
            .borrow()
            .get(owner_scope)
            .cloned()
            .unwrap_or_default()
    }

    fn related_keys(&self, namespace: &str) -> Vec<RelatedKey> {
        let first = RelatedKey {
            key: Key::new(namespace, ""),
            kind: RelatedKind::Secrets,
            owner_scope: Arc::default(),
        };
        let known = self.known.borrow();
        let related_keys = known.range(first..).map(|(related_key, _)| related_key);
        related_keys
            .take_while(|related_key| {
                namespace.is_empty() || *related_key.key.namespace == *namespace
            })
            .cloned()
            .collect()
    }

    /// These namespaces hold the cluster's own credentials.
    fn is_reserved(&self, namespace: &str) -> bool {
        namespace.is_empty()
            || namespace == self.context.namespace
            || SYSTEM_NAMESPACES
                .iter()
                .any(|prefix| namespace.starts_with(prefix))
    }

    /// It is never read or written, on either side.
    fn is_off_limits(&self, related_key: &RelatedKey) -> bool {
        self.is_reserved(&related_key.key.namespace)
            || SYSTEM_NAMES.contains(&&*related_key.key.name)
    }

    fn push(&self, related_key: RelatedKey, priority: Priority) {
        if !self.is_off_limits(&related_key) || self.known.borrow().contains_key(&related_key) {
            self.enqueue(related_key, priority);
        }
    }

    fn enqueue(&self, related_key: RelatedKey, priority: Priority) {
        self.known
            .borrow_mut()
            .entry(related_key.clone())
            .or_default();
        let owner_scope = related_key.owner_scope.clone();
        self.queue.add(related_key, &owner_scope, priority);
    }

    /// Looks again at every known name in a consumer namespace.
    pub fn requeue(&self, namespace: &str) {
        self.related_keys(namespace)
            .into_iter()
            .for_each(|related_key| self.push(related_key, Priority::Normal));
    }

    /// Objects have begun or ceased to name these.
    pub fn renamed(&self, keys: &[Key]) {
        self.name(keys, |_| true);
    }

    fn name(&self, keys: &[Key], in_owner_scope: impl Fn(&Arc<str>) -> bool) {
        for (owner_scope, wants) in self
            .wants
            .borrow()
            .iter()
            .filter(|(owner_scope, _)| in_owner_scope(owner_scope))
        {
            for (key, kind) in keys.iter().flat_map(|key| KINDS.map(|kind| (key, kind))) {
                let refers = |want: &BindingRules| {
                    want.rules_for(kind, &key.namespace)
                        .any(|rule| !rule.references.is_empty())
                };
                if wants.iter().any(refers) {
                    // An object that names what is off limits has to be told.
                    self.enqueue(
                        RelatedKey {
                            key: key.clone(),
                            kind,
                            owner_scope: owner_scope.clone(),
                        },
                        Priority::Normal,
                    );
                }
            }
        }
    }

    /// Whether this Connection's provider may hold related copies for a consumer namespace.
    pub fn has_copies(&self, connection: &str, namespace: &str) -> bool {
        let serves = |owner_scope: &Arc<str>| {
            self.wants(owner_scope)
                .iter()
                .any(|want| *want.connection == *connection)
        };
        let sent_up = |related_key: &RelatedKey| {
            self.known
                .borrow()
                .get(related_key)
                .is_some_and(|entry| entry.sent_up || entry.unconfirmed.is_some())
        };
        let unswept = |want: &BindingRules| {
            *want.connection == *connection && want.active && !self.is_swept(want)
        };
        let is_cold = |(owner_scope, wants): (&Arc<str>, &Rc<[BindingRules]>)| {
            serves(owner_scope)
                && (!self.is_synced.borrow().contains(owner_scope) || wants.iter().any(unswept))
        };
        self.wants.borrow().iter().any(is_cold)
            || self
                .related_keys(namespace)
                .iter()
                .any(|related_key| serves(&related_key.owner_scope) && sent_up(related_key))
    }

    pub fn counts(&self, binding_uid: &str) -> Standing {
        let owner_scopes = self.wants.borrow();
        let found = owner_scopes.iter().find_map(|(owner_scope, wants)| {
            Some((
                owner_scope,
                wants.iter().find(|want| want.uid == binding_uid)?,
            ))
        });
        let mut standing = Standing::default();
        let Some((owner_scope, want)) = found else {
            standing.objects.is_synced = true;
            return standing;
        };
        let mut unfinished = false;
        for (related_key, issue) in self
            .problems
            .borrow()
            .iter()
            .filter(|(_, issue)| issue.binding == binding_uid)
        {
            if issue.is_failure() {
                standing
                    .objects
                    .add_problem(&related_key.key, &issue.problem);
            } else if !issue.problem.is_transient {
                let message = format!("{} {}", related_key.kind.kind(), issue.problem.message);
                let skipped = Problem::new(issue.problem.reason, message);
                standing.skipped.get_or_insert(skipped);
            }
            unfinished = true;
        }
        let watch_error = self.watches.watch_error(want);
        let idle = self.queue.is_idle(owner_scope)
            && watch_error
                .as_ref()
                .is_none_or(|problem| !problem.is_transient);
        if idle {
            self.is_synced.borrow_mut().insert(owner_scope.clone());
        }
        standing.objects.is_synced = self.is_synced.borrow().contains(owner_scope)
            && watch_error
                .as_ref()
                .is_none_or(|problem| !problem.is_transient);
        standing.is_drained = want.drained
            && want.active
            && self.is_swept(want)
            && idle
            && !unfinished
            && watch_error.is_none();
        standing.problem = want
            .rules
            .iter()
            .find_map(|rule| rule.problem.clone())
            .or(watch_error);
        standing
    }
}
