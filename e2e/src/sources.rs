//! Sources on loopback: Debian's registry, files and Git over HTTP, and a token service.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::StatusCode;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::machine::lock;
use crate::{Process, Result, Run, free_port, http_client, scratch_dir};

pub const PASSWORD: &str = "correct-horse";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", kbind_api::names::digest(bytes, 64))
}

/// A new folder with these files.
pub fn folder(files: &[(&str, &str)]) -> Result<PathBuf> {
    let root = scratch_dir("files")?;
    for (name, text) in files {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&root))?;
        fs::write(path, text)?;
    }
    Ok(root)
}

/// A copy that can be changed.
pub async fn copy(source: &Path) -> Result<PathBuf> {
    let copy = scratch_dir("copy")?;
    Run::new("cp")
        .args(["-rT", "--no-preserve=mode"])
        .arg(source)
        .arg(&copy)
        .ok()
        .await?;
    Ok(copy)
}

pub async fn tar_gz(folder: &Path, flags: &[&str]) -> Result<Vec<u8>> {
    let archive = scratch_dir("tar")?.join("archive");
    Run::new("tar")
        .arg("-czf")
        .arg(&archive)
        .args(flags)
        .arg("-C")
        .arg(folder)
        .arg(".")
        .ok()
        .await?;
    Ok(fs::read(archive)?)
}

pub fn git(folder: &Path, args: &[&str]) -> Run {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    Run::new("git")
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .arg("-C")
        .arg(folder)
        .args(identity)
        .args(args)
}

/// Commits all of a folder to the branch `develop`.
pub async fn commit(folder: &Path) -> Result<()> {
    for args in [
        &["init", "-q", "-b", "develop"][..],
        &["add", "-A"],
        &["commit", "-qm", "change"],
    ] {
        git(folder, args).ok().await?;
    }
    Ok(())
}

pub struct Registry {
    pub host: String,
    _process: Process,
}

impl Registry {
    pub async fn start() -> Result<Self> {
        let (host, root) = (
            format!("127.0.0.1:{}", free_port()?),
            scratch_dir("registry")?,
        );
        let config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": root}}, "http": {"addr": host}});
        fs::write(root.join("config.yml"), config.to_string())?;
        let mut process = Process::spawn(
            Command::new("docker-registry")
                .arg("serve")
                .arg(root.join("config.yml")),
            root.join("log"),
        )?;
        process
            .until("the registry", async || {
                Ok(http_client()?
                    .get(format!("http://{host}/v2/"))
                    .send()
                    .await?)
            })
            .await?;
        Ok(Self {
            host,
            _process: process,
        })
    }

    async fn blob(&self, repository: &str, media_type: &str, bytes: Vec<u8>) -> Result<Value> {
        let (client, descriptor) = (
            http_client()?,
            json!({"mediaType": media_type, "digest": digest(&bytes), "size": bytes.len()}),
        );
        let begun = client
            .post(format!(
                "http://{}/v2/{repository}/blobs/uploads/",
                self.host
            ))
            .send()
            .await?;
        let url = format!(
            "{}&digest={}",
            begun.error_for_status()?.headers()["location"].to_str()?,
            digest(&bytes)
        );
        client
            .put(url)
            .body(bytes)
            .send()
            .await?
            .error_for_status()?;
        Ok(descriptor)
    }

    /// Pushes a folder as a bundle called `repository:tag`, and gives its reference by digest.
    pub async fn push(&self, name: &str, folder: &Path) -> Result<String> {
        self.push_layers(name, vec![tar_gz(folder, &[]).await?])
            .await
    }

    /// [`Self::push`], for layers of any content.
    pub async fn push_layers(&self, name: &str, contents: Vec<Vec<u8>>) -> Result<String> {
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));
        let config =
            json!({"config": {"Labels": {"dev.carvel.imgpkg.bundle": "true"}}}).to_string();
        let config = self
            .blob(
                repository,
                "application/vnd.oci.image.config.v1+json",
                config.into(),
            )
            .await?;
        let mut layers = Vec::new();
        for content in contents {
            layers.push(
                self.blob(
                    repository,
                    "application/vnd.oci.image.layer.v1.tar+gzip",
                    content,
                )
                .await?,
            );
        }
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers})
                .to_string();
        let request = http_client()?.put(format!(
            "http://{}/v2/{repository}/manifests/{tag}",
            self.host
        ));
        request
            .header("content-type", MANIFEST)
            .body(manifest.clone())
            .send()
            .await?
            .error_for_status()?;
        Ok(format!("{}/{repository}@{}", self.host, digest(manifest)))
    }

    /// Gives one more tag to what a push has returned.
    pub async fn tag(&self, pushed: &str, tag: &str) -> Result<()> {
        let (name, digest) = pushed.split_once('@').unwrap_or_default();
        let (client, base) = (
            http_client()?,
            format!("http://{}/manifests", name.replacen('/', "/v2/", 1)),
        );
        let manifest = client
            .get(format!("{base}/{digest}"))
            .header("accept", MANIFEST)
            .send()
            .await?
            .bytes()
            .await?;
        client
            .put(format!("{base}/{tag}"))
            .header("content-type", MANIFEST)
            .body(manifest)
            .send()
            .await?
            .error_for_status()?;
        Ok(())
    }

    /// A front that lets in only those who bring a token, which it gives to `me` for [`PASSWORD`].
    pub async fn guarded(&self) -> Result<Web> {
        let inner = self.host.clone();
        Web::serve(move |request| {
            let inner = inner.clone();
            async move {
                let (header, host) = (
                    request.headers().get("authorization"),
                    request.headers()["host"].to_str()?,
                );
                if request.uri().path() == "/token" && is_logged_in(&request) {
                    return Ok(json!({"token": "granted"}).to_string().into_response());
                } else if header.is_none_or(|header| header != "Bearer granted") {
                    let challenge = format!(r#"Bearer realm="http://{host}/token",service="test""#);
                    return Ok(
                        (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)])
                            .into_response(),
                    );
                }
                pass_on(&inner, request).await
            }
        })
        .await
    }

    /// A front that counts the requests for each method and path.
    pub async fn counted(&self) -> Result<(Web, Counts)> {
        let (inner, counts) = (self.host.clone(), Counts::default());
        let shared = counts.clone();
        let front = Web::serve(move |request| {
            *lock(&shared.0)
                .entry(format!("{} {}", request.method(), request.uri()))
                .or_default() += 1;
            let inner = inner.clone();
            async move { pass_on(&inner, request).await }
        });
        Ok((front.await?, counts))
    }
}

