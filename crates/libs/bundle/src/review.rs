//! What binding a service lets it read and write in the consumer's cluster, in plain words.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kbind_api::core::{
    ConflictPolicy, Direction, LogRule, RelatedResource, RelatedSelector, ServiceRule,
};
use kbind_api::gateway::ExportDetail;
use kbind_jsonpath::Template;

/// What a consumer agrees to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    /// CRD names.
    pub apis: Vec<String>,
    pub related: Vec<RelatedResource>,
    pub services: Vec<ServiceRule>,
    /// Whether the tenant has namespaces of its own at the provider.
    pub isolated: bool,
    /// Whether a copy may replace an object that kbind did not write.
    pub adopts: bool,
    /// The namespace of a Binding; a ClusterBinding has none.
    pub namespace: Option<String>,
}

/// One sentence of the review.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    pub kind: Kind,
    /// Holds names that the provider chose: escape it for the page or the terminal.
    pub text: String,
    /// Whether it deserves a warning's look.
    pub risky: bool,
}

/// What a sentence is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Data that leaves the consumer's cluster.
    Read,
    /// What is put into the consumer's cluster.
    Write,
    /// How the tenant is kept at the provider.
    Note,
}

impl Kind {
    /// In the order to show them.
    pub const ALL: [Self; 3] = [Self::Read, Self::Write, Self::Note];

    /// The heading over its sentences.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Read => "Reads from your cluster",
            Self::Write => "Writes to your cluster",
            Self::Note => "At the provider",
        }
    }
}

impl Terms {
    /// The terms that a catalog entry offers.
    pub fn offered(export: &ExportDetail, namespace: Option<&str>) -> Self {
        Self {
            apis: export.export.apis.clone(),
            related: export.related_rules.clone(),
            services: export.services.clone(),
            isolated: export.isolation == "Tenant",
            adopts: export.conflict_policy == ConflictPolicy::Adopt,
            namespace: namespace.map(str::to_owned),
        }
    }

    /// The rules that would send up Secrets or ConfigMaps that nobody singled out.
    pub fn untrusted(&self) -> impl Iterator<Item = &RelatedResource> {
        self.related.iter().filter(|rule| is_untrusted(rule))
    }

    fn roles_text(&self, place: &str) -> String {
        let reach: Vec<_> = self
            .related_kinds()
            .iter()
            .map(|kind| format!("all {kind}s"))
            .collect();
        let reach = list(&[vec!["those objects".to_owned()], reach].concat(), "and");
        let people = match self.namespace {
            None => "and let the built-in roles admin, edit and view use the objects",
            Some(_) => "and add nothing to the built-in roles admin, edit and view",
        };
        format!("Roles that let the konnector reach {reach} {place}, {people}")
    }

    fn related_kinds(&self) -> Vec<String> {
        let kinds: BTreeSet<_> = self.related.iter().map(|rule| rule.resource).collect();
        kinds.iter().map(|kind| kind.kind().to_owned()).collect()
    }

    /// The review, grouped by [`Kind`].
    pub fn describe(&self) -> Vec<Permission> {
        let place = match &self.namespace {
            Some(namespace) => format!("in the namespace {namespace}"),
            None => "in any namespace".to_owned(),
        };
        let apis = list(&self.apis, "and");
        let say = |kind, risky, text| Permission { kind, text, risky };
        let rules = |direction, kind| {
            let place = &place;
            let rules = self
                .related
                .iter()
                .filter(move |rule| rule.direction == direction);
            rules.map(move |rule| say(kind, is_untrusted(rule), rule_text(rule, place)))
        };

        let mut review = vec![say(
            Kind::Read,
            false,
            format!("Your {apis} objects {place}"),
        )];
        review.extend(rules(Direction::FromConsumer, Kind::Read));
        let crds = if self.apis.len() == 1 { "CRD" } else { "CRDs" };
        let writes = format!("The {crds} {apis}, and the status and Events of your objects");
        review.push(say(Kind::Write, false, writes));
        review.push(say(Kind::Write, false, self.roles_text(&place)));
        review.extend(rules(Direction::FromProvider, Kind::Write));
        if self.adopts && rules(Direction::FromProvider, Kind::Write).next().is_some() {
            let text =
                "These replace any of your own that have the same name (conflictPolicy Adopt)";
            review.push(say(Kind::Write, true, text.to_owned()));
        }
        for rule in &self.services {
            let text = format!(
                "{}, {place}. Your pods reach the provider through them",
                service_text(rule)
            );
            // The provider writes the status, so it could take any name that your pods look up.
            let is_open = Template::parse(&rule.name).is_ok_and(|it| it.may_read("status"));
            let warning = if is_open {
                ", and it can choose their names"
            } else {
                ""
            };
            review.push(say(Kind::Write, is_open, text + warning));
        }

        let tenancy = if self.isolated {
            "Your objects live in namespaces that no other tenant can read"
        } else {
            "Tenants are not isolated: others may be able to read and change your objects"
        };
        review.push(say(Kind::Note, !self.isolated, tenancy.to_owned()));
        let kinds = self.related_kinds();
        if !kinds.is_empty() && !self.isolated {
            let kinds = list(&kinds, "and");
            let text = format!(
                "Your credentials reach every {kinds} in the namespaces that they cover, selected or not"
            );
            review.push(say(Kind::Note, false, text));
        }
        review
    }
}

