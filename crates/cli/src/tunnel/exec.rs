//! `exec`.

use std::io;
use std::time::Duration;

use clap::Args;
use http::{HeaderMap, HeaderValue};
use kbind_api::templates::data_plane::EXEC;
use kbind_dev::exec::{Action, Answer, Call, MAX_SECONDS, State};
use tokio::time::{sleep, timeout};

use super::target::Target;
use super::verbs::Verbs;
use crate::failure::{Failure, Result};
use crate::options::Global;
use crate::screen;

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    target: Target,
    /// The component; needed only if several can run commands
    #[arg(short, long, value_name = "NAME")]
    component: Option<String>,
    /// The folder of the workspace to run it in
    #[arg(short, long, value_name = "FOLDER")]
    workdir: Option<String>,
    /// How long the command may take; by default 30, and at most what the service allows
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SECONDS)))]
    seconds: Option<u32>,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "ARGV")]
    argv: Vec<String>,
}

impl Exec {
    pub async fn run(self, global: &Global) -> Result<()> {
        let verbs = Verbs::of(&self.target, global).await?;
        let call = Call {
            argv: self.argv,
            workdir: self.workdir.unwrap_or_default(),
            timeout_seconds: self.seconds.unwrap_or_default(),
            ..Call::default()
        };
        let interrupted = async { drop(tokio::signal::ctrl_c().await) };
        let run = async {
            let answer = verbs
                .exec(self.component.as_deref(), call, interrupted)
                .await?;
            screen::relay(io::stdout(), answer.stdout.as_bytes())?;
            screen::relay(io::stderr(), answer.stderr.as_bytes())?;
            if answer.truncated {
                screen::warn("The output was longer than the service allows, and has lost its end");
            }
            match (answer.state, answer.exit_code) {
                (_, Some(0)) => Ok(()),
                (_, Some(code)) => Err(Failure::new("").exit(code.try_into().unwrap_or(1))),
                (State::TimedOut, _) => Err(Failure::new(
                    "the command has reached its time limit, and was stopped",
                )
                .next("--seconds gives it longer.")
                .exit(124)),
                (State::Canceled, _) => Err(Failure::new("the command was canceled").exit(130)),
                _ => Err(Failure::new("the command did not run to its end")),
            }
        };
        verbs.session.during(global, run).await
    }
}

impl Verbs {
    /// Runs a command on whatever the workspace holds, and cancels it if `interrupted` comes first.
    pub async fn exec(
        &self,
        component: Option<&str>,
        call: Call,
        interrupted: impl Future<Output = ()>,
    ) -> Result<Answer> {
        let (path, mut key) = (self.path(component, EXEC)?, [0; 16]);
        aws_lc_rs::rand::fill(&mut key)
            .map_err(|_| Failure::new("this machine gives no random numbers"))?;
        let mut headers = HeaderMap::new();
        // With it, a start that is repeated runs nothing twice.
        headers.extend(
            HeaderValue::try_from(kbind_dev::digest([key]))
                .map(|key| (http::HeaderName::from_static("idempotency-key"), key)),
        );
        let start = Call {
            action: Some(Action::Start),
            any_source: true,
            ..call
        };
        let mut answer: Answer = self.post(&path, headers, &start).await?;
        let session_id = answer.session_id.clone();
        let ask = async |action| {
            let call = Call {
                action: Some(action),
                session_id: session_id.clone(),
                ..Call::default()
            };
            self.post::<Answer>(&path, HeaderMap::new(), &call).await
        };
        let poll = async {
            let mut pause = Duration::from_millis(25);
            while !answer.state.has_ended() {
                sleep(pause).await;
                (answer, pause) = (
                    ask(Action::Poll).await?,
                    (pause * 2).min(Duration::from_secs(1)),
                );
            }
            Ok(answer)
        };
        tokio::select! {
            answer = poll => answer,
            () = interrupted => timeout(Duration::from_secs(5), ask(Action::Cancel)).await.unwrap_or_else(|_| {
                Err(Failure::new("the command could not be canceled, and goes on until its time limit"))
            }),
        }
    }
}
