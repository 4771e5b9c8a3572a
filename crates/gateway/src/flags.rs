//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser};
use kbind_service::flags::{Address, ServiceFlags, duration};
use kbind_service::tls::TlsFlags;
use secrecy::SecretString;
use url::Url;

/// Serves a provider's catalog, login, bundles and portal
#[derive(Parser)]
#[command(name = "kbind-gateway", version)]
pub struct Flags {
    /// Where the API and the portal are served
    #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
    pub listen_address: Address,
    /// The name that people see
    #[arg(long, default_value = "kbind", value_name = "NAME")]
    pub provider_name: String,
    /// The gateway's URL as people reach it [default: http://localhost:<port>]
    #[arg(long, value_name = "URL", value_parser = origin)]
    pub external_url: Option<Url>,
    /// The API server's URL as consumers reach it [default: the one that the gateway uses]
    #[arg(long, value_name = "URL", value_parser = server)]
    pub external_address: Option<String>,
    /// The CA of that URL [default: the cluster's own]
    #[arg(long, value_name = "FILE")]
    pub external_ca_file: Option<PathBuf>,
    /// The name in the API server's certificate, where it is not that URL's host
    #[arg(long, value_name = "NAME")]
    pub external_tls_server_name: Option<String>,
    /// An HTTP or SOCKS proxy through which consumers reach the API server
    #[arg(long, value_name = "URL", value_parser = proxy, conflicts_with = "tunnel_carries_api_server")]
    pub external_proxy_url: Option<String>,
    /// The tunnel server's URL as consumers reach it, without /tunnel
    #[arg(long, value_name = "URL", value_parser = tunnel)]
    pub tunnel_url: Option<Url>,
    /// The same as the gateway reaches it, for the logs in the portal [default: --tunnel-url]
    #[arg(long, value_name = "URL", value_parser = origin, requires = "tunnel_url")]
    pub tunnel_internal_url: Option<Url>,
    /// Have clusters with a key reach the API server through the tunnel
    #[arg(long, requires = "tunnel_url")]
    pub tunnel_carries_api_server: bool,
    /// The CA of --external-url and --tunnel-url, for konnectors that renew their tokens [default: a public one]
    #[arg(long, value_name = "FILE")]
    pub gateway_ca_file: Option<PathBuf>,
    /// How long the token that a cluster gets for its key lasts; at least 10m
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = token_lifetime)]
    pub token_ttl: Duration,
    /// The image in the konnector's install manifest
    #[arg(long, value_name = "IMAGE")]
    pub konnector_image: Option<String>,
    /// The https hosts from which the portal may load Exports' icons; data: icons always show
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub icon_hosts: Vec<String>,
    #[command(flatten)]
    pub tls: TlsFlags,
    /// How long a bundle's one-time URL works
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = lifetime)]
    pub pickup_ttl: Duration,
    /// Requests a second for each caller, who may burst to ten times that; 0 turns it off
    #[arg(long, default_value_t = 20, value_name = "N")]
    pub rate_limit: u32,
    /// How many proxies before the gateway add to X-Forwarded-For
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub trusted_proxies: usize,
    /// How many Grants one person or team may hold
    #[arg(long, default_value_t = 200, value_name = "N")]
    pub max_grants_per_subject: usize,
    /// Serve POST /api/apply, which writes to a cluster with the caller's kubeconfig
    #[arg(long)]
    pub enable_apply: bool,
    /// The API servers that it may write to: host, host:port or *.domain
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    pub apply_allowed_hosts: Vec<String>,
    #[command(flatten, next_help_heading = "Login")]
    pub login: LoginFlags,
    #[command(flatten, next_help_heading = "Login keys")]
    pub keys: KeyFlags,
    #[command(flatten, next_help_heading = "Service")]
    pub service: ServiceFlags,
}

