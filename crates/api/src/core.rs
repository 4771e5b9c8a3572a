//! `core.kbind.io`: the kinds that a consumer applies.

mod binding;
mod connection;
mod origin;
mod related;
mod services;

pub use binding::{
    ApiRef, Binding, BindingSpec, BindingStatus, BoundApi, ClusterBinding, ClusterBindingSpec,
    ConflictPolicy, ConnectionRef, DeletedObject, DeletionPolicy, HeldSchema, ObjectProblem,
    Recovery,
};
pub use connection::{
    Connection, ConnectionSpec, ConnectionStatus, ExportedApi, GatewayRef, NamespaceMapping,
    PullPolicy, SchemaPolicy, SchemaSource, SecretKeyRef, UpdatePolicy,
};
pub use origin::{Origin, Place};
pub use related::{Direction, Reference, RelatedKind, RelatedResource, RelatedSelector};
pub use services::{BoundService, LogRule, MAX_SERVICES, ServiceRule};

/// For `skip_serializing_if`: keeps our optional fields out of what Go kbind may have to read.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
