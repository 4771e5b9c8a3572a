//! `bind` of an Export with `Shared` isolation.

use kbind_e2e::{Cluster, Result, Value, documents, json};

use crate::world::{Bound, Provider, says, transcript};

const CONNECTIONS: &str = "connections.core.kbind.io";

#[tokio::test]
async fn the_cluster_keeps_its_name_and_a_prune_deletes_nothing() -> Result<()> {
    let bound = Bound::new(json!({"isolation": "Shared"})).await?;
    let id = json!(bound.service.name);
    let connection = bound.consumer.object(CONNECTIONS, "", &bound.grant);
    assert_eq!(connection.get().await?["spec"]["consumerID"], id);
    let (object, copy) = bound.order("shop").await?;
    let marks = &copy.get().await?["metadata"]["annotations"];
    assert_eq!(marks["core.kbind.io/consumer-cluster-uid"], id);

    let carol = bound.provider.log_in("carol").await?;
    let same_name = format!("export {0} --consumer-id {0} -o yaml", bound.service.name);
    says(
        &carol.kbind(&same_name)?.fails().await?,
        &["another tenant"],
    );

    let print = async |flags: &str| {
        let flags = format!("--consumer-id {} {flags}", bound.service.name);
        let mut objects = documents(&bound.kbind("export", &flags)?.ok().await?)?;
        if let Some(items) = objects[0]["items"].as_array() {
            objects = items.clone();
        }
        objects.retain(|it| it["apiVersion"] == "core.kbind.io/v1alpha1");
        anyhow::Ok(objects)
    };
    let fields = |objects: &[Value]| {
        json!([
            objects[0]["spec"]["consumerID"],
            objects[1]["spec"]["deletionPolicy"]
        ])
    };
    for flags in ["-o yaml", "-o json", "-o yaml --without-secret"] {
        assert_eq!(
            fields(&print(flags).await?),
            json!([id, "Orphan"]),
            "{flags}"
        );
    }
    let for_go = print("-o yaml --go-konnector").await?;
    assert_eq!(fields(&for_go), json!([null, null]));

    bound.binding().delete().await?;
    bound.binding().gone().await?;
    connection.delete().await?;
    connection.gone().await?;
    bound.secret().delete().await?;
    bound.secret().gone().await?;
    for kept in [object, copy] {
        assert!(kept.get().await?["metadata"]["deletionTimestamp"].is_null());
    }

    // A Connection that has no ID cannot be given one, and binding again must still work.
    for object in &for_go {
        bound.consumer.apply(object).await?;
    }
    let again = format!("--consumer-id {} --yes --wait=false", bound.service.name);
    let said = transcript(bound.kbind("export", &again)?).await?;
    says(&said, &["goes on under this cluster's UID"]);
    assert_eq!(
        fields(&[connection.get().await?, bound.binding().get().await?]),
        json!([null, "Orphan"])
    );
    Ok(())
}

#[tokio::test]
async fn a_konnector_that_lacks_the_fields_gets_none_of_them() -> Result<()> {
    let (provider, consumer) = tokio::try_join!(Provider::shared(), Cluster::start())?;
    consumer.namespace("kbind").await?;
    for crd in kbind_api::crds::consumer() {
        let mut crd = json!(crd);
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let spec = schema["properties"]["spec"].as_object_mut().unwrap();
        spec.remove("x-kubernetes-validations");
        let fields = spec["properties"].as_object_mut().unwrap();
        fields.retain(|name, _| name != "consumerID" && name != "deletionPolicy");
        consumer.apply(&crd).await?;
    }
    let service = provider.offer(json!({"isolation": "Shared"})).await?;
    let alice = provider.log_in("alice").await?.at(&consumer);
    let export = format!(
        "export {} --consumer-id prod --yes --install-konnector=false --wait=false",
        service.name
    );
    let said = transcript(alice.kbind(&export)?).await?;
    says(
        &said,
        &[
            "Go kbind's",
            "deletes its objects",
            "Created ClusterBinding",
        ],
    );
    Ok(())
}
