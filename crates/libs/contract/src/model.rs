//! A contract as it is written. format.yaml has the rules for its fields.

use std::collections::BTreeMap;

use kbind_api::contracts::{Owner, Scaling};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A part of a contract. The schema has been checked by then, so what is missing was optional.
macro_rules! parts {
    ($(pub struct $name:ident { $(pub $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize, Serialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $(pub $field: $type,)* }
    )*};
}

parts! {
    pub struct Contract {
        pub pacto_version: String,
        pub service: Service,
        pub interfaces: Vec<Interface>,
        pub configurations: Vec<Schema>,
        pub policies: Vec<Schema>,
        pub dependencies: Vec<Dependency>,
        pub runtime: Option<Runtime>,
        pub scaling: Option<Scaling>,
        pub metadata: BTreeMap<String, Value>,
    }

    pub struct Service {
        pub name: String,
        pub version: String,
        pub owner: Option<Ownership>,
        pub image: Option<Artifact>,
        pub chart: Option<Artifact>,
    }

    pub struct Artifact {
        pub r#ref: String,
        pub version: String,
    }

    pub struct Interface {
        pub name: String,
        pub r#type: String,
        pub port: Option<i32>,
        pub visibility: Option<String>,
        pub contract: Option<String>,
    }

    // A configuration, or a policy, which has no values.
    pub struct Schema {
        pub name: String,
        pub schema: Option<String>,
        pub r#ref: Option<String>,
        pub values: serde_json::Map<String, Value>,
    }

    pub struct Dependency {
        pub name: String,
        pub r#ref: String,
        pub required: bool,
        pub compatibility: String,
    }

    pub struct Runtime {
        pub workload: String,
        pub state: State,
        pub lifecycle: Lifecycle,
        pub health: Option<Endpoint>,
        pub metrics: Option<Endpoint>,
    }

    pub struct State {
        pub r#type: String,
        pub persistence: Persistence,
        pub data_criticality: String,
    }

    pub struct Persistence {
        pub scope: String,
        pub durability: String,
    }

    pub struct Lifecycle {
        pub upgrade_strategy: Option<String>,
        pub graceful_shutdown_seconds: Option<i32>,
    }

    pub struct Endpoint {
        pub interface: String,
        pub path: String,
        pub initial_delay_seconds: Option<i32>,
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Ownership {
    Team(String),
    Detailed(Owner),
}

impl Contract {
    pub fn owner(&self) -> Option<Owner> {
        Some(match self.service.owner.clone()? {
            Ownership::Team(team) => Owner {
                team,
                ..Owner::default()
            },
            Ownership::Detailed(owner) => owner,
        })
    }

    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|it| it.name == name)
    }

    /// `runtime.health` and `runtime.metrics`, each with the name of its field.
    pub fn endpoints(&self) -> [(&'static str, Option<&Endpoint>); 2] {
        let runtime = self.runtime.as_ref();
        [
            ("health", runtime.and_then(|it| it.health.as_ref())),
            ("metrics", runtime.and_then(|it| it.metrics.as_ref())),
        ]
    }
}
