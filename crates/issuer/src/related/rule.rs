//! What a tenant's plan asks for in one namespace, and its rules in the form that is evaluated.

use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind, RelatedResource};
use kbind_client::Key;
use kbind_jsonpath::Template;
use kube::api::ApiResource;
use kube::core::Selector;

use crate::exported::ExportedApi;

/// One Grant's rules in one namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    pub grant: String,
    pub rules: Vec<RelatedResource>,
    /// The granted APIs.
    pub apis: Vec<Arc<ExportedApi>>,
    /// The claims that are told the result.
    pub claims: Vec<Key>,
}

impl Opening {
    /// Whether both need the same watches.
    pub fn selects_like(&self, other: &Self) -> bool {
        (&self.grant, &self.rules, &self.apis) == (&other.grant, &other.rules, &other.apis)
    }
}

pub struct Rule {
    pub grant: String,
    pub kind: RelatedKind,
    pub direction: Direction,
    /// Both must hold, and no names hold for any. It is `None` if only references select.
    pub filter: Option<(Selector, Vec<String>)>,
    pub references: Vec<Reference>,
    pub types: Vec<String>,
}

pub struct Reference {
    pub api: String,
    pub resource: ApiResource,
    pub template: Template,
    pub chooser: Chooser,
}

/// Who decides on the names that a reference gives.
#[derive(Clone, Copy)]
pub enum Chooser {
    /// Each has fixed text.
    Export,
    /// They are read from a status, where an operator may also repeat what the tenant wrote.
    Operator,
    Tenant,
}

impl Rule {
    /// A part that is not valid selects nothing. The Grant's status objects to it.
    pub fn all_of(openings: &[Opening]) -> Arc<[Self]> {
        let rules = openings.iter().flat_map(|opening| {
            let valid = opening.rules.iter().filter(|rule| rule.group.is_empty());
            valid.map(|rule| Self::new(rule, opening))
        });
        rules.collect()
    }

    fn new(rule: &RelatedResource, opening: &Opening) -> Self {
        let references = rule.references().iter().filter_map(|reference| {
            let api = opening.apis.iter().find(|api| api.name == reference.api)?;
            let template = Template::parse(&reference.name).ok()?;
            let is_operators = api.has_status_subresource
                && !template.may_read("spec")
                && !template.may_read("metadata")
                && template.may_read("status");
            Some(Reference {
                api: api.name.clone(),
                resource: api.resource()?,
                chooser: match (template.has_fixed_text(), is_operators) {
                    (true, _) => Chooser::Export,
                    (false, true) => Chooser::Operator,
                    (false, false) => Chooser::Tenant,
                },
                template,
            })
        });
        let filter = rule.filter();
        Self {
            grant: opening.grant.clone(),
            kind: rule.resource,
            direction: rule.direction,
            filter: filter
                .and_then(|(labels, names)| Some((labels.try_into().ok()?, names.into()))),
            references: references.collect(),
            types: rule.types.clone(),
        }
    }

    /// Whether its filter lets this name through, whatever the labels.
    pub fn admits(&self, name: &str) -> bool {
        self.filter
            .as_ref()
            .is_some_and(|(_, names)| names.is_empty() || names.iter().any(|it| it == name))
    }
}
