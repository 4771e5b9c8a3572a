//! Reads `backendConfig` into resources, checks what their expressions refer to, and orders them.

mod order;
pub mod presence;
mod references;

use std::collections::BTreeSet;

use kbind_api::templates::data_plane::DataPlane;
use kbind_api::templates::development::{Component, Development};
use kbind_api::templates::{Exposure, HISTORY, Kind, TemplateSpec};
use kbind_text::interpolation::has_placeholder;
use serde_json::{Map, Value};

use self::order::order;
use self::presence::Presence;
use self::references::Known;
use crate::document::{Document, Text};
use crate::{FieldError, Settings, data_plane, development, placement};

const ROOT: &str = "spec.backendConfig";
const MAX_RESOURCES: usize = 200;
/// CEL's keywords, and our own variables.
const RESERVED: &str = "as break const continue else false for function if import in let loop \
    namespace null package return true var void while schema each";
/// The API server knows the rest; these are told without one.
const CLUSTER_SCOPED: &str = "Namespace Node PersistentVolume ClusterRole ClusterRoleBinding \
    CustomResourceDefinition StorageClass PriorityClass RuntimeClass IngressClass GatewayClass \
    APIService CSIDriver CSINode VolumeAttachment VolumeAttributesClass CertificateSigningRequest \
    FlowSchema PriorityLevelConfiguration MutatingWebhookConfiguration \
    ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding";

/// Whether a resource is created, or only read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Template,
    External,
}

#[derive(Debug)]
pub struct Resource {
    pub id: String,
    pub kind: Kind,
    pub source: Source,
    /// Where it stands in the Template.
    pub path: String,
    /// Its manifest, or its reference, as it is written.
    pub written: Value,
    pub(crate) body: Document,
    pub(crate) ready_when: Vec<Text>,
    pub(crate) include_when: Vec<Text>,
    pub(crate) for_each: Vec<(String, Text)>,
    /// Whether its id stands for a list.
    pub is_list: bool,
    /// The ids that it refers to.
    pub needs: BTreeSet<String>,
    /// Whether some instances may be without it.
    pub is_optional: bool,
    /// Whether the Template says that it holds no data.
    pub is_disposable: bool,
    /// The name in its manifest.
    pub(crate) name: Document,
    pub presence: Presence,
    /// What takes its place in development mode, if it is a component's workload.
    pub(crate) in_development: Option<Box<(Self, Component)>>,
}

#[derive(Debug, Default)]
pub struct Graph {
    /// Each after all that it needs.
    pub resources: Vec<Resource>,
    pub status: Option<Document>,
    /// What development mode adds to that.
    pub development_status: Option<Document>,
}

impl Graph {
    pub fn compile(
        spec: &TemplateSpec,
        development: Option<&Development>,
        plane: &DataPlane,
        settings: &Settings,
    ) -> Result<Self, FieldError> {
        let config = spec.backend_config.as_ref().unwrap_or(&Value::Null);
        let config = fields(config, ROOT, &["resources", "status"])?;
        let path = format!("{ROOT}.resources");
        let listed = list(config.get("resources"), &path)?;
        if !(1..=MAX_RESOURCES).contains(&listed.len()) {
            let problem = format!("must list 1 to {MAX_RESOURCES} resources");
            return Err(FieldError::new(path, problem));
        }
        let mut resources = Vec::new();
        let mut ids = BTreeSet::new();
        let added = development.map(|it| development::additions(it, spec));
        let added = added.transpose()?.unwrap_or_default();
        let rights = data_plane::rights(plane, spec, development.is_some(), settings);
        let additions = added
            .resources
            .iter()
            .map(|it| (development::ROOT.to_owned(), it));
        let rights = rights.iter().map(|it| (data_plane::ROOT.to_owned(), it));
        // The additions come first, so that each is made before the workload that needs it.
        for (path, json) in additions.chain(listed).chain(rights) {
            let resource = Resource::compile(json, path, settings)?;
            if !ids.insert(resource.id.clone()) {
                let problem = format!("{} is the id of an earlier resource", resource.id);
                return Err(FieldError::new(format!("{}.id", resource.path), problem));
            }
            resources.push(resource);
        }
        let known = Known {
            ids: &ids,
            schema: &spec.schema,
        };
        for resource in &mut resources {
            resource.needs = known.needs_of(resource)?;
            let mut workloads = added.workloads.iter();
            if let Some((json, component)) = workloads.find(|(it, _)| it["id"] == resource.id) {
                let mut other = Resource::compile(json, resource.path.clone(), settings)?;
                other.needs = known.needs_of(&other)?;
                resource.in_development = Some(Box::new((other, component.clone())));
            }
        }
        let resources = order(resources)?;
        for resource in &resources {
            resource.check_exposure(spec.exposure)?;
        }
        let status = config.get("status").filter(|status| !status.is_null());
        let status = status.map(|json| compile_status(json, &known, settings));
        Ok(Self {
            resources,
            status: status.transpose()?,
            development_status: development
                .map(|_| compile_status(&added.status, &known, settings))
                .transpose()?,
        })
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        let others = self
            .resources
            .iter()
            .filter_map(|it| Some(&it.in_development.as_ref()?.0));
        let resources = self.resources.iter().chain(others).flat_map(|resource| {
            let conditions = resource.ready_when.iter().chain(&resource.include_when);
            let lists = resource.for_each.iter().map(|(_, list)| list);
            conditions.chain(lists).chain(resource.body.texts())
        });
        resources.chain(self.status.iter().flat_map(Document::texts))
    }
}

