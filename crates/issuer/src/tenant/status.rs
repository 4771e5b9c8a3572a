//! From how far a Grant's account is, and from its Export, to the Grant's status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kbind_api::catalog::Isolation;
use kbind_api::conditions::{
    self, ACCESS_WITHDRAWN, KONNECTOR_OUTDATED, OUT_OF_DATE, READY, Reason, STALE, Setter,
};
use kbind_api::iam::{Grant, GrantStatus};
use kbind_controller::Problem;
use kube::ResourceExt;

use super::account::{Account, unapproved};
use super::planner::Planner;
use crate::identity::concerns_grant;
use crate::kind::Kind;
use crate::step::{Step, Unmet};

impl Planner<'_> {
    pub fn report(&mut self, account: &Account<'_>) {
        let grant = account.grant;
        let mut status = grant.status.clone().unwrap_or_default();
        // Whatever else is held up, the status never names a token that has been retired.
        if account.has_token && account.is_active() {
            let name = Some(account.token_name()).filter(|_| !grant.uses_keys());
            if account.serial.replacement > 0 && name.is_some() && status.token_secret != name {
                status.token_replaced_at = Some(Time(self.observed.now));
            }
            status.service_account = Some(account.name.clone());
            status.token_secret = name;
            let count = if grant.uses_keys() {
                grant.rotation_count()
            } else {
                account.serial.rotation
            };
            status.rotation_count = Some(count).filter(|count| *count > 0);
            status.previous_token_expiry = self.previous_expiry(account).map(Time);
        }
        let problem = match &account.progress {
            Err(Unmet::UnderWay) => return,
            Err(Unmet::Blocked(problem)) => Some(problem.clone()),
            Ok(()) if !account.is_active() => Some(unapproved(grant)),
            Ok(()) => {
                status.inherited_terms.take_if(|_| !account.inherited);
                account.rights.problem().filter(|_| !account.inherited)
            }
        };
        self.publish(grant, status, problem.as_ref());
    }

    /// Says why nothing is done for a Grant.
    pub fn refuse(&mut self, grant: &Grant, problem: &Problem) {
        self.publish(
            grant,
            grant.status.clone().unwrap_or_default(),
            Some(problem),
        );
    }

    /// What to say if a konnector of this Grant would need to watch its Secrets or ConfigMaps.
    fn outdated_konnector(&self, grant: &Grant) -> Option<String> {
        let (observed, name) = (self.observed, grant.name_any());
        let names: Vec<_> = observed.grants.iter().map(|it| it.name_any()).collect();
        let mut old = observed.old_konnectors.iter();
        let old =
            old.find(|it| concerns_grant(it.connection.as_deref(), &name, &names, &observed.hash))?;
        let has_rules = !grant.spec.terms().binding_rules().is_empty();
        (has_rules && grant.isolation() == Some(Isolation::Tenant)).then(|| {
            format!(
                "the konnector behind the Lease {}/{} cannot read Secrets and ConfigMaps by name, so its copies of them stay as they are; upgrade it, or delete that Lease if its cluster is gone",
                observed.home, old.lease
            )
        })
    }

    fn publish(&mut self, grant: &Grant, mut status: GrantStatus, problem: Option<&Problem>) {
        status.observed_generation = grant.metadata.generation;
        let export_name = &grant.spec.export_name;
        if !self.settings.reaper.enabled {
            status
                .conditions
                .retain(|condition| condition.type_ != STALE);
        }
        let outdated = self.outdated_konnector(grant);
        if outdated.is_none() {
            status
                .conditions
                .retain(|it| it.type_ != KONNECTOR_OUTDATED);
        }
        let was_ready = conditions::is_true(&status.conditions, READY);
        let mut conditions = Setter::new(
            &mut status.conditions,
            grant.metadata.generation,
            self.observed.now,
        );
        let in_place = "the account, its rights and its token are in place";
        Problem::report(problem, &mut conditions, READY, in_place);
        if let Some(message) = &outdated {
            conditions.set(KONNECTOR_OUTDATED, true, Reason::KonnectorTooOld, message);
        }
        let export = self.observed.exports.get(export_name);
        let out_of_date = match export {
            None => Some((
                Reason::ExportNotFound,
                format!("there is no Export {export_name}"),
            )),
            Some((offered, _)) if grant.isolation().is_some_and(|pinned| pinned != *offered) => {
                Some((
                    Reason::ExportChanged,
                    format!(
                        "the Export {export_name} now has {offered} isolation; only a new Grant can follow that"
                    ),
                ))
            }
            Some((_, export)) => {
                let next = if grant.spec.requested.is_some() {
                    "wider terms wait for approval"
                } else if grant.spec.follow {
                    "the Grant follows once the Export is Ready, and to wider terms only if that admits its owner"
                } else {
                    "bind again to follow, or have an admin run kbind admin reissue"
                };
                let fields = kbind_api::iam::Terms::in_words(
                    &export.terms().differences(&grant.spec.terms()),
                );
                (!fields.is_empty()).then(|| {
                    (
                        Reason::ExportChanged,
                        format!("the Export {export_name} has other {fields}; {next}"),
                    )
                })
            }
        };
        let withdrawn = export.filter(|(_, export)| !export.admits(grant.spec.holder())).map(|_| {
            (Reason::NotAdmitted, format!("the Export {export_name} no longer admits this subject; delete the Grant to end its rights"))
        });
        let warnings = [(OUT_OF_DATE, out_of_date), (ACCESS_WITHDRAWN, withdrawn)];
        let is_known = !self.observed.unreadable.exports.contains(export_name);
        for (type_, warning) in warnings.into_iter().filter(|_| is_known) {
            let raised = warning.is_some();
            let (reason, message) = warning.unwrap_or((Reason::AsExpected, String::new()));
            conditions.set(type_, raised, reason, &message);
        }
        let Some(mut step) = Step::status(Kind::Grant, grant, grant.status.as_ref(), &status)
        else {
            return;
        };
        // A quick rotation never leaves Ready, so a new token counts as an issue too.
        let token_before = grant.status.as_ref().map(|status| &status.token_secret);
        if problem.is_none() && (!was_ready || token_before != Some(&status.token_secret)) {
            let message = match status.token_secret {
                Some(secret) => format!(
                    "credentials for {export_name} are in {}/{secret}",
                    self.observed.home
                ),
                None => format!("its clusters can get tokens for {export_name}"),
            };
            step = step.with_event(Kind::Grant, grant, Reason::Issued, message);
        }
        self.steps.list.push(step);
    }
}
