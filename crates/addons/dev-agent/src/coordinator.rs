//! Serves the control port and the exec port, to whoever has the token.
//!
//! A [`sync`] changes the [`files`] and then reloads. The [`operations`] of `/workspace` and its
//! [`checkpoints`] are built on that. Commands are [`sessions`], and none runs during a sync.

mod checkpoints;
mod files;
mod operations;
mod sessions;
mod sync;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use kbind_dev::{
    CONTROL_PORT, CURSOR_HEADER, EXEC_PORT, EXECUTOR_PORT, MAX_SYNC_BYTES, Rule, SUPERVISOR_PORT,
    Synced, TOKEN_HEADER, env,
};
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use self::files::Files;
use self::sessions::Sessions;
use crate::http::{self, Refused, Result, ask, bad, detached};
use crate::supervisor::{self, Env, Lines, Status};
use crate::{Outcome, reload_rules, variable};

const MAX_VARIABLES: usize = 32;
/// `/env` is for settings, and refuses a name with one of these in it.
const SECRET_WORDS: &str =
    "SECRET TOKEN PASSWORD PASSWD APIKEY API_KEY PRIVATE_KEY CREDENTIAL ACCESS_KEY";

struct Coordinator {
    token: String,
    workspace: Files,
    /// What the developer's program cannot reach.
    state: Files,
    /// Held while the workspace is changed, and while a command runs.
    turn: Mutex<()>,
    rules: Vec<Rule>,
    sessions: Sessions,
    supervisor: SocketAddr,
    executor: SocketAddr,
}

type Shared = State<Arc<Coordinator>>;

pub async fn run(workdir: &Path, address: Option<IpAddr>, loopback: IpAddr) -> Outcome {
    let state = Files::open(variable(env::STATE_DIR)?.as_ref())?;
    let coordinator = Arc::new(Coordinator {
        token: variable(env::CONTROL_TOKEN).unwrap_or_default(),
        workspace: Files::open(workdir)?,
        sessions: Sessions::recover(&state),
        state,
        turn: Mutex::default(),
        rules: reload_rules()?,
        supervisor: (loopback, SUPERVISOR_PORT).into(),
        executor: (loopback, EXECUTOR_PORT).into(),
    });
    let guarded = |routes: Router<_>| {
        let ready = json!({"status": "ok", "actionsEnabled": false, "actionsReady": false});
        routes
            .layer(from_fn_with_state(coordinator.clone(), guard))
            .route("/healthz", get(Json(json!({"status": "ok"}))))
            .route("/readyz", get(Json(ready)))
            .with_state(coordinator.clone())
    };
    let control = Router::new()
        .route("/sync", post(synchronise))
        .route("/restart", post(restart))
        .route("/env", post(set_env))
        .route("/logs", get(logs))
        .route("/status", get(status))
        .nest("/workspace", operations::routes());
    let exec = Router::new().route("/exec", post(sessions::exec));
    let every = vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
    let addresses = address.map_or(every, |it| vec![it]);
    let serve = async |port, routes| {
        let addresses: Vec<_> = addresses
            .iter()
            .map(|it| SocketAddr::new(*it, port))
            .collect();
        http::serve(&addresses, guarded(routes)).await
    };
    tokio::try_join!(serve(CONTROL_PORT, control), serve(EXEC_PORT, exec))?;
    Ok(())
}

async fn guard(State(coordinator): Shared, request: Request, next: Next) -> Result<Response> {
    let given = request
        .headers()
        .get(TOKEN_HEADER)
        .map_or(&[][..], |it| it.as_bytes());
    if given.is_empty() || !bool::from(given.ct_eq(coordinator.token.as_bytes())) {
        let message = "the control token is missing or wrong";
        return Err(Refused(StatusCode::UNAUTHORIZED, message.to_owned()));
    }
    Ok(next.run(request).await)
}

async fn synchronise(State(coordinator): Shared, body: Body) -> Result<Json<Synced>> {
    let request = http::read(body, MAX_SYNC_BYTES).await?;
    let work = async move {
        let _turn = coordinator.turn.lock().await;
        coordinator.sync(request).await
    };
    detached(work).await.map(Json)
}

async fn restart(State(coordinator): Shared) -> Result<Json<Value>> {
    let () = ask(coordinator.supervisor, supervisor::RESTART, &()).await?;
    Ok(Json(json!({"restarted": true})))
}

async fn set_env(State(coordinator): Shared, body: Body) -> Result<Json<Value>> {
    let given: Env = http::read(body, 1 << 20).await?;
    if !(1..=MAX_VARIABLES).contains(&given.env.len()) {
        return Err(bad("env must have 1 to 32 variables"));
    }
    for (name, value) in &given.env {
        let upper = name.to_ascii_uppercase();
        let problem = if !name.starts_with(|c: char| !c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            "is not the name of a variable"
        } else if upper.starts_with(env::PREFIX) {
            "is the agent's own"
        } else if format!("_{upper}").ends_with("_KEY")
            || SECRET_WORDS.split(' ').any(|it| upper.contains(it))
        {
            "looks like a secret, which belongs in a Secret"
        } else if value.contains('\0') {
            "has a NUL in its value"
        } else {
            continue;
        };
        return Err(bad(format!("{name:.100} {problem}")));
    }
    let () = ask(coordinator.supervisor, supervisor::ENV, &given).await?;
    let applied: Vec<_> = given.env.keys().collect();
    Ok(Json(
        json!({"phase": "EnvUpdated", "applied": applied, "restarted": given.restart}),
    ))
}

#[derive(Deserialize)]
struct Cursor {
    after: Option<u64>,
}

async fn logs(State(coordinator): Shared, Query(cursor): Query<Cursor>) -> Result<Response> {
    let Lines { text, cursor } =
        ask(coordinator.supervisor, supervisor::LOGS, &cursor.after).await?;
    Ok(([(CURSOR_HEADER, cursor.to_string())], text).into_response())
}

async fn status(State(coordinator): Shared) -> Result<Json<Value>> {
    let mut status = json!(ask::<Status>(coordinator.supervisor, supervisor::STATUS, &()).await?);
    (status["actionsEnabled"], status["actionsReady"]) = (false.into(), false.into());
    if let Some(manifest) = block_in_place(|| coordinator.settled()) {
        manifest.sign(&mut status);
    }
    Ok(Json(status))
}
