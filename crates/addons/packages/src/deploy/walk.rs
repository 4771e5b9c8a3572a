//! One pass over the changes of a deploy: each is made once all before it are done.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_client::Object;
use kbind_controller::lock;

use super::health::{self, Health};
use super::inventory::Inventory;
use super::manifest::Manifest;
use super::order::{Action, Order};
use super::write::{self, Writes};
use crate::error::{Reason, Result};

const AT_ONCE: usize = 10;

pub struct Change {
    pub action: Action,
    /// For a deletion, this is made of the live object.
    pub manifest: Manifest,
    pub live: Option<Arc<Object>>,
}

/// Makes the changes that are due, and says what the rest wait for.
pub async fn walk(
    changes: &[Change],
    inventory: &Inventory,
    writes: &Writes<'_>,
) -> Result<Vec<String>> {
    let order = Order::of(
        &changes
            .iter()
            .map(|it| (it.action, &it.manifest))
            .collect::<Vec<_>>(),
        writes.config,
    )?;
    let upserts = || (0..changes.len()).filter(|index| changes[*index].action == Action::Upsert);
    let is_needed = order.needed_by(upserts());
    // Each change that was made, with whether its object exists, and its health.
    let mut made: Vec<Option<(bool, Health)>> = vec![None; changes.len()];
    loop {
        let is_done = |index: usize| {
            matches!(
                made[index],
                Some((_, Health::Ready | Health::Unblocking(_)))
            )
        };
        // A deploy that fails to apply something deletes nothing, unless a rule has asked for that first.
        let all_exist = upserts().all(|index| matches!(made[index], Some((true, _))));
        let is_due = |index: &usize| {
            let may_start =
                changes[*index].action == Action::Upsert || all_exist || is_needed[*index];
            made[*index].is_none() && may_start && order.before(*index).all(is_done)
        };
        let due: Vec<_> = (0..changes.len()).filter(is_due).collect();
        if due.is_empty() {
            break;
        }
        let outcomes = stream::iter(&due)
            .map(|index| changes[*index].make(inventory, writes))
            .buffered(AT_ONCE);
        for (index, outcome) in due.iter().zip(outcomes.try_collect::<Vec<_>>().await?) {
            if let (_, Health::Failed(cause)) = &outcome {
                return Reason::DeployFailed.fail(format!(
                    "{} has failed: {cause}",
                    changes[*index].manifest.id
                ));
            }
            made[*index] = Some(outcome);
        }
    }
    let waits = changes
        .iter()
        .zip(made)
        .filter_map(|(change, made)| match made? {
            (_, Health::Waiting(cause) | Health::Unblocking(cause)) => {
                Some(format!("{}: {cause}", change.manifest.id))
            }
            _ => None,
        });
    Ok(waits.collect())
}

impl Change {
    async fn make(&self, inventory: &Inventory, writes: &Writes<'_>) -> Result<(bool, Health)> {
        let Self { manifest, live, .. } = self;
        let (id, absent) = (&manifest.id, |cause: &str| {
            Ok((false, Health::Waiting(cause.to_owned())))
        });
        if self.action == Action::Upsert && manifest.is_external() {
            let is_there = live.is_some() || manifest.option("noop").is_some();
            return if is_there {
                Ok((true, Health::Ready))
            } else {
                absent("someone else has to make it")
            };
        }
        let Some(kind) = inventory.kind(manifest.api_version(), &id.place.kind) else {
            return absent("its kind is not served yet");
        };
        let waits = writes.options.waits && manifest.option("disable-wait").is_none();
        match live {
            Some(live) if self.action == Action::Delete => {
                let is_gone = write::delete(&kind.applier, id, live).await?;
                let holders = live
                    .finalizers
                    .iter()
                    .map(|it| format!(", and has the finalizer {}", &**it))
                    .collect::<Vec<_>>();
                return if is_gone {
                    Ok((false, Health::Ready))
                } else {
                    absent(&format!("it is being deleted{}", holders.concat()))
                };
            }
            None if lock(&writes.learnt.finished_jobs).contains(id) => {
                return Ok((true, Health::Ready));
            }
            _ => {}
        }
        let Some(live) = writes
            .upsert(&kind.applier, manifest, live.as_ref())
            .await?
        else {
            return absent("the earlier one is being deleted");
        };
        let rule = writes
            .config
            .wait_rules
            .iter()
            .rfind(|rule| !id.place.is_carvel() && rule.resource_matchers.allow(manifest));
        let whole = || Manifest::of_live(id.clone(), &live, manifest.api_version());
        let health = match (rule, health::check_of(&id.place)) {
            (Some(rule), _) => match rule.ytt["funcContractV1"]["resource.star"].as_str() {
                Some(function) => {
                    writes
                        .learnt
                        .scripts
                        .health(writes.renderer, &whole(), function)
                        .await?
                }
                None => health::by_rule(rule, &whole().value),
            },
            (None, Some(check)) => check(&whole().value),
            (None, None) => Health::Ready,
        };
        if health == Health::Ready
            && manifest.value["spec"]
                .get("ttlSecondsAfterFinished")
                .is_some()
        {
            lock(&writes.learnt.finished_jobs).insert(id.clone());
        }
        Ok((true, if waits { health } else { Health::Ready }))
    }
}
