//! One instance's way through the graph.
//!
//! The caller takes the resources in order. For each it asks for the [`Step`], carries it out, and
//! tells [`Run::observe`] which objects there now are; later resources and the status read those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kbind_api::templates::Kind;
use kbind_api::templates::development::Component;
use serde_json::{Map, Value as Json, json};

use crate::development::pod;
use crate::document::{Located, Text};
use crate::{Blueprint, FieldError, Resource, placement, platform, values};
use kbind_cel::{Fault, Scope, Value, from_object, type_name};

const MAX_ITEMS: usize = 1000;

/// What to do about one resource.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Apply these manifests; or, for an `externalRef`, read what the one manifest names.
    Go(Vec<Json>),
    /// It is not part of this instance.
    Skip,
    /// The resource with this id must be ready first.
    After(String),
    /// A field that it reads does not exist, or not yet.
    Missing(FieldError),
    Failed(FieldError),
}

pub struct Run<'a> {
    blueprint: &'a Blueprint,
    namespace: String,
    fqdn: Option<Json>,
    is_development: bool,
    scope: Scope,
    schemas: Option<&'a BTreeMap<Kind, Json>>,
    ready: BTreeSet<&'a str>,
    skipped: BTreeSet<&'a str>,
    /// In a preview: what was left as it is written, for want of a cluster.
    unresolved: Option<Vec<FieldError>>,
}

