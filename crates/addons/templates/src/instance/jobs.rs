//! A Job runs once for each manifest, however soon it is removed after it has ended.
//!
//! Its finalizer holds it until the instance's [`History`] says how it ended.

use kbind_api::templates::{JOB_FINALIZER, Kind};
use kbind_client::{Failure, Item};
use kbind_text::shorten;

use serde_json::{Value, json};

use super::history::{Ended, History};
use crate::compiled::Child;
use crate::report::{Verdict, condition};

pub fn is_job(kind: &Kind) -> bool {
    kind.kind == "Job" && kind.group() == "batch"
}

fn is(job: &Value, state: &str) -> bool {
    condition(job, state)["status"] == "True"
}

pub fn has_ended(job: &Value) -> bool {
    is(job, "Complete") || is(job, "Failed")
}

fn failure(job: &Value) -> Option<(String, String)> {
    // A Job has `FailureTarget` before `Failed`, while its last pods are still stopping.
    let state = ["Failed", "FailureTarget"]
        .into_iter()
        .find(|state| is(job, state))?;
    let text = |field: &str| condition(job, state)[field].as_str().unwrap_or_default();
    Some((
        shorten(text("reason"), 64).into(),
        shorten(text("message"), 256).into(),
    ))
}

/// What a Job that has failed for good makes of its instance.
pub fn verdict(job: &Value) -> Option<Verdict> {
    let (reason, message) = failure(job)?;
    let name = job["metadata"]["name"].as_str().unwrap_or_default();
    let text = format!("Job {name} has failed: {reason}: {message}");
    Some(Verdict::broken(text.trim_end_matches([':', ' '])))
}

/// Notes how the Jobs among `children` have ended. It gives those whose finalizer can be removed
/// once the history is written.
pub async fn record<'a, 'b>(
    children: &'a [Child<'b>],
    history: &mut History,
) -> Result<Vec<&'a Child<'b>>, Failure> {
    let mut free = Vec::new();
    for child in children {
        if !is_job(child.kind) {
            continue;
        }
        let Some(object) = child.cache.whole(&child.object).await? else {
            continue;
        };
        let job = object.json();
        if has_ended(&job) || object.is_deleting() {
            free.push(child);
        }
        history.jobs.remove(object.name());
        // A person deletes a failed Job to run it again, so a failure is remembered only if
        // Kubernetes will delete the Job by itself.
        let expires = job["spec"]["ttlSecondsAfterFinished"].is_number();
        if let Some(origin) = &object.origin
            && (is(&job, "Complete") || (is(&job, "Failed") && expires))
        {
            let ended = Ended {
                manifest: origin.manifest.clone(),
                completed: job["status"]["completionTime"].as_str().map(str::to_owned),
                failed: failure(&job),
            };
            history.jobs.insert(object.name().to_owned(), ended);
        }
    }
    Ok(free)
}

pub async fn remove_finalizers(jobs: &[&Child<'_>]) -> Result<(), Failure> {
    for Child { cache, object, .. } in jobs {
        cache.remove_finalizer(object, JOB_FINALIZER).await?;
    }
    Ok(())
}

pub fn add_finalizer(manifest: &mut Value) {
    let finalizers = &mut manifest["metadata"]["finalizers"];
    let mut all = finalizers.as_array().cloned().unwrap_or_default();
    all.push(JOB_FINALIZER.into());
    *finalizers = all.into();
}

impl Ended {
    /// The Job that has been removed, as expressions see it.
    pub fn recall(&self, mut manifest: Value) -> Value {
        manifest["status"] = if let Some((reason, message)) = &self.failed {
            let failed =
                json!({"type": "Failed", "status": "True", "reason": reason, "message": message});
            json!({"failed": 1, "conditions": [failed]})
        } else {
            let succeeded = manifest["spec"]["completions"].as_i64().unwrap_or(1);
            json!({"succeeded": succeeded, "conditions": [{"type": "Complete", "status": "True"}]})
        };
        if let Some(time) = &self.completed {
            manifest["status"]["completionTime"] = time.as_str().into();
        }
        manifest
    }
}
