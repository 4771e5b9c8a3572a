//! Many clusters, each with a Grant and a key of its own, renew their tokens once.

use std::time::Duration;

use jiff::Timestamp;
use kbind_api::gateway::{paths, token::GRANT_TYPE};
use kbind_e2e::{Result, Value, gateway, json, text};
use kbind_keys::PrivateKey;

use crate::{
    Flags,
    api::{self, Api},
    client::{Client, for_each},
    observer::Observer,
    report::{Target, judge, note, real},
    usage::Usage,
};

const GRANTS: &str = "/apis/iam.kbind.io/v1alpha1/grants";
/// How often a konnector renews by default.
const INTERVAL: Duration = Duration::from_hours(1);

fn enrolled(number: usize) -> Result<(Value, PrivateKey)> {
    let key = PrivateKey::parse(&PrivateKey::generate()?)?;
    let subject = format!("tenant-{number:05}");
    let mut grant = api::grant("widgets", &subject, &[Api::new("synced")]);
    grant["spec"]["credentials"] = "ClusterKey".into();
    grant["spec"]["clusters"] = json!([{"publicKey": key.public()}]);
    Ok((grant, key))
}

/// On a connection of its own, as after an hour of silence.
async fn renew(url: &str, grant: &Value, key: &PrivateKey) -> Result<()> {
    let (name, audience) = (
        text(&grant["metadata"]["name"]),
        format!("{url}{}", paths::TOKEN),
    );
    let assertion = key.assert(name, &audience, Timestamp::now())?;
    let request = gateway::Client::new(url, None).request("POST", paths::TOKEN)?;
    let form = [("grant_type", GRANT_TYPE), ("assertion", &assertion)];
    let response = request.header("connection", "close").form(&form).send();
    gateway::answer(response.await?).await?.ok().map(drop)
}

pub async fn run(flags: &Flags) -> Result<()> {
    let (count, api) = (flags.count(1000), Api::new("synced"));
    let cluster = flags.cluster().await?;
    cluster.install_provider(json!({})).await?;
    cluster.apply(&api.crd()).await?;
    let _issuer = cluster.issuer().start().await?;
    // All the clusters here have one address.
    let launch = cluster.gateway().args(["--oidc-mock", "--rate-limit=0"]);
    let mut gateway = launch.start().await?;
    let export = cluster.apply(&api::export("widgets", &[api])).await?;
    export.ready().await?;

    let admin = Client::admin(&cluster).await?;
    let clusters = (0..count).map(enrolled).collect::<Result<Vec<_>>>()?;
    let observer = Observer::start(&admin, GRANTS.into()).await?;
    for_each(&clusters, async |it| admin.create(GRANTS, &it.0).await).await?;
    observer.until(|seen| seen.ready.len() == count).await?;
    let usage = Usage::of(&mut gateway)?;
    usage.idle().await?;

    let (rest, clock) = (flags.span(Duration::from_secs(10)), usage.start_clock()?);
    tokio::time::sleep(rest).await;
    let at_rest = clock.elapsed()?.div_duration_f64(rest);
    let clock = usage.start_clock()?;
    for (grant, key) in &clusters {
        renew(gateway.url(), grant, key).await?;
    }
    let spent = clock.elapsed()?;
    let each = spent.as_secs_f64() * 1000.0 / real(count);
    note("the gateway's CPU for a renewal", format!("{each:.2} ms"));
    note("and at rest", format!("{:.3}% of a core", at_rest * 100.0));
    judge(
        &format!("{count} clusters that renew hourly, of a core"),
        (at_rest + spent.div_duration_f64(INTERVAL)) * 100.0,
        "%",
        Target::AtMost(1.0),
    );
    Ok(())
}
