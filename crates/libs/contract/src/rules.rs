//! The rules between a contract's fields, which need none of its files.

use std::collections::BTreeSet;

use kbind_api::contracts::Issue;
use kbind_oci::Reference;

use crate::model::Contract;
use crate::{remote, versions};

pub fn errors(contract: &Contract) -> Vec<Issue> {
    [
        version_errors,
        repeated_names,
        reference_errors,
        endpoint_errors,
        scaling_errors,
    ]
    .iter()
    .flat_map(|rule| rule(contract))
    .collect()
}

fn version_errors(contract: &Contract) -> Vec<Issue> {
    let service = &contract.service;
    let chart = service.chart.iter().map(|it| {
        (
            "INVALID_CHART_VERSION",
            "service.chart.version",
            &it.version,
        )
    });
    let all = [("INVALID_SEMVER", "service.version", &service.version)]
        .into_iter()
        .chain(chart);
    let wrong = all.filter(|(.., version)| versions::parse(version).is_none());
    let mut issues: Vec<_> = wrong
        .map(|(code, path, version)| {
            Issue::new(
                code,
                path,
                format!("{version:?} is not a version such as 1.2.3"),
            )
        })
        .collect();
    for (at, dependency) in contract.dependencies.iter().enumerate() {
        if let Err(why) = versions::Range::parse(&dependency.compatibility) {
            issues.push(Issue::new(
                "INVALID_COMPATIBILITY",
                format!("dependencies[{at}].compatibility"),
                why,
            ));
        }
    }
    issues
}

fn repeated_names(contract: &Contract) -> Vec<Issue> {
    let lists: [(_, _, Vec<_>); 4] = [
        (
            "interfaces",
            "INTERFACE",
            contract.interfaces.iter().map(|it| &it.name).collect(),
        ),
        (
            "configurations",
            "CONFIGURATION",
            contract.configurations.iter().map(|it| &it.name).collect(),
        ),
        (
            "policies",
            "POLICY",
            contract.policies.iter().map(|it| &it.name).collect(),
        ),
        (
            "dependencies",
            "DEPENDENCY",
            contract.dependencies.iter().map(|it| &it.name).collect(),
        ),
    ];
    let mut issues = Vec::new();
    for (list, word, names) in lists {
        let (code, mut seen) = (format!("DUPLICATE_{word}_NAME"), BTreeSet::new());
        let repeats = names
            .into_iter()
            .enumerate()
            .filter(|(_, name)| !seen.insert(*name));
        issues.extend(repeats.map(|(at, name)| {
            Issue::new(
                &code,
                format!("{list}[{at}].name"),
                format!("an earlier one is called {name:?} too"),
            )
        }));
    }
    issues
}

fn reference_errors(contract: &Contract) -> Vec<Issue> {
    let service = &contract.service;
    let mut references: Vec<_> = service
        .chart
        .iter()
        .map(|it| ("CHART", "service.chart".to_owned(), &it.r#ref))
        .collect();
    for (word, list, schemas) in [
        ("CONFIG", "configurations", &contract.configurations),
        ("POLICY", "policies", &contract.policies),
    ] {
        let all = schemas.iter().enumerate();
        references.extend(
            all.filter_map(|(at, it)| Some((word, format!("{list}[{at}]"), it.r#ref.as_ref()?))),
        );
    }
    let dependencies = contract.dependencies.iter().enumerate();
    references
        .extend(dependencies.map(|(at, it)| ("OCI", format!("dependencies[{at}]"), &it.r#ref)));
    // Any other is the path of a folder.
    references.retain(|(.., text)| remote::is_remote(text));
    references.extend(
        service
            .image
            .iter()
            .map(|it| ("IMAGE", "service.image".to_owned(), &it.r#ref)),
    );
    let wrong = references.into_iter().filter_map(|(word, path, text)| {
        let error = remote::reference(text).err()?;
        Some(Issue::new(
            &format!("INVALID_{word}_REF"),
            format!("{path}.ref"),
            error,
        ))
    });
    wrong.collect()
}

fn endpoint_errors(contract: &Contract) -> Vec<Issue> {
    let wrong = contract
        .endpoints()
        .into_iter()
        .filter_map(|(name, endpoint)| {
            let endpoint = endpoint?;
            let (code, field, message) = match contract
                .interface(&endpoint.interface)
                .map(|it| it.r#type.as_str())
            {
                None => (
                    "INTERFACE_NOT_FOUND",
                    "interface",
                    format!("no interface is called {:?}", endpoint.interface),
                ),
                Some("event") => (
                    "INTERFACE_INVALID",
                    "interface",
                    "it must be an http or grpc interface".into(),
                ),
                Some("http") if endpoint.path.is_empty() => (
                    "PATH_REQUIRED",
                    "path",
                    "an http interface needs a path".into(),
                ),
                Some(_) => return None,
            };
            Some(Issue::new(
                &format!("{}_{code}", name.to_uppercase()),
                format!("runtime.{name}.{field}"),
                message,
            ))
        });
    wrong.collect()
}

fn scaling_errors(contract: &Contract) -> Vec<Issue> {
    let (Some(scaling), mut issues) = (&contract.scaling, Vec::new()) else {
        return Vec::new();
    };
    if scaling.min > scaling.max {
        issues.push(Issue::new(
            "SCALING_MIN_EXCEEDS_MAX",
            "scaling",
            "min is greater than max",
        ));
    }
    if contract
        .runtime
        .as_ref()
        .is_some_and(|it| it.workload == "job")
    {
        issues.push(Issue::new(
            "JOB_SCALING_NOT_ALLOWED",
            "scaling",
            "a job has no scaling",
        ));
    }
    issues
}

pub fn warnings(contract: &Contract) -> Vec<Issue> {
    let mut issues = Vec::new();
    for (at, interface) in contract.interfaces.iter().enumerate() {
        if interface.r#type == "event" && interface.port.is_some() {
            issues.push(Issue::new(
                "PORT_IGNORED",
                format!("interfaces[{at}].port"),
                "an event interface has no port",
            ));
        }
    }
    for (name, endpoint) in contract.endpoints() {
        let interface = endpoint
            .filter(|it| !it.path.is_empty())
            .and_then(|it| contract.interface(&it.interface));
        if interface.is_some_and(|it| it.r#type == "grpc") {
            let code = format!("{}_PATH_IGNORED", name.to_uppercase());
            issues.push(Issue::new(
                &code,
                format!("runtime.{name}.path"),
                "a grpc interface has no paths",
            ));
        }
    }
    for (at, dependency) in contract.dependencies.iter().enumerate() {
        let reference = remote::reference(&dependency.r#ref)
            .ok()
            .filter(|_| remote::is_remote(&dependency.r#ref));
        if let Some(Reference {
            tag: Some(_),
            digest: None,
            ..
        }) = reference
        {
            issues.push(Issue::new(
                "TAG_NOT_DIGEST",
                format!("dependencies[{at}].ref"),
                "a tag can be moved, and a digest cannot",
            ));
        }
    }
    if let Some(runtime) = &contract.runtime
        && runtime.lifecycle.upgrade_strategy.as_deref() == Some("ordered")
        && runtime.state.r#type == "stateless"
    {
        let message = "ordered upgrades are meant for a service with state";
        issues.push(Issue::new(
            "UPGRADE_STRATEGY_STATE_MISMATCH",
            "runtime.lifecycle.upgradeStrategy",
            message,
        ));
    }
    issues
}
