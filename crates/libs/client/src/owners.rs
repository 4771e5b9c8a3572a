//! Following owner references, to learn which of a tenant's objects something was made for.

use kbind_api::names;
use kube::Client;

use crate::failure::Failure;
use crate::{Api, Key, Object, discovery};

const MAX_OWNERS: usize = 8;
/// How many owners of one thing are looked up on the way to an object.
pub const MAX_LOOKUPS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// An object's controller, or else all of its owners.
    pub fn all_of(object: &Object) -> Vec<Self> {
        let controller = object.controller();
        let owners = object.owners.iter();
        let owners = owners.filter(|owner| controller.is_none_or(|it| it == *owner));
        let cut = |text: &String| text[..text.floor_char_boundary(2 * names::MAX_NAME)].to_owned();
        let owners = owners.take(MAX_OWNERS).map(|owner| Self {
            api_version: cut(&owner.api_version),
            kind: cut(&owner.kind),
            name: cut(&owner.name),
            uid: cut(&owner.uid),
        });
        owners.collect()
    }

    /// The UID does not count, since a restore changes it.
    pub fn is(&self, group: &str, kind: &str, name: &str) -> bool {
        let (own_group, _) = self.api_version.split_once('/').unwrap_or_default();
        (own_group, &*self.kind, &*self.name) == (group, kind, name)
    }

    /// Its own owners, by a live read. The inner error says why they cannot be known or trusted.
    ///
    /// A tenant can give any owner to what it can write, so an object of an API that `is_granted`
    /// counts as having none.
    pub async fn owners(
        &self,
        client: &Client,
        namespace: &str,
        is_granted: impl Fn(&str) -> bool,
    ) -> Result<Result<Vec<Self>, String>, Failure> {
        let kind = &self.kind;
        let Some((resource, _)) = discovery::find_kind(client, &self.api_version, kind).await?
        else {
            return Ok(Ok(Vec::new()));
        };
        let api = Api::new(client, &resource, "");
        if ["secrets", "configmaps"].contains(&&*api.name()) {
            return Ok(Err(format!(
                "its owner is a {kind}, whose own owners a tenant may be able to change; ask the provider to make your object its owner"
            )));
        }
        if is_granted(&api.name()) {
            return Ok(Ok(Vec::new()));
        }
        match api.get_metadata(&Key::new(namespace, &self.name)).await {
            Err(failure) if failure.is_denied() => Ok(Err(format!(
                "its owner is a {kind}, which kbind may not read; ask the provider to add {} to its chart's extraOwnerKinds",
                api.name()
            ))),
            found => Ok(Ok(found?.iter().flat_map(Self::all_of).collect())),
        }
    }
}
