//! PackageInstall and PackageRepository.

use kube::CustomResource;

use super::{Fetch, InstallStatus, KeyRef, Status, TargetCluster, VersionSelection};

fields! {
    /// Which Package is installed, with which values, and by whom.
    #[derive(CustomResource)]
    #[kube(
        group = "packaging.carvel.dev",
        version = "v1alpha1",
        kind = "PackageInstall",
        namespaced,
        shortname = "pkgi",
        category = "carvel",
        category = "kbind",
        status = "InstallStatus",
        doc = "Keeps the highest fitting version of a Package installed, through an App of the same name.",
        printcolumn = r#"{"name":"Package name","type":"string","jsonPath":".spec.packageRef.refName"}"#,
        printcolumn = r#"{"name":"Package version","type":"string","jsonPath":".status.version"}"#,
        printcolumn = r#"{"name":"Description","type":"string","jsonPath":".status.friendlyDescription"}"#,
        printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
    )]
    pub struct PackageInstallSpec {
        /// The account of this namespace that deploys. Either it or cluster is required.
        pub service_account_name: String,
        /// A kubeconfig that deploys, which may lead to another cluster.
        pub cluster: Option<TargetCluster>,
        /// The Package. It is required.
        pub package_ref: Option<PackageRef>,
        /// The values, in plain YAML. A later file overrides an earlier one.
        pub values: Vec<InstallValues>,
        /// Stops syncing. Deleting it still deletes what it has installed.
        pub paused: bool,
        /// The same as paused.
        pub canceled: bool,
        /// How often the Package's sources are asked for changes. The default is 10m, and the least 30s.
        pub sync_period: String,
        /// Deleting it leaves what it has installed.
        pub noop_delete: bool,
        /// The namespace of the objects that name none. By default it is this one.
        pub default_namespace: String,
    }
}

fields! {
    /// A Package and its versions.
    pub struct PackageRef {
        /// The Package's refName.
        pub ref_name: String,
        /// Which versions will do. It is required.
        pub version_selection: Option<VersionSelection>,
    }
}

fields! {
    /// A source of values.
    pub struct InstallValues {
        /// A Secret. Each of its keys is one file, whichever key is named here.
        pub secret_ref: Option<KeyRef>,
    }
}

fields! {
    /// Where the Packages come from.
    #[derive(CustomResource)]
    #[kube(
        group = "packaging.carvel.dev",
        version = "v1alpha1",
        kind = "PackageRepository",
        namespaced,
        shortname = "pkgr",
        category = "carvel",
        category = "kbind",
        status = "Status",
        doc = "Brings the Packages of a source into its namespace.",
        printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
        printcolumn = r#"{"name":"Description","type":"string","jsonPath":".status.friendlyDescription"}"#
    )]
    pub struct PackageRepositorySpec {
        /// The source, which has the folder packages.
        pub fetch: Fetch,
        /// Stops syncing.
        pub paused: bool,
        /// How often the source is asked for changes. The default is 10m, and the least 30s.
        pub sync_period: String,
    }
}
