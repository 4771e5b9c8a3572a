//! From the exported and the once granted APIs to the roles through which the issuer, the
//! gateway and the tunnel server read them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kbind_api::names::label;
use kbind_client::{Key, Object};

use crate::caches::Caches;
use crate::exported::{self, ExportedApis};
use crate::identity::granted_apis;
use crate::kind::{Id, Kind};
use crate::rights::{self, GATEWAY, ISSUER_AT_HOME, ISSUER_IN_TENANT, READ, TUNNEL, WRITE, rule};
use crate::settings::Settings;
use crate::step::{Failures, Step, Steps};

pub const KINDS: [Kind; 2] = [Kind::ClusterRole, Kind::ClusterRoleBinding];
pub const NAMES: [&str; 4] = [ISSUER_AT_HOME, ISSUER_IN_TENANT, GATEWAY, TUNNEL];

pub struct Observed {
    apis: ExportedApis,
    namespaces: Vec<Arc<Object>>,
    roles: BTreeMap<Id, Arc<Object>>,
}

pub fn observe(caches: &Caches) -> Observed {
    let ids = KINDS.into_iter().flat_map(|kind| {
        NAMES.map(|name| Id {
            kind,
            key: Key::cluster(name),
        })
    });
    let roles =
        ids.filter_map(|id| Some((id.clone(), caches.objects(id.kind).last_read(&id.key)?)));
    Observed {
        apis: caches.exported(),
        namespaces: caches.tenant_namespaces(),
        roles: roles.collect(),
    }
}

pub fn plan(observed: &Observed, failures: &Failures, settings: &Settings) -> Vec<Step> {
    let mut steps = Steps::new(&observed.roles, failures);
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
        .flat_map(|namespace| granted_apis(namespace));
    let custom: BTreeSet<_> = exported()
        .chain(ever_granted.filter(|api| api.contains('.')))
        .collect();
    let mut in_tenant = vec![
        rule("", &["services", "persistentvolumeclaims", "secrets"], READ),
        rule("", &["configmaps"], WRITE),
    ];
    // It deletes a copy when its retention ends.
    let verbs = [READ, &["delete"]].concat();
    in_tenant.extend(custom.into_iter().map(|api| rights::api_rule(api, &verbs)));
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
    if settings.policy.tunnel_service_account.is_some() {
        let mut rules = vec![
            rule("", &["services"], READ),
            rule("discovery.k8s.io", &["endpointslices"], READ),
            rule("", &["pods"], &["list"]),
            rule("", &["pods/log"], &["get"]),
        ];
        rules.extend(exported().map(|api| rights::api_rule(api, READ)));
        manifests.push(rights::role("", TUNNEL, &rules));
    }
    for manifest in manifests {
        // These have no status to report to. A failure is logged and tried again.
        let _ = steps.want(&manifest.label(label::MANAGED, "true"));
    }
    let mut list = steps.unwanted(|id, _| [GATEWAY, TUNNEL].contains(&&*id.key.name));
    list.append(&mut steps.list);
    list
}
