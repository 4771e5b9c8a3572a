//! The chain of template steps.

mod kbld;
mod programs;
mod sops;

use bytes::Bytes;
use kbind_api::packages::{TemplateStep, ValuesFrom};
use kbind_text::yaml;
use serde_json::Value;

pub use self::kbld::ResolvedTag;
use crate::{Error, Files, Inputs, Pinned, Renderer, Result, blocking, fail, one_field, within};

/// The path that stands for the output of the step before.
const PREVIOUS: &str = "-";
const MAX_FIELDS: usize = 1_000_000;
const MAX_STEPS: usize = 16;

/// What the last step has printed.
#[derive(Default)]
pub struct Rendered {
    pub documents: Vec<Value>,
    /// The output is out of date once one of these has moved.
    pub tags: Vec<ResolvedTag>,
}

/// What a step works on.
struct Step<'a> {
    renderer: &'a Renderer,
    inputs: &'a Inputs,
    files: Files,
    previous: Option<Bytes>,
}

impl Renderer {
    /// Runs `steps` over the files of `pinned`.
    pub async fn template(
        &self,
        steps: &[TemplateStep],
        files: Files,
        pinned: &Pinned,
        inputs: &Inputs,
    ) -> Result<Rendered> {
        if steps.len() > MAX_STEPS {
            return fail(format!("spec.template has more than {MAX_STEPS} steps"));
        } else if steps.is_empty() {
            return fail("spec.template has no step; for plain YAML, give it `- ytt: {}`");
        }
        let (mut step, mut tags) = (
            Step {
                renderer: self,
                inputs,
                files,
                previous: None,
            },
            Vec::new(),
        );
        for (index, spec) in steps.iter().enumerate() {
            let output = step.run(spec, pinned, &mut tags).await;
            step.previous = output.map_err(|error| {
                Error(
                    inputs
                        .secret_values()
                        .hide(&format!("template[{index}]: {error}")),
                )
            })?;
        }
        let documents = Budget::default()
            .parse("the output", step.previous.unwrap_or_default())
            .await?;
        Ok(Rendered { documents, tags })
    }

    /// What ytt makes of a few files, with `values` as its data values.
    pub async fn ytt(&self, mut files: Files, values: &Value) -> Result<Vec<Value>> {
        let paths = files.under("").map(|(path, _)| path.to_owned()).collect();
        files.insert("values.json", values.to_string())?;
        let values_from = vec![ValuesFrom::file("values.json")];
        let step = Step {
            renderer: self,
            inputs: &Inputs::default(),
            files,
            previous: None,
        };
        let ytt = kbind_api::packages::Ytt {
            paths,
            values_from,
            ..Default::default()
        };
        Budget::default()
            .parse("the output", step.ytt(&ytt).await?)
            .await
    }
}

