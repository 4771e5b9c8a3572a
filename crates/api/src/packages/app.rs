//! App: fetch, template and deploy.

use kube::CustomResource;

use super::{Fetch, Status, TemplateStep};

fields! {
    /// Where the manifests come from, how they are made, and who deploys them.
    #[derive(CustomResource)]
    #[kube(
        group = "kappctrl.k14s.io",
        version = "v1alpha1",
        kind = "App",
        namespaced,
        category = "carvel",
        category = "kbind",
        status = "Status",
        doc = "A set of objects that are fetched, templated and kept deployed.",
        printcolumn = r#"{"name":"Description","type":"string","jsonPath":".status.friendlyDescription"}"#,
        printcolumn = r#"{"name":"Since-Deploy","type":"date","jsonPath":".status.deploy.startedAt"}"#,
        printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
    )]
    pub struct AppSpec {
        /// The account of this namespace that deploys. Either it or cluster is required.
        pub service_account_name: String,
        /// A kubeconfig that deploys, which may lead to another cluster.
        pub cluster: Option<TargetCluster>,
        /// The sources. One becomes the root folder, and several land in 0/, 1/ and so on.
        pub fetch: Vec<Fetch>,
        /// The steps that turn the files into manifests, in order.
        pub template: Vec<TemplateStep>,
        /// Exactly one entry, which says how the manifests are deployed.
        pub deploy: Vec<Deploy>,
        /// Stops syncing. Deleting the App still deletes its objects.
        pub paused: bool,
        /// The same as paused.
        pub canceled: bool,
        /// How often the sources are asked for changes, such as 5m. The default and the least is 30s.
        pub sync_period: String,
        /// Deleting the App leaves its objects.
        pub noop_delete: bool,
        /// The namespace of the objects that name none. By default it is the App's.
        pub default_namespace: String,
    }
}

fields! {
    /// A cluster, and who deploys there.
    pub struct TargetCluster {
        /// The namespace there of the App's record, and of objects that name none.
        pub namespace: String,
        /// The kubeconfig. It must hold its credentials itself. Its key is value unless one is given.
        pub kubeconfig_secret_ref: Option<KeyRef>,
    }
}

fields! {
    /// Names a key of a Secret in the same namespace.
    pub struct KeyRef {
        /// The Secret's name.
        pub name: String,
        /// The key.
        pub key: String,
    }
}

fields! {
    /// How manifests are deployed.
    pub struct Deploy {
        /// Deploys as Carvel's kapp does.
        pub kapp: Option<Kapp>,
    }
}

fields! {
    /// The options of a deploy.
    pub struct Kapp {
        /// Puts every namespaced object into this namespace.
        pub into_ns: String,
        /// Entries such as old=new. They must cover every namespace of the manifests.
        pub map_ns: Vec<String>,
        /// Flags of kapp deploy, such as --wait-timeout=5m.
        pub raw_options: Vec<String>,
        /// If it is set, status.inspect lists the App's objects.
        pub inspect: Option<RawOptions>,
        /// The options for deleting the App.
        pub delete: Option<RawOptions>,
    }
}

fields! {
    /// Flags, as kapp takes them.
    pub struct RawOptions {
        /// Each is one flag, such as --apply-ignored=true.
        pub raw_options: Vec<String>,
    }
}
