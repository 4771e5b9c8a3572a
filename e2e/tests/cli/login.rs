//! `login`, `logout`, `whoami`, and the config file.

use std::{fs, os::unix::fs::PermissionsExt};

use kbind_e2e::{
    Context, Process, Result, Value, eventually, free_port, http_client, json,
    oidc::{IdentityProvider, Visitor},
    pki::Authority,
};

use crate::world::{Provider, User, row, says, transcript};

/// Starts a login, and gives it with the link that it prints.
async fn begin(user: &User, words: &str) -> Result<(Process, String)> {
    let log = user.home.join(kbind_e2e::unique("login"));
    let login = Process::spawn(user.kbind(words)?.command(), log)?;
    let link = eventually("the login link", async || {
        let logs = login.logs();
        let link = logs
            .lines()
            .map(str::trim)
            .find(|line| line.starts_with("http"));
        link.map(str::to_owned).context(logs)
    })
    .await?;
    Ok((login, link))
}

#[tokio::test]
async fn people_log_in_with_a_browser_or_a_device_code() -> Result<()> {
    let (provider, identities) = tokio::try_join!(Provider::shared(), IdentityProvider::start())?;
    let gateway = provider
        .cluster
        .gateway()
        .args(identities.gateway_args())
        .start()
        .await?;
    let (user, url) = (User::new()?, gateway.url());
    let subject =
        async || anyhow::Ok(user.kbind("whoami -o json")?.json().await?["subject"].clone());
    let opened = user.home.join("browser.url");

    let (mut login, link) = begin(&user, &format!("login {url} --no-browser")).await?;
    // Another page in the browser cannot plant its own token.
    let redirect = url::Url::parse(&link)?
        .query_pairs()
        .next()
        .context("no redirect")?
        .1
        .into_owned();
    let guessed = url::Url::parse(&redirect)?.join("/callback?token=planted")?;
    assert_eq!(http_client()?.get(guessed).send().await?.status(), 404);
    let (status, page) = Visitor::new("alice", &["team-a"])?.visit(&link).await?;
    assert!(
        status == 200 && page.contains("You are logged in"),
        "{page}"
    );
    assert!(login.wait().await?.success(), "{}", login.logs());
    assert_eq!(subject().await?, format!("{}#alice", identities.issuer()));
    assert!(!opened.exists());

    let (mut login, link) = begin(&user, "login").await?;
    eventually("the browser", async || {
        anyhow::ensure!(fs::read_to_string(&opened)?.trim() == link);
        Ok(())
    })
    .await?;
    Visitor::new("bob", &[])?.visit(&link).await?;
    assert!(login.wait().await?.success(), "{}", login.logs());
    assert_eq!(subject().await?, format!("{}#bob", identities.issuer()));

    let (mut declined, link) = begin(&user, "login --device").await?;
    Visitor::new("", &[])?.visit(&link).await?;
    let (mut login, link) = begin(&user, "login --device").await?;
    Visitor::new("carol", &[])?.visit(&link).await?;
    assert!(!declined.wait().await?.success());
    says(&declined.logs(), &["`kbind login --device` again"]);
    assert!(login.wait().await?.success(), "{}", login.logs());
    assert_eq!(subject().await?, format!("{}#carol", identities.issuer()));

    let abandoned = user
        .kbind("login --no-browser --timeout 2s")?
        .fails()
        .await?;
    says(&abandoned, &["nobody logged in within 2s", "--device"]);
    assert_eq!(subject().await?, format!("{}#carol", identities.issuer()));
    Ok(())
}

#[tokio::test]
async fn an_expired_login_says_to_log_in_again() -> Result<()> {
    let provider = Provider::shared().await?;
    let gateway = provider
        .cluster
        .gateway()
        .args(["--oidc-mock", "--session-ttl=1s"])
        .start()
        .await?;
    let (user, url) = (User::new()?, gateway.url());
    let token = Visitor::new("demo", &[])?.token(url).await?;
    user.write(
        user.config(),
        json!({"server": url, "tokens": {url: token}}).to_string(),
    )?;
    let error = eventually("the login to expire", async || {
        user.kbind("catalog")?.fails().await
    })
    .await?;
    says(&error, &["expired", &format!("`kbind login {url}`")]);
    Ok(())
}

