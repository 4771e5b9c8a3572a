//! The kinds, wire names and gateway JSON of kbind. No client and no I/O.
//!
//! The doc comment of a field is its `kubectl explain` text and its entry in the API reference.

pub mod api_name;
pub mod carried;
pub mod catalog;
pub mod conditions;
pub mod contracts;
pub mod core;
pub mod crds;
pub mod duration;
pub mod gateway;
pub mod iam;
pub mod logouts;
pub mod names;
pub mod packages;
pub mod secretgen;
pub mod templates;
pub mod tunnel;
pub mod view;
