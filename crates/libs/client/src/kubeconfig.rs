//! Reads a kubeconfig that comes from someone else, through an allowlist.
//!
//! A kubeconfig can run a program (`exec`) or send a local file to any server (`tokenFile`). So
//! the current context is copied, field by field, into a new kubeconfig, and only that is used.

mod context;

use std::path::Path;

use kbind_api::names::DEFAULT_NAMESPACE;
use kbind_text::yaml;
use kube::Config;
use kube::config::Kubeconfig;
use serde_json::{Map, Value, json};

pub use self::context::config;
use crate::proxy;

/// The largest kubeconfig that is read: all that a Secret can hold.
pub const MAX_BYTES: usize = 1 << 20;

/// What the admin allows beyond inline credentials.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
pub struct Allow {
    /// Let a provider's kubeconfig run a program (exec)
    #[arg(long = "allow-kubeconfig-exec")]
    pub exec: bool,
    /// Let a provider's kubeconfig use an auth-provider
    #[arg(long = "allow-kubeconfig-auth-provider")]
    pub auth_provider: bool,
    /// Let a provider's kubeconfig name local files
    #[arg(long = "allow-kubeconfig-files")]
    pub files: bool,
    /// Let a provider's kubeconfig use insecure-skip-tls-verify or an http server
    #[arg(long = "allow-kubeconfig-insecure")]
    pub insecure: bool,
}

/// Why a kubeconfig cannot be used. It names fields, never their values.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the kubeconfig cannot be read: {0}")]
    Open(#[from] std::io::Error),
    #[error("the kubeconfig cannot be read: {0}")]
    Read(#[from] yaml::Error),
    #[error("the kubeconfig is not valid: {0}")]
    Invalid(String),
    #[error(transparent)]
    Proxy(#[from] proxy::Error),
    #[error(
        "the kubeconfig uses {field}, which is refused; use an https server with inline credentials, or have the admin pass --{flag}"
    )]
    Refused {
        field: &'static str,
        flag: &'static str,
    },
}

const CLUSTER_FIELDS: [&str; 5] = [
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "proxy-url",
    "disable-compression",
];
const USER_FIELDS: [&str; 9] = [
    "token",
    "client-certificate-data",
    "client-key-data",
    "username",
    "password",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

/// The current context of `bytes`. Its `default_namespace` is the context's, else `kbind`.
pub fn parse(bytes: &[u8], allow: Allow) -> Result<Config, Error> {
    let file = document(bytes)?;
    let current = file["current-context"]
        .as_str()
        .filter(|name| !name.is_empty());
    let current = current.ok_or_else(|| invalid("it has no current-context"))?;
    let context = named(&file, "context", current)?;
    let source = named(
        &file,
        "cluster",
        context["cluster"].as_str().unwrap_or_default(),
    )?;
    let mut cluster = pick(source, &CLUSTER_FIELDS);
    let account = match context["user"].as_str() {
        None | Some("") => &Value::Null,
        Some(name) => named(&file, "user", name)?,
    };
    let mut user = pick(account, &USER_FIELDS);

    let (files, insecure) = ("allow-kubeconfig-files", "allow-kubeconfig-insecure");
    for (of_user, field, allowed, flag) in [
        (true, "exec", allow.exec, "allow-kubeconfig-exec"),
        (
            true,
            "auth-provider",
            allow.auth_provider,
            "allow-kubeconfig-auth-provider",
        ),
        (true, "tokenFile", allow.files, files),
        (true, "client-certificate", allow.files, files),
        (true, "client-key", allow.files, files),
        (false, "certificate-authority", allow.files, files),
        (false, "insecure-skip-tls-verify", allow.insecure, insecure),
    ] {
        let (from, to) = if of_user {
            (account, &mut user)
        } else {
            (source, &mut cluster)
        };
        let picked = pick(from, &[field]);
        if !picked.is_empty() && !allowed {
            return Err(Error::Refused { field, flag });
        }
        to.extend(picked);
    }

    let server = server(&cluster)?;
    if server.scheme() != "https" && !allow.insecure {
        return Err(Error::Refused {
            field: "a server that is not https",
            flag: insecure,
        });
    }
    cluster.insert("server".to_owned(), server.as_str().into());
    let namespace = context["namespace"]
        .as_str()
        .filter(|name| !name.is_empty());
    let clean = typed(json!({
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {
            "cluster": "it", "user": "it", "namespace": namespace.unwrap_or(DEFAULT_NAMESPACE),
        }}],
    }))?;
    config(&clean, "it")
}

/// A kubeconfig of the user's own, with every field, and its file names made absolute.
///
/// `Kubeconfig::read_from` panics on UTF-16 of odd length, quotes credentials in its errors, and
/// turns an empty file name, which kubectl ignores, into the name of the folder.
pub fn read_trusted(path: &Path) -> Result<Kubeconfig, Error> {
    let mut file = document(&std::fs::read(path)?)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    for (kind, pointer) in [
        ("clusters", "/cluster/certificate-authority"),
        ("users", "/user/client-certificate"),
        ("users", "/user/client-key"),
        ("users", "/user/tokenFile"),
        ("users", "/user/exec/command"),
    ] {
        for entry in file
            .get_mut(kind)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            // A bare command is looked up on PATH.
            if let Some(Value::String(name)) = entry.pointer_mut(pointer)
                && !name.is_empty()
                && (!pointer.ends_with("command") || name.contains('/'))
            {
                *name = folder.join(&*name).to_string_lossy().into_owned();
            }
        }
    }
    typed(file)
}

