//! The manual and the charts say what is true.

mod api_reference;
mod argo_cd;
mod charts;
mod commands;
mod manifests;

use std::{fs, path::PathBuf};

use kbind_api::conditions::Reason;
use kbind_e2e::{Cluster, Environment, Result, fixtures, json, repository};

struct Page {
    path: PathBuf,
    text: String,
}

impl Page {
    fn read(path: &str) -> Result<Self> {
        let path = repository().join(path);
        Ok(Self {
            text: fs::read_to_string(&path)?,
            path,
        })
    }

    /// The README and everything under docs/.
    fn all() -> Result<Vec<Self>> {
        let mut pages = vec![Self::read("README.md")?];
        let mut folders = vec![repository().join("docs")];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "md") {
                    pages.push(Self::read(&path.to_string_lossy())?);
                }
            }
        }
        pages.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(pages)
    }

    fn yaml_blocks(&self) -> impl Iterator<Item = &str> {
        self.text
            .split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix("yaml\n"))
    }

    /// The targets of its Markdown links and images.
    fn links(&self) -> impl Iterator<Item = &str> {
        let prose = self.text.split("```").step_by(2);
        prose
            .flat_map(|text| text.split("](").skip(1))
            .filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    /// Whether a heading has this anchor, as GitHub derives it.
    fn has_anchor(&self, anchor: &str) -> bool {
        self.text
            .lines()
            .filter(|line| line.starts_with('#'))
            .any(|line| {
                let title = line
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-");
                title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "") == anchor
            })
    }
}

/// One cluster with both sides' CRDs, the demo's APIs and a running issuer.
async fn cluster() -> Result<Cluster> {
    let environment = Environment::default()
        .provider_chart(json!({"templates": {"enabled": true}}))
        .konnector_chart(json!({"secretgen": {"enabled": true}, "packages": {"enabled": true}, "contracts": {"enabled": true}}));
    let shared = environment.shared_with(
        "docs",
        [Cluster::issuer, Cluster::packages],
        async |cluster| {
            cluster.serves_packages().await?;
            let catalog = include_str!("../../demo/src/catalog.yaml");
            cluster.apply_yaml(catalog).await.map(drop)
        },
    );
    Ok(shared.await?.0)
}

/// Installs a CRD of the corpus. False, after naming the test as skipped, if there is no corpus.
async fn install_from_corpus(cluster: &Cluster, api: &str) -> Result<bool> {
    let Some(dir) = fixtures()? else {
        return Ok(false);
    };
    cluster
        .apply_yaml(&fs::read_to_string(
            dir.join("corpus").join(api).join("crd.yaml"),
        )?)
        .await?;
    Ok(true)
}

#[test]
fn the_readmes_first_screen_gives_the_two_commands() -> Result<()> {
    let readme = Page::read("README.md")?;
    for command in ["hack/demo", "hack/test"] {
        assert!(
            readme
                .text
                .lines()
                .take(25)
                .any(|line| line.starts_with(command)),
            "{command}"
        );
    }
    Ok(())
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() -> Result<()> {
    let (pages, readme) = (Page::all()?, Page::read("README.md")?);
    let mut faults = Vec::new();
    for page in &pages {
        for link in page.links().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.path.clone()
            } else {
                page.path.with_file_name(file)
            };
            if !target.exists()
                || !(anchor.is_empty() || Page::read(&target.to_string_lossy())?.has_anchor(anchor))
            {
                faults.push(format!("{} links to {link}", page.path.display()));
            }
        }
        if page.path != readme.path
            && !readme
                .links()
                .any(|link| repository().join(link) == page.path)
        {
            faults.push(format!("the README does not list {}", page.path.display()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

#[test]
fn troubleshooting_has_a_row_for_every_reason() -> Result<()> {
    let page = Page::read("docs/guides/troubleshooting.md")?;
    let has_row = |reason: &&Reason| page.text.contains(&format!("\n| `{reason}` |"));
    let missing: Vec<_> = Reason::ALL
        .iter()
        .filter(|reason| !has_row(reason))
        .collect();
    assert!(missing.is_empty(), "{missing:?}");
    Ok(())
}
