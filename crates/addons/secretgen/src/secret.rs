//! Reading Secrets, and writing the one that an object owns.
//!
//! A new Secret is created, never applied, and every other write names the version that was read.
//! So nothing that someone else wrote in between is overwritten.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kbind_api::conditions::Reason;
use kbind_api::names::digest;
use kbind_api::secretgen::{GENERATED_KEYS, Marks, OWNER, Strings, TEMPLATED_METADATA};
use kbind_client::{Api, Class, Failure, Key, Object};
use kube::ResourceExt;
use serde::de::IgnoredAny;

use crate::caches::Input;
use crate::error::Error;
use crate::kind::Kind;
use crate::owner::Owner;
use crate::reconcile::Reconcile;

pub const OPAQUE: &str = "Opaque";
/// The most that an API server stores in one Secret.
pub const MAX_SIZE: usize = 1 << 20;

pub type Data = BTreeMap<String, ByteString>;

/// What a Secret should hold.
#[derive(Default)]
pub struct Content {
    pub type_: String,
    pub data: Data,
    pub marks: Marks,
    /// For a generator: the value of [`GENERATED_KEYS`].
    pub generated_keys: Option<String>,
}

impl Content {
    /// The type and data of `secret`.
    pub fn of(secret: &Secret) -> Self {
        Self {
            type_: secret.type_.clone().unwrap_or_default(),
            data: secret.data.clone().unwrap_or_default(),
            ..Self::default()
        }
    }

    /// The same for two writes of which the second only undoes what someone else did.
    fn intent(&self) -> String {
        let given = self
            .generated_keys
            .is_none()
            .then_some((&self.type_, &self.data));
        digest(
            serde_json::to_vec(&(given, &self.marks)).unwrap_or_default(),
            32,
        )
    }

    /// `secret` with this content. Labels and annotations that others set stay.
    fn onto(self, mut secret: Secret) -> Secret {
        secret.type_ = Some(self.type_);
        secret.data = Some(self.data).filter(|data| !data.is_empty());
        let (mut labels, mut annotations) = (secret.labels().clone(), secret.annotations().clone());
        let record = annotations.remove(TEMPLATED_METADATA).unwrap_or_default();
        let [old_labels, old_annotations]: [Vec<String>; 2] =
            serde_json::from_str(&record).unwrap_or_default();
        labels.retain(|key, _| !old_labels.contains(key));
        annotations.retain(|key, _| !old_annotations.contains(key));
        if self.marks != Marks::default() {
            let keys = |map: &Strings| map.keys().cloned().collect::<Vec<_>>();
            let record =
                serde_json::json!([keys(&self.marks.labels), keys(&self.marks.annotations)]);
            labels.extend(self.marks.labels);
            annotations.extend(self.marks.annotations);
            annotations.insert(TEMPLATED_METADATA.to_owned(), record.to_string());
        }
        annotations.extend(
            self.generated_keys
                .map(|keys| (GENERATED_KEYS.to_owned(), keys)),
        );
        secret.metadata.labels = Some(labels).filter(|map| !map.is_empty());
        secret.metadata.annotations = Some(annotations).filter(|map| !map.is_empty());
        secret
    }
}

