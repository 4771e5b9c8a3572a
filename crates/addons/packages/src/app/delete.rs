//! Deleting what an App has deployed, and then letting the App go.

use kbind_api::packages::{App, Status};
use kbind_client::{Item, Key};
use kbind_controller::Requeue;

use super::{FINALIZER, Memory, POLL};
use crate::context::{Context, Kind};
use crate::deploy::{Options, Record, shown};
use crate::error::{Error, Reason, Result, cannot, some_of};
use crate::status;

pub async fn reconcile(
    context: &Context,
    app: &App,
    status: &mut Status,
    memory: &mut Memory,
) -> Result<Requeue> {
    if !app.has_finalizer(FINALIZER) {
        return Ok(Requeue::OnChange);
    }
    if !app.spec.noop_delete && !goes_with_its_namespaces(context, app) {
        match delete(context, app, memory).await {
            Ok(waits) if waits.is_empty() => {}
            Ok(waits) => {
                status.summary = status::waiting(
                    app.metadata.generation,
                    true,
                    &format!("waiting for {}", some_of(waits)),
                );
                return Ok(Requeue::After(POLL));
            }
            Err(_) if has_deployed_nothing(context, app).await => {}
            Err(error) => return Err(with_way_out(error)),
        }
    }
    *memory = Memory::default();
    context
        .apps
        .remove_finalizer(app, FINALIZER)
        .await
        .map_err(cannot("remove the App's finalizer"))?;
    Ok(Requeue::OnChange)
}

async fn delete(context: &Context, app: &App, memory: &mut Memory) -> Result<Vec<String>> {
    let (owner, options) = ((Kind::App, app.key()), Options::for_delete(app)?);
    let (_, deployer) = memory.connect(context, &owner, app, &owner.1.name).await?;
    Ok(deployer.delete(context, app, &options).await?.waits)
}

/// The account goes with its namespace too, so nothing could be deleted in the end.
fn goes_with_its_namespaces(context: &Context, app: &App) -> bool {
    let is_going = |name: &str| {
        context
            .namespaces
            .get(&Key::cluster(name))
            .present()
            .is_some_and(|it| it.is_deleting())
    };
    let mut namespaces = shown(app).into_iter().flat_map(|it| &it.namespaces);
    !app.spec.service_account_name.is_empty()
        && is_going(&app.key().namespace)
        && namespaces.all(|name| is_going(name))
}

/// A record is written before any object. This looks for one with the service's own rights.
async fn has_deployed_nothing(context: &Context, app: &App) -> bool {
    let is_here = !app.spec.service_account_name.is_empty() && shown(app).is_none();
    is_here
        && Record::read(&context.client, &app.key(), app, &context.records)
            .await
            .is_ok_and(|record| !record.exists())
}

fn with_way_out(error: Error) -> Error {
    let mend = match error.reason {
        Reason::AccountMissing => "Bring it back with its rights",
        Reason::Forbidden => "Give the account that right",
        _ => return error,
    };
    error.reason.because(format!(
        "{}. {mend}, or set spec.noopDelete to leave the objects behind",
        error.message
    ))
}
