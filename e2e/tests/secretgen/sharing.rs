//! SecretExport, SecretImport and image pull Secrets.

use kbind_api::secretgen::{IMAGE_PULL_SECRET, WEIGHT};
use kbind_e2e::{Cluster, Environment, Object, Result, json, samples};

use crate::{Place, environment, fails, succeeds};

#[tokio::test]
async fn a_copy_follows_its_source_and_goes_when_either_side_stops_agreeing() -> Result<()> {
    let (from, to) = (Place::new().await?, Place::new().await?);
    let source = from.put_secret("db", json!({"password": "one"})).await?;
    let import = to
        .apply(
            "SecretImport",
            "db",
            json!({"fromNamespace": from.namespace}),
        )
        .await?;
    let copy = to.secret("db");
    fails(&import, "no valid SecretExport").await?;
    assert_eq!(copy.try_get().await?, None);
    let offer = async |namespace: &str| {
        from.apply("SecretExport", "db", json!({"toNamespaces": [namespace]}))
            .await
    };
    let export = offer(&to.namespace).await?;
    to.until_value("db", "password", "one").await?;
    from.put_secret("db", json!({"password": "two"})).await?;
    to.until_value("db", "password", "two").await?;

    offer("elsewhere").await?;
    copy.gone().await?;
    offer(&to.namespace).await?;
    copy.exists().await?;
    source.delete().await?;
    copy.gone().await?;
    from.apply("Password", "db", json!({})).await?;
    assert_eq!(copy.exists().await?["type"], "kubernetes.io/basic-auth");
    export.delete().await?;
    copy.gone().await
}

#[tokio::test]
async fn a_wildcard_skips_the_namespaces_that_the_issuer_makes() -> Result<()> {
    let provider = Environment::default().provider_chart(json!({"secretgen": {"enabled": true}}));
    let (cluster, _services) = provider
        .start([Cluster::secretgen, Cluster::issuer])
        .await?;
    let widgets = kbind_e2e::Widgets::offer(&cluster).await?;
    let spec = json!({"isolation": "Tenant", "apis": [{"name": widgets.api()}]});
    let grant = samples::grant("w", "alice", &widgets.export, spec);
    let grant = cluster.apply(&grant).await?.ready().await?;
    let home = Place {
        cluster: cluster.clone(),
        namespace: grant["status"]["namespace"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    };
    let claim = json!({"spec": {"consumerID": "prod", "namespace": "default"}});
    let claim = home
        .put("iam.kbind.io/v1alpha1", "NamespaceClaim", "default", claim)
        .await?
        .ready()
        .await?;
    let tenant = Place {
        cluster: cluster.clone(),
        namespace: claim["status"]["namespace"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
    };

    let (from, ordinary) = (
        Place::within(&cluster).await?,
        Place::within(&cluster).await?,
    );
    from.put_secret("db", json!({"password": "p"})).await?;
    succeeds(
        &from
            .apply("SecretExport", "db", json!({"toNamespace": "*"}))
            .await?,
    )
    .await?;
    let import = async |to: &Place| {
        to.apply(
            "SecretImport",
            "db",
            json!({"fromNamespace": from.namespace}),
        )
        .await
    };
    succeeds(&import(&ordinary).await?).await?;
    fails(&import(&home).await?, "no valid SecretExport").await?;
    fails(&import(&tenant).await?, "no valid SecretExport").await?;
    from.apply(
        "SecretExport",
        "db",
        json!({"toNamespaces": ["*", tenant.namespace]}),
    )
    .await?;
    tenant.until_value("db", "password", "p").await
}

pub async fn put_logins(place: &Place, name: &str, config: &str) -> Result<Object> {
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}});
    place.put("v1", "Secret", name, secret).await
}

#[tokio::test]
async fn the_heavier_login_wins_and_then_the_one_exported_by_name() -> Result<()> {
    // A wildcard would reach the pull Secrets of other tests.
    let (cluster, [_service]) = environment().start([Cluster::secretgen]).await?;
    let (from, to) = (
        Place::within(&cluster).await?,
        Place::within(&cluster).await?,
    );
    let config = |user: &str| json!({"auths": {"registry": {"username": user}}}).to_string();
    let offer = async |name: &str, namespace: &str| {
        put_logins(&from, name, &config(name)).await?;
        from.apply("SecretExport", name, json!({"toNamespace": namespace}))
            .await
    };
    let (named, wild) = (
        offer("named", &to.namespace).await?,
        offer("wild", "*").await?,
    );
    succeeds(&wild).await?;
    put_logins(&to, "pull", "{}")
        .await?
        .annotate(IMAGE_PULL_SECRET, "")
        .await?;
    let becomes = async |text: &str| to.until_value("pull", ".dockerconfigjson", text).await;
    becomes(&config("named")).await?;
    wild.annotate(WEIGHT, "0.5").await?;
    becomes(&config("wild")).await?;
    put_logins(&from, "wild", &config("rotated")).await?;
    becomes(&config("rotated")).await?;
    wild.annotate(WEIGHT, "heavy").await?;
    fails(&wild, "must be a number").await?;
    becomes(&config("named")).await?;
    named.delete().await?;
    becomes(&config("rotated")).await?;
    wild.delete().await?;
    becomes(r#"{"auths":{}}"#).await
}
