//! The chart or the package that a Template is made of.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::packages::{AppSpec, Deploy, Fetch, Kapp};
use kbind_render::{Files, Inputs, Limits, Needs, Pinned, Renderer};
use kbind_text::yaml;
use serde_json::{Value, json};

use crate::cluster::{self, Cluster};
use crate::failure::{Failure, Result};
use crate::options::{self, Global};
use crate::{input, package};

/// A chart that is written into a Template is stored again with each revision and each instance.
const MAX_INLINE: usize = 256 << 10;

#[derive(Args)]
#[command(next_help_heading = "For a chart or a package")]
pub struct Flags {
    /// The repository of the chart that --from-chart names
    #[arg(long, value_name = "URL", requires = "from_chart")]
    repo: Option<String>,
    /// Its version, or a range; by default the highest release. The Template pins what is found
    #[arg(long, conflicts_with = "from_crd")]
    version: Option<String>,
    /// A value that gets a generated password, such as auth.password. Repeatable
    #[arg(long, value_name = "PATH", conflicts_with = "from_crd")]
    pub password: Vec<String>,
    /// A Secret with the source's credentials. Each tenant namespace needs one of that name
    #[arg(long, value_name = "NAME", value_parser = options::name, conflicts_with = "from_crd")]
    pub pull_secret: Option<String>,
    /// The Template that this one follows. Its version is raised, and its App keeps the rights to
    /// delete what is no longer rendered
    #[arg(long, value_name = "FILE", conflicts_with = "from_crd")]
    pub upgrade: Option<PathBuf>,
    /// The namespace of the Package and of that Secret; by default the context's
    #[arg(short, long, value_parser = options::namespace, conflicts_with = "from_crd")]
    namespace: Option<String>,
}

/// Software that has been fetched, and can be rendered here.
pub struct Source {
    pub name: String,
    pub description: String,
    /// The App that installs it, with every version pinned.
    pub spec: AppSpec,
    pub defaults: Value,
    pub schema: Value,
    pub renderer: Renderer,
    pub inputs: Inputs,
    pub pinned: Pinned,
    pub files: Files,
}

impl Flags {
    pub async fn chart(&self, reference: &str, global: &Global) -> Result<Source> {
        let secret = self.pull_secret.as_ref().map(|name| json!({"name": name}));
        let chart = |url: &str, name: &str, version: Option<&str>| json!({"helmChart": {"name": name, "version": version.or(self.version.as_deref()).unwrap_or_default(), "repository": {"url": url, "secretRef": secret}}});
        let fetch = match (&self.repo, reference.rsplit_once('/')) {
            (Some(url), _) => chart(url, reference, None),
            (None, Some((url, last))) if reference.starts_with("oci://") => {
                match last.split_once(':') {
                    Some((name, version)) => chart(url, name, Some(version)),
                    None => chart(url, last, None),
                }
            }
            _ if reference.contains("://") => {
                json!({"http": {"url": reference, "secretRef": secret}})
            }
            _ => json!({"inline": {"paths": local(Path::new(reference)).await?}}),
        };
        let has_version = self
            .version
            .as_deref()
            .is_none_or(|it| fetch["helmChart"]["version"] == it);
        for (flag, is_used) in [
            ("--version", has_version),
            (
                "--pull-secret",
                secret.is_none() || fetch.get("inline").is_none(),
            ),
        ] {
            if !is_used {
                return Err(Failure::new(format!(
                    "{flag} does not go with {}",
                    kbind_oci::shown(reference)
                ))
                .next("Leave it out, or name the chart in a repository and without a version."));
            }
        }
        let spec =
            json!({"fetch": [fetch], "template": [{"helmTemplate": {"kubernetesVersion": {}}}]});
        let mut source = self.fetch(cluster::decode(spec)?, global).await?;
        let tops = source
            .files
            .under("")
            .filter_map(|(path, _)| path.strip_suffix("Chart.yaml"));
        let folder = tops.min_by_key(|folder| folder.len()).map(str::to_owned);
        let folder = folder.ok_or_else(|| {
            Failure::new(format!("{} has no Chart.yaml", kbind_oci::shown(reference)))
        })?;
        let document = |name: &str| {
            let documents = source
                .files
                .get(&format!("{folder}{name}"))
                .map(|bytes| yaml::documents(bytes))
                .transpose();
            documents
                .map(|all| all.into_iter().flatten().next().unwrap_or_default())
                .map_err(|error| Failure::new(format!("the chart's {name}: {error}")))
        };
        let (about, defaults, schema) = (
            document("Chart.yaml")?,
            document("values.yaml")?,
            document("values.schema.json")?,
        );
        [source.name, source.description] = ["name", "description"]
            .map(|field| about[field].as_str().unwrap_or_default().to_owned());
        (source.defaults, source.schema) = (defaults, schema);
        source
            .spec
            .template
            .iter_mut()
            .filter_map(|step| step.helm_template.as_mut())
            .for_each(|helm| helm.path.clone_from(&folder));
        let (version, fetch) = (
            source.pinned.version().unwrap_or_default(),
            &mut source.spec.fetch[0],
        );
        fetch
            .helm_chart
            .iter_mut()
            .for_each(|chart| chart.version = version.into());
        fetch
            .http
            .iter_mut()
            .for_each(|download| download.sha256 = version.into());
        Ok(source)
    }

