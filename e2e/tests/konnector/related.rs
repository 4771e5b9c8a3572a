//! Related Secrets and ConfigMaps.

use kbind_e2e::{Cluster, Object, Result, Value, ensure, is_deleting, json, merged, saved};

use crate::pair::{Pair, QUIET, set_finalizers};

pub fn rule(resource: &str, direction: &str, selector: Value) -> Value {
    merged(
        json!({"resource": resource, "direction": direction}),
        Value::from_iter([("selector", selector)]),
    )
}

/// Widgets under a Binding `b` with these rules.
pub async fn with_rules(rules: impl FnOnce(&Pair) -> Value) -> Result<(Pair, Object)> {
    let pair = Pair::new().await?;
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let binding = pair
        .bind_in(&pair.name, "b", json!({"relatedResources": rules(&pair)}))
        .await?;
    binding.ready().await?;
    Ok((pair, binding))
}

impl Pair {
    /// Creates a Secret with the key `k`. Gives it, and its place on the other side.
    pub async fn secret_in(
        &self,
        cluster: &Cluster,
        name: &str,
        extra: Value,
    ) -> Result<(Object, Object)> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": self.name}, "stringData": {"k": name}});
        let manifest = merged(secret, extra);
        let other = if cluster.server() == self.provider.server() {
            &self.consumer
        } else {
            &self.provider
        };
        let resource = if manifest["kind"] == "Secret" {
            "secrets"
        } else {
            "configmaps"
        };
        Ok((
            cluster.create(&manifest).await?,
            other.object(resource, &self.name, name),
        ))
    }
}

fn labelled() -> Value {
    json!({"metadata": {"labels": {"share": "yes"}}})
}

fn by_label() -> Value {
    json!({"labelSelector": {"matchLabels": {"share": "yes"}}})
}

#[tokio::test]
async fn rules_add_up_and_a_copy_follows_its_source_to_the_end() -> Result<()> {
    let (pair, binding) = with_rules(|_| {
        json!([
            rule("secrets", "FromProvider", by_label()),
            rule("secrets", "FromProvider", json!({"names": ["named"]}))
        ])
    })
    .await?;
    let (_, unselected) = pair.secret_in(&pair.provider, "private", json!({})).await?;
    let (first, first_copy) = pair
        .secret_in(
            &pair.provider,
            "first",
            merged(labelled(), json!({"stringData": {"j": "j"}})),
        )
        .await?;
    let (named, named_copy) = pair.secret_in(&pair.provider, "named", json!({})).await?;
    tokio::try_join!(first_copy.exists(), named_copy.exists())?;
    assert_eq!(named_copy.secret_value("k").await?, "named");

    first
        .patch(json!({"data": {"j": null, "k": "bmV3"}}))
        .await?;
    first_copy
        .eventually("the rotation", |s| s["data"] == json!({"k": "bmV3"}))
        .await?;
    first_copy.patch(json!({"data": {"k": "eA=="}})).await?;
    first_copy
        .eventually("the repair", |s| s["data"] == json!({"k": "bmV3"}))
        .await?;
    first.patch(json!({"data": {"k": null}})).await?;
    first_copy
        .eventually("no key", |s| s["data"].is_null())
        .await?;
    named_copy.delete().await?;
    named_copy.exists().await?;
    pair.quiet().await?;
    ensure!(unselected.try_get().await?.is_none());

    first.label("share", "no").await?;
    named.delete().await?;
    tokio::try_join!(first_copy.gone(), named_copy.gone())?;
    first.label("share", "yes").await?;
    first_copy.exists().await?;
    binding
        .patch(json!({"spec": {"relatedResources": null}}))
        .await?;
    first_copy.gone().await?;
    first.get().await.map(drop)
}

