//! The identity provider: the code flow with PKCE, the device grant, and ID tokens.
//!
//! Its metadata and keys are fetched anew for each login, so an outage or a new key needs no
//! restart. What a login must remember between its steps travels sealed with the client.

use std::time::Duration;

use jiff::Timestamp;
use kbind_api::gateway::DeviceLogin;
use kbind_client::failure::causes;
use kbind_client::proxy;
use openidconnect::{
    AdditionalProviderMetadata, ClientId, ClientSecret, CsrfToken, HttpRequest, HttpResponse,
    IssuerUrl, Nonce, PkceCodeChallenge, ProviderMetadata, RedirectUrl, Scope,
    core::{
        CoreAuthDisplay, CoreAuthenticationFlow, CoreClaimName, CoreClaimType, CoreClient,
        CoreClientAuthMethod, CoreGrantType, CoreIdToken, CoreIdTokenVerifier, CoreJsonWebKey,
        CoreJweContentEncryptionAlgorithm, CoreJweKeyManagementAlgorithm, CoreResponseMode,
        CoreResponseType, CoreSubjectIdentifierType,
    },
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{
    Caller,
    claims::{self, Mapping},
};
use crate::error::{Error, Result, quoted};

const DEVICE_GRANT: (&str, &str) = ("grant_type", "urn:ietf:params:oauth:grant-type:device_code");
/// How often a request is sent again after a 429, and the longest wait for that.
const RETRIES: u32 = 3;
const MAX_RETRY_AFTER: u64 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct DeviceMetadata {
    device_authorization_endpoint: Option<String>,
}

impl AdditionalProviderMetadata for DeviceMetadata {}

type Metadata = ProviderMetadata<
    DeviceMetadata,
    CoreAuthDisplay,
    CoreClientAuthMethod,
    CoreClaimName,
    CoreClaimType,
    CoreGrantType,
    CoreJweContentEncryptionAlgorithm,
    CoreJweKeyManagementAlgorithm,
    CoreJsonWebKey,
    CoreResponseMode,
    CoreResponseType,
    CoreSubjectIdentifierType,
>;

pub struct Provider {
    pub issuer: IssuerUrl,
    pub client_id: ClientId,
    pub client_secret: Option<SecretString>,
    pub redirect_url: RedirectUrl,
    /// Without `openid`, which is always asked for.
    pub scopes: Vec<String>,
    pub mapping: Mapping,
    pub http: reqwest::Client,
}

/// The secrets of one browser login.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
}

pub enum DevicePoll {
    Pending { slow_down: bool },
    Done(Caller),
}

/// A client that trusts `ca` alone, if given, and chooses proxies as kubectl does.
pub fn http_client(ca: Option<&[u8]>) -> reqwest::Result<reqwest::Client> {
    let choose = |url: &Url| {
        Some(
            proxy::from_env(&url.as_str().parse().ok()?)
                .ok()??
                .to_string(),
        )
    };
    let mut builder = reqwest::Client::builder()
        .proxy(reqwest::Proxy::custom(choose))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(10));
    if let Some(pem) = ca {
        builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem)?);
    }
    builder.build()
}

