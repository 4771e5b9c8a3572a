//! What one reconcile works with: its live reads, its writes to its own object, and what it asks of
//! the queue.

use std::cell::RefCell;
use std::time::Duration;

use kbind_api::conditions::Reason;
use kbind_api::names::manager::SECRETGEN;
use kbind_client::{Api, Class, Key, Object, Target, untrusted};
use kbind_controller::events::Note;
use kbind_controller::{Outcome, Recorder, Requeue, Retry};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;

use crate::budget::Budget;
use crate::caches::{Caches, Input};
use crate::error::Error;
use crate::kind::{Kind, Request};

pub struct Reconcile<'a> {
    pub client: &'a Client,
    pub caches: &'a Caches,
    pub request: &'a Request,
    /// The resource of the object that is reconciled.
    pub api: Api,
    pub budget: Budget,
    pub outcome: RefCell<Outcome>,
    /// The `resourceVersion` of the Secret, for the kinds that report it.
    pub secret_version: Option<String>,
    /// The object after this reconcile has annotated it.
    annotated: RefCell<Option<Target>>,
}

impl<'a> Reconcile<'a> {
    pub fn new(client: &'a Client, caches: &'a Caches, request: &'a Request) -> Self {
        caches.triggers.dependents.clear(request);
        Self {
            client,
            caches,
            request,
            api: request.kind.api(client),
            budget: Budget::default(),
            outcome: RefCell::new(Ok(Requeue::OnChange)),
            secret_version: None,
            annotated: RefCell::default(),
        }
    }

    /// From now on, a change of `input` brings another reconcile. Call this before reading it.
    pub fn depend_on(&self, input: Input) {
        self.caches.triggers.dependents.add(self.request, input);
    }

    pub fn requeue_after(&self, delay: Duration) {
        *self.outcome.borrow_mut() = Ok(Requeue::After(delay));
    }

    /// Asks for another reconcile with back-off.
    pub fn retry(&self) {
        *self.outcome.borrow_mut() = Err(Retry::default());
    }

    /// `what` is the object's name for a message.
    pub async fn parse<T: DeserializeOwned>(&self, what: &str, json: &str) -> Result<T, Error> {
        self.budget.admit(json.as_bytes()).await?;
        untrusted::parse(json.as_bytes()).map_err(|_| {
            Error::Unreadable(format!(
                "{what} cannot be read: it may nest deeper than 128 levels"
            ))
        })
    }

    /// A live read. It gives `None` only if the API server says that the object does not exist.
    pub async fn read<T: DeserializeOwned>(
        &self,
        what: &str,
        api: &Api,
        key: &Key,
    ) -> Result<Option<T>, Error> {
        let found = api.get::<Box<RawValue>>(key).await;
        match found.map_err(Error::call(format!("read {what}")))? {
            Some(json) => self.parse(what, json.get()).await.map(Some),
            None => Ok(None),
        }
    }

    /// Reads an object of one of our kinds.
    pub async fn object(&self, kind: Kind, key: &Key) -> Result<Option<Object>, Error> {
        let api = kind.api(self.client);
        self.read(&format!("a {}", api.resource().kind), &api, key)
            .await
    }

    /// The object that is reconciled, as a write has to name it.
    pub fn target(&self, object: &Object) -> Target {
        self.annotated
            .borrow()
            .clone()
            .unwrap_or_else(|| object.into())
    }

    /// How the log names the object that is reconciled.
    pub fn path(&self) -> String {
        self.api.path(&self.request.key)
    }

    /// Publishes a Warning Event on the object that is reconciled.
    pub async fn warn(&self, uid: &str, reason: Reason, message: &str) {
        tracing::warn!(object = self.path(), %reason, "{message}");
        let object = self.api.reference(&self.request.key, uid);
        let note = Note::warning(reason.as_str(), message);
        Recorder::new(self.client, SECRETGEN)
            .publish(object, note)
            .await;
    }

    /// Annotates the object, unless that is refused: the annotation only adds to its safety.
    pub async fn annotate(&self, object: &Object, key: &str, value: &str) -> Result<(), Error> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        match self
            .caches
            .writer(self.request.kind)
            .patch(self.target(object), patch)
            .await
        {
            Ok(written) => *self.annotated.borrow_mut() = Some(Target::from(&written)),
            Err(failure)
                if matches!(
                    failure.class(),
                    Class::Denied | Class::Invalid | Class::Refused
                ) =>
            {
                tracing::warn!(object = self.path(), "cannot set {key}: {failure}");
            }
            Err(failure) => return Err(Error::call("annotate the object")(failure)),
        }
        Ok(())
    }
}
