//! `/workspace/checkpoint`: copies of the files of a revision, kept out of the program's reach.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use kbind_dev::Restart;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Coordinator;
use super::sync::{Change, Tree, digest};
use crate::http::{Result, bad, conflict, missing};

/// Each has a folder in this one, with the files `about` and `files`.
const FOLDER: &str = "checkpoints";
const MAX_CHECKPOINTS: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    action: Action,
    #[serde(default)]
    id: String,
    #[serde(default)]
    label: String,
    #[serde(default)]
    restart: Restart,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Create,
    List,
    Restore,
    Delete,
}

fn folder(id: &str) -> Result<String> {
    let is_plain = id
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_plain || !(1..=64).contains(&id.len()) {
        return Err(bad(
            "the id of a checkpoint is 1 to 64 letters, digits, dashes and underscores",
        ));
    }
    Ok(format!("{FOLDER}/{id}"))
}

impl Coordinator {
    pub(super) async fn checkpoint(self: Arc<Self>, request: Request) -> Result<Value> {
        let id = &request.id;
        Ok(match request.action {
            Action::Create => json!({"action": "create", "checkpoint": self.create(&request)?}),
            Action::List => {
                let ids = self.state.names(FOLDER);
                let mut all: Vec<_> = ids.iter().filter_map(|id| self.about(id).ok()).collect();
                all.sort_by_key(|it| it["createdUnixMilli"].as_u64());
                json!({"action": "list", "checkpoints": all})
            }
            Action::Restore => {
                let files = self.checkpointed(id)?;
                let mut answer = self
                    .commit(Change {
                        files,
                        restart: request.restart,
                        ..Change::default()
                    })
                    .await?;
                (answer["action"], answer["checkpoint"]) = ("restore".into(), self.about(id)?);
                answer
            }
            Action::Delete => {
                let about = self.about(id)?;
                self.state.delete(&folder(id)?)?;
                json!({"action": "delete", "checkpoint": about})
            }
        })
    }

    fn about(&self, id: &str) -> Result<Value> {
        let about = self.state.load(&format!("{}/about", folder(id)?));
        about.ok_or_else(|| missing(format!("there is no checkpoint {id}")))
    }

    pub(super) fn checkpointed(&self, id: &str) -> Result<Tree> {
        let files: Option<BTreeMap<String, String>> =
            self.state.load(&format!("{}/files", folder(id)?));
        let files = files.ok_or_else(|| missing(format!("there is no checkpoint {id}")))?;
        Ok(files
            .into_iter()
            .map(|(path, text)| (path, text.into_bytes()))
            .collect())
    }

    fn create(&self, request: &Request) -> Result<Value> {
        let ((manifest, tree), now) = (self.seeded()?, UNIX_EPOCH.elapsed().unwrap_or_default());
        let id = match &*request.id {
            "" => kbind_dev::digest([now.as_nanos().to_string()])[..32].to_owned(),
            given => given.to_owned(),
        };
        let folder = folder(&id)?;
        if request.label.len() > 256 {
            return Err(bad("a label has at most 256 bytes"));
        } else if self.about(&id).is_ok() {
            return Err(conflict(format!("the checkpoint {id} exists already")));
        } else if self.state.names(FOLDER).len() >= MAX_CHECKPOINTS {
            return Err(conflict(
                "there are 64 checkpoints, which is the limit; delete one",
            ));
        }
        let mut files = BTreeMap::new();
        for (path, content) in &tree {
            let text = str::from_utf8(content)
                .map_err(|_| conflict(format!("{path} is no longer text")))?;
            files.insert(path, text);
        }
        let about = json!({
            "id": id, "label": request.label, "createdUnixMilli": now.as_millis(), "fileCount": files.len(),
            "sourceRevision": manifest.source_revision, "sourceDigest": digest(&tree),
        });
        self.state.save(&format!("{folder}/files"), &files)?;
        self.state.save(&format!("{folder}/about"), &about)?;
        Ok(about)
    }
}
