//! The planner, driven through random histories in which any plan may be cut off anywhere.

use std::collections::BTreeSet;
use std::sync::Arc;

use kbind_api::conditions::{self, READY};
use kbind_api::iam::{Grant, NamespaceClaim};
use kbind_api::names::{self, annotation};
use kbind_client::Object;
use kbind_client::object::Json;
use kube::ResourceExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::observed::Observed;
use super::plan::plan;
use crate::caches::trim;
use crate::exported::ExportedApi;
use crate::kind::{Id, Kind};
use crate::namespace_template::NamespaceTemplate;
use crate::rights::tenant_role;
use crate::settings::Settings;
use crate::step::{Action, Failures, Step};

const API: &str = "databases.example.com";
const LIMIT: usize = 2;
const CAP: usize = 4;

#[derive(Clone, Debug)]
enum Happening {
    Bind,
    Revoke,
    Approve(bool),
    Claim(u8),
    Release(u8),
    /// The tenant creates an object, if it may.
    Order(u8),
    Empty(u8),
    /// The issuer plans, and gets to take the steps whose bit is set.
    Reconcile(u32),
}

fn happenings() -> impl Strategy<Value = Vec<Happening>> {
    let namespace = || 0..6_u8;
    let one = prop_oneof![
        2 => Just(Happening::Bind),
        1 => Just(Happening::Revoke),
        1 => any::<bool>().prop_map(Happening::Approve),
        4 => namespace().prop_map(Happening::Claim),
        2 => namespace().prop_map(Happening::Release),
        6 => namespace().prop_map(Happening::Order),
        1 => namespace().prop_map(Happening::Empty),
        8 => any::<u32>().prop_map(Happening::Reconcile),
        24 => Just(Happening::Reconcile(u32::MAX)),
    ];
    prop::collection::vec(one, 0..150)
}

struct Simulation {
    observed: Observed,
    settings: Settings,
    /// The namespaces that hold an object.
    data: BTreeSet<String>,
}

fn edit<T: Serialize + DeserializeOwned>(object: &mut Arc<T>, change: impl FnOnce(&mut Value)) {
    let mut value = json!(object);
    change(&mut value);
    *object = serde_json::from_value(value).unwrap();
}

impl Simulation {
    fn new() -> Self {
        let hash = names::tenant_hash("alice", None);
        let api = ExportedApi {
            name: API.into(),
            version: Some("v1".into()),
            namespaced: true,
            established: true,
            ..ExportedApi::default()
        };
        let observed = Observed {
            home: names::home_namespace(&hash),
            hash,
            tokens_listed: true,
            apis: [(API.to_owned(), Arc::new(api))].into(),
            ..Observed::default()
        };
        let settings = Settings::of(&[&format!("--max-namespaces-per-tenant={CAP}")]);
        Self {
            observed,
            settings,
            data: BTreeSet::new(),
        }
    }

    fn namespace(&self, number: u8) -> String {
        names::tenant_namespace(&self.observed.hash, "prod", &format!("n{number}"))
    }

    fn open(&self) -> BTreeSet<String> {
        let bindings = self
            .observed
            .objects
            .keys()
            .filter(|id| id.kind == Kind::RoleBinding && *id.key.name == tenant_role("g"));
        bindings.map(|id| id.key.namespace.to_string()).collect()
    }

    fn plan(&mut self) -> Vec<Step> {
        self.observed.holds_objects.clear();
        let questions = plan(&self.observed, &Failures::new(), &self.settings).questions;
        self.observed.holds_objects = questions
            .into_iter()
            .map(|asked| (asked.clone(), self.data.contains(&asked.0)))
            .collect();
        plan(&self.observed, &Failures::new(), &self.settings).steps
    }

