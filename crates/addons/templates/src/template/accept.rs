//! Checks a Template's spec against this cluster, and publishes its CRD and its Export.

use std::sync::Arc;

use kbind_api::conditions::{READY, Reason};
use kbind_api::templates::condition::{BACKEND_READY, SCHEMA_VALID};
use kbind_api::templates::{Kind, Template, TemplateSpec, TemplateStatus, annotation};
use kbind_client::Failure;
use kbind_graph::{Blueprint, FieldError, publish};
use serde_json::{Value, json};

use super::Problem;
use crate::compiled::{CompiledTemplate, Kinds};
use crate::context::{Context, lock};
use crate::report::{Verdict, condition, is_rejection};
use crate::row::Row;
use crate::store::{Address, Reach};
use crate::write::Refusal;

impl From<FieldError> for Problem {
    fn from(mistake: FieldError) -> Self {
        let (condition, reason) = match mistake.path.as_str() {
            Blueprint::BACKEND => (BACKEND_READY, Reason::BackendNotFound),
            path if path.starts_with("spec.backendConfig") => (BACKEND_READY, Reason::InvalidSpec),
            _ => (SCHEMA_VALID, Reason::InvalidSpec),
        };
        Self {
            condition,
            reason,
            message: mistake.to_string(),
            needs_retry: false,
            is_passing: false,
        }
    }
}

impl Problem {
    pub fn waiting(reason: Reason, message: String) -> Self {
        Self {
            condition: READY,
            reason,
            message,
            needs_retry: false,
            is_passing: false,
        }
    }

    pub fn retried(self) -> Self {
        Self {
            needs_retry: true,
            ..self
        }
    }
}

/// Replaces `compiled` once the spec has passed every check and its CRD is served.
pub async fn accept(
    context: &Context,
    template: &Template,
    compiled: &mut Option<Arc<CompiledTemplate>>,
) -> Result<(), Problem> {
    let (name, spec) = (
        template.metadata.name.as_deref().unwrap_or_default(),
        &template.spec,
    );
    let status = template.status.clone().unwrap_or_default();
    let definition = definition(spec);
    let unchanged = compiled
        .as_ref()
        .filter(|compiled| compiled.definition == definition);
    let blueprint = match unchanged {
        Some(compiled) => compiled.blueprint.clone(),
        None => Arc::new(compile(context, name, spec)?),
    };
    check_names_are_kept(&status, spec)?;
    check_nesting(context, &blueprint)?;
    let earlier = earlier_kinds(context, &blueprint, &status);
    let kinds = Kinds::open(context, &blueprint, &earlier).await?;
    for resource in blueprint.resources().iter().filter(|r| !r.is_optional) {
        kinds.store(resource).map_err(|why| Problem {
            condition: BACKEND_READY,
            reason: Reason::BackendError,
            message: format!("{}: {why}", resource.path),
            needs_retry: true,
            is_passing: false,
        })?;
    }
    publish_crd(context, &blueprint, template, &kinds).await?;
    let is_like = |old: &Kinds| old.usable() == kinds.usable() && old.schemas == kinds.schemas;
    if unchanged.is_none_or(|compiled| !is_like(&compiled.kinds)) {
        *compiled = Some(open(context, blueprint.clone(), definition, kinds).await?);
    }
    if let Some(why) = compiled
        .as_ref()
        .and_then(|compiled| compiled.objects.refusal())
    {
        return Err(Problem::waiting(Reason::Forbidden, why));
    }
    publish_export(context, &blueprint, spec).await
}

/// The compiled Template of the definition that was last accepted, if there is one and its API is served.
pub async fn restore(
    context: &Context,
    name: &str,
    status: &TemplateStatus,
) -> Result<Option<Arc<CompiledTemplate>>, Failure> {
    let Some((spec, definition)) = accepted(status).zip(status.accepted.clone()) else {
        return Ok(None);
    };
    let crd = context.crds.get("", &spec.instance_crd.name());
    if crd.is_none_or(|crd| crd.template.as_deref() != Some(name)) {
        return Ok(None);
    }
    let Ok(blueprint) = compile(context, name, &spec) else {
        return Ok(None);
    };
    let kinds = Kinds::open(context, &blueprint, &status.child_kinds).await?;
    match open(context, Arc::new(blueprint), definition, kinds).await {
        Err(failure) if failure.code() == Some(404) => Ok(None),
        compiled => compiled.map(Some),
    }
}

