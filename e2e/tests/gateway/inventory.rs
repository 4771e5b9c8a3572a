//! Clusters and instances. Each tenant here writes with its issued credentials what a konnector would.

use jiff::{SignedDuration, Timestamp};
use kbind_e2e::{Cluster, Result, Value, Widgets, items, json, text, unique};

use crate::Provider;

struct Tenant {
    cluster: Cluster,
    grant: String,
    home: String,
    uid: String,
}

impl Tenant {
    async fn bind(provider: &Provider, widgets: &Widgets, user: &str) -> Result<Self> {
        let client = provider.user(user)?;
        let bound = client.bind(json!({"export": widgets.export})).await?;
        let grant = text(&bound["grant"]).to_owned();
        let home =
            text(&client.get(&format!("/api/grants/{grant}")).await?.body["namespace"]).to_owned();
        Ok(Self {
            cluster: provider.redeem(&bound).await?,
            grant,
            home,
            uid: unique("uid"),
        })
    }

    async fn beat(&self, seconds: u32, schemas: &Value) -> Result<()> {
        let annotations = json!({"core.kbind.io/connection": self.grant, "core.kbind.io/consumer-cluster-uid": self.uid, "core.kbind.io/schemas": schemas.to_string()});
        let now = format!("{:.6}", Timestamp::now() + SignedDuration::from_hours(24));
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": self.grant, "namespace": self.home, "labels": {"core.kbind.io/managed": "true"}, "annotations": annotations},
            // Its clock is a day ahead.
            "spec": {"holderIdentity": self.uid, "leaseDurationSeconds": seconds, "renewTime": now},
        });
        self.cluster.apply(&lease).await.map(drop)
    }

    async fn claim(&self) -> Result<String> {
        let claim = json!({
            "apiVersion": "iam.kbind.io/v1alpha1", "kind": "NamespaceClaim", "metadata": {"name": self.grant, "namespace": self.home},
            "spec": {"consumerID": self.uid, "namespace": "web"},
        });
        Ok(
            text(&self.cluster.apply(&claim).await?.ready().await?["status"]["namespace"])
                .to_owned(),
        )
    }

    fn widget(&self, widgets: &Widgets, namespace: &str, name: &str) -> Value {
        let mut widget = widgets.manifest(name, &json!({}));
        let annotations = json!({"core.kbind.io/consumer-cluster-uid": self.uid, "core.kbind.io/source-namespace": "web"});
        widget["metadata"] =
            json!({"name": name, "namespace": namespace, "annotations": annotations});
        widget
    }
}

fn names(inventory: &Value) -> Vec<&str> {
    let mut names: Vec<_> = items(&inventory["instances"])
        .map(|instance| text(&instance["name"]))
        .collect();
    names.sort_unstable();
    names
}

