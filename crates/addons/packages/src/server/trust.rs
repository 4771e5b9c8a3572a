//! TLS between the API server and us, in both directions.
//!
//! Our certificate signs itself. It is kept in a Secret that all replicas share, and the APIService
//! is told to trust it. The API server shows a certificate of the CA that it publishes.

use std::convert::Infallible;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderMap;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kbind_api::names::manager::PACKAGES;
use kbind_client::{Api, Item, Key};
use kbind_controller::{Cache, Lookup, Writer, lock};
use kbind_service::readiness::Obstacle;
use kube::{Client, Resource};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const SECRET: &str = "kbind-packages-tls";
const API_SERVICE: &str = "v1alpha1.data.packaging.carvel.dev";
const RETRY: Duration = Duration::from_secs(2);

/// How the API server shows that it is itself, and whom it speaks for.
pub struct Proxy {
    names: Vec<String>,
    user_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

pub struct Trust {
    secret: (Key, Writer<Secret>),
    published: (Key, Writer<ConfigMap>),
    api_service: (Key, Writer<APIService>),
    current: Mutex<Option<(TlsAcceptor, Arc<Proxy>)>>,
    obstacle: Mutex<Option<(String, Obstacle)>>,
}

fn watch_one<K>(client: &Client, key: Key) -> (Key, Writer<K>)
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Send + Sync + 'static,
{
    let api = Api::of::<K>(client, PACKAGES);
    let query = api
        .query(&key.namespace)
        .fields(format!("metadata.name={}", key.name))
        .essential();
    (key, Writer::new(api, Cache::builder(client, query).start()))
}

impl Trust {
    pub fn start(client: &Client, namespace: &str) -> Self {
        let starting = "the aggregated API is starting";
        Self {
            secret: watch_one(client, Key::new(namespace, SECRET)),
            published: watch_one(
                client,
                Key::new("kube-system", "extension-apiserver-authentication"),
            ),
            api_service: watch_one(client, Key::cluster(API_SERVICE)),
            current: Mutex::default(),
            obstacle: Mutex::new(Some((starting.into(), Obstacle::new(starting.into())))),
        }
    }

    /// Follows the three objects. `/readyz` fails while one of them is of no use.
    pub async fn keep(&self) -> Infallible {
        let (secret, published, api_service) = (
            &self.secret.1.cache,
            &self.published.1.cache,
            &self.api_service.1.cache,
        );
        tokio::join!(secret.synced(), published.synced(), api_service.synced());
        let mut events = (secret.events(), published.events(), api_service.events());
        loop {
            let cause = self
                .update()
                .await
                .err()
                .map(|error| format!("cannot serve {API_SERVICE}: {error}"));
            let earlier = std::mem::replace(
                &mut *lock(&self.obstacle),
                cause.clone().map(|it| (it.clone(), Obstacle::new(it))),
            );
            if let Some(cause) = cause
                .as_ref()
                .filter(|cause| earlier.is_none_or(|(known, _)| known != **cause))
            {
                tracing::warn!("{cause}");
            }
            tokio::select! {
                _ = events.0.changed() => {}
                _ = events.1.changed() => {}
                _ = events.2.changed() => {}
                () = tokio::time::sleep(RETRY), if cause.is_some() => {}
            }
        }
    }

