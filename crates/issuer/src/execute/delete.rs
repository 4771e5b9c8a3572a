//! The deletion that both a step and a revocation make.

use kbind_client::{Failure, Item, Target};
use kbind_controller::Writer;
use serde::de::DeserializeOwned;

use crate::step::Effect;

/// Deletes the object with the UID of `target`, however it has changed since it was read.
pub async fn delete_any_version<K>(writer: &Writer<K>, target: &Target) -> Result<Effect, Failure>
where
    K: Item + Clone + DeserializeOwned,
{
    let left = writer.api.delete(target.clone().any_version()).await?;
    // The cache needs the version, to tell this object from a later one of its name.
    writer.cache.observe_delete(target, left);
    Ok(Effect::Changed)
}
