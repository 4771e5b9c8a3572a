//! From a request's bearer token or cookie to a [`Caller`].
//!
//! An OIDC login ends in a token that we sign. A token of the provider's cluster is checked by
//! TokenReview at each use; for the portal it travels sealed in the cookie, so the session ends
//! with the token. Signing out ends either kind through [`logouts`].

mod caller;
mod claims;
pub mod delivery;
mod groups;
mod keys;
mod logouts;
mod oidc;
mod redirect;
pub mod routes;
mod session;
mod token_review;

use std::{sync::Arc, time::Duration};

use axum_extra::extract::CookieJar;
pub use caller::{Caller, is_team_name};
use http::{HeaderMap, header};
use jiff::Timestamp;
use kbind_api::{
    gateway::{AUTH_KUBERNETES, AUTH_OIDC, paths},
    logouts::Session,
    names,
};
use kbind_client::failure::causes;
use kbind_service::Service;
use openidconnect::{ClientId, IssuerUrl, RedirectUrl};
pub use redirect::Target;
use secrecy::ExposeSecret;
use url::Url;

use crate::{
    config::{Misconfigured, read_authority, read_text},
    error::{Error, Result},
    flags::{Flags, LoginFlags},
    metrics,
};

/// Begins a cookie that holds a sealed token of the cluster.
const SEALED: &str = "sealed.";
const CLUSTER_TOKEN: &str = "cluster token";
const MAX_CLUSTER_TOKEN: usize = 16 << 10;

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Error::internal("the system gives no random numbers"))?;
    Ok(bytes)
}

/// The state of the routes that serve logins.
type State = axum::extract::State<Arc<Login>>;

/// How people log in with a browser.
enum Browser {
    Oidc(Box<oidc::Provider>),
    Demo,
}

pub struct Login {
    pub keys: keys::Keyring,
    pub logouts: logouts::Register,
    browser: Option<Browser>,
    reviewer: Option<token_review::Reviewer>,
    admin_groups: Vec<String>,
    origin: String,
    secure: bool,
    ttl: Duration,
}

/// What can be told of a request without asking the API server.
#[derive(Clone)]
pub enum Credential {
    Known(Caller),
    Unreviewed(secrecy::SecretString, Option<Session>),
    Refused(Error),
}

impl Login {
    pub fn new(flags: &Flags, url: &Url, service: &Service) -> Result<Self, Misconfigured> {
        let (login, origin) = (&flags.login, url.origin().ascii_serialization());
        let refuse = |message: &str| Err(Misconfigured(message.to_owned()));
        let browser = match (given(login.oidc_issuer_url.as_ref()), login.oidc_mock) {
            (Some(_), true) => return refuse("give either --oidc-mock or --oidc-issuer-url"),
            (Some(issuer), false) => {
                Some(Browser::Oidc(Box::new(provider(login, issuer, &origin)?)))
            }
            (None, true) if redirect::is_loopback(url) => {
                tracing::warn!(
                    "--oidc-mock is on: anyone who reaches this gateway can log in as anyone"
                );
                Some(Browser::Demo)
            }
            (None, true) => {
                return refuse(
                    "--oidc-mock lets anyone in, so it needs a loopback --external-url, such as http://localhost:8080",
                );
            }
            (None, false) if login.kubernetes_auth => None,
            (None, false) => {
                return refuse(
                    "nobody could log in: give --kubernetes-auth, --oidc-issuer-url or, for a demo, --oidc-mock",
                );
            }
        };
        let list = |items: &[String]| {
            items
                .iter()
                .map(|item| item.trim().to_owned())
                .filter(|item| !item.is_empty())
                .collect()
        };
        Ok(Self {
            keys: keys::Keyring::start(&flags.keys, service)?,
            logouts: logouts::Register::start(service, login.session_ttl),
            browser,
            reviewer: login.kubernetes_auth.then(|| {
                token_review::Reviewer::new(
                    kbind_client::retrying(service.client.clone()),
                    list(&login.kubernetes_auth_audiences),
                )
            }),
            admin_groups: list(&login.admin_groups()),
            secure: url.scheme() == "https",
            origin,
            ttl: login.session_ttl,
        })
    }

