//! What belongs to no tenant. From Exports, exported CRDs and Grants come each Export's status, each
//! API's schema history, and the roles through which the issuer and the gateway read those APIs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kbind_api::catalog::{Export, Isolation, SchemaRevision, SchemaRevisionSpec};
use kbind_api::conditions::{READY, Reason, Setter};
use kbind_api::core::RelatedKind;
use kbind_api::iam::{Grant, Reach, Scope};
use kbind_api::names::{self, label};
use kbind_schema::Definition;
use kube::ResourceExt;
use serde_json::json;

use crate::execute::{Executor, rest_until};
use crate::exported::{self, ExportedApi, ExportedApis};
use crate::object::{Id, Kind, Object};
use crate::rights::{
    self, GATEWAY, ISSUER_AT_HOME, ISSUER_IN_TENANT, Place, READ, Rights, WRITE, rule,
};
use crate::settings::{Policy, Settings};
use crate::step::{Action, Failures, Problem, Step, Steps};
use crate::{Context, metrics};

const MAX_CHANGES: usize = 200;

pub async fn run(context: &Context) {
    let mut executor = Executor::default();
    loop {
        let timer = metrics::RECONCILE_SECONDS
            .with_label_values(&["catalog"])
            .start_timer();
        let steps = plan(&observe(context), &executor.failures(), &context.settings);
        let delay = executor.run(context, steps).await;
        drop(timer);
        rest_until(context.cache.catalog_changed.notified(), delay).await;
    }
}

struct Observed {
    now: Timestamp,
    exports: Vec<Arc<Export>>,
    grants: Vec<Arc<Grant>>,
    revisions: Vec<Arc<SchemaRevision>>,
    apis: ExportedApis,
    namespaces: Vec<Arc<Object>>,
    roles: BTreeMap<Id, Arc<Object>>,
}

fn observe(Context { cache, .. }: &Context) -> Observed {
    let mut roles = BTreeMap::new();
    for kind in [Kind::ClusterRole, Kind::ClusterRoleBinding] {
        for name in [ISSUER_AT_HOME, ISSUER_IN_TENANT, GATEWAY] {
            roles.extend(
                cache
                    .objects(kind)
                    .get("", name)
                    .map(|role| (Id::new(kind, "", name), role)),
            );
        }
    }
    Observed {
        now: Timestamp::now(),
        exports: cache.exports.readable(cache.exports.all()),
        grants: cache.grants.all(),
        revisions: cache.revisions.all(),
        apis: cache.exported(),
        namespaces: cache.objects(Kind::Namespace).under("kbind-"),
        roles,
    }
}

fn plan(observed: &Observed, failures: &Failures, settings: &Settings) -> Vec<Step> {
    let mut steps = Steps::new(&observed.roles, failures);
    service_roles(observed, settings, &mut steps);
    let mut list = steps.unwanted(|id, _| id.name == GATEWAY);
    list.append(&mut steps.list);
    list.extend(
        observed
            .exports
            .iter()
            .filter_map(|export| report(export, observed, &settings.policy)),
    );
    list.extend(
        observed
            .apis
            .values()
            .filter(|api| !api.is_unreadable)
            .filter_map(|api| revise(api, &observed.revisions)),
    );
    list
}

