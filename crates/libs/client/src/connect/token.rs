//! A bearer token that can be replaced under a running client, so that no watch has to start anew.

use std::sync::{Arc, PoisonError, RwLock};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use kube::Config;
use secrecy::ExposeSecret;

use crate::tunnel::api_server;

/// Until it is set, a client sends the credentials that it was built with. Clones share one token.
#[derive(Clone, Default)]
pub struct Token(Arc<RwLock<Option<Renewed>>>);

struct Renewed {
    header: HeaderValue,
    /// The token that opens the tunnel, if the API server is reached through one.
    tunnel: Option<String>,
}

impl Token {
    /// Takes the token of `new`, if it has one and leads to the same place as `old`.
    pub fn follow(&self, old: &Config, new: &Config) -> bool {
        fn place(config: &Config) -> impl PartialEq {
            (
                (
                    &config.cluster_url,
                    config
                        .proxy_url
                        .as_ref()
                        .map(|url| api_server::split(url).0),
                    &config.default_namespace,
                ),
                (
                    &config.root_cert,
                    &config.tls_server_name,
                    config.accept_invalid_certs,
                ),
                (
                    config.auth_info.token.is_some(),
                    &config.auth_info.impersonate,
                ),
            )
        }
        let token = new
            .auth_info
            .token
            .as_ref()
            .filter(|_| place(old) == place(new));
        let header = token.map(|token| format!("Bearer {}", token.expose_secret()));
        let Some(Ok(mut header)) = header.map(HeaderValue::try_from) else {
            return false;
        };
        header.set_sensitive(true);
        let tunnel = new.proxy_url.as_ref();
        let tunnel = tunnel.and_then(|url| api_server::split(url).1);
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(Renewed { header, tunnel });
        true
    }

    pub(super) fn for_tunnel(&self) -> Option<String> {
        let renewed = self.0.read().unwrap_or_else(PoisonError::into_inner);
        renewed.as_ref()?.tunnel.clone()
    }

    pub(super) fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(Renewed { header, .. }) =
            &*self.0.read().unwrap_or_else(PoisonError::into_inner)
        {
            headers.insert(AUTHORIZATION, header.clone());
        }
    }
}
