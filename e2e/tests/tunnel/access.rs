//! What the tunnel server refuses, and when access ends.

use kbind_api::tunnel::{ObjectRef, Request};
use kbind_client::tunnel::Endpoint;
use kbind_e2e::{Result, Value, json, text};
use kbind_link::{Budget, Link, Pipe};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{
    Ordered, PORT, PROMPTLY, SERVICE, TUNNEL_PORT, is_cut, is_refused, ping, says, tunnel_url,
    world,
};

async fn dial(token: &str) -> Result<Link> {
    let endpoint = Endpoint::new(&tunnel_url(), None)?;
    let (link, driver) = endpoint
        .dial(token, Budget::default())
        .await
        .map_err(anyhow::Error::msg)?;
    tokio::spawn(async move { driver.run(&mut |_| {}).await });
    Ok(link)
}

async fn member_token(order: &Ordered) -> Result<String> {
    let path = format!("/api/grants/{}/tunnel", order.grant.name());
    let answer = order
        .world
        .caller("bob")?
        .post(&path, Value::Null)
        .await?
        .ok()?;
    Ok(text(&answer["token"]).to_owned())
}

fn request(order: &Ordered, service: &str, port: u16) -> String {
    let object = ObjectRef {
        namespace: order.copy.namespace().into(),
        api: order.widgets.api(),
        name: "db".into(),
    };
    Request::Connect {
        object,
        service: service.into(),
        port,
    }
    .to_json()
}

/// `echoed`, or the refusal.
async fn outcome(link: &Link, request: String) -> Result<String> {
    let mut pipe = Pipe::new(|socket| link.open(request, socket));
    let exchange = async { pipe.write_u8(1).await.and(pipe.read_u8().await) };
    Ok(timeout(PROMPTLY, exchange)
        .await?
        .map_or_else(|it| it.to_string(), |_| "echoed".into()))
}

#[tokio::test]
async fn only_a_token_for_the_tunnel_opens_a_link_and_it_opens_nothing_else() -> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let (token, mut bystander) = (member_token(&order).await?, order.connect().await?);
    let home = order.grant.get().await?["status"]["namespace"].take();
    let for_the_api_server = world
        .provider
        .account_token(text(&home), order.grant.name())
        .await?;
    let (signed, _) = token.rsplit_once('.').unwrap();
    for wrong in [
        "",
        "a.b.c",
        &for_the_api_server,
        &format!("{signed}.AAAA"),
        &world.provider.user_token("admin")?,
    ] {
        says(
            &dial(wrong).await.map(drop).unwrap_err().to_string(),
            "the token is not one for the tunnel",
        );
    }
    let holder = world.provider.with_token(&token).await?;
    assert_eq!(holder.request("GET", "/api", None).await?.code, 401);
    assert_eq!(
        kbind_e2e::gateway::Client::new(&world.url, Some(&token))
            .get("/api/me")
            .await?
            .code,
        401
    );

    // A masked binary message, whose 13 bytes are a frame of no kind.
    let mut raw = TcpStream::connect(("127.0.0.1", *TUNNEL_PORT)).await?;
    let upgrade = format!(
        "GET /tunnel HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: v1.tunnel.kbind.io\r\nAuthorization: Bearer {token}\r\n\r\n"
    );
    raw.write_all(&[upgrade.as_bytes(), &[0x82, 0x8d], &[0; 17]].concat())
        .await?;
    let mut answer = Vec::new();
    timeout(PROMPTLY, raw.read_to_end(&mut answer)).await??;
    says(&String::from_utf8_lossy(&answer), "a frame is malformed");
    ping(&mut bystander).await
}

