//! Who may ask what.

use std::collections::BTreeSet;

use kbind_e2e::{Result, Value, Widgets, gateway::Client, items, json, repository, text, unique};

use crate::{Provider, gateway, refused};

const CALLERS: [&str; 5] = ["nobody", "alice", "bob", "carol", "dana"];

/// The status for nobody, the owner, a team mate, another tenant and an admin. The Grant is the
/// owner's team's, and the Export is open to that team alone.
const ROUTES: [(&str, [u16; 5]); 33] = [
    ("POST /api/grants/{grant}/tunnel", [401, 409, 409, 404, 403]),
    ("GET /api/healthz", [200; 5]),
    ("GET /api/provider", [200; 5]),
    ("GET /api/konnector", [200; 5]),
    ("GET /api/auth/oidc/login", [303; 5]),
    ("GET /api/auth/oidc/callback", [400; 5]),
    ("GET /api/auth/logout", [303; 5]),
    ("POST /api/auth/logout", [303; 5]),
    ("POST /api/auth/device", [404; 5]),
    ("POST /api/auth/device/token", [404; 5]),
    ("GET /api/bundle/{token}", [410; 5]),
    ("POST /api/token", [400; 5]),
    ("DELETE /api/auth/session", [401, 409, 409, 409, 409]),
    (
        "POST /api/grants/{grant}/clusters",
        [401, 200, 200, 404, 403],
    ),
    (
        "DELETE /api/grants/{grant}/clusters/{key}",
        [401, 200, 200, 404, 200],
    ),
    ("GET /api/me", [401, 200, 200, 200, 200]),
    ("GET /api/catalog", [401, 200, 200, 200, 200]),
    ("GET /api/clusters", [401, 200, 200, 200, 200]),
    ("GET /api/retained", [401, 200, 200, 200, 200]),
    ("GET /api/grants", [401, 200, 200, 200, 200]),
    ("GET /api/catalog/{export}", [401, 200, 200, 404, 404]),
    (
        "GET /api/catalog/{export}/instances",
        [401, 200, 200, 404, 200],
    ),
    (
        "GET /api/catalog/{export}/owners",
        [401, 200, 200, 404, 404],
    ),
    ("POST /api/bind", [401, 200, 200, 404, 404]),
    ("POST /api/apply", [401, 404, 404, 404, 404]),
    ("GET /api/grants/{grant}", [401, 200, 200, 404, 200]),
    ("POST /api/grants/{grant}/rotate", [401, 200, 200, 404, 403]),
    ("POST /api/grants/{grant}/pickup", [401, 200, 200, 404, 403]),
    (
        "POST /api/grants/{grant}/transfer",
        [401, 200, 200, 404, 200],
    ),
    ("POST /api/grants/{grant}/prune", [401, 409, 409, 404, 409]),
    (
        "POST /api/grants/{grant}/approve",
        [401, 403, 403, 404, 200],
    ),
    ("POST /api/grants/{grant}/deny", [401, 403, 403, 404, 409]),
    ("DELETE /api/grants/{grant}", [401, 200, 200, 404, 200]),
];

fn client(provider: &Provider, caller: &str) -> Result<Client> {
    if caller == "nobody" {
        Ok(provider.nobody())
    } else {
        provider.user(caller)
    }
}

async fn offer_to_team_a(provider: &Provider) -> Result<Widgets> {
    let widgets = provider.offer().await?;
    provider
        .export(&widgets)
        .patch(json!({"spec": {"access": {"groups": ["team-a"]}, "title": "Closed"}}))
        .await?;
    provider
        .await_export(&widgets, "alice", |export| export["title"] == "Closed")
        .await?;
    Ok(widgets)
}

async fn described_routes(client: &Client) -> Result<BTreeSet<String>> {
    let description = client.get("/api/openapi.json").await?.ok()?;
    let paths = description["paths"].as_object().into_iter().flatten();
    let methods = |item: &Value| {
        item.as_object()
            .into_iter()
            .flatten()
            .map(|(method, _)| method.to_uppercase())
            .collect::<Vec<_>>()
    };
    Ok(paths
        .flat_map(|(path, item)| {
            methods(item)
                .into_iter()
                .map(move |method| format!("{method} {path}"))
        })
        .collect())
}

