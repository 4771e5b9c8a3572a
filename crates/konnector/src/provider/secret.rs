//! Reads a Connection's kubeconfig from its Secret.

use kbind_api::conditions::Reason;
use kbind_api::core::Connection;
use kbind_client::Key;
use kbind_controller::{Lookup, Problem};

use crate::context::Context;
use crate::problem;

pub fn key(connection: &Connection) -> Key {
    let reference = &connection.spec.kubeconfig_secret_ref;
    Key::new(&reference.namespace, &reference.name)
}

pub fn kubeconfig(context: &Context, connection: &Connection) -> Result<Vec<u8>, Problem> {
    let (key, entry) = (key(connection), &connection.spec.kubeconfig_secret_ref.key);
    let missing = |message| Problem::new(Reason::SecretNotFound, message);
    if *key.namespace != *context.namespace {
        let own = &context.namespace;
        return Err(missing(format!(
            "the Secret {key} must be in the konnector's namespace, {own}; create it and the Connection anew there"
        )));
    }
    let secret = match context.caches.secrets.cache.get(&key) {
        Lookup::Present(secret) => secret,
        Lookup::Absent => {
            return Err(missing(format!(
                "the Secret {key} does not exist; apply the bundle again, or create it"
            )));
        }
        Lookup::Unknown | Lookup::Unreadable => {
            return Err(problem::unreadable(format!("the Secret {key}")));
        }
    };
    let data = secret.data.as_ref();
    data.and_then(|data| data.get(entry))
        .map(|bytes| bytes.0.clone())
        .ok_or_else(|| {
            let keys: Vec<_> = data.iter().flat_map(|data| data.keys()).collect();
            missing(format!(
                "the Secret {key} has no key {entry:?}; its keys are {keys:?}"
            ))
        })
}
