//! `template plan`: what applying a file would do to each live instance.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use kbind_api::catalog::Export;
use kbind_api::iam::Grant;
use kbind_api::templates::{Rollout, Template, TemplateSpec};
use kbind_graph::rollout::{Effects, Lag, Loss, Revisions, effects};
use kbind_graph::{Blueprint, FieldError, Settings, Source, manifest, publish};
use kube::{CustomResourceExt, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::file;
use super::fleet::{Fleet, Member, Place};
use crate::cluster::{self, Cluster};
use crate::failure::{Failure, Result, tolerate};
use crate::options::{Global, Output};
use crate::screen::{self, Page, Tone, text};

#[derive(Args)]
pub struct Plan {
    /// A YAML or JSON file with one or more Templates, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    template: String,
    /// The number that the file has or would get.
    revision: u32,
    /// What changes in the terms of its Export, by field.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    terms: BTreeMap<&'static str, String>,
    /// The Grants that take those terms at once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    followers: Vec<String>,
    instances: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    place: Place,
    /// The revision that it runs now.
    revision: Option<u32>,
    outcome: Outcome,
    /// What the move does, or would do if it were made.
    create: Vec<String>,
    change: Vec<String>,
    delete: Vec<String>,
    /// Why it is held.
    losses: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Outcome {
    Unchanged,
    Moves,
    AwaitsRollout,
    Held,
}

impl Plan {
    pub async fn run(self, global: &Global) -> Result<()> {
        let templates = file::templates(&self.file)?;
        let cluster = Cluster::connect(global).await?;
        if cluster.crd(Template::crd_name()).await?.is_none() {
            return Err(Failure::new(format!(
                "the context {} serves no Templates",
                cluster.context
            ))
            .next("Choose the provider with --context, or set templates.enabled in its chart."));
        }
        let mut reports = Vec::new();
        for template in &templates {
            reports.push(plan(&cluster, template).await?);
        }
        if let Some(format) = self.output.format {
            return screen::data(format, &json!({"templates": reports}));
        }
        let mut page = Page::data();
        for report in &reports {
            draw(&mut page, report);
        }
        page.print()
    }
}

async fn plan(cluster: &Cluster, template: &Value) -> Result<Report> {
    let name = template["metadata"]["name"].as_str().unwrap_or_default();
    let mistake = |error: FieldError| file::mistake(name, &error);
    let (spec, blueprint) = file::compile(template, &Settings::new([])).map_err(mistake)?;
    let mut report = Report {
        template: name.to_owned(),
        revision: 1,
        terms: BTreeMap::new(),
        followers: Vec::new(),
        instances: Vec::new(),
    };
    let Some(fleet) = Fleet::read(cluster, name).await? else {
        check_manifests(cluster, &blueprint).await?;
        let group = &blueprint.api.group;
        if group != kbind_api::templates::GROUP {
            screen::warn(&format!(
                "The Template {name} is refused unless the chart's templates.apiGroups lists {group}, which cannot be seen from here"
            ));
        }
        return Ok(report);
    };
    let (_, blueprint) = file::compile(template, &fleet.settings).map_err(mistake)?;
    let (typed, definition) = (file::typed(template, &spec), spec.definition());
    let accepted = fleet.accepted()?;
    if !fleet.stored.iter().any(|it| it.definition == definition) {
        if let Some((_, old)) = &accepted {
            publish::check_edit(old, &blueprint, &typed).map_err(mistake)?;
        }
        check_manifests(cluster, &blueprint).await?;
    }
    publish::next_crd(&blueprint, &typed, fleet.crd.as_ref(), &[]).map_err(mistake)?;
    let new = export(&blueprint, &spec)?;
    // The edit may be what mends the provider's Template.
    if let Some(Ok(old)) = accepted.map(|(_, old)| export(&old, &fleet.template.spec)) {
        report.terms.extend(old.terms().changes(&new.terms()));
    }
    if !report.terms.is_empty() {
        report.followers = followers(cluster, &new).await?;
    }
    let revisions = fleet.revisions(&spec, blueprint);
    report.revision = revisions.latest().number();
    let lines = fleet
        .members
        .iter()
        .map(|it| line(&revisions, spec.rollout, it));
    report.instances.extend(lines);
    Ok(report)
}

fn export(blueprint: &Blueprint, spec: &TemplateSpec) -> Result<Export> {
    let export = publish::export(blueprint, spec);
    let export = export.map_err(|error| file::mistake(&blueprint.name, &error))?;
    cluster::decode(export)
}

/// There are none where the provider has no Grants, or the user may not list them.
async fn followers(cluster: &Cluster, export: &Export) -> Result<Vec<String>> {
    let grants = tolerate(&[403, 404], cluster.list_as::<Grant>(None, "").await)?;
    let grants = grants.into_iter().flatten();
    let following = grants.filter(|it| {
        it.spec.export_name == export.name_any()
            && it.metadata.deletion_timestamp.is_none()
            && it.follows(export)
    });
    Ok(following.map(|it| it.name_any()).collect())
}

async fn check_manifests(cluster: &Cluster, blueprint: &Blueprint) -> Result<()> {
    for resource in blueprint
        .resources()
        .iter()
        .filter(|it| it.source == Source::Template)
    {
        let (kind, path) = (&resource.kind, format!("{}.template", resource.path));
        let schemas = cluster.schemas(&kind.api_version).await?;
        let checked = match schemas.of_kind(&kind.kind) {
            Some(schema) => manifest::check(
                &schema,
                &|name| schemas.resolve(name),
                &resource.written,
                &path,
            ),
            None if resource.is_optional
                || cluster
                    .resource_of(&kind.api_version, &kind.kind)
                    .await?
                    .is_some() =>
            {
                Ok(())
            }
            None => {
                screen::warn(&format!(
                    "{path}: the provider does not serve {} in {} yet",
                    kind.kind, kind.api_version
                ));
                Ok(())
            }
        };
        checked.map_err(|error| file::mistake(&blueprint.name, &error))?;
    }
    Ok(())
}

fn line(revisions: &Revisions, rollout: Rollout, member: &Member) -> Line {
    let (subject, latest) = (member.subject(), revisions.latest());
    let current = revisions.current(&subject);
    let (outcome, losses) = match revisions.decide(&subject, rollout).lag {
        None if current == Some(latest) => (Outcome::Unchanged, Vec::new()),
        None => (Outcome::Moves, Vec::new()),
        Some(Lag::Held(losses)) => (Outcome::Held, losses),
        Some(_) => (Outcome::AwaitsRollout, Vec::new()),
    };
    let Effects {
        created,
        changed,
        deleted,
    } = match outcome {
        Outcome::Unchanged => Effects::default(),
        _ => effects(current, latest, &subject),
    };
    Line {
        place: member.place.clone(),
        revision: current.map(kbind_graph::rollout::Revision::number),
        outcome,
        create: created,
        change: changed,
        delete: deleted,
        losses: losses.iter().map(Loss::to_string).collect(),
    }
}

fn draw(page: &mut Page, report: &Report) {
    page.heading(&format!(
        "Template {}, as revision {}",
        report.template, report.revision
    ));
    if !report.terms.is_empty() {
        let title = match report.followers.len() {
            0 => "Its Export gets new terms, which `kbind admin reissue` gives to its Grants"
                .to_owned(),
            count => format!(
                "Its Export gets new terms, which {} will follow at once",
                text::count(count, "Grant")
            ),
        };
        page.item("  ", Tone::Warn, &title)
            .fields("      ", &Vec::from_iter(report.terms.clone()));
    }
    for line in &report.instances {
        let (tone, verdict) = match line.outcome {
            Outcome::Unchanged => continue,
            Outcome::Moves => (Tone::Good, "moves"),
            Outcome::AwaitsRollout => (Tone::Dim, "waits for `kbind admin rollout`"),
            Outcome::Held => (Tone::Warn, "is held, and stays as it is"),
        };
        page.item(
            "  ",
            tone,
            &format!("{}/{} {verdict}", line.place.namespace, line.place.name),
        );
        if line.outcome == Outcome::Held {
            page.text(
                "      ",
                &format!("The move would {}.", line.losses.join(", and ")),
            );
        } else {
            let effects = [
                ("create", &line.create),
                ("change", &line.change),
                ("delete", &line.delete),
            ];
            page.fields("      ", &effects.map(|(verb, all)| (verb, all.join(", "))));
        }
    }
    let count = |outcome| {
        report
            .instances
            .iter()
            .filter(|it| it.outcome == outcome)
            .count()
    };
    page.text(
        "  ",
        &format!(
            "{}: {} to move, {} to wait for a rollout, {} held, {} unchanged",
            text::count(report.instances.len(), "instance"),
            count(Outcome::Moves),
            count(Outcome::AwaitsRollout),
            count(Outcome::Held),
            count(Outcome::Unchanged),
        ),
    );
}