#[tokio::test]
async fn only_a_declared_port_of_the_objects_own_service_is_dialled() -> Result<()> {
    let (world, _) = world().await?;
    let (order, other) = tokio::try_join!(Ordered::new(&world), Ordered::new(&world))?;
    let (link, mut bystander) = (
        dial(&member_token(&order).await?).await?,
        other.connect().await?,
    );
    let (provider, copy) = (&world.provider, order.copy.get().await?);
    provider
        .service_of(&copy, "db-admin", json!({"ports": [{"port": PORT}]}))
        .await?;
    for (request, words) in [
        (request(&order, SERVICE, PORT), "echoed"),
        (
            request(&other, SERVICE, PORT),
            "your tenant has no namespace",
        ),
        (request(&order, SERVICE, 53), "declares no TCP port 53"),
        (
            request(&order, "db-admin", PORT),
            "no rule of your Grant names it",
        ),
        (
            Request::ApiServer.to_json(),
            "does not carry the API server",
        ),
        (
            Request::Services {
                namespace: "kbind".into(),
            }
            .to_json(),
            "your tenant has no namespace",
        ),
        ("{".into(), "does not know this request"),
    ] {
        says(&outcome(&link, request).await?, words);
    }

    let service = provider.object("services", order.copy.namespace(), SERVICE);
    let stranger = provider
        .create(&kbind_e2e::merged(
            order.widgets.manifest("stranger", &json!({})),
            json!({"metadata": {"namespace": order.copy.namespace()}}),
        ))
        .await?;
    let owned_by = |name: &str, uid: &Value| json!({"metadata": {"ownerReferences": [{"apiVersion": copy["apiVersion"], "kind": "Widget", "name": name, "uid": uid}]}});
    let external = json!({"spec": {"type": "ExternalName", "externalName": "localhost", "selector": {"app": "a"}}});
    for (change, words, undo) in [
        (
            owned_by("stranger", &stranger.uid().await?.into()),
            "belongs to the Widget stranger",
            Some(owned_by("db", &copy["metadata"]["uid"])),
        ),
        (
            json!({"spec": {"selector": null}}),
            "has no selector",
            Some(json!({"spec": {"selector": {"app": "a"}}})),
        ),
        (external, "ExternalName", None),
    ] {
        let mut open = order.reconnect().await?;
        service.patch(change).await?;
        is_cut(&mut open).await?;
        says(
            &outcome(&link, request(&order, SERVICE, PORT)).await?,
            words,
        );
        let is_told = |it: &Value| text(&it["status"]["services"][0]["message"]).contains(words);
        order.binding.eventually(words, is_told).await?;
        if let Some(undo) = undo {
            service.patch(undo).await?;
        }
    }
    ping(&mut bystander).await
}

#[tokio::test]
async fn a_renewal_and_a_rotation_close_no_connection_and_revoking_closes_all() -> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let (name, mut socket) = (order.grant.name(), order.connect().await?);
    let home = order.grant.get().await?["status"]["namespace"].take();
    let first_keys = world.provider.list("secrets", text(&home), "").await?;
    let tokens = world
        .consumer
        .object("secrets", "kbind", "kbind-tunnel-tokens");
    let first = tokens.get().await?["data"][name].take();
    world
        .user("alice")
        .await?
        .kbind(["grants", "rotate", name, "--yes", "--grace=8s"])?
        .ok()
        .await?;
    tokens
        .eventually("a new token", |it| it["data"][name] != first)
        .await?;
    for key in &first_keys {
        world
            .provider
            .object("secrets", text(&home), text(&key["metadata"]["name"]))
            .gone()
            .await?;
    }
    // The API server remembers a good token for 10 s.
    kbind_e2e::holds(
        std::time::Duration::from_secs(13),
        "it stays open",
        async || ping(&mut socket).await,
    )
    .await?;

    let link = dial(&member_token(&order).await?).await?;
    let mut members = Pipe::new(|socket| link.open(request(&order, SERVICE, PORT), socket));
    members.write_u8(1).await?;
    members.read_u8().await?;
    order.grant.delete().await?;
    is_cut(&mut socket).await?;
    says(
        &timeout(PROMPTLY, members.read_u8())
            .await?
            .unwrap_err()
            .to_string(),
        "revoked",
    );
    is_refused(order.pod, order.address).await?;
    order
        .binding
        .condition("ServicesReachable", "False", "TunnelUnavailable")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_rule_for_an_api_that_cannot_be_watched_yet_cuts_no_other_connection() -> Result<()> {
    let (world, _) = world().await?;
    let order = Ordered::new(&world).await?;
    let mut socket = order.connect().await?;
    // The issuer never opens an API of kbind's own.
    let group = format!("{}.kbind.io", kbind_e2e::unique("closed"));
    let crd = kbind_e2e::samples::exported(kbind_e2e::samples::crd(&group, "Thing", json!({})));
    let api = world.provider.apply(&crd).await?.name().to_owned();
    let added = |path: &str, value| json!({"op": "add", "path": path, "value": value});
    order
        .grant
        .patch(json!([
            added("/spec/apis/-", json!({"name": api})),
            added("/spec/services/-", json!({"api": api, "name": "a"}))
        ]))
        .await?;
    kbind_e2e::holds(
        std::time::Duration::from_secs(3),
        "it stays open",
        async || ping(&mut socket).await,
    )
    .await?;
    order.grant.delete().await
}
