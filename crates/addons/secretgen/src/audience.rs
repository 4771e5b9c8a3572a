//! Which namespaces a SecretExport reaches.

use kbind_api::secretgen::{EXCLUDED_FROM_WILDCARD, Operator, SecretExportSpec, WEIGHT};
use kbind_client::Object;
use kbind_jsonpath::Template;
use serde_json::Value;

use crate::error::Error;
use crate::owner::Owner;

/// How a namespace was chosen, from the least deliberate way to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Wildcard,
    Selector,
    Name,
}

pub struct Audience {
    names: Vec<String>,
    selector: Vec<(Template, Operator, Vec<String>)>,
    /// `None` if the annotation is no number.
    pub weight: Option<f64>,
}

impl Audience {
    /// An export that is not valid reaches nobody.
    pub fn of(export: &Object) -> Result<Self, Error> {
        let spec: SecretExportSpec = export.spec()?;
        let mut names = spec.to_namespaces;
        names.push(spec.to_namespace);
        names.retain(|name| !name.is_empty());
        let mut selector = Vec::new();
        for (index, mut test) in spec
            .dangerous_to_namespaces_selector
            .into_iter()
            .enumerate()
        {
            let invalid = |why: &str| {
                Error::Invalid(format!(
                    "spec.dangerousToNamespacesSelector[{index}]: {why}"
                ))
            };
            let path = Template::parse(&format!("{{.{}}}", test.key.trim_start_matches('.')))
                .map_err(|error| invalid(&format!("key: {error}")))?;
            test.values.extend(test.value);
            if test.values.is_empty() == matches!(test.operator, Operator::In | Operator::NotIn) {
                return Err(invalid(
                    "In and NotIn need values, and the other operators take none",
                ));
            }
            selector.push((path, test.operator, test.values));
        }
        if names.is_empty() && selector.is_empty() {
            return Err(Error::Invalid(
                "set spec.toNamespace, spec.toNamespaces or spec.dangerousToNamespacesSelector"
                    .to_owned(),
            ));
        }
        let weight = export
            .annotations
            .get(WEIGHT)
            .map_or("0", str::trim)
            .parse()
            .ok();
        Ok(Self {
            names,
            selector,
            weight: weight.filter(|weight: &f64| weight.is_finite()),
        })
    }

    pub fn reaches(&self, namespace: &Value) -> Option<Reach> {
        let metadata = &namespace["metadata"];
        let passes = |(path, operator, values): &(Template, Operator, Vec<String>)| {
            let found: Vec<_> = path.values(namespace).into_iter().flatten().collect();
            let is_listed = found
                .iter()
                .any(|text| values.iter().any(|value| value == text));
            match operator {
                Operator::In => is_listed,
                Operator::NotIn => !is_listed,
                Operator::Exists => !found.is_empty(),
                Operator::DoesNotExist => found.is_empty(),
            }
        };
        if self.names.iter().any(|name| metadata["name"] == *name) {
            Some(Reach::Name)
        } else if !self.selector.is_empty() && self.selector.iter().all(passes) {
            Some(Reach::Selector)
        } else {
            let is_excluded = !metadata["annotations"][EXCLUDED_FROM_WILDCARD].is_null();
            (!is_excluded && self.names.iter().any(|name| name == "*")).then_some(Reach::Wildcard)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn audience(spec: &Value) -> Result<Audience, Error> {
        Audience::of(
            &serde_json::from_str(&json!({"metadata": {"name": "a"}, "spec": spec}).to_string())
                .unwrap(),
        )
    }

    #[test]
    fn a_namespace_must_pass_every_test_of_a_selector() {
        let namespace =
            json!({"metadata": {"name": "a", "labels": {"team": "db", "a.io/empty": ""}}});
        let test = |key: &str, operator: &str, values: &[&str]| json!({"key": format!("metadata.labels{key}"), "operator": operator, "values": values});
        for (tests, expected) in [
            (vec![test(".team", "In", &["web", "db"])], true),
            (vec![test(".team", "NotIn", &["db"])], false),
            (vec![test(".other", "In", &[""])], false),
            (vec![test(".other", "NotIn", &["db"])], true),
            (vec![test(r"['a\.io/empty']", "Exists", &[])], true),
            (vec![test(r"['a\.io/empty']", "DoesNotExist", &[])], false),
            (
                vec![test(".team", "Exists", &[]), test(".other", "Exists", &[])],
                false,
            ),
        ] {
            let spec = json!({"dangerousToNamespacesSelector": tests});
            assert_eq!(
                audience(&spec).unwrap().reaches(&namespace).is_some(),
                expected,
                "{spec}"
            );
        }
    }

    #[test]
    fn an_export_to_nobody_or_by_a_test_that_means_nothing_is_refused() {
        let selector = |test| json!({"dangerousToNamespacesSelector": [test]});
        for spec in [
            json!({"toNamespaces": [""]}),
            selector(json!({"key": "metadata.name", "operator": "NotIn"})),
            selector(json!({"key": "metadata.name", "operator": "Is", "values": ["a"]})),
            selector(json!({"key": "metadata[", "operator": "DoesNotExist"})),
        ] {
            assert!(audience(&spec).is_err(), "{spec}");
        }
    }
}
