//! The terms that a Grant takes from its Export, and how two sets of them compare.

mod validation;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalog::{Endpoint, Export, Limits, Retention};
use crate::core::{
    ApiRef, ConflictPolicy, Direction, LogRule, RelatedKind, RelatedResource, RelatedSelector,
    ServiceRule,
};
use crate::names::label;

/// The part of a Grant that follows its Export.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// The APIs asked for.
    #[schemars(length(min = 1))]
    pub apis: Vec<ApiRef>,
    /// The conflict policy asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ConflictPolicy")]
    pub conflict_policy: Option<ConflictPolicy>,
    /// The Secret and ConfigMap rules asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related_resources: Vec<RelatedResource>,
    /// The limits asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// The endpoints asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    /// The Services asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub services: Vec<ServiceRule>,
    /// The logs asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub logs: Vec<LogRule>,
    /// The verbs asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub verbs: Vec<String>,
    /// The retention asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Retention")]
    pub retention: Option<Retention>,
}

/// What credentials may do with Secrets or ConfigMaps. Under `Shared` isolation it holds for all
/// of them, and under `Tenant` for those that a rule selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Nothing.
    None,
    /// Get, list and watch.
    Read,
    /// Also create, change and delete.
    Write,
}

impl Export {
    /// What a Grant issued now would hold.
    pub fn terms(&self) -> Terms {
        let defaults = self.spec.defaults.clone().unwrap_or_default();
        Terms {
            apis: self.spec.apis.clone(),
            conflict_policy: defaults.conflict_policy,
            related_resources: defaults.related_resources,
            limits: self.spec.limits,
            endpoints: self.spec.endpoints.clone(),
            services: self.spec.services.clone(),
            logs: self.spec.logs.clone(),
            verbs: self.spec.verbs.clone(),
            retention: self.spec.retention.clone(),
        }
    }
}

impl Terms {
    /// The rules of a bundle's binding: the declared ones, and one for the endpoint ConfigMaps.
    pub fn binding_rules(&self) -> Vec<RelatedResource> {
        let mut rules = self.related_resources.clone();
        if !self.endpoints.is_empty() {
            rules.push(endpoint_rule());
        }
        rules
    }

    /// Whether the tunnel serves any of them. A Template's instances work without their verbs.
    pub fn uses_tunnel(&self) -> bool {
        self.needs_tunnel() || !self.verbs.is_empty()
    }

    pub fn needs_tunnel(&self) -> bool {
        !self.services.is_empty() || !self.logs.is_empty()
    }

    /// What these terms open of Secrets or of ConfigMaps.
    pub fn reach(&self, kind: RelatedKind) -> Reach {
        self.binding_rules()
            .iter()
            .filter(|rule| rule.resource == kind)
            .map(|rule| match rule.direction {
                Direction::FromProvider => Reach::Read,
                Direction::FromConsumer => Reach::Write,
            })
            .max()
            .unwrap_or(Reach::None)
    }

    /// Whether credentials under these terms could do anything that they cannot under `other`.
    pub fn is_wider_than(&self, other: &Self) -> bool {
        let looser = |new: Option<u32>, old: Option<u32>| {
            old.is_some_and(|old| new.is_none_or(|new| new > old))
        };
        let is_granted = |rule: &RelatedResource| {
            let mut granted = other.binding_rules();
            granted.retain(|it| rule.types.iter().all(|type_| it.types.contains(type_)));
            rule.is_within(&granted)
        };
        let (new, old) = (
            self.limits.unwrap_or_default(),
            other.limits.unwrap_or_default(),
        );
        let is_carried = |rule: &ServiceRule| {
            let mut granted = other.services.iter();
            granted.any(|it| (&it.api, &it.name) == (&rule.api, &rule.name))
        };
        self.apis.iter().any(|api| !other.apis.contains(api))
            || !self.services.iter().all(is_carried)
            || self.logs.iter().any(|rule| !other.logs.contains(rule))
            || self.verbs.iter().any(|verb| !other.verbs.contains(verb))
            || !self.binding_rules().iter().all(is_granted)
            || self.retention_span() < other.retention_span()
            || looser(new.namespaces, old.namespaces)
            || looser(new.objects_per_namespace, old.objects_per_namespace)
    }

    fn retention_span(&self) -> Option<std::time::Duration> {
        self.retention.as_ref().map(Retention::duration)
    }

    /// Some of the fields of [`Self::differences`], as people would call them.
    pub fn in_words(fields: &[impl AsRef<str>]) -> String {
        let words = fields.iter().map(|field| match field.as_ref() {
            "apis" => "APIs",
            "conflictPolicy" => "rules for names that are taken",
            "relatedResources" => "rules for Secrets and ConfigMaps",
            "services" => "Services",
            other => other,
        });
        words.collect::<Vec<_>>().join(", ")
    }

    /// The fields in which the two differ. The order of a list is no difference.
    pub fn differences(&self, other: &Self) -> Vec<&'static str> {
        fn same<T: PartialEq>(a: &[T], b: &[T]) -> bool {
            a.iter().all(|item| b.contains(item)) && b.iter().all(|item| a.contains(item))
        }
        let policy = |terms: &Self| terms.conflict_policy.unwrap_or_default();
        let limits = |terms: &Self| terms.limits.unwrap_or_default();
        [
            ("apis", same(&self.apis, &other.apis)),
            ("conflictPolicy", policy(self) == policy(other)),
            (
                "relatedResources",
                same(&self.related_resources, &other.related_resources),
            ),
            ("limits", limits(self) == limits(other)),
            ("endpoints", same(&self.endpoints, &other.endpoints)),
            ("services", same(&self.services, &other.services)),
            ("logs", same(&self.logs, &other.logs)),
            ("verbs", same(&self.verbs, &other.verbs)),
            ("retention", self.retention_span() == other.retention_span()),
        ]
        .into_iter()
        .filter_map(|(field, equal)| (!equal).then_some(field))
        .collect()
    }
}

fn endpoint_rule() -> RelatedResource {
    RelatedResource {
        group: String::new(),
        resource: RelatedKind::ConfigMaps,
        direction: Direction::FromProvider,
        types: Vec::new(),
        selector: Some(RelatedSelector {
            label_selector: Some(LabelSelector {
                match_labels: Some([(label::ENDPOINT.to_owned(), "true".to_owned())].into()),
                match_expressions: None,
            }),
            ..Default::default()
        }),
    }
}
