//! The API that is synced: objects with a typed spec of 1 KiB, and a status as an operator writes it.

use kbind_e2e::{Value, json, samples};

/// With their names, this many fields of this length make 1 KiB.
const FIELDS: usize = 16;
const LENGTH: usize = 51;

#[derive(Clone)]
pub struct Api {
    pub group: String,
}

fn field_names() -> impl Iterator<Item = String> {
    (0..FIELDS).map(|number| format!("field{number:02}"))
}

/// A spec like no other, so that nothing is gained by noticing repeats.
pub fn spec() -> Value {
    let text = || {
        std::iter::repeat_with(fastrand::lowercase)
            .take(LENGTH)
            .collect::<String>()
    };
    field_names().map(|name| (name, text())).collect()
}

/// The JSON patch that sets a status.
pub fn status(mark: u64) -> Value {
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Provisioned",
        "message": "the widget is serving", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    json!([{"op": "add", "path": "/status", "value": {"mark": mark, "conditions": [ready]}}])
}

impl Api {
    pub fn new(name: &str) -> Self {
        Self {
            group: format!("{name}.example.com"),
        }
    }

    /// The CRD's name.
    pub fn name(&self) -> String {
        format!("widgets.{}", self.group)
    }

    pub fn crd(&self) -> Value {
        let mut fields: Value = field_names()
            .map(|name| (name, json!({"type": "string"})))
            .collect();
        fields["mark"] = json!({"type": "integer"});
        let version = samples::version("v1", &json!({"type": "object", "properties": fields}));
        samples::exported(samples::crd(
            &self.group,
            "Widget",
            json!({"versions": [version]}),
        ))
    }

    /// Its objects in a namespace, or everywhere for an empty one.
    pub fn collection(&self, namespace: &str) -> String {
        match namespace {
            "" => format!("/apis/{}/v1/widgets", self.group),
            _ => format!("/apis/{}/v1/namespaces/{namespace}/widgets", self.group),
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }

    pub fn object(&self, name: &str, spec: &Value) -> Value {
        json!({"apiVersion": format!("{}/v1", self.group), "kind": "Widget", "metadata": {"name": name}, "spec": spec})
    }

    /// A Binding or a ClusterBinding of this API alone, named after its group.
    pub fn binding(&self, kind: &str, connection: &str) -> Value {
        json!({
            "apiVersion": "core.kbind.io/v1alpha1", "kind": kind, "metadata": {"name": self.group},
            "spec": {"connectionRef": {"name": connection}, "apis": [{"name": self.name()}]},
        })
    }
}

/// The path of a collection of the konnector's own kinds.
pub fn core(collection: &str) -> String {
    format!("/apis/core.kbind.io/v1alpha1/{collection}")
}

pub fn export(name: &str, apis: &[Api]) -> Value {
    let apis: Vec<_> = apis.iter().map(|api| json!({"name": api.name()})).collect();
    let description =
        "A managed widget with daily backups, for teams that would rather not run one. ";
    let spec = json!({"description": description.repeat(2), "apis": apis});
    samples::export(name, name, "", spec)
}

pub fn grant(export: &str, subject: &str, apis: &[Api]) -> Value {
    let apis: Vec<_> = apis.iter().map(|api| json!({"name": api.name()})).collect();
    let name = kbind_api::names::grant(export, &kbind_api::names::tenant_hash(subject, None));
    samples::grant(&name, subject, export, json!({"apis": apis}))
}
