//! One reconcile of a Template: [`accept`] its spec and publish it, or [`retire`] it; then report.
//!
//! Instances only ever follow a definition that passed every check. The latest such is kept in the
//! Template's status, so a bad edit disturbs none of them, even across a restart.

mod accept;
mod retire;

use std::sync::Arc;

use jiff::Timestamp;
use kbind_api::conditions::{READY, Reason, Setter};
use kbind_api::templates::condition::{BACKEND_READY, FULLY_SUPPORTED, SCHEMA_VALID, STALLED};
use kbind_api::templates::{BackendStatus, Template, TemplateStatus};
use kbind_client::Failure;
use kbind_graph::{FieldError, publish};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::compiled::CompiledTemplate;
use crate::context::{Context, lock};
use crate::queue::{Key, Pass, Retry};
use crate::report::drop_unless;
use crate::row::{Row, unread};
use crate::write::Refusal;

/// Why a Template is not Ready.
struct Problem {
    /// The condition that it fails. Those before it hold.
    condition: &'static str,
    reason: Reason,
    message: String,
    /// Whether it may end with no change to anything that we watch.
    needs_retry: bool,
    /// Whether it is only a call that was not served.
    is_passing: bool,
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self {
            condition: READY,
            reason: Reason::ProvisioningFailed,
            message: failure.to_string(),
            needs_retry: true,
            is_passing: matches!(failure.code(), None | Some(409 | 429 | 503)),
        }
    }
}

pub async fn reconcile(context: &Context, name: &str) -> Pass {
    if context.templates.is_unreadable("", name) {
        return Ok(());
    }
    let Some(object) = context.templates.get("", name) else {
        install(context, name, None);
        lock(&context.compiled_templates).remove(name);
        return Ok(());
    };
    let json = object.json();
    let old = TemplateStatus::deserialize(&json["status"]).unwrap_or_default();
    let generation = json["metadata"]["generation"].as_i64();
    let writer = context.writer(&context.templates);
    let mut compiled = context.compiled(name);
    let outcome = match publish_or_retire(context, &object, &json, &old, &mut compiled).await {
        Ok(()) if object.is_deleting() => return Ok(writer.hold(&object, false).await?),
        outcome => outcome,
    };
    // A busy or silent API server says nothing about a Template that has been judged already.
    if let Err(problem) = &outcome
        && problem.is_passing
        && old.observed_generation == generation
    {
        return Err(Retry(problem.message.clone()));
    }
    let status = status(&json, old, compiled.as_deref(), outcome.as_ref().err());
    // Recorded before any instance acts on it, or a child of a new kind could be forgotten.
    writer
        .status(&object, &json["status"], &json!(status))
        .await?;
    let lacks_kinds = compiled
        .as_deref()
        .is_some_and(|compiled| !unusable(compiled).is_empty());
    install(context, name, compiled);
    match outcome {
        Err(problem) if problem.needs_retry => Err(Retry(problem.message)),
        _ if lacks_kinds => Err(Retry("a kind of its graph cannot be used".to_owned())),
        _ => Ok(()),
    }
}

/// Publishes or retires the Template, and leaves in `compiled` what its instances are to follow.
async fn publish_or_retire(
    context: &Context,
    object: &Row,
    json: &Value,
    status: &TemplateStatus,
    compiled: &mut Option<Arc<CompiledTemplate>>,
) -> Result<(), Problem> {
    if compiled.is_none() {
        // First, so that instances are served whatever has become of the spec.
        *compiled = accept::restore(context, &object.name, status).await?;
        if compiled.is_some() {
            install(context, &object.name, compiled.clone());
        }
    }
    if object.is_deleting() {
        return retire::retire(context, object, compiled.as_deref()).await;
    }
    context
        .writer(&context.templates)
        .hold(object, true)
        .await?;
    let template = Template::deserialize(json).map_err(|error| {
        let why =
            unread(&json["spec"]).map_or_else(|| format!("cannot be read: {error}"), str::to_owned);
        FieldError::new("spec", why)
    })?;
    accept::accept(context, &template, compiled).await
}

