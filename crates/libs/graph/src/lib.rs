//! Checks Templates and evaluates their resource graphs. No client and no I/O.
//!
//! A Template's spec is compiled once into a [`Blueprint`]. For each instance, a [`Run`] then gives
//! the manifests of one resource after another, and is told in turn what became of them.

mod blueprint;
mod document;
mod graph;
mod groups;
mod placement;
mod platform;
pub mod publish;
mod run;

pub use blueprint::Blueprint;
pub use graph::presence::Presence;
pub use graph::{Resource, Source};
pub use kbind_cel::{self as expression, Fault};
pub use kbind_schema::{FieldError, structural, values};
pub use placement::as_stored;
pub use platform::Settings;
pub use run::{Run, Step};
