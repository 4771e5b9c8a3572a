//! The API server or the issuer is down.

use kbind_e2e::{Cluster, Environment, Result, Value, eventually, gateway::Client, json, text};

use crate::{Provider, gateway, refused};

#[tokio::test]
async fn an_outage_is_named_and_spends_no_pickup_url() -> Result<()> {
    let (cluster, [mut issuer, service]) = Environment::provider()
        .start([Cluster::issuer, |cluster| {
            gateway(cluster).args(["--oidc-mock"])
        }])
        .await?;
    let provider = Provider {
        cluster,
        url: service.url().to_owned(),
    };
    let request = json!({"export": provider.offer().await?.export});
    let demo = Client::new(
        service.url(),
        Some(
            &kbind_e2e::oidc::Visitor::new("", &[])?
                .token(service.url())
                .await?,
        ),
    );
    let bound = demo.bind(request.clone()).await?;
    let (url, grant) = (
        text(&bound["pickupURL"]),
        format!("/api/grants/{}", text(&bound["grant"])),
    );

    issuer.kill();
    let carol = provider.user("carol")?;
    let unanswered = carol.post("/api/bind", request.clone()).await?;
    refused(&unanswered, 504, "kbind-issuer")?;

    provider.cluster.stop_api_server()?;
    for answer in [
        demo.get(url).await?,
        demo.post("/api/bind", request.clone()).await?,
        demo.call("DELETE", &grant, &Value::Null).await?,
        provider.user("bob")?.get("/api/me").await?,
    ] {
        refused(&answer, 503, "API server is unavailable")?;
    }
    assert_eq!(
        demo.get("/api/catalog").await?.body["exports"][0]["name"],
        request["export"]
    );

    provider.cluster.start_api_server().await?;
    eventually("the URL to work", async || demo.get(url).await?.ok()).await?;
    issuer.restart().await?;
    carol.bind(request).await.map(drop)
}
