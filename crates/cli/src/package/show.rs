//! `package list` and `package status`.

use std::collections::BTreeMap;

use clap::Args;
use kbind_api::packages::{App, PackageInstall};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::failure::{Failure, Result};
use crate::options::{self, Output};
use crate::screen::{self, Page, text};

#[derive(Args)]
pub struct List {
    /// A package, such as cert-manager.example.com
    package: Option<String>,
    /// The namespace; by default the context's
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl List {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let namespace = self.namespace.as_deref().unwrap_or(cluster.namespace());
        let all = match &self.package {
            Some(name) => super::versions_of(cluster, namespace, name).await?,
            None => super::packages(cluster, namespace).await?,
        };
        if let Some(format) = self.output.format {
            return screen::data(format, &all);
        }
        if let (Some(_), Some(newest)) = (&self.package, all.first()) {
            let (mut page, mut rows) = (Page::data(), Vec::new());
            let versions = all.iter().map(|it| {
                [
                    it.version.clone(),
                    it.released_at.clone().unwrap_or_default(),
                    text::summary(&it.release_notes, 80),
                ]
            });
            page.prose_table("", ["VERSION", "RELEASED", "NOTES"], versions);
            value_rows(&newest.values_schema.open_api_v3, "", &mut rows);
            if !rows.is_empty() {
                page.gap()
                    .heading(&format!("The values of {}", newest.version));
                page.prose_table("", ["VALUE", "TYPE", "DEFAULT", "DESCRIPTION"], rows);
            }
            return page.print();
        }
        let (about, mut versions) = (
            super::listed(cluster, "PackageMetadata", namespace).await?,
            BTreeMap::<_, Vec<_>>::new(),
        );
        for package in all {
            versions
                .entry(package.ref_name)
                .or_default()
                .push(package.version);
        }
        let rows = versions.into_iter().map(|(name, versions)| {
            let about = about
                .iter()
                .find(|it| it["metadata"]["name"] == name)
                .and_then(|it| it["spec"]["shortDescription"].as_str());
            [
                name,
                text::some_of(&versions, 3, versions.len()),
                text::summary(about.unwrap_or_default(), 80),
            ]
        });
        let none =
            format!("The namespace {namespace} sees no packages. A PackageRepository brings some");
        screen::table(
            ["PACKAGE", "VERSIONS", "DESCRIPTION"],
            rows.collect(),
            &none,
        )
    }
}

fn value_rows(schema: &Value, path: &str, rows: &mut Vec<[String; 4]>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let word = |key: &str| field[key].as_str().unwrap_or_default();
        if field["properties"].is_object() {
            value_rows(field, &format!("{path}{name}."), rows);
        } else {
            let default = field
                .get("default")
                .map(|it| kbind_text::shorten(&it.to_string(), 40).into_owned());
            rows.push([
                format!("{path}{name}"),
                word("type").into(),
                default.unwrap_or_default(),
                text::summary(word("description"), 80),
            ]);
        }
    }
}

#[derive(Args)]
pub struct Status {
    /// A PackageInstall
    #[arg(value_parser = options::name)]
    name: Option<String>,
    /// The namespace; by default the context's
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// List those of every namespace
    #[arg(short = 'A', long, conflicts_with_all = ["name", "namespace"])]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let namespace = self.namespace.as_deref().unwrap_or(cluster.namespace());
        let installs = cluster
            .list_as::<PackageInstall>(Some(namespace).filter(|_| !self.all_namespaces), "")
            .await?;
        let Some(name) = &self.name else {
            if let Some(format) = self.output.format {
                return screen::data(format, &installs);
            }
            let none = if self.all_namespaces {
                "Nothing is installed".into()
            } else {
                format!("Nothing is installed in {namespace}")
            };
            return screen::table(
                ["NAMESPACE", "NAME", "PACKAGE", "VERSION", "STATE"],
                installs.iter().map(row).collect(),
                &none,
            );
        };
        let Some(install) = installs.iter().find(|install| install.name_any() == *name) else {
            return Err(Failure::new(format!(
                "the namespace {namespace} has no PackageInstall {name}"
            ))
            .suggest(
                name,
                installs.iter().filter_map(|it| it.metadata.name.as_deref()),
            )
            .next("`kbind package status -A` lists all of them."));
        };
        let app = cluster.get_as::<App>(Some(namespace), name).await?;
        if let Some(format) = self.output.format {
            return screen::data(format, &json!({"install": install, "app": app}));
        }
        let ([.., package, version, state], mut page) = (row(install), Page::data());
        let wanted = install
            .spec
            .package_ref
            .as_ref()
            .and_then(|it| it.version_selection.clone())
            .unwrap_or_default();
        page.fields(
            "",
            &[
                ("Package", package),
                ("Version", version),
                ("Constraints", wanted.constraints),
                ("State", state),
            ],
        );
        let status = app.and_then(|app| app.status).unwrap_or_default();
        for (heading, lines) in [
            (
                "Failure",
                install
                    .status
                    .clone()
                    .unwrap_or_default()
                    .summary
                    .useful_error_message,
            ),
            ("Sources", status.fetch.unwrap_or_default().stdout),
            (
                "Last changes",
                status.deploy.unwrap_or_default().stage.stdout,
            ),
        ] {
            if !lines.is_empty() {
                page.gap().heading(heading).code("  ", &lines);
            }
        }
        page.print()
    }
}

fn row(install: &PackageInstall) -> [String; 5] {
    let status = install.status.clone().unwrap_or_default();
    let is_current = status.summary.observed_generation == install.metadata.generation
        || install.spec.paused
        || install.spec.canceled;
    let state = if is_current {
        status.summary.friendly_description
    } else {
        "Not seen by kbind-packages yet".into()
    };
    let package = install
        .spec
        .package_ref
        .clone()
        .unwrap_or_default()
        .ref_name;
    [
        install.namespace().unwrap_or_default(),
        install.name_any(),
        package,
        status.version,
        state,
    ]
}
