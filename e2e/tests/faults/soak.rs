//! Random edits on two consumers among random faults, checked against a model.
//!
//! Both consumers use one bundle and the same names, each with two replicas. The clusters are the
//! soak's own, since they are restarted and restored.

use std::{ops::RangeFrom, time::Duration};

use fastrand::Rng;
use kbind_e2e::{Result, is_full};
use nix::sys::signal::Signal;

use crate::{
    cases, clone,
    leaders::{Replicas, revive_during},
    party::Party,
    restores::Snapshot,
    site::{Clusters, Site, await_served},
};

const NAMES: usize = 6;
const STEP: Duration = Duration::from_millis(250);
/// A round has each fault once, with this many steps after each. In the first the faults pile up,
/// and in the last a new leader has time to get to work between them.
const ROUNDS: [usize; 4] = [16, 32, 48, 80];

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    /// SIGTERM, so the Lease is handed over.
    StopLeader,
    /// From its own cluster, until the round ends.
    CutOffLeader,
    ProviderRefuses,
    ProviderIsSilent,
    RestartProvider,
    RestartConsumer,
}

struct Soak {
    site: Site,
    parties: [Party; 2],
    rng: Rng,
    edits: RangeFrom<u64>,
}

pub async fn run() -> Result<()> {
    let clusters = Clusters::named("soak").await?;
    let site = Site::issued(&clusters.provider, &["widgets"], &[]).await?;
    let start = async |index: usize| {
        let id = format!("consumer-{index}");
        let mut party = Party::new(Replicas::start(&site, &clusters.consumers[index], &id).await?);
        party.bind().await?;
        // Every backup has it.
        party.set_input(0).await?;
        anyhow::Ok(party)
    };
    let mut soak = Soak {
        parties: tokio::try_join!(start(0), start(1))?.into(),
        site,
        rng: Rng::with_seed(cases::seed()?),
        edits: 1..,
    };
    let [a, b] = soak.parties.each_ref().map(|party| party.replicas.clone());
    let rounds = async {
        let rounds = if is_full()? { ROUNDS.len() } else { 1 };
        for steps in ROUNDS.into_iter().take(rounds) {
            Box::pin(soak.round(steps)).await?;
        }
        Ok(())
    };
    revive_during(vec![&a, &b], rounds).await?;
    for Party { replicas, model } in &soak.parties {
        let terms = replicas.terms().len();
        let deletions: usize = model.deleted.values().sum();
        println!("soak: {terms} leaders, {deletions} deletions");
    }
    Ok(())
}

impl Soak {
    /// The model can follow a restore only from one state of rest to another, so the restores come
    /// last. The edits go on before any service has noticed.
    async fn round(&mut self, steps: usize) -> Result<()> {
        self.edit(steps).await?;
        self.settle().await?;
        let restored = self.rng.usize(..2);
        let original = self.parties[1 - restored].replicas.clone();
        let saved = self.parties.each_ref().map(|party| party.model.clone());
        let provider = Snapshot::take(&self.site.provider).await?;
        let consumer = Snapshot::take(&self.parties[restored].consumer().cluster).await?;
        let cloned = Snapshot::take(&original.consumer.cluster).await?;

        self.suffer_each_fault(steps).await?;

        println!("soak: consumer {restored} is restored, and the other is cloned");
        let restore = async {
            consumer.restore(&self.site).await?;
            let model = &mut self.parties[restored].model;
            model.restore_consumer(&saved[restored]);
            self.recover(steps).await
        };
        let originals = [&*original];
        tokio::try_join!(restore, clone::is_fenced(&cloned, &originals))?;
        self.settle().await?;

        println!("soak: the provider is restored");
        provider.restore(&self.site).await?;
        for (party, saved) in self.parties.iter_mut().zip(&saved) {
            party.model.restore_provider(saved);
        }
        self.recover(steps).await
    }

    async fn suffer_each_fault(&mut self, steps: usize) -> Result<()> {
        let mut faults = [
            Fault::KillLeader,
            Fault::StopLeader,
            Fault::CutOffLeader,
            Fault::ProviderRefuses,
            Fault::ProviderIsSilent,
            Fault::RestartProvider,
            Fault::RestartConsumer,
        ];
        self.rng.shuffle(&mut faults);
        for fault in faults {
            let victim = self.rng.usize(..2);
            println!("soak: {fault:?} for consumer {victim}");
            suffer(&self.parties[victim].replicas, fault).await?;
            self.edit(steps).await?;
            self.parties[victim].consumer().remote.cut();
        }
        for party in &self.parties {
            party.replicas.relays().iter().for_each(|relay| relay.cut());
        }
        self.settle().await
    }

    async fn recover(&mut self, steps: usize) -> Result<()> {
        self.edit(steps).await?;
        self.settle().await?;
        let [a, b] = &mut self.parties;
        tokio::try_join!(a.tidy_up(), b.tidy_up()).map(drop)
    }

    async fn edit(&mut self, steps: usize) -> Result<()> {
        for number in self.edits.by_ref().take(steps) {
            for party in &mut self.parties {
                edit(party, self.rng.fork(), number).await?;
            }
            tokio::time::sleep(STEP).await;
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        let [a, b] = &mut self.parties;
        tokio::try_join!(a.settle(), b.settle()).map(drop)
    }
}

async fn suffer(replicas: &Replicas, fault: Fault) -> Result<()> {
    let (consumer, leader) = (&replicas.consumer, replicas.leader()?);
    match fault {
        Fault::KillLeader => leader.restart()?,
        Fault::StopLeader if leader.has_exited()? => {}
        Fault::StopLeader => leader
            .service
            .borrow_mut()
            .process()?
            .signal(Signal::SIGTERM)?,
        Fault::CutOffLeader => leader.relay.swallow(),
        Fault::ProviderRefuses => consumer.remote.refuse(),
        Fault::ProviderIsSilent => consumer.remote.swallow(),
        Fault::RestartProvider | Fault::RestartConsumer => {
            let cluster = match fault {
                Fault::RestartProvider => &consumer.site.provider,
                _ => &consumer.cluster,
            };
            cluster.stop_api_server()?;
            cluster.start_api_server().await?;
            await_served(cluster, &consumer.site).await?;
        }
    }
    Ok(())
}

/// One thing that a user or the provider's operator does.
async fn edit(party: &mut Party, mut rng: Rng, edit: u64) -> Result<()> {
    let name = &format!("w{}", rng.usize(..NAMES));
    let seen = party.copy(name).try_get().await?;
    seen.iter().try_for_each(|copy| party.model.note(copy))?;
    if !party.model.widgets.contains_key(name) {
        // One that is still being deleted keeps its name.
        if party.object(name).try_get().await?.is_none() {
            party.order(name, edit).await?;
        }
        return Ok(());
    }
    let has_copy = seen.is_some() && !party.model.stranded.contains_key(name);
    match rng.u8(..10) {
        0..2 => party.delete(name).await,
        2..5 if has_copy => party.set_status(name, edit).await,
        5 if has_copy => party.set_login(name, edit).await,
        6 => party.set_input(edit).await,
        _ => party.order(name, edit).await,
    }
}
