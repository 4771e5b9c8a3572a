//! A Helm chart as a service: ordered, changed, upgraded and deleted from the consumer.

use std::fs;
use std::path::Path;

use kbind_e2e::{
    Cluster, Context, Result, User, Value, ensure, eventually, json, scratch_dir, text,
};

const TEMPLATES: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec:
      containers:
        - name: redis
          image: localhost/redis:debian
          args: [--maxmemory, "{{ .Values.memory }}mb"]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: {{ .Release.Name }}-CLAIM, namespace: {{ .Values.namespace | default .Release.Namespace }}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
{{- if gt (int .Values.memory) 512 }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}-large}}
{{- end }}
"#;

async fn offer(provider: &Cluster, chart: &Path, claim: &str) -> Result<()> {
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(
        chart.join("Chart.yaml"),
        "{apiVersion: v2, name: cache, version: 1.0.0}",
    )?;
    fs::write(chart.join("values.yaml"), "{memory: 16, namespace: ''}")?;
    fs::write(
        chart.join("templates/all.yaml"),
        TEMPLATES.replace("CLAIM", claim),
    )?;
    let template = provider
        .kbind(["template", "new", "--no-retention", "--from-chart"])?
        .arg(chart)
        .ok()
        .await?;
    provider.apply_yaml(&template).await?[0]
        .ready()
        .await
        .map(drop)
}

/// Leaves neither a binding nor a Grant behind.
pub async fn order_change_and_delete(provider: &Cluster, user: &User) -> Result<()> {
    let (consumer, chart) = (&user.cluster, scratch_dir("chart")?);
    provider.serves_packages().await?;
    offer(provider, &chart, "data").await?;
    eventually("the catalog", async || {
        user.kbind(["catalog", "cache"])?.ok().await
    })
    .await?;
    user.bind("cache", "prod").await?;
    let metadata = json!({"name": "mine", "namespace": "default"});
    let order = consumer.create(&json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Cache", "metadata": metadata, "spec": {}})).await?;
    order.ready().await?;
    let app = provider.find("apps.kappctrl.k14s.io", |_| true).await?;
    let namespace = app.namespace();
    let names = async |kinds: &str| {
        provider
            .kubectl([
                "get",
                "-n",
                namespace,
                "-o=name",
                "-l=kapp.k14s.io/app",
                kinds,
            ])
            .ok()
            .await
    };

    order
        .patch(json!({"spec": {"memory": 32, "namespace": "default"}}))
        .await?;
    eventually("a server with the new value", async || {
        let ask = [
            "exec",
            "-n",
            namespace,
            "deployment/mine",
            "--",
            "redis-cli",
            "config",
            "get",
            "maxmemory",
        ];
        ensure!(
            provider
                .kubectl(ask)
                .ok()
                .await?
                .contains(&(32 << 20).to_string())
        );
        Ok(())
    })
    .await?;
    order.patch(json!({"spec": {"memory": 1024}})).await?;
    order
        .eventually("refused", |it| {
            text(&it["status"]["state"]).contains("may not add or move an object")
        })
        .await?;
    assert_eq!(
        names("configmaps,pvc").await?,
        "persistentvolumeclaim/mine-data\n"
    );
    order.patch(json!({"spec": {"memory": 32}})).await?;

    offer(provider, &chart, "store").await?;
    let is_reported = |it: &Value| {
        text(&it["status"]["state"]).contains("may hold data: PersistentVolumeClaim")
            && kbind_e2e::is_ready(it)
    };
    order.eventually("the kept claim", is_reported).await?;
    assert_eq!(
        names("pvc").await?,
        "persistentvolumeclaim/mine-data\npersistentvolumeclaim/mine-store\n"
    );

    order.delete().await?;
    order.gone().await?;
    assert_eq!(names("deployments,pvc").await?, "");
    eventually("the pods to go", async || {
        ensure!(names("pods").await?.is_empty());
        Ok(())
    })
    .await?;
    user.kbind(["unbind", "cache", "--yes"])?.ok().await?;
    let grant = provider
        .find("grants.iam.kbind.io", |grant| {
            grant["spec"]["exportName"] == "cache"
        })
        .await
        .context("no Grant")?;
    grant.delete().await?;
    grant.gone().await
}
