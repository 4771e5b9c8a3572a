//! Who may call which verb, and where a call goes.

use kbind_e2e::development::{Pod, Studio, tunnel_url};
use kbind_e2e::gateway::Client;
use kbind_e2e::{Object, Result, ensure, eventually, json, text};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::{path_of, says, token};

async fn head(socket: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head).await? > 0 {}
    Ok(head)
}

/// Sends the path exactly as it is written, which an HTTP library would not. Gives the answer's head.
async fn raw(path: &str, token: &str, headers: &str) -> Result<(String, BufReader<TcpStream>)> {
    let mut socket = BufReader::new(TcpStream::connect(&tunnel_url()["http://".len()..]).await?);
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).await?;
    Ok((head(&mut socket).await?, socket))
}

/// Stands for the app. It answers with the head of the request, and echoes after an upgrade.
async fn serve(studio: &Studio, copy: &Object) -> Result<()> {
    let service = studio
        .world
        .provider
        .object("services", copy.namespace(), copy.name())
        .get()
        .await?;
    let listener = TcpListener::bind((text(&service["spec"]["clusterIP"]), 8080)).await?;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut socket = BufReader::new(socket);
                let asked = head(&mut socket).await?;
                if !asked.contains("upgrade: echo") {
                    return Ok(socket
                        .write_all(format!("HTTP/1.0 200 OK\r\n\r\n{asked}").as_bytes())
                        .await?);
                }
                socket
                    .write_all(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: echo\r\n\r\n")
                    .await?;
                let (mut reader, mut writer) = tokio::io::split(socket);
                tokio::io::copy(&mut reader, &mut writer).await?;
                anyhow::Ok(())
            });
        }
    });
    Ok(())
}

