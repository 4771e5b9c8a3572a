//! `dev`: keeps each component of a development instance in step with its part of a [`folder`].

mod folder;
mod scaffold;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use futures::future::try_join_all;
use http::HeaderMap;
use kbind_api::catalog::Source;
use kbind_api::templates::data_plane::SYNC;
use kbind_dev::{Mirror, Restart, Sync, Synced};
use tokio::time::{Instant, sleep};

use self::folder::{Folder, Snapshot};
use crate::failure::{Failure, Result};
use crate::options::Global;
use crate::screen::{self, text};
use crate::tunnel::{Target, Verbs};

/// A request ends before a file that would take it past this.
const BATCH_BYTES: usize = 4 << 20;
/// How soon a reload command that has failed is tried again. It doubles up to the second.
const RETRIES: (Duration, Duration) = (Duration::from_secs(10), Duration::from_mins(5));

#[derive(Args)]
pub struct Dev {
    #[command(flatten)]
    target: Target,
    /// The project's folder
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// First fill the folder, which must be empty or new, with the service's starter code
    #[arg(long)]
    init: bool,
    /// Restart the program after every change, for one that does not reload by itself
    #[arg(long)]
    restart: bool,
}

/// What a component calls a file of the project, if that is one of its own.
pub fn within<'a>(component: &Source, path: &'a str) -> Option<&'a str> {
    match &*component.workspace_path {
        "." => Some(path),
        folder => path.strip_prefix(folder)?.strip_prefix('/'),
    }
}

impl Dev {
    pub async fn run(self, global: &Global) -> Result<()> {
        if !self.init {
            folder::check(&self.folder)?;
        }
        let verbs = Verbs::of(&self.target, global).await?;
        let components = verbs.components()?;
        if self.init {
            let scaffold = verbs
                .copy
                .development
                .as_ref()
                .and_then(|it| it.scaffold.as_ref());
            scaffold::fetch(scaffold, &self.folder, global.timeout).await?;
        }
        screen::note(&format!(
            "Running {} in {}. Ctrl-C stops sending, and the instance goes on",
            self.folder.display(),
            verbs.copy.title()
        ));
        let all = components.iter().map(|source| {
            let component = Component {
                verbs: &verbs,
                source,
                prefix: if components.len() > 1 {
                    format!("[{}] ", source.name)
                } else {
                    String::new()
                },
                restart: if self.restart {
                    Restart::Always
                } else {
                    Restart::Auto
                },
            };
            component.run(&self.folder)
        });
        verbs
            .session
            .during(global, async { try_join_all(all).await.map(drop) })
            .await
    }
}

struct Component<'a> {
    verbs: &'a Verbs,
    source: &'a Source,
    /// Begins each line about it.
    prefix: String,
    restart: Restart,
}

impl Component<'_> {
    async fn run(self, root: &Path) -> Result<()> {
        let name = Some(&*self.source.name);
        let (sync, log) = (
            self.verbs.path(name, SYNC)?,
            self.verbs.path(name, "log").ok(),
        );
        // What the program has said so far is about files that are not this folder's.
        let mut cursor = None;
        if let Some(log) = &log {
            cursor = self.verbs.log(log, None).await?.1;
        }
        let show_logs = async {
            while let Some((log, after)) = log.as_ref().zip(cursor) {
                let (lines, next) = self.verbs.log(log, Some(after)).await?;
                for line in text::lines(&lines).lines() {
                    screen::print(&format!("{}{line}\n", self.prefix))?;
                }
                cursor = next;
                sleep(Duration::from_millis(200)).await;
            }
            Ok(())
        };
        tokio::try_join!(
            self.follow(&sync, Folder::new(root, self.source)),
            show_logs
        )
        .map(drop)
    }

    async fn follow(&self, path: &str, mut folder: Folder) -> Result<()> {
        let (mut sent, mut retry, mut has_hinted) = (None::<Snapshot>, None::<Duration>, false);
        loop {
            let now = match &sent {
                Some(sent) => {
                    folder
                        .next_change(sent, retry.map(|wait| Instant::now() + wait))
                        .await?
                }
                None => folder.scan().await?,
            };
            let synced = self.send(path, &folder, sent.as_ref(), &now).await?;
            let (changed, deleted) = (synced.changed.len(), synced.deleted.len());
            let news = [
                (changed > 0 || sent.is_none())
                    .then(|| format!("{} changed", text::count(changed, "file"))),
                (deleted > 0).then(|| format!("{deleted} deleted")),
                synced.restarted.then(|| "restarted".to_owned()),
            ];
            let news = news.into_iter().flatten().collect::<Vec<_>>().join(", ");
            if let Some(error) = synced.reload_error {
                let wait = retry.map_or(RETRIES.0, |wait| (wait * 2).min(RETRIES.1));
                screen::warn(&format!(
                    "{}The reload has failed, and is tried again in {} s or with the next change:",
                    self.prefix,
                    wait.as_secs()
                ));
                screen::relay(std::io::stderr(), format!("{error}\n").as_bytes())?;
                retry = Some(wait);
            } else if !news.is_empty() {
                screen::done(&format!("{}{news}", self.prefix));
                if sent.is_some() && !synced.restarted && !std::mem::replace(&mut has_hinted, true)
                {
                    screen::note(
                        "The program goes on running. If it does not reload by itself, add --restart",
                    );
                }
            }
            retry = retry.filter(|_| !synced.restarted && !synced.reload_runs.is_empty());
            sent = Some(now);
        }
    }

    /// Sends what differs in as many requests as it takes. Only the last one reloads.
    async fn send(
        &self,
        path: &str,
        folder: &Folder,
        sent: Option<&Snapshot>,
        now: &Snapshot,
    ) -> Result<Synced> {
        let gone = sent
            .into_iter()
            .flat_map(Snapshot::keys)
            .filter(|it| !now.contains_key(*it));
        let mut batch = Sync {
            delete_paths: gone.cloned().collect(),
            mirror: Some(Mirror {
                paths: sent.is_none().then(|| now.keys().cloned().collect()),
            }),
            ..Sync::default()
        };
        let mut bytes = serde_json::to_vec(&batch).map_or(0, |it| it.len());
        let mut all = Synced::default();
        let post = async |batch: &Sync, all: &mut Synced| {
            let mut synced: Synced = self.verbs.post(path, HeaderMap::new(), batch).await?;
            synced.changed.append(&mut all.changed);
            synced.deleted.append(&mut all.deleted);
            *all = synced;
            Ok::<_, Failure>(())
        };
        for (name, _) in now
            .iter()
            .filter(|(name, stamp)| sent.and_then(|it| it.get(*name)) != Some(stamp))
        {
            let Some(file) = folder.read(name)? else {
                continue;
            };
            let size = file.path.len() + file.content.len();
            if bytes + size > BATCH_BYTES {
                post(&batch, &mut all).await?;
                (batch, bytes) = (
                    Sync {
                        mirror: Some(Mirror::default()),
                        ..Sync::default()
                    },
                    0,
                );
            }
            bytes += size;
            batch.files.push(file);
        }
        // The agent judges by one request whether a restart is due.
        batch.restart = if all.changed.is_empty() {
            self.restart
        } else {
            Restart::Always
        };
        post(&batch, &mut all).await?;
        Ok(all)
    }
}
