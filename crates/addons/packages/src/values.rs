//! Checking a PackageInstall's values against its Package's schema.

use kbind_api::packages::PackageInstall;
use kbind_render::Data;
use kbind_schema::values::{Strictness, check as fits, with_defaults};
use kbind_text::yaml;
use serde_json::{Value, json};

use crate::catalog::Package;
use crate::deploy::drop_nulls;
use crate::error::{Reason, Result};

/// The names of the Secrets that hold its values, in order.
pub fn secrets(install: &PackageInstall) -> impl Iterator<Item = &str> {
    install
        .spec
        .values
        .iter()
        .filter_map(|it| Some(it.secret_ref.as_ref()?.name.as_str()))
}

pub fn check(package: &Package, secrets: &[(&str, &Data)]) -> Result<()> {
    let mut values = json!({});
    for (name, data) in secrets {
        for (key, bytes) in *data {
            let invalid = |why: &dyn std::fmt::Display| {
                Reason::InvalidValues.because(format!("{key} of Secret {name}: {why}"))
            };
            for document in yaml::documents(bytes).map_err(|error| invalid(&error))? {
                if !document.is_object() {
                    return Err(invalid(&"it is not a map of values"));
                }
                json_patch::merge(&mut values, &document);
            }
        }
    }
    let mut schema = package.spec()?.values_schema.open_api_v3;
    // Published defaults often break their own schema, so they count only toward `required`.
    let defaults = with_defaults(&schema, &values);
    loosen(&mut schema, &defaults);
    drop_nulls(&mut values);
    let verdict = fits(&schema, &values, "values", Strictness::Full);
    verdict.map_err(|error| {
        Reason::InvalidValues.because(format!(
            "{error}, by the valuesSchema of version {}",
            package.version
        ))
    })
}

/// Gives an OpenAPI schema the meaning that a CRD's has: an object is open unless it says otherwise.
fn loosen(schema: &mut Value, with_defaults: &Value) {
    let Value::Object(keywords) = schema else {
        return;
    };
    if keywords.get("additionalProperties") == Some(&Value::Bool(false)) {
        keywords.insert("type".into(), "object".into());
    } else {
        keywords.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    for (keyword, inner) in keywords {
        match (keyword.as_str(), inner) {
            ("required", Value::Array(names)) => names.retain(|name| {
                name.as_str()
                    .is_none_or(|name| with_defaults.get(name).is_none())
            }),
            ("properties", Value::Object(fields)) => fields
                .iter_mut()
                .for_each(|(name, field)| loosen(field, &with_defaults[name])),
            ("items" | "additionalProperties", inner) => loosen(inner, &Value::Null),
            _ => {}
        }
    }
}
