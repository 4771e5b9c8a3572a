//! From the caches to all that one tenant's plan rests on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kbind_api::catalog::{Export, Isolation};
use kbind_api::iam::{Grant, NamespaceClaim};
use kbind_api::names::{self, label};
use kbind_client::{Item, Key, Object};
use kube::ResourceExt;

use crate::caches::trim::OldKonnector;
use crate::caches::{BY_EXPORT, BY_TENANT};
use crate::catalog;
use crate::context::Context;
use crate::exported::ExportedApis;
use crate::identity::Tenant;
use crate::kind::{Id, Kind};

/// A namespace and an API, of which a plan needs to know whether the one holds objects of the
/// other.
pub type Question = (String, String);

#[derive(Clone, Default)]
pub struct Observed {
    pub now: Timestamp,
    pub hash: String,
    pub home: String,
    /// Oldest first. Some may be another tenant's with the same hash.
    pub grants: Vec<Arc<Grant>>,
    /// Oldest first.
    pub claims: Vec<Arc<NamespaceClaim>>,
    pub objects: BTreeMap<Id, Arc<Object>>,
    /// Whether `objects` has the home namespace's token Secrets.
    pub tokens_listed: bool,
    /// The Grants' Exports, each with the isolation that it gives.
    pub exports: BTreeMap<String, (Isolation, Arc<Export>)>,
    pub apis: ExportedApis,
    pub old_konnectors: Vec<Arc<OldKonnector>>,
    /// Live answers to a plan's questions.
    pub holds_objects: BTreeMap<Question, bool>,
    pub unreadable: Unreadable,
}

/// What exists and cannot be read, and so must not be taken for absent.
#[derive(Clone, Default)]
pub struct Unreadable {
    pub grants: Vec<String>,
    pub claims: bool,
    pub exports: BTreeSet<String>,
}

impl Observed {
    pub fn is_empty(&self) -> bool {
        self.grants.is_empty() && self.claims.is_empty() && self.objects.is_empty()
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &Object> {
        self.objects
            .iter()
            .filter(|(id, _)| id.kind == Kind::Namespace)
            .map(|(_, object)| object.as_ref())
    }

    /// The one tenant that may use this hash, if any may.
    pub fn tenant(&self) -> Option<Tenant<'_>> {
        let approved = || self.grants.iter().filter(|grant| grant.spec.is_approved());
        let Some(home) = self
            .namespaces()
            .find(|namespace| namespace.name() == self.home)
        else {
            return self
                .namespaces()
                .find_map(Tenant::on)
                .or_else(|| Some(Tenant::of_grant(approved().next()?)));
        };
        // Go kbind marks a home namespace by labels alone. It belongs to the tenant that has a
        // token there, or else to one without a consumer ID, since Go kbind knows no consumer IDs.
        let labelled = home.labels.get(label::IDENTITY) == Some(&self.hash)
            && home.labels.get(label::MANAGED) == Some("true");
        Tenant::on(home).or_else(|| {
            let resident = self.grants.iter().find(|grant| {
                grant
                    .status
                    .as_ref()
                    .is_some_and(|status| status.token_secret.is_some())
            });
            let heir =
                resident.or_else(|| approved().find(|grant| grant.spec.consumer_id.is_none()));
            heir.filter(|_| labelled)
                .map(|grant| Tenant::of_grant(grant))
        })
    }
}

pub fn observe(context: &Context, hash: &str) -> Observed {
    let Context {
        caches, settings, ..
    } = context;
    let (grant_cache, claim_cache) = (&caches.grants.cache, &caches.claims.cache);
    let home = names::home_namespace(hash);
    // These are asked before and after the lists, so that an object that becomes readable or
    // unreadable in between is not taken for absent.
    let (mut unreadable_grants, mut unreadable_claims) =
        (grant_cache.unreadable(), claim_cache.unreadable());
    let (mut grants, mut claims) = (
        grant_cache.by_index(BY_TENANT, hash),
        claim_cache.list(&home),
    );
    unreadable_grants.append(&mut grant_cache.unreadable());
    unreadable_claims.append(&mut claim_cache.unreadable());
    grants.retain(|grant| !unreadable_grants.contains(&grant.key()));
    grants.sort_by_key(|grant| grant.creation_timestamp());
    claims.retain(|claim| !unreadable_claims.contains(&claim.key()));
    claims.sort_by_key(|claim| claim.creation_timestamp());

    let exports = grants.iter().filter_map(|grant| {
        let name = &grant.spec.export_name;
        let export = caches.exports.cache.last_read(&Key::cluster(name))?;
        let isolation = catalog::isolation(
            &export,
            &grant_cache.by_index(BY_EXPORT, name),
            &settings.policy,
        );
        Some((name.clone(), (isolation, export)))
    });
    let exports = exports.collect();
    // This is asked before the Secrets are read, so that a list that ends in between is not taken
    // for an empty one.
    let tokens_listed = caches.objects(Kind::Secret).knows(&home);
    let grant_names: Vec<_> = grants.iter().map(|grant| grant.name_any()).collect();
    let objects = caches.of_tenant(hash, &grant_names);
    let is_ours = |name: &String| {
        let mark = names::fit(name, names::MAX_LABEL);
        name.ends_with(hash)
            || objects
                .values()
                .any(|object| object.labels.get(label::GRANT) == Some(&mark))
    };
    let names_of =
        |keys: Vec<Key>| -> BTreeSet<_> { keys.iter().map(|key| key.name.to_string()).collect() };
    let unreadable = Unreadable {
        grants: names_of(unreadable_grants)
            .into_iter()
            .filter(is_ours)
            .collect(),
        claims: unreadable_claims.iter().any(|key| *key.namespace == *home),
        exports: names_of(caches.exports.cache.unreadable()),
    };
    Observed {
        now: Timestamp::now(),
        hash: hash.to_owned(),
        old_konnectors: caches.old_konnectors.list(&home),
        home,
        grants,
        claims,
        objects,
        tokens_listed,
        exports,
        apis: caches.exported(),
        holds_objects: BTreeMap::new(),
        unreadable,
    }
}
