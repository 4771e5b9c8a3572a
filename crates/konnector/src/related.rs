//! Related Secrets and ConfigMaps.
//!
//! Each binding becomes a [`Want`]. [`feeds`] watch metadata on both sides and keep nothing but the
//! names that a [`rule`] selects or that are copies of ours. For each such name [`sync`] reads both
//! sides live, and carries out the pure [`plan`]. No content is ever cached. A copy whose source is
//! gone stays while there is a [`need`] for it, and what is not delivered is in the [`report`].

mod feeds;
mod need;
mod plan;
mod report;
mod restore;
mod rule;
mod sweep;
mod sync;
mod want;
mod worker;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use kbind_api::core::RelatedKind;
use kbind_client::Key;
use kbind_controller::{ALL_NAMESPACES, Priority, Problem, Queue, Repairs};
use tokio::time::Instant;
use want::Want;

use crate::binding::Bound;
use crate::hub::Context;
use crate::objects::Tally;
use crate::work::Task;

const KINDS: [RelatedKind; 2] = [RelatedKind::Secrets, RelatedKind::ConfigMaps];
/// Namespaces that begin with one of these hold the cluster's own credentials.
const SYSTEM_NAMESPACES: [&str; 2] = ["kube-", "openshift-"];
/// Every namespace has its own of these.
const SYSTEM_NAMES: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

pub struct Related {
    context: Rc<Context>,
    /// By realm, oldest binding first.
    wants: RefCell<BTreeMap<Arc<str>, Rc<[Want]>>>,
    feeds: feeds::Feeds,
    known: RefCell<BTreeMap<Slot, Entry>>,
    troubles: RefCell<BTreeMap<Slot, Trouble>>,
    /// The realms in which every name has had a turn since their wants changed.
    warm: RefCell<BTreeSet<Arc<str>>>,
    /// By UID: the generation of each binding whose [`sweep`] is done.
    swept: RefCell<BTreeMap<String, Option<i64>>>,
    queue: Queue<Slot>,
    worker: OnceCell<Task>,
}

/// One name on both sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    /// On the consumer's side.
    key: Key,
    kind: RelatedKind,
    /// Whose copies these are: see [`want::realm`].
    realm: Arc<str>,
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind(), self.key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Side {
    Here,
    There,
}

#[derive(Default)]
struct Entry {
    /// By [`Side`]: the version that the last turn saw or wrote.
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

struct Trouble {
    /// The UID of the binding that answers for it.
    binding: String,
    problem: Problem,
    /// The API in whose counts it shows.
    api: String,
    /// The UIDs of the objects that name it, which have had an Event.
    told: BTreeSet<Box<str>>,
}

impl Trouble {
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
    pub objects: Tally,
    /// A rule is not valid, or what it selects cannot be watched.
    pub problem: Option<Problem>,
    pub skipped: Option<Problem>,
    /// The binding is leaving, and its copies have been seen to.
    pub is_drained: bool,
}

impl Related {
    pub fn start(context: &Rc<Context>) -> Rc<Self> {
        let related = Rc::new(Self {
            context: context.clone(),
            wants: RefCell::default(),
            feeds: feeds::Feeds::default(),
            known: RefCell::default(),
            troubles: RefCell::default(),
            warm: RefCell::default(),
            swept: RefCell::default(),
            queue: Queue::default(),
            worker: OnceCell::new(),
        });
        context.related.get_or_init(|| Rc::downgrade(&related));
        related
            .worker
            .get_or_init(|| Task::spawn(related.clone().run()));
        related
    }

