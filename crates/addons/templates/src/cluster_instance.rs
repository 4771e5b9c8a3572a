//! The reconcile of a cluster-scoped Instance: keep an object of its Template's API in
//! `--instance-namespace`, and mirror that object's status.

use kbind_api::conditions::{self, READY, Reason};
use kbind_api::templates::condition::{PRUNED, UP_TO_DATE};
use kbind_api::templates::development::MODE;
use kbind_api::templates::{FINALIZER, HISTORY, InstanceStatus, Record};
use kbind_client::{Class, Failure, Item, Key};
use kbind_controller::apply::{ApplyError, Live};
use kbind_controller::{Attempt, Outcome, Requeue, Retry, lock};
use kbind_graph::values::{self, Strictness};
use kbind_graph::{FieldError, publish};
use serde_json::{Map, Value};
use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::compiled::CompiledTemplate;
use crate::context::Context;
use crate::parent::{Parent, disown};
use crate::report::{self, Aside, Phase, Verdict};
use crate::row::{Row, unread};
use crate::task::Task;
use crate::weight;

const DONE: Outcome = Ok(Requeue::OnChange);

pub async fn reconcile(context: &Context, key: &Key, attempt: Attempt) -> Outcome {
    let (instances, name) = (&context.caches.instances, &*key.name);
    let Some(instance) = instances
        .last_read(key)
        .filter(|_| !instances.is_unreadable(key))
    else {
        return DONE;
    };
    if instance.weight > weight::LIGHT && !attempt.is_heavy {
        context
            .triggers
            .queue
            .defer_as_heavy(&Task::Instance(key.clone()));
        return DONE;
    }
    let Some(instance) = instances.whole(&instance).await? else {
        return DONE;
    };
    let json = instance.json();
    let template = json["spec"]["template"].as_str().unwrap_or_default();
    let exists = context.has_template(template);
    let compiled = match lock(&context.compiled_templates).get(template) {
        // The Template's first reconcile enqueues its Instances.
        None if exists => return DONE,
        compiled => compiled.cloned().flatten(),
    };

    let parent = Parent {
        object: &instance,
        api: &instances.writer.api,
        template,
    };
    let kept = report::kept_fields(&json);
    let (verdict, fields, outcome) = match &compiled {
        Some(compiled) => {
            if let Some(verdict) = obstacle(context, compiled, name) {
                (verdict, kept, DONE)
            } else {
                adopt(context, compiled, &parent).await?;
                if instance.is_deleting() {
                    finalize(context, compiled, &parent).await?;
                    return DONE;
                }
                apply(context, compiled, &parent, &json).await?
            }
        }
        // The garbage collector deletes its object, if it has one.
        None if instance.is_deleting() => {
            instances.remove_finalizer(&instance, FINALIZER).await?;
            return DONE;
        }
        None => match unread(&json["spec"]) {
            Some(why) => (Verdict::invalid(&FieldError::new("spec", why)), kept, DONE),
            None => (no_template(template, exists), Map::new(), DONE),
        },
    };
    let blueprint = compiled
        .as_ref()
        .map(|compiled| compiled.blueprint.as_ref());
    let status = verdict.status(&json, blueprint, fields);
    instances
        .set_status(&instance, &json["status"], &status)
        .await?;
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
        .is_unreadable(&Key::new(&context.instance_namespace, name))
    {
        let what = format!("{} {name}", compiled.blueprint.api.kind);
        return Verdict::refused(&what, ApplyError::Unreadable).ok();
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
    let (kind, name) = (&compiled.blueprint.api.kind, parent.object.name());
    let is_lost = |object: &Row| {
        parent.has_lost(kind, object) || (parent.may_have_lost(object) && object.resource.is_none())
    };
    let object = compiled
        .objects
        .last_read(&Key::new(&context.instance_namespace, name));
    let Some(object) = object.filter(|object| is_lost(object) && !object.is_deleting()) else {
        return Ok(());
    };
    let live = context.caches.instances.read(&Key::cluster(name)).await?;
    if parent.has_orphaned(live.as_deref(), &object) {
        return Ok(());
    }
    let origin = parent.origin(kind, name, None);
    parent.adopt(&compiled.objects, &object, &origin).await
}

async fn finalize(
    context: &Context,
    compiled: &CompiledTemplate,
    parent: &Parent<'_>,
) -> Result<(), Failure> {
    let (instance, objects) = (parent.object, &compiled.objects);
    let object = compiled
        .objects
        .last_read(&Key::new(&context.instance_namespace, instance.name()));
    if let Some(object) = object.filter(|object| parent.has_marked(object)) {
        if object.belongs_to(instance) && !instance.leaves_children() {
            return objects.delete(&object).await;
        }
        disown(objects, &object).await?;
    }
    context
        .caches
        .instances
        .remove_finalizer(instance, FINALIZER)
        .await
}

/// Keeps the Instance's object. Gives what to report, and how the reconcile ends.
async fn apply(
    context: &Context,
    compiled: &CompiledTemplate,
    parent: &Parent<'_>,
    json: &Value,
) -> Result<(Verdict, Map<String, Value>, Outcome), Retry> {
    let (blueprint, instance) = (&compiled.blueprint, parent.object);
    let (namespace, name) = (&context.instance_namespace, instance.name());
    let key = Key::new(namespace, name);
    let what = format!("{} {key}", blueprint.api.kind);
    let only = |verdict| Ok((verdict, report::kept_fields(json), DONE));
    let template = context.template(&blueprint.name);
    if template.is_some_and(|template| instance.is_late_for(&template)) {
        return only(Verdict::too_late(&blueprint.name));
    }
    let is_missing = compiled.objects.last_read(&key).is_none();
    if let Some(wait) = parent.restore_wait().filter(|_| is_missing) {
        context
            .triggers
            .enqueue_at(Task::Instance(instance.key.clone()), Instant::now() + wait);
        return only(Verdict::awaits_restore(&what));
    }
    // The CRD has the fields of every revision, and the object says if its own lacks one.
    let crd = context
        .caches
        .crds
        .last_read(&Key::cluster(&blueprint.api.name()));
    let crd = crd.map(|crd| crd.json()).unwrap_or_default();
    let schema = publish::stored_schema(&crd).unwrap_or(&blueprint.schema);
    // A held one is judged by its own revision, whose bounds may be wider.
    let own = compiled.revisions.get(&Record::of(&json["status"]).id);
    let check = |schema| block_in_place(|| spec(schema, &json["spec"]["values"]));
    let held = |error| {
        own.and_then(|it| check(&it.blueprint.schema).ok())
            .ok_or(error)
    };
    let spec = match check(schema).or_else(held) {
        Ok(spec) => spec,
        Err(error) => return only(Verdict::invalid(&error)),
    };
    let mut manifest = publish::instance(blueprint, name, &spec);
    manifest["metadata"]["namespace"] = namespace.as_str().into();
    parent.mark(
        &mut manifest,
        &parent.origin(&blueprint.api.kind, name, None),
    );
    let writer = &context.caches.instances.writer;
    writer.add_finalizer(instance.object(), FINALIZER).await?;

    let verdict = match compiled
        .objects
        .apply(manifest, |live| live.belongs_to(instance), false)
        .await
    {
        Ok(object) => {
            // The status mirrors what the earlier object remembered.
            let held_data = json["status"][HISTORY]["data"].is_array();
            if is_missing && (held_data || parent.object.is_just_restored()) {
                let message = format!("{what} was gone, and the new one has none of its data");
                context
                    .warn(parent, Reason::ResourceRecreated, &message)
                    .await;
            }
            if let Some(until) = compiled.objects.contested_until(&key) {
                context
                    .triggers
                    .enqueue_at(Task::Instance(instance.key.clone()), until);
                return only(Verdict::contested(&what));
            }
            let (verdict, fields) = mirror(&object.json());
            return Ok((verdict, fields, DONE));
        }
        Err(ApplyError::Failed(failure)) if failure.class() == Class::Invalid => {
            Verdict::new(Phase::Invalid, Reason::InvalidValues, failure.to_string())
        }
        Err(error) => Verdict::refused(&what, error)?,
    };
    let retry = verdict.retry();
    Ok((verdict, report::kept_fields(json), Err(retry)))
}

/// The spec of the object that `values` ask for.
fn spec(schema: &Value, values: &Value) -> Result<Value, FieldError> {
    let mut spec = values.as_object().cloned().unwrap_or_default();
    // An Instance may name the mode even if its Template knows of none.
    if spec.get(MODE).is_some_and(|mode| mode == "production") {
        spec.remove(MODE);
    } else if spec.contains_key(MODE) && schema["properties"][MODE].is_null() {
        let problem = "must be production: this service has no development mode";
        return Err(FieldError::new("spec.values.farosMode", problem));
    }
    let spec = Value::Object(spec);
    let filled = values::with_defaults(schema, &spec);
    values::check(schema, &filled, "spec.values", Strictness::Full)?;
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
    let aside = |kind| match conditions::find(&status.conditions, kind) {
        Some(left) => Aside::Left(known(&left.reason), left.message.clone()),
        None => Aside::Done,
    };
    let verdict = Verdict {
        pruning: aside(PRUNED),
        lag: aside(UP_TO_DATE),
        ..Verdict::new(phase, reason, &ready.message)
    };
    (verdict, status.fields.into_iter().collect())
}

fn known(reason: &str) -> Reason {
    let mut all = Reason::ALL.iter().copied();
    all.find(|known| known.as_str() == reason)
        .unwrap_or(Reason::BackendError)
}
