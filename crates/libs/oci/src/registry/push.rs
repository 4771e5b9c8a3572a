//! Writing an image of one layer to a registry.

use std::collections::BTreeMap;

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::LOCATION;
use serde_json::{Value, json};

use super::{MAX_DOCUMENT, Registry};
use crate::web::Request;
use crate::{Error, Failure, Login, digest};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";

/// An image in memory. The same content always gives the same digest.
pub struct Image {
    manifest: Bytes,
    blobs: [Bytes; 2],
}

impl Image {
    /// `layer` is the compressed form of `tar`.
    pub fn new(media_type: &str, tar: &[u8], layer: Bytes, labels: &BTreeMap<&str, &str>) -> Self {
        let rootfs = json!({"type": "layers", "diff_ids": [digest(tar)]});
        let config =
            json!({"architecture": "", "os": "", "config": {"Labels": labels}, "rootfs": rootfs});
        let config = Bytes::from(config.to_string());
        let describe = |media_type: &str, bytes: &Bytes| -> Value {
            json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe(CONFIG, &config),
            "layers": [describe(media_type, &layer)],
        });
        Self {
            manifest: manifest.to_string().into(),
            blobs: [config, layer],
        }
    }

    pub fn digest(&self) -> String {
        digest(&self.manifest)
    }
}

impl Registry<'_> {
    /// Asks for the right to write from the first call on. Without it, some registries deny a
    /// lookup in a repository that does not exist yet.
    #[must_use]
    pub fn for_push(self) -> Self {
        Self {
            actions: "pull,push",
            ..self
        }
    }

    /// Uploads `image`, and then points `tag` at it.
    pub async fn push(&mut self, tag: &str, image: &Image) -> Result<(), Failure> {
        let what = format!("push {}:{tag}", self.image.name());
        for blob in &image.blobs {
            self.upload(&what, blob).await?;
        }
        let request =
            Request::new(Method::PUT, "*/*", MAX_DOCUMENT).with(MANIFEST, image.manifest.clone());
        let answer = self.send(&request, &format!("manifests/{tag}")).await?;
        answer.success(&what).map(drop)
    }

    async fn upload(&mut self, what: &str, blob: &Bytes) -> Result<(), Failure> {
        const BYTES: &str = "application/octet-stream";
        let request = Request::new(Method::POST, "*/*", MAX_DOCUMENT).with(BYTES, Bytes::new());
        let begun = self.send(&request, "blobs/uploads/").await?.success(what)?;
        let location = begun
            .headers
            .get(LOCATION)
            .and_then(|it| begun.url.join(it.to_str().ok()?).ok());
        let location =
            location.filter(|url| url.scheme() == "https" || url.scheme() == begun.url.scheme());
        let mut url = location.ok_or_else(|| {
            Error(format!(
                "cannot {what}: the registry names no safe place for the upload"
            ))
        })?;
        url.query_pairs_mut().append_pair("digest", &digest(blob));
        // A registry may have the bytes sent to a store elsewhere, which must not get the login.
        let is_own = url::Url::parse(&self.base).is_ok_and(|base| base.origin() == url.origin());
        let login = if is_own {
            &self.granted
        } else {
            &Login::Anonymous
        };
        let request = Request::new(Method::PUT, "*/*", MAX_DOCUMENT).with(BYTES, blob.clone());
        let answer = self.web.send(&request, url.as_str(), login).await;
        answer?.success(what).map(drop)
    }
}
