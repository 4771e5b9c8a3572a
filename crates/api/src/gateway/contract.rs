//! What the catalog shows of a service's contract.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::contracts::{Compliance, InterfaceInfo, Owner, Pacto, PactoStatus};

/// A failover of kbind-contracts, or a difference between clocks, takes no longer.
const LEEWAY: SignedDuration = SignedDuration::from_mins(1);

/// Who owns a service, how it is used, and whether it keeps its contract. It has none of the
/// provider's own names, such as images, registries and namespaces.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogContract {
    /// It is `Unknown` too if the Pacto is missing, or if its check is overdue.
    pub compliance: Compliance,
    /// The conditions that are false.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_checks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub checked_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<InterfaceInfo>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<CatalogDependency>,
}

/// Another service that this one uses.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CatalogDependency {
    pub name: String,
    pub required: bool,
    /// The range of its versions that fit.
    pub compatibility: String,
}

impl CatalogContract {
    pub fn of(pacto: Option<&Pacto>, now: Timestamp) -> Self {
        let blank = PactoStatus::default();
        let status = pacto.and_then(|it| it.status.as_ref()).unwrap_or(&blank);
        let checked_at = status.last_reconciled_at.as_ref().map(|it| it.0);
        let is_current = pacto.zip(checked_at).is_some_and(|(pacto, at)| {
            let interval = SignedDuration::from_secs(pacto.spec.check_interval_seconds.into());
            status.observed_generation == pacto.metadata.generation
                && now.duration_since(at) <= interval + LEEWAY
        });
        let failed = status
            .conditions
            .iter()
            .filter(|it| is_current && it.status == "False");
        let dependencies = status.dependencies.iter().map(|it| CatalogDependency {
            name: it.name.clone(),
            required: it.required,
            compatibility: it.compatibility.clone(),
        });
        Self {
            compliance: status
                .contract_status
                .filter(|_| is_current)
                .unwrap_or(Compliance::Unknown),
            failed_checks: failed.map(|it| it.type_.clone()).collect(),
            checked_at,
            version: status.contract_version.clone(),
            owner: status.contract.as_ref().and_then(|it| it.owner.clone()),
            interfaces: status.interfaces.clone(),
            dependencies: dependencies.collect(),
        }
    }

    /// The compliance, as a sentence for a tenant.
    pub fn explanation(&self) -> String {
        match self.compliance {
            Compliance::Compliant => "It passes each check that the provider has set up.".into(),
            Compliance::Reference => {
                "The contract is valid, and nothing is checked against it.".into()
            }
            Compliance::Unknown => "The provider has no current result for the contract.".into(),
            Compliance::Warning | Compliance::NonCompliant => {
                format!("These checks fail: {}.", self.failed_checks.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_that_is_overdue_or_of_an_earlier_spec_is_unknown() {
        let compliance = |generation: i64, second| {
            let status = json!({"observedGeneration": 1, "contractStatus": "Compliant", "lastReconciledAt": "1970-01-01T00:00:00Z"});
            let pacto = json!({"metadata": {"generation": generation}, "spec": {"contractRef": {}}, "status": status});
            CatalogContract::of(
                Some(&serde_json::from_value(pacto).unwrap()),
                Timestamp::from_second(second).unwrap(),
            )
            .compliance
        };
        assert_eq!(compliance(1, 360), Compliance::Compliant);
        assert_eq!(compliance(1, 361), Compliance::Unknown);
        assert_eq!(compliance(2, 0), Compliance::Unknown);
    }
}
