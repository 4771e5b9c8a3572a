//! HTTP requests to addresses that users give.
//!
//! Each has a deadline and a bound on its answer. None goes to a link-local address, where a cloud
//! hands out the node's credentials.

use std::error::Error as _;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION, WWW_AUTHENTICATE,
};
use reqwest::{Client, Method, StatusCode, redirect};
use url::{Host, Url};

use crate::{Cause, Error, Failure, Login, MAX_BYTES, Result};

const SILENCE: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_mins(2);
const UPLOAD_DEADLINE: Duration = Duration::from_mins(10);
const MAX_REDIRECTS: usize = 8;

#[derive(Clone)]
pub struct Web {
    downloads: Client,
    /// The limit on silence would also count the time that a body takes to go out.
    uploads: Client,
}

pub(crate) struct Request {
    method: Method,
    accept: &'static str,
    /// The most bytes that the answer may have.
    limit: usize,
    /// With its media type.
    body: Option<(&'static str, Bytes)>,
}

impl Request {
    pub fn new(method: Method, accept: &'static str, limit: usize) -> Self {
        Self {
            method,
            accept,
            limit,
            body: None,
        }
    }

    pub fn with(self, media_type: &'static str, body: Bytes) -> Self {
        Self {
            body: Some((media_type, body)),
            ..self
        }
    }
}

pub(crate) struct Answer {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Web {
    pub fn new() -> Result<Self> {
        // Some Git hosts answer Git's protocol only to an agent whose name begins so.
        let client = || {
            Client::builder()
                .user_agent(concat!("git/2 (kbind ", env!("CARGO_PKG_VERSION"), ")"))
                .dns_resolver(Arc::new(Resolver))
                .redirect(redirect::Policy::none())
                .connect_timeout(SILENCE)
        };
        let build =
            |client: reqwest::ClientBuilder| client.build().map_err(|error| Error(causes(error)));
        Ok(Self {
            downloads: build(client().read_timeout(SILENCE).timeout(DEADLINE))?,
            uploads: build(client().timeout(UPLOAD_DEADLINE))?,
        })
    }

    /// The body at `url`.
    pub async fn get(&self, url: &str, login: &Login) -> Result<Bytes> {
        self.locate(url, login).await.map(|(_, body)| body)
    }

    /// [`Self::get`], and where the redirects have led.
    pub async fn locate(&self, url: &str, login: &Login) -> Result<(Url, Bytes)> {
        let answer = self
            .send(&Request::new(Method::GET, "*/*", MAX_BYTES), url, login)
            .await?
            .success(&format!("get {}", shown(url)))?;
        Ok((answer.url, answer.body))
    }

    /// Requires that `host` leads to no address that is kept from users, for a program that will
    /// connect to it.
    pub async fn check_host(host: &str) -> Result<()> {
        resolve(host.trim_matches(['[', ']'])).await.map(drop)
    }

