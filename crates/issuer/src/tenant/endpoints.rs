//! In one tenant namespace: from each object to its Service, and from that Service's outside
//! address to a ConfigMap. Tenants can make all three large, so little is kept of each.

mod plan;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use kbind_api::catalog::Endpoint;
use kbind_api::names::{self, annotation, label};
use kbind_client::watch::Query;
use kbind_jsonpath::Template;
use serde_json::{Value, json};
use tokio::sync::Notify;

use self::plan::{Followed, Names, Observed};
use super::account::Account;
use crate::Context;
use crate::execute::{Executor, announce, rest_until};
use crate::exported::{self, ExportedApis};
use crate::object::{Id, Kind, Object, collection};
use crate::store::{Store, slim};

const DNS_ANNOTATION: &str = "external-dns.alpha.kubernetes.io/hostname";
/// Of the names that a template gives for one object.
const MAX_SERVICES: usize = 16;

/// An API whose objects have an endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    api_version: String,
    kind: String,
    plural: String,
    service: Template,
}

impl Source {
    /// `None` for an endpoint that the Grant's status already objects to.
    pub fn new(endpoint: &Endpoint, account: &Account<'_>, apis: &ExportedApis) -> Option<Self> {
        let api = apis
            .get(&endpoint.api)
            .filter(|api| account.rights.apis.contains(&api.name))?;
        Some(Self {
            api_version: api.api_version()?,
            kind: api.kind.clone(),
            plural: exported::split(&api.name).0.to_owned(),
            service: Template::parse(&endpoint.service).ok()?,
        })
    }

    /// Its objects, each with the names of its Services for a body.
    fn store(&self) -> Store<Object> {
        let template = self.service.clone();
        Store::trimmed(move |object: &mut Object| {
            let mut whole = object.body();
            whole["metadata"] = json!(object.metadata);
            let services = template.expand(&whole).unwrap_or_default().into_iter();
            let services = services.filter(|name| name.len() <= names::MAX_LABEL);
            object.edit_body(|body| *body = services.take(MAX_SERVICES).collect());
            slim(&mut object.metadata, &[]);
        })
    }
}

/// Leaves a Service its address for a body.
fn trim_service(service: &mut Object) {
    let address = address(service);
    service.edit_body(|body| *body = address.unwrap_or_default());
    slim(&mut service.metadata, &[]);
}

/// Leaves what the issuer itself would write.
pub fn trim_config_map(map: &mut Object) {
    let owners = map.metadata.owner_references.take().into_iter().flatten();
    let owners = owners.filter(|owner| {
        let fields = [&owner.api_version, &owner.kind, &owner.name, &owner.uid];
        fields
            .iter()
            .all(|field| field.len() <= 2 * names::MAX_NAME)
    });
    let marks = [
        label::ENDPOINT,
        annotation::ENDPOINT_OF,
        annotation::APPLIED_HASH,
    ];
    slim(&mut map.metadata, &marks);
    let mut kept = Vec::new();
    kept.extend(owners.take(4));
    map.metadata.owner_references = Some(kept);
    map.edit_body(|body| {
        let data = ["host", "port"].into_iter().filter_map(|key| {
            let value = body["data"][key].as_str()?;
            Some((
                key,
                value[..value.floor_char_boundary(2 * names::MAX_NAME)].to_owned(),
            ))
        });
        *body = json!({"data": data.collect::<Value>()});
    });
}

pub async fn run(context: Arc<Context>, namespace: String, sources: Vec<Source>) {
    let (client, namespace) = (&context.client, namespace.as_str());
    let changed = Notify::new();
    let services = Store::trimmed(trim_service);
    let objects: Vec<_> = sources.iter().map(Source::store).collect();
    let config_maps = context.cache.objects(Kind::ConfigMap);

    let follow_objects = sources.iter().zip(&objects).map(|(source, store)| {
        let query = Query::new(collection(&source.api_version, &source.plural, namespace));
        store.follow(client, query, namespace, |_| changed.notify_one())
    });
    let observe = || {
        let maps = config_maps.under(namespace).into_iter();
        let maps = maps.map(|map| (Id::of(Kind::ConfigMap, &map.metadata), map));
        let followed = sources
            .iter()
            .zip(&objects)
            .map(|(source, store)| Followed {
                source,
                unreadable: store
                    .unreadable()
                    .into_iter()
                    .map(|(_, name)| name)
                    .collect(),
                objects: store.all(),
            });
        Observed {
            now: Timestamp::now(),
            namespace,
            followed: followed.collect(),
            services: services.all(),
            maps: maps.filter(|(id, _)| id.namespace == namespace).collect(),
        }
    };
    let keep = async {
        let (mut executor, mut names) = (Executor::default(), Names::new());
        let mut reported = BTreeSet::new();
        loop {
            let mut delay = None;
            let mut stores = objects.iter().chain([&services, config_maps]);
            if stores.all(|store| store.has_listed(namespace)) {
                let plan = plan::plan(&observe(), &names, &executor.failures());
                names = plan.names;
                let earlier = std::mem::take(&mut reported);
                for warning in &plan.warnings {
                    let about = (warning.about.uid.clone(), warning.reason);
                    if !earlier.contains(&about) {
                        announce(&context, warning).await;
                    }
                    reported.insert(about);
                }
                let retry = executor.run(&context, plan.steps).await;
                delay = retry.into_iter().chain(plan.again).min();
            }
            rest_until(changed.notified(), delay).await;
        }
    };
    let all = |plural: &str| Query::new(collection("v1", plural, namespace));
    tokio::join!(
        join_all(follow_objects),
        services.follow(client, all("services"), namespace, |_| changed.notify_one()),
        // Not ours alone: any may have a name that we need.
        config_maps.follow(client, all("configmaps"), namespace, |_| changed
            .notify_one()),
        keep,
    );
}

/// `host` and `port`, if the Service can be reached from outside. A name is preferred, since
/// certificates are issued for names.
fn address(service: &Object) -> Option<Value> {
    let body = service.body();
    let (spec, balancer) = (&body["spec"], &body["status"]["loadBalancer"]["ingress"][0]);
    let published = service.annotation(DNS_ANNOTATION);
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
    let mut data = json!({"host": host});
    let port = &spec["ports"][0];
    let node_port = port["nodePort"]
        .as_u64()
        .filter(|_| spec["type"] == "NodePort");
    if let Some(number) = node_port.or(port["port"].as_u64()) {
        data["port"] = number.to_string().into();
    }
    Some(data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_published_name_comes_before_the_load_balancer_and_a_cluster_ip_is_no_address() {
        let address = |service| address(&serde_json::from_value(service).unwrap());
        let mut service = json!({"metadata": {}, "spec": {"clusterIP": "10.0.0.1", "ports": [{"port": 5432, "nodePort": 30001}]}});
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
            address(json!({"metadata": {}, "spec": {"externalName": "a.example.com"}})),
            Some(json!({"host": "a.example.com"}))
        );
    }
}
