//! Logging in through a real OpenID provider, and what a login token is good for.

use base64::{Engine, prelude::BASE64_STANDARD};
use kbind_e2e::{
    Cluster, Launch, Result, Value, ensure, eventually, free_port,
    gateway::{Client, answer},
    json,
    oidc::{IdentityProvider, Visitor},
    text, unique,
};

use crate::{Provider, refused};

const LOGIN: &str = "/api/auth/oidc/login";
const CALLBACK: &str = "/api/auth/oidc/callback";

fn gateway(cluster: &Cluster, idp: &IdentityProvider) -> Launch {
    cluster
        .gateway()
        .args(idp.gateway_args())
        .args(["--log-level=trace"])
}

async fn me(gateway: &str, token: &str) -> Result<kbind_e2e::Answer> {
    Client::new(gateway, Some(token)).get("/api/me").await
}

#[tokio::test]
async fn a_login_begun_on_one_replica_ends_on_the_other() -> Result<()> {
    let (cluster, idp) = (
        Provider::shared().await?.cluster,
        IdentityProvider::start().await?,
    );
    let port = free_port()?;
    let url = format!("--external-url=http://127.0.0.1:{port}");
    let (mut first, second) = tokio::try_join!(
        gateway(&cluster, &idp).port(port).start(),
        gateway(&cluster, &idp).args([url]).start()
    )?;
    let mut alice = Visitor::new("alice", &["team-a"])?;
    let mut stranger = Visitor::new("", &[])?;

    let callback = alice
        .until(
            &format!("{}{LOGIN}?redirect=/api/me", first.url()),
            CALLBACK,
        )
        .await?;
    let callback = callback.as_str().replace(first.url(), second.url());
    first.stop().await?;
    let (status, body) = stranger.visit(&callback).await?;
    assert!(
        status == 400 && body.contains("not begun in this browser"),
        "{body}"
    );
    let cookies = alice.cookies.clone();
    let (_, body) = alice.visit(&callback).await?;
    let expected = json!({"subject": format!("{}#alice", idp.issuer()), "displayName": "alice@example.com", "groups": ["team-a"]});
    assert_eq!(serde_json::from_str::<Value>(&body)?, expected);
    assert_eq!(
        alice
            .cookies
            .keys()
            .filter(|name| name.starts_with("kbind"))
            .collect::<Vec<_>>(),
        ["kbind_session"]
    );

    first.restart().await?;
    let token = alice.cookies["kbind_session"].clone();
    assert_eq!(me(first.url(), &token).await?.body, expected);
    assert!(
        ![first.logs(), second.logs()]
            .concat()
            .contains(token.rsplit('.').next().unwrap())
    );
    stranger.cookies = cookies;
    let (status, body) = stranger.visit(&callback).await?;
    assert!(status == 400 && body.contains("already used"), "{body}");
    assert!(
        second
            .metrics()
            .await?
            .contains(r#"kbind_gateway_logins_total{method="oidc",result="succeeded"} 1"#)
    );

    alice
        .visit(&format!("{}/api/auth/logout", first.url()))
        .await?;
    assert_eq!(
        alice.visit(&format!("{}/api/me", first.url())).await?.0,
        401
    );
    Ok(())
}

#[tokio::test]
async fn a_device_login_is_pending_until_the_person_accepts_or_declines() -> Result<()> {
    let (cluster, idp) = (
        Provider::shared().await?.cluster,
        IdentityProvider::start().await?,
    );
    let service = gateway(&cluster, &idp).start().await?;
    let client = Client::new(service.url(), None);
    let begin = async || client.post("/api/auth/device", Value::Null).await?.ok();
    let poll = async |login: &Value| {
        client
            .post(
                "/api/auth/device/token",
                json!({"deviceCode": login["deviceCode"]}),
            )
            .await
    };

    let login = begin().await?;
    let pending = poll(&login).await?;
    assert_eq!(
        (pending.code, pending.body),
        (202, json!({"pending": true}))
    );
    Visitor::new("bob", &["team-a"])?
        .visit(text(&login["verificationURLComplete"]))
        .await?;
    let token = poll(&login).await?.ok()?;
    assert_eq!(
        me(service.url(), text(&token["token"])).await?.body["groups"],
        json!(["team-a"])
    );
    refused(&poll(&login).await?, 410, "already used")?;
    refused(
        &poll(&json!({"deviceCode": "made up"})).await?,
        410,
        "unknown",
    )?;

    let login = begin().await?;
    Visitor::new("", &[])?
        .visit(text(&login["verificationURLComplete"]))
        .await?;
    refused(&poll(&login).await?, 403, "declined")
}

#[tokio::test]
async fn five_hundred_groups_work_and_each_refusal_says_why() -> Result<()> {
    let (provider, idp) = (Provider::shared().await?, IdentityProvider::start().await?);
    let service = gateway(&provider.cluster, &idp)
        .args(["--oidc-username-claim=email"])
        .start()
        .await?;
    let widgets = provider.offer().await?;
    let login = format!("{}{LOGIN}?redirect=/api/me", service.url());

    let groups: Vec<_> = (0..500)
        .map(|n| kbind_api::names::digest(n.to_string(), 36))
        .collect();
    let mut busy = Visitor::new(
        "busy",
        &groups.iter().map(String::as_str).collect::<Vec<_>>(),
    )?;
    let seen: Value = serde_json::from_str(&busy.visit(&login).await?.1)?;
    assert_eq!(
        seen["subject"],
        format!("{}#busy@example.com", idp.issuer())
    );
    assert_eq!(seen["groups"].as_array().map(Vec::len), Some(500));
    let client = Client::new(service.url(), Some(&busy.token(service.url()).await?));
    client
        .until(&format!("/api/catalog/{}", widgets.export), |_| true)
        .await?;
    let bound = client
        .bind(json!({"export": widgets.export, "group": groups[499]}))
        .await?;
    let grant = client
        .get(&format!("/api/grants/{}", text(&bound["grant"])))
        .await?
        .ok()?;
    assert_eq!(
        grant["subject"],
        format!("group:{}#{}", idp.issuer(), groups[499])
    );

    for (name, claims, words) in [
        (
            "over",
            json!({"groups": null, "hasgroups": true}),
            "group overage",
        ),
        (
            "unverified",
            json!({"email_verified": false}),
            "not marked as verified",
        ),
        ("nameless", json!({"email": null}), "--oidc-username-claim"),
        ("", json!({}), "did not log you in"),
    ] {
        let (status, body) = Visitor::new(name, &[])?
            .claims(claims)
            .visit(&login)
            .await?;
        assert!(
            status == 403 && body.contains(words),
            "{name}: {status} {body}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn claims_that_the_id_token_leaves_out_come_from_user_info() -> Result<()> {
    let (provider, idp) = (Provider::shared().await?, IdentityProvider::start().await?);
    let service = gateway(&provider.cluster, &idp)
        .args(["--oidc-username-claim=email"])
        .start()
        .await?;
    let mut visitor = Visitor::new("thin", &["team-a"])?.claims(json!({"thin": true}));
    let seen = me(service.url(), &visitor.token(service.url()).await?).await?;
    let subject = format!("{}#thin@example.com", idp.issuer());
    assert_eq!(
        seen.body,
        json!({"subject": subject, "displayName": "thin@example.com", "groups": ["team-a"]})
    );
    Ok(())
}

#[tokio::test]
async fn the_identity_provider_may_be_down_at_the_start_and_come_back_with_new_keys() -> Result<()>
{
    let (cluster, mut idp) = (
        Provider::shared().await?.cluster,
        IdentityProvider::start().await?,
    );
    let mut service = gateway(&cluster, &idp).start().await?;
    let (url, mut alice) = (service.url().to_owned(), Visitor::new("alice", &[])?);
    let token = alice.token(&url).await?;
    let callback = alice.until(&format!("{url}{LOGIN}"), CALLBACK).await?;

    idp.stop().await?;
    service.restart().await?;
    let nobody = Client::new(&url, None);
    refused(&nobody.get(LOGIN).await?, 502, "the identity provider at")?;
    refused(
        &nobody.post("/api/auth/device", Value::Null).await?,
        502,
        "is unavailable",
    )?;
    refused(
        &answer(alice.send(|http| http.get(callback)).await?).await?,
        502,
        "is unavailable",
    )?;
    assert_eq!(me(&url, &token).await?.code, 200);

    for _ in 0..2 {
        idp.start_again().await?;
        assert_eq!(
            me(&url, &Visitor::new("bob", &[])?.token(&url).await?)
                .await?
                .code,
            200
        );
        idp.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_expired_altered_or_foreign_token_gets_401() -> Result<()> {
    let provider = Provider::shared().await?;
    let demo = || crate::gateway(&provider.cluster).args(["--oidc-mock"]);
    let (ours, brief) =
        tokio::try_join!(demo().start(), demo().args(["--session-ttl=1s"]).start())?;
    let mut visitor = Visitor::new("", &[])?;
    let token = visitor.token(ours.url()).await?;
    assert_eq!(me(ours.url(), &token).await?.body["subject"], "demo#demo");

    let short = visitor.token(brief.url()).await?;
    let [header, claims, signature] = token.split('.').collect::<Vec<_>>().try_into().unwrap();
    let other_claims = short.split('.').nth(1).unwrap();
    let unsigned = "eyJhbGciOiJub25lIiwidHlwIjoia2JpbmQrand0In0";
    for bad in [
        format!("{header}.{other_claims}.{signature}"),
        format!("{header}.{claims}."),
        format!("{unsigned}.{claims}."),
        "words".to_owned(),
        "a".repeat(20_000),
    ] {
        refused(&me(ours.url(), &bad).await?, 401, "log in again")?;
    }
    // The same keys, at another URL.
    refused(&me(brief.url(), &token).await?, 401, "not valid here")?;
    eventually("the login to expire", async || {
        refused(&me(brief.url(), &short).await?, 401, "has expired")
    })
    .await?;

    let without_demo = crate::gateway(&provider.cluster)
        .args([format!("--external-url={}", ours.url())])
        .start()
        .await?;
    refused(
        &me(without_demo.url(), &token).await?,
        401,
        "not valid here",
    )
}

#[tokio::test]
async fn keys_rotate_in_their_file_without_a_restart() -> Result<()> {
    let cluster = Provider::shared().await?.cluster;
    let [old, new] =
        [unique("old"), unique("new")].map(|seed| BASE64_STANDARD.encode(seed.repeat(8)));
    let file = cluster.save("keys", &old)?;
    let service = cluster
        .gateway()
        .args([
            "--oidc-mock".to_owned(),
            format!("--cookie-signing-key-file={}", file.display()),
        ])
        .start()
        .await?;
    let (url, mut visitor) = (service.url(), Visitor::new("", &[])?);
    let only_new = cluster
        .gateway()
        .args([
            "--oidc-mock".to_owned(),
            format!("--external-url={url}"),
            format!("--cookie-signing-key={new}"),
        ])
        .start()
        .await?;
    let before = visitor.token(url).await?;

    std::fs::write(&file, format!("\u{feff}{new},\r\n{old}\r\n"))?;
    let after = eventually("the new key to sign", async || {
        let token = visitor.token(url).await?;
        ensure!(
            me(only_new.url(), &token).await?.code == 200,
            "the old one signs"
        );
        Ok(token)
    })
    .await?;
    assert_eq!(me(url, &before).await?.code, 200);
    std::fs::write(&file, new)?;
    eventually("the old key to go", async || {
        refused(&me(url, &before).await?, 401, "")
    })
    .await?;
    assert_eq!(me(url, &after).await?.code, 200);
    Ok(())
}

#[tokio::test]
async fn cookies_are_guarded_and_writes_by_cookie_must_come_from_the_portal() -> Result<()> {
    let cluster = Provider::shared().await?.cluster;
    let service = cluster
        .gateway()
        .args(["--oidc-mock", "--external-url=https://localhost"])
        .start()
        .await?;
    let nobody = Client::new(service.url(), None);
    let response = nobody.request("GET", LOGIN)?.send().await?;
    let cookie = response.headers()["set-cookie"].to_str()?;
    for attribute in ["HttpOnly", "SameSite=Lax", "Secure", "Max-Age=43200"] {
        assert!(cookie.contains(attribute), "{attribute}");
    }
    let cookie = cookie.split(';').next().unwrap();
    for (header, value, code) in [
        ("origin", "https://localhost", 404),
        ("origin", service.url(), 404),
        ("sec-fetch-site", "same-origin", 404),
        ("origin", "https://other.test", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "same-site", 403),
    ] {
        let request = nobody
            .request("POST", "/api/bind")?
            .header("cookie", cookie)
            .header(header, value);
        refused(
            &answer(request.json(&json!({"export": "none"})).send().await?).await?,
            code,
            "",
        )?;
    }
    let renamed = nobody
        .request("GET", LOGIN)?
        .header("host", "other.test")
        .send()
        .await?;
    refused(&answer(renamed).await?, 403, "loopback")
}
