//! `admin publish`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kbind_api::catalog::{
    Access, Approval, BindingDefaults, ContractRef, Export, ExportSpec, Icon, Isolation,
};
use kbind_api::contracts::Pacto;
use kbind_api::core::{
    ApiRef, Direction, Reference, RelatedKind, RelatedResource, RelatedSelector,
};
use kbind_api::names::label;
use kbind_client::Object;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::SEE_CHECK;
use crate::cluster::patch::Patch;
use crate::cluster::{self, Cluster, Ref};
use crate::consumer::Readiness;
use crate::failure::{Failure, Result};
use crate::options::{self, Global, stop_if_dry};
use crate::screen::Format;
use crate::wait::{self, Poll};
use crate::{input, screen};

#[derive(Args)]
pub struct Publish {
    /// The CRDs to offer, by name
    #[arg(required = true, value_name = "CRD", value_parser = options::name)]
    crds: Vec<String>,
    /// The Export's name; by default the first CRD's plural
    #[arg(long, value_parser = options::name)]
    name: Option<String>,
    /// The title in the catalog; by default the first CRD's kind
    #[arg(long)]
    title: Option<String>,
    /// What the service does, in Markdown
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// The service's own documentation
    #[arg(long, value_name = "URL")]
    docs: Option<String>,
    /// A picture for the catalog
    #[arg(long, value_name = "URL")]
    icon: Option<String>,
    /// A file with an object for consumers to try
    #[arg(long, value_name = "FILE")]
    example: Option<PathBuf>,
    /// Send down the Secret that this JSONPath template names for each object of the first CRD; repeatable
    #[arg(long, value_name = "TEMPLATE")]
    deliver_secret: Vec<String>,
    /// The type of such a Secret, if tenants choose its whole name and it has no owner
    #[arg(long, value_name = "TYPE", requires = "deliver_secret")]
    secret_type: Vec<String>,
    /// Keep the copy of a deleted object this long, such as 72h, so that the deletion can be undone
    #[arg(long, value_name = "DURATION")]
    retention: Option<kbind_api::catalog::Retention>,
    /// The Pacto whose owner, interfaces and compliance the catalog shows
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = pacto)]
    contract: Option<ContractRef>,
    /// Offer it only to this group; repeatable
    #[arg(long, value_name = "GROUP")]
    access_group: Vec<String>,
    /// Whether each tenant gets namespaces of its own; by default the issuer decides
    #[arg(long, value_parser = one_of::<Isolation>(["Tenant", "Shared"]))]
    isolation: Option<Isolation>,
    /// Whether an admin approves each Grant
    #[arg(long, value_parser = one_of::<Approval>(["Automatic", "Manual"]))]
    approval: Option<Approval>,
    /// Print the Export, and change nothing
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted for scripts; this command does not ask
    #[arg(short, long)]
    yes: bool,
}

/// A warning, if the Export names a Pacto that is known not to exist.
pub async fn missing_pacto(cluster: &Cluster, export: &Export) -> Option<String> {
    let ContractRef { namespace, name } = export.spec.contract_ref.as_ref()?;
    let found = cluster.get_as::<Pacto>(Some(namespace), name).await.ok()?;
    found.is_none().then(|| {
        format!("The Pacto {namespace}/{name} does not exist, so the catalog shows the contract as Unknown")
    })
}

fn pacto(text: &str) -> Result<ContractRef, String> {
    let (namespace, name) = text.split_once('/').ok_or("give it as NAMESPACE/NAME")?;
    Ok(ContractRef {
        namespace: options::namespace(namespace)?,
        name: options::name(name)?,
    })
}

