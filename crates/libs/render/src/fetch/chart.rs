//! Helm charts, from a repository with an index or from a registry.

use std::collections::BTreeMap;

use kbind_api::packages::ChartSource;
use kbind_oci::{Login, Logins, Reference, shown, verify};
use kbind_text::yaml;
use semver::VersionReq;
use serde::Deserialize;
use url::Url;

use super::{image::Image, unpack};
use crate::{Error, Files, Inputs, Renderer, Result, blocking, fail, versions};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

/// A version of a chart, which is taken never to change.
pub struct Chart {
    pub name: String,
    pub version: String,
    repository: String,
    /// It is set for a chart in a registry.
    image: Option<Reference>,
    login: Login,
}

#[derive(Deserialize)]
struct Index {
    entries: BTreeMap<String, Vec<Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    version: String,
    digest: Option<String>,
    urls: Vec<String>,
}

impl Chart {
    pub async fn pin(
        renderer: &Renderer,
        source: &ChartSource,
        inputs: &Inputs,
        logins: &mut Logins,
    ) -> Result<Self> {
        let Some(repository) = source.repository.as_ref().filter(|it| !it.url.is_empty()) else {
            return fail("helmChart.repository.url is required");
        };
        let (url, secret) = (
            repository.url.trim().trim_end_matches('/'),
            repository.secret_ref.as_ref(),
        );
        let (image, login) = match url.strip_prefix("oci://") {
            Some(place) => {
                let image =
                    Image::new(&format!("{place}/{}", source.name), secret, inputs, logins)?;
                (Some(image.reference), image.login)
            }
            None => (None, inputs.login(secret)?),
        };
        let (name, version) = (source.name.clone(), source.version.trim().to_owned());
        let mut chart = Self {
            name,
            version,
            repository: format!("{url}/"),
            image,
            login,
        };
        if versions::parse(&chart.version).is_none() {
            chart.version = chart.highest_version(renderer).await?;
        }
        Ok(chart)
    }

    async fn highest_version(&self, renderer: &Renderer) -> Result<String> {
        let all: Vec<_> = match &self.image {
            Some(image) => renderer.registry(image, self.login.clone()).tags().await?,
            None => self
                .entries(renderer)
                .await?
                .into_iter()
                .map(|entry| entry.version)
                .collect(),
        };
        // A tag cannot hold a plus, so Helm writes an underscore.
        let all = all.into_iter().map(|version| version.replace('_', "+"));
        let ranges = self
            .version
            .split("||")
            .map(range)
            .collect::<Option<Vec<_>>>();
        let ranges = ranges.ok_or_else(|| {
            Error(format!(
                "{:?} is not a version or a range of versions",
                self.version
            ))
        })?;
        let parsed = all.filter_map(|text| Some((versions::parse(&text)?, text)));
        let highest = parsed
            .filter(|(version, _)| ranges.iter().any(|range| range.matches(version)))
            .max();
        highest.map(|(_, text)| text).ok_or_else(|| self.missing())
    }

    fn missing(&self) -> Error {
        Error(format!(
            "{} has no chart {} of version {:?}",
            shown(&self.repository),
            self.name,
            self.version
        ))
    }

    async fn entries(&self, renderer: &Renderer) -> Result<Vec<Entry>> {
        let (url, name) = (format!("{}index.yaml", self.repository), self.name.clone());
        let bytes = renderer.web.get(&url, &self.login).await?;
        blocking(move || {
            let index = yaml::typed::<Index>(&bytes)
                .map_err(|error| Error(format!("{}: {error}", shown(&url))))?;
            Ok(index
                .into_iter()
                .find_map(|mut index| index.entries.remove(&name))
                .unwrap_or_default())
        })
        .await
    }

    pub async fn load(&self, renderer: &Renderer) -> Result<Files> {
        let key = [
            &*self.repository,
            &self.name,
            &self.version,
            &self.login.fingerprint(),
        ];
        let files = unpack(
            renderer
                .store
                .get(&key, Box::pin(self.download(renderer)))
                .await?,
        )
        .await?;
        let is_top = |path: &&str| {
            path.split_once('/')
                .is_some_and(|(_, rest)| rest == "Chart.yaml")
        };
        let top = files.under("").map(|(path, _)| path).find(is_top);
        let top = top.ok_or_else(|| {
            Error(format!(
                "{} {} is not a Helm chart",
                self.name, self.version
            ))
        })?;
        let folder = top.trim_end_matches("Chart.yaml").to_owned();
        files.folder(&folder)
    }

    async fn pull(
        &self,
        renderer: &Renderer,
        image: &Reference,
        login: Login,
    ) -> Result<bytes::Bytes> {
        let mut registry = renderer.registry(image, login);
        let digest = registry
            .resolve(
                &image
                    .tag
                    .clone()
                    .unwrap_or_else(|| self.version.replace('+', "_")),
            )
            .await?;
        let layers = registry.manifest(&digest).await?.layers;
        let chart = layers.iter().find(|layer| layer.media_type == CHART_LAYER);
        Ok(registry
            .layer(chart.ok_or_else(|| Error(format!("{} is not a Helm chart", image.name())))?)
            .await?)
    }

    async fn download(&self, renderer: &Renderer) -> Result<bytes::Bytes> {
        if let Some(image) = &self.image {
            return self.pull(renderer, image, self.login.clone()).await;
        }
        let wanted = versions::parse(&self.version);
        let mut entries = self.entries(renderer).await?.into_iter();
        let entry = entries
            .find(|entry| versions::parse(&entry.version) == wanted)
            .ok_or_else(|| self.missing())?;
        let base = Url::parse(&self.repository).map_err(|_| self.missing())?;
        let url = entry
            .urls
            .first()
            .and_then(|url| base.join(url).ok())
            .ok_or_else(|| self.missing())?;
        if let Some(image) = url.as_str().strip_prefix("oci://") {
            return self
                .pull(
                    renderer,
                    &image.replace('+', "_").parse()?,
                    Login::Anonymous,
                )
                .await;
        }
        // An index may point anywhere, and the login is for the repository alone.
        let login = if url.origin() == base.origin() {
            self.login.clone()
        } else {
            Login::Anonymous
        };
        let bytes = renderer.web.get(url.as_str(), &login).await?;
        if let Some(digest) = entry.digest.filter(|digest| !digest.is_empty()) {
            verify(
                &shown(url.as_str()),
                &bytes,
                &format!("sha256:{}", digest.trim_start_matches("sha256:")),
            )?;
        }
        Ok(bytes)
    }
}

/// One alternative of a range in Helm's spelling, where a space means "and" and 1.2 means 1.2.x.
fn range(text: &str) -> Option<VersionReq> {
    let (mut tests, mut operator) = (Vec::new(), "");
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        if word.chars().all(|c| "<>=~^".contains(c)) {
            operator = word;
        } else {
            let is_bare = operator.is_empty() && word.starts_with(|c: char| c.is_ascii_digit());
            tests.push(format!("{}{word}", if is_bare { "=" } else { operator }));
            operator = "";
        }
    }
    if tests.is_empty() {
        Some(VersionReq::STAR)
    } else {
        VersionReq::parse(&tests.join(",")).ok()
    }
}
