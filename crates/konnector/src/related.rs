//! Related Secrets and ConfigMaps: those that a binding's rules copy along with its objects.
//!
//! Each binding becomes [`BindingRules`] in the [`bindings`] table. [`watches`] follow metadata on
//! both sides, and queue each name that a [`rule`] selects or that is a copy of ours. For each such
//! name the [`worker`] runs a [`reconcile`], which reads both sides live, so no content is ever
//! cached. It then goes round [`observe`], the pure [`plan`] and [`execute`], and what is not
//! delivered goes into the [`report`].
//!
//! Where a provider opens Secrets [`by_name`], a claim's list takes the place of the watch there.
//! What is read there may have its [`hosts`] rewritten. [`plan::delete`] says when a copy is deleted.

mod binding_rules;
mod bindings;
mod by_name;
mod configure;
mod execute;
mod hosts;
mod key;
mod need;
mod observe;
mod ownership;
mod plan;
mod reconcile;
mod report;
mod restore;
mod rule;
mod state;
mod sweep;
mod watches;
mod worker;

pub use self::binding_rules::BindingFacts;
pub use self::state::Related;
