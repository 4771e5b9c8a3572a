//! From a CRD on the provider to an object on the consumer and back, with only kubectl and the CLI.

use std::fs;

use kbind_e2e::{
    Cluster, Context, Environment, Result, User, Value, documents, fixtures, json, repository,
    samples,
};

use crate::{Shared, gateway, issuer, konnector};

#[tokio::test]
async fn cert_managers_certificate_goes_the_whole_way() -> Result<()> {
    let Some(dir) = fixtures()? else {
        return Ok(());
    };
    let read =
        |name| fs::read_to_string(dir.join("corpus/certificates.cert-manager.io").join(name));
    let Shared {
        provider,
        consumer,
        gateway,
        ..
    } = Shared::get().await?;
    let (crd, example) = (
        documents(&read("crd.yaml")?)?,
        documents(&read("example.yaml")?)?,
    );
    go(&provider, &consumer, gateway.url(), &crd[0], &example[0]).await
}

/// Also runs on the clusters of `KBIND_PROVIDER_KUBECONFIG` and `KBIND_CONSUMER_KUBECONFIG`.
#[tokio::test]
async fn the_demos_certificate_goes_the_whole_way() -> Result<()> {
    let catalog = documents(&fs::read_to_string(
        repository().join("e2e/demo/src/catalog.yaml"),
    )?)?;
    let (mut crd, example) = (catalog[0].clone(), &catalog[1]["spec"]["example"]);
    crd["metadata"]["labels"] = json!({});
    let Some(provider) = Cluster::given("KBIND_PROVIDER_KUBECONFIG").await? else {
        let Shared {
            provider,
            consumer,
            gateway,
            ..
        } = Shared::get().await?;
        return go(&provider, &consumer, gateway.url(), &crd, example).await;
    };
    let consumer = Cluster::given("KBIND_CONSUMER_KUBECONFIG")
        .await?
        .context("KBIND_CONSUMER_KUBECONFIG is not set")?;
    let ([_issuer, gateway], _konnector) = tokio::try_join!(
        Environment::provider().start_on(&provider, [issuer, gateway]),
        Environment::consumer().start_on(&consumer, [konnector])
    )?;
    go(&provider, &consumer, gateway.url(), &crd, example).await
}

async fn go(
    provider: &Cluster,
    consumer: &Cluster,
    gateway: &str,
    crd: &Value,
    example: &Value,
) -> Result<()> {
    let api = crd["metadata"]["name"].as_str().context("no CRD name")?;
    let name = example["metadata"]["name"]
        .as_str()
        .context("no example name")?;
    let export = api.replace('.', "-");
    let kubectl_apply = async |cluster: &Cluster, text: String| {
        cluster.kubectl(["apply", "-f", "-"]).stdin(text).ok().await
    };

    kubectl_apply(provider, crd.to_string()).await?;
    provider
        .kubectl(["label", "crd", api, "core.kbind.io/exported=true"])
        .ok()
        .await?;
    let offer = samples::export(&export, "Certificates", api, json!({}));
    provider.apply(&offer).await?.ready().await?;

    let user = User::log_in(
        consumer,
        gateway,
        &provider.account_token("default", &export).await?,
    )
    .await?;
    kbind_e2e::eventually("the Export in the catalog", async || {
        let catalog = user.kbind(["catalog"])?.ok().await?;
        kbind_e2e::ensure!(catalog.contains(&export), "{catalog}");
        Ok(())
    })
    .await?;
    let bundle = user
        .kbind(["export", &export, "--consumer-id=prod", "-o=yaml"])?
        .ok()
        .await?;
    assert!(
        consumer.crd(api).try_get().await?.is_none(),
        "-o yaml only prints"
    );
    kubectl_apply(consumer, bundle.clone()).await?;
    let parts = documents(&bundle)?;
    let grant = parts[0]["metadata"]["name"]
        .as_str()
        .context("no name in the bundle")?;
    let key = user.kbind(["cluster-key"])?.ok().await?;
    user.kbind(["clusters", "approve", grant, &key, "--yes"])?
        .ok()
        .await?;
    consumer
        .object("clusterbindings.core.kbind.io", "", grant)
        .ready()
        .await?;

    kubectl_apply(consumer, example.to_string()).await?;
    let original = consumer.object(api, "default", name);
    let copy = provider
        .find(api, |copy| copy["metadata"]["name"] == name)
        .await?;
    assert!(
        copy.namespace().starts_with("kbind-") && copy.namespace().ends_with("-default"),
        "{copy}"
    );
    let arrived = copy.get().await?;
    assert_eq!(arrived["spec"], original.get().await?["spec"]);
    assert_eq!(arrived["spec"]["dnsNames"], example["spec"]["dnsNames"]);

    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Issued", "message": "signed",
        "observedGeneration": arrived["metadata"]["generation"], "lastTransitionTime": "2030-01-01T00:00:00Z",
    });
    copy.set_status(json!({"notAfter": "2031-01-01T00:00:00Z", "conditions": [ready]}))
        .await?;
    consumer
        .kubectl(["wait", "--for=condition=Ready", "--timeout=60s", api, name])
        .ok()
        .await?;
    assert_eq!(
        original.get().await?["status"]["notAfter"],
        "2031-01-01T00:00:00Z"
    );

    consumer
        .kubectl(["delete", "--timeout=60s", api, name])
        .ok()
        .await?;
    assert!(
        copy.try_get().await?.is_none(),
        "the copy goes before its original"
    );

    consumer
        .kubectl(["delete", "--timeout=60s", "-f", "-"])
        .stdin(bundle)
        .ok()
        .await?;
    consumer.crd(api).gone().await?;
    has_no_lease(provider, grant).await
}

async fn has_no_lease(provider: &Cluster, grant: &str) -> Result<()> {
    let leases = provider
        .list(
            "leases.coordination.k8s.io",
            "",
            "core.kbind.io/managed=true",
        )
        .await?;
    let is_ours =
        |lease: &Value| lease["metadata"]["annotations"]["core.kbind.io/connection"] == grant;
    assert!(!leases.iter().any(is_ours), "{leases:?}");
    Ok(())
}
