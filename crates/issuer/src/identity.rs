//! Which tenant a Grant, a namespace, a claim or a Lease belongs to.

use kbind_api::iam::Grant;
use kbind_api::names::{self, annotation};
use kbind_client::Object;
use serde::Deserialize;

/// A tenant's full name, which alone decides who owns a namespace. The tenant's hash has 40 bits
/// and anyone may choose a consumer ID, so two hashes can be made to collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant<'a> {
    pub subject: &'a str,
    pub consumer_id: Option<&'a str>,
}

impl<'a> Tenant<'a> {
    pub fn of_grant(grant: &'a Grant) -> Self {
        Self {
            subject: &grant.spec.identity.subject,
            consumer_id: grant.spec.consumer_id.as_deref(),
        }
    }

    /// The tenant that the issuer created `namespace` for.
    pub fn on(namespace: &'a Object) -> Option<Self> {
        let subject = namespace.annotations.get(annotation::SUBJECT)?;
        Some(Self {
            subject,
            consumer_id: namespace.annotations.get(annotation::TENANT_CONSUMER),
        })
    }

    pub fn owns(self, grant: &Grant) -> bool {
        grant.belongs_to(self.subject, self.consumer_id)
    }
}

/// The fields of a Grant's spec that name its tenant. They can be read when the rest cannot.
#[derive(Deserialize)]
pub struct GrantOwner {
    identity: Identity,
    #[serde(rename = "consumerID")]
    consumer_id: Option<String>,
}

#[derive(Deserialize)]
struct Identity {
    subject: String,
}

impl GrantOwner {
    pub fn of(grant: &Object) -> Option<Self> {
        grant.parse_field("spec")
    }

    pub fn tenant(&self) -> Tenant<'_> {
        Tenant {
            subject: &self.identity.subject,
            consumer_id: self.consumer_id.as_deref(),
        }
    }
}

/// The hash of a Grant's tenant.
pub fn tenant_of(grant: &Grant) -> String {
    names::tenant_hash(
        &grant.spec.identity.subject,
        grant.spec.consumer_id.as_deref(),
    )
}

/// Every API that was ever granted in a tenant namespace.
pub fn granted_apis(namespace: &Object) -> impl Iterator<Item = &str> {
    let apis = namespace.annotations.get(annotation::GRANTED_APIS);
    apis.unwrap_or_default().split_terminator(',')
}

/// Whether a claim or a Lease that `connection` wrote concerns `grant`, one of `all` the Grants of
/// the tenant `hash`. A bundle's Connection is named after its Grant; one that someone named
/// otherwise could be using any of them.
pub fn concerns_grant(connection: Option<&str>, grant: &str, all: &[String], hash: &str) -> bool {
    connection.is_none_or(|name| {
        name == grant || !(all.iter().any(|other| other == name) || name.ends_with(hash))
    })
}