impl<'a> Run<'a> {
    /// `instance` is an object of the published API, with a name and a namespace.
    pub fn new(blueprint: &'a Blueprint, instance: &Json) -> Self {
        let metadata = &instance["metadata"];
        let mut spec = values::with_defaults(&blueprint.defaults, &instance["spec"]);
        let Blueprint { schema, api, .. } = blueprint;
        platform::stamp(&mut spec, instance, blueprint);
        let fqdn = spec["expose"].get("fqdn").cloned();
        // These change with each write of the status, which would then never rest.
        let mut metadata = metadata.as_object().cloned().unwrap_or_default();
        metadata.retain(|field, _| !["resourceVersion", "managedFields"].contains(&field.as_str()));
        let root = json!({
            "apiVersion": api.api_version(), "kind": api.kind, "metadata": metadata, "spec": spec,
        });
        let mut scope = Scope::default();
        let kind = Kind::new(&api.api_version(), &api.kind);
        scope.define(
            "schema",
            from_object(
                &root,
                kind.group(),
                &kind.kind,
                &json!({"properties": {"spec": schema}}),
            ),
        );
        for resource in blueprint.resources() {
            scope.declare(&resource.id);
        }
        Self {
            blueprint,
            namespace: root["metadata"]["namespace"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            fqdn: fqdn.filter(|_| platform::declares_fqdn(schema)),
            is_development: blueprint.development_of(instance).is_some(),
            scope,
            schemas: None,
            ready: BTreeSet::new(),
            skipped: BTreeSet::new(),
            unresolved: None,
        }
    }

    /// Gives the fields of other resources the types that the schemas of their kinds declare.
    #[must_use]
    pub fn with_schemas(mut self, schemas: &'a BTreeMap<Kind, Json>) -> Self {
        self.schemas = Some(schemas);
        self
    }

    /// A run without a cluster: nothing waits, and a string without a value stays as it is written.
    pub fn preview(blueprint: &'a Blueprint, instance: &Json) -> Self {
        Self {
            unresolved: Some(Vec::new()),
            ..Self::new(blueprint, instance)
        }
    }

    pub fn unresolved(&self) -> &[FieldError] {
        self.unresolved.as_deref().unwrap_or_default()
    }

    /// Allows this run only a small share of what one may cost.
    pub fn ration(&mut self) {
        self.scope.budget.ration();
    }

    /// Whether it has cost all that it may, so that every further expression fails.
    pub fn is_spent(&mut self) -> bool {
        self.scope.budget.spend(0).is_err()
    }

    /// The names that a resource's objects will have, if that can be told before its turn.
    pub fn names(&mut self, resource: &Resource) -> Option<BTreeSet<String>> {
        let combinations = self.combinations(resource).ok()?.into_iter();
        let name = |variables| {
            let fill = |scope: &mut Scope| resource.name.fill(scope, &mut |_, fault| Err(fault));
            Some(self.scope.with(variables, fill).ok()??.as_str()?.to_owned())
        };
        combinations.map(name).collect()
    }

    /// `resource` as it is in the instance's mode, with its component if that makes a difference.
    fn in_mode(&self, resource: &'a Resource) -> (&'a Resource, Option<&'a Component>) {
        match resource.in_development.as_deref() {
            Some((other, component)) if self.is_development => (other, Some(component)),
            _ => (resource, None),
        }
    }

    pub fn step(&mut self, resource: &'a Resource) -> Step {
        let (resource, component) = self.in_mode(resource);
        let needs = || resource.needs.iter().map(String::as_str);
        let waits_for = needs().find(|id| self.unresolved.is_none() && !self.ready.contains(id));
        let included = if needs().any(|id| self.skipped.contains(id)) {
            Ok(false)
        } else {
            self.is_included(resource)
        };
        let manifests = match (included, waits_for) {
            (Ok(false), _) => {
                self.skipped.insert(&resource.id);
                return Step::Skip;
            }
            (_, Some(id)) => return Step::After(id.to_owned()),
            (included, None) => included.and_then(|_| self.manifests(resource)),
        };
        match manifests {
            Ok(mut manifests) => {
                if let Some((manifest, component)) = manifests.first_mut().zip(component) {
                    pod::complete(manifest, component);
                }
                Step::Go(manifests)
            }
            Err(located @ (_, Fault::Missing(_))) => Step::Missing(field_error(located)),
            Err(located) => Step::Failed(field_error(located)),
        }
    }

    fn is_included(&mut self, resource: &Resource) -> Result<bool, Located> {
        let mut included = Ok(true);
        for condition in &resource.include_when {
            // A resource that is on its way may look otherwise in a moment.
            let is_settled = self.unresolved.is_some()
                || condition.references().all(|reference| {
                    reference.variable == "schema"
                        || self.ready.contains(reference.variable.as_str())
                });
            match is_settled.then(|| condition.holds(&mut self.scope)) {
                Some(Ok(false)) => return Ok(false),
                Some(outcome) => included = included.and(outcome),
                None => {}
            }
        }
        included
    }

    fn manifests(&mut self, resource: &Resource) -> Result<Vec<Json>, Located> {
        let failed = |problem: String| (resource.path.clone(), Fault::Failed(problem));
        let mut manifests = Vec::new();
        let mut names = BTreeSet::new();
        for variables in self.combinations(resource)? {
            let unresolved = &mut self.unresolved;
            let filled = self.scope.with(variables, |scope| {
                resource.body.fill(scope, &mut |text, fault| {
                    keep_as_written(unresolved.as_mut(), text, fault)
                })
            });
            let mut manifest = filled?.unwrap_or_default();
            let written = self.unresolved.is_some().then(|| manifest.clone());
            placement::place(&mut manifest, &resource.kind, &self.namespace).map_err(failed)?;
            // A preview is for people, so it keeps `stringData`.
            if let Some(mut written) = written.filter(|m| m.get("stringData").is_some()) {
                written["metadata"] = manifest["metadata"].take();
                manifest = written;
            }
            let name = &manifest["metadata"]["name"];
            if !names.insert(name.to_string()) {
                return Err(failed(format!("two items have the name {name}")));
            }
            manifests.push(manifest);
        }
        Ok(manifests)
    }

    /// Every way to give each variable of `forEach` one of its items.
    fn combinations(&mut self, resource: &Resource) -> Result<Vec<Vec<(String, Value)>>, Located> {
        let mut combinations = vec![Vec::new()];
        for (variable, list) in &resource.for_each {
            let located = |fault| (list.path.clone(), fault);
            let items = match list.value(&mut self.scope).map_err(located)? {
                Value::List(items) => items,
                other => {
                    let problem = format!("must be a list, not of type {}", type_name(&other));
                    return Err(located(Fault::Failed(problem)));
                }
            };
            if combinations.len().saturating_mul(items.len()) > MAX_ITEMS {
                let problem = format!("a resource has at most {MAX_ITEMS} items");
                return Err(located(Fault::Failed(problem)));
            }
            let extend = |earlier: &Vec<_>, item: &Value| {
                [earlier.as_slice(), &[(variable.clone(), item.clone())]].concat()
            };
            combinations = combinations
                .iter()
                .flat_map(|earlier| items.iter().map(move |item| extend(earlier, item)))
                .collect();
        }
        Ok(combinations)
    }

    /// Lets the status read the objects of a resource that could not be brought up to date.
    pub fn recall(&mut self, resource: &Resource, objects: &[Json]) {
        if !objects.is_empty() {
            self.define(resource, objects);
        }
    }

    fn define(&mut self, resource: &Resource, objects: &[Json]) -> Arc<Vec<Value>> {
        let schema = self.schemas.and_then(|all| all.get(&resource.kind));
        let typed = |object| {
            from_object(
                object,
                resource.kind.group(),
                &resource.kind.kind,
                schema.unwrap_or(&Json::Null),
            )
        };
        let objects = Arc::new(objects.iter().map(typed).collect::<Vec<_>>());
        if resource.is_list {
            self.scope
                .define(&resource.id, Value::List(objects.clone()));
        } else if let Some(only) = objects.first() {
            self.scope.define(&resource.id, only.clone());
        }
        objects
    }

    /// Takes the live objects of a [`Step::Go`], and gives the first `readyWhen` that does not hold.
    pub fn observe(
        &mut self,
        resource: &'a Resource,
        objects: &[Json],
    ) -> Result<Option<&'a str>, FieldError> {
        let (resource, _) = self.in_mode(resource);
        for object in self.define(resource, objects).iter() {
            for condition in &resource.ready_when {
                let each = [("each".to_owned(), object.clone())];
                match self.scope.with(each, |scope| condition.holds(scope)) {
                    Ok(true) => {}
                    Ok(false) | Err((_, Fault::Missing(_))) => return Ok(Some(condition.source())),
                    Err(located) => return Err(field_error(located)),
                }
            }
        }
        self.ready.insert(&resource.id);
        Ok(None)
    }