impl Publish {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = super::connect(global).await?;
        let (mut names, mut kinds) = (Vec::new(), Vec::new());
        for name in &self.crds {
            let mut spec = crd(&cluster, name).await?["spec"].take();
            kinds.push([spec["group"].clone(), spec["names"]["kind"].clone()]);
            names.push(spec["names"].take());
        }
        let name = self
            .name
            .as_deref()
            .or(names[0]["plural"].as_str())
            .unwrap_or_default();
        let at = Ref::of::<Export>(None, name);
        let present = cluster.get_as::<Export>(None, name).await?;
        if let Some(other) = present.as_ref().filter(|other| {
            self.name.is_none() && !other.spec.apis.iter().any(|api| api.name == self.crds[0])
        }) {
            return Err(Failure::new(format!(
                "{at} exists, and offers something else: {}",
                other.spec.title
            ))
            .next("Choose another name with --name, or pass this one to replace its APIs."));
        }
        let title = match (&self.title, &present) {
            (Some(title), _) => title,
            (None, Some(present)) => &present.spec.title,
            (None, None) => names[0]["kind"].as_str().unwrap_or_default(),
        };
        let export = Export::new(name, self.spec(title, present.as_ref(), &kinds)?);
        let mut manifest = json!(export);
        // The type always has an `approval`, and a merge must not reset one that no flag names.
        if let (None, Some(spec)) = (self.approval, manifest["spec"].as_object_mut()) {
            spec.remove("approval");
        }
        let crds = self.crds.join(" ");
        if let Some(format) = self.output {
            screen::note(&format!(
                "Its CRDs need a label: `kubectl label crd {crds} {}=true`",
                label::EXPORTED
            ));
            return screen::manifest(format, &[manifest]);
        }
        if self.dry_run {
            screen::note(&format!(
                "Would label {crds}, and {} {at}",
                if present.is_some() {
                    "change"
                } else {
                    "create"
                }
            ));
        }
        if stop_if_dry(self.dry_run) {
            return Ok(());
        }

        // The Export comes first: if it is refused, no CRD is left labelled.
        if present.is_some() {
            cluster.patch(&at, &manifest).await?;
            screen::done(&format!("Changed {at}"));
        } else {
            cluster.create(&export).await?;
            screen::done(&format!("Created {at}"));
        }
        for name in &self.crds {
            let labelled = Patch::label(label::EXPORTED, "true");
            cluster
                .patch(&Ref::new(&cluster::crds(), None, name), &labelled)
                .await?;
            screen::done(&format!("Labelled {name}"));
        }
        until_ready(&cluster, name, global).await?;
        if let Some(missing) = missing_pacto(&cluster, &export).await {
            screen::warn(&missing);
        }
        screen::done(&format!(
            "{name} is in the catalog. Consumers bind it with `kbind bind {name}`"
        ));
        Ok(())
    }

    /// Only what the flags name, so that a merge never drops an access list.
    fn spec(
        &self,
        title: &str,
        present: Option<&Export>,
        kinds: &[[Value; 2]],
    ) -> Result<ExportSpec> {
        let mut spec = ExportSpec {
            title: title.to_owned(),
            apis: self
                .crds
                .iter()
                .cloned()
                .map(|name| ApiRef { name })
                .collect(),
            description: self.description.clone(),
            docs: self.docs.clone(),
            icon: self.icon.clone().map(|url| Icon { url }),
            isolation: self.isolation,
            approval: self.approval.unwrap_or_default(),
            access: (!self.access_group.is_empty()).then(|| Access {
                groups: self.access_group.clone(),
                ..Access::default()
            }),
            retention: self.retention.clone(),
            contract_ref: self.contract.clone(),
            ..ExportSpec::default()
        };
        if !self.deliver_secret.is_empty() {
            let rule = self.delivery_rule();
            let earlier = present.and_then(|export| export.spec.defaults.clone());
            let mut related_resources = earlier.unwrap_or_default().related_resources;
            related_resources.retain(|earlier| {
                let types = rule.types.clone();
                RelatedResource {
                    types,
                    ..earlier.clone()
                } != rule
            });
            related_resources.push(rule);
            spec.defaults = Some(BindingDefaults {
                related_resources,
                ..BindingDefaults::default()
            });
        }
        if let Some(path) = &self.example {
            let objects = input::objects(path)?;
            let [example] = &objects[..] else {
                return Err(Failure::new(format!(
                    "{} holds {} objects",
                    path.display(),
                    objects.len()
                ))
                .next("Give --example a file with one object."));
            };
            // Consumers are shown no example of another kind.
            let group = example["apiVersion"]
                .as_str()
                .and_then(|version| version.split_once('/'));
            let kind = [
                json!(group.map(|(group, _)| group)),
                example["kind"].clone(),
            ];
            if !kinds.contains(&kind) || !example["metadata"]["name"].is_string() {
                return Err(Failure::new(format!(
                    "{} is not a named object of these CRDs",
                    path.display()
                ))
                .next("Check its apiVersion, kind and metadata.name."));
            }
            let earlier = present.and_then(|export| export.spec.example.as_ref());
            spec.example = Some(replacing(earlier, example));
        }
        Ok(spec)
    }

    /// The rule that `--deliver-secret` asks for.
    fn delivery_rule(&self) -> RelatedResource {
        let references = self.deliver_secret.iter().map(|name| Reference {
            api: self.crds[0].clone(),
            name: name.clone(),
        });
        RelatedResource {
            group: String::new(),
            resource: RelatedKind::Secrets,
            direction: Direction::FromProvider,
            types: self.secret_type.clone(),
            selector: Some(RelatedSelector {
                references: references.collect(),
                ..RelatedSelector::default()
            }),
        }
    }
}

