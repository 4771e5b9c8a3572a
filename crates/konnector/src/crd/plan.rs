//! Decides whether the CRD of one API is to be read, pulled or removed. It calls nothing.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kbind_api::core::{Binding, PullPolicy};
use kbind_api::names::annotation;
use kbind_client::{Item, Object};
use kbind_controller::Problem;

use super::pull::{Input, Pull};
use super::{CrdState, Findings, Write, is_ours};
use crate::provider::ConnectionState;

/// A restore creates CRDs before the bindings that want them.
const UNWANTED_GRACE: SignedDuration = SignedDuration::from_mins(5);

type Connections<'a> = Box<dyn Iterator<Item = Option<&'a ConnectionState>> + 'a>;

pub struct Planner<'a> {
    pub api: &'a str,
    /// The metadata of the CRD in this cluster.
    pub crd: Option<Arc<Object>>,
    pub is_unreadable: bool,
    /// The Connection of each binding that lists the API, oldest binding first. It is `None` where
    /// that does not exist. A plan seldom looks beyond the first, however many there are.
    pub connections: &'a dyn Fn() -> Connections<'a>,
    /// The bindings that list the API and use the Connection of this name.
    pub bindings_of: &'a dyn Fn(&Arc<str>) -> Vec<&'a Binding>,
    /// The Connections that want the CRD of every export.
    pub pulling_all: Vec<&'a ConnectionState>,
    /// Whether the API's syncer, if one runs, knows that there is no object.
    pub is_empty: &'a dyn Fn() -> Option<bool>,
    pub now: Timestamp,
}

impl Planner<'_> {
    /// It also drops from `findings` what no longer holds.
    pub fn plan(&self, findings: &mut Findings) -> CrdState {
        let mut state = self.installed(findings);
        let is_foreign = |crd: &Arc<Object>| !is_ours(crd) || crd.is_deleting();
        if !self.is_unreadable && !self.crd.as_ref().is_some_and(is_foreign) {
            self.plan_write(&mut state, findings);
        }
        if matches!(state.write, Some(Write::Pull(_))) {
            let installing = || Problem::transient(format!("installing the CRD {}", self.api));
            state.problem = Some(findings.pull_problem.clone().unwrap_or_else(installing));
        } else {
            findings.pull_problem = None;
        }
        state
    }

    /// What is installed. The CRD is read again whenever its metadata shows a change.
    fn installed(&self, findings: &mut Findings) -> CrdState {
        let mut state = CrdState::default();
        let crd = self.crd.as_ref();
        let local = &mut findings.local;
        local.take_if(|local| crd.is_none_or(|crd| *crd.uid != local.uid));
        state.read = crd
            .filter(|crd| local.as_ref().is_none_or(|it| it.read_for != *crd.version))
            .cloned();
        if state.read.is_some() {
            let reading = || Problem::transient(format!("reading the CRD {}", self.api));
            state.problem = Some(findings.read_problem.clone().unwrap_or_else(reading));
        } else {
            findings.read_problem = None;
        }
        if let Some((local, crd)) = local.as_ref().zip(crd) {
            let exports = (self.connections)().filter_map(|it| it?.exported(self.api));
            match local.shape(is_ours(crd), exports) {
                Ok(shape) => state.shape = Some(Rc::new(shape)),
                Err(problem) => state.problem = Some(problem),
            }
            state.hash = Some(local.hash.clone());
            state.is_secretgen = local.is_secretgen;
        }
        state
    }

    fn plan_write(&self, state: &mut CrdState, findings: &mut Findings) {
        let wanting = || {
            let all = (self.connections)()
                .flatten()
                .chain(self.pulling_all.iter().copied());
            all.filter(|it| it.exported(self.api).is_some() || !it.has_known_exports())
        };
        if (self.connections)().next().is_none() && wanting().next().is_none() {
            state.write = self.removal(state, findings);
            state.is_waiting = self.crd.is_some();
            return;
        }
        findings.was_wanted = true;
        let pulling =
            || wanting().filter(|it| it.object.spec.schema.pull_policy != PullPolicy::None);
        let marks = self.crd.as_ref().map(|crd| &crd.annotations);
        let installer = marks.and_then(|marks| marks.get(annotation::CONNECTION));
        let installer = installer.and_then(|name| pulling().find(|it| *it.name == *name));
        if let Some(followed) = installer
            .or_else(|| pulling().next())
            .filter(|it| it.in_shard)
        {
            state.follows = Some(followed.name.clone());
            state.held = findings.pulled.as_ref().and_then(|it| it.held.clone());
            state.is_waiting = state.held.is_some();
            let done = findings.pulled.as_ref().filter(|_| self.crd.is_some());
            let pull = self.pull(followed, state.held.is_some());
            let pull = pull.filter(|pull| done.is_none_or(|done| done.input != pull.input));
            state.write = pull.map(Write::Pull);
        }
    }

    /// The pull from this Connection, unless nothing that is active needs one.
    fn pull(&self, state: &ConnectionState, is_holding: bool) -> Option<Pull> {
        let (spec, provider) = (&state.object.spec, state.provider()?);
        let offer = state.offers.as_ref().ok()?.get(self.api)?;
        let mut bindings = (self.bindings_of)(&state.name);
        bindings.retain(|binding| spec.allows(binding.metadata.namespace.as_deref()));
        let own = || bindings.iter();
        // Every binding of such an API is refused.
        let is_unbindable = offer.api.scope == "Cluster"
            && (provider.claims.is_some() || own().all(|it| it.metadata.namespace.is_some()));
        let is_unused = is_unbindable || own().all(|it| it.spec.suspend || it.is_deleting());
        if spec.suspend || (is_unused && spec.schema.pull_policy != PullPolicy::All) {
            return None;
        }
        let policy = spec.schema.update_policy;
        let accepted: BTreeSet<_> = own()
            .flat_map(|binding| binding.spec.accepted_schemas.clone())
            .collect();
        // A change that is held back for the sake of stored objects can be made once they are gone.
        let is_empty = is_holding.then(self.is_empty).flatten();
        let (uid, revision) = (state.object.uid(), &offer.revision);
        Some(Pull {
            input: Input {
                installed: self
                    .crd
                    .as_ref()
                    .map(|crd| (crd.uid.clone(), crd.generation)),
                wanted: format!("{:?}", (uid, revision, policy, &accepted, is_empty)),
            },
            provider: provider.clone(),
            offer: offer.clone(),
            policy,
            accepted,
        })
    }

    /// A CRD of ours that nothing wants is removed once it has no objects.
    fn removal(&self, state: &CrdState, findings: &Findings) -> Option<Write> {
        let (crd, local) = self.crd.as_ref().zip(findings.local.as_ref())?;
        let is_empty = match state.shape {
            Some(_) => (self.is_empty)()?,
            None => local.was_never_served(),
        };
        let age = crd.created.map(|created| self.now.duration_since(created));
        let is_settled = findings.was_wanted || age.is_none_or(|age| age > UNWANTED_GRACE);
        (is_empty && is_settled).then(|| Write::Remove(crd.clone()))
    }
}
