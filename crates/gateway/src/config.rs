//! Turns the values of flags into what the gateway works with, or says why it cannot start.

use std::path::Path;

use http::HeaderValue;
pub use kbind_service::flags::{Misconfigured, read_text};

/// The CA in the file that a flag names. It goes into bundles, so it must not bring its key along.
pub fn read_authority(flag: &str, path: &Path) -> Result<String, Misconfigured> {
    match read_text(flag, path)? {
        pem if pem.contains("PRIVATE KEY-----") => {
            Err("a private key; leave only certificates in it")
        }
        pem if pem.contains("-----BEGIN CERTIFICATE") => Ok(pem),
        _ => Err("no PEM certificate"),
    }
    .map_err(|what| Misconfigured(format!("{flag}: {} holds {what}", path.display())))
}

/// The content security policy of every answer.
pub fn content_security_policy(icon_hosts: &[String]) -> Result<HeaderValue, Misconfigured> {
    let is_host = |host: &&String| {
        host.chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    let invalid =
        || Misconfigured("--icon-hosts takes host names, such as cdn.example.com".to_owned());
    let hosts = icon_hosts.iter().filter(|host| !host.is_empty());
    let hosts = hosts.map(|host| {
        Some(host)
            .filter(is_host)
            .map(|host| format!(" https://{host}"))
    });
    let hosts = hosts.collect::<Option<String>>().ok_or_else(invalid)?;
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:{hosts}; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    policy.try_into().map_err(|_| invalid())
}
