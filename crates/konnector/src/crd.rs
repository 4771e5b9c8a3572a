//! This cluster's CRDs for the bound APIs.
//!
//! For each API the pure [`Planner`] gives a [`CrdState`]: how the CRD stands, and whether it has to
//! be read, pulled or removed. [`local`] reads an installed CRD, which gives a syncer its [`Shape`].
//! [`pull`] installs or updates one from its provider. Their results are kept as [`Findings`], which
//! are the input of the next plan.

mod local;
mod plan;
mod pull;

use std::rc::Rc;
use std::sync::Arc;

use kbind_api::conditions::Reason;
use kbind_api::core::HeldSchema;
use kbind_api::names::annotation;
use kbind_client::Object;
use kbind_controller::Problem;
pub use local::{Local, Room, Shape};
pub use plan::Planner;
use pull::{Pull, Pulled};

/// What the reads and writes of one API's CRD have found.
#[derive(Default)]
pub struct Findings {
    pub local: Option<Local>,
    pub read_problem: Option<Problem>,
    /// The last pull that went through.
    pub pulled: Option<Pulled>,
    pub pull_problem: Option<Problem>,
    /// This process has seen a binding or a Connection that wants the CRD.
    was_wanted: bool,
}

#[derive(Default)]
pub struct CrdState {
    /// `None` unless this cluster serves the API.
    pub shape: Option<Rc<Shape>>,
    pub hash: Option<String>,
    /// The CRD is one of those that kbind's secretgen comes with.
    pub is_secretgen: bool,
    /// The Connection that the CRD follows.
    pub follows: Option<Arc<str>>,
    pub held: Option<HeldSchema>,
    /// Why the CRD is not installed, or not up to date.
    pub problem: Option<Problem>,
    /// The metadata of a CRD that has changed since it was last read.
    pub read: Option<Arc<Object>>,
    pub write: Option<Write>,
    /// The plan may change with time, or when the API's last object goes.
    pub is_waiting: bool,
}

#[derive(Clone, PartialEq)]
pub enum Write {
    Pull(Pull),
    /// Remove the CRD that has this metadata.
    Remove(Arc<Object>),
}

/// Whether kbind installed this CRD.
pub fn is_ours(crd: &Object) -> bool {
    crd.annotations.get(annotation::SCHEMA_HASH).is_some()
}

impl CrdState {
    /// Whether the two mean the same to bindings and Connections, whatever work is left.
    pub fn reports_alike(&self, other: &Self) -> bool {
        fn facts(it: &CrdState) -> impl PartialEq {
            (
                &it.shape,
                &it.hash,
                it.is_secretgen,
                &it.follows,
                &it.held,
                &it.problem,
            )
        }
        facts(self) == facts(other)
    }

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
