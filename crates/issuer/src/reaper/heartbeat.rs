//! From the Leases in home namespaces to each Grant's heartbeats.

use jiff::Timestamp;
use kbind_api::iam::Grant;
use kbind_api::names::{self, annotation};
use kbind_client::Object;
use kube::ResourceExt;
use serde_json::Value;

use crate::identity::{concerns_grant, tenant_of};

pub struct Heartbeat {
    pub namespace: String,
    pub connection: Option<String>,
    pub version: String,
    /// By the API server's clock, if that is known.
    pub at: Option<Timestamp>,
    /// By the consumer's clock, which a restore does not move.
    pub renewed: Option<Timestamp>,
    /// Its konnector could get no new token.
    pub is_token_overdue: bool,
}

impl Heartbeat {
    /// Tenants write Leases, so a date that cannot be read counts as no date.
    pub fn of(lease: &Object) -> Option<Self> {
        lease.namespace().starts_with("kbind-").then(|| {
            let spec: Value = lease.parse_field("spec").unwrap_or_default();
            let renewed = spec["renewTime"]
                .as_str()
                .and_then(|time| time.parse().ok());
            let written = lease
                .managed_fields
                .iter()
                .filter_map(|entry| entry.time)
                .max();
            let connection = lease.annotations.get(annotation::CONNECTION);
            Self {
                namespace: lease.namespace().to_owned(),
                connection: connection
                    .filter(|name| name.len() <= names::MAX_NAME)
                    .map(str::to_owned),
                version: lease.version.to_string(),
                at: written.or(renewed),
                renewed,
                is_token_overdue: lease.annotations.get(annotation::TOKEN_OVERDUE).is_some(),
            }
        })
    }
}

pub fn heartbeats_of<'a>(
    grant: &Grant,
    all: &[Grant],
    heartbeats: &'a [Heartbeat],
) -> Vec<&'a Heartbeat> {
    let (name, hash) = (grant.name_any(), tenant_of(grant));
    let home = names::home_namespace(&hash);
    let neighbours = all.iter().filter(|other| {
        let status = other.status.as_ref();
        status.is_some_and(|status| status.namespace.as_ref() == Some(&home))
    });
    let neighbours: Vec<_> = neighbours.map(ResourceExt::name_any).collect();
    let ours = heartbeats.iter().filter(|heartbeat| {
        heartbeat.namespace == home
            && concerns_grant(heartbeat.connection.as_deref(), &name, &neighbours, &hash)
    });
    ours.collect()
}