fn compile_status(
    json: &Value,
    known: &Known,
    settings: &Settings,
) -> Result<Document, FieldError> {
    let path = format!("{ROOT}.status");
    let fields = json
        .as_object()
        .ok_or_else(|| FieldError::new(&path, "must be a map"))?;
    let ours = [
        "conditions",
        "observedGeneration",
        "template",
        "templateVersion",
        HISTORY,
    ];
    if let Some(field) = ours.iter().find(|field| fields.contains_key(**field)) {
        let problem = "kbind writes this field; choose another name";
        return Err(FieldError::new(format!("{path}.{field}"), problem));
    }
    let status = Document::compile(json, &path, settings)?;
    for text in status.texts() {
        known.ids_in(text, &[])?;
    }
    Ok(status)
}

impl Resource {
    fn compile(json: &Value, path: String, settings: &Settings) -> Result<Self, FieldError> {
        let keys = [
            "id",
            "template",
            "externalRef",
            "readyWhen",
            "includeWhen",
            "forEach",
            "disposable",
        ];
        let given = fields(json, &path, &keys)?;
        let id = json["id"].as_str().unwrap_or_default();
        check_name(id, &format!("{path}.id"))?;
        let (source, key) = match (given.get("template"), given.get("externalRef")) {
            (Some(_), None) => (Source::Template, "template"),
            (None, Some(_)) => (Source::External, "externalRef"),
            _ => {
                return Err(FieldError::new(
                    path,
                    "needs either template or externalRef",
                ));
            }
        };
        let (body, body_path) = (&json[key], format!("{path}.{key}"));
        let kind = check_manifest(body, &body_path, source)?;
        let conditions = |key: &str| {
            list(given.get(key), &format!("{path}.{key}"))?
                .into_iter()
                .map(|(path, json)| Text::single(json, &path, settings))
                .collect::<Result<Vec<_>, _>>()
        };
        let mut for_each = Vec::new();
        for (path, entry) in list(given.get("forEach"), &format!("{path}.forEach"))? {
            let only = entry.as_object().filter(|entry| entry.len() == 1);
            let Some((variable, items)) = only.and_then(|entry| entry.iter().next()) else {
                let problem = "must be a map with one key, as in {item: ${list}}";
                return Err(FieldError::new(path, problem));
            };
            let path = format!("{path}.{variable}");
            check_name(variable, &path)?;
            for_each.push((variable.clone(), Text::single(items, &path, settings)?));
        }
        if source == Source::External && !for_each.is_empty() {
            let problem = "cannot go with externalRef; use metadata.selector to read several";
            return Err(FieldError::new(format!("{path}.forEach"), problem));
        }
        if given
            .get("disposable")
            .is_some_and(|flag| !flag.is_boolean())
        {
            return Err(FieldError::new(
                format!("{path}.disposable"),
                "must be true or false",
            ));
        }
        let include_when = conditions("includeWhen")?;
        Ok(Self {
            id: id.to_owned(),
            kind,
            source,
            written: body.clone(),
            body: Document::compile(body, &body_path, settings)?,
            ready_when: conditions("readyWhen")?,
            is_optional: !include_when.is_empty(),
            include_when,
            is_list: !for_each.is_empty() || body["metadata"].get("selector").is_some(),
            for_each,
            needs: BTreeSet::new(),
            is_disposable: json["disposable"] == true,
            name: Document::compile(&body["metadata"]["name"], &body_path, settings)?,
            presence: Presence::default(),
            in_development: None,
            path,
        })
    }

