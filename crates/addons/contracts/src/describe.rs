//! The parts of a status that repeat the contract, so that no reader has to parse that.

use kbind_api::contracts::{
    ConfigurationInfo, ContractInfo, DependencyInfo, InterfaceInfo, Override, PactoStatus,
    PolicyInfo, RuntimeInfo, plain,
};
use kbind_contract::{Contract, Runtime, Schema};

use crate::load::Loaded;

pub fn status(
    Loaded {
        verdict, current, ..
    }: &Loaded,
    overrides: &[Override],
) -> PactoStatus {
    let validation = Some(verdict.validation.clone());
    let Some(contract) = &verdict.contract else {
        return PactoStatus {
            validation,
            ..PactoStatus::default()
        };
    };
    let has_file = |at: usize| {
        let path = format!("interfaces[{at}].contract");
        current.reference.is_some()
            && !verdict
                .validation
                .errors
                .iter()
                .any(|it| it.path == path && it.code == "FILE_NOT_FOUND")
    };
    let interfaces = contract
        .interfaces
        .iter()
        .enumerate()
        .map(|(at, it)| InterfaceInfo {
            name: it.name.clone(),
            r#type: it.r#type.clone(),
            port: it.port,
            visibility: it.visibility.clone().unwrap_or("internal".into()),
            has_contract_file: it.contract.is_some() && has_file(at),
        });
    let dependencies = contract.dependencies.iter().map(|it| DependencyInfo {
        name: it.name.clone(),
        r#ref: it.r#ref.clone(),
        required: it.required,
        compatibility: it.compatibility.clone(),
    });
    let policies = contract.policies.iter().map(|it| PolicyInfo {
        name: it.name.clone(),
        has_schema: it.schema.is_some(),
        schema: it.schema.clone().unwrap_or_default(),
        r#ref: it.r#ref.clone().unwrap_or_default(),
    });
    PactoStatus {
        validation,
        contract_version: contract.service.version.clone(),
        contract: Some(ContractInfo {
            resolved_ref: current
                .reference
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            ..about(contract)
        }),
        interfaces: interfaces.collect(),
        configurations: contract
            .configurations
            .iter()
            .map(|it| configuration(it, overrides))
            .collect(),
        dependencies: dependencies.collect(),
        policies: policies.collect(),
        runtime: contract.runtime.clone().map(runtime),
        scaling: contract.scaling.clone(),
        metadata: contract
            .metadata
            .iter()
            .map(|(key, value)| (key.clone(), plain(value)))
            .collect(),
        ..PactoStatus::default()
    }
}

/// What `shown` repeats of the contract that was last read, and nothing that was checked.
pub fn remembered(shown: &PactoStatus) -> PactoStatus {
    PactoStatus {
        validation: None,
        resources: None,
        ports: None,
        endpoints: None,
        observed_runtime: None,
        ..shown.clone()
    }
}

fn about(contract: &Contract) -> ContractInfo {
    let (service, owner) = (&contract.service, contract.owner());
    ContractInfo {
        service_name: service.name.clone(),
        version: service.version.clone(),
        owner_display: owner
            .as_ref()
            .map(|it| it.display().to_owned())
            .unwrap_or_default(),
        owner,
        image_ref: service
            .image
            .as_ref()
            .map(|it| it.r#ref.clone())
            .unwrap_or_default(),
        resolved_ref: String::new(),
    }
}

fn configuration(declared: &Schema, overrides: &[Override]) -> ConfigurationInfo {
    let is_secret = |key: &String| {
        declared.values[key]
            .as_str()
            .is_some_and(|it| it.starts_with("secret://"))
    };
    let (secret_keys, value_keys) = declared.values.keys().cloned().partition(is_secret);
    let is_overridden = |key: &&String| {
        overrides
            .iter()
            .any(|it| it.name == declared.name && it.values.contains_key(*key))
    };
    ConfigurationInfo {
        name: declared.name.clone(),
        has_schema: declared.schema.is_some(),
        r#ref: declared.r#ref.clone().unwrap_or_default(),
        value_keys,
        secret_keys,
        overridden_keys: declared
            .values
            .keys()
            .filter(is_overridden)
            .cloned()
            .collect(),
    }
}

fn runtime(
    Runtime {
        workload,
        state,
        lifecycle,
        health,
        metrics,
    }: Runtime,
) -> RuntimeInfo {
    let [health, metrics] = [health, metrics].map(Option::unwrap_or_default);
    RuntimeInfo {
        workload,
        state_type: state.r#type,
        persistence_scope: state.persistence.scope,
        persistence_durability: state.persistence.durability,
        data_criticality: state.data_criticality,
        upgrade_strategy: lifecycle.upgrade_strategy.unwrap_or_default(),
        graceful_shutdown_seconds: lifecycle.graceful_shutdown_seconds,
        health_interface: health.interface,
        health_path: health.path,
        health_initial_delay_seconds: health.initial_delay_seconds,
        metrics_interface: metrics.interface,
        metrics_path: metrics.path,
    }
}