fn compile(context: &Context, name: &str, spec: &TemplateSpec) -> Result<Blueprint, FieldError> {
    tokio::task::block_in_place(|| Blueprint::compile(name, spec, &context.settings))
}

async fn open(
    context: &Context,
    blueprint: Arc<Blueprint>,
    definition: String,
    kinds: Kinds,
) -> Result<Arc<CompiledTemplate>, Failure> {
    let api = &blueprint.api;
    let objects = context.store(
        Address::new(&api.api_version(), &api.resource),
        &api.kind,
        Reach::All,
    );
    objects.listed().await?;
    Ok(Arc::new(CompiledTemplate {
        blueprint,
        definition,
        objects,
        kinds,
    }))
}

/// The part of `spec` that bears on instances, as JSON.
fn definition(spec: &TemplateSpec) -> String {
    let mere_presence = |field: &Option<Value>| field.as_ref().map(|_| json!({}));
    json!(TemplateSpec {
        version: spec.version.clone(),
        backend: spec.backend.clone(),
        backend_config: spec.backend_config.clone(),
        exposure: spec.exposure,
        instance_crd: spec.instance_crd.clone(),
        schema: spec.schema.clone(),
        development: mere_presence(&spec.development),
        data_plane: mere_presence(&spec.data_plane),
        connections: mere_presence(&spec.connections),
        lifecycle: mere_presence(&spec.lifecycle),
        ..TemplateSpec::default()
    })
    .to_string()
}

fn accepted(status: &TemplateStatus) -> Option<TemplateSpec> {
    serde_json::from_str(status.accepted.as_ref()?).ok()
}

fn check_names_are_kept(status: &TemplateStatus, spec: &TemplateSpec) -> Result<(), FieldError> {
    let new = &spec.instance_crd;
    match accepted(status).map(|spec| spec.instance_crd) {
        Some(old) if (&old.resource, &old.kind) != (&new.resource, &new.kind) => {
            let problem = format!(
                "the API is published as {} ({}) and cannot be renamed; write a new Template",
                old.kind, old.resource
            );
            Err(FieldError::new("spec.instanceCRD", problem))
        }
        _ => Ok(()),
    }
}

fn check_nesting(context: &Context, blueprint: &Blueprint) -> Result<(), FieldError> {
    let compiled_templates: Vec<_> = lock(&context.compiled_templates)
        .values()
        .flatten()
        .cloned()
        .collect();
    let others = || {
        compiled_templates
            .iter()
            .map(|compiled| compiled.blueprint.as_ref())
    };
    blueprint.check_nesting(|kind| others().find(|other| other.api.kind == kind))
}

/// The kinds that the Template has ever created. Its CRD knows them too, in case of a restore.
fn earlier_kinds(context: &Context, blueprint: &Blueprint, status: &TemplateStatus) -> Vec<Kind> {
    let crd = context.crds.get("", &blueprint.api.name());
    let crd = crd.filter(|crd| crd.template.as_ref() == Some(&blueprint.name));
    let crd = crd.map(|crd| crd.json()).unwrap_or_default();
    let noted = crd["metadata"]["annotations"][annotation::CHILD_KINDS].as_str();
    let noted: Vec<Kind> = serde_json::from_str(noted.unwrap_or_default()).unwrap_or_default();
    [noted, status.child_kinds.clone()].concat()
}

async fn publish_crd(
    context: &Context,
    blueprint: &Blueprint,
    template: &Template,
    kinds: &Kinds,
) -> Result<(), Problem> {
    let name = blueprint.api.name();
    let is_ours = |live: &Row| live.template.as_ref() == Some(&blueprint.name);
    let existing = context.crds.get("", &name).filter(|crd| is_ours(crd));
    let existing = existing.map(|crd| crd.json());
    let mut manifest = publish::crd(blueprint, template, existing.as_ref());
    manifest["metadata"]["annotations"][annotation::CHILD_KINDS] =
        json!(kinds.created()).to_string().into();
    if let Some(existing) = existing {
        check_compatible(existing, &manifest, &blueprint.version)?;
    }
    let crd = match context
        .writer(&context.crds)
        .put(manifest, is_ours, true)
        .await
    {
        Ok(crd) => crd.json(),
        Err(Refusal::Failed(failure)) if is_rejection(&failure) && !failure.is_denied() => {
            return Err(FieldError::new("spec.schema", in_our_terms(&failure)).into());
        }
        Err(refusal) => return Err(not_applied("CRD", &name, "spec.instanceCRD", refusal)),
    };
    let names = condition(&crd, "NamesAccepted");
    if names["status"] == "False" {
        let problem = names["message"].as_str().unwrap_or_default();
        return Err(FieldError::new("spec.instanceCRD", problem).into());
    }
    if condition(&crd, "Established")["status"] != "True" {
        return Err(Problem::waiting(
            Reason::Pending,
            format!("waiting for {name} to be served"),
        ));
    }
    Ok(())
}

