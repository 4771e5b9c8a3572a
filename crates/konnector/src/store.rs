//! What the konnector adds to the libraries' objects, calls and caches.
//!
//! [`resources`] makes each `Api` that it writes through. [`caches`] starts the watches, which
//! keep each [`object`] in a compact form.

mod caches;
mod object;
pub mod resources;
mod salvage;
mod unconfirmed;

pub use caches::{CacheExt, cache_of, object_cache};
#[cfg(test)]
pub use object::object_of;
pub use object::{LAST_APPLIED, ObjectExt, compact};
pub use resources::{IN_FLIGHT, may_land_until};
pub use salvage::Salvage;
pub use unconfirmed::Unconfirmed;
