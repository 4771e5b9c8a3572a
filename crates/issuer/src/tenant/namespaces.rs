//! From the Grants that are assigned to a tenant namespace to all that is in it: first the
//! namespace, then the admin's template and the quotas, and only then the Grants' RoleBindings.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ResourceQuotaSpec, ResourceQuotaStatus};
use kbind_api::catalog::Retention;
use kbind_api::conditions::Reason;
use kbind_api::names::{self, annotation, label};
use kbind_client::Object;
use kbind_controller::Problem;

use super::account::Account;
use super::planner::Planner;
use crate::endpoints::Source;
use crate::identity::{Tenant, granted_apis};
use crate::kind::{Id, Kind};
use crate::manifest::Manifest;
use crate::related::Opening;
use crate::retention::Keeping;
use crate::rights::{self, ISSUER_IN_TENANT, TUNNEL, TUNNEL_OWNERS};
use crate::step::{Progress, Unmet, all};

/// A tenant namespace that exists or is to be made.
pub struct TenantNamespace<'a> {
    pub consumer_id: &'a str,
    pub consumer_namespace: &'a str,
    pub live: Option<&'a Object>,
    /// The accounts that may use it, by position.
    pub assigned: BTreeSet<usize>,
    /// Whether it is claimed for a Grant that is frozen.
    pub awaited: bool,
}

/// How far one account's access to a namespace is in place.
pub struct Access {
    pub whole: Progress,
    /// Its quota and its binding, apart from what the namespace's accounts share.
    pub own: Progress,
}

impl<'a> TenantNamespace<'a> {
    pub fn existing(namespace: &'a Object) -> Option<Self> {
        Some(Self {
            consumer_id: namespace.annotations.get(annotation::CONSUMER)?,
            consumer_namespace: namespace.annotations.get(annotation::SOURCE_NAMESPACE)?,
            live: Some(namespace),
            awaited: false,
            assigned: BTreeSet::new(),
        })
    }
}

/// By API, the longest retention that these accounts have for it.
pub fn retention_of(
    assigned: &BTreeSet<usize>,
    accounts: &[Account<'_>],
) -> BTreeMap<String, Retention> {
    let mut pairs = Vec::new();
    for account in assigned.iter().map(|at| &accounts[*at]) {
        let retention = &account.grant.spec.retention;
        let apis = account.rights.apis.iter();
        pairs.extend(apis.filter_map(|api| Some((api.clone(), retention.clone()?))));
    }
    pairs.sort_by_key(|(_, retention)| retention.duration());
    let mut longest = BTreeMap::new();
    longest.extend(pairs);
    longest
}

impl Planner<'_> {
    pub fn is_bound(&self, grant: &str, namespace: &str) -> bool {
        self.steps
            .live(&Id::new(
                Kind::RoleBinding,
                namespace,
                &rights::tenant_role(grant),
            ))
            .is_some()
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
            .chain(entry.live.into_iter().flat_map(granted_apis))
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
            let earlier = entry.live.and_then(|live| live.annotations.get(record));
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

    /// Wants the namespace, then its limits, then its accounts' rights.
    pub fn provision(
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
        if readable.is_ok() {
            self.keep_deleted(name, entry, accounts);
        }
        let additions = all(settings.template.objects(name).map(|addition| {
            let id = addition.id.clone();
            self.want(addition)?;
            let uncounted = |quota: &Object| {
                let spec: ResourceQuotaSpec = quota.parse_field("spec").unwrap_or_default();
                let status: ResourceQuotaStatus = quota.parse_status().unwrap_or_default();
                spec.hard.is_some() && status.hard.is_none()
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
        let carried = self.open_to_tunnel(name, entry, accounts);
        let shared = all([marked, readable.clone(), additions, carried]);
        let accesses = entry.assigned.iter().map(|&at| {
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
            let prerequisite = all([shared.clone(), quota, has_role]);
            let whole = all([
                self.want_after(&prerequisite, account.mark(binding)),
                self.related(name, account, &prerequisite, readable.is_ok()),
            ]);
            if readable.is_ok() {
                for source in account.grant.spec.endpoints.iter().filter_map(|endpoint| {
                    Source::new(endpoint, &account.rights, &self.observed.apis)
                }) {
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

    /// Lets the tunnel server read the namespace, if a Grant that is used there needs it.
    fn open_to_tunnel(
        &mut self,
        name: &str,
        entry: &TenantNamespace<'_>,
        accounts: &[Account<'_>],
    ) -> Progress {
        let settings = self.settings;
        let mut specs = entry.assigned.iter().map(|at| &accounts[*at].grant.spec);
        match &settings.policy.tunnel_service_account {
            Some(account) if specs.any(|spec| spec.terms().uses_tunnel()) => {
                let holder = (settings.namespace.as_str(), account.as_str());
                let binding = |role| rights::binding(name, Kind::ClusterRole, role, holder);
                all([TUNNEL, TUNNEL_OWNERS].map(|role| self.want(binding(role))))
            }
            _ => Ok(()),
        }
    }

    /// Has [`crate::retention`] watch the namespace while it has a retention, or a copy that waits.
    fn keep_deleted(&mut self, name: &str, entry: &TenantNamespace<'_>, accounts: &[Account<'_>]) {
        let Some(live) = entry.live else {
            return;
        };
        let retention = retention_of(&entry.assigned, accounts);
        let pruned = accounts.iter().flat_map(|account| account.grant.pruned());
        let pruned: BTreeSet<_> = pruned.map(str::to_owned).collect();
        if retention.is_empty()
            && pruned.is_empty()
            && live.annotations.get(annotation::EXPIRIES).is_none()
        {
            return;
        }
        let apis = granted_apis(live)
            .filter_map(|api| Some((api.to_owned(), self.observed.apis.get(api)?.resource()?)));
        let approved = accounts.iter().filter(|it| it.grant.spec.is_approved());
        let granted = approved.flat_map(|account| &account.grant.spec.apis);
        let keeping = Keeping {
            granted: granted.map(|api| api.name.clone()).collect(),
            apis: apis.collect(),
            retention,
            pruned,
        };
        self.plan.retention.insert(name.to_owned(), keeping);
    }

    /// Binds the Role that names an account's Secrets and ConfigMaps, which [`crate::related`] writes.
    fn related(
        &mut self,
        namespace: &str,
        account: &Account<'_>,
        prerequisite: &Progress,
        is_readable: bool,
    ) -> Progress {
        let rules = account.grant.spec.terms().binding_rules();
        if rules.is_empty() {
            return Ok(());
        }
        if is_readable {
            let granted = account.rights.apis.iter();
            let opening = Opening {
                grant: account.name.clone(),
                rules,
                apis: granted
                    .filter_map(|api| self.observed.apis.get(api).cloned())
                    .collect(),
                claims: Vec::new(),
            };
            self.plan
                .related
                .entry(namespace.to_owned())
                .or_default()
                .push(opening);
        }
        let role = rights::related_role(&account.name);
        self.steps.keep(Id::new(Kind::Role, namespace, &role));
        let holder = (self.observed.home.as_str(), account.name.as_str());
        let binding = rights::binding(namespace, Kind::Role, &role, holder);
        self.want_after(prerequisite, account.mark(binding))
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
        // The name cannot clash with `kbind-home`, which is only in home namespaces.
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