    pub fn methods(&self) -> Vec<String> {
        let methods = [
            (AUTH_OIDC, self.browser.is_some()),
            (AUTH_KUBERNETES, self.reviewer.is_some()),
        ];
        methods
            .into_iter()
            .filter(|(_, on)| *on)
            .map(|(method, _)| method.to_owned())
            .collect()
    }

    pub fn is_demo(&self) -> bool {
        matches!(self.browser, Some(Browser::Demo))
    }

    pub fn credential(&self, headers: &HeaderMap) -> Credential {
        self.inspect(headers).unwrap_or_else(Credential::Refused)
    }

    fn inspect(&self, headers: &HeaderMap) -> Result<Credential> {
        let mut sealed_session = None;
        let token = if let Some(header) = headers.get(header::AUTHORIZATION) {
            let parts = header
                .to_str()
                .ok()
                .and_then(|header| header.split_once(' '));
            let (_, token) = parts
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .ok_or_else(|| {
                    Error::unauthorized("the Authorization header must be `Bearer <token>`")
                })?;
            token.trim().to_owned()
        } else {
            let cookie = session::load(&CookieJar::from_headers(headers));
            let cookie = cookie.ok_or_else(|| {
                Error::unauthorized(format!(
                    "you are not logged in; run `kbind login {}`",
                    self.origin
                ))
            })?;
            match cookie.strip_prefix(SEALED) {
                Some(sealed) => {
                    let opened = self.keys.get()?.open(CLUSTER_TOKEN, sealed);
                    let (token, began, expiry) = opened.ok_or_else(session::invalid)?;
                    let id = names::digest(sealed, session::ID_DIGITS);
                    sealed_session = Some(Session { id, began, expiry });
                    token
                }
                None if session::is_ours(&cookie) => cookie,
                None => return Err(session::invalid()),
            }
        };
        if session::is_ours(&token) {
            let caller = session::verify(&*self.keys.get()?, &self.origin, &token)?;
            // A login ends when its way of logging in is turned off, above all a demo's.
            return if self.issuer() == Some(&caller.issuer) {
                Ok(Credential::Known(caller))
            } else {
                Err(session::invalid())
            };
        }
        let reviewer = self.reviewer.as_ref().ok_or_else(session::invalid)?;
        Ok(match reviewer.remembered(&token) {
            Some(caller) => Credential::Known(caller.in_session(sealed_session)),
            None => Credential::Unreviewed(token.into(), sealed_session),
        })
    }

    fn issuer(&self) -> Option<&str> {
        self.browser.as_ref().map(|browser| match browser {
            Browser::Oidc(provider) => provider.issuer.as_str(),
            Browser::Demo => caller::DEMO,
        })
    }

    pub async fn identify(&self, credential: Credential) -> Result<Caller> {
        let mut caller = match credential {
            Credential::Known(caller) => caller,
            Credential::Unreviewed(token, session) => {
                let caller = self.review(token.expose_secret()).await?;
                caller.in_session(session)
            }
            Credential::Refused(error) => return Err(error),
        };
        if let Some(session) = &caller.session {
            self.logouts.check(&caller.subject(), session)?;
        }
        caller.admin = self
            .admin_groups
            .iter()
            .any(|group| caller.groups.contains(group));
        Ok(caller)
    }

    /// Ends the login that a request carries. A token of the cluster is not ours to end.
    async fn sign_out(&self, headers: &HeaderMap) -> Result<()> {
        let caller = self.identify(self.credential(headers)).await?;
        let session = caller.session.as_ref().ok_or_else(|| {
            Error::conflict(
                "this is a token of the provider's cluster, which works until that cluster ends it",
            )
        })?;
        self.logouts.end(&caller.subject(), Some(session)).await?;
        tracing::info!(subject = caller.subject(), "signed out");
        Ok(())
    }

