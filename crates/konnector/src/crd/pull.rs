//! Installs or updates one CRD from its provider, on live reads of both sides.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kbind_api::api_name::is_protected;
use kbind_api::conditions::Reason;
use kbind_api::core::{HeldSchema, UpdatePolicy};
use kbind_api::names::{annotation, label};
use kbind_client::rest::{self, escape};
use kbind_client::{Class, Failure, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Problem};
use kbind_schema::Definition;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use serde_json::json;

use crate::problem;
use crate::provider::{Offer, ProviderClient, openapi};
use crate::store::resources;

const APPROVED: &str = "api-approved.kubernetes.io";
const LISTED_CHANGES: usize = 50;

/// All that the result of a pull depends on.
#[derive(Clone, PartialEq)]
pub struct Input {
    /// The UID and generation of the CRD in this cluster.
    pub installed: Option<(Box<str>, i64)>,
    /// What the provider offers, and what the Connection and its bindings accept.
    pub wanted: String,
}

/// A pull that has gone through.
pub struct Pulled {
    /// The input on which it need not be repeated. This has the CRD as the pull left it.
    pub input: Input,
    pub held: Option<HeldSchema>,
}

#[derive(Clone, PartialEq)]
pub struct Pull {
    pub input: Input,
    pub provider: Rc<ProviderClient>,
    pub offer: Rc<Offer>,
    pub policy: UpdatePolicy,
    /// The hashes whose breaking changes a binding accepts.
    pub accepted: BTreeSet<String>,
}

impl Pull {
    pub async fn run(&self, local: &Client) -> Result<Pulled, Problem> {
        let mut input = self.input.clone();
        let (name, crds) = (&self.offer.api.name, resources::crds(local));
        let key = Key::cluster(name);
        let installed = crds
            .get::<Crd>(&key)
            .await
            .map_err(|failure| self.failed(&failure))?;
        let is_ours = |crd: &Crd| {
            crd.annotations().contains_key(annotation::SCHEMA_HASH)
                && crd.metadata.deletion_timestamp.is_none()
        };
        if installed
            .as_ref()
            .is_some_and(|crd| self.policy == UpdatePolicy::Once || !is_ours(crd))
        {
            return Ok(Pulled { input, held: None });
        }
        let offered = self.fetch(&key).await?;
        let hash = kbind_schema::hash(&offered);
        let narrowed = has_webhook(&offered);
        let wanted = self.adapt(offered, installed.as_ref(), &hash);

        let written = match &installed {
            None => {
                self.refuse_if_served(local).await?;
                crds.create::<Object>("", &wanted).await
            }
            Some(installed) if is_same(installed, &wanted) => {
                return Ok(Pulled { input, held: None });
            }
            Some(installed) => {
                let changes = self.breaking(local, installed, &wanted, narrowed).await?;
                if !changes.is_empty() && !self.accepted.contains(&hash) {
                    let held = Some(HeldSchema { hash, changes });
                    return Ok(Pulled { input, held });
                }
                crds.replace(&key, &wanted).await
            }
        };
        let written = written.map_err(|failure| self.failed(&failure))?;
        input.installed = Some((written.uid, written.generation));
        tracing::info!(
            api = name,
            hash,
            connection = &*self.provider.name,
            "installed the provider's CRD"
        );
        Ok(Pulled { input, held: None })
    }

    fn failed(&self, failure: &Failure) -> Problem {
        let problem = problem::local(format!("install the CRD {}", self.offer.api.name), failure);
        match failure.code() {
            Some(400 | 413 | 422) => Problem {
                reason: Reason::SchemaRefused,
                ..problem
            },
            _ => problem,
        }
    }

    async fn fetch(&self, key: &Key) -> Result<Crd, Problem> {
        let fetched = match &self.offer.discovered {
            Some(discovered) => {
                openapi::rebuild(&self.provider.client, &self.offer.api, discovered)
                    .await
                    .map(Some)
            }
            None => resources::crds(&self.provider.client).get(key).await,
        };
        let crd = fetched
            .map_err(|failure| problem::remote(format!("read the schema of {key}"), &failure))?;
        crd.ok_or_else(|| Problem::transient(format!("the provider has withdrawn {key}")))
    }

    /// Without a CRD, what answers under that name is an aggregated server.
    async fn refuse_if_served(&self, local: &Client) -> Result<(), Problem> {
        let api = &self.offer.api;
        for version in &api.versions {
            let path = format!("/apis/{}/{}", escape(&api.group), escape(version));
            let served = match rest::get::<APIResourceList>(local, &path).await {
                Ok(list) => list
                    .resources
                    .iter()
                    .any(|resource| resource.name == api.resource),
                Err(failure) if failure.class() == Class::NotFound => false,
                Err(failure) => return Err(self.failed(&failure)),
            };
            if served {
                let message = format!(
                    "this cluster already serves {}, and not by a CRD, so it cannot be bound",
                    api.name
                );
                return Err(Problem::new(Reason::InvalidAPI, message));
            }
        }
        Ok(())
    }

