//! `catalog.kbind.io`: what a provider offers, and how each offer's schema has changed.

mod collection;
mod export;
mod lifecycle;
mod revision;
mod workspace;

pub use collection::{Collection, CollectionSpec, ExportRef};
pub(crate) use export::any_object;
pub use export::{
    Access, Agent, Approval, BindingDefaults, ContractRef, Credentials, Endpoint, Export,
    ExportSpec, ExportStatus, Icon, Isolation, Limits,
};
pub use lifecycle::{Deprecation, Lifecycle, Retention};
pub use revision::{SchemaChange, SchemaRevision, SchemaRevisionSpec};
pub use workspace::{Build, Scaffold, Source, Workspace};
