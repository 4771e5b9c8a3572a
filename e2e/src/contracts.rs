//! What the tests and the benchmark of kbind-contracts share.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Object, merged, text};

pub const PACTOS: &str = "pactos.pacto.trianalab.io";
pub const REVISIONS: &str = "pactorevisions.pacto.trianalab.io";
pub const PORT: u16 = 18080;
pub const IMAGE: &str = "registry.example.com:5000/shop/orders:1";

/// A contract that [`deployment`] and [`service`] keep, with `more` merged into it.
pub fn contract(more: Value) -> Value {
    let state = json!({"type": "stateless", "persistence": {"scope": "local", "durability": "ephemeral"}, "dataCriticality": "low"});
    let contract = json!({
        "pactoVersion": "1.0",
        "service": {"name": "orders", "version": "1.0.0", "owner": "shop", "image": {"ref": IMAGE}},
        "interfaces": [{"name": "api", "type": "http", "port": PORT}],
        "runtime": {"workload": "service", "state": state, "lifecycle": {"upgradeStrategy": "rolling", "gracefulShutdownSeconds": 30}},
    });
    merged(contract, more)
}

/// What gives [`contract`] a health and a metrics endpoint.
pub fn probes(health: &str, metrics: &str) -> Value {
    json!({"runtime": {"health": {"interface": "api", "path": health}, "metrics": {"interface": "api", "path": metrics}}})
}

pub fn pacto(name: &str, spec: Value) -> Value {
    merged(
        json!({"apiVersion": "pacto.trianalab.io/v1alpha1", "kind": "Pacto", "metadata": {"name": name}}),
        Value::from_iter([("spec", spec)]),
    )
}

pub fn pod_template(name: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": IMAGE}]}})
}

pub fn deployment(name: &str) -> Value {
    let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name)});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

pub fn service(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"name": "api", "port": PORT}]}})
}

impl Object {
    /// Waits until a Pacto has this `contractStatus` for its spec, and gives its status.
    pub async fn complies(&self, compliance: &str) -> Result<Value> {
        let has_it = |it: &Value| {
            it["status"]["contractStatus"] == compliance
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        };
        Ok(self.eventually(compliance, has_it).await?["status"].take())
    }

    /// Where a Service's [`PORT`] is, in a cluster with loopback Services.
    pub async fn address(&self) -> Result<String> {
        Ok(format!(
            "{}:{PORT}",
            text(&self.get().await?["spec"]["clusterIP"])
        ))
    }
}
