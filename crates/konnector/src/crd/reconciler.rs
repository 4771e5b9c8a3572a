//! Decides, for one API in one reconcile, whether its CRD is to be read, pulled or removed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kbind_api::core::{Binding, HeldSchema, PullPolicy};
use kbind_api::names::annotation;
use kbind_client::{Item, Object};
use kbind_controller::{ALL_NAMESPACES, Problem};

use super::local::Local;
use super::pull::Pull;
use super::{Api, is_ours};
use crate::manager::Context;
use crate::problem;
use crate::provider::ConnectionState;
use crate::store::resources;

/// A restore creates CRDs before the bindings that want them.
const UNWANTED_GRACE: SignedDuration = SignedDuration::from_mins(5);

/// What the jobs for one API have found.
#[derive(Default)]
pub struct Findings {
    local: Option<Rc<Local>>,
    /// The input of the last pull that went through, and what it held back.
    pulled: Option<(String, Option<HeldSchema>)>,
    was_wanted: bool,
}

pub struct CrdReconciler<'a> {
    pub context: &'a Rc<Context>,
    pub api: &'a str,
    /// Its metadata.
    pub crd: Option<Arc<Object>>,
    /// Those that list it, oldest first.
    pub bindings: Vec<&'a Binding>,
    pub connections: &'a BTreeMap<String, ConnectionState>,
    pub findings: &'a Rc<RefCell<Findings>>,
}

