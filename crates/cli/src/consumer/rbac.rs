//! `rbac`, and what other commands need to know about the roles of a binding.

use clap::Args;
use kbind_api::api_name::why_invalid;
use kbind_api::core::ApiRef;
use kbind_api::names::{annotation, label};
use kbind_bundle::Bundle;
use kbind_bundle::rbac::{self, People, Roles};
use kbind_client::Item;
use kube::api::{ApiResource, GroupVersionKind};

use super::Setup;
use super::bindings::Filter;
use crate::cluster::{Cluster, Ref};
use crate::failure::{Failure, Result, tolerate};
use crate::options::Global;
use crate::screen::{self, Format};

/// Who may use a service that is bound in one namespace.
#[derive(Args)]
pub struct Audience {
    /// Let these users of this cluster use the APIs in that namespace
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        requires = "namespace"
    )]
    users: Vec<String>,
    /// The same for these groups
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        requires = "namespace"
    )]
    groups: Vec<String>,
}

impl Audience {
    /// It is empty if nobody is named.
    pub fn describe(&self) -> String {
        let People { mut users, groups } = self.people();
        users.extend(groups.iter().map(|name| format!("the group {name}")));
        if users.is_empty() {
            return String::new();
        }
        format!("{}, in place of any earlier list", users.join(", "))
    }

    pub fn people(&self) -> People {
        let given = |names: &[String]| {
            let names = names.iter().map(|name| name.trim().to_owned());
            names.filter(|name| !name.is_empty()).collect()
        };
        People {
            users: given(&self.users),
            groups: given(&self.groups),
        }
    }
}

#[derive(Args)]
pub struct Rbac {
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    audience: Audience,
    /// The format to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Rbac {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (name, namespace) = (
            self.filter.name.as_deref(),
            self.filter.namespace.as_deref(),
        );
        let cluster = Cluster::connect(global).await?;
        let setup = Setup::read(&cluster, namespace).await?;
        let (people, mut objects, mut refusals) = (self.audience.people(), Vec::new(), Vec::new());
        for binding in setup.select(name, namespace)? {
            let connection = setup.connection(binding.connection());
            let Some(connection) = connection.filter(|it| it.spec.allows(binding.at.namespace()))
            else {
                let (at, name) = (&binding.at, binding.connection());
                screen::warn(&format!(
                    "{at} gets no roles: the Connection {name} is missing, or not open to it"
                ));
                continue;
            };
            // The objects of an API that was dropped have yet to lose their finalizer.
            let mut spec = binding.spec.clone();
            for api in &binding.status.bound_apis {
                let api = ApiRef {
                    name: api.name.clone(),
                };
                if !spec.apis.contains(&api) {
                    spec.apis.push(api);
                }
            }
            let apis = spec.apis.iter().map(|api| api.name.clone());
            if let Some(why) = refusal(&cluster, &apis.collect::<Vec<_>>()).await? {
                refusals.push(format!("{} gets no roles: {why}", binding.at));
                continue;
            }
            let roles = Roles {
                name: binding.at.name(),
                namespace: binding.at.namespace(),
                spec: &spec,
                konnector_namespace: &connection.spec.kubeconfig_secret_ref.namespace,
                people: &people,
            };
            objects.extend(roles.objects());
        }
        if objects.is_empty() && refusals.is_empty() {
            screen::note(&format!(
                "The context {} has no binding that needs roles",
                cluster.context
            ));
        } else if !objects.is_empty() {
            screen::manifest(self.output, &objects)?;
        }
        if refusals.is_empty() {
            return Ok(());
        }
        Err(Failure::new(refusals.join("; ")).next(OWN_ROLES))
    }
}

pub const OWN_ROLES: &str =
    "To sync a CRD of this cluster's own, add its group to the chart's rbac.boundResourceGroups.";

/// Why these APIs get no roles. A provider must not choose what the konnector may do to others.
pub async fn refusal(cluster: &Cluster, apis: &[String]) -> Result<Option<String>> {
    for api in apis {
        if let Some(why) = why_invalid(api) {
            return Ok(Some(why));
        }
        let crd = tolerate(&[403], cluster.crd(api).await)?.flatten();
        if crd.is_none() && cluster.serves(api).await? {
            return Ok(Some(format!(
                "this cluster serves {api}, and you can read no CRD of kbind's for it"
            )));
        }
        if crd.is_some_and(|crd| crd["metadata"]["annotations"][annotation::SCHEMA_HASH].is_null())
        {
            return Ok(Some(format!(
                "this cluster has its own CRD {api}, which kbind did not install"
            )));
        }
    }
    Ok(None)
}

/// The APIs that a bundle's binding has now, as far as they may have roles.
pub async fn bound_apis(cluster: &Cluster, setup: &Setup, bundle: &Bundle) -> Result<Vec<ApiRef>> {
    let (at, mut apis) = (Ref::in_manifest(&bundle.binding()), Vec::new());
    let present = setup.bindings.iter().filter(|it| it.at == at);
    for name in present
        .flat_map(|it| &it.status.bound_apis)
        .map(|it| it.name.clone())
    {
        if refusal(cluster, std::slice::from_ref(&name))
            .await?
            .is_none()
        {
            apis.push(ApiRef { name });
        }
    }
    Ok(apis)
}

/// The roles of a binding and their bindings, or with `None` those of all bindings.
pub async fn existing(cluster: &Cluster, binding: Option<&Ref>) -> Result<Vec<Ref>> {
    let (namespace, mut found) = (binding.and_then(Ref::namespace), Vec::new());
    let names = binding.map(|at| rbac::names(at.name()));
    let fits =
        |kind: &&str| binding.is_none() || kind.starts_with("Cluster") == namespace.is_none();
    for kind in rbac::KINDS.into_iter().filter(fits) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(rbac::GROUP, "v1", kind));
        let listed = tolerate(
            &[403],
            cluster.list(&resource, namespace, label::ROLE_FOR).await,
        )?;
        let own = listed.iter().flatten().filter(|role| {
            names
                .as_ref()
                .is_none_or(|names| names.iter().any(|name| **name == *role.key().name))
        });
        found.extend(own.map(|role| Ref::item(&resource, role)));
    }
    Ok(found)
}
