//! `status`: Connections, their bindings, their APIs, and each failing object.

use std::collections::BTreeSet;

use clap::Args;
use kbind_api::conditions::{self, DEPRECATED, OUT_OF_DATE, Reason, TOKEN_RENEWED};
use kbind_api::core::{BoundApi, Connection};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use super::bindings::Filter;
use super::services::{self, Reach};
use super::{Bound, Konnector, Readiness, Setup};
use crate::cluster::{Cluster, Workload};
use crate::failure::Result;
use crate::options::{Global, Output};
use crate::screen::{self, Page, Tone, text};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct ConnectionReport<'a> {
    name: String,
    #[serde(rename = "consumerID", skip_serializing_if = "Option::is_none")]
    consumer_id: Option<&'a str>,
    #[serde(flatten)]
    readiness: Readiness,
    /// What will stop it, though it is Ready now.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
    bindings: Vec<BindingReport<'a>>,
}

#[derive(Serialize)]
struct BindingReport<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(flatten)]
    readiness: Readiness,
    /// What the provider has announced, and whether the bundle is behind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<&'a str>,
    apis: &'a [BoundApi],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    services: Vec<Reach>,
    #[serde(skip)]
    bound: &'a Bound,
}

impl Status {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let (name, namespace) = (
            self.filter.name.as_deref(),
            self.filter.namespace.as_deref(),
        );
        let setup = Setup::read(&cluster, namespace).await?;
        let idle = |c: &String| {
            namespace.is_none()
                && name.is_none_or(|n| n == c)
                && setup.bindings_of(c).next().is_none()
        };
        let mut names: BTreeSet<_> = setup
            .connections
            .iter()
            .map(ResourceExt::name_any)
            .filter(idle)
            .collect();
        let bindings = if name.is_some() && !names.is_empty() {
            Vec::new()
        } else {
            setup.select(name, namespace)?
        };
        names.extend(
            bindings
                .iter()
                .map(|binding| binding.connection().to_owned()),
        );
        let needs_agent = bindings.iter().any(|it| !it.spec.services.is_empty());
        let agent_is_down = needs_agent && services::agent_is_down(&cluster).await;
        let reports: Vec<_> = names
            .into_iter()
            .map(|name| report(&setup, name, &bindings, agent_is_down))
            .collect();
        if let Some(format) = self.output.format {
            return screen::data(format, &json!({"connections": reports}));
        }
        if reports.is_empty() {
            screen::note(&format!(
                "Nothing is bound in the context {}. See `kbind catalog`",
                cluster.context
            ));
            return Ok(());
        }
        let mut page = Page::data();
        for report in &reports {
            draw(page.gap(), report);
        }
        for sentence in super::unready::describe(&cluster, &bindings, namespace).await {
            page.item("", Tone::Warn, &sentence);
        }
        page.print()?;
        // Status outlives the konnector that wrote it.
        if let Ok(Some(konnector)) = Workload::find(&cluster, Konnector::NAME).await
            && konnector.available() == 0
        {
            screen::warn(
                "No konnector pod is running, so this may be out of date. See `kbind check`",
            );
        }
        Ok(())
    }
}

fn report<'a>(
    setup: &'a Setup,
    name: String,
    bindings: &[&'a Bound],
    agent_is_down: bool,
) -> ConnectionReport<'a> {
    let connection = setup.connection(&name);
    let missing = || Readiness {
        message: "it does not exist, or you may not read it".into(),
        ..Readiness::of(&kube::core::ObjectMeta::default(), &[])
    };
    let bindings = bindings
        .iter()
        .filter(|bound| bound.connection() == name)
        .map(|bound| BindingReport {
            name: bound.at.name(),
            namespace: bound.at.namespace(),
            readiness: bound.readiness(),
            warnings: [DEPRECATED, OUT_OF_DATE]
                .iter()
                .filter_map(|type_| {
                    Some(&*conditions::find(&bound.status.conditions, type_)?.message)
                })
                .collect(),
            apis: &bound.status.bound_apis,
            services: services::of(bound, agent_is_down),
            bound,
        });
    ConnectionReport {
        bindings: bindings.collect(),
        consumer_id: connection.and_then(|connection| connection.spec.consumer_id.as_deref()),
        warning: connection.and_then(renewal_failure),
        readiness: connection.map_or_else(missing, Readiness::connection),
        name,
    }
}

