//! Shows the Events of one provider's copies on their consumer objects.
//!
//! The [`watch_pool`] reads Events wherever the syncers watch copies. Each one that is about a copy
//! of ours is then written to this cluster, at a limited rate.

mod cursor;
mod watch_pool;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kbind_client::Key;
use kbind_controller::events::Note;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use self::cursor::News;
use self::watch_pool::{Collection, EventWatchPool};
use crate::context::Context;
use crate::objects::ApiSyncers;
use crate::provider::ProviderClient;
use crate::task::Task;

/// More than this many waiting Events are dropped.
const BACKLOG: usize = 256;
/// At most twenty a second for each Connection.
const PACE: Duration = Duration::from_millis(50);
const PER_OBJECT_AND_MINUTE: u32 = 25;
/// An operator's first Event can arrive before the answer to our create.
const DELAY: Duration = Duration::from_millis(200);
/// Changes of what is watched that come close together are taken in at once.
const SETTLE: Duration = Duration::from_millis(50);

pub struct EventMirror {
    shared: Rc<Shared>,
    _tasks: [Task; 3],
}

struct Shared {
    context: Rc<Context>,
    syncers: ApiSyncers,
    provider: Rc<ProviderClient>,
    pool: EventWatchPool,
    /// The APIs that are bound through this provider.
    apis: RefCell<Vec<Arc<str>>>,
    moved: Notify,
}

impl EventMirror {
    pub fn start(
        context: &Rc<Context>,
        syncers: &ApiSyncers,
        provider: &Rc<ProviderClient>,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let shared = Rc::new(Shared {
            context: context.clone(),
            syncers: syncers.clone(),
            provider: provider.clone(),
            pool: EventWatchPool::new(&provider.client, context.max_event_watches, sender),
            apis: RefCell::default(),
            moved: Notify::new(),
        });
        let visitor = shared.clone();
        Self {
            _tasks: [
                Task::spawn(relay(shared.clone(), receiver)),
                Task::spawn(steer(shared.clone())),
                Task::spawn(async move { visitor.pool.visit_unwatched().await }),
            ],
            shared,
        }
    }

    pub fn provider(&self) -> &Rc<ProviderClient> {
        &self.shared.provider
    }

    /// From now on, reads Events wherever the syncers of these APIs watch copies.
    pub fn follow(&self, apis: Vec<Arc<str>>) {
        self.shared.apis.replace(apis);
        self.shared.moved.notify_one();
    }
}

/// Tells the pool where copies are, and where they change.
async fn steer(shared: Rc<Shared>) -> Infallible {
    let Shared { provider, pool, .. } = &*shared;
    loop {
        tokio::select! {
            biased;
            () = shared.moved.notified() => pool.assign(collections(&shared)),
            () = pool.watch_failed() => pool.fill(),
            active = provider.activity() => active.iter().for_each(|it| pool.mark_active(it)),
        }
        sleep(SETTLE).await;
    }
}

fn collections(shared: &Shared) -> BTreeSet<Collection> {
    let (apis, provider) = (shared.apis.borrow(), &shared.provider);
    let mut collections = BTreeSet::new();
    for syncer in apis.iter().filter_map(|api| shared.syncers.get(api)) {
        // A claimed namespace holds little else, and one watch serves all of its APIs.
        let fields = match provider.claims {
            Some(_) => "involvedObject.apiVersion!=v1".to_owned(),
            None => format!("involvedObject.kind={}", syncer.shape.kind),
        };
        let namespaces = syncer.watched(&provider.name).into_iter();
        collections.extend(namespaces.map(|namespace| (namespace, fields.clone())));
    }
    collections
}

async fn relay(shared: Rc<Shared>, mut news: mpsc::Receiver<News>) -> Option<Infallible> {
    let (mut minute, mut counts) = (Instant::now(), BTreeMap::<_, u32>::new());
    loop {
        let (arrived, event) = news.recv().await?;
        sleep_until(arrived + DELAY).await;
        if minute.elapsed() > Duration::from_mins(1) {
            (minute, counts) = (Instant::now(), BTreeMap::new());
        }
        if let Some(mirrored) = translate(&shared, &event) {
            let count = counts
                .entry(mirrored.involved_object.uid.clone())
                .or_default();
            *count += 1;
            if *count <= PER_OBJECT_AND_MINUTE {
                shared.context.recorder.write(&mirrored).await;
                sleep(PACE).await;
            }
        }
    }
}

/// The Event for the consumer object, if this one is about a copy of ours.
fn translate(shared: &Shared, event: &Event) -> Option<Event> {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let object = &event.involved_object;
    let (key, api_version) = (
        Key::new(&text(&object.namespace), &text(&object.name)),
        text(&object.api_version),
    );
    let apis = shared.apis.borrow();
    let mut syncers = apis.iter().filter_map(|api| shared.syncers.get(api));
    let syncer = syncers.find(|syncer| {
        object.kind.as_ref() == Some(&syncer.shape.kind)
            && api_version.split('/').next() == Some(&syncer.shape.group)
    })?;
    let source = syncer.original(&shared.provider.name, &key, &text(&object.uid))?;
    let short = |text: String| text[..text.floor_char_boundary(128)].to_owned();
    let (reason, message) = (short(text(&event.reason)), text(&event.message));
    let note = Note {
        warning: event.type_.as_deref() == Some("Warning"),
        reason: &reason,
        message: &message,
    };
    let component = event
        .source
        .as_ref()
        .and_then(|source| source.component.clone());
    let component = short(
        component
            .or_else(|| event.reporting_component.clone())
            .unwrap_or_default(),
    );
    let mut mirrored =
        shared
            .context
            .recorder
            .build(syncer.reference(&source), &text(&event.metadata.name), note);
    mirrored.source.get_or_insert_default().component = Some(component.clone());
    mirrored.reporting_component = Some(component);
    mirrored.count = event
        .series
        .as_ref()
        .and_then(|series| series.count)
        .or(event.count)
        .max(Some(1));
    Some(mirrored)
}
