//! One reconcile of a cluster-scoped Instance: keep an object of its Template's API in
//! `--instance-namespace`, and mirror that object's status.

use kbind_api::conditions::{self, READY, Reason};
use kbind_api::templates::condition::PRUNED;
use kbind_api::templates::{GROUP, HISTORY, InstanceStatus};
use kbind_client::Failure;
use kbind_graph::values::{self, Strictness};
use kbind_graph::{Blueprint, FieldError, publish};
use serde_json::{Map, Value};
use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::compiled::CompiledTemplate;
use crate::context::{Context, lock};
use crate::origin::{self, Parent};
use crate::queue::{Key, Pass, Retry, Turn};
use crate::report::{self, Phase, Pruning, Verdict};
use crate::row::{Row, unread};
use crate::weight;
use crate::write::Refusal;

pub async fn reconcile(context: &Context, name: &str, attempt: Turn) -> Pass {
    let writer = context.writer(&context.instances);
    let instance = context.instances.get("", name);
    let Some(instance) = instance.filter(|_| !context.instances.is_unreadable("", name)) else {
        return Ok(());
    };
    if instance.weight > weight::LIGHT && !attempt.is_heavy {
        context.queue.defer(Key::Instance(name.to_owned()));
        return Ok(());
    }
    let Some(instance) = writer.whole(&instance).await? else {
        return Ok(());
    };
    let json = instance.json();
    let template = json["spec"]["template"].as_str().unwrap_or_default();
    let exists = context.templates.get("", template).is_some()
        || context.templates.is_unreadable("", template);
    let compiled = match lock(&context.compiled_templates).get(template) {
        // The Template's first reconcile will wake us.
        None if exists => return Ok(()),
        compiled => compiled.cloned().flatten(),
    };
    let api_version = format!("{GROUP}/v1alpha1");
    let parent = Parent {
        object: &instance,
        api_version: &api_version,
        kind: "Instance",
        template,
    };
    let kept = report::kept_fields(&json);
    let (verdict, fields, outcome) = match &compiled {
        Some(compiled) => {
            if let Some(verdict) = obstacle(context, compiled, name) {
                (verdict, kept, Ok(()))
            } else {
                adopt(context, compiled, &parent).await?;
                if instance.is_deleting() {
                    return Ok(finalize(context, compiled, &parent).await?);
                }
                apply(context, compiled, &parent, &json).await?
            }
        }
        // The garbage collector deletes its object, if it has one.
        None if instance.is_deleting() => return Ok(writer.hold(&instance, false).await?),
        None => match unread(&json["spec"]) {
            Some(why) => (
                Verdict::invalid(&FieldError::new("spec", why)),
                kept,
                Ok(()),
            ),
            None => (no_template(template, exists), Map::new(), Ok(())),
        },
    };
    let blueprint = compiled
        .as_ref()
        .map(|compiled| compiled.blueprint.as_ref());
    let status = verdict.status(&json, blueprint, fields);
    writer.status(&instance, &json["status"], &status).await?;
    outcome
}

fn no_template(template: &str, exists: bool) -> Verdict {
    let state = if exists {
        "is not Ready"
    } else {
        "does not exist"
    };
    let message = format!("the Template {template} {state}; see kubectl get templates");
    Verdict::new(Phase::Invalid, Reason::TemplateNotFound, message)
}

/// Why nothing is known of the object of the Instance `name`.
fn obstacle(context: &Context, compiled: &CompiledTemplate, name: &str) -> Option<Verdict> {
    if compiled
        .objects
        .is_unreadable(&context.instance_namespace, name)
    {
        let what = format!("{} {name}", compiled.blueprint.api.kind);
        return Verdict::refused(&what, Refusal::Unreadable).ok();
    }
    Some(Verdict::new(
        Phase::Failed,
        Reason::Forbidden,
        compiled.objects.refusal()?,
    ))
}

/// Takes the Instance's object back after a restore. Its name says whose it is.
async fn adopt(
    context: &Context,
    compiled: &CompiledTemplate,
    parent: &Parent<'_>,
) -> Result<(), Failure> {
    let (kind, name) = (&compiled.blueprint.api.kind, &parent.object.name);
    let is_lost = |object: &Row| {
        parent.has_lost(kind, object) || (parent.may_have_lost(object) && object.resource.is_none())
    };
    let object = compiled.objects.get(&context.instance_namespace, name);
    let Some(object) = object.filter(|object| is_lost(object) && !object.is_deleting()) else {
        return Ok(());
    };
    let live = context.writer(&context.instances).read("", name).await?;
    if parent.has_orphaned(live.as_deref(), &object) {
        return Ok(());
    }
    let origin = parent.origin(kind, name, None);
    parent
        .adopt(context.writer(&compiled.objects), &object, &origin)
        .await
}

async fn finalize(
    context: &Context,
    compiled: &CompiledTemplate,
    parent: &Parent<'_>,
) -> Result<(), Failure> {
    let (instance, writer) = (parent.object, context.writer(&compiled.objects));
    let object = compiled
        .objects
        .get(&context.instance_namespace, &instance.name);
    if let Some(object) = object.filter(|object| parent.has_marked(object)) {
        if object.belongs_to(instance) && !instance.leaves_children() {
            return writer.delete(&object).await;
        }
        origin::disown(writer, &object).await?;
    }
    context
        .writer(&context.instances)
        .hold(instance, false)
        .await
}

