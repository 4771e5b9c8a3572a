//! Whose a hash is, and that tenant's home namespace.

use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::{annotation, label};
use serde_json::{Value, json};

use super::account::Account;
use super::plan::{Observed, Planner};
use crate::object::{Id, Kind, Manifest, Object, fields};
use crate::rights::{self, GATEWAY, ISSUER_AT_HOME};
use crate::step::{Action, Problem, Progress, Step, Unmet, all};

pub const LEASES: &str = "leases.coordination.k8s.io";
pub const CLAIMS: &str = "namespaceclaims.iam.kbind.io";
const MAX_LEASES: usize = 1000;

/// A whole tenant. Its hash has 40 bits and anyone may choose a consumer ID, so a hash can be made
/// to collide: only this decides whose a namespace is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant<'a> {
    pub subject: &'a str,
    pub consumer_id: Option<&'a str>,
}

impl<'a> Tenant<'a> {
    pub fn of_grant(grant: &'a Grant) -> Self {
        Self {
            subject: &grant.spec.identity.subject,
            consumer_id: grant.spec.consumer_id.as_deref(),
        }
    }

    /// The tenant that the issuer created `namespace` for.
    pub fn on(namespace: &'a Object) -> Option<Self> {
        let subject = namespace.annotation(annotation::SUBJECT)?;
        Some(Self {
            subject,
            consumer_id: namespace.annotation(annotation::TENANT_CONSUMER),
        })
    }

    /// The one tenant that may use the observed hash, if any may.
    pub(super) fn of(observed: &'a Observed) -> Option<Self> {
        let approved = || {
            observed
                .grants
                .iter()
                .filter(|grant| grant.spec.is_approved())
        };
        let Some(home) = observed
            .namespaces()
            .find(|namespace| namespace.name() == observed.home)
        else {
            return observed
                .namespaces()
                .find_map(Self::on)
                .or_else(|| Some(Self::of_grant(approved().next()?)));
        };
        // Go kbind marks a home namespace by labels alone. It is the tenant's that has a token
        // there, or else a bare subject's: Go kbind knows no consumer IDs.
        let labelled = home.label(label::IDENTITY) == Some(&observed.hash)
            && home.label(label::MANAGED) == Some("true");
        Self::on(home).or_else(|| {
            let resident = observed.grants.iter().find(|grant| {
                grant
                    .status
                    .as_ref()
                    .is_some_and(|status| status.token_secret.is_some())
            });
            let heir =
                resident.or_else(|| approved().find(|grant| grant.spec.consumer_id.is_none()));
            heir.filter(|_| labelled).map(|grant| Self::of_grant(grant))
        })
    }

    pub fn holds(self, grant: &Grant) -> bool {
        grant.belongs_to(self.subject, self.consumer_id)
    }
}

