//! Checks Templates and evaluates their resource graphs. No client and no I/O.
//!
//! A Template's spec is compiled once into a [`Blueprint`]. For each instance, a [`Run`] then gives
//! the manifests of one resource after another, and is told in turn what became of them.
//! [`rollout`] says which of a Template's revisions an instance runs.

mod blueprint;
mod data_plane;
mod development;
mod document;
mod fields;
mod graph;
mod groups;
mod placement;
mod platform;
pub mod publish;
pub mod rollout;
mod run;
pub mod scaffold;

pub use blueprint::Blueprint;
pub use development::CONTROL_ID;
pub use graph::presence::Presence;
pub use graph::{Resource, Source};
pub use kbind_cel::{self as expression, Fault};
pub use kbind_schema::{FieldError, manifest, structural, values};
pub use placement::as_stored;
pub use platform::Settings;
pub use run::{Run, Step};