#[tokio::test]
async fn references_select_what_objects_name_in_both_directions_and_no_copy_is_copied_back()
-> Result<()> {
    let (pair, binding) = with_rules(|pair| {
        let named = |template| json!({"references": [{"api": pair.api(), "name": template}]});
        json!([
            rule("secrets", "FromConsumer", named("{.spec.logins[*]}")),
            rule("secrets", "FromProvider", named("{.status.secret}"))
        ])
    })
    .await?;
    let (_, a) = pair.secret_in(&pair.consumer, "a", json!({})).await?;
    let (_, b) = pair.secret_in(&pair.consumer, "b", json!({})).await?;
    let (widget, copy) = pair
        .synced("w", json!({"logins": ["a", "../x", "out"]}))
        .await?;
    a.exists().await?;
    let (source, out) = pair.secret_in(&pair.provider, "out", json!({})).await?;
    let before = source.get().await?;
    copy.set_status(json!({"secret": "out"})).await?;
    out.exists().await?;
    pair.quiet().await?;
    ensure!(b.try_get().await?.is_none() && source.get().await? == before);

    widget.patch(json!({"spec": {"logins": ["b"]}})).await?;
    b.exists().await?;
    a.gone().await?;
    binding.delete().await?;
    binding.gone().await?;
    ensure!(b.try_get().await?.is_none() && out.try_get().await?.is_none());
    assert_eq!(
        pair.consumer.list("secrets", &pair.name, "").await?.len(),
        2
    );
    source.get().await.map(drop)
}

#[tokio::test]
async fn an_immutable_or_retyped_source_has_its_copy_replaced() -> Result<()> {
    let (mut pair, _) =
        with_rules(|_| json!([rule("secrets", "FromConsumer", Value::Null)])).await?;
    let (frozen, frozen_copy) = pair
        .secret_in(&pair.consumer, "frozen", json!({"immutable": true}))
        .await?;
    let (typed, typed_copy) = pair.secret_in(&pair.consumer, "typed", json!({})).await?;
    let (lost, lost_copy) = pair.secret_in(&pair.consumer, "lost", json!({})).await?;
    tokio::try_join!(
        frozen_copy.exists(),
        typed_copy.exists(),
        lost_copy.exists()
    )?;
    pair.konnector.kill();
    tokio::try_join!(frozen.delete(), typed.delete(), lost.delete())?;
    pair.secret_in(
        &pair.consumer,
        "frozen",
        json!({"immutable": true, "stringData": {"k": "new"}}),
    )
    .await?;
    pair.secret_in(
        &pair.consumer,
        "typed",
        json!({"type": "example.com/other"}),
    )
    .await?;
    pair.konnector.restart().await?;
    frozen_copy
        .eventually("the new data", |s| {
            s["data"]["k"] == "bmV3" && s["immutable"] == true
        })
        .await?;
    typed_copy
        .eventually("the new type", |s| s["type"] == "example.com/other")
        .await?;
    lost_copy.gone().await?;
    pair.quiet().await
}

#[tokio::test]
async fn a_token_is_skipped_and_a_foreign_secret_is_a_conflict_until_adopted() -> Result<()> {
    let (pair, binding) =
        with_rules(|_| json!([rule("secrets", "FromProvider", by_label())])).await?;
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": pair.name}}});
    let (source, stolen) = pair
        .secret_in(&pair.provider, "token", merged(labelled(), token))
        .await?;
    source
        .eventually("filled in", |s| s["data"]["token"].is_string())
        .await?;
    ensure!(
        binding
            .condition("Synced", "True", "RelatedSkipped")
            .await?
            .contains("/token")
    );

    let (mine, _) = pair
        .secret_in(
            &pair.consumer,
            "clash",
            json!({"stringData": {"k": "mine"}}),
        )
        .await?;
    pair.secret_in(&pair.provider, "clash", labelled()).await?;
    ensure!(
        binding
            .condition("Conflicts", "True", "ForeignObjectExists")
            .await?
            .contains("/clash")
    );
    pair.quiet().await?;
    ensure!(stolen.try_get().await?.is_none() && mine.secret_value("k").await? == "mine");
    binding
        .patch(json!({"spec": {"conflictPolicy": "Adopt"}}))
        .await?;
    binding
        .condition("Conflicts", "False", "AsExpected")
        .await?;
    let adopted = mine
        .eventually("adopted", |s| s["data"]["k"] == "Y2xhc2g=")
        .await?;

    // Someone's duplicate of a copy has our marks, and is still theirs.
    let duplicate = pair
        .consumer
        .create(&merged(
            saved(adopted),
            json!({"metadata": {"name": "duplicate"}}),
        ))
        .await?;
    binding.delete().await?;
    binding.gone().await?;
    ensure!(mine.try_get().await?.is_none());
    duplicate.get().await.map(drop)
}

