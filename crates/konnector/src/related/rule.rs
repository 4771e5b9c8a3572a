//! One entry of `relatedResources`, parsed.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, Direction, RelatedKind, RelatedResource};
use kbind_api::names::{MAX_NAME, is_consumer_id};
use kbind_client::Object;
use kbind_controller::Problem;
use kbind_jsonpath::Template;
use kube::core::{Selector, SelectorExt};

use crate::routing::lists;

#[derive(PartialEq)]
pub struct Rule {
    /// As it is written.
    pub entry: RelatedResource,
    pub kind: RelatedKind,
    pub direction: Direction,
    /// Both must hold; empty names hold for any. `None` if only references select.
    filter: Option<(Selector, BTreeSet<String>)>,
    pub references: Vec<Reference>,
    /// A rule that is not valid selects nothing, and lets go of nothing either.
    pub problem: Option<Problem>,
}

#[derive(PartialEq)]
pub struct Reference {
    pub api: String,
    pub text: String,
    pub template: Rc<Template>,
}

impl Reference {
    /// The rules for Services that have `rewriteHosts`. The tunnel agent reports one that is not valid.
    pub fn to_rewritten_services(binding: &Binding) -> Vec<Self> {
        let rules = binding.spec.services.iter();
        let rules = rules.filter(|rule| rule.rewrite_hosts && lists(binding, &rule.api));
        let references = rules.filter_map(|rule| {
            Some(Self {
                api: rule.api.clone(),
                text: rule.name.clone(),
                template: Rc::new(Template::parse(&rule.name).ok()?),
            })
        });
        references.collect()
    }

    pub fn reads_status(&self) -> bool {
        self.template.may_read("status")
    }
}

impl Rule {
    pub fn all_of(binding: &Binding) -> Rc<[Self]> {
        let rules = binding.spec.related_resources.iter().enumerate();
        rules
            .map(|(index, entry)| {
                let mut rule = Self {
                    entry: entry.clone(),
                    kind: entry.resource,
                    direction: entry.direction,
                    filter: None,
                    references: Vec::new(),
                    problem: None,
                };
                if let Err(why) = rule.read(entry, binding) {
                    (rule.filter, rule.references) = (None, Vec::new());
                    rule.problem = Some(Problem::new(
                        Reason::InvalidSelector,
                        format!("spec.relatedResources[{index}]: {why}"),
                    ));
                }
                rule
            })
            .collect()
    }

    fn read(&mut self, entry: &RelatedResource, binding: &Binding) -> Result<(), String> {
        if !entry.group.is_empty() {
            return Err(format!(
                "{} are in the group \"\"; remove the group",
                entry.resource.plural()
            ));
        }
        if let Some((selector, names)) = entry.filter() {
            self.filter = Some((labels(selector)?, names.iter().cloned().collect()));
        }
        for reference in entry.references().iter().cloned() {
            let (api, text) = (reference.api, reference.name);
            let template = Template::parse(&text).map_err(|error| format!("{text:?}: {error}"))?;
            if !lists(binding, &api) {
                return Err(format!(
                    "the reference reads {api:?}, which is not in spec.apis"
                ));
            }
            if entry.direction == Direction::FromConsumer && template.may_read("status") {
                return Err(format!(
                    "{text:?} may read status, which would let the provider choose what is sent to it"
                ));
            }
            self.references.push(Reference {
                api,
                text,
                template: Rc::new(template),
            });
        }
        Ok(())
    }

    /// `None` if that is not known. `refers` says whether a bound object names the source.
    pub fn selects(
        &self,
        source: &Object,
        refers: impl Fn(&Reference) -> Option<bool>,
    ) -> Option<bool> {
        let filtered = self.filter.as_ref().is_some_and(|(labels, names)| {
            let own = || {
                source
                    .labels
                    .iter()
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
                    .collect()
            };
            (names.is_empty() || names.contains(&*source.key.name)) && labels.matches(&own())
        });
        let valid = self.problem.is_none().then_some(filtered);
        any([valid]
            .into_iter()
            .chain(self.references.iter().map(refers)))
    }
}

/// True if one is, else unknown if one is.
pub fn any(verdicts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let mut verdict = Some(false);
    for next in verdicts {
        match next {
            Some(true) => return next,
            Some(false) => {}
            None => verdict = None,
        }
    }
    verdict
}

