//! Carries out what [`crate::crd::Planner`] has planned for the CRD of one API.

use std::sync::Arc;

use kbind_client::Object;
use kbind_controller::{ALL_NAMESPACES, Outcome, Problem, Requeue, Retry};

use crate::changes::Mark;
use crate::crd::{Local, Write};
use crate::problem;
use crate::snapshot::{SharedSnapshot, Snapshot};
use crate::store::resources;

/// Reads the whole CRD, of which the cache has only the metadata.
pub async fn read(shared: &SharedSnapshot, api: Arc<str>) -> Outcome {
    let plan = |snapshot: &Snapshot| {
        let entry = snapshot.api(&api)?;
        Some((entry.crd.read.clone()?, entry.findings.clone()))
    };
    let Some((seen, findings)) = shared.read(plan).await else {
        return Ok(Requeue::OnChange);
    };
    let outcome = Local::read(&shared.context.client, &seen).await;
    let outcome = outcome.map(|local| findings.borrow_mut().local = local);
    findings.borrow_mut().read_problem = outcome.clone().err();
    shared.context.changes.now(Mark::Api(api.clone()));
    conclude(outcome, shared.read(plan).await.is_some())
}

/// Installs, updates or removes the CRD.
pub async fn write(shared: &SharedSnapshot, api: Arc<str>) -> Outcome {
    let plan = |snapshot: &Snapshot| {
        let entry = snapshot.api(&api)?;
        Some((entry.crd.write.clone()?, entry.findings.clone()))
    };
    let Some((write, findings)) = shared.read(plan).await else {
        return Ok(Requeue::OnChange);
    };
    let outcome = match write {
        Write::Pull(pull) => {
            let pulled = pull.run(&shared.context.client).await;
            let earlier = findings.borrow_mut().pull_problem.take();
            if let Some(problem) = pulled.as_ref().err().filter(|it| !it.is_transient)
                && earlier.as_ref() != Some(problem)
            {
                tracing::warn!(api = &*api, reason = %problem.reason, "{problem}");
            }
            findings.borrow_mut().pull_problem = pulled.as_ref().err().cloned();
            pulled.map(|pulled| findings.borrow_mut().pulled = Some(pulled))
        }
        Write::Remove(crd) => remove(shared, &crd).await,
    };
    shared.context.changes.now(Mark::Api(api.clone()));
    conclude(outcome, shared.read(plan).await.is_some())
}

/// Work that is still needed has not had its effect, so it backs off like work that has failed.
fn conclude(outcome: Result<(), Problem>, is_still_needed: bool) -> Outcome {
    outcome?;
    if is_still_needed {
        return Err(Retry::default());
    }
    Ok(Requeue::OnChange)
}

/// Deleting a CRD deletes its objects, so a live list has to show that it has none.
async fn remove(shared: &SharedSnapshot, crd: &Arc<Object>) -> Result<(), Problem> {
    let (client, api) = (&shared.context.client, crd.name());
    let failed = |failure| problem::local(format!("remove the CRD {api}"), &failure);
    let plan = |snapshot: &Snapshot| {
        let state = snapshot.crd(api)?;
        (state.write == Some(Write::Remove(crd.clone()))).then(|| state.shape.clone())
    };
    let Some(shape) = shared.read(plan).await else {
        return Ok(());
    };
    // A CRD without a shape was never served.
    if let Some(shape) = &shape {
        let objects = shape.resource(client);
        if objects.has_objects(ALL_NAMESPACES).await.map_err(failed)? {
            return Ok(());
        }
    }
    // A binding may have come to want it while the list was under way.
    if shared.read(plan).await == Some(shape) {
        let crds = resources::crds(client);
        crds.delete::<Object>(&**crd).await.map_err(failed)?;
        tracing::info!(
            api,
            "removed the CRD, which nothing wants and which has no objects"
        );
    }
    Ok(())
}
