//! Whether something was made for an object, as its owner references say.

use kbind_client::Key;
use kbind_client::owners::{MAX_LOOKUPS, Owner};
use kbind_text::shorten;
use kube::Client;
use kube::api::ApiResource;

/// Whether these owners, or theirs in turn, lead to the object of `resource` at `key`. The way never
/// passes an object of an API that `is_granted`.
pub async fn trace(
    client: &Client,
    owners: &[Owner],
    (resource, key): (&ApiResource, &Key),
    is_granted: impl Fn(&str) -> bool + Copy,
) -> Result<(), String> {
    let (mut chain, mut obstacle) = (owners.to_vec(), None);
    for asked in 0..=MAX_LOOKUPS {
        if chain
            .iter()
            .any(|owner| owner.is(&resource.group, &resource.kind, &key.name))
        {
            return Ok(());
        }
        let Some(next) = chain.get(asked).filter(|_| asked < MAX_LOOKUPS) else {
            break;
        };
        match next.owners(client, &key.namespace, is_granted).await {
            Ok(Ok(further)) => chain.extend(further),
            Ok(Err(why)) => obstacle = Some(why),
            Err(failure) => {
                obstacle = Some(format!(
                    "its owners cannot be checked: {}",
                    shorten(&failure.to_string(), 200)
                ));
            }
        }
    }
    Err(obstacle.unwrap_or_else(|| match chain.first() {
        Some(Owner { kind, name, .. }) => {
            format!(
                "it belongs to the {kind:.63} {name:.253}, and not to this {}",
                resource.kind
            )
        }
        None => format!("it does not belong to this {}", resource.kind),
    }))
}