    /// The fields that the Template adds to the status, without those that have no value yet; and
    /// the first that cannot have one.
    pub fn status(&mut self) -> (Map<String, Json>, Option<FieldError>) {
        let mut failure = None;
        let (graph, mut fields) = (&self.blueprint.graph, Map::new());
        let added = graph
            .development_status
            .iter()
            .filter(|_| self.is_development);
        for document in graph.status.iter().chain(added) {
            let filled = document.fill(&mut self.scope, &mut |text, fault| {
                if !matches!(fault, Fault::Missing(_)) {
                    failure.get_or_insert(field_error((text.path.clone(), fault)));
                }
                Ok(None)
            });
            match filled {
                Ok(Some(Json::Object(more))) => merge(&mut fields, more),
                Err(located) => return (Map::new(), Some(field_error(located))),
                _ => {}
            }
        }
        drop_empty(&mut fields);
        if self.is_development || !self.blueprint.data_plane.runtime_namespace_path.is_empty() {
            let namespace = self.namespace.as_str();
            fields
                .entry("runtimeNamespace")
                .or_insert_with(|| namespace.into());
        }
        if let Some(fqdn) = &self.fqdn {
            fields.entry("fqdn").or_insert_with(|| fqdn.clone());
        }
        (fields, failure)
    }
}

fn keep_as_written(
    unresolved: Option<&mut Vec<FieldError>>,
    text: &Text,
    fault: Fault,
) -> Result<Option<Json>, Fault> {
    match (unresolved, fault) {
        (Some(unresolved), fault @ Fault::Missing(_)) => {
            let noted = field_error((text.path.clone(), fault));
            if !unresolved.contains(&noted) {
                unresolved.push(noted);
            }
            Ok(Some(text.source().into()))
        }
        (_, fault) => Err(fault),
    }
}

fn field_error((path, fault): Located) -> FieldError {
    match fault {
        Fault::Missing(field) if field == "schema.spec.expose.fqdn" => {
            let setting = platform::BASE_DOMAIN;
            FieldError::new(path, format!("the provider's setting {setting} is not set"))
        }
        fault => FieldError::new(path, fault.to_string()),
    }
}

fn merge(fields: &mut Map<String, Json>, more: Map<String, Json>) {
    for (name, field) in more {
        match (fields.get_mut(&name), field) {
            (Some(Json::Object(inner)), Json::Object(more)) => merge(inner, more),
            (_, field) => drop(fields.insert(name, field)),
        }
    }
}

/// The API server drops a null, and a group of fields of which none has a value says nothing.
fn drop_empty(fields: &mut Map<String, Json>) {
    fields.retain(|_, field| match field {
        Json::Object(inner) => {
            drop_empty(inner);
            !inner.is_empty()
        }
        other => !other.is_null(),
    });
}
