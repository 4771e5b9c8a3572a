//! A client for one context, which gets new credentials from its exec plugin when it needs them.

use std::sync::Arc;

use kube::{Client, Config};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::plugin::{Credential, Plugin};
use crate::options::Global;

#[derive(Clone)]
pub struct Login {
    pub client: Client,
    credential: Option<Arc<Credential>>,
}

/// Each error is the cause for which there are no credentials.
pub struct Session {
    config: Config,
    plugin: Option<Plugin>,
    began: Instant,
    current: Mutex<Option<Login>>,
}

impl Session {
    pub fn new(mut config: Config, global: &Global) -> Self {
        Self {
            plugin: Plugin::take(&mut config, global),
            config,
            began: Instant::now(),
            current: Mutex::default(),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub async fn login(&self) -> Result<Login, String> {
        self.other_than(None).await
    }

    /// After a 401, another login if the plugin may have one. What it gave a moment ago, it would
    /// only give again.
    pub async fn renew(&self, refused: &Login) -> Result<Option<Login>, String> {
        match &refused.credential {
            Some(old) if old.obtained < self.began || old.has_expired() => {
                self.other_than(Some(old)).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    async fn other_than(&self, refused: Option<&Arc<Credential>>) -> Result<Login, String> {
        let mut current = self.current.lock().await;
        let credential = match &self.plugin {
            Some(plugin) => Some(plugin.credential(refused).await?),
            None => None,
        };
        if let Some(login) = &*current
            && login.credential.as_ref().map(Arc::as_ptr) == credential.as_ref().map(Arc::as_ptr)
        {
            return Ok(login.clone());
        }
        let mut config = self.config.clone();
        if let Some(credential) = &credential {
            credential.put_into(&mut config);
        }
        let client = kbind_client::connect(&config, "local").map_err(|e| e.to_string())?;
        let client = kbind_client::retrying(client);
        Ok(current.insert(Login { client, credential }).clone())
    }
}
