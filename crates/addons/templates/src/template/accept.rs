//! Makes a Template's spec its latest revision, and publishes its CRD and its Export.

use std::sync::Arc;

use kbind_api::conditions::{READY, Reason};
use kbind_api::templates::{Kind, Rollout, Template, TemplateSpec, TemplateStatus, annotation};
use kbind_client::{Api, Class, Failure, Item, Key};
use kbind_controller::apply::ApplyError;
use kbind_controller::lock;
use kbind_graph::rollout::{Revisions, newest};
use kbind_graph::{Blueprint, FieldError, publish};
use serde_json::{Value, json};
use tokio::task::block_in_place;
use tokio::time::Instant;

use super::revisions::InUse;
use super::status::NotReady;
use super::{check, revisions};
use crate::compiled::{CompiledTemplate, Kinds};
use crate::context::Context;
use crate::report::{Verdict, condition};
use crate::row::Row;

/// Replaces `compiled` once the spec has passed every check and its CRD is served.
pub async fn accept(
    context: &Context,
    row: &Row,
    template: &Template,
    compiled: &mut Option<Arc<CompiledTemplate>>,
) -> Result<(), NotReady> {
    let (name, spec, old) = (row.name(), &template.spec, compiled.clone());
    let status = template.status.clone().unwrap_or_default();
    let (known, in_use) = (
        old.as_ref().map(|it| &it.revisions),
        InUse::of(row, old.as_deref()),
    );
    let stored = revisions::stored(context, name, known, &in_use);
    let latest = newest(name, spec, &stored);
    let is_new = !stored.iter().any(|it| it.definition == latest.definition);
    let blueprint = match known.and_then(|known| known.get(&latest.id())) {
        Some(revision) => revision.blueprint.clone(),
        None => Arc::new(compile(context, name, spec)?),
    };
    // A revision that has passed these checks once can always be gone back to.
    if is_new {
        let accepted = accepted(&status).and_then(|spec| compile(context, name, &spec).ok());
        accepted.map_or(Ok(()), |old| {
            publish::check_edit(&old, &blueprint, template)
        })?;
    }
    check::api(context, row, &blueprint)?;
    let revisions = block_in_place(|| {
        Revisions::new(
            (latest, blueprint.clone()),
            &stored,
            &context.settings,
            known,
        )
    });
    let earlier = earlier_kinds(context, &blueprint, &status);
    let kinds = Kinds::open(&context.caches, &revisions, &earlier).await?;
    check::kinds(&blueprint, &kinds)?;
    if is_new {
        check::manifests(context, &blueprint, &kinds).await?;
    }
    publish_crd(context, template, (&revisions, &in_use), &kinds).await?;
    revisions::store(context, &revisions, &in_use).await?;
    let is_like = |old: &CompiledTemplate| {
        (&old.revisions, old.rollout) == (&revisions, spec.rollout)
            && old.kinds.usable() == kinds.usable()
            && old.kinds.schemas == kinds.schemas
    };
    if !old.as_deref().is_some_and(is_like) {
        *compiled = Some(open(context, revisions, spec.rollout, kinds).await?);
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
    row: &Row,
    status: &TemplateStatus,
) -> Result<Option<Arc<CompiledTemplate>>, Failure> {
    let (name, Some(spec)) = (row.name(), accepted(status)) else {
        return Ok(None);
    };
    let crd = context
        .caches
        .crds
        .last_read(&Key::cluster(&spec.instance_crd.name()));
    let is_ours = crd.is_some_and(|crd| crd.template.as_deref() == Some(name));
    if !is_ours || !crate::groups::has(&spec.instance_crd.api_version()) {
        return Ok(None);
    }
    let Ok(blueprint) = compile(context, name, &spec) else {
        return Ok(None);
    };
    let in_use = InUse::of(row, None);
    let stored = revisions::stored(context, name, None, &in_use);
    // A later one may have been stored just before a crash.
    let definition = spec.definition();
    let same = stored.iter().filter(|it| it.definition == definition);
    let latest = same.max_by_key(|it| it.revision).cloned();
    let latest = (
        latest.unwrap_or_else(|| newest(name, &spec, &stored)),
        Arc::new(blueprint),
    );
    let revisions = block_in_place(|| Revisions::new(latest, &stored, &context.settings, None));
    if !row.is_deleting() {
        revisions::store(context, &revisions, &in_use).await?;
    }
    let kinds = Kinds::open(&context.caches, &revisions, &status.child_kinds).await?;
    // The spec may not be valid, and an instance must not move against its wish for all that.
    let is_manual = row
        .parse_field::<Value>("spec")
        .is_none_or(|it| it["rollout"] == "Manual");
    let rollout = if is_manual {
        Rollout::Manual
    } else {
        Rollout::Automatic
    };
    match open(context, revisions, rollout, kinds).await {
        Err(failure) if failure.class() == Class::NotFound => Ok(None),
        compiled => compiled.map(Some),
    }
}

fn compile(context: &Context, name: &str, spec: &TemplateSpec) -> Result<Blueprint, FieldError> {
    block_in_place(|| Blueprint::compile(name, spec, &context.settings))
}

async fn open(
    context: &Context,
    revisions: Revisions,
    rollout: Rollout,
    kinds: Kinds,
) -> Result<Arc<CompiledTemplate>, Failure> {
    let blueprint = revisions.latest().blueprint.clone();
    let api = &blueprint.api;
    let resource = Api::resource_named(&api.api_version(), &api.kind, &api.resource);
    let objects = context.caches.published(&resource);
    objects.opened().await?;
    Ok(Arc::new(CompiledTemplate {
        blueprint,
        revisions,
        rollout,
        objects,
        kinds,
    }))
}

fn accepted(status: &TemplateStatus) -> Option<TemplateSpec> {
    serde_json::from_str(status.accepted.as_ref()?).ok()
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
    template: &Template,
    (revisions, in_use): (&Revisions, &InUse),
    kinds: &Kinds,
) -> Result<(), NotReady> {
    let blueprint = &*revisions.latest().blueprint;
    let earlier = revisions.iter().skip(1).filter(|it| in_use.has(&it.id));
    let earlier: Vec<_> = earlier.map(|it| it.blueprint.as_ref()).collect();
    let name = blueprint.api.name();
    let is_ours = |live: &Row| live.template.as_ref() == Some(&blueprint.name);
    // A CRD that has just been restored may have fields that the cache does not show yet.
    let (crds, key) = (&context.caches.crds, Key::cluster(&name));
    let existing = match crds.last_read(&key) {
        None => crds.read(&key).await?,
        cached => cached,
    };
    let existing = existing.filter(|crd| is_ours(crd)).map(|crd| crd.json());
    let mut manifest = publish::next_crd(blueprint, template, existing.as_ref(), &earlier)?;
    manifest["metadata"]["annotations"][annotation::CHILD_KINDS] =
        json!(kinds.created()).to_string().into();
    let served = existing.as_ref().and_then(publish::stored_schema);
    if served.is_some_and(|served| Some(served) != publish::stored_schema(&manifest)) {
        lock(&context.schema_changes).insert(blueprint.name.clone(), Instant::now());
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
        .apply(publish::export(blueprint, spec)?, is_ours, true)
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
