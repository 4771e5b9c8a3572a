//! Gathers the Connections' tokens for the tunnel in one Secret. The agent may read that one alone,
//! so it never holds a token for an API server, or the cluster's key.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::names::annotation;
use kbind_api::tunnel::TOKENS_SECRET;
use kbind_client::Key;
use kbind_client::backoff::Backoff;
use kbind_controller::{ALL_NAMESPACES, Writer};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

/// The entry of a Connection's Secret that has its token for the tunnel.
pub const TUNNEL_TOKEN: &str = "tunnelToken";
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// Each shard sees all Secrets of the namespace, so all shards want the same.
pub async fn gather(secrets: &Writer<Secret>, namespace: &str) -> Infallible {
    let (key, mut retry) = (Key::new(namespace, TOKENS_SECRET), RETRY);
    let difference = || {
        let all = secrets.cache.all();
        let renewed = all
            .iter()
            .filter(|it| it.annotations().contains_key(annotation::TOKEN));
        let wanted: BTreeMap<String, ByteString> = renewed
            .filter_map(|it| Some((it.name_any(), it.data.as_ref()?.get(TUNNEL_TOKEN)?.clone())))
            .collect();
        let present = secrets.cache.last_read(&key);
        let shown = present.as_ref().and_then(|it| it.data.as_ref());
        let differs = shown.map_or(!wanted.is_empty(), |shown| *shown != wanted);
        (differs && secrets.cache.knows(ALL_NAMESPACES)).then_some((present, wanted))
    };
    loop {
        let written = match secrets.cache.wait_for(difference).await {
            (Some(present), wanted) => {
                let replace = json!({"op": "add", "path": "/data", "value": wanted});
                secrets.json_patch(&*present, vec![replace]).await
            }
            (None, wanted) => {
                let new = json!({"metadata": {"name": TOKENS_SECRET}, "data": wanted});
                secrets.create(namespace, &new).await
            }
        };
        match written {
            Ok(_) => retry.reset(),
            Err(failure) if failure.is_conflict() => {}
            Err(failure) => tracing::warn!("cannot write the Secret {key}: {failure}"),
        }
        sleep(retry.failed()).await;
    }
}
