//! Talking to a registry, by the OCI distribution protocol.

mod push;

use std::collections::BTreeMap;
use std::net::IpAddr;

use bytes::Bytes;
use reqwest::header::{LINK, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

pub use self::push::Image;
use crate::reference::is_digest;
use crate::web::{Answer, Request};
use crate::{
    Cause, Error, Failure, Files, Login, MAX_BYTES, Reference, Store, Web, digest, verify,
};

type Result<T> = std::result::Result<T, Failure>;

const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";
const MIB: usize = 1 << 20;
const MAX_DOCUMENT: usize = 4 * MIB;
const MAX_LAYERS: usize = 128;
const MAX_PAGES: usize = 100;
const MAX_TAGS: usize = 50_000;
const MAX_TAG: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
    /// An index has these in place of layers.
    manifests: Vec<Descriptor>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: usize,
}

/// One repository, as one login sees it.
pub struct Registry<'a> {
    web: &'a Web,
    store: &'a Store,
    image: Reference,
    base: String,
    login: Login,
    /// What the registry has asked for, once it has.
    granted: Login,
    /// What a token is asked for.
    actions: &'static str,
}

impl<'a> Registry<'a> {
    /// The repository of `image`. It is reached by https, unless it is on loopback or among the
    /// registries `plain_http`.
    pub fn new(
        web: &'a Web,
        store: &'a Store,
        image: &Reference,
        login: Login,
        plain_http: &[String],
    ) -> Self {
        let host = Url::parse(&format!("http://{}", image.registry)).ok();
        let is_loopback = host.as_ref().and_then(Url::host_str).is_some_and(|host| {
            host == "localhost"
                || host
                    .trim_matches(['[', ']'])
                    .parse()
                    .is_ok_and(|ip: IpAddr| ip.is_loopback())
        });
        let scheme = if is_loopback || plain_http.contains(&image.registry) {
            "http"
        } else {
            "https"
        };
        let base = format!("{scheme}://{}/v2/{}", image.registry, image.repository);
        Self {
            web,
            store,
            image: image.clone(),
            base,
            login,
            granted: Login::Anonymous,
            actions: "pull",
        }
    }

    /// The digest that a tag has now.
    pub async fn resolve(&mut self, tag: &str) -> Result<String> {
        let (path, what) = (
            format!("manifests/{tag}"),
            format!("{}:{tag}", self.image.name()),
        );
        // Docker Hub does not count a HEAD toward its limit on pulls.
        let answer = self.read(Method::HEAD, &path, MAX_DOCUMENT, &what).await?;
        let named = answer
            .headers
            .get("docker-content-digest")
            .and_then(|it| it.to_str().ok());
        match named.filter(|named| is_digest(named)) {
            Some(named) => Ok(named.to_owned()),
            None => Ok(digest(
                self.read(Method::GET, &path, MAX_DOCUMENT, &what)
                    .await?
                    .body,
            )),
        }
    }

