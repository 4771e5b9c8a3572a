//! The CRDs of each side, generated from the Rust types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::{catalog, core, iam, templates};

/// The CRDs that a konnector needs.
pub fn consumer() -> Vec<CustomResourceDefinition> {
    unobserved([
        core::Connection::crd(),
        core::ClusterBinding::crd(),
        core::Binding::crd(),
    ])
}

/// The CRDs that the gateway and the issuer need.
pub fn provider() -> Vec<CustomResourceDefinition> {
    unobserved([
        catalog::Export::crd(),
        catalog::Collection::crd(),
        catalog::SchemaRevision::crd(),
        iam::Grant::crd(),
        iam::NamespaceClaim::crd(),
    ])
}

/// The CRDs of the optional `kbind-secretgen`, which runs on either side.
pub fn secretgen() -> Vec<CustomResourceDefinition> {
    use crate::secretgen as kinds;
    let mut generators = [
        kinds::Password::crd(),
        kinds::Certificate::crd(),
        kinds::RSAKey::crd(),
        kinds::SSHKey::crd(),
    ];
    // These may leave out `spec`, which the derive always requires.
    let versions = generators.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    for root in versions.filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        root.required = None;
    }
    let others = [
        kinds::SecretTemplate::crd(),
        kinds::SecretExport::crd(),
        kinds::SecretImport::crd(),
    ];
    unobserved(generators.into_iter().chain(others))
}

/// The CRDs of the optional `kbind-packages`, which runs on either side.
pub fn packages() -> Vec<CustomResourceDefinition> {
    use crate::packages as kinds;
    unobserved([
        kinds::App::crd(),
        kinds::PackageInstall::crd(),
        kinds::PackageRepository::crd(),
        kinds::InternalPackage::crd(),
        kinds::InternalPackageMetadata::crd(),
    ])
}

/// The CRDs of the optional `kbind-contracts`, which runs on either side.
pub fn contracts() -> Vec<CustomResourceDefinition> {
    use crate::contracts as kinds;
    unobserved([kinds::Pacto::crd(), kinds::PactoRevision::crd()])
}

/// The CRDs that `kbind-templates` needs.
pub fn templates() -> Vec<CustomResourceDefinition> {
    unobserved([
        templates::Template::crd(),
        templates::TemplateRevision::crd(),
        templates::Instance::crd(),
    ])
}

/// Makes `status.observedGeneration` -1 until a controller writes it. kstatus, which Flux and Helm
/// wait with, takes an object without that field for ready.
fn unobserved(
    crds: impl IntoIterator<Item = CustomResourceDefinition>,
) -> Vec<CustomResourceDefinition> {
    let mut crds: Vec<_> = crds.into_iter().collect();
    let versions = crds.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    let roots = versions.filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in roots.filter_map(|root| root.properties.as_mut()?.get_mut("status")) {
        let fields = status.properties.as_mut();
        if let Some(field) = fields.and_then(|fields| fields.get_mut("observedGeneration")) {
            // A null would be kept in place of the default.
            (field.default, field.nullable) = (Some(JSON(json!(-1))), None);
            status.default = Some(JSON(json!({"observedGeneration": -1})));
            status.nullable = None;
        }
    }
    crds
}
