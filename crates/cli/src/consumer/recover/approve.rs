//! The first step of a recovery: a rebuilt cluster has a new key, which its Grants do not list.

use kbind_api::conditions::Reason;
use kbind_api::core::Connection;
use kube::ResourceExt;

use crate::cluster::Cluster;
use crate::consumer::{Readiness, SEE_CHECK};
use crate::failure::{Failure, Result};
use crate::options::{Consent, Global};
use crate::wait::{self, Poll};
use crate::{account, keys, screen};

/// Approves the cluster's key for each Connection, and says whether the user agreed to that.
pub async fn all(
    cluster: &Cluster,
    connections: &[Connection],
    consent: &Consent,
    global: &Global,
) -> Result<bool> {
    let mut approvals = Vec::new();
    for connection in connections {
        let key = connection
            .status
            .as_ref()
            .and_then(|it| it.public_key.as_ref());
        let Some((wanted, key)) = connection.spec.gateway.as_ref().zip(key) else {
            continue;
        };
        let (url, grant) = (&wanted.url, &wanted.grant);
        screen::note(&format!(
            "The Grant {grant} at {url} does not list this cluster's key yet"
        ));
        let gateway = account::session(global)
            .ok()
            .filter(|it| it.address.is(url));
        let gateway = gateway.ok_or_else(|| {
            Failure::new(format!("you are not logged in to {url}")).next(format!(
                "Run `kbind login {url}`, or ask a member of the tenant to run `kbind clusters approve {grant} {key}`."
            ))
        })?;
        approvals.push((connection.name_any(), gateway, grant, key));
    }
    if !consent.ask("Approve this cluster, so that it can compare both sides?")? {
        return Ok(false);
    }
    for (_, gateway, grant, key) in &approvals {
        keys::enrol(gateway, grant, key).await?;
    }
    for (name, ..) in &approvals {
        wait::until("a token", global.timeout, SEE_CHECK, async || {
            let connection = cluster.get_as::<Connection>(None, name).await?;
            let readiness = connection.as_ref().map(Readiness::connection);
            let refused = readiness.filter(|it| it.is(Reason::KeyNotApproved));
            Ok(refused.map_or(Poll::Done(()), |it| Poll::Pending(it.message)))
        })
        .await?;
    }
    screen::done("Approved. `kbind clusters remove` ends the key of the lost cluster");
    Ok(true)
}
