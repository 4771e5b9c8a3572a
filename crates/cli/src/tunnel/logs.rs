//! `logs`.

use clap::Args;
use futures::TryStreamExt;
use kbind_api::tunnel::{MAX_LOG_LINES, Request};
use serde_json::Value;

use super::session::{Session, enter};
use super::target::{Need, Target, copy_of};
use crate::account;
use crate::failure::{Failure, Result};
use crate::options::Global;
use crate::screen::{self, text};

/// The most that an agent is given.
const MAX_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    target: Target,
    /// Go on printing new lines, from new pods too
    #[arg(short, long)]
    follow: bool,
    /// How many earlier lines of each container to print; at most 10000
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_LOG_LINES)))]
    tail: u32,
}

fn failed(cause: &dyn std::fmt::Display) -> Failure {
    Failure::new(format!("cannot read the logs: {cause}"))
        .next("If `kbind status` does not show the cause, tell the provider's admin.")
}

impl Logs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let gateway = account::session(global)?;
        let copy = self.target.locate(&gateway, Need::Logs, global).await?;
        let session = Session::start(&gateway, &copy.grant).await?;
        if self.follow {
            screen::note(&format!(
                "Following the pods of {}, as they start",
                copy.title()
            ));
        }
        let request = Request::Logs {
            object: copy.object,
            lines: self.tail,
            follow: self.follow,
        };
        let print = async {
            let slot = session.slot().await?;
            let mut lines = kbind_client::tunnel::lines(slot.link(), &request);
            while let Some(line) = lines.try_next().await.map_err(|error| failed(&error))?
                && screen::print_on(&(text::clean(&line) + "\n"))?
            {}
            Ok(())
        };
        session.during(global, print).await
    }
}

/// The last lines of each container, for an object of this API that was read from the user's cluster.
pub async fn last_lines(api: &str, object: &Value, lines: u32, global: &Global) -> Result<String> {
    let gateway = account::session(global)?;
    let copy = copy_of(&gateway, api, object, Need::Logs).await?;
    let (endpoint, token) = enter(&gateway, &copy.grant).await?;
    let request = Request::Logs {
        object: copy.object,
        lines,
        follow: false,
    };
    endpoint
        .last_lines(&token, &request, MAX_BYTES)
        .await
        .map_err(|cause| failed(&cause))
}
