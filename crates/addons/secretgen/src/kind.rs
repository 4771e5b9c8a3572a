//! The kinds that are reconciled, and the request for one reconcile.

use k8s_openapi::api::core::v1::Secret;
use kbind_api::names::manager::SECRETGEN;
use kbind_client::{Api, Key};
use kube::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Password,
    Certificate,
    RsaKey,
    SshKey,
    Template,
    Export,
    Import,
    /// A Secret that asks to be filled with registry logins.
    PullSecret,
}

impl Kind {
    pub const CUSTOM: [Self; 7] = [
        Self::Password,
        Self::Certificate,
        Self::RsaKey,
        Self::SshKey,
        Self::Template,
        Self::Export,
        Self::Import,
    ];

    pub fn api(self, client: &Client) -> Api {
        const GENERATORS: &str = "secretgen.k14s.io/v1alpha1";
        const OTHERS: &str = "secretgen.carvel.dev/v1alpha1";
        let (api_version, kind, plural) = match self {
            Self::Password => (GENERATORS, "Password", "passwords"),
            Self::Certificate => (GENERATORS, "Certificate", "certificates"),
            Self::RsaKey => (GENERATORS, "RSAKey", "rsakeys"),
            Self::SshKey => (GENERATORS, "SSHKey", "sshkeys"),
            Self::Template => (OTHERS, "SecretTemplate", "secrettemplates"),
            Self::Export => (OTHERS, "SecretExport", "secretexports"),
            Self::Import => (OTHERS, "SecretImport", "secretimports"),
            Self::PullSecret => return Api::of::<Secret>(client, SECRETGEN),
        };
        Api::new(
            client,
            &Api::resource_named(api_version, kind, plural),
            SECRETGEN,
        )
    }
}

/// One object to reconcile.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub kind: Kind,
    pub key: Key,
}

/// Whether `text` can name an object, so that it stays one segment of a path.
pub fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && text.len() <= 253 && !text.contains(['/', '%'])
}
