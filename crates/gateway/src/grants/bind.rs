//! From a request to a Grant whose rights are in place.

use std::sync::Arc;

use kbind_api::{
    catalog::{Credentials, Export, Isolation},
    gateway::{BindRequest, BindResponse},
    iam::{Grant, GrantSpec, Identity, Scope},
    names,
};
use kbind_bundle::Bundle;
use kube::ResourceExt;
use tokio::time::timeout;

use super::{
    ATTEMPTS, CACHE_LAG,
    audit::{self, Action},
    await_cache, await_issued, check_namespace, contended, keys, limit, pickup, read,
    tenant::Tenants,
    write,
};
use crate::{
    app::App,
    catalog,
    error::{Error, Result, quoted},
    login::Caller,
    metrics,
};

pub struct Issued {
    pub grant: Grant,
    /// `None` while an admin has to decide.
    pub bundle: Option<Bundle>,
}

pub async fn bind(app: &Arc<App>, caller: &Caller, request: &BindRequest) -> Result<BindResponse> {
    let refusals = app.refusals.of(&app.caches, caller);
    let Issued { grant, bundle } = issue(app, caller, request).await?;
    if bundle.is_none() {
        return Ok(BindResponse {
            denied: refusals.into_iter().find(|it| it.grant == grant.name_any()),
            grant: grant.name_any(),
            pickup_url: None,
            expires_at: None,
            server: None,
            server_ca: None,
            pending: true,
        });
    }
    pickup::offer(app, caller, grant, given(request.namespace.as_ref())).await
}

/// Creates the Grant or refreshes it from the Export, and waits for the issuer.
pub async fn issue(app: &Arc<App>, caller: &Caller, request: &BindRequest) -> Result<Issued> {
    let issued = try_issue(app, caller, request).await;
    metrics::bind(match &issued {
        Ok(Issued {
            bundle: Some(_), ..
        }) => "issued",
        Ok(_) => "pending",
        Err(error) => metrics::outcome(error),
    });
    issued
}

/// Forms and other languages send an empty string for a field that is not set.
fn given(field: Option<&String>) -> Option<&str> {
    field.map(String::as_str).filter(|value| !value.is_empty())
}

async fn try_issue(app: &Arc<App>, caller: &Caller, request: &BindRequest) -> Result<Issued> {
    let consumer_id = given(request.consumer_id.as_ref());
    if request.export.is_empty() {
        return Err(Error::bad_request(
            "the field export is empty; name an Export of the catalog",
        ));
    }
    if let Some(id) = consumer_id.filter(|id| !names::is_consumer_id(id)) {
        return Err(Error::bad_request(format!(
            "{} is not a cluster name (consumerID): use up to 63 letters and digits, with dashes, dots or underscores between them",
            quoted(id)
        )));
    }
    check_namespace(given(request.namespace.as_ref()))?;
    let namespace = request.namespace.as_deref();
    let export = catalog::bindable(&app.caches, caller, &request.export)?;
    let identity = identity(caller, given(request.group.as_ref()))?;
    if !export.admits(&identity) {
        return Err(Error::forbidden(format!(
            "Export {} is not open to {}; bind as the person or the team that it is open to",
            request.export, identity.subject
        )));
    }

    let annotate = |grant: &mut Grant| {
        note_limit(grant, namespace);
        let (key, asks) = (
            names::annotation::REQUESTED_BY,
            grant.spec.awaits_approval(),
        );
        grant.annotations_mut().remove(key);
        grant
            .annotations_mut()
            .extend(asks.then(|| (key.to_owned(), caller.name().to_owned())));
    };
    let grant = upsert(app, &export, &identity, consumer_id, annotate).await?;
    // Asking again has answered it. It is hidden while the Grant is there, so a failure can wait.
    let _ = app.refusals.dismiss(caller, &grant.name_any()).await;
    if grant.spec.awaits_approval() {
        audit::record(app, &grant, Action::Requested, &caller.subject());
        await_cache(app, &grant).await;
        return Ok(Issued {
            grant,
            bundle: None,
        });
    }
    audit::record(app, &grant, Action::Bound, &caller.subject());
    let (grant, bundle) = await_issued(app, &grant).await?;
    Ok(Issued {
        grant,
        bundle: Some(bundle),
    })
}

fn identity(caller: &Caller, group: Option<&str>) -> Result<Identity> {
    let (subject, name) = match group {
        Some(group) => (caller.team_subject(group)?, group),
        None => (caller.subject(), caller.name()),
    };
    Ok(Identity {
        subject,
        display_name: Some(name.to_owned()),
        groups: caller.groups.clone(),
    })
}