impl Reconcile<'_> {
    /// The Secret as it is now. Its next change brings another reconcile.
    pub async fn secret(&self, at: &Key) -> Result<Option<Secret>, Error> {
        self.depend_on(Input::Secret(at.clone()));
        self.read("a Secret", &self.secrets(), at).await
    }

    /// The Secret of the object's own name, if it exists. One that it does not own is an error.
    pub async fn own_secret(&self, owner: &Object) -> Result<Option<Secret>, Error> {
        let Some(secret) = self.secret(&self.request.key).await? else {
            return Ok(None);
        };
        let ours = self.reference(owner);
        let earlier = owner.origin().map(|origin| origin.namespace);
        let mut places = [&*self.request.key.namespace].into_iter().chain(earlier);
        // A restore drops owner references, and may move both to another namespace.
        let was_restored = secret.owner_references().is_empty()
            && places.any(|place| secret.annotations().get(OWNER) == Some(&self.mark(place)));
        let namesake = secret.owner_references().iter().filter(|other| {
            (&other.api_version, &other.kind, &other.name)
                == (&ours.api_version, &ours.kind, &ours.name)
        });
        match namesake.map(|other| other.uid == ours.uid).max() {
            Some(true) => Ok(Some(secret)),
            Some(false) => Err(Error::Waiting(
                "the Secret of an earlier object of this name is still to be deleted".to_owned(),
            )),
            None if was_restored => Ok(Some(secret)),
            None => Err(Error::Foreign),
        }
    }

    fn mark(&self, namespace: &str) -> String {
        format!(
            "{}/{namespace}/{}",
            self.api.resource().kind,
            self.request.key.name
        )
    }

    fn reference(&self, owner: &Object) -> OwnerReference {
        OwnerReference {
            api_version: self.api.resource().api_version.clone(),
            kind: self.api.resource().kind.clone(),
            name: self.request.key.name.to_string(),
            uid: owner.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    /// Gives the owner's Secret this content. `existing` comes from [`own_secret`](Self::own_secret).
    pub async fn write(
        &self,
        owner: &Object,
        existing: Option<Secret>,
        content: Content,
    ) -> Result<Secret, Error> {
        let intent = content.intent();
        let kept = existing
            .as_ref()
            .filter(|old| old.type_.as_ref() == Some(&content.type_));
        let mut new = content.onto(kept.cloned().unwrap_or_default());
        new.metadata.name = Some(self.request.key.name.to_string());
        new.annotations_mut()
            .insert(OWNER.to_owned(), self.mark(&self.request.key.namespace));
        if new.owner_references().is_empty() {
            new.metadata.owner_references = Some(vec![self.reference(owner)]);
        }
        if kept == Some(&new) {
            return Ok(new);
        }
        let write = async {
            match kept {
                Some(_) => self.replace(&new).await,
                None => self.create(&new, existing.as_ref()).await,
            }
        };
        self.paced(&owner.uid, intent, write).await
    }

    /// Makes a write for the object with this UID, unless it is a repair that has to wait.
    pub async fn paced(
        &self,
        uid: &str,
        intent: String,
        write: impl Future<Output = Result<Secret, Error>>,
    ) -> Result<Secret, Error> {
        let intent = intent + uid;
        if self.caches.repairs.delay(self.request, &intent).is_some() {
            return Err(Error::Contested);
        }
        let secret = write.await?;
        if self.caches.repairs.wrote(self.request, &intent) {
            self.warn(uid, Reason::Contested, &Error::Contested.to_string())
                .await;
        }
        Ok(secret)
    }

    async fn create(&self, new: &Secret, old: Option<&Secret>) -> Result<Secret, Error> {
        // A type cannot be changed in place. The old Secret goes only if the new one would be taken.
        if let Some(old) = old {
            match self
                .secrets()
                .create_dry_run(&self.request.key.namespace, new)
                .await
            {
                // The name is checked last.
                Err(failure) if !failure.is_conflict() => {
                    return Err(self.refusal(failure));
                }
                _ => self.delete(old).await?,
            }
        }
        let created = self
            .secrets()
            .create(&self.request.key.namespace, new)
            .await;
        created.map_err(|failure| self.refusal(failure))
    }

    /// Writes an edited copy of the Secret that was read.
    pub async fn replace(&self, new: &Secret) -> Result<Secret, Error> {
        let written = self.secrets().replace(&self.request.key, new).await;
        written.map_err(|failure| self.refusal(failure))
    }

    /// The API server quotes what it finds invalid, and a template may have taken that from a Secret.
    fn refusal(&self, failure: Failure) -> Error {
        if self.request.kind != Kind::Template || failure.class() != Class::Invalid {
            return Error::call("write the Secret")(failure);
        }
        let details = failure.status().and_then(|status| status.details.as_ref());
        let causes = details.into_iter().flat_map(|details| &details.causes);
        let causes: Vec<_> = causes
            .map(|cause| match cause.reason.as_str() {
                "FieldValueInvalid" if !cause.field.is_empty() => {
                    format!("{}: Invalid value", cause.field)
                }
                _ => format!("{}: {}", cause.field, cause.message),
            })
            .collect();
        Error::Redacted {
            reason: Reason::Refused.as_str(),
            message: format!("cannot write the Secret: {}", causes.join(", ")),
        }
    }

    pub async fn delete(&self, secret: &Secret) -> Result<(), Error> {
        let deleted = self.secrets().delete::<IgnoredAny>(secret).await;
        deleted.map_err(Error::call("delete the Secret"))?;
        // To make it again is then no repair.
        self.caches.repairs.forget(self.request);
        Ok(())
    }

    fn secrets(&self) -> Api {
        Kind::PullSecret.api(self.client)
    }
}
