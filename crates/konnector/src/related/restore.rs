//! Brings back the Secrets and ConfigMaps that stranded copies were sent with.

use std::collections::BTreeSet;
use std::sync::Arc;

use kbind_api::core::{Direction, RelatedKind};
use kbind_api::names::label;
use kbind_client::{Key, Object};
use kbind_controller::Problem;
use serde_json::json;

use super::by_name::incomplete;
use super::key::KINDS;
use super::ownership::is_token;
use super::state::Related;
use crate::copy::Content;
use crate::problem;
use crate::provider::ProviderClient;
use crate::store::resources;

impl Related {
    /// Recreates the sources of a binding's `FromConsumer` copies in these consumer namespaces.
    pub async fn restore(
        &self,
        binding_uid: &str,
        namespaces: &BTreeSet<Arc<str>>,
    ) -> Result<(), Problem> {
        let Some(binding) = self.bindings.borrow().with_uid(binding_uid).cloned() else {
            return Ok(());
        };
        for (namespace, kind) in namespaces
            .iter()
            .flat_map(|namespace| KINDS.map(|kind| (namespace, kind)))
        {
            let related_key = |name: &str| binding.related_key(kind, Key::new(namespace, name));
            let sends = binding
                .rules_for(kind, namespace)
                .any(|rule| rule.direction == Direction::FromConsumer);
            let Some((provider, there)) = binding
                .provider_address(&related_key(""))
                .filter(|_| sends && !self.is_reserved(namespace))
            else {
                continue;
            };
            for copy in copies(provider, kind, namespace, &there.namespace).await? {
                let related_key = related_key(&copy.key.name);
                if !related_key.owns(&copy, &self.bindings.borrow().of_key(&related_key))
                    || is_token(&copy)
                {
                    continue;
                }
                let mut source = Content::of(&copy, &self.context.skip).to_value();
                source["metadata"]["name"] = json!(copy.key.name);
                let created = resources::related(&self.context.client, kind)
                    .create::<Object>(namespace, &source)
                    .await;
                if let Some(failure) = created.err().filter(|failure| !failure.is_conflict()) {
                    return Err(problem::local(
                        format!("restore the {} {}", kind.kind(), related_key.key),
                        &failure,
                    ));
                }
            }
        }
        Ok(())
    }
}

/// What may have been sent from a consumer namespace to the provider's namespace `there`.
async fn copies(
    provider: &ProviderClient,
    kind: RelatedKind,
    namespace: &str,
    there: &str,
) -> Result<Vec<Object>, Problem> {
    let remote = resources::related(&provider.client, kind);
    let failed = |failure| problem::remote(format!("read {}", kind.plural()), &failure);
    let Some(listing) = provider.listing(namespace) else {
        let query = remote
            .query(there)
            .labels(format!("{}=true", label::MANAGED));
        return remote.list(&query).await.map_err(failed);
    };
    incomplete(&listing.released).map_or(Ok(()), Err)?;
    let mut copies = Vec::new();
    for name in listing.sent(kind) {
        copies.extend(
            remote
                .get::<Object>(&Key::new(there, name))
                .await
                .map_err(failed)?,
        );
    }
    Ok(copies)
}