/// Cluster-wide tenants share namespaces, where a copy is known by its consumer ID alone. Two that
/// chose the same one would each take the other's copies for its own.
fn check_namesake(app: &App, new: &GrantSpec) -> Result<()> {
    let Some(id) = &new.consumer_id else {
        return Ok(());
    };
    let is_namesake = |other: &Arc<Grant>| {
        let shares = |name: &str| other.spec.apis.iter().any(|api| api.name == name);
        other.isolation() == Some(Isolation::Shared)
            && other.status.as_ref().and_then(|status| status.scope) == Some(Scope::Cluster)
            && other.spec.consumer_id == new.consumer_id
            && other.spec.identity.subject != new.identity.subject
            && new.apis.iter().any(|api| shares(&api.name))
    };
    if new.isolation != Some(Isolation::Tenant) && app.caches.grants.all()?.iter().any(is_namesake)
    {
        return Err(Error::conflict(format!(
            "another tenant of this Shared service has the cluster name (consumerID) {}; choose another, or bind as that tenant's team",
            quoted(id)
        )));
    }
    Ok(())
}

fn transferred(owner: &str) -> Error {
    Error::conflict(format!(
        "the tenant under this cluster name (consumerID) was transferred to {owner}; bind for that team with --group, or choose another name"
    ))
}

/// The portal starts from this limit, so that a later bundle is not wider by accident. An empty one
/// ends it. The CLI names none, since it narrows the bundle by itself.
pub(super) fn note_limit(grant: &mut Grant, namespace: Option<&str>) {
    let key = names::annotation::BOUND_NAMESPACE;
    match namespace {
        Some("") => grant.annotations_mut().remove(key),
        Some(namespace) => grant
            .annotations_mut()
            .insert(key.to_owned(), namespace.to_owned()),
        None => None,
    };
}

async fn upsert(
    app: &Arc<App>,
    export: &Export,
    identity: &Identity,
    consumer_id: Option<&str>,
    annotate: impl Fn(&mut Grant),
) -> Result<Grant> {
    let tenants = Tenants::of(&app.caches, consumer_id)?;
    let tenant = tenants.resolve(&identity.subject).map_err(transferred)?;
    let name = names::grant(&export.name_any(), &names::tenant_hash(tenant, consumer_id));
    for _ in 0..ATTEMPTS {
        let written = match read(app, &name).await? {
            None => {
                let lifecycle = Some(export.lifecycle()).filter(|it| it.closed);
                if let Some(why) = lifecycle.and_then(|it| it.describe(&export.name_any())) {
                    return Err(Error::gone(why));
                }
                let consumer_id = consumer_id.map(str::to_owned);
                let mut spec = GrantSpec::resolve(export, identity.clone(), consumer_id);
                let home =
                    names::home_namespace(&names::tenant_hash(tenant, spec.consumer_id.as_deref()));
                let home = app.caches.namespaces.get(&home)?;
                if tenant != identity.subject || home.is_some_and(|home| home.owner.is_some()) {
                    spec.owner = Some(std::mem::take(&mut spec.identity));
                    tenant.clone_into(&mut spec.identity.subject);
                }
                let has_keys = keys::are_offered(app, export, spec.isolation)?;
                if !has_keys {
                    super::tunnel::check_static(app)?;
                }
                spec.credentials = has_keys.then_some(Credentials::ClusterKey);
                check_namesake(app, &spec)?;
                let mut grant = Grant::new(&name, spec);
                grant.begin_holders();
                annotate(&mut grant);
                limit::create(app, grant).await?
            }
            Some(old)
                if !old.belongs_to(tenant, consumer_id)
                    || old.spec.export_name != export.name_any() =>
            {
                return Err(Error::conflict(format!(
                    "the Grant name {name} is taken by another tenant; choose another cluster name (consumerID)"
                )));
            }
            Some(old) if old.spec.holder().subject != identity.subject => {
                return Err(transferred(&old.spec.holder().subject));
            }
            Some(old) if old.metadata.deletion_timestamp.is_some() => {
                let gone = app.caches.grants.until(&name, |seen| {
                    seen.is_none_or(|seen| seen.uid() != old.uid())
                        .then_some(())
                });
                timeout(CACHE_LAG, gone).await.map_err(|_| {
                    Error::conflict(format!(
                        "Grant {name} is still being revoked; try again shortly"
                    ))
                })?;
                continue;
            }
            Some(old) => {
                let mut grant = old.clone();
                grant.refresh(export, identity.clone());
                annotate(&mut grant);
                if grant.spec == old.spec && grant.annotations() == old.annotations() {
                    return Ok(old);
                }
                write(app, &grant).await?
            }
        };
        if let Some(written) = written {
            return Ok(written);
        }
    }
    Err(contended(&name))
}
