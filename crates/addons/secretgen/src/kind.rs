//! The units of work.

use kbind_client::rest::escape;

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

    pub fn name(self) -> &'static str {
        match self {
            Self::Password => "Password",
            Self::Certificate => "Certificate",
            Self::RsaKey => "RSAKey",
            Self::SshKey => "SSHKey",
            Self::Template => "SecretTemplate",
            Self::Export => "SecretExport",
            Self::Import => "SecretImport",
            Self::PullSecret => "Secret",
        }
    }

    pub fn api_version(self) -> &'static str {
        match self {
            Self::Password | Self::Certificate | Self::RsaKey | Self::SshKey => {
                "secretgen.k14s.io/v1alpha1"
            }
            Self::Template | Self::Export | Self::Import => "secretgen.carvel.dev/v1alpha1",
            Self::PullSecret => "v1",
        }
    }

    /// The path of its objects in every namespace.
    pub fn collection(self) -> String {
        format!("{}/{}", api_root(self.api_version()), self.plural())
    }

    fn plural(self) -> String {
        format!("{}s", self.name().to_lowercase())
    }
}

/// Where the resources of an `apiVersion` are served.
pub fn api_root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Another name in the same namespace.
    pub fn beside(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

/// One object that may need work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Job {
    pub kind: Kind,
    pub at: Name,
}

impl Job {
    pub fn path(&self) -> String {
        let Name { namespace, name } = &self.at;
        let root = api_root(self.kind.api_version());
        format!(
            "{root}/namespaces/{}/{}/{}",
            escape(namespace),
            self.kind.plural(),
            escape(name)
        )
    }
}

/// Whether `text` can name an object, so that it stays one segment of a path.
pub fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && text.len() <= 253 && !text.contains(['/', '%'])
}
