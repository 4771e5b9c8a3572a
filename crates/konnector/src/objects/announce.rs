//! Tells an object's owner what is wrong with it, once: by an Event, in the log and in the metrics.

use std::cell::RefCell;

use k8s_openapi::api::core::v1::ObjectReference;
use kbind_api::conditions::Reason;
use kbind_api::names::annotation;
use kbind_client::Object;
use kbind_controller::Problem;
use kbind_controller::events::Note;

use super::state::SyncState;
use super::syncer::ApiSyncer;
use super::{plan, status};
use crate::metrics::COPIES_DELETED;
use crate::store::ObjectExt;

impl ApiSyncer {
    pub(super) async fn announce(
        &self,
        source: &Object,
        state: &RefCell<SyncState>,
        problem: &Problem,
    ) {
        let announced = state
            .borrow_mut()
            .retry_state()
            .announced
            .replace(problem.clone());
        // What the object showed before this syncer wrote anything was announced by an earlier one.
        let old_news = announced.is_none() && !state.borrow().wrote && self.shows(source, problem);
        if announced.as_ref() != Some(problem) && !old_news && problem.reason != Reason::CopyDeleted
        {
            self.warn(source, &problem.message, problem).await;
        }
    }

    /// Comes before the new copy is made, which leaves no trace of the loss.
    pub(super) async fn announce_loss(&self, source: &Object, state: &RefCell<SyncState>) {
        state.borrow_mut().retry_state().lost = true;
        let shown = source.status_value();
        if state.borrow().wrote || !shown.is_some_and(|shown| status::tells_of_loss(&shown)) {
            COPIES_DELETED.with_label_values(&[&self.shape.api]).inc();
            // Each loss has an Event of its own.
            let key = jiff::Timestamp::now().to_string();
            self.warn(source, &key, &plan::copy_deleted()).await;
        }
    }

    async fn warn(&self, source: &Object, key: &str, problem: &Problem) {
        tracing::warn!(api = self.shape.api, object = %source.key, reason = %problem.reason, "{}", problem.message);
        let note = Note::warning(problem.reason.as_str(), &problem.message);
        let recorder = &self.context.recorder;
        recorder
            .publish_once(self.reference(source), key, note)
            .await;
    }

    fn shows(&self, source: &Object, problem: &Problem) -> bool {
        let in_status = || {
            source
                .status_value()
                .is_some_and(|status| status::ours(&status).is_some())
        };
        source.annotations.get(annotation::CONFLICT) == Some(problem.reason.as_str())
            || (self.shape.room.is_some() && in_status())
    }

    /// How an Event names a consumer object.
    pub fn reference(&self, source: &Object) -> ObjectReference {
        self.local.reference(&source.key, &source.uid)
    }
}
