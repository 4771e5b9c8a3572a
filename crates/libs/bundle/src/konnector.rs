//! The manifest that installs the konnector without Helm.

use serde_json::Value;

use crate::yaml;

/// Generated from `charts/konnector`.
const MANIFEST: &str = include_str!("../konnector.yaml");
const PLACEHOLDER: &str = "KONNECTOR_IMAGE";
const MAX_IMAGE: usize = 512;

/// Why there is no manifest.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not an image reference such as registry.example.com/kbind-konnector:1.0")]
    Image(String),
    #[error("the built-in konnector manifest is damaged: {0}")]
    Manifest(String),
    #[error(transparent)]
    Yaml(#[from] yaml::Error),
}

/// The CRDs, namespace, account, RBAC and Deployment, in the order to apply them.
pub fn objects(image: &str) -> Result<Vec<Value>, Error> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    if !image.starts_with(|c: char| c.is_ascii_alphanumeric())
        || image.len() > MAX_IMAGE
        || !image.chars().all(fits)
    {
        return Err(Error::Image(image.to_owned()));
    }
    let mut objects = kbind_api::crds::consumer()
        .iter()
        .map(serde_json::to_value)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|e| Error::Manifest(e.to_string()))?;
    let mut rendered: Vec<Value> =
        serde_saphyr::from_multiple(MANIFEST).map_err(|e| Error::Manifest(e.to_string()))?;
    for object in &mut rendered {
        if let Some(slot) = object.pointer_mut("/spec/template/spec/containers/0/image")
            && *slot == PLACEHOLDER
        {
            *slot = image.into();
        }
    }
    objects.append(&mut rendered);
    Ok(objects)
}

/// [`objects`] as one file.
pub fn yaml(image: &str) -> Result<String, Error> {
    Ok(yaml::to_documents(&objects(image)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_has_the_crds_first_and_the_given_image() {
        let image = "registry.example.com:5000/konnector@sha256:0a";
        let objects = objects(image).unwrap();
        assert_eq!(objects[0]["kind"], "CustomResourceDefinition");
        let position = |pointer| objects.iter().position(|o| o.pointer(pointer).is_some());
        let namespace = objects.iter().position(|o| o["kind"] == "Namespace");
        assert!(namespace.unwrap() < position("/metadata/namespace").unwrap());
        let deployment = &objects[position("/spec/template").unwrap()];
        assert_eq!(
            deployment["spec"]["template"]["spec"]["containers"][0]["image"],
            image
        );
        assert!(!yaml(image).unwrap().contains(PLACEHOLDER));
    }

    #[test]
    fn text_that_is_no_image_is_refused() {
        for bad in ["", "a b", "a\nkind: Pod", "-a", &"a".repeat(513)] {
            assert!(matches!(objects(bad), Err(Error::Image(_))), "{bad:?}");
        }
    }
}
