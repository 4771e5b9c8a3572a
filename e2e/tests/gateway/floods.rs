//! One caller cannot exhaust the gateway. `hack/test --full` makes each flood larger.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kbind_e2e::{
    Cluster, Environment, Result, Value, Widgets, ensure, eventually, eventually_within,
    gateway::Client, is_full, items, json, resources::GRANTS, text, unique,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{Provider, gateway, refused};

fn size(usual: usize, full: usize) -> Result<usize> {
    Ok(if is_full()? { full } else { usual })
}

/// A new tenant with one namespace.
struct Tenant {
    cluster: Cluster,
    id: String,
    grant: String,
    home: String,
    namespace: String,
}

impl Tenant {
    async fn new(provider: &Provider, widgets: &Widgets, user: &str) -> Result<Self> {
        let (client, id) = (provider.user(user)?, unique("cluster"));
        let request = json!({"export": widgets.export, "consumerID": id});
        let bound = client.bind(request).await?;
        let grant = text(&bound["grant"]).to_owned();
        let info = client.get(&format!("/api/grants/{grant}")).await?.ok()?;
        let mut tenant = Self {
            cluster: provider.redeem(&bound).await?,
            home: text(&info["namespace"]).to_owned(),
            namespace: String::new(),
            id,
            grant,
        };
        let claim = tenant.claim("default");
        let claim = eventually("the claim", async || tenant.cluster.create(&claim).await).await?;
        text(&claim.ready().await?["status"]["namespace"]).clone_into(&mut tenant.namespace);
        Ok(tenant)
    }

    fn claim(&self, name: &str) -> Value {
        json!({
            "apiVersion": "iam.kbind.io/v1alpha1", "kind": "NamespaceClaim",
            "metadata": {"namespace": self.home, "name": name},
            "spec": {"consumerID": self.id, "namespace": "default"},
        })
    }

    fn widget(&self, widgets: &Widgets, name: &str) -> Value {
        let mut widget = widgets.manifest(name, &json!({}));
        widget["metadata"]["namespace"] = self.namespace.as_str().into();
        widget
    }
}

/// Another tenant binds, orders a widget and sees it.
async fn order(provider: &Provider, widgets: &Widgets) -> Result<()> {
    let tenant = Tenant::new(provider, widgets, "carol").await?;
    let widget = tenant.widget(widgets, &tenant.id);
    eventually("the order", async || tenant.cluster.create(&widget).await).await?;
    let is_it = |instance: &Value| instance["name"] == tenant.id;
    let path = format!("/api/catalog/{}/instances", widgets.export);
    let carol = provider.user("carol")?;
    let listed = carol.until(&path, |list| items(&list["instances"]).any(is_it));
    listed.await.map(drop)
}

#[tokio::test]
async fn what_a_tenant_writes_into_metadata_is_not_kept() -> Result<()> {
    let (cluster, [mut issuer, mut service]) = Environment::provider()
        .start([Cluster::issuer, gateway])
        .await?;
    let url = service.url().to_owned();
    let provider = Provider { cluster, url };
    let widgets = provider.offer().await?;
    let tenant = Tenant::new(&provider, &widgets, "alice").await?;
    let at_rest = service.peak_memory()?;

    // Of a kind that is not served, so that the garbage collector leaves the objects alone.
    let owner = |n| json!({"apiVersion": "none.example.com/v1", "kind": "None", "uid": format!("uid-{n}"), "name": "o".repeat(10_000)});
    let owners: Value = (0..100).map(owner).collect();
    let schemas: Value = (0..3000).map(|n| (n.to_string(), "")).collect();
    let annotations = json!({
        "example.com/padding": "a".repeat(220_000),
        "core.kbind.io/connection": tenant.grant,
        "core.kbind.io/schemas": schemas.to_string(),
    });
    let lease = |name: String| {
        json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"namespace": tenant.home, "name": name, "labels": {"core.kbind.io/managed": "true"}},
            "spec": {"holderIdentity": name, "renewTime": "2020-01-01T00:00:00.000000Z"},
        })
    };
    let names = |count| (0..count).map(|n| format!("large-{n}"));
    // The quota allows 600 claims, and the tenant has one.
    let objects = names(size(60, 599)?)
        .map(|name| tenant.claim(&name))
        .chain(names(size(5, 10)?).map(lease))
        .chain(names(size(5, 10)?).map(|name| tenant.widget(&widgets, &name)));
    let flood = stream::iter(objects)
        .map(async |mut object| {
            object["metadata"]["annotations"] = annotations.clone();
            object["metadata"]["ownerReferences"] = owners.clone();
            // Under this load etcd may time out, and store the object all the same.
            let create = async || match tenant.cluster.create(&object).await {
                Err(error) if !format!("{error:#}").contains("already exists") => Err(error),
                _ => Ok(()),
            };
            eventually("a large object", create).await
        })
        .buffer_unordered(2)
        .try_collect::<()>();
    tokio::try_join!(flood, order(&provider, &widgets))?;

    for when in ["watching", "listing"] {
        if when == "listing" {
            issuer.respawn()?;
            service.respawn()?;
            // A small machine takes minutes to serve the full flood twice.
            let ready = async || {
                issuer.ready().await?;
                service.ready().await
            };
            eventually_within(Duration::from_mins(15), "both lists", ready).await?;
        }
        order(&provider, &widgets).await?;
        let peaks = (service.peak_memory()?, issuer.peak_memory()?);
        println!("{when}: gateway and issuer at {peaks:?} MiB, from {at_rest}");
        // A list is read in pages, which the allocator does not give back at once.
        let allowed = if when == "listing" { 256 } else { 50 };
        ensure!(
            peaks.0 < at_rest + allowed && peaks.1 < 512,
            "{when}, the gateway and the issuer reached {peaks:?} MiB, from {at_rest}"
        );
    }
    Ok(())
}

