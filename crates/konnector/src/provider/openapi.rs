//! The OpenAPI source: offers from discovery, and CRDs rebuilt from `/openapi/v3`.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use kbind_api::api_name::{is_built_in, is_label};
use kbind_api::core::ExportedApi;
use kbind_client::Failure;
use kbind_client::rest;
use kbind_controller::Problem;
use kube::Client;
use kube::core::Version;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::exports::{Offer, Offers, bindable};
use crate::changes::Marker;
use crate::problem;
use crate::task::Task;

const POLL: Duration = Duration::from_secs(5);
/// `/openapi/v3` lists a new group a moment after discovery does, and a broken one never. So the
/// first offers wait for it this often, and this long each time.
const CATCH_UP: (u32, Duration) = (12, Duration::from_millis(250));

/// What discovery says of a resource, beyond an [`ExportedApi`].
#[derive(Clone, Debug, PartialEq)]
pub struct Discovered {
    resource: APIResource,
    /// The versions that have a status subresource.
    with_status: BTreeSet<String>,
}

pub struct Discovery {
    offers: Rc<RefCell<Result<Rc<Offers>, Problem>>>,
    _task: Task,
}

/// By group and version: the URL of its document, which holds a hash, and its resources.
type Groups = BTreeMap<(String, String), (String, Vec<APIResource>)>;

impl Discovery {
    pub fn start(client: &Client, marker: &Marker) -> Self {
        let offers = Rc::new(RefCell::new(Err(Problem::transient(
            "reading the provider's discovery",
        ))));
        Self {
            _task: Task::spawn(poll(client.clone(), offers.clone(), marker.clone())),
            offers,
        }
    }

    pub fn offers(&self) -> Result<Rc<Offers>, Problem> {
        self.offers.borrow().clone()
    }
}

async fn poll(
    client: Client,
    offers: Rc<RefCell<Result<Rc<Offers>, Problem>>>,
    marker: Marker,
) -> Infallible {
    let (mut groups, mut waits) = (Groups::new(), CATCH_UP.0);
    loop {
        let outcome = refresh(&client, &mut groups).await;
        if outcome.is_ok() && waits > 0 {
            if is_behind(&client, &groups).await {
                waits -= 1;
                sleep(CATCH_UP.1).await;
                continue;
            }
            waits = 0;
        }
        let found = match outcome {
            Ok(()) => Ok(Rc::new(offers_of(&groups))),
            Err(failure) => offers
                .borrow()
                .clone()
                .map_err(|_| problem::remote("read /openapi/v3", &failure)),
        };
        if offers.replace(found.clone()) != found {
            marker.now();
        }
        sleep(POLL).await;
    }
}

/// Whether discovery has a group and version that `groups` lacks.
async fn is_behind(client: &Client, groups: &Groups) -> bool {
    let served = rest::get::<APIGroupList>(client, "/apis").await;
    let mut served = served.iter().flat_map(|list| &list.groups);
    served.any(|group| {
        let key = |version: &str| (group.name.clone(), version.to_owned());
        !is_built_in(&group.name)
            && group
                .versions
                .iter()
                .any(|v| !groups.contains_key(&key(&v.version)))
    })
}

/// At rest this is one small request.
async fn refresh(client: &Client, groups: &mut Groups) -> Result<(), Failure> {
    let index: Value = rest::get(client, "/openapi/v3").await?;
    let paths = index["paths"]
        .as_object()
        .ok_or_else(|| Failure::unanswered("the answer lists no paths"))?;
    let mut present = BTreeSet::new();
    for (path, entry) in paths {
        let Some((group, version)) = path
            .strip_prefix("apis/")
            .and_then(|rest| rest.split_once('/'))
        else {
            continue;
        };
        if is_built_in(group) || !group.split('.').chain([version]).all(is_label) {
            continue;
        }
        let (key, url) = (
            (group.to_owned(), version.to_owned()),
            entry["serverRelativeURL"].as_str().unwrap_or_default(),
        );
        // A group that does not answer keeps what it had, and holds up no other.
        if groups.get(&key).is_none_or(|(known, _)| known != url) {
            match rest::get::<APIResourceList>(client, &format!("/{path}")).await {
                Ok(list) => drop(groups.insert(key.clone(), (url.to_owned(), list.resources))),
                Err(failure) if failure.code().is_none() => return Err(failure),
                Err(failure) => tracing::debug!(group, version, "cannot discover: {failure}"),
            }
        }
        present.insert(key);
    }
    groups.retain(|key, _| present.contains(key));
    Ok(())
}

