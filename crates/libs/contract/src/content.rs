//! The checks that need a bundle's files: that they exist, and that the contract passes its schemas.

use kbind_api::contracts::{Issue, Override};
use serde_json::Value;

use crate::bundle::{Bundle, is_yaml};
use crate::json_schema::{self, JsonSchema};
use crate::model::Contract;

/// Puts the overrides into both forms of a contract.
pub fn apply(
    bundle: &Bundle,
    overrides: &[Override],
    contract: &mut Contract,
    document: &mut Value,
) -> Vec<Issue> {
    let mut issues = Vec::new();
    for (number, Override { name, values }) in overrides.iter().enumerate() {
        let mut all = contract.configurations.iter_mut();
        let Some(configuration) = all.find(|it| it.name == *name) else {
            let path = format!("spec.overrides.configurations[{number}].name");
            issues.push(Issue::new(
                "UNKNOWN_CONFIGURATION",
                path,
                format!("the contract has no configuration {name:?}"),
            ));
            continue;
        };
        let schema = configuration
            .schema
            .as_ref()
            .and_then(|path| bundle.document(path).ok())
            .unwrap_or_default();
        for (key, text) in values {
            let wanted = &schema["properties"][key]["type"];
            let allows = |name: &str| {
                wanted == name
                    || wanted
                        .as_array()
                        .is_some_and(|all| all.iter().any(|it| it == name))
            };
            let typed = serde_json::from_str(text).ok().filter(|value| match value {
                _ if allows("string") => false,
                Value::Bool(_) => allows("boolean"),
                Value::Number(_) => allows("integer") || allows("number"),
                _ => false,
            });
            configuration
                .values
                .insert(key.clone(), typed.unwrap_or_else(|| text.as_str().into()));
        }
    }
    for (at, configuration) in contract
        .configurations
        .iter()
        .enumerate()
        .filter(|(_, it)| !it.values.is_empty())
    {
        document["configurations"][at]["values"] = configuration.values.clone().into();
    }
    issues
}

pub fn errors(bundle: &Bundle, contract: &Contract) -> Vec<Issue> {
    let mut issues = Vec::new();
    for (at, interface) in contract.interfaces.iter().enumerate() {
        let (Some(file), path) = (&interface.contract, format!("interfaces[{at}].contract")) else {
            continue;
        };
        match bundle.file(file) {
            Err(why) => issues.push(Issue::new("FILE_NOT_FOUND", path, why)),
            Ok(_) if is_yaml(file) => issues.extend(
                bundle
                    .document(file)
                    .err()
                    .map(|why| Issue::new("INVALID_CONTRACT_FILE", path, why)),
            ),
            Ok(_) => {}
        }
    }
    for (at, configuration) in contract.configurations.iter().enumerate() {
        let path = format!("configurations[{at}]");
        match configuration
            .schema
            .as_ref()
            .map(|file| compile(bundle, file, "CONFIG", &format!("{path}.schema")))
        {
            Some(Err(issue)) => issues.push(issue),
            // A configuration without values only publishes its schema.
            Some(Ok(schema)) if !configuration.values.is_empty() => {
                schema.check(&configuration.values.clone().into(), |error| {
                    let path = json_schema::path(&format!("{path}.values"), error);
                    issues.push(Issue::new(
                        "CONFIG_VALUES_VALIDATION_FAILED",
                        path,
                        json_schema::message(error),
                    ));
                });
            }
            _ => {}
        }
    }
    issues
}

/// What the contract's bundled policies find.
pub fn violations(bundle: &Bundle, contract: &Contract, document: &Value) -> Vec<Issue> {
    let all = contract.policies.iter().enumerate();
    let found = all.filter_map(|(at, policy)| {
        Some(check_policy(
            bundle,
            policy.schema.as_ref()?,
            (&policy.name, &format!("policies[{at}].schema")),
            document,
        ))
    });
    found.flatten().collect()
}

/// What the policy in one file of `bundle` finds in the contract `document`. `path` is the field of
/// that contract which brings in the policy called `name`.
pub fn check_policy(
    bundle: &Bundle,
    file: &str,
    (name, path): (&str, &str),
    document: &Value,
) -> Vec<Issue> {
    let mut issues = Vec::new();
    match compile(bundle, file, "POLICY", path) {
        Err(issue) => issues.push(issue),
        Ok(schema) => schema.check(document, |error| {
            let place = Some(json_schema::path("", error)).filter(|it| !it.is_empty());
            let message = format!(
                "against the policy {name:?}, {}",
                json_schema::message(error)
            );
            issues.push(Issue::new(
                "POLICY_VIOLATION",
                place.as_deref().unwrap_or(crate::bundle::CONTRACT_FILE),
                message,
            ));
        }),
    }
    issues
}

fn compile(bundle: &Bundle, file: &str, word: &str, path: &str) -> Result<JsonSchema, Issue> {
    bundle
        .file(file)
        .map_err(|why| Issue::new("FILE_NOT_FOUND", path, why))?;
    let document = bundle
        .document(file)
        .map_err(|why| Issue::new(&format!("INVALID_{word}_JSON"), path, why))?;
    JsonSchema::compile(bundle, file, document)
        .map_err(|why| Issue::new(&format!("INVALID_{word}_SCHEMA"), path, why))
}
