//! A write reaches only the object that it was planned for.

use kbind_client::{Api, Class, Failure, Item, Key, Precondition, Target};
use kbind_controller::{Recorder, events::Note};
use kbind_e2e::{Context, Result, Value, json};

use crate::gadgets::{Gadget, Gadgets};

const WRITES: [&str; 5] = ["apply", "patch", "json_patch", "set_status", "delete"];

async fn write(api: &Api, verb: &str, seen: Target) -> Result<Value, Failure> {
    let change = json!({"spec": {"size": 9}});
    match verb {
        "apply" => {
            api.apply(&seen.key.clone(), Precondition::Present(seen), &change)
                .await
        }
        "patch" => api.patch(seen, change).await,
        "json_patch" => {
            let operation = json!({"op": "add", "path": "/spec/size", "value": 9});
            api.json_patch(seen, "", vec![operation]).await
        }
        "set_status" => api.set_status(seen, &change["spec"]).await,
        _ => api.delete(seen).await.map(Option::unwrap_or_default),
    }
}

/// The `resourceVersion` that the object has now, if it exists.
async fn live_version(gadgets: &Gadgets, name: &str) -> Result<Option<String>> {
    let live = gadgets.direct.get::<Gadget>(&gadgets.key(name)).await?;
    Ok(live.map(|live| live.version().to_owned()))
}

#[tokio::test]
async fn a_write_refuses_an_object_that_has_changed_unless_any_version_will_do() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    for verb in WRITES {
        let seen = Target::from(&gadgets.put("a", 1).await?);
        let changed = Some(gadgets.put("a", 2).await?.version().to_owned());
        let outcome = write(&gadgets.api, verb, seen.clone()).await;
        assert_eq!(
            outcome.map_err(|failure| failure.class()),
            Err(Class::Conflict),
            "{verb}"
        );
        assert_eq!(live_version(&gadgets, "a").await?, changed, "{verb}");

        write(&gadgets.api, verb, seen.any_version())
            .await
            .context(verb)?;
        assert_ne!(live_version(&gadgets, "a").await?, changed, "{verb}");
    }
    Ok(())
}

#[tokio::test]
async fn a_write_neither_brings_back_an_object_nor_touches_its_replacement() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    let first = gadgets.put("a", 1).await?;
    let targets = [Target::from(&first), Target::from(&first).any_version()];
    gadgets.delete(&first).await?;
    for is_replaced in [false, true] {
        if is_replaced {
            gadgets.put("a", 2).await?;
        }
        let before = live_version(&gadgets, "a").await?;
        for (verb, seen) in WRITES
            .iter()
            .flat_map(|verb| targets.iter().map(move |seen| (*verb, seen)))
        {
            let outcome = write(&gadgets.api, verb, seen.clone()).await;
            assert_eq!(
                outcome.is_ok(),
                verb == "delete" && !is_replaced,
                "{verb} of {seen:?}"
            );
            assert_eq!(
                live_version(&gadgets, "a").await?,
                before,
                "{verb} of {seen:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_apply_that_expects_nothing_creates_but_does_not_overwrite() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    let apply = async |size: u32| {
        let (key, manifest) = (gadgets.key("a"), json!({"spec": {"size": size}}));
        let outcome = gadgets
            .api
            .apply::<Gadget>(&key, Precondition::Absent, &manifest)
            .await;
        outcome
            .map(|gadget| gadget.spec.size)
            .map_err(|failure| failure.class())
    };
    assert_eq!(apply(1).await, Ok(1));
    assert_eq!(apply(2).await, Err(Class::Conflict));
    Ok(())
}

#[tokio::test]
async fn an_odd_name_stays_one_segment_of_the_path_or_is_not_sent() -> Result<()> {
    let gadgets = Gadgets::new().await?;
    let seen = Target::from(&gadgets.put("a", 1).await?);
    let sent = ["a?x=", "a#x", "%61", "a b"].map(|name| gadgets.key(name));
    let refused = ["a/status", "b/../a", "", ".", ".."].map(|name| gadgets.key(name));
    let nested = Key::new(&format!("{}/gadgets/a?x=", gadgets.namespace), "b");
    for key in sent.iter().chain(&refused).chain([&nested]) {
        let found = gadgets.api.get::<Value>(key).await;
        assert!(!matches!(found, Ok(Some(_))), "{key}");
        for verb in WRITES {
            let target = Target {
                key: key.clone(),
                ..seen.clone()
            };
            // What matters is where it went, which is checked below.
            let _ = write(&gadgets.api, verb, target).await;
        }
    }
    assert_eq!(live_version(&gadgets, "a").await?, seen.version);
    let exchanges = gadgets.relay.exchanges();
    assert_eq!(exchanges.len(), sent.len() * (WRITES.len() + 1));
    assert!(
        exchanges
            .iter()
            .all(|exchange| exchange.request.name != "a")
    );
    Ok(())
}

#[tokio::test]
async fn a_recorder_keeps_one_current_event_for_a_key_and_a_new_one_for_each_other_note()
-> Result<()> {
    let gadgets = Gadgets::new().await?;
    let gadget = gadgets.put("a", 1).await?;
    let recorder = Recorder::new(gadgets.api.client(), "tester");
    let about = || gadgets.api.reference(&gadget.key(), gadget.uid());
    for message in ["first", "second"] {
        recorder
            .publish_once(about(), "key", Note::warning("Stuck", message))
            .await;
        recorder
            .publish(about(), Note::normal("Moved", message))
            .await;
    }
    let events = gadgets
        .relay
        .cluster()
        .events(&gadgets.namespace, "a")
        .await?;
    let mut shown = Vec::new();
    for event in &events {
        assert_eq!(event["involvedObject"]["uid"], gadget.uid());
        assert_eq!(event["source"]["component"], "tester");
        let words =
            ["type", "reason", "message"].map(|field| event[field].as_str().unwrap_or_default());
        shown.push(words.join(" "));
    }
    shown.sort();
    assert_eq!(
        shown,
        [
            "Normal Moved first",
            "Normal Moved second",
            "Warning Stuck second"
        ]
    );
    Ok(())
}
