//! Package and PackageMetadata, as they are stored.

use kube::CustomResource;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::AppSpec;

fields! {
    /// One version of some software, and the App that installs it.
    #[derive(CustomResource)]
    #[kube(
        group = "internal.packaging.carvel.dev",
        version = "v1alpha1",
        kind = "InternalPackage",
        namespaced,
        doc = "One version of a package, which is read and written as a Package of data.packaging.carvel.dev."
    )]
    pub struct PackageSpec {
        /// The software's name, with at least three parts, such as postgres.example.com.
        pub ref_name: String,
        /// Its semantic version. The Package is named with refName, a dot and this.
        pub version: String,
        /// The App that a PackageInstall makes of it.
        pub template: AppTemplate,
        /// What its values must look like.
        pub values_schema: ValuesSchema,
        /// The names of its licences.
        pub licenses: Vec<String>,
        /// When it was released, in the form of RFC 3339.
        pub released_at: Option<String>,
        /// What is new in this version.
        pub release_notes: String,
        /// What it needs of a cluster, for people.
        pub capacity_requirements_description: String,
        /// What it contains.
        pub included_software: Vec<Software>,
        /// The versions of Kubernetes that it works on.
        pub kubernetes_version_selection: Option<Constraints>,
        /// The releases of kapp-controller that it works with.
        pub kapp_controller_version_selection: Option<Constraints>,
    }
}

fields! {
    /// An App without an identity or values.
    pub struct AppTemplate {
        /// The App's spec. Its fetch, template and deploy are used.
        pub spec: AppSpec,
    }
}

fields! {
    /// The schema of a Package's values.
    pub struct ValuesSchema {
        /// It is in the form of OpenAPI 3.
        #[serde(rename = "openAPIv3")]
        #[schemars(schema_with = "any_object")]
        pub open_api_v3: Value,
    }
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

fields! {
    /// A part of a Package.
    pub struct Software {
        /// Its name.
        pub display_name: String,
        /// Its version.
        pub version: String,
        /// What it does.
        pub description: String,
    }
}

fields! {
    /// A range of versions.
    pub struct Constraints {
        /// Such as >=1.30.0.
        pub constraints: String,
    }
}

fields! {
    /// What all versions of a package share.
    #[derive(CustomResource)]
    #[kube(
        group = "internal.packaging.carvel.dev",
        version = "v1alpha1",
        kind = "InternalPackageMetadata",
        plural = "internalpackagemetadatas",
        namespaced,
        doc = "Describes the Packages of one refName, and is read and written as a PackageMetadata of data.packaging.carvel.dev."
    )]
    pub struct PackageMetadataSpec {
        /// Its name for people.
        pub display_name: String,
        /// What it is, in one line.
        pub short_description: String,
        /// What it is, at length.
        pub long_description: String,
        /// Who publishes it.
        pub provider_name: String,
        /// Who looks after it.
        pub maintainers: Vec<Maintainer>,
        /// Words to find it by.
        pub categories: Vec<String>,
        /// Where to get help.
        pub support_description: String,
        /// Its icon, as SVG in base64.
        #[serde(rename = "iconSVGBase64")]
        pub icon_svg_base64: String,
    }
}

fields! {
    /// A person or a team.
    pub struct Maintainer {
        /// Their name.
        pub name: String,
    }
}
