//! Checks a Template's spec against this cluster, and publishes its CRD and its Export.

use std::sync::Arc;

use kbind_api::conditions::{READY, Reason};
use kbind_api::templates::condition::BACKEND_READY;
use kbind_api::templates::{Kind, Template, TemplateSpec, TemplateStatus, annotation};

use kbind_client::{Api, Class, Failure, Key};
use kbind_controller::apply::ApplyError;
use kbind_controller::lock;
use kbind_graph::{Blueprint, FieldError, publish};
use serde_json::{Value, json};

use super::status::NotReady;
use crate::compiled::{CompiledTemplate, Kinds};
use crate::context::Context;
use crate::report::{Verdict, condition};
use crate::row::Row;

/// Replaces `compiled` once the spec has passed every check and its CRD is served.
pub async fn accept(
    context: &Context,
    template: &Template,
    compiled: &mut Option<Arc<CompiledTemplate>>,
) -> Result<(), NotReady> {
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
    let kinds = Kinds::open(&context.caches, &blueprint, &earlier).await?;
    for resource in blueprint.resources().iter().filter(|r| !r.is_optional) {
        if let Some(why) = kinds.obstacle(resource) {
            let message = format!("{}: {why}", resource.path);
            return Err(NotReady {
                condition: BACKEND_READY,
                ..NotReady::waiting(Reason::BackendError, message).retried()
            });
        }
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
        return Err(NotReady::waiting(Reason::Forbidden, why));
    }
    publish_export(context, &blueprint, spec).await
}

/// Compiles the definition that was last accepted, if there is one and its API is served.
pub async fn restore(
    context: &Context,
    name: &str,
    status: &TemplateStatus,
) -> Result<Option<Arc<CompiledTemplate>>, Failure> {
    let Some((spec, definition)) = accepted(status).zip(status.accepted.clone()) else {
        return Ok(None);
    };
    let crd = context
        .caches
        .crds
        .last_read(&Key::cluster(&spec.instance_crd.name()));
    if crd.is_none_or(|crd| crd.template.as_deref() != Some(name)) {
        return Ok(None);
    }
    let Ok(blueprint) = compile(context, name, &spec) else {
        return Ok(None);
    };
    let kinds = Kinds::open(&context.caches, &blueprint, &status.child_kinds).await?;
    match open(context, Arc::new(blueprint), definition, kinds).await {
        Err(failure) if failure.class() == Class::NotFound => Ok(None),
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
    let resource = Api::resource_named(&api.api_version(), &api.kind, &api.resource);
    let objects = context.caches.published(&resource);
    objects.opened().await?;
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
    let crd = context
        .caches
        .crds
        .last_read(&Key::cluster(&blueprint.api.name()));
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
) -> Result<(), NotReady> {
    let name = blueprint.api.name();
    let is_ours = |live: &Row| live.template.as_ref() == Some(&blueprint.name);
    let existing = context
        .caches
        .crds
        .last_read(&Key::cluster(&name))
        .filter(|crd| is_ours(crd));
    let existing = existing.map(|crd| crd.json());
    let mut manifest = publish::crd(blueprint, template, existing.as_ref());
    manifest["metadata"]["annotations"][annotation::CHILD_KINDS] =
        json!(kinds.created()).to_string().into();
    if let Some(existing) = existing {
        check_compatible(existing, &manifest, &blueprint.version)?;
    }
    let crd = match context.caches.crds.apply(manifest, is_ours, true).await {
        Ok(crd) => crd.json(),
        Err(ApplyError::Failed(failure)) if failure.is_rejection() && !failure.is_denied() => {
            return Err(FieldError::new("spec.schema", in_our_terms(&failure)).into());
        }
        Err(error) => return Err(not_applied("CRD", &name, "spec.instanceCRD", error)),
    };
    let names = condition(&crd, "NamesAccepted");
    if names["status"] == "False" {
        let problem = names["message"].as_str().unwrap_or_default();
        return Err(FieldError::new("spec.instanceCRD", problem).into());
    }
    if condition(&crd, "Established")["status"] != "True" {
        return Err(NotReady::waiting(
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
) -> Result<(), NotReady> {
    let name = &blueprint.name;
    let is_ours = |live: &Row| live.template.as_ref() == Some(name);

    let export = context
        .caches
        .exports
        .apply(publish::export(blueprint, spec), is_ours, true)
        .await;
    let export = export.map_err(|error| NotReady {
        condition: READY,
        ..not_applied("Export", name, "metadata.name", error)
    });
    let export = export?.json();
    if let Some(until) = context.caches.exports.contested_until(&Key::cluster(name)) {
        return Err(not_applied(
            "Export",
            name,
            "metadata.name",
            ApplyError::Contested(until),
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
        return Err(NotReady::waiting(Reason::InvalidSpec, message));
    }
    Ok(())
}

/// Why the `kind` called `name`, which the Template's field `path` names, could not be written.
fn not_applied(kind: &str, name: &str, path: &str, error: ApplyError<Row>) -> NotReady {
    match error {
        ApplyError::Taken(other) => {
            let owner = other.template.as_ref();
            let whose = owner.map_or_else(
                || "was not made from a Template".to_owned(),
                |t| format!("belongs to the Template {t}"),
            );
            let problem = format!("the {kind} {name} exists and {whose}; choose another name");
            NotReady::from(FieldError::new(path, problem)).retried()
        }
        ApplyError::Terminating => {
            let message = format!("the {kind} {name} is being deleted, and will be made again");
            NotReady::waiting(Reason::Pending, message)
        }
        ApplyError::Contested(_) => {
            let message = Verdict::contested(&format!("the {kind} {name}")).message;
            NotReady::waiting(Reason::Contested, message).retried()
        }
        ApplyError::Unreadable => NotReady::waiting(
            Reason::ProvisioningFailed,
            format!("the {kind} {name} cannot be read"),
        ),
        ApplyError::Failed(failure) => failure.into(),
    }
}
