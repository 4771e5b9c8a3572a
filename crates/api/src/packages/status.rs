//! What Apps, PackageRepositories and PackageInstalls report.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub use crate::secretgen::{RECONCILE_FAILED, RECONCILE_SUCCEEDED, RECONCILING, State};

pub const DELETING: &str = "Deleting";
pub const DELETE_FAILED: &str = "DeleteFailed";

fields! {
    /// How it stands.
    pub struct Summary {
        /// The generation that was worked on.
        pub observed_generation: Option<i64>,
        /// One true condition: Reconciling, ReconcileSucceeded, ReconcileFailed, Deleting or
        /// DeleteFailed. A failure has Ready=False beside it.
        pub conditions: Vec<State>,
        /// The state in one line, for people.
        pub friendly_description: String,
        /// The whole cause of a failure.
        pub useful_error_message: String,
    }
}

impl Summary {
    /// The true condition, if it is about this generation.
    pub fn state_of(&self, generation: Option<i64>) -> Option<&State> {
        let state = self.conditions.iter().find(|state| state.status == "True");
        state.filter(|_| self.observed_generation == generation)
    }
}

fields! {
    /// The outcome of the last sync.
    pub struct Status {
        #[serde(flatten)]
        pub summary: Summary,
        /// How many syncs in a row have changed something and succeeded.
        pub consecutive_reconcile_successes: i64,
        /// How many attempts in a row have failed.
        pub consecutive_reconcile_failures: i64,
        /// How the fetch went.
        pub fetch: Option<Stage>,
        /// How the templates went.
        pub template: Option<Stage>,
        /// How the deploy went.
        pub deploy: Option<DeployStage>,
        /// The App's objects, if its spec asks for them.
        pub inspect: Option<Stage>,
        /// The objects that have left the manifests and are kept, since they may hold data.
        pub kept: Vec<String>,
    }
}

fields! {
    /// The outcome of one part of a sync.
    pub struct Stage {
        /// 0 after a success, and 1 after a failure.
        pub exit_code: Option<i64>,
        /// What it did.
        pub stdout: String,
        /// Why it failed.
        pub stderr: String,
        /// That cause in one word.
        pub error: String,
        /// When the run with this outcome began.
        pub started_at: Option<Time>,
        /// When the outcome last changed.
        pub updated_at: Option<Time>,
    }
}

fields! {
    /// The outcome of a deploy.
    pub struct DeployStage {
        #[serde(flatten)]
        pub stage: Stage,
        /// Whether it has ended.
        pub finished: bool,
        /// What has been deployed.
        pub kapp: Option<KappStatus>,
    }
}

fields! {
    /// What has been deployed.
    pub struct KappStatus {
        /// How to find the App's objects.
        pub associated_resources: Associated,
    }
}

fields! {
    /// How to find an App's objects.
    pub struct Associated {
        /// The label that all of them have, as a selector.
        pub label: String,
        /// Their namespaces, where (cluster) stands for none.
        pub namespaces: Vec<String>,
        /// Their kinds.
        pub group_kinds: Vec<GroupKind>,
    }
}

/// A kind, in any version.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
pub struct GroupKind {
    /// Its API group.
    pub group: String,
    /// Its name.
    pub kind: String,
}

fields! {
    /// The state of the App, and the version that it has.
    pub struct InstallStatus {
        #[serde(flatten)]
        pub summary: Summary,
        /// The version that was chosen.
        pub version: String,
        /// The version that the App was last given. A lower one is a downgrade.
        pub last_attempted_version: String,
    }
}