fn offers_of(groups: &Groups) -> Offers {
    let mut newest_first: Vec<_> = groups.iter().collect();
    newest_first.sort_by_key(|((_, version), _)| Reverse(Version::parse(version).priority()));
    let mut offers = BTreeMap::<String, Offer>::new();
    for ((group, version), (url, resources)) in newest_first {
        let syncable = |resource: &&APIResource| {
            ["watch", "patch"]
                .iter()
                .all(|verb| resource.verbs.iter().any(|has| has == verb))
        };
        for resource in resources.iter().filter(syncable) {
            let offer = offers
                .entry(format!("{}.{group}", resource.name))
                .or_insert_with_key(|name| Offer {
                    api: ExportedApi {
                        name: name.clone(),
                        group: group.clone(),
                        resource: resource.name.clone(),
                        scope: if resource.namespaced {
                            "Namespaced"
                        } else {
                            "Cluster"
                        }
                        .to_owned(),
                        versions: Vec::new(),
                    },
                    revision: String::new(),
                    discovered: Some(Discovered {
                        resource: resource.clone(),
                        with_status: BTreeSet::new(),
                    }),
                });
            offer.api.versions.push(version.clone());
            offer.revision.push_str(url);
            let status = format!("{}/status", resource.name);
            if let Some(discovered) = offer
                .discovered
                .as_mut()
                .filter(|_| resources.iter().any(|other| other.name == status))
            {
                discovered.with_status.insert(version.clone());
            }
        }
    }
    bindable(offers.into_values())
}

#[derive(Deserialize)]
struct Document {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    schemas: BTreeMap<String, Box<RawValue>>,
}

#[derive(Deserialize)]
struct Typed {
    #[serde(default, rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Value>,
}

/// The documents do not say which version is stored, so it is the newest.
pub async fn rebuild(
    client: &Client,
    api: &ExportedApi,
    discovered: &Discovered,
) -> Result<Crd, Failure> {
    let (resource, mut versions) = (&discovered.resource, Vec::new());
    for version in &api.versions {
        let document: Document =
            rest::get(client, &format!("/openapi/v3/apis/{}/{version}", api.group)).await?;
        let kind = json!({"group": api.group, "version": version, "kind": resource.kind});
        let mut schemas = document
            .components
            .schemas
            .values()
            .map(|schema| schema.get());
        let schema = schemas.find(|schema| {
            serde_json::from_str::<Typed>(schema).is_ok_and(|typed| typed.kinds.contains(&kind))
        });
        let schema = schema.ok_or_else(|| {
            Failure::unanswered(format!(
                "/openapi/v3 has no schema of {} {version} yet",
                resource.kind
            ))
        })?;
        let mut schema: Value = serde_json::from_str(schema)?;
        drop_references(&mut schema);
        let selectable = schema["x-kubernetes-selectable-fields"].as_array();
        let selectable = selectable.map(|fields| {
            let paths = fields
                .iter()
                .filter_map(|field| field["fieldPath"].as_str());
            paths
                .map(|path| json!({"jsonPath": format!(".{path}")}))
                .collect::<Vec<_>>()
        });
        versions.push(json!({
            "name": version,
            "served": true,
            "storage": versions.is_empty(),
            "schema": {"openAPIV3Schema": schema},
            "selectableFields": selectable,
            "subresources": discovered.with_status.contains(version).then(|| json!({"status": {}})),
        }));
    }
    let names = json!({
        "plural": api.resource,
        "singular": resource.singular_name,
        "kind": resource.kind,
        "shortNames": resource.short_names,
        "categories": resource.categories,
    });
    let spec =
        json!({"group": api.group, "scope": api.scope, "names": names, "versions": versions});
    Ok(serde_json::from_value(
        json!({"metadata": {"name": api.name}, "spec": spec}),
    )?)
}

/// A CRD may have no `$ref`. Publishing puts one in place of each `metadata`.
fn drop_references(schema: &mut Value) {
    if let Some(target) = schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str())
    {
        *schema = if target.ends_with(".ObjectMeta") {
            json!({"type": "object"})
        } else {
            json!({"x-kubernetes-preserve-unknown-fields": true})
        };
    }
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(drop_references),
            ("items" | "additionalProperties", inner) => drop_references(inner),
            _ => {}
        }
    }
}
