//! Which object gets which ConfigMap. An object keeps the name that it has, for as long as it exists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kbind_api::conditions::Reason;
use kbind_api::names::{self, annotation, label};
use serde_json::{Value, json};

use super::Source;
use crate::object::{Id, Kind, Manifest, Object};
use crate::step::{Event, Failures, Step, Steps, Unmet};

/// How long a restored ConfigMap waits for its object, which backup tools restore later.
const RESTORE: Duration = Duration::from_mins(10);

pub struct Followed<'a> {
    pub source: &'a Source,
    pub objects: Vec<Arc<Object>>,
    pub unreadable: Vec<String>,
}

pub struct Observed<'a> {
    pub now: Timestamp,
    pub namespace: &'a str,
    pub followed: Vec<Followed<'a>>,
    pub services: Vec<Arc<Object>>,
    /// All of the namespace's.
    pub maps: BTreeMap<Id, Arc<Object>>,
}

/// The name of each object's ConfigMap, by [`key`].
pub type Names = BTreeMap<String, String>;

pub struct Plan {
    pub steps: Vec<Step>,
    pub names: Names,
    pub warnings: Vec<Event>,
    pub again: Option<Duration>,
}

/// Names an object in a way that outlives its UID and its API's version.
fn key(api_version: &str, kind: &str, name: &str) -> String {
    let group = api_version.split('/').next().unwrap_or_default();
    format!("{kind}.{group}/{name}")
}

fn is_ours(map: &Object) -> bool {
    map.annotation(annotation::APPLIED_HASH).is_some()
}

/// The object that one of our ConfigMaps is for.
fn owner(map: &Object) -> Option<String> {
    let noted = map.annotation(annotation::ENDPOINT_OF).map(str::to_owned);
    noted.or_else(|| {
        let owner = map.metadata.owner_references.as_ref()?.first()?;
        Some(key(&owner.api_version, &owner.kind, &owner.name))
    })
}

/// An object that has or may get an address.
struct Claimant<'a> {
    source: &'a Source,
    object: &'a Object,
    address: Option<Value>,
}

impl Claimant<'_> {
    /// The usual name, and the one for when that is taken.
    fn names(&self) -> [String; 2] {
        let (name, kind) = (self.object.name(), self.source.kind.to_lowercase());
        [
            format!("{name}-endpoint"),
            format!("{name}-{kind}-endpoint"),
        ]
        .map(|name| names::fit(&name, names::MAX_NAME))
    }

    /// Without an address, the ConfigMap only keeps the name, and no consumer gets it.
    fn manifest(&self, id: Id, key: &str) -> Manifest {
        let (source, object) = (self.source, self.object);
        let owner = json!({"apiVersion": source.api_version, "kind": source.kind, "name": object.name(), "uid": object.metadata.uid});
        let (data, mark) = match &self.address {
            Some(address) => (address.clone(), "true"),
            None => (json!({}), "reserved"),
        };
        Manifest::new(
            id,
            json!({"metadata": {"ownerReferences": [owner]}, "data": data}),
        )
        .label(label::ENDPOINT, mark)
        .annotate(annotation::ENDPOINT_OF, key)
    }

    fn event(&self, reason: Reason, message: String) -> Event {
        let (source, object) = (self.source, self.object);
        Event::new(
            &source.api_version,
            &source.kind,
            &object.metadata,
            reason,
            message,
        )
    }
}

type Claimants<'a> = BTreeMap<String, Claimant<'a>>;

impl Observed<'_> {
    fn id(&self, name: &str) -> Id {
        Id::new(Kind::ConfigMap, self.namespace, name)
    }

    fn claimants(&self) -> Claimants<'_> {
        let addresses: BTreeMap<_, _> = self
            .services
            .iter()
            .map(|service| (service.name(), service.body()))
            .filter(|(_, address)| !address.is_null())
            .collect();
        let mut claimants = Claimants::new();
        for Followed {
            source, objects, ..
        } in &self.followed
        {
            for object in objects {
                let claimant = claimants
                    .entry(key(&source.api_version, &source.kind, object.name()))
                    .or_insert(Claimant {
                        source,
                        object,
                        address: None,
                    });
                let services = object.body();
                let mut services = services.as_array().into_iter().flatten();
                let address = services.find_map(|name| addresses.get(name.as_str()?));
                claimant.address = claimant.address.take().or(address.cloned());
            }
        }
        claimants
    }

    /// Whether it would show if this object existed.
    fn follows(&self, owner: &str) -> bool {
        self.followed.iter().any(
            |Followed {
                 source, unreadable, ..
             }| {
                let name = owner.strip_prefix(&key(&source.api_version, &source.kind, ""));
                name.is_some_and(|name| !unreadable.iter().any(|other| other == name))
            },
        )
    }

    fn awaits_restore(&self, map: &Object) -> bool {
        let created = map.metadata.creation_timestamp.as_ref();
        map.metadata
            .owner_references
            .as_ref()
            .is_none_or(Vec::is_empty)
            && created
                .is_some_and(|created| self.now.duration_since(created.0).unsigned_abs() < RESTORE)
    }
}

