//! kbind-packages starts and finds many Apps, beside the bare cost of their templates and writes.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_e2e::packages::{self, DEPLOYER, config_map};
use kbind_e2e::{Cluster, Result, Run, Service, Value, json, scratch_dir, text};
use tokio::time::Instant;

use crate::{
    Flags,
    client::{Client, for_each},
    observer::Observer,
    report::{Target, judge, note, real},
    usage::Usage,
};

const APPS: &str = "/apis/kappctrl.k14s.io/v1alpha1";
const RUNS: &str = "kbind_packages_program_runs_total";
const APPS_PER_NAMESPACE: usize = 10;
/// A round takes a few seconds, in which a shared machine's speed can change by a third.
const ROUNDS: usize = 5;

fn namespace(number: usize) -> String {
    format!("team-{}", number / APPS_PER_NAMESPACE)
}

/// A program with its step, its arguments and its files, which give seven ConfigMaps and three Secrets.
struct Workload {
    program: &'static str,
    step: Value,
    args: &'static [&'static str],
    files: Value,
}

fn workload(program: &'static str, number: usize) -> Workload {
    let object = |kind: &str, index: &str| {
        let mut object = config_map(&format!("app-{number}-{index}"), &"text".repeat(64));
        object["kind"] = kind.into();
        object
    };
    let plain: Vec<_> = (0..10)
        .map(|index| {
            object(
                if index < 7 { "ConfigMap" } else { "Secret" },
                &index.to_string(),
            )
        })
        .collect();
    let (step, args, files): (_, &[_], _) = match program {
        "helm" => {
            let object = object("{{ ternary `ConfigMap` `Secret` (lt . 7) }}", "{{ . }}");
            let chart = "{apiVersion: v2, name: app, version: 1.0.0}";
            let files = json!({"Chart.yaml": chart, "templates/all.yaml": format!("{{{{ range until 10 }}}}\n---\n{object}\n{{{{ end }}}}")});
            (
                json!({"helmTemplate": {}}),
                &["template", "app", "."],
                files,
            )
        }
        "cue" => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": plain});
            (
                json!({"cue": {}}),
                &["export", "--out=yaml", "."],
                json!({"app.cue": format!("package app\n{list}")}),
            )
        }
        _ => (
            json!({"ytt": {}}),
            &["-f", "."],
            packages::inline(&plain)[0]["inline"]["paths"].take(),
        ),
    };
    Workload {
        program,
        step,
        args,
        files,
    }
}

