//! Shows the Events of one provider's copies on their consumer objects.

mod watch_pool;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use kbind_client::Key;
use kbind_client::watch::Query;
use kbind_controller::events::Note;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use self::watch_pool::{EventWatchPool, News};
use super::{ProviderClient, events};
use crate::manager::Context;
use crate::store::resources;
use crate::work::Task;

/// More than this many waiting Events are dropped.
const BACKLOG: usize = 256;
/// At most twenty a second for each Connection.
const PACE: Duration = Duration::from_millis(50);
const PER_OBJECT_AND_MINUTE: u32 = 25;
/// An operator's first Event can arrive before the answer to our create.
const DELAY: Duration = Duration::from_millis(200);

pub struct Mirror {
    provider: Rc<ProviderClient>,
    watch_pool: Rc<EventWatchPool>,
    _tasks: [Task; 2],
}

impl Mirror {
    pub fn start(context: &Rc<Context>, provider: &Rc<ProviderClient>) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let watch_pool = Rc::new(EventWatchPool::new(
            &provider.client,
            context.max_event_watches,
            sender,
        ));
        Self {
            provider: provider.clone(),
            _tasks: [
                Task::spawn(relay(context.clone(), provider.name.clone(), receiver)),
                Task::spawn(watch_pool.clone().visit_unwatched()),
            ],
            watch_pool,
        }
    }

    /// Reads Events wherever the syncers watch copies.
    pub fn follow(&self, context: &Context) {
        let (resource, mut queries) = (
            resources::of::<Event>(&self.provider.client),
            BTreeMap::new(),
        );
        for syncer in context.syncers.all() {
            // A claimed namespace holds little else, and one watch serves all of its APIs.
            let fields = match self.provider.claims {
                Some(_) => "involvedObject.apiVersion!=v1".to_owned(),
                None => format!("involvedObject.kind={}", syncer.shape.kind),
            };
            for namespace in syncer.watched(&self.provider.name) {
                let query = Query {
                    fields: fields.clone(),
                    ..resource.query(&namespace)
                };
                queries.insert(query, namespace);
            }
        }
        self.watch_pool
            .assign(queries, &self.provider.active.take(), &context.wake);
    }
}

async fn relay(
    context: Rc<Context>,
    connection: Arc<str>,
    mut news: mpsc::Receiver<News>,
) -> Option<Infallible> {
    let (mut minute, mut counts) = (Instant::now(), BTreeMap::<_, u32>::new());
    loop {
        let (arrived, event) = news.recv().await?;
        sleep_until(arrived + DELAY).await;
        if minute.elapsed() > Duration::from_mins(1) {
            (minute, counts) = (Instant::now(), BTreeMap::new());
        }
        if let Some(mirrored) = translate(&context, &connection, &event) {
            let count = counts
                .entry(mirrored.involved_object.uid.clone())
                .or_default();
            *count += 1;
            if *count <= PER_OBJECT_AND_MINUTE {
                events::recorder(&context.client).write(&mirrored).await;
                sleep(PACE).await;
            }
        }
    }
}

/// The Event for the consumer object, if this one is about a copy of ours.
fn translate(context: &Context, connection: &str, event: &Event) -> Option<Event> {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let object = &event.involved_object;
    let (key, api_version) = (
        Key::new(&text(&object.namespace), &text(&object.name)),
        text(&object.api_version),
    );
    let syncers = context.syncers.all();
    let syncer = syncers.iter().find(|syncer| {
        object.kind.as_ref() == Some(&syncer.shape.kind)
            && api_version.split('/').next() == Some(&syncer.shape.group)
    })?;
    let source = syncer.original(connection, &key, &text(&object.uid))?;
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
    let mut mirrored = events::recorder(&context.client).build(
        syncer.reference(&source),
        &text(&event.metadata.name),
        note,
    );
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
