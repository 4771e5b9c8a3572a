//! The rules of a Config that are written in ytt.

use std::collections::BTreeMap;
use std::sync::Mutex;

use kbind_client::Object;
use kbind_controller::lock;
use kbind_render::{Files, Renderer};
use serde_json::{Value, json};

use super::config::Config;
use super::health::Health;
use super::manifest::{Id, Manifest, text};
use crate::error::{Reason, Result};

const ASK: &str = "#@ load(\"resource.star\", \"is_done\")\n#@ load(\"@ytt:data\", \"data\")\n---\nresult: #@ is_done(data.values)\n";

/// The last answer of each rule for each object, with a digest of what it was asked. A rule is run
/// again only after a change.
#[derive(Default)]
pub struct Scripts(Mutex<BTreeMap<(Id, String), (String, Value)>>);

impl Scripts {
    pub async fn rebase(
        &self,
        renderer: &Renderer,
        manifest: &mut Manifest,
        live: &Object,
        config: &Config,
    ) -> Result<()> {
        let new = manifest.value.clone();
        for rule in &config.rebase_rules {
            if let Some(overlay) = rule.ytt["overlayContractV1"]["overlay.yml"].as_str()
                && rule.resource_matchers.allow(manifest)
            {
                let existing =
                    Manifest::of_live(manifest.id.clone(), live, manifest.api_version()).value;
                let values = json!({"existing": existing, "new": new, "_current": manifest.value});
                let files = [
                    ("overlay.yml", overlay),
                    ("resource.yml", &manifest.value.to_string()),
                ];
                let rebased = self.run(renderer, &manifest.id, files, &values).await?;
                manifest.value = rebased;
            }
        }
        Ok(())
    }

    /// What the function `is_done` of a wait rule says.
    pub async fn health(
        &self,
        renderer: &Renderer,
        live: &Manifest,
        function: &str,
    ) -> Result<Health> {
        let answer = self
            .run(
                renderer,
                &live.id,
                [("resource.star", function), ("ask.yml", ASK)],
                &live.value,
            )
            .await?;
        let (says, message) = (
            |field: &str| answer["result"][field] == true,
            text(&answer["result"]["message"]).to_owned(),
        );
        Ok(match (says("done"), says("successful")) {
            (true, true) => Health::Ready,
            (true, false) => Health::Failed(message),
            _ if says("unblockChanges") => Health::Unblocking(message),
            _ => Health::Waiting(message),
        })
    }

    async fn run(
        &self,
        renderer: &Renderer,
        id: &Id,
        texts: [(&str, &str); 2],
        values: &Value,
    ) -> Result<Value> {
        let key = (id.clone(), kbind_oci::digest(texts[0].1));
        let question = kbind_oci::digest(values.to_string());
        if let Some((_, answer)) = lock(&self.0)
            .get(&key)
            .filter(|(asked, _)| *asked == question)
        {
            return Ok(answer.clone());
        }
        let run = async {
            let mut files = Files::default();
            texts
                .iter()
                .try_for_each(|(name, text)| files.insert(name, (*text).to_owned()))?;
            renderer.ytt(files, values).await
        };
        let documents = run.await.map_err(|error| {
            Reason::DeployFailed.because(format!("a ytt rule for {id}: {error}"))
        })?;
        let answer = documents.into_iter().next().unwrap_or_default();
        lock(&self.0).insert(key, (question, answer.clone()));
        Ok(answer)
    }
}
