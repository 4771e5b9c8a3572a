//! Getting the bundle that an argument, or a `ref` of another contract, names.

use std::path::Path;

use kbind_contract::versions::{self, Range};
use kbind_contract::{Bundle, Issue, remote};
use kbind_oci::{Reference, Registry, Store, Web};

use super::{Common, logins};
use crate::failure::{Failure, Result};

/// How far references are followed from contract to contract.
pub const MAX_DEPTH: usize = 8;
/// How many are followed in all.
pub const MAX_FOLLOWED: usize = 256;

pub struct Sources {
    web: Web,
    store: Store,
    plain_http: Vec<String>,
}

pub struct Loaded {
    pub bundle: Bundle,
    /// Its path, or its reference with the tag that was chosen.
    pub name: String,
    /// Only one from a registry has it.
    pub digest: Option<String>,
}

impl Sources {
    pub fn new(common: &Common) -> Result<Self> {
        let store = Store::new()
            .map_err(|error| Failure::new(format!("cannot make a temporary folder: {error}")))?;
        Ok(Self {
            web: Web::new()?,
            store,
            plain_http: common.plain_http_registry.clone(),
        })
    }

    pub async fn registry(&self, reference: &Reference) -> Result<Registry<'_>, Issue> {
        let login = logins::of(reference)
            .await
            .map_err(|why| Issue::new(remote::DENIED, reference.name(), why))?;
        Ok(Registry::new(
            &self.web,
            &self.store,
            reference,
            login,
            &self.plain_http,
        ))
    }

    /// A folder, a file, or a reference that begins with `oci://`.
    pub async fn load(&self, argument: &str) -> Result<Loaded, Issue> {
        if remote::is_remote(argument) {
            return self.pull(argument, None).await;
        }
        local(Path::new(argument))
    }

    /// What a `ref` of `parent` names. Without a tag, that is the highest version within `range`.
    pub async fn follow(
        &self,
        parent: &Bundle,
        text: &str,
        range: Option<&str>,
    ) -> Result<Loaded, Issue> {
        match parent.folder() {
            _ if remote::is_remote(text) => {
                self.pull(text, range.and_then(|it| Range::parse(it).ok()))
                    .await
            }
            Some(folder) => local(&folder.join(text.strip_prefix("file://").unwrap_or(text))),
            None => Err(Issue::new(
                "LOCAL_REF",
                text,
                "a bundle from a registry cannot name a folder",
            )),
        }
    }

    pub async fn pull(&self, text: &str, range: Option<Range>) -> Result<Loaded, Issue> {
        let mut reference = reference(text)?;
        let (mut registry, path) = (self.registry(&reference).await?, reference.name());
        let failed = |failure| remote::issue(&failure, &path);
        if reference.tag.is_none() && reference.digest.is_none() {
            let fits = |tag: &String| {
                range
                    .as_ref()
                    .is_none_or(|range| versions::of_tag(tag).is_some_and(|it| range.allows(&it)))
            };
            let tag = remote::version_tags(&mut registry, &path)
                .await?
                .into_iter()
                .find(fits);
            reference.tag = Some(tag.ok_or_else(|| remote::no_version(&reference, &path))?);
        }
        let digest = match &reference.digest {
            Some(digest) => digest.clone(),
            None => registry
                .resolve(reference.tag.as_deref().unwrap_or_default())
                .await
                .map_err(failed)?,
        };
        let layer = remote::layer(&mut registry, &digest, &path).await?;
        let bundle = Bundle::unpack(&registry.layer(&layer).await.map_err(failed)?, &path)?;
        Ok(Loaded {
            bundle,
            name: format!("oci://{reference}"),
            digest: Some(digest),
        })
    }
}

pub fn reference(text: &str) -> Result<Reference, Issue> {
    remote::reference(text).map_err(|error| Issue::new("INVALID_OCI_REF", "the reference", error))
}

pub fn local(path: &Path) -> Result<Loaded, Issue> {
    let name = path.display().to_string();
    let bundle = Bundle::open(path).map_err(|why| Issue::new("FILE_NOT_FOUND", &name, why))?;
    Ok(Loaded {
        bundle,
        name,
        digest: None,
    })
}

impl From<Issue> for Failure {
    fn from(issue: Issue) -> Self {
        let failure = Self::new(issue.to_string());
        match issue.code.as_str() {
            remote::DENIED => failure.next("Log in to the registry with `docker login`."),
            remote::UNAVAILABLE => failure
                .next("Check the registry's name. One without TLS needs --plain-http-registry."),
            "FILE_NOT_FOUND" => failure.next(
                "Name a folder with a pacto.yaml, or a bundle in a registry with oci:// before it.",
            ),
            _ => failure,
        }
    }
}