/// Gives each claimant a name that is not `taken`, if there is one.
fn assign(
    observed: &Observed<'_>,
    claimants: &Claimants<'_>,
    earlier: &Names,
    mut taken: BTreeSet<String>,
) -> Names {
    let mut assigned = Names::new();
    let mut give = |key: &String, name: &str| {
        if claimants.contains_key(key)
            && !assigned.contains_key(key)
            && taken.insert(name.to_owned())
        {
            assigned.insert(key.clone(), name.to_owned());
        }
    };
    for map in observed.maps.values().filter(|map| is_ours(map)) {
        // One from before the mark, restored without its owner, is known by its content.
        let by_content = || {
            let data = map.body()["data"].take();
            let (key, _) = claimants.iter().find(|(_, claimant)| {
                claimant.address.as_ref() == Some(&data) && claimant.names()[0] == map.name()
            })?;
            Some(key.clone())
        };
        if let Some(key) = owner(map).or_else(by_content) {
            give(&key, map.name());
        }
    }
    for (key, name) in earlier {
        give(key, name);
    }
    let mut by_age: Vec<_> = claimants.iter().collect();
    by_age.sort_by_key(|(_, claimant)| {
        let metadata = &claimant.object.metadata;
        let version = metadata.resource_version.as_ref();
        let version = version.and_then(|version| version.parse::<u64>().ok());
        (metadata.creation_timestamp.clone(), version)
    });
    for choice in 0..2 {
        for (key, claimant) in &by_age {
            give(key, &claimant.names()[choice]);
        }
    }
    assigned
}

/// `earlier` has the last plan's names, which stand even before their ConfigMaps exist.
pub fn plan(observed: &Observed<'_>, earlier: &Names, failures: &Failures) -> Plan {
    let claimants = observed.claimants();
    let mut steps = Steps::new(&observed.maps, failures);
    let (mut taken, mut warnings, mut again) = (BTreeSet::new(), Vec::new(), None);
    for (id, map) in &observed.maps {
        let absent = owner(map).filter(|owner| !claimants.contains_key(owner));
        let awaited = is_ours(map) && absent.is_some() && observed.awaits_restore(map);
        again = again.or(awaited.then_some(RESTORE / 10));
        if !is_ours(map) || awaited || absent.is_some_and(|owner| !observed.follows(&owner)) {
            steps.keep(id.clone());
            taken.insert(id.name.clone());
        }
    }
    let names = assign(observed, &claimants, earlier, taken);
    for (key, claimant) in &claimants {
        let [usual, second] = claimant.names();
        let Some(name) = names.get(key) else {
            if claimant.address.is_some() {
                let message = format!(
                    "its address is not published: the ConfigMaps {usual} and {second} both belong to something else; \
                     delete one of them, or choose another name"
                );
                warnings.push(claimant.event(Reason::ForeignObjectExists, message));
            }
            continue;
        };
        let id = observed.id(name);
        let has_it = steps.live(&id).and_then(owner).as_ref() == Some(key);
        if claimant.address.is_none() && (*name == usual || !has_it) {
            continue;
        }
        let planned = steps.list.len();
        // The object's status is its operator's.
        if let Err(Unmet::Blocked(problem)) = steps.want(&claimant.manifest(id, key))
            && problem.reason != Reason::Pending
        {
            warnings.push(claimant.event(problem.reason, problem.message));
        }
        if let Some(step) = steps
            .list
            .get_mut(planned)
            .filter(|_| *name != usual && !has_it)
        {
            let message = format!(
                "its address is in the ConfigMap {name}, since {usual} belongs to something else"
            );
            step.event = Some(Box::new(claimant.event(Reason::EndpointRenamed, message)));
        }
    }
    let mut list = steps.unwanted(|_, _| true);
    list.append(&mut steps.list);
    Plan {
        steps: list,
        names,
        warnings,
        again,
    }
}
