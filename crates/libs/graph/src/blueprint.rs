//! A Template that has been checked, ready to run for any number of instances.

use std::collections::BTreeSet;

use kbind_api::names;
use kbind_api::templates::data_plane::DataPlane;
use kbind_api::templates::development::{Development, MODE, is_asked_for};
use kbind_api::templates::{InstanceCrd, Kind, TemplateSpec};
use serde_json::{Value, json};

use crate::document::{Document, Text};
use crate::graph::{Graph, Resource, Source, presence};
use crate::{FieldError, Settings, data_plane, development, fields, groups, platform, values};

#[derive(Debug)]
pub struct Blueprint {
    pub name: String,
    /// The Template's `spec.version`.
    pub version: String,
    pub api: InstanceCrd,
    /// The schema of an instance's `spec`, as it is published.
    pub schema: Value,
    /// What is stored but not acted on, and the settings that lack a value; a sentence each.
    pub caveats: Vec<String>,
    pub(crate) development: Option<Development>,
    pub(crate) data_plane: DataPlane,
    /// `schema`, with the defaults that only expressions see.
    pub(crate) defaults: Value,
    pub(crate) graph: Graph,
    pub(crate) settings: Settings,
    /// The reserved fields that the graph reads.
    pub(crate) reserved: BTreeSet<String>,
}

impl Blueprint {
    /// The path of the error that [`Self::compile`] finds for an unknown backend.
    pub const BACKEND: &str = "spec.backend";

    pub fn compile(
        name: &str,
        spec: &TemplateSpec,
        settings: &Settings,
    ) -> Result<Self, FieldError> {
        check_names(name, &spec.instance_crd)?;
        values::check_schema(&spec.schema, "spec.schema")?;
        let (development, data_plane) = (development::read(spec)?, data_plane::read(spec)?);
        let mut graph = match spec.backend.as_str() {
            "kro" => Graph::compile(spec, development.as_ref(), &data_plane, settings)?,
            "stub" => Graph::default(),
            other => {
                let problem = format!("there is no backend {other}; use kro or stub");
                return Err(FieldError::new(Self::BACKEND, problem));
            }
        };
        let is_own = |resource: &&Resource| {
            resource.source == Source::Template
                && resource.kind.is_same(&spec.instance_crd.as_kind())
        };
        if let Some(own) = graph.resources.iter().find(is_own) {
            let problem = "a Template cannot create its own kind: that would never end";
            return Err(FieldError::new(&own.path, problem));
        }
        let read: BTreeSet<_> = graph
            .texts()
            .flat_map(Text::references)
            .filter(|reference| reference.variable == "schema")
            .map(|reference| reference.fields.join("."))
            .collect();
        let reserved = read
            .iter()
            .filter_map(|path| path.strip_prefix("spec."))
            .filter(|field| platform::is_reserved(field) && !field.contains('.'));
        let mut unset: BTreeSet<_> = graph.texts().flat_map(|t| t.unset.clone()).collect();
        if read.contains("spec.expose.fqdn") && settings.get(platform::BASE_DOMAIN).is_none() {
            unset.insert(platform::BASE_DOMAIN.to_owned());
        }
        let mut caveats = caveats(spec, unset);
        if !data_plane.verbs().is_empty() && settings.get(platform::TUNNEL_USER).is_none() {
            caveats.push("The verbs of spec.dataPlane need the tunnel: set tunnel.enabled in the provider's chart.".to_owned());
        }
        caveats.extend(data_plane::dead_ends(&data_plane, spec));
        let schema = published_schema(spec, development.is_some());
        let defaults = groups::with_defaults(&schema, &graph);
        presence::assess(&mut graph.resources, spec, &defaults, settings);
        Ok(Self {
            name: name.to_owned(),
            version: spec.version.clone(),
            api: spec.instance_crd.clone(),
            schema,
            defaults,
            caveats,
            development,
            data_plane,
            reserved: reserved.map(str::to_owned).collect(),
            settings: settings.clone(),
            graph,
        })
    }

    /// How `instance` runs a working copy, if it is in development mode.
    pub fn development_of(&self, instance: &Value) -> Option<&Development> {
        self.development
            .as_ref()
            .filter(|_| is_asked_for(&instance["spec"]))
    }

    /// Refuses a spec that asks for a mode which this revision does not have.
    pub fn check_mode(&self, spec: &Value) -> Result<(), FieldError> {
        if is_asked_for(spec) && self.development.is_none() {
            let problem = "must be production: this service has no development mode";
            return Err(FieldError::new("spec.farosMode", problem));
        }
        Ok(())
    }

    pub fn schema_hash(&self) -> String {
        names::digest(self.schema.to_string(), 16)
    }

