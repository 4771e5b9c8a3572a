//! Many logged-in clients ask for the catalog without pause. The direct client lists the Exports
//! from the API server in the same way.

use std::time::Duration;

use futures::future::try_join_all;
use kbind_e2e::{Result, Value, ensure, eventually, http_client, json, oidc::Visitor};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use crate::{
    Flags,
    api::{self, Api},
    client::{Client, for_each},
    report::{Samples, Target, judge, note, real},
    usage::Usage,
};

const CLIENTS: usize = 64;
const EXPORTS: &str = "/apis/catalog.kbind.io/v1alpha1/exports";

pub async fn run(flags: &Flags) -> Result<()> {
    let (count, span) = (flags.count(200), flags.span(Duration::from_secs(10)));
    let (cluster, apis) = (flags.cluster().await?, [Api::new("synced")]);
    cluster.install_provider(json!({})).await?;
    cluster.apply(&apis[0].crd()).await?;
    let _issuer = cluster.issuer().start().await?;
    let mut gateway = cluster
        .gateway()
        .args(["--oidc-mock", "--rate-limit=0"])
        .start()
        .await?;
    let admin = Client::admin(&cluster).await?;
    for_each(0..count, async |number| {
        admin
            .create(EXPORTS, &api::export(&format!("widgets-{number}"), &apis))
            .await
    })
    .await?;

    let token = Visitor::new("reader", &[])?.token(gateway.url()).await?;
    let (http, url) = (http_client()?, format!("{}/api/catalog", gateway.url()));
    let ask = async || {
        anyhow::Ok(
            http.get(&url)
                .bearer_auth(&token)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?,
        )
    };
    let size = eventually("the whole catalog", async || {
        let body = ask().await?;
        let listed = serde_json::from_slice::<Value>(&body)?["exports"]
            .as_array()
            .map(Vec::len);
        ensure!(listed == Some(count), "{listed:?} Exports");
        Ok(body.len())
    })
    .await?;

    let mark = cluster.audit_mark()?;
    let ours = hammer(span, async || {
        ensure!(ask().await?.len() == size, "the catalog has changed");
        Ok(())
    })
    .await?;
    let mut calls = cluster.requests_since(mark)?;
    calls.retain(|call| call.user == gateway.user() && call.verb != "watch");
    // It reads its session keys on a timer, whether or not anyone asks for anything.
    let key_reads = calls
        .extract_if(.., |call| call.name == "kbind-gateway-keys")
        .count();
    let client = Client::service(&cluster, "kbind-gateway").await?;
    let list = async || {
        Ok(kbind_client::rest::get::<IgnoredAny>(&client.0, EXPORTS)
            .await
            .map(drop)?)
    };
    let direct = hammer(span / 2, list).await?;

    let rate = real(ours.0.len()) / span.as_secs_f64();
    note(
        &format!("{count} Exports, {} KiB", size / 1024),
        format!("{ours}, {rate:.0} a second"),
    );
    note("a list from the API server, direct", &direct);
    judge("p99", ours.percentile(99), "ms", Target::AtMost(20.0));
    judge(
        "API server calls",
        real(calls.len()),
        "",
        Target::AtMost(0.0),
    );
    note("timed reads of the session keys", key_reads);
    note(
        "the gateway's peak memory",
        format!("{:.1} MiB", Usage::of(&mut gateway)?.peak_mib()?),
    );
    Ok(())
}

async fn hammer(span: Duration, request: impl AsyncFn() -> Result<()>) -> Result<Samples> {
    let end = Instant::now() + span;
    let client = async |_| {
        let mut times = Vec::new();
        while Instant::now() < end {
            let began = Instant::now();
            request().await?;
            times.push(began.elapsed());
        }
        anyhow::Ok(times)
    };
    Ok(Samples(
        try_join_all((0..CLIENTS).map(client)).await?.concat(),
    ))
}
