//! Asking a registry which bundle a reference leads to, and what its other versions are.
//!
//! Only tags are asked for each time. A bundle, and the verdict on it, are kept by digest and login.

mod login;
pub mod sandbox;

use std::error::Error;
use std::fmt;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kbind_api::contracts::{Issue, Override};
use kbind_api::names::manager::CONTRACTS;
use kbind_client::{Api, Key};
use kbind_contract::{Verdict, remote};
use kbind_controller::{Limits, Places};
use kbind_oci::{Login, Reference, Registry, Store, Web};
use kube::Client;
use serde_json::json;

pub const REFERENCE_PATH: &str = "spec.contractRef.oci";
pub const SECRET_PATH: &str = "spec.contractRef.pullSecretRef";
/// How many of a repository's highest versions get a revision.
const MAX_MIRRORED: usize = 32;
/// For all requests of a lookup, and its waits for a place. What it has fetched by then is kept.
const LOOKUP: Duration = Duration::from_mins(3);
/// A larger layer waits for one of a few places, which bounds the memory of downloads.
const SMALL_LAYER: usize = 1 << 20;
const LARGE_DOWNLOADS: Limits = Limits {
    total: 4,
    per_group: 2,
};
const CHILDREN: Limits = Limits {
    total: 4,
    per_group: 2,
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub reference: Reference,
    /// With its resourceVersion, so that an edit makes a new question.
    pub secret: Option<(Key, String)>,
    pub overrides: Vec<Override>,
}

/// Some tags of the repository of a source.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mirror(pub Source, pub Vec<String>);

pub struct Found {
    pub version: Version,
    pub verdict: Verdict,
    /// The repository's other tags that get a revision.
    pub others: Vec<String>,
}

/// One bundle, or an inline contract, which has no reference and no digest.
#[derive(Clone)]
pub struct Version {
    pub reference: Option<Reference>,
    pub digest: String,
    /// It is `None` if the contract is not valid.
    pub identity: Option<Identity>,
}

#[derive(Clone)]
pub struct Identity {
    pub service: String,
    pub version: String,
    pub hash: String,
}

impl Version {
    pub fn new(reference: Option<Reference>, digest: String, verdict: &Verdict) -> Self {
        let contract = verdict
            .contract
            .as_ref()
            .filter(|_| verdict.validation.valid);
        let identity = contract.map(|it| Identity {
            service: it.service.name.clone(),
            version: it.service.version.clone(),
            hash: verdict.hash.clone(),
        });
        Self {
            reference,
            digest,
            identity,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reference.name())
    }
}

impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the versions of {}", self.0)
    }
}

pub struct Fetcher {
    web: Web,
    store: Store,
    secrets: Api,
    plain_http: Vec<String>,
    large_downloads: Places,
    children: Places,
}

/// A repository, as the login of one source sees it.
struct Session<'a> {
    registry: Registry<'a>,
    source: &'a Source,
    login: String,
    /// The one whose places it uses.
    namespace: &'a str,
}

impl Fetcher {
    pub fn new(client: &Client, plain_http: Vec<String>) -> Result<Self, Box<dyn Error>> {
        Ok(Self {
            web: Web::new()?,
            store: Store::new()?,
            secrets: Api::of::<Secret>(client, CONTRACTS),
            plain_http,
            large_downloads: Places::new(LARGE_DOWNLOADS),
            children: Places::new(CHILDREN),
        })
    }

    pub async fn find(&self, source: &Source, namespace: &str) -> Result<Found, Issue> {
        let (mut session, reference) = (self.session(source, namespace).await?, &source.reference);
        if let Some(digest) = &reference.digest {
            let verdict = self.open(&mut session, digest).await?;
            let version = Version::new(Some(reference.at(digest)), digest.clone(), &verdict);
            return Ok(Found {
                version,
                verdict,
                others: Vec::new(),
            });
        }
        let tags = remote::version_tags(&mut session.registry, REFERENCE_PATH).await;
        let mut others = match (tags, &reference.tag) {
            (Err(issue), None) => return Err(session.blame(issue)),
            // A login may be allowed to pull a tag, and not to list the others.
            (tags, _) => tags.unwrap_or_default(),
        };
        others.truncate(MAX_MIRRORED);
        let tag = reference.tag.as_ref().or(others.first()).cloned();
        let tag = tag.ok_or_else(|| remote::no_version(reference, REFERENCE_PATH))?;
        others.retain(|other| *other != tag);
        let (version, verdict) = self.tagged(&mut session, &tag).await?;
        Ok(Found {
            version,
            verdict,
            others,
        })
    }

