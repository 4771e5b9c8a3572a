//! The reconcile of a PackageInstall: it chooses a version, keeps an App of that, and repeats what
//! the App reports.

mod app;
mod choose;

use std::sync::Arc;
use std::time::Duration;

use kbind_api::packages::{App, InstallStatus, PackageInstall, annotation};
use kbind_client::Item;
use kbind_controller::{Lookup, Outcome, Requeue};
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::context::{Context, Input, Kind};
use crate::error::{Reason, Result, cannot};
use crate::{inputs, status, sync, values};

const FINALIZER: &str = "finalizers.packageinstall.packaging.carvel.dev/delete";
/// What early releases of kapp-controller put on PackageInstalls and PackageRepositories.
const SHARED_FINALIZER: &str = "finalizers.packaging.carvel.dev/delete";
/// On an App: its PackageInstall leaves it as it is.
const MANUAL: &str = "ext.packaging.carvel.dev/manually-controlled";
pub const PERIOD: Duration = Duration::from_mins(10);

pub async fn reconcile(
    context: &Context,
    install: &PackageInstall,
    mut status: InstallStatus,
) -> (InstallStatus, Outcome) {
    let (owner, generation) = (
        (Kind::PackageInstall, install.key()),
        install.metadata.generation,
    );
    context.triggers.forget(&owner);
    let outcome = match context.apps.cache.get(&owner.1) {
        Lookup::Unknown | Lookup::Unreadable => Reason::DeployFailed.fail("its App cannot be read"),
        app if install.is_deleting() => delete(context, install, app.present(), &mut status).await,
        app => keep(context, install, app.present(), &mut status).await,
    };
    let outcome = outcome.or_else(|error| {
        status::fail(
            &mut status.summary,
            &owner,
            generation,
            install.is_deleting(),
            &error,
        )
    });
    (status, outcome)
}

async fn keep(
    context: &Context,
    install: &PackageInstall,
    app: Option<Arc<App>>,
    status: &mut InstallStatus,
) -> Result<Requeue> {
    let (owner, spec) = ((Kind::PackageInstall, install.key()), &install.spec);
    let period = sync::period(&spec.sync_period, PERIOD)?;
    let is_preview =
        |it: &std::collections::BTreeMap<String, String>| it.contains_key(annotation::PREVIEW_OF);
    if app
        .as_ref()
        .is_some_and(|app| is_preview(install.annotations()) && !is_preview(app.annotations()))
    {
        return Reason::InvalidSpec.fail("a preview needs a name that no App has");
    }
    context
        .installs
        .add_finalizer(install, FINALIZER)
        .await
        .map_err(cannot("add the finalizer"))?;
    let is_manual = app
        .as_ref()
        .is_some_and(|app| app.annotations().contains_key(MANUAL));
    // A preview is paused, so that kapp-controller would not take it for an install.
    if (spec.paused || spec.canceled) && !is_preview(install.annotations()) {
        if let Some(app) = app.filter(|app| {
            !is_manual && (app.spec.paused, app.spec.canceled) != (spec.paused, spec.canceled)
        }) {
            let patch = json!({"spec": {"paused": spec.paused, "canceled": spec.canceled}});
            context
                .apps
                .patch(&*app, patch)
                .await
                .map_err(cannot("pause the App"))?;
        }
        status.summary.friendly_description = status::PAUSED.into();
        return Ok(Requeue::OnChange);
    }
    let app = match app {
        Some(app) if is_manual || app.is_deleting() => app,
        app => {
            let package = choose::version(
                context,
                install,
                app.as_deref(),
                &status.last_attempted_version,
            )
            .await?;
            let mut secrets = Vec::new();
            for name in values::secrets(install) {
                secrets.push((
                    name,
                    inputs::read(context, &owner, Input::Secret, name).await?,
                ));
            }
            values::check(
                &package,
                &secrets
                    .iter()
                    .map(|(name, data)| (*name, data))
                    .collect::<Vec<_>>(),
            )?;
            let mut wanted = app::wanted(install, &package, app.as_deref())?;
            inputs::add_pull_secrets(context, install, &mut wanted.spec.fetch).await?;
            let app = write(context, app, wanted).await?;
            (status.version, status.last_attempted_version) =
                (package.version.clone(), package.version);
            app
        }
    };
    mirror(install, &app, status);
    Ok(Requeue::After(period))
}

async fn write(context: &Context, live: Option<Arc<App>>, wanted: App) -> Result<Arc<App>> {
    let apps = &context.apps;
    let written = match live {
        Some(live) if live.spec == wanted.spec && live.metadata == wanted.metadata => {
            return Ok(live);
        }
        Some(live) => apps
            .api
            .replace(&live.key(), &wanted)
            .await
            .map(|app| apps.observed(app)),
        None => apps.create(&wanted.key().namespace, &wanted).await,
    };
    written.map(Arc::new).map_err(cannot("write the App"))
}

fn mirror(install: &PackageInstall, app: &App, status: &mut InstallStatus) {
    let (generation, shown) = (
        install.metadata.generation,
        app.status.as_ref().map(|status| &status.summary),
    );
    status.summary = match shown.filter(|shown| shown.state_of(app.metadata.generation).is_some()) {
        Some(shown) if app.is_deleting() || !install.is_deleting() => {
            kbind_api::packages::Summary {
                observed_generation: generation,
                ..shown.clone()
            }
        }
        _ => status::waiting(generation, install.is_deleting(), ""),
    };
}

async fn delete(
    context: &Context,
    install: &PackageInstall,
    app: Option<Arc<App>>,
    status: &mut InstallStatus,
) -> Result<Requeue> {
    let is_own = |app: &Arc<App>| {
        app.owner_references()
            .iter()
            .any(|owner| owner.uid == install.metadata.uid.as_deref().unwrap_or_default())
    };
    // A create whose answer was lost is not in the cache yet.
    let app = match app {
        None => context
            .apps
            .api
            .get(&install.key())
            .await
            .map_err(cannot("read the App"))?
            .map(Arc::new),
        app => app,
    };
    let Some(app) = app.filter(is_own) else {
        return release(&context.installs, install, FINALIZER).await;
    };
    // A deletion that is stuck is mended by an edit of the PackageInstall.
    let mut wanted = App::clone(&app);
    app::pass_identity(&install.spec, &mut wanted.spec);
    let app = write(context, Some(app), wanted).await?;
    if !app.is_deleting() {
        context
            .apps
            .delete(&*app)
            .await
            .map_err(cannot("delete the App"))?;
    }
    mirror(install, &app, status);
    Ok(Requeue::After(Duration::from_secs(2)))
}

/// Removes an object's own finalizer, and the shared one.
pub async fn release<K>(
    writer: &kbind_controller::Writer<K>,
    object: &K,
    finalizer: &str,
) -> Result<Requeue>
where
    K: Resource + Clone + serde::de::DeserializeOwned,
{
    let failed = cannot("remove the finalizer");
    let left = writer
        .remove_finalizer(object, SHARED_FINALIZER)
        .await
        .map_err(&failed)?;
    writer
        .remove_finalizer(left.as_ref().unwrap_or(object), finalizer)
        .await
        .map_err(&failed)?;
    Ok(Requeue::OnChange)
}
