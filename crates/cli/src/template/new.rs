//! `template new`: a Template that offers a narrow part of an operator's API, a chart or a package.

mod app;
mod crd;
mod offer;
mod probe;
mod source;
mod values;

use clap::Args;
use kbind_api::catalog::Retention;
use kbind_api::templates::{GROUP, InstanceCrd, Kind};
use kbind_graph::scaffold::{Scaffold, Wish, scaffold};
use kbind_graph::{Settings, manifest};

use super::file;
use crate::cluster::resource;
use crate::failure::{Failure, Result};
use crate::options::{self, Global};
use crate::screen::{self, Format};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("from").required(true))]
pub struct New {
    /// The operator's CRD: its name in the provider's cluster, a file, or - for standard input
    #[arg(long, value_name = "CRD", group = "from")]
    from_crd: Option<String>,
    /// A Helm chart: oci://HOST/PATH/CHART, a name with --repo, or the URL, file or folder of one
    #[arg(long, value_name = "REF", group = "from")]
    from_chart: Option<String>,
    /// A Package of the provider's cluster, such as redis.example.com
    #[arg(long, value_name = "NAME", group = "from")]
    from_package: Option<String>,
    /// What tenants may set, such as spec.instances of a CRD or replicaCount of a chart. By default
    /// it is a CRD's required fields, or a chart's harmless values. PATH=DEFAULT offers a value that a chart leaves unset
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    fields: Vec<String>,
    /// A field that you set for every tenant. The value is YAML, and for a CRD it may have ${…} in it. Repeatable
    #[arg(long, value_name = "PATH=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// The API group of the new service, which the chart's templates.apiGroups must list
    #[arg(long, default_value = GROUP, value_parser = options::name)]
    group: String,
    /// Its kind; by default that of the CRD, or the name of the chart or package
    #[arg(long)]
    kind: Option<String>,
    /// Its plural; by default derived from the kind
    #[arg(long, value_parser = options::namespace)]
    plural: Option<String>,
    /// The name of the Template and of its Export; by default the kind in lower case
    #[arg(long, value_parser = options::name)]
    name: Option<String>,
    /// Send down the Secret that this JSONPath template names for each instance. Repeatable
    #[arg(long, value_name = "TEMPLATE")]
    deliver_secret: Vec<String>,
    /// How long a deletion can be undone
    #[arg(long, default_value = "72h", value_name = "DURATION")]
    retention: Retention,
    /// Delete an instance as soon as its tenant does
    #[arg(long, conflicts_with = "retention")]
    no_retention: bool,
    /// The format to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    source: source::Flags,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (path, value) = text
        .split_once('=')
        .ok_or("write PATH=VALUE, such as spec.replicas=3")?;
    Ok((path.trim().to_owned(), value.to_owned()))
}

impl New {
    pub async fn run(self, global: &Global) -> Result<()> {
        let source = match (&self.from_chart, &self.from_package) {
            (Some(chart), _) => self.source.chart(chart, global).await?,
            (_, Some(package)) => self.source.package(package, global).await?,
            _ => {
                return self
                    .of_crd(self.from_crd.as_deref().unwrap_or_default(), global)
                    .await;
            }
        };
        let words = source
            .name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let kind: String = words
            .flat_map(|word| [word[..1].to_uppercase(), word[1..].to_owned()])
            .collect();
        let (name, api, fields) = self.naming(&kind, None);
        let (scaffold, kinds) =
            app::scaffold(&source, &self.wish(&name, api, &fields), &self.source).await?;
        let rules = kinds.iter().map(|(group, resources)| {
            format!(
                "{{apiGroups: [{group:?}], resources: [{}]}}",
                Vec::from_iter(resources.clone()).join(", ")
            )
        });
        let secretgen = if self.source.password.is_empty() {
            ""
        } else {
            ", secretgen.enabled"
        };
        let rules = rules.collect::<Vec<_>>().join(", ");
        self.print(&scaffold, &format!("packages.enabled{secretgen}, and {rules} in templates.kinds or templates.extraKinds"))
    }