#[derive(Clone, Default)]
pub struct Counts(Arc<Mutex<BTreeMap<String, usize>>>);

impl Counts {
    /// Those since the last call.
    pub fn take(&self) -> BTreeMap<String, usize> {
        std::mem::take(&mut lock(&self.0))
    }
}

async fn pass_on(host: &str, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let passed = http_client()?
        .request(head.method, format!("http://{host}{}", head.uri))
        .headers(head.headers);
    let answer = passed
        .body(axum::body::to_bytes(body, usize::MAX).await?)
        .send()
        .await?;
    Ok((
        answer.status(),
        answer.headers().clone(),
        answer.bytes().await?,
    )
        .into_response())
}

fn is_logged_in(request: &Request) -> bool {
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{PASSWORD}")));
    request
        .headers()
        .get("authorization")
        .is_some_and(|header| *header == *expected)
}

/// An HTTP server that ends when it is dropped.
pub struct Web {
    pub host: String,
    is_broken: Arc<AtomicBool>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Web {
    pub async fn serve<F>(
        answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response>> + Send,
    {
        Self::serve_at("127.0.0.1:0", answer).await
    }

    pub async fn serve_at<F>(
        address: &str,
        answer: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = Result<Response>> + Send,
    {
        let listener = tokio::net::TcpListener::bind(address).await?;
        let host = listener.local_addr()?.to_string();
        let is_broken = Arc::<AtomicBool>::default();
        let shared = is_broken.clone();
        let handler = move |request| async move {
            if shared.load(Ordering::Relaxed) {
                return Err(StatusCode::SERVICE_UNAVAILABLE);
            }
            answer(request).await.map_err(|_| StatusCode::NOT_FOUND)
        };
        let server = axum::serve(listener, axum::Router::new().fallback(handler));
        Ok(Self {
            host,
            is_broken,
            _task: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
        })
    }

    /// Gives the same answer at every path.
    pub async fn text_at(address: &str, text: &'static str) -> Result<Self> {
        Self::serve_at(address, move |_| {
            std::future::ready(Ok(text.into_response()))
        })
        .await
    }

    /// From now on it answers 503, also on the connections that are open.
    pub fn break_down(&self) {
        self.is_broken.store(true, Ordering::Relaxed);
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.host)
    }

    pub async fn files(files: impl IntoIterator<Item = (&str, Vec<u8>)>) -> Result<Self> {
        let files: BTreeMap<_, _> = files
            .into_iter()
            .map(|(name, bytes)| (format!("/{name}"), Bytes::from(bytes)))
            .collect();
        Self::serve(move |request| {
            std::future::ready(Ok(files
                .get(request.uri().path())
                .cloned()
                .ok_or(StatusCode::NOT_FOUND)
                .into_response()))
        })
        .await
    }

    /// Serves a repository by Git's smart protocol, at any path. One under `private` needs the login.
    pub async fn git(folder: &Path) -> Result<Self> {
        let folder = folder.to_owned();
        Self::serve(move |request| {
            let folder = folder.clone();
            async move {
                if request.uri().path().starts_with("/private") && !is_logged_in(&request) {
                    return Ok(StatusCode::UNAUTHORIZED.into_response());
                }
                let is_listing = request.uri().path().ends_with("/info/refs");
                let exchange = scratch_dir("exchange")?;
                fs::write(
                    exchange.join("in"),
                    axum::body::to_bytes(request.into_body(), usize::MAX).await?,
                )?;
                let mut command = Command::new("git");
                command
                    .args(["upload-pack", "--stateless-rpc"])
                    .args(is_listing.then_some("--advertise-refs"))
                    .arg(folder);
                let output = command
                    .stdin(fs::File::open(exchange.join("in"))?)
                    .output()?
                    .stdout;
                let (form, head) = if is_listing {
                    ("advertisement", "001e# service=git-upload-pack\n0000")
                } else {
                    ("result", "")
                };
                Ok((
                    [(
                        "content-type",
                        format!("application/x-git-upload-pack-{form}"),
                    )],
                    [head.as_bytes(), &output].concat(),
                )
                    .into_response())
            }
        })
        .await
    }
}
