//! A Grant as the parts of a plan see it, once it has been admitted.

use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::{self, label};
use kbind_controller::Problem;
use kube::ResourceExt;

use super::serial::Serial;
use crate::manifest::Manifest;
use crate::rights::{Place, Rights};
use crate::step::Progress;

/// A Grant that has its finalizer and its pinned isolation, and so may be given things.
pub struct Account<'a> {
    pub grant: &'a Grant,
    pub name: String,
    pub place: Place,
    pub rights: Rights,
    /// Whether its roles are still those that Go kbind wrote.
    pub inherited: bool,
    pub serial: Serial,
    /// Whether the token of that serial is there.
    pub has_token: bool,
    pub progress: Progress,
}

impl Account<'_> {
    pub fn is_active(&self) -> bool {
        self.grant.spec.is_approved()
    }

    pub fn may_claim(&self) -> bool {
        self.is_active() && self.place == Place::TenantNamespaces
    }

    pub fn token_name(&self) -> String {
        self.serial.name(&self.name)
    }

    /// The Secret that the status names, and the one that it is about to name.
    pub fn token_names(&self) -> Vec<String> {
        if self.grant.uses_keys() {
            return Vec::new();
        }
        let mut names = vec![self.token_name()];
        names.extend(
            self.grant
                .status
                .as_ref()
                .and_then(|status| status.token_secret.clone()),
        );
        names.dedup();
        names
    }

    /// The Secrets that its clusters' tokens are bound to.
    pub fn key_secrets(&self) -> Vec<String> {
        let keys = self
            .grant
            .spec
            .clusters
            .iter()
            .filter(|_| self.grant.uses_keys());
        keys.map(|it| self.grant.key_secret(&it.public_key))
            .collect()
    }

    pub fn label(&self) -> String {
        names::fit(&self.name, names::MAX_LABEL)
    }

    pub fn mark(&self, manifest: Manifest) -> Manifest {
        manifest.label(label::GRANT, &self.label())
    }
}

pub fn unapproved(grant: &Grant) -> Problem {
    Problem::new(
        Reason::AwaitingApproval,
        format!(
            "an admin has to approve it: kbind admin approve {}",
            grant.name_any()
        ),
    )
}