fn service_roles(observed: &Observed, settings: &Settings, steps: &mut Steps<'_>) {
    // Only the label opens an API. The gateway writes Grants, so what they name proves nothing.
    let exported = || {
        observed
            .apis
            .keys()
            .map(String::as_str)
            .filter(|api| !exported::is_ours(api))
    };
    let ever_granted = observed
        .namespaces
        .iter()
        .flat_map(|namespace| namespace.granted_apis());
    let custom: BTreeSet<_> = exported()
        .chain(ever_granted.filter(|api| api.contains('.')))
        .collect();
    let mut in_tenant = vec![
        rule("", &["services", "persistentvolumeclaims"], READ),
        rule("", &["configmaps"], WRITE),
    ];
    in_tenant.extend(custom.into_iter().map(|api| rights::api_rule(api, READ)));
    let mut manifests = vec![
        rights::role("", ISSUER_AT_HOME, &[rule("", &["secrets"], WRITE)]),
        rights::role("", ISSUER_IN_TENANT, &in_tenant),
    ];
    if let Some(gateway) = settings.gateway() {
        let rules: Vec<_> = exported().map(|api| rights::api_rule(api, READ)).collect();
        manifests.push(rights::role("", GATEWAY, &rules));
        manifests.push(rights::binding(
            "",
            Kind::ClusterRole,
            GATEWAY,
            (&settings.namespace, gateway),
        ));
    }
    for manifest in manifests {
        // No status speaks for these; a failure is logged and tried again.
        let _ = steps.want(&manifest.label(label::MANAGED, "true"));
    }
}

/// The isolation that new Grants of `export` get.
pub fn isolation(export: &Export, grants: &[Arc<Grant>], policy: &Policy) -> Isolation {
    let was_shared =
        export.status.as_ref().and_then(|status| status.isolation) == Some(Isolation::Shared);
    // Tenants that already share keep their Export. An admin's one Shared Grant does not make it so.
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

fn report(export: &Export, observed: &Observed, policy: &Policy) -> Option<Step> {
    let isolation = isolation(export, &observed.grants, policy);
    let rights = Rights::assess(
        &export.terms(),
        Place::of(isolation, policy.issuer_scope),
        &observed.apis,
        policy,
    );
    let is_isolated = isolation == Isolation::Tenant && !policy.allow_shared_overlap;
    let problem = rights.problem().or_else(|| {
        observed
            .grants
            .iter()
            .filter(|_| is_isolated)
            .find_map(|grant| breach(grant, &rights, policy))
    });

    let mut status = export.status.clone().unwrap_or_default();
    status.isolation = Some(isolation);
    status.observed_generation = export.metadata.generation;
    let mut conditions = Setter::new(
        &mut status.conditions,
        export.metadata.generation,
        observed.now,
    );
    match problem {
        Some(problem) => conditions.set(READY, false, problem.reason, &problem.message),
        None => conditions.set(READY, true, Reason::AsExpected, "every API is exported"),
    }
    Step::status(
        Kind::Export,
        &export.metadata,
        export.status.as_ref(),
        &status,
    )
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

/// The next SchemaRevision, if the latest is not of the current schema.
fn revise(api: &ExportedApi, revisions: &[Arc<SchemaRevision>]) -> Option<Step> {
    let history = revisions
        .iter()
        .map(|revision| &revision.spec)
        .filter(|spec| spec.api == api.name);
    let latest = history.max_by_key(|spec| spec.revision);
    if latest.is_some_and(|latest| latest.crd_hash == api.hash) {
        return None;
    }
    let parse = |json: &str| serde_json::from_str::<Definition>(json).ok();
    let definitions = latest
        .and_then(|latest| parse(&latest.definition))
        .zip(parse(&api.definition));
    let mut changes = definitions
        .map(|(old, new)| old.changes_to(&new))
        .unwrap_or_default();
    changes.truncate(MAX_CHANGES);
    let revision = latest.map_or(1, |latest| latest.revision.saturating_add(1));
    let name = names::fit(&format!("{revision}.{}", api.name), names::MAX_NAME);
    let spec = SchemaRevisionSpec {
        api: api.name.clone(),
        revision,
        crd_hash: api.hash.clone(),
        breaking: changes.iter().any(|change| change.breaking),
        changes,
        definition: api.definition.clone(),
    };
    let action = Action::Create(json!(SchemaRevision::new(&name, spec)));
    Some(Step::on_absent(
        Id::new(Kind::SchemaRevision, "", &name),
        action,
    ))
}
