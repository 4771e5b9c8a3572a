//! This cluster's key pair. It is made once and kept in a Secret, and a ConfigMap has its public half.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kbind_api::conditions::Reason;
use kbind_api::iam::clusters::{KEY_OBJECT, PUBLIC_KEY};
use kbind_client::{Failure, Item, Key, Precondition};
use kbind_controller::{Cache, Lookup, Problem};
use kbind_keys::PrivateKey;
use kube::Client;
use serde_json::json;
use tokio::time::sleep;

use crate::changes::{Changes, Mark};
use crate::problem;
use crate::store::resources;

const PRIVATE_KEY: &str = "privateKey";
const RETRY: Duration = Duration::from_secs(5);

pub struct ClusterKey {
    client: Client,
    at: Key,
    /// The key, with the version of the Secret that it was read from.
    loaded: RefCell<Result<(Rc<PrivateKey>, String), Problem>>,
}

impl ClusterKey {
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            at: Key::new(namespace, KEY_OBJECT),
            loaded: RefCell::new(Err(Problem::transient("reading this cluster's key"))),
        }
    }

    pub fn get(&self) -> Result<Rc<PrivateKey>, Problem> {
        self.loaded.borrow().clone().map(|(key, _)| key)
    }

    /// Reads the key, or makes one if there is none.
    pub async fn load(&self) {
        let loaded = self.read_or_make().await;
        let earlier = self.loaded.replace(loaded).err();
        if let Some(problem) = self.get().err().filter(|it| earlier.as_ref() != Some(it)) {
            tracing::warn!("{problem}");
        }
    }

    /// Loads the key again whenever its Secret changes. To delete that is how a key is replaced.
    pub async fn follow(&self, secrets: &Cache<Secret>, changes: &Changes) -> Infallible {
        loop {
            sleep(RETRY).await;
            let loaded = self.loaded.borrow().clone();
            if let Ok((_, version)) = loaded {
                let differs = || match secrets.get(&self.at) {
                    Lookup::Present(secret) => secret.version() != version,
                    other => matches!(other, Lookup::Absent),
                };
                secrets.wait_for(|| differs().then_some(())).await;
            }
            let public = || self.get().map(|key| key.public().to_owned());
            let before = public();
            self.load().await;
            if public() != before {
                changes.now(Mark::Everything);
            }
        }
    }

    async fn read_or_make(&self) -> Result<(Rc<PrivateKey>, String), Problem> {
        let (secrets, at) = (resources::of::<Secret>(&self.client), &self.at);
        let failed = |failure| problem::local(format!("keep this cluster's key in {at}"), &failure);
        let damaged = |error| {
            let message = format!(
                "cannot use the {PRIVATE_KEY} of the Secret {at}: {error}; restore it, or delete the Secret for a new key"
            );
            Problem::new(Reason::RenewalFailed, message)
        };
        let secret: Secret = loop {
            if let Some(secret) = secrets.get(at).await.map_err(failed)? {
                break secret;
            }
            let data = json!({PRIVATE_KEY: ByteString(PrivateKey::generate().map_err(damaged)?)});
            let new = json!({"metadata": {"name": at.name}, "immutable": true, "data": data});
            match secrets.create(&at.namespace, &new).await {
                // Another shard came first.
                Err(failure) if failure.is_conflict() => {}
                created => break created.map_err(failed)?,
            }
        };
        let bytes = secret.data.as_ref().and_then(|data| data.get(PRIVATE_KEY));
        let key = PrivateKey::parse(bytes.map_or(&[], |bytes| &bytes.0)).map_err(damaged)?;
        self.publish(key.public()).await.map_err(failed)?;
        Ok((Rc::new(key), secret.version().to_owned()))
    }

    async fn publish(&self, public: &str) -> Result<(), Failure> {
        let maps = resources::of::<ConfigMap>(&self.client);
        let shown = maps.get::<ConfigMap>(&self.at).await?;
        if shown
            .and_then(|map| map.data?.remove(PUBLIC_KEY))
            .as_deref()
            != Some(public)
        {
            let map = json!({"data": {PUBLIC_KEY: public}});
            maps.apply::<ConfigMap>(&self.at, Precondition::None, &map)
                .await?;
        }
        Ok(())
    }
}
