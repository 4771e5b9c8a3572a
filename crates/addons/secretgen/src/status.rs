//! The status that a reconcile ends with, in Carvel's form.

use kbind_api::conditions::READY;
use kbind_api::secretgen::{
    RECONCILE_FAILED, RECONCILE_SUCCEEDED, RECONCILING, SecretName, State, Status,
};
use kbind_client::Object;
use kbind_text::shorten;

use crate::error::Error;
use crate::kind::Kind;
use crate::reconcile::Reconcile;

const MAX_MESSAGE: usize = 2048;

pub fn of(reconcile: &Reconcile<'_>, object: &Object, error: Option<&Error>) -> Status {
    let message = error.map(Error::to_string).unwrap_or_default();
    let message = shorten(&message, MAX_MESSAGE);
    let (type_, friendly_description) = match error {
        None => (RECONCILE_SUCCEEDED, "Reconcile succeeded".to_owned()),
        Some(Error::Waiting(_)) => (RECONCILING, format!("Reconciling: {message}")),
        Some(_) => (RECONCILE_FAILED, format!("Reconcile failed: {message}")),
    };
    let state = |type_: &str, status: &str| State {
        type_: type_.to_owned(),
        status: status.to_owned(),
        reason: error.map(Error::reason).unwrap_or_default().to_owned(),
        message: message.to_string(),
    };
    let mut conditions = vec![state(type_, "True")];
    // kstatus knows `Reconciling`, but would take `ReconcileFailed` alone for success.
    if type_ == RECONCILE_FAILED {
        conditions.push(state(READY, "False"));
    }
    let built = reconcile.request.kind == Kind::Template && error.is_none();
    Status {
        observed_generation: Some(object.generation),
        friendly_description,
        conditions,
        observed_secret_resource_version: reconcile.secret_version.clone(),
        secret: built.then(|| SecretName {
            name: reconcile.request.key.name.to_string(),
        }),
    }
}
