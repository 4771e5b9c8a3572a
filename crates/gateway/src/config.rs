//! Turns the values of flags into what the gateway works with, or says why it cannot start.

use std::path::Path;

use http::HeaderValue;

/// Why the gateway cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(pub String);

/// The text of the file that a flag names, however an editor saved it.
pub fn read_text(flag: &str, path: &Path) -> Result<String, Misconfigured> {
    let unreadable = |error: &dyn std::fmt::Display| {
        Misconfigured(format!("{flag}: cannot read {}: {error}", path.display()))
    };
    let bytes = std::fs::read(path).map_err(|error| unreadable(&error))?;
    kbind_text::yaml::text(&bytes).map_err(|error| unreadable(&error))
}

/// The same for a CA, which goes into bundles and so must not bring its key along.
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