    /// The Template's name, its API and the fields to offer. `plural` is that of the source's `kind`.
    fn naming(&self, kind: &str, plural: Option<&str>) -> (String, InstanceCrd, Vec<String>) {
        let gvk = kube::api::GroupVersionKind::gvk(
            &self.group,
            "v1alpha1",
            self.kind.as_deref().unwrap_or(kind),
        );
        let given = self
            .plural
            .as_deref()
            .or(plural.filter(|_| self.kind.is_none()));
        let resource =
            given.map_or_else(|| kube::api::ApiResource::from_gvk(&gvk).plural, Into::into);
        let name = self.name.clone().unwrap_or_else(|| gvk.kind.to_lowercase());
        let fields = self
            .fields
            .iter()
            .map(|it| it.trim().to_owned())
            .filter(|it| !it.is_empty());
        (
            name,
            InstanceCrd {
                resource,
                group: gvk.group,
                version: gvk.version,
                kind: gvk.kind,
            },
            fields.collect(),
        )
    }

    fn wish<'a>(&'a self, name: &'a str, api: InstanceCrd, fields: &'a [String]) -> Wish<'a> {
        let retention = Some(self.retention.clone()).filter(|_| !self.no_retention);
        Wish {
            name,
            api,
            fields,
            fixed: &self.set,
            retention,
            secrets: &self.deliver_secret,
        }
    }

    /// `needs` is what the provider's chart must have for it.
    fn print(&self, Scaffold { template, remarks }: &Scaffold, needs: &str) -> Result<()> {
        file::compile(template, &Settings::new([])).map_err(|error| {
            Failure::new(format!("the Template would not be valid: {error}"))
                .next("Correct the flag, or the part of the source, that it comes from.")
        })?;
        screen::manifest(self.output, std::slice::from_ref(template))?;
        for remark in remarks {
            screen::warn(remark);
        }
        let group =
            (self.group != GROUP).then(|| format!(", and {} in templates.apiGroups", self.group));
        screen::note(&format!(
            "The provider's chart needs {needs}{}",
            group.unwrap_or_default()
        ));
        Ok(())
    }

    async fn of_crd(&self, given: &str, global: &Global) -> Result<()> {
        let crd = crd::read(given, global).await?;
        let name = crd["metadata"]["name"].as_str().unwrap_or(given);
        if crd["spec"]["scope"] != "Namespaced" {
            return Err(Failure::new(format!(
                "{name} is cluster-scoped, and a Template keeps all that it makes in its tenant's namespace"
            ))
            .next("Offer a namespaced kind, or export this one under isolation: Shared."));
        }
        let served = resource::served_by(&crd);
        let schema = served
            .as_ref()
            .and_then(|it| manifest::schema_in(&crd, &it.version));
        let (Some(source), Some(schema)) = (&served, schema) else {
            return Err(
                Failure::new(format!("{name} serves no version with a schema"))
                    .next("Give a CRD of apiextensions.k8s.io/v1."),
            );
        };
        if self.group == source.group {
            return Err(
                Failure::new(format!("{} is the operator's own group", self.group))
                    .next("Choose a group of your own with --group, such as platform.example.com."),
            );
        }
        let next = format!("`kubectl explain {name}.spec` lists its fields.");
        let (name, api, fields) = self.naming(&source.kind, Some(&source.plural));
        let made = scaffold(
            &Kind::new(&source.api_version, &source.kind),
            schema,
            &self.wish(&name, api, &fields),
        );
        let needs = format!(
            "{{apiGroups: [{}], resources: [{}]}} in templates.extraKinds",
            source.group, source.plural
        );
        self.print(
            &made.map_err(|error| Failure::new(error.to_string()).next(next))?,
            &needs,
        )
    }
}