    fn check_exposure(&self, exposure: Exposure) -> Result<(), FieldError> {
        let is_route = self.source == Source::Template && self.kind.kind == "HTTPRoute";
        let problem = match exposure {
            Exposure::Internal if is_route => {
                "an HTTPRoute needs spec.exposure: optional or public"
            }
            Exposure::Optional if is_route && !self.is_optional => {
                "under spec.exposure: optional, an HTTPRoute needs includeWhen"
            }
            _ => return Ok(()),
        };
        Err(FieldError::new(&self.path, problem))
    }
}

/// Whether an expression can name a field after a dot.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.split_whitespace().any(|word| word == name)
}

fn check_name(name: &str, path: &str) -> Result<(), FieldError> {
    if !name.starts_with(|c: char| c.is_ascii_lowercase())
        || !name.chars().all(|c| c.is_ascii_alphanumeric())
    {
        let problem = format!("{name:?} is not a name in lower camel case, such as myService");
        return Err(FieldError::new(path, problem));
    }
    if RESERVED.split_whitespace().any(|word| word == name) {
        return Err(FieldError::new(path, format!("{name} is a reserved word")));
    }
    Ok(())
}

/// Checks what can be told of a manifest without values, and gives its kind.
fn check_manifest(manifest: &Value, path: &str, source: Source) -> Result<Kind, FieldError> {
    let word = |field: &str| {
        let is_plain = |text: &&str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && !text.contains("..")
                && text.matches('/').count() <= 1
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "./-".contains(c))
        };
        manifest[field].as_str().filter(is_plain).ok_or_else(|| {
            FieldError::new(format!("{path}.{field}"), "must be given, as plain text")
        })
    };
    let kind = Kind::new(word("apiVersion")?, word("kind")?);
    let is_built_in = kind.group().is_empty() || kind.group().ends_with(".k8s.io");
    if is_built_in && CLUSTER_SCOPED.split_whitespace().any(|k| k == kind.kind) {
        let problem = format!(
            "a {} is in no namespace, so a Template cannot use it",
            kind.kind
        );
        return Err(FieldError::new(format!("{path}.kind"), problem));
    }
    let metadata = &manifest["metadata"];
    match (source, metadata.get("name"), metadata.get("selector")) {
        (_, Some(_), None) | (Source::External, None, Some(_)) => {}
        (Source::Template, ..) => {
            let problem = "must be a map with a name, and no selector";
            return Err(FieldError::new(format!("{path}.metadata"), problem));
        }
        (Source::External, ..) => {
            let problem = "needs either name or selector";
            return Err(FieldError::new(format!("{path}.metadata"), problem));
        }
    }
    for field in placement::namespace_fields(manifest, &kind) {
        let namespace = &manifest.pointer(&field).unwrap_or(&Value::Null)["namespace"];
        let is_computed = namespace.as_str().is_some_and(has_placeholder);
        if !is_computed && !placement::is_placeholder(namespace) {
            let path = format!("{path}{}.namespace", field.replace('/', "."));
            return Err(FieldError::new(path, placement::ELSEWHERE));
        }
    }
    Ok(kind)
}

/// A map with no keys but `known`.
fn fields<'a>(
    json: &'a Value,
    path: &str,
    known: &[&str],
) -> Result<&'a Map<String, Value>, FieldError> {
    let keys = known.join(", ");
    let map = json
        .as_object()
        .ok_or_else(|| FieldError::new(path, format!("must be a map with keys among {keys}")))?;
    match map.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(FieldError::new(
            format!("{path}.{key}"),
            format!("is not one of {keys}"),
        )),
        None => Ok(map),
    }
}

/// The items of a list that may be left out, each with its path.
fn list<'a>(json: Option<&'a Value>, path: &str) -> Result<Vec<(String, &'a Value)>, FieldError> {
    match json {
        None | Some(Value::Null) => Ok(Vec::new()),
        Some(Value::Array(items)) => {
            let paths = (0..).map(|index| format!("{path}[{index}]"));
            Ok(paths.zip(items).collect())
        }
        Some(_) => Err(FieldError::new(path, "must be a list")),
    }
}
