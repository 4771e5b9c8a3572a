//! A serving certificate that follows its files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::flags::{Misconfigured, read_text};

const RELOAD: Duration = Duration::from_secs(2);

#[derive(Debug)]
struct Current(watch::Receiver<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.0.borrow()))
    }
}

/// The flags of a service that can serve https itself.
#[derive(clap::Args, Clone, Debug)]
pub struct TlsFlags {
    /// Serve https with this PEM chain; read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    pub tls_cert_file: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_key_file: Option<PathBuf>,
}

impl TlsFlags {
    /// It is `None` for plain http.
    pub fn acceptor(&self) -> Result<Option<TlsAcceptor>, Misconfigured> {
        let files = self.tls_cert_file.clone().zip(self.tls_key_file.clone());
        files.map(|(chain, key)| acceptor(chain, key)).transpose()
    }
}

fn acceptor(chain: PathBuf, key: PathBuf) -> Result<TlsAcceptor, Misconfigured> {
    let (sender, current) = watch::channel(load(&chain, &key)?);
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RELOAD).await;
            match load(&chain, &key) {
                Ok(loaded) if loaded.cert == sender.borrow().cert => {}
                Ok(loaded) => {
                    tracing::info!("serving a new certificate");
                    sender.send_replace(loaded);
                }
                // Between the writes of the two files, they do not match.
                Err(error) => tracing::warn!(%error, "keeping the earlier certificate"),
            }
        }
    });
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Misconfigured(error.to_string()))?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Current(current)));
    Ok(Arc::new(config).into())
}

fn load(chain: &Path, key: &Path) -> Result<Arc<CertifiedKey>, Misconfigured> {
    let chain = read_text("--tls-cert-file", chain)?;
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok();
    let chain = chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| Misconfigured("--tls-cert-file holds no PEM certificate".to_owned()))?;
    let key = PrivateKeyDer::from_pem_slice(read_text("--tls-key-file", key)?.as_bytes())
        .map_err(|_| Misconfigured("--tls-key-file holds no unencrypted PEM key".to_owned()))?;
    CertifiedKey::from_der(chain, key, &default_provider())
        .map(Arc::new)
        .map_err(|error| {
            Misconfigured(format!(
                "--tls-key-file does not fit --tls-cert-file: {error}"
            ))
        })
}
