//! Pods and Services for the tunnel, in clusters that have no node.
//!
//! Linux gives all of 127.0.0.0/8 to loopback. So a provider's cluster IPs come from that range, and a
//! server of ours listens on one. A pod is an object whose status has a loopback address.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{Cluster, Object, Options, chart::NAMESPACE, eventually, items, merged, text};

pub const SLICES: &str = "endpointslices.discovery.k8s.io";
/// The issuer's flag for a provider with a tunnel.
pub const ISSUER_FLAG: &str = "--tunnel-service-account=kbind-tunnel-server";
/// The flag for a provider's API server.
pub const LOOPBACK_SERVICES: &str = "--service-cluster-ip-range=127.9.0.0/16";
/// An EndpointSlice may not name a loopback address. Nothing connects to this one.
const NOWHERE: &str = "192.0.2.1";

impl Options {
    pub fn with_loopback_services(self) -> Self {
        self.api_server_flag(LOOPBACK_SERVICES)
    }
}

impl Cluster {
    /// A Ready pod with this address. `more` is merged into it.
    pub async fn pod_at(
        &self,
        namespace: &str,
        name: &str,
        address: &str,
        more: Value,
    ) -> Result<Object> {
        self.object("serviceaccounts", namespace, "default")
            .exists()
            .await?;
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
            "spec": {"containers": [{"name": "main", "image": "none"}]},
        });
        let pod = self.create(&merged(pod, more)).await?;
        let status = json!({
            "phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "hostIP": address,
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        pod.request("PATCH", "/status", Some(&json!({"status": status})))
            .await?
            .ok()?;
        Ok(pod)
    }

    /// The pod that a tunnel agent which runs as a process stands for.
    pub async fn agent_pod(&self) -> Result<Object> {
        let labels =
            json!({"metadata": {"labels": {"app.kubernetes.io/name": "kbind-tunnel-agent"}}});
        self.pod_at(NAMESPACE, "kbind-tunnel-agent", NOWHERE, labels)
            .await
    }

    /// A Service of `owner` with a ready endpoint, and its cluster IP. `spec` has at least its `ports`.
    pub async fn service_of(&self, owner: &Value, name: &str, spec: Value) -> Result<IpAddr> {
        let (namespace, of) = (&owner["metadata"]["namespace"], &owner["metadata"]);
        let owner = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": of["name"], "uid": of["uid"]});
        let metadata = json!({"namespace": namespace, "name": name, "ownerReferences": [owner], "labels": {"kubernetes.io/service-name": name}});
        let spec = merged(json!({"selector": {"app": name}}), spec);
        self.apply(&json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
            "addressType": "IPv4", "endpoints": [{"addresses": [NOWHERE]}],
        }))
        .await?;
        let service = self
            .apply(
                &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
            )
            .await?;
        Ok(text(&service.get().await?["spec"]["clusterIP"]).parse()?)
    }

    /// Where kube-proxy would send a connection to the named port of one of the agent's Services.
    pub async fn agent_address(
        &self,
        namespace: &str,
        service: &str,
        port: &str,
    ) -> Result<SocketAddr> {
        let slice = self.object(SLICES, namespace, &format!("{service}-kbind"));
        eventually("the agent's port", async || {
            let slice = slice.get().await?;
            let found = items(&slice["ports"]).find(|it| it["name"] == port);
            let number = found
                .and_then(|it| it["port"].as_u64())
                .context("the slice lacks it")?;
            Ok(([127, 0, 0, 1], number.try_into()?).into())
        })
        .await
    }
}

/// Sends back what each connection sends, and then its end.
pub async fn echo(listener: TcpListener) -> Result<()> {
    loop {
        let (mut socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(async move {
            let (mut reader, mut writer) = socket.split();
            tokio::io::copy(&mut reader, &mut writer).await
        });
    }
}
