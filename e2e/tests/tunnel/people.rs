//! `kbind port-forward`, and who gets a token for it.

use kbind_e2e::{Context, Process, Result, Value, json, scratch_dir};
use tokio::net::TcpStream;

use crate::{Ordered, is_cut, ping, says, world};

#[tokio::test]
async fn a_team_mate_forwards_a_port_until_the_grant_is_revoked_and_an_outsider_does_not()
-> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let (bob, here, export) = (
        world.user("bob").await?,
        order.widget.namespace(),
        order.widgets.export.as_str(),
    );
    let path = format!("/api/grants/{}/tunnel", order.grant.name());
    for (outsider, code) in [("carol", 404), ("dana", 403)] {
        assert_eq!(
            world.caller(outsider)?.post(&path, Value::Null).await?.code,
            code
        );
        let forward = world.user(outsider).await?.kbind([
            "port-forward",
            "widget/db",
            "0:5432",
            "-n",
            here,
        ])?;
        says(
            &forward.fails().await?,
            "neither you nor a team of yours has widget/db",
        );
    }
    let forward = bob.kbind([
        "port-forward",
        &format!("Widget.{export}.example.com/db"),
        "0:5432",
        "-n",
        here,
    ])?;
    let log = scratch_dir("forward")?.join("log");
    let mut forward = Process::spawn(forward.command(), &log)?;
    let address = forward.until("its port", async || {
        let printed = std::fs::read_to_string(&log)?;
        let line = printed
            .strip_prefix("Forwarding from ")
            .context("nothing yet")?;
        Ok(line.split(' ').next().unwrap_or_default().to_owned())
    });
    let address = address.await?;
    let mut socket = TcpStream::connect(&address).await?;
    ping(&mut socket).await?;
    let page = format!(
        "/grants/{}/instances/{}/db?namespace={}",
        order.grant.name(),
        order.widgets.api(),
        order.copy.namespace()
    );
    let page = world.caller("bob")?.get(&page).await?.ok()?;
    says(
        kbind_e2e::text(&page),
        &format!("kbind port-forward widget/db -n {here} --consumer-id {export}<"),
    );

    order.grant.delete().await?;
    is_cut(&mut socket).await?;
    let _next = TcpStream::connect(&address).await;
    assert_eq!(forward.wait().await?.code(), Some(1));
    says(&forward.logs(), "revoked");
    Ok(())
}

#[tokio::test]
async fn an_export_with_services_that_could_not_be_carried_says_why() -> Result<()> {
    let (world, _) = world().await?;
    let widgets = world.offer(crate::terms).await?;
    let export = world
        .provider
        .object("exports.catalog.kbind.io", "", &widgets.export);
    for (spec, reason) in [
        (json!({"credentials": "Static"}), "InvalidSpec"),
        (
            json!({"credentials": null, "isolation": "Shared", "defaults": null}),
            "IsolationUnsupported",
        ),
    ] {
        export.patch(json!({"spec": spec})).await?;
        says(
            &export.condition("Ready", "False", reason).await?,
            "services and logs need",
        );
    }
    for (spec, words) in [
        (
            json!({"isolation": null, "services": [{"api": widgets.api(), "name": ".metadata.name"}]}),
            "no name of a Service",
        ),
        (
            json!({"services": null, "logs": [{"api": widgets.api(), "selector": "app: {.metadata.name}"}]}),
            "no label selector",
        ),
    ] {
        export.patch(json!({"spec": spec})).await?;
        export
            .eventually(words, |it| {
                kbind_e2e::text(&kbind_e2e::condition(it, "Ready")["message"]).contains(words)
            })
            .await?;
    }
    export.delete().await
}

#[tokio::test]
async fn each_mistake_in_naming_an_object_or_a_port_is_told() -> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let (bob, here, export) = (
        world.user("bob").await?,
        order.widget.namespace(),
        &order.widgets.export,
    );
    let by_export = format!("{export}/db");
    for (arguments, words) in [
        (
            &["port-forward", &by_export, "0:80", "-n", here][..],
            "db-rw has 5432, 5433",
        ),
        (
            &[
                "port-forward",
                &by_export,
                "0:5432",
                "-n",
                here,
                "--service=db-ro",
            ],
            "no Service db-ro",
        ),
        (
            &["port-forward", &by_export, "0:5432"],
            "in the namespace default",
        ),
        (
            &[
                "port-forward",
                &by_export,
                "0:5432",
                "--consumer-id=staging",
            ],
            "in the cluster staging",
        ),
        (
            &["port-forward", &by_export, "-n", here],
            "several Services or ports",
        ),
        (&["port-forward", "db", "5432"], "a kind and a name"),
        (&["port-forward", &by_export, "65536"], "from 1 to 65535"),
        (&["logs", &by_export, "-n", here], "no rule for the logs"),
    ] {
        let message = bob.kbind(arguments)?.fails().await?;
        says(
            &message.split_whitespace().collect::<Vec<_>>().join(" "),
            words,
        );
    }
    // Another cluster's object of the same name must never stand in for this one's.
    world.provider.namespace(here).await?;
    let elsewhere = bob.kbind([
        "port-forward",
        &by_export,
        "0:5432",
        "-n",
        here,
        "--kubeconfig",
    ])?;
    says(
        &elsewhere.arg(world.provider.kubeconfig()).fails().await?,
        "you have no",
    );

    Ok(())
}
