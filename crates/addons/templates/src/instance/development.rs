//! What only an instance in development mode has: a control token, a network phase, and an end.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use kbind_api::conditions::Reason;
use kbind_api::templates::annotation;
use kbind_api::templates::development::{NETWORK_PHASE, TOKEN_KEY, is_asked_for};
use kbind_client::Failure;
use kbind_graph::{CONTROL_ID, FieldError};
use serde_json::{Map, Value, json};

use super::history::History;
use super::observed::Instance;
use crate::compiled::Child;
use crate::report::{Aside, Phase, Verdict};
use crate::row::Row;

/// Gives the manifest of the control Secret the token that `live` has, or else a new one.
pub fn fill_token(manifest: &mut Value, live: Option<&Row>) -> Result<(), Failure> {
    let mut token = live.map(|it| it.json()["data"][TOKEN_KEY].take());
    if token.as_ref().is_none_or(Value::is_null) {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Failure::unanswered("no random numbers"))?;
        token = Some(BASE64_STANDARD.encode(hex::encode(bytes)).into());
    }
    manifest["data"] = json!({TOKEN_KEY: token});
    Ok(())
}

impl Instance<'_> {
    /// The CRD's own rule does not see an edit that adds the whole spec, or removes it. After a restore
    /// only the children say in which mode they were made.
    pub(super) fn check_mode(
        &self,
        history: &mut History,
        children: &[Child<'_>],
    ) -> Result<(), FieldError> {
        let is_asked = is_asked_for(&self.json["spec"]);
        let mut origins = children.iter().filter_map(|it| it.object.origin.as_ref());
        if origins.any(|origin| !origin.development) {
            history.development = false;
        } else if history.revision.id.is_empty() {
            history.development |= is_asked;
        }
        if history.development != is_asked {
            let problem = "cannot be changed; undo the edit, and order another instance";
            return Err(FieldError::new("spec.farosMode", problem));
        }
        Ok(())
    }

    /// Whether it has not been Ready yet. One that comes from a backup has no status to say so, and
    /// may hold a developer's code already, so it skips the setup.
    pub(super) fn settle_phase(&mut self) -> bool {
        if self.parent.object.is_restored {
            self.json["status"][NETWORK_PHASE] = "runtime".into();
        }
        self.json["status"][NETWORK_PHASE] != "runtime"
    }

    /// Why it has ended. It is marked the first time, so that no later edit brings it back.
    pub(super) async fn why_ended(
        &self,
        children: &[Child<'_>],
    ) -> Result<Option<String>, Failure> {
        let object = self.parent.object;
        if let Some(why) = object.annotations.get(annotation::ENDED) {
            return Ok(Some(why.to_owned()));
        }
        let Some(limits) = self.revision.blueprint.development_of(&self.json) else {
            return Ok(None);
        };
        let created = object.created.unwrap_or_default();
        let secret = children
            .iter()
            .find(|it| it.object.resource.as_deref() == Some(CONTROL_ID));
        let after = |start: Timestamp, seconds: u32| {
            let end = start.checked_add(SignedDuration::from_secs(seconds.into()));
            end.ok().filter(|_| seconds > 0)
        };
        let idle_until = |secret: Option<&Row>| {
            let activity =
                secret.and_then(|it| it.annotations.get(annotation::ACTIVITY)?.parse().ok());
            // A Secret that is made again has no record, and one from a backup has an old one.
            let since = activity
                .max(secret.and_then(|it| it.created))
                .unwrap_or_else(Timestamp::now);
            after(since, limits.idle_timeout_seconds)
        };
        let mut idle = idle_until(secret.map(|it| &*it.object));
        // The cache may lack the annotation, or its latest value.
        if let Some(secret) = secret.filter(|_| idle.is_some_and(|end| end <= Timestamp::now())) {
            idle = idle_until(secret.cache.read(&secret.object.key).await?.as_deref());
        }
        let ends = [
            (idle, "no verb was called for", limits.idle_timeout_seconds),
            (
                after(created, limits.max_lifetime_seconds),
                "it reached its lifetime of",
                limits.max_lifetime_seconds,
            ),
        ];
        let ends = ends
            .into_iter()
            .filter_map(|(end, why, seconds)| Some((end?, why, seconds)));
        let Some((end, why, seconds)) = ends.min() else {
            return Ok(None);
        };
        if let Ok(wait) = end.duration_since(Timestamp::now()).try_into() {
            self.wake_after(wait);
            return Ok(None);
        }
        let why = format!("{why} {:#}", SignedDuration::from_secs(seconds.into()));
        let mark = json!({"annotations": {annotation::ENDED: why}});
        self.compiled.objects.patch_metadata(object, mark).await?;
        Ok(Some(why))
    }

    /// Deletes all that it has, and leaves the object itself to say why.
    pub(super) async fn end(&self, why: &str, children: &[Child<'_>]) -> Result<(), Failure> {
        self.delete_in_order(children).await?;
        let message = format!(
            "this development instance has ended, because {why}, and its resources are deleted; delete it, and order another"
        );
        let verdict = Verdict {
            pruning: Aside::Done,
            lag: Aside::Done,
            ..Verdict::new(Phase::Failed, Reason::Ended, message)
        };
        let mut fields = Map::new();
        History {
            development: true,
            ..History::default()
        }
        .write(&mut fields);
        let status = verdict.status(&self.json, Some(&self.revision.blueprint), fields);
        let objects = &self.compiled.objects;
        objects
            .set_status(self.parent.object, &self.json["status"], &status)
            .await
    }
}

/// Reports the network phase. An instance is Ready only once its resources follow `runtime`.
pub fn report_phase(is_in_setup: bool, verdict: &mut Verdict, fields: &mut Map<String, Value>) {
    let stays = is_in_setup && verdict.phase != Phase::Ready;
    fields.insert(
        NETWORK_PHASE.into(),
        if stays { "setup" } else { "runtime" }.into(),
    );
    if is_in_setup && !stays {
        (verdict.phase, verdict.reason) = (Phase::Pending, Reason::Pending);
        "its network is moving from setup to runtime".clone_into(&mut verdict.message);
    }
}
