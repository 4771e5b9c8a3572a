//! Whether a generator has had a value before, and whether its Secret still holds it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::conditions::Reason;
use kbind_api::secretgen::{GENERATED_KEYS, ORIGIN, RECONCILE_SUCCEEDED, Status};
use kbind_client::Object;
use kube::ResourceExt;

use super::layout::Layout;
use crate::error::Error;
use crate::owner::Owner;
use crate::reconcile::Reconcile;
use crate::secret::Content;

/// How long a restored generator waits for its Secret, which a backup tool may bring after it.
const RESTORE_GRACE: Duration = Duration::from_secs(30);

/// What a generator's Secret holds.
pub enum Holding {
    /// Its value, under these keys.
    Value(Vec<String>),
    /// No value, and there has never been one.
    Nothing,
    /// No value any more. The word says what happened to the Secret.
    Lost(&'static str),
}

impl Reconcile<'_> {
    pub(super) fn holding<const N: usize>(
        &self,
        owner: &Object,
        secret: Option<&Secret>,
        layout: &Layout<N>,
    ) -> Result<Holding, Error> {
        let Some(secret) = secret else {
            return self.without_secret(owner);
        };
        let value = |key: &String| secret.data.as_ref()?.get(key);
        let mut keys: Vec<_> = match secret.annotations().get(GENERATED_KEYS) {
            Some(record) => record.split(',').map(str::to_owned).collect(),
            None => layout
                .keys
                .iter()
                .filter(|key| value(key).is_some())
                .cloned()
                .collect(),
        };
        // The Secret records none, and was made in another shape.
        if keys.is_empty() {
            keys.extend(
                secret
                    .data
                    .iter()
                    .flatten()
                    .filter(|(_, bytes)| !bytes.0.is_empty())
                    .map(|(key, _)| key.clone()),
            );
        }
        // The value has been moved to the keys that the template now has.
        let is_set = |key: &String| value(key).is_some_and(|bytes| !bytes.0.is_empty());
        if !keys.iter().all(is_set) && layout.keys.iter().all(is_set) {
            keys.clone_from(&layout.keys);
        }
        let is_blank = |key: &&String| value(key).is_none_or(|bytes| bytes.0.is_empty());
        let blank: Vec<_> = keys.iter().filter(is_blank).collect();
        if blank.len() == keys.len() {
            return Ok(Holding::Lost("emptied"));
        }
        // A new value would destroy what is left of the old one.
        if let Some(key) = blank.first() {
            return Err(Error::Missing(format!(
                "its Secret has lost the key {key}: restore that, or delete the Secret to get a new value"
            )));
        }
        Ok(Holding::Value(keys))
    }

    fn without_secret(&self, owner: &Object) -> Result<Holding, Error> {
        let status: Status = owner.parse_status().unwrap_or_default();
        let mut conditions = status.conditions.iter();
        match owner.origin() {
            Some(origin) if origin.uid != &*owner.uid => {
                let age = owner.created.map(|created| {
                    Duration::try_from(Timestamp::now().duration_since(created)).unwrap_or_default()
                });
                let Some(left) = age.and_then(|age| RESTORE_GRACE.checked_sub(age)) else {
                    return Ok(Holding::Lost("not restored with it"));
                };
                self.requeue_after(left);
                Err(Error::Waiting(format!(
                    "it was restored, and waits {} s for its Secret before it makes a new value",
                    RESTORE_GRACE.as_secs()
                )))
            }
            Some(_) => Ok(Holding::Lost("deleted")),
            None if conditions.any(|state| state.type_ == RECONCILE_SUCCEEDED) => {
                Ok(Holding::Lost("deleted"))
            }
            None => Ok(Holding::Nothing),
        }
    }

    /// Writes the Secret with `new` in it, or else with the value that it has.
    pub(super) async fn write_value<const N: usize>(
        &self,
        owner: &Object,
        (existing, holding): (Option<Secret>, Holding),
        layout: &Layout<N>,
        new: Option<Content>,
    ) -> Result<Secret, Error> {
        let old = existing.as_ref().map(Content::of).unwrap_or_default();
        let (mut content, keys) = match (new, &holding) {
            (None, Holding::Value(keys)) => (old, keys),
            (Some(mut new), Holding::Lost(_)) => {
                // What others have put there stays.
                let others = old
                    .data
                    .into_iter()
                    .filter(|(_, bytes)| !bytes.0.is_empty());
                new.data = others.chain(new.data).collect();
                (new, &layout.keys)
            }
            (new, _) => (new.unwrap_or(old), &layout.keys),
        };
        content.marks = owner.marks(layout.marks.clone());
        content.generated_keys = Some(keys.join(","));
        let secret = self.write(owner, existing, content).await?;
        if let Holding::Lost(fate) = holding {
            let message = format!(
                "its Secret was {fate}, so it has a new value: give that to whatever knew the old one"
            );
            self.warn(&owner.uid, Reason::Regenerated, &message).await;
        }
        let at = &self.request.key;
        let origin = format!("{}/{}/{}", at.namespace, at.name, owner.uid);
        if owner.annotations.get(ORIGIN) != Some(&origin) {
            self.annotate(owner, ORIGIN, &origin).await?;
        }
        Ok(secret)
    }
}