/// The review of a catalog entry. Its logs and its verbs are terms that no bundle shows.
pub fn of_export(export: &ExportDetail, terms: &Terms) -> Vec<Permission> {
    let logs = export.logs.iter().map(|rule| Permission {
        kind: Kind::Note,
        text: format!("Your tenant's members can read the {}", log_text(rule)),
        risky: false,
    });
    let verbs = verbs_text(&export.verbs).filter(|_| terms.isolated);
    let verbs = verbs.map(|verbs| Permission {
        kind: Kind::Note,
        text: format!("Your tenant's members can call {verbs}"),
        risky: false,
    });
    let described = terms.describe().into_iter();
    described.chain(logs).chain(verbs).collect()
}

pub fn verbs_text(verbs: &[String]) -> Option<String> {
    (!verbs.is_empty()).then(|| format!("these verbs on instances: {}", list(verbs, "and")))
}

pub fn service_text(rule: &ServiceRule) -> String {
    let hosts = if rule.rewrite_hosts {
        ", whose hosts are rewritten in what is delivered"
    } else {
        ""
    };
    format!(
        "Services named by {} of your {}{hosts}",
        rule.name, rule.api
    )
}

pub fn log_text(rule: &LogRule) -> String {
    format!(
        "logs of the pods selected by {} of your {}",
        rule.selector, rule.api
    )
}

fn is_untrusted(rule: &RelatedResource) -> bool {
    rule.direction == Direction::FromConsumer && rule.selector.as_ref().is_none_or(is_open)
}

/// Whether it matches an object that has no labels and a name that it does not know.
fn is_open(selector: &RelatedSelector) -> bool {
    if !selector.names.is_empty() {
        return false;
    }
    let Some(labels) = &selector.label_selector else {
        return selector.references.is_empty();
    };
    let mut expressions = labels.match_expressions.iter().flatten();
    labels.match_labels.iter().flatten().next().is_none()
        && !expressions.any(|e| matches!(e.operator.as_str(), "In" | "Exists"))
}

fn rule_text(rule: &RelatedResource, place: &str) -> String {
    let kind = rule.resource.kind();
    match rule.selector.as_ref().and_then(selector_text) {
        Some(which) => format!("{kind}s {which}, {place}"),
        None if rule.direction == Direction::FromConsumer => format!("Every {kind} {place}"),
        None => format!("Any {kind} that the provider puts beside your objects, {place}"),
    }
}

/// Which objects a selector picks, to follow a noun; `None` when it picks them all.
pub fn selector_text(selector: &RelatedSelector) -> Option<String> {
    let mut both = Vec::new();
    if !selector.names.is_empty() {
        both.push(format!("named {}", list(&selector.names, "or")));
    }
    if let Some(labels) = &selector.label_selector {
        match labels_text(labels) {
            Some(labels) => both.push(format!("whose labels match {labels}")),
            None if both.is_empty() => return None,
            None => {}
        }
    }
    let direct = (!both.is_empty()).then(|| both.join(" and "));
    let references = selector.references.iter();
    let references = references.map(|r| format!("named by {} of your {}", r.name, r.api));
    let all: Vec<_> = direct.into_iter().chain(references).collect();
    (!all.is_empty()).then(|| all.join(", or "))
}

