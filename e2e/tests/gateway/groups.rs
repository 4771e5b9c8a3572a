//! Which groups are teams and admins, and logins of the last release.

use kbind_e2e::{
    Context, Result, chart,
    gateway::{Client, answer},
    items, json,
    oidc::{IdentityProvider, Visitor},
    text,
};

use crate::{Provider, refused};

#[tokio::test]
async fn an_admin_group_keeps_its_commas() -> Result<()> {
    let (shared, idp) = tokio::try_join!(Provider::shared(), IdentityProvider::start())?;
    let values = json!({
        "externalURL": "https://kbind.example.com", "externalAddress": "https://api.example.com", "kubernetesAuth": true,
        "adminGroups": ["Platform, Europe", "OU=Admins,DC=example"],
    });
    let objects = chart::render("provider", &values).await?;
    let deployment = objects.iter().find(|object| {
        object["kind"] == "Deployment" && object["metadata"]["name"] == "kbind-gateway"
    });
    let pod = &deployment.context("no gateway")?["spec"]["template"]["spec"];
    let flags = items(&pod["containers"][0]["args"]).map(text);
    let service = shared
        .cluster
        .gateway()
        .args(idp.gateway_args())
        .args(flags.filter(|flag| flag.starts_with("--admin-group")))
        .args(["--admin-groups=ops,sre", "--admin-groups=CN=Root,OU=Groups"])
        .start()
        .await?;
    let member = async |groups| {
        let mut visitor = Visitor::new("erin", &[])?.claims(json!({"groups": groups}));
        let token = visitor.token(service.url()).await?;
        anyhow::Ok(Client::new(service.url(), Some(&token)))
    };
    for (groups, is_admin) in [
        (
            json!(["Platform", "Europe", "DC=example", "OU=Groups"]),
            false,
        ),
        (json!(["Platform, Europe"]), true),
        (json!(["OU=Admins,DC=example"]), true),
        (json!(["CN=Root,OU=Groups"]), true),
        (json!(["sre"]), true),
    ] {
        let me = member(groups.clone()).await?.get("/api/me").await?.ok()?;
        assert_eq!(me["admin"] == true, is_admin, "{groups}");
    }
    Ok(())
}

#[tokio::test]
async fn a_group_that_holds_everyone_is_no_team() -> Result<()> {
    let provider = Provider::shared().await?;
    let service = provider.cluster.gateway().args(["--oidc-mock"]);
    let (service, widgets) = tokio::try_join!(service.start(), provider.offer())?;
    let crowds = ["system:authenticated:oauth", "system:authenticated"];
    let (url, groups) = (service.url(), crowds.join(","));
    let mut visitor = Visitor::new("", &[])?;
    let login = format!("{url}/api/auth/oidc/login?groups=team-a,{groups}");
    visitor.until(&login, "/").await?;
    let client = Client::new(url, Some(&visitor.cookies["kbind_session"]));
    let export = &widgets.export;
    client
        .until(&format!("/api/catalog/{export}"), |_| true)
        .await?;
    let (_, page) = visitor
        .visit(&format!("{url}/services/{export}/connect"))
        .await?;
    assert!(page.contains("Team team-a") && !page.contains("Team system:"));
    for group in crowds {
        let request = json!({"export": export, "group": group});
        let answer = client.post("/api/bind", request).await?;
        refused(&answer, 403, "not one of your teams")?;
    }
    Ok(())
}

/// The token is what format v1alpha1 signs for 200 groups, under a key of 32 zeros.
#[tokio::test]
async fn a_stored_login_still_opens_as_a_token_and_as_cookies() -> Result<()> {
    let token = include_str!("stored-login.jwt").trim();
    let flags = [
        "--oidc-mock".to_owned(),
        "--external-url=http://localhost".to_owned(),
        format!("--cookie-signing-key={}", "A".repeat(43)),
    ];
    let cluster = Provider::shared().await?.cluster;
    let service = cluster.gateway().args(flags).start().await?;
    let mut cookies = Vec::new();
    for (part, name) in token.as_bytes().chunks(3900).zip(["", "_1", "_2"]) {
        cookies.push(format!("kbind_session{name}={}", str::from_utf8(part)?));
    }
    let request = Client::new(service.url(), None).request("GET", "/api/me")?;
    let by_cookie = answer(request.header("cookie", cookies.join("; ")).send().await?).await?;

    let home = kbind_e2e::scratch_dir("home")?;
    let config = json!({"server": service.url(), "tokens": {service.url(): token}});
    let config = cluster.save("config", config.to_string())?;
    let whoami = kbind_e2e::kbind(&home)?.env("KBIND_CONFIG", config);
    for me in [
        by_cookie.ok()?,
        whoami.args(["whoami", "-ojson"]).json().await?,
    ] {
        assert_eq!(me["subject"], "demo#erin");
        assert_eq!(items(&me["groups"]).count(), 200);
    }
    Ok(())
}
