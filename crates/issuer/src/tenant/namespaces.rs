//! From claims to tenant namespaces: which Grant gets a seat where, what fences it, and each
//! claim's answer.

use std::collections::{BTreeMap, BTreeSet};

use kbind_api::conditions::{READY, Reason, Setter};
use kbind_api::iam::NamespaceClaim;
use kbind_api::names::{self, annotation, label};
use kube::ResourceExt;

use super::account::Account;
use super::endpoints::Source;
use super::home::{self, Tenant};
use super::plan::{Planner, concerns_grant};
use crate::object::{Id, Kind, Manifest, Object};
use crate::rights::{self, ISSUER_IN_TENANT};
use crate::step::{Problem, Progress, Step, Unmet, all};

/// A tenant namespace that exists or is to be made.
struct TenantNamespace<'a> {
    consumer_id: &'a str,
    consumer_namespace: &'a str,
    live: Option<&'a Object>,
    /// The accounts that may use it, by position.
    assigned: BTreeSet<usize>,
    /// Whether it is claimed for a Grant that is held.
    awaited: bool,
}

/// How far one account's seat in a room is.
struct Access {
    whole: Progress,
    /// Its quota and its binding, apart from what the room's accounts share.
    own: Progress,
}

impl<'a> TenantNamespace<'a> {
    fn existing(namespace: &'a Object) -> Option<Self> {
        Some(Self {
            consumer_id: namespace.annotation(annotation::CONSUMER)?,
            consumer_namespace: namespace.annotation(annotation::SOURCE_NAMESPACE)?,
            live: Some(namespace),
            awaited: false,
            assigned: BTreeSet::new(),
        })
    }
}

type Namespaces<'a> = BTreeMap<String, TenantNamespace<'a>>;

