//! One reconcile of an object of a published API: [`adopt`] what a restore took from it, bring up its
//! [`resources`] and [`prune`] the rest, or take them all down; and then write its status once.

mod adopt;
mod data;
mod external;
mod history;
mod jobs;
mod prune;
mod resources;

use kbind_api::conditions::Reason;
use kbind_api::templates::JOB_FINALIZER;
use kbind_client::Failure;
use kbind_graph::FieldError;
use kbind_graph::values::{self, Strictness};
use serde_json::Value;
use tokio::task::block_in_place;

pub use self::external::Readers;
use self::history::History;
use self::resources::Outcome;
use crate::compiled::{Child, CompiledTemplate};
use crate::context::Context;
use crate::origin::{self, Parent};
use crate::queue::{Key, ObjectKey, Pass, Turn};
use crate::report::{self, Phase, Verdict};
use crate::{row, weight};

/// An object of a published API, during its reconcile.
struct Instance<'a> {
    context: &'a Context,
    compiled: &'a CompiledTemplate,
    key: &'a ObjectKey,
    parent: Parent<'a>,
    json: Value,
    attempt: Turn,
}

/// Why a reconcile ends without a verdict.
enum Interrupt {
    Failed(Failure),
    /// It needs a heavy turn.
    Heavy,
}

impl From<Failure> for Interrupt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub async fn reconcile(context: &Context, key: &ObjectKey, attempt: Turn) -> Pass {
    let Some(compiled) = context.compiled_for_kind(&key.kind) else {
        return Ok(());
    };
    match try_reconcile(context, &compiled, key, attempt).await {
        Ok(outcome) => outcome,
        Err(Interrupt::Failed(failure)) => Err(failure.into()),
        Err(Interrupt::Heavy) => {
            context.queue.defer(Key::Object(key.clone()));
            Ok(())
        }
    }
}

async fn try_reconcile(
    context: &Context,
    compiled: &CompiledTemplate,
    key: &ObjectKey,
    attempt: Turn,
) -> Result<Pass, Interrupt> {
    if compiled.objects.is_unreadable(&key.namespace, &key.name) {
        return Ok(Ok(()));
    }
    let Some(object) = compiled.objects.get(&key.namespace, &key.name) else {
        return Ok(forget(context, compiled, key).await);
    };
    if object.weight > weight::LIGHT && !attempt.is_heavy {
        return Err(Interrupt::Heavy);
    }
    let Some(object) = context.writer(&compiled.objects).whole(&object).await? else {
        return Ok(Ok(()));
    };
    let api_version = compiled.blueprint.api.api_version();
    let instance = Instance {
        context,
        compiled,
        key,
        parent: Parent {
            object: &object,
            api_version: &api_version,
            kind: &key.kind,
            template: &compiled.blueprint.name,
        },
        json: object.json(),
        attempt,
    };
    if let Some(why) = compiled.objects.refusal() {
        let verdict = Verdict::new(Phase::Failed, Reason::Forbidden, why);
        instance.report(&verdict).await?;
        return Ok(Ok(()));
    }
    adopt::adopt(&instance).await?;
    if object.is_deleting() {
        instance.finalize().await?;
        return Ok(Ok(()));
    }
    instance.apply_graph().await
}

/// After the object has gone.
async fn forget(context: &Context, compiled: &CompiledTemplate, key: &ObjectKey) -> Pass {
    context.readers.forget(key);
    let template = &compiled.blueprint.name;
    if context
        .templates
        .get("", template)
        .is_some_and(|t| t.is_deleting())
    {
        context.queue.push(Key::Template(template.clone()));
    }
    // Someone may have taken our finalizer off, and left its Jobs to the garbage collector.
    let parent = origin::reference(&key.kind, &key.name);
    let mut children = compiled.kinds.claimed_by(&parent, &key.namespace);
    children.retain(|child| child.object.is_deleting());
    Ok(jobs::remove_finalizers(context, &Vec::from_iter(&children)).await?)
}