/// The Apps take turns at the `programs`.
fn app(programs: &[&'static str], number: usize) -> Value {
    let Workload { step, files, .. } = workload(programs[number % programs.len()], number);
    let mut app = packages::app(&namespace(number), &format!("app-{number}"), &[]);
    (app["spec"]["fetch"], app["spec"]["template"]) =
        (json!([{"inline": {"paths": files}}]), json!([step]));
    app
}

/// A cluster with the Apps, and the service, which has been stopped before they came.
async fn stage(
    flags: &Flags,
    programs: &[&'static str],
    count: usize,
) -> Result<(Cluster, Service)> {
    let cluster = flags.cluster().await?;
    cluster
        .install_konnector(json!({"packages": {"enabled": true}}))
        .await?;
    let mut service = cluster.packages().start().await?;
    service.stop().await?;
    for number in (0..count).step_by(APPS_PER_NAMESPACE) {
        cluster.namespace(&namespace(number)).await?;
        cluster.add_deployer(&namespace(number), &["*"]).await?;
    }
    let admin = Client::admin(&cluster).await?;
    for_each(0..count, async |number| {
        admin
            .create(
                &format!("{APPS}/namespaces/{}/apps", namespace(number)),
                &app(programs, number),
            )
            .await
    })
    .await?;
    Usage(cluster.api_server_id()?).idle().await?;
    Ok((cluster, service))
}

pub async fn run(flags: &Flags) -> Result<()> {
    // Plain YAML through ytt is the cheapest template there is, so it shows the service's own cost the most.
    for programs in [&["ytt", "helm", "cue"][..], &["ytt"]] {
        note("templates", programs.join(", "));
        Box::pin(measure(flags, programs)).await?;
    }
    Ok(())
}

async fn measure(flags: &Flags, programs: &[&'static str]) -> Result<()> {
    let count = flags.count(200);
    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        let (ours, made) = settle(flags, programs, count, round == 0).await?;
        let (bare, direct) = (
            bare(programs, count).await?,
            direct(flags, programs, count, &made).await?,
        );
        note(
            "settled in",
            format!("{ours:.2?}, against {bare:.2?} of programs and {direct:.2?} of writes"),
        );
        rounds.push(ours.div_duration_f64(bare + direct));
    }
    rounds.sort_by(f64::total_cmp);
    judge(
        "to those two, in the median round",
        rounds[ROUNDS / 2],
        "×",
        Target::AtMost(1.3),
    );
    Ok(())
}

/// The time from the service's start until all Apps are Ready, and what it has made.
async fn settle(
    flags: &Flags,
    programs: &[&'static str],
    count: usize,
    judges_cost: bool,
) -> Result<(Duration, Vec<(&'static str, Value)>)> {
    let (cluster, mut service) = stage(flags, programs, count).await?;
    let observer = Observer::start(&Client::admin(&cluster).await?, format!("{APPS}/apps")).await?;
    let (mark, began) = (cluster.audit_mark()?, Instant::now());
    let (ready, ()) = tokio::try_join!(
        observer.until(|seen| seen.ready.len() == count),
        service.restart()
    )?;
    if judges_cost {
        judge_cost(&cluster, &mut service, mark, count).await?;
    }
    let mut made = Vec::new();
    for resource in [packages::APPS, "configmaps", "secrets"] {
        let objects = cluster.list(resource, "", "").await?;
        made.extend(objects.into_iter().map(|object| (resource, object)));
    }
    Ok((ready - began, made))
}

/// What the Apps have cost since `mark`, and what they cost at rest.
async fn judge_cost(
    cluster: &Cluster,
    service: &mut Service,
    mark: kbind_e2e::AuditMark,
    count: usize,
) -> Result<()> {
    let usage = Usage::of(service)?;
    usage.idle().await?;
    let user = service.user();
    let writes = |mark| {
        let requests = cluster.requests_since(mark)?.into_iter();
        Result::<f64>::Ok(real(
            requests
                .filter(|it| it.is_write() && it.user == user && !it.uri.contains("accessreviews"))
                .count(),
        ))
    };
    note(
        "writes for each",
        format!("{:.2}", writes(mark)? / real(count)),
    );
    note(
        "for each, the controller's CPU",
        format!(
            "{:.2} ms",
            usage.cpu()?.as_secs_f64() * 1000.0 / real(count)
        ),
    );

    let (mark, runs) = (cluster.audit_mark()?, service.metric(RUNS).await?);
    // Every App is synced in that time.
    tokio::time::sleep(Duration::from_secs(35)).await;
    judge("writes at rest", writes(mark)?, "", Target::AtMost(0.0));
    judge(
        "programs run at rest",
        service.metric(RUNS).await? - runs,
        "",
        Target::AtMost(0.0),
    );
    judge(
        "peak memory",
        usage.peak_mib()?,
        "MiB",
        Target::AtMost(64.0),
    );
    Ok(())
}

/// The time that the programs take for all, four at a time as in the service.
async fn bare(programs: &[&'static str], count: usize) -> Result<Duration> {
    let mut prepared = Vec::new();
    for workload in programs.iter().map(|program| workload(program, 0)) {
        let folder = scratch_dir(workload.program)?;
        std::fs::create_dir(folder.join("templates"))?;
        for (name, content) in workload.files.as_object().into_iter().flatten() {
            std::fs::write(folder.join(name), text(content))?;
        }
        prepared.push((workload, folder));
    }
    let began = Instant::now();
    let runs = stream::iter(prepared.iter().cycle().take(count)).map(|(workload, folder)| {
        Run::new("env")
            .arg("-C")
            .arg(folder)
            .arg(workload.program)
            .args(workload.args)
            .env("KUBECONFIG", "/dev/null")
            .ok()
    });
    runs.buffer_unordered(4).try_collect::<Vec<_>>().await?;
    Ok(began.elapsed())
}

/// The time that a direct client takes, in a new cluster, to write what the service has `made`: the
/// finalizer, the record twice, the objects, the change and the status.
async fn direct(
    flags: &Flags,
    programs: &[&'static str],
    count: usize,
    made: &[(&str, Value)],
) -> Result<Duration> {
    let (cluster, _stopped) = stage(flags, programs, count).await?;
    let (own, mut accounts) = (
        Client::service(&cluster, "kbind-packages").await?,
        Vec::new(),
    );
    for number in (0..count).step_by(APPS_PER_NAMESPACE) {
        let user = format!("system:serviceaccount:{}:{DEPLOYER}", namespace(number));
        accounts.push(Client(kbind_client::impersonating(&own.0, &user)?));
    }
    let is_of = |name: &str, object: &Value| {
        text(&object["metadata"]["name"])
            .strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
    };
    let scripts: Vec<Vec<_>> = (0..count)
        .map(|number| {
            made.iter()
                .filter(|(_, it)| is_of(&format!("app-{number}"), it))
                .collect()
        })
        .collect();
    let _observer =
        Observer::start(&Client::admin(&cluster).await?, format!("{APPS}/apps")).await?;
    let began = Instant::now();
    for_each(scripts.iter().enumerate(), async |(number, script)| {
        let (app, path) = (&script[0].1, format!("{APPS}/namespaces/{}/apps/app-{number}", namespace(number)));
        own.patch(&path, &json!({"metadata": {"finalizers": app["metadata"]["finalizers"]}})).await?;
        for (resource, object) in &script[1..] {
            let name = text(&object["metadata"]["name"]);
            let metadata = json!({"name": name, "labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
            let kind = if *resource == "secrets" { "Secret" } else { "ConfigMap" };
            let mut manifest = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": object["data"]});
            let (account, path) = (&accounts[number / APPS_PER_NAMESPACE], format!("/api/v1/namespaces/{}/{resource}/{name}", namespace(number)));
            account.apply(&path, &manifest).await?;
            if name.rsplit('.').next() == Some("app") {
                manifest["data"]["spec"] = format!("{} ", text(&object["data"]["spec"])).into();
                account.apply(&path, &manifest).await?;
            }
        }
        own.patch(&format!("{path}/status"), &json!([{"op": "add", "path": "/status", "value": app["status"]}])).await
    })
    .await?;
    Ok(began.elapsed())
}
