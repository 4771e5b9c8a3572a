//! Images and imgpkg bundles.

use bytes::Bytes;
use kbind_api::packages::{LocalRef, Selection};
use kbind_oci::{Login, Logins, Reference};
use kbind_text::yaml;

use super::highest_tag;
use crate::{Error, Files, IMAGES_LOCK, Inputs, Renderer, Result, fail};

const BUNDLE_LABEL: &str = "dev.carvel.imgpkg.bundle";

pub struct Image {
    /// It has a digest once it is pinned.
    pub reference: Reference,
    pub login: Login,
    is_bundle: bool,
}

impl Image {
    pub fn new(
        name: &str,
        secret: Option<&LocalRef>,
        inputs: &Inputs,
        logins: &mut Logins,
    ) -> Result<Self> {
        let reference = name.parse()?;
        inputs.add_logins(logins, secret, &reference)?;
        Ok(Self {
            login: logins.of(&reference),
            reference,
            is_bundle: false,
        })
    }

    pub fn bundle(self) -> Self {
        Self {
            is_bundle: true,
            ..self
        }
    }

    pub async fn pin(mut self, renderer: &Renderer, selection: Option<&Selection>) -> Result<Self> {
        let mut registry = renderer.registry(&self.reference, self.login.clone());
        let tag = match (&self.reference.tag, &self.reference.digest, selection) {
            (None, None, Some(selection)) => highest_tag(selection, registry.tags().await?)?,
            (.., Some(_)) => return fail("with tagSelection, the image may have no tag or digest"),
            (_, Some(_), None) => return Ok(self),
            (tag, None, None) => tag.clone().unwrap_or("latest".into()),
        };
        self.reference = self.reference.at(&registry.resolve(&tag).await?);
        Ok(self)
    }

    pub async fn load(&self, renderer: &Renderer) -> Result<Files> {
        let mut registry = renderer.registry(&self.reference, self.login.clone());
        let manifest = registry
            .manifest(self.reference.digest.as_deref().unwrap_or_default())
            .await?;
        if self.is_bundle && !registry.labels(&manifest).await?.contains_key(BUNDLE_LABEL) {
            return fail(format!(
                "{} is a plain image and no bundle; fetch it with image",
                self.reference
            ));
        }
        let mut files = registry.files(&manifest.layers).await?;
        if let Some(lock) = files.get(IMAGES_LOCK).filter(|_| self.is_bundle).cloned() {
            let key = [
                IMAGES_LOCK,
                &self.reference.to_string(),
                &self.login.fingerprint(),
            ];
            files.insert(
                IMAGES_LOCK,
                renderer
                    .store
                    .get(&key, self.relocated(renderer, lock))
                    .await?,
            )?;
        }
        Ok(files)
    }

    /// The lock, pointed at the bundle's own repository if all of its images have been copied there.
    async fn relocated(&self, renderer: &Renderer, lock: Bytes) -> Result<Bytes> {
        let documents =
            yaml::documents(&lock).map_err(|error| Error(format!("{IMAGES_LOCK}: {error}")))?;
        let mut document = documents.into_iter().next().unwrap_or_default();
        let Some(entries) = document
            .get_mut("images")
            .and_then(|images| images.as_array_mut())
        else {
            return Ok(lock);
        };
        let mut registry = renderer.registry(&self.reference, self.login.clone());
        for entry in entries {
            let image: Reference = entry["image"].as_str().unwrap_or_default().parse()?;
            match image.digest {
                Some(digest) if registry.has(&digest).await? => {
                    entry["image"] = self.reference.at(&digest).to_string().into();
                }
                _ => return Ok(lock),
            }
        }
        Ok(document.to_string().into())
    }
}
