//! The Secrets and ConfigMaps beside a tenant's objects.
//!
//! The chart gives the gateway no right to list either. Where an admin adds it, rows appear.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kbind_api::{
    catalog::Isolation,
    core::{Direction, RelatedKind, RelatedResource},
    gateway::Instance,
    names::annotation,
};
use kbind_client::watch::{self, Query};
use kube::{
    Client,
    core::{Selector, SelectorExt},
};
use serde::Deserialize;

use super::Usage;

/// Live lists for one request.
const MAX_LISTS: usize = 50;
/// Of each list.
const MAX_OBJECTS: usize = 500;

pub struct Lookup<'a> {
    client: &'a Client,
    lists: usize,
    refused: BTreeSet<RelatedKind>,
}

impl<'a> Lookup<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            lists: 0,
            refused: BTreeSet::new(),
        }
    }

    pub async fn beside(&mut self, usage: &Usage, instances: &[Instance]) -> Vec<Instance> {
        let rules = usage.grant.spec.terms().binding_rules();
        let kinds: BTreeSet<_> = rules.iter().map(|rule| rule.resource).collect();
        let isolated = usage.grant.isolation() == Some(Isolation::Tenant);
        let namespaces: BTreeMap<_, _> = instances
            .iter()
            .filter_map(|instance| Some((instance.namespace.as_ref()?, instance)))
            .collect();
        let mut rows = Vec::new();
        for (namespace, neighbour) in namespaces {
            for &kind in &kinds {
                let add = |object: ObjectMeta| {
                    let mut rules = rules.iter().filter(|rule| rule.resource == kind);
                    if let Some(rule) = rules.find(|rule| selects(rule, &object, isolated)) {
                        rows.push(Instance {
                            api: kind.plural().to_owned(),
                            related: true,
                            direction: Some(rule.direction.to_string()),
                            name: object.name.unwrap_or_default(),
                            created_at: object
                                .creation_timestamp
                                .map(|time| time.0)
                                .unwrap_or_default(),
                            ready: None,
                            state: None,
                            message: None,
                            ..neighbour.clone()
                        });
                    }
                };
                self.list(kind, namespace, add).await;
            }
        }
        rows
    }

    /// Shows each object once and keeps none, as a tenant can make their metadata large.
    async fn list(&mut self, kind: RelatedKind, namespace: &str, mut each: impl FnMut(ObjectMeta)) {
        #[derive(Deserialize)]
        struct Object {
            metadata: ObjectMeta,
        }

        if self.lists == MAX_LISTS || self.refused.contains(&kind) {
            return;
        }
        self.lists += 1;
        let query = Query {
            metadata_only: true,
            ..Query::new(format!("/api/v1/namespaces/{namespace}/{}", kind.plural()))
        };
        let mut count = 0;
        let show = |object: Object| {
            count += 1;
            if count <= MAX_OBJECTS {
                each(object.metadata);
            }
        };
        if let Err(error) = watch::list(self.client, &query, show).await {
            tracing::debug!(%error, "leaving out related {}", kind.plural());
            self.refused.insert(kind);
        }
    }
}

/// A copy from the consumer bears a mark. What a reference selects at the provider is left out:
/// the gateway keeps no object's fields.
fn selects(rule: &RelatedResource, object: &ObjectMeta, isolated: bool) -> bool {
    let is_copy = object
        .annotations
        .as_ref()
        .is_some_and(|marks| marks.contains_key(annotation::RELATED_BINDING));
    if is_copy != (rule.direction == Direction::FromConsumer) {
        return false;
    }
    let Some(selector) = &rule.selector else {
        return true;
    };
    if is_copy && isolated {
        return true;
    }
    let labels = object.labels.clone().unwrap_or_default();
    let by_label = selector
        .label_selector
        .clone()
        .map(|wanted| Selector::try_from(wanted).is_ok_and(|wanted| wanted.matches(&labels)));
    let by_name = (!selector.names.is_empty()).then(|| {
        object
            .name
            .as_ref()
            .is_some_and(|name| selector.names.contains(name))
    });
    match (by_label, by_name) {
        (None, None) => selector.references.is_empty(),
        _ => by_label != Some(false) && by_name != Some(false),
    }
}