    pub async fn package(&self, name: &str, global: &Global) -> Result<Source> {
        let cluster = Cluster::connect(global).await?;
        let all = package::versions_of(
            package::served(&cluster).await?,
            self.namespace.as_deref().unwrap_or(cluster.namespace()),
            name,
        )
        .await?;
        let package = package::highest(all, self.version.as_deref().unwrap_or_default())?;
        let AppSpec {
            mut fetch,
            template,
            deploy,
            ..
        } = package.template.spec;
        if let Some(name) = &self.pull_secret {
            fetch
                .iter_mut()
                .filter_map(Fetch::secret_ref)
                .for_each(|secret| *secret = Some(kbind_api::packages::LocalRef::new(name)));
        }
        let source = self
            .fetch(
                AppSpec {
                    fetch,
                    template,
                    deploy,
                    ..AppSpec::default()
                },
                global,
            )
            .await?;
        Ok(Source {
            name: name.split('.').next().unwrap_or(name).to_owned(),
            schema: package.values_schema.open_api_v3,
            ..source
        })
    }

    async fn fetch(&self, mut spec: AppSpec, global: &Global) -> Result<Source> {
        let metadata = json!({"name": "sample", "namespace": "sample", "uid": "sample"});
        let mut inputs = Inputs {
            metadata,
            kubernetes_version: "1.30.0".into(),
            ..Inputs::default()
        };
        for name in Needs::of(&spec).secrets {
            let cluster = Cluster::connect(global).await?;
            let namespace = self.namespace.as_deref().unwrap_or(cluster.namespace());
            let secret = cluster.get_as::<Secret>(Some(namespace), &name).await?;
            let secret = secret.ok_or_else(|| {
                Failure::new(format!("the namespace {namespace} has no Secret {name}"))
                    .next("Name its namespace with -n.")
            })?;
            inputs.secrets.insert(
                name,
                secret
                    .data
                    .into_iter()
                    .flatten()
                    .map(|(key, bytes)| (key, bytes.0.into()))
                    .collect(),
            );
        }
        if spec.deploy.is_empty() {
            spec.deploy.push(Deploy {
                kapp: Some(Kapp::default()),
            });
        }
        let renderer = Renderer::new(
            Limits {
                time: global.timeout,
                memory_mib: 0,
                is_confined: false,
            },
            Vec::new(),
        )?;
        let pinned = Box::pin(renderer.pin(&spec.fetch, &inputs)).await?;
        let files = Box::pin(renderer.load(&pinned)).await?;
        let (name, description, defaults, schema) = Default::default();
        Ok(Source {
            name,
            description,
            spec,
            defaults,
            schema,
            renderer,
            inputs,
            pinned,
            files,
        })
    }
}

/// The text of each file of a chart's folder or archive. Helm packs a folder, so `.helmignore` counts.
async fn local(path: &Path) -> Result<Value> {
    let mut archive = path.to_owned();
    let folder = kbind_oci::Scratch::new()
        .map_err(|error| Failure::new(format!("cannot make a folder: {error}")))?;
    if path.is_dir() {
        let mut helm = tokio::process::Command::new("helm");
        let packed = helm
            .args(["package", "--destination"])
            .arg(folder.path())
            .arg("--")
            .arg(path)
            .output()
            .await;
        let packed = packed.map_err(|error| {
            Failure::new(format!("cannot run helm: {error}")).next("Put helm on PATH.")
        })?;
        let made = fs::read_dir(folder.path())
            .into_iter()
            .flatten()
            .flatten()
            .next();
        let cause = || {
            Failure::new(format!(
                "helm cannot pack {}: {}",
                path.display(),
                String::from_utf8_lossy(&packed.stderr).trim()
            ))
        };
        archive = made.ok_or_else(cause)?.path();
    } else if !path.exists() {
        return Err(Failure::new(format!("there is no chart at {}", path.display()))
            .next("Give a folder, a .tgz, a URL, oci://HOST/PATH/CHART, or a chart's name with --repo."));
    }
    let not_one = |error| {
        Failure::new(format!("{}: {error}", path.display()))
            .next("Give the chart's folder, or its .tgz.")
    };
    let mut files = Files::of_archive(&input::bytes(&archive)?).map_err(not_one)?;
    // No stray .env or .git is published.
    let hidden: Vec<_> = files
        .under("")
        .map(|(name, _)| name.to_owned())
        .filter(|name| name.contains("/."))
        .collect();
    for name in hidden {
        files.remove(&name);
    }
    let push = "Push the chart to a registry or a repository, and name it there.";
    if files.under("").map(|(_, bytes)| bytes.len()).sum::<usize>() > MAX_INLINE {
        return Err(Failure::new(format!(
            "{} has more than the {} KiB that fit into a Template",
            path.display(),
            MAX_INLINE >> 10
        ))
        .next(push));
    }
    let text = |(name, bytes): (&str, &_)| match yaml::text(AsRef::<[u8]>::as_ref(bytes)) {
        Ok(text) => Ok((name.to_owned(), Value::from(text))),
        Err(_) => Err(Failure::new(format!(
            "{name} is not text, so it does not fit into a Template"
        ))
        .next(push)),
    };
    files
        .under("")
        .map(text)
        .collect::<Result<serde_json::Map<_, _>>>()
        .map(Value::from)
}
