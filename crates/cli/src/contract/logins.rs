//! The credentials that `docker login` has saved, in Docker's configuration or with its helper.

use std::path::PathBuf;
use std::process::Stdio;

use kbind_oci::{Login, Logins, Reference};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::screen;

pub async fn of(image: &Reference) -> Result<Login, String> {
    let folder = std::env::var_os("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::home_dir()?.join(".docker")));
    let Some(file) = folder
        .map(|it| it.join("config.json"))
        .filter(|it| it.exists())
    else {
        return Ok(Login::Anonymous);
    };
    let unreadable = || format!("{} is not a Docker configuration", file.display());
    let bytes = crate::input::bytes(&file).map_err(|failure| failure.cause)?;
    let (text, mut logins) = (
        kbind_text::yaml::text(&bytes).map_err(|_| unreadable())?,
        Logins::default(),
    );
    if text.trim().is_empty() {
        return Ok(Login::Anonymous);
    }
    logins.add_docker_config(&text).map_err(|_| unreadable())?;
    let config: Value = serde_json::from_str(&text).map_err(|_| unreadable())?;
    let server = if image.registry == "index.docker.io" {
        "https://index.docker.io/v1/"
    } else {
        &image.registry
    };
    let helped = match config["credHelpers"][server]
        .as_str()
        .or(config["credsStore"].as_str())
    {
        Some(helper) => ask(&format!("docker-credential-{helper}"), server).await,
        None => None,
    };
    Ok(helped.unwrap_or_else(|| logins.of(image)))
}

/// A helper fails for a server that it has nothing for.
async fn ask(helper: &str, server: &str) -> Option<Login> {
    let started = Command::new(helper)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn();
    let mut child = started
        .inspect_err(|error| screen::warn(&format!("Cannot run {helper}: {error}")))
        .ok()?;
    child
        .stdin
        .take()?
        .write_all(server.as_bytes())
        .await
        .ok()?;
    let answer: Value =
        serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    let [user, secret] =
        ["Username", "Secret"].map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
    Some(Login::Basic(user?.into(), secret?.into()))
}
