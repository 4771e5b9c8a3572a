//! A gateway that sends what it should not. It has only the routes of Go kbind's.

use axum::{
    Json, Router,
    routing::{get, post},
};
use kbind_e2e::{Cluster, Result, Run, Value, free_port, json, samples, unique};

use crate::world::{User, consumer, says, transcript};

fn bundle(name: &str, server: &str) -> Vec<Value> {
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    });
    vec![
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"kubeconfig": kubeconfig.to_string()}}),
        samples::connection(name, json!({})),
        samples::cluster_binding(name, json!({"apis": [{"name": "caches.example.com"}]})),
    ]
}

/// `kbind bind`, against a gateway that offers `cache` and then sends `objects`.
async fn export(cluster: &Cluster, objects: &[Value]) -> Result<Run> {
    let answer = |body: Value| move || std::future::ready(Json(body.clone()));
    let catalog =
        json!({"exports": [{"name": "cache", "title": "Cache", "apis": ["caches.example.com"]}]});
    let routes = Router::new()
        .route("/api/me", get(answer(json!({"subject": "alice"}))))
        .route("/api/catalog", get(answer(catalog)))
        .route(
            "/api/bind",
            post(answer(
                json!({"grant": "cache", "pickupURL": "/api/bundle/t"}),
            )),
        )
        .route("/api/bundle/t", get(answer(json!({"bundle": objects}))));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let words = format!(
        "export cache --yes --wait=false --server http://{}",
        listener.local_addr()?
    );
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(User::new()?
        .at(cluster)
        .kbind(&words)?
        .env("KBIND_TOKEN", "t"))
}

#[tokio::test]
async fn only_a_secret_a_connection_and_a_binding_are_ever_applied() -> Result<()> {
    let (consumer, name) = (consumer().await?, unique("cache"));
    let honest = bundle(&name, &format!("https://127.0.0.1:{}", free_port()?));
    let secret = consumer.object("secrets", "kbind", &name);

    let extra = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": name}});
    let error = export(&consumer, &[honest.clone(), vec![extra]].concat())
        .await?
        .fails()
        .await?;
    says(&error, &["nothing was applied", "ConfigMap"]);
    let mut greedy = honest.clone();
    greedy[2]["spec"]["relatedResources"] =
        json!([{"resource": "secrets", "direction": "FromConsumer", "selector": {}}]);
    says(
        &export(&consumer, &greedy).await?.fails().await?,
        &["--accept-untrusted-claims"],
    );
    assert!(secret.try_get().await?.is_none());
    assert!(
        consumer
            .object("configmaps", "default", &name)
            .try_get()
            .await?
            .is_none()
    );

    let mut sly = honest;
    sly[0]["metadata"]["namespace"] = "default".into();
    sly[1]["spec"]["autoBind"] = true.into();
    sly[2]["spec"]["apis"] =
        json!([{"name": "caches.example.com"}, {"name": "vaults.example.com"}]);
    says(
        &transcript(export(&consumer, &sly).await?).await?,
        &[
            "differ from the catalog's",
            "+ new: Your caches.example.com and vaults",
        ],
    );
    assert!(
        consumer
            .object("secrets", "default", &name)
            .try_get()
            .await?
            .is_none()
    );
    assert_eq!(
        consumer
            .object("connections.core.kbind.io", "", &name)
            .get()
            .await?["spec"]["autoBind"],
        false
    );

    let stored = secret.secret_value("kubeconfig").await?;
    let same_name = bundle(&name, &format!("https://127.0.0.1:{}", free_port()?));
    says(
        &export(&consumer, &same_name).await?.fails().await?,
        &[
            "has credentials for https://127.0.0.1:",
            "another --consumer-id",
        ],
    );
    assert_eq!(secret.secret_value("kubeconfig").await?, stored);

    // The provider never answered, and unbinding does not wait for it.
    User::new()?
        .at(&consumer)
        .kbind(&format!("unbind {name} --yes"))?
        .ok()
        .await?;
    assert!(
        secret.try_get().await?.is_some(),
        "a Secret that is not named as a Grant is the user's own"
    );
    Ok(())
}
