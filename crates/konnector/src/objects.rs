//! Bound objects, and their copies at the providers.
//!
//! An [`ApiSyncer`] for each API caches both sides, and queues every object that changes. For each
//! the [`worker`] observes, asks the pure [`plan`] for one step, has it carried out ([`execute`]),
//! and starts over until the plan is to rest. [`counts`] sums up the outcomes for each binding.

mod announce;
mod counts;
mod execute;
mod ownership;
mod plan;
mod provider;
mod record;
mod references;
mod state;
mod status;
pub mod stranded;
mod syncer;
mod syncers;
mod worker;

pub use self::counts::{Holdings, LISTED_PROBLEMS, SyncCounts};
pub use self::syncer::{ApiSyncer, ProviderRoutes};
pub use self::syncers::ApiSyncers;
