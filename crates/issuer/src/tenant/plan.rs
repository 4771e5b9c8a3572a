//! The next steps for one tenant. Pure: no client, clock or randomness.
//!
//! A step is planned only once what it rests on has been observed. So a plan's steps can run in any
//! order, and a plan that is cut off anywhere is simply made again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kbind_api::catalog::{Export, Isolation};
use kbind_api::conditions::Reason;
use kbind_api::iam::{Grant, NamespaceClaim};
use kbind_api::names::{self, finalizer, label};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::account::Account;
use super::endpoints::Source;
use super::home::Tenant;
use crate::exported::ExportedApis;
use crate::object::{Id, Kind, Manifest, Object};
use crate::settings::Settings;
use crate::step::{Action, Failures, Progress, Step, Steps, Unmet, all};

/// A namespace and an API.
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
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Where it matters whether objects exist. An open question counts against the tenant's limit.
    pub questions: BTreeSet<Question>,
    pub watches_tokens: bool,
    pub endpoints: BTreeMap<String, Vec<Source>>,
    /// When the next replaced token is due.
    pub next_expiry: Option<Timestamp>,
}

pub struct Planner<'a> {
    pub observed: &'a Observed,
    pub settings: &'a Settings,
    pub steps: Steps<'a>,
    /// The Grants that can be neither served nor taken for absent, so all they have stays as it is.
    /// `kubectl replace` drops a finalizer and a restore drops a status, and neither may cost a
    /// tenant its token.
    pub frozen: Vec<String>,
    pub plan: Plan,
}

pub fn plan(observed: &Observed, failures: &Failures, settings: &Settings) -> Plan {
    let mut planner = Planner {
        observed,
        settings,
        steps: Steps::new(&observed.objects, failures),
        frozen: observed.unreadable.grants.clone(),
        plan: Plan::default(),
    };
    let tenant = Tenant::of(observed);
    let (leaving, staying): (Vec<&Grant>, _) = observed
        .grants
        .iter()
        .map(Arc::as_ref)
        .partition(|grant| grant.metadata.deletion_timestamp.is_some());

    let mut spared = Vec::new();
    for grant in leaving {
        let home = tenant
            .filter(|tenant| tenant.holds(grant))
            .map(|_| observed.home.clone());
        let Some(step) = revocation(&grant.metadata, home) else {
            continue;
        };
        spared.push(grant.name_any());
        if let Err(Unmet::Blocked(problem)) = planner.steps.take(step) {
            planner.refuse(grant, &problem);
        }
    }

    let mut accounts = planner.admit(&staying, tenant);
    if let Some(tenant) = tenant {
        let home = planner.home(tenant, &accounts);
        for account in &mut accounts {
            account.progress = planner.account(account, &home);
        }
        planner.namespaces(tenant, &mut accounts);
    }
    spared.extend_from_slice(&planner.frozen);
    let mut steps = planner.removals(&spared, &mut accounts);
    for account in &accounts {
        planner.report(account);
    }
    steps.append(&mut planner.steps.list);
    Plan {
        steps,
        ..planner.plan
    }
}

/// The step for a Grant that is being deleted and waits for us.
pub fn revocation(grant: &ObjectMeta, home: Option<String>) -> Option<Step> {
    let mut finalizers = grant.finalizers.iter().flatten();
    let waits = finalizers.any(|name| name == finalizer::GRANT);
    (waits && grant.deletion_timestamp.is_some()).then(|| {
        let message = "its rights, account and tokens are deleted".to_owned();
        Step::on(Kind::Grant, grant, Action::Revoke { home }).announcing(
            Kind::Grant,
            grant,
            Reason::AccessEnded,
            message,
        )
    })
}

/// The Grant that an object was made for, as a label value.
fn made_for(id: &Id, object: &Object) -> Option<String> {
    let grant = match id.kind {
        Kind::ResourceQuota => id.name.strip_prefix("kbind-"),
        _ => object.label(label::GRANT),
    };
    Some(names::fit(grant?, names::MAX_LABEL))
}

impl Planner<'_> {
    /// The deletions of what nothing wants, but for what the `spared` Grants have.
    fn removals(&self, spared: &[String], accounts: &mut [Account<'_>]) -> Vec<Step> {
        let spared: Vec<_> = spared
            .iter()
            .map(|name| names::fit(name, names::MAX_LABEL))
            .collect();
        // No namespace is ever deleted here, and tokens go with their account or their grace period.
        let mut removals = self.steps.unwanted(|id, object| {
            !matches!(id.kind, Kind::Namespace | Kind::Secret)
                && object.label(label::IDENTITY) == Some(&self.observed.hash)
                && made_for(id, object).is_none_or(|grant| !spared.contains(&grant))
        });
        let grant_of = |step: &Step| made_for(&step.id, self.steps.live(&step.id)?);
        let location = |step: &Step| (step.id.namespace.clone(), grant_of(step));
        // Rights end before the limits on them do.
        let bindings = removals
            .iter()
            .filter(|step| step.id.kind == Kind::RoleBinding);
        let open: BTreeSet<_> = bindings.map(location).collect();
        removals.retain(|step| {
            step.id.kind != Kind::ResourceQuota
                || grant_of(step).is_none()
                || !open.contains(&location(step))
        });
        for account in accounts {
            let own = removals
                .iter()
                .filter(|step| grant_of(step) == Some(account.label()));
            // A claim that is given back does not take Ready back, unless the rights will not go.
            let unmet = own
                .map(|step| self.steps.awaiting(step))
                .filter(|unmet| *unmet != Unmet::UnderWay || !account.grant.is_ready());
            let removed = all(unmet.map(Err));
            account.progress = all([account.progress.clone(), removed]);
        }
        removals
    }

    /// Wants an object of this tenant.
    pub fn want(&mut self, manifest: Manifest) -> Progress {
        self.steps
            .want(&manifest.label(label::IDENTITY, &self.observed.hash))
    }

    /// Wants a binding, but makes a new one only once `prerequisite` is in force.
    pub fn want_after(&mut self, prerequisite: &Progress, binding: Manifest) -> Progress {
        if self.steps.live(&binding.id).is_none() {
            prerequisite.clone()?;
        }
        all([prerequisite.clone(), self.want(binding)])
    }
}

/// Whether a claim or a Lease that `connection` wrote concerns `grant`, one of `all` the Grants of
/// the tenant `hash`. A bundle's Connection is named after its Grant; one that someone named
/// otherwise could be using any of them.
pub fn concerns_grant(connection: Option<&str>, grant: &str, all: &[String], hash: &str) -> bool {
    connection.is_none_or(|name| {
        name == grant || !(all.iter().any(|other| other == name) || name.ends_with(hash))
    })
}
