//! Bound objects. A [`ApiSyncer`] for each API caches both sides and queues every key that changes.
//! For each key the [`worker`] observes, asks the pure [`plan`] for one step, has it carried out
//! ([`execute`]), and starts over until the plan is to rest. [`counts`] counts for the reports.

mod announce;
mod counts;
mod execute;
mod orphan;
mod plan;
mod record;
mod references;
mod state;
mod status;
pub mod stranded;
mod syncer;
mod worker;

pub use counts::{Holdings, LISTED_PROBLEMS, SyncCounts};
pub use syncer::{ApiSyncer, ApiSyncers};
