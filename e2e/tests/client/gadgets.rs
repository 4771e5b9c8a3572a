//! A kind with a status subresource, which no service reconciles.

use kbind_client::{Api, Key};
use kbind_e2e::{Result, json, relay::Relay, samples};
use serde::{Deserialize, Serialize};

use crate::relayed;

#[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "client.kbind.test", version = "v1", kind = "Gadget")]
#[kube(namespaced, status = "GadgetStatus", schema = "disabled")]
pub struct GadgetSpec {
    pub size: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct GadgetStatus {
    pub size: u32,
}

/// The Gadgets of one test.
pub struct Gadgets {
    pub relay: Relay,
    /// It leads through the relay.
    pub api: Api,
    /// It does not, and stands for everyone else.
    pub direct: Api,
    pub namespace: String,
}

impl Gadgets {
    pub async fn new() -> Result<Self> {
        let (relay, client, namespace) = relayed("gadgets").await?;
        let mut version = samples::bare_version("v1", &samples::open());
        version["subresources"] = json!({"status": {}});
        let crd = samples::crd(
            "client.kbind.test",
            "Gadget",
            json!({"versions": [version]}),
        );
        relay.cluster().apply(&crd).await?;
        Ok(Self {
            api: Api::of::<Gadget>(&client, "test"),
            direct: Api::of::<Gadget>(&relay.cluster().client(), "other"),
            relay,
            namespace,
        })
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    /// Creates or changes a Gadget.
    pub async fn put(&self, name: &str, size: u32) -> Result<Gadget> {
        let (key, gadget) = (self.key(name), json!({"spec": {"size": size}}));
        let anything = kbind_client::Precondition::None;
        Ok(self.direct.apply(&key, anything, &gadget).await?)
    }

    pub async fn delete(&self, gadget: &Gadget) -> Result<()> {
        Ok(self.direct.delete::<Gadget>(gadget).await.map(drop)?)
    }
}