impl Provider {
    /// The page to send the browser to.
    pub async fn begin(&self) -> Result<(Url, Attempt)> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = CoreClient::from_provider_metadata(
            self.discover().await?,
            self.client_id.clone(),
            None,
        )
        .set_redirect_uri(self.redirect_url.clone())
        .authorize_url(
            CoreAuthenticationFlow::AuthorizationCode,
            CsrfToken::new_random,
            Nonce::new_random,
        )
        .add_scopes(self.scopes.iter().cloned().map(Scope::new))
        .set_pkce_challenge(challenge)
        .url();
        let attempt = Attempt {
            state: state.into_secret(),
            nonce: nonce.secret().clone(),
            verifier: verifier.into_secret(),
        };
        Ok((url, attempt))
    }

    pub async fn finish(&self, attempt: &Attempt, code: &str) -> Result<Caller> {
        let metadata = self.discover().await?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &attempt.verifier),
            ("redirect_uri", self.redirect_url.as_str()),
        ];
        let answer = self.request_token(&metadata, &form).await?;
        match answer["error"].as_str() {
            None => self.caller(&metadata, &answer, Some(&attempt.nonce)).await,
            Some("invalid_grant") => Err(Error::bad_request(
                "this login was already used or has expired; log in again",
            )),
            Some(_) => Err(refusal(&answer)),
        }
    }

    /// Begins a device login. Its `device_code` is the identity provider's own, and comes with the
    /// PKCE verifier that polls need.
    pub async fn begin_device(&self) -> Result<(DeviceLogin, String)> {
        let metadata = self.discover().await?;
        let Some(endpoint) = &metadata.additional_metadata().device_authorization_endpoint else {
            return Err(Error::not_found(
                "the identity provider offers no device login; log in with a browser",
            ));
        };
        let scope = format!("openid {}", self.scopes.join(" "));
        if self.client_secret.is_some() && self.is_dex(&metadata, endpoint) {
            return Err(Error::not_found(
                "Dex would show the gateway's client secret to whoever begins a device login; log in with a browser, or ask the provider's admin for a public client",
            ));
        }
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let form = [
            ("scope", scope.trim_end()),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
        ];
        let answer = self.post(&metadata, endpoint, &form).await?;
        let text = |key: &str| answer[key].as_str().map(str::to_owned);
        let (Some(device_code), Some(user_code), Some(verification_url)) = (
            text("device_code"),
            text("user_code"),
            text("verification_uri").or_else(|| text("verification_url")),
        ) else {
            return Err(refusal(&answer));
        };
        let lifetime = answer["expires_in"].as_u64().unwrap_or(600).min(3600);
        let login = DeviceLogin {
            device_code,
            user_code,
            verification_url,
            verification_url_complete: text("verification_uri_complete"),
            interval_seconds: answer["interval"].as_u64().unwrap_or(5).clamp(1, 60),
            expires_at: Timestamp::now() + Duration::from_secs(lifetime),
        };
        Ok((login, verifier.into_secret()))
    }

    /// Dex copies the secret of a device request into a URL for the user's browser. Its metadata
    /// names no product, but its paths are fixed.
    fn is_dex(&self, metadata: &Metadata, device_endpoint: &str) -> bool {
        let issuer = self.issuer.trim_end_matches('/');
        [
            (device_endpoint, "/device/code"),
            (metadata.authorization_endpoint().as_str(), "/auth"),
            (metadata.jwks_uri().as_str(), "/keys"),
        ]
        .into_iter()
        .all(|(url, path)| url.strip_prefix(issuer) == Some(path))
    }

    /// Asks once. The library's device grant would loop, and the next poll may reach another replica.
    pub async fn poll_device(&self, device_code: &str, verifier: &str) -> Result<DevicePoll> {
        let metadata = self.discover().await?;
        let form = [
            DEVICE_GRANT,
            ("device_code", device_code),
            ("code_verifier", verifier),
        ];
        let answer = self.request_token(&metadata, &form).await?;
        match answer["error"].as_str() {
            None => self
                .caller(&metadata, &answer, None)
                .await
                .map(DevicePoll::Done),
            Some("authorization_pending") => Ok(DevicePoll::Pending { slow_down: false }),
            Some("slow_down") => Ok(DevicePoll::Pending { slow_down: true }),
            Some("access_denied") => Err(Error::forbidden(
                "the login was declined at the identity provider",
            )),
            Some("expired_token" | "invalid_grant") => Err(device_expired()),
            Some(_) => Err(refusal(&answer)),
        }
    }

    async fn discover(&self) -> Result<Metadata> {
        let http = self.http.clone();
        let send = move |request| send(http.clone(), request);
        Metadata::discover_async(self.issuer.clone(), &send)
            .await
            .map_err(|error| self.unavailable(&error))
    }

    fn unavailable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::bad_gateway(format!(
            "the identity provider at {} is unavailable ({}); try again shortly",
            self.issuer.as_str(),
            causes(error)
        ))
    }

    async fn request_token(&self, metadata: &Metadata, form: &[(&str, &str)]) -> Result<Value> {
        let endpoint = metadata
            .token_endpoint()
            .ok_or_else(|| Error::bad_gateway("the identity provider names no token endpoint"))?;
        self.post(metadata, endpoint, form).await
    }

    /// Posts a form as our client. An OAuth error is an answer like any other.
    ///
    /// A request names the client in one way only, as RFC 6749 says and Okta insists.
    async fn post(
        &self,
        metadata: &Metadata,
        endpoint: &str,
        form: &[(&str, &str)],
    ) -> Result<Value> {
        let request = || self.http.post(endpoint);
        let named = [form, &[("client_id", self.client_id.as_str())]].concat();
        // A poll is sent again anyway, and sooner would only be slowed down further.
        let retries = if form.contains(&DEVICE_GRANT) {
            0
        } else {
            RETRIES
        };
        let Some(secret) = self.client_secret.as_ref().map(ExposeSecret::expose_secret) else {
            return self.answer(request().form(&named), retries).await;
        };
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes = |method| methods.is_some_and(|methods| methods.contains(&method));
        let takes_basic = methods.is_none() || takes(CoreClientAuthMethod::ClientSecretBasic);
        if takes(CoreClientAuthMethod::ClientSecretPost) || !takes_basic {
            let form = [named.as_slice(), &[("client_secret", secret)]].concat();
            let answer = self.answer(request().form(&form), retries).await?;
            // Some providers take both ways, but hold each client to the one that it registered.
            let is_refused = matches!(
                answer["error"].as_str(),
                Some("invalid_client" | "unauthorized_client")
            );
            if !(is_refused && takes_basic) {
                return Ok(answer);
            }
        }
        // RFC 6749, section 2.3.1.
        let encode =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let request = request().basic_auth(encode(&self.client_id), Some(encode(secret)));
        self.answer(request.form(form), retries).await
    }

    async fn answer(&self, request: reqwest::RequestBuilder, retries: u32) -> Result<Value> {
        let answer = async {
            let request = request.header(http::header::ACCEPT, "application/json");
            let response = execute(&self.http, request.build()?, retries).await?;
            if response.status().is_server_error() {
                response.error_for_status_ref()?;
            }
            response.json().await
        };
        answer.await.map_err(|error| self.unavailable(&error))
    }

    async fn caller(
        &self,
        metadata: &Metadata,
        answer: &Value,
        nonce: Option<&str>,
    ) -> Result<Caller> {
        let mut claims = self.verify(metadata, answer, nonce)?;
        // In the code flow a provider may keep all but `sub` for its UserInfo endpoint.
        if self.mapping.lacks(&claims)
            && let Some(endpoint) = metadata.userinfo_endpoint()
            && let Some(token) = answer["access_token"].as_str()
        {
            let info = async {
                let request = self.http.get(endpoint.as_str()).bearer_auth(token);
                let response = execute(&self.http, request.build()?, RETRIES).await?;
                response.error_for_status()?.json().await
            };
            match info.await {
                Ok(info) => claims::complete(&mut claims, info),
                // Many leave the claim out for a user in no group, who must still get in.
                Err(error) => tracing::warn!(error = causes(&error), "cannot read UserInfo"),
            }
        }
        self.mapping.caller(self.issuer.as_str(), &claims)
    }

    /// The claims of the answer's ID token.
    fn verify(&self, metadata: &Metadata, answer: &Value, nonce: Option<&str>) -> Result<Value> {
        let invalid = |error: &(dyn std::error::Error + 'static)| {
            Error::bad_gateway(format!(
                "the identity provider's ID token is not valid: {}",
                causes(error)
            ))
        };
        let raw = answer["id_token"]
            .as_str()
            .ok_or_else(|| Error::bad_gateway("the identity provider sent no ID token"))?;
        let (id, issuer, keys) = (
            self.client_id.clone(),
            self.issuer.clone(),
            metadata.jwks().clone(),
        );
        let verifier = match &self.client_secret {
            Some(secret) => CoreIdTokenVerifier::new_confidential_client(
                id,
                ClientSecret::new(secret.expose_secret().to_owned()),
                issuer,
                keys,
            ),
            None => CoreIdTokenVerifier::new_public_client(id, issuer, keys),
        }
        .set_allowed_algs(metadata.id_token_signing_alg_values_supported().clone())
        // As the Kubernetes API server: we must be among the audiences, and others may be too.
        .set_other_audience_verifier_fn(|_| true);
        let same_nonce = |sent: Option<&Nonce>| match nonce {
            Some(ours) if sent.is_none_or(|sent| sent.secret() != ours) => {
                Err("it belongs to another login".to_owned())
            }
            _ => Ok(()),
        };
        let token: CoreIdToken = raw.parse().map_err(|error| invalid(&error))?;
        token
            .claims(&verifier, same_nonce)
            .map_err(|error| invalid(&error))?;
        // Verified just above; read again, since the admin may name any claim.
        jsonwebtoken::dangerous::insecure_decode_claims(raw).map_err(|error| invalid(&error))
    }
}

