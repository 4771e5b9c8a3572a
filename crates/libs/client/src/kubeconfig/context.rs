//! From one context of a kubeconfig to a client's settings.
//!
//! kube's own loader also reads the proxy variables, and fails on values that kubectl accepts.

use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Error, invalid};
use crate::failure::causes;
use crate::proxy;

/// How to reach the cluster of the context `name`.
pub fn config(file: &Kubeconfig, name: &str) -> Result<Config, Error> {
    let missing = |kind: &str, name: &str| invalid(&format!("it has no {kind} named {name:?}"));
    let context = file.contexts.iter().find(|entry| entry.name == name);
    let context = context.and_then(|entry| entry.context.as_ref());
    let context = context.ok_or_else(|| missing("context", name))?;
    let cluster = file.clusters.iter().find(|c| c.name == context.cluster);
    let cluster = cluster.and_then(|entry| entry.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| missing("cluster", &context.cluster))?;
    let mut users = file.auth_infos.iter();
    let user = users.find(|entry| Some(&entry.name) == context.user.as_ref());

    let server = cluster.server.as_ref().and_then(|url| url.parse().ok());
    let mut config = Config::new(server.ok_or_else(|| invalid("its cluster has no server URL"))?);
    // This form of the cluster holds its CA, whether that was inline or in a file.
    let loaded = ExecAuthCluster::try_from(cluster).map_err(|error| invalid(&causes(&error)))?;
    if let Some(pem) = &loaded.certificate_authority_data {
        let roots = CertificateDer::pem_slice_iter(pem).map(|root| root.map(|der| der.to_vec()));
        let roots = roots.collect::<Result<_, _>>();
        config.root_cert =
            Some(roots.map_err(|_| invalid("its certificate authority is not PEM"))?);
    }
    config.proxy_url = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(
            url.parse()
                .map_err(|_| invalid("its proxy-url is not a URL"))?,
        ),
        None => proxy::from_env(&config.cluster_url)?,
    };
    config.auth_info = user.and_then(|u| u.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = &mut config.auth_info.exec {
        exec.cluster = exec.provide_cluster_info.then_some(loaded);
    }
    if let Some(namespace) = &context.namespace {
        config.default_namespace.clone_from(namespace);
    }
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    Ok(config)
}
