//! Fills an annotated image pull Secret with every registry login that is exported to its namespace.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::names::digest;
use kbind_api::secretgen::{IMAGE_PULL_SECRET, PULL_STATUS, RECONCILE_FAILED, RECONCILE_SUCCEEDED};
use kbind_client::Key;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::{audience, own_namespace};
use crate::caches::Input;
use crate::error::Error;
use crate::kind::Kind;
use crate::reconcile::Reconcile;
use crate::secret::MAX_SIZE;

const TYPE: &str = "kubernetes.io/dockerconfigjson";
const KEY: &str = ".dockerconfigjson";

pub async fn fill_pull_secret(reconcile: &Reconcile<'_>) -> Result<(), Error> {
    let secret = reconcile.secret(&reconcile.request.key).await?;
    let stays = |secret: &Secret| is_filled(secret) && secret.metadata.deletion_timestamp.is_none();
    let Some(old) = secret.filter(stays) else {
        reconcile
            .caches
            .triggers
            .dependents
            .clear(reconcile.request);
        return Ok(());
    };
    let (mut new, mut config) = (old.clone(), String::new());
    let status = if has_logins(&old) {
        let (auths, sources) = merge(reconcile).await?;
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
    reconcile
        .paced(&uid, intent, reconcile.replace(&new))
        .await
        .map(drop)
}

/// The logins by registry, and the Secrets that they come from.
async fn merge(reconcile: &Reconcile<'_>) -> Result<(Map<String, Value>, Vec<String>), Error> {
    let (mut auths, mut sources, mut room) = (Map::new(), Vec::new(), MAX_SIZE);
    for at in offers(reconcile).await? {
        let spent = reconcile.budget.spent.get();
        // One source that is too large, or no JSON, costs none of the others its place.
        match logins(reconcile, &at, room).await {
            Ok(Some((size, logins))) => {
                room -= size;
                for (registry, login) in logins {
                    auths.entry(registry).or_insert(login);
                }
                sources.push(format!("{}/{}", at.namespace, at.name));
            }
            Ok(None) | Err(Error::Unreadable(_)) => reconcile.budget.spent.set(spent),
            Err(error) => return Err(error),
        }
    }
    sources.sort();
    Ok((auths, sources))
}

/// The Secrets that are exported to this namespace, the one whose logins win first.
async fn offers(reconcile: &Reconcile<'_>) -> Result<Vec<Key>, Error> {
    let here = own_namespace(reconcile).await?;
    reconcile.depend_on(Input::AnyExport);
    let mut offers = Vec::new();
    let exports = &reconcile.caches.writer(Kind::Export).cache;
    for row in exports.all() {
        let (at, spent) = (row.key.clone(), reconcile.budget.spent.get());
        let read = match row.audience {
            Some(_) => None,
            None => match audience(reconcile, &at).await {
                Err(Error::Unreadable(_)) => None,
                other => other?,
            },
        };
        reconcile.budget.spent.set(spent);
        if let Some(audience) = row.audience.as_ref().or(read.as_ref())
            && let Some(reach) = audience.reaches(&here)
        {
            let is_own = at.namespace == reconcile.request.key.namespace;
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
    reconcile: &Reconcile<'_>,
    at: &Key,
    room: usize,
) -> Result<Option<(usize, Map<String, Value>)>, Error> {
    // A filled Secret is no source: two that fed each other would keep a login after its export went.
    let secret = reconcile.secret(at).await?;
    let secret = secret.filter(|secret| has_logins(secret) && !is_filled(secret));
    let text = secret.and_then(|secret| secret.data?.remove(KEY));
    let Some(ByteString(text)) = text.filter(|text| text.0.len() <= room) else {
        return Ok(None);
    };
    reconcile.budget.admit(&text).await?;
    let mut config: Value = serde_json::from_slice(&text).unwrap_or_default();
    Ok(match config.get_mut("auths").map(Value::take) {
        Some(Value::Object(logins)) => Some((text.len(), logins)),
        _ => None,
    })
}
