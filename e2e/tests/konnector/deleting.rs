//! Every row of the table in docs/reference/deletion.md.

use futures::future::try_join_all;
use kbind_e2e::{Cluster, Environment, Result, ensure, is_deleting, json, merged};

use crate::pair::{Pair, QUIET, SYNCER, consumer, is_held, set_finalizers, shows};

const OPERATOR: &str = "example.com/operator";

#[tokio::test]
async fn an_object_waits_for_its_copy_and_keeps_someone_elses_finalizer() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({})).await?;
    set_finalizers(&copy, &[OPERATOR]).await?;
    set_finalizers(&widget, &["example.com/mine", SYNCER]).await?;
    widget.delete().await?;
    copy.eventually("deleting", is_deleting).await?;
    copy.set_status(json!({"phase": "Backing up"})).await?;
    widget
        .eventually("the status, still held", |w| {
            w["status"]["phase"] == "Backing up" && is_held(w)
        })
        .await?;
    set_finalizers(&copy, &[]).await?;
    widget
        .eventually("only theirs", |w| {
            w["metadata"]["finalizers"] == json!(["example.com/mine"])
        })
        .await?;
    tokio::try_join!(pair.quiet(), copy.stays_absent(QUIET)).map(drop)
}

#[tokio::test]
async fn secret_connection_and_binding_can_be_applied_and_deleted_in_any_order() -> Result<()> {
    let run = async |order: [usize; 3]| {
        let pair = Pair::new().await?;
        pair.offer(json!({})).await?;
        let manifests = [
            pair.secret_manifest(&pair.kubeconfig()),
            pair.connection_manifest(json!({})),
            pair.binding_manifest(json!({})),
        ];
        let objects = [pair.secret(), pair.connection(), pair.binding()];
        for index in order {
            pair.consumer.apply(&manifests[index]).await?;
            if index != 0 {
                objects[index]
                    .eventually("a status", |object| {
                        object["status"]["conditions"].is_array()
                    })
                    .await?;
            }
        }
        pair.binding().ready().await?;
        let (widget, copy) = pair.synced("w", json!({})).await?;
        for index in order {
            objects[index].delete().await?;
        }
        try_join_all(
            objects
                .iter()
                .chain([&widget, &copy, &pair.consumer.crd(&pair.api())])
                .map(kbind_e2e::Object::gone),
        )
        .await?;
        ensure!(
            pair.leases().await?.is_empty(),
            "the Lease is left after {order:?}"
        );
        Ok(())
    };
    try_join_all(
        [
            [0, 1, 2],
            [0, 2, 1],
            [1, 0, 2],
            [1, 2, 0],
            [2, 0, 1],
            [2, 1, 0],
        ]
        .map(run),
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn a_deleted_secret_keeps_working_until_its_last_connection_is_gone() -> Result<()> {
    let pair = Pair::bound().await?;
    pair.secret().delete().await?;
    let message = pair
        .connection()
        .condition("Ready", "False", "DrainingBindings")
        .await?;
    ensure!(
        message.contains("Secret") && message.contains(&format!("ClusterBinding {}", pair.name)),
        "{message}"
    );
    let (_, copy) = pair.synced("w", json!({})).await?;
    pair.binding().delete().await?;
    pair.binding().gone().await?;
    ensure!(copy.try_get().await?.is_none());
    let second = pair.connect_again(json!({})).await?;
    for connection in [second, pair.connection()] {
        connection.ready().await?;
        pair.secret()
            .stays(QUIET, "terminating", is_deleting)
            .await?;
        connection.delete().await?;
        connection.gone().await?;
    }
    pair.secret().gone().await?;
    ensure!(pair.leases().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn unbinding_keeps_orphans_copies_and_what_another_binding_covers() -> Result<()> {
    let pair = Pair::bound().await?;
    let (plain, plain_copy) = pair.synced("plain", json!({})).await?;
    let (orphan, orphan_copy) = pair.synced("orphan", json!({})).await?;
    orphan
        .annotate("core.kbind.io/deletion-policy", "Orphan")
        .await?;
    let other = pair.consumer.new_namespace("other").await?;
    let covered = pair
        .consumer
        .create(&merged(
            pair.widget("covered", json!({})),
            json!({"metadata": {"namespace": other}}),
        ))
        .await?;
    let covered_copy = pair.provider.object(&pair.api(), &other, "covered");
    covered_copy.exists().await?;
    pair.bind_in(&other, "b", json!({})).await?;
    let uids = (orphan_copy.uid().await?, covered_copy.uid().await?);

    pair.binding().delete().await?;
    pair.binding().gone().await?;
    tokio::try_join!(plain.gone(), plain_copy.gone(), orphan.gone())?;
    tokio::try_join!(
        pair.survives(&orphan_copy, &uids.0),
        pair.survives(&covered_copy, &uids.1)
    )?;
    covered.patch(json!({"spec": {"n": 2}})).await?;
    covered_copy
        .eventually("the edit", |c| c["spec"]["n"] == 2)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_pruned_bundle_with_orphan_keeps_everything_and_binding_again_resumes() -> Result<()> {
    let pair = Pair::new()
        .await?
        .ready(
            json!({"consumerID": "prod"}),
            json!({"deletionPolicy": "Orphan"}),
        )
        .await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let uid = copy.uid().await?;
    let bundle = [pair.secret(), pair.connection(), pair.binding()];
    try_join_all(bundle.iter().map(kbind_e2e::Object::delete)).await?;
    try_join_all(bundle.iter().map(kbind_e2e::Object::gone)).await?;
    ensure!(!is_held(&widget.get().await?));
    ensure!(
        pair.leases().await?.len() == 1,
        "the Lease still fences a copy"
    );
    let pair = pair.ready(json!({"consumerID": "prod"}), json!({})).await?;
    pair.synced("w", json!({"n": 2})).await?;
    pair.survives(&copy, &uid).await
}

#[tokio::test]
async fn deleting_the_bound_crd_strands_the_copies_and_restore_brings_the_objects_back()
-> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    copy.patch(json!({"spec": {"theirs": 1}})).await?;
    let uid = copy.uid().await?;
    pair.consumer.crd(&pair.api()).delete().await?;
    assert_eq!(
        shows(&pair.binding(), "strandedCount", json!(1)).await?["stranded"],
        json!([format!("{}/w", pair.name)])
    );
    pair.binding()
        .annotate("core.kbind.io/stranded", "Restore")
        .await?;
    assert_eq!(widget.exists().await?["spec"], json!({"n": 1}));
    shows(&pair.binding(), "syncedCount", json!(1)).await?;
    pair.survives(&copy, &uid).await
}

#[tokio::test]
async fn deleting_our_own_crds_or_the_konnectors_namespace_deletes_no_copy() -> Result<()> {
    let (provider, cluster) = tokio::try_join!(
        crate::pair::provider(),
        Environment::open_consumer().cluster()
    )?;
    let mut pair = Pair::between(provider, cluster)
        .await?
        .ready(json!({}), json!({}))
        .await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let uid = copy.uid().await?;
    for name in ["connections.core.kbind.io", "clusterbindings.core.kbind.io"] {
        pair.consumer.crd(name).delete().await?;
        pair.consumer.crd(name).gone().await?;
    }
    widget
        .eventually("released", |w| !is_held(w) && !is_deleting(w))
        .await?;
    pair.consumer
        .install_konnector(Environment::any_api())
        .await?;
    pair.connect(json!({})).await?;
    pair.bind(json!({})).await?;
    pair.synced("w", json!({"n": 2})).await?;

    // The account stays in `kbind`, so this konnector outlives its namespace.
    let home = pair.consumer.new_namespace("home").await?;
    pair.konnector = pair
        .consumer
        .konnector()
        .args([format!("--namespace={home}")])
        .start()
        .await?;
    let secret = pair
        .consumer
        .apply(&merged(
            pair.secret_manifest(&pair.kubeconfig()),
            json!({"metadata": {"namespace": home}}),
        ))
        .await?;
    let second = pair
        .connect_again(json!({"kubeconfigSecretRef": {"namespace": home}}))
        .await?;
    pair.bind(json!({"connectionRef": {"name": second.name()}}))
        .await?
        .ready()
        .await?;
    secret
        .eventually("held", |s| s["metadata"]["finalizers"].is_array())
        .await?;
    let namespace = pair.consumer.object("namespaces", "", &home);
    namespace.delete().await?;
    namespace.gone().await?;
    pair.survives(&copy, &uid).await
}

#[tokio::test]
async fn removing_or_withdrawing_an_api_deletes_nothing() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    let (uid, crd) = (copy.uid().await?, pair.provider.crd(&pair.api()));
    crd.label("core.kbind.io/exported", "false").await?;
    pair.binding()
        .condition("Ready", "False", "APINotExported")
        .await?;
    widget.patch(json!({"spec": {"n": 2}})).await?;
    copy.stays_quiet(QUIET).await?;
    ensure!(is_held(&widget.get().await?));
    crd.label("core.kbind.io/exported", "true").await?;
    copy.eventually("the edit", |c| c["spec"]["n"] == 2).await?;

    pair.bind(json!({"apis": [{"name": format!("others.{}", pair.group)}]}))
        .await?;
    widget
        .eventually("released", |w| !is_held(w) && !is_deleting(w))
        .await?;
    pair.binding()
        .eventually("one API", |b| {
            b["status"]["boundAPIs"]
                .as_array()
                .is_some_and(|apis| apis.len() == 1)
        })
        .await?;
    pair.binding().delete().await?;
    pair.binding().gone().await?;
    widget.get().await?;
    pair.survives(&copy, &uid).await
}

#[tokio::test]
async fn an_unbind_held_by_a_provider_finalizer_finishes_after_a_restart() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({})).await?;
    set_finalizers(&copy, &[OPERATOR]).await?;
    pair.binding().delete().await?;
    copy.eventually("deleting", is_deleting).await?;
    pair.binding()
        .condition("Ready", "False", "DrainingObjects")
        .await?;
    pair.konnector.kill();
    set_finalizers(&copy, &[]).await?;
    pair.konnector.restart().await?;
    widget.gone().await?;
    pair.binding().gone().await
}

#[tokio::test]
async fn with_the_provider_gone_a_condition_names_the_way_out_and_it_works() -> Result<()> {
    let (provider, cluster) = tokio::try_join!(Cluster::start(), consumer("consumer"))?;
    let pair = Pair::between(provider, cluster)
        .await?
        .ready(json!({}), json!({}))
        .await?;
    let (widget, _) = pair.synced("w", json!({})).await?;
    let (orphan, _) = pair.synced("orphan", json!({})).await?;
    pair.provider.stop_api_server()?;
    pair.connection()
        .condition("Connected", "False", "ProviderUnreachable")
        .await?;
    orphan
        .annotate("core.kbind.io/deletion-policy", "Orphan")
        .await?;
    orphan.delete().await?;
    orphan.gone().await?;

    let bundle = [pair.secret(), pair.connection(), pair.binding()];
    try_join_all(bundle.iter().map(kbind_e2e::Object::delete)).await?;
    let message = pair
        .binding()
        .condition("Ready", "False", "DrainingObjects")
        .await?;
    ensure!(
        message.contains("at the provider") && message.contains("deletionPolicy: Orphan"),
        "{message}"
    );
    pair.binding()
        .patch(json!({"spec": {"deletionPolicy": "Orphan"}}))
        .await?;
    try_join_all(bundle.iter().map(kbind_e2e::Object::gone)).await?;
    let left = widget.get().await?;
    ensure!(!is_held(&left) && !is_deleting(&left));
    Ok(())
}
