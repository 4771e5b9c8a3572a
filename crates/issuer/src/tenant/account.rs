//! One Grant: its account and roles, and its status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kbind_api::catalog::Isolation;
use kbind_api::conditions::{self, ACCESS_WITHDRAWN, OUT_OF_DATE, READY, Reason, STALE, Setter};
use kbind_api::core::RelatedKind;
use kbind_api::iam::{Grant, GrantStatus, Scope};
use kbind_api::names::{self, annotation, finalizer, label};
use kube::ResourceExt;
use serde_json::json;

use super::home::{self, Home, Tenant};
use super::plan::Planner;
use super::token::Serial;
use crate::object::{Id, Kind, Manifest, Object};
use crate::rights::{self, Place, READ, Rights, WRITE, rule};
use crate::step::{Action, Problem, Progress, Step, Unmet, all};

const AS_TENANT: &str = "Tenant";
const AT_HOME: &str = "Shared/Namespace";
const EVERYWHERE: &str = "Shared/Cluster";

/// A Grant that has its finalizer and its pinned isolation, and so may be given things.
pub struct Account<'a> {
    pub grant: &'a Grant,
    pub name: String,
    pub place: Place,
    pub rights: Rights,
    /// Whether its roles are still those that Go kbind wrote.
    inherited: bool,
    pub serial: Serial,
    /// Whether the token of that serial is there.
    pub has_token: bool,
    pub progress: Progress,
}

impl Account<'_> {
    pub fn is_active(&self) -> bool {
        self.grant.spec.is_approved()
    }

    pub fn may_claim(&self) -> bool {
        self.is_active() && self.place == Place::TenantNamespaces
    }

    pub fn token_name(&self) -> String {
        self.serial.name(&self.name)
    }

    /// The Secret that the status names, and the one that it is about to name.
    pub fn token_names(&self) -> Vec<String> {
        let mut names = vec![self.token_name()];
        names.extend(
            self.grant
                .status
                .as_ref()
                .and_then(|status| status.token_secret.clone()),
        );
        names.dedup();
        names
    }

    pub fn label(&self) -> String {
        names::fit(&self.name, names::MAX_LABEL)
    }

    pub fn mark(&self, manifest: Manifest) -> Manifest {
        manifest.label(label::GRANT, &self.label())
    }
}

/// A hash of the terms that decide a Grant's roles.
fn terms_hash(grant: &Grant) -> String {
    let terms = grant.spec.terms();
    let mut apis = terms.apis.clone();
    apis.sort();
    let reach = [RelatedKind::Secrets, RelatedKind::ConfigMaps].map(|kind| terms.reach(kind) as u8);
    names::digest(json!([apis, reach]).to_string(), 16)
}

fn has_finalizer(grant: &Grant) -> bool {
    grant
        .finalizers()
        .iter()
        .any(|name| name == finalizer::GRANT)
}

fn noted_place(grant: &Grant) -> Option<&str> {
    Some(grant.annotations().get(annotation::ISSUED_AS)?)
}

/// How far the Shared Grant with this ClusterRole reaches.
fn scope_of(role: &Object) -> Scope {
    let body = role.body();
    let mut rules = body["rules"].as_array().into_iter().flatten();
    let writes = rules.any(|rule| {
        rule["verbs"]
            .as_array()
            .is_some_and(|verbs| verbs.contains(&json!("create")))
    });
    if writes {
        Scope::Cluster
    } else {
        Scope::Namespace
    }
}

fn unapproved(grant: &Grant) -> Problem {
    Problem::new(
        Reason::AwaitingApproval,
        format!(
            "an admin has to approve it: kbind admin approve {}",
            grant.name_any()
        ),
    )
}

impl<'a> Planner<'a> {
    /// The Grants that may be given things. The others get the step, or the status, that they need.
    pub fn admit(&mut self, grants: &[&'a Grant], tenant: Option<Tenant<'_>>) -> Vec<Account<'a>> {
        let mut accounts = Vec::new();
        for &grant in grants {
            match self.admit_one(grant, tenant) {
                Ok(account) => accounts.push(account),
                Err(Unmet::UnderWay) => {}
                Err(Unmet::Blocked(problem)) => self.refuse(grant, &problem),
            }
        }
        accounts
    }

