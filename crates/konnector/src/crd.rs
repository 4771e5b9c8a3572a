//! The only writer of this cluster's CRDs.
//!
//! [`exports`] says what each provider offers. The [`reconciler`] has each wanted CRD [`pull`]ed,
//! and [`local`] reads what is installed, which gives each syncer its [`Shape`].

mod exports;
mod local;
mod names;
mod openapi;
mod pull;
mod reconciler;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub use exports::{Exports, Offers};
use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, HeldSchema, PullPolicy};
use kbind_api::names::annotation;
use kbind_client::Object;
use kbind_controller::Problem;
pub use local::Shape;
pub use names::invalid_api;
use reconciler::{CrdReconciler, Findings};

use crate::manager::Context;
use crate::provider::ConnectionState;
use crate::routing::{self, lists};

#[derive(Default)]
pub struct Schemas {
    /// By API.
    findings: BTreeMap<String, Rc<RefCell<Findings>>>,
    /// By API: what this reconcile has made of it.
    apis: BTreeMap<String, Api>,
}

#[derive(Default)]
pub struct Api {
    pub shape: Option<Rc<Shape>>,
    pub hash: Option<String>,
    /// The CRD is one of those that kbind's secretgen comes with.
    pub is_secretgen: bool,
    /// The Connection that the CRD follows.
    pub follows: Option<String>,
    pub held: Option<HeldSchema>,
    /// Why the CRD is not installed, or not up to date.
    pub problem: Option<Problem>,
}

/// Whether kbind installed this CRD.
pub fn is_ours(crd: &Object) -> bool {
    crd.annotations.get(annotation::SCHEMA_HASH).is_some()
}

impl Schemas {
    pub fn update(
        &mut self,
        context: &Rc<Context>,
        bindings: &[Arc<Binding>],
        connections: &BTreeMap<String, ConnectionState>,
    ) {
        let in_shard = |name: &str| connections.get(name).is_none_or(|state| state.in_shard);
        let crds = context.caches.crds.all();
        let mut names = BTreeSet::<&str>::new();
        for binding in bindings
            .iter()
            .filter(|binding| in_shard(&binding.spec.connection_ref.name))
        {
            names.extend(routing::apis(binding));
        }
        for state in connections
            .values()
            .filter(|state| state.object.spec.schema.pull_policy == PullPolicy::All)
        {
            names.extend(
                state
                    .offers
                    .iter()
                    .flat_map(|offers| offers.keys())
                    .map(String::as_str),
            );
        }
        let own = crds.iter().filter(|crd| {
            is_ours(crd)
                && in_shard(
                    crd.annotations
                        .get(annotation::CONNECTION)
                        .unwrap_or_default(),
                )
        });
        names.extend(own.map(|crd| &*crd.key.name));
        names.retain(|name| invalid_api(name).is_none());

        self.findings
            .retain(|name, _| names.contains(name.as_str()));
        self.apis.clear();
        for name in names {
            let reconciler = CrdReconciler {
                context,
                api: name,
                crd: context.caches.crd(name),
                bindings: bindings
                    .iter()
                    .map(|binding| &**binding)
                    .filter(|binding| lists(binding, name))
                    .collect(),
                connections,
                findings: self.findings.entry(name.to_owned()).or_default(),
            };
            self.apis.insert(name.to_owned(), reconciler.reconcile());
        }
    }

    pub fn get(&self, api: &str) -> Option<&Api> {
        self.apis.get(api)
    }

    /// The APIs that this cluster serves.
    pub fn shapes(&self) -> impl Iterator<Item = &Rc<Shape>> {
        self.apis.values().filter_map(|api| api.shape.as_ref())
    }

    pub fn hash(&self, api: &str) -> Option<String> {
        self.get(api)?.hash.clone()
    }

    /// Why a CRD that follows this Connection is not as the provider has it.
    pub fn problem_of(&self, connection: &str) -> Option<Problem> {
        let own = self
            .apis
            .iter()
            .filter(|(_, api)| api.follows.as_deref() == Some(connection));
        own.filter_map(|(name, api)| api.problem.clone().or_else(|| api.held_problem(name)))
            .min_by_key(|problem| !problem.is_transient)
    }
}

impl Api {
    pub fn held_problem(&self, name: &str) -> Option<Problem> {
        let HeldSchema { hash, changes } = self.held.as_ref()?;
        let more = if changes.len() > 3 { "; and more" } else { "" };
        let changes = changes[..changes.len().min(3)].join("; ");
        let message = format!(
            "the provider's schema of {name} has breaking changes ({changes}{more}); review them with `kbind upgrade`, or add {hash} to a binding's acceptedSchemas"
        );
        Some(Problem::new(Reason::SchemaHeld, message))
    }
}
