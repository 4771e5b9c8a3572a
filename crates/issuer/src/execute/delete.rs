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
    delete(writer, target, target.clone().any_version()).await
}

/// Deletes the object that was `seen`, if it is as `expected`. The cache needs the version that was
/// seen, to tell this object from a later one of its name.
pub async fn delete<K>(
    writer: &Writer<K>,
    seen: &Target,
    expected: Target,
) -> Result<Effect, Failure>
where
    K: Item + Clone + DeserializeOwned,
{
    let outcome = writer.api.delete_existing(expected).await;
    let (effect, left) = match writer.api.or_absent(&seen.key, outcome)? {
        Some(left) => (Effect::Changed, left),
        None => (Effect::Missed, None),
    };
    writer.cache.observe_delete(seen, left);
    Ok(effect)
}
