//! An object of a published API is [`observed`], and first [`adopt`]s what a restore took from it.
//! Then its [`revision`] is chosen, whose [`resources`] are applied while the rest are [`prune`]d, or
//! all are deleted with it. Its status is written once, at the end.

mod adopt;
mod apply;
mod data;
mod development;
mod external;
mod history;
mod jobs;
mod observed;
mod prune;
mod resources;
mod revision;
mod states;
mod walk;

use kbind_api::conditions::Reason;
use kbind_api::templates::{FINALIZER, JOB_FINALIZER, Origin, Record};
use kbind_client::{Failure, Item, Key};
use kbind_controller::apply::Live;
use kbind_controller::{Attempt, Outcome, Requeue};
use kbind_graph::FieldError;
use kbind_graph::values::{self, Strictness};

use self::history::History;
use self::observed::{Instance, Interrupt};
use self::resources::Walked;
use crate::compiled::{Child, CompiledTemplate};
use crate::context::Context;
use crate::parent::{Parent, disown};
use crate::report::{self, Aside, Phase, Verdict};
use crate::standing::Standing;
use crate::task::{ObjectRef, Task};
use crate::{row, weight};

const DONE: Outcome = Ok(Requeue::OnChange);

pub async fn reconcile(context: &Context, id: &ObjectRef, attempt: Attempt) -> Outcome {
    let Some(compiled) = context.compiled_for_kind(&id.kind) else {
        return DONE;
    };
    match try_reconcile(context, &compiled, id, attempt).await {
        Ok(outcome) => outcome,
        Err(Interrupt::Failed(failure)) => Err(failure.into()),
        Err(Interrupt::Heavy) => {
            context
                .triggers
                .queue
                .defer_as_heavy(&Task::Object(id.clone()));
            DONE
        }
    }
}

async fn try_reconcile(
    context: &Context,
    compiled: &CompiledTemplate,
    id: &ObjectRef,
    attempt: Attempt,
) -> Result<Outcome, Interrupt> {
    if compiled.objects.is_unreadable(&id.key) {
        return Ok(DONE);
    }
    let Some(object) = compiled.objects.last_read(&id.key) else {
        return Ok(forget(context, compiled, id).await);
    };
    if object.weight > weight::LIGHT && !attempt.is_heavy {
        return Err(Interrupt::Heavy);
    }
    let whole = if context.predates_schema(&compiled.blueprint.name, &object) {
        let live = compiled.objects.read(&id.key).await?;
        live.filter(|live| live.uid == object.uid)
    } else {
        compiled.objects.whole(&object).await?
    };
    let Some(object) = whole else {
        return Ok(DONE);
    };

    let json = object.json();
    let recorded = compiled.revisions.get(&Record::of(&json["status"]).id);
    let instance = Instance {
        context,
        compiled,
        revision: recorded.unwrap_or(compiled.revisions.latest()),
        id,
        parent: Parent {
            object: &object,
            api: &compiled.objects.writer.api,
            template: &compiled.blueprint.name,
        },
        json,
        attempt,
    };
    if let Some(why) = compiled.objects.refusal() {
        let verdict = Verdict::new(Phase::Failed, Reason::Forbidden, why);
        instance.report(&verdict).await?;
        return Ok(DONE);
    }
    adopt::adopt(&instance).await?;
    if object.is_deleting() {
        instance.finalize().await?;
        return Ok(DONE);
    }
    instance.apply_graph().await
}

/// Cleans up after an object that has gone.
async fn forget(context: &Context, compiled: &CompiledTemplate, id: &ObjectRef) -> Outcome {
    context.triggers.forget_reader(id);
    let template = &compiled.blueprint.name;
    if context.template(template).is_some_and(|t| t.is_deleting()) {
        context.triggers.templates.enqueue(Key::cluster(template));
    } else if compiled.revisions.iter().count() > 1 {
        context.tally(template);
    }
    // Someone may have taken our finalizer off, and left its Jobs to the garbage collector.
    let parent = Origin::reference(&id.kind, &id.key.name);
    let mut children = compiled.kinds.claimed_by(&parent, &id.key.namespace);
    children.retain(|child| child.object.is_deleting());
    jobs::remove_finalizers(&Vec::from_iter(&children)).await?;
    DONE
}

