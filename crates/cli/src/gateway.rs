//! The gateway's HTTP API, with each kind of failure turned into a cause and a next step.

mod address;

use std::time::Duration;

pub use address::Address;
use http::header::{ACCEPT, LOCATION, RETRY_AFTER};
use http::{Method, StatusCode};
use kbind_api::gateway::{
    BindResponse, BundleBody, Catalog, CatalogExport, ErrorBody, ExportDetail, GrantInfo, Grants,
    paths,
};
use kbind_bundle::Bundle;
use reqwest::{Certificate, Client, Proxy, RequestBuilder, Response, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::failure::{Failure, Result, root_cause, tolerate};
use crate::input;
use crate::options::Global;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A bind may take the gateway 30 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_ANSWER_MIB: usize = 32;
/// How often a request is sent again, as by kubectl.
const RETRIES: usize = 10;
const AFTER_LOSS: Duration = Duration::from_millis(200);
/// The longest header that a default nginx takes.
const PROXY_HEADER: usize = 8000;

pub struct Gateway {
    pub address: Address,
    /// The private CA that is trusted in place of the system's, as PEM.
    pub authority: Option<String>,
    client: Client,
    /// For how long a request is tried again.
    patience: Duration,
    token: Option<SecretString>,
    /// The next step when the token is refused.
    renewal: String,
}

/// By kubectl's rules, so that one set of variables serves for the gateway and for clusters.
fn proxy(address: &Address) -> Result<Option<Proxy>> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Failure::new(format!("cannot choose a proxy for {address}: {cause}"))
            .next("Correct the variable, or unset it.")
    };
    let url = address.to_string().parse().map_err(|e| unusable(&e))?;
    let proxy = kbind_client::proxy::from_env(&url).map_err(|e| unusable(&e))?;
    let proxy = proxy.map(|proxy| Proxy::all(proxy.to_string()));
    proxy.transpose().map_err(|e| unusable(&e.without_url()))
}

