//! The data plane of each Template, as it was last accepted.

use std::sync::Arc;

use kbind_api::templates::data_plane::DataPlane;
use kbind_api::templates::development::Development;
use kbind_api::templates::{self, TemplateSpec, TemplateStatus};
use kbind_client::{Api, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache};
use kube::Client;
use kube::api::ApiResource;

const BY_API: &str = "api";

pub struct Template {
    pub resource: ApiResource,
    pub plane: DataPlane,
    pub has_development: bool,
    /// Zero if its instances never end for being idle.
    pub idle_seconds: u32,
}

pub struct Templates {
    /// Where the resources of Instances are.
    pub instance_namespace: String,
    cache: Cache<Object, Template>,
}

impl Templates {
    pub fn watch(client: &Client, instance_namespace: String) -> Self {
        let query = Api::of::<templates::Template>(client, "").query(ALL_NAMESPACES);
        let cache = Cache::builder(client, query.essential())
            .filter_project(|template| accepted(&template))
            .index(BY_API, |_, it: &Template| {
                [format!("{}.{}", it.resource.plural, it.resource.group)]
            });
        Self {
            instance_namespace,
            cache: cache.start(),
        }
    }

    pub async fn synced(&self) {
        self.cache.synced().await;
    }

    pub fn named(&self, name: &str) -> Option<Arc<Template>> {
        self.cache.last_read(&Key::cluster(name))
    }

    /// The one that publishes the CRD of this name.
    pub fn of_api(&self, api: &str) -> Option<Arc<Template>> {
        self.cache.by_index(BY_API, api).into_iter().next()
    }
}

fn accepted(template: &Object) -> Option<Template> {
    let status: TemplateStatus = template.parse_status()?;
    let spec: TemplateSpec = serde_json::from_str(&status.accepted?).ok()?;
    let plane: DataPlane = serde_json::from_value(spec.data_plane?).ok()?;
    let development = spec
        .development
        .and_then(|it| serde_json::from_value::<Development>(it).ok());
    let api = spec.instance_crd;
    (!plane.verbs().is_empty()).then(|| Template {
        resource: Api::resource_named(&api.api_version(), &api.kind, &api.resource),
        plane,
        has_development: development
            .as_ref()
            .is_some_and(|it| !it.components.is_empty()),
        idle_seconds: development.map_or(0, |it| it.idle_timeout_seconds),
    })
}
