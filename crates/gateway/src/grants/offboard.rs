//! Ending all that one person has. One that is cut off is finished by asking again.

use futures::future::try_join_all;
use kube::ResourceExt;

use super::{await_cache, edit, list, revoke};
use crate::{app::App, error::Result, login::Caller};

/// Says whether the issuer has confirmed that all of their own access has ended.
pub async fn offboard(app: &App, caller: &Caller, subject: &str) -> Result<bool> {
    caller.require_admin("off-board a person")?;
    app.login.logouts.end(subject, None).await?;
    tracing::info!(
        action = "Offboarded",
        actor = caller.subject(),
        subject,
        "audit"
    );
    let mut own = Vec::new();
    for grant in list(app).await? {
        if grant.spec.holder().subject == subject {
            own.push(grant.name_any());
        } else if grant.clone().withdraw_offers(subject) {
            let withdrawn = edit(app, grant, |grant| {
                grant.withdraw_offers(subject);
                Ok(())
            });
            await_cache(app, &withdrawn.await?).await;
        }
    }
    let revoked = try_join_all(own.iter().map(|name| revoke(app, caller, name, ""))).await?;
    Ok(revoked.iter().all(|(_, has_ended)| *has_ended))
}
