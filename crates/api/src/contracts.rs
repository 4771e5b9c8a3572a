//! The kinds that `kbind-contracts` serves.
//!
//! Their names and fields are those of Pacto's operator, so that its manifests apply unchanged. A
//! Pacto names a contract and the workload that should keep it. A PactoRevision records one version
//! of that contract.

/// A part of a status. Nothing in it is required, and what is absent or empty is not written.
macro_rules! reported {
    (
        $(#[$outer:meta])*
        pub struct $name:ident { $($(#[$inner:meta])* pub $field:ident: $type:ty,)* }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$outer])*
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$inner])* #[serde(skip_serializing_if = "crate::contracts::is_blank")] pub $field: $type,)*
        }
    };
}

mod declared;
mod pacto;
mod revision;
mod status;

use serde_json::Value;

pub use self::{declared::*, pacto::*, revision::*, status::*};

/// The condition that says whether the contract could be loaded, and is valid.
pub const CONTRACT_VALID: &str = "ContractValid";

pub mod label {
    /// On a PactoRevision: the name of its Pacto.
    pub const PACTO: &str = "pacto.trianalab.io/pacto";
    /// On a PactoRevision: the contract's version.
    pub const VERSION: &str = "pacto.trianalab.io/version";
}

/// `false` and 0 are not blank, since a reader must be able to tell them from silence.
trait Blank {
    fn is_blank(&self) -> bool {
        false
    }
}

fn is_blank(value: &impl Blank) -> bool {
    value.is_blank()
}

impl Blank for bool {}
impl Blank for i32 {}

impl Blank for String {
    fn is_blank(&self) -> bool {
        self.is_empty()
    }
}

impl<T> Blank for Option<T> {
    fn is_blank(&self) -> bool {
        self.is_none()
    }
}

impl<T> Blank for Vec<T> {
    fn is_blank(&self) -> bool {
        self.is_empty()
    }
}

impl<T> Blank for std::collections::BTreeMap<String, T> {
    fn is_blank(&self) -> bool {
        self.is_empty()
    }
}

/// A string as it is, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