/// In the syntax of `kubectl -l`.
fn labels_text(selector: &LabelSelector) -> Option<String> {
    let labels = selector.match_labels.iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={value}"));
    let expressions = selector.match_expressions.iter().flatten().map(|e| {
        let values = e.values.as_deref().unwrap_or_default().join(",");
        match e.operator.as_str() {
            "Exists" => e.key.clone(),
            "DoesNotExist" => format!("!{}", e.key),
            operator => format!("{} {} ({values})", e.key, operator.to_lowercase()),
        }
    });
    let terms: Vec<_> = labels.chain(expressions).collect();
    (!terms.is_empty()).then(|| terms.join(","))
}

fn list(items: &[String], conjunction: &str) -> String {
    match items {
        [head @ .., last] if !head.is_empty() => {
            format!("{} {conjunction} {last}", head.join(", "))
        }
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn terms(direction: &str, selector: &Value) -> Terms {
        let rule = json!({"resource": "secrets", "direction": direction, "selector": selector});
        Terms {
            apis: vec!["dbs.example.com".into()],
            related: vec![serde_json::from_value(rule).unwrap()],
            services: Vec::new(),
            isolated: true,
            adopts: false,
            namespace: Some("web".into()),
        }
    }

    #[test]
    fn a_selector_that_singles_out_nothing_is_untrusted() {
        let reference = json!([{"api": "dbs.example.com", "name": "{.spec.secret}"}]);
        let only = |operator| json!({"labelSelector": {"matchExpressions": [{"key": "a", "operator": operator}]}});
        let cases = [
            (Value::Null, true),
            (json!({}), true),
            (json!({"labelSelector": {"matchLabels": {}}}), true),
            (json!({"labelSelector": {}, "references": reference}), true),
            (only("DoesNotExist"), true),
            (only("NotIn"), true),
            (only("Exists"), false),
            (json!({"labelSelector": {"matchLabels": {"a": "b"}}}), false),
            (json!({"labelSelector": {}, "names": ["a"]}), false),
            (json!({"references": reference}), false),
        ];
        for (selector, untrusted) in cases {
            let up = terms("FromConsumer", &selector);
            assert_eq!(up.untrusted().count(), usize::from(untrusted), "{selector}");
            assert_eq!(up.describe()[1].risky, untrusted, "{selector}");
            assert_eq!(terms("FromProvider", &selector).untrusted().count(), 0);
        }
    }

    #[test]
    fn a_service_whose_name_the_provider_chooses_is_a_risk() {
        for (name, risks) in [("{.metadata.name}-rw", 0), ("{.status.service}", 1)] {
            let mut terms = terms("FromProvider", &Value::Null);
            terms.services =
                serde_json::from_value(json!([{"api": "dbs.example.com", "name": name}])).unwrap();
            assert_eq!(terms.describe().iter().filter(|it| it.risky).count(), risks);
        }
    }

    #[test]
    fn adopting_is_a_risk_only_where_something_comes_down() {
        let risks = |direction| {
            let terms = Terms {
                adopts: true,
                ..terms(direction, &json!({"names": ["a"]}))
            };
            terms.describe().iter().filter(|p| p.risky).count()
        };
        assert_eq!((risks("FromProvider"), risks("FromConsumer")), (1, 0));
    }

    #[test]
    fn the_review_says_what_crosses_in_which_direction() {
        let selector = json!({
            "names": ["a", "b"],
            "labelSelector": {"matchLabels": {"app": "db"}},
            "references": [{"api": "dbs.example.com", "name": "{.spec.secret}"}],
        });
        let review = terms("FromProvider", &selector).describe();
        let review: Vec<_> = review.iter().map(|p| (p.kind, p.text.as_str())).collect();
        assert_eq!(
            review,
            [
                (
                    Kind::Read,
                    "Your dbs.example.com objects in the namespace web"
                ),
                (
                    Kind::Write,
                    "The CRD dbs.example.com, and the status and Events of your objects"
                ),
                (
                    Kind::Write,
                    "Roles that let the konnector reach those objects and all Secrets in the namespace web, and add nothing to the built-in roles admin, edit and view"
                ),
                (
                    Kind::Write,
                    "Secrets named a or b and whose labels match app=db, or named by {.spec.secret} of your dbs.example.com, in the namespace web"
                ),
                (
                    Kind::Note,
                    "Your objects live in namespaces that no other tenant can read"
                ),
            ]
        );
    }
}
