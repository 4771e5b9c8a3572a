//! `admin bundle`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::iam::Grant;
use kbind_bundle::{Bundle, Credentials};
use kube::ResourceExt;

use super::SEE_CHECK;
use super::grant::{find, until_ready};
use crate::cluster::Cluster;
use crate::failure::{Failure, Result};
use crate::input;
use crate::options::{self, Global};
use crate::screen::{self, Format, text};

#[derive(Args)]
pub struct PrintBundle {
    /// The Grants
    #[arg(value_parser = options::name, value_name = "GRANT", required_unless_present = "export")]
    grants: Vec<String>,
    /// All approved Grants of this Export
    #[arg(long, value_parser = options::name, conflicts_with = "grants")]
    export: Option<String>,
    /// Write each bundle to a file of its own in this folder, named after its Grant
    #[arg(long, value_name = "FOLDER")]
    output_dir: Option<PathBuf>,
    /// The API server as consumers reach it; by default as you do
    #[arg(long, value_name = "URL", value_parser = https)]
    external_address: Option<String>,
    /// The CA of that address; by default the cluster's own
    #[arg(long, value_name = "FILE")]
    external_ca_file: Option<PathBuf>,
    /// The name in the certificate at that address, if it is not its host
    #[arg(long, value_name = "NAME")]
    external_tls_server_name: Option<String>,
    /// An HTTP or SOCKS proxy through which consumers reach that address
    #[arg(long, value_name = "URL", value_parser = kbind_bundle::check_proxy_url)]
    external_proxy_url: Option<String>,
    /// For a ClusterKey Grant: the gateway's URL, where its clusters get their tokens
    #[arg(long, value_name = "URL")]
    gateway_url: Option<url::Url>,
    /// The CA of that URL, if it is not a public one
    #[arg(long, value_name = "FILE", requires = "gateway_url")]
    gateway_ca_file: Option<PathBuf>,
    /// For a Grant with Services: the tunnel's URL; by default the gateway's
    #[arg(long, value_name = "URL", requires = "gateway_url")]
    tunnel_url: Option<url::Url>,
    /// Sync only this consumer namespace, with a Binding in place of the ClusterBinding
    #[arg(short, long, value_parser = options::namespace)]
    namespace: Option<String>,
    /// Leave out the Secret with the token
    #[arg(long)]
    without_secret: bool,
    /// The format to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

fn https(text: &str) -> Result<String, &'static str> {
    let valid = url::Url::parse(text).is_ok_and(|url| url.scheme() == "https");
    valid.then(|| text.to_owned()).ok_or("use an https URL")
}

impl PrintBundle {
    pub async fn run(self, global: &Global) -> Result<()> {
        let read = |path: &Option<PathBuf>| path.as_deref().map(input::certificates).transpose();
        let (ca, gateway_ca) = (read(&self.external_ca_file)?, read(&self.gateway_ca_file)?);
        let cluster = super::connect(global).await?;
        // Nothing is printed unless all can be.
        let mut bundles = Vec::new();
        for mut grant in self.select(&cluster).await? {
            let name = grant.name_any();
            if !grant.spec.is_approved() {
                return Err(Failure::new(format!("Grant {name} is not approved"))
                    .next(format!("Run `kbind admin approve {name}`.")));
            }
            if !grant.is_ready() {
                grant = until_ready(&cluster, &name, global).await?;
            }
            let bundle = if grant.uses_keys() {
                self.for_keys(&grant, gateway_ca.as_deref())?
            } else {
                self.with_token(&cluster, &grant, ca.clone()).await?
            };
            bundles.push(bundle.in_namespace(self.namespace.as_deref()));
        }
        if self.external_address.is_none() && bundles.iter().any(|it| it.kubeconfig().is_some()) {
            screen::note(&format!(
                "Consumers will connect to {}. --external-address names another address",
                cluster.server
            ));
        }
        let Some(folder) = &self.output_dir else {
            let objects: Vec<_> = bundles.iter().flat_map(Bundle::objects).collect();
            return screen::manifest(self.output, &objects);
        };
        for bundle in &bundles {
            self.save(folder, bundle)?;
        }
        let count = text::count(bundles.len(), "bundle");
        screen::done(&format!("Wrote {count} to {}", folder.display()));
        Ok(())
    }

    async fn select(&self, cluster: &Cluster) -> Result<Vec<Grant>> {
        let mut grants = Vec::new();
        for name in &self.grants {
            grants.push(find(cluster, name).await?);
        }
        if let Some(export) = &self.export {
            grants = cluster.list_as::<Grant>(None, "").await?;
            grants.retain(|it| {
                it.spec.export_name == *export
                    && it.spec.is_approved()
                    && it.metadata.deletion_timestamp.is_none()
            });
            if grants.is_empty() {
                return Err(
                    Failure::new(format!("no approved Grant is for the Export {export}"))
                        .next("`kubectl get grants` lists them."),
                );
            }
        }
        Ok(grants)
    }

    fn for_keys(&self, grant: &Grant, ca: Option<&[u8]>) -> Result<Bundle> {
        let url = self.gateway_url.as_ref().ok_or_else(|| {
            Failure::new(format!(
                "the clusters of Grant {} get their tokens from the gateway",
                grant.name_any()
            ))
            .next("Pass --gateway-url with the chart's externalURL.")
        })?;
        let ca = ca.map(|pem| String::from_utf8_lossy(pem).into_owned());
        Ok(Bundle::for_keys(
            grant,
            &url.origin().ascii_serialization(),
            Some(
                self.tunnel_url
                    .as_ref()
                    .unwrap_or(url)
                    .origin()
                    .ascii_serialization(),
            ),
            ca,
        ))
    }

    async fn with_token(
        &self,
        cluster: &Cluster,
        grant: &Grant,
        ca: Option<Vec<u8>>,
    ) -> Result<Bundle> {
        let status = grant.status.clone().unwrap_or_default();
        let name = status.token_secret.unwrap_or_default();
        let secret = cluster
            .get_as::<Secret>(status.namespace.as_deref(), &name)
            .await?;
        let server = self.external_address.as_ref().unwrap_or(&cluster.server);
        let Some(mut credentials) = secret.and_then(|it| Credentials::from_secret(server, &it))
        else {
            let name = grant.name_any();
            return Err(Failure::new(format!(
                "the token Secret of Grant {name} is missing or empty"
            ))
            .next(SEE_CHECK));
        };
        credentials.ca = ca.unwrap_or(credentials.ca);
        credentials
            .tls_server_name
            .clone_from(&self.external_tls_server_name);
        credentials.proxy_url = self.external_proxy_url.clone().map(Into::into);
        let bundle = Bundle::new(grant, &credentials)
            .map_err(|e| Failure::new(e.to_string()).next(SEE_CHECK))?;
        Ok(if self.without_secret {
            bundle.without_secret()
        } else {
            bundle
        })
    }

    /// Only its owner may read the file, since it may hold a token.
    fn save(&self, folder: &Path, bundle: &Bundle) -> Result<()> {
        let extension = if self.output == Format::Json {
            "json"
        } else {
            "yaml"
        };
        let path = folder.join(format!("{}.{extension}", bundle.name()));
        let text = screen::manifest_text(self.output, &bundle.objects())?;
        let write = || -> std::io::Result<()> {
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.persist(&path)?;
            Ok(())
        };
        write().map_err(|error| {
            Failure::new(format!("cannot write {}: {error}", path.display()))
                .next("Give --output-dir a folder that you may write.")
        })
    }
}
