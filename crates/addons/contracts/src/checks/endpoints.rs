//! The checks of `runtime.health` and `runtime.metrics`, from the last answers of their probes.

use kbind_api::conditions;
use kbind_api::contracts::{PactoStatus, Probed};
use kbind_client::Key;
use kbind_contract::Contract;

use super::{Check, PENDING};
use crate::caches::OBSERVATION_FAILED;
use crate::observed::{Address, Service};
use crate::probe::{CONNECTION_FAILED, Miss, Probe};

const EXTERNAL: &str = "ExternalName";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Health,
    Metrics,
}

impl Endpoint {
    fn condition(self) -> &'static str {
        ["HealthEndpointValid", "MetricsEndpointValid"][self as usize]
    }

    fn path(self) -> &'static str {
        ["runtime.health", "runtime.metrics"][self as usize]
    }

    /// The probe that the contract asks for, or why that must not be sent. An endpoint on a grpc
    /// interface has none.
    pub fn probe(
        self,
        contract: &Contract,
        (key, service): (&Key, &Service),
        ready_replicas: i32,
    ) -> Option<Result<Probe, Miss>> {
        let declared = contract.endpoints()[self as usize].1?;
        let port = contract
            .interface(&declared.interface)
            .filter(|it| it.r#type == "http")?
            .port?;
        let probe = Probe {
            service: key.clone(),
            address: service.address,
            port,
            path: format!(
                "/{}",
                declared.path.strip_prefix('/').unwrap_or(&declared.path)
            ),
            needs_body: self == Self::Metrics,
            epoch: (service.version.clone(), ready_replicas),
        };
        Some(match service.address {
            Address::ExternalName => Err(probe.miss(
                EXTERNAL,
                "the Service is an ExternalName, which is never probed",
            )),
            // On some networks another port of a cluster IP is that port of the node.
            _ if !service.ports.contains(&port) => {
                Err(probe.miss(CONNECTION_FAILED, format!("the Service has no port {port}")))
            }
            _ => Ok(probe),
        })
    }

    pub fn judge(self, answer: &Result<Probed, Miss>) -> (Check, Option<Probed>) {
        let (holds, reason, probed, outcome) = match answer {
            Ok(probed) => (Some(true), "OK", probed, "it answers"),
            Err(Miss { reason, probed }) => {
                let is_observed = ![EXTERNAL, OBSERVATION_FAILED].contains(reason);
                (
                    is_observed.then_some(false),
                    *reason,
                    probed,
                    probed.error.as_str(),
                )
            }
        };
        let message = format!("{}: GET {}: {outcome}", self.path(), probed.url);
        (
            Check::new(self.condition(), holds, reason, message),
            holds.map(|_| probed.clone()),
        )
    }

    /// What `shown` says of the same URL. It stands for the few seconds that a new probe can take.
    pub fn earlier(self, probe: &Probe, shown: &PactoStatus) -> Option<(Check, Option<Probed>)> {
        let endpoints = shown.endpoints.as_ref()?;
        let probed = [&endpoints.health, &endpoints.metrics][self as usize]
            .as_ref()
            .filter(|it| it.url == probe.to_string())?;
        let old = conditions::find(&shown.conditions, self.condition())?;
        Some((
            Check::new(
                self.condition(),
                old.status == "True",
                &old.reason,
                &old.message,
            ),
            Some(probed.clone()),
        ))
    }

    pub fn pending(self, probe: &Probe) -> Check {
        Check::new(
            self.condition(),
            None,
            PENDING,
            format!("{}: GET {probe}: no answer yet", self.path()),
        )
    }
}
