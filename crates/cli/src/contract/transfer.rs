//! `contract push` and `contract pull`.

use std::path::{Path, PathBuf};

use clap::Args;
use kbind_contract::{Contract, remote, versions};
use kbind_oci::{Cause, Files};
use serde_json::json;

use super::source::{self, Loaded, Sources};
use super::{Common, validate};
use crate::failure::{Failure, Result};
use crate::screen::{self, Page, Tone, text};

#[derive(Args)]
pub struct Push {
    /// The folder with the pacto.yaml
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where it goes, such as oci://registry.example.com/contracts/orders
    #[arg(required = true)]
    reference: String,
    /// Overwrite a tag that holds something else
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub(super) common: Common,
}

#[derive(Args)]
pub struct Pull {
    /// The bundle; without a tag or a digest, its highest version
    reference: String,
    /// A folder that is new or empty; by default one with the service's name
    folder: Option<PathBuf>,
    #[command(flatten)]
    pub(super) common: Common,
}

/// A mistyped folder would otherwise be taken for a repository at Docker Hub.
fn require_remote(text: &str) -> Result<()> {
    if remote::is_remote(text) {
        return Ok(());
    }
    Err(Failure::new(format!(
        "{} does not begin with oci://",
        kbind_oci::shown(text)
            .rsplit('@')
            .next()
            .unwrap_or_default()
    ))
    .next("Name the bundle as in oci://registry.example.com/contracts/orders."))
}

impl Push {
    pub async fn run(&self, sources: &Sources) -> Result<()> {
        require_remote(&self.reference)?;
        let mut reference = source::reference(&self.reference)?;
        if reference.digest.is_some() {
            return Err(
                Failure::new("a bundle cannot be pushed to a digest").next("Give a tag, or none.")
            );
        }
        let Loaded { bundle, name, .. } = source::local(&self.folder)?;
        let bundle = bundle.packed().map_err(|why| {
            Failure::new(format!("cannot pack {name}: {why}"))
                .next("Keep the contract in a folder of its own.")
        })?;
        let verdict = validate::judge(sources, &bundle).await;
        let (Some(contract), true) = (&verdict.contract, verdict.validation.valid) else {
            return validate::report(&name, &verdict.validation, self.common.output.format);
        };
        verdict
            .validation
            .warnings
            .iter()
            .for_each(|it| screen::warn(&it.to_string()));
        if let Some(local) = local_references(contract).next() {
            return Err(Failure::new(format!(
                "the ref {local:?} names a folder, which nobody who pulls the bundle has"
            ))
            .next("Push that contract first, and name it by its oci:// reference."));
        }
        let tag = reference
            .tag
            .get_or_insert_with(|| versions::tag(&contract.service.version))
            .clone();
        let version = &contract.service.version;
        if versions::of_tag(&tag) > versions::parse(version) {
            return Err(Failure::new(format!(
                "the tag {tag} is above the contract's version {version}, and would hide later ones"
            ))
            .next("Leave the tag out, or change service.version."));
        }
        let (image, mut registry) = (
            remote::image(&bundle, contract).map_err(Failure::new)?,
            sources.registry(&reference).await?.for_push(),
        );
        let failed = |failure| remote::issue(&failure, &reference.name());
        let present = match registry.resolve(&tag).await {
            Err(failure) if failure.cause == Cause::Missing || self.force => None,
            found => Some(found.map_err(failed)?),
        };
        let outcome = match present {
            Some(digest) if digest == image.digest() => "is up to date",
            Some(_) if !self.force => {
                return Err(
                    Failure::new(format!("{reference} exists, with other content"))
                        .next("Raise service.version, or overwrite the tag with --force."),
                );
            }
            _ => registry
                .push(&tag, &image)
                .await
                .map(|()| "is pushed")
                .map_err(failed)?,
        };
        let files = bundle.files().map_err(Failure::new)?;
        let loaded = Loaded {
            bundle,
            name: format!("oci://{reference}"),
            digest: Some(image.digest()),
        };
        report(
            &self.common,
            &loaded,
            contract,
            &files,
            (outcome, &self.folder),
        )
    }
}

fn local_references(contract: &Contract) -> impl Iterator<Item = &String> {
    let schemas = contract
        .configurations
        .iter()
        .chain(&contract.policies)
        .filter_map(|it| it.r#ref.as_ref());
    schemas
        .chain(contract.dependencies.iter().map(|it| &it.r#ref))
        .filter(|it| !remote::is_remote(it))
}

impl Pull {
    pub async fn run(&self, sources: &Sources) -> Result<()> {
        require_remote(&self.reference)?;
        let loaded = sources.pull(&self.reference, None).await?;
        let (contract, _) = kbind_contract::parse(loaded.bundle.contract())
            .map_err(|mut issues| issues.swap_remove(0))?;
        let (folder, files) = (
            self.folder
                .clone()
                .unwrap_or_else(|| (&contract.service.name).into()),
            loaded.bundle.files().map_err(Failure::new)?,
        );
        files.write_to(&folder).map_err(|error| {
            Failure::new(format!("cannot write to {}: {error}", folder.display()))
                .next("Name a folder that is new or empty.")
        })?;
        report(
            &self.common,
            &loaded,
            &contract,
            &files,
            (&format!("is in {}", folder.display()), &folder),
        )
    }
}

fn report(
    common: &Common,
    loaded: &Loaded,
    contract: &Contract,
    files: &Files,
    (outcome, folder): (&str, &Path),
) -> Result<()> {
    let (service, paths) = (
        &contract.service,
        files
            .under("")
            .map(|(path, _)| path.to_owned())
            .collect::<Vec<_>>(),
    );
    if let Some(format) = common.output.format {
        let data = json!({"ref": loaded.name, "digest": loaded.digest, "name": service.name, "version": service.version, "folder": folder.display().to_string(), "files": paths});
        return screen::data(format, &data);
    }
    let fields = [
        ("Digest", loaded.digest.clone().unwrap_or_default()),
        ("Files", text::some_of(&paths, 20, paths.len())),
    ];
    Page::data()
        .item("", Tone::Good, &format!("{} {outcome}", loaded.name))
        .fields("  ", &fields)
        .print()
}
