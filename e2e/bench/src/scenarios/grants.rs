//! The issuer starts and finds many Grants, each of another tenant. Every Grant makes the API
//! server's authorizer slower, so the direct client gets a cluster of its own.

use std::time::Duration;

use kbind_e2e::{Result, Service, Value, json};

use crate::{
    Flags,
    api::{self, Api},
    replay::{Names, Stage},
    report::{Target, judge},
    usage::Usage,
};

fn grant(number: usize) -> (Value, Names) {
    let subject = format!("tenant-{number:05}");
    let grant = api::grant("widgets", &subject, &[Api::new("synced")]);
    (
        grant,
        vec![kbind_api::names::tenant_hash(&subject, None), subject],
    )
}

async fn stage(flags: &Flags) -> Result<(Stage, Service)> {
    let (cluster, api) = (flags.cluster().await?, Api::new("synced"));
    cluster.install_provider(json!({})).await?;
    cluster.apply(&api.crd()).await?;
    let mut controller = cluster.issuer().start().await?;
    let gateway = cluster.gateway().args(["--oidc-mock"]).start().await?;
    cluster
        .apply(&api::export("widgets", &[api]))
        .await?
        .ready()
        .await?;
    Usage::of(&mut controller)?.idle().await?;
    let mark = cluster.audit_mark()?;
    cluster.create(&grant(0).0).await?.ready().await?;
    let stage = Stage {
        controller,
        cluster,
        account: "kbind-issuer",
        collection: "/apis/iam.kbind.io/v1alpha1/grants".into(),
        mark,
        object: grant,
    };
    Ok((stage, gateway))
}

pub async fn run(flags: &Flags) -> Result<()> {
    let count = flags.count(1000);
    let (mut ours, mut gateway) = stage(flags).await?;
    let time = ours.settle(count).await?;
    let issuer_peak = ours.rest(flags.span(Duration::from_secs(20))).await?;
    judge(
        "the issuer's peak memory",
        issuer_peak,
        "MiB",
        Target::AtMost(100.0),
    );
    let gateway_peak = Usage::of(&mut gateway)?.peak_mib()?;
    judge(
        "the gateway's peak memory",
        gateway_peak,
        "MiB",
        Target::AtMost(100.0),
    );
    drop((gateway, ours));

    let (direct, _gateway) = stage(flags).await?;
    direct.replay("Grants", count, time).await
}
