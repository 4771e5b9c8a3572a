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
/// With no change for this long, it checks that the workspace is still the one that it has filled.
const CHECK: Duration = Duration::from_secs(10);
/// The pause before a failed reload command is tried again doubles up to this.
const LONGEST_RETRY: Duration = Duration::from_mins(5);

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
    /// Go ahead although the folder has none of the files that were sent before, and delete those
    #[arg(long)]
    replace: bool,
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
                replace: self.replace,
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

fn news(synced: &Synced) -> String {
    let deleted = Some(synced.deleted.len()).filter(|it| *it > 0);
    format!(
        "{} changed{}{}",
        text::count(synced.changed.len(), "file"),
        deleted
            .map(|it| format!(", {it} deleted"))
            .unwrap_or_default(),
        if synced.restarted { ", restarted" } else { "" }
    )
}

struct Component<'a> {
    verbs: &'a Verbs,
    source: &'a Source,
    /// Begins each line about it.
    prefix: String,
    restart: Restart,
    replace: bool,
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
        let (mut sent, mut workspace, mut has_hinted) = (None::<Snapshot>, None, false);
        // When a reload that has failed is due again, and how long that pause was.
        let mut retry = None::<(Instant, Duration)>;
        loop {
            let now = match &sent {
                Some(sent) => folder.next_change(sent, Instant::now() + CHECK).await?,
                None => folder.scan().await?,
            };
            let reloads =
                sent.as_ref() != Some(&now) || retry.is_some_and(|(due, _)| due <= Instant::now());
            let restart = if reloads { self.restart } else { Restart::None };
            let synced = self
                .send(path, &folder, (sent.as_ref(), &now), restart)
                .await?;
            if std::mem::replace(&mut workspace, synced.workspace_id.clone()) != workspace
                && sent.take().is_some()
            {
                screen::note(&format!(
                    "{}The instance has a new workspace, so all files are sent again",
                    self.prefix
                ));
                continue;
            }
            if let Some(error) = &synced.reload_error {
                let wait = retry.map_or(CHECK, |(_, wait)| (wait * 2).min(LONGEST_RETRY));
                screen::warn(&format!(
                    "{}{}. The reload has failed, and is tried again in {} s or with the next change:",
                    self.prefix,
                    news(&synced),
                    wait.as_secs()
                ));
                // Its output is among the logs, if the service offers those.
                let has_logs = self.verbs.path(Some(&self.source.name), "log").is_ok();
                let error = error.lines().next().filter(|_| has_logs).unwrap_or(error);
                screen::relay(std::io::stderr(), format!("{error}\n").as_bytes())?;
                retry = Some((Instant::now() + wait, wait));
            } else if reloads {
                retry = None;
                screen::done(&format!("{}{}", self.prefix, news(&synced)));
                if sent.is_some() && !synced.restarted && !std::mem::replace(&mut has_hinted, true)
                {
                    screen::note(
                        "The program goes on running. If it does not reload by itself, add --restart",
                    );
                }
            }
            sent = Some(now);
        }
    }

    /// Sends what differs in as many requests as it takes. Only the last one reloads.
    async fn send(
        &self,
        path: &str,
        folder: &Folder,
        (sent, now): (Option<&Snapshot>, &Snapshot),
        restart: Restart,
    ) -> Result<Synced> {
        let gone = sent
            .into_iter()
            .flat_map(Snapshot::keys)
            .filter(|it| !now.contains_key(*it));
        let mut batch = Sync {
            delete_paths: gone.cloned().collect(),
            mirror: Some(Mirror {
                paths: sent.is_none().then(|| now.keys().cloned().collect()),
                replace: self.replace,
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
            restart
        } else {
            Restart::Always
        };
        post(&batch, &mut all).await?;
        Ok(all)
    }
}
