//! What a caller may bind. The cached Exports are filtered by who the caller is, and joined with
//! their CRDs and schema revisions.

use std::sync::Arc;

use kbind_api::{
    catalog::{Export, Isolation},
    conditions::{self, READY},
    gateway::{
        ApiSchema, CatalogCollection, CatalogContract, CatalogExport, ExportDetail, Revision,
        RevisionChange, TenantLimits,
    },
};
use kube::ResourceExt;
use serde::{Serialize, Serializer};

use crate::{
    cache::{CachedExport, Caches, Definition, catalog_entry},
    error::{Error, Result, quoted},
    login::Caller,
};

/// Whether the caller may bind it, for themselves or for a team.
fn is_open_to(export: &Export, caller: &Caller) -> bool {
    export.spec.access.as_ref().is_none_or(|access| {
        access.subjects.iter().any(|subject| caller.owns(subject))
            || access
                .groups
                .iter()
                .any(|group| caller.groups.contains(group))
    })
}

/// Serialises as a [`Catalog`](kbind_api::gateway::Catalog).
#[derive(Serialize)]
pub struct Listing {
    pub exports: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collections: Vec<CatalogCollection>,
}

pub struct Entry {
    pub export: Arc<CachedExport>,
    pub contract: Option<CatalogContract>,
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.contract.clone() {
            None => self.export.entry.serialize(serializer),
            contract => CatalogExport {
                contract,
                ..catalog_entry(&self.export)
            }
            .serialize(serializer),
        }
    }
}

pub fn list(caches: &Caches, caller: &Caller) -> Result<Listing> {
    let mut exports = caches.exports.all()?;
    exports.retain(|export| export.is_ready() && is_open_to(export, caller));
    let listed = |name: &String| {
        exports
            .binary_search_by_key(&Some(name), |export| export.metadata.name.as_ref())
            .is_ok()
    };
    let collections = caches
        .collections
        .all()?
        .into_iter()
        .map(|collection| CatalogCollection {
            name: collection.name_any(),
            title: collection.spec.title.clone(),
            description: collection.spec.description.clone(),
            exports: collection
                .spec
                .exports
                .iter()
                .map(|export| export.name.clone())
                .filter(listed)
                .collect(),
        });
    let collections = collections
        .filter(|collection| !collection.exports.is_empty())
        .collect();
    let entries = exports.into_iter().map(|export| Entry {
        contract: caches.contract(&export),
        export,
    });
    Ok(Listing {
        exports: entries.collect(),
        collections,
    })
}

/// The same answer for an Export that does not exist and for one that is hidden from the caller.
pub fn unknown(name: &str) -> Error {
    Error::not_found(format!("your catalog has no Export {}", quoted(name)))
}

pub fn visible(caches: &Caches, caller: &Caller, name: &str) -> Result<Arc<CachedExport>> {
    caches
        .exports
        .get(name)?
        .filter(|export| is_open_to(export, caller))
        .ok_or_else(|| unknown(name))
}

pub fn bindable(caches: &Caches, caller: &Caller, name: &str) -> Result<Arc<CachedExport>> {
    let export = visible(caches, caller, name)?;
    match why_not_ready(&export) {
        None => Ok(export),
        Some(cause) => Err(Error::conflict(format!(
            "Export {name} is not Ready: {cause}"
        ))),
    }
}

pub fn why_not_ready(export: &Export) -> Option<&str> {
    let ready = export
        .status
        .as_ref()
        .and_then(|status| conditions::find(&status.conditions, READY));
    let refusal = ready.filter(|ready| ready.status != "True");
    (!export.is_ready())
        .then(|| refusal.map_or("the issuer has not checked it yet", |ready| &ready.message))
}

/// All of an Export's detail but the schemas, which can be large.
pub fn outline(caches: &Caches, export: &Export) -> ExportDetail {
    ExportDetail {
        export: CatalogExport {
            contract: caches.contract(export),
            ..catalog_entry(export)
        },
        isolation: export.isolation().unwrap_or(Isolation::Tenant).to_string(),
        approval: format!("{:?}", export.spec.approval),
        limits: export.spec.limits.map(|limits| TenantLimits {
            namespaces: limits.namespaces,
            objects_per_namespace: limits.objects_per_namespace,
        }),
        conflict_policy: export.terms().conflict_policy.unwrap_or_default(),
        related_rules: export.terms().binding_rules(),
        services: export.spec.services.clone(),
        logs: export.spec.logs.clone(),
        verbs: export.spec.verbs.clone(),
        development: export.spec.development.clone(),
        example: export.spec.example.clone(),
        agent: export.spec.agent.clone(),
        schemas: Vec::new(),
    }
}

pub fn detail(caches: &Caches, export: &Export) -> Result<ExportDetail> {
    let schemas = export
        .spec
        .apis
        .iter()
        .map(|api| schema(caches, &*definition(caches, &api.name)?));
    Ok(ExportDetail {
        schemas: schemas.collect::<Result<_>>()?,
        ..outline(caches, export)
    })
}

pub fn definition(caches: &Caches, api: &str) -> Result<Arc<Definition>> {
    caches.definitions.get(api)?.ok_or_else(|| {
        Error::conflict(format!(
            "the API {api} is not exported just now; try again shortly"
        ))
    })
}

pub fn schema(caches: &Caches, definition: &Definition) -> Result<ApiSchema> {
    let revisions = revisions(caches, &definition.name)?;
    Ok(ApiSchema {
        name: definition.name.clone(),
        group: definition.resource.group.clone(),
        version: definition.resource.version.clone(),
        kind: definition.resource.kind.clone(),
        namespaced: definition.namespaced,
        crd_hash: revisions
            .first()
            .map(|revision| revision.crd_hash.clone())
            .unwrap_or_default(),
        schema: definition.schema(),
        revisions,
    })
}

/// Newest first.
pub fn revisions(caches: &Caches, api: &str) -> Result<Vec<Revision>> {
    let all = caches.revisions.all()?;
    let ours = all.iter().filter(|revision| revision.spec.api == api);
    let mut revisions: Vec<_> = ours
        .map(|revision| Revision {
            revision: revision.spec.revision.into(),
            crd_hash: revision.spec.crd_hash.clone(),
            created_at: revision
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            changes: revision
                .spec
                .changes
                .iter()
                .map(|change| RevisionChange {
                    breaking: change.breaking,
                    description: change.to_string(),
                })
                .collect(),
        })
        .collect();
    revisions.sort_by_key(|revision| std::cmp::Reverse(revision.revision));
    Ok(revisions)
}