    fn admit_one(
        &mut self,
        grant: &'a Grant,
        tenant: Option<Tenant<'_>>,
    ) -> Result<Account<'a>, Unmet> {
        let name = grant.name_any();
        let status = grant.status.clone().unwrap_or_default();
        if !grant.spec.is_approved() && status.namespace.is_none() {
            return Err(unapproved(grant).into());
        }
        if name == "default" {
            return Err(Problem::new(
                Reason::InvalidSpec,
                "a Grant cannot be named default, like the account that every pod gets",
            )
            .into());
        }
        if !tenant.is_some_and(|tenant| tenant.holds(grant)) {
            return Err(home::taken(&self.observed.home).into());
        }
        let isolation = match self.prepare(grant, &status) {
            Ok(isolation) => isolation,
            Err(unmet) => {
                self.frozen.push(name);
                return Err(unmet);
            }
        };
        let policy = &self.settings.policy;
        let place = Place::of(isolation, status.scope.unwrap_or(policy.issuer_scope));
        Ok(Account {
            grant,
            name,
            place,
            rights: Rights::assess(&grant.spec.terms(), place, &self.observed.apis, policy),
            inherited: status.inherited_terms == Some(terms_hash(grant)),
            serial: Serial::due(grant, self.observed),
            has_token: false,
            progress: Ok(()),
        })
    }

    /// Gives a Grant what it needs before it may be given anything: its isolation, then its marks.
    fn prepare(&mut self, grant: &Grant, status: &GrantStatus) -> Result<Isolation, Unmet> {
        let Some(isolation) = status.isolation else {
            let pinned = Action::Status(json!(self.pin(grant, status.clone())?));
            self.steps
                .take(Step::on(Kind::Grant, &grant.metadata, pinned))?;
            return Err(Unmet::UnderWay);
        };
        let issued_as = match (isolation, status.scope) {
            (Isolation::Tenant, _) => AS_TENANT,
            (Isolation::Shared, Some(Scope::Namespace)) => AT_HOME,
            (Isolation::Shared, _) => EVERYWHERE,
        };
        if !has_finalizer(grant) || noted_place(grant) != Some(issued_as) {
            let mut finalizers = grant.finalizers().to_vec();
            finalizers.extend((!has_finalizer(grant)).then(|| finalizer::GRANT.to_owned()));
            let marks = json!({"finalizers": finalizers, "annotations": {annotation::ISSUED_AS: issued_as}});
            self.steps.take(Step::on(
                Kind::Grant,
                &grant.metadata,
                Action::Metadata(marks),
            ))?;
        }
        Ok(isolation)
    }

    /// The status with what is decided once, before anything is issued. A restore drops it, and the
    /// Grant must not come back wider than it was.
    fn pin(&self, grant: &Grant, mut status: GrantStatus) -> Result<GrantStatus, Problem> {
        let (policy, export) = (&self.settings.policy, &grant.spec.export_name);
        let noted = noted_place(grant);
        let offered = self
            .observed
            .exports
            .get(export)
            .map(|(isolation, _)| *isolation);
        let isolation = match (noted, grant.isolation()) {
            (Some(AS_TENANT), _) => Isolation::Tenant,
            (_, Some(isolation)) => isolation,
            (Some(AT_HOME | EVERYWHERE), None) => Isolation::Shared,
            _ if self.observed.unreadable.exports.contains(export) => {
                let message =
                    format!("the Export {export}, which gives the isolation, cannot be read");
                return Err(Problem::new(Reason::Pending, message));
            }
            _ => offered.unwrap_or(policy.default_isolation),
        };
        let role = self.steps.live(&Id::new(
            Kind::ClusterRole,
            "",
            &rights::cluster_role(&grant.name_any()),
        ));
        let is_from_go = status.namespace.is_some();
        // The mark alone never widens: the gateway can write it.
        let scope = match role {
            _ if noted == Some(AT_HOME) => Scope::Namespace,
            Some(role) if is_from_go || noted == Some(EVERYWHERE) => scope_of(role),
            _ => policy.issuer_scope,
        };
        status.isolation = Some(isolation);
        status.scope = (isolation == Isolation::Shared).then_some(scope);
        let is_go_role = |role: &Object| {
            is_from_go || (noted.is_some() && role.label(label::IDENTITY).is_none())
        };
        if isolation == Isolation::Shared && role.is_some_and(is_go_role) {
            status.inherited_terms = Some(terms_hash(grant));
        }
        if !is_from_go && (noted.is_some() || has_finalizer(grant)) {
            status.token_replaced_at = Some(Time(self.observed.now));
        }
        status.namespace = Some(self.observed.home.clone());
        Ok(status)
    }

    pub fn account(&mut self, account: &mut Account<'_>, home: &Home) -> Progress {
        let (namespace, name) = (self.observed.home.as_str(), &account.name.clone());
        let prerequisite = home.clone()?;
        let body = json!({"automountServiceAccountToken": false});
        let exists = self.want(account.mark(Manifest::new(
            Id::new(Kind::ServiceAccount, namespace, name),
            body,
        )));
        // Kubernetes deletes a token Secret whose account it cannot find.
        let token = exists.and_then(|()| self.token(account));
        let roles = self.roles(account);
        if !account.is_active() {
            return roles;
        }
        let cluster_wide = rights::binding(
            "",
            Kind::ClusterRole,
            &rights::cluster_role(name),
            (namespace, name),
        );
        let at_home = rights::binding(namespace, Kind::Role, name, (namespace, name));
        // Behind the roles too: one of that name may be left from a Grant that was forced away.
        let prerequisite = all([prerequisite, roles]);
        all([
            self.want_after(&prerequisite, account.mark(cluster_wide)),
            self.want_after(&prerequisite, account.mark(at_home)),
            token,
        ])
    }

    fn roles(&mut self, account: &Account<'_>) -> Progress {
        if account.inherited {
            return Ok(());
        }
        let name = account.name.as_str();
        let mut cluster_wide = vec![
            rule("apiextensions.k8s.io", &["customresourcedefinitions"], READ),
            json!({"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]}),
        ];
        let mut at_home = vec![rule("coordination.k8s.io", &["leases"], WRITE)];
        let mut manifests = Vec::new();
        match account.place {
            Place::TenantNamespaces => {
                at_home.push(rule("iam.kbind.io", &["namespaceclaims"], WRITE));
                manifests.push(rights::role(
                    "",
                    &rights::tenant_role(name),
                    &account.rights.rules(account.place),
                ));
            }
            Place::Home => at_home.extend(account.rights.rules(account.place)),
            Place::Everywhere => {
                cluster_wide.push(rule(
                    "",
                    &["namespaces"],
                    &["get", "list", "watch", "create"],
                ));
                cluster_wide.extend(account.rights.rules(account.place));
            }
        }
        manifests.push(rights::role("", &rights::cluster_role(name), &cluster_wide));
        manifests.push(rights::role(&self.observed.home, name, &at_home));
        all(manifests
            .into_iter()
            .map(|role| self.want(account.mark(role))))
    }

    pub fn report(&mut self, account: &Account<'_>) {
        let grant = account.grant;
        let mut status = grant.status.clone().unwrap_or_default();
        // Whatever else is held up, the status never names a token that has been retired.
        if account.has_token && account.is_active() {
            let name = Some(account.token_name());
            if account.serial.replacement > 0 && status.token_secret != name {
                status.token_replaced_at = Some(Time(self.observed.now));
            }
            status.service_account = Some(account.name.clone());
            status.token_secret = name;
            status.rotation_count = Some(account.serial.rotation).filter(|count| *count > 0);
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

    fn publish(&mut self, grant: &Grant, mut status: GrantStatus, problem: Option<&Problem>) {
        status.observed_generation = grant.metadata.generation;
        let export_name = &grant.spec.export_name;
        if !self.settings.reaper.enabled {
            status
                .conditions
                .retain(|condition| condition.type_ != STALE);
        }
        let was_ready = conditions::is_true(&status.conditions, READY);
        let mut conditions = Setter::new(
            &mut status.conditions,
            grant.metadata.generation,
            self.observed.now,
        );
        match problem {
            Some(problem) => conditions.set(READY, false, problem.reason, &problem.message),
            None => conditions.set(
                READY,
                true,
                Reason::AsExpected,
                "the account, its rights and its token are in place",
            ),
        }
        let export = self.observed.exports.get(export_name);
        let out_of_date = match export {
            None => Some((
                Reason::ExportNotFound,
                format!("there is no Export {export_name}"),
            )),
            Some((offered, _)) if grant.isolation().is_some_and(|held| held != *offered) => Some((
                Reason::ExportChanged,
                format!(
                    "the Export {export_name} now has {offered} isolation; only a new Grant can follow that"
                ),
            )),
            Some((_, export)) => {
                let next = if grant.spec.requested.is_some() {
                    "wider terms wait for approval"
                } else {
                    "bind again to follow"
                };
                let fields = export.terms().differences(&grant.spec.terms()).join(", ");
                (!fields.is_empty()).then(|| {
                    (
                        Reason::ExportChanged,
                        format!("the Export {export_name} has other {fields}; {next}"),
                    )
                })
            }
        };
        let withdrawn = export.filter(|(_, export)| !export.admits(&grant.spec.identity)).map(|_| {
            (Reason::NotAdmitted, format!("the Export {export_name} no longer admits this subject; delete the Grant to end its rights"))
        });
        let warnings = [(OUT_OF_DATE, out_of_date), (ACCESS_WITHDRAWN, withdrawn)];
        let is_known = !self.observed.unreadable.exports.contains(export_name);
        for (type_, warning) in warnings.into_iter().filter(|_| is_known) {
            let raised = warning.is_some();
            let (reason, message) = warning.unwrap_or((Reason::AsExpected, String::new()));
            conditions.set(type_, raised, reason, &message);
        }
        let Some(mut step) =
            Step::status(Kind::Grant, &grant.metadata, grant.status.as_ref(), &status)
        else {
            return;
        };
        // A quick rotation goes from Ready to Ready.
        let token_before = grant.status.as_ref().map(|status| &status.token_secret);
        if problem.is_none() && (!was_ready || token_before != Some(&status.token_secret)) {
            let message = format!(
                "credentials for {export_name} are in {}/{}",
                self.observed.home,
                status.token_secret.unwrap_or_default()
            );
            step = step.announcing(Kind::Grant, &grant.metadata, Reason::Issued, message);
        }
        self.steps.list.push(step);
    }
}