#[tokio::test]
async fn every_route_answers_each_kind_of_caller_as_the_table_says() -> Result<()> {
    let shared = Provider::shared().await?;
    let service = gateway(&shared.cluster)
        .args(["--oidc-mock"])
        .start()
        .await?;
    let provider = shared.at(service.url());
    let widgets = offer_to_team_a(&provider).await?;
    let listed: BTreeSet<_> = ROUTES.iter().map(|(route, _)| route.to_string()).collect();
    assert_eq!(described_routes(&provider.nobody()).await?, listed);

    let key = format!("ed25519:{}", "A".repeat(43));
    let body = json!({
        "export": widgets.export, "group": "team-a", "deviceCode": "", "kubeconfig": "", "publicKey": key,
        "deletions": ["0"],
    });
    for (route, expected) in ROUTES {
        let mut seen = Vec::new();
        for caller in CALLERS {
            let bound = provider.user("alice")?.bind(body.clone()).await?;
            if route.ends_with("{key}") {
                let keys = format!("/api/grants/{}/clusters", text(&bound["grant"]));
                provider
                    .user("alice")?
                    .post(&keys, body.clone())
                    .await?
                    .ok()?;
            }
            let route = route
                .replace("{key}", &key)
                .replace("{export}", &widgets.export)
                .replace("{grant}", text(&bound["grant"]));
            let (method, path) = route.split_once(' ').unwrap();
            let answer = client(&provider, caller)?
                .call(
                    method,
                    path,
                    if method == "POST" {
                        &body
                    } else {
                        &Value::Null
                    },
                )
                .await?;
            if answer.code >= 400 {
                refused(&answer, answer.code, "")?;
            } else if ["/api/clusters", "/api/grants"].contains(&path) {
                let shown = answer.body.to_string().contains(text(&bound["grant"]));
                assert_eq!(shown, caller != "carol", "{route} as {caller}");
            }
            seen.push(answer.code);
        }
        assert_eq!(seen, expected, "{route}");
    }
    Ok(())
}

#[tokio::test]
async fn the_reference_names_every_route() -> Result<()> {
    let reference = std::fs::read_to_string(repository().join("docs/reference/http-api.md"))?;
    for route in described_routes(&Provider::shared().await?.nobody()).await? {
        assert!(reference.contains(&format!("`{route}`")), "{route}");
    }
    Ok(())
}

#[tokio::test]
async fn a_personal_grant_is_closed_to_team_mates_and_a_team_to_outsiders() -> Result<()> {
    let provider = Provider::shared().await?;
    let widgets = provider.offer().await?;
    let bound = provider
        .user("alice")?
        .bind(json!({"export": widgets.export}))
        .await?;
    let (bob, path) = (
        provider.user("bob")?,
        format!("/api/grants/{}", text(&bound["grant"])),
    );
    for method in ["GET", "DELETE"] {
        refused(
            &bob.call(method, &path, &Value::Null).await?,
            404,
            "you have no Grant",
        )?;
    }
    for group in ["team-b", "system:authenticated"] {
        let answer = bob
            .post(
                "/api/bind",
                json!({"export": widgets.export, "group": group}),
            )
            .await?;
        refused(&answer, 403, "not one of your teams")?;
    }
    Ok(())
}

#[tokio::test]
async fn issued_credentials_are_no_login_but_other_accounts_are() -> Result<()> {
    let provider = Provider::shared().await?;
    let widgets = provider.offer().await?;
    let bound = provider
        .user("alice")?
        .bind(json!({"export": widgets.export}))
        .await?;
    let bundle = provider
        .nobody()
        .get(text(&bound["pickupURL"]))
        .await?
        .ok()?;
    let issued = provider.enrol(&bundle).await?;
    let tenant = Client::new(&provider.url, issued["access_token"].as_str());
    refused(&tenant.get("/api/me").await?, 401, "not a login")?;

    let robot = Client::new(
        &provider.url,
        Some(&provider.cluster.account_token("default", "robot").await?),
    );
    assert_eq!(
        robot.get("/api/me").await?.body["subject"],
        "kubernetes#system:serviceaccount:default:robot"
    );
    Ok(())
}