/// Keeps the Instance's object. Gives what to report, and how the reconcile ends.
async fn apply(
    context: &Context,
    compiled: &CompiledTemplate,
    parent: &Parent<'_>,
    json: &Value,
) -> Result<(Verdict, Map<String, Value>, Pass), Retry> {
    let (blueprint, instance) = (&compiled.blueprint, parent.object);
    let (namespace, name) = (&context.instance_namespace, &instance.name);
    let what = format!("{} {namespace}/{name}", blueprint.api.kind);
    let only = |verdict| Ok((verdict, report::kept_fields(json), Ok(())));
    let template = context.templates.get("", &blueprint.name);
    if template.is_some_and(|template| instance.is_late_for(&template)) {
        return only(Verdict::too_late(&blueprint.name));
    }
    let is_missing = compiled.objects.get(namespace, name).is_none();
    if let Some(wait) = parent.restore_wait().filter(|_| is_missing) {
        context
            .queue
            .push_at(Key::Instance(name.clone()), Instant::now() + wait);
        return only(Verdict::awaits_restore(&what));
    }
    let spec = match block_in_place(|| spec(blueprint, &json["spec"]["values"])) {
        Ok(spec) => spec,
        Err(mistake) => return only(Verdict::invalid(&mistake)),
    };
    let mut manifest = publish::instance(blueprint, name, &spec);
    manifest["metadata"]["namespace"] = namespace.as_str().into();
    parent.mark(
        &mut manifest,
        &parent.origin(&blueprint.api.kind, name, None),
    );
    context
        .writer(&context.instances)
        .hold(instance, true)
        .await?;
    let writer = context.writer(&compiled.objects);
    let verdict = match writer
        .put(manifest, |live| live.belongs_to(instance), false)
        .await
    {
        Ok(object) => {
            // The status mirrors what the earlier object remembered.
            let held_data = json["status"][HISTORY]["data"].is_array();
            if is_missing && (held_data || parent.is_just_restored()) {
                let message = format!("{what} was gone, and the new one has none of its data");
                context
                    .warn(parent, Reason::ResourceRecreated, &message)
                    .await;
            }
            if let Some(until) = compiled.objects.contested(namespace, name) {
                context.queue.push_at(Key::Instance(name.clone()), until);
                return only(Verdict::contested(&what));
            }
            let (verdict, fields) = mirror(&object.json());
            return Ok((verdict, fields, Ok(())));
        }
        Err(Refusal::Failed(failure)) if failure.code() == Some(422) => {
            Verdict::new(Phase::Invalid, Reason::InvalidValues, failure.to_string())
        }
        Err(refusal) => Verdict::refused(&what, refusal)?,
    };
    let retry = verdict.retry();
    Ok((verdict, report::kept_fields(json), Err(retry)))
}

/// The spec of the object that `values` ask for.
fn spec(blueprint: &Blueprint, values: &Value) -> Result<Value, FieldError> {
    let mut spec = values.as_object().cloned().unwrap_or_default();
    // An Instance may name the mode even if its Template knows of none.
    if spec
        .remove("farosMode")
        .is_some_and(|mode| mode != "production")
    {
        let problem = "must be production: this provider has no development mode";
        return Err(FieldError::new("spec.values.farosMode", problem));
    }
    let spec = Value::Object(spec);
    let filled = values::with_defaults(&blueprint.schema, &spec);
    values::check(&blueprint.schema, &filled, "spec.values", Strictness::Full)?;
    Ok(spec)
}

fn mirror(object: &Value) -> (Verdict, Map<String, Value>) {
    let status: InstanceStatus =
        serde_json::from_value(object["status"].clone()).unwrap_or_default();
    let generation = object["metadata"]["generation"].as_i64();
    let ready = conditions::find(&status.conditions, READY);
    let Some(ready) = ready.filter(|ready| ready.observed_generation == generation) else {
        return (
            Verdict::pending("the values are being applied"),
            report::kept_fields(object),
        );
    };
    let reason = known(&ready.reason);
    let phase = match reason {
        Reason::AsExpected => Phase::Ready,
        Reason::Pending | Reason::DrainingObjects => Phase::Pending,
        Reason::InvalidValues | Reason::TemplateNotFound => Phase::Invalid,
        _ => Phase::Failed,
    };
    let left = conditions::find(&status.conditions, PRUNED);
    let verdict = Verdict {
        pruning: left.map_or(Pruning::Done, |left| {
            Pruning::Left(known(&left.reason), left.message.clone())
        }),
        ..Verdict::new(phase, reason, &ready.message)
    };
    (verdict, status.fields.into_iter().collect())
}

fn known(reason: &str) -> Reason {
    let mut all = Reason::ALL.iter().copied();
    all.find(|known| known.as_str() == reason)
        .unwrap_or(Reason::BackendError)
}
