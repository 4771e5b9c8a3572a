//! From each Grant or Export that cannot be parsed to a status that says so. The other reconcilers
//! leave all that such an object has as it is. This one still revokes such a Grant when it is
//! deleted.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kbind_api::conditions::{READY, Reason, Setter};
use kbind_api::names;
use kbind_client::{Api, Failure, Key, Object};
use kbind_controller::{Cache, Change, Limits, Outcome, Priority, Queue, Requeue};
use serde_json::{Value, json};

use crate::context::Context;
use crate::execute::{IN_FLIGHT, write};
use crate::identity::{GrantOwner, Tenant};
use crate::kind::{Id, Kind};
use crate::step::Step;

/// A cache does not tell of further changes to such an object, so it is read live this often.
const PERIOD: Duration = Duration::from_secs(2);
const MESSAGE: &str = "the issuer cannot read this object, so it acts on no edit and takes nothing away: \
                       it nests too deeply, or has a value that this version does not know";

pub async fn run(context: &Context) -> Infallible {
    let queue = Queue::default();
    subscribe(&context.caches.grants.cache, Kind::Grant, &queue);
    subscribe(&context.caches.exports.cache, Kind::Export, &queue);
    queue
        .run(Limits::total(IN_FLIGHT), |id, _| reconcile(context, id))
        .await
}

fn subscribe<K: 'static>(cache: &Cache<K>, kind: Kind, queue: &Queue<Id>) {
    let queue = queue.clone();
    let add = move |key| queue.add(Id { kind, key }, &Arc::default(), Priority::Normal);
    cache.subscribe({
        let add = add.clone();
        move |change| {
            if let Change::Unreadable { key, .. } = change {
                add(key.clone());
            }
        }
    });
    cache.unreadable().into_iter().for_each(add);
}

async fn reconcile(context: &Context, id: Id) -> Outcome {
    let (grants, exports) = (&context.caches.grants, &context.caches.exports);
    let (api, unreadable) = match id.kind {
        Kind::Grant => (&grants.api, grants.cache.unreadable()),
        _ => (&exports.api, exports.cache.unreadable()),
    };
    if !unreadable.contains(&id.key) {
        return Ok(Requeue::OnChange);
    }
    if let Err(failure) = revoke_or_report(context, api, &id).await {
        tracing::warn!("cannot report on the unreadable {id}: {failure}");
    }
    Ok(Requeue::After(PERIOD))
}

async fn revoke_or_report(context: &Context, api: &Api, id: &Id) -> Result<(), Failure> {
    // The issuer may list Exports, but not get them.
    let query = api
        .query("")
        .fields(format!("metadata.name={}", id.key.name));
    let Some(object) = api.list::<Object>(&query).await?.pop() else {
        return Ok(());
    };
    if id.kind == Kind::Grant
        && let Some(step) = Step::revocation(&object, home_of(context, &object))
    {
        return write(context, &step).await.map(drop);
    }
    report(api, &object).await
}

/// The home namespace of a Grant's tenant, if it exists and belongs to that tenant.
fn home_of(context: &Context, grant: &Object) -> Option<String> {
    let owner = GrantOwner::of(grant)?;
    let tenant = owner.tenant();
    let home = names::home_namespace(&names::tenant_hash(tenant.subject, tenant.consumer_id));
    let namespace = context
        .caches
        .objects(Kind::Namespace)
        .last_read(&Key::cluster(&home))?;
    (Tenant::on(&namespace) == Some(tenant)).then_some(home)
}

/// Replaces the conditions. The rest of the status stays, since it records what was issued.
async fn report(api: &Api, object: &Object) -> Result<(), Failure> {
    let (shown, generation) = (
        object.parse_status::<Value>().unwrap_or_default(),
        object.generation,
    );
    if shown["conditions"][0]["message"] == MESSAGE && shown["observedGeneration"] == generation {
        return Ok(());
    }
    let mut conditions = Vec::new();
    Setter::new(&mut conditions, Some(generation), Timestamp::now()).set(
        READY,
        false,
        Reason::InvalidSpec,
        MESSAGE,
    );
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let mut operations = Vec::from_iter(object.status.is_none().then(|| add("/status", json!({}))));
    operations.push(add("/status/observedGeneration", generation.into()));
    operations.push(add("/status/conditions", json!(conditions)));
    api.json_patch::<Object>(object, "/status", operations)
        .await
        .map(drop)
}
