//! At most one replica leads, and it stops before another can start.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use kbind_e2e::{Result, TIMEOUT, bail, ensure, eventually, json};
use kbind_service::leader::Elector;
use tokio::time::timeout;

use crate::relayed;

/// How long a standby waits for a Lease that is neither renewed nor released.
const LEASE_DURATION: Duration = Duration::from_secs(15);

#[tokio::test]
async fn one_of_two_leads_and_the_other_takes_over_as_soon_as_it_releases() -> Result<()> {
    let (_relay, client, namespace) = relayed("leaders").await?;
    let standing_by = Cell::new(0);
    let candidate = || {
        Box::pin(async {
            let mut elector = Elector::new(client.clone(), &namespace, "lease");
            elector.win(|| standing_by.set(standing_by.get() + 1)).await;
            elector
        })
    };
    let (Either::Left((leader, mut standby)) | Either::Right((leader, mut standby))) =
        timeout(TIMEOUT, select(candidate(), candidate())).await?;
    let has_looked_twice = eventually("the other to stand by", async || {
        ensure!(standing_by.get() >= 2);
        Ok(())
    });
    tokio::select! {
        _ = &mut standby => bail!("both lead"),
        outcome = has_looked_twice => outcome?,
    }

    leader.release().await;
    let successor = timeout(LEASE_DURATION / 2, standby).await?;
    assert!(successor.predecessor().is_some_and(|last| last.resigned));
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_lease_is_taken_gives_up_and_leaves_it_to_the_taker() -> Result<()> {
    let (relay, client, namespace) = relayed("leaders").await?;
    let mut elector = Elector::new(client, &namespace, "lease");
    timeout(TIMEOUT, elector.win(|| {})).await?;
    let lease = relay
        .cluster()
        .object("leases.coordination.k8s.io", &namespace, "lease");
    lease
        .patch(json!({"spec": {"holderIdentity": "rival"}}))
        .await?;

    let why = timeout(LEASE_DURATION, elector.hold()).await?;
    assert_eq!(why, "another replica took the Lease lease");
    elector.release().await;
    assert_eq!(lease.get().await?["spec"]["holderIdentity"], "rival");
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_renew_keeps_trying_and_gives_up_before_its_lease_ends() -> Result<()>
{
    let (relay, client, namespace) = relayed("leaders").await?;
    let mut elector = Elector::new(client, &namespace, "lease");
    let began = Instant::now();
    timeout(TIMEOUT, elector.win(|| {})).await?;
    relay.swallow();

    let why = timeout(LEASE_DURATION, elector.hold()).await?;
    assert_eq!(why, "could not renew the Lease lease in time");
    assert!(began.elapsed() >= Duration::from_secs(10));
    Ok(())
}