    async fn update(&self) -> Result<(), Box<dyn Error>> {
        let (key, secrets) = &self.secret;
        let secret = match secrets.cache.get(key) {
            Lookup::Present(secret) => secret,
            Lookup::Absent => {
                let made = rcgen::generate_simple_self_signed([format!(
                    "{PACKAGES}.{}.svc",
                    key.namespace
                )])?;
                let data = json!({"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()});
                let secret = json!({"metadata": {"name": SECRET}, "type": "kubernetes.io/tls", "stringData": data});
                Arc::new(secrets.create(&key.namespace, &secret).await?)
            }
            _ => return Err(format!("Secret {key} cannot be read").into()),
        };
        let part = |name: &str| {
            secret
                .data
                .as_ref()
                .and_then(|data| data.get(name))
                .map_or(&[][..], |bytes| &bytes.0)
        };

        let published = self
            .published
            .1
            .cache
            .last_read(&self.published.0)
            .and_then(|map| map.data.clone())
            .unwrap_or_default();
        let setting = |name: &str| {
            published
                .get(&format!("requestheader-{name}"))
                .map_or("", String::as_str)
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(setting("client-ca-file").as_bytes()).flatten(),
        );
        if roots.is_empty() {
            return Err("the API server has no --requestheader-client-ca-file, which an aggregated API needs".into());
        }
        let provider = Arc::new(default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()?;
        let chain = CertificateDer::pem_slice_iter(part("tls.crt"))
            .flatten()
            .collect();
        let private = PrivateKeyDer::from_pem_slice(part("tls.key"))
            .map_err(|_| format!("Secret {key} has no key; delete it"))?;
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = config
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, private)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let [names, user_headers, group_headers, extra_prefixes] = [
            "allowed-names",
            "username-headers",
            "group-headers",
            "extra-headers-prefix",
        ]
        .map(|name| serde_json::from_str(setting(name)).unwrap_or_default());
        *lock(&self.current) = Some((
            Arc::new(config).into(),
            Arc::new(Proxy {
                names,
                user_headers,
                group_headers,
                extra_prefixes,
            }),
        ));

        let (key, services) = &self.api_service;
        let service = services
            .cache
            .get(key)
            .present()
            .ok_or("its APIService does not exist")?;
        let spec = service.spec.clone().unwrap_or_default();
        if spec
            .service
            .and_then(|it| it.name)
            .is_none_or(|name| name != PACKAGES)
        {
            return Err("its APIService leads to another Service".into());
        } else if spec
            .ca_bundle
            .is_none_or(|bundle| bundle.0 != part("tls.crt"))
            && !service.is_deleting()
        {
            let patch = json!({"spec": {"caBundle": BASE64_STANDARD.encode(part("tls.crt")), "insecureSkipTLSVerify": null}});
            services.patch(&*service, patch).await?;
        }
        Ok(())
    }

    /// The connection, with the proxy's settings if the other side is the API server.
    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> Option<(TlsStream<TcpStream>, Option<Arc<Proxy>>)> {
        let (acceptor, proxy) = lock(&self.current).clone()?;
        let stream = acceptor.accept(socket).await.ok()?;
        let shown = stream
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        let is_proxy = shown
            .and_then(|der| x509_parser::parse_x509_certificate(der).ok())
            .is_some_and(|(_, certificate)| {
                let name = certificate
                    .subject()
                    .iter_common_name()
                    .next()
                    .and_then(|name| name.as_str().ok());
                proxy.names.is_empty()
                    || proxy
                        .names
                        .iter()
                        .any(|allowed| Some(allowed.as_str()) == name)
            });
        Some((stream, is_proxy.then_some(proxy)))
    }
}

impl Proxy {
    /// The user of a request, as the fields of an access review.
    pub fn user(&self, headers: &HeaderMap) -> Option<Value> {
        let values = |name: &str| {
            headers
                .get_all(name)
                .iter()
                .map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())
                .collect::<Vec<_>>()
        };
        let user = self
            .user_headers
            .iter()
            .flat_map(|name| values(name))
            .next()?;
        let groups = self
            .group_headers
            .iter()
            .flat_map(|name| values(name))
            .collect::<Vec<_>>();
        let mut extra = json!({});
        for name in headers.keys().map(http::HeaderName::as_str) {
            if let Some(key) = self
                .extra_prefixes
                .iter()
                .find_map(|prefix| name.strip_prefix(&prefix.to_lowercase()))
            {
                extra[super::translate::unescape(key)] = values(name).into();
            }
        }
        Some(json!({"user": user, "groups": groups, "extra": extra}))
    }
}
