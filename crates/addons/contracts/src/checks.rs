//! Comparing a contract with what runs. Each check becomes one condition.

pub mod endpoints;
pub mod workload;

use std::collections::BTreeSet;

use kbind_api::contracts::{CONTRACT_VALID, Compliance, Issue, Ports, Validation};
use kbind_contract::{Contract, remote};

use crate::caches::{OBSERVATION_FAILED, Observation};
use crate::observed::Service;

/// The code of an issue that is the cluster's, and says nothing about the contract.
pub const UNOBSERVED: &str = "OBSERVATION_FAILED";
pub const PENDING: &str = "Pending";
pub const SERVICE_EXISTS: &str = "ServiceExists";
pub const WORKLOAD_EXISTS: &str = "WorkloadExists";

#[derive(Debug)]
pub struct Check {
    pub condition: &'static str,
    /// It is `None` where that could not be observed.
    pub holds: Option<bool>,
    pub reason: String,
    pub message: String,
}

impl Check {
    pub fn new(
        condition: &'static str,
        holds: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) -> Self {
        Self {
            condition,
            holds: holds.into(),
            reason: reason.to_owned(),
            message: message.into(),
        }
    }
}

/// The outcome of all checks. What is known to be wrong is not hidden by a probe that is unknown.
pub fn compliance(checks: &[Check], has_target: bool) -> Compliance {
    let any = |conditions: &[&str], holds| {
        checks.iter().any(|it| {
            it.holds == holds && (conditions.is_empty() || conditions.contains(&it.condition))
        })
    };
    let vital = [CONTRACT_VALID, SERVICE_EXISTS, WORKLOAD_EXISTS];
    match () {
        () if any(&vital, None) => Compliance::Unknown,
        () if any(&vital, Some(false)) => Compliance::NonCompliant,
        () if !has_target => Compliance::Reference,
        () if any(&[], Some(false)) => Compliance::Warning,
        () if any(&[], None) => Compliance::Unknown,
        () => Compliance::Compliant,
    }
}

/// `ContractValid` for an issue that leaves it open whether the contract is.
pub fn unknown_contract(issue: &Issue) -> Option<Check> {
    let reason = match issue.code.as_str() {
        remote::UNAVAILABLE => "RegistryUnavailable",
        UNOBSERVED => OBSERVATION_FAILED,
        _ => return None,
    };
    Some(Check::new(CONTRACT_VALID, None, reason, issue.to_string()))
}

pub fn contract(validation: &Validation, has_target: bool) -> Check {
    match &validation.errors[..] {
        [] if has_target => Check::new(CONTRACT_VALID, true, "Parsed", "the contract is valid"),
        [] => Check::new(
            CONTRACT_VALID,
            true,
            "ReferenceOnly",
            "the contract is valid, and has no target",
        ),
        [only] => Check::new(CONTRACT_VALID, false, "Invalid", only.to_string()),
        [first, ..] => Check::new(
            CONTRACT_VALID,
            false,
            "Invalid",
            format!("{first}; status.validation has more"),
        ),
    }
}

/// `what` is the object's kind and name, and `path` the field that names it.
pub fn exists<T>(condition: &'static str, path: &str, what: &str, found: &Observation<T>) -> Check {
    match found {
        Ok(Some(_)) => Check::new(condition, true, "Found", format!("{what} exists")),
        Ok(None) => Check::new(
            condition,
            false,
            "NotFound",
            format!("{path}: this namespace has no {what}"),
        ),
        Err(why) => Check::new(
            condition,
            None,
            OBSERVATION_FAILED,
            format!("{path}: cannot observe {what}: {why}"),
        ),
    }
}

pub fn ports(contract: &Contract, service: &Service) -> (Check, Ports) {
    let served = contract.interfaces.iter().filter(|it| it.r#type != "event");
    let expected: BTreeSet<_> = served.filter_map(|it| it.port).collect();
    let ports = Ports {
        missing: expected.difference(&service.ports).copied().collect(),
        unexpected: service.ports.difference(&expected).copied().collect(),
        observed: service.ports.iter().copied().collect(),
        expected: expected.into_iter().collect(),
    };
    let check = match &ports.missing[..] {
        [] => Check::new(
            "PortsValid",
            true,
            "AllPortsMatch",
            "the Service has every port of the contract",
        ),
        missing => {
            let message = format!(
                "interfaces: the Service lacks the ports {missing:?}, and has {:?}",
                ports.observed
            );
            Check::new("PortsValid", false, "MissingPorts", message)
        }
    };
    (check, ports)
}
