//! `status`, `suspend`, `resume`, `upgrade` and `unbind`.

use std::time::Duration;

use kbind_e2e::{Result, json};

use crate::world::{Bound, row, says, transcript};

#[tokio::test]
async fn status_shows_counts_and_each_failing_object() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (api, grant) = (&bound.service.api, &bound.grant);
    let (_, copy) = bound.order("orders").await?;
    let tree = bound.status(&["1 synced"]).await?;
    let id = &bound.service.name;
    assert_eq!(
        tree,
        format!(
            "✓ Connection {grant}  Ready  as {id}\n└─ ✓ ClusterBinding {grant}  Ready\n   └─ ✓ {api}  1 synced\n"
        )
    );

    let mut foreign = bound.service.object("taken", "large");
    foreign["metadata"]["namespace"] = copy.namespace().into();
    bound.provider.cluster.apply(&foreign).await?;
    bound
        .consumer
        .apply(&bound.service.object("taken", "small"))
        .await?;
    bound
        .status(&[
            "1 synced, 1 in conflict",
            "✗ default/taken (ForeignObjectExists): ",
            "Adopt",
        ])
        .await?;
    let report = bound.kbind("status", "-o json")?.json().await?;
    assert_eq!(
        report["connections"][0]["bindings"][0]["apis"][0]["problems"][0]["name"],
        "taken"
    );

    let coloured = bound
        .alice
        .terminal(&format!("status {id}"), "")?
        .ok()
        .await?;
    assert_eq!(
        coloured.contains("\u{1b}[3"),
        std::env::var_os("NO_COLOR").is_none()
    );
    assert!(
        !bound
            .alice
            .terminal(&format!("status {id}"), "")?
            .env("NO_COLOR", "1")
            .ok()
            .await?
            .contains('\u{1b}')
    );
    Ok(())
}

#[tokio::test]
async fn a_cause_that_stops_a_connection_is_told_once() -> Result<()> {
    let bound = Bound::new(json!({"credentials": "Static"})).await?;
    bound
        .secret()
        .patch(json!({"stringData": {"kubeconfig": "{"}}))
        .await?;
    let api = format!("✗ {}\n", bound.service.api);
    let tree = bound.status(&["InvalidKubeconfig", &api]).await?;
    assert_eq!(tree.lines().count(), 4, "{tree}");
    let check = bound.alice.kbind("check consumer")?.output().await?.stdout;
    says(&check, &["The Connection is not Ready"]);
    assert!(
        !check.contains(&format!("ClusterBinding {}", bound.grant)),
        "{check}"
    );
    Ok(())
}

#[tokio::test]
async fn a_suspended_binding_writes_nothing_until_it_is_resumed() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (object, copy) = bound.order("orders").await?;
    bound.kbind("suspend", "--dry-run")?.ok().await?;
    assert!(bound.binding().get().await?["spec"]["suspend"].is_null());

    bound.kbind("suspend", "")?.ok().await?;
    object.patch(json!({"spec": {"size": "large"}})).await?;
    copy.stays(Duration::from_secs(1), "small", |copy| {
        copy["spec"]["size"] == "small"
    })
    .await?;
    bound.status(&["Suspended", "resume"]).await?;
    says(
        &bound.kbind("unbind", "--delete --yes")?.fails().await?,
        &["is suspended", "`kbind resume"],
    );
    bound.kbind("resume", "")?.ok().await?;
    copy.eventually("large", |copy| copy["spec"]["size"] == "large")
        .await?;
    Ok(())
}

#[tokio::test]
async fn upgrade_shows_a_held_schema_and_accepts_it() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    says(
        &transcript(bound.kbind("upgrade", "")?).await?,
        &["No schema change is waiting"],
    );
    let note = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/note";
    bound
        .provider
        .cluster
        .crd(&bound.service.api)
        .patch(json!([{"op": "remove", "path": note}]))
        .await?;
    bound.status(&["kbind upgrade"]).await?;
    let has_note = async || {
        anyhow::Ok(
            bound
                .consumer
                .crd(&bound.service.api)
                .get()
                .await?
                .pointer(note)
                .is_some(),
        )
    };

    let asked = bound.kbind("upgrade", "")?.output().await?;
    says(&asked.stdout, &["breaking", ".spec.note"]);
    assert!(asked.code == Some(1) && has_note().await?);
    bound.kbind("upgrade", "--yes")?.ok().await?;
    assert!(!has_note().await?);
    Ok(())
}

#[tokio::test]
async fn unbind_keeps_every_object_whatever_the_bindings_policy() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (object, copy) = bound.order("orders").await?;
    let uid = copy.uid().await?;
    bound
        .binding()
        .patch(json!({"spec": {"deletionPolicy": "Delete"}}))
        .await?;
    says(&bound.kbind("unbind", "")?.fails().await?, &["--yes"]);
    bound.binding().ready().await?;

    says(
        &bound
            .alice
            .terminal(&format!("unbind {}", bound.service.name), "y\n")?
            .ok()
            .await?,
        &["Every object stays"],
    );
    assert!(
        bound.binding().try_get().await?.is_none() && bound.secret().try_get().await?.is_none()
    );
    assert!(object.get().await?["metadata"]["finalizers"].is_null());
    assert!(copy.get().await?["metadata"]["deletionTimestamp"].is_null());

    bound
        .kbind(
            "export",
            &format!("--consumer-id {} --yes", bound.service.name),
        )?
        .ok()
        .await?;
    object.patch(json!({"spec": {"size": "large"}})).await?;
    copy.eventually("the same copy, large", |copy| {
        copy["spec"]["size"] == "large" && copy["metadata"]["uid"] == uid
    })
    .await?;
    Ok(())
}

#[tokio::test]
async fn unbind_with_delete_lists_both_sides_and_needs_a_yes() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let ((doomed, doomed_copy), (spared, spared_copy)) =
        tokio::try_join!(bound.order("doomed"), bound.order("spared"))?;
    spared
        .annotate("core.kbind.io/deletion-policy", "Orphan")
        .await?;

    let plan = bound
        .kbind("unbind", "--delete --dry-run --yes")?
        .ok()
        .await?;
    assert_eq!(row(&plan, "default/doomed")[2..], ["deleted", "deleted"]);
    assert_eq!(
        row(&plan, "default/spared")[2..],
        ["deleted", "kept", "(Orphan)"]
    );
    bound.kbind("unbind", "--delete")?.fails().await?;
    let declined = bound
        .alice
        .terminal(&format!("unbind {} --delete", bound.service.name), "no\n")?
        .output()
        .await?;
    says(&declined.stdout, &["delete 2 objects", "cancelled"]);
    assert_eq!(
        bound.binding().ready().await?["spec"]["deletionPolicy"],
        "Orphan"
    );
    doomed_copy.get().await?;

    bound.kbind("unbind", "--delete --yes")?.ok().await?;
    for gone in [doomed, doomed_copy, spared] {
        assert!(gone.try_get().await?.is_none(), "{gone}");
    }
    spared_copy.get().await.map(drop)
}
