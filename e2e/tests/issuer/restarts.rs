//! The issuer's process: killed at work, started with bad flags, and deprived of a right.

use std::time::{Duration, Instant};

use kbind_e2e::{
    Cluster, Environment, Result, Run, TIMEOUT, binary, ensure, eventually, is_ready, json,
    resources::CLUSTER_ROLES,
};

use crate::{Api, Tenant, no_trace_of};

/// Starts an issuer and kills it at its `writes`-th write. False if it finished the work first.
async fn interrupt(
    provider: &Cluster,
    writes: usize,
    done: impl AsyncFn() -> Result<bool>,
) -> Result<bool> {
    let (mark, began) = (provider.audit_mark()?, Instant::now());
    let mut issuer = provider.issuer().spawn().await?;
    for turn in 1_u32.. {
        let requests = provider.requests_since(mark)?;
        let written = requests
            .iter()
            .filter(|request| request.user == issuer.user() && request.is_write())
            .count();
        if written >= writes || (turn.is_multiple_of(200) && done().await?) {
            break;
        }
        ensure!(
            began.elapsed() < TIMEOUT,
            "the issuer is stuck after {written} writes:\n{}",
            issuer.logs()
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    issuer.kill();
    Ok(!done().await?)
}

#[tokio::test]
async fn an_issuer_killed_at_any_write_finishes_issuing_and_revoking() -> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let api = Api::install(&provider).await?;
    let (mut while_issuing, mut while_revoking) = (0, 0);
    // A slow test sees a write late, so tenants follow until enough kills have landed.
    for round in 0..20 {
        let grant = api
            .grant(
                &format!("user-{round}"),
                json!({"limits": {"objectsPerNamespace": 5}}),
            )
            .await?;
        while interrupt(&provider, 1, async || Ok(is_ready(&grant.get().await?))).await? {
            while_issuing += 1;
        }
        let tenant = Tenant::of(&api, grant.clone()).await?;
        let claim = tenant.claim("default").await?;
        while interrupt(&provider, 1, async || Ok(is_ready(&claim.get().await?))).await? {
            while_issuing += 1;
        }
        let database = tenant
            .order(&tenant.namespace("default").await?, "db")
            .await?;

        grant.delete().await?;
        // A revocation repeats its deletions, so each life is allowed one write more.
        let mut writes = 1;
        while interrupt(&provider, writes, async || {
            Ok(grant.try_get().await?.is_none())
        })
        .await?
        {
            while_revoking += 1;
            writes += 1;
        }
        no_trace_of(&provider, grant.name()).await?;
        database.get().await?;
        if while_issuing >= 6 && while_revoking >= 3 {
            return Ok(());
        }
    }
    kbind_e2e::bail!("only {while_issuing} and {while_revoking} kills landed");
}

#[tokio::test]
async fn what_a_grant_forced_away_leaves_behind_is_removed() -> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let api = Api::install(&provider).await?;
    let mut issuer = provider.issuer().start().await?;
    let tenant = api.issue("alice", json!({})).await?;
    let database = tenant
        .order(&tenant.namespace("default").await?, "db")
        .await?;
    eventually("the Grant to be counted", async || {
        let metrics = issuer.metrics().await?;
        ensure!(
            metrics.contains("kbind_issuer_grants{state=\"ready\"} 1"),
            "{metrics}"
        );
        Ok(())
    })
    .await?;
    issuer.stop().await?;
    assert!(!issuer.logs().contains(&tenant.token));

    tenant
        .grant
        .patch(json!({"metadata": {"finalizers": null}}))
        .await?;
    tenant.revoke().await?;
    issuer.restart().await?;
    no_trace_of(&provider, tenant.grant.name()).await?;
    database.get().await.map(drop)
}

#[tokio::test]
async fn bad_flags_and_a_bad_template_stop_the_issuer_with_the_cause() -> Result<()> {
    for (flag, cause) in [
        (
            "--issuer-scope=cluster",
            "expected `Cluster` or `Namespace`",
        ),
        ("--reaper-revoke", "does nothing without --enable-reaper"),
        ("--reaper-interval=0", "above 0"),
        ("--reaper-ttl=89s", "at least 90s"),
        (
            "--namespace-template=/no/such.yaml",
            "/no/such.yaml: No such file",
        ),
    ] {
        let message = Run::new(binary("kbind-issuer")?).arg(flag).fails().await?;
        assert!(message.contains(cause), "{message}");
    }
    let provider = crate::provider().await?;
    let template = provider.save(
        "template",
        "objects: [{kind: LimitRange, metadata: {name: a}, spec: {limit: []}}]",
    )?;
    let mut issuer = provider
        .issuer()
        .args([format!("--namespace-template={}", template.display())])
        .spawn()
        .await?;
    assert!(!issuer.exit().await?.success());
    assert!(issuer.logs().contains("spec.limit"), "{}", issuer.logs());
    Ok(())
}

#[tokio::test]
async fn while_a_watch_is_denied_access_is_still_taken_away() -> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let api = Api::install(&provider).await?;
    let issuer = provider.issuer().start().await?;
    let issue = async |subject| api.issue(subject, json!({})).await;
    let (alice, bob, carol) = tokio::try_join!(issue("alice"), issue("bob"), issue("carol"))?;
    let denied = ["namespaceclaims", "namespaces", "customresourcedefinitions"];
    let role = provider.object(CLUSTER_ROLES, "", "kbind-issuer");
    let mut rules = role.get().await?["rules"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    rules.retain_mut(|rule| {
        rule["resources"].as_array_mut().is_none_or(|resources| {
            resources.retain(|resource| denied.iter().all(|name| resource != name));
            !resources.is_empty()
        })
    });
    role.patch(json!({"rules": rules})).await?;
    // A watch that is open outlives its right.
    provider.stop_api_server()?;
    provider.start_api_server().await?;
    eventually("the watches to be denied", async || {
        let logs = issuer.logs();
        let is_denied = |name| logs.contains(&format!("cannot watch {name}: {name}"));
        ensure!(denied.into_iter().all(is_denied), "{logs}");
        Ok(())
    })
    .await?;

    let leaked = format!("{}-token", alice.grant.name());
    let leaked = provider.object("secrets", &alice.home, &leaked);
    leaked.get().await?;
    let rotation = json!({"count": 1, "gracePeriodSeconds": 0});
    alice
        .grant
        .patch(json!({"spec": {"rotation": rotation}}))
        .await?;
    leaked.gone().await?;

    let identity = "/api/v1/namespaces/kube-system";
    carol.gets(200, identity).await?;
    carol
        .grant
        .patch(json!({"spec": {"approved": false}}))
        .await?;
    carol.gets(403, identity).await?;

    bob.revoke().await?;
    no_trace_of(&provider, bob.grant.name()).await
}