pub fn device_expired() -> Error {
    Error::gone("this device login is unknown, was already used or has expired; log in again")
}

fn refusal(answer: &Value) -> Error {
    let text = |key: &str| quoted(answer[key].as_str().unwrap_or_default());
    Error::bad_gateway(format!(
        "the identity provider refused the gateway with {}: {}; tell the provider's admin",
        text("error"),
        text("error_description")
    ))
}

async fn execute(
    http: &reqwest::Client,
    request: reqwest::Request,
    retries: u32,
) -> reqwest::Result<reqwest::Response> {
    for copy in (0..retries).map_while(|_| request.try_clone()) {
        let response = http.execute(copy).await?;
        let asked = response.headers().get(http::header::RETRY_AFTER);
        let seconds = asked.and_then(|value| value.to_str().ok()?.parse().ok());
        let seconds = seconds.unwrap_or(1);
        if response.status() != http::StatusCode::TOO_MANY_REQUESTS || seconds > MAX_RETRY_AFTER {
            return Ok(response);
        }
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
    http.execute(request).await
}

async fn send(http: reqwest::Client, request: HttpRequest) -> reqwest::Result<HttpResponse> {
    let response = execute(&http, request.try_into()?, RETRIES).await?;
    let (status, headers) = (response.status(), response.headers().clone());
    let mut answer = HttpResponse::new(response.bytes().await?.into());
    *answer.status_mut() = status;
    *answer.headers_mut() = headers;
    Ok(answer)
}
