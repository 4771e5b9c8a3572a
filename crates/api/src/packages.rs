//! The kinds that `kbind-packages` serves.
//!
//! Their names and fields are Carvel's, so that published packages install unchanged. An App fetches
//! files, runs templates over them and deploys the result. A PackageInstall makes an App of a
//! Package, and a PackageRepository brings Packages.

/// A struct in which every field may be left out, as in Carvel's Go types.
macro_rules! fields {
    (
        $(#[$outer:meta])*
        pub struct $name:ident { $($(#[$inner:meta])* pub $field:ident: $type:ty,)* }
    ) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$outer])*
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$inner])* #[serde(skip_serializing_if = "crate::packages::is_default")] pub $field: $type,)*
        }
    };
}

mod app;
mod fetch;
mod install;
mod package;
mod status;
mod template;

pub use self::{app::*, fetch::*, install::*, package::*, status::*, template::*};

/// The release of kapp-controller whose API this is, for a Package that asks for one.
pub const KAPP_CONTROLLER_VERSION: &str = "0.54.0";
/// The Packages of this namespace can be installed in every other.
pub const GLOBAL_NAMESPACE: &str = "kapp-controller-packaging-global";
/// The aggregated API, in which people read and write Packages.
pub const DATA_API: &str = "data.packaging.carvel.dev/v1alpha1";
/// The CRDs that store them.
pub const INTERNAL_API: &str = "internal.packaging.carvel.dev/v1alpha1";

pub mod annotation {
    /// On a Namespace: it does not see the global Packages.
    pub const EXCLUDE_GLOBAL: &str = "kapp-controller.carvel.dev/exclude-global-packages";
    /// On a Package: its PackageRepository, as `<namespace>/<name>`.
    pub const REPOSITORY: &str = "packaging.carvel.dev/package-repository-ref";
    /// On a Package: of two repositories that have it, the one with the higher value wins.
    pub const REVISION: &str = "packaging.carvel.dev/revision";
    /// On a PackageInstall: it may go to a lower version.
    pub const DOWNGRADABLE: &str = "packaging.carvel.dev/downgradable";
    /// On the App of a PackageInstall: the Package that it was made of.
    pub const PACKAGE_NAME: &str = "packaging.carvel.dev/package-ref-name";
    pub const PACKAGE_VERSION: &str = "packaging.carvel.dev/package-version";
    /// On an App: what may hold data is never pruned or replaced, and goes only with the App.
    pub const KEEP_DATA: &str = "packages.kbind.io/keep-data";
    /// On an App: the path of a file among its values, which may not add or move an object.
    pub const UNTRUSTED_VALUES: &str = "packages.kbind.io/untrusted-values";
    /// On an App or a PackageInstall: it only reports what it would change in the one of this name.
    pub const PREVIEW_OF: &str = "packages.kbind.io/preview-of";
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fields! {
    /// Names an object in the same namespace.
    pub struct LocalRef {
        /// Its name.
        pub name: String,
    }
}

impl LocalRef {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into() }
    }
}
