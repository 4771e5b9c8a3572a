//! The sweep's faults that befall a whole cluster: its etcd is restored, or cloned.
//!
//! Each restarts servers, so one serves several konnectors, each with an object of every history.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use jiff::Timestamp;
use kbind_e2e::{Backup, Cluster, Context, Environment, Options, Result, ensure};

use crate::{
    cases::{Case, case},
    clone,
    consumer::Consumer,
    leaders::{Replicas, revive_during},
    model::Model,
    party::Party,
    site::{Clusters, Site, await_object, await_served, one_at_a_time},
};

/// A service that runs through a restore has put things right within this.
const NOTICE: Duration = Duration::from_mins(1);
/// A konnector that starts in a restored or cloned cluster writes nothing for this long.
pub const WAIT: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
enum Step {
    Order,
    /// A status and a Secret.
    Answer,
    Delete,
    DeleteSlowly,
    Release,
}
use Step::{Answer, Delete, DeleteSlowly, Order, Release};

const BEFORE: usize = 0;
const AFTER: usize = 1;
/// An object's name, and what happens to it before the backup and after.
const HISTORIES: &[(&str, [&[Step]; 2])] = &[
    ("untouched", [&[Order, Answer], &[]]),
    ("edited", [&[Order, Answer], &[Order, Answer]]),
    ("answered", [&[Order], &[Answer]]),
    ("created", [&[], &[Order, Answer]]),
    ("deleted", [&[Order, Answer], &[Delete]]),
    ("replaced", [&[Order, Answer], &[Delete, Order, Answer]]),
    ("leaving", [&[Order, DeleteSlowly], &[Release]]),
    ("succeeded", [&[Order, DeleteSlowly], &[Release, Order]]),
];

pub fn cases(clusters: &Clusters) -> Vec<Case<'_>> {
    vec![
        case("Restore of the provider", provider(clusters)),
        case("Restore of the consumer", consumer(clusters)),
        case("Clone of the consumer", cloned(clusters)),
    ]
}

/// Copying etcd's files blocks, and all cases share one thread.
async fn aside<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(work())).await?
}

/// A backup of one cluster's etcd.
pub struct Snapshot {
    backup: Backup,
    cluster: Cluster,
    taken: Timestamp,
}

impl Snapshot {
    pub async fn take(cluster: &Cluster) -> Result<Self> {
        let source = cluster.clone();
        Ok(Self {
            backup: aside(async move || source.backup()).await?,
            cluster: cluster.clone(),
            taken: Timestamp::now(),
        })
    }

    /// Takes the cluster back, and waits until it serves the site's widgets again.
    pub async fn restore(&self, site: &Site) -> Result<()> {
        let (cluster, backup) = (self.cluster.clone(), self.backup.clone());
        one_at_a_time(aside(async move || cluster.restore(&backup).await)).await?;
        await_served(&self.cluster, site).await
    }

    pub async fn start_clone(&self) -> Result<Cluster> {
        let options = Options::default().clone_of(&self.backup);
        one_at_a_time(aside(async move || options.start().await)).await
    }

    /// Waits for a renewal of the consumer's Lease that the backup does not know of.
    pub async fn await_renewal(&self, consumer: &Consumer) -> Result<()> {
        let is_later = |time: &str| time.parse().is_ok_and(|time: Timestamp| time > self.taken);
        await_object(&consumer.lease(), |lease| {
            lease["spec"]["renewTime"].as_str().is_some_and(is_later)
        })
        .await
        .map(drop)
    }
}

/// One as the chart runs it, with issued credentials and a consumer ID. And one that has neither,
/// and that no lost election ends, so that it lives through a restore of its own cluster.
async fn parties(provider: &Cluster, consumer: &Cluster) -> Result<Vec<Party>> {
    let issued = Site::issued(provider, &["widgets"], &[]).await?;
    let (hand_made, id) = (Site::hand_made(provider).await?, consumer.uid().await?);
    Ok(vec![
        Party::new(Replicas::start(&issued, consumer, "prod").await?),
        Party::new(Replicas::alone(&hand_made, consumer, &id).await?),
    ])
}

async fn each(parties: &mut [Party], work: impl AsyncFn(&mut Party) -> Result<()>) -> Result<()> {
    let all = replicas(parties);
    let work = try_join_all(parties.iter_mut().map(|party| work(party)));
    revive_during(all.iter().map(Rc::as_ref).collect(), work).await?;
    Ok(())
}

fn replicas(parties: &[Party]) -> Vec<Rc<Replicas>> {
    parties.iter().map(|party| party.replicas.clone()).collect()
}

/// Plays one half of every history.
async fn play(party: &mut Party, half: usize) -> Result<()> {
    if half == BEFORE {
        party.bind().await?;
    }
    for index in 0..3 {
        let edit = u64::try_from(10 * half + index)?;
        party.set_input(edit).await?;
        for (name, halves) in HISTORIES {
            match halves[half].get(index) {
                Some(Order) => party.order(name, edit).await?,
                Some(Answer) => {
                    party.set_status(name, edit).await?;
                    party.set_login(name, edit).await?;
                }
                Some(Delete) => party.delete(name).await?,
                Some(DeleteSlowly) => party.delete_slowly(name).await?,
                Some(Release) => party.release(name).await?,
                None => {}
            }
        }
        party.converge().await?;
    }
    party.settle().await
}

fn models(parties: &[Party]) -> Vec<Model> {
    parties.iter().map(|party| party.model.clone()).collect()
}

