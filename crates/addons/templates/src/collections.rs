//! The categories of our Exports become Collections, one for each category.

use kbind_controller::apply::ApplyError;
use kbind_controller::{ALL_NAMESPACES, Outcome, Requeue, Retry};
use kbind_graph::publish;

use crate::caches::Caches;
use crate::row::Row;

pub async fn reconcile(caches: &Caches) -> Outcome {
    let mut outcome = Ok(Requeue::OnChange);
    // An Export that cannot be read may be the last one of its category.
    if caches.exports.unreadable_in("").is_some() {
        return outcome;
    }
    let exports = caches.exports.all();
    let exports: Vec<_> = exports.iter().map(|export| export.json()).collect();
    let wanted = publish::collections(&exports);
    let is_ours = |live: &Row| live.template.is_some();
    caches
        .collections
        .prune(ALL_NAMESPACES, is_ours, &wanted)
        .await?;
    for collection in wanted {
        let name = collection["metadata"]["name"].clone();
        outcome = Err(
            match caches.collections.apply(collection, is_ours, true).await {
                Ok(_) | Err(ApplyError::Terminating | ApplyError::Unreadable) => continue,
                Err(ApplyError::Contested(_)) => {
                    Retry::new(format!("something keeps changing the Collection {name}"))
                }
                Err(ApplyError::Taken(_)) => {
                    Retry::new(format!("the Collection {name} is not ours"))
                }
                Err(ApplyError::Failed(failure)) => failure.into(),
            },
        );
    }
    outcome
}