    fn happen(&mut self, happening: &Happening) {
        match *happening {
            Happening::Bind if self.observed.grants.is_empty() => {
                let limits = json!({"namespaces": LIMIT, "objectsPerNamespace": 1000});
                let spec = json!({"identity": {"subject": "alice"}, "exportName": "e", "apis": [{"name": API}], "limits": limits});
                self.observed.grants.push(Arc::new(Grant::new(
                    "g",
                    serde_json::from_value(spec).unwrap(),
                )));
            }
            Happening::Revoke => {
                self.observed
                    .grants
                    .retain(|grant| !grant.finalizers().is_empty());
                self.edit_grant(|grant| {
                    grant["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
                });
            }
            Happening::Approve(approved) => {
                self.edit_grant(|grant| grant["spec"]["approved"] = json!(approved));
            }
            Happening::Claim(number) => {
                self.happen(&Happening::Release(number));
                let name = format!("n{number}");
                let spec = serde_json::from_value(json!({"consumerID": "prod", "namespace": name}))
                    .unwrap();
                let mut claim = NamespaceClaim::new(&name, spec);
                claim
                    .annotations_mut()
                    .insert(annotation::CONNECTION.into(), "g".into());
                self.observed.claims.push(Arc::new(claim));
            }
            Happening::Release(number) => self
                .observed
                .claims
                .retain(|claim| claim.name_any() != format!("n{number}")),
            Happening::Order(number) => self.data.extend(self.open().take(&self.namespace(number))),
            Happening::Empty(number) => drop(self.data.remove(&self.namespace(number))),
            Happening::Reconcile(bits) => {
                for (at, step) in self.plan().iter().enumerate() {
                    if bits >> (at % 32) & 1 == 1 {
                        self.take(step);
                        self.check();
                    }
                }
            }
            Happening::Bind => {}
        }
    }

    fn edit_grant(&mut self, change: impl FnOnce(&mut Value)) {
        if let Some(grant) = self.observed.grants.first_mut() {
            edit(grant, change);
        }
    }

    fn take(&mut self, Step { id, action, .. }: &Step) {
        let objects = &mut self.observed.objects;
        match (action, id.kind) {
            (Action::Apply(manifest) | Action::Merge(manifest), _) => {
                let home = Id::new(Kind::Namespace, "", &id.key.namespace);
                assert!(
                    id.key.namespace.is_empty() || objects.contains_key(&home),
                    "{id} came before its namespace"
                );
                let mut manifest = manifest.clone();
                for section in ["labels", "annotations"] {
                    let marks = manifest["metadata"][section].as_object_mut().unwrap();
                    marks.retain(|_, value| !value.is_null());
                }
                manifest["metadata"]["namespace"] = json!(id.key.namespace);
                manifest["data"] = json!({"token": "dG9rZW4="});
                let object = trim::object(id.kind, Object::from_value(&manifest).unwrap());
                objects.insert(id.clone(), Arc::new(object));
            }
            (Action::FillQuota, _) => {
                let quota = Arc::make_mut(objects.get_mut(id).unwrap());
                let hard = &quota.to_value()["spec"]["hard"];
                quota.status = Some(Json::from(&json!({"hard": hard, "used": hard})));
            }
            (Action::Delete, kind) if kind != Kind::Namespace => drop(objects.remove(id)),
            (Action::Revoke { .. }, _) => {
                objects.retain(|_, object| object.labels.get(names::label::GRANT).is_none());
                self.observed.grants.clear();
            }
            (Action::Metadata(metadata), Kind::Grant) => self.edit_grant(|grant| {
                for (key, value) in metadata.as_object().unwrap() {
                    grant["metadata"][key] = value.clone();
                }
            }),
            (Action::Status(status), Kind::Grant) => {
                self.edit_grant(|grant| grant["status"] = status.clone());
            }
            (Action::Status(status), Kind::NamespaceClaim) => {
                let claim = self
                    .observed
                    .claims
                    .iter_mut()
                    .find(|claim| claim.name_any() == *id.key.name);
                edit(claim.unwrap(), |claim| claim["status"] = status.clone());
            }
            _ => panic!("{action:?} on {id}"),
        }
    }

    /// What must hold after every single write.
    fn check(&self) {
        let open = self.open();
        assert!(
            open.union(&self.data).count() <= LIMIT,
            "open {open:?}, data {:?}",
            self.data
        );
        assert!(self.observed.namespaces().count() <= CAP + 1);
        for namespace in &open {
            let quota =
                self.observed
                    .objects
                    .get(&Id::new(Kind::ResourceQuota, namespace, "kbind-g"));
            assert!(
                quota.is_some_and(|quota| quota.to_value()["status"]["hard"]
                    [format!("count/{API}")]
                    == "1k"),
                "{namespace} is unfenced"
            );
            assert!(
                self.observed
                    .grants
                    .iter()
                    .any(|grant| !grant.finalizers().is_empty())
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_keeps_the_limits_and_comes_to_rest_with_every_claim_answered(history in happenings()) {
        let mut simulation = Simulation::new();
        for happening in history.iter().chain(&vec![Happening::Reconcile(u32::MAX); 16]) {
            simulation.happen(happening);
        }
        let steps = simulation.plan();
        prop_assert!(steps.is_empty(), "{steps:?}");

        let mut ready = BTreeSet::new();
        for claim in &simulation.observed.claims {
            let status = claim.status.as_ref();
            prop_assert!(status.is_some() || simulation.observed.objects.is_empty());
            ready.extend(status.filter(|status| conditions::is_true(&status.conditions, READY)).and_then(|status| status.namespace.clone()));
        }
        prop_assert_eq!(ready, simulation.open());
        for grant in &simulation.observed.grants {
            prop_assert_eq!(grant.is_ready(), grant.spec.is_approved());
        }
    }
}

/// An object whose applied hash changes is written again, so an upgrade would rewrite every tenant.
#[test]
fn the_applied_hashes_are_those_of_earlier_releases() {
    let mut found = Vec::new();
    for flags in [
        ["--default-isolation=Tenant", "--issuer-scope=Cluster"],
        ["--default-isolation=Shared", "--issuer-scope=Cluster"],
        ["--default-isolation=Shared", "--issuer-scope=Namespace"],
    ] {
        let mut simulation = Simulation::new();
        simulation.settings = Settings::of(&flags);
        let template = "labels: {a: b}\nannotations: {c: d}\nobjects:\n\
                        - {kind: LimitRange, metadata: {name: e, labels: {f: g}}, spec: {limits: []}}";
        simulation.settings.template = NamespaceTemplate::parse(template.as_bytes()).unwrap();
        simulation.happen(&Happening::Bind);
        simulation.edit_grant(|grant| {
            grant["spec"]["relatedResources"] =
                json!([{"resource": "configmaps", "direction": "FromProvider"}]);
        });
        let reconciles = vec![Happening::Reconcile(u32::MAX); 16];
        let claims = [Happening::Claim(0), Happening::Claim(1)];
        for happening in [
            &claims[..],
            &reconciles,
            &[Happening::Release(1)],
            &reconciles,
        ]
        .concat()
        {
            simulation.happen(&happening);
        }
        for (id, object) in &simulation.observed.objects {
            let hash = object.annotations.get(annotation::APPLIED_HASH).unwrap();
            found.push(format!("{hash} {id}"));
        }
    }
    found.sort();
    found.dedup();
    assert_eq!(
        found,
        include_str!("applied-hashes.txt")
            .lines()
            .collect::<Vec<_>>()
    );
}
