//! What a Connection and a binding say when they first meet the provider.

use kbind_e2e::{Result, Run, binary, ensure, eventually, json, merged, samples::version};

use crate::pair::{Pair, consumer, provider};

#[tokio::test]
async fn a_connection_whose_credentials_are_refused_says_permission_denied() -> Result<()> {
    let pair = Pair::new().await?;
    pair.set_rule(3, "verbs", json!(["get"])).await?;
    let connection = pair.connect(json!({"schema": {"source": "CRD"}})).await?;
    let denied = async |status, reason| {
        connection
            .condition("PermissionDenied", status, reason)
            .await
    };
    ensure!(denied("True", "Forbidden").await?.contains("CRDs"));
    pair.set_rule(3, "verbs", json!(["*"])).await?;
    denied("False", "AsExpected").await?;
    let revoked = pair.provider.kubeconfig_for("revoked", &pair.name);
    pair.consumer.apply(&pair.secret_manifest(&revoked)).await?;
    denied("True", "Unauthorized").await.map(drop)
}

#[tokio::test]
async fn under_openapi_a_connection_is_ready_only_with_its_exports_and_fields_stay_selectable()
-> Result<()> {
    let pair = Pair::new().await?;
    let selecting = |paths: &[&str]| {
        let text = json!({"type": "string"});
        let spec = json!({"type": "object", "properties": {"a": text, "b": text}});
        let fields: Vec<_> = paths.iter().map(|path| json!({"jsonPath": path})).collect();
        json!({"versions": [merged(version("v1", &spec), json!({"selectableFields": fields}))]})
    };
    pair.offer(selecting(&[".spec.a"])).await?;
    let connection = pair
        .connect(json!({"schema": {"source": "OpenAPI"}}))
        .await?;
    let first = connection.ready().await?;
    let exports = first["status"]["exportedAPIs"].to_string();
    ensure!(exports.contains(&pair.api()), "{exports}");

    pair.bind(json!({})).await?.ready().await?;
    let crd = pair.consumer.crd(&pair.api());
    for (source, paths) in [
        ("OpenAPI", &[".spec.a"][..]),
        ("CRD", &[".spec.a"]),
        ("CRD", &[".spec.a", ".spec.b"]),
    ] {
        let wanted = selecting(paths);
        pair.offer(wanted.clone()).await?;
        pair.connect(json!({"schema": {"source": source}})).await?;
        crd.eventually("the selectable fields", |crd| {
            crd["spec"]["versions"][0]["selectableFields"]
                == wanted["versions"][0]["selectableFields"]
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_crd_that_came_with_our_own_secretgen_says_so() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(provider(), consumer("altered"))?;
    let pair = Pair::between(provider, consumer).await?;
    let print = Run::new(binary("kbind")?).args(["crds", "consumer", "--only", "secretgen"]);
    let crds = pair.consumer.apply_yaml(&print.ok().await?).await?;
    pair.connect(json!({})).await?;
    let apis = json!([{"name": "passwords.secretgen.k14s.io"}]);
    let binding = pair.bind(json!({"apis": apis})).await?;
    let says = async |words: &str| {
        eventually(words, async || {
            let message = binding.condition("Ready", "False", "CRDExists").await?;
            ensure!(message.contains(words), "{message}");
            Ok(())
        })
        .await
    };
    says("`kbind crds consumer` prints unless it is given --core").await?;
    let marks = json!({"meta.helm.sh/release-name": "ours", "helm.sh/resource-policy": "keep"});
    crds[0]
        .patch(json!({"metadata": {"annotations": marks}}))
        .await?;
    says("Helm release ours, which the chart installs under secretgen.enabled").await?;
    crds[0]
        .patch(json!({"spec": {"names": {"categories": null}}}))
        .await?;
    says("its own CRD passwords.secretgen.k14s.io from the Helm release ours").await
}

#[tokio::test]
async fn a_konnector_that_cannot_read_its_clusters_identity_is_not_ready_and_says_why() -> Result<()>
{
    let cluster = provider().await?;
    cluster.namespace("kbind").await?;
    let konnector = cluster.konnector().spawn().await?;
    eventually("the cause", async || {
        let answer = kbind_e2e::http_client()?
            .get(format!("{}/readyz", konnector.probe_url()))
            .send()
            .await?;
        let (status, text) = (answer.status(), answer.text().await?);
        ensure!(!status.is_success() && text.contains("identity"), "{text}");
        Ok(())
    })
    .await
}