/// A parser of the names that these variants have in a manifest.
fn one_of<T>(names: [&'static str; 2]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value::<T>(name.into()))
}

/// The merge patch that leaves exactly `new` where `old` was.
fn replacing(old: Option<&Value>, new: &Value) -> Value {
    let (Some(Value::Object(old)), Value::Object(fields)) = (old, new) else {
        return new.clone();
    };
    let gone = old.keys().map(|key| (key.clone(), Value::Null));
    let kept = fields
        .iter()
        .map(|(key, value)| (key.clone(), replacing(old.get(key), value)));
    Value::Object(gone.chain(kept).collect())
}

async fn crd(cluster: &Cluster, name: &str) -> Result<Value> {
    if let Some(crd) = cluster.crd(name).await? {
        return Ok(crd);
    }
    let all = cluster.list(&cluster::crds(), None, "").await?;
    Err(
        Failure::new(format!("the context {} has no CRD {name}", cluster.context))
            .suggest(name, all.iter().map(Object::name))
            .next("`kubectl get crds` lists them."),
    )
}

async fn until_ready(cluster: &Cluster, name: &str, global: &Global) -> Result<()> {
    use kbind_api::conditions::Reason::{APINotExported, Pending};
    wait::until("the issuer", global.timeout, SEE_CHECK, async || {
        let Some(export) = cluster.get_as::<Export>(None, name).await? else {
            return Err(Failure::new(format!("Export {name} was deleted meanwhile"))
                .next("Run the command again."));
        };
        let readiness = Readiness::of(
            &export.metadata,
            &export.status.unwrap_or_default().conditions,
        );
        if readiness.ready {
            Ok(Poll::Done(()))
        } else if readiness.is(Pending) || readiness.is(APINotExported) {
            Ok(Poll::Pending(readiness.message))
        } else {
            Err(
                Failure::new(format!("Export {name} is not Ready: {}", readiness.message)).next(
                    format!("Run this again with other flags, or `kubectl edit export {name}`."),
                ),
            )
        }
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_example_leaves_no_field_of_the_old_one() {
        let old = json!({"kind": "A", "spec": {"gone": 1, "kept": 1}});
        let patch = replacing(Some(&old), &json!({"spec": {"kept": 2}}));
        assert_eq!(
            patch,
            json!({"kind": null, "spec": {"gone": null, "kept": 2}})
        );
    }
}
