//! Real CRDs and their examples, under both schema sources.

use std::fs;

use kbind_e2e::{AuditEntry, Cluster, Object, Result, Value, documents, fixtures, json, merged};

use crate::pair::{Pair, QUIET, consumer};

fn body(object: Value) -> Value {
    merged(object, json!({"metadata": null, "status": null}))
}

#[tokio::test]
async fn every_crd_of_the_corpus_binds_and_its_example_arrives_whole_and_stays_quiet() -> Result<()>
{
    let Some(fixtures) = fixtures()? else {
        return Ok(());
    };
    let provider = Cluster::start().await?;
    let (mut apis, mut examples) = (Vec::new(), Vec::new());
    for folder in kbind_e2e::corpus_sample(&fixtures)? {
        let read = |name| anyhow::Ok(documents(&fs::read_to_string(folder.join(name))?)?.remove(0));
        let crd = merged(
            read("crd.yaml")?,
            json!({"metadata": {"labels": {"core.kbind.io/exported": "true"}}}),
        );
        apis.push(provider.create(&crd).await?.name().to_owned());
        examples.push(read("example.yaml")?);
    }

    for (source, cluster) in [("CRD", "consumer"), ("OpenAPI", "second")] {
        let pair = Pair::between(provider.clone(), consumer(cluster).await?).await?;
        pair.set_rule(0, "apiGroups", json!(["*"])).await?;
        pair.connect(json!({"schema": {"source": source}})).await?;
        let listed: Vec<_> = apis.iter().map(|name| json!({"name": name})).collect();
        let binding = pair.bind(json!({"apis": listed})).await?;
        binding.ready().await?;

        let mut objects = Vec::new();
        for (api, example) in apis.iter().zip(&examples) {
            let object = pair
                .consumer
                .create(&merged(
                    example.clone(),
                    json!({"metadata": {"namespace": pair.name}}),
                ))
                .await?;
            let version = example["apiVersion"]
                .as_str()
                .and_then(|text| text.rsplit('/').next())
                .unwrap_or_default();
            objects.push((
                provider.object(
                    &format!("{api}/{version}"),
                    object.namespace(),
                    object.name(),
                ),
                object,
            ));
        }
        for (copy, object) in &objects {
            let sent = body(object.get().await?);
            copy.eventually(&format!("{sent} under {source}"), |copy| {
                body(copy.clone()) == sent
            })
            .await?;
        }
        let all_synced = |binding: &Value| {
            (0..apis.len()).all(|index| binding["status"]["boundAPIs"][index]["syncedCount"] == 1)
        };
        binding.eventually("one object of each", all_synced).await?;
        let concerns = |request: &AuditEntry| {
            let api = format!(
                "{}.{}",
                request.resource.trim_end_matches("/status"),
                request.group
            );
            request.user.starts_with("system:serviceaccount:")
                && (apis.contains(&api) || apis.contains(&request.name))
        };
        tokio::try_join!(
            provider.stays_quiet(QUIET, concerns),
            pair.consumer.stays_quiet(QUIET, concerns)
        )?;

        binding.delete().await?;
        binding.gone().await?;
        let crds: Vec<_> = apis.iter().map(|api| pair.consumer.crd(api)).collect();
        futures::future::try_join_all(
            objects
                .iter()
                .map(|(copy, _)| copy)
                .chain(&crds)
                .map(Object::gone),
        )
        .await?;
    }
    Ok(())
}
