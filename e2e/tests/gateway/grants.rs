//! Binding again, approvals, rotation, revocation and their audit trail.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use kbind_api::names;
use kbind_e2e::{
    Cluster, Result, Value, Widgets, ensure, eventually, gateway::Client, json, resources::GRANTS,
    samples, text,
};

use crate::{Provider, gateway, kubeconfig, refused};

/// The status of a request that all issued credentials may make.
async fn probe(tenant: &Cluster) -> Result<u16> {
    Ok(tenant
        .request("GET", "/api/v1/namespaces/kube-system", None)
        .await?
        .code)
}

async fn await_probe(tenant: &Cluster, code: u16) -> Result<()> {
    eventually(&format!("the credentials to get {code}"), async || {
        let seen = probe(tenant).await?;
        ensure!(seen == code, "{seen}");
        Ok(())
    })
    .await
}

pub async fn add_api(provider: &Provider, widgets: &Widgets) -> Result<Widgets> {
    let more = provider.offer().await?;
    let apis = json!([{"name": widgets.api()}, {"name": more.api()}]);
    provider
        .export(widgets)
        .patch(json!({"spec": {"apis": apis}}))
        .await?;
    provider
        .await_export(widgets, "alice", |export| export["apis"][1] == more.api())
        .await?;
    Ok(more)
}

#[tokio::test]
async fn binding_again_keeps_the_token_and_answers_once_the_new_rights_are_in_place() -> Result<()>
{
    let provider = Provider::shared().await?;
    let (widgets, alice) = (provider.offer_static().await?, provider.user("alice")?);
    let request = json!({"export": widgets.export, "consumerID": "again"});
    // As a double click, or a pipeline that runs twice.
    let racing = try_join_all((0..4).map(|_| alice.bind(request.clone()))).await?;
    let name = names::grant(
        &widgets.export,
        &names::tenant_hash("kubernetes#alice", Some("again")),
    );
    assert!(racing.iter().all(|bound| bound["grant"] == name));
    let fetch = async || {
        alice
            .get(text(&alice.bind(request.clone()).await?["pickupURL"]))
            .await?
            .ok()
    };
    let first = fetch().await?;

    let more = add_api(&provider, &widgets).await?;
    let second = fetch().await?;
    assert_eq!(kubeconfig(&first)?, kubeconfig(&second)?);
    assert_eq!(second["bundle"][2]["spec"]["apis"][1]["name"], more.api());
    assert!(kbind_e2e::is_ready(
        &provider.cluster.object(GRANTS, "", &name).get().await?
    ));
    Ok(())
}

#[tokio::test]
async fn under_manual_approval_new_and_wider_rights_wait_for_an_admin() -> Result<()> {
    let provider = Provider::shared().await?;
    let (widgets, alice, dana) = (
        provider.offer().await?,
        provider.user("alice")?,
        provider.user("dana")?,
    );
    provider
        .export(&widgets)
        .patch(json!({"spec": {"approval": "Manual"}}))
        .await?;
    provider
        .await_export(&widgets, "alice", |export| export["approval"] == "Manual")
        .await?;
    let request = json!({"export": widgets.export, "approved": true});
    let ask = async |last_denial: Option<&str>| {
        let mut asked = alice.post("/api/bind", request.clone()).await?;
        let denied = asked.body.as_object_mut().unwrap().remove("denied");
        assert_eq!(denied.as_ref().map(|it| text(&it["kind"])), last_denial);
        ensure!(
            asked.code == 202
                && asked.body == json!({"grant": asked.body["grant"], "pending": true}),
            "{asked:?}"
        );
        Ok(format!("/api/grants/{}", text(&asked.body["grant"])))
    };
    let grant = ask(None).await?;
    let decide = async |how| dana.post(&format!("{grant}/{how}"), json!({})).await?.ok();

    refused(
        &alice.post(&format!("{grant}/rotate"), json!({})).await?,
        409,
        "awaits approval",
    )?;
    decide("deny").await?;
    refused(&alice.get(&grant).await?, 404, "no Grant")?;
    ask(Some("Denied")).await?;
    assert_eq!(alice.get(&grant).await?.body["state"], "AwaitingApproval");
    decide("approve").await?;
    let tenant = provider.redeem(&alice.bind(request.clone()).await?).await?;

    let more = add_api(&provider, &widgets).await?;
    ask(None).await?;
    assert_eq!(probe(&tenant).await?, 200);
    let denied = decide("deny").await?;
    assert_eq!(
        (&denied["apis"], &denied["awaitingApproval"]),
        (&json!([widgets.api()]), &Value::Null)
    );
    ask(Some("WideningDenied")).await?;
    assert_eq!(
        decide("approve").await?["apis"],
        json!([widgets.api(), more.api()])
    );
    alice.bind(request.clone()).await.map(drop)
}