impl Instance<'_> {
    async fn apply_graph(&self) -> Result<Pass, Interrupt> {
        let (context, object) = (self.context, self.parent.object);
        let blueprint = self.compiled.blueprint.as_ref();
        let writer = context.writer(&self.compiled.objects);
        let template = context.templates.get("", &blueprint.name);
        let children = self.compiled.kinds.children_of(&self.parent);
        if children.is_empty() && template.is_some_and(|template| object.is_late_for(&template)) {
            self.report(&Verdict::too_late(&blueprint.name)).await?;
            return Ok(Ok(()));
        }
        let mut history = History::of(&self.json);
        let ended = jobs::record(context, &children, &mut history).await?;
        let mut outcome = if let Err(mistake) = self.check() {
            for child in &children {
                prune::outdate(self, child).await?;
            }
            Outcome {
                verdict: Verdict::invalid(&mistake),
                fields: report::kept_fields(&self.json),
                needs_retry: false,
            }
        } else {
            if !blueprint.resources().is_empty() || !children.is_empty() {
                writer.hold(object, true).await?;
            }
            resources::apply_graph(self, &mut history).await?
        };
        history.write(&mut outcome.fields);
        let status = outcome
            .verdict
            .status(&self.json, Some(blueprint), outcome.fields);
        writer.status(object, &self.json["status"], &status).await?;
        jobs::remove_finalizers(context, &ended).await?;
        Ok(if outcome.needs_retry {
            Err(outcome.verdict.retry())
        } else {
            Ok(())
        })
    }

    /// The API server may have admitted it under an earlier schema.
    fn check(&self) -> Result<(), FieldError> {
        let (schema, spec) = (&self.compiled.blueprint.schema, &self.json["spec"]);
        if let Some(why) = row::unread(spec) {
            return Err(FieldError::new("spec", why));
        }
        block_in_place(|| {
            values::check(
                schema,
                &values::with_defaults(schema, spec),
                "spec",
                Strictness::Shape,
            )
        })
    }

    /// Deletes each child once nothing that refers to it is left, and then lets the object go.
    async fn finalize(&self) -> Result<(), Failure> {
        let (context, object, kinds) = (self.context, self.parent.object, &self.compiled.kinds);
        let mut marked = kinds.claimed_by(&self.parent.reference(), &object.namespace);
        marked.retain(|child| self.parent.has_marked(&child.object));
        let (children, orphans): (Vec<_>, Vec<_>) = marked
            .into_iter()
            .partition(|child| child.object.belongs_to(object) && !object.leaves_children());
        let held: Vec<_> = orphans
            .iter()
            .filter(|c| c.object.has_finalizer(JOB_FINALIZER))
            .collect();
        if !held.is_empty() {
            // That changes them, so another reconcile follows.
            return jobs::remove_finalizers(context, &held).await;
        }
        for orphan in orphans {
            origin::disown(context.writer(orphan.store), &orphan.object).await?;
        }
        let (terminating, staying): (Vec<_>, Vec<_>) =
            children.iter().partition(|c| c.object.is_deleting());
        jobs::remove_finalizers(context, &terminating).await?;
        let all: Vec<_> = children.iter().collect();
        let needed = prune::needed_by(self.compiled, &all);
        for Child { store, object, .. } in staying {
            if object
                .resource
                .as_deref()
                .is_none_or(|id| !needed.contains(id))
            {
                context.writer(store).delete(object).await?;
            }
        }
        let unreadable = kinds.unreadable_in(&object.namespace);
        let message = match (
            terminating
                .iter()
                .find(|c| !c.object.has_finalizer(JOB_FINALIZER)),
            unreadable,
        ) {
            (Some(child), _) => format!("waiting for {child} to be deleted"),
            _ if !children.is_empty() => return Ok(()),
            (None, Some(what)) if !object.leaves_children() => {
                format!("{what} cannot be read, and may be one of its resources")
            }
            _ => {
                return context
                    .writer(&self.compiled.objects)
                    .hold(object, false)
                    .await;
            }
        };
        self.report(&Verdict::new(
            Phase::Pending,
            Reason::DrainingObjects,
            message,
        ))
        .await
    }

    /// Writes `verdict`, and leaves the Template's fields as they are.
    async fn report(&self, verdict: &Verdict) -> Result<(), Failure> {
        let fields = report::kept_fields(&self.json);
        let status = verdict.status(&self.json, Some(&self.compiled.blueprint), fields);
        let writer = self.context.writer(&self.compiled.objects);
        writer
            .status(self.parent.object, &self.json["status"], &status)
            .await
    }
}
