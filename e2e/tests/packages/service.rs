//! A chart or a package as a service, through `kbind template new`.

use kbind_e2e::packages::APPS;
use kbind_e2e::{Result, Value, json, text};

use kbind_e2e::sources;

use crate::{package, site};

const CHART: &[(&str, &str)] = &[
    (
        "Chart.yaml",
        "{apiVersion: v2, name: notes, version: 1.0.0, description: Keeps notes.}",
    ),
    (
        "values.yaml",
        "size: 1\nextra: false\nplace: ''\nmotto: free text\nunused: 1\nimage: {tag: one}\nauth: {password: ''}\nui: {theme-name: dark}\n",
    ),
    (
        "templates/all.yaml",
        r#"
{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}}, stringData: {password: {{ .Values.auth.password | default (randAlphaNum 9) | quote }}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}, namespace: {{ .Values.place | default .Release.Namespace }}}
data: {key: "{{ .Values.size }} {{ index .Values.ui "theme-name" }} {{ .Values.motto }} ${HOME}"}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: {{ .Release.Name }}}
spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: "a:{{ .Values.image.tag }}"}]}}}}}
{{- if or .Values.extra (gt (int .Values.size) 5) }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}-extra}}
{{- end }}
"#,
    ),
];

#[tokio::test]
async fn a_chart_offers_its_harmless_values_and_no_value_adds_an_object() -> Result<()> {
    let (site, chart) = (site!(), sources::folder(CHART)?);
    let new = |flags: &[&str]| {
        Ok::<_, anyhow::Error>(
            site.cluster
                .kbind(["template", "new", "--kind=Note", "-o=json", "--from-chart"])?
                .arg(&chart)
                .args(flags),
        )
    };
    let fed = "--password=auth.password";
    for (flags, words) in [
        (&[][..], "add --password auth.password"),
        (
            &[fed, "--fields=place"],
            "place adds, removes or moves an object",
        ),
        (&[fed, "--fields=motto"], "motto cannot be offered"),
        (&[fed, "--version=2.0.0"], "--version does not go with"),
        (&[fed, "--fields=sise"], "there is no value sise"),
    ] {
        let refusal = new(flags)?.fails().await?;
        assert!(refusal.contains(words), "{refusal}");
    }
    let template = new(&[fed, "--set=motto=be kind"])?.json().await?;
    let template = template.pointer("/items/0").unwrap_or(&template);
    let offered = template["spec"]["schema"]["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name);
    assert_eq!(offered.collect::<Vec<_>>(), ["size", "ui"]);
    site.cluster.apply(template).await?.ready().await?;

    let order = |spec: Value| json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Note", "metadata": {"name": "mine"}, "spec": spec});
    let instance = site.apply(order(json!({}))).await?;
    instance.ready().await?;
    site.shows("mine", "1 dark be kind ${HOME}").await?;
    let (secret, role) = (
        site.object("secrets", "mine"),
        site.object("roles.rbac.authorization.k8s.io", "mine-note-deployer")
            .get()
            .await?,
    );
    let password = secret.secret_value("password").await?;
    assert_eq!(
        [
            &role["rules"][0]["resources"],
            &role["rules"][1]["resources"]
        ],
        [&json!(["configmaps", "secrets"]), &json!(["cronjobs"])]
    );
    assert!(
        instance
            .patch(json!({"spec": {"ui": {"theme-name": "a\n---\nkind: Pod"}}}))
            .await
            .is_err()
    );
    instance.patch(json!({"spec": {"size": 9}})).await?;
    instance
        .eventually("refused", |it| {
            text(&it["status"]["state"]).contains("may not add or move an object")
                && !kbind_e2e::is_ready(it)
        })
        .await?;
    instance
        .patch(json!({"spec": {"size": 2, "ui": {"theme-name": "light"}}}))
        .await?;
    instance.ready().await?;
    assert_eq!(
        site.object("configmaps", "mine").get().await?["data"]["key"],
        "2 light be kind ${HOME}"
    );
    assert_eq!(
        (site.deployed("configmaps").await?, password.len()),
        (vec!["mine".to_owned()], 40)
    );
    assert_eq!(secret.secret_value("password").await?, password);
    instance.delete().await?;
    instance.gone().await?;
    for resource in [APPS, "configmaps", "cronjobs.batch"] {
        assert_eq!(
            site.cluster.list(resource, &site.namespace, "").await?,
            Vec::<Value>::new()
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_package_becomes_a_service() -> Result<()> {
    let site = site!();
    site.apply(package("greeter.example.com", "1.0.0")).await?;
    let new = site
        .cluster
        .kbind([
            "template",
            "new",
            "--from-package=greeter.example.com",
            "-n",
            &site.namespace,
        ])?
        .output()
        .await?;
    assert!(
        new.stderr.contains("can have only one instance"),
        "{}",
        new.stderr
    );
    site.cluster.apply_yaml(&new.stdout).await?[0]
        .ready()
        .await?;
    let order = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Greeter", "metadata": {"name": "mine"}, "spec": {"greeting": "hi"}});
    site.apply(order).await?.ready().await?;
    site.shows("result", "1.0.0 hi").await.map(drop)
}

#[tokio::test]
async fn an_upgrade_prunes_a_kind_that_the_chart_has_dropped_and_keeps_a_claim() -> Result<()> {
    let site = site!();
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}}, data: {key: '{{ (.Values.limits).memory }}'}}";
    let claim = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: {{ .Release.Name }}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}";
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: {{ .Release.Name }}}}";
    let offer = async |objects: &[&str], flags: &[&str]| {
        let about = "{apiVersion: v2, name: shelf, version: 1.0.0}";
        let chart = sources::folder(&[
            ("Chart.yaml", about),
            ("values.yaml", "limits: {}"),
            ("templates/all.yaml", &objects.join("\n---\n")),
        ])?;
        let text = site
            .cluster
            .kbind(["template", "new", "--from-chart"])?
            .arg(chart)
            .args(flags)
            .ok()
            .await?;
        site.cluster.apply_yaml(&text).await?[0].ready().await?;
        site.cluster.save("template", text)
    };
    let first = offer(&[map, claim, account], &["--fields=limits.memory=1Gi"]).await?;
    let order = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Shelf", "metadata": {"name": "mine"}, "spec": {}});
    let instance = site.apply(order).await?;
    instance.ready().await?;
    site.shows("mine", "1Gi").await?;
    offer(
        &[map],
        &[
            "--fields=limits.memory=2Gi",
            &format!("--upgrade={}", first.display()),
        ],
    )
    .await?;
    site.object("serviceaccounts", "mine").gone().await?;
    instance
        .eventually("the kept claim", |it| {
            text(&it["status"]["state"]).contains("may hold data: PersistentVolumeClaim")
        })
        .await?;
    assert!(!kbind_e2e::is_deleting(
        &site.object("persistentvolumeclaims", "mine").get().await?
    ));
    Ok(())
}
