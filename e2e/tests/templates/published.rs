//! faros's Templates and CRDs, and our own examples, unchanged.

use std::fs;

use kbind_e2e::{Cluster, Context, Object, Result, Value, condition, fixtures, json, samples};

use crate::{API_VERSION, example, provider};

/// Applies a file as its user would: kubectl refuses any field that the CRD does not have.
async fn apply(cluster: &Cluster, text: &str) -> Result<Object> {
    let name = cluster.kubectl(["apply", "-f=-", "-o=jsonpath={.metadata.name}"]);
    let name = name.stdin(text).ok().await?;
    Ok(cluster.object("templates.infrastructure.faros.sh", "", &name))
}

async fn order(cluster: &Cluster, namespace: &str, kind: &str, spec: &Value) -> Result<Object> {
    let metadata = json!({"name": "one", "namespace": namespace});
    cluster
        .apply(
            &json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}),
        )
        .await
}

/// A CRD that takes anything, in the place of another project's.
async fn serve(cluster: &Cluster, group: &str, version: &str, kind: &str) -> Result<()> {
    let spec = json!({"versions": [samples::bare_version(version, &samples::open())]});
    let mut crd = samples::crd(group, kind, spec);
    crd["metadata"]["annotations"] = json!({"api-approved.kubernetes.io": "unapproved, a test"});
    cluster.apply(&crd).await.map(drop)
}

#[tokio::test]
async fn the_templates_of_faros_give_the_resources_that_they_describe() -> Result<()> {
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let read =
        |name: &str| fs::read_to_string(fixtures.join(format!("reference/faros/{name}.yaml")));
    let cluster = provider().await?;
    let namespace = cluster.new_namespace("faros").await?;
    let child = |resource, name| cluster.object(resource, &namespace, name);

    let template = apply(&cluster, &read("worker")?).await?.ready().await?;
    let caveat = condition(&template, "FullySupported");
    assert!(
        kbind_e2e::text(&caveat["message"]).contains("need the tunnel"),
        "{caveat}"
    );
    assert!(
        order(&cluster, &namespace, "Worker", &json!({"name": "w"}))
            .await
            .is_err()
    );
    let values = json!({"name": "w", "image": "example.com/w:1", "env": {"A": "1"}});
    let worker = order(&cluster, &namespace, "Worker", &values).await?;
    assert!(worker.ready().await?["status"]["ready"].is_null());
    assert_eq!(
        child("configmaps", "w-env").get().await?["data"],
        json!({"A": "1"})
    );
    let deployment = child("deployments.apps", "w");
    let spec = deployment.get().await?["spec"].take();
    let container = &spec["template"]["spec"]["containers"][0];
    assert_eq!(spec["replicas"], 1);
    assert_eq!(
        [
            &container["image"],
            &container["envFrom"][0]["configMapRef"]["name"]
        ],
        ["example.com/w:1", "w-env"]
    );
    deployment
        .set_status(json!({"replicas": 1, "readyReplicas": 1}))
        .await?;
    worker
        .eventually("one ready", |w| w["status"]["ready"] == 1)
        .await?;

    let template = apply(&cluster, &read("cron-job")?).await?.ready().await?;
    let job = order(
        &cluster,
        &namespace,
        "ScheduledJob",
        &template["spec"]["sampleValues"],
    )
    .await?;
    assert_eq!(job.ready().await?["status"]["schedule"], "*/30 * * * *");
    assert_eq!(
        child("cronjobs.batch", "demo-job").get().await?["spec"]["concurrencyPolicy"],
        "Forbid"
    );

    let template = apply(&cluster, &read("pubsub-template")?).await?;
    template
        .condition("BackendReady", "False", "BackendError")
        .await?;
    serve(
        &cluster,
        "pubsub.cnrm.cloud.google.com",
        "v1beta1",
        "PubSubTopic",
    )
    .await?;
    template.ready().await?;
    let values = json!({"projectID": "p", "topicName": "t"});
    order(&cluster, &namespace, "GCPPubSubTopic", &values)
        .await?
        .ready()
        .await?;
    let topic = child("pubsubtopics.pubsub.cnrm.cloud.google.com", "t")
        .get()
        .await?;
    assert_eq!(
        topic["metadata"]["annotations"]["cnrm.cloud.google.com/project-id"],
        "p"
    );
    Ok(())
}

