//! Silent tenants.

use std::time::{Duration, Instant};

use kbind_e2e::{
    Cluster, Environment, Launch, Object, Result, Value, condition, json, resources::GRANTS, unique,
};

use crate::{Api, Tenant};

const TTL: Duration = Duration::from_secs(3);
const REAPER: [&str; 3] = [
    "--enable-reaper",
    "--reaper-ttl=3s",
    "--reaper-interval=100ms",
];

fn reaper(provider: &Cluster, more: &[&'static str]) -> Launch {
    let issuer = provider.issuer().env("KBIND_TEST_HEARTBEAT", "1s");
    issuer.args(REAPER).args(more.iter().copied())
}

async fn beat(tenant: &Tenant) -> Result<()> {
    let metadata = json!({"namespace": tenant.home, "name": "beat", "annotations": {"core.kbind.io/connection": tenant.grant.name()}});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": unique("beat")}});
    tenant.client.apply(&lease).await.map(drop)
}

/// Does `work` while `tenant` sends heartbeats.
async fn beating<T>(tenant: &Tenant, work: impl Future<Output = Result<T>>) -> Result<T> {
    let beats = async {
        loop {
            beat(tenant).await?;
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    tokio::select! {
        done = work => done,
        failed = beats => failed,
    }
}

fn is_deleted(namespace: Option<&Value>) -> bool {
    namespace.is_none_or(|namespace| namespace["metadata"]["deletionTimestamp"].is_string())
}

async fn deleted(namespace: &Object) -> Result<()> {
    kbind_e2e::eventually(&format!("{namespace} to be deleted"), async || {
        kbind_e2e::ensure!(
            is_deleted(namespace.try_get().await?.as_ref()),
            "it is there"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_reaper_marks_silent_grants_and_deletes_only_what_it_is_told_to() -> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let api = Api::install(&provider).await?;
    let mut issuer = reaper(&provider, &[]).start().await?;
    let (gone, back) = (
        api.issue("gone", json!({})).await?,
        api.issue("back", json!({})).await?,
    );
    let mut namespaces = Vec::new();
    for name in ["empty", "object", "volume"] {
        namespaces.push(provider.object("namespaces", "", &gone.namespace(name).await?));
    }
    gone.order(namespaces[1].name(), "db").await?;
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": namespaces[2].name(), "name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    provider.apply(&volume).await?;
    let last = provider.object("namespaces", "", &back.namespace("web").await?);
    back.order(last.name(), "db").await?;

    beat(&back).await?;
    gone.grant.condition("Stale", "True", "NoLease").await?;
    back.grant
        .condition("Stale", "True", "LeaseExpired")
        .await?;
    let noted =
        |grant: &Value| grant["metadata"]["annotations"]["iam.kbind.io/stale-since"].is_string();
    back.grant.eventually("noted as stale", noted).await?;
    beating(
        &back,
        back.grant.eventually("fresh", |grant| {
            !noted(grant) && condition(grant, "Stale")["status"] == "False"
        }),
    )
    .await?;
    assert_eq!(provider.list(GRANTS, "", "").await?.len(), 2);
    issuer.stop().await?;

    // Objects of an API that is no longer exported still count.
    provider
        .crd(&api.name)
        .label("core.kbind.io/exported", "false")
        .await?;
    let began = Instant::now();
    let args = ["--reaper-revoke", "--reaper-delete-empty-after=1s"];
    let mut issuer = beating(&back, reaper(&provider, &args).start()).await?;
    beating(&back, async {
        gone.grant.gone().await?;
        assert!(
            began.elapsed() >= TTL,
            "it acted after {:?}",
            began.elapsed()
        );
        deleted(&namespaces[0]).await?;
        for kept in &namespaces[1..] {
            kept.stays(Duration::from_millis(500), "undeleted", |namespace| {
                !is_deleted(Some(namespace))
            })
            .await?;
        }
        issuer.stop().await
    })
    .await?;
    back.grant.get().await?;

    let args = ["--reaper-revoke", "--reaper-delete-boundary"];
    let issuer = beating(&back, reaper(&provider, &args).start()).await?;
    provider.stop_api_server()?;
    // The outage itself: the last heartbeat must be older than the TTL when it ends.
    tokio::time::sleep(TTL).await;
    let began = Instant::now();
    provider.start_api_server().await?;
    deleted(&last).await?;
    assert!(
        began.elapsed() >= TTL,
        "it acted after {:?}",
        began.elapsed()
    );
    deleted(&provider.object("namespaces", "", &back.home)).await?;
    assert!(!is_deleted(namespaces[1].try_get().await?.as_ref()));
    assert!(!issuer.logs().contains("kept"), "{}", issuer.logs());
    Ok(())
}

#[tokio::test]
async fn no_consumer_is_reaped_for_a_lease_that_is_odd_old_or_gone_or_for_a_dead_token()
-> Result<()> {
    let provider = Environment::provider().cluster().await?;
    let api = Api::install(&provider).await?;
    let mut issuer = provider.issuer().start().await?;
    let (mut tenants, silent) = (Vec::new(), api.issue("silent", json!({})).await?);
    for subject in ["odd", "old", "gone", "locked-out"] {
        tenants.push(api.issue(subject, json!({})).await?);
    }
    issuer.stop().await?;
    let mut status = tenants[3].grant.get().await?["status"].take();
    status["tokenReplacedAt"] = json!(jiff::Timestamp::now());
    tenants[3].grant.set_status(status).await?;

    let renew = async |tenant: &Tenant, time: &str| {
        let metadata = json!({"namespace": tenant.home, "name": "beat"});
        let spec = json!({"holderIdentity": unique("beat"), "renewTime": time});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        provider.apply(&lease).await
    };
    let long_ago = "2001-01-01T00:00:00.000000Z";
    let blinking = renew(&tenants[2], long_ago).await?;
    let _issuer = reaper(&provider, &["--reaper-revoke", "--reaper-delete-boundary"])
        .start()
        .await?;
    let beats = async {
        for turn in 0_u32.. {
            // Later than a clock commonly reads.
            renew(&tenants[0], "9999-12-31T23:59:59.000000Z").await?;
            // As a restore leaves it, with no sign that it was written lately.
            let old = renew(&tenants[1], long_ago).await?;
            old.patch(json!({"metadata": {"managedFields": [{}]}}))
                .await?;
            if turn.is_multiple_of(2) {
                blinking.delete().await?;
            } else {
                renew(&tenants[2], long_ago).await?;
            }
            tokio::time::sleep(Duration::from_millis(600)).await;
        }
        Ok(())
    };
    let watch = async {
        silent.grant.gone().await?;
        let locked_out = tenants[3].grant.condition("Stale", "True", "NoLease");
        kbind_e2e::holds(
            Duration::from_secs(2),
            "nobody else is reaped",
            async || {
                let grants = provider.list(GRANTS, "", "").await?;
                kbind_e2e::ensure!(grants.len() == tenants.len(), "{} are left", grants.len());
                Ok(())
            },
        )
        .await?;
        assert!(locked_out.await?.contains("bound again"));
        Ok(())
    };
    tokio::select! {
        done = watch => done,
        failed = beats => failed,
    }
}