/// Opens connections that each send these bytes, and then neither send nor read.
async fn stall(url: &str, count: usize, bytes: &[u8]) -> Result<Vec<TcpStream>> {
    let open = async |_| {
        let mut socket = TcpStream::connect(url.trim_start_matches("http://")).await?;
        // The gateway may close it, or stop reading.
        let _ = timeout(Duration::from_secs(5), socket.write_all(bytes)).await;
        anyhow::Ok(socket)
    };
    let sockets = stream::iter(0..count).map(open).buffered(16);
    sockets.try_collect().await
}

#[tokio::test]
async fn connections_that_stall_are_shed_while_others_are_served() -> Result<()> {
    let shared = Provider::shared().await?;
    let service = gateway(&shared.cluster).start().await?;
    let provider = shared.at(service.url());
    let widgets = provider.offer().await?;
    let upload = format!(
        "POST /api/bind HTTP/1.1\r\nHost: a\r\nContent-Length: 1048576\r\n\r\n{}",
        " ".repeat(1_000_000)
    );
    let header = format!("GET / HTTP/1.1\r\nHost: a\r\nX: {}", "a".repeat(60_000));
    let unread = "GET /assets/portal.css HTTP/1.1\r\nHost: a\r\n\r\n".repeat(100);
    // The preface, empty SETTINGS, and the HEADERS of a POST whose body never comes.
    let http2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x03\x01\x04\0\0\0\x01\x83\x86\x84";
    let many = size(1200, 6000)?;
    for (what, count, bytes) in [
        ("uploads", size(600, 6000)?, upload.as_bytes()),
        ("headers", many, header.as_bytes()),
        ("idle connections", many, b""),
        ("HTTP/2 streams", many, http2),
        ("unread answers", many, unread.as_bytes()),
    ] {
        let flood = stall(service.url(), count, bytes);
        // A pickup has no login and comes from the flood's own address, so it may get a 429,
        // after which the CLI tries again.
        let served = async {
            match order(&provider, &widgets).await {
                Err(error) if error.to_string().starts_with("429") => {
                    order(&provider, &widgets).await
                }
                outcome => outcome,
            }
        };
        let (mut sockets, ()) = tokio::try_join!(flood, served)?;
        let me = provider.user("bob")?.get("/api/me").await?;
        let peak = service.peak_memory()?;
        println!("{count} {what}: {peak} MiB");
        ensure!(me.code == 200 && peak < 384, "{what}: {peak} MiB, {me:?}");

        // The oldest has been shed, well before any deadline of its own.
        let mut answer = Vec::new();
        let end = timeout(Duration::from_secs(20), sockets[0].read_to_end(&mut answer));
        ensure!(end.await.is_ok(), "the first of the {what} is still open");
        let answer = String::from_utf8_lossy(&answer);
        let is_told = ["too many requests at once", "did not arrive within"];
        let is_told = is_told.iter().any(|words| answer.contains(words));
        ensure!(what != "uploads" || is_told, "{answer}");
    }
    assert!(
        service
            .metric("kbind_gateway_connections_shed_total")
            .await?
            > 0.0
    );
    Ok(())
}

#[tokio::test]
async fn parallel_binds_at_two_replicas_get_exactly_the_grants_that_are_left() -> Result<()> {
    let shared = Provider::shared().await?;
    let replica = || gateway(&shared.cluster).args(["--max-grants-per-subject=3"]);
    let replicas = try_join_all([replica().start(), replica().start()]).await?;
    let widgets = shared.at(replicas[0].url()).offer().await?;
    let second = shared.at(replicas[1].url());
    second.await_export(&widgets, "alice", |_| true).await?;
    for _ in 0..size(2, 10)? {
        let account = unique("robot");
        let token = shared.cluster.account_token("default", &account).await?;
        let bind = async |n: usize| {
            let request = json!({"export": widgets.export, "consumerID": format!("c{n}")});
            let robot = Client::new(replicas[n % 2].url(), Some(&token));
            robot.post("/api/bind", request).await
        };
        let mut answers = try_join_all((0..30).map(bind)).await?;
        answers.retain(|answer| answer.code != 200);
        assert_eq!(answers.len(), 27);
        for answer in &answers {
            refused(answer, 403, "limit of 3 Grants")?;
        }
        let mut grants = shared.cluster.list(GRANTS, "", "").await?;
        grants.retain(|grant| {
            text(&grant["spec"]["identity"]["subject"]).ends_with(&account)
                && grant["metadata"]["deletionTimestamp"].is_null()
        });
        assert_eq!(grants.len(), 3);
    }
    Ok(())
}