#[tokio::test]
async fn the_catalog_holds_only_ready_exports_that_are_open_to_the_caller() -> Result<()> {
    let provider = Provider::shared().await?;
    let (widgets, broken, collection) =
        (provider.offer().await?, unique("broken"), unique("shelf"));
    let object = |kind: &str, name: &str, spec| json!({"apiVersion": "catalog.kbind.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    provider
        .cluster
        .apply(&object(
            "Export",
            &broken,
            json!({"title": "B", "apis": [{"name": "nothings.example.com"}]}),
        ))
        .await?;
    provider
        .cluster
        .apply(&object(
            "Collection",
            &collection,
            json!({"title": "C", "exports": [{"name": broken}, {"name": widgets.export}]}),
        ))
        .await?;
    let spec = json!({"description": "D", "docs": "https://docs.test", "icon": {"url": "https://icon.test"}, "access": {"subjects": ["kubernetes#carol"]}});
    provider
        .export(&widgets)
        .patch(json!({"spec": spec}))
        .await?;

    let named = |list: &Value, name: &str| {
        items(list)
            .find(|item| item["name"] == name)
            .cloned()
            .unwrap_or_default()
    };
    let is_current = |catalog: &Value| {
        named(&catalog["exports"], &widgets.export)["description"] == "D"
            && !named(&catalog["collections"], &collection).is_null()
    };
    let carol = provider.user("carol")?;
    let catalog = carol.until("/api/catalog", is_current).await?;
    let selector = format!(
        "named by {{.metadata.name}}-login of your {}",
        widgets.api()
    );
    let expected = json!({
        "name": widgets.export, "title": "Widgets", "description": "D", "docs": "https://docs.test", "iconURL": "https://icon.test",
        "apis": [widgets.api()], "relatedResources": [{"resource": "secrets", "direction": "FromProvider", "selector": selector}],
    });
    assert_eq!(named(&catalog["exports"], &widgets.export), expected);
    assert_eq!(
        named(&catalog["collections"], &collection),
        json!({"name": collection, "title": "C", "exports": [widgets.export]})
    );
    assert!(!catalog.to_string().contains(&broken));
    refused(
        &carol.post("/api/bind", json!({"export": broken})).await?,
        409,
        "is not Ready",
    )?;
    refused(
        &carol
            .post(
                "/api/bind",
                json!({"export": widgets.export, "group": "team-b"}),
            )
            .await?,
        403,
        "not open to group:",
    )?;

    let theirs = provider
        .user("alice")?
        .get("/api/catalog")
        .await?
        .ok()?
        .to_string();
    assert!(
        !theirs.contains(&widgets.export) && !theirs.contains(&collection),
        "{theirs}"
    );
    let detail = provider
        .await_export(&widgets, "carol", |export| {
            export["schemas"][0]["revisions"][0]["revision"] == 1
        })
        .await?;
    assert_eq!(detail["schemas"][0]["kind"], "Widget");
    assert_eq!(
        detail["schemas"][0]["schema"]["properties"]["spec"]["type"],
        "object"
    );
    Ok(())
}

/// As [`ROUTES`], for the portal. 303 for nobody is the way to the login page.
const PAGES: [(&str, [u16; 5]); 28] = [
    (
        "GET /grants/{grant}/instances/a.example.com/db/logs",
        [303, 409, 409, 404, 403],
    ),
    ("GET /", [200; 5]),
    ("GET /my", [303, 200, 200, 200, 200]),
    ("GET /admin", [303, 403, 403, 403, 200]),
    ("GET /admin/offboard", [303, 403, 403, 403, 200]),
    ("POST /admin/offboard", [303, 403, 403, 403, 303]),
    ("GET /admin/reissue/{export}", [303, 403, 403, 403, 200]),
    ("POST /admin/reissue/{export}", [303, 403, 403, 403, 409]),
    ("GET /services/{export}", [303, 200, 200, 404, 404]),
    ("GET /services/{export}/schema", [303, 200, 200, 404, 404]),
    (
        "GET /services/{export}/schema/fields",
        [401, 200, 200, 404, 404],
    ),
    ("GET /services/{export}/history", [303, 200, 200, 404, 404]),
    ("GET /services/{export}/create", [303, 200, 200, 404, 404]),
    (
        "GET /services/{export}/create/fields",
        [401, 200, 200, 404, 404],
    ),
    ("POST /services/{export}/create", [401, 200, 200, 404, 404]),
    (
        "POST /services/{export}/create/fields",
        [401, 200, 200, 404, 404],
    ),
    ("GET /services/{export}/connect", [303, 200, 200, 404, 404]),
    ("POST /services/{export}/connect", [303, 200, 200, 404, 404]),
    ("GET /grants/{grant}/rotate", [303, 200, 200, 404, 200]),
    ("POST /grants/{grant}/rotate", [303, 200, 200, 404, 403]),
    ("GET /grants/{grant}/transfer", [303, 200, 200, 404, 200]),
    ("POST /grants/{grant}/transfer", [303, 200, 200, 404, 200]),
    ("GET /grants/{grant}/revoke", [303, 200, 200, 404, 200]),
    ("GET /grants/{grant}/progress", [401, 200, 200, 200, 200]),
    ("POST /grants/{grant}/approve", [303, 403, 403, 404, 303]),
    ("POST /grants/{grant}/deny", [303, 403, 403, 404, 409]),
    ("POST /grants/{grant}/dismiss", [303; 5]),
    ("POST /grants/{grant}/revoke", [303, 303, 303, 404, 303]),
];

#[tokio::test]
async fn every_page_answers_each_kind_of_caller_as_the_table_says() -> Result<()> {
    let provider = Provider::shared().await?;
    let widgets = offer_to_team_a(&provider).await?;
    let request = json!({"export": widgets.export, "group": "team-a"});
    for (route, expected) in PAGES {
        let mut seen = Vec::new();
        for caller in CALLERS {
            let bound = provider.user("alice")?.bind(request.clone()).await?;
            let route = route
                .replace("{export}", &widgets.export)
                .replace("{grant}", text(&bound["grant"]));
            let (method, path) = route.split_once(' ').unwrap();
            let mut request = client(&provider, caller)?.request(method, path)?;
            if method == "POST" && !path.contains("/create") {
                request = request.form(&[("group", "team-a"), ("grace", "60"), ("subject", "i#x")]);
            }
            let response = request.send().await?;
            seen.push(response.status().as_u16());
            let served = response.status() == 200;
            // The address that a caller has asked for tells it nothing.
            let page = response.text().await?.replace(path, "");
            let shown = page.contains(&widgets.export);
            assert!(
                !(served && shown && ["nobody", "carol"].contains(&caller)),
                "{route} as {caller}"
            );
        }
        assert_eq!(seen, expected, "{route}");
    }
    Ok(())
}
