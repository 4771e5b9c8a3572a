//! `dev --init`: a new project from a service's starter code.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kbind_api::catalog::Scaffold;
use tokio::process::Command;
use tokio::time::timeout;

use crate::failure::{Failure, Result};
use crate::screen;

/// The provider names the repository, and what is fetched is sent to the provider. So git gets none of
/// the user's credentials, and cannot read this machine's own repositories.
pub async fn fetch(scaffold: Option<&Scaffold>, folder: &Path, deadline: Duration) -> Result<()> {
    let Some(Scaffold {
        repository,
        reference,
    }) = scaffold
    else {
        return Err(Failure::new("the service has no starter code")
            .next("Leave out --init, and write the first file yourself."));
    };
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::new(format!("{} is not empty", folder.display()))
            .next("Name a new folder, or leave out --init to run this one."));
    }
    let mut git = Command::new("git");
    git.args(["-c", "credential.helper=", "clone", "--quiet", "--depth=1"])
        .args(
            reference
                .iter()
                .filter(|it| !it.is_empty())
                .map(|it| format!("--branch={it}")),
        )
        .args(["--", repository])
        .arg(folder)
        .envs([
            ("GIT_ALLOW_PROTOCOL", "https:http"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ASKPASS", ""),
        ])
        .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("HOME", "/dev/null")])
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let why = match timeout(deadline, git.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            let history = folder.join(".git");
            fs::remove_dir_all(&history).map_err(|error| {
                Failure::new(format!("cannot remove {}: {error}", history.display()))
            })?;
            screen::done(&format!("Filled {} from {repository}", folder.display()));
            return Ok(());
        }
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Ok(Err(error)) => format!("cannot run git: {error}"),
        Err(_) => "git has not finished in time".to_owned(),
    };
    Err(Failure::new(format!("cannot fetch {repository}: {why}"))
        .next("--init reads only public repositories, over HTTP. Clone any other yourself, and leave it out."))
}