/// Refuses what the API server would: a selector that can never match is a mistake.
fn labels(selector: LabelSelector) -> Result<Selector, String> {
    let is_key = |key: &str| match key.split_once('/') {
        Some((domain, name)) => {
            !domain.is_empty()
                && domain.len() <= MAX_NAME
                && domain.split('.').all(is_consumer_id)
                && is_consumer_id(name)
        }
        None => is_consumer_id(key),
    };
    let mut pairs: Vec<_> = selector
        .match_labels
        .iter()
        .flatten()
        .map(|(key, value)| (key, vec![value.clone()]))
        .collect();
    for expression in selector.match_expressions.iter().flatten() {
        let (key, values) = (
            &expression.key,
            expression.values.clone().unwrap_or_default(),
        );
        match (expression.operator.as_str(), values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {
                pairs.push((key, values));
            }
            (operator @ ("In" | "NotIn"), _) => {
                return Err(format!("{operator} on the label {key:?} needs values"));
            }
            (operator @ ("Exists" | "DoesNotExist"), _) => {
                return Err(format!("{operator} on the label {key:?} takes no values"));
            }
            (operator, _) => {
                return Err(format!(
                    "{operator:?} is no operator; use In, NotIn, Exists or DoesNotExist"
                ));
            }
        }
    }
    for (key, values) in pairs {
        if !is_key(key) {
            return Err(format!("{key:?} is not a valid label key"));
        }
        if let Some(value) = values
            .iter()
            .find(|value| !value.is_empty() && !is_consumer_id(value))
        {
            return Err(format!("{value:?} is not a valid label value"));
        }
    }
    selector.try_into().map_err(|error| format!("{error}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::store::object_of;

    fn rule(direction: &str, selector: &Value) -> Rc<[Rule]> {
        let rules = json!([{"resource": "secrets", "direction": direction, "selector": selector}]);
        let spec = json!({"connectionRef": {"name": "c"}, "apis": [{"name": "w.x.io"}], "relatedResources": rules});
        Rule::all_of(&Binding::new("b", serde_json::from_value(spec).unwrap()))
    }

    #[test]
    fn labels_and_names_must_both_hold_and_references_add_to_them() {
        let secret = object_of(&json!({"metadata": {"name": "a", "labels": {"k": "v"}}}));
        let references = json!([{"api": "w.x.io", "name": "{.spec.s}"}]);
        for (selector, named, expected) in [
            (json!(null), None, Some(true)),
            (
                json!({"labelSelector": {"matchLabels": {"k": "v"}}, "names": ["b"]}),
                None,
                Some(false),
            ),
            (
                json!({"labelSelector": {"matchLabels": {"k": "w"}}, "names": ["a"]}),
                None,
                Some(false),
            ),
            (
                json!({"names": ["b"], "references": references}),
                Some(true),
                Some(true),
            ),
            (
                json!({"names": ["a"], "references": references}),
                None,
                Some(true),
            ),
            (json!({"references": references}), Some(false), Some(false)),
            (json!({"references": references}), None, None),
        ] {
            assert_eq!(
                rule("FromProvider", &selector)[0].selects(&secret, |_| named),
                expected,
                "{selector}"
            );
        }
    }

    #[test]
    fn a_bad_rule_names_its_fault_and_decides_nothing() {
        let secret = object_of(&json!({"metadata": {"name": "a"}}));
        let expression = |expression| json!({"labelSelector": {"matchExpressions": [expression]}});
        let reference = |api, name| json!({"references": [{"api": api, "name": name}]});
        for (selector, words) in [
            (
                expression(json!({"key": "k", "operator": "Like"})),
                "no operator",
            ),
            (
                expression(json!({"key": "k", "operator": "NotIn", "values": []})),
                "needs values",
            ),
            (
                expression(json!({"key": "a b", "operator": "DoesNotExist"})),
                "label key",
            ),
            (
                json!({"labelSelector": {"matchLabels": {"k": "a,b"}}}),
                "label value",
            ),
            (reference("w.x.io", "{.spec["), "JSONPath"),
            (reference("other.x.io", "{.spec.s}"), "not in spec.apis"),
            (reference("w.x.io", "{..name}"), "may read status"),
        ] {
            let rule = &rule("FromConsumer", &selector)[0];
            assert!(
                rule.problem.as_ref().unwrap().message.contains(words),
                "{selector}"
            );
            assert_eq!(rule.selects(&secret, |_| Some(true)), None);
        }
    }
}