impl Instance<'_> {
    async fn apply_graph(mut self) -> Result<Outcome, Interrupt> {
        let (context, compiled, object) = (self.context, self.compiled, self.parent.object);
        let name = &compiled.blueprint.name;
        let template = context.template(name);
        let children = compiled.kinds.children_of(&self.parent);
        if children.is_empty() && template.is_some_and(|template| object.is_late_for(&template)) {
            self.report(&Verdict::too_late(name)).await?;
            return Ok(DONE);
        }
        let mut history = History::of(&self.json);
        let mode = self.check_mode(&mut history, &children);
        let is_development = mode.is_ok() && history.development;
        if is_development && let Some(why) = self.why_ended(&children).await? {
            self.end(&why, &children).await?;
            return Ok(DONE);
        }
        let decision = match revision::choose(&self, &children).await? {
            Ok(decision) => decision,
            Err(verdict) => {
                self.report(&verdict).await?;
                return Ok(DONE);
            }
        };
        let lag = revision::lag(&self, &decision);
        self.revision = decision.revision.unwrap_or(self.revision);
        let blueprint = self.revision.blueprint.as_ref();
        let mode = mode.and_then(|()| blueprint.check_mode(&self.json["spec"]));
        let stored = self.json["status"].clone();
        let is_in_setup = is_development && self.settle_phase();
        self.json["spec"] = blueprint.own_fields(&self.json["spec"]);
        history.revision = decision.record;
        let ended = jobs::record(&children, &mut history).await?;
        let refusal = match (&lag, decision.ignored) {
            (Aside::Left(reason, why), _) if decision.revision.is_none() => {
                Some(Verdict::new(Phase::Failed, *reason, why))
            }
            (_, ignored) => ignored
                .or(mode.and_then(|()| self.check()).err())
                .map(|it| Verdict::invalid(&it)),
        };
        let mut walked = if let Some(verdict) = refusal {
            Walked {
                verdict,
                fields: report::kept_fields(&self.json),
                needs_retry: false,
            }
        } else {
            if !blueprint.resources().is_empty() || !children.is_empty() {
                let writer = &compiled.objects.writer;
                writer.add_finalizer(object.object(), FINALIZER).await?;
            }
            resources::apply_graph(&self, &mut history).await?
        };
        history.write(&mut walked.fields);
        if is_development {
            development::report_phase(is_in_setup, &mut walked.verdict, &mut walked.fields);
        }
        if decision.revision.is_some() {
            walked
                .fields
                .insert("templateVersion".into(), blueprint.version.as_str().into());
            if !blueprint.reports("templateRevision") {
                walked
                    .fields
                    .insert("templateRevision".into(), self.revision.number().into());
            }
        }
        walked.verdict.lag = lag;
        let status = walked
            .verdict
            .status(&self.json, Some(blueprint), walked.fields);
        compiled
            .objects
            .set_status(object, &stored, &status)
            .await?;
        self.announce(&history.revision, &walked.verdict.lag).await;
        jobs::remove_finalizers(&ended).await?;
        Ok(if walked.needs_retry {
            Err(walked.verdict.retry())
        } else {
            DONE
        })
    }

    /// Tells the tenant of a new hold, and the Template of any change in where the instance stands.
    async fn announce(&self, record: &Record, lag: &Aside) {
        let object = self.parent.object;
        let before = object.standing.as_deref();
        let now = Standing {
            revision: record.id.clone(),
            hold: match lag {
                Aside::Left(Reason::RevisionHeld, why) => Some(why.clone()),
                _ => None,
            },
            awaits_rollout: matches!(lag, Aside::Left(Reason::AwaitingRollout, _)),
        };
        if before.map_or(object.is_restored, |before| *before != now) {
            self.context.tally(self.parent.template);
        }
        if let Some(why) = now
            .hold
            .filter(|why| before.and_then(|it| it.hold.as_ref()) != Some(why))
        {
            self.context
                .warn(&self.parent, Reason::RevisionHeld, &why)
                .await;
        }
    }

    /// Checks the spec again, because the API server may have admitted it under an earlier schema.
    fn check(&self) -> Result<(), FieldError> {
        let (schema, spec) = (&self.revision.blueprint.schema, &self.json["spec"]);
        if let Some(why) = row::unread(spec) {
            return Err(FieldError::new("spec", why));
        }
        self.compute(|| {
            values::check(
                schema,
                &values::with_defaults(schema, spec),
                "spec",
                Strictness::Shape,
            )
        })
    }

    /// Deletes each child that no other refers to. Its going brings the next reconcile.
    async fn delete_in_order(&self, children: &[Child<'_>]) -> Result<(), Failure> {
        let (terminating, staying): (Vec<_>, Vec<_>) =
            children.iter().partition(|c| c.object.is_deleting());
        jobs::remove_finalizers(&terminating).await?;
        let needed = prune::needed_by(self, &Vec::from_iter(children));
        for Child { cache, object, .. } in staying {
            if object
                .resource
                .as_deref()
                .is_none_or(|id| !needed.contains(id))
            {
                cache.delete(object).await?;
            }
        }
        Ok(())
    }

    /// Deletes its children, and then lets the object go.
    async fn finalize(&self) -> Result<(), Failure> {
        let (object, kinds) = (self.parent.object, &self.compiled.kinds);
        let mut marked = kinds.claimed_by(&self.parent.reference(), object.namespace());
        marked.retain(|child| self.parent.has_marked(&child.object));
        let (children, orphans): (Vec<_>, Vec<_>) = marked
            .into_iter()
            .partition(|child| child.object.belongs_to(object) && !object.leaves_children());
        let held: Vec<_> = orphans
            .iter()
            .filter(|c| c.object.has_finalizer(JOB_FINALIZER))
            .collect();
        if !held.is_empty() {
            // Removing the finalizers changes the Jobs, which brings another reconcile.
            return jobs::remove_finalizers(&held).await;
        }
        for orphan in orphans {
            disown(orphan.cache, &orphan.object).await?;
        }
        self.delete_in_order(&children).await?;
        let terminating: Vec<_> = children.iter().filter(|c| c.object.is_deleting()).collect();
        let unreadable = kinds.unreadable_in(object.namespace());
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
                return self
                    .compiled
                    .objects
                    .remove_finalizer(object, FINALIZER)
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
        let status = verdict.status(&self.json, Some(&self.revision.blueprint), fields);
        self.compiled
            .objects
            .set_status(self.parent.object, &self.json["status"], &status)
            .await
    }
}
