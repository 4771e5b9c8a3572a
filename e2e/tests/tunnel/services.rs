//! The Service at the consumer: what it has, who may use it, and when it goes.

use std::time::Duration;

use kbind_e2e::network::SLICES;
use kbind_e2e::resources::{CLUSTER_ROLES, EXPORTS};
use kbind_e2e::{Result, eventually, json, merged, samples};

use crate::{
    OTHER_PORT, Ordered, PORT, SERVICE, connect, is_cut, is_refused, new_address, new_pod, ping,
    says, world,
};

#[tokio::test]
async fn a_service_has_the_tcp_ports_and_its_bare_name_in_secrets_and_goes_with_its_object()
-> Result<()> {
    let (world, [server, agent]) = world().await?;
    let (order, consumer) = (Ordered::new(&world).await?, &world.consumer);
    let (here, there) = (order.widget.namespace(), order.copy.namespace());
    let service = consumer.object("services", here, SERVICE);
    let ports = service.get().await?["spec"]["ports"].take();
    assert_eq!(
        kbind_e2e::items(&ports)
            .map(|it| &it["port"])
            .collect::<Vec<_>>(),
        [PORT, OTHER_PORT]
    );
    let mut socket = order.connect().await?;
    for side in [server, agent] {
        for metric in ["open_connections", "connections_total", "bytes_total"] {
            assert!(
                side.metric(&format!("kbind_tunnel_{metric}")).await? > 0.0,
                "{metric}"
            );
        }
        let chart = if side.user().ends_with("server") {
            "provider"
        } else {
            "konnector"
        };
        for file in ["alerts.yaml", "dashboard.json"] {
            let text = std::fs::read_to_string(
                kbind_e2e::repository().join(format!("charts/{chart}/files/{file}")),
            )?;
            let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
            for name in words.filter(|word| word.starts_with("kbind_tunnel_")) {
                says(&side.metrics().await?, &format!("# TYPE {name} "));
            }
        }
        assert!(!side.logs().contains("eyJ"), "a token is in the log");
    }

    let data = json!({"uri": format!("postgresql://{SERVICE}.{there}.svc:5432/app"), "other": format!("cache.{there}.svc")});
    world
        .provider
        .create(&merged(
            samples::secret(there, "db-login"),
            json!({"stringData": data}),
        ))
        .await?;
    let secret = consumer.object("secrets", here, "db-login");
    secret.exists().await?;
    assert_eq!(
        secret.secret_value("uri").await?,
        "postgresql://db-rw:5432/app"
    );
    assert_eq!(secret.secret_value("other").await?, data["other"]);
    order
        .binding
        .eventually("counts the order", |it| {
            it["status"]["boundAPIs"][0]["syncedCount"] == 1
        })
        .await?;
    let (quiet, slice) = (
        Duration::from_secs(2),
        consumer.object(SLICES, here, "db-rw-kbind"),
    );
    tokio::try_join!(
        secret.stays_quiet(quiet),
        service.stays_quiet(quiet),
        slice.stays_quiet(quiet),
        order.binding.stays_quiet(quiet)
    )?;

    service.delete().await?;
    service.exists().await?;
    ping(&mut socket).await?;
    order.widget.delete().await?;
    tokio::try_join!(service.gone(), slice.gone(), is_cut(&mut socket))?;
    Ok(())
}

#[tokio::test]
async fn only_the_pods_of_its_namespace_and_of_those_that_the_binding_names_connect() -> Result<()>
{
    let (world, _) = world().await?;
    let (order, consumer) = (Ordered::new(&world).await?, &world.consumer);
    let other = consumer.new_namespace("jobs").await?;
    let neighbour = new_pod(consumer, &other, json!({})).await?;
    let on_the_node = new_pod(
        consumer,
        order.widget.namespace(),
        json!({"spec": {"hostNetwork": true}}),
    )
    .await?;
    for source in [on_the_node, new_address()] {
        is_refused(source, order.address).await?;
    }
    says(
        &order
            .binding
            .condition("ServicesReachable", "False", "ServiceUnreachable")
            .await?,
        "came from a node",
    );
    let mut own = order.connect().await?;
    order
        .binding
        .condition("ServicesReachable", "True", "AsExpected")
        .await?;
    is_refused(neighbour, order.address).await?;

    // A pod that is gone has passed its address on, and the agent hears of that late.
    let (address, here) = (new_address(), order.widget.namespace());
    let gone = consumer
        .pod_at(here, "gone", &address.to_string(), json!({}))
        .await?;
    let mut mistaken = connect(address, order.address).await?;
    ping(&mut mistaken).await?;
    gone.delete().await?;
    consumer
        .pod_at(&other, "heir", &address.to_string(), json!({}))
        .await?;
    is_cut(&mut mistaken).await?;

    order
        .binding
        .patch(json!({"spec": {"clientNamespaces": [other]}}))
        .await?;
    let mut guest = eventually("the other namespace to be let in", async || {
        let mut socket = connect(neighbour, order.address).await?;
        ping(&mut socket).await.map(|()| socket)
    })
    .await?;
    order
        .binding
        .patch(json!({"spec": {"clientNamespaces": null}}))
        .await?;
    is_cut(&mut guest).await?;
    ping(&mut own).await
}

