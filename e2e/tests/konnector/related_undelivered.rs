//! A related resource that is not delivered shows in the counts, the metrics and an Event.

use std::time::{Duration, Instant};

use kbind_e2e::{Result, Value, ensure, eventually, json, merged};

use crate::pair::{Pair, QUIET, event, set_finalizers, shows};
use crate::related::{rule, with_rules};
use crate::related_lifetime::named;

async fn counts(pair: &Pair, state: &str, expected: u8) -> Result<()> {
    let series = format!(r#"kbind_objects{{api="{}",state="{state}"}}"#, pair.api());
    eventually(&format!("{series} to be {expected}"), async || {
        let value = pair.konnector.metric(&series).await?;
        ensure!((value - f64::from(expected)).abs() < 0.5, "{value}");
        Ok(())
    })
    .await
}

fn pull_secret(annotation: &str) -> Value {
    json!({
        "type": "kubernetes.io/dockercfg", "stringData": {".dockercfg": "{}"},
        "metadata": {"annotations": {annotation: "builder"}},
    })
}

#[tokio::test]
async fn whatever_keeps_a_named_secret_from_arriving_is_counted_and_told() -> Result<()> {
    let (pair, binding) = with_rules(|pair| {
        json!([
            rule("secrets", "FromProvider", named(pair, "{.spec.out}")),
            rule("secrets", "FromConsumer", named(pair, "{.spec.in}")),
        ])
    })
    .await?;
    let mut widgets = Vec::new();
    for field in ["in", "out"] {
        pair.secret_in(&pair.provider, field, json!({})).await?;
        pair.secret_in(&pair.consumer, field, json!({})).await?;
        widgets.push(pair.synced(field, json!({field: field})).await?.0);
    }
    let api = shows(&binding, "conflictCount", json!(2)).await?;
    assert_eq!(api["reason"], "ForeignObjectExists");
    assert_eq!(api["problems"][1]["name"], "out");
    counts(&pair, "conflict", 2).await?;
    // One that comes later is told too.
    widgets.push(pair.synced("late", json!({"out": "out"})).await?.0);
    for widget in &widgets {
        let told = event(&pair.consumer, widget, "ForeignObjectExists").await?;
        ensure!(
            told["message"]
                .as_str()
                .is_some_and(|text| text.starts_with("Secret ")),
            "{told}"
        );
    }

    let token = pull_secret("openshift.io/internal-registry-auth-token.service-account");
    pair.secret_in(&pair.provider, "token", token).await?;
    let (widget, _) = pair.synced("token", json!({"out": "token"})).await?;
    event(&pair.consumer, &widget, "RelatedSkipped").await?;
    let (_, held) = pair.secret_in(&pair.provider, "held", json!({})).await?;
    let (widget, _) = pair.synced("held", json!({"out": "held"})).await?;
    held.exists().await?;
    set_finalizers(&held, &["example.com/hold"]).await?;
    held.delete().await?;
    event(&pair.consumer, &widget, "Pending").await?;
    shows(&binding, "failedCount", json!(2)).await?;
    counts(&pair, "failed", 2).await?;

    set_finalizers(&held, &[]).await?;
    pair.consumer
        .object("secrets", &pair.name, "out")
        .delete()
        .await?;
    tokio::try_join!(counts(&pair, "conflict", 1), counts(&pair, "failed", 1)).map(drop)
}

#[tokio::test]
async fn openshifts_tokens_and_namespaces_are_never_synced() -> Result<()> {
    let pair = Pair::new().await?;
    let system = format!("openshift-{}", pair.name);
    let labels = json!({"test": pair.name});
    let selector = json!({"labelSelector": {"matchLabels": labels}});
    let selector = merged(selector, named(&pair, "{.spec.in}"));
    let rules = json!([rule("secrets", "FromConsumer", selector)]);
    // Under the shared ID, the other tests' konnectors would wait to learn what this one's objects name.
    let own_id = json!({"consumerID": pair.name});
    let pair = pair
        .ready(own_id, json!({"relatedResources": rules}))
        .await?;
    pair.consumer.namespace(&system).await?;
    let mut copies = Vec::new();
    for (name, extra) in [
        (
            "bound",
            pull_secret("openshift.io/internal-registry-auth-token.service-account"),
        ),
        ("legacy", pull_secret("kubernetes.io/service-account.name")),
        ("system", json!({"metadata": {"namespace": system}})),
        ("plain", pull_secret("example.com/note")),
    ] {
        let extra = merged(extra, json!({"metadata": {"labels": labels}}));
        let (source, _) = pair.secret_in(&pair.consumer, name, extra).await?;
        copies.push(pair.provider.object("secrets", source.namespace(), name));
    }
    copies[3].exists().await?;
    futures::future::try_join_all(copies[..3].iter().map(|copy| copy.stays_absent(QUIET))).await?;
    pair.binding()
        .condition("Synced", "True", "RelatedSkipped")
        .await?;

    let place = json!({"metadata": {"namespace": system}});
    let widget = merged(pair.widget("w", json!({"in": "system"})), place);
    let widget = pair.consumer.apply(&widget).await?;
    event(&pair.consumer, &widget, "RelatedSkipped").await?;
    shows(&pair.binding(), "failedCount", json!(1)).await?;
    ensure!(copies[2].try_get().await?.is_none());
    widget.delete().await?;
    shows(&pair.binding(), "failedCount", json!(0))
        .await
        .map(drop)
}

#[tokio::test]
async fn a_fight_over_a_related_copy_backs_off_and_says_so() -> Result<()> {
    let (pair, binding) =
        with_rules(|pair| json!([rule("secrets", "FromProvider", named(pair, "{.spec.out}"))]))
            .await?;
    let (_, copy) = pair.secret_in(&pair.provider, "out", json!({})).await?;
    let (widget, _) = pair.synced("w", json!({"out": "out"})).await?;
    let (began, mut repairs) = (Instant::now(), 0);
    while repairs < 4 || began.elapsed() < Duration::from_secs(3) {
        copy.exists().await?;
        copy.delete().await?;
        repairs += 1;
    }
    ensure!(repairs <= 6, "{repairs} repairs in {:?}", began.elapsed());
    event(&pair.consumer, &widget, "Contested").await?;
    copy.exists().await?;
    binding
        .condition("Synced", "False", "Contested")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_binding_reports_a_denial_even_if_another_may_watch_secrets() -> Result<()> {
    let pair = Pair::new().await?;
    let other = format!("{}-other", pair.name);
    pair.provider.namespace(&other).await?;
    pair.consumer.namespace(&other).await?;
    // The account may use Secrets only in the other namespace.
    pair.set_rule(5, "resources", json!(["configmaps"])).await?;
    let rbac = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "metadata": {"name": "secrets", "namespace": other},
    });
    let role = json!({
        "kind": "Role",
        "rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}],
    });
    let role_binding = json!({
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "secrets"},
        "subjects": [{"kind": "ServiceAccount", "name": pair.name, "namespace": pair.name}],
    });
    for manifest in [role, role_binding] {
        pair.provider.apply(&merged(rbac.clone(), manifest)).await?;
    }
    pair.offer(json!({})).await?;
    pair.connect(json!({})).await?;
    let rules = json!([rule("secrets", "FromProvider", named(&pair, "{.spec.out}"))]);
    let spec = json!({"relatedResources": rules});
    let allowed = pair.bind_in(&other, "b", spec.clone()).await?;
    allowed.ready().await?;
    let denied = pair.bind_in(&pair.name, "b", spec).await?;
    denied
        .condition("PermissionDenied", "True", "Forbidden")
        .await?;
    allowed.ready().await.map(drop)
}
