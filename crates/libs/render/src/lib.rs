//! From an App's spec to its manifests, with no Kubernetes client.
//!
//! The caller reads the Secrets and facts that the spec [`Needs`], which are its [`Inputs`]. A
//! [`Renderer`] then pins each source to what it holds now. Only if that or an input has changed
//! does it have to load the files and run the template steps over them.

mod changes;
mod fetch;
mod inputs;
mod program;
mod template;
pub mod versions;

pub use changes::changed_fields;
pub use fetch::Pinned;
pub use inputs::{Data, Inputs, Needs, SecretValues};
pub use kbind_oci::{Error, Files, Result};
use kbind_oci::{Login, Reference, Registry, Store, Web};
pub use program::Limits;
pub use template::{Budget, Rendered, ResolvedTag, flatten, is_other_hook};

/// Where a bundle names the digest of each of its images.
pub const IMAGES_LOCK: &str = ".imgpkg/images.yml";

pub struct Renderer {
    web: Web,
    store: Store,
    plain_http: Vec<String>,
    limits: Limits,
}

impl Renderer {
    /// The registries `plain_http` are reached without TLS.
    pub fn new(limits: Limits, plain_http: Vec<String>) -> Result<Self> {
        let store = Store::new()
            .map_err(|error| Error(format!("cannot make a folder for downloads: {error}")))?;
        Ok(Self {
            web: Web::new()?,
            store,
            plain_http,
            limits,
        })
    }

    fn registry(&self, image: &Reference, login: Login) -> Registry<'_> {
        Registry::new(&self.web, &self.store, image, login, &self.plain_http)
    }
}

fn fail<T>(message: impl Into<String>) -> Result<T> {
    Err(Error(message.into()))
}

/// Puts the subject of an error in front of it.
fn within(subject: impl std::fmt::Display) -> impl Fn(Error) -> Error {
    move |error| Error(format!("{subject}: {error}"))
}

/// Runs work that keeps a core busy, without holding up other tasks.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Error(error.to_string()))?
}

/// Requires that `value` sets exactly one field besides `others`.
fn one_field(value: &impl serde::Serialize, others: &[&str], choices: &str) -> Result<()> {
    let value = serde_json::json!(value);
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(serde_json::Map::keys);
    match fields
        .filter(|name| !others.contains(&name.as_str()))
        .count()
    {
        1 => Ok(()),
        _ => fail(format!("it must set exactly one of {choices}")),
    }
}
