//! Status in Carvel's form. What has not changed keeps its times, so nothing is written at rest.

use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kbind_api::conditions::READY;
use kbind_api::packages::{
    DELETE_FAILED, DELETING, RECONCILE_FAILED, RECONCILE_SUCCEEDED, RECONCILING, Stage, State,
    Status, Summary,
};
use kbind_controller::{Outcome, Retry};
use kbind_service::metrics::register;
use kbind_text::shorten;
use prometheus::{IntCounterVec, opts};

use crate::context::Owner;
use crate::error::{Error, Reason};

pub const PAUSED: &str = "Canceled/paused";
const MAX_MESSAGE: usize = 8192;
const MAX_LINE: usize = 300;

static FAILURES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    register(IntCounterVec::new(
        opts!("kbind_packages_failures_total", "Syncs that have failed"),
        &["kind", "reason"],
    ))
});

pub fn summary(generation: Option<i64>, type_: &str, reason: &str, message: &str) -> Summary {
    let (message, is_failure) = (
        shorten(message, MAX_MESSAGE),
        matches!(type_, RECONCILE_FAILED | DELETE_FAILED),
    );
    let line = shorten(
        &message.split_whitespace().collect::<Vec<_>>().join(" "),
        MAX_LINE,
    )
    .into_owned();
    let words = match type_ {
        RECONCILE_SUCCEEDED => "Reconcile succeeded",
        RECONCILE_FAILED => "Reconcile failed",
        DELETE_FAILED => "Delete failed",
        other => other,
    };
    let state = |type_: &str, status: &str| State {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message: line.clone(),
    };
    // kstatus knows `Reconciling`, but would take a failure alone for success.
    let conditions = [state(type_, "True")]
        .into_iter()
        .chain(is_failure.then(|| state(READY, "False")));
    Summary {
        observed_generation: generation,
        conditions: conditions.collect(),
        friendly_description: if line.is_empty() {
            words.into()
        } else {
            format!("{words}: {line}")
        },
        useful_error_message: if is_failure {
            message.into()
        } else {
            String::new()
        },
    }
}

pub fn waiting(generation: Option<i64>, is_deleting: bool, what: &str) -> Summary {
    summary(
        generation,
        if is_deleting { DELETING } else { RECONCILING },
        "",
        what,
    )
}

/// Reports a failure, and asks for a retry. The message may quote an input, so the log lacks it.
pub fn fail(
    shown: &mut Summary,
    owner: &Owner,
    generation: Option<i64>,
    is_deleting: bool,
    error: &Error,
) -> Outcome {
    if error.reason != Reason::Conflict {
        let (kind, reason) = (format!("{:?}", owner.0), format!("{:?}", error.reason));
        FAILURES.with_label_values(&[&kind, &reason]).inc();
        if shown
            .state_of(generation)
            .is_none_or(|state| state.reason != reason)
        {
            tracing::warn!(%kind, key = %owner.1, %reason, "it has failed; its status says why");
        }
        *shown = summary(
            generation,
            if is_deleting {
                DELETE_FAILED
            } else {
                RECONCILE_FAILED
            },
            &reason,
            &error.message,
        );
    }
    Err(Retry::default())
}

fn now() -> Time {
    Time(jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default())
}

pub fn set_stage(stage: &mut Stage, outcome: Result<&str, &Error>) {
    let cut = |text: &str| shorten(text, MAX_MESSAGE).into_owned();
    let mut new = match outcome {
        Ok(stdout) => Stage {
            exit_code: Some(0),
            stdout: cut(stdout),
            ..Stage::default()
        },
        Err(error) => Stage {
            exit_code: Some(1),
            stderr: cut(&error.message),
            error: format!("{:?}", error.reason),
            ..Stage::default()
        },
    };
    (new.started_at, new.updated_at) = (stage.started_at.clone(), stage.updated_at.clone());
    if new != *stage {
        *stage = Stage {
            started_at: Some(now()),
            updated_at: Some(now()),
            ..new
        };
    }
}

pub fn fetched(status: &mut Status, sources: &str) {
    set_stage(status.fetch.get_or_insert_default(), Ok(sources));
    set_stage(status.template.get_or_insert_default(), Ok(""));
}

/// `done` is what this deploy has changed. With nothing, the last deploy's list stays.
pub fn deployed(status: &mut Status, done: &[String], is_finished: bool) {
    let deploy = status.deploy.get_or_insert_default();
    let stdout = if done.is_empty() {
        deploy.stage.stdout.clone()
    } else {
        done.join("\n")
    };
    set_stage(&mut deploy.stage, Ok(&stdout));
    deploy.finished = is_finished;
}

pub fn succeed(status: &mut Status, generation: Option<i64>, has_changed: bool) {
    let kept = (!status.kept.is_empty()).then(|| {
        format!(
            "kept because they may hold data: {}",
            crate::error::some_of(&status.kept)
        )
    });
    let was_good = status
        .summary
        .state_of(generation)
        .is_some_and(|state| state.type_ == RECONCILE_SUCCEEDED);
    status.summary = summary(
        generation,
        RECONCILE_SUCCEEDED,
        "",
        &kept.unwrap_or_default(),
    );
    status.consecutive_reconcile_successes += i64::from(has_changed || !was_good);
    status.consecutive_reconcile_failures = 0;
}

/// [`fail`], which also marks the stage that has failed. An earlier failure of another stage goes.
pub fn fail_stage(
    status: &mut Status,
    owner: &Owner,
    generation: Option<i64>,
    is_deleting: bool,
    error: &Error,
) -> Outcome {
    if error.reason != Reason::Conflict {
        let (is_fetch, is_template) = (
            error.reason == Reason::FetchFailed,
            matches!(error.reason, Reason::TemplateFailed | Reason::InvalidValues),
        );
        let is_deploy = matches!(
            error.reason,
            Reason::DeployFailed | Reason::Forbidden | Reason::Contested | Reason::TimedOut
        );
        for (stage, is_cause) in [
            (&mut status.fetch, is_fetch),
            (&mut status.template, is_template),
        ] {
            if is_cause {
                set_stage(stage.get_or_insert_default(), Err(error));
            } else {
                stage.take_if(|stage| stage.exit_code != Some(0));
            }
        }
        if is_deploy {
            let deploy = status.deploy.get_or_insert_default();
            set_stage(&mut deploy.stage, Err(error));
            deploy.finished = true;
        } else if let Some(deploy) = status
            .deploy
            .as_mut()
            .filter(|it| it.stage.exit_code != Some(0))
        {
            deploy.stage = Stage::default();
        }
        status.consecutive_reconcile_failures += 1;
        status.consecutive_reconcile_successes = 0;
    }
    fail(&mut status.summary, owner, generation, is_deleting, error)
}
