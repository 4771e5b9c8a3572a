//! Backups, rebuilt clusters, the fence, and stranded copies.

use kbind_e2e::{Result, ensure, json, saved};

use crate::pair::{Pair, QUIET, annotation, force_away, shows};
use crate::related::rule;

const STRANDED: &str = "core.kbind.io/stranded";

#[tokio::test]
async fn an_object_restored_from_a_backup_resumes_on_the_same_copy() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let (uid, backup) = (copy.uid().await?, saved(widget.get().await?));
    copy.set_status(json!({"phase": "Up"})).await?;
    for n in [2, 3] {
        pair.konnector.kill();
        force_away(&widget).await?;
        pair.consumer.create(&backup).await?;
        pair.konnector.restart().await?;
        widget
            .eventually("the status", |w| w["status"]["phase"] == "Up")
            .await?;
        pair.synced("w", json!({"n": n})).await?;
    }
    pair.survives(&copy, &uid).await
}

#[tokio::test]
async fn a_backup_restored_into_a_new_cluster_provisions_nothing_twice() -> Result<()> {
    let old = Pair::bound().await?;
    let (widget, copy) = old.synced("w", json!({"n": 1})).await?;
    let (before, backup) = (copy.get().await?, saved(widget.get().await?));
    let new = old
        .elsewhere()
        .await?
        .ready(json!({}), json!({"conflictPolicy": "Adopt"}))
        .await?;
    let restored = new.consumer.create(&backup).await?;
    ensure!(
        restored
            .condition("KbindSynced", "False", "OriginMismatch")
            .await?
            .contains("kbind recover")
    );
    copy.stays(QUIET, "untouched", |now| *now == before).await?;

    // The old cluster's identity is the ID that its copies carry.
    let id = old.consumer.uid().await?;
    let heir = new.connect_again(json!({"consumerID": id})).await?;
    new.bind(json!({"connectionRef": {"name": heir.name()}}))
        .await?;
    heir.condition("Ready", "False", "ConsumerIDInUse").await?;
    heir.annotate("core.kbind.io/take-over", &id).await?;
    old.connection()
        .condition("Ready", "False", "ConsumerIDInUse")
        .await?;
    new.synced("w", json!({"n": 2})).await?;
    new.survives(
        &copy,
        before["metadata"]["uid"].as_str().unwrap_or_default(),
    )
    .await
}

#[tokio::test]
async fn a_rebuilt_cluster_is_fenced_until_it_takes_over_and_then_the_old_one_is() -> Result<()> {
    let old = Pair::new().await?;
    let names = |name: &str| json!({"names": [format!("{}-{name}", old.name)]});
    let rules = json!({"relatedResources": [rule("secrets", "FromConsumer", names("in")), rule("secrets", "FromProvider", names("out"))]});
    let (input, output) = (format!("{}-in", old.name), format!("{}-out", old.name));
    let old = old
        .ready(json!({"consumerID": "rebuilt"}), rules.clone())
        .await?;
    let (_, sent) = old.secret_in(&old.consumer, &input, json!({})).await?;
    old.secret_in(&old.provider, &output, json!({})).await?;
    let mut copies = Vec::new();
    for name in ["same", "changed", "missing"] {
        let (_, copy) = old.synced(name, json!({"n": 1})).await?;
        copies.push((copy.uid().await?, copy));
    }
    let sent_uid = sent.exists().await?["metadata"]["uid"].clone();

    let new = old.elsewhere().await?;
    let connection = new.connect(json!({"consumerID": "rebuilt"})).await?;
    let binding = new.bind(rules).await?;
    for (name, n) in [("same", 1), ("changed", 2)] {
        new.consumer
            .apply(&new.widget(name, json!({"n": n})))
            .await?;
    }
    ensure!(
        binding
            .condition("Ready", "False", "ConsumerIDInUse")
            .await?
            .contains("kbind recover")
    );
    shows(
        &binding,
        "recovery",
        json!({"matching": 1, "differing": 1, "missing": 1}),
    )
    .await?;
    connection
        .annotate("core.kbind.io/take-over", "someone-else")
        .await?;
    new.quiet().await?;
    assert_eq!(copies[1].1.get().await?["spec"]["n"], 1);

    let holder = old.consumer.uid().await?;
    assert_eq!(
        connection.get().await?["status"]["consumerIDHolder"],
        holder
    );
    connection
        .annotate("core.kbind.io/take-over", &holder)
        .await?;
    connection
        .eventually("the annotation to go", |c| {
            annotation(c, "take-over").is_null()
        })
        .await?;
    assert_eq!(copies[1].1.get().await?["spec"]["n"], 2);
    new.consumer
        .object("secrets", &new.name, &output)
        .exists()
        .await?;
    binding.annotate(STRANDED, "Restore").await?;
    shows(&binding, "syncedCount", json!(3)).await?;
    assert_eq!(
        new.consumer
            .object("secrets", &new.name, &input)
            .secret_value("k")
            .await?,
        input
    );

    old.binding()
        .condition("Ready", "False", "ConsumerIDInUse")
        .await?;
    old.binding().delete().await?;
    old.binding().gone().await?;
    futures::future::try_join_all(copies.iter().map(|(uid, copy)| new.survives(copy, uid))).await?;
    assert_eq!(sent.get().await?["metadata"]["uid"], sent_uid);
    Ok(())
}

#[tokio::test]
async fn a_stranded_copy_is_kept_until_the_annotation_settles_it() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let uid = copy.uid().await?;
    pair.konnector.kill();
    force_away(&widget).await?;
    let namespace = pair.consumer.object("namespaces", "", &pair.name);
    namespace.delete().await?;
    namespace.gone().await?;
    pair.konnector.restart().await?;
    shows(&pair.binding(), "strandedCount", json!(1)).await?;
    pair.binding().annotate(STRANDED, "delete all").await?;
    pair.binding()
        .condition("Synced", "False", "InvalidSpec")
        .await?;
    pair.binding().annotate(STRANDED, "Restore").await?;
    pair.binding()
        .eventually("the annotation to go", |b| {
            annotation(b, "stranded").is_null()
        })
        .await?;
    pair.synced("w", json!({"n": 2})).await?;
    pair.survives(&copy, &uid).await?;

    let (_, living) = pair.synced("living", json!({})).await?;
    widget
        .annotate("core.kbind.io/deletion-policy", "Orphan")
        .await?;
    widget.delete().await?;
    widget.gone().await?;
    shows(&pair.binding(), "strandedCount", json!(1)).await?;
    pair.binding().annotate(STRANDED, "Delete").await?;
    copy.gone().await?;
    pair.survives(&living, &living.uid().await?).await
}
