//! Two tenants of one provider.

use kbind_e2e::{Cluster, Context, Environment, Object, Result, Widgets, json};

use crate::{Shared, konnector};

struct Tenant {
    consumer: Cluster,
    /// The provider, with the credentials that this tenant's konnector holds.
    credentials: Cluster,
    home: String,
    copy: Object,
}

impl Tenant {
    /// Binds, and orders `default/db`, for which the provider makes a Secret with the user's name.
    async fn order(
        shared: &Shared,
        widgets: &Widgets,
        user: &str,
        consumer: Cluster,
    ) -> Result<Self> {
        let provider = &shared.provider;
        shared
            .user(user, &consumer)
            .await?
            .bind(&widgets.export, "prod")
            .await?;
        let copy = widgets.round_trip(&consumer, provider, "db").await?;
        let metadata = json!({"namespace": copy.namespace(), "name": "db-login"});
        provider.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"user": user}})).await?;

        let subject = format!("kubernetes#{user}");
        let grant = provider
            .find("grants.iam.kbind.io", |grant| {
                grant["spec"]["exportName"] == widgets.export
                    && grant["spec"]["identity"]["subject"] == subject
            })
            .await?;
        let kubeconfig = consumer
            .object("secrets", "kbind", grant.name())
            .secret_value("kubeconfig")
            .await?;
        Ok(Self {
            credentials: provider.with_kubeconfig(&kubeconfig).await?,
            home: grant.get().await?["status"]["namespace"]
                .as_str()
                .context("no home namespace")?
                .into(),
            consumer,
            copy,
        })
    }

    /// Requires 403 for every verb on every kind of thing that `other` has, and for every list of all.
    async fn is_kept_from(&self, other: &Self, provider: &Cluster, api: &str) -> Result<()> {
        let mut requests = Vec::new();
        for resource in [
            api,
            "secrets",
            "configmaps",
            "events",
            "serviceaccounts",
            "leases.coordination.k8s.io",
            "namespaceclaims.iam.kbind.io",
            "rolebindings.rbac.authorization.k8s.io",
        ] {
            requests.push((
                "GET",
                provider.path(resource, "").await?.context("not served")?,
            ));
            for namespace in [other.copy.namespace(), &other.home] {
                let path = provider
                    .path(resource, namespace)
                    .await?
                    .context("not served")?;
                requests.extend(["GET", "POST", "DELETE"].map(|method| (method, path.clone())));
                requests.push(("GET", format!("{path}?watch=true&timeoutSeconds=1")));
                requests.extend(
                    ["GET", "PUT", "PATCH", "DELETE"].map(|method| (method, format!("{path}/db"))),
                );
            }
        }
        for path in [
            "/api/v1/namespaces".into(),
            format!("/api/v1/namespaces/{}", other.copy.namespace()),
            format!("/api/v1/namespaces/{}", other.home),
            "/apis/iam.kbind.io/v1alpha1/grants".into(),
        ] {
            requests.push(("GET", path));
        }
        for (method, path) in requests {
            assert_eq!(
                self.credentials.request(method, &path, None).await?.code,
                403,
                "{method} {path}"
            );
        }
        Ok(())
    }
}

#[tokio::test]
async fn two_tenants_each_own_default_db_and_can_reach_nothing_of_the_others() -> Result<()> {
    let (shared, second) = tokio::try_join!(Shared::get(), Cluster::start())?;
    let (widgets, _konnector) = tokio::try_join!(
        Widgets::offer(&shared.provider),
        Environment::consumer().start_on(&second, [konnector])
    )?;
    let alice = Tenant::order(&shared, &widgets, "alice", shared.consumer.clone()).await?;
    let carol = Tenant::order(&shared, &widgets, "carol", second).await?;
    assert_ne!(alice.copy.namespace(), carol.copy.namespace());

    let api = widgets.api();
    for (name, tenant, other) in [("alice", &alice, &carol), ("carol", &carol, &alice)] {
        let login = tenant.consumer.object("secrets", "default", "db-login");
        login.exists().await?;
        assert_eq!(login.secret_value("user").await?, name);
        let own = tenant
            .credentials
            .object(&api, tenant.copy.namespace(), "db")
            .get()
            .await?;
        assert_eq!(
            own["spec"],
            tenant.consumer.object(&api, "default", "db").get().await?["spec"]
        );
        tenant.is_kept_from(other, &shared.provider, &api).await?;
    }
    Ok(())
}