    /// Refuses a graph that, by way of the `others`, would create its own kind without end.
    pub fn check_nesting(&self, others: &[&Self]) -> Result<(), FieldError> {
        let created = |blueprint: &Self| -> Vec<(String, Kind)> {
            let resources = blueprint.resources().iter();
            let made = resources.filter(|r| r.source == Source::Template);
            made.map(|r| (r.path.clone(), r.kind.clone())).collect()
        };
        let (mut waiting, mut seen) = (created(self), BTreeSet::new());
        while let Some((path, kind)) = waiting.pop() {
            if kind.is_same(&self.api.as_kind()) {
                let problem = format!(
                    "by way of other Templates, this creates a {}: that would never end",
                    kind.kind
                );
                return Err(FieldError::new(path, problem));
            }
            let other = others.iter().find(|it| kind.is_same(&it.api.as_kind()));
            if let Some(other) = other.filter(|_| seen.insert(kind)) {
                let inner = created(other).into_iter();
                waiting.extend(inner.map(|(_, kind)| (path.clone(), kind)));
            }
        }
        Ok(())
    }

    /// Whether the Template adds a field of this name to the status.
    pub fn reports(&self, field: &str) -> bool {
        match &self.graph.status {
            Some(Document::Plain(fields, _)) => fields.get(field).is_some(),
            Some(Document::Object(fields)) => fields.iter().any(|(name, _)| name == field),
            _ => false,
        }
    }

    /// An instance's spec without the fields that only other revisions have.
    pub fn own_fields(&self, spec: &Value) -> Value {
        fields::split(&self.schema, spec).0
    }

    /// The resources, each after all that it refers to.
    pub fn resources(&self) -> &[Resource] {
        &self.graph.resources
    }
}

fn check_names(name: &str, api: &InstanceCrd) -> Result<(), FieldError> {
    if name.is_empty() || name.len() > names::MAX_LABEL {
        return Err(FieldError::new(
            "metadata.name",
            "must be 1 to 63 characters long",
        ));
    }
    let is_label = |part: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !part.is_empty() && part.trim_matches('-') == part && part.chars().all(is_allowed)
    };
    if !name.split('.').all(is_label) {
        let problem = "must be lower-case letters and digits, with - or . between them";
        return Err(FieldError::new("metadata.name", problem));
    }
    // The list's kind is four characters longer.
    if api.kind.len() + 4 > names::MAX_LABEL || api.resource.len() > names::MAX_LABEL {
        let problem = "a kind is at most 59 characters long, and a resource 63";
        return Err(FieldError::new("spec.instanceCRD", problem));
    }
    if ["templates", "templaterevisions", "instances"].contains(&api.resource.as_str())
        || ["Template", "TemplateRevision", "Instance"].contains(&api.kind.as_str())
    {
        let problem =
            "Template, TemplateRevision and Instance are taken; choose another kind and resource";
        return Err(FieldError::new("spec.instanceCRD", problem));
    }
    Ok(())
}

/// The Template's schema, with `farosMode` where its rules or its users may expect the field.
fn published_schema(spec: &TemplateSpec, has_development: bool) -> Value {
    let mut schema = spec.schema.clone();
    if has_development {
        schema["properties"][MODE] = json!({
            "description": "In development, the instance runs the files that kbind dev sends it. It cannot be changed.",
            "type": "string",
            "enum": ["production", "development"],
            "default": "production",
            "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "cannot be changed; order another instance"}],
        });
    } else if spec.development.is_some() || schema.to_string().contains(MODE) {
        schema["properties"][MODE] = json!({
            "description": "Always production: this service has no development mode.",
            "type": "string",
            "enum": ["production"],
            "default": "production",
        });
    }
    schema
}

fn caveats(spec: &TemplateSpec, unset: BTreeSet<String>) -> Vec<String> {
    let ignored: Vec<_> = [
        ("spec.connections", &spec.connections),
        ("spec.lifecycle", &spec.lifecycle),
    ]
    .into_iter()
    .filter_map(|(path, field)| field.as_ref().map(|_| path))
    .collect();
    let mut caveats = Vec::new();
    if !ignored.is_empty() {
        caveats.push(format!("Stored but not acted on: {}.", ignored.join(", ")));
    }
    let mut lifecycle = spec.lifecycle.iter();
    if lifecycle.any(|it| it.get("closed").or(it.get("deprecation")).is_some()) {
        caveats.push("To deprecate or close the service, use spec.export.lifecycle.".to_owned());
    }
    if !unset.is_empty() {
        caveats.push(format!(
            "What uses these settings waits until --setting NAME=VALUE gives them: {}.",
            Vec::from_iter(unset).join(", ")
        ));
    }
    caveats
}