/// Why a Connection that is still Ready gets no new token.
pub fn renewal_failure(connection: &Connection) -> Option<String> {
    let renewed = conditions::find(&connection.status.as_ref()?.conditions, TOKEN_RENEWED)?;
    (renewed.status == "False" && Readiness::connection(connection).ready)
        .then(|| format!("Its token is not renewed: {}", renewed.message))
}

/// The command of ours that mends a reason. The konnector's message has every other next step.
pub fn command_for(reason: &str, target: &str) -> Option<String> {
    let reason = Reason::ALL.iter().find(|known| known.as_str() == reason)?;
    Some(match reason {
        Reason::ConsumerIDInUse => {
            format!("If this cluster replaces that one, run `kbind recover {target}`.")
        }
        Reason::SchemaHeld => format!("Review it with `kbind upgrade {target}`."),
        Reason::Superseded => format!(
            "Keep one of the two. `kbind unbind {target}` removes this one, and keeps every object."
        ),
        Reason::Suspended => format!("To sync again, run `kbind resume {target}`."),
        Reason::Unauthorized | Reason::SecretNotFound => {
            let export = super::bindings::export_of(target.split(' ').next()?);
            format!("If it came from a gateway, `kbind bind {export}` gets new credentials.")
        }
        _ => return None,
    })
}

/// The branch before a node, and the trunk before all that hangs under it.
fn limbs(trunk: &str, last: bool) -> (String, String) {
    let (branch, under) = if last {
        ("└─ ", "   ")
    } else {
        ("├─ ", "│  ")
    };
    (format!("{trunk}{branch}"), format!("{trunk}{under}"))
}

/// Draws one Connection. A cause is told once, at the highest node that has it.
fn draw(page: &mut Page, report: &ConnectionReport) {
    let (mut told, quoting) = (BTreeSet::new(), format!("Connection {}: ", report.name));
    let mut explain = |page: &mut Page, indent: &str, reason: &str, message: &str, target: &str| {
        let command = command_for(reason, target).filter(|_| !message.contains("`kbind "));
        // A binding quotes the message of its Connection.
        let message = message.strip_prefix(&quoting).unwrap_or(message);
        for line in [message.to_owned()].into_iter().chain(command) {
            if !line.is_empty() && told.insert(line.clone()) {
                page.hanging([indent, indent], (Tone::Plain, "  "), &line);
            }
        }
    };
    let id = report
        .consumer_id
        .map(|id| format!("as {id}"))
        .unwrap_or_default();
    node(
        page,
        "",
        &report.readiness,
        &format!("Connection {}", report.name),
        &id,
    );
    if !report.readiness.ready {
        let indent = if report.bindings.is_empty() {
            ""
        } else {
            "│"
        };
        explain(
            page,
            indent,
            &report.readiness.reason,
            &report.readiness.message,
            &report.name,
        );
    }
    if let Some(warning) = &report.warning {
        page.hanging(["│ ", "│ "], (Tone::Warn, "! "), warning);
    }
    for (at, binding) in report.bindings.iter().enumerate() {
        let (branch, trunk) = limbs("", at + 1 == report.bindings.len());
        let (readiness, target) = (&binding.readiness, binding.bound.arguments());
        node(page, &branch, readiness, &binding.bound.at.to_string(), "");
        if !readiness.ready
            && !binding
                .apis
                .iter()
                .any(|api| api.reason.as_ref() == Some(&readiness.reason))
        {
            let indent = if binding.apis.is_empty() {
                trunk.clone()
            } else {
                format!("{trunk}│")
            };
            explain(
                page,
                &indent,
                &readiness.reason,
                &readiness.message,
                &target,
            );
        }
        notes(page, &format!("{trunk}│  "), binding);
        for (at, api) in binding.apis.iter().enumerate() {
            let (branch, trunk) = limbs(&trunk, at + 1 == binding.apis.len());
            let reason = api
                .reason
                .as_deref()
                .filter(|reason| *reason != Reason::AsExpected.as_str());
            let tone = reason.map_or(
                if api.stranded_count > 0 || api.held_schema.is_some() {
                    Tone::Warn
                } else {
                    Tone::Good
                },
                tone,
            );
            page.line(&[
                (Tone::Plain, &branch),
                (tone, tone.mark()),
                (Tone::Plain, &api.name),
                (Tone::Dim, &format!("  {}", counts(api))),
            ]);
            if let Some(reason) = reason
                .filter(|reason| !api.problems.iter().any(|problem| problem.reason == *reason))
            {
                explain(
                    page,
                    &trunk,
                    reason,
                    api.message.as_deref().unwrap_or(reason),
                    &target,
                );
            }
            details(page, &format!("{trunk}  "), api, &target);
        }
    }
}