#[tokio::test]
async fn each_tenant_sees_its_own_instances_and_an_admin_sees_all() -> Result<()> {
    let provider = Provider::shared().await?;
    let widgets = provider.offer().await?;
    let (alice, mut carol) = (
        Tenant::bind(&provider, &widgets, "alice").await?,
        Tenant::bind(&provider, &widgets, "carol").await?,
    );
    // Claiming another's cluster UID shows nothing of theirs.
    carol.uid.clone_from(&alice.uid);
    let mut namespaces = Vec::new();
    for (tenant, name) in [(&alice, "ours"), (&carol, "theirs")] {
        tenant.beat(60, &json!({})).await?;
        let namespace = tenant.claim().await?;
        let mut widget = tenant.widget(&widgets, &namespace, name);
        // Deeper than a JSON parser commonly goes.
        widget["spec"] = (0..200).fold(json!({}), |inner, _| json!({"a": inner}));
        let path = tenant
            .cluster
            .path(&widgets.api(), &namespace)
            .await?
            .unwrap();
        tenant
            .cluster
            .request("POST", &path, Some(&widget))
            .await?
            .ok()?;
        namespaces.push(namespace);
    }
    let status = json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Starting", "message": "soon"}]});
    provider
        .cluster
        .object(&widgets.api(), &namespaces[0], "ours")
        .set_status(status)
        .await?;

    let path = format!("/api/catalog/{}/instances", widgets.export);
    provider
        .user("dana")?
        .until(&path, |all| names(all) == ["ours", "theirs"])
        .await?;
    assert_eq!(
        names(&provider.user("carol")?.get(&path).await?.ok()?),
        ["theirs"]
    );
    assert_eq!(
        provider.user("bob")?.get(&path).await?.body,
        json!({"export": widgets.export, "instances": []})
    );
    let own = provider
        .user("alice")?
        .until(&path, |own| own["instances"][0]["ready"] == false)
        .await?;
    let expected = json!([{
        "api": widgets.api(), "namespace": namespaces[0], "name": "ours", "clusterUID": alice.uid, "identity": "alice",
        "createdAt": own["instances"][0]["createdAt"], "grant": alice.grant, "consumerNamespace": "web",
        "ready": false, "state": "Starting", "message": "soon",
    }]);
    assert_eq!(own["instances"], expected);

    // Nor does another's namespace in the address of the portal's page.
    for (user, grant, at, name, code) in [
        ("alice", &alice.grant, 0, "ours", 200),
        ("carol", &alice.grant, 0, "ours", 404),
        ("carol", &carol.grant, 0, "ours", 404),
        ("carol", &carol.grant, 1, "theirs", 200),
        ("dana", &alice.grant, 0, "ours", 403),
    ] {
        let (api, namespace) = (widgets.api(), &namespaces[at]);
        let page = format!("/grants/{grant}/instances/{api}/{name}?namespace={namespace}");
        let answer = provider.user(user)?.get(&page).await?;
        assert_eq!(answer.code, code, "{page} as {user}: {answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_cluster_is_pending_then_live_then_not_and_says_when_its_schema_is_old() -> Result<()> {
    let provider = Provider::shared().await?;
    let (widgets, bob) = (provider.offer().await?, provider.user("bob")?);
    let tenant = Tenant::bind(&provider, &widgets, "bob").await?;
    let is_pending =
        |all: &Value| items(&all["pending"]).any(|pending| pending["grant"] == tenant.grant);
    let cluster = |all: &Value| {
        items(&all["clusters"])
            .find(|cluster| cluster["uid"] == tenant.uid)
            .cloned()
            .unwrap_or_default()
    };
    assert!(is_pending(&bob.get("/api/clusters").await?.ok()?));

    let export = provider
        .await_export(&widgets, "bob", |export| {
            export["schemas"][0]["crdHash"] != ""
        })
        .await?;
    let schemas = json!({widgets.api(): export["schemas"][0]["crdHash"]});
    tenant.beat(600, &schemas).await?;
    tenant
        .cluster
        .apply(&tenant.widget(&widgets, &tenant.claim().await?, "a"))
        .await?;
    let all = bob
        .until("/api/clusters", |all| {
            cluster(all)["bindings"][0]["apis"][0]["syncedCount"] == 1
        })
        .await?;
    let beat = &cluster(&all)["lastHeartbeat"];
    let binding = json!({
        "grant": tenant.grant, "export": widgets.export, "identity": "bob", "subject": "kubernetes#bob", "boundaryNamespace": tenant.home,
        "lastHeartbeat": beat, "live": true, "apis": [{"name": widgets.api(), "syncedCount": 1}],
    });
    assert_eq!(
        cluster(&all),
        json!({"uid": tenant.uid, "lastHeartbeat": beat, "live": true, "bindings": [binding]})
    );
    assert!(!is_pending(&all));

    let field = json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/more", "value": {"type": "string"}}]);
    provider.cluster.crd(&widgets.api()).patch(field).await?;
    bob.until("/api/clusters", |all| {
        cluster(all)["bindings"][0]["apis"][0]["schemaOutdated"] == true
    })
    .await?;
    tenant.beat(1, &schemas).await?;
    bob.until("/api/clusters", |all| cluster(all)["live"] == false)
        .await
        .map(drop)
}

#[tokio::test]
async fn related_rows_appear_only_where_an_admin_lets_the_gateway_list_them() -> Result<()> {
    let provider = Provider::shared().await?;
    let widgets = provider.offer().await?;
    let rule = json!({"resource": "configmaps", "direction": "FromProvider", "selector": {"names": ["wanted"]}});
    provider
        .export(&widgets)
        .patch(json!({"spec": {"defaults": {"relatedResources": [rule]}}}))
        .await?;
    provider
        .await_export(&widgets, "carol", |export| {
            export["relatedResources"][0]["resource"] == "configmaps"
        })
        .await?;
    let (tenant, carol) = (
        Tenant::bind(&provider, &widgets, "carol").await?,
        provider.user("carol")?,
    );
    let namespace = tenant.claim().await?;
    tenant
        .cluster
        .apply(&tenant.widget(&widgets, &namespace, "a"))
        .await?;
    let kubectl = async |args: &str| {
        provider
            .cluster
            .kubectl(["-n", &namespace, "create"])
            .args(args.split(' '))
            .ok()
            .await
    };
    kubectl("configmap wanted").await?;
    kubectl("configmap other").await?;
    let path = format!("/api/catalog/{}/instances", widgets.export);
    carol.until(&path, |own| names(own) == ["a"]).await?;

    kubectl("role lister --verb=list --resource=configmaps").await?;
    kubectl("rolebinding lister --role=lister --serviceaccount=kbind:kbind-gateway").await?;
    let own = carol
        .until(&path, |own| names(own) == ["a", "wanted"])
        .await?;
    let row = &own["instances"][1];
    assert_eq!(
        json!([row["api"], row["related"], row["direction"]]),
        json!(["configmaps", true, "FromProvider"])
    );
    Ok(())
}