    /// The login goes only to the origin of `url`.
    pub(crate) async fn send(
        &self,
        request: &Request,
        url: &str,
        login: &Login,
    ) -> std::result::Result<Answer, Failure> {
        let Request {
            method,
            accept,
            limit,
            body,
        } = request;
        let first = Url::parse(url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let first =
            first.ok_or_else(|| Error(format!("{:?} is not an http or https URL", shown(url))))?;
        let unavailable = |message| Failure::new(Cause::Unavailable, Error(message));
        let failed = |error| unavailable(format!("cannot reach {}: {}", shown(url), causes(error)));
        let (mut next, client) = (
            first.clone(),
            body.as_ref()
                .filter(|(_, bytes)| !bytes.is_empty())
                .map_or(&self.downloads, |_| &self.uploads),
        );
        for _ in 0..=MAX_REDIRECTS {
            check(&next)?;
            let mut request = client
                .request(method.clone(), next.clone())
                .header(ACCEPT, *accept);
            if let Some((media_type, bytes)) = body {
                request = request
                    .header(CONTENT_TYPE, *media_type)
                    .header(CONTENT_LENGTH, bytes.len())
                    .body(bytes.clone());
            }
            if let Some(header) = login.header().filter(|_| next.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, header);
            }
            let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
            let location = response
                .headers()
                .get(LOCATION)
                .and_then(|it| next.join(it.to_str().ok()?).ok());
            match location.filter(|_| response.status().is_redirection()) {
                Some(to) if to.scheme() == "https" || to.scheme() == next.scheme() => next = to,
                Some(_) => {
                    return Err(unavailable(format!(
                        "{} redirects away from https",
                        shown(url)
                    )));
                }
                None => {
                    while let Some(chunk) = response.chunk().await.map_err(failed)? {
                        if body.len() + chunk.len() > *limit {
                            return Err(Failure::new(
                                Cause::TooLarge,
                                Error(format!("{} is larger than {} MiB", shown(url), limit >> 20)),
                            ));
                        }
                        body.extend_from_slice(&chunk);
                    }
                    let mut headers = response.headers().clone();
                    // Another host may not ask for the login either.
                    if next.origin() != first.origin() {
                        headers.remove(WWW_AUTHENTICATE);
                    }
                    return Ok(Answer {
                        url: next,
                        status: response.status(),
                        headers,
                        body: body.into(),
                    });
                }
            }
        }
        Err(unavailable(format!(
            "{} redirects more than {MAX_REDIRECTS} times",
            shown(url)
        )))
    }
}

impl Answer {
    /// `action` goes on from "cannot".
    pub fn success(self, action: &str) -> std::result::Result<Self, Failure> {
        let (cause, hint) = match self.status.as_u16() {
            200..=299 => return Ok(self),
            401 | 403 => (Cause::Denied, "; check the name and the credentials"),
            404 => (Cause::Missing, ""),
            408 | 429 | 500.. => (Cause::Unavailable, ""),
            _ => (Cause::Invalid, ""),
        };
        Err(Failure::new(
            cause,
            Error(format!(
                "cannot {action}: the server answers {}{hint}",
                self.status
            )),
        ))
    }
}

/// `url` without the parts that may hold a credential.
pub fn shown(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    match url.split_once("://") {
        Some((scheme, rest)) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            format!(
                "{scheme}://{}{path}",
                authority.rsplit('@').next().unwrap_or_default()
            )
        }
        None => url.to_owned(),
    }
}

fn causes(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "no answer in time".into();
    }
    let error = error.without_url();
    let last = std::iter::successors(error.source(), |error| (*error).source()).last();
    last.map_or_else(|| error.to_string(), ToString::to_string)
}

/// Link-local addresses, and the two metadata addresses of clouds that lie outside those ranges.
fn is_kept(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local() || ip == Ipv4Addr::new(100, 100, 100, 200),
        IpAddr::V6(ip) => {
            ip.is_unicast_link_local() || ip == Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)
        }
    }
}

fn allow(address: IpAddr) -> Result<()> {
    if is_kept(address) {
        return Err(Error(format!(
            "{address} is a link-local or metadata address, which is never fetched from"
        )));
    }
    Ok(())
}

fn check(url: &Url) -> Result<()> {
    match url.host() {
        Some(Host::Ipv4(ip)) => allow(ip.into()),
        Some(Host::Ipv6(ip)) => allow(ip.into()),
        _ => Ok(()),
    }
}

async fn resolve(host: &str) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host((host, 0)).await;
    let found = found.map_err(|error| Error(format!("cannot resolve {host}: {error}")))?;
    found
        .map(|address| allow(address.ip()).map(|()| address))
        .collect()
}

struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(resolve(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_refused_in_every_spelling() {
        let is_refused =
            |host: &str| check(&Url::parse(&format!("http://{host}/")).unwrap()).is_err();
        for host in [
            "169.254.0.7",
            "2851995655",
            "0xa9.0xfe.0.7",
            "[::ffff:169.254.0.7]",
            "[fe80::7]",
        ] {
            assert!(is_refused(host), "{host}");
        }
        assert!(!is_refused("10.0.0.7") && !is_refused("127.0.0.1"));
    }

    #[test]
    fn a_url_is_shown_without_its_credentials() {
        assert_eq!(
            shown("https://me:p@ss@example.com/a@b.tgz?token=x"),
            "https://example.com/a@b.tgz"
        );
    }
}
