//! The recipes of docs/guides/offer-a-service.md, as they stand, against the operators' real CRDs.

use kbind_e2e::{
    Context, Object, Result, Value, World, documents, json, merged, repository, samples, text,
};

use crate::{DELETED, corpus, narrow, says, world};

/// Offers and binds a recipe, and orders its example. Gives that and the operator's object.
async fn order(world: &World, name: &str, api: &str) -> Result<Option<(Object, Object)>> {
    let Some(folders) = corpus()? else {
        return Ok(None);
    };
    let provider = &world.provider;
    narrow::install(
        provider,
        folders
            .iter()
            .find(|it| it.ends_with(api))
            .context("no CRD")?,
    )
    .await?;
    let page = std::fs::read_to_string(repository().join("docs/guides/offer-a-service.md"))?;
    let mut blocks = page
        .split("```yaml\n")
        .filter_map(|it| Some(it.split_once("```")?.0));
    let recipe =
        blocks.find(|it| it.contains(&format!("kind: Template\nmetadata:\n  name: {name}\n")));
    provider.apply_yaml(recipe.context("no recipe")?).await?[0]
        .ready()
        .await?;
    let alice = world.user("alice").await?;
    kbind_e2e::eventually("the catalog", async || {
        alice.kbind(["catalog", name])?.ok().await
    })
    .await?;
    let bind = [
        "export",
        name,
        "--yes",
        "--install-konnector=false",
        "--consumer-id=recipes",
    ];
    let example = documents(&alice.kbind(bind)?.ok().await?)?.remove(0);
    let object = world.consumer.apply(&example).await?;
    let made = provider
        .find(api, |it| it["metadata"]["name"] == object.name())
        .await?;
    Ok(Some((object, made)))
}

async fn fields(world: &World, api: &str) -> Result<Vec<String>> {
    let crd = world.consumer.crd(api).get().await?;
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    Ok(spec["properties"]
        .as_object()
        .context("no fields")?
        .keys()
        .cloned()
        .collect())
}

#[tokio::test]
async fn the_postgres_recipe_is_narrow_and_keeps_its_data() -> Result<()> {
    let world = world().await?;
    let Some((object, cluster)) = order(&world, "postgres", narrow::POSTGRES).await? else {
        return Ok(());
    };
    assert_eq!(
        fields(&world, "postgreses.platform.example.com").await?,
        ["instances", "storageGiB"]
    );
    let made = cluster.get().await?;
    assert_eq!(made["spec"]["enableSuperuserAccess"], false);
    let shrunk = object.patch(json!({"spec": {"storageGiB": 1}})).await;
    says(&format!("{:#}", shrunk.unwrap_err()), "cannot shrink");

    let owner = json!({"apiVersion": made["apiVersion"], "kind": "Cluster", "name": cluster.name(), "uid": made["metadata"]["uid"], "controller": true});
    let names = ["superuser", "ca", "app"].map(|it| format!("{}-{it}", object.name()));
    for name in &names {
        let content = json!({"metadata": {"ownerReferences": [owner]}, "stringData": {"password": name, "ca.crt": "public", "ca.key": "private"}});
        world
            .provider
            .apply(&merged(samples::secret(cluster.namespace(), name), content))
            .await?;
    }
    let delivered = names.map(|name| world.consumer.object("secrets", "default", &name));
    delivered[2].exists().await?;
    let trust = world
        .consumer
        .object("secrets", "default", &format!("{}-trust", object.name()));
    assert_eq!(trust.exists().await?["data"], json!({"ca.crt": "cHVibGlj"}));
    assert!(
        delivered[0]
            .try_get()
            .await?
            .or(delivered[1].try_get().await?)
            .is_none()
    );

    object.delete().await?;
    object.gone().await?;
    let copy = world.provider.object(
        "postgreses.platform.example.com",
        cluster.namespace(),
        object.name(),
    );
    assert!(copy.get().await?["metadata"]["labels"][DELETED].is_string());
    assert!(!kbind_e2e::is_deleting(&cluster.get().await?));
    Ok(())
}

#[tokio::test]
async fn the_certificate_recipe_gives_no_choice_of_issuer_or_of_anothers_name() -> Result<()> {
    let world = world().await?;
    let Some((object, certificate)) = order(&world, "tls", "certificates.cert-manager.io").await?
    else {
        return Ok(());
    };
    assert_eq!(
        fields(&world, "tlscertificates.platform.example.com").await?,
        ["expose"]
    );
    let greedy = json!({"hostnamePrefix": "bank", "fqdn": "bank.example.org"});
    object.patch(json!({"spec": {"expose": greedy}})).await?;
    let is_renamed = |it: &Value| text(&it["spec"]["dnsNames"][0]).starts_with("bank-");
    let spec = certificate.eventually("its own name", is_renamed).await?["spec"].take();
    assert!(
        text(&spec["dnsNames"][0]).ends_with(".internal.example.com")
            && spec["dnsNames"][1].is_null()
    );

    let name = text(&spec["secretName"]);
    let issued =
        json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": "c", "tls.key": "k"}});
    world
        .provider
        .apply(&merged(
            samples::secret(certificate.namespace(), name),
            issued,
        ))
        .await?;
    world
        .consumer
        .object("secrets", "default", name)
        .exists()
        .await
        .map(drop)
}
