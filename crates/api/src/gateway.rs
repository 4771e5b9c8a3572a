//! The gateway's HTTP API: its paths, and the JSON of each request and answer.
//!
//! Readers ignore fields that they do not know, so fields can be added.

mod bind;
mod catalog;
mod contract;
mod grants;
mod inventory;
mod login;
pub mod paths;
pub mod token;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use bind::{Applied, ApplyRequest, BindRequest, BindResponse, BundleBody, Owner, Owners};
pub use catalog::{
    ApiSchema, Catalog, CatalogCollection, CatalogExport, ExportDetail, RelatedSummary, Revision,
    RevisionChange, TenantLimits,
};
pub use contract::{CatalogContract, CatalogDependency};
pub use grants::{
    ClusterRequest, GrantInfo, GrantState, Grants, PruneRequest, Refusal, RefusalKind,
    RotateRequest, TransferRequest, names_subject,
};
pub use inventory::{
    Cluster, ClusterBindingInfo, Clusters, Deletion, Instance, Instances, PendingGrant,
    RetainedInstances, SyncedApi,
};
pub use login::{
    AUTH_KUBERNETES, AUTH_OIDC, DeviceLogin, DeviceToken, DeviceTokenRequest, Me, Provider,
};

/// The body of every failure.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// The cause, and where there is one, the next step.
    pub error: String,
}