impl CrdReconciler<'_> {
    pub fn reconcile(&self) -> Api {
        let mut api = Api {
            problem: self.read(),
            ..Api::default()
        };
        let local = self.findings.borrow().local.clone();
        if let Some((local, crd)) = local.zip(self.crd.as_ref()) {
            let providers: Vec<_> = self
                .bound_connections()
                .filter_map(|state| state.exported(self.api))
                .collect();
            match local.shape(is_ours(crd), &providers) {
                Ok(shape) => api.shape = Some(Rc::new(shape)),
                Err(problem) => api.problem = Some(problem),
            }
            api.hash = Some(local.hash.clone());
            api.is_secretgen = local.is_secretgen;
        }
        if self
            .crd
            .as_ref()
            .is_some_and(|crd| !is_ours(crd) || crd.is_deleting())
            || self.context.caches.is_crd_unreadable(self.api)
        {
            return api;
        }
        let pulls_all = |state: &&ConnectionState| {
            (state.object.spec.schema.pull_policy == PullPolicy::All || state.unreadable)
                && !state.leaving
        };
        let mut wanting: Vec<_> = self
            .bound_connections()
            .chain(self.connections.values().filter(pulls_all))
            .collect();
        wanting.retain(|state| state.exported(self.api).is_some() || !state.has_known_exports());
        if self.bindings.is_empty() && wanting.is_empty() {
            self.remove();
            return api;
        }
        self.findings.borrow_mut().was_wanted = true;
        wanting.retain(|state| state.object.spec.schema.pull_policy != PullPolicy::None);
        let installer = self
            .crd
            .as_ref()
            .and_then(|crd| crd.annotations.get(annotation::CONNECTION));
        let followed = wanting
            .iter()
            .find(|state| Some(state.name()) == installer)
            .or(wanting.first());
        if let Some(state) = followed.filter(|state| state.in_shard) {
            api.follows = Some(state.name().to_owned());
            api.problem = self.pull(state).or(api.problem);
            api.held = self
                .findings
                .borrow()
                .pulled
                .as_ref()
                .and_then(|(_, held)| held.clone());
        }
        api
    }

    fn bound_connections(&self) -> impl Iterator<Item = &ConnectionState> {
        self.bindings
            .iter()
            .filter_map(|binding| self.connections.get(&binding.spec.connection_ref.name))
    }

    /// Reads the CRD again when its metadata shows a change.
    fn read(&self) -> Option<Problem> {
        let mut findings = self.findings.borrow_mut();
        findings
            .local
            .take_if(|local| self.crd.as_ref().is_none_or(|crd| *crd.uid != local.uid));
        let crd = self.crd.as_ref()?;
        if findings
            .local
            .as_ref()
            .is_some_and(|local| local.read_for == *crd.version)
        {
            return None;
        }
        let (findings, client, seen) = (
            self.findings.clone(),
            self.context.client.clone(),
            crd.clone(),
        );
        let problem =
            self.context
                .jobs
                .ask(format!("read CRD {}", self.api), &crd.version, async move {
                    let local = Local::read(&client, &seen).await?;
                    findings.borrow_mut().local = local.map(Rc::new);
                    Ok(())
                });
        Some(problem.unwrap_or_else(|| Problem::transient(format!("reading the CRD {}", self.api))))
    }

    fn pull(&self, state: &ConnectionState) -> Option<Problem> {
        let own: Vec<_> = self
            .bindings
            .iter()
            .filter(|binding| binding.spec.connection_ref.name == state.name())
            .collect();
        let rests = |binding: &&&Binding| {
            binding.spec.suspend || binding.metadata.deletion_timestamp.is_some()
        };
        let pulls_all = state.object.spec.schema.pull_policy == PullPolicy::All;
        let (provider, offer) = state
            .provider()
            .zip(state.offers.as_ref().ok()?.get(self.api))?;
        // Every binding of such an API is refused.
        let unbindable = offer.api.scope == "Cluster"
            && (provider.claims.is_some()
                || own
                    .iter()
                    .all(|binding| binding.metadata.namespace.is_some()));
        if state.object.spec.suspend || (!pulls_all && (unbindable || own.iter().all(rests))) {
            return None;
        }
        let pull = Pull {
            local: self.context.client.clone(),
            provider: provider.clone(),
            offer: offer.clone(),
            policy: state.object.spec.schema.update_policy,
            accepted: own
                .iter()
                .flat_map(|binding| binding.spec.accepted_schemas.clone())
                .collect(),
        };
        let installed = self.crd.as_ref().map(|crd| (&crd.uid, crd.generation));
        let empty = self
            .context
            .syncers
            .get(self.api)
            .filter(|_| self.is_holding())
            .map(|syncer| syncer.is_empty());
        let stamp = format!(
            "{:?}",
            (
                state.object.uid(),
                &offer.revision,
                installed,
                pull.policy,
                &pull.accepted,
                empty
            )
        );
        if installed.is_some()
            && self
                .findings
                .borrow()
                .pulled
                .as_ref()
                .is_some_and(|(done, _)| *done == stamp)
        {
            return None;
        }
        let (findings, input) = (self.findings.clone(), stamp.clone());
        let problem =
            self.context
                .jobs
                .ask(format!("write CRD {}", self.api), &stamp, async move {
                    let held = pull.run().await?;
                    findings.borrow_mut().pulled = Some((input, held));
                    Ok(())
                });
        Some(
            problem
                .unwrap_or_else(|| Problem::transient(format!("installing the CRD {}", self.api))),
        )
    }

    fn is_holding(&self) -> bool {
        self.findings
            .borrow()
            .pulled
            .as_ref()
            .is_some_and(|(_, held)| held.is_some())
    }

    /// Removes our CRD once it has no objects.
    fn remove(&self) {
        let (Some(crd), Some(local)) = (self.crd.clone(), self.findings.borrow().local.clone())
        else {
            return;
        };
        let syncer = self.context.syncers.get(self.api);
        let is_empty = syncer
            .as_ref()
            .map_or(local.was_never_served(), |syncer| syncer.is_empty());
        let old = crd
            .created
            .is_none_or(|created| Timestamp::now().duration_since(created) > UNWANTED_GRACE);
        if !(is_empty && (old || self.findings.borrow().was_wanted)) {
            return;
        }
        let (client, api) = (self.context.client.clone(), self.api.to_owned());
        self.context.jobs.ask(
            format!("write CRD {api}"),
            &crd.version.clone(),
            async move {
                let failed = |failure| problem::local(format!("remove the CRD {api}"), &failure);
                let has_objects = match syncer {
                    Some(syncer) => syncer
                        .shape
                        .resource(&client)
                        .has_objects(ALL_NAMESPACES)
                        .await
                        .map_err(failed)?,
                    None => false,
                };
                if !has_objects {
                    resources::crds(&client)
                        .delete::<Object>(&*crd)
                        .await
                        .map_err(failed)?;
                    tracing::info!(
                        api,
                        "removed the CRD, which nothing wants and which has no objects"
                    );
                }
                Ok(())
            },
        );
    }
}
