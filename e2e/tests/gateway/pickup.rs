//! One-time bundle URLs.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use kbind_e2e::{
    Result, Value, documents, ensure, eventually, json, pki::Authority, resources::GRANTS, text,
};

use crate::{Provider, gateway, kubeconfig, refused};

#[tokio::test]
async fn of_fifty_racing_pickups_on_two_replicas_exactly_one_wins() -> Result<()> {
    let provider = Provider::shared().await?;
    let second = gateway(&provider.cluster)
        .args(["--log-level=trace"])
        .start()
        .await?;
    let replicas = [provider.nobody(), provider.at(second.url()).nobody()];
    let widgets = provider.offer().await?;
    for _ in 0..3 {
        let bound = provider
            .user("alice")?
            .bind(json!({"export": widgets.export}))
            .await?;
        let url = text(&bound["pickupURL"]);
        let answers = try_join_all((0..50).map(|n| replicas[n % 2].get(url))).await?;
        let (won, lost): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.code == 200);
        assert_eq!(won.len(), 1);
        lost.iter()
            .try_for_each(|answer| refused(answer, 410, "already used"))?;
        assert!(!second.logs().contains(url.rsplit('.').next().unwrap()));
    }
    Ok(())
}

#[tokio::test]
async fn only_a_get_that_is_served_spends_the_url() -> Result<()> {
    let provider = Provider::shared().await?;
    let (widgets, nobody) = (provider.offer().await?, provider.nobody());
    let bound = provider
        .user("alice")?
        .bind(json!({"export": widgets.export, "consumerID": "prod"}))
        .await?;
    assert_eq!(
        bound.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["expiresAt", "grant", "pickupURL", "server"]
    );
    let (url, name) = (text(&bound["pickupURL"]), text(&bound["grant"]));
    let (head, secret) = url.rsplit_once('.').unwrap();
    assert_eq!(secret.len(), 32);
    let grant = provider.cluster.object(GRANTS, "", name).get().await?;
    assert!(!grant.to_string().contains(secret));

    assert_eq!(nobody.call("HEAD", url, &Value::Null).await?.code, 200);
    refused(
        &nobody.get(&format!("{url}?namespace=Not%20One")).await?,
        400,
        "not a namespace",
    )?;
    refused(
        &nobody.get(&format!("{head}.{}", "A".repeat(32))).await?,
        410,
        "unknown",
    )?;

    let response = nobody.request("GET", url)?.send().await?;
    assert_eq!(response.headers()["cache-control"], "no-store");
    assert_eq!(response.headers()["content-type"], "application/yaml");
    let objects = documents(&response.text().await?)?;
    let names: Vec<_> = objects
        .iter()
        .map(|object| (text(&object["kind"]), text(&object["metadata"]["name"])))
        .collect();
    assert_eq!(names[..2], [("Connection", name), ("ClusterBinding", name)]);
    assert!(
        names[2..]
            .iter()
            .all(|(kind, _)| kind.starts_with("ClusterRole"))
    );
    assert_eq!(objects[0]["spec"]["consumerID"], "prod");
    assert_eq!(nobody.call("HEAD", url, &Value::Null).await?.code, 410);
    Ok(())
}

#[tokio::test]
async fn a_url_ends_with_its_time_or_with_the_next_bind() -> Result<()> {
    let shared = Provider::shared().await?;
    let service = gateway(&shared.cluster)
        .args(["--pickup-ttl=2s"])
        .start()
        .await?;
    let (provider, nobody) = (shared.at(service.url()), shared.nobody());
    let request = json!({"export": provider.offer().await?.export});
    shared
        .user("alice")?
        .until(
            &format!("/api/catalog/{}", text(&request["export"])),
            |_| true,
        )
        .await?;
    let first = shared.user("alice")?.bind(request.clone()).await?;
    let second = provider.user("alice")?.bind(request).await?;
    refused(
        &nobody.get(text(&first["pickupURL"])).await?,
        410,
        "bind again",
    )?;
    eventually("the URL to expire", async || {
        ensure!(
            nobody
                .call("HEAD", text(&second["pickupURL"]), &Value::Null)
                .await?
                .code
                == 410,
            "it is good"
        );
        Ok(())
    })
    .await?;
    refused(
        &nobody.get(text(&second["pickupURL"])).await?,
        410,
        "expired",
    )
}

#[tokio::test]
async fn a_bundle_follows_the_request_and_the_external_flags() -> Result<()> {
    let shared = Provider::shared().await?;
    let pem = Authority::new("proxy")?.pem();
    let ca = format!(
        "--external-ca-file={}",
        shared
            .cluster
            .save("ca", format!("\u{feff}{pem}"))?
            .display()
    );
    let flags = [
        &ca,
        "--external-address=api.provider.test:6443",
        "--external-tls-server-name=kubernetes",
    ];
    let service = gateway(&shared.cluster).args(flags).start().await?;
    let provider = shared.at(service.url());
    let request = json!({"export": provider.offer_static().await?.export, "namespace": "web"});
    let bound = provider.user("alice")?.bind(request).await?;
    let bundle = provider
        .nobody()
        .get(text(&bound["pickupURL"]))
        .await?
        .ok()?;
    assert_eq!(bundle["bundle"][2]["kind"], "Binding");
    assert_eq!(bundle["bundle"][2]["metadata"]["namespace"], "web");
    assert_eq!(
        documents(&kubeconfig(&bundle)?)?[0]["clusters"][0]["cluster"],
        json!({"server": "https://api.provider.test:6443", "certificate-authority-data": BASE64_STANDARD.encode(&pem), "tls-server-name": "kubernetes"})
    );

    let request = json!({"export": provider.offer().await?.export});
    let bound = provider.user("alice")?.bind(request).await?;
    let bundle = provider.nobody().get(text(&bound["pickupURL"])).await?;
    // A cluster that reaches that API server would not reach this gateway.
    assert_eq!(bundle.ok()?["bundle"][0]["kind"], "Secret");
    Ok(())
}
