//! Malformed, oversized and too frequent requests.

use kbind_e2e::{Result, ensure, eventually, gateway::answer, json};

use crate::{Provider, refused};

#[tokio::test]
async fn a_malformed_or_oversized_request_gets_a_4xx_that_names_the_cause() -> Result<()> {
    let provider = Provider::shared().await?;
    let (alice, export) = (provider.user("alice")?, provider.offer().await?.export);
    let with = |field: &str, value: &str| json!({"export": export, field: value}).to_string();
    let bodies = [
        (String::new(), 400, "missing field `export`"),
        ("{".to_owned(), 400, "EOF"),
        (format!("[{export:?}]"), 400, "expected an object"),
        (r#"{"export": 1}"#.to_owned(), 400, "invalid type"),
        (r#"{"export": ""}"#.to_owned(), 400, "export is empty"),
        (
            format!(r#"{{"export": {}"#, "[".repeat(100_000)),
            400,
            "invalid type",
        ),
        (with("consumerID", "prod\neu"), 400, "not a cluster name"),
        (
            with("consumerID", &"a".repeat(64)),
            400,
            "not a cluster name",
        ),
        (with("namespace", "a&b"), 400, "not a namespace"),
        (with("export", &"x".repeat(100_000)), 404, "no Export"),
        (with("padding", &"x".repeat(1 << 20)), 413, "1 MiB"),
    ];
    for (body, code, words) in bodies {
        let answer = answer(
            alice
                .request("POST", "/api/bind")?
                .body(body)
                .send()
                .await?,
        )
        .await?;
        refused(&answer, code, words)?;
        assert!(answer.body.to_string().len() < 400);
    }
    for (route, code, words) in [
        ("GET /api/bind", 405, "method"),
        ("GET /api/nothing", 404, "nothing"),
        ("GET /api/catalog/%FF", 400, "UTF-8"),
        ("DELETE /api/grants/a%2F..%3Fb", 404, "no Grant"),
        ("GET /api/bundle/Li4vLi4.x", 410, "unknown"),
        ("GET /api/auth/oidc/callback", 400, "state"),
        (
            "GET /api/auth/oidc/login?redirect=//other.test",
            400,
            "neither a path",
        ),
        (
            "GET /api/auth/oidc/login?redirect=/%5Cother.test",
            400,
            "neither a path",
        ),
        (
            "GET /api/auth/oidc/login?redirect=https://other.test",
            400,
            "neither a path",
        ),
        ("GET /login?redirect=//other.test", 400, "neither a path"),
    ] {
        let (method, path) = route.split_once(' ').unwrap();
        refused(
            &answer(alice.request(method, path)?.send().await?).await?,
            code,
            words,
        )?;
    }
    Ok(())
}

#[tokio::test]
async fn a_body_as_windows_saves_it_works_like_a_clean_one() -> Result<()> {
    let provider = Provider::shared().await?;
    let (alice, export) = (provider.user("alice")?, provider.offer().await?.export);
    let clean = alice.bind(json!({"export": export})).await?;
    let saved = format!(
        "\u{feff}{{\r\n\t\"export\": \"{export}\", \"consumerID\": \"\", \"group\": null\r\n}}\r\n"
    );
    for body in [
        saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        saved.into_bytes(),
    ] {
        let bound = answer(
            alice
                .request("POST", "/api/bind")?
                .body(body)
                .send()
                .await?,
        )
        .await?
        .ok()?;
        assert_eq!(bound["grant"], clean["grant"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_caller_who_asks_too_often_is_slowed_and_others_are_not() -> Result<()> {
    let shared = Provider::shared().await?;
    let service = shared
        .cluster
        .gateway()
        .args(["--kubernetes-auth", "--rate-limit=1"])
        .start()
        .await?;
    let provider = shared.at(service.url());
    let (alice, bob) = (provider.user("alice")?, provider.user("bob")?);
    let mut served = 0;
    let slowed = loop {
        let response = alice
            .request("GET", "/api/me")?
            .header("x-forwarded-for", format!("192.0.2.{served}"))
            .send()
            .await?;
        if response.status() != 200 || served > 200 {
            break response;
        }
        served += 1;
    };
    assert!(served >= 10, "{served}");
    assert_eq!(slowed.headers()["retry-after"], "1");
    refused(&answer(slowed).await?, 429, "too many requests")?;
    assert_eq!(
        (
            bob.get("/api/me").await?.code,
            alice.get("/api/healthz").await?.code
        ),
        (200, 200)
    );
    alice.until("/api/me", |_| true).await?;

    eventually("callers without a login to be slowed too", async || {
        ensure!(
            provider.nobody().get("/api/bundle/a.b").await?.code == 429,
            "still served"
        );
        Ok(())
    })
    .await
}
