//! Brings back the Secrets and ConfigMaps that stranded copies were sent with.

use std::collections::BTreeSet;
use std::sync::Arc;

use kbind_api::core::Direction;
use kbind_api::names::label;
use kbind_client::watch::Query;
use kbind_client::{Key, Object};
use kbind_controller::Problem;
use serde_json::json;

use super::plan::is_token;
use super::{KINDS, Related, RelatedKey};
use crate::copy::Content;
use crate::problem;
use crate::store::resources;

impl Related {
    /// Recreates the sources of a binding's `FromConsumer` copies in these consumer namespaces.
    pub async fn restore(
        &self,
        binding_uid: &str,
        namespaces: &BTreeSet<Arc<str>>,
    ) -> Result<(), Problem> {
        let owner_scopes = self.wants.borrow().clone();
        let found = owner_scopes.iter().find_map(|(owner_scope, wants)| {
            Some((
                owner_scope,
                wants,
                wants.iter().find(|want| want.uid == binding_uid)?,
            ))
        });
        let Some((owner_scope, wants, want)) = found else {
            return Ok(());
        };
        for (namespace, kind) in namespaces
            .iter()
            .flat_map(|namespace| KINDS.map(|kind| (namespace, kind)))
        {
            let related_key = |name: &str| RelatedKey {
                key: Key::new(namespace, name),
                kind,
                owner_scope: owner_scope.clone(),
            };
            let sends = want
                .rules_for(kind, namespace)
                .any(|rule| rule.direction == Direction::FromConsumer);
            let Some((provider, there)) = want
                .way(&related_key(""))
                .filter(|_| sends && !self.is_reserved(namespace))
            else {
                continue;
            };
            let remote = resources::related(&provider.client, kind);
            let copies = remote
                .list::<Object>(&Query {
                    labels: format!("{}=true", label::MANAGED),
                    ..remote.query(&there.namespace)
                })
                .await;
            for copy in copies
                .map_err(|failure| problem::remote(format!("list {}", kind.plural()), &failure))?
            {
                let related_key = related_key(&copy.key.name);
                if !related_key.owns(&copy, wants) || is_token(&copy) {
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
