//! Bundles in a registry. A bundle is an image with one layer.

use kbind_api::contracts::Issue;
use kbind_oci::{Cause, Descriptor, Error, Failure, Image, Reference, Registry};

use crate::bundle::{Bundle, MAX_BYTES};
pub use crate::bundle::{INVALID, TOO_LARGE};
use crate::model::Contract;
use crate::versions;

const SCHEME: &str = "oci://";
const LAYER: &str = "application/vnd.pacto.bundle.layer.v1.tar+gzip";
/// The code of an issue that says nothing about the bundle.
pub const UNAVAILABLE: &str = "REGISTRY_UNAVAILABLE";
pub const DENIED: &str = "REGISTRY_DENIED";
pub const NOT_FOUND: &str = "BUNDLE_NOT_FOUND";

/// Whether a `ref` of a contract names a registry, and not a folder.
pub fn is_remote(text: &str) -> bool {
    text.starts_with(SCHEME)
}

/// A reference, with or without `oci://`.
pub fn reference(text: &str) -> Result<Reference, Error> {
    let text = text.trim();
    text.strip_prefix(SCHEME).unwrap_or(text).parse()
}

/// `failure` as an issue of the field `path`.
pub fn issue(failure: &Failure, path: &str) -> Issue {
    let code = match failure.cause {
        Cause::Unavailable => UNAVAILABLE,
        Cause::Denied => DENIED,
        Cause::Missing => NOT_FOUND,
        Cause::TooLarge => TOO_LARGE,
        Cause::Invalid => INVALID,
    };
    Issue::new(code, path, failure)
}

/// The tags that are versions, with the highest first.
pub async fn version_tags(registry: &mut Registry<'_>, path: &str) -> Result<Vec<String>, Issue> {
    let tags = registry
        .tags()
        .await
        .map_err(|failure| issue(&failure, path))?;
    let mut found: Vec<_> = tags
        .into_iter()
        .filter_map(|tag| Some((versions::of_tag(&tag)?, tag)))
        .collect();
    // Of 1.2 and 1.2.0, the one that is spelled out comes first.
    found.sort_by(|a, b| (&b.0, b.1.len(), &b.1).cmp(&(&a.0, a.1.len(), &a.1)));
    Ok(found.into_iter().map(|(_, tag)| tag).collect())
}

/// The issue of a repository that has no tag to choose.
pub fn no_version(reference: &Reference, path: &str) -> Issue {
    Issue::new(
        NOT_FOUND,
        path,
        format!(
            "no tag of {} is a version that fits; add the tag that you mean",
            reference.name()
        ),
    )
}

/// The layer of the bundle with this digest.
pub async fn layer(
    registry: &mut Registry<'_>,
    digest: &str,
    path: &str,
) -> Result<Descriptor, Issue> {
    let manifest = registry
        .manifest(digest)
        .await
        .map_err(|failure| issue(&failure, path))?;
    match <[Descriptor; 1]>::try_from(manifest.layers) {
        Ok([layer]) if layer.size <= MAX_BYTES => Ok(layer),
        Ok(_) => Err(Issue::new(
            TOO_LARGE,
            path,
            format!("its layer is larger than {} MiB", MAX_BYTES >> 20),
        )),
        Err(layers) => Err(Issue::new(
            INVALID,
            path,
            format!("it has {} layers, and a bundle has one", layers.len()),
        )),
    }
}

/// The image of a bundle.
pub fn image(bundle: &Bundle, contract: &Contract) -> Result<Image, String> {
    let (tar, layer) = bundle
        .files()?
        .to_tar()
        .map_err(|error| format!("cannot pack the bundle: {error}"))?;
    if layer.len() > MAX_BYTES {
        return Err(format!("packed, it is larger than {} MiB", MAX_BYTES >> 20));
    }
    let labels = [
        ("io.pacto.name", contract.service.name.as_str()),
        ("io.pacto.version", &contract.service.version),
        ("io.pacto.pactoVersion", &contract.pacto_version),
    ];
    Ok(Image::new(LAYER, &tar, layer.into(), &labels.into()))
}