    async fn review(&self, token: &str) -> Result<Caller> {
        let reviewer = self.reviewer.as_ref().ok_or_else(session::invalid)?;
        if token.is_empty() || token.len() > MAX_CLUSTER_TOKEN {
            return Err(session::invalid());
        }
        let caller = reviewer.review(token).await;
        metrics::login("kubernetes", caller.as_ref().err());
        caller
    }

    /// What a portal session's cookies hold for a token of the provider's cluster.
    pub async fn seal_cluster_token(&self, token: &str) -> Result<String> {
        self.review(token).await?;
        let now = Timestamp::now();
        let expiry = now + self.ttl;
        let content = (token, now.as_second(), expiry.as_second());
        let sealed = self.keys.get()?.seal(CLUSTER_TOKEN, &content, expiry)?;
        Ok(format!("{SEALED}{sealed}"))
    }

    /// Ends a login: counts it, logs it, and signs its token.
    fn admit(&self, method: &str, caller: Result<Caller>) -> Result<String> {
        let token = caller.and_then(|caller| {
            let token = session::sign(
                &*self.keys.get()?,
                &self.origin,
                &caller,
                Timestamp::now() + self.ttl,
            )?;
            tracing::info!(method, subject = caller.subject(), "logged in");
            Ok(token)
        });
        metrics::login(method, token.as_ref().err());
        token
    }
}

/// Charts and scripts pass an empty flag for one that is not set.
fn given(flag: Option<&String>) -> Option<String> {
    flag.filter(|value| !value.is_empty()).cloned()
}

fn provider(
    flags: &LoginFlags,
    issuer: String,
    origin: &str,
) -> Result<oidc::Provider, Misconfigured> {
    let bad = |flag: &str, error: &(dyn std::error::Error + 'static)| {
        Misconfigured(format!("{flag}: {}", causes(error)))
    };
    let issuer = IssuerUrl::new(issuer).map_err(|error| bad("--oidc-issuer-url", &error))?;
    if issuer.url().scheme() != "https" && !redirect::is_loopback(issuer.url()) {
        tracing::warn!(
            "--oidc-issuer-url is not https: whoever is on the way to it can log in as anyone"
        );
    }
    if let Ok(url) = issuer.parse() {
        kbind_client::proxy::from_env(&url).map_err(|error| Misconfigured(error.to_string()))?;
    }
    let client_secret = match &flags.oidc_client_secret_file {
        Some(path) => Some(read_text("--oidc-client-secret-file", path)?),
        None => flags
            .oidc_client_secret
            .as_ref()
            .map(|secret| secret.expose_secret().to_owned()),
    };
    let ca = flags
        .oidc_ca_file
        .as_ref()
        .map(|path| read_authority("--oidc-ca-file", path))
        .transpose()?;
    let redirect_url = given(flags.oidc_redirect_url.as_ref())
        .unwrap_or_else(|| format!("{origin}{}", paths::CALLBACK));
    let scopes = flags
        .oidc_scopes
        .iter()
        .flat_map(|scopes| scopes.split_whitespace());
    Ok(oidc::Provider {
        issuer,
        client_id: ClientId::new(flags.oidc_client_id.clone().unwrap_or_default()),
        client_secret: client_secret
            .as_deref()
            .map(str::trim)
            .filter(|secret| !secret.is_empty())
            .map(Into::into),
        redirect_url: RedirectUrl::new(redirect_url)
            .map_err(|error| bad("--oidc-redirect-url", &error))?,
        scopes: scopes
            .filter(|scope| *scope != "openid")
            .map(str::to_owned)
            .collect(),
        mapping: claims::Mapping {
            username_claim: flags.oidc_username_claim.clone(),
            groups_claim: given(flags.oidc_groups_claim.as_ref()),
            trust_email: flags.oidc_trust_email,
            required: flags.oidc_required_claim.clone(),
        },
        http: oidc::http_client(ca.as_ref().map(String::as_bytes))
            .map_err(|error| bad("--oidc-ca-file", &error))?,
    })
}