impl Gateway {
    /// `saved` is the CA to trust unless the user names one.
    pub fn new(address: Address, saved: Option<&String>, global: &Global) -> Result<Self> {
        let given = global
            .ca_file
            .as_deref()
            .map(input::certificates)
            .transpose()?;
        let given = given.map(|pem| String::from_utf8_lossy(&pem).into_owned());
        let authority = given.or_else(|| saved.cloned());
        let mut client = Client::builder()
            .user_agent(concat!("kbind/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT.min(global.timeout));
        client = match proxy(&address)? {
            Some(proxy) => client.proxy(proxy),
            None => client.no_proxy(),
        };
        if let Some(pem) = &authority {
            let roots = Certificate::from_pem_bundle(pem.as_bytes());
            client = client.tls_certs_only(roots.unwrap_or_default());
        } else if address.to_string().starts_with("http:") {
            // Needs no roots, which a bare container lacks.
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|e| {
            Failure::new(format!("cannot set up TLS: {}", root_cause(&e)))
                .next("Install your system's CA certificates, or pass --ca-file.")
        })?;
        Ok(Self {
            address,
            authority,
            client,
            patience: REQUEST_TIMEOUT.min(global.timeout),
            token: None,
            renewal: String::new(),
        })
    }

    pub fn with_token(self, token: SecretString, renewal: &str) -> Self {
        Self {
            token: Some(token),
            renewal: renewal.to_owned(),
            ..self
        }
    }

    pub fn token(&self) -> Option<&SecretString> {
        self.token.as_ref()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.decode(&self.send(self.request(Method::GET, path)).await?)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.decode(
            &self
                .send(self.request(Method::POST, path).json(body))
                .await?,
        )
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(self.request(Method::DELETE, path))
            .await
            .map(drop)
    }

    /// The Grants that the caller may see.
    pub async fn grants(&self) -> Result<Vec<GrantInfo>> {
        Ok(self.get::<Grants>(paths::GRANTS).await?.grants)
    }

    /// The Grant of this name, or the only one for the Export of this name.
    pub async fn grant(&self, name: &str) -> Result<GrantInfo> {
        let all = self.grants().await?;
        let exact = all.iter().any(|grant| grant.name == name);
        let found: Vec<_> = all
            .iter()
            .filter(|grant| name == if exact { &grant.name } else { &grant.export })
            .collect();
        match found[..] {
            [grant] => Ok(grant.clone()),
            [] => Err(Failure::new(format!("you hold no Grant {name}"))
                .suggest(name, all.iter().map(|grant| grant.name.as_str()))
                .next("`kbind grants` lists them.")),
            _ => Err(
                Failure::new(format!("there are {} Grants for {name}", found.len()))
                    .next("Name one of them: `kbind grants` shows which cluster each is for."),
            ),
        }
    }

    /// An Export of the catalog, or the nearest name.
    pub async fn export(&self, name: &str) -> Result<ExportDetail> {
        if let Some(detail) = tolerate(&[404], self.get(&paths::export(name)).await)? {
            return Ok(detail);
        }
        // Go kbind's gateway has the catalog but no details.
        let Catalog { exports, .. } = self.get(paths::CATALOG).await?;
        let Some(export) = exports.iter().find(|export| export.name == name) else {
            return Err(self.no_such_export(name, &exports));
        };
        Ok(ExportDetail {
            export: export.clone(),
            isolation: "Shared".into(),
            approval: "Automatic".into(),
            conflict_policy: kbind_api::core::ConflictPolicy::Fail,
            limits: None,
            related_rules: Vec::new(),
            services: Vec::new(),
            logs: Vec::new(),
            verbs: Vec::new(),
            development: None,
            example: None,
            agent: None,
            schemas: Vec::new(),
        })
    }

    pub fn no_such_export(&self, name: &str, exports: &[CatalogExport]) -> Failure {
        Failure::new(format!(
            "{} offers you no Export named {name}",
            self.address
        ))
        .suggest(name, exports.iter().map(|export| export.name.as_str()))
        .next("`kbind catalog` lists what you may bind.")
    }

    /// Spends the pickup of a bind or a rotation. `wants_code` asks for one that enrols a key.
    pub async fn pick_up(&self, answer: &BindResponse, wants_code: bool) -> Result<Bundle> {
        let grant = &answer.grant;
        let path = match &answer.pickup_url {
            // Anything but a path could lead the token to another host.
            Some(path) if path.starts_with('/') => path,
            None if answer.pending => {
                if let Some(denial) = &answer.denied {
                    crate::screen::warn(&denial.describe());
                }
                return Err(Failure::new(format!(
                    "the request {grant} waits for approval by the provider's admin"
                ))
                .next("Run this command again once `kbind grants` shows it approved."));
            }
            _ => return Err(self.not_a_gateway("it gave no path to pick up the bundle")),
        };
        let options = match (wants_code, path.contains('?')) {
            (true, _) => "",
            (false, true) => "&code=false",
            (false, false) => "?code=false",
        };
        let BundleBody { bundle } = self.get(&format!("{path}{options}")).await?;
        Bundle::from_objects(&bundle).map_err(|e| {
            Failure::new(format!("nothing was applied, because {e}"))
                .next("A bundle is one Connection and one binding, with their Secret and roles. Tell the provider's admin.")
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .client
            .request(method, format!("{}{path}", self.address));
        let request = request.header(ACCEPT, "application/json");
        match &self.token {
            Some(token) => request.bearer_auth(token.expose_secret()),
            None => request,
        }
    }

    /// Sends a request again after a 429, which says that it was not carried out. If its connection
    /// closes with no answer, as when a proxy reloads, only one that can safely be repeated is.
    async fn exchange(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let (request, deadline) = (request.build()?, Instant::now() + self.patience);
        let repeatable = request.method().is_safe() || request.url().path().ends_with(paths::BIND);
        for copy in (0..RETRIES).map_while(|_| request.try_clone()) {
            let outcome = self.client.execute(copy).await;
            let pause = match &outcome {
                Ok(answer) if answer.status() == StatusCode::TOO_MANY_REQUESTS => {
                    let asked = answer.headers().get(RETRY_AFTER);
                    let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
                    Duration::from_secs(seconds.unwrap_or(1))
                }
                Err(error) if repeatable && !error.is_connect() && !error.is_timeout() => {
                    AFTER_LOSS
                }
                _ => return outcome,
            };
            if pause >= deadline.saturating_duration_since(Instant::now()) {
                return outcome;
            }
            sleep(pause).await;
        }
        self.client.execute(request).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        let answer = self.exchange(request).await;
        let mut answer = answer.map_err(|e| self.unreachable(e))?;
        let status = answer.status();
        if status.is_redirection() {
            let to = answer
                .headers()
                .get(LOCATION)
                .and_then(|to| to.to_str().ok());
            let to = to
                .and_then(|to| to.split("/api/").next())
                .unwrap_or_default();
            return Err(self.not_a_gateway(&format!("it redirects to {to:?}")));
        }
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(|e| self.unreachable(e))? {
            body.extend(chunk);
            if body.len() > MAX_ANSWER_MIB << 20 {
                return Err(self.not_a_gateway(&format!("its answer is over {MAX_ANSWER_MIB} MiB")));
            }
        }
        if status.is_success() {
            Ok(body)
        } else {
            Err(self.refusal(status, &body).status(status.as_u16()))
        }
    }

    fn decode<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body)
            .map_err(|_| self.not_a_gateway("its answer is not the JSON expected"))
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> Failure {
        let Ok(ErrorBody { error }) = serde_json::from_slice(body) else {
            if status == StatusCode::TOO_MANY_REQUESTS {
                return Failure::new(format!("{} keeps answering {status}", self.address))
                    .next("Wait a moment and try again.");
            }
            let size = self.token().map_or(0, |token| token.expose_secret().len());
            if matches!(status.as_u16(), 400 | 431) && size > PROXY_HEADER {
                return Failure::new(format!("{} answered {status} to a login of {size} bytes", self.address))
                    .next("Ask the provider's admin to let their proxy pass larger headers, or to send fewer groups.");
            }
            if status.is_server_error() {
                return Failure::new(format!("{} answered {status}", self.address))
                    .next("The gateway may be down. Try again, or tell the provider's admin.");
            }
            return self.not_a_gateway(&format!("it answered {status}"));
        };
        if status == StatusCode::UNAUTHORIZED {
            let cause = format!("{} does not accept your login: {error}", self.address);
            return Failure::new(cause).next(&self.renewal);
        }
        Failure::new(format!("the gateway answered: {error}")).next(match status.as_u16() {
            403 => "`kbind whoami` shows who you are, and in which groups.",
            404 => "Check the URL and the name. An older gateway may also lack this feature.",
            410 => "`kbind catalog` shows what is on offer.",
            429 => "Wait a moment and try again.",
            409 | 500.. => "Try again, or tell the provider's admin.",
            _ => "Correct the command and run it again.",
        })
    }

    fn not_a_gateway(&self, why: &str) -> Failure {
        Failure::new(format!(
            "{} does not answer as a kbind gateway: {why}",
            self.address
        ))
        .next(
            "Check the URL: it is that of the provider's portal, not of its Kubernetes API server.",
        )
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        // A pickup URL is a credential.
        let error = error.without_url();
        let cause = if error.is_timeout() {
            "it did not answer in time".into()
        } else {
            root_cause(&error)
        };
        let next = if cause.contains("certificate") && self.authority.is_some() {
            "Only the CA of --ca-file, or the one kept with your login, is trusted. Pass the right one, or drop the kept one with `kbind logout --local`."
        } else if cause.contains("certificate") {
            "If a private CA signed its certificate, pass that CA with --ca-file or KBIND_CA_FILE."
        } else if cause.contains("corrupt message") {
            "If it serves plain HTTP, begin its URL with http://."
        } else {
            "Check the URL, your network and any VPN or proxy. Bound services sync for hours without the gateway."
        };
        Failure::new(format!(
            "cannot reach the gateway {}: {cause}",
            self.address
        ))
        .next(next)
    }
}