#[tokio::test]
async fn a_copy_stays_while_one_binding_wants_it_and_its_namespace_can_go() -> Result<()> {
    let rules = json!([rule("configmaps", "FromProvider", Value::Null)]);
    let (pair, first) = with_rules(|_| rules.clone()).await?;
    let map = json!({"kind": "ConfigMap", "stringData": null, "data": {"k": "v"}, "binaryData": {"b": "AAE="}});
    let (source, copy) = pair.secret_in(&pair.provider, "settings", map).await?;
    let uid = copy.exists().await?["metadata"]["uid"].clone();
    pair.bind_in(&pair.name, "c", json!({"relatedResources": rules}))
        .await?
        .ready()
        .await?;
    first.delete().await?;
    first.gone().await?;
    copy.stays(QUIET, "the same", |c| {
        c["metadata"]["uid"] == uid && c["binaryData"]["b"] == "AAE="
    })
    .await?;
    let namespace = pair.consumer.object("namespaces", "", &pair.name);
    namespace.delete().await?;
    namespace.gone().await?;
    source.get().await.map(drop)
}

#[tokio::test]
async fn a_secret_outlives_the_copies_that_its_terminating_namespace_still_has() -> Result<()> {
    let pair = Pair::new().await?;
    let rules = json!([rule(
        "secrets",
        "FromConsumer",
        json!({"names": [pair.name]})
    )]);
    let pair = pair
        .ready(json!({}), json!({"relatedResources": rules}))
        .await?;
    let (source, sent) = pair
        .secret_in(&pair.consumer, &pair.name, json!({}))
        .await?;
    let (_, copy) = pair.synced("w", json!({})).await?;
    sent.exists().await?;
    let reserved = json!({"metadata": {"namespace": "kube-public"}});
    pair.secret_in(&pair.consumer, &pair.name, reserved).await?;
    set_finalizers(&copy, &["example.com/final-backup"]).await?;
    pair.consumer
        .object("namespaces", "", &pair.name)
        .delete()
        .await?;
    source.gone().await?;
    copy.eventually("deleting", is_deleting).await?;
    sent.stays_quiet(QUIET).await?;
    set_finalizers(&copy, &[]).await?;
    sent.gone().await?;
    // The rule also names the Connection's own Secret.
    for namespace in ["kube-public", "kbind"] {
        ensure!(
            pair.provider
                .object("secrets", namespace, &pair.name)
                .try_get()
                .await?
                .is_none()
        );
    }
    Ok(())
}

#[tokio::test]
async fn no_consumer_namespace_is_made_for_a_secret_and_orphan_keeps_the_copy() -> Result<()> {
    let pair = Pair::new().await?;
    let rules = json!([rule(
        "secrets",
        "FromProvider",
        json!({"names": [pair.name]})
    )]);
    let pair = pair
        .ready(
            json!({}),
            json!({"relatedResources": rules, "deletionPolicy": "Orphan"}),
        )
        .await?;
    let later = pair.provider.new_namespace("later").await?;
    pair.secret_in(
        &pair.provider,
        &pair.name,
        json!({"metadata": {"namespace": later}}),
    )
    .await?;
    pair.consumer
        .object("namespaces", "", &later)
        .stays_absent(QUIET)
        .await?;
    pair.consumer.namespace(&later).await?;
    let copy = pair.consumer.object("secrets", &later, &pair.name);
    copy.exists().await?;
    pair.bind_in(&later, "without-rules", json!({}))
        .await?
        .ready()
        .await?;
    pair.binding().delete().await?;
    pair.binding().gone().await?;
    copy.stays_quiet(QUIET).await
}
