//! Grants and Exports that cannot be read. The other controllers leave all that they have as it is.
//! This one says so in their status, and still revokes such a Grant when it is deleted.

use std::time::Duration;

use jiff::Timestamp;
use kbind_api::conditions::{READY, Reason, Setter};
use kbind_api::names;
use kbind_client::Failure;
use kbind_client::watch::{self, Query};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Context;
use crate::execute::{merge, write};
use crate::object::Kind;
use crate::step::{Action, Step};
use crate::tenant::{self, Tenant};

const PERIOD: Duration = Duration::from_secs(2);
const MESSAGE: &str = "the issuer cannot read this object, so it acts on no edit and takes nothing away: \
                       it nests too deeply, or has a value that this version does not know";

/// The parts of a Grant or an Export that can always be read.
#[derive(Deserialize)]
pub struct Head {
    pub metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct Spec {
    identity: Option<Identity>,
    #[serde(rename = "consumerID")]
    consumer_id: Option<String>,
}

#[derive(Deserialize)]
struct Identity {
    subject: String,
}

impl Head {
    pub fn tenant(&self) -> Option<Tenant<'_>> {
        Some(Tenant {
            subject: &self.spec.identity.as_ref()?.subject,
            consumer_id: self.spec.consumer_id.as_deref(),
        })
    }
}

pub async fn run(context: &Context) {
    let cache = &context.cache;
    let mut earlier = <[_; 4]>::default();
    loop {
        sleep(PERIOD).await;
        let now = [
            cache.grants.unreadable(),
            cache.exports.unreadable(),
            cache.claims.unreadable(),
            cache.apis.unreadable(),
        ];
        // Nothing tells whose they are.
        if now != earlier {
            cache.wake_all();
        }
        for (kind, objects) in [Kind::Grant, Kind::Export].into_iter().zip(&now) {
            for (_, name) in objects {
                if let Err(failure) = reconcile(context, kind, name).await {
                    tracing::warn!("cannot report on the unreadable {kind} {name}: {failure}");
                }
            }
        }
        earlier = now;
    }
}

async fn reconcile(context: &Context, kind: Kind, name: &str) -> Result<(), Failure> {
    let query = Query {
        fields: format!("metadata.name={name}"),
        ..Query::new(kind.collection(""))
    };
    let mut found = None;
    watch::list(&context.client, &query, |head: Head| found = Some(head)).await?;
    let Some(head) = found else {
        return Ok(());
    };
    let home = head.tenant().and_then(|tenant| {
        let home = names::home_namespace(&names::tenant_hash(tenant.subject, tenant.consumer_id));
        let namespace = context.cache.objects(Kind::Namespace).get("", &home)?;
        (Tenant::on(&namespace) == Some(tenant)).then_some(home)
    });
    if let Some(step) = tenant::revocation(&head.metadata, home).filter(|_| kind == Kind::Grant) {
        return write(context, &step).await.map(drop);
    }
    let generation = head.metadata.generation;
    if head.status["conditions"][0]["message"] == MESSAGE
        && head.status["observedGeneration"].as_i64() == generation
    {
        return Ok(());
    }
    let mut conditions = Vec::new();
    Setter::new(&mut conditions, generation, Timestamp::now()).set(
        READY,
        false,
        Reason::InvalidSpec,
        MESSAGE,
    );
    let patch = json!({"status": {"observedGeneration": generation, "conditions": conditions}});
    let step = Step::on(kind, &head.metadata, Action::Merge(Value::Null));
    merge(&context.client, &step, "/status", patch)
        .await
        .map(drop)
}