fn document(bytes: &[u8]) -> Result<Value, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(invalid("it is larger than 1 MiB"));
    }
    match yaml::documents(bytes)?.into_iter().next() {
        Some(file) if file.is_object() => Ok(file),
        Some(_) => Err(invalid(
            "it is plain text, not a map of clusters, users and contexts (is it base64-encoded twice?)",
        )),
        None => Err(invalid("it is empty")),
    }
}

fn typed(file: Value) -> Result<Kubeconfig, Error> {
    serde_json::from_value(file)
        .map_err(|_| invalid("a cluster, user or context has a field of the wrong type"))
}

fn invalid(why: &str) -> Error {
    Error::Invalid(why.to_owned())
}

fn named<'a>(file: &'a Value, kind: &str, name: &str) -> Result<&'a Value, Error> {
    let entries = file[format!("{kind}s")].as_array().into_iter().flatten();
    let entry = entries
        .rev()
        .find(|entry| entry["name"].as_str().unwrap_or_default() == name);
    entry
        .map(|entry| &entry[kind])
        .ok_or_else(|| Error::Invalid(format!("it has no {kind} named {name:?}")))
}

/// Those of `fields` that are set. To kubectl an empty value is an absent one.
fn pick(from: &Value, fields: &[&str]) -> Map<String, Value> {
    let clean = |field: &str| match &from[field] {
        Value::Null | Value::Bool(false) => None,
        Value::String(text) if text.trim().is_empty() => None,
        // Go's base64 skips the line breaks of a wrapped value.
        Value::String(text) if field.ends_with("-data") => {
            Some(text.replace(char::is_whitespace, "").into())
        }
        Value::String(text) if field != "password" => Some(text.trim().into()),
        other => Some(other.clone()),
    };
    fields
        .iter()
        .filter_map(|field| Some(((*field).to_owned(), clean(field)?)))
        .collect()
}

fn server(cluster: &Map<String, Value>) -> Result<url::Url, Error> {
    let text = cluster.get("server").and_then(Value::as_str);
    let text = text.ok_or_else(|| invalid("its cluster has no server"))?;
    let scheme = if text.contains("://") { "" } else { "https://" };
    let mut url = url::Url::parse(&format!("{scheme}{text}"))
        .ok()
        .filter(|url| url.has_host() && matches!(url.scheme(), "https" | "http"))
        .ok_or_else(|| invalid("its server is not an https URL"))?;
    // The URL is shown in conditions, so it must not keep a login.
    let _ = (url.set_username(""), url.set_password(None));
    Ok(url)
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn file(cluster: &str, user: &str) -> Vec<u8> {
        format!(
            "current-context: b\nfuture-key: 1\ncontexts:\n\
             - {{name: a, context: {{cluster: x, user: other}}}}\n\
             - {{name: b, context: {{cluster: c, user: u}}}}\n\
             clusters: [{{name: c, cluster: {{server: 'https://10.0.0.1:6443/clusters/x', {cluster}}}}}]\n\
             users: [{{name: other, user: {{exec: {{command: x}}}}}}, {{name: u, user: {{{user}}}}}]\n"
        )
        .into_bytes()
    }

    #[test]
    fn only_the_current_context_counts() {
        let file = file("insecure-skip-tls-verify: false", "token: t, tokenFile: ''");
        let config = parse(&file, Allow::default()).unwrap();
        assert_eq!(config.cluster_url, "https://10.0.0.1:6443/clusters/x");
        assert_eq!(config.default_namespace, "kbind");
        assert_eq!(config.auth_info.token.unwrap().expose_secret(), "t");
        assert!(config.auth_info.exec.is_none() && config.auth_info.token_file.is_none());
    }

    #[test]
    fn each_unsafe_field_is_refused_by_name() {
        for (cluster, user, name) in [
            ("", "exec: {command: x}", "exec"),
            ("", "auth-provider: {name: oidc}", "auth-provider"),
            ("", "tokenFile: /x", "tokenFile"),
            ("", "client-certificate: /x", "client-certificate"),
            ("", "client-key: /x", "client-key"),
            ("certificate-authority: /x", "", "certificate-authority"),
            (
                "insecure-skip-tls-verify: true",
                "",
                "insecure-skip-tls-verify",
            ),
            ("server: 'http://x'", "", "a server that is not https"),
        ] {
            let error = parse(&file(cluster, user), Allow::default()).unwrap_err();
            assert!(
                matches!(error, Error::Refused { field, .. } if field == name),
                "{error}"
            );
        }
    }

    #[test]
    fn a_flag_allows_its_own_field_alone() {
        let allow = Allow {
            files: true,
            ..Allow::default()
        };
        let config = parse(&file("", "tokenFile: /x"), allow).unwrap();
        assert_eq!(config.auth_info.token_file.as_deref(), Some("/x"));
        assert!(parse(&file("", "exec: {command: x}"), allow).is_err());
    }

    #[test]
    fn no_error_quotes_a_credential() {
        for user in ["token: [s3cret]", "token: s3cret: {", "as-groups: s3cret"] {
            let error = parse(&file("", user), Allow::default()).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
        }
    }
}
