//! A small API for tests of the whole system.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Cluster, Object, eventually, samples, unique};

/// Widgets in a group of their own, with an Export of them.
pub struct Widgets {
    /// The Export's name.
    pub export: String,
    group: String,
}

impl Widgets {
    /// Installs and labels the CRD, and waits for its Export to be Ready.
    pub async fn offer(provider: &Cluster) -> Result<Self> {
        let export = unique("widgets");
        let widgets = Self {
            group: format!("{export}.example.com"),
            export,
        };
        let crd = samples::crd(&widgets.group, "Widget", json!({}));
        provider.apply(&samples::exported(crd)).await?;
        let login = json!({
            "resource": "secrets", "direction": "FromProvider",
            "selector": {"references": [{"api": widgets.api(), "name": "{.metadata.name}-login"}]},
        });
        let spec = json!({"defaults": {"relatedResources": [login]}});
        let export = samples::export(&widgets.export, "Widgets", &widgets.api(), spec);
        provider.apply(&export).await?.ready().await?;
        Ok(widgets)
    }

    /// The CRD's name.
    pub fn api(&self) -> String {
        format!("widgets.{}", self.group)
    }

    /// A widget in the namespace `default`.
    pub fn manifest(&self, name: &str, spec: &Value) -> Value {
        json!({"apiVersion": format!("{}/v1", self.group), "kind": "Widget", "metadata": {"name": name}, "spec": spec})
    }

    /// Creates or edits a widget on the consumer. Returns its copy once the spec has gone up and a
    /// status has come down.
    pub async fn round_trip(
        &self,
        consumer: &Cluster,
        provider: &Cluster,
        name: &str,
    ) -> Result<Object> {
        let mark = json!({"mark": unique("mark")});
        let widget = consumer.apply(&self.manifest(name, &mark)).await?;
        let copy = provider
            .find(&self.api(), |copy| copy["spec"] == mark)
            .await?;
        copy.set_status(mark.clone()).await?;
        widget
            .eventually("the provider's status", |widget| widget["status"] == mark)
            .await?;
        Ok(copy)
    }
}

impl Cluster {
    /// Waits for an object that passes `check`, in whichever namespace.
    pub async fn find(&self, resource: &str, check: impl Fn(&Value) -> bool) -> Result<Object> {
        eventually(&format!("one of {resource} to match"), async || {
            let all = self.list(resource, "", "").await?;
            let Some(found) = all.iter().find(|object| check(object)) else {
                anyhow::bail!("{:.4000}", json!(all).to_string());
            };
            let [namespace, name] = ["namespace", "name"]
                .map(|key| found["metadata"][key].as_str().unwrap_or_default());
            Ok(self.object(resource, namespace, name))
        })
        .await
    }
}