#[test]
fn our_crds_accept_every_spec_that_those_of_faros_accept() -> Result<()> {
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let crds = kbind_api::crds::templates().into_iter();
    for ours in crds.filter(|crd| crd.spec.names.kind != "TemplateRevision") {
        let file = format!(
            "reference/faros/infrastructure.faros.sh_{}.yaml",
            ours.spec.names.plural
        );
        let mut theirs = kbind_text::yaml::documents(&fs::read(fixtures.join(file))?)?.remove(0);
        let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
        let ours = json!(ours);
        let fields = ours
            .pointer(&format!("{spec}/properties"))
            .context("no spec")?;
        // We keep these whole, whatever is in them.
        for field in ["development", "dataPlane"] {
            if let Some(slot) = theirs.pointer_mut(&format!("{spec}/properties/{field}")) {
                assert_eq!(fields[field]["x-kubernetes-preserve-unknown-fields"], true);
                slot.clone_from(&fields[field]);
            }
        }
        // Ours takes any group, and every published Template shows that theirs is among those.
        let group = "/properties/instanceCRD/properties/group";
        if let Some((slot, wider)) = theirs
            .pointer_mut(&format!("{spec}{group}"))
            .zip(ours.pointer(&format!("{spec}{group}")))
        {
            slot.clone_from(wider);
        }
        let mut changes = kbind_schema::compare(
            &serde_json::from_value(theirs)?,
            &serde_json::from_value(ours)?,
        );
        changes.retain(|change| change.breaking && !change.path.starts_with(".status"));
        assert!(changes.is_empty(), "{changes:#?}");
    }
    Ok(())
}

#[tokio::test]
async fn the_web_app_example_needs_the_gateway_api_only_when_it_is_exposed() -> Result<()> {
    let cluster = provider().await?;
    let namespace = cluster.new_namespace("web").await?;
    let template = apply(&cluster, &example("web-app")?).await?;
    let sample = template.ready().await?["spec"]["sampleValues"].take();
    let caveat = template
        .condition("FullySupported", "False", "NotSupported")
        .await?;
    assert!(caveat.contains("does not serve HTTPRoute"), "{caveat}");
    let app = order(&cluster, &namespace, "WebApp", &sample).await?;
    let deployment = cluster.object("deployments.apps", &namespace, "one-web");
    let containers = deployment.exists().await?["spec"]["template"]["spec"]["containers"].take();
    assert_eq!(
        containers[0]["env"],
        json!([{"name": "LOG_LEVEL", "value": "info"}])
    );
    let status =
        json!({"observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    deployment.set_status(status).await?;
    app.ready().await?;

    app.patch(json!({"spec": {"expose": {"enabled": true, "fqdn": "bank.example.com"}}}))
        .await?;
    app.condition("Ready", "False", "BackendError").await?;
    serve(&cluster, "gateway.networking.k8s.io", "v1", "HTTPRoute").await?;
    let host = format!(
        "one-{}.apps.example.com",
        kbind_api::names::digest(&namespace, 10)
    );
    assert_eq!(
        app.ready().await?["status"]["url"],
        format!("https://{host}")
    );
    let route = cluster.object(
        "httproutes.gateway.networking.k8s.io",
        &namespace,
        "one-web",
    );
    assert_eq!(
        route.get().await?["spec"]["parentRefs"],
        json!([{"name": "public", "namespace": "edge"}])
    );
    app.patch(json!({"spec": {"expose": {"enabled": false}}}))
        .await?;
    route.gone().await
}
