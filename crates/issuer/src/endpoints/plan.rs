//! Which object gets which ConfigMap. An object keeps the name that it has, for as long as it
//! exists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kbind_api::conditions::Reason;
use kbind_api::names::{self, annotation, label};
use kbind_client::{Key, Object};
use kube::api::ObjectMeta;

use super::rows::{Address, Instance, Service, Source};
use crate::kind::{Id, Kind};
use crate::manifest::Manifest;
use crate::step::{Event, Failures, Step, Steps, Unmet};

/// How long a restored ConfigMap waits for its object, which backup tools restore later.
const RESTORE: Duration = Duration::from_mins(10);

pub struct Watched<'a> {
    pub source: &'a Source,
    pub objects: Vec<Arc<Instance>>,
    pub unreadable: Vec<Key>,
}

pub struct Observed<'a> {
    pub now: Timestamp,
    pub namespace: &'a str,
    pub sources: Vec<Watched<'a>>,
    pub services: Vec<Arc<Service>>,
    /// All ConfigMaps of the namespace, ours or not.
    pub maps: BTreeMap<Id, Arc<Object>>,
}

/// The name of each object's ConfigMap, by [`key`].
pub type Names = BTreeMap<String, String>;

pub struct Plan {
    pub steps: Vec<Step>,
    pub names: Names,
    pub warnings: Vec<Event>,
    pub recheck: Option<Duration>,
}

/// Names an object in a way that outlives its UID and its API's version.
fn key(api_version: &str, kind: &str, name: &str) -> String {
    let group = api_version.split('/').next().unwrap_or_default();
    format!("{kind}.{group}/{name}")
}

fn is_ours(map: &Object) -> bool {
    map.annotations.get(annotation::APPLIED_HASH).is_some()
}

/// The object that one of our ConfigMaps is for.
fn owner(map: &Object) -> Option<String> {
    let noted = map
        .annotations
        .get(annotation::ENDPOINT_OF)
        .map(str::to_owned);
    noted.or_else(|| {
        let owner = map.owners.first()?;
        Some(key(&owner.api_version, &owner.kind, &owner.name))
    })
}

/// An object that has or may get an address.
struct Claimant<'a> {
    source: &'a Source,
    object: &'a Instance,
    address: Option<Address>,
}

impl Claimant<'_> {
    /// The usual name, and the one for when that is taken.
    fn names(&self) -> [String; 2] {
        let (name, kind) = (
            &self.object.key.name,
            self.source.resource.kind.to_lowercase(),
        );
        [
            format!("{name}-endpoint"),
            format!("{name}-{kind}-endpoint"),
        ]
        .map(|name| names::fit(&name, names::MAX_NAME))
    }

    /// Without an address, the ConfigMap only keeps the name, and no consumer gets it.
    fn manifest(&self, id: Id, key: &str) -> Manifest {
        let owner = OwnerReference {
            api_version: self.source.resource.api_version.clone(),
            kind: self.source.resource.kind.clone(),
            name: self.object.key.name.to_string(),
            uid: self.object.uid.clone(),
            ..OwnerReference::default()
        };
        let map = ConfigMap {
            metadata: ObjectMeta {
                owner_references: Some(vec![owner]),
                ..ObjectMeta::default()
            },
            data: Some(self.address.clone().unwrap_or_default()),
            ..ConfigMap::default()
        };
        let mark = if self.address.is_some() {
            "true"
        } else {
            "reserved"
        };
        Manifest::new(id, &map)
            .label(label::ENDPOINT, mark)
            .annotate(annotation::ENDPOINT_OF, key)
    }

    fn event(&self, reason: Reason, message: String) -> Event {
        Event {
            resource: self.source.resource.clone(),
            key: self.object.key.clone(),
            uid: self.object.uid.clone(),
            reason,
            message,
        }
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
            .map(|service| (&service.name, &service.address))
            .collect();
        let mut claimants = Claimants::new();
        for Watched {
            source, objects, ..
        } in &self.sources
        {
            for object in objects {
                let claimant = claimants
                    .entry(key(
                        &source.resource.api_version,
                        &source.resource.kind,
                        &object.key.name,
                    ))
                    .or_insert(Claimant {
                        source,
                        object,
                        address: None,
                    });
                let address = object
                    .services
                    .iter()
                    .find_map(|name| addresses.get(name).copied());
                claimant.address = claimant.address.take().or(address.cloned());
            }
        }
        claimants
    }

    /// Whether it would show if this object existed.
    fn watches(&self, owner: &str) -> bool {
        self.sources.iter().any(
            |Watched {
                 source, unreadable, ..
             }| {
                let name = owner.strip_prefix(&key(
                    &source.resource.api_version,
                    &source.resource.kind,
                    "",
                ));
                name.is_some_and(|name| !unreadable.iter().any(|other| &*other.name == name))
            },
        )
    }

    fn awaits_restore(&self, map: &Object) -> bool {
        let is_recent = |created| self.now.duration_since(created).unsigned_abs() < RESTORE;
        map.owners.is_empty() && map.created.is_some_and(is_recent)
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
        // A ConfigMap that has neither the annotation nor, after a restore, an owner is known by
        // its content.
        let by_content = || {
            let data = map.parse_field::<Address>("data")?;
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
    by_age.sort_by_key(|(_, claimant)| claimant.object.age);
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
    let (mut taken, mut warnings, mut recheck) = (BTreeSet::new(), Vec::new(), None);
    for (id, map) in &observed.maps {
        let absent = owner(map).filter(|owner| !claimants.contains_key(owner));
        let awaited = is_ours(map) && absent.is_some() && observed.awaits_restore(map);
        recheck = recheck.or(awaited.then_some(RESTORE / 10));
        if !is_ours(map) || awaited || absent.is_some_and(|owner| !observed.watches(&owner)) {
            steps.keep(id.clone());
            taken.insert(id.key.name.to_string());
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
        // The object's status belongs to its operator, so a problem becomes an Event.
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
        recheck,
    }
}

#[cfg(test)]
mod tests {
    use kbind_client::Api;
    use kbind_jsonpath::Template;

    use super::*;

    #[test]
    fn the_applied_hashes_are_those_of_earlier_releases() {
        let source = Source {
            resource: Api::resource_named("example.com/v1", "Database", "databases"),
            service: Template::parse("a").unwrap(),
        };
        let object = Instance {
            key: Key::new("n", "a"),
            uid: "b".into(),
            ..Instance::default()
        };
        let address = [("host", "h"), ("port", "1")].map(|(key, value)| (key.into(), value.into()));
        let hashes = [Some(address.into()), None].map(|address| {
            let claimant = Claimant {
                source: &source,
                object: &object,
                address,
            };
            claimant
                .manifest(Id::new(Kind::ConfigMap, "n", "a-endpoint"), "k")
                .hash()
        });
        assert_eq!(hashes, ["5933a83329678ba4", "63f8f820d5ddab0c"]);
    }
}
