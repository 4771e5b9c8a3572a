//! The first mistakes that people make each get a message that names the cause.

use kbind_e2e::{
    Context, Result, Widgets, documents, ensure, eventually, http_client, json, resources::EXPORTS,
};

use crate::Shared;

#[tokio::test]
async fn a_missing_secret_a_bad_kubeconfig_and_an_unexported_api_are_each_named() -> Result<()> {
    let shared = Shared::get().await?;
    let consumer = &shared.consumer;
    let widgets = Widgets::offer(&shared.provider).await?;
    let user = shared.user("bob", consumer).await?;
    let export = shared.provider.object(EXPORTS, "", &widgets.export);
    export
        .patch(json!({"spec": {"credentials": "Static", "title": "Static"}}))
        .await?;
    eventually("the gateway to see the edit", async || {
        ensure!(
            user.kbind(["catalog", &widgets.export])?
                .ok()
                .await?
                .contains("Static")
        );
        Ok(())
    })
    .await?;
    let bundle = user
        .kbind(["export", &widgets.export, "--consumer-id=prod", "-o=yaml"])?
        .ok()
        .await?;
    let [secret, connection, binding, roles @ ..] = &documents(&bundle)?[..] else {
        panic!("a bundle has at least three objects");
    };
    for role in roles {
        consumer.apply(role).await?;
    }
    let (connection, binding) = (
        consumer.apply(connection).await?,
        consumer.apply(binding).await?,
    );
    let status = async || {
        user.kbind(["status"])?
            .output()
            .await
            .map(|output| output.stdout)
    };

    let message = connection
        .condition("SecretValid", "False", "SecretNotFound")
        .await?;
    assert!(message.contains(connection.name()), "{message}");
    assert!(status().await?.contains(connection.name()));

    let metadata = &secret["metadata"];
    let broken = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"kubeconfig": "clusters: ["}});
    consumer.apply(&broken).await?;
    let message = connection
        .condition("SecretValid", "False", "InvalidKubeconfig")
        .await?;
    assert!(
        message.contains("kubeconfig") && message.contains("line 1"),
        "{message}"
    );

    consumer.apply(secret).await?;
    binding.ready().await?;
    binding
        .patch(
            json!({"spec": {"apis": [{"name": widgets.api()}, {"name": "gadgets.example.com"}]}}),
        )
        .await?;
    let message = binding
        .condition("Ready", "False", "APINotExported")
        .await?;
    assert!(
        message.contains("gadgets.example.com") && message.contains("export"),
        "{message}"
    );
    assert!(status().await?.contains("gadgets.example.com"));
    Ok(())
}

#[tokio::test]
async fn a_used_pickup_url_says_so() -> Result<()> {
    let Shared {
        provider, gateway, ..
    } = Shared::get().await?;
    let widgets = Widgets::offer(&provider).await?;
    let (client, token) = (http_client()?, provider.user_token("bob")?);
    let bound: kbind_e2e::Value = eventually("the gateway to see the Export", async || {
        let bind = client
            .post(format!("{}/api/bind", gateway.url()))
            .bearer_auth(&token);
        Ok(bind
            .json(&json!({"export": widgets.export}))
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    })
    .await?;
    let url = format!(
        "{}{}",
        gateway.url(),
        bound["pickupURL"].as_str().context("no pickupURL")?
    );
    assert!(
        client
            .get(&url)
            .send()
            .await?
            .text()
            .await?
            .contains("kind: Connection")
    );

    let again = client.get(&url).send().await?;
    assert_eq!(again.status(), 410);
    let message = again.text().await?;
    assert!(
        message.contains("used") && message.contains("again"),
        "{message}"
    );
    Ok(())
}
