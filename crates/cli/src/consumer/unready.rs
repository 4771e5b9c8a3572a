//! The objects that are synced, and that their provider does not call Ready.

use std::collections::BTreeMap;

use kbind_api::conditions::READY;
use serde_json::Value;

use super::Bound;
use crate::cluster::{Cluster, resource};
use crate::screen::text;

/// With more objects of an API, listing them all would make `status` slow.
const MAX_OBJECTS: u64 = 1000;
const MAX_APIS: usize = 20;
const MAX_SHOWN: usize = 5;

/// A sentence for each of the first few. What cannot be listed is left out.
pub async fn describe(
    cluster: &Cluster,
    bindings: &[&Bound],
    namespace: Option<&str>,
) -> Vec<String> {
    let mut counts = BTreeMap::<_, u64>::new();
    for api in bindings.iter().flat_map(|it| it.apis()) {
        *counts.entry(&api.name).or_default() +=
            u64::try_from(api.synced_count).unwrap_or_default();
    }
    counts.retain(|_, count| (1..=MAX_OBJECTS).contains(count));
    let mut sentences = Vec::new();
    for api in counts.into_keys().take(MAX_APIS) {
        let crd = cluster.crd(api).await.ok().flatten();
        let Some(resource) = crd.as_ref().and_then(resource::served_by) else {
            continue;
        };
        let objects = cluster
            .list_whole(&resource, namespace)
            .await
            .unwrap_or_default();
        sentences.extend(objects.iter().filter_map(|it| sentence(&resource.kind, it)));
    }
    let more = sentences.len().saturating_sub(MAX_SHOWN);
    sentences.truncate(MAX_SHOWN);
    sentences
        .extend((more > 0).then(|| format!("And {more} more. `kbind instances` lists them all")));
    sentences
}

fn sentence(kind: &str, object: &Value) -> Option<String> {
    let mut conditions = object["status"]["conditions"].as_array()?.iter();
    let ready = conditions.find(|it| it["type"] == READY && it["status"] == "False")?;
    let name = text::qualified(
        object["metadata"]["namespace"].as_str(),
        object["metadata"]["name"].as_str()?,
    );
    let why = [&ready["message"], &ready["reason"]]
        .into_iter()
        .find_map(|it| it.as_str().filter(|it| !it.is_empty()));
    Some(format!(
        "{kind} {name} is not Ready: {}",
        kbind_text::shorten(why.unwrap_or("it does not say why"), 300)
    ))
}
