//! `mcp`, driven by the official client SDK.

use std::{fs, os::unix::fs::PermissionsExt};

use kbind_e2e::{Context, Result, Value, fixtures, json};

use crate::agent::Agent;
use crate::world::{Bound, Provider, User, says};

/// Arguments that name the instance `shop`.
fn shop(template: &str, mut more: Value) -> Value {
    more["template"] = template.into();
    more["name"] = "shop".into();
    more
}

#[tokio::test]
async fn an_agent_goes_from_listing_to_deletion() -> Result<()> {
    let rule = json!({"resource": "secrets", "direction": "FromProvider", "selector": {"names": ["login"]}});
    let bound = Bound::new(
        json!({"agent": {"usage": "Start small."}, "defaults": {"relatedResources": [rule]}}),
    )
    .await?;
    let (service, name) = (&bound.service, &bound.service.name);
    let mut agent = Agent::start(bound.alice.kbind("mcp")?).await?;
    assert_eq!(
        agent.tools().await?.join(" "),
        "list_templates describe_template list_instances get_instance get_logs dev_logs \
         provision update_instance delete_instance dev_sync dev_restart dev_exec"
    );

    let found = agent
        .ok("list_templates", json!({"search": name.to_uppercase()}))
        .await?;
    assert_eq!(
        found["templates"],
        json!([{"name": name, "title": "Databases", "description": "", "categories": [], "bound": true}])
    );
    let about = agent
        .ok("describe_template", json!({"template": name}))
        .await?;
    assert_eq!(about["agent"]["usage"], "Start small.");
    assert_eq!(
        about["valuesSchema"]["properties"]["size"]["enum"],
        json!(["small", "large"])
    );

    let order = json!({"values": about["exampleValues"], "wait_seconds": 50});
    let operator = async |generation: i64| {
        let copy = bound.provider.copy(service, "shop").await?;
        copy.eventually("the new values", |copy| {
            copy["metadata"]["generation"] == generation
        })
        .await?;
        let ready = json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        copy.set_status(json!({"host": format!("db{generation}"), "conditions": [ready]}))
            .await?;
        Ok(copy)
    };
    let (made, copy) = tokio::try_join!(agent.ok("provision", shop(name, order)), operator(1))?;
    assert_eq!(
        [&made["state"], &made["status"]["host"], &made["secrets"][0]],
        ["Ready", "db1", "login"]
    );

    let change = json!({"values": {"note": "busy"}, "wait_seconds": 50});
    let (changed, _) =
        tokio::try_join!(agent.ok("update_instance", shop(name, change)), operator(2))?;
    assert_eq!(
        [&changed["state"], &changed["status"]["host"]],
        ["Ready", "db2"]
    );
    assert_eq!(
        copy.get().await?["spec"],
        json!({"size": "small", "note": "busy"})
    );
    assert_eq!(
        agent.ok("get_instance", shop(name, json!({}))).await?,
        changed
    );
    let all = agent.ok("list_instances", json!({})).await?;
    let mut rows = all["instances"].as_array().into_iter().flatten();
    assert_eq!(
        rows.find(|row| row["template"] == *name)
            .context("not listed")?["state"],
        "Ready"
    );

    says(
        &agent
            .fails("delete_instance", shop(name, json!({})))
            .await?,
        &["missing field `confirm`"],
    );
    says(
        &agent
            .fails("delete_instance", shop(name, json!({"confirm": false})))
            .await?,
        &["was not deleted"],
    );
    assert!(copy.get().await?["metadata"]["deletionTimestamp"].is_null());
    let deleted = agent
        .ok(
            "delete_instance",
            shop(name, json!({"confirm": true, "wait_seconds": 50})),
        )
        .await?;
    assert_eq!(
        (&deleted["state"], copy.try_get().await?),
        (&json!("Deleted"), None)
    );
    assert_eq!(
        agent
            .ok("list_instances", json!({"template": name}))
            .await?["total"],
        0
    );

    agent.session.cancel().await?;
    assert!(agent.server.wait().await?.success());
    Ok(())
}

