//! Templates without a cluster. This file has the fixtures that the modules share.

mod errors;
mod instances;
mod interpolation;

use kbind_api::templates::TemplateSpec;
use kbind_graph::{Blueprint, FieldError, Run, Settings, Step};
use serde_json::{Value, json};

fn spec(changes: &Value) -> TemplateSpec {
    let mut spec = json!({
        "version": "1.0.0",
        "backend": "kro",
        "instanceCRD": {"group": "infrastructure.faros.sh", "version": "v1", "resource": "things", "kind": "Thing"},
        "schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    for (field, value) in changes.as_object().into_iter().flatten() {
        spec[field] = value.clone();
    }
    serde_json::from_value(spec).expect("a Template's spec")
}

fn compile(changes: &Value) -> Result<Blueprint, FieldError> {
    let settings = [("zone", "eu"), ("baseDomain", "apps.example.com")];
    let settings = Settings::new(settings.map(|(name, value)| (name.into(), value.into())));
    Blueprint::compile("thing", &spec(changes), &settings)
}

fn map(id: &str, data: &Value) -> Value {
    json!({"id": id, "template": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": id}, "data": data}})
}

fn graph(resources: &[Value]) -> Value {
    json!({"backendConfig": {"resources": resources}})
}

fn instance(values: &Value) -> Value {
    json!({"metadata": {"name": "one", "namespace": "tenant"}, "spec": values})
}

/// The step of a Template's only resource.
fn step(resource: Value, values: &Value) -> Result<Step, FieldError> {
    let blueprint = compile(&graph(&[resource]))?;
    Ok(Run::new(&blueprint, &instance(values)).step(&blueprint.resources()[0]))
}
