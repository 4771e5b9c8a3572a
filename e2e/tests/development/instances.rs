//! What an instance in development mode is made of, and how it ends.

use std::time::{Duration, Instant};

use kbind_e2e::development::Studio;
use kbind_e2e::{Result, Value, condition, holds, items, json, text};

use crate::{says, verbs};

#[tokio::test]
async fn an_idle_instance_ends_for_good_and_one_in_production_stays() -> Result<()> {
    let studio = Studio::open(json!({"development": {"idleTimeoutSeconds": 0}})).await?;
    let (order, copy, _pod) = studio.develop("one").await?;
    let (provider, here, app) = (
        &studio.world.provider,
        copy.namespace(),
        verbs(&studio, &copy).await?,
    );
    let (_, live) = studio.order("live", json!({"image": "a"})).await?;
    let limit = async |field: &str, seconds: u64| {
        studio
            .template
            .patch(json!({"spec": {"development": {field: seconds}}}))
            .await
    };
    app.get("/process").await?.ok()?;
    // A call is recorded for a limit that may come later. It is rounded up, until the next replaces it.
    let secret = provider
        .object("secrets", here, "one-dev-control")
        .get()
        .await?;
    assert!(secret["metadata"]["annotations"]["templates.kbind.io/last-activity"].is_string());
    let idle = Duration::from_secs(6);
    limit("idleTimeoutSeconds", idle.as_secs()).await?;
    copy.eventually("the limit", |it| it["status"]["templateRevision"] == 2)
        .await?;
    let mut last = Instant::now();
    holds(idle + idle / 2, "a call keeps it", async || {
        last = Instant::now();
        app.get("/process").await?.ok().map(drop)
    })
    .await?;
    says(
        &order.condition("Ready", "False", "Ended").await?,
        "no verb was called for 6s",
    );
    assert!(
        (idle..idle * 3).contains(&last.elapsed()),
        "{:?}",
        last.elapsed()
    );
    for (resource, name) in [
        ("deployments.apps", "one"),
        ("secrets", "one-dev-control"),
        ("persistentvolumeclaims", "one-dev-app"),
        ("services", "one-dev-app-control"),
    ] {
        provider.object(resource, here, name).gone().await?;
    }
    says(
        &studio.kbind("call", "one")?.arg("log").fails().await?,
        "has ended",
    );

    says(
        &studio
            .alice
            .kbind(["status", studio.template.name()])?
            .ok()
            .await?,
        "/one is not Ready: this development instance has ended",
    );
    limit("idleTimeoutSeconds", 0).await?;
    order.patch(json!({"spec": {"image": "b"}})).await?;
    copy.eventually("the edit", |it| it["status"]["observedGeneration"] == 2)
        .await?;
    provider
        .object("deployments.apps", here, "one")
        .stays_absent(Duration::from_secs(2))
        .await?;
    assert_eq!(order.get().await?["status"]["phase"], "Ended");

    limit("maxLifetimeSeconds", 1).await?;
    let (short, _) = studio
        .order("short", json!({"farosMode": "development"}))
        .await?;
    says(
        &short.condition("Ready", "False", "Ended").await?,
        "its lifetime of 1s",
    );
    live.eventually("the limit", |it| it["status"]["templateRevision"] == 4)
        .await?;
    provider
        .object("deployments.apps", here, "live")
        .get()
        .await?;
    order.delete().await?;
    tokio::try_join!(order.gone(), short.delete()).map(drop)
}

#[tokio::test]
async fn no_edit_changes_the_mode_of_an_instance() -> Result<()> {
    let schema = json!({"x-kubernetes-validations": [], "properties": {"image": {"default": "a"}}});
    let studio = Studio::open(json!({"schema": schema})).await?;
    let (order, copy, _pod) = studio.develop("one").await?;
    let refusal = order
        .patch(json!({"spec": {"farosMode": "production"}}))
        .await;
    says(
        &format!(
            "{:#}",
            refusal.err().unwrap_or_else(|| anyhow::anyhow!("none"))
        ),
        "cannot be changed",
    );
    let deployment = |name| {
        studio
            .world
            .provider
            .object("deployments.apps", copy.namespace(), name)
    };
    let containers = async |name| {
        anyhow::Ok(
            items(&deployment(name).exists().await?["spec"]["template"]["spec"]["containers"])
                .count(),
        )
    };

    // The CRD's rule does not see this, since the field was absent.
    let (bare, edited) = studio.order("bare", Value::Null).await?;
    assert_eq!(containers("bare").await?, 1);
    bare.eventually("a status", |it| it["status"]["phase"] == "Pending")
        .await?;
    bare.patch(json!({"spec": {"farosMode": "development"}}))
        .await?;
    says(
        &bare.condition("Ready", "False", "InvalidValues").await?,
        "cannot be changed",
    );
    // A restore drops the status, and with it the record of the mode.
    edited
        .request(
            "PATCH",
            "/status",
            Some(&json!({"status": {"kbind": null, "conditions": null}})),
        )
        .await?
        .ok()?;
    says(
        &edited.condition("Ready", "False", "InvalidValues").await?,
        "cannot be changed",
    );

    studio
        .template
        .patch(json!({"spec": {"version": "2.0.0", "development": null}}))
        .await?;
    says(
        &order.condition("UpToDate", "False", "RevisionHeld").await?,
        "no development mode",
    );
    assert_eq!(
        (containers("bare").await?, containers("one").await?),
        (1, 3)
    );
    Ok(())
}

