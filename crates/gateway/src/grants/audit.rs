//! Who did what to a Grant: a log line, and an Event on the Grant.

use kbind_api::{iam::Grant, names::manager};
use kbind_controller::events::{Note, Recorder};
use kube::{Resource, ResourceExt};

use crate::{app::App, metrics};

/// The Event's reason.
#[derive(Clone, Copy, Debug)]
pub enum Action {
    Bound,
    Requested,
    PickedUp,
    Applied,
    Approved,
    Denied,
    Reissued,
    Rotated,
    Enrolled,
    KeyRemoved,
    Revoked,
    Transferred,
    Pruned,
    Tunnelled,
}

/// Each gets an Event of its own: merging them into a series would lose actors.
pub fn record(app: &App, grant: &Grant, action: Action, actor: &str) {
    let (name, reason) = (grant.name_any(), format!("{action:?}"));
    tracing::info!(
        action = reason,
        actor,
        grant = name,
        subject = grant.spec.holder().subject,
        "audit"
    );
    metrics::grant_action(&reason);
    let message = format!("{reason} by {actor}");
    let (client, grant) = (app.client.clone(), grant.object_ref(&()));
    // The answer must not wait for it: a pickup's token is already spent.
    app.background.spawn(async move {
        Recorder::new(&client, manager::GATEWAY)
            .publish(grant, Note::normal(&reason, &message))
            .await;
    });
}