    /// Takes the hub's latest decisions.
    pub fn configure(self: &Rc<Self>, bindings: &[Bound<'_>]) {
        let before = self.wants.take();
        let earlier: BTreeMap<_, _> = before
            .values()
            .flat_map(|wants| wants.iter())
            .map(|want| (&*want.uid, want))
            .collect();
        let mut realms = BTreeMap::<Arc<str>, Vec<Want>>::new();
        for want in bindings
            .iter()
            .filter_map(|bound| Want::of(bound, &earlier))
        {
            realms
                .entry(want::realm(&want.place))
                .or_default()
                .push(want);
        }
        // Another shard's bindings have a say only in a realm that this one serves too.
        realms.retain(|_, wants| wants.iter().any(|want| want.in_shard));
        let realms: BTreeMap<_, Rc<[Want]>> = realms
            .into_iter()
            .map(|(realm, wants)| (realm, wants.into()))
            .collect();
        self.wants.replace(realms.clone());

        for lane in self.context.lanes.all() {
            let rules = realms
                .values()
                .flat_map(|wants| wants.iter())
                .flat_map(|want| want.rules.iter());
            let references = rules
                .flat_map(|rule| &rule.references)
                .filter(|reference| reference.api == lane.shape.api);
            lane.follow_references(
                references
                    .map(|reference| (reference.text.clone(), reference.template.clone()))
                    .collect(),
            );
        }
        if realms != before {
            self.known
                .borrow_mut()
                .retain(|slot, _| realms.contains_key(&slot.realm));
            self.troubles
                .borrow_mut()
                .retain(|slot, _| realms.contains_key(&slot.realm));
            let changed = |realm: &Arc<str>| realms.get(realm) != before.get(realm);
            self.warm.borrow_mut().retain(|realm| !changed(realm));
            let slots = self
                .slots(ALL_NAMESPACES)
                .into_iter()
                .filter(|slot| changed(&slot.realm));
            slots.for_each(|slot| self.push(slot, Priority::Low));
            for lane in self.context.lanes.all() {
                self.name(&lane.referenced(), changed);
            }
        }
        self.watch();
        self.ask_for_sweeps(bindings);
    }

    fn wants(&self, realm: &str) -> Rc<[Want]> {
        self.wants.borrow().get(realm).cloned().unwrap_or_default()
    }

    fn slots(&self, namespace: &str) -> Vec<Slot> {
        let first = Slot {
            key: Key::new(namespace, ""),
            kind: RelatedKind::Secrets,
            realm: Arc::default(),
        };
        let known = self.known.borrow();
        let slots = known.range(first..).map(|(slot, _)| slot);
        slots
            .take_while(|slot| namespace.is_empty() || *slot.key.namespace == *namespace)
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
    fn is_off_limits(&self, slot: &Slot) -> bool {
        self.is_reserved(&slot.key.namespace) || SYSTEM_NAMES.contains(&&*slot.key.name)
    }

    fn push(&self, slot: Slot, priority: Priority) {
        if !self.is_off_limits(&slot) || self.known.borrow().contains_key(&slot) {
            self.enqueue(slot, priority);
        }
    }

    fn enqueue(&self, slot: Slot, priority: Priority) {
        self.known.borrow_mut().entry(slot.clone()).or_default();
        let realm = slot.realm.clone();
        self.queue.add(slot, &realm, priority);
    }

    /// Looks again at every known name in a consumer namespace.
    pub fn requeue(&self, namespace: &str) {
        self.slots(namespace)
            .into_iter()
            .for_each(|slot| self.push(slot, Priority::Normal));
    }

    /// Objects have begun or ceased to name these.
    pub fn renamed(&self, keys: &[Key]) {
        self.name(keys, |_| true);
    }

    fn name(&self, keys: &[Key], in_realm: impl Fn(&Arc<str>) -> bool) {
        for (realm, wants) in self
            .wants
            .borrow()
            .iter()
            .filter(|(realm, _)| in_realm(realm))
        {
            for (key, kind) in keys.iter().flat_map(|key| KINDS.map(|kind| (key, kind))) {
                let refers = |want: &Want| {
                    want.rules_for(kind, &key.namespace)
                        .any(|rule| !rule.references.is_empty())
                };
                if wants.iter().any(refers) {
                    // An object that names what is off limits has to be told.
                    self.enqueue(
                        Slot {
                            key: key.clone(),
                            kind,
                            realm: realm.clone(),
                        },
                        Priority::Normal,
                    );
                }
            }
        }
    }

    /// Whether this Connection's provider may hold related copies for a consumer namespace.
    pub fn has_copies(&self, connection: &str, namespace: &str) -> bool {
        let serves = |realm: &Arc<str>| {
            self.wants(realm)
                .iter()
                .any(|want| *want.connection == *connection)
        };
        let sent_up = |slot: &Slot| {
            self.known
                .borrow()
                .get(slot)
                .is_some_and(|entry| entry.sent_up || entry.unconfirmed.is_some())
        };
        let unswept =
            |want: &Want| *want.connection == *connection && want.active && !self.is_swept(want);
        let is_cold = |(realm, wants): (&Arc<str>, &Rc<[Want]>)| {
            serves(realm) && (!self.warm.borrow().contains(realm) || wants.iter().any(unswept))
        };
        self.wants.borrow().iter().any(is_cold)
            || self
                .slots(namespace)
                .iter()
                .any(|slot| serves(&slot.realm) && sent_up(slot))
    }

    pub fn tally(&self, binding_uid: &str) -> Standing {
        let realms = self.wants.borrow();
        let found = realms.iter().find_map(|(realm, wants)| {
            Some((realm, wants.iter().find(|want| want.uid == binding_uid)?))
        });
        let mut standing = Standing::default();
        let Some((realm, want)) = found else {
            standing.objects.warm = true;
            return standing;
        };
        let mut unfinished = false;
        for (slot, trouble) in self
            .troubles
            .borrow()
            .iter()
            .filter(|(_, trouble)| trouble.binding == binding_uid)
        {
            if trouble.is_failure() {
                standing.objects.add_problem(&slot.key, &trouble.problem);
            } else if !trouble.problem.is_transient {
                let message = format!("{} {}", slot.kind.kind(), trouble.problem.message);
                let skipped = Problem::new(trouble.problem.reason, message);
                standing.skipped.get_or_insert(skipped);
            }
            unfinished = true;
        }
        let blindness = self.feeds.blindness(want);
        let idle = self.queue.is_idle(realm)
            && blindness
                .as_ref()
                .is_none_or(|problem| !problem.is_transient);
        if idle {
            self.warm.borrow_mut().insert(realm.clone());
        }
        standing.objects.warm = self.warm.borrow().contains(realm)
            && blindness
                .as_ref()
                .is_none_or(|problem| !problem.is_transient);
        standing.is_drained = want.drained
            && want.active
            && self.is_swept(want)
            && idle
            && !unfinished
            && blindness.is_none();
        standing.problem = want
            .rules
            .iter()
            .find_map(|rule| rule.problem.clone())
            .or(blindness);
        standing
    }
}