/// The API server's complaint about a CRD, with paths as they are in the Template.
fn in_our_terms(failure: &Failure) -> String {
    const SPEC: &str = "openAPIV3Schema.properties[spec]";
    let message = failure.to_string();
    let complaint = message
        .split_once(" is invalid: ")
        .map_or(&*message, |(_, rest)| rest);
    let word = |word: &str| match word.split_once(SPEC) {
        Some((_, rest)) => format!("spec.schema{rest}"),
        None => word.to_owned(),
    };
    let words: Vec<_> = complaint.split(' ').map(word).collect();
    format!("the API server refuses it: {}", words.join(" "))
}

fn check_compatible(
    mut existing: Value,
    manifest: &Value,
    version: &str,
) -> Result<(), FieldError> {
    let is_served = condition(&existing, "Established")["status"] == "True";
    if !is_served || existing["metadata"]["annotations"][annotation::VERSION] != version {
        return Ok(());
    }
    for field in ["apiVersion", "kind"] {
        existing[field] = manifest[field].clone();
    }
    let (Ok(old), Ok(new)) = (
        serde_json::from_value(existing),
        serde_json::from_value(manifest.clone()),
    ) else {
        // The API server will say what is wrong with it.
        return Ok(());
    };
    let changes = kbind_schema::compare(&old, &new);
    // The status is ours, and no edit of the Template changes it.
    let breaking = changes
        .iter()
        .filter(|c| c.breaking && !c.path.starts_with(".status"));
    let breaking: Vec<_> = breaking.take(5).map(ToString::to_string).collect();
    if breaking.is_empty() {
        return Ok(());
    }
    let problem = format!(
        "this edit can break instances ({}); to publish it all the same, raise spec.version",
        breaking.join("; ")
    );
    Err(FieldError::new("spec.schema", problem))
}

async fn publish_export(
    context: &Context,
    blueprint: &Blueprint,
    spec: &TemplateSpec,
) -> Result<(), Problem> {
    let name = &blueprint.name;
    let is_ours = |live: &Row| live.template.as_ref() == Some(name);
    let writer = context.writer(&context.exports);
    let export = writer
        .put(publish::export(blueprint, spec), is_ours, true)
        .await;
    let export = export.map_err(|refusal| Problem {
        condition: READY,
        ..not_applied("Export", name, "metadata.name", refusal)
    });
    let export = export?.json();
    if let Some(until) = context.exports.contested("", name) {
        return Err(not_applied(
            "Export",
            name,
            "metadata.name",
            Refusal::Contested(until),
        ));
    }
    let ready = condition(&export, READY);
    // The issuer may not have seen the new CRD yet.
    if ready["status"] == "False"
        && ready["observedGeneration"] == export["metadata"]["generation"]
        && ready["reason"] != Reason::APINotExported.as_str()
    {
        let why = ready["message"].as_str().unwrap_or_default();
        let message = format!("spec.export: the Export is not Ready: {why}");
        return Err(Problem::waiting(Reason::InvalidSpec, message));
    }
    Ok(())
}

/// Why the `kind` called `name`, which the Template's field `path` names, could not be written.
fn not_applied(kind: &str, name: &str, path: &str, refusal: Refusal) -> Problem {
    match refusal {
        Refusal::Taken(other) => {
            let owner = other.template.as_ref();
            let whose = owner.map_or_else(
                || "was not made from a Template".to_owned(),
                |t| format!("belongs to the Template {t}"),
            );
            let problem = format!("the {kind} {name} exists and {whose}; choose another name");
            Problem::from(FieldError::new(path, problem)).retried()
        }
        Refusal::Going => {
            let message = format!("the {kind} {name} is being deleted, and will be made again");
            Problem::waiting(Reason::Pending, message)
        }
        Refusal::Contested(_) => {
            let message = Verdict::contested(&format!("the {kind} {name}")).message;
            Problem::waiting(Reason::Contested, message).retried()
        }
        Refusal::Unreadable => Problem::waiting(
            Reason::ProvisioningFailed,
            format!("the {kind} {name} cannot be read"),
        ),
        Refusal::Failed(failure) => failure.into(),
    }
}
