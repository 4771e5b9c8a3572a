//! From rules for Services to the objects that name them, in the cluster where this runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kbind_api::conditions::Reason;
use kbind_api::core::{MAX_SERVICES, Origin, ServiceRule};
use kbind_api::names::{MAX_NAME, annotation, label};
use kbind_client::{Api, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache, Change, Problem};
use kbind_jsonpath::Template;
use kube::Client;
use kube::api::ApiResource;
use serde::Deserialize;

/// Asks for another reconcile of whatever depends on a cache.
pub type Trigger = Arc<dyn Fn() + Send + Sync>;

/// The resource of each CRD, in the version that it stores.
pub struct Apis {
    client: Client,
    pub crds: Cache<Object, ApiResource>,
}

impl Apis {
    pub fn watch(client: &Client, labels: &str) -> Self {
        let query = Api::of::<CustomResourceDefinition>(client, "").query(ALL_NAMESPACES);
        let crds = Cache::builder(client, query.labels(labels).essential());
        Self {
            client: client.clone(),
            crds: crds.filter_project(|crd| resource_of(&crd)).start(),
        }
    }

    pub fn resource(&self, api: &str) -> Option<Arc<ApiResource>> {
        self.crds.last_read(&Key::cluster(api))
    }
}

fn resource_of(crd: &Object) -> Option<ApiResource> {
    #[derive(Deserialize)]
    struct Spec {
        group: String,
        names: Names,
        versions: Vec<Version>,
    }
    #[derive(Deserialize)]
    struct Names {
        kind: String,
        plural: String,
    }
    #[derive(Deserialize)]
    struct Version {
        name: String,
        served: bool,
        storage: bool,
    }
    let Spec {
        group,
        names,
        versions,
    } = crd.parse_field("spec")?;
    let served = versions.into_iter().filter(|version| version.served);
    let version = served.max_by_key(|version| version.storage)?.name;
    Some(Api::resource_named(
        &format!("{group}/{version}"),
        &names.kind,
        &names.plural,
    ))
}

/// An object that names Services.
#[derive(PartialEq)]
pub struct Namer {
    pub key: Key,
    pub uid: String,
    pub created: Option<Timestamp>,
    /// At the consumer, where its copy lives.
    pub origin: Option<Origin>,
    pub services: BTreeSet<String>,
}

impl Namer {
    /// A copy that is only kept for a retention names nothing.
    fn new(object: &Object, templates: &[Template]) -> Option<Self> {
        let value = object.to_value();
        let names = templates.iter().flat_map(|template| {
            let names = template.expand(&value).unwrap_or_default().into_iter();
            names
                .filter(|name| name.len() <= MAX_NAME)
                .take(MAX_SERVICES)
        });
        object.labels.get(label::DELETED).is_none().then(|| Self {
            key: object.key.clone(),
            uid: object.uid.to_string(),
            created: object.created,
            origin: object
                .annotations
                .get(annotation::ORIGIN)
                .and_then(Origin::parse),
            services: names.collect(),
        })
    }
}

/// The objects of one API.
pub struct Source {
    pub api: String,
    pub resource: Arc<ApiResource>,
    templates: Vec<Template>,
    pub objects: Cache<Object, Namer>,
}

#[derive(Default)]
pub struct Sources(pub Vec<Arc<Source>>);

impl Sources {
    /// Watches what these rules read in a namespace, or in all, and nothing else. The problem says
    /// why their objects are not all known. An API that has no CRD has no objects.
    pub fn follow(
        &mut self,
        apis: &Apis,
        namespace: &str,
        rules: &[ServiceRule],
        trigger: &Trigger,
    ) -> Result<(), Problem> {
        let mut wanted = BTreeMap::<&str, Vec<Template>>::new();
        for rule in rules {
            let template = Template::parse(&rule.name).map_err(|error| {
                Problem::new(
                    Reason::InvalidSpec,
                    format!("services: {error} {:?}", rule.name),
                )
            })?;
            wanted.entry(&rule.api).or_default().push(template);
        }
        let sources = wanted.into_iter().filter_map(|(api, templates)| {
            let resource = apis.resource(api)?;
            let mut running = self.0.iter();
            let running = running.find(|it| it.resource == resource && it.templates == templates);
            Some(running.cloned().unwrap_or_else(|| {
                let (query, used) = (
                    Api::new(&apis.client, &resource, "").query(namespace),
                    templates.clone(),
                );
                let objects = Cache::builder(&apis.client, query)
                    .filter_project(move |object| Namer::new(&object, &used))
                    .on_change(on_difference(trigger.clone()));
                Arc::new(Source {
                    api: api.to_owned(),
                    resource,
                    templates,
                    objects: objects.start(),
                })
            }))
        });
        self.0 = sources.collect();
        let problems = self
            .0
            .iter()
            .filter_map(|it| is_known(&it.objects, &it.api).err());
        // One that is still listing comes first, since what is known will grow.
        problems
            .max_by_key(|it| it.is_transient)
            .map_or(Ok(()), Err)
    }
}

/// A cache's listener, which is silent about a row that has stayed the same.
pub fn on_difference<T: PartialEq>(trigger: Trigger) -> impl Fn(&Change<T>) + Send + Sync {
    move |change| match change {
        Change::Object { old, new, .. } if old == new => {}
        _ => trigger(),
    }
}

/// Why a cache cannot say what there is.
pub fn is_known<T>(cache: &Cache<Object, T>, what: &str) -> Result<(), Problem> {
    if cache.knows(ALL_NAMESPACES) {
        return Ok(());
    }
    let Some(failure) = cache.watch_error(ALL_NAMESPACES) else {
        return Err(Problem::transient(format!("listing {what}")));
    };
    let reason = if failure.is_denied() {
        Reason::Forbidden
    } else {
        Reason::Pending
    };
    Err(Problem::new(
        reason,
        format!("cannot watch {what}: {failure}"),
    ))
}