/// Requires that a party gets to its model, and deletes nothing that was there at `began`. Gives
/// the time at which it got there.
async fn recover(party: &mut Party, began: Instant) -> Result<Instant> {
    party.converge().await?;
    let recovered = Instant::now();
    party.settle().await?;
    let check = async {
        // Until all its watches have noticed, it may deliver a Secret to an object that is gone.
        let mut delivered = Vec::new();
        for exchange in party.replicas.exchanges().filter(|e| e.arrived > began) {
            let request = &exchange.request;
            let object = (request.namespace.clone(), request.name.clone());
            if request.name.ends_with("-login") && exchange.code() == Some(201) {
                delivered.push(object);
            } else if request.method == "DELETE" && exchange.succeeded() {
                ensure!(delivered.contains(&object), "the restore led to {request}");
            }
        }
        Ok(())
    };
    party.consumer().explain(check).await?;
    Ok(recovered)
}

fn noticed(what: &str, took: Duration) -> Result<()> {
    println!("{what} was put right in {took:.0?}");
    ensure!(took < NOTICE, "{what} took {took:.0?} to be put right");
    Ok(())
}

/// Every watch still hears, and a deletion still deletes.
async fn goes_on(party: &mut Party) -> Result<()> {
    party.tidy_up().await?;
    party.order("untouched", 100).await?;
    party.set_status("untouched", 100).await?;
    party.set_login("untouched", 100).await?;
    party.set_input(100).await?;
    party.delete("edited").await?;
    party.settle().await
}

async fn provider(clusters: &Clusters) -> Result<()> {
    let (provider, consumer) = (
        one_at_a_time(Cluster::start()).await?,
        &clusters.consumers[1],
    );
    let _issuer = Environment::provider()
        .start_on(&provider, [Cluster::issuer])
        .await?;
    let mut parties = parties(&provider, consumer).await?;
    // The backup has its Grant, but not its Lease, claim or namespace, which the issuer must make again.
    let site = Site::issued(&provider, &["widgets"], &[]).await?;
    each(&mut parties, async |party| play(party, BEFORE).await).await?;
    parties.push(Party::new(Replicas::alone(&site, consumer, "prod").await?));
    let (snapshot, saved) = (Snapshot::take(&provider).await?, models(&parties));
    each(&mut parties, async |party| {
        if party.consumer().site.tag == site.tag {
            play(party, BEFORE).await?;
        }
        play(party, AFTER).await
    })
    .await?;

    let began = Instant::now();
    snapshot.restore(&site).await?;
    let restored = Instant::now();
    for (party, saved) in parties.iter_mut().zip(&saved) {
        party.model.restore_provider(saved);
    }
    each(&mut parties, async |party| {
        let took = recover(party, began).await? - restored;
        noticed("a restore of the provider", took)?;
        goes_on(party).await
    })
    .await
}

async fn consumer(clusters: &Clusters) -> Result<()> {
    let consumer = one_at_a_time(Cluster::start()).await?;
    consumer.install_konnector(Environment::any_api()).await?;
    let mut parties = parties(&clusters.provider, &consumer).await?;
    each(&mut parties, async |party| play(party, BEFORE).await).await?;
    let (snapshot, saved) = (Snapshot::take(&consumer).await?, models(&parties));
    each(&mut parties, async |party| {
        play(party, AFTER).await?;
        snapshot.await_renewal(party.consumer()).await
    })
    .await?;

    // No real restore is over within the 10 s after which a leader ends.
    let (began, elected) = (Instant::now(), parties[0].replicas.clone());
    elected.all().for_each(|replica| replica.relay.refuse());
    snapshot.restore(&elected.consumer.site).await?;
    for replica in elected.all() {
        replica.restart()?;
        replica.relay.reopen();
    }
    let restored = Instant::now();
    for (party, saved) in parties.iter_mut().zip(&saved) {
        party.model.restore_consumer(saved);
    }
    each(&mut parties, async |party| {
        let took = recover(party, began).await? - restored;
        if Rc::ptr_eq(&party.replicas, &elected) {
            waited(&elected, restored)?;
        } else {
            noticed("a restore of the consumer", took)?;
        }
        goes_on(party).await
    })
    .await
}

/// Requires that the first leader after the restore left the provider alone for [`WAIT`].
fn waited(replicas: &Replicas, restored: Instant) -> Result<()> {
    let mut terms = replicas.terms().into_iter();
    let term = terms.find(|term| term.began > restored);
    let mut exchanges = replicas.consumer.remote.exchanges().into_iter();
    let write = exchanges.find(|e| e.connected > restored && e.request.is_write());
    let (term, write) = term.zip(write).context("no new leader has written")?;
    let wait = write.arrived - term.began;
    println!("a restored consumer waited {wait:.0?}");
    ensure!(wait >= WAIT, "it sent {} after {wait:.0?}", write.request);
    Ok(())
}

async fn cloned(clusters: &Clusters) -> Result<()> {
    let consumer = &clusters.consumers[1];
    let mut parties = parties(&clusters.provider, consumer).await?;
    each(&mut parties, async |party| play(party, BEFORE).await).await?;
    let (snapshot, all) = (Snapshot::take(consumer).await?, replicas(&parties));
    each(&mut parties, async |party| play(party, AFTER).await).await?;

    let began = Instant::now();
    let originals: Vec<_> = all.iter().map(Rc::as_ref).collect();
    revive_during(originals.clone(), clone::is_fenced(&snapshot, &originals)).await?;
    each(&mut parties, async |party| {
        recover(party, began).await?;
        goes_on(party).await
    })
    .await
}