#[tokio::test]
async fn status_and_check_say_why_a_service_cannot_be_reached_and_anothers_is_left_alone()
-> Result<()> {
    let (world, _) = world().await?;
    let (order, consumer) = (Ordered::new(&world).await?, &world.consumer);
    let (here, alice) = (order.widget.namespace(), world.user("alice").await?);
    let shows = async |words: &str| {
        eventually(words, async || {
            let shown = alice
                .kbind(["status", order.grant.name()])?
                .env("COLUMNS", "400")
                .ok()
                .await?;
            kbind_e2e::ensure!(
                shown
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
                    .contains(words),
                "{shown}"
            );
            Ok(())
        })
        .await
    };
    shows(&format!(
        "Service {here}/db-rw can be reached on 5432, 5433"
    ))
    .await?;

    let spec = json!({"selector": {"app": "mine"}, "ports": [{"port": 80}]});
    let mine = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": here, "name": "two-rw"}, "spec": spec});
    let mine = consumer.create(&mine).await?;
    let before = mine.get().await?;
    let second = merged(
        order.widgets.manifest("two", &json!({})),
        json!({"metadata": {"namespace": here}}),
    );
    let second = consumer.create(&second).await?;
    shows("two-rw cannot be reached (Pending): it does not exist at the provider").await?;
    let copy = world
        .provider
        .object(&order.widgets.api(), order.copy.namespace(), "two");
    world
        .provider
        .service_of(
            &copy.exists().await?,
            "two-rw",
            json!({"ports": [{"port": PORT}]}),
        )
        .await?;
    shows("two-rw cannot be reached (ForeignObjectExists)").await?;
    second.delete().await?;
    order
        .binding
        .condition("ServicesReachable", "True", "AsExpected")
        .await?;
    assert_eq!(mine.get().await?, before);

    // Nothing listens on this port.
    is_refused(
        order.pod,
        consumer.agent_address(here, SERVICE, "other").await?,
    )
    .await?;
    shows("(ServiceUnreachable): the last connection failed").await?;
    order.connect().await?;
    shows("db-rw can be reached").await?;
    world
        .provider
        .object(SLICES, order.copy.namespace(), SERVICE)
        .delete()
        .await?;
    shows("(ServiceUnreachable): it has no ready pod").await?;
    let check = alice.kbind(["check", "-o=json"])?.output().await?;
    assert_eq!(check.code, Some(1));
    says(
        &check.stdout,
        &format!("Service {here}/db-rw cannot be reached (ServiceUnreachable)"),
    );
    Ok(())
}

#[tokio::test]
async fn each_side_has_no_more_rights_than_it_needs() -> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let account = async |cluster: &kbind_e2e::Cluster, name| {
        cluster
            .with_token(&cluster.account_token("kbind", name).await?)
            .await
    };
    let server = account(&world.provider, "kbind-tunnel-server").await?;
    let agent = account(&world.consumer, "kbind-tunnel-agent").await?;
    let there = order.copy.namespace();
    assert_eq!(server.list("services", there, "").await?.len(), 1);
    for (who, resource, namespace) in [
        (&server, "secrets", there),
        (&server, "services", "default"),
        (&server, "pods", "kbind"),
        (&agent, "secrets", "kbind"),
    ] {
        says(
            &who.list(resource, namespace, "")
                .await
                .unwrap_err()
                .to_string(),
            "403",
        );
    }
    let foreign = agent.object("services", "default", "kubernetes");
    says(
        &format!(
            "{:#}",
            foreign
                .label("core.kbind.io/tunnel", "true")
                .await
                .unwrap_err()
        ),
        "that it has made",
    );
    let metadata = json!({"namespace": order.widget.namespace(), "name": "kubernetes", "labels": {"core.kbind.io/tunnel": "true"}});
    let impostor = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 443}]}});
    says(
        &format!("{:#}", agent.create(&impostor).await.unwrap_err()),
        "stand in for the API server",
    );
    let own = agent.object("services", order.widget.namespace(), SERVICE);
    says(
        &format!(
            "{:#}",
            own.patch(json!({"spec": {"type": "NodePort"}}))
                .await
                .unwrap_err()
        ),
        "a cluster IP alone",
    );
    Ok(())
}

#[tokio::test]
async fn a_rule_that_is_withdrawn_takes_its_service_and_its_role_along() -> Result<()> {
    let (world, _) = world().await?;
    let (order, alice) = (Ordered::new(&world).await?, world.user("alice").await?);
    let (export, here) = (order.widgets.export.as_str(), order.widget.namespace());
    let unbind = alice
        .kbind(["unbind", order.grant.name(), "--dry-run"])?
        .ok()
        .await?;
    says(&unbind, &format!("Service {here}/db-rw"));
    let dotted = merged(
        order.widgets.manifest("a.b", &json!({})),
        json!({"metadata": {"namespace": here}}),
    );
    world.consumer.create(&dotted).await?;
    says(
        &order
            .binding
            .condition("ServicesReachable", "False", "InvalidSpec")
            .await?,
        "no Service can have that name",
    );

    let role = world.consumer.object(
        CLUSTER_ROLES,
        "",
        &format!("kbind:bundle:{}:tunnel", order.grant.name()),
    );
    let (mut socket, _) = (order.connect().await?, role.get().await?);
    world
        .provider
        .object(EXPORTS, "", export)
        .patch(json!({"spec": {"services": null}}))
        .await?;
    world
        .caller("alice")?
        .until(&format!("/api/catalog/{export}"), |it| {
            it["services"].is_null()
        })
        .await?;
    let again = [
        "export",
        export,
        "--yes",
        "--install-konnector=false",
        "--group=team-a",
        "--consumer-id",
        export,
    ];
    eventually("the new terms", async || alice.kbind(again)?.ok().await).await?;
    let service = world.consumer.object("services", here, SERVICE);
    tokio::try_join!(is_cut(&mut socket), service.gone(), role.gone())?;
    let has_none = |it: &kbind_e2e::Value| kbind_e2e::condition(it, "ServicesReachable").is_null();
    order
        .binding
        .eventually("no word of Services", has_none)
        .await
        .map(drop)
}
