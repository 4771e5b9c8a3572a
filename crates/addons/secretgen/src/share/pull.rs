//! Fills an annotated image pull Secret with every registry login that is exported to its namespace.

use std::rc::Rc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::names::digest;
use kbind_api::secretgen::{IMAGE_PULL_SECRET, PULL_STATUS, RECONCILE_FAILED, RECONCILE_SUCCEEDED};
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{audience, own_namespace};
use crate::cache::Topic;
use crate::job::Name;
use crate::pass::Pass;
use crate::problem::Problem;
use crate::secret::MAX_SIZE;

const TYPE: &str = "kubernetes.io/dockerconfigjson";
const KEY: &str = ".dockerconfigjson";

pub async fn fill_pull_secret(pass: &Pass<'_>) -> Result<(), Problem> {
    let secret = pass.secret(&pass.job.at).await?;
    let stays = |secret: &Secret| is_filled(secret) && secret.metadata.deletion_timestamp.is_none();
    let Some(old) = secret.filter(stays) else {
        pass.cache.retire(pass.job);
        return Ok(());
    };
    let (mut new, mut config) = (old.clone(), String::new());
    let status = if has_logins(&old) {
        let (auths, sources) = merge(pass).await?;
        config = json!({"auths": auths}).to_string();
        let data = new.data.get_or_insert_default();
        data.insert(KEY.to_owned(), ByteString(config.clone().into_bytes()));
        json!({"conditions": [{"type": RECONCILE_SUCCEEDED, "status": "True"}], "secretNames": sources})
    } else {
        let message = format!(
            "only a Secret of the type {TYPE} can be filled: create it again with that type"
        );
        json!({"conditions": [{"type": RECONCILE_FAILED, "status": "True", "message": message}]})
    };
    new.annotations_mut()
        .insert(PULL_STATUS.to_owned(), status.to_string());
    if new == old {
        return Ok(());
    }
    let (uid, intent) = (
        old.uid().unwrap_or_default(),
        digest(format!("{status}{config}"), 32),
    );
    pass.paced(&uid, intent, pass.replace(&new)).await.map(drop)
}

/// The logins by registry, and the Secrets that they come from.
async fn merge(pass: &Pass<'_>) -> Result<(Map<String, Value>, Vec<String>), Problem> {
    let (mut auths, mut sources, mut room) = (Map::new(), Vec::new(), MAX_SIZE);
    for at in offers(pass).await? {
        let spent = pass.budget.spent.get();
        // One source that is too large, or no JSON, costs none of the others its place.
        match logins(pass, &at, room).await {
            Ok(Some((size, logins))) => {
                room -= size;
                for (registry, login) in logins {
                    auths.entry(registry).or_insert(login);
                }
                sources.push(format!("{}/{}", at.namespace, at.name));
            }
            Ok(None) | Err(Problem::Unreadable(_)) => pass.budget.spent.set(spent),
            Err(problem) => return Err(problem),
        }
    }
    sources.sort();
    Ok((auths, sources))
}

/// The Secrets that are exported to this namespace, the one whose logins win first.
async fn offers(pass: &Pass<'_>) -> Result<Vec<Name>, Problem> {
    let here = own_namespace(pass).await?;
    pass.cache.depend(pass.job, Topic::AnyExport);
    let mut offers = Vec::new();
    for (at, kept) in pass.cache.exports() {
        let spent = pass.budget.spent.get();
        let found = match kept {
            Some(kept) => Some(kept),
            None => match audience(pass, &at).await {
                Err(Problem::Unreadable(_)) => None,
                other => other?.map(Rc::new),
            },
        };
        pass.budget.spent.set(spent);
        if let Some(audience) = found
            && let Some(reach) = audience.reaches(&here)
        {
            let is_own = at.namespace == pass.job.at.namespace;
            offers.push((audience.weight.unwrap_or_default(), (is_own, reach, at)));
        }
    }
    offers.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| b.1.cmp(&a.1)));
    Ok(offers.into_iter().map(|(_, (.., at))| at).collect())
}

fn has_logins(secret: &Secret) -> bool {
    secret.type_.as_deref() == Some(TYPE)
}

fn is_filled(secret: &Secret) -> bool {
    secret.annotations().contains_key(IMAGE_PULL_SECRET)
}

/// A Secret's logins with their size, if that is at most `room`.
async fn logins(
    pass: &Pass<'_>,
    at: &Name,
    room: usize,
) -> Result<Option<(usize, Map<String, Value>)>, Problem> {
    // A filled Secret is no source: two that fed each other would keep a login after its export went.
    let secret = pass.secret(at).await?;
    let secret = secret.filter(|secret| has_logins(secret) && !is_filled(secret));
    let text = secret.and_then(|secret| secret.data?.remove(KEY));
    let Some(ByteString(text)) = text.filter(|text| text.0.len() <= room) else {
        return Ok(None);
    };
    pass.budget.admit(&text).await?;
    let mut config: Value = serde_json::from_slice(&text).unwrap_or_default();
    Ok(match config.get_mut("auths").map(Value::take) {
        Some(Value::Object(logins)) => Some((text.len(), logins)),
        _ => None,
    })
}
