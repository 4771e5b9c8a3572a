//! kbind-contracts starts and finds many Pactos. Each has a Service and a Deployment of its own, with
//! two endpoints that are probed, and they share ten references.

use std::sync::OnceLock;
use std::time::Duration;

use kbind_e2e::contracts::{contract, deployment, pacto, probes, service};
use kbind_e2e::sources::{Counts, Registry, Web, folder};
use kbind_e2e::{Result, Value, json};

use crate::{
    Flags,
    client::{Client, for_each},
    replay::{Names, Stage},
    report::{Target, judge, note, real},
    usage::Usage,
};

const REFERENCES: usize = 10;
const LEAST_INTERVAL: u64 = 30;

static HOST: OnceLock<String> = OnceLock::new();

fn name(number: usize) -> String {
    format!("app-{number:05}")
}

fn object(number: usize) -> (Value, Names) {
    let reference = format!(
        "{}/contract-{}",
        HOST.get().map_or("", String::as_str),
        number % REFERENCES
    );
    let spec = json!({"contractRef": {"oci": reference}, "target": {"serviceName": name(number)}});
    (pacto(&name(number), spec), vec![name(number)])
}

async fn stage(flags: &Flags, count: usize) -> Result<Stage> {
    let cluster = flags.options().with_loopback_services().start().await?;
    cluster
        .install_konnector(json!({"contracts": {"enabled": true}}))
        .await?;
    let admin = Client::admin(&cluster).await?;
    for_each(0..=count, async |number| {
        let mut service = service(&name(number));
        service["spec"]["clusterIP"] = address(number).into();
        admin
            .create("/api/v1/namespaces/default/services", &service)
            .await?;
        admin
            .create(
                "/apis/apps/v1/namespaces/default/deployments",
                &deployment(&name(number)),
            )
            .await
    })
    .await?;
    let controller = cluster.contracts().start().await?;
    let mark = cluster.audit_mark()?;
    cluster
        .create(&object(0).0)
        .await?
        .complies("Compliant")
        .await?;
    Usage(cluster.api_server_id()?).idle().await?;
    Ok(Stage {
        controller,
        cluster,
        account: "kbind-contracts",
        collection: "/apis/pacto.trianalab.io/v1alpha1/namespaces/default/pactos".into(),
        mark,
        object,
    })
}

fn address(number: usize) -> String {
    format!("127.9.{}.{}", 1 + number / 250, 1 + number % 250)
}

fn most(counts: &Counts) -> f64 {
    real(counts.take().into_values().max().unwrap_or_default())
}

pub async fn run(flags: &Flags) -> Result<()> {
    let (count, registry, mut endpoints) =
        (flags.count(1000), Registry::start().await?, Vec::new());
    let (front, counts) = registry.counted().await?;
    HOST.get_or_init(|| front.host.clone());
    let files = folder(&[(
        "pacto.yaml",
        &contract(probes("/healthz", "/metrics")).to_string(),
    )])?;
    for number in 0..REFERENCES {
        registry
            .push(&format!("contract-{number}:1.0.0"), &files)
            .await?;
    }
    for number in 0..=count {
        let at = format!("{}:{}", address(number), kbind_e2e::contracts::PORT);
        endpoints.push(Web::text_at(&at, "up 1\n").await?);
    }
    let mut ours = stage(flags, count).await?;
    counts.take();
    let time = ours.settle(count).await?;
    judge(
        "requests for any one registry path, at the start",
        most(&counts),
        "",
        Target::AtMost(1.0),
    );
    let peak = ours.rest(flags.span(Duration::from_secs(20))).await?;
    judge("peak memory", peak, "MiB", Target::AtMost(64.0));

    let admin = Client::admin(&ours.cluster).await?;
    for_each(0..=count, async |number| {
        let path = format!("{}/{}", ours.collection, name(number));
        admin
            .patch(
                &path,
                &json!({"spec": {"checkIntervalSeconds": LEAST_INTERVAL}}),
            )
            .await
    })
    .await?;
    counts.take();
    let mark = ours.cluster.audit_mark()?;
    tokio::time::sleep(Duration::from_secs(2 * LEAST_INTERVAL)).await;
    judge(
        "the same, in each interval",
        most(&counts) / 2.0,
        "",
        Target::AtMost(1.0),
    );
    let requests = ours.cluster.requests_since(mark)?;
    let writes = requests
        .iter()
        .filter(|it| it.is_write() && it.user == ours.controller.user())
        .count();
    note(
        "writes for each, in each interval",
        format!("{:.2}", real(writes) / real(2 * count)),
    );
    drop(ours);
    stage(flags, count)
        .await?
        .replay("Pactos", count, time)
        .await
}
