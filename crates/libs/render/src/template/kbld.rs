//! Pins images to digests, as a bundle's lock, kbld's configuration or else their registries say.

use std::collections::BTreeMap;

use bytes::Bytes;
use kbind_api::packages::Kbld;
use kbind_oci::{Logins, Reference};
use kbind_text::yaml;
use serde_json::Value;

use super::{Budget, PREVIOUS, Step, stream};
use crate::{Pinned, Renderer, Result, blocking, fail};

const MAX_TAGS: usize = 200;
const MAX_RULES: usize = 100;
const MAX_ENTRIES: usize = 5000;
const MAX_NAME: usize = 512;

/// The digest that a tag had.
#[derive(Clone)]
pub struct ResolvedTag {
    image: Reference,
    digest: String,
}

impl Renderer {
    /// Whether one of `tags` is known to have another digest now.
    pub async fn has_moved(&self, tags: &[ResolvedTag], pinned: &Pinned) -> bool {
        for ResolvedTag { image, digest } in tags {
            if self
                .resolve(image, &pinned.logins)
                .await
                .is_ok_and(|now| now != *digest)
            {
                return true;
            }
        }
        false
    }

    async fn resolve(&self, image: &Reference, logins: &Logins) -> Result<String> {
        let mut registry = self.registry(image, logins.of(image));
        Ok(registry
            .resolve(image.tag.as_deref().unwrap_or("latest"))
            .await?)
    }

    /// Replaces the images that `lock` names, and asks no registry.
    pub fn apply_lock(documents: &mut [Value], lock: &[Value]) -> Result<()> {
        let config = Config::of(lock)?;
        for document in documents {
            config.visit(document, &mut Vec::new(), &mut |image| {
                Some(config.replacement(image)?.0.to_owned())
            });
        }
        Ok(())
    }
}

/// The documents that steer kbld, and that it leaves out of its output.
struct Config<'a>(Vec<&'a Value>);

fn is_config(document: &Value) -> bool {
    let api = document["apiVersion"].as_str().unwrap_or_default();
    api.starts_with("kbld.k14s.io/")
        || (api.starts_with("imgpkg.carvel.dev/") && document["kind"] == "ImagesLock")
}

impl<'a> Config<'a> {
    fn of(documents: &'a [Value]) -> Result<Self> {
        let config = Self(
            documents
                .iter()
                .filter(|document| is_config(document))
                .collect(),
        );
        let rules = config.all("searchRules").chain(config.all("keys"));
        let size = config.0.len()
            + rules
                .map(|rule| 1 + rule.to_string().len() / MAX_NAME)
                .sum::<usize>();
        let entries = || config.all("images").chain(config.all("overrides"));
        let is_long = |entry: &Value| {
            ["image", "newImage"]
                .iter()
                .any(|it| entry[it].as_str().is_some_and(|name| name.len() > MAX_NAME))
        };
        if size > MAX_RULES || entries().count() > MAX_ENTRIES || entries().any(is_long) {
            return fail(format!(
                "kbld takes at most {MAX_RULES} rules, and {MAX_ENTRIES} images with names of {MAX_NAME} bytes"
            ));
        }
        Ok(config)
    }

    fn all(&self, field: &'static str) -> impl Iterator<Item = &'a Value> {
        self.0
            .iter()
            .flat_map(move |document| document[field].as_array().into_iter().flatten())
    }

    /// What takes the place of an image, and whether that is final.
    fn replacement(&self, image: &str) -> Option<(&'a str, bool)> {
        let locked = self
            .all("images")
            .find(|entry| entry["annotations"]["kbld.carvel.dev/id"] == image);
        let overridden = || {
            let entry = self.all("overrides").find(|entry| names(entry, image))?;
            Some((entry["newImage"].as_str()?, entry["preresolved"] == true))
        };
        locked
            .and_then(|entry| Some((entry["image"].as_str()?, true)))
            .or_else(overridden)
    }

    /// Gives `change` each image in `value`, and puts what it returns in its place.
    fn visit(
        &self,
        value: &mut Value,
        path: &mut Vec<Value>,
        change: &mut dyn FnMut(&str) -> Option<String>,
    ) {
        let mut enter = |part: Value, inner: &mut Value| {
            path.push(part);
            self.visit(inner, path, change);
            path.pop();
        };
        match value {
            Value::Object(fields) => fields
                .iter_mut()
                .for_each(|(key, inner)| enter(key.as_str().into(), inner)),
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .for_each(|(index, inner)| enter(index.into(), inner)),
            Value::String(text) => {
                let rule = self.all("searchRules").find(|rule| finds(rule, path, text));
                let strategy = rule.map_or(&Value::Null, |rule| &rule["updateStrategy"]);
                let is_image = rule.is_some()
                    || path
                        .last()
                        .is_some_and(|key| key == "image" || self.all("keys").any(|it| it == key));
                if let Some(nested) = strategy.get("yaml").or(strategy.get("json")) {
                    let rules = Config(vec![nested]);
                    // An alias could make a short text into a very long one.
                    let plain = Some(text.as_bytes())
                        .filter(|_| !text.contains(": *") && !text.contains("[*"));
                    let mut documents = plain
                        .and_then(|text| yaml::documents(text).ok())
                        .unwrap_or_default();
                    for document in &mut documents {
                        rules.visit(document, &mut Vec::new(), change);
                    }
                    if !documents.is_empty() {
                        *text = documents
                            .iter()
                            .map(Value::to_string)
                            .collect::<Vec<_>>()
                            .join("\n---\n");
                    }
                } else if is_image
                    && strategy.get("none").is_none()
                    && !text.is_empty()
                    && let Some(image) = change(text)
                {
                    *text = image;
                }
            }
            _ => {}
        }
    }
}

/// Whether a matcher with `image` or `imageRepo` means this image.
fn names(matcher: &Value, image: &str) -> bool {
    let rest = matcher["imageRepo"]
        .as_str()
        .and_then(|repository| image.strip_prefix(repository));
    matcher["image"] == image
        || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '@']))
}