impl<'a> Planner<'a> {
    pub fn namespaces(&mut self, tenant: Tenant<'_>, accounts: &mut [Account<'_>]) {
        let observed = self.observed;
        let mut namespaces: Namespaces<'a> = observed
            .namespaces()
            .filter(|namespace| Tenant::on(namespace) == Some(tenant))
            .filter_map(|namespace| {
                Some((
                    namespace.name().to_owned(),
                    TenantNamespace::existing(namespace)?,
                ))
            })
            .collect();
        let mut grants: Vec<_> = observed
            .grants
            .iter()
            .map(|grant| grant.name_any())
            .collect();
        grants.extend_from_slice(&observed.unreadable.grants);
        // A claim that cannot be read may stand for any seat that is taken.
        for (name, entry) in namespaces.iter_mut().filter(|_| observed.unreadable.claims) {
            let keeps =
                |at: &usize| accounts[*at].may_claim() && self.is_bound(&accounts[*at].name, name);
            entry.assigned.extend((0..accounts.len()).filter(keeps));
        }
        let mut used = BTreeMap::new();
        let claims = observed
            .claims
            .iter()
            .filter(|claim| claim.metadata.deletion_timestamp.is_none());
        let answers: Vec<_> = claims
            .map(|claim| {
                (
                    claim,
                    self.assign_namespace(claim, accounts, &grants, &mut namespaces, &mut used),
                )
            })
            .collect();

        let mut outcomes = BTreeMap::new();
        let reports_at = self.steps.list.len();
        for (name, entry) in &namespaces {
            outcomes.insert(name, self.provision(tenant, name, entry, accounts));
        }
        for (name, accesses) in &outcomes {
            for (at, access) in accesses {
                let account = &mut accounts[*at];
                // New terms hold everywhere before Ready says so. A later claim does not take Ready back.
                let progress = match (&access.own, &access.whole) {
                    (Err(Unmet::Blocked(_)), _) if self.is_bound(&account.name, name) => {
                        access.own.clone()
                    }
                    (_, Err(Unmet::UnderWay)) if !account.grant.is_ready() => Err(Unmet::UnderWay),
                    _ => continue,
                };
                account.progress = all([account.progress.clone(), progress]);
            }
        }
        let reports = answers.into_iter().filter_map(|(claim, answer)| {
            let answer = answer.and_then(|(name, assigned)| {
                all(assigned.iter().map(|at| outcomes[&name][at].whole.clone())).map(|()| name)
            });
            report(claim, answer, observed.now)
        });
        // Ahead of the work on further namespaces, so that early claims are answered early.
        self.steps.list.splice(reports_at..reports_at, reports);
    }

    /// Seats the claim's Grants in its namespace, and names that namespace and those Grants.
    fn assign_namespace(
        &mut self,
        claim: &'a NamespaceClaim,
        accounts: &[Account<'_>],
        grants: &[String],
        namespaces: &mut Namespaces<'a>,
        used: &mut BTreeMap<usize, BTreeSet<String>>,
    ) -> Result<(String, BTreeSet<usize>), Unmet> {
        let (consumer_id, consumer_namespace) = (
            claim.spec.consumer_id.as_str(),
            claim.spec.namespace.as_str(),
        );
        let name = names::tenant_namespace(&self.observed.hash, consumer_id, consumer_namespace);
        let connection = claim
            .annotations()
            .get(annotation::CONNECTION)
            .map(String::as_str);
        let candidates: Vec<_> = accounts
            .iter()
            .enumerate()
            .filter(|(_, account)| account.may_claim())
            .filter(|(_, account)| {
                concerns_grant(connection, &account.name, grants, &self.observed.hash)
            })
            .collect();
        let mut frozen = self.frozen.iter();
        if frozen.any(|grant| concerns_grant(connection, grant, grants, &self.observed.hash)) {
            if let Some(entry) = namespaces.get_mut(&name) {
                entry.awaited = true;
            }
            if candidates.is_empty() {
                return Err(Unmet::UnderWay);
            }
        }
        if candidates.is_empty() {
            let message =
                "no approved Grant with Tenant isolation stands behind this claim; bind again";
            return Err(Problem::new(Reason::NoGrant, message).into());
        }
        let cap = usize::from(self.settings.policy.max_namespaces_per_tenant);
        match namespaces.get(&name) {
            Some(entry)
                if (entry.consumer_id, entry.consumer_namespace)
                    == (consumer_id, consumer_namespace) => {}
            None if self
                .steps
                .live(&Id::new(Kind::Namespace, "", &name))
                .is_none() =>
            {
                if namespaces.len() >= cap {
                    let message = format!(
                        "this tenant has reached the provider's limit of {cap} namespaces, retained ones included; \
                         ask the provider to delete unused ones or to raise --max-namespaces-per-tenant"
                    );
                    return Err(Problem::new(Reason::LimitReached, message).into());
                }
            }
            _ => return Err(home::taken(&name).into()),
        }

        let mut assigned = BTreeSet::new();
        let mut refusal = String::new();
        for (at, account) in candidates {
            let limit = account
                .grant
                .spec
                .limits
                .and_then(|limits| limits.namespaces);
            // Lowering a limit turns nobody out.
            if let Some(limit) = limit.filter(|_| !self.is_bound(&account.name, &name)) {
                let used = used
                    .entry(at)
                    .or_insert_with(|| self.in_use(account, namespaces));
                let certain = namespaces
                    .get(&name)
                    .is_some_and(|entry| entry.assigned.contains(&at))
                    || self.has_data(account, &name);
                if !certain && used.iter().filter(|other| **other != name).count() >= limit as usize
                {
                    let export = &account.grant.spec.export_name;
                    refusal = format!(
                        "the Export {export} limits each tenant to {limit} namespace(s), and that many are in use; \
                         stop using it in one of them, or ask the provider for a higher limits.namespaces"
                    );
                    continue;
                }
                used.insert(name.clone());
            }
            assigned.insert(at);
        }
        if assigned.is_empty() {
            return Err(Problem::new(Reason::LimitReached, refusal).into());
        }
        let new = TenantNamespace {
            consumer_id,
            consumer_namespace,
            live: None,
            awaited: false,
            assigned: BTreeSet::new(),
        };
        namespaces
            .entry(name.clone())
            .or_insert(new)
            .assigned
            .extend(&assigned);
        Ok((name, assigned))
    }

    fn is_bound(&self, grant: &str, namespace: &str) -> bool {
        self.steps
            .live(&Id::new(
                Kind::RoleBinding,
                namespace,
                &rights::tenant_role(grant),
            ))
            .is_some()
    }

    fn has_data(&self, account: &Account<'_>, namespace: &str) -> bool {
        let holds = |api: &String| {
            self.observed
                .holds_objects
                .get(&(namespace.to_owned(), api.clone()))
                == Some(&true)
        };
        account.rights.apis.iter().any(holds)
    }

    /// The namespaces that count against an account's limit. Objects left behind count too, or a
    /// tenant could pass any limit by dropping its claims.
    fn in_use(&mut self, account: &Account<'_>, namespaces: &Namespaces<'_>) -> BTreeSet<String> {
        let mut used = BTreeSet::new();
        for (name, entry) in namespaces {
            let mut counts = self.is_bound(&account.name, name);
            if let Some(live) = entry.live.filter(|_| !counts) {
                for api in live
                    .granted_apis()
                    .filter(|api| account.rights.apis.iter().any(|ours| ours == api))
                {
                    let question = (name.clone(), api.to_owned());
                    counts |= self.observed.holds_objects.get(&question) != Some(&false);
                    self.plan.questions.insert(question);
                }
            }
            used.extend(counts.then(|| name.clone()));
        }
        used
    }

    fn namespace_manifest(
        &self,
        tenant: Tenant<'_>,
        name: &str,
        entry: &TenantNamespace<'_>,
        accounts: &[Account<'_>],
    ) -> Manifest {
        let granted = entry
            .assigned
            .iter()
            .flat_map(|at| &accounts[*at].rights.apis);
        let apis: BTreeSet<_> = granted
            .map(String::as_str)
            .chain(entry.live.into_iter().flat_map(Object::granted_apis))
            .collect();
        let is_frozen = entry.awaited || self.frozen.iter().any(|grant| self.is_bound(grant, name));
        let in_use = !entry.assigned.is_empty() || (is_frozen && self.was_in_use(name));
        let mut namespace = self
            .namespace(tenant, name, in_use)
            .label("pod-security.kubernetes.io/enforce", "baseline")
            .label(label::CONSUMER_NAMESPACE, entry.consumer_namespace)
            .annotate(annotation::CONSUMER, entry.consumer_id)
            .annotate(annotation::SOURCE_NAMESPACE, entry.consumer_namespace)
            .annotate(annotation::GRANTED_APIS, &Vec::from_iter(apis).join(","));
        let template = &self.settings.template;
        namespace.labels.extend(template.labels.clone());
        namespace.annotations.extend(template.annotations.clone());
        for (section, record, added) in [
            ("labels", annotation::TEMPLATE_LABELS, &template.labels),
            (
                "annotations",
                annotation::TEMPLATE_ANNOTATIONS,
                &template.annotations,
            ),
        ] {
            let earlier = entry.live.and_then(|live| live.annotation(record));
            namespace = namespace
                .without(section, earlier.unwrap_or_default().split_terminator(','))
                .without("annotations", [record]);
            if !added.is_empty() {
                let keys: Vec<_> = added.keys().map(String::as_str).collect();
                namespace = namespace.annotate(record, &keys.join(","));
            }
        }
        namespace
    }

    /// Wants the namespace, then its fences, then its accounts' rights.
    fn provision(
        &mut self,
        tenant: Tenant<'_>,
        name: &str,
        entry: &TenantNamespace<'_>,
        accounts: &[Account<'_>],
    ) -> BTreeMap<usize, Access> {
        let settings = self.settings;
        let marked =
            match self.want_namespace(self.namespace_manifest(tenant, name, entry, accounts)) {
                Ok(marked) => marked,
                Err(unmet) => {
                    let access = || Access {
                        whole: Err(unmet.clone()),
                        own: Ok(()),
                    };
                    return entry.assigned.iter().map(|at| (*at, access())).collect();
                }
            };

        let own = (
            settings.namespace.as_str(),
            settings.policy.service_account.as_str(),
        );
        let readable = self.want(rights::binding(
            name,
            Kind::ClusterRole,
            ISSUER_IN_TENANT,
            own,
        ));
        let additions = all(settings.template.objects(name).map(|addition| {
            let id = addition.id.clone();
            self.want(addition)?;
            let uncounted = |quota: &Object| {
                let quota = quota.body();
                quota["status"]["hard"].is_null() && !quota["spec"]["hard"].is_null()
            };
            if id.kind == Kind::ResourceQuota && self.steps.live(&id).is_some_and(uncounted) {
                return Err(Problem::new(
                    Reason::Pending,
                    format!("waiting for kube-controller-manager to count {id}"),
                )
                .into());
            }
            Ok(())
        }));
        let shared = all([marked, readable.clone(), additions]);
        let accesses =
            entry.assigned.iter().map(|&at| {
                let account = &accounts[at];
                let quota = self.object_quota(name, account, &readable);
                let role = rights::tenant_role(&account.name);
                let binding = rights::binding(
                    name,
                    Kind::ClusterRole,
                    &role,
                    (&self.observed.home, &account.name),
                );
                // A claim that says Ready while the role is missing would send the tenant into a 403.
                let has_role = self
                    .steps
                    .live(&Id::new(Kind::ClusterRole, "", &role))
                    .map(drop)
                    .ok_or(Unmet::UnderWay);
                let whole = self.want_after(
                    &all([shared.clone(), quota, has_role]),
                    account.mark(binding),
                );
                if readable.is_ok() {
                    for source in
                        account.grant.spec.endpoints.iter().filter_map(|endpoint| {
                            Source::new(endpoint, account, &self.observed.apis)
                        })
                    {
                        self.plan
                            .endpoints
                            .entry(name.to_owned())
                            .or_default()
                            .push(source);
                    }
                }
                let own = if shared.is_ok() {
                    whole.clone()
                } else {
                    Ok(())
                };
                (at, Access { whole, own })
            });
        accesses.collect()
    }

    fn object_quota(
        &mut self,
        namespace: &str,
        account: &Account<'_>,
        readable: &Progress,
    ) -> Progress {
        let limit = account
            .grant
            .spec
            .limits
            .and_then(|limits| limits.objects_per_namespace);
        let Some(limit) = limit.filter(|_| !account.rights.apis.is_empty()) else {
            return Ok(());
        };
        // `kbind-home` is never in the same namespace.
        let name = names::fit(&format!("kbind-{}", account.name), names::MAX_NAME);
        self.steps
            .keep(Id::new(Kind::ResourceQuota, namespace, &name));
        readable.clone()?;
        let counts: Vec<_> = account
            .rights
            .apis
            .iter()
            .map(|api| (api.as_str(), limit as usize))
            .collect();
        self.quota(namespace, &name, &counts)
    }
}

fn report(
    claim: &NamespaceClaim,
    answer: Result<String, Unmet>,
    now: jiff::Timestamp,
) -> Option<Step> {
    let mut status = claim.status.clone().unwrap_or_default();
    status.observed_generation = claim.metadata.generation;
    let mut conditions = Setter::new(&mut status.conditions, claim.metadata.generation, now);
    match answer {
        Err(Unmet::UnderWay) => return None,
        Err(Unmet::Blocked(problem)) => {
            conditions.set(READY, false, problem.reason, &problem.message);
        }
        Ok(namespace) => {
            conditions.set(
                READY,
                true,
                Reason::AsExpected,
                "the namespace, its limits and the rights in it are in force",
            );
            status.namespace = Some(namespace);
        }
    }
    Step::status(
        Kind::NamespaceClaim,
        &claim.metadata,
        claim.status.as_ref(),
        &status,
    )
}
