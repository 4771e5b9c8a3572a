//! The Service and the EndpointSlice that stand for one of the provider's Services, written and read.

use std::collections::BTreeMap;
use std::sync::Arc;

use kbind_api::names::{annotation, label};
use kbind_api::tunnel::Port;
use kbind_client::{Key, Object};
use serde::Deserialize;
use serde_json::{Value, json};

use super::pods::Pod;
use crate::sources::{Namer, Source};

/// A Service that an object names.
pub struct Wanted {
    pub key: Key,
    pub source: Arc<Source>,
    pub object: Arc<Namer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ServiceSpec {
    ports: Vec<Port>,
    ip_families: Vec<String>,
}

/// The binding that one of our objects was written for.
pub fn binding_of(object: &Object) -> Option<Key> {
    object.labels.get(label::TUNNEL)?;
    let text = object.annotations.get(annotation::TUNNEL_BINDING)?;
    let (namespace, name) = text.split_once('/').unwrap_or(("", text));
    Some(Key::new(namespace, name))
}

pub fn slice_key(service: &Key) -> Key {
    service.with_name(&format!("{}-kbind", service.name))
}

pub fn service_ports(service: &Object) -> Vec<Port> {
    service
        .parse_field::<ServiceSpec>("spec")
        .unwrap_or_default()
        .ports
}

/// The agent's port for each of a Service's, by its name.
pub fn agent_ports(slice: &Object) -> BTreeMap<String, u16> {
    let ports: Vec<Port> = slice.parse_field("ports").unwrap_or_default();
    ports.into_iter().map(|it| (it.name, it.port)).collect()
}

fn metadata(key: &Key, binding: &Key, owner: &Value) -> Value {
    json!({
        "namespace": key.namespace,
        "name": key.name,
        "labels": {label::TUNNEL: "true"},
        "annotations": {annotation::TUNNEL_BINDING: binding.to_string()},
        "ownerReferences": [owner],
    })
}

/// The object owns it, so it goes with the object even while no agent runs.
pub fn service(wanted: &Wanted, binding: &Key, ports: &[Port]) -> Value {
    let (resource, object) = (&wanted.source.resource, &wanted.object);
    let owner = json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": object.key.name, "uid": object.uid});
    let ports = ports.iter().map(|Port { name, port }| {
        let mut port = json!({"protocol": "TCP", "port": port});
        if !name.is_empty() {
            port["name"] = json!(name);
        }
        port
    });
    json!({"metadata": metadata(&wanted.key, binding, &owner), "spec": {"ports": ports.collect::<Vec<_>>()}})
}

pub fn slice(
    service: &Object,
    binding: &Key,
    ports: &BTreeMap<String, u16>,
    agents: &[Arc<Pod>],
) -> Value {
    let owner =
        json!({"apiVersion": "v1", "kind": "Service", "name": service.name(), "uid": service.uid});
    let mut metadata = metadata(&slice_key(&service.key), binding, &owner);
    metadata["labels"]["kubernetes.io/service-name"] = service.name().into();
    metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = "tunnel.kbind.io".into();
    let families = service
        .parse_field::<ServiceSpec>("spec")
        .unwrap_or_default()
        .ip_families;
    let family = families.first().map_or("IPv4", String::as_str);
    // One that is terminating stays listed, since some proxies cut the connections to one that is not.
    let endpoints = agents.iter().filter_map(|pod| {
        let (replica, mut addresses) = (pod.agent.as_ref()?, pod.addresses.iter());
        let address = addresses.find(|it| it.is_ipv4() == (family == "IPv4"))?;
        let conditions = json!({
            "ready": replica.is_ready && !replica.is_terminating,
            "serving": replica.is_ready,
            "terminating": replica.is_terminating,
        });
        Some(json!({"addresses": [address], "conditions": conditions}))
    });
    let ports = ports
        .iter()
        .map(|(name, port)| json!({"name": name, "protocol": "TCP", "port": port}));
    json!({
        "metadata": metadata,
        "addressType": family,
        "endpoints": endpoints.collect::<Vec<_>>(),
        "ports": ports.collect::<Vec<_>>(),
    })
}
