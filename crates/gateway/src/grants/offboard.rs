//! Ending all that one person has. One that is cut off is finished by asking again.

use futures::future::join_all;
use kbind_api::iam::Grant;
use kube::ResourceExt;

use super::{edit, list, read, revoke};
use crate::{app::App, error::Result, login::Caller};

/// A Grant of theirs is still there afterwards if the issuer has not confirmed its revocation.
pub async fn offboard(app: &App, caller: &Caller, subject: &str) -> Result<()> {
    caller.require_admin("off-board a person")?;
    app.login.logouts.end(subject, None).await?;
    tracing::info!(
        action = "Offboarded",
        actor = caller.subject(),
        subject,
        "audit"
    );
    let ends = list(app).await?.into_iter();
    let ends = ends.map(|grant| end(app, caller, subject, grant));
    join_all(ends).await.into_iter().collect()
}

/// Ends what the person has of one Grant. Someone else may be revoking it just now.
async fn end(app: &App, caller: &Caller, subject: &str, grant: Grant) -> Result<()> {
    let name = grant.name_any();
    let outcome = if grant.spec.holder().subject == subject {
        revoke(app, caller, &name, "").await.map(drop)
    } else if grant.clone().withdraw_offers(subject) {
        let withdraw = |grant: &mut Grant| {
            grant.withdraw_offers(subject);
            Ok(())
        };
        edit(app, grant, withdraw).await.map(drop)
    } else {
        Ok(())
    };
    let stands = |it: Grant| it.metadata.deletion_timestamp.is_none();
    match outcome {
        Err(error) if read(app, &name).await?.is_some_and(stands) => Err(error),
        _ => Ok(()),
    }
}