impl Step<'_> {
    async fn run(
        &mut self,
        spec: &TemplateStep,
        pinned: &Pinned,
        tags: &mut Vec<ResolvedTag>,
    ) -> Result<Option<Bytes>> {
        one_field(spec, &[], "ytt, kbld, helmTemplate, cue and sops")?;
        if let Some(ytt) = &spec.ytt {
            self.ytt(ytt).await.map(Some)
        } else if let Some(helm) = &spec.helm_template {
            self.helm(helm).await.map(Some)
        } else if let Some(cue) = &spec.cue {
            self.cue(cue).await.map(Some)
        } else if let Some(kbld) = &spec.kbld {
            self.kbld(kbld, &pinned.logins, tags).await.map(Some)
        } else if let Some(sops) = &spec.sops {
            self.sops(sops).await.map(|()| self.previous.take())
        } else {
            fail("kustomize and jsonnet are not supported")
        }
    }

    /// The paths that a step reads: those given, or else the output before, or else every file.
    fn paths(&self, given: &[String]) -> Result<Vec<String>> {
        let default = [if self.previous.is_some() {
            PREVIOUS
        } else {
            ""
        }
        .to_owned()];
        let paths = if given.is_empty() { &default } else { given }
            .iter()
            .map(|path| match path.as_str() {
                PREVIOUS => self.previous().map(|_| path.clone()),
                path => self.files.existing(path),
            });
        paths.collect()
    }

    fn previous(&self) -> Result<Bytes> {
        self.previous
            .clone()
            .ok_or_else(|| Error("the path - needs a step before it that has an output".into()))
    }

    /// Adds each file of values to `folder` as UTF-8, and gives their paths there.
    fn values(&self, sources: &[ValuesFrom], folder: &mut Files) -> Result<Vec<String>> {
        let mut named = Vec::new();
        for source in sources {
            one_field(source, &[], "secretRef, configMapRef, path and downwardAPI")
                .map_err(within("valuesFrom"))?;
            let mut add = |kind: &str, name: &str, data: &crate::Data| {
                named.extend(
                    data.iter()
                        .map(|(key, bytes)| (format!("{key} of {kind} {name}"), bytes.clone())),
                );
            };
            if let Some(secret) = &source.secret_ref {
                add("Secret", &secret.name, self.inputs.secret(&secret.name)?);
            } else if let Some(map) = &source.config_map_ref {
                add("ConfigMap", &map.name, self.inputs.config_map(&map.name)?);
            } else if let Some(api) = &source.downward_api {
                named.push((
                    "downwardAPI".into(),
                    self.inputs.downward(api)?.to_string().into(),
                ));
            } else if source.path == PREVIOUS {
                named.push((PREVIOUS.into(), self.previous()?));
            } else {
                let missing = || Error(format!("the fetched files have no file {:?}", source.path));
                named.push((
                    source.path.clone(),
                    self.files.get(&source.path).ok_or_else(missing)?.clone(),
                ));
            }
        }
        let files = named.into_iter().enumerate().map(|(index, (name, bytes))| {
            let text = yaml::text(&bytes).map_err(|error| Error(format!("{name}: {error}")))?;
            let word = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let path = format!("values/{index}-{}.yaml", kbind_api::names::fit(&word, 100));
            folder.insert(&path, text).map(|()| path)
        });
        files.collect()
    }
}

fn or_root(paths: &[String]) -> Vec<String> {
    if paths.is_empty() {
        vec![String::new()]
    } else {
        paths.to_vec()
    }
}

/// Bounds what is parsed and held together. A parsed field takes a hundred times the room of its text.
#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    pub async fn parse(&mut self, name: &str, bytes: Bytes) -> Result<Vec<Value>> {
        self.0 += bytes
            .iter()
            .filter(|byte| matches!(byte, b':' | b',' | b'[' | b'*'))
            .count()
            + bytes.len() / 32;
        if self.0 > MAX_FIELDS {
            return fail(format!(
                "{name}: there are more than about {MAX_FIELDS} fields"
            ));
        }
        let documents =
            blocking(move || yaml::documents(&bytes).map_err(|error| Error(error.to_string())));
        documents.await.map_err(within(name))
    }
}

/// Documents as a stream of YAML, each written as JSON.
fn stream(documents: &[Value]) -> Bytes {
    let texts: Vec<_> = documents
        .iter()
        .map(|document| format!("---\n{document}\n"))
        .collect();
    texts.concat().into()
}

/// The documents, with the items of each List in its place.
pub fn flatten(documents: Vec<Value>) -> Vec<Value> {
    let is_list = |it: &Value| {
        it["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"))
            && it["metadata"]["name"].is_null()
    };
    let items = |mut document: Value| match is_list(&document).then(|| document["items"].take()) {
        Some(Value::Array(items)) => flatten(items),
        Some(Value::Null) => Vec::new(),
        _ if document.as_object().is_some_and(serde_json::Map::is_empty) => Vec::new(),
        _ => vec![document],
    };
    documents.into_iter().flat_map(items).collect()
}

/// Whether Helm would run it only for a test, a rollback or an uninstall.
pub fn is_other_hook(document: &Value) -> bool {
    let hooks = document["metadata"]["annotations"]["helm.sh/hook"].as_str();
    hooks.is_some_and(|hooks| !hooks.contains("install") && !hooks.contains("upgrade"))
}