fn notes(page: &mut Page, indent: &str, binding: &BindingReport) {
    let warnings = binding.warnings.iter().copied();
    for warning in warnings.chain(binding.bound.skipped()) {
        page.item(indent, Tone::Warn, warning);
    }
    for service in &binding.services {
        let tone = if service.reachable {
            Tone::Good
        } else {
            tone(&service.reason)
        };
        page.item(indent, tone, &service.describe());
    }
}

fn node(page: &mut Page, branch: &str, readiness: &Readiness, title: &str, note: &str) {
    let (tone, state) = if readiness.ready {
        (Tone::Good, "Ready")
    } else {
        (tone(&readiness.reason), &*readiness.reason)
    };
    page.line(&[
        (Tone::Plain, branch),
        (tone, tone.mark()),
        (Tone::Strong, title),
        (tone, &format!("  {state}  ")),
        (Tone::Dim, note),
    ]);
}

fn tone(reason: &str) -> Tone {
    let passing = [
        Reason::Pending,
        Reason::Suspended,
        Reason::SchemaHeld,
        Reason::DrainingBindings,
        Reason::DrainingObjects,
    ];
    if passing.iter().any(|known| known.as_str() == reason) {
        Tone::Warn
    } else {
        Tone::Bad
    }
}

fn counts(api: &BoundApi) -> String {
    let others = [
        (api.conflict_count, "in conflict"),
        (api.failed_count, "failed"),
        (api.stranded_count, "stranded"),
        (api.deleted_count, "deleted and kept"),
    ];
    // While an API is not synced its objects are not counted, and "0 synced" would read as a loss.
    let is_counted = api.synced_count > 0
        || api
            .reason
            .as_deref()
            .is_none_or(|reason| reason == Reason::AsExpected.as_str());
    let counts = is_counted
        .then_some((api.synced_count, "synced"))
        .into_iter()
        .chain(others.into_iter().filter(|(n, _)| *n > 0));
    counts
        .map(|(n, state)| format!("{n} {state}"))
        .collect::<Vec<_>>()
        .join(", ")
}

fn details(page: &mut Page, indent: &str, api: &BoundApi, target: &str) {
    for problem in &api.problems {
        let object = text::qualified(problem.namespace.as_deref(), &problem.name);
        page.item(
            indent,
            Tone::Bad,
            &format!("{object} ({}): {}", problem.reason, problem.message),
        );
    }
    let failing = usize::try_from(api.conflict_count + api.failed_count).unwrap_or(0);
    if failing > api.problems.len() && !api.problems.is_empty() {
        let more = failing - api.problems.len();
        page.item(
            indent,
            Tone::Dim,
            &format!(
                "and {more} more: `kubectl describe {} -A` shows each",
                api.name
            ),
        );
    }
    if api.stranded_count > 0 && api.recovery.is_none() {
        let names = text::some_of(&api.stranded, 5, api.stranded_count);
        page.item(indent, Tone::Warn, &format!("Only at the provider: {names}. Restore with `kbind recover {target}`, or delete with `kbind prune {target}`."));
    }
    for deleted in api.deleted.iter().take(5) {
        let (name, until) = (&deleted.name, text::kept(deleted));
        page.item(indent, Tone::Dim, &format!("{name} was deleted, and is kept {until}. Undo that with `kbind recover {target} --object {name}`."));
    }
    if let Some(held) = api
        .held_schema
        .as_ref()
        .filter(|_| api.reason.as_deref() != Some(Reason::SchemaHeld.as_str()))
    {
        let changes = text::count(held.changes.len(), "breaking change");
        page.item(
            indent,
            Tone::Warn,
            &format!(
                "A new schema with {changes} is held. Review it with `kbind upgrade {target}`."
            ),
        );
    }
}
