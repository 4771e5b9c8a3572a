//! From a file on the provider to a Secret on the consumer, through every service.

use kbind_e2e::{Context, Environment, Result, User, Value, eventually, json, repository};

use crate::{API_VERSION, example, provider};

/// The tutorial's Template, which it builds up block by block, and its order.
fn tutorial() -> Result<(String, String)> {
    let page = std::fs::read_to_string(repository().join("docs/guides/templates.md"))?;
    let blocks = page.split("```").skip(1).step_by(2);
    let template = blocks
        .filter_map(|block| block.strip_prefix("yaml\n"))
        .collect();
    let order = page
        .split_once("<<EOF\n")
        .and_then(|(_, rest)| rest.split_once("EOF\n"));
    Ok((
        template,
        order.context("the tutorial orders nothing")?.0.to_owned(),
    ))
}

#[tokio::test]
async fn the_tutorial_and_the_examples_reach_a_consumer() -> Result<()> {
    let (provider, consumer) =
        tokio::try_join!(provider(), Environment::open_consumer().cluster())?;
    let (gateway, _konnector) = tokio::try_join!(
        provider.gateway().args(["--kubernetes-auth"]).start(),
        consumer.konnector().args(["--leader-elect"]).start()
    )?;
    let token = provider.account_token("default", "reader").await?;
    let user = User::log_in(&consumer, gateway.url(), &token).await?;
    let (template, order) = tutorial()?;
    user.kbind(["template", "render", "-"])?
        .stdin(template.as_str())
        .ok()
        .await?;
    for text in [template, example("feature-flags")?, example("redis")?] {
        provider.kubectl(["apply", "-f=-"]).stdin(text).ok().await?;
    }
    let bind = async |name| {
        eventually("the catalog", async || {
            user.kbind(["catalog", name])?.ok().await
        })
        .await?;
        user.bind(name, "prod").await
    };
    tokio::try_join!(bind("api-key"), bind("feature-flags"), bind("redis"))?;

    consumer
        .kubectl(["apply", "-f=-"])
        .stdin(order)
        .ok()
        .await?;
    let key = consumer.object("apikeys.infrastructure.faros.sh", "default", "billing");
    assert_eq!(key.ready().await?["status"]["secretName"], "billing-key");
    let secret = consumer.object("secrets", "default", "billing-key");
    secret.exists().await?;
    let token = secret.secret_value("token").await?;
    assert!(
        token.starts_with("live_") && token.len() == 45,
        "{}",
        token.len()
    );

    let order = async |kind: &str, spec: Value| {
        let metadata = json!({"name": "shop", "namespace": "default"});
        let manifest =
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec});
        consumer.apply(&manifest).await
    };
    assert!(order("Redis", json!({"memoryMiB": 1})).await.is_err());
    let redis = order("Redis", json!({})).await?;
    let connection = consumer.object("secrets", "default", "shop-redis");
    connection.exists().await?;
    let (host, password) = tokio::try_join!(
        connection.secret_value("host"),
        connection.secret_value("password")
    )?;
    assert_eq!(
        connection.secret_value("uri").await?,
        format!("redis://default:{password}@{host}:6379")
    );
    let namespace = host.split('.').nth(1).context("no namespace in the host")?;
    let deployment = provider.object("deployments.apps", namespace, "shop-redis");
    deployment.exists().await?;

    let flags = order("FlagSet", json!({"features": {"dark": "staging"}})).await?;
    for (stage, expected) in [
        ("shop-staging", r#"{"dark":true}"#),
        ("shop-prod", r#"{"dark":false}"#),
    ] {
        let map = consumer
            .object("configmaps", "default", stage)
            .exists()
            .await?;
        assert_eq!(map["data"]["flags.json"], expected);
    }

    for order in [&key, &redis, &flags] {
        order.delete().await?;
    }
    for gone in [
        key,
        redis,
        flags,
        secret,
        connection,
        deployment,
        consumer.object("configmaps", "default", "shop-prod"),
    ] {
        gone.gone().await?;
    }
    Ok(())
}