    /// The provider's CRD as this cluster should have it.
    fn adapt(&self, offered: Crd, installed: Option<&Crd>, hash: &str) -> Crd {
        let approval = offered.annotations().get(APPROVED).cloned();
        let stored_here = installed.and_then(storage).filter(|name| {
            offered
                .spec
                .versions
                .iter()
                .any(|v| v.served && v.name == *name)
        });
        let preferred = offered
            .spec
            .versions
            .iter()
            .filter(|v| v.served)
            .min_by_key(|v| !v.storage);
        let chosen = stored_here
            .or(preferred.map(|version| version.name.as_str()))
            .unwrap_or_default()
            .to_owned();
        let narrowed = has_webhook(&offered);

        let mut spec = offered.spec;
        spec.conversion = None;
        // Nothing converts between versions here. OpenAPI does not say whether that is needed, so
        // stored objects keep their version.
        if narrowed || self.offer.discovered.is_some() {
            spec.versions
                .retain(|version| !narrowed || version.name == chosen);
            spec.versions
                .iter_mut()
                .for_each(|version| version.storage = version.name == chosen);
        }
        let stored = installed
            .and_then(|crd| crd.status.as_ref()?.stored_versions.clone())
            .unwrap_or_default();
        for old in installed.iter().flat_map(|crd| &crd.spec.versions) {
            if stored.contains(&old.name)
                && spec.versions.iter().all(|version| version.name != old.name)
            {
                let mut kept = old.clone();
                (kept.served, kept.storage) = (false, false);
                spec.versions.push(kept);
            }
        }

        let fresh = || ObjectMeta {
            name: Some(self.offer.api.name.clone()),
            ..ObjectMeta::default()
        };
        let mut crd = Crd {
            metadata: installed.map_or_else(fresh, |crd| crd.metadata.clone()),
            spec,
            status: None,
        };
        crd.labels_mut()
            .insert(label::MANAGED.to_owned(), "true".to_owned());
        let approval = approval.or_else(|| {
            is_protected(&crd.spec.group)
                .then(|| "unapproved, rebuilt from the provider's OpenAPI".to_owned())
        });
        let marks = crd.annotations_mut();
        marks.insert(annotation::SCHEMA_HASH.to_owned(), hash.to_owned());
        marks.insert(
            annotation::CONNECTION.to_owned(),
            self.provider.name.to_string(),
        );
        marks.extend(approval.map(|text| (APPROVED.to_owned(), text)));
        crd
    }

    /// The changes that need the consumer's consent.
    async fn breaking(
        &self,
        local: &Client,
        installed: &Crd,
        wanted: &Crd,
        narrowed: bool,
    ) -> Result<Vec<String>, Problem> {
        let mut changes = Vec::new();
        if self.policy == UpdatePolicy::Compatible {
            changes = kbind_schema::compare(installed, wanted);
        } else if let Some((old, new)) = storage(installed)
            .zip(storage(wanted))
            .filter(|(old, new)| old != new)
            && (narrowed || self.offer.discovered.is_some())
        {
            // Stored objects would be read as the new version, unconverted, and sent up that way.
            let mut renamed = installed.clone();
            renamed.spec.versions.retain(|version| version.name == old);
            renamed
                .spec
                .versions
                .iter_mut()
                .for_each(|version| new.clone_into(&mut version.name));
            let names = &installed.spec.names;
            let objects = resources::named(
                local,
                &format!("{}/{old}", installed.spec.group),
                &names.kind,
                &names.plural,
            );
            let has_objects = match objects.has_objects(ALL_NAMESPACES).await {
                // The roles of a bundle for one namespace cannot rule it out.
                Err(failure) if failure.is_denied() => true,
                found => found.map_err(|failure| self.failed(&failure))?,
            };
            if has_objects {
                changes = kbind_schema::compare(&renamed, wanted);
            }
        }
        Ok(changes
            .iter()
            .filter(|change| change.breaking)
            .take(LISTED_CHANGES)
            .map(ToString::to_string)
            .collect())
    }
}

fn has_webhook(crd: &Crd) -> bool {
    crd.spec
        .conversion
        .as_ref()
        .is_some_and(|conversion| conversion.strategy == "Webhook")
}

fn storage(crd: &Crd) -> Option<&str> {
    crd.spec
        .versions
        .iter()
        .find(|version| version.storage)
        .map(|version| version.name.as_str())
}

fn is_same(installed: &Crd, wanted: &Crd) -> bool {
    let rest = |crd: &Crd| -> Vec<_> {
        let versions = crd.spec.versions.iter();
        versions
            .map(|v| {
                json!([
                    v.name,
                    v.storage,
                    v.additional_printer_columns,
                    v.selectable_fields,
                    v.deprecated,
                    v.deprecation_warning
                ])
            })
            .collect()
    };
    installed.metadata == wanted.metadata
        && rest(installed) == rest(wanted)
        && Definition::of(installed) == Definition::of(wanted)
}
