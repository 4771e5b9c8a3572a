//! The Templates of a file, checked as far as that can be done without a cluster.

use std::path::Path;

use kbind_api::catalog::{Export, Isolation};
use kbind_api::templates::{self, GROUP, TemplateSpec};
use kbind_graph::values::{self, Strictness};
use kbind_graph::{Blueprint, FieldError, Settings, publish, structural};
use kube::CustomResourceExt;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::input;

pub fn templates(path: &Path) -> Result<Vec<Value>> {
    let mut found = input::objects(path)?;
    let api_version = format!("{GROUP}/v1alpha1");
    found.retain(|object| object["kind"] == "Template" && object["apiVersion"] == api_version);
    if found.is_empty() {
        return Err(
            Failure::new(format!("{} has no Template", path.display())).next(format!(
                "Give a file with apiVersion: {api_version} and kind: Template."
            )),
        );
    }
    Ok(found)
}

pub fn mistake(name: &str, error: &FieldError) -> Failure {
    Failure::new(format!("Template {name}: {error}")).next("Correct the file and try again.")
}

/// A Template that [`compile`] has accepted, with the spec that it gave.
pub fn typed(template: &Value, spec: &TemplateSpec) -> templates::Template {
    templates::Template {
        metadata: serde_json::from_value(template["metadata"].clone()).unwrap_or_default(),
        spec: spec.clone(),
        status: None,
    }
}

pub fn compile(
    template: &Value,
    settings: &Settings,
) -> Result<(TemplateSpec, Blueprint), FieldError> {
    let name = template["metadata"]["name"].as_str().unwrap_or_default();
    let known = ["apiVersion", "kind", "metadata", "spec", "status"];
    let mut fields = template.as_object().into_iter().flatten();
    if let Some((field, _)) = fields.find(|(field, _)| !known.contains(&field.as_str())) {
        return Err(FieldError::new(
            field,
            "there is no such field; is it meant to be under spec?",
        ));
    }
    serde_json::from_value::<ObjectMeta>(template["metadata"].clone())
        .map_err(|error| FieldError::new("metadata", error.to_string()))?;
    let spec = admit::<templates::Template, TemplateSpec>(template, "spec")?;
    let blueprint = Blueprint::compile(name, &spec, settings)?;
    structural::check(&blueprint.schema, "spec.schema")?;
    let export = publish::export(&blueprint, &spec)?;
    let export = Export::new(name, admit::<Export, _>(&export, "spec.export")?);
    let is_isolated = export.spec.isolation != Some(Isolation::Shared);
    match export.terms().validate(is_isolated).into_iter().next() {
        Some((_, problem)) => Err(FieldError::new("spec.export", problem)),
        None => Ok((spec, blueprint)),
    }
}

/// The spec of `object`, if the CRD of the kind `K` admits it.
fn admit<K: CustomResourceExt, S: DeserializeOwned>(
    object: &Value,
    path: &str,
) -> Result<S, FieldError> {
    let crd = json!(K::crd().spec.versions[0].schema);
    let schema = &crd["openAPIV3Schema"]["properties"]["spec"];
    let spec = values::with_defaults(schema, &object["spec"]);
    values::check(schema, &spec, path, Strictness::Full)?;
    serde_json::from_value(spec).map_err(|error| FieldError::new(path, error.to_string()))
}
