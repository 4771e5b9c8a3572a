//! Sources. Each is first pinned, which is cheap, and is loaded only if its pin is new.

mod chart;
mod git;
mod image;

use bytes::Bytes;
use kbind_api::packages::{Fetch, HttpSource, Selection};
use kbind_oci::{Login, Logins, digest, shown, verify};

use crate::{Error, Files, Inputs, Renderer, Result, blocking, fail, one_field, versions, within};

const MAX_SOURCES: usize = 16;

/// An App's sources as they are at one moment.
pub struct Pinned {
    /// Each with the folder that it lands in, and its own folder that is taken.
    sources: Vec<(Source, String, String)>,
    /// The logins of all the sources, which kbld uses too.
    pub(crate) logins: Logins,
}

enum Source {
    Inline(Files),
    Download(Download),
    Image(image::Image),
    Git(git::Commit),
    Chart(chart::Chart),
}

/// What a URL has, which has a digest.
struct Download {
    url: String,
    digest: String,
    login: Login,
}

impl Pinned {
    /// What each source is, a line each. It has no credential.
    pub fn describe(&self) -> String {
        let lines = self.sources.iter().map(|(source, ..)| match source {
            Source::Inline(files) => format!("{} inline files", files.under("").count()),
            Source::Download(download) => {
                format!("{} with {}", shown(&download.url), download.digest)
            }
            Source::Image(image) => image.reference.to_string(),
            Source::Git(commit) => format!("{} at {}", shown(&commit.url), commit.id),
            Source::Chart(chart) => format!("chart {} {}", chart.name, chart.version),
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// The version of the first chart among them, or else the digest of the first download.
    pub fn version(&self) -> Option<&str> {
        self.sources.iter().find_map(|(source, ..)| match source {
            Source::Chart(chart) => Some(chart.version.as_str()),
            Source::Download(download) => download.digest.strip_prefix("sha256:"),
            _ => None,
        })
    }
}

impl Renderer {
    /// Asks each source what it has now. One with a digest, a commit or an exact chart version is
    /// not asked.
    pub async fn pin(&self, sources: &[Fetch], inputs: &Inputs) -> Result<Pinned> {
        if sources.len() > MAX_SOURCES {
            return fail(format!("spec.fetch has more than {MAX_SOURCES} sources"));
        } else if sources.is_empty() {
            return fail("spec.fetch has no source");
        }
        let mut pinned = Pinned {
            sources: Vec::new(),
            logins: Logins::default(),
        };
        for (index, fetch) in sources.iter().enumerate() {
            let source = self.pin_one(fetch, inputs, &mut pinned.logins).await;
            let (source, sub_path) = source.map_err(within(format!("fetch[{index}]")))?;
            let is_numbered = fetch.path.is_empty() && sources.len() > 1;
            let folder = if is_numbered {
                index.to_string()
            } else {
                fetch.path.clone()
            };
            pinned.sources.push((source, folder, sub_path.to_owned()));
        }
        Ok(pinned)
    }

    async fn pin_one<'a>(
        &self,
        fetch: &'a Fetch,
        inputs: &Inputs,
        logins: &mut Logins,
    ) -> Result<(Source, &'a str)> {
        let choices = "inline, image, imgpkgBundle, http, git and helmChart";
        one_field(fetch, &["path"], choices)?;
        Ok(if let Some(it) = &fetch.http {
            (
                Source::Download(self.pin_download(it, inputs).await?),
                &it.sub_path,
            )
        } else if let Some(it) = &fetch.image {
            let image = image::Image::new(&it.url, it.secret_ref.as_ref(), inputs, logins)?;
            (
                Source::Image(image.pin(self, it.tag_selection.as_ref()).await?),
                &it.sub_path,
            )
        } else if let Some(it) = &fetch.imgpkg_bundle {
            let image = image::Image::new(&it.image, it.secret_ref.as_ref(), inputs, logins)?;
            (
                Source::Image(image.bundle().pin(self, it.tag_selection.as_ref()).await?),
                "",
            )
        } else if let Some(it) = &fetch.git {
            (
                Source::Git(git::Commit::pin(self, it, inputs).await?),
                &it.sub_path,
            )
        } else if let Some(it) = &fetch.helm_chart {
            (
                Source::Chart(chart::Chart::pin(self, it, inputs, logins).await?),
                "",
            )
        } else {
            (
                Source::Inline(inputs.inline(&fetch.inline.clone().unwrap_or_default())?),
                "",
            )
        })
    }

    pub async fn load(&self, pinned: &Pinned) -> Result<Files> {
        let mut all = Files::default();
        for (index, (source, folder, sub_path)) in pinned.sources.iter().enumerate() {
            let files = match source {
                Source::Inline(files) => Ok(files.clone()),
                Source::Download(download) => self.load_download(download).await,
                Source::Image(image) => image.load(self).await,
                Source::Git(commit) => commit.load(self).await,
                Source::Chart(chart) => chart.load(self).await,
            };
            let mounted = files.and_then(|files| all.mount(folder, files.folder(sub_path)?));
            mounted.map_err(within(format!("fetch[{index}]")))?;
        }
        Ok(all)
    }

    async fn pin_download(&self, source: &HttpSource, inputs: &Inputs) -> Result<Download> {
        let given = source.sha256.trim().trim_start_matches("sha256:");
        let (url, login) = (
            source.url.trim().to_owned(),
            inputs.login(source.secret_ref.as_ref())?,
        );
        if !given.is_empty() {
            return Ok(Download {
                url,
                digest: format!("sha256:{given}"),
                login,
            });
        }
        let bytes = self.web.get(&url, &login).await?;
        let download = Download {
            url,
            digest: digest(&bytes),
            login,
        };
        self.stored(&download, async { Ok(bytes) }).await?;
        Ok(download)
    }

    async fn load_download(&self, download: &Download) -> Result<Files> {
        let url = shown(&download.url);
        let fetched = async {
            let bytes = self.web.get(&download.url, &download.login).await?;
            verify(&url, &bytes, &download.digest).map(|()| bytes)
        };
        let bytes = self.stored(download, fetched).await?;
        if Files::is_archive(&bytes) {
            return unpack(bytes).await;
        }
        let mut files = Files::default();
        files.insert(
            url.trim_end_matches('/')
                .rsplit('/')
                .next()
                .unwrap_or_default(),
            bytes,
        )?;
        Ok(files)
    }

    async fn stored(
        &self,
        download: &Download,
        bytes: impl Future<Output = Result<Bytes>>,
    ) -> Result<Bytes> {
        self.store
            .get(
                &[
                    &download.url,
                    &download.digest,
                    &download.login.fingerprint(),
                ],
                bytes,
            )
            .await
    }
}

async fn unpack(archive: Bytes) -> Result<Files> {
    blocking(move || Files::of_archive(&archive)).await
}

fn highest_tag(selection: &Selection, tags: Vec<String>) -> Result<String> {
    let selection = selection
        .semver
        .as_ref()
        .ok_or_else(|| Error("a selection must set semver".into()))?;
    let highest = versions::select(selection, tags, String::as_str)?
        .into_iter()
        .next();
    highest.ok_or_else(|| {
        Error(format!(
            "no tag fits the constraints {:?}",
            selection.constraints
        ))
    })
}
