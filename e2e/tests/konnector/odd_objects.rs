//! Objects that an API server accepts and a parser may not.

use kbind_e2e::{Object, Result, Value, ensure, eventually, json, merged};

use crate::pair::{Pair, event, shows};
use crate::related::{rule, with_rules};
use crate::related_lifetime::named;

/// The harness cannot parse an object with this in it, and gives its text.
fn deep(leaf: &str) -> Value {
    (0..200).fold(json!(leaf), |inner, _| json!({"d": inner}))
}

async fn gets(object: &Object, word: &str) -> Result<()> {
    eventually(&format!("{object} to have {word}"), async || {
        ensure!(object.get().await?.to_string().contains(word));
        Ok(())
    })
    .await
}

async fn goes(object: &Object) -> Result<()> {
    eventually(&format!("{object} to go"), async || {
        ensure!(object.try_get().await?.is_none());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn odd_metadata_on_either_side_stops_nothing() -> Result<()> {
    let mut pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 0})).await?;
    let text = "a\"b\\c\n<\u{2028}";
    let entries = [
        json!({"subresource": "a\"b"}),
        json!({"manager": "a\"b\\c<", "time": "0000-01-01T00:00:00Z"}),
        json!({"manager": "late", "time": "9999-12-31T23:59:59Z"}),
    ];
    for object in [&widget, &copy] {
        for (n, odd) in entries.iter().enumerate() {
            let plain = json!({
                "manager": "odd", "operation": "Update", "apiVersion": format!("{}/v1", pair.group),
                "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {format!("f:{n}{text}"): {}}},
            });
            let entry = merged(plain, odd.clone());
            let step = json!({"op": "add", "path": "/metadata/managedFields/-", "value": entry});
            object.patch(json!([step])).await?;
        }
        let kept = object.annotate("note", text).await?["metadata"]["managedFields"].clone();
        let mut kept = kept.as_array().into_iter().flatten();
        ensure!(kept.any(|entry| entry["subresource"] == "a\"b"));
    }
    for n in [1, 2] {
        pair.synced("other", json!({"n": n})).await?;
        pair.synced("w", json!({"n": n})).await?;
        copy.set_status(json!({"n": n})).await?;
        widget
            .eventually("the status", |w| w["status"]["n"] == n)
            .await?;
        if n == 1 {
            pair.konnector.restart().await?;
        }
    }
    widget.delete().await?;
    tokio::try_join!(widget.gone(), copy.gone()).map(drop)
}

#[tokio::test]
async fn a_very_deep_spec_is_synced_repaired_and_recovered_whole() -> Result<()> {
    let (pair, binding) = with_rules(|pair| {
        json!([rule(
            "secrets",
            "FromConsumer",
            named(pair, "{.spec.secret}")
        )])
    })
    .await?;
    let (_, sent) = pair.secret_in(&pair.consumer, "input", json!({})).await?;
    let spec = json!({"secret": "input", "deep": deep("ordered")});
    let widget = pair.consumer.create(&pair.widget("w", spec)).await?;
    let copy = pair.copy("w");
    gets(&copy, "ordered").await?;
    copy.patch(json!({"spec": {"deep": deep("tampered")}}))
        .await?;
    gets(&copy, "ordered").await?;
    sent.exists().await?;

    widget
        .annotate("core.kbind.io/deletion-policy", "Orphan")
        .await?;
    widget.delete().await?;
    shows(&binding, "strandedCount", json!(1)).await?;
    binding
        .annotate("core.kbind.io/stranded", "Restore")
        .await?;
    gets(&widget, "ordered").await?;
    widget
        .annotate("core.kbind.io/deletion-policy", "Delete")
        .await?;
    widget.delete().await?;
    tokio::try_join!(goes(&widget), goes(&copy)).map(drop)
}

#[tokio::test]
async fn a_status_too_deep_to_read_is_reported_on_its_object_alone() -> Result<()> {
    let pair = Pair::bound().await?;
    let (widget, copy) = pair.synced("w", json!({"n": 1})).await?;
    copy.set_status(deep("status")).await?;
    let message = widget.condition("KbindSynced", "False", "Refused").await?;
    ensure!(message.contains("nests deeper"), "{message}");
    event(&pair.consumer, &widget, "Refused").await?;
    pair.synced("other", json!({})).await?;
    widget.patch(json!({"spec": {"n": "edited"}})).await?;
    gets(&copy, "edited").await?;
    copy.set_status(json!({"phase": "Up"})).await?;
    let is_up = |w: &Value| w["status"] == json!({"phase": "Up"});
    widget.eventually("the status", is_up).await.map(drop)
}
