//! What one provider offers. No schema is kept: a provider may show hundreds.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kbind_api::core::{Connection, ExportedApi, SchemaSource};
use kbind_api::names::label;
use kbind_client::watch::Query;
use kbind_client::{Item, Key};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Problem};
use kube::Client;
use serde::Deserialize;
use serde_json::Value;

use super::openapi::{Discovered, Discovery};
use crate::changes::Marker;
use crate::problem;
use crate::problem::invalid_api;
use crate::store::{cache_of, resources};

/// A Connection's status lists at most this many APIs.
const MAX_OFFERS: usize = 2000;

/// The offers by the name of their API.
pub type Offers = BTreeMap<String, Rc<Offer>>;

#[derive(Debug, PartialEq)]
pub struct Offer {
    pub api: ExportedApi,
    /// Changes whenever the schema may have.
    pub revision: String,
    /// Only the OpenAPI source has this.
    pub discovered: Option<Discovered>,
}

pub struct Exports {
    client: Client,
    marker: Marker,
    is_kcp: bool,
    /// What `Auto` has come to mean, or what the spec says.
    active: Cell<Option<SchemaSource>>,
    source: RefCell<Option<Source>>,
}

enum Source {
    /// The exported CRDs, and the offers made of them unless one has changed since.
    Crds(Cache<Summary>, Rc<RefCell<Option<Rc<Offers>>>>),
    OpenApi(Discovery),
}

impl Exports {
    pub fn new(client: &Client, marker: &Marker, is_kcp: bool) -> Self {
        Self {
            client: client.clone(),
            marker: marker.clone(),
            is_kcp,
            active: Cell::default(),
            source: RefCell::default(),
        }
    }

    pub fn active(&self) -> Option<SchemaSource> {
        self.active.get()
    }

    /// An error keeps the last offers: only a complete list says that an API is withdrawn.
    pub fn offers(&self, connection: &Connection) -> Result<Rc<Offers>, Problem> {
        let shown = connection
            .status
            .as_ref()
            .and_then(|status| status.active_schema_source.as_deref());
        let shown = [SchemaSource::Crd, SchemaSource::OpenApi]
            .into_iter()
            .find(|source| Some(source.as_str()) == shown);
        self.active.set(match connection.spec.schema.source {
            SchemaSource::Auto => self
                .active
                .get()
                .or(shown)
                .or(self.is_kcp.then_some(SchemaSource::OpenApi)),
            named => Some(named),
        });
        let mut source = self.source.borrow_mut();
        if let (None, Some(Source::Crds(cache, _))) = (self.active.get(), &*source) {
            if cache.knows(ALL_NAMESPACES) {
                self.active.set(Some(SchemaSource::Crd));
            } else if cache
                .watch_error(ALL_NAMESPACES)
                .is_some_and(|failure| failure.is_denied())
            {
                self.active.set(Some(SchemaSource::OpenApi));
            }
        }
        let openapi = self.active.get() == Some(SchemaSource::OpenApi);
        source.take_if(|source| matches!(source, Source::OpenApi(_)) != openapi);
        match source.get_or_insert_with(|| self.start(openapi)) {
            Source::OpenApi(discovery) => discovery.offers(),
            Source::Crds(cache, offers) if cache.knows(ALL_NAMESPACES) => {
                let read = || {
                    Rc::new(bindable(
                        cache.all().iter().filter_map(|summary| summary.offer()),
                    ))
                };
                Ok(offers.borrow_mut().get_or_insert_with(read).clone())
            }
            Source::Crds(cache, _) => Err(match cache.watch_error(ALL_NAMESPACES) {
                Some(failure) => problem::remote("watch the exported CRDs", &failure),
                None => Problem::transient("listing the exported CRDs"),
            }),
        }
    }

    fn start(&self, openapi: bool) -> Source {
        if openapi {
            return Source::OpenApi(Discovery::start(&self.client, &self.marker));
        }
        let offers = Rc::<RefCell<Option<_>>>::default();
        let (outdated, marker) = (offers.clone(), self.marker.clone());
        let query = Query {
            labels: format!("{}=true", label::EXPORTED),
            ..resources::crds(&self.client).query(ALL_NAMESPACES)
        };
        let changed = move |_: &Change<Summary>| {
            outdated.take();
            marker.now();
        };
        Source::Crds(cache_of(&self.client, query, changed), offers)
    }
}

/// The offers that could be bound. Their names are checked, since the provider is not trusted.
pub fn bindable(offers: impl Iterator<Item = Offer>) -> Offers {
    let sound = |api: &ExportedApi| {
        invalid_api(&api.name).is_none()
            && api.name == format!("{}.{}", api.resource, api.group)
            && !api.versions.is_empty()
    };
    offers
        .filter(|offer| sound(&offer.api))
        .take(MAX_OFFERS)
        .map(|offer| (offer.api.name.clone(), Rc::new(offer)))
        .collect()
}

/// A CRD without its schemas.
#[derive(Deserialize)]
struct Summary {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    #[serde(default)]
    generation: i64,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    scope: String,
    names: Names,
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Names {
    plural: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
}

#[derive(Default, Deserialize)]
struct Status {
    conditions: Option<Vec<Value>>,
}

impl Item for Summary {
    fn key(&self) -> Key {
        Key::cluster(&self.metadata.name)
    }

    fn uid(&self) -> &str {
        &self.metadata.uid
    }

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }

    /// The konnector never writes to a provider's CRD, so its finalizers are not read.
    fn finalizer_names(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }

    fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

impl Summary {
    fn offer(&self) -> Option<Offer> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let established = status
            .conditions
            .iter()
            .flatten()
            .any(|c| c["type"] == "Established" && c["status"] == "True");
        (established && metadata.deletion_timestamp.is_none()).then(|| Offer {
            api: ExportedApi {
                name: metadata.name.clone(),
                group: spec.group.clone(),
                resource: spec.names.plural.clone(),
                scope: spec.scope.clone(),
                versions: spec
                    .versions
                    .iter()
                    .filter(|version| version.served)
                    .map(|version| version.name.clone())
                    .collect(),
            },
            revision: format!("{}/{}", metadata.uid, metadata.generation),
            discovered: None,
        })
    }
}
