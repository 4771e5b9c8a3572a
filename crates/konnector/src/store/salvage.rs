//! What can be read of a Connection or binding that cannot be read whole, such as one with a value
//! from a later release. It stands in for the object, suspended, so that nothing is let go.

use kbind_api::core::{Binding, BindingSpec, Connection, ConnectionSpec};
use kbind_client::Object;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ObjectExt;

pub trait Salvage: DeserializeOwned {
    /// The least spec that parses.
    fn least() -> Value;

    /// The object with each field of its spec and status that parses. It is never being deleted.
    fn salvage(object: &Object) -> Option<Self> {
        let key = &object.key;
        let metadata = json!({
            "name": key.name,
            "namespace": (!key.namespace.is_empty()).then_some(&key.namespace),
            "uid": object.uid,
            "resourceVersion": object.version,
            "generation": object.generation,
            "creationTimestamp": object.created,
        });
        let mut whole = json!({"metadata": metadata, "spec": Self::least(), "status": {}});
        let spec = object.field("spec");
        let spec = spec.and_then(|text| serde_json::from_str(text).ok());
        for (part, fields) in [("spec", spec), ("status", object.status_value())] {
            for (name, value) in fields.iter().filter_map(Value::as_object).flatten() {
                let mut more = whole.clone();
                more[part][name] = value.clone();
                if Self::deserialize(&more).is_ok() {
                    whole = more;
                }
            }
        }
        whole["spec"]["suspend"] = true.into();
        serde_json::from_value(whole).ok()
    }
}

impl Salvage for Binding {
    fn least() -> Value {
        json!(BindingSpec::default())
    }
}

impl Salvage for Connection {
    fn least() -> Value {
        json!(ConnectionSpec::default())
    }
}
