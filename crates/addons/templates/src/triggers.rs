//! Changes come in from the watches, and go out as keys for the Template controller and the queue.

use kbind_client::{Api, Key};
use kbind_controller::{Controller, Dependents, Priority, Queue};
use tokio::time::Instant;

use crate::metrics;
use crate::row::Row;
use crate::task::{ObjectRef, Task};

/// What an `externalRef` reads: a resource, and a key. An empty name stands for a whole namespace,
/// and an empty key for the whole resource.
type Input = (String, Key);

pub struct Triggers {
    pub templates: Controller,
    pub queue: Queue<Task>,
    readers: Dependents<Input, ObjectRef>,
}

impl Triggers {
    pub fn new(templates: &Api, concurrency: u16) -> Self {
        Self {
            templates: Controller::new(templates)
                .with_concurrency(concurrency)
                .with_depth_gauge(&metrics::QUEUE)
                .with_retry_gauge(&metrics::RETRYING),
            queue: Queue::default()
                .with_depth_gauge(&metrics::QUEUE)
                .with_retry_gauge(&metrics::RETRYING),
            readers: Dependents::default(),
        }
    }

    pub fn enqueue(&self, task: Task) {
        let group = task.group();
        self.queue.add(task, &group, Priority::Normal);
    }

    pub fn enqueue_at(&self, task: Task, due: Instant) {
        let group = task.group();
        self.queue.add_at(task, &group, due);
    }

    /// Enqueues the Template that published this CRD or Export.
    pub fn enqueue_publisher(&self, published: &Row) {
        if let Some(name) = &published.template {
            self.templates.enqueue(Key::cluster(name));
        }
    }

    /// Enqueues whoever has to hear of a change to `child`.
    pub fn enqueue_parent(&self, child: &Row) {
        let Some(claimant) = child.claimant() else {
            return;
        };
        self.enqueue(match (claimant.split_once('/'), &child.template) {
            (Some(("Instance", name)), _) => Task::Instance(Key::cluster(name)),
            (Some((kind, name)), _) => Task::object(kind, child.key.with_name(name)),
            (None, _) if child.resource.is_none() => Task::Instance(Key::cluster(child.name())),
            (None, Some(template)) => Task::Namespace {
                template: template.clone(),
                name: child.key.namespace.clone(),
            },
            (None, None) => return,
        });
    }

    /// Notes that `reader` is about to read the object with that name in its own namespace, or for
    /// `None`, any object there.
    pub fn add_reader(&self, reader: &ObjectRef, resource: &str, name: Option<&str>) {
        for key in [
            reader.key.with_name(name.unwrap_or_default()),
            Key::default(),
        ] {
            self.readers.add(reader, (resource.to_owned(), key));
        }
    }

    pub fn forget_reader(&self, reader: &ObjectRef) {
        self.readers.clear(reader);
    }

    /// Enqueues those who have read `changed`, or for `None`, any object of the resource.
    pub fn enqueue_readers(&self, resource: &str, changed: Option<&Key>) {
        let keys = changed.map_or_else(
            || vec![Key::default()],
            |key| vec![key.clone(), key.with_name("")],
        );
        for key in keys {
            for reader in self.readers.of(&(resource.to_owned(), key)) {
                self.enqueue(Task::Object(reader));
            }
        }
    }
}
