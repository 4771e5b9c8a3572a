//! No object, however large or odd, keeps the others of its collection from being read.

use std::sync::{Arc, Mutex};

use kbind_client::watch::{self, Event, Query};
use kbind_e2e::{Result, Value, ensure, eventually, json};
use serde::Deserialize;
use tokio_util::task::AbortOnDropHandle;

use crate::shared;

fn config_map(namespace: &str, name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

#[tokio::test]
async fn more_large_lists_than_fit_in_memory_each_show_every_object_once() -> Result<()> {
    let cluster = shared().await?;
    let namespace = cluster.new_namespace("large").await?;
    let names: Vec<_> = (10..30).map(|n| format!("m{n}")).collect();
    let data = json!({"a": "x".repeat(900_000)});
    for name in &names {
        cluster.create(&config_map(&namespace, name, &data)).await?;
    }
    let (client, query) = (
        cluster.client(),
        Query::new(format!("/api/v1/namespaces/{namespace}/configmaps")),
    );
    let list = async || {
        let mut seen = Vec::new();
        let each = |map: Value| seen.push(map["metadata"]["name"].clone());
        watch::list(&client, &query, each)
            .await
            .map(|_| json!(seen))
    };
    for seen in futures::future::try_join_all((0..5).map(|_| list())).await? {
        assert_eq!(seen, json!(names));
    }
    cluster.object("namespaces", "", &namespace).delete().await
}

#[tokio::test]
async fn a_watch_names_what_it_cannot_read_and_goes_on() -> Result<()> {
    #[derive(Deserialize)]
    struct Sized {
        data: Size,
    }
    #[derive(Deserialize)]
    struct Size {
        size: String,
    }
    let cluster = shared().await?;
    let namespace = cluster.new_namespace("odd").await?;
    let put = async |name, data| cluster.apply(&config_map(&namespace, name, &data)).await;
    let odd = put("a", json!({"colour": "red"})).await?;
    put("b", json!({"size": "1"})).await?;
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let record = seen.clone();
    let sink = move |event: Event<Sized>| {
        record.lock().unwrap().push(match event {
            Event::Applied(map) => map.data.size,
            Event::Unreadable(map) => format!("odd {}", map.name),
            Event::UnreadableDeleted(map) => format!("gone {}", map.name),
            _ => return,
        });
    };
    let query = Query::new(format!("/api/v1/namespaces/{namespace}/configmaps"));
    let _watch = AbortOnDropHandle::new(tokio::spawn(watch::run(cluster.client(), query, sink)));
    let has_seen = async |expected: &[&str]| {
        eventually("the events", async || {
            let seen = seen.lock().unwrap();
            ensure!(*seen == expected, "{seen:?}");
            Ok(())
        })
        .await
    };
    has_seen(&["odd a", "1"]).await?;
    odd.delete().await?;
    put("b", json!({"size": "2"})).await?;
    has_seen(&["odd a", "1", "gone a", "2"]).await
}
