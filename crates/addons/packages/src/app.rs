//! The reconcile of an App.

mod delete;
mod render;

use std::sync::Arc;
use std::time::Duration;

use kbind_api::packages::{App, KappStatus, Status, annotation};
use kbind_client::Item;
use kbind_controller::{Outcome, Requeue};
use kube::ResourceExt;

use crate::context::{Context, Kind, Owner};
use crate::deploy::{Deployer, Options};
use crate::error::{Result, cannot, some_of};
use crate::identity::{self, Identity};
use crate::status;
use crate::sync::{self, Sync};

const FINALIZER: &str = "finalizers.kapp-ctrl.k14s.io/delete";
/// Some of what a deploy waits for has no watch, such as a new kind or another's object.
const POLL: Duration = Duration::from_secs(2);
/// A sync of a new spec that takes longer says that it has begun.
const QUICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    sync: Sync,
    deployer: Option<(Identity, Deployer)>,
}

pub async fn reconcile(
    context: &Context,
    app: &App,
    mut status: Status,
    memory: &mut Memory,
) -> (Status, Outcome) {
    let (owner, generation) = ((Kind::App, app.key()), app.metadata.generation);
    let outcome = if app.is_deleting() {
        delete::reconcile(context, app, &mut status, memory).await
    } else if app.spec.paused || app.spec.canceled {
        *memory = Memory::default();
        status.summary.friendly_description = status::PAUSED.into();
        Ok(Requeue::OnChange)
    } else {
        deploy(context, app, &mut status, memory).await
    };
    if let Some((_, deployer)) = &mut memory.deployer {
        if let Some(associated_resources) = deployer.associated().filter(|_| !is_preview(app)) {
            status.deploy.get_or_insert_default().kapp = Some(KappStatus {
                associated_resources,
            });
        }
        if outcome.is_err() {
            deployer.refresh();
        }
    }
    let outcome = outcome.or_else(|error| {
        status::fail_stage(&mut status, &owner, generation, app.is_deleting(), &error)
    });
    (status, outcome)
}

fn is_preview(app: &App) -> bool {
    app.annotations().contains_key(annotation::PREVIEW_OF)
}

impl Memory {
    /// Reads the App's credentials again. Its watches go on if they are the same.
    async fn connect(
        &mut self,
        context: &Context,
        owner: &Owner,
        app: &App,
        name: &str,
    ) -> Result<&mut (Identity, Deployer)> {
        let before = self.deployer.take();
        let mut identity = identity::of(
            context,
            owner,
            &app.spec.service_account_name,
            app.spec.cluster.as_ref(),
        )
        .await?;
        identity.fingerprint += name;
        let same = before.filter(|(known, _)| known.fingerprint == identity.fingerprint);
        Ok(self.deployer.insert(same.unwrap_or_else(|| {
            let (triggers, key) = (context.triggers.clone(), app.key());
            let wake = Arc::new(move || triggers.enqueue(Kind::App, &key));
            let deployer = Deployer::new(
                identity.client.clone(),
                kbind_client::Key::new(&identity.namespace, name),
                wake,
            );
            (identity, deployer)
        })))
    }
}

/// Reads the App's credentials and sources again, and gives its output.
async fn sync(
    context: &Context,
    app: &App,
    status: &mut Status,
    memory: &mut Memory,
    period: Duration,
) -> Result<Arc<str>> {
    let (owner, generation) = ((Kind::App, app.key()), app.metadata.generation);
    let name = app
        .annotations()
        .get(annotation::PREVIEW_OF)
        .map_or(&*owner.1.name, String::as_str);
    let (identity, deployer) = memory.connect(context, &owner, app, name).await?;
    let cluster = identity.client.clone();
    deployer.refresh();
    let mut rendering = Box::pin(render::output(
        context,
        app,
        name,
        &cluster,
        &mut memory.sync,
    ));
    let output = if let Ok(output) = tokio::time::timeout(QUICK, &mut rendering).await {
        output
    } else {
        if status.summary.observed_generation != generation {
            status.summary = status::waiting(generation, false, "");
            // The status at the end of the reconcile says more, whatever becomes of this one.
            let _ = context
                .apps
                .set_status(app, app.status.as_ref(), &*status)
                .await;
        }
        (&mut rendering).await
    };
    drop(rendering);
    output.inspect(|_| memory.sync.settle(&app.metadata, period))
}

async fn deploy(
    context: &Context,
    app: &App,
    status: &mut Status,
    memory: &mut Memory,
) -> Result<Requeue> {
    let (owner, generation) = ((Kind::App, app.key()), app.metadata.generation);
    let (options, period) = (
        Options::for_deploy(app)?,
        sync::period(&app.spec.sync_period, Duration::ZERO)?,
    );
    let output = match memory.sync.current(context, &owner, &app.metadata) {
        Some(output) => output,
        None => sync(context, app, status, memory, period).await?,
    };
    status::fetched(status, &memory.sync.sources);
    if !options.is_preview {
        let latest = context
            .apps
            .cache
            .last_read(&owner.1)
            .filter(|latest| latest.metadata.generation == generation);
        let seen = latest
            .as_deref()
            .filter(|latest| latest.metadata.uid == app.metadata.uid)
            .unwrap_or(app);
        context
            .apps
            .add_finalizer(seen, FINALIZER)
            .await
            .map_err(cannot("add the App's finalizer"))?;
    }
    let Some((identity, deployer)) = &mut memory.deployer else {
        return Ok(Requeue::After(POLL));
    };
    let namespace = Some(&app.spec.default_namespace)
        .filter(|it| !it.is_empty())
        .unwrap_or(&identity.namespace);
    let progress = deployer
        .deploy(context, app, &output, namespace, &options)
        .await;
    let hide = |text: &String| memory.sync.secret_values.hide(text);
    let mut progress = progress.map_err(|error| error.reason.because(hide(&error.message)))?;
    for line in progress
        .done
        .iter_mut()
        .filter(|line| line.contains(crate::deploy::REFUSED))
    {
        *line = hide(line);
    }
    let has_changed = !progress.done.is_empty() && !options.is_preview;
    if options.is_preview && progress.done.is_empty() {
        progress.done.push("no changes".into());
    }
    status::deployed(status, &progress.done, progress.waits.is_empty());
    status.kept = progress.kept;
    if app
        .spec
        .deploy
        .iter()
        .filter_map(|it| it.kapp.as_ref())
        .any(|kapp| kapp.inspect.is_some())
    {
        status::set_stage(
            status.inspect.get_or_insert_default(),
            Ok(&progress.objects.join("\n")),
        );
    } else {
        status.inspect = None;
    }
    if progress.waits.is_empty() {
        status::succeed(status, generation, has_changed);
        return Ok(Requeue::After(memory.sync.time_left()));
    }
    status.summary = status::waiting(
        generation,
        false,
        &format!("waiting for {}", some_of(progress.waits)),
    );
    Ok(Requeue::After(POLL))
}
