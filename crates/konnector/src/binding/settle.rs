//! The one-shot annotation `core.kbind.io/stranded`.

use std::collections::BTreeSet;
use std::rc::Rc;

use kbind_api::conditions::Reason;
use kbind_api::core::Binding;
use kbind_api::names::annotation::{STRANDED, UNSENT_ORPHANS};
use kbind_client::{Item, Key};
use kbind_controller::Problem;
use kube::ResourceExt;
use serde_json::json;

use super::bound::Bound;
use crate::manager::{Context, Snapshot};
use crate::objects::stranded::{Settlement, Stranded, create_namespaces};
use crate::problem;
use crate::related::Related;
use crate::routing::{Eligibility, Mode};

/// Does what the annotation asks, once all copies are known. Gives what stands in the way.
pub fn ask(snapshot: &Snapshot<'_>, bound: &Bound<'_>) -> Option<Problem> {
    let request = bound.binding.annotations().get(STRANDED)?.clone();
    let settlement = match request.as_str() {
        "Restore" => Settlement::Restore,
        "Delete" => Settlement::Delete,
        other => {
            let other = &other[..other.floor_char_boundary(64)];
            return Some(Problem::new(
                Reason::InvalidSpec,
                format!("the annotation {STRANDED} must be Restore or Delete, not {other:?}"),
            ));
        }
    };
    let apis = || {
        bound
            .apis
            .iter()
            .filter(|api| api.listed && !matches!(api.eligibility, Eligibility::Refused(_)))
    };
    let coming = apis().any(|api| {
        api.problem()
            .is_some_and(|problem| problem.reason == Reason::Pending)
    });
    if coming || bound.mode != Mode::Sync || !bound.is_active() {
        return None;
    }
    let job = Job {
        context: snapshot.context.clone(),
        related: snapshot.related.clone(),
        key: bound.binding.key(),
        uid: Item::uid(&**bound.binding).to_owned(),
        apis: apis().map(|api| api.name.to_owned()).collect(),
        settlement,
    };
    let name = format!("settle the stranded copies of {}", super::title(&job.key));
    snapshot.context.jobs.ask(
        name,
        &request.clone(),
        async move { job.run(&request).await },
    )
}

struct Job {
    context: Rc<Context>,
    related: Rc<Related>,
    key: Key,
    uid: String,
    apis: Vec<String>,
    settlement: Settlement,
}

impl Job {
    async fn run(&self, request: &str) -> Result<(), Problem> {
        if self.asking(request).await?.is_none() {
            return Ok(());
        }
        let syncers = self
            .apis
            .iter()
            .filter_map(|api| self.context.syncers.get(api));
        let stranded: Vec<_> = syncers
            .filter_map(|syncer| Stranded::of(syncer, &self.uid))
            .collect();
        if self.settlement == Settlement::Restore {
            let namespaces: BTreeSet<_> = stranded.iter().flat_map(Stranded::namespaces).collect();
            create_namespaces(&self.context.client, &namespaces).await?;
            // Before the objects: once none is stranded, a copy with no source is deleted.
            self.related.restore(&self.uid, &namespaces).await?;
        }
        let mut outcome = Ok(());
        for api in &stranded {
            outcome = outcome.and(api.settle(self.settlement).await);
        }
        outcome?;

        if let Some(binding) = self.asking(request).await? {
            let resource = super::resource(&self.context.client, &self.key);
            let patched = resource
                .patch(
                    &binding,
                    json!({"metadata": {"annotations": {STRANDED: null, UNSENT_ORPHANS: null}}}),
                )
                .await;
            let patched = patched.map_err(|failure| {
                problem::local(format!("remove the annotation {STRANDED}"), &failure)
            })?;
            self.context.caches.bindings(&self.key).observe(patched);
        }
        Ok(())
    }

    /// The binding, if a live read shows that it still makes this request.
    async fn asking(&self, request: &str) -> Result<Option<Binding>, Problem> {
        let live = super::resource(&self.context.client, &self.key)
            .get::<Binding>(&self.key)
            .await;
        let live = live.map_err(|failure| problem::local("read the binding", &failure))?;
        let asks = |binding: &Binding| {
            binding
                .annotations()
                .get(STRANDED)
                .is_some_and(|value| value == request)
        };
        Ok(live.filter(|binding| Item::uid(binding) == self.uid && asks(binding)))
    }
}
