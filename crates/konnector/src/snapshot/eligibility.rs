//! What a binding's Connection and the schemas allow for one of its APIs.

use kbind_api::conditions::Reason;
use kbind_api::core::{Binding, NamespaceMapping, PullPolicy};
use kbind_client::{Item, Object};
use kbind_controller::Problem;

use super::Snapshot;
use crate::problem::invalid_api;
use crate::provider::ConnectionState;
use crate::routing::{Eligibility, Standing};
use crate::{crd, problem};

/// What the Connection alone allows.
pub fn connection_eligibility(
    binding: &Binding,
    connection: Option<&ConnectionState>,
) -> Eligibility {
    let name = &binding.spec.connection_ref.name;
    let Some(state) = connection else {
        return Eligibility::Closed(Problem::new(
            Reason::Pending,
            format!("the Connection {name} does not exist"),
        ));
    };
    if state.unreadable && state.in_shard {
        return Eligibility::Closed(problem::unreadable(format!("the Connection {name}")));
    }
    if let Some(problem) = not_allowed(binding, state) {
        return Eligibility::Refused(problem);
    }
    if state.object.spec.suspend || !state.in_shard {
        return Eligibility::Suspended;
    }
    match state.problem.as_ref().or(state.offers.as_ref().err()) {
        Some(problem) => {
            let problem = Problem {
                message: format!("Connection {name}: {}", problem.message),
                ..problem.clone()
            };
            if problem.reason == Reason::ConsumerIDInUse {
                Eligibility::Fenced(problem)
            } else {
                Eligibility::Closed(problem)
            }
        }
        None if state.place.is_none() => Eligibility::Closed(Problem::transient(format!(
            "Connection {name} is pinning the clusters' identities"
        ))),
        None => Eligibility::Open,
    }
}

fn not_allowed(binding: &Binding, state: &ConnectionState) -> Option<Problem> {
    let namespace = binding.metadata.namespace.as_deref();
    (!state.object.spec.allows(namespace)).then(|| {
        let message = format!(
            "the Connection {} is not open to this namespace; ask the cluster's admin to add {} to its spec.allowedNamespaces",
            state.name,
            namespace.unwrap_or_default()
        );
        Problem::new(Reason::NamespaceNotAllowed, message)
    })
}

impl Snapshot {
    pub(super) fn eligibility(&self, binding: &Binding, api: &str) -> Eligibility {
        let connection = self.connection_of(binding);
        let refused = invalid_api(api).or_else(|| refusal(self, binding, connection?, api));
        if let Some(problem) = refused {
            return Eligibility::Refused(problem);
        }
        match (connection_eligibility(binding, connection), connection) {
            (Eligibility::Open, Some(state)) => {
                obstacle(self, state, api).map_or(Eligibility::Open, Eligibility::Closed)
            }
            (other, _) => other,
        }
    }

    pub(super) fn standing(&self, binding: &Binding, eligibility: Eligibility) -> Standing {
        let (caches, connection) = (&self.context.caches, self.connection_of(binding));
        let resource = &caches.binding_kind(&binding.key()).writer.api;
        Standing {
            eligibility,
            place: connection.and_then(|state| state.place.clone()),
            just_taken_over: connection.is_some_and(|state| state.just_taken_over),
            uninstalling: caches.is_uninstalling(resource),
        }
    }
}

/// Why this binding cannot cover the API, whatever the provider does.
fn refusal(
    snapshot: &Snapshot,
    binding: &Binding,
    state: &ConnectionState,
    api: &str,
) -> Option<Problem> {
    if state.unreadable {
        return None;
    }
    let (spec, installed) = (&state.object.spec, snapshot.crd(api));
    if let Some(crd) = snapshot.context.caches.crd(api)
        && !crd::is_ours(&crd)
        && spec.schema.pull_policy != PullPolicy::None
    {
        let is_secretgen = installed.is_some_and(|installed| installed.is_secretgen);
        return Some(crd_exists(&crd, is_secretgen, &state.name));
    }
    let shape = installed.and_then(|installed| installed.shape.as_ref());
    if shape.is_some_and(|shape| !shape.namespaced)
        || state
            .exported(api)
            .is_some_and(|exported| exported.scope == "Cluster")
    {
        let why = match (&binding.metadata.namespace, spec.namespace_mapping) {
            (_, NamespaceMapping::Claimed) => Some(
                "namespaceMapping: Claimed has no place for it; ask the provider for a Shared export",
            ),
            (Some(_), _) => Some("a Binding cannot cover it; use a ClusterBinding"),
            (None, _) => None,
        };
        if let Some(why) = why {
            return Some(Problem::new(
                Reason::ClusterScopedAPI,
                format!("{api} is cluster-scoped, so {why}"),
            ));
        }
    }
    installed?
        .problem
        .clone()
        .filter(|problem| problem.reason == Reason::InvalidAPI)
}