#[tokio::test]
async fn a_token_login_is_kept_privately_until_logout() -> Result<()> {
    let provider = Provider::shared().await?;
    let (user, url, token) = (
        User::new()?,
        provider.url,
        provider.cluster.user_token("alice")?,
    );
    says(
        &user.kbind("whoami")?.fails().await?,
        &["not logged in", "`kbind login URL`"],
    );
    says(
        &user.kbind(&format!("login {url}"))?.fails().await?,
        &["no browser login", "--token"],
    );
    says(
        &user
            .kbind(&format!("login {url} --token wrong"))?
            .fails()
            .await?,
        &["does not accept", "Check the token"],
    );
    assert!(!user.config().exists());

    let login = transcript(
        user.kbind(&format!("login {url}/ --token -"))?
            .stdin(format!("{token}\r\n")),
    )
    .await?;
    says(&login, &["Logged in to Platform as alice"]);
    assert!(!login.contains(&token));
    assert_eq!(
        fs::metadata(user.config())?.permissions().mode() & 0o777,
        0o600
    );
    let saved: Value = serde_json::from_slice(&fs::read(user.config())?)?;
    assert_eq!(saved, json!({"server": url, "tokens": {url: token}}));
    assert_eq!(
        row(&user.kbind("whoami")?.ok().await?, "Subject"),
        ["Subject", "kubernetes#alice"]
    );

    let as_bob = user
        .kbind("whoami -o json")?
        .env("KBIND_TOKEN", provider.cluster.user_token("bob")?);
    assert_eq!(as_bob.json().await?["subject"], "kubernetes#bob");
    says(&transcript(user.kbind("logout")?).await?, &["Logged out"]);
    assert!(!fs::read_to_string(user.config())?.contains(&token));
    says(
        &user.kbind("catalog")?.fails().await?,
        &[&format!("`kbind login {url}`")],
    );
    Ok(())
}

#[tokio::test]
async fn go_kbinds_config_file_works_and_a_damaged_one_is_left_alone() -> Result<()> {
    let provider = Provider::shared().await?;
    let (user, url, token) = (
        User::new()?,
        provider.url,
        provider.cluster.user_token("alice")?,
    );
    let written = format!(
        "{{\n  \"server\": \"{url}\",\n  \"tokens\": {{\n    \"{url}\": \"{token}\"\n  }}\n}}"
    );
    user.write(user.config(), &written)?;
    assert_eq!(
        user.kbind("whoami -o json")?.json().await?["subject"],
        "kubernetes#alice"
    );

    let damaged = &written[..written.len() - 4];
    user.write(user.config(), damaged)?;
    for words in ["whoami", "logout", &format!("login {url} --token {token}")] {
        let error = user.kbind(words)?.fails().await?;
        says(&error, &["config.json is damaged", "line", "move it away"]);
        assert!(!error.contains(&token));
        assert_eq!(fs::read_to_string(user.config())?, damaged);
    }
    user.kbind(&format!("whoami --server {url}"))?
        .env("KBIND_TOKEN", &token)
        .ok()
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_gateway_that_cannot_be_reached_or_trusted_says_what_to_do() -> Result<()> {
    let provider = Provider::shared().await?;
    let (user, token) = (User::new()?, provider.cluster.user_token("alice")?);
    let login = |url: &str| user.kbind(&format!("login {url} --token {token}"));
    let nobody = format!("http://127.0.0.1:{}", free_port()?);
    says(
        &login(&nobody)?.fails().await?,
        &["cannot reach the gateway", "refused", "Check the URL"],
    );
    says(
        &login(&provider.url.replace("http://", ""))?.fails().await?,
        &["begin its URL with http://"],
    );
    says(
        &login(&format!("{}/wrong", provider.url))?.fails().await?,
        &["Check the URL"],
    );
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let hung = login(&format!("http://{}", silent.local_addr()?))?.args(["--timeout", "1s"]);
    says(&hung.fails().await?, &["did not answer in time"]);

    let authority = Authority::new("private")?;
    let identity = authority.server(&["127.0.0.1"])?;
    let flags = [
        ("tls-cert-file", identity.certificate),
        ("tls-key-file", identity.key),
    ];
    let flags =
        flags.map(|(flag, pem)| Ok(format!("--{flag}={}", user.write(flag, pem)?.display())));
    let flags: Vec<_> = flags.into_iter().collect::<Result<_>>()?;
    let gateway = provider
        .cluster
        .gateway()
        .args(["--kubernetes-auth"])
        .args(flags)
        .start()
        .await?;
    let secure = gateway.url().replace("http:", "https:");
    says(&login(&secure)?.fails().await?, &["--ca-file"]);
    let saved_on_windows = format!("\u{feff}{}", authority.pem().replace('\n', "\r\n"));
    login(&secure)?
        .arg("--ca-file")
        .arg(user.write("ca.pem", saved_on_windows)?)
        .ok()
        .await?;
    // The CA is kept for as long as the login is.
    user.write("ca.pem", "")?;
    says(&user.kbind("whoami")?.ok().await?, &[&secure]);
    login(&secure)?.ok().await?;
    user.kbind("logout")?.ok().await?;
    says(&login(&secure)?.fails().await?, &["--ca-file"]);
    Ok(())
}
