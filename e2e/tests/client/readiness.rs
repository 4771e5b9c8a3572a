//! A leader that cannot list is not ready, and says why.

use kbind_e2e::{Result, Service, ensure, eventually, http_client, json};

use crate::environment;

async fn is_unready(service: &Service, cause: &str) -> Result<()> {
    let url = format!("{}/readyz", service.probe_url());
    eventually(
        &format!("{} to blame {cause}", service.user()),
        async || {
            let answer = http_client()?.get(&url).send().await?;
            let (code, text) = (answer.status(), answer.text().await?);
            ensure!(code == 503 && text.contains(cause), "{code}: {text}");
            Ok(())
        },
    )
    .await
}

#[tokio::test]
async fn a_leader_is_not_ready_while_a_crd_or_a_right_is_missing() -> Result<()> {
    let cluster = environment().cluster().await?;
    let leader = ["--leader-elect"];
    let cases = [
        (cluster.konnector().args(leader), "bindings.core.kbind.io"),
        (cluster.issuer().args(leader), "grants.iam.kbind.io"),
        (
            cluster.gateway().args(["--kubernetes-auth"]),
            "grants.iam.kbind.io",
        ),
        (
            cluster.templates().args(leader),
            "instances.infrastructure.faros.sh",
        ),
        (
            cluster.secretgen().args(leader),
            "passwords.secretgen.k14s.io",
        ),
    ];
    let mut services = Vec::new();
    for (launch, crd) in cases {
        services.push((launch.start().await?, crd));
    }
    for (_, crd) in &services {
        if cluster.crd(crd).try_get().await?.is_some() {
            cluster.crd(crd).delete().await?;
        }
    }
    for (service, crd) in &services {
        let plural = crd.split('.').next().unwrap_or_default();
        is_unready(service, &format!("cannot watch {plural}")).await?;
    }
    environment().start_on(&cluster, []).await?;
    for (service, _) in &mut services {
        service.ready().await?;
    }

    let (secretgen, _) = &mut services[4];
    secretgen.stop().await?;
    let role = cluster.object(
        "clusterroles.rbac.authorization.k8s.io",
        "",
        "kbind-secretgen",
    );
    role.patch(json!({"rules": []})).await?;
    secretgen.respawn()?;
    is_unready(secretgen, r#"cannot list resource "passwords""#).await
}
