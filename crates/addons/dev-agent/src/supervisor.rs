//! Runs the developer's program and the reload commands, in the app's container.

mod log;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use kbind_dev::{Rule, SUPERVISOR_PORT, env};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub use self::log::Lines;
use self::log::Log;
use crate::children::{self, Child, lock};
use crate::http::{self, Result, detached};
use crate::{Outcome, reload_rules, variable};

pub const STATUS: &str = "/status";
pub const RESTART: &str = "/restart";
pub const RELOAD: &str = "/reload";
pub const ENV: &str = "/env";
pub const LOGS: &str = "/logs";

/// With much more, no program could be started.
const MAX_ENV_BYTES: usize = 96 << 10;
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(rename = "attemptID")]
    attempt_id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt_started_unix_milli: Option<u128>,
    configured: bool,
    pub running: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port_reachable: Option<bool>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Env {
    pub env: BTreeMap<String, String>,
    pub restart: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Reload {
    pub command: String,
    pub within: Duration,
}

/// One run of the developer's program.
#[derive(Clone)]
struct Attempt {
    number: u64,
    started: SystemTime,
    child: Child,
}

struct Supervisor {
    workdir: PathBuf,
    loopback: IpAddr,
    start_command: String,
    port: Option<u16>,
    rules: Vec<Rule>,
    restarts_container: bool,
    /// What `/env` has added.
    env: Mutex<BTreeMap<String, String>>,
    attempt: Mutex<Option<Attempt>>,
    /// Held through a restart or a reload command.
    turn: tokio::sync::Mutex<()>,
    log: Arc<Log>,
    exit: Notify,
}

type Shared = State<Arc<Supervisor>>;

pub async fn run(workdir: PathBuf, loopback: IpAddr) -> Outcome {
    children::start_reaping()?;
    let supervisor = Arc::new(Supervisor {
        workdir,
        loopback,
        start_command: variable(env::START_COMMAND)?,
        port: variable(env::PORT).ok().and_then(|it| it.parse().ok()),
        rules: reload_rules()?,
        restarts_container: variable(env::RELOAD_STRATEGY).is_ok_and(|it| it == "container"),
        env: Mutex::default(),
        attempt: Mutex::default(),
        turn: tokio::sync::Mutex::default(),
        log: Arc::default(),
        exit: Notify::new(),
    });
    supervisor.start()?;
    let routes = Router::new()
        .route(STATUS, post(status))
        .route(RESTART, post(restart))
        .route(RELOAD, post(reload))
        .route(ENV, post(set_env))
        .route(
            LOGS,
            post(async |State(it): Shared, Json(after)| Json(it.log.read(after).await)),
        )
        .with_state(supervisor.clone());
    let address = [(loopback, SUPERVISOR_PORT).into()];
    tokio::select! {
        outcome = http::serve(&address, routes) => outcome?,
        // The pause lets the answer to the restart leave.
        () = supervisor.exit.notified() => sleep(Duration::from_millis(200)).await,
    }
    supervisor.stop().await;
    Ok(())
}

async fn status(State(supervisor): Shared) -> Json<Status> {
    let mut port_reachable = None;
    if let Some(port) = supervisor.port {
        let dial = timeout(
            Duration::from_secs(1),
            TcpStream::connect((supervisor.loopback, port)),
        );
        port_reachable = Some(matches!(dial.await, Ok(Ok(_))));
    }
    let attempt = lock(&supervisor.attempt).clone();
    let started = attempt
        .as_ref()
        .and_then(|it| it.started.duration_since(UNIX_EPOCH).ok());
    Json(Status {
        attempt_id: attempt.as_ref().map_or(0, |it| it.number),
        attempt_started_unix_milli: started.map(|it| it.as_millis()),
        configured: true,
        running: attempt.is_some_and(|it| it.child.is_running()),
        port: supervisor.port.map(|it| it.to_string()),
        port_reachable,
    })
}

async fn restart(State(supervisor): Shared) -> Result<Json<()>> {
    if supervisor.restarts_container {
        supervisor.exit.notify_one();
        return Ok(Json(()));
    }
    detached(supervisor.restart()).await.map(Json)
}

/// A new container would not have these variables, so only the process is restarted.
async fn set_env(State(supervisor): Shared, Json(given): Json<Env>) -> Result<Json<()>> {
    {
        let mut env = lock(&supervisor.env);
        let all: BTreeMap<_, _> = env.clone().into_iter().chain(given.env).collect();
        if all
            .iter()
            .map(|(name, value)| name.len() + value.len() + 16)
            .sum::<usize>()
            > MAX_ENV_BYTES
        {
            return Err(http::too_large(
                "the variables would have more than 96 KiB together",
            ));
        }
        *env = all;
    }
    if given.restart {
        detached(supervisor.restart()).await?;
    }
    Ok(Json(()))
}

/// Gives why the command has failed, if it has.
async fn reload(
    State(supervisor): Shared,
    Json(reload): Json<Reload>,
) -> Result<Json<Option<String>>> {
    let Reload { command, within } = reload;
    // Any process of the pod can ask, and those of the executor must not get the app's environment.
    if !supervisor.rules.iter().any(|rule| rule.command == command) {
        return Err(http::bad("no reload rule has this command"));
    }
    let work = async move {
        let _turn = supervisor.turn.lock().await;
        supervisor.log.say(&format!("running {command}"));
        let earlier = children::own_children();
        let (child, output) = supervisor.shell(&command)?;
        let code = timeout(within, child.exit_code()).await;
        child.signal_group(Some(Signal::SIGKILL));
        let how = match code {
            Ok(0) => return Ok(None),
            Ok(code) => format!("exited with the code {code}"),
            Err(_) => "was stopped, since the reload commands have 5 minutes".to_owned(),
        };
        children::kill_all_but(&earlier).await;
        let last = timeout(Duration::from_secs(1), output).await.ok();
        let last = last.and_then(std::result::Result::ok).unwrap_or_default();
        supervisor.log.say(&format!("{command} {how}"));
        Ok(Some(
            format!("`{command}` {how}\n{last}").trim_end().to_owned(),
        ))
    };
    detached(work).await.map(Json)
}

impl Supervisor {
    /// Starts a script whose output goes to the log. The task gives the last lines of that.
    fn shell(&self, script: &str) -> io::Result<(Child, JoinHandle<String>)> {
        let (output, input) = children::pipe()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-lc", script]).current_dir(&self.workdir);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(env::PREFIX.as_bytes()) {
                command.env_remove(name);
            }
        }
        let port = self.port.filter(|_| std::env::var_os("PORT").is_none());
        command.envs(port.map(|port| ("PORT", port.to_string())));
        command
            .envs(&*lock(&self.env))
            .stdout(input.try_clone()?)
            .stderr(input);
        Ok((
            Child::spawn(command)?,
            tokio::spawn(self.log.clone().copy(output)),
        ))
    }

    /// A program that exits stays down until the next restart, which the next sync brings.
    fn start(&self) -> io::Result<()> {
        self.log.begin_attempt();
        let (child, output) = self.shell(&self.start_command)?;
        let (log, running) = (self.log.clone(), child.clone());
        let mut attempt = lock(&self.attempt);
        let number = attempt.as_ref().map_or(1, |it| it.number + 1);
        let own = log.attempt();
        tokio::spawn(async move {
            let code = running.exit_code().await;
            let _ = timeout(Duration::from_millis(200), output).await;
            if log.attempt() == own {
                log.say(&format!("the program has exited with the code {code}"));
            }
        });
        *attempt = Some(Attempt {
            number,
            started: SystemTime::now(),
            child,
        });
        Ok(())
    }

    async fn stop(&self) {
        let attempt = lock(&self.attempt).clone();
        // The number of a group that has gone may be another's by now.
        if let Some(Attempt { child, .. }) = attempt.filter(|it| it.child.is_running()) {
            child.signal_group(Some(Signal::SIGTERM));
            let gone = async {
                while child.signal_group(None) {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            let _ = timeout(GRACE, gone).await;
        }
        children::kill_all().await;
    }

    async fn restart(self: Arc<Self>) -> Result<()> {
        let _turn = self.turn.lock().await;
        // What the old program says on its way out belongs to neither attempt, and its end is no news.
        self.log.begin_attempt();
        self.stop().await;
        Ok(self.start()?)
    }
}
