//! `Claimed` mapping, against the real issuer.

use kbind_e2e::{
    AuditMark, Cluster, Environment, Result, User, Widgets, ensure, eventually, json, merged,
};

use crate::pair::QUIET;

#[tokio::test]
async fn a_namespace_is_claimed_with_its_first_object_and_given_back_when_nothing_is_left()
-> Result<()> {
    let ((provider, [_issuer, gateway]), (consumer, [konnector])) = tokio::try_join!(
        Environment::provider().start([Cluster::issuer, |cluster| cluster
            .gateway()
            .args(["--kubernetes-auth"])]),
        Environment::open_consumer().start([Cluster::konnector])
    )?;
    let widgets = Widgets::offer(&provider).await?;
    User::log_in(&consumer, gateway.url(), &provider.user_token("alice")?)
        .await?
        .bind(&widgets.export, "prod")
        .await?;
    let claims = async |expected: &[&str]| {
        eventually(&format!("claims for {expected:?}"), async || {
            let claims = provider
                .list("namespaceclaims.iam.kbind.io", "", "")
                .await?;
            let names: Vec<_> = claims
                .iter()
                .filter_map(|claim| claim["spec"]["namespace"].as_str())
                .collect();
            ensure!(names == expected, "{names:?}");
            Ok(())
        })
        .await
    };
    claims(&[]).await?;

    let mut copies = Vec::new();
    for name in ["deleted", "orphaned", "staying"] {
        consumer.namespace(name).await?;
        let policy =
            json!({"core.kbind.io/deletion-policy": (name == "orphaned").then_some("Orphan")});
        consumer
            .apply(&merged(
                widgets.manifest("db", &json!({"in": name})),
                json!({"metadata": {"namespace": name, "annotations": merged(json!({}), policy)}}),
            ))
            .await?;
        copies.push(
            provider
                .find(&widgets.api(), |copy| copy["spec"]["in"] == name)
                .await?,
        );
    }
    claims(&["deleted", "orphaned", "staying"]).await?;
    let login = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db-login", "namespace": copies[2].namespace()}});
    provider.apply(&login).await?;
    consumer
        .object("secrets", "staying", "db-login")
        .exists()
        .await?;

    for name in ["deleted", "orphaned"] {
        consumer.object("namespaces", "", name).delete().await?;
    }
    consumer.object("namespaces", "", "orphaned").gone().await?;
    claims(&["orphaned", "staying"]).await?;
    let binding = consumer
        .find("clusterbindings.core.kbind.io", |_| true)
        .await?;
    binding
        .patch(json!({"spec": {"deletionPolicy": "Delete"}}))
        .await?;
    binding.delete().await?;
    binding.gone().await?;
    claims(&["orphaned"]).await?;
    copies[1].stays_quiet(QUIET).await?;
    for copy in &copies {
        provider
            .object("namespaces", "", copy.namespace())
            .get()
            .await?;
    }
    let denied: Vec<_> = provider
        .requests_since(AuditMark::START)?
        .into_iter()
        .filter(|r| r.code == 403 && r.namespace.is_empty() && r.user != gateway.user())
        .collect();
    ensure!(denied.is_empty(), "{denied:#?}\n{}", konnector.logs());
    Ok(())
}