#[tokio::test]
async fn only_the_coordinator_has_the_token_and_only_the_app_its_environment() -> Result<()> {
    let command = "echo $(date) $$ ${HOME}";
    let studio =
        Studio::open(json!({"development": {"components": {"app": {"startCommand": command}}}}))
            .await?;
    let (order, copy) = studio
        .order("one", json!({"farosMode": "development"}))
        .await?;
    let (provider, here) = (&studio.world.provider, copy.namespace());
    let deployment = provider
        .object("deployments.apps", here, "one")
        .exists()
        .await?;
    let pod = &deployment["spec"]["template"]["spec"];
    for container in items(&pod["containers"]).chain(items(&pod["initContainers"])) {
        let (name, written) = (text(&container["name"]), container.to_string());
        let is_coordinator = name == "faros-platform-coordinator";
        assert_eq!(
            [
                written.contains("secretKeyRef"),
                written.contains("/faros/state")
            ],
            [is_coordinator; 2],
            "{name}"
        );
        assert_eq!(
            written.contains("echo $$(date) $$$$ $${HOME}"),
            name == "app",
            "{name}"
        );
        assert_eq!(container["securityContext"]["runAsUser"], 1000);
    }
    assert_eq!(deployment["spec"]["strategy"]["type"], "Recreate");
    let waiting = order
        .eventually("a status", |it| it["status"]["phase"] == "Pending")
        .await?;
    assert_eq!(waiting["status"]["farosNetworkPhase"], "setup");

    let secret = provider.object("secrets", here, "one-dev-control");
    let token = secret.secret_value("token").await?;
    assert_eq!(
        (token.len(), &secret.get().await?["immutable"]),
        (64, &json!(true))
    );
    let can = async |name: &str| {
        let check = [
            "auth",
            "can-i",
            "get",
            &format!("secret/{name}"),
            "-n",
            here,
            "--as=system:serviceaccount:kbind:kbind-tunnel-server",
        ];
        anyhow::Ok(provider.kubectl(check).output().await?.code == Some(0))
    };
    let _pod = kbind_e2e::development::Pod::start(provider, here, "one").await?;
    order.ready().await?;
    assert_eq!(
        (can("one-dev-control").await?, can("another").await?),
        (true, false)
    );
    assert_eq!(secret.secret_value("token").await?, token);
    assert_eq!(
        condition(&studio.template.get().await?, "FullySupported")["status"],
        "True"
    );
    Ok(())
}

#[tokio::test]
async fn each_mistake_in_a_template_is_told_with_its_place() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let good = studio.template.get().await?;
    let app = |fields: Value| json!({"development": {"components": {"app": fields}}});
    let verb = |fields: Value| json!({"dataPlane": {"endpoints": {"preview": fields}}});
    for (spec, words) in [
        (
            app(json!({"startCommand": 1})),
            "spec.development.components.app.startCommand: invalid type",
        ),
        (
            app(json!({"workspacePath": "../other"})),
            "app.workspacePath: must be a folder within",
        ),
        (
            app(json!({"devImage": "${schema.spec.image}"})),
            "app.devImage: is the provider's choice",
        ),
        (
            app(json!({"reload": {"rules": [{"paths": ["["], "command": "a"}]}})),
            "app.reload.rules[0]",
        ),
        (
            json!({"development": {"components": {"db": {"devImage": "a", "startCommand": "a"}}}}),
            "no Deployment with the id db or dbDeployment",
        ),
        (
            json!({"development": {"idleTimeoutSeconds": 604_801}}),
            "at most 604800",
        ),
        (
            verb(json!({"upstreamPath": "/a/../b"})),
            "endpoints.preview: upstreamPath must be",
        ),
        (verb(json!({"port": ""})), "needs servicePath and port"),
        (
            json!({"dataPlane": {"components": {"app": {"exec": {"maxTimeoutSeconds": 121}}}}}),
            "at most 120 seconds",
        ),
        (json!({"export": {"verbs": ["log"]}}), "has no verb log"),
    ] {
        let wrong = kbind_e2e::merged(good.clone(), json!({"spec": spec}));
        let file = studio.world.provider.save("template", wrong.to_string())?;
        says(
            &studio
                .alice
                .kbind(["template", "render"])?
                .arg(file)
                .fails()
                .await?,
            words,
        );
    }
    studio
        .template
        .patch(json!({"spec": verb(json!({"servicePath": "status.serviceRfe"}))}))
        .await?;
    let caveat = studio
        .template
        .condition("FullySupported", "False", "NotSupported")
        .await?;
    says(&caveat, "The verb preview cannot work");
    Ok(())
}