    pub async fn versions(
        &self,
        Mirror(source, tags): &Mirror,
        namespace: &str,
    ) -> Result<Vec<Version>, Issue> {
        let (mut session, mut versions) = (self.session(source, namespace).await?, Vec::new());
        for tag in tags {
            match self.tagged(&mut session, tag).await {
                Ok((version, _)) => versions.push(version),
                Err(issue) if issue.code == remote::UNAVAILABLE => return Err(issue),
                // A tag may have gone since it was listed, or be something else than a bundle.
                Err(_) => {}
            }
        }
        Ok(versions)
    }

    async fn session<'a>(
        &'a self,
        source: &'a Source,
        namespace: &'a str,
    ) -> Result<Session<'a>, Issue> {
        let login = match &source.secret {
            Some((key, _)) => login::read(&self.secrets, key, &source.reference).await?,
            None => Login::Anonymous,
        };
        Ok(Session {
            login: login.fingerprint(),
            registry: Registry::new(
                &self.web,
                &self.store,
                &source.reference,
                login,
                &self.plain_http,
            ),
            source,
            namespace,
        })
    }

    async fn tagged(
        &self,
        session: &mut Session<'_>,
        tag: &str,
    ) -> Result<(Version, Verdict), Issue> {
        let resolved = session.registry.resolve(tag).await;
        let digest =
            resolved.map_err(|failure| session.blame(remote::issue(&failure, REFERENCE_PATH)))?;
        let verdict = self.open(session, &digest).await?;
        let reference = Reference {
            tag: Some(tag.to_owned()),
            ..session.source.reference.clone()
        };
        Ok((Version::new(Some(reference), digest, &verdict), verdict))
    }

    async fn open(&self, session: &mut Session<'_>, digest: &str) -> Result<Verdict, Issue> {
        let source = session.source;
        let key = [
            "verdict",
            &source.reference.name(),
            digest,
            &session.login.clone(),
            &json!(source.overrides).to_string(),
        ];
        let judge = async {
            let layer = remote::layer(&mut session.registry, digest, REFERENCE_PATH).await?;
            let _place = if layer.size > SMALL_LAYER {
                Some(self.large_downloads.take(session.namespace).await)
            } else {
                None
            };
            let bytes = session.registry.layer(&layer).await;
            let bytes = bytes.map_err(|failure| remote::issue(&failure, REFERENCE_PATH))?;
            let _child = self.children.take(session.namespace).await;
            sandbox::judge(&bytes, &source.overrides).await
        };
        match self.store.get(&key, judge).await {
            Ok(json) => serde_json::from_slice(&json).map_err(sandbox::broken),
            // These are faults of the bundle, which its digest will always have.
            Err(issue) if [remote::TOO_LARGE, remote::INVALID].contains(&issue.code.as_str()) => {
                Ok(Verdict::refused(issue))
            }
            Err(issue) => Err(session.blame(issue)),
        }
    }
}

impl Session<'_> {
    /// A denial is about the pull secret, or about the lack of one.
    fn blame(&self, mut issue: Issue) -> Issue {
        if issue.code == remote::DENIED {
            issue.path = SECRET_PATH.into();
            if self.source.secret.is_none() {
                issue.message += "; this Pacto names no pull secret";
            }
        }
        issue
    }
}

/// Ends a lookup that drags on, so that the answer before it does not pass for a current one.
pub async fn in_time<T>(lookup: impl Future<Output = Result<T, Issue>>) -> Result<T, Issue> {
    let answer = tokio::time::timeout(LOOKUP, Box::pin(lookup)).await;
    answer.unwrap_or_else(|_| {
        let message = format!("the lookup has not finished within {LOOKUP:?}");
        Err(Issue::new(remote::UNAVAILABLE, REFERENCE_PATH, message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lookup_that_drags_on_counts_as_an_outage() {
        let slow = async {
            tokio::time::sleep(Duration::from_mins(4)).await;
            Ok(())
        };
        assert_eq!(in_time(slow).await.unwrap_err().code, remote::UNAVAILABLE);
    }
}
