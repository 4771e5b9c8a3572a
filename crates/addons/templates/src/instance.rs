//! One pass over an object of a published API: [`adopt`] what a restore took from it, bring up its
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
use kbind_graph::Mistake;
use kbind_graph::values::{self, Rigour};
use serde_json::Value;
use tokio::task::block_in_place;

pub use self::external::Readers;
use self::history::History;
use self::resources::Outcome;
use crate::context::Context;
use crate::lane::{Child, Lane};
use crate::origin::{self, Parent};
use crate::queue::{Key, ObjectKey, Pass, Turn};
use crate::report::{self, Phase, Verdict};
use crate::{object, weight};

/// An object of a published API, during its pass.
struct Instance<'a> {
    context: &'a Context,
    lane: &'a Lane,
    key: &'a ObjectKey,
    parent: Parent<'a>,
    json: Value,
    turn: Turn,
}

/// Why a pass ends without a verdict.
enum Stop {
    Failed(Failure),
    /// It needs a heavy turn.
    Heavy,
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub async fn pass(context: &Context, key: &ObjectKey, turn: Turn) -> Pass {
    let Some(lane) = context.lane_of(&key.kind) else {
        return Ok(());
    };
    match try_pass(context, &lane, key, turn).await {
        Ok(pass) => pass,
        Err(Stop::Failed(failure)) => Err(failure.into()),
        Err(Stop::Heavy) => {
            context.queue.defer(Key::Object(key.clone()));
            Ok(())
        }
    }
}

async fn try_pass(
    context: &Context,
    lane: &Lane,
    key: &ObjectKey,
    turn: Turn,
) -> Result<Pass, Stop> {
    if lane.objects.is_unreadable(&key.namespace, &key.name) {
        return Ok(Ok(()));
    }
    let Some(object) = lane.objects.get(&key.namespace, &key.name) else {
        return Ok(forget(context, lane, key).await);
    };
    if object.weight > weight::LIGHT && !turn.is_heavy {
        return Err(Stop::Heavy);
    }
    let Some(object) = context.writer(&lane.objects).whole(&object).await? else {
        return Ok(Ok(()));
    };
    let api_version = lane.blueprint.api.api_version();
    let instance = Instance {
        context,
        lane,
        key,
        parent: Parent {
            object: &object,
            api_version: &api_version,
            kind: &key.kind,
            template: &lane.blueprint.name,
        },
        json: object.json(),
        turn,
    };
    if let Some(why) = lane.objects.refusal() {
        let verdict = Verdict::new(Phase::Failed, Reason::Forbidden, why);
        instance.report(&verdict).await?;
        return Ok(Ok(()));
    }
    adopt::adopt(&instance).await?;
    if object.is_deleting() {
        instance.take_down().await?;
        return Ok(Ok(()));
    }
    instance.bring_up().await
}

/// After the object has gone.
async fn forget(context: &Context, lane: &Lane, key: &ObjectKey) -> Pass {
    context.readers.forget(key);
    let template = &lane.blueprint.name;
    if context
        .templates
        .get("", template)
        .is_some_and(|t| t.is_deleting())
    {
        context.queue.push(Key::Template(template.clone()));
    }
    // Someone may have taken our finalizer off, and left its Jobs to the garbage collector.
    let parent = origin::reference(&key.kind, &key.name);
    let mut children = lane.kinds.claimed_by(&parent, &key.namespace);
    children.retain(|child| child.object.is_deleting());
    Ok(jobs::release(context, &Vec::from_iter(&children)).await?)
}

impl Instance<'_> {
    async fn bring_up(&self) -> Result<Pass, Stop> {
        let (context, object) = (self.context, self.parent.object);
        let blueprint = self.lane.blueprint.as_ref();
        let writer = context.writer(&self.lane.objects);
        let template = context.templates.get("", &blueprint.name);
        let children = self.lane.kinds.children_of(&self.parent);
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
            resources::bring_up(self, &mut history).await?
        };
        history.write(&mut outcome.fields);
        let status = outcome
            .verdict
            .status(&self.json, Some(blueprint), outcome.fields);
        writer.status(object, &self.json["status"], &status).await?;
        jobs::release(context, &ended).await?;
        Ok(if outcome.needs_retry {
            Err(outcome.verdict.retry())
        } else {
            Ok(())
        })
    }

    /// The API server may have admitted it under an earlier schema.
    fn check(&self) -> Result<(), Mistake> {
        let (schema, spec) = (&self.lane.blueprint.schema, &self.json["spec"]);
        if let Some(why) = object::unread(spec) {
            return Err(Mistake::new("spec", why));
        }
        block_in_place(|| {
            values::check(
                schema,
                &values::with_defaults(schema, spec),
                "spec",
                Rigour::Shape,
            )
        })
    }

    /// Deletes each child once nothing that refers to it is left, and then lets the object go.
    async fn take_down(&self) -> Result<(), Failure> {
        let (context, object, kinds) = (self.context, self.parent.object, &self.lane.kinds);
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
            // That changes them, so another pass follows.
            return jobs::release(context, &held).await;
        }
        for orphan in orphans {
            origin::disown(context.writer(orphan.store), &orphan.object).await?;
        }
        let (going, staying): (Vec<_>, Vec<_>) =
            children.iter().partition(|c| c.object.is_deleting());
        jobs::release(context, &going).await?;
        let all: Vec<_> = children.iter().collect();
        let needed = prune::needed_by(self.lane, &all);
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
            going
                .iter()
                .find(|c| !c.object.has_finalizer(JOB_FINALIZER)),
            unreadable,
        ) {
            (Some(child), _) => format!("waiting for {child} to be deleted"),
            _ if !children.is_empty() => return Ok(()),
            (None, Some(what)) if !object.leaves_children() => {
                format!("{what} cannot be read, and may be one of its resources")
            }
            _ => return context.writer(&self.lane.objects).hold(object, false).await,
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
        let status = verdict.status(&self.json, Some(&self.lane.blueprint), fields);
        let writer = self.context.writer(&self.lane.objects);
        writer
            .status(self.parent.object, &self.json["status"], &status)
            .await
    }
}