#[derive(Args)]
pub struct LoginFlags {
    /// Accept the bearer tokens of this cluster, from those who may `use` its Exports
    #[arg(long)]
    pub kubernetes_auth: bool,
    /// Accept only tokens for one of these audiences [default: the API server's own]
    #[arg(long, value_name = "AUDIENCES", value_delimiter = ',')]
    pub kubernetes_auth_audiences: Vec<String>,
    /// A group whose members see every tenant and approve requests, by its whole name; repeatable
    #[arg(long, value_name = "GROUP")]
    admin_group: Vec<String>,
    /// Several such groups, parted by commas; a value with an equals sign is one LDAP name
    #[arg(long, value_name = "GROUPS")]
    admin_groups: Vec<String>,
    /// How long a login lasts
    #[arg(long, default_value = "12h", value_name = "DURATION", value_parser = lifetime)]
    pub session_ttl: Duration,
    /// The OpenID provider, exactly as it names itself
    #[arg(long, value_name = "URL", requires = "oidc_client_id")]
    pub oidc_issuer_url: Option<String>,
    /// The gateway's client ID there
    #[arg(long, value_name = "ID")]
    pub oidc_client_id: Option<String>,
    /// Its secret, unless it is a public client
    #[arg(
        long,
        value_name = "SECRET",
        conflicts_with = "oidc_client_secret_file"
    )]
    pub oidc_client_secret: Option<SecretString>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    pub oidc_client_secret_file: Option<PathBuf>,
    /// The provider's CA [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub oidc_ca_file: Option<PathBuf>,
    /// The claim that names a user for good
    #[arg(long, default_value = "sub", value_name = "CLAIM")]
    pub oidc_username_claim: String,
    /// The claim that lists a user's groups
    #[arg(long, value_name = "CLAIM")]
    pub oidc_groups_claim: Option<String>,
    /// The scopes to ask for
    #[arg(
        long,
        default_value = "openid,profile,email",
        value_name = "SCOPES",
        value_delimiter = ','
    )]
    pub oidc_scopes: Vec<String>,
    /// The callback that the provider knows [default: <external URL>/api/auth/oidc/callback]
    #[arg(long, value_name = "URL")]
    pub oidc_redirect_url: Option<String>,
    /// Accept only logins whose claim has this value, or lists it; repeatable
    #[arg(long, value_name = "CLAIM=VALUE", value_parser = pair)]
    pub oidc_required_claim: Vec<(String, String)>,
    /// Accept an email username claim that comes without email_verified
    #[arg(long)]
    pub oidc_trust_email: bool,
    /// Let anyone log in as anyone, for demos; needs a loopback external URL
    #[arg(long)]
    pub oidc_mock: bool,
}

impl LoginFlags {
    pub fn admin_groups(&self) -> Vec<String> {
        let listed = self.admin_groups.iter().flat_map(|list| {
            // Its pieces, such as ou=groups, must not become admin groups.
            let is_one = list.contains('=');
            list.split(move |c| c == ',' && !is_one).map(str::to_owned)
        });
        self.admin_group.iter().cloned().chain(listed).collect()
    }
}

#[derive(Args)]
pub struct KeyFlags {
    /// Base64 keys of 32 bytes or more, parted by commas; the first signs logins and all verify
    #[arg(long, value_name = "KEYS", conflicts_with = "cookie_signing_key_file")]
    pub cookie_signing_key: Option<SecretString>,
    /// The same, from a file that is read again when it changes
    #[arg(long, value_name = "FILE")]
    pub cookie_signing_key_file: Option<PathBuf>,
    /// Base64 keys of 16 bytes or more that seal logins in progress [default: from the signing keys]
    #[arg(
        long,
        value_name = "KEYS",
        conflicts_with = "cookie_encryption_key_file"
    )]
    pub cookie_encryption_key: Option<SecretString>,
    /// The same, from a file that is read again when it changes
    #[arg(long, value_name = "FILE")]
    pub cookie_encryption_key_file: Option<PathBuf>,
    /// The Secret in which the gateway keeps keys of its own making when it is given none
    #[arg(long, default_value = "kbind-gateway-keys", value_name = "NAME")]
    pub key_secret: String,
}

fn origin(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.filter(|url| url.as_str().trim_end_matches('/') == url.origin().ascii_serialization())
        .ok_or_else(|| {
            "expected a URL with no path, such as https://services.example.com".to_owned()
        })
}

fn tunnel(text: &str) -> Result<Url, String> {
    Some(origin(text)?)
        .filter(|url| url.scheme() == "https" || kbind_client::proxy::is_loopback(text))
        .ok_or_else(|| "expected an https URL, since tokens are sent there".to_owned())
}

fn proxy(text: &str) -> Result<String, String> {
    kbind_bundle::check_proxy_url(text).map_err(str::to_owned)
}

fn server(text: &str) -> Result<String, String> {
    let text = if text.contains("://") {
        text.to_owned()
    } else {
        format!("https://{text}")
    };
    match Url::parse(&text) {
        Ok(url) if url.scheme() == "https" => Ok(text),
        _ => Err("expected an https URL, such as https://api.example.com:6443".to_owned()),
    }
}

fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| "expected a claim and its value, such as hd=example.com".to_owned())
}

fn token_lifetime(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|ttl| (Duration::from_mins(10)..=Duration::from_hours(30 * 24)).contains(ttl))
        .ok_or_else(|| {
            "it must be from 10m, which is the least that Kubernetes gives, to 720h".to_owned()
        })
}

fn lifetime(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|ttl| ttl.as_secs() >= 1)
        .ok_or_else(|| "it must be at least 1s".to_owned())
}