fn finds(rule: &Value, path: &[Value], text: &str) -> bool {
    let fits = |(wanted, part): (&Value, &Value)| {
        wanted == part
            || wanted.get("index") == Some(part)
            || (wanted["allIndexes"] == true && part.is_number())
    };
    let by_key = rule
        .get("keyMatcher")
        .map(|matcher| match matcher["path"].as_array() {
            Some(wanted) => wanted.len() == path.len() && wanted.iter().zip(path).all(fits),
            None => path.last() == Some(&matcher["name"]),
        });
    let by_value = rule.get("valueMatcher").map(|matcher| names(matcher, text));
    by_key.or(by_value).is_some() && by_key != Some(false) && by_value != Some(false)
}

impl Step<'_> {
    pub(super) async fn kbld(
        &self,
        kbld: &Kbld,
        logins: &Logins,
        tags: &mut Vec<ResolvedTag>,
    ) -> Result<Bytes> {
        let (mut documents, mut budget) = (Vec::new(), Budget::default());
        for path in self.paths(&kbld.paths)? {
            if path == PREVIOUS {
                documents.extend(budget.parse("the output before", self.previous()?).await?);
            }
            for (name, content) in self.files.under(&path) {
                if name == path || matches!(name.rsplit('.').next(), Some("yml" | "yaml" | "json"))
                {
                    documents.extend(budget.parse(name, content.clone()).await?);
                }
            }
        }
        let (steering, mut documents): (Vec<_>, Vec<_>) =
            documents.into_iter().partition(is_config);
        let search = move || {
            let (config, mut images) = (Config::of(&steering)?, BTreeMap::new());
            for document in &mut documents {
                config.visit(document, &mut Vec::new(), &mut |image| {
                    let (name, is_final) = config.replacement(image).unwrap_or((image, false));
                    images.insert(image.to_owned(), (name.to_owned(), is_final));
                    None
                });
            }
            Ok((steering, documents, images))
        };
        let (steering, mut documents, mut images) = blocking(search).await?;
        for (name, _) in images
            .values_mut()
            .filter(|(name, is_final)| !is_final && !name.contains("@sha256:"))
        {
            if tags.len() >= MAX_TAGS {
                return fail(format!("there are more than {MAX_TAGS} images to resolve"));
            }
            let image: Reference = name.parse()?;
            let digest = self.renderer.resolve(&image, logins).await?;
            *name = image.at(&digest).to_string();
            tags.push(ResolvedTag { image, digest });
        }
        blocking(move || {
            let config = Config::of(&steering)?;
            for document in &mut documents {
                config.visit(document, &mut Vec::new(), &mut |image| {
                    Some(images.get(image)?.0.clone())
                });
            }
            Ok(stream(&documents))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn search_rules_find_images_in_other_places() {
        let config = yaml::documents(
            b"
apiVersion: kbld.k14s.io/v1alpha1
overrides: [{imageRepo: app, newImage: pinned, preresolved: true}]
searchRules:
- keyMatcher: {name: sidecar}
- {keyMatcher: {path: [skipped, {allIndexes: true}, image]}, updateStrategy: {none: {}}}
- {keyMatcher: {name: file}, updateStrategy: {json: {searchRules: [{valueMatcher: {image: 'app:2'}}]}}}",
        );
        let document = |image: &str, file: &str| {
            json!({"a": [{"image": image}, {"image": "apple"}], "sidecar": image, "other": "app:1",
                "skipped": [{"image": "app:1"}], "file": file})
        };
        let mut documents = [document("app:1", r#"{"x": "app:2"}"#)];
        Renderer::apply_lock(&mut documents, &config.unwrap()).unwrap();
        assert_eq!(documents, [document("pinned", r#"{"x":"pinned"}"#)]);
    }
}
