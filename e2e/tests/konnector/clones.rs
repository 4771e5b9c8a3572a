//! Clones and restores of the consumer's etcd, which keep the cluster's identity.

use std::time::Duration;

use kbind_e2e::{
    Backup, Cluster, Environment, Object, Options, Result, Service, binary, ensure, eventually,
    eventually_within, json,
};
use tokio::time::timeout;

use crate::pair::{Pair, QUIET, annotation, is_held, provider};
use crate::related::rule;

/// The wait of 45 s, on a busy machine.
const WAIT: Duration = Duration::from_secs(100);
/// Well under it.
const NO_WAIT: Duration = Duration::from_secs(35);

/// A consumer of its own, since its etcd is copied.
async fn production() -> Result<Pair> {
    let (provider, consumer) =
        tokio::try_join!(provider(), Environment::open_consumer().cluster())?;
    Pair::between(provider, consumer).await
}

async fn konnector(cluster: &Cluster, pair: &Pair, flags: &[&str]) -> Result<Service> {
    let shard = format!("--watch-label-selector=test={}", pair.name);
    let launch = cluster.konnector().args([shard]);
    launch.args(flags.iter().copied()).start().await
}

/// The same names in a clone of the consumer. Its konnector serves nothing yet.
async fn clone_of(pair: &Pair, backup: &Backup) -> Result<Pair> {
    let consumer = Options::default().clone_of(backup).start().await?;
    let idle = consumer.konnector().args(["--watch-label-selector=no"]);
    Ok(Pair {
        provider: pair.provider.clone(),
        konnector: idle.spawn().await?,
        consumer,
        name: pair.name.clone(),
        group: pair.group.clone(),
        token: pair.token.clone(),
    })
}

/// A restart renews the Lease, which saves waiting for the next heartbeat.
async fn renew(pair: &mut Pair, n: u32) -> Result<()> {
    pair.konnector.restart().await?;
    let synced = pair.synced("w", json!({"n": n}));
    timeout(NO_WAIT, synced).await?.map(drop)
}

async fn fenced(connection: &Object) -> Result<String> {
    connection
        .condition("Ready", "False", "ConsumerIDInUse")
        .await
}

#[tokio::test]
async fn a_clone_writes_nothing_and_stays_fenced_until_it_takes_over() -> Result<()> {
    let rules = [rule("secrets", "FromConsumer", json!({"names": ["in"]}))];
    let mut old = production()
        .await?
        .ready(json!({}), json!({"relatedResources": rules}))
        .await?;
    let (_, sent) = old.secret_in(&old.consumer, "in", json!({})).await?;
    let (_, copy) = old.synced("w", json!({"n": 1})).await?;
    let (_, doomed) = old.synced("doomed", json!({})).await?;
    let (uid, doomed_uid) = (copy.uid().await?, doomed.uid().await?);
    sent.exists().await?;
    let backup = old.consumer.backup()?;
    renew(&mut old, 2).await?;

    // Production is down, so whatever reaches the provider is the clone's.
    let mut clone = clone_of(&old, &backup).await?;
    old.konnector.kill();
    let mark = old.provider.audit_mark()?;
    let here = |resource: &str, name| clone.consumer.object(resource, &old.name, name);
    let deleted = here(&old.api(), "doomed");
    deleted.delete().await?;
    here("secrets", "in").delete().await?;
    clone.konnector = konnector(&clone.consumer, &old, &["--leader-elect"]).await?;
    let says_why = |c: &kbind_e2e::Value| c["status"].to_string().contains("restore or a clone");
    clone.connection().eventually("the wait", says_why).await?;
    let renamed = clone.connect_again(json!({})).await?;
    renamed.eventually("the wait", says_why).await?;
    deleted.stays(QUIET, "held", is_held).await?;
    let mut requests = old.provider.requests_since(mark)?;
    requests.retain(|request| {
        old.concerns(request) && !matches!(&*request.verb, "get" | "list" | "watch")
    });
    ensure!(requests.is_empty(), "{requests:#?}");

    renew(&mut old, 3).await?;
    ensure!(fenced(&clone.connection()).await?.contains("clone"));
    fenced(&renamed).await?;
    deleted.gone().await?;

    // A fresh leader Lease, and a bundle that is deleted and applied again, change nothing.
    clone.konnector.stop().await?;
    clone.konnector.restart().await?;
    let lease = old.leases().await?[0]["metadata"]["uid"].clone();
    for object in [clone.binding(), clone.connection(), renamed] {
        object.delete().await?;
        object.gone().await?;
    }
    fenced(&clone.connect(json!({})).await?).await?;
    clone.bind(json!({})).await?;
    ensure!(old.leases().await?.len() == 1 && old.leases().await?[0]["metadata"]["uid"] == lease);
    old.synced("w", json!({"n": 4})).await?;
    tokio::try_join!(
        old.survives(&doomed, &doomed_uid),
        sent.stays(QUIET, "there", |_| true),
        copy.stays(QUIET, "production's", |c| c["spec"]["n"] == 4),
    )?;
    old.connection().ready().await?;

    kbind_e2e::Run::new(binary("kbind")?)
        .args(["recover", "--yes"])
        .env("KUBECONFIG", clone.consumer.kubeconfig())
        .ok()
        .await?;
    fenced(&old.connection()).await?;
    deleted.exists().await?;
    clone.synced("w", json!({"n": 5})).await?;
    clone.survives(&copy, &uid).await
}

