//! `POST /exec`. A command runs at most once, however often it is asked for and whatever restarts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::extract::State as Given;
use axum::http::StatusCode;
use kbind_dev::exec::{Action, Answer, MAX_BODY_BYTES, Request, State};
use serde::{Deserialize, Serialize};
use tokio::task::{AbortHandle, block_in_place};

use super::files::{Files, clean, folders};
use super::{Coordinator, Shared};
use crate::children::lock;
use crate::executor;
use crate::http::{self, Refused, Result, ask, bad, conflict, missing};

const FOLDER: &str = "sessions";
const MAX_SESSIONS: usize = 128;
/// How long a result is kept.
const KEPT: Duration = Duration::from_mins(10);

#[derive(Deserialize, Serialize)]
struct Session {
    caller: String,
    fingerprint: String,
    answer: Answer,
    changed: SystemTime,
    #[serde(skip)]
    task: Option<AbortHandle>,
}

/// By their ids.
pub struct Sessions(Mutex<BTreeMap<String, Session>>);

fn path(id: &str) -> String {
    format!("{FOLDER}/{id}")
}

fn failed(why: &str) -> Answer {
    Answer {
        state: State::Failed,
        stderr: format!("{why}\n"),
        ..Answer::default()
    }
}

impl Session {
    /// An ended session stays as it is.
    fn advance(&mut self, answer: Answer, state: &Files) {
        if self.answer.state.has_ended() {
            return;
        }
        let Answer {
            session_id,
            request_id,
            ..
        } = std::mem::take(&mut self.answer);
        (self.answer, self.changed) = (
            Answer {
                session_id,
                request_id,
                ..answer
            },
            SystemTime::now(),
        );
        // The first record is there, so after a restart this one would count as failed.
        if let Err(error) = state.save(&path(&self.answer.session_id), self) {
            eprintln!("{error}");
        }
    }
}

impl Sessions {
    pub fn recover(state: &Files) -> Self {
        let stored = state.names(FOLDER).into_iter().filter_map(|id| {
            let mut session: Session = state.load(&path(&id))?;
            session.advance(
                failed("the agent was restarted, and the command is not run again"),
                state,
            );
            Some((id, session))
        });
        Self(Mutex::new(stored.collect()))
    }
}

pub async fn exec(Given(coordinator): Shared, body: Body) -> Result<Json<Answer>> {
    let mut request: Request = http::read(body, MAX_BODY_BYTES).await?;
    let action = request.check().map_err(bad)?;
    if !matches!(&*request.work_dir, "" | ".") {
        request.work_dir = clean(&request.work_dir)?;
    }
    let (mut all, state) = (lock(&coordinator.sessions.0), &coordinator.state);
    let is_old = |_: &String, it: &mut Session| {
        it.answer.state.has_ended() && it.changed.elapsed().is_ok_and(|age| age > KEPT)
    };
    for (id, _) in all.extract_if(.., is_old) {
        state.delete(&path(&id))?;
    }
    let is_meant = |it: &&mut Session| {
        it.answer.session_id == request.session_id
            || (action == Action::Start
                && (&it.caller, &it.answer.request_id)
                    == (&request.caller_key, &request.request_id))
    };
    if let Some(session) = all.values_mut().find(is_meant) {
        if session.caller != request.caller_key {
            return Err(Refused(
                StatusCode::FORBIDDEN,
                "the session is another caller's".to_owned(),
            ));
        } else if action == Action::Start && session.fingerprint != request.fingerprint {
            return Err(conflict(
                "another command was started with this request's id",
            ));
        } else if action == Action::Cancel {
            session.task.iter().for_each(AbortHandle::abort);
            session.advance(
                Answer {
                    state: State::Canceled,
                    ..Answer::default()
                },
                state,
            );
        }
        return Ok(Json(session.answer.clone()));
    }
    if action != Action::Start {
        return Err(missing(
            "there is no such session; a result is kept for 10 minutes",
        ));
    } else if all.len() >= MAX_SESSIONS {
        let message = "128 commands have run within 10 minutes, which is the limit";
        return Err(Refused(StatusCode::SERVICE_UNAVAILABLE, message.to_owned()));
    }
    let folder = request.work_dir.as_str();
    coordinator
        .workspace
        .refuse_links(folders(folder).chain([folder]))?;
    let (id, answer) = (
        request.session_id.clone(),
        Answer {
            session_id: request.session_id.clone(),
            request_id: request.request_id.clone(),
            ..Answer::default()
        },
    );
    let mut session = Session {
        caller: request.caller_key.clone(),
        fingerprint: request.fingerprint.clone(),
        answer: answer.clone(),
        changed: SystemTime::now(),
        task: None,
    };
    state.save(&path(&id), &session)?;
    session.task = Some(tokio::spawn(coordinator.clone().execute(request)).abort_handle());
    all.insert(id, session);
    Ok(Json(answer))
}

impl Coordinator {
    async fn execute(self: Arc<Self>, request: Request) {
        let advance = |answer| {
            if let Some(session) = lock(&self.sessions.0).get_mut(&request.session_id) {
                session.advance(answer, &self.state);
            }
        };
        let _turn = self.turn.lock().await;
        let is_meant = || {
            self.settled()
                .is_some_and(|it| it.is(request.source_revision, &request.source_digest))
        };
        if !request.any_source && !block_in_place(is_meant) {
            return advance(failed(
                "the workspace does not hold this sourceRevision and sourceDigest; sync them first",
            ));
        }
        let folder = &request.work_dir;
        if !folder.is_empty()
            && !self
                .workspace
                .metadata(folder)
                .is_some_and(|it| it.is_dir())
        {
            return advance(failed(&format!("the workspace has no folder {folder}")));
        }
        advance(Answer {
            state: State::Running,
            ..Answer::default()
        });
        let answer = ask(self.executor, executor::RUN, &request).await;
        advance(answer.unwrap_or_else(|Refused(_, why)| failed(&why)));
    }
}
