//! What is kept of the objects that have an endpoint, and of Services. Tenants can make both large.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kbind_api::catalog::Endpoint;
use kbind_api::names;
use kbind_client::watch::number;
use kbind_client::{Key, Object};
use kbind_jsonpath::Template;
use kube::api::ApiResource;
use serde_json::Value;

use crate::exported::ExportedApis;
use crate::rights::Rights;

const DNS_ANNOTATION: &str = "external-dns.alpha.kubernetes.io/hostname";
/// How many of the Service names that a template gives for one object are looked at.
const MAX_SERVICES: usize = 16;

/// The data of an endpoint's ConfigMap.
pub type Address = BTreeMap<String, String>;

/// An API whose objects have an endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub resource: ApiResource,
    /// This gives the names of an object's Services.
    pub service: Template,
}

impl Source {
    /// Gives `None` for an endpoint that the Grant's status already objects to.
    pub fn new(endpoint: &Endpoint, rights: &Rights, apis: &ExportedApis) -> Option<Self> {
        let api = apis
            .get(&endpoint.api)
            .filter(|api| rights.apis.contains(&api.name))?;
        Some(Self {
            resource: api.resource()?,
            service: Template::parse(&endpoint.service).ok()?,
        })
    }
}

/// An object of a [`Source`].
#[derive(Default)]
pub struct Instance {
    pub key: Key,
    pub uid: String,
    /// When it was created, and then its version, since timestamps have only whole seconds.
    pub age: (Option<Timestamp>, u64),
    pub services: Vec<String>,
}

impl Instance {
    pub fn new(object: &Object, source: &Source) -> Self {
        let services = source
            .service
            .expand(&object.to_value())
            .unwrap_or_default();
        let services = services
            .into_iter()
            .filter(|name| name.len() <= names::MAX_LABEL);
        Self {
            key: object.key.clone(),
            uid: object.uid.to_string(),
            age: (object.created, number(&object.version)),
            services: services.take(MAX_SERVICES).collect(),
        }
    }
}

/// A Service that can be reached from outside.
#[derive(PartialEq)]
pub struct Service {
    pub name: String,
    pub address: Address,
}

impl Service {
    pub fn new(service: &Object) -> Option<Self> {
        Some(Self {
            name: service.name().to_owned(),
            address: address(service)?,
        })
    }
}

/// `host` and `port`, if the Service can be reached from outside. A name is preferred, since
/// certificates are issued for names.
fn address(service: &Object) -> Option<Address> {
    let spec: Value = service.parse_field("spec").unwrap_or_default();
    let status: Value = service.parse_status().unwrap_or_default();
    let balancer = &status["loadBalancer"]["ingress"][0];
    let published = service.annotations.get(DNS_ANNOTATION);
    let hosts = [
        published.and_then(|names| names.split(',').next()),
        spec["externalName"].as_str(),
        balancer["hostname"].as_str(),
        balancer["ip"].as_str(),
    ];
    let host = hosts
        .into_iter()
        .flatten()
        .map(|host| host.trim().trim_end_matches('.'))
        .find(|host| (1..=names::MAX_NAME).contains(&host.len()))?;
    let mut data = Address::from([("host".to_owned(), host.to_owned())]);
    let port = &spec["ports"][0];
    let node_port = port["nodePort"]
        .as_u64()
        .filter(|_| spec["type"] == "NodePort");
    if let Some(number) = node_port.or(port["port"].as_u64()) {
        data.insert("port".to_owned(), number.to_string());
    }
    Some(data)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_published_name_comes_before_the_load_balancer_and_a_cluster_ip_is_no_address() {
        let address =
            |service| address(&Object::from_value(&service).unwrap()).map(|found| json!(found));
        let mut service = json!({"metadata": {"name": "a"}, "spec": {"clusterIP": "10.0.0.1", "ports": [{"port": 5432, "nodePort": 30001}]}});
        assert_eq!(address(service.clone()), None);
        service["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        assert_eq!(
            address(service.clone()),
            Some(json!({"host": "192.0.2.1", "port": "5432"}))
        );
        service["metadata"]["annotations"] =
            json!({DNS_ANNOTATION: "db.example.com., b.example.com"});
        service["spec"]["type"] = json!("NodePort");
        assert_eq!(
            address(service),
            Some(json!({"host": "db.example.com", "port": "30001"}))
        );
        assert_eq!(
            address(json!({"metadata": {"name": "a"}, "spec": {"externalName": "a.example.com"}})),
            Some(json!({"host": "a.example.com"}))
        );
    }
}