    /// Whether the repository has the image of this digest.
    pub async fn has(&mut self, digest: &str) -> Result<bool> {
        let (path, what) = (
            format!("manifests/{digest}"),
            self.image.at(digest).to_string(),
        );
        match self.read(Method::HEAD, &path, MAX_DOCUMENT, &what).await {
            Err(failure) if failure.cause == Cause::Missing => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub async fn tags(&mut self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let (what, mut query, mut all) = (
            format!("the tags of {}", self.image.name()),
            String::new(),
            Vec::new(),
        );
        for _ in 0..MAX_PAGES {
            let answer = self
                .read(Method::GET, &format!("tags/list{query}"), MIB, &what)
                .await?;
            all.extend(parse::<Page>(&what, &answer.body)?.tags.unwrap_or_default());
            all.retain(|tag: &String| tag.len() <= MAX_TAG);
            if all.len() > MAX_TAGS {
                return Err(Error(format!("{what} are more than {MAX_TAGS}")).into());
            }
            let link = answer.headers.get(LINK).and_then(|it| it.to_str().ok());
            match link.and_then(|link| link.split_once('?')?.1.split_once('>')) {
                Some((next, _)) => query = format!("?{next}"),
                None => return Ok(all),
            }
        }
        Err(Error(format!("{what} take more than {MAX_PAGES} pages")).into())
    }

    /// The manifest of this digest. Of an index it is the first, since configuration is the same
    /// for every platform.
    pub async fn manifest(&mut self, digest: &str) -> Result<Manifest> {
        let what = self.image.at(digest).to_string();
        let mut manifest: Manifest = parse(
            &what,
            &self.content("manifests", digest, MAX_DOCUMENT).await?,
        )?;
        if let Some(first) = manifest.manifests.first() {
            manifest = parse(
                &what,
                &self
                    .content("manifests", &first.digest, MAX_DOCUMENT)
                    .await?,
            )?;
        }
        let size = manifest
            .layers
            .iter()
            .fold(0_usize, |sum, layer| sum.saturating_add(layer.size));
        if size > MAX_BYTES || manifest.layers.len() > MAX_LAYERS {
            return Err(Failure::new(
                Cause::TooLarge,
                Error(format!(
                    "{what} has more than {} MiB or {MAX_LAYERS} layers",
                    MAX_BYTES >> 20
                )),
            ));
        }
        Ok(manifest)
    }

    /// The labels in an image's configuration.
    pub async fn labels(&mut self, manifest: &Manifest) -> Result<BTreeMap<String, String>> {
        let bytes = self
            .content("blobs", &manifest.config.digest, MAX_DOCUMENT)
            .await?;
        let config: serde_json::Value = parse("the image's configuration", &bytes)?;
        Ok(BTreeMap::deserialize(&config["config"]["Labels"]).unwrap_or_default())
    }

    /// The files of these layers, each laid over those before it.
    pub async fn files(&mut self, layers: &[Descriptor]) -> Result<Files> {
        let mut files = Files::default();
        for layer in layers {
            let bytes = self.layer(layer).await?;
            let unpack =
                tokio::task::spawn_blocking(move || files.add_layer(&bytes).map(|()| files));
            files = unpack.await.map_err(|error| Error(error.to_string()))??;
        }
        Ok(files)
    }

    pub async fn layer(&mut self, layer: &Descriptor) -> Result<Bytes> {
        self.content("blobs", &layer.digest, layer.size.max(MIB))
            .await
    }

    async fn content(&mut self, kind: &str, digest: &str, limit: usize) -> Result<Bytes> {
        let what = self.image.at(digest).to_string();
        if !is_digest(digest) {
            return Err(Error(format!(
                "a manifest of {} names no sha256 digest",
                self.image.name()
            ))
            .into());
        }
        let (store, fingerprint) = (self.store, self.login.fingerprint());
        let download = async {
            let answer = self
                .read(Method::GET, &format!("{kind}/{digest}"), limit, &what)
                .await?;
            verify(&what, &answer.body, digest)?;
            Ok(answer.body)
        };
        store.get(&[&what, &fingerprint], download).await
    }

    async fn read(
        &mut self,
        method: Method,
        path: &str,
        limit: usize,
        what: &str,
    ) -> Result<Answer> {
        let answer = self
            .send(&Request::new(method, MANIFESTS, limit), path)
            .await?;
        answer.success(&format!("get {what}"))
    }

    async fn send(&mut self, request: &Request, path: &str) -> Result<Answer> {
        let (web, url) = (self.web, format!("{}/{path}", self.base));
        let answer = web.send(request, &url, &self.granted).await?;
        let challenge = answer
            .headers
            .get(WWW_AUTHENTICATE)
            .and_then(|it| it.to_str().ok());
        let Some(challenge) = challenge.filter(|_| answer.status == StatusCode::UNAUTHORIZED)
        else {
            return Ok(answer);
        };
        self.granted = self.answer(challenge).await?;
        web.send(request, &url, &self.granted).await
    }

    /// The login itself, or the token that the registry's token service gives for it.
    async fn answer(&self, challenge: &str) -> Result<Login> {
        #[derive(Deserialize)]
        struct Granted {
            token: Option<String>,
            access_token: Option<String>,
        }
        let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
        let bearer = challenges
            .iter()
            .find(|it| it.scheme.eq_ignore_ascii_case("bearer"));
        let parameter = |name: &str| {
            let (_, value) = bearer?
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let Some(realm) = parameter("realm").filter(|_| !matches!(self.login, Login::Token(_)))
        else {
            return Ok(self.login.clone());
        };
        if self.base.starts_with("https:") && !realm.starts_with("https:") {
            return Err(Error(format!(
                "{} asks for a login without https",
                self.image.registry
            ))
            .into());
        }
        let scope = format!("repository:{}:{}", self.image.repository, self.actions);
        let query = parameter("service")
            .map(|service| ("service", service))
            .into_iter()
            .chain([("scope", scope)]);
        let what = format!("a token for {}", self.image.name());
        let url = Url::parse_with_params(&realm, query)
            .map_err(|_| Error(format!("cannot get {what}: its realm is no URL")))?;
        let request = Request::new(Method::GET, "*/*", MAX_DOCUMENT);
        let answer = self.web.send(&request, url.as_str(), &self.login).await;
        let answer = answer?.success(&format!("get {what}"))?;
        let granted: Granted = parse(&what, &answer.body)?;
        Ok(Login::Token(
            granted.token.or(granted.access_token).unwrap_or_default(),
        ))
    }
}

fn parse<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|_| {
        Error(format!(
            "the registry's answer for {what} is not the expected JSON"
        ))
        .into()
    })
}