#[tokio::test]
async fn a_clone_taken_since_the_last_renewal_is_fenced_and_production_is_not() -> Result<()> {
    let old = production()
        .await?
        .ready(json!({"consumerID": "prod"}), json!({}))
        .await?;
    let (_, copy) = old.synced("w", json!({"n": 1})).await?;
    let (uid, backup) = (copy.uid().await?, old.consumer.backup()?);
    let mut clone = clone_of(&old, &backup).await?;
    // Starting a cluster takes a while, so its record is brought up to the last renewal.
    let leases = "leases.coordination.k8s.io";
    for record in old.consumer.list(leases, "kbind", "").await? {
        let name = record["metadata"]["name"].as_str().unwrap_or_default();
        let marks = json!({"core.kbind.io/renewal": annotation(&record, "renewal")});
        let patch = json!({"metadata": {"annotations": marks}, "spec": record["spec"]});
        clone
            .consumer
            .object(leases, "kbind", name)
            .patch(patch)
            .await?;
    }
    clone
        .consumer
        .object(&old.api(), &old.name, "w")
        .delete()
        .await?;
    let before = old.connection().get().await?;
    clone.konnector = konnector(&clone.consumer, &old, &[]).await?;
    fenced(&clone.connection()).await?;
    old.synced("w", json!({"n": 2})).await?;
    assert_eq!(old.connection().get().await?["status"], before["status"]);
    old.survives(&copy, &uid).await
}

#[tokio::test]
async fn a_restore_with_no_rival_resumes_by_itself() -> Result<()> {
    let mut pair = production().await?.ready(json!({}), json!({})).await?;
    let (_, copy) = pair.synced("w", json!({"n": 1})).await?;
    let (uid, backup) = (copy.uid().await?, pair.consumer.backup()?);
    let restored = async || {
        eventually_within(WAIT, "the restored spec", async || {
            ensure!(copy.get().await?["spec"]["n"] == 1);
            Ok(())
        })
        .await
    };

    // A process that outlives the restore knows that the last renewal was its own.
    renew(&mut pair, 2).await?;
    pair.consumer.restore(&backup).await?;
    restored().await?;

    pair.synced("w", json!({"n": 3})).await?;
    pair.konnector.kill();
    pair.consumer.restore(&backup).await?;
    pair.konnector.restart().await?;
    pair.connection()
        .condition("Ready", "False", "Pending")
        .await?;
    ensure!(copy.get().await?["spec"]["n"] == 3);
    restored().await?;
    pair.binding().ready().await?;
    pair.survives(&copy, &uid).await
}

/// Go kbind and the first release leave no mark on a renewal, and no record of it.
#[tokio::test]
async fn without_a_record_the_leader_lease_tells_an_upgrade_from_a_clone() -> Result<()> {
    const LEASES: &str = "leases.coordination.k8s.io";
    let mut pair = Pair::bound().await?;
    let name = pair.leases().await?[0]["metadata"]["name"].take();
    let name = name.as_str().unwrap_or_default();
    let lease = pair.provider.object(LEASES, &pair.name, name);
    let election = format!("--leader-election-id={}", pair.name);
    let renewal = |time: &str| json!({"renewTime": format!("2020-01-01T00:{time}.000000Z")});
    for (led_until, is_clone) in [("10:20", false), ("05:00", true)] {
        pair.konnector.stop().await?;
        for record in pair.consumer.list(LEASES, "kbind", "").await? {
            let found = record["metadata"]["name"].as_str().unwrap_or_default();
            if found.contains(name) || found == pair.name {
                pair.consumer
                    .object(LEASES, "kbind", found)
                    .delete()
                    .await?;
            }
        }
        let unmarked = json!({"annotations": {"core.kbind.io/renewal": null}});
        lease
            .patch(json!({"metadata": unmarked, "spec": renewal("10:00")}))
            .await?;
        let metadata = json!({"namespace": "kbind", "name": pair.name});
        let leader = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": renewal(led_until)});
        pair.consumer.create(&leader).await?;
        pair.konnector = konnector(&pair.consumer, &pair, &["--leader-elect", &election]).await?;
        if !is_clone {
            timeout(NO_WAIT, pair.synced("w", json!({}))).await??;
        }
    }

    // By the next start the leader Lease is fresh.
    for start in 1..=2 {
        eventually("the wait", async || {
            ensure!(
                pair.konnector
                    .logs()
                    .matches("a restore or a clone")
                    .count()
                    == start
            );
            Ok(())
        })
        .await?;
        pair.connection()
            .condition("Ready", "False", "Pending")
            .await?;
        if start == 1 {
            pair.konnector.stop().await?;
            pair.konnector.restart().await?;
        }
    }
    lease.patch(json!({"spec": renewal("10:30")})).await?;
    fenced(&pair.connection()).await.map(drop)
}
