//! The tools that work inside a development instance.

use std::future::pending;

use http::HeaderMap;
use kbind_api::templates::data_plane::SYNC;
use kbind_dev::exec::Call;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Server;
use super::instances::call;
use super::service::Place;
use crate::dev::within;
use crate::failure::{Failure, Result};
use crate::tunnel::Verbs;

const LOG_BYTES: usize = 64 << 10;
const MAX_LOG_BYTES: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    /// Its path in the project, such as api/server.js. The folder says which component gets it.
    path: String,
    /// Its whole text.
    content: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum WhenToRestart {
    #[default]
    Auto,
    Always,
    None,
}

call!(Sync {
    /// The files to write. Others stay as they are.
    #[serde(default)]
    files: Vec<File>,
    /// The files or folders to delete.
    #[serde(default)]
    delete_paths: Vec<String>,
    /// auto runs the reload commands that are due, and restarts the program if one ran or it is down. none does neither.
    #[serde(default)]
    restart: WhenToRestart,
});

call!(Logs {
    /// Needed only if the service has several components.
    component: Option<String>,
    /// How much of the end to give; by default 65536.
    #[schemars(range(max = MAX_LOG_BYTES))]
    max_bytes: Option<usize>,
});

call!(Restart {
    /// Needed only if the service has several components.
    component: Option<String>,
});

call!(Exec {
    /// Needed only if the service has several components.
    component: Option<String>,
    /// The program and its arguments. No shell reads them.
    argv: Vec<String>,
    /// The folder of the workspace to run it in.
    #[serde(default)]
    workdir: String,
    /// By default 30, and at most 120.
    #[serde(default)]
    timeout_seconds: u32,
});

impl Server {
    async fn verbs(&self, place: Place, wait_seconds: u64) -> Result<Verbs> {
        place.settled(place.object().await?, wait_seconds).await?;
        Verbs::of_object(
            &place.service.api.name,
            &place.object().await?,
            &self.global,
        )
        .await
    }

    pub(super) async fn dev_sync(&self, call: Sync) -> Result<Value> {
        let verbs = self
            .verbs(call.place(self).await?, call.wait_seconds)
            .await?;
        let components = verbs.components()?;
        let paths = call
            .files
            .iter()
            .map(|it| &it.path)
            .chain(&call.delete_paths);
        let is_stray =
            |path: &&String| components.iter().all(|it| within(it, bare(path)).is_none());
        if let Some(stray) = paths.clone().find(is_stray) {
            let folders: Vec<_> = components
                .iter()
                .map(|it| format!("{}/", it.workspace_path))
                .collect();
            return Err(Failure::new(format!(
                "{stray} is in no component's folder, so nothing was sent"
            ))
            .next(format!(
                "A path must begin with one of: {}",
                folders.join(" ")
            )));
        }
        let restart = match call.restart {
            WhenToRestart::Auto => kbind_dev::Restart::Auto,
            WhenToRestart::Always => kbind_dev::Restart::Always,
            WhenToRestart::None => kbind_dev::Restart::None,
        };
        let mut answers = Map::new();
        for component in components {
            let own = |path| within(component, bare(path)).map(str::to_owned);
            let files = call.files.iter().filter_map(|it| {
                Some(kbind_dev::File {
                    path: own(&it.path)?,
                    content: it.content.clone(),
                    encoding: None,
                })
            });
            let sync = kbind_dev::Sync {
                files: files.collect(),
                delete_paths: call.delete_paths.iter().filter_map(|it| own(it)).collect(),
                restart,
                ..kbind_dev::Sync::default()
            };
            // A call with no path at all tries the pending reload commands again.
            if paths.clone().next().is_none() || paths.clone().any(|it| own(it).is_some()) {
                let path = verbs.path(Some(&component.name), SYNC)?;
                answers.insert(
                    component.name.clone(),
                    verbs.post(&path, HeaderMap::new(), &sync).await?,
                );
            }
        }
        Ok(json!({"components": answers}))
    }

    pub(super) async fn dev_logs(&self, call: Logs) -> Result<Value> {
        let verbs = self
            .verbs(call.place(self).await?, call.wait_seconds)
            .await?;
        let (text, _) = verbs
            .log(&verbs.path(call.component.as_deref(), "log")?, None)
            .await?;
        let most = call.max_bytes.unwrap_or(LOG_BYTES).min(MAX_LOG_BYTES);
        let start = text.ceil_char_boundary(text.len().saturating_sub(most));
        Ok(json!({"logs": text[start..], "truncated": start > 0}))
    }

    pub(super) async fn dev_restart(&self, call: Restart) -> Result<Value> {
        let verbs = self
            .verbs(call.place(self).await?, call.wait_seconds)
            .await?;
        let path = verbs.path(call.component.as_deref(), "restart")?;
        verbs.post(&path, HeaderMap::new(), &json!({})).await
    }

    pub(super) async fn dev_exec(&self, call: Exec) -> Result<Value> {
        let verbs = self
            .verbs(call.place(self).await?, call.wait_seconds)
            .await?;
        let Exec {
            argv,
            workdir,
            timeout_seconds,
            ..
        } = call;
        let command = Call {
            argv,
            workdir,
            timeout_seconds,
            ..Call::default()
        };
        let it = verbs
            .exec(call.component.as_deref(), command, pending())
            .await?;
        Ok(
            json!({"state": it.state, "exitCode": it.exit_code, "stdout": it.stdout, "stderr": it.stderr, "truncated": it.truncated}),
        )
    }
}

fn bare(path: &str) -> &str {
    path.trim_start_matches("./")
}
