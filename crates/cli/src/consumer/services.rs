//! Whether a binding's Services can be reached, for `status` and `check`.

use kbind_api::conditions::{self, Reason, SERVICES_REACHABLE};
use kbind_api::core::BoundService;
use kbind_api::tunnel::AGENT;
use serde::Serialize;

use super::Bound;
use crate::cluster::{Cluster, Workload};

const NO_AGENT: &str =
    "no tunnel agent is running; set tunnel.enabled in the konnector's chart, or see `kbind check`";

/// How one Service stands, or all of a binding's.
#[derive(Serialize)]
pub struct Reach {
    /// `namespace/name`. It is unset where one cause stops them all, or there is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<u16>,
    pub reachable: bool,
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

impl Reach {
    pub fn describe(&self) -> String {
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        let what = self
            .service
            .as_ref()
            .map_or("Its Services".to_owned(), |name| format!("Service {name}"));
        if self.reachable && self.service.is_none() {
            format!("{what}: {}", self.message)
        } else if self.reachable {
            format!("{what} can be reached on {}", ports.join(", "))
        } else {
            format!(
                "{what} cannot be reached ({}): {}",
                self.reason, self.message
            )
        }
    }
}

/// Status outlives the agent that wrote it. For a user who may not look, this is false.
pub async fn agent_is_down(cluster: &Cluster) -> bool {
    match Workload::find(cluster, AGENT).await {
        Ok(Some(workload)) => workload.available() == 0,
        Ok(None) => !Workload::leads(cluster, AGENT).await.unwrap_or(true),
        Err(_) => false,
    }
}

pub async fn warn_without_agent(cluster: &Cluster, terms: &kbind_bundle::review::Terms) {
    if !terms.services.is_empty() && agent_is_down(cluster).await {
        crate::screen::warn(&format!("Its Services cannot be reached: {NO_AGENT}"));
    }
}

pub fn of(binding: &Bound, agent_is_down: bool) -> Vec<Reach> {
    let all = |reason: &str, message: &str| {
        vec![Reach {
            service: None,
            ports: Vec::new(),
            reachable: reason == Reason::AsExpected.as_str(),
            reason: reason.to_owned(),
            message: message.to_owned(),
        }]
    };
    let one = |it: &BoundService| Reach {
        service: Some(format!("{}/{}", it.namespace, it.name)),
        ports: it.ports.clone(),
        reachable: it.reason == Reason::AsExpected.as_str(),
        reason: it.reason.clone(),
        message: it.message.clone().unwrap_or_default(),
    };
    let listed = &binding.status.services;
    match conditions::find(&binding.status.conditions, SERVICES_REACHABLE) {
        _ if binding.spec.services.is_empty() => Vec::new(),
        _ if agent_is_down => all(Reason::TunnelUnavailable.as_str(), NO_AGENT),
        Some(it) if listed.is_empty() => all(&it.reason, &it.message),
        _ => listed.iter().map(one).collect(),
    }
}
