//! Where an App's files come from.

use std::collections::BTreeMap;

use super::LocalRef;

fields! {
    /// One source. It sets exactly one field besides path.
    pub struct Fetch {
        /// Files from the object itself, from Secrets and from ConfigMaps.
        pub inline: Option<Inline>,
        /// The files of a container image.
        pub image: Option<ImageSource>,
        /// A bundle, as imgpkg pushes it.
        pub imgpkg_bundle: Option<BundleSource>,
        /// A file, or a zip, tar or tar.gz archive.
        pub http: Option<HttpSource>,
        /// A Git repository.
        pub git: Option<GitSource>,
        /// A Helm chart.
        pub helm_chart: Option<ChartSource>,
        /// The folder that its files land in.
        pub path: String,
    }
}

fields! {
    /// Files that need no download.
    pub struct Inline {
        /// The text of each file, by its path.
        pub paths: BTreeMap<String, String>,
        /// Objects whose keys become files.
        pub paths_from: Vec<PathsFrom>,
    }
}

fields! {
    /// An object whose keys become files.
    pub struct PathsFrom {
        /// A Secret.
        pub secret_ref: Option<FolderRef>,
        /// A ConfigMap.
        pub config_map_ref: Option<FolderRef>,
    }
}

fields! {
    /// Names an object in the same namespace, and a place for its keys.
    pub struct FolderRef {
        /// Its name.
        pub name: String,
        /// The folder of its files.
        pub directory_path: String,
    }
}

fields! {
    /// An image in a registry.
    pub struct ImageSource {
        /// Its reference, with a tag or a digest.
        pub url: String,
        /// Chooses the highest tag that fits, for a reference that has none.
        pub tag_selection: Option<Selection>,
        /// A Secret with .dockerconfigjson, with username and password, or with token.
        pub secret_ref: Option<LocalRef>,
        /// Takes only this folder.
        pub sub_path: String,
    }
}

fields! {
    /// A bundle in a registry.
    pub struct BundleSource {
        /// Its reference, with a tag or a digest.
        pub image: String,
        /// Chooses the highest tag that fits, for a reference that has none.
        pub tag_selection: Option<Selection>,
        /// A Secret with .dockerconfigjson, with username and password, or with token.
        pub secret_ref: Option<LocalRef>,
    }
}

fields! {
    /// A download.
    pub struct HttpSource {
        /// Its http or https URL.
        pub url: String,
        /// The checksum that it must have. With one, it is downloaded only once.
        pub sha256: String,
        /// A Secret with username and password.
        pub secret_ref: Option<LocalRef>,
        /// Takes only this folder of an archive.
        pub sub_path: String,
    }
}

fields! {
    /// One commit of a repository.
    pub struct GitSource {
        /// Its https, http, ssh or git URL.
        pub url: String,
        /// A branch such as origin/main, a tag or a commit.
        pub r#ref: String,
        /// Chooses the highest tag that fits, in place of ref.
        pub ref_selection: Option<Selection>,
        /// A Secret with username and password, or with ssh-privatekey and ssh-knownhosts.
        pub secret_ref: Option<LocalRef>,
        /// Takes only this folder.
        pub sub_path: String,
        /// It has no effect: only one commit is fetched.
        pub depth: i64,
        /// It has no effect: files in Git LFS always stay pointers.
        pub lfs_skip_smudge: bool,
        /// It has no effect: a password is always sent with the first request.
        #[serde(rename = "forceHTTPBasicAuth")]
        pub force_http_basic_auth: bool,
    }
}

fields! {
    /// A chart in a repository.
    pub struct ChartSource {
        /// The chart's name.
        pub name: String,
        /// A version, or a range such as ^1.2. By default it is the highest release.
        pub version: String,
        /// Where the chart is. It is required.
        pub repository: Option<ChartRepository>,
    }
}

fields! {
    /// A repository of charts.
    pub struct ChartRepository {
        /// The https URL that has index.yaml, or an oci:// URL.
        pub url: String,
        /// A Secret with username and password.
        pub secret_ref: Option<LocalRef>,
    }
}

fields! {
    /// How a tag is chosen.
    pub struct Selection {
        /// By semantic version.
        pub semver: Option<VersionSelection>,
    }
}

fields! {
    /// Which versions will do. The highest of them is taken.
    pub struct VersionSelection {
        /// Such as 1.2.3, 1.x or >=1.2.0 <2.0.0. A space means and, and || means or.
        pub constraints: String,
        /// If it is set, prereleases count too.
        pub prereleases: Option<Prereleases>,
    }
}

fields! {
    /// Which prereleases count.
    pub struct Prereleases {
        /// Only those with one of these words, such as rc. By default all count.
        pub identifiers: Vec<String>,
    }
}

impl Fetch {
    /// The place for the credentials of a source that takes some.
    pub fn secret_ref(&mut self) -> Option<&mut Option<LocalRef>> {
        let places = [
            self.image.as_mut().map(|it| &mut it.secret_ref),
            self.imgpkg_bundle.as_mut().map(|it| &mut it.secret_ref),
            self.http.as_mut().map(|it| &mut it.secret_ref),
            self.git.as_mut().map(|it| &mut it.secret_ref),
            self.helm_chart
                .as_mut()
                .and_then(|it| it.repository.as_mut())
                .map(|it| &mut it.secret_ref),
        ];
        places.into_iter().flatten().next()
    }
}
