//! `contract diff`: the changes of two contracts, and of the dependencies that differ between them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use clap::Args;
use kbind_contract::diff::sbom::{self, PackageChange};
use kbind_contract::diff::{self, Change, Class, Kind, pairs};
use kbind_contract::{Bundle, Contract, Dependency, remote};
use serde::Serialize;
use serde_json::Value;

use super::Common;
use super::source::{Loaded, MAX_DEPTH, MAX_FOLLOWED, Sources};
use crate::failure::{Failure, Result};
use crate::screen::{self, text};

#[derive(Args)]
pub struct Diff {
    /// The earlier contract: a folder, a pacto.yaml or an oci:// reference
    old: String,
    /// The later one
    new: String,
    /// Compare only these two, and fetch none of their dependencies
    #[arg(long)]
    no_dependencies: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    old_path: String,
    new_path: String,
    classification: Class,
    changes: Vec<Change>,
    dependency_diffs: Vec<DependencyDiff>,
    graph_diff: Listed<GraphChange>,
    sbom_diff: Listed<PackageChange>,
}

#[derive(Serialize)]
struct Listed<T> {
    changes: Vec<T>,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self {
            changes: Vec::new(),
        }
    }
}

#[derive(Serialize)]
struct DependencyDiff {
    name: String,
    classification: Class,
    changes: Vec<Change>,
}

/// A dependency that came, went or leads to another version. One of a dependency is `outer/inner`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GraphChange {
    name: String,
    r#type: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    old_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new_version: Option<String>,
    /// Why its two versions could not be compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

struct Side {
    bundle: Bundle,
    name: String,
    contract: Contract,
    document: Value,
}

impl Side {
    fn of(Loaded { bundle, name, .. }: Loaded) -> Result<Self> {
        let (contract, document) = kbind_contract::parse(bundle.contract()).map_err(|issues| {
            Failure::new(format!("{name}: {}", issues[0]))
                .next("`kbind contract validate` lists all that is wrong with it.")
        })?;
        Ok(Self {
            bundle,
            name,
            contract,
            document,
        })
    }

    async fn dependency(&self, sources: &Sources, dependency: &Dependency) -> Result<Self> {
        Self::of(
            sources
                .follow(
                    &self.bundle,
                    &dependency.r#ref,
                    Some(&dependency.compatibility),
                )
                .await?,
        )
    }

    fn dependencies(&self) -> BTreeMap<String, &Dependency> {
        self.contract
            .dependencies
            .iter()
            .map(|it| (it.name.clone(), it))
            .collect()
    }

    fn unreadable(&self, other: &Self) -> Vec<String> {
        diff::unreadable(
            (&self.bundle, &self.document),
            (&other.bundle, &other.document),
        )
    }

    fn changes_to(&self, new: &Self) -> Vec<Change> {
        diff::compare((&self.bundle, &self.document), (&new.bundle, &new.document))
    }
}

fn worst(changes: &[Change]) -> Class {
    changes
        .iter()
        .map(|it| it.classification)
        .max()
        .unwrap_or_default()
}

impl Diff {
    pub async fn run(&self, sources: &Sources) -> Result<()> {
        let (old, new) = (
            Side::of(sources.load(&self.old).await?)?,
            Side::of(sources.load(&self.new).await?)?,
        );
        if let Some(cause) = new.unreadable(&old).first() {
            return Err(Failure::new(format!("{}: {cause}", new.name))
                .next("Mend that file, which could hide a breaking change."));
        }
        for cause in old.unreadable(&new) {
            screen::warn(&format!("A file of {} was not compared: {cause}", old.name));
        }
        let mut report = Report {
            old_path: old.name.clone(),
            new_path: new.name.clone(),
            changes: old.changes_to(&new),
            sbom_diff: Listed {
                changes: sbom::compare(&old.bundle, &new.bundle),
            },
            ..Report::default()
        };
        if !self.no_dependencies {
            report.follow(sources, old, new).await;
        }
        let inner = report.dependency_diffs.iter().map(|it| it.classification);
        report.classification = inner.fold(worst(&report.changes), Class::max);
        match self.common.output.format {
            Some(format) => screen::data(format, &report)?,
            None => screen::print(
                &report
                    .lines()
                    .iter()
                    .map(|line| text::clean(line) + "\n")
                    .collect::<String>(),
            )?,
        }
        for change in report
            .graph_diff
            .changes
            .iter()
            .filter(|it| it.error.is_some())
        {
            screen::warn(&format!(
                "The dependency {} was not compared, and may have breaking changes",
                change.name
            ));
        }
        if report.classification == Class::Breaking {
            return Err(Failure::new("there are breaking changes"));
        }
        Ok(())
    }
}