/// Says where a CRD that the konnector did not install came from, as far as it tells.
fn crd_exists(crd: &Object, is_secretgen: bool, connection: &str) -> Problem {
    let (api, release) = (
        &crd.key.name,
        crd.annotations.get("meta.helm.sh/release-name"),
    );
    let from = release.map(|name| format!(" from the Helm release {name}"));
    let from = from.unwrap_or_default();
    // Our charts put this on each CRD, whichever tool applies them.
    let from_chart = crd.annotations.get("helm.sh/resource-policy").is_some();
    let cause = match (is_secretgen, from_chart) {
        (false, _) => format!(
            "this cluster has its own CRD {api}{from}, whose objects a local operator may own; remove that CRD"
        ),
        (true, true) => format!(
            "this cluster has kbind's own secretgen CRD {api}{from}, which the chart installs under secretgen.enabled; if secretgen is not needed here, turn that off and remove the CRD"
        ),
        (true, false) => format!(
            "this cluster has kbind's own secretgen CRD {api}, which `kbind crds consumer` prints unless it is given --core; if kbind-secretgen does not run here, remove that CRD"
        ),
    };
    let message = format!(
        "{cause}, or set schema.pullPolicy: None on Connection {connection} to sync its objects"
    );
    Problem::new(Reason::CRDExists, message)
}

/// Why the API cannot be synced just now, though the Connection works.
fn obstacle(snapshot: &Snapshot, state: &ConnectionState, api: &str) -> Option<Problem> {
    let name = &*state.name;
    if snapshot.context.caches.is_crd_unreadable(api) {
        return Some(problem::unreadable(format!("the CRD {api}")));
    }
    let Some(exported) = state.exported(api) else {
        let message = format!(
            "the provider does not export {api}; `kubectl get connection {name} -o yaml` lists what it does under status.exportedAPIs"
        );
        return Some(Problem::new(Reason::APINotExported, message));
    };
    let installed = snapshot.crd(api)?;
    let Some(shape) = &installed.shape else {
        let message = match state.object.spec.schema.pull_policy {
            PullPolicy::None => format!(
                "the CRD {api} is not installed, and Connection {name} has schema.pullPolicy: None; install it"
            ),
            _ => format!("the CRD {api} is not installed"),
        };
        return Some(
            installed
                .problem
                .clone()
                .unwrap_or(Problem::new(Reason::Pending, message)),
        );
    };
    if snapshot
        .context
        .caches
        .crd(api)
        .is_none_or(|crd| crd.is_deleting())
    {
        return Some(Problem::new(
            Reason::Pending,
            format!("the CRD {api} is being deleted; the provider's copies stay"),
        ));
    }
    if shape.namespaced != (exported.scope == "Namespaced") {
        let message = format!(
            "the provider's {api} has scope {}, and the CRD here has not",
            exported.scope
        );
        return Some(Problem::new(Reason::SchemaRefused, message));
    }
    (!exported.versions.contains(&shape.version)).then(|| {
        let message = format!(
            "this cluster has {api} in version {}, but the provider serves {}; update the CRD here, or let schema.updatePolicy follow the provider",
            shape.version,
            exported.versions.join(", "),
        );
        let cause = installed.problem.clone().or_else(|| installed.held_problem(api));
        cause.unwrap_or(Problem::new(Reason::SchemaRefused, message))
    })
}
