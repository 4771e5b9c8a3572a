//! Keeps every manifest inside its instance's namespace, whatever values went into it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kbind_api::templates::Kind;
use serde_json::Value;

/// What a Template writes for "the instance's namespace".
const PLACEHOLDER: &str = "default";
pub const ELSEWHERE: &str =
    "must be left out or be default, which stands for the instance's namespace";
const MAX_BYTES: usize = 1 << 20;

/// The namespace fields of a manifest, as JSON pointers.
pub fn namespace_fields(manifest: &Value, kind: &Kind) -> Vec<String> {
    let mut fields = vec!["/metadata".to_owned()];
    if (kind.group(), kind.kind.as_str()) == ("rbac.authorization.k8s.io", "RoleBinding") {
        let subjects = manifest["subjects"].as_array().into_iter().flatten();
        let accounts = subjects
            .enumerate()
            .filter(|(_, subject)| subject["kind"] == "ServiceAccount");
        fields.extend(accounts.map(|(index, _)| format!("/subjects/{index}")));
    }
    fields
}

pub fn is_placeholder(namespace: &Value) -> bool {
    namespace.is_null() || namespace == PLACEHOLDER || namespace == ""
}

/// Makes `manifest` fit to apply, or says why it is not.
pub fn place(manifest: &mut Value, kind: &Kind, namespace: &str) -> Result<(), String> {
    for field in namespace_fields(manifest, kind) {
        let Some(holder) = manifest.pointer_mut(&field).and_then(Value::as_object_mut) else {
            return Err("metadata must be a map".to_owned());
        };
        let given = holder.insert("namespace".to_owned(), namespace.into());
        if given.is_some_and(|given| !is_placeholder(&given) && given != namespace) {
            let field = field[1..].replace('/', ".");
            return Err(format!("{field}.namespace {ELSEWHERE}"));
        }
    }
    if let Some(metadata) = manifest["metadata"].as_object_mut() {
        // The rest is the API server's to set, or says who owns the object.
        let kept = [
            "name",
            "namespace",
            "labels",
            "annotations",
            "finalizers",
            "selector",
        ];
        metadata.retain(|field, value| kept.contains(&field.as_str()) && !value.is_null());
        for field in ["labels", "annotations"] {
            if metadata.get(field).is_some_and(|map| !map.is_object()) {
                return Err(format!("metadata.{field} must be a map"));
            }
        }
    }
    if manifest["metadata"].get("selector").is_none() {
        let is_segment = |name: &str| {
            !matches!(name, "" | "." | "..") && name.len() <= 253 && !name.contains(['/', '%'])
        };
        if !manifest["metadata"]["name"]
            .as_str()
            .is_some_and(is_segment)
        {
            return Err("metadata.name must be 1 to 253 characters, without / or %".to_owned());
        }
    }
    encode_string_data(manifest)?;
    if manifest.to_string().len() > MAX_BYTES {
        return Err("the object is larger than 1 MiB".to_owned());
    }
    Ok(())
}

/// A manifest of a preview as it would be applied.
pub fn as_stored(manifest: &Value) -> Value {
    let mut stored = manifest.clone();
    encode_string_data(&mut stored).map_or_else(|_| manifest.clone(), |()| stored)
}

/// The API server does not track who wrote a key of `stringData`, so it would never remove one.
fn encode_string_data(secret: &mut Value) -> Result<(), String> {
    if secret["apiVersion"] != "v1" || secret["kind"] != "Secret" {
        return Ok(());
    }
    let plain = secret.as_object_mut().and_then(|s| s.remove("stringData"));
    let plain = match plain {
        Some(Value::Object(plain)) => plain,
        None | Some(Value::Null) => return Ok(()),
        Some(_) => return Err("stringData must be a map".to_owned()),
    };
    if !secret["data"].is_null() && !secret["data"].is_object() {
        return Err("data must be a map".to_owned());
    }
    for (key, value) in plain {
        let text = value
            .as_str()
            .ok_or_else(|| format!("stringData.{key} must be a string"))?;
        secret["data"][&key] = BASE64_STANDARD.encode(text).into();
    }
    Ok(())
}