#[tokio::test]
async fn rotation_and_revocation_take_effect_and_leave_events_that_name_the_actor() -> Result<()> {
    let provider = Provider::shared().await?;
    let (widgets, bob) = (provider.offer_static().await?, provider.user("bob")?);
    let request = json!({"export": widgets.export, "group": "team-a"});
    let bound = provider.user("alice")?.bind(request.clone()).await?;
    let (name, old) = (text(&bound["grant"]), provider.redeem(&bound).await?);
    let unused = bob.bind(request).await?;
    let rotate = format!("/api/grants/{name}/rotate");

    refused(
        &bob.post(&rotate, json!({"gracePeriodSeconds": 4_000_000}))
            .await?,
        400,
        "30 days",
    )?;
    let rotated = bob.call("POST", &rotate, &Value::Null).await?.ok()?;
    refused(&bob.get(text(&unused["pickupURL"])).await?, 410, "")?;
    let new = provider.redeem(&rotated).await?;
    assert_ne!(
        std::fs::read(old.kubeconfig())?,
        std::fs::read(new.kubeconfig())?
    );
    assert_eq!((probe(&old).await?, probe(&new).await?), (200, 200));

    let newest = provider
        .redeem(
            &bob.post(&rotate, json!({"gracePeriodSeconds": 0}))
                .await?
                .ok()?,
        )
        .await?;
    await_probe(&new, 401).await?;
    assert_eq!(probe(&newest).await?, 200);

    let revoked = provider
        .user("dana")?
        .call("DELETE", &format!("/api/grants/{name}"), &Value::Null)
        .await?;
    assert_eq!(
        (revoked.code, text(&revoked.body["state"])),
        (200, "Revoking")
    );
    assert!(matches!(probe(&newest).await?, 401 | 403));

    let expected = [
        "Bound by kubernetes#alice",
        "Bound by kubernetes#bob",
        "PickedUp by the holder of the URL at 127.0.0.1",
        "Revoked by kubernetes#dana",
        "Rotated by kubernetes#bob",
    ];
    eventually("the audit Events", async || {
        let events = provider.cluster.events("default", name).await?;
        let ours = events
            .iter()
            .filter(|event| event["source"]["component"] == "kbind-gateway");
        let seen: BTreeSet<_> = ours.map(|event| text(&event["message"])).collect();
        ensure!(seen == expected.into(), "{seen:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_grant_of_the_same_name_for_another_tenant_is_left_alone() -> Result<()> {
    let provider = Provider::shared().await?;
    let widgets = provider.offer().await?;
    let name = names::grant(
        &widgets.export,
        &names::tenant_hash("kubernetes#alice", None),
    );
    let spec = json!({"apis": [{"name": widgets.api()}]});
    let grant = samples::grant(&name, "kubernetes#carol", &widgets.export, spec);
    provider.cluster.apply(&grant).await?;
    let answer = provider
        .user("alice")?
        .post("/api/bind", json!({"export": widgets.export}))
        .await?;
    refused(&answer, 409, "taken by another tenant")
}

#[tokio::test]
async fn one_subject_holds_a_limited_number_of_grants() -> Result<()> {
    let shared = Provider::shared().await?;
    let service = gateway(&shared.cluster)
        .args(["--max-grants-per-subject=1"])
        .start()
        .await?;
    let widgets = shared.at(service.url()).offer().await?;
    let robot = Client::new(
        service.url(),
        Some(
            &shared
                .cluster
                .account_token("default", &widgets.export)
                .await?,
        ),
    );
    let request = |cluster| json!({"export": widgets.export, "consumerID": cluster});
    robot.bind(request("one")).await?;
    refused(
        &robot.post("/api/bind", request("two")).await?,
        403,
        "limit of 1 Grants",
    )?;
    robot.bind(request("one")).await?;
    let metrics = service.metrics().await?;
    for line in [
        r#"kbind_gateway_binds_total{result="issued"} 2"#,
        r#"kbind_gateway_binds_total{result="refused"} 1"#,
        r#"kbind_gateway_requests_total{code="403",method="POST",route="/api/bind"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line}\n{metrics}");
    }
    Ok(())
}