impl Report {
    async fn follow(&mut self, sources: &Sources, old: Side, new: Side) {
        let (mut waiting, mut seen) = (
            VecDeque::from([(String::new(), 1, old, new)]),
            BTreeSet::new(),
        );
        while let Some((prefix, depth, old, new)) = waiting.pop_front() {
            let (were, are) = (old.dependencies(), new.dependencies());
            for (name, was, is) in pairs(&were, &are) {
                let [old_version, new_version] =
                    [was, is].map(|it| it.map(|it| it.compatibility.clone()));
                let kind = Kind::of(was.map(drop), is.map(drop)).unwrap_or(Kind::Modified);
                let mut change = GraphChange {
                    name: format!("{prefix}{name}"),
                    r#type: kind,
                    old_version,
                    new_version,
                    error: None,
                };
                let (Some(was), Some(is)) = (was, is) else {
                    self.graph_diff.changes.push(change);
                    continue;
                };
                // The same range of the same repository leads to the same bundle on both sides.
                if remote::is_remote(&was.r#ref)
                    && (&was.r#ref, &was.compatibility) == (&is.r#ref, &is.compatibility)
                {
                    continue;
                }
                let sides = async {
                    if depth > MAX_DEPTH || seen.len() >= MAX_FOLLOWED {
                        return Err(Failure::new(format!(
                            "it is deeper than {MAX_DEPTH} levels, or past the first {MAX_FOLLOWED}"
                        )));
                    }
                    Ok([
                        old.dependency(sources, was).await?,
                        new.dependency(sources, is).await?,
                    ])
                };
                let [was, is] = match Box::pin(sides).await {
                    Ok(sides) => sides,
                    Err(failure) => {
                        self.graph_diff.changes.push(GraphChange {
                            error: Some(failure.cause),
                            ..change
                        });
                        continue;
                    }
                };
                let place = |side: &Side| {
                    side.bundle
                        .folder()
                        .map_or(side.name.clone(), |it| it.display().to_string())
                };
                if !seen.insert((place(&was), place(&is))) {
                    continue;
                }
                let (changes, name) = (was.changes_to(&is), change.name.clone());
                [change.old_version, change.new_version] =
                    [&was, &is].map(|it| Some(it.contract.service.version.clone()));
                self.graph_diff
                    .changes
                    .extend((change.old_version != change.new_version).then_some(change));
                waiting.push_back((format!("{name}/"), depth + 1, was, is));
                if !changes.is_empty() {
                    self.dependency_diffs.push(DependencyDiff {
                        name,
                        classification: worst(&changes),
                        changes,
                    });
                }
            }
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("Classification: {}", self.classification)];
        let mut section = |title: String, rows: Vec<String>| {
            if !rows.is_empty() {
                lines.push(title);
                lines.extend(rows.into_iter().map(|row| format!("  {row}")));
            }
        };
        let rows = |changes: &[Change]| changes.iter().map(ToString::to_string).collect();
        let values = |both: [&Option<String>; 2]| {
            both.into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(" -> ")
        };
        section(
            format!("Changes ({}):", self.changes.len()),
            rows(&self.changes),
        );
        for DependencyDiff {
            name,
            classification,
            changes,
        } in &self.dependency_diffs
        {
            section(
                format!("Dependency {name} [{classification}] ({}):", changes.len()),
                rows(changes),
            );
        }
        let graph = self.graph_diff.changes.iter().map(|it| {
            let error = it
                .error
                .as_ref()
                .map(|why| format!(", not compared: {why}"))
                .unwrap_or_default();
            format!(
                "{} ({}): {}{error}",
                it.name,
                it.r#type,
                values([&it.old_version, &it.new_version])
            )
        });
        section("Dependency graph changes:".into(), graph.collect());
        let packages = self.sbom_diff.changes.iter().map(|it| {
            format!(
                "{} ({}): {} {}",
                it.package,
                it.r#type,
                it.field,
                values([&it.old_value, &it.new_value])
            )
        });
        section(
            format!("SBOM changes ({}):", self.sbom_diff.changes.len()),
            packages.collect(),
        );
        if lines.len() == 1 {
            lines.push("No changes detected.".into());
        }
        lines
    }
}
