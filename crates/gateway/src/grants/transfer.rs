//! Handing a tenant to a team. Each of its Grants gets the team as its owner, and keeps its name.
//!
//! The Grants are written one by one, so a transfer that is cut off is finished by asking again.

use kbind_api::{
    gateway::TransferRequest,
    iam::{Grant, Identity},
};
use kube::ResourceExt;

use super::{
    ATTEMPTS,
    audit::{self, Action},
    await_cache, edit, limit, list,
    manage::{find_live, grace_period},
    pickup,
    tenant::Tenants,
};
use crate::{
    app::App,
    error::{Error, Result, quoted},
    login::Caller,
};

/// Gives the tenant's Grants: as they now are or, in a dry run, as they were.
pub async fn transfer(
    app: &App,
    caller: &Caller,
    name: &str,
    request: &TransferRequest,
) -> Result<Vec<Grant>> {
    let grace = grace_period(request.grace_period_seconds)?;
    let named = find_live(app, caller, name).await?;
    let team = team(caller, &named, request.group.trim())?;
    // The former owner may bind again meanwhile, so it ends only with a list that shows nothing left.
    for _ in 0..ATTEMPTS {
        let mut grants = of_tenant(app, &named).await?;
        check(app, caller, &named, &grants, &team)?;
        let is_moved = |grant: &Grant| grant.spec.holder().subject == team.subject;
        if grants.iter().any(|it| !it.uses_keys() && !is_moved(it)) {
            super::tunnel::check_static(app)?;
        }
        if request.dry_run || grants.iter().all(is_moved) {
            return Ok(grants);
        }
        grants.retain(|grant| !is_moved(grant));
        for grant in grants {
            hand_over(app, caller, grant, &team, grace).await?;
        }
    }
    Err(super::contended(name))
}

async fn of_tenant(app: &App, named: &Grant) -> Result<Vec<Grant>> {
    let mut grants = list(app).await?;
    let (subject, id) = (
        &named.spec.identity.subject,
        named.spec.consumer_id.as_deref(),
    );
    grants.retain(|it| it.belongs_to(subject, id));
    Ok(grants)
}

async fn hand_over(
    app: &App,
    caller: &Caller,
    grant: Grant,
    team: &Identity,
    grace: u32,
) -> Result<()> {
    let former = grant.spec.holder().subject.clone();
    let grant = edit(app, grant, |grant| {
        if grant.spec.holder().subject != former {
            return Err(super::contended(&grant.name_any()));
        }
        grant.spec.owner = Some(team.clone());
        // A suspended Grant keeps its token, and has no sync that would need a grace period.
        if !grant.uses_keys() {
            grant.rotate(if grant.spec.is_approved() { grace } else { 0 });
        }
        pickup::withdraw(grant);
        grant.withdraw_codes(None);
        Ok(())
    })
    .await?;
    let actor = format!("{}, from {former} to {}", caller.subject(), team.subject);
    audit::record(app, &grant, Action::Transferred, &actor);
    await_cache(app, &grant).await;
    Ok(())
}

/// The new owner. An admin may name a team that they are not in.
fn team(caller: &Caller, grant: &Grant, group: &str) -> Result<Identity> {
    let (subject, groups) = match caller.team_subject(group) {
        Ok(subject) => (subject, caller.groups.clone()),
        Err(_) if caller.admin && crate::login::is_team_name(group) => {
            let holder = grant.spec.holder().subject.trim_start_matches("group:");
            let issuer = holder.split_once('#').map_or(&*caller.issuer, |it| it.0);
            (format!("group:{issuer}#{group}"), Vec::new())
        }
        Err(refusal) => return Err(refusal),
    };
    Ok(Identity {
        subject,
        display_name: Some(group.to_owned()),
        groups,
    })
}

fn check(
    app: &App,
    caller: &Caller,
    named: &Grant,
    grants: &[Grant],
    team: &Identity,
) -> Result<()> {
    let (id, group) = (named.spec.consumer_id.as_deref(), quoted(team.short_name()));
    let tenants = Tenants::of(&app.caches, id)?;
    let mut held = tenants.held_by(&team.subject);
    if held.any(|name| name != named.spec.identity.subject) {
        return Err(Error::conflict(format!(
            "team {group} already has a tenant under the cluster name (consumerID) {}, and two cannot be merged; if that one is not needed, revoke its Grants and have an admin run `kbind admin purge`",
            quoted(id.unwrap_or_default())
        )));
    }
    let mut moving = grants.to_vec();
    moving.retain(|grant| grant.spec.holder().subject != team.subject);
    for (earlier, grant) in moving.iter_mut().enumerate() {
        let (name, export) = (grant.name_any(), &grant.spec.export_name);
        if !caller.oversees(&grant.spec.holder().subject) {
            return Err(Error::forbidden(format!(
                "Grant {name} of this tenant is not yours; ask its owner or an admin to transfer it"
            )));
        }
        if app
            .caches
            .exports
            .get(export)?
            .is_some_and(|it| !it.admits(team))
        {
            return Err(Error::forbidden(format!(
                "Export {export} is not open to team {group}; ask the provider's admin to add it, or revoke Grant {name} first"
            )));
        }
        grant.spec.owner = Some(team.clone());
        if limit::cached_others(app, grant)? + earlier >= app.flags.max_grants_per_subject {
            return Err(limit::full(app, grant));
        }
    }
    Ok(())
}