#[tokio::test]
async fn a_mistake_is_explained_to_the_agent_and_changes_nothing() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (name, unbound) = (&bound.service.name, bound.provider.offer(json!({})).await?);
    let agent = Agent::start(bound.alice.kbind("mcp")?).await?;
    let small = json!({"size": "small"});
    let order = |values: &Value| shop(name, json!({"values": values}));
    for (arguments, words) in [
        (
            order(&json!({"size": "huge"})),
            r#"supported values: "small", "large""#,
        ),
        (
            order(&json!({"size": "small", "nite": "x"})),
            r#"unknown field "spec.nite""#,
        ),
        (order(&json!("small")), "expected a map"),
        (
            shop(name, json!({"valeus": small})),
            "unknown field `valeus`",
        ),
        (
            shop(name, json!({"namespace": "../kbind"})),
            "not a valid namespace",
        ),
        (
            shop(name, json!({"kind": "Secret"})),
            "has the kinds Database",
        ),
        (
            shop(&format!("{name}x"), json!({})),
            &format!("Did you mean {name}?"),
        ),
        (
            shop(&unbound.name, json!({"values": small})),
            &format!("Ask the user to run `kbind bind {}`", unbound.name),
        ),
    ] {
        says(&agent.fails("provision", arguments).await?, &[words]);
    }
    let trial = agent
        .ok(
            "provision",
            shop(name, json!({"values": small, "dry_run": true})),
        )
        .await?;
    assert_eq!(trial["values"], small);
    says(
        &agent.fails("update_instance", order(&small)).await?,
        &["has no Database default/shop"],
    );

    agent.ok("provision", order(&small)).await?;
    let large = json!({"size": "large"});
    says(
        &agent.fails("provision", order(&large)).await?,
        &["exists already"],
    );
    agent
        .ok(
            "update_instance",
            shop(name, json!({"values": large, "dry_run": true})),
        )
        .await?;
    let reader = Agent::start(bound.alice.kbind("mcp --read-only")?).await?;
    assert_eq!(reader.tools().await?.len(), 6);
    assert!(
        reader
            .call("delete_instance", shop(name, json!({"confirm": true})))
            .await
            .is_err()
    );
    assert_eq!(
        reader.ok("get_instance", shop(name, json!({}))).await?["values"],
        small
    );

    // It starts with no login, and one that is made meanwhile counts.
    let user = User::new()?;
    let stranger = Agent::start(user.kbind("mcp")?).await?;
    says(
        &stranger.fails("list_templates", json!({})).await?,
        &["`kbind login URL`"],
    );
    user.write(user.config(), std::fs::read(bound.alice.config())?)?;
    let found = stranger
        .ok("list_templates", json!({"search": name}))
        .await?;
    assert_eq!(
        (
            &found["templates"][0]["name"],
            found["templates"][0].get("bound")
        ),
        (&json!(name), None)
    );
    Ok(())
}

#[tokio::test]
async fn an_agent_has_the_users_rights_and_stays_in_its_first_context() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (cluster, name) = (&bound.consumer, &bound.service.name);
    let namespace = cluster.new_namespace("team").await?;
    let token = cluster.account_token(&namespace, "dev").await?;
    for words in [
        format!("create role dev --verb=* --resource={}", bound.service.api),
        format!("create rolebinding dev --role=dev --serviceaccount={namespace}:dev"),
    ] {
        cluster
            .kubectl(["-n", &namespace])
            .args(words.split(' '))
            .ok()
            .await?;
    }
    let dev = cluster
        .with_kubeconfig(&cluster.kubeconfig_for(&token, &namespace))
        .await?;
    let agent = Agent::start(bound.alice.at(&dev).kbind("mcp")?).await?;
    let order = shop(name, json!({"values": {"size": "small"}}));
    let made = kbind_e2e::eventually("the role to hold", async || {
        agent.ok("provision", order.clone()).await
    })
    .await?;
    assert_eq!(made["namespace"], namespace);
    bound.provider.copy(&bound.service, "shop").await?;
    let elsewhere = shop(
        name,
        json!({"values": {"size": "small"}, "namespace": "default"}),
    );
    says(
        &agent.fails("provision", elsewhere).await?,
        &["forbidden", "cluster's admin"],
    );

    for words in [
        "config set-context other --cluster=test --user=test",
        "config use-context other",
    ] {
        dev.kubectl(words.split(' ')).ok().await?;
    }
    let all = agent
        .ok("list_instances", json!({"template": name}))
        .await?;
    assert_eq!(
        (&all["context"], &all["total"]),
        (&json!("test"), &json!(1))
    );
    Ok(())
}