#[tokio::test]
async fn a_tenant_calls_the_verbs_of_its_grant_on_its_own_instances_and_nothing_else() -> Result<()>
{
    let offered = json!({"verbs": ["status", "preview", "app/log", "app/sync"]});
    let spec = json!({"export": offered});
    let (studio, other) = tokio::try_join!(Studio::open(spec), Studio::open(json!({})))?;
    let ((_, copy, _pod), (_, foreign, _other)) =
        tokio::try_join!(studio.develop("one"), other.develop("one"))?;
    let (_, live) = studio.order("live", json!({"image": "a"})).await?;
    let review = studio
        .alice
        .kbind(["catalog", studio.template.name()])?
        .ok()
        .await?;
    says(
        &review,
        "can call these verbs on instances: status, preview, app/log and app/sync",
    );

    let (own, token) = (path_of(&studio, &copy), token(&studio, "bob").await?);
    let api_token = studio.world.provider.user_token("bob")?;
    let check = async |path: &str, token: &str, code: u16, words: &str| {
        let (mut answer, mut socket) = raw(path, token, "").await?;
        socket.read_to_string(&mut answer).await?;
        says(&answer, &format!("HTTP/1.1 {code}"));
        says(&answer, words);
        anyhow::Ok(())
    };
    let status = format!("{own}/status");
    check(&status, "", 401, "no bearer token").await?;
    check(&status, &api_token, 401, "not one for the tunnel").await?;
    for (rest, code, words) in [
        ("", 400, "the path must be"),
        ("/preview/../../sync", 400, "may not have .."),
        ("/preview/%2e%2e%2fadmin", 400, "may not have .."),
        ("/shell", 405, "no verb shell"),
        ("/components/db/log", 405, "no verb db/log"),
        ("/components/app/sync", 405, "takes POST"),
        (
            "/components/app/process",
            403,
            "not have the verb app/process",
        ),
        ("x/status", 404, "named onex"),
        ("/status", 200, r#""farosNetworkPhase":"runtime""#),
    ] {
        check(&format!("{own}{rest}"), &token, code, words).await?;
    }
    let secret = format!("/dataplane/namespaces/{}/secrets/one", copy.namespace());
    for (instance, code, words) in [
        (secret, 404, "no secrets with verbs"),
        (path_of(&other, &foreign), 403, "tenant has no namespace"),
        (path_of(&studio, &live), 409, "farosMode: development"),
        ("/dataplane/instances/one".into(), 401, "API server accepts"),
    ] {
        check(&(instance + "/components/app/log"), &token, code, words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_token_reaches_the_app_and_an_upgrade_lasts_until_the_grant_is_revoked() -> Result<()> {
    let studio =
        Studio::open(json!({"dataPlane": {"endpoints": {"preview": {"upstreamPath": "/public"}}}}))
            .await?;
    let (_, copy, pod) = studio.develop("one").await?;
    serve(&studio, &copy).await?;
    let (own, token) = (path_of(&studio, &copy), token(&studio, "bob").await?);
    let (_, mut socket) = raw(
        &format!("{own}/preview/a%20b?x=1"),
        &token,
        "X-Sandbox-Control-Token: mine\r\n",
    )
    .await?;
    let mut seen = String::new();
    socket.read_to_string(&mut seen).await?;
    says(&seen, "GET /public/a%20b?x=1 HTTP/1.1");
    assert!(
        !seen.contains(&pod.token) && !seen.contains("mine") && !seen.contains(&token),
        "{seen}"
    );

    let (answer, mut socket) = raw(
        &format!("{own}/preview"),
        &token,
        "Connection: Upgrade\r\nUpgrade: echo\r\n",
    )
    .await?;
    says(&answer, "HTTP/1.1 101");
    socket.write_u32(7).await?;
    assert_eq!(socket.read_u32().await?, 7);
    studio
        .world
        .grant(studio.template.name())
        .await?
        .delete()
        .await?;
    let cut = tokio::time::timeout(kbind_e2e::TIMEOUT, socket.read_u8()).await?;
    assert!(cut.is_err());
    Ok(())
}

#[tokio::test]
async fn a_reference_that_a_tenant_shapes_leads_only_to_what_the_instance_owns() -> Result<()> {
    let word = |default| json!({"type": "string", "default": default});
    let studio = Studio::open(json!({
        "schema": {"properties": {"service": word("one"), "place": word(""), "secret": word("one-dev-control")}},
        "dataPlane": {"tokenSecretPath": "status.tokenRef"},
        "backendConfig": {"status": {
            "serviceRef": {"name": "${schema.spec.service}", "namespace": "${schema.spec.place}"},
            "tokenRef": {"name": "${schema.spec.secret}"},
        }},
    }))
    .await?;
    let ((order, copy, _pod), _two) =
        tokio::try_join!(studio.develop("one"), studio.develop("two"))?;
    serve(&studio, &copy).await?;
    let metadata = json!({"name": "providers-own", "namespace": copy.namespace()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": "private"}});
    studio.world.provider.create(&secret).await?;
    let owner = json!({"apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": copy.get().await?["kind"], "name": "one", "uid": copy.uid().await?});
    let its_own = json!({"metadata": {"name": "owned", "ownerReferences": [owner]}, "stringData": {"token": "its own"}});
    studio
        .world
        .provider
        .create(&kbind_e2e::merged(secret, its_own))
        .await?;
    let client = Client::new(
        &(tunnel_url() + &path_of(&studio, &copy)),
        Some(&token(&studio, "alice").await?),
    );
    for (spec, code, words) in [
        (
            json!({"service": "kubernetes", "place": "default"}),
            409,
            "outside the instance's namespace",
        ),
        (
            json!({"service": "two", "place": null}),
            409,
            "two, and not to this",
        ),
        (
            json!({"service": "../secrets/x"}),
            409,
            "does not name a Service",
        ),
        (
            json!({"service": null, "secret": "providers-own"}),
            409,
            "does not belong to this",
        ),
        (json!({"secret": "owned"}), 200, "control-token: its own"),
    ] {
        order.patch(json!({"spec": spec})).await?;
        eventually(words, async || {
            let answer = client.get("/preview").await?;
            assert!(!text(&answer.body).contains("private"));
            ensure!(
                answer.code == code && text(&answer.body).contains(words),
                "{}",
                answer.body
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_user_of_the_provider_needs_a_right_for_each_verb_of_an_instance() -> Result<()> {
    let studio = Studio::open(json!({})).await?;
    let (provider, name, group) = (
        &studio.world.provider,
        studio.template.name(),
        "infrastructure.faros.sh",
    );
    let spec = json!({"template": name, "values": {"farosMode": "development"}});
    let instance = json!({"apiVersion": format!("{group}/v1alpha1"), "kind": "Instance", "metadata": {"name": name}, "spec": spec});
    let instance = provider.create(&instance).await?;
    let pod = Pod::start(provider, "kbind-instances", name).await?;
    instance.ready().await?;
    let rule = |resource, verb| json!({"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": [name]});
    let rules = json!([
        rule("instances", "*"),
        rule("instances/sync", "create"),
        rule("instances/workspace", "get")
    ]);
    let rights = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    provider.create(&rights).await?;
    provider
        .kubectl([
            "create",
            "clusterrolebinding",
            name,
            "--clusterrole",
            name,
            "--group=team-a",
        ])
        .ok()
        .await?;
    let url = format!("{}/dataplane/instances/{name}/components/app", tunnel_url());
    let alice = Client::new(&url, Some(&provider.user_token("alice")?));
    let sync = json!({"files": [{"path": "a", "content": "hers"}]});
    eventually("her right", async || {
        alice.post("/sync", sync.clone()).await?.ok()
    })
    .await?;
    assert_eq!(pod.read("a")?, "hers");
    alice.get("/workspace/list").await?.ok()?;
    for (path, words) in [
        ("/exec", "may not create instances/exec"),
        ("/workspace/seed", "may not create instances/workspace"),
    ] {
        let refusal = alice.post(path, json!({})).await?;
        assert_eq!(refusal.code, 403);
        says(text(&refusal.body), words);
    }
    let carol = Client::new(&url, Some(&provider.user_token("carol")?));
    assert_eq!(carol.post("/sync", sync).await?.code, 403);
    instance
        .patch(json!({"spec": {"values": {"farosMode": "production", "image": "a"}}}))
        .await?;
    says(
        &instance
            .condition("Ready", "False", "InvalidValues")
            .await?,
        "cannot be changed",
    );
    Ok(())
}
