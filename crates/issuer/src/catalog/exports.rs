//! From an Export, the exported CRDs and the Grants to the Export's status.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use kbind_api::catalog::{Credentials, Export, ExportStatus, Isolation};
use kbind_api::conditions::{READY, Reason, Setter};
use kbind_api::core::RelatedKind;
use kbind_api::iam::{Grant, Reach, Scope};
use kbind_client::{Item, Key};
use kbind_controller::{ALL_NAMESPACES, Change, Controller, Problem, lock};
use kube::ResourceExt;

use crate::context::Context;
use crate::execute::{BACKOFF, Executor};
use crate::exported::ExportedApis;
use crate::kind::Kind;
use crate::metrics;
use crate::rights::{Place, Rights};
use crate::settings::Policy;
use crate::step::Step;

pub async fn run(context: &Context) -> Infallible {
    let Context {
        caches, settings, ..
    } = context;
    let controller = Controller::new(&caches.exports.api).with_backoff(BACKOFF);
    let (handle, exports) = (controller.clone(), caches.exports.cache.clone());
    let enqueue_all = move || {
        for key in exports.keys(ALL_NAMESPACES) {
            handle.enqueue(key);
        }
    };
    caches.crds.subscribe({
        let enqueue_all = enqueue_all.clone();
        move |_| enqueue_all()
    });
    caches
        .grants
        .cache
        .subscribe(move |change: &Change<Grant>| {
            // Only a Shared Grant bears on an Export, and it can bear on any.
            if change
                .objects()
                .any(|grant| grant.isolation() == Some(Isolation::Shared))
            {
                enqueue_all();
            }
        });
    // Each Export's executor slows down a fight over its status. A reconcile takes its own out.
    let executors = Arc::new(Mutex::new(BTreeMap::<Key, Executor>::new()));
    caches.exports.cache.subscribe({
        let executors = executors.clone();
        move |change| {
            if let Change::Object { key, new: None, .. } = change {
                lock(&executors).remove(key);
            }
        }
    });
    let executors = &executors;
    let reconcile = |export: Arc<Export>| async move {
        let _timer = metrics::time_reconcile("catalog");
        let (grants, apis) = (caches.grants.cache.all(), caches.exported());
        let status = status(&export, &grants, &apis, &settings.policy, Timestamp::now());
        let step = Step::status(Kind::Export, &*export, export.status.as_ref(), &status);
        let key = export.key();
        let mut executor = lock(executors).remove(&key).unwrap_or_default();
        let outcome = executor.run(context, Vec::from_iter(step)).await;
        if caches.exports.cache.last_read(&key).is_some() {
            lock(executors).insert(key, executor);
        }
        outcome
    };
    controller.run(&caches.exports.cache, reconcile).await
}

fn status(
    export: &Export,
    grants: &[Arc<Grant>],
    apis: &ExportedApis,
    policy: &Policy,
    now: Timestamp,
) -> ExportStatus {
    let isolation = isolation(export, grants, policy);
    let place = Place::of(isolation, policy.issuer_scope);
    let mut rights = Rights::assess(&export.terms(), place, apis, policy);
    if export.terms().needs_tunnel() && export.spec.credentials == Some(Credentials::Static) {
        let message = "services and logs need tokens from the gateway; remove credentials: Static";
        let problem = Problem::new(Reason::InvalidSpec, message);
        rights.problems.push(problem);
    }
    let is_isolated = isolation == Isolation::Tenant && !policy.allow_shared_overlap;
    let problem = rights.problem().or_else(|| {
        grants
            .iter()
            .filter(|_| is_isolated)
            .find_map(|grant| breach(grant, &rights, policy))
    });
    let mut status = export.status.clone().unwrap_or_default();
    status.isolation = Some(isolation);
    status.observed_generation = export.metadata.generation;
    let mut conditions = Setter::new(&mut status.conditions, export.metadata.generation, now);
    Problem::report(
        problem.as_ref(),
        &mut conditions,
        READY,
        "every API is exported",
    );
    status
}

/// The isolation that new Grants of `export` get.
pub fn isolation(export: &Export, grants: &[Arc<Grant>], policy: &Policy) -> Isolation {
    let was_shared =
        export.status.as_ref().and_then(|status| status.isolation) == Some(Isolation::Shared);
    // An Export stays Shared while tenants use it so, or they would lose it when the default
    // changes. A single Shared Grant that an admin wrote for an isolated Export does not make that
    // Shared.
    let keeps_shared = |grant: &Arc<Grant>| {
        export.metadata.name.as_ref() == Some(&grant.spec.export_name)
            && grant.isolation() == Some(Isolation::Shared)
            && (was_shared || is_inherited(grant))
    };
    export.spec.isolation.unwrap_or_else(|| {
        if grants.iter().any(keeps_shared) {
            Isolation::Shared
        } else {
            policy.default_isolation
        }
    })
}

/// Whether the Grant still has the roles that Go kbind gave it.
fn is_inherited(grant: &Grant) -> bool {
    grant.status.as_ref().is_some_and(|status| {
        status.inherited_terms.is_some()
            || (status.namespace.is_some() && status.isolation.is_none())
    })
}

/// How `grant` would see into the namespaces of tenants that have `offered`.
fn breach(grant: &Grant, offered: &Rights, policy: &Policy) -> Option<Problem> {
    let scope = grant.status.as_ref()?.scope.unwrap_or(policy.issuer_scope);
    if grant.isolation() != Some(Isolation::Shared)
        || scope != Scope::Cluster
        || !grant.spec.is_approved()
    {
        return None;
    }
    let opens_secrets = grant.spec.terms().reach(RelatedKind::Secrets) != Reach::None
        && (policy.allow_cluster_wide_secrets || is_inherited(grant));
    let api = grant
        .spec
        .apis
        .iter()
        .map(|api| api.name.as_str())
        .find(|api| offered.apis.iter().any(|ours| ours == api));
    let what = api.or(opens_secrets.then_some("Secrets"))?;
    let message = format!(
        "the Shared Grant {} reads {what} in every namespace, tenants' included: revoke it, \
         set isolation: Shared here, or start the issuer with --allow-shared-overlap",
        grant.name_any()
    );
    Some(Problem::new(Reason::IsolationBreached, message))
}