impl Planner<'_> {
    /// A namespace with the marks that say whose it is, and whether anything uses it.
    pub fn namespace(&self, tenant: Tenant<'_>, name: &str, in_use: bool) -> Manifest {
        let mut namespace = Manifest::new(Id::new(Kind::Namespace, "", name), json!({}))
            .label(label::MANAGED, "true")
            .annotate(kbind_api::secretgen::EXCLUDED_FROM_WILDCARD, "")
            .annotate(annotation::SUBJECT, tenant.subject);
        if let Some(consumer_id) = tenant.consumer_id {
            namespace = namespace.annotate(annotation::TENANT_CONSUMER, consumer_id);
        }
        if in_use {
            return namespace
                .without("labels", [label::RETAINED])
                .without("annotations", [annotation::RETAINED_SINCE]);
        }
        let since = self
            .steps
            .live(&namespace.id)
            .and_then(|live| live.annotation(annotation::RETAINED_SINCE));
        let since = since.map_or_else(|| format!("{:.0}", self.observed.now), str::to_owned);
        namespace
            .label(label::RETAINED, "true")
            .annotate(annotation::RETAINED_SINCE, &since)
    }

    pub fn was_in_use(&self, namespace: &str) -> bool {
        let live = self.steps.live(&Id::new(Kind::Namespace, "", namespace));
        live.is_some_and(|live| live.label(label::RETAINED).is_none())
    }

    /// Wants a namespace. The outer error says that nothing can be put into it yet.
    pub fn want_namespace(&mut self, manifest: Manifest) -> Result<Progress, Unmet> {
        let usable = self
            .steps
            .live(&manifest.id)
            .is_some_and(|live| !live.is_deleting());
        let name = manifest.id.name.clone();
        let progress = self.want(manifest);
        if !usable {
            for id in self
                .observed
                .objects
                .keys()
                .filter(|id| id.namespace == name)
            {
                self.steps.keep(id.clone());
            }
            progress.clone()?;
        }
        Ok(progress)
    }

    pub fn home(&mut self, tenant: Tenant<'_>, accounts: &[Account<'_>]) -> Home {
        let (home, settings) = (self.observed.home.as_str(), self.settings);
        let in_use = !accounts.is_empty() || (!self.frozen.is_empty() && self.was_in_use(home));
        let namespace = self.namespace(tenant, home, in_use);
        if accounts.is_empty() && self.steps.live(&namespace.id).is_none() {
            return Err(Unmet::UnderWay);
        }
        let marked = self.want_namespace(namespace)?;
        let own = rights::binding(
            home,
            Kind::ClusterRole,
            ISSUER_AT_HOME,
            (&settings.namespace, &settings.policy.service_account),
        );
        let bound = self.want(own);
        self.plan.watches_tokens = bound.is_ok() && !accounts.is_empty();

        // Room for claims that are refused, so that the tenant gets to read why.
        let claims =
            (usize::from(settings.policy.max_namespaces_per_tenant) + 100) * accounts.len().max(1);
        let quota = self.quota(
            home,
            "kbind-home",
            &[(CLAIMS, claims), (LEASES, MAX_LEASES)],
        );

        let tokens: Vec<_> = accounts
            .iter()
            .filter(|account| account.is_active())
            .flat_map(Account::token_names)
            .collect();
        if !self.frozen.is_empty() {
            for kind in [Kind::Role, Kind::RoleBinding] {
                self.steps.keep(Id::new(kind, home, GATEWAY));
            }
        }
        // A rule with no names would open every Secret.
        let gateway = settings.gateway().filter(|_| !tokens.is_empty()).map_or(Ok(()), |gateway| {
            let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": tokens, "verbs": ["get"]});
            all([
                self.want(rights::role(home, GATEWAY, &[rule])),
                self.want(rights::binding(home, Kind::Role, GATEWAY, (&settings.namespace, gateway))),
            ])
        });
        Ok(all([marked, bound, quota, gateway]))
    }

    /// Wants a quota on the number of objects of each API, and wants it in force.
    pub fn quota(&mut self, namespace: &str, name: &str, counts: &[(&str, usize)]) -> Progress {
        let hard: Value = counts
            .iter()
            .map(|(api, count)| (format!("count/{api}"), quantity(*count)))
            .collect();
        let id = Id::new(Kind::ResourceQuota, namespace, name);
        self.want(Manifest::new(id.clone(), json!({"spec": {"hard": hard}})))?;
        let Some(live) = self.steps.live(&id) else {
            return Ok(());
        };
        let status = &live.body()["status"];
        if fields(&hard)
            .all(|(key, limit)| status["hard"][key] == *limit && !status["used"][key].is_null())
        {
            return Ok(());
        }
        self.steps.take(Step::on(
            Kind::ResourceQuota,
            &live.metadata,
            Action::FillQuota,
        ))
    }
}

/// `Err` while the home namespace is not there; else how far its content is.
pub type Home = Result<Progress, Unmet>;

pub fn taken(namespace: &str) -> Problem {
    let message = format!(
        "the namespace {namespace} or its name is someone else's: the issuer did not create it for this tenant. \
         Choose another consumer ID, or have an admin look into it"
    );
    Problem::new(Reason::NamespaceTaken, message)
}

/// A count as the API server spells it.
fn quantity(count: usize) -> String {
    let units = [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k")];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| count > 0 && count.is_multiple_of(*size))
        .unwrap_or((1, ""));
    format!("{}{unit}", count / size)
}
