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
use kbind_api::names::manager::SECRETGEN;
use kbind_api::secretgen::{GENERATED_KEYS, Marks, OWNER, Strings, TEMPLATED_METADATA};
use kbind_client::Failure;
use kbind_controller::Repairs;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};

use crate::cache::{Topic, Written};
use crate::job::{Job, Kind, Name};
use crate::object::Object;
use crate::pass::Pass;
use crate::problem::Problem;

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

impl Pass<'_> {
    /// The Secret as it is now. Its next change wakes this job.
    pub async fn secret(&self, at: &Name) -> Result<Option<Secret>, Problem> {
        self.cache.depend(self.job, Topic::Secret(at.clone()));
        let (kind, at) = (Kind::PullSecret, at.clone());
        self.read("a Secret", &Job { kind, at }.path()).await
    }

    /// The Secret of the object's own name, if it exists. One that it does not own is a problem.
    pub async fn own_secret(&self, owner: &Object) -> Result<Option<Secret>, Problem> {
        let Some(secret) = self.secret(&self.job.at).await? else {
            return Ok(None);
        };
        let ours = self.reference(owner);
        let earlier = owner.origin(&self.job.at).map(|origin| origin.namespace);
        let mut places = [self.job.at.namespace.as_str()].into_iter().chain(earlier);
        // A restore drops owner references, and may move both to another namespace.
        let was_restored = secret.owner_references().is_empty()
            && places.any(|place| secret.annotations().get(OWNER) == Some(&self.mark(place)));
        let namesake = secret.owner_references().iter().filter(|other| {
            (&other.api_version, &other.kind, &other.name)
                == (&ours.api_version, &ours.kind, &ours.name)
        });
        match namesake.map(|other| other.uid == ours.uid).max() {
            Some(true) => Ok(Some(secret)),
            Some(false) => Err(Problem::Waiting(
                "the Secret of an earlier object of this name is still to be deleted".to_owned(),
            )),
            None if was_restored => Ok(Some(secret)),
            None => Err(Problem::Foreign),
        }
    }

    fn mark(&self, namespace: &str) -> String {
        format!("{}/{namespace}/{}", self.job.kind.name(), self.job.at.name)
    }

    fn reference(&self, owner: &Object) -> OwnerReference {
        OwnerReference {
            api_version: self.job.kind.api_version().to_owned(),
            kind: self.job.kind.name().to_owned(),
            name: self.job.at.name.clone(),
            uid: owner.metadata.uid.clone(),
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
    ) -> Result<Secret, Problem> {
        let intent = content.intent();
        let kept = existing
            .as_ref()
            .filter(|old| old.type_.as_ref() == Some(&content.type_));
        let mut new = content.onto(kept.cloned().unwrap_or_default());
        new.metadata.name = Some(self.job.at.name.clone());
        new.annotations_mut()
            .insert(OWNER.to_owned(), self.mark(&self.job.at.namespace));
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
        self.paced(&owner.metadata.uid, intent, write).await
    }

    /// Makes a write for the object with this UID, unless it is a repair that has to wait.
    pub async fn paced(
        &self,
        uid: &str,
        intent: String,
        write: impl Future<Output = Result<Secret, Problem>>,
    ) -> Result<Secret, Problem> {
        let intent = intent + uid;
        let earlier = self.cache.written.borrow().get(self.job).cloned();
        let earlier = earlier.filter(|earlier| earlier.intent == intent);
        let mut repairs = earlier.map(|earlier| earlier.repairs);
        if repairs.is_some_and(|repairs| repairs.must_wait()) {
            return Err(Problem::Contested);
        }
        let secret = write.await?;
        let is_fight = repairs.as_mut().is_some_and(Repairs::made);
        let repairs = repairs.unwrap_or_default();
        self.cache
            .written
            .borrow_mut()
            .insert(self.job.clone(), Written { intent, repairs });
        if is_fight {
            self.warn(uid, Reason::Contested, &Problem::Contested.to_string())
                .await;
        }
        Ok(secret)
    }

    async fn create(&self, new: &Secret, old: Option<&Secret>) -> Result<Secret, Problem> {
        // A type cannot be changed in place. The old Secret goes only if the new one would be taken.
        if let Some(old) = old {
            let trial = PostParams {
                dry_run: true,
                ..params()
            };
            match self.api().create(&trial, new).await.map_err(Failure::from) {
                // The name is checked last.
                Err(failure) if !failure.is_conflict() => {
                    return Err(self.refusal(failure));
                }
                _ => self.delete(old).await?,
            }
        }
        let created = self.api().create(&params(), new).await;
        created.map_err(|error| self.refusal(error.into()))
    }

    /// Writes an edited copy of the Secret that was read.
    pub async fn replace(&self, new: &Secret) -> Result<Secret, Problem> {
        let written = self.api().replace(&self.job.at.name, &params(), new).await;
        written.map_err(|error| self.refusal(error.into()))
    }

    /// The API server quotes what it finds invalid, and a template may have taken that from a Secret.
    fn refusal(&self, failure: Failure) -> Problem {
        if self.job.kind != Kind::Template || failure.code() != Some(422) {
            return Problem::call("write the Secret")(failure);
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
        Problem::Redacted {
            reason: Reason::Refused.as_str(),
            message: format!("cannot write the Secret: {}", causes.join(", ")),
        }
    }

    pub async fn delete(&self, secret: &Secret) -> Result<(), Problem> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: secret.uid(),
            resource_version: secret.resource_version(),
        });
        let name = &self.job.at.name;
        match self
            .api()
            .delete(name, &params)
            .await
            .map_err(Failure::from)
        {
            Err(failure) if !failure.is_absent("secrets", name) => {
                Err(Problem::call("delete the Secret")(failure))
            }
            _ => {
                // To make it again is then no repair.
                self.cache.written.borrow_mut().remove(self.job);
                Ok(())
            }
        }
    }

    fn api(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.job.at.namespace)
    }
}

fn params() -> PostParams {
    PostParams {
        dry_run: false,
        field_manager: Some(SECRETGEN.to_owned()),
    }
}
