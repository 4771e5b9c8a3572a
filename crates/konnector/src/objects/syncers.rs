//! The running syncers: one for each API that is bound, or whose CRD the konnector has installed.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use kbind_client::Key;

use super::syncer::ApiSyncer;
use crate::context::Context;
use crate::crd::Shape;
use crate::task::Task;

/// It hears of the Secrets and ConfigMaps that objects have begun or ceased to name.
pub(super) type ReferenceListener = Rc<OnceCell<Box<dyn Fn(&[Key])>>>;

/// Clones share one set of syncers.
#[derive(Clone, Default)]
pub struct ApiSyncers {
    by_api: Rc<RefCell<BTreeMap<String, Running>>>,
    listener: ReferenceListener,
}

struct Running {
    syncer: Rc<ApiSyncer>,
    _worker: Task,
}

impl ApiSyncers {
    pub fn get(&self, api: &str) -> Option<Rc<ApiSyncer>> {
        Some(self.by_api.borrow().get(api)?.syncer.clone())
    }

    pub fn all(&self) -> Vec<Rc<ApiSyncer>> {
        let by_api = self.by_api.borrow();
        by_api.values().map(|it| it.syncer.clone()).collect()
    }

    /// The syncer of this API, started anew if its schema has changed.
    pub fn ensure(&self, context: &Rc<Context>, shape: &Rc<Shape>) -> Rc<ApiSyncer> {
        if let Some(syncer) = self.get(&shape.api).filter(|syncer| syncer.shape == *shape) {
            return syncer;
        }
        let syncer = ApiSyncer::new(context.clone(), shape.clone(), self.listener.clone());
        let running = Running {
            syncer: syncer.clone(),
            _worker: Task::spawn(syncer.clone().run()),
        };
        self.by_api.borrow_mut().insert(shape.api.clone(), running);
        syncer
    }

    pub fn remove(&self, api: &str) {
        self.by_api.borrow_mut().remove(api);
    }

    /// Tells `listener` of the Secrets and ConfigMaps that objects begin or cease to name.
    pub fn on_reference_change(&self, listener: impl Fn(&[Key]) + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }
}