/// Puts `compiled` to work, and wakes all that it bears on.
fn install(context: &Context, name: &str, compiled: Option<Arc<CompiledTemplate>>) {
    let old = lock(&context.compiled_templates).insert(name.to_owned(), compiled.clone());
    if let (Some(Some(old)), Some(new)) = (&old, &compiled)
        && Arc::ptr_eq(old, new)
    {
        return;
    }
    if let Some(compiled) = compiled {
        let blueprint = &compiled.blueprint;
        tracing::info!(template = name, version = blueprint.version, "serving");
        context.wake(&compiled, |_| true);
    }
    for instance in context.instances.all() {
        if instance.json()["spec"]["template"]
            .as_str()
            .is_none_or(|its| its == name)
        {
            context.queue.push(Key::Instance(instance.name.clone()));
        }
    }
}

/// A sentence for each resource whose kind cannot be used.
fn unusable(compiled: &CompiledTemplate) -> Vec<String> {
    let resources = compiled.blueprint.resources().iter();
    let sentence = |resource: &kbind_graph::Resource| {
        let why = compiled.kinds.store(resource).err()?;
        Some(format!(
            "An instance that includes {} fails: {why}.",
            resource.id
        ))
    };
    resources.filter_map(sentence).collect()
}

fn status(
    template: &Value,
    mut status: TemplateStatus,
    compiled: Option<&CompiledTemplate>,
    problem: Option<&Problem>,
) -> TemplateStatus {
    let generation = template["metadata"]["generation"].as_i64();
    let stalled = problem.filter(|problem| {
        !problem.needs_retry
            && matches!(
                problem.reason,
                Reason::InvalidSpec | Reason::BackendNotFound
            )
    });
    drop_unless(&mut status.conditions, STALLED, stalled.is_some());
    let mut setter = Setter::new(&mut status.conditions, generation, Timestamp::now());
    if let Some(problem) = stalled {
        setter.set(STALLED, true, problem.reason, &problem.message);
    }
    let mut failed = None;
    let mut backend = BackendStatus {
        name: template["spec"]["backend"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
        ready: true,
        message: String::new(),
    };
    for condition in [SCHEMA_VALID, BACKEND_READY, READY] {
        failed = failed.or(problem.filter(|problem| problem.condition == condition));
        match failed {
            Some(Problem {
                reason, message, ..
            }) => setter.set(condition, false, *reason, message),
            None => setter.set(condition, true, Reason::AsExpected, ""),
        }
        if let Some(problem) = failed.filter(|_| condition == BACKEND_READY) {
            backend.ready = false;
            backend.message = kbind_text::shorten(&problem.message, 2048).into_owned();
        }
    }
    if let Some(compiled) = compiled {
        let caveats = [compiled.blueprint.caveats.clone(), unusable(compiled)].concat();
        let reason = if caveats.is_empty() {
            Reason::AsExpected
        } else {
            Reason::NotSupported
        };
        setter.set(
            FULLY_SUPPORTED,
            caveats.is_empty(),
            reason,
            &caveats.join(" "),
        );
        status.accepted = Some(compiled.definition.clone());
        status.child_kinds = compiled.kinds.created();
    }
    status.observed_generation = generation;
    status.backend = Some(backend);
    status
}

/// Keeps one Collection for each category.
pub async fn collect(context: &Context) -> Pass {
    if context.exports.unreadable_in("").is_some() {
        return Ok(());
    }
    let exports = context.exports.all();
    let exports: Vec<_> = exports.iter().map(|export| export.json()).collect();
    let wanted = publish::collections(&exports);
    let writer = context.writer(&context.collections);
    for collection in context.collections.all() {
        if !wanted
            .iter()
            .any(|w| w["metadata"]["name"] == collection.name)
        {
            writer.delete(&collection).await?;
        }
    }
    let mut outcome = Ok(());
    for collection in wanted {
        let name = collection["metadata"]["name"].clone();
        match writer
            .put(collection, |live| live.template.is_some(), true)
            .await
        {
            Ok(_) | Err(Refusal::Going | Refusal::Unreadable) => {}
            Err(Refusal::Contested(_)) => {
                outcome = Err(Retry(format!(
                    "something keeps changing the Collection {name}"
                )));
            }
            Err(Refusal::Taken(_)) => {
                outcome = Err(Retry(format!("the Collection {name} is not ours")));
            }
            Err(Refusal::Failed(failure)) => outcome = Err(failure.into()),
        }
    }
    outcome
}