#[tokio::test]
async fn a_huge_schema_is_described_in_parts() -> Result<()> {
    let Some(dir) = fixtures()? else {
        return Ok(());
    };
    let (provider, api) = (
        Provider::shared().await?,
        "prometheuses.monitoring.coreos.com",
    );
    let crd = std::fs::read_to_string(dir.join("corpus").join(api).join("crd.yaml"))?;
    provider.cluster.apply_yaml(&crd).await?;
    provider
        .admin()?
        .kbind(&format!("admin publish {api} --name metrics"))?
        .ok()
        .await?;
    let agent = Agent::start(provider.log_in("alice").await?.kbind("mcp")?).await?;
    let describe = async |field| {
        agent
            .ok(
                "describe_template",
                json!({"template": "metrics", "field": field}),
            )
            .await
    };
    let about = kbind_e2e::eventually("the catalog entry", async || describe("").await).await?;
    assert!(about.to_string().len() < 48 << 10);
    assert_eq!(
        about["valuesSchema"]["properties"]["containers"]["items"]["x-cut-short"],
        true
    );
    assert_eq!(
        describe("containers.ports").await?["schema"]["items"]["required"],
        json!(["containerPort"])
    );
    Ok(())
}

#[tokio::test]
async fn an_exec_plugin_runs_once_and_never_reads_the_protocol() -> Result<()> {
    let bound = Bound::new(json!({})).await?;
    let (alice, consumer) = (&bound.alice, &bound.consumer);
    let script = "#!/bin/sh\n\
        if [ -p /dev/stdin ]; then echo pipe; else echo run; fi >> \"$0.log\"\n\
        cat \"$0.json\" || { echo 'session expired' >&2; exit 1; }\n";
    let plugin = alice.write("plugin", script)?;
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o700))?;
    let version = "client.authentication.k8s.io/v1";
    let mut kubeconfig: Value = serde_json::from_str(&consumer.kubeconfig_for("", "default"))?;
    kubeconfig["users"][0]["user"] = json!({"exec": {"apiVersion": version, "command": plugin, "interactiveMode": "IfAvailable"}});
    let kubeconfig = alice.write("kubeconfig", kubeconfig.to_string())?;
    let kbind = |words| anyhow::Ok(alice.kbind(words)?.env("KUBECONFIG", &kubeconfig));
    let give = |status: Value| {
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        alice.write("plugin.json", credential.to_string())
    };
    let runs = || {
        let log = fs::read_to_string(alice.home.join("plugin.log"))?;
        alice.write("plugin.log", "")?;
        anyhow::Ok(log)
    };
    let token = consumer.user_token("admin")?;
    let lasting = json!({"token": token, "expirationTimestamp": "2100-01-01T00:00:00Z"});
    let identity = consumer.authority()?.client("root", "system:masters")?;
    let certificate =
        json!({"clientCertificateData": identity.certificate, "clientKeyData": identity.key});
    for status in [&lasting, &certificate] {
        give(status.clone())?;
        kbind("status")?.ok().await?;
        assert_eq!(runs()?, "run\n");
    }

    let agent = Agent::start(kbind("mcp")?).await?;
    let list = json!({"template": bound.service.name});
    fs::remove_file(alice.home.join("plugin.json"))?;
    says(
        &agent.fails("list_instances", list.clone()).await?,
        &["session expired"],
    );
    give(json!({"token": "stale"}))?;
    says(
        &agent.fails("list_instances", list.clone()).await?,
        &["does not accept"],
    );
    assert_eq!(runs()?, "run\nrun\n");
    give(lasting)?;
    for _ in 0..3 {
        agent.ok("list_instances", list.clone()).await?;
    }
    assert_eq!(runs()?, "run\n");

    give(json!({"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}))?;
    kbind("status")?.ok().await?;
    assert!(runs()?.lines().count() > 1, "an expired token was kept");
    Ok(())
}
