//! From the names in a call to an API and an object.

use kbind_api::gateway::{ApiSchema, ExportDetail};
use kube::api::ApiResource;
use serde_json::{Map, Value, json};

use super::Server;
use crate::cluster::{Cluster, Ref, resource};
use crate::consumer::Setup;
use crate::failure::{Failure, Result, tolerate};
use crate::{account, options};

/// The fields of an object that are not what was ordered.
const ENVELOPE: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

/// One API of an Export.
pub struct Service {
    pub detail: ExportDetail,
    pub api: ApiSchema,
    pub resource: ApiResource,
}

/// One instance, which need not exist.
pub struct Place {
    pub service: Service,
    pub cluster: Cluster,
    pub at: Ref,
}

impl Service {
    pub fn of(detail: ExportDetail, kind: Option<&str>) -> Result<Self> {
        let name = &detail.export.name;
        let kinds: Vec<_> = detail.schemas.iter().map(|api| api.kind.as_str()).collect();
        let api = match kind {
            None if kinds.len() == 1 => detail.schemas.first(),
            None => None,
            Some(kind) => detail
                .schemas
                .iter()
                .find(|api| api.kind.eq_ignore_ascii_case(kind)),
        };
        let Some(api) = api.cloned() else {
            return Err(if kinds.is_empty() {
                Failure::new(format!("the gateway does not serve the schema of {name}"))
                    .next("It may be Go kbind's. Use kubectl for this service.")
            } else {
                Failure::new(format!("{name} has the kinds {}", kinds.join(", ")))
                    .next("Pass one of them as kind.")
            });
        };
        let resource = resource::described(&api).ok_or_else(|| {
            Failure::new(format!(
                "the gateway describes {name} as {}, which is no custom API",
                api.name
            ))
            .next("Tell the provider's admin.")
        })?;
        Ok(Self {
            detail,
            api,
            resource,
        })
    }

    /// Whether the values are `spec`, as in nearly all APIs, or else the object's own fields.
    fn has_spec(&self) -> bool {
        let fields = self.api.schema["properties"].as_object();
        fields.is_none_or(|all| {
            all.contains_key("spec") || all.keys().all(|key| ENVELOPE.contains(&&**key))
        })
    }

    /// The values of an object.
    pub fn values(&self, object: &Value) -> Value {
        if self.has_spec() {
            return object.get("spec").cloned().unwrap_or_else(|| json!({}));
        }
        let mut fields = object.as_object().cloned().unwrap_or_default();
        fields.retain(|key, _| !ENVELOPE.contains(&&**key));
        fields.into()
    }

    pub fn values_schema(&self) -> Value {
        let fields = self.values(&self.api.schema["properties"]);
        if self.has_spec() {
            return fields;
        }
        json!({"type": "object", "properties": fields, "required": self.api.schema.get("required").unwrap_or(&json!([]))})
    }

    /// The fields of an object, or of a merge patch, that has these values.
    pub fn content(&self, values: Map<String, Value>) -> Result<Value> {
        if self.has_spec() {
            let takes_none = values.is_empty() && self.api.schema["properties"]["spec"].is_null();
            return Ok(if takes_none {
                json!({})
            } else {
                json!({"spec": values})
            });
        }
        match values.keys().find(|key| ENVELOPE.contains(&key.as_str())) {
            Some(key) => {
                Err(Failure::new(format!("{key} is not a value"))
                    .next("describe_template lists them."))
            }
            None => Ok(values.into()),
        }
    }
}

/// Whether a binding covers the API in that namespace, or in any.
pub fn is_bound(setup: &Setup, api: &str, namespace: Option<&str>) -> bool {
    setup.bindings.iter().any(|binding| {
        let here = binding.at.namespace();
        binding.metadata.deletion_timestamp.is_none()
            && binding.spec.apis.iter().any(|bound| bound.name == api)
            && (here.is_none() || namespace.is_none() || here == namespace)
    })
}

pub fn checked(
    field: &str,
    text: &str,
    check: fn(&str) -> Result<String, String>,
) -> Result<String> {
    check(text).map_err(|rule| Failure::new(format!("{text:?} is not a valid {field}: {rule}")))
}

impl Server {
    pub(super) async fn export(&self, template: &str) -> Result<ExportDetail> {
        let gateway = account::session(&self.global)?;
        gateway
            .export(&checked("template", template, options::name)?)
            .await
    }

    pub(super) fn namespace(&self, cluster: &Cluster, given: Option<&str>) -> Result<String> {
        let default = self
            .flags
            .namespace
            .as_deref()
            .unwrap_or(cluster.namespace());
        checked("namespace", given.unwrap_or(default), options::namespace)
    }

    /// What is bound, or `None` for a user who may not know.
    pub(super) async fn setup(cluster: &Cluster) -> Result<Option<Setup>> {
        tolerate(&[403], Setup::read(cluster, None).await)
    }

    pub(super) async fn place(
        &self,
        template: &str,
        kind: Option<&str>,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Place> {
        let service = Service::of(self.export(template).await?, kind)?;
        let cluster = self.cluster().await?;
        let namespace =
            Some(self.namespace(&cluster, namespace)?).filter(|_| service.api.namespaced);
        let at = Ref::new(
            &service.resource,
            namespace.as_deref(),
            &checked("name", name, options::name)?,
        );
        // An unbound object would never be served. This also keeps a gateway from pointing the
        // agent at the cluster's own APIs.
        let bound = match Self::setup(&cluster).await? {
            Some(setup) => is_bound(&setup, &service.api.name, namespace.as_deref()),
            None => !service.api.group.ends_with(".k8s.io"),
        };
        if !bound {
            let place = namespace
                .map(|namespace| format!("the namespace {namespace} of "))
                .unwrap_or_default();
            return Err(Failure::new(format!("{template} is not bound in {place}the context {}", cluster.context))
                .next(format!("Ask the user to run `kbind bind {template}`, which shows what the service may read and write.")));
        }
        Ok(Place {
            service,
            cluster,
            at,
        })
    }
}
