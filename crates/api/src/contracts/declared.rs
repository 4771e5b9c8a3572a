//! The parts of a Pacto's status that repeat what its contract says.

use utoipa::ToSchema;

reported! {
    /// What the contract is about.
    pub struct ContractInfo {
        /// The name of the service.
        pub service_name: String,
        /// Its version.
        pub version: String,
        /// Who owns it. An owner that is only a string is given as the team.
        pub owner: Option<Owner>,
        /// The team, or else the responsible person.
        pub owner_display: String,
        /// The image that it declares.
        pub image_ref: String,
        /// The bundle that is in use, with its tag or digest. An inline contract has none.
        pub resolved_ref: String,
    }
}

reported! {
    /// Who owns a service.
    #[derive(ToSchema)]
    #[schema(as = ContractOwner)]
    pub struct Owner {
        /// The team.
        pub team: String,
        /// The directly responsible individual.
        pub dri: String,
        /// How to reach them.
        pub contacts: Vec<Contact>,
    }
}

impl Owner {
    pub fn display(&self) -> &str {
        if self.team.is_empty() {
            &self.dri
        } else {
            &self.team
        }
    }
}

reported! {
    /// One way to reach an owner.
    #[derive(ToSchema)]
    pub struct Contact {
        /// The channel: email, url, group, oncall, chat or other.
        pub r#type: String,
        /// The address in that channel.
        pub value: String,
        /// What it is for, such as support.
        pub purpose: String,
    }
}

reported! {
    /// One way in which a service is used.
    #[derive(ToSchema)]
    pub struct InterfaceInfo {
        /// Its name.
        pub name: String,
        /// http, grpc or event.
        pub r#type: String,
        /// Its port.
        pub port: Option<i32>,
        /// public or internal.
        pub visibility: String,
        /// Whether the bundle has a file that describes it, such as an OpenAPI document.
        pub has_contract_file: bool,
    }
}

reported! {
    /// One set of settings. The values themselves are never shown.
    pub struct ConfigurationInfo {
        /// Its name.
        pub name: String,
        /// Whether it names a JSON Schema of its own.
        pub has_schema: bool,
        /// The contract whose schema it uses otherwise.
        pub r#ref: String,
        /// The keys that have a plain value.
        pub value_keys: Vec<String>,
        /// The keys whose value begins with secret://.
        pub secret_keys: Vec<String>,
        /// The keys that spec.overrides sets.
        pub overridden_keys: Vec<String>,
    }
}

reported! {
    /// Another service that this one uses.
    pub struct DependencyInfo {
        /// Its name.
        pub name: String,
        /// Where its contract is.
        pub r#ref: String,
        /// Whether this service fails without it.
        pub required: bool,
        /// The range of its versions that fit.
        pub compatibility: String,
    }
}

reported! {
    /// A JSON Schema that the contract itself must pass.
    pub struct PolicyInfo {
        /// Its name.
        pub name: String,
        /// Whether it names a file of the bundle. Only those are enforced in the cluster.
        pub has_schema: bool,
        /// The path of that file.
        pub schema: String,
        /// The contract that holds the policy otherwise.
        pub r#ref: String,
    }
}

reported! {
    /// How the service says that it runs.
    pub struct RuntimeInfo {
        /// service, job or scheduled.
        pub workload: String,
        /// stateless, stateful or hybrid.
        pub state_type: String,
        /// local or shared.
        pub persistence_scope: String,
        /// ephemeral or persistent.
        pub persistence_durability: String,
        /// low, medium or high.
        pub data_criticality: String,
        /// rolling, recreate or ordered.
        pub upgrade_strategy: String,
        /// How long it needs to stop.
        pub graceful_shutdown_seconds: Option<i32>,
        /// The interface that answers for its health.
        pub health_interface: String,
        /// The path there.
        pub health_path: String,
        /// How long it needs before its health is first asked for.
        pub health_initial_delay_seconds: Option<i32>,
        /// The interface that serves its metrics.
        pub metrics_interface: String,
        /// The path there.
        pub metrics_path: String,
    }
}

reported! {
    /// How many replicas a service says that it has. This is shown, and not checked.
    pub struct Scaling {
        /// An exact number.
        pub replicas: Option<i32>,
        /// The lower end of a range.
        pub min: Option<i32>,
        /// Its upper end.
        pub max: Option<i32>,
    }
}
