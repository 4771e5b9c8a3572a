//! How an App's files become manifests.

use super::{Inline, LocalRef};

fields! {
    /// One step. It sets exactly one field. The path - stands for the output of the step before.
    pub struct TemplateStep {
        /// Runs ytt. It also passes plain YAML through.
        pub ytt: Option<Ytt>,
        /// Pins images to digests.
        pub kbld: Option<Kbld>,
        /// Runs helm template.
        pub helm_template: Option<HelmTemplate>,
        /// Runs cue export.
        pub cue: Option<Cue>,
        /// Decrypts each *.sops.yml or *.sops.yaml, for the steps that follow.
        pub sops: Option<Sops>,
        /// It is not supported.
        pub kustomize: Option<Unsupported>,
        /// It is not supported.
        pub jsonnet: Option<Unsupported>,
    }
}

fields! {
    /// A step that fails.
    pub struct Unsupported {}
}

fields! {
    /// A run of ytt.
    pub struct Ytt {
        /// Its files and folders. By default it takes the output of the step before, or else all files.
        pub paths: Vec<String>,
        /// More files, such as overlays.
        pub inline: Option<Inline>,
        /// Files of plain values. A later one overrides an earlier one.
        pub values_from: Vec<ValuesFrom>,
        /// Each is given to --file-mark.
        pub file_marks: Vec<String>,
        /// Sets --ignore-unknown-comments.
        pub ignore_unknown_comments: bool,
        /// Sets --strict.
        pub strict: bool,
    }
}

fields! {
    /// A pass over the images of the manifests.
    pub struct Kbld {
        /// The manifests, locks and configuration. By default it takes the output of the step before.
        pub paths: Vec<String>,
    }
}

fields! {
    /// A run of helm template.
    pub struct HelmTemplate {
        /// The release's name. By default it is the App's.
        pub name: String,
        /// The release's namespace. By default it is the App's.
        pub namespace: String,
        /// The chart's folder.
        pub path: String,
        /// Files of values. A later one overrides an earlier one.
        pub values_from: Vec<ValuesFrom>,
        /// If it is set, the chart is told this version, or else the cluster's.
        pub kubernetes_version: Option<GivenVersion>,
        /// If it is set, the chart is told these APIs, or else the cluster's.
        #[serde(rename = "kubernetesAPIs")]
        pub kubernetes_apis: Option<GivenApis>,
    }
}

fields! {
    /// A run of cue export.
    pub struct Cue {
        /// Its files and folders. By default it takes the package in the root folder.
        pub paths: Vec<String>,
        /// Files of values.
        pub values_from: Vec<ValuesFrom>,
        /// Where the values are put, such as config:
        pub input_expression: String,
        /// What is exported. By default everything is.
        pub output_expression: String,
    }
}

fields! {
    /// A decryption of files that sops has encrypted.
    pub struct Sops {
        /// Decrypts with age.
        pub age: Option<PrivateKeys>,
        /// It is not supported.
        pub pgp: Option<PrivateKeys>,
        /// Looks only in these folders.
        pub paths: Vec<String>,
    }
}

fields! {
    /// Where private keys are.
    pub struct PrivateKeys {
        /// A Secret, each of whose keys holds some.
        pub private_keys_secret_ref: Option<LocalRef>,
    }
}

fields! {
    /// A source of values. It sets exactly one field.
    pub struct ValuesFrom {
        /// A Secret. Each of its keys is one file, in the order of their names.
        pub secret_ref: Option<LocalRef>,
        /// A ConfigMap, which is read in the same way.
        pub config_map_ref: Option<LocalRef>,
        /// A fetched file.
        pub path: String,
        /// Facts about the App and its cluster.
        #[serde(rename = "downwardAPI")]
        pub downward_api: Option<DownwardApi>,
    }
}

fields! {
    /// Facts as values.
    pub struct DownwardApi {
        /// One for each value.
        pub items: Vec<DownwardItem>,
    }
}

fields! {
    /// One fact. It sets exactly one field besides name.
    pub struct DownwardItem {
        /// The value's name. Dots make it a nested one.
        pub name: String,
        /// The App's metadata.name, namespace, uid, labels or annotations, or one as in `metadata.labels['team']`.
        pub field_path: String,
        /// The cluster's version.
        pub kubernetes_version: Option<GivenVersion>,
        /// The release of kapp-controller whose API is served.
        pub kapp_controller_version: Option<GivenVersion>,
        /// The cluster's API versions.
        #[serde(rename = "kubernetesAPIs")]
        pub kubernetes_apis: Option<GivenApis>,
    }
}

fields! {
    /// A version.
    pub struct GivenVersion {
        /// It stands in for the real one.
        pub version: String,
    }
}

fields! {
    /// API versions, such as apps/v1.
    pub struct GivenApis {
        /// They stand in for the real ones.
        pub group_versions: Vec<String>,
    }
}

impl TemplateStep {
    /// The values of a step that takes some.
    pub fn values_from(&mut self) -> Option<&mut Vec<ValuesFrom>> {
        let ytt = self.ytt.as_mut().map(|it| &mut it.values_from);
        let helm = self.helm_template.as_mut().map(|it| &mut it.values_from);
        ytt.or(helm)
            .or(self.cue.as_mut().map(|it| &mut it.values_from))
    }
}

impl ValuesFrom {
    pub fn file(path: &str) -> Self {
        Self {
            path: path.to_owned(),
            ..Self::default()
        }
    }

    pub fn secret(name: &str) -> Self {
        Self {
            secret_ref: Some(LocalRef::new(name)),
            ..Self::default()
        }
    }
}
