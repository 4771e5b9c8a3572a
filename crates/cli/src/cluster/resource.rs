//! Which resource an API is, and which object a command means.

use std::fmt;

use kbind_api::gateway::ApiSchema;
use kbind_client::{Api, Item, Key};
use kube::Resource;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::options;

/// One object, which need not exist.
#[derive(Clone, PartialEq, Eq)]
pub struct Ref {
    pub resource: ApiResource,
    pub key: Key,
}

pub fn of<K: Resource<DynamicType = ()>>() -> ApiResource {
    ApiResource::erase::<K>(&())
}

/// What a CRD serves, in its storage version if that is served: it needs no conversion.
pub fn served_by(crd: &Value) -> Option<ApiResource> {
    let spec = &crd["spec"];
    let served = spec["versions"]
        .as_array()?
        .iter()
        .filter(|version| version["served"] == true);
    let version = served.max_by_key(|version| version["storage"] == true)?["name"].as_str()?;
    Some(Api::resource_named(
        &format!("{}/{version}", spec["group"].as_str()?),
        spec["names"]["kind"].as_str()?,
        spec["names"]["plural"].as_str()?,
    ))
}

/// An API as a gateway describes it, unless its names could not be a CRD's.
pub fn described(api: &ApiSchema) -> Option<ApiResource> {
    let (plural, group) = api.name.split_once('.')?;
    let fits = [plural, group, &api.version].map(options::name);
    (fits.iter().all(Result::is_ok) && group == api.group && group.contains('.'))
        .then(|| Api::resource_named(&format!("{group}/{}", api.version), &api.kind, plural))
}

impl Ref {
    pub fn new(resource: &ApiResource, namespace: Option<&str>, name: &str) -> Self {
        Self {
            resource: resource.clone(),
            key: Key::new(namespace.unwrap_or_default(), name),
        }
    }

    /// The object of a typed kind that has this name.
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> Self {
        Self::new(&of::<K>(), namespace, name)
    }

    pub fn to<K: Resource<DynamicType = ()>>(object: &K) -> Self {
        Self::item(&of::<K>(), object)
    }

    /// An item of a list of `resource`.
    pub fn item(resource: &ApiResource, object: &impl Item) -> Self {
        Self {
            resource: resource.clone(),
            key: object.key(),
        }
    }

    /// An object of a bundle or of the konnector's manifest. Their kinds have the plurals that kube
    /// derives, and discovery could not yet tell of a CRD that was applied a moment ago.
    pub fn in_manifest(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let [api_version, kind, name] =
            ["/apiVersion", "/kind", "/metadata/name"].map(|at| text(at).unwrap_or_default());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Self::new(&resource, text("/metadata/namespace"), name)
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// `None` for a cluster-scoped object.
    pub fn namespace(&self) -> Option<&str> {
        Some(&*self.key.namespace).filter(|namespace| !namespace.is_empty())
    }

    pub fn is_a<K: Resource<DynamicType = ()>>(&self) -> bool {
        self.resource == of::<K>()
    }
}

/// As in `Secret kbind/pg`.
impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.key)
    }
}

#[cfg(test)]
mod tests {
    use kube::api::DynamicObject;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gateway_can_describe_nothing_but_a_custom_api() {
        let path = |name: &str, group: &str, version: &str| {
            let api = json!({"name": name, "group": group, "version": version, "kind": "K", "namespaced": true, "crdHash": "", "schema": {}});
            described(&serde_json::from_value(api).unwrap())
                .map(|found| DynamicObject::url_path(&found, None))
        };
        assert_eq!(path("dbs.a.io", "a.io", "v1").unwrap(), "/apis/a.io/v1/dbs");
        assert_eq!(path("secrets.", "", "v1"), None);
        assert_eq!(path("deployments.apps", "apps", "v1"), None);
        assert_eq!(path("dbs.a.io", "b.io", "v1"), None);
        assert_eq!(path("dbs.a.io", "a.io", "../../api/v1"), None);
    }
}
