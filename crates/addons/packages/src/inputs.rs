//! Reading the Secrets, ConfigMaps and facts that an object refers to.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::{AppSpec, Fetch, LocalRef};
use kbind_api::secretgen::IMAGE_PULL_SECRET;
use kbind_client::{Api, Key, discovery, rest};
use kbind_render::{Data, Inputs, Needs};
use kube::{Client, Resource};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::context::{Context, Input, Owner};
use crate::error::{Reason, Result, cannot};

/// The keys of a Secret or a ConfigMap beside `owner`, which is reconciled again when that changes.
pub async fn read(context: &Context, owner: &Owner, input: Input, name: &str) -> Result<Data> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Content {
        data: BTreeMap<String, String>,
        binary_data: BTreeMap<String, String>,
    }
    if name.is_empty() {
        return Reason::InvalidSpec.fail(format!("a reference to a {input:?} has no name"));
    }
    let (key, is_secret) = (owner.1.with_name(name), input == Input::Secret);
    context.triggers.dependents.add(owner, (input, key.clone()));
    let api = if is_secret {
        Api::of::<Secret>(&context.client, PACKAGES)
    } else {
        Api::of::<ConfigMap>(&context.client, PACKAGES)
    };
    let found = api
        .get::<Content>(&key)
        .await
        .map_err(|it| Reason::InputMissing.because(format!("cannot read {input:?} {key}: {it}")))?;
    let Content { data, binary_data } = found
        .ok_or_else(|| Reason::InputMissing.because(format!("{input:?} {key} does not exist")))?;
    let (texts, encoded) = if is_secret {
        (BTreeMap::new(), data)
    } else {
        (data, binary_data)
    };
    let decoded = encoded
        .into_iter()
        .map(|(key, text)| (key, BASE64_STANDARD.decode(text).unwrap_or_default().into()));
    Ok(texts
        .into_iter()
        .map(|(key, text)| (key, text.into()))
        .chain(decoded)
        .collect())
}

/// All that `spec` needs. The facts are those of `cluster`.
pub async fn of(
    context: &Context,
    owner: &Owner,
    spec: &AppSpec,
    metadata: Value,
    cluster: &Client,
) -> Result<Inputs> {
    let (needs, mut inputs) = (
        Needs::of(spec),
        Inputs {
            metadata,
            ..Inputs::default()
        },
    );
    for name in needs.secrets {
        inputs.secrets.insert(
            name.clone(),
            read(context, owner, Input::Secret, &name).await?,
        );
    }
    for name in needs.config_maps {
        inputs.config_maps.insert(
            name.clone(),
            read(context, owner, Input::ConfigMap, &name).await?,
        );
    }
    if needs.kubernetes_version {
        inputs.kubernetes_version = kubernetes_version(cluster).await?;
    }
    if needs.kubernetes_apis {
        inputs.kubernetes_apis = discovery::api_versions(cluster)
            .await
            .map_err(cannot("list the cluster's APIs"))?;
        inputs.kubernetes_apis.sort();
    }
    Ok(inputs)
}

/// Its three numbers. What a vendor adds would make it look like a prerelease.
pub async fn kubernetes_version(cluster: &Client) -> Result<String> {
    let version: Value = rest::get(cluster, "/version")
        .await
        .map_err(cannot("read the cluster's version"))?;
    let text = version["gitVersion"]
        .as_str()
        .unwrap_or_default()
        .trim_start_matches('v');
    Ok(text.split(['-', '+']).next().unwrap_or_default().to_owned())
}

/// Gives each image source that has no credentials a Secret which secretgen fills with the logins
/// that are exported to the namespace.
pub async fn add_pull_secrets<K: Resource<DynamicType = ()>>(
    context: &Context,
    owner: &K,
    sources: &mut [Fetch],
) -> Result<()> {
    let (api, own) = (
        Api::of::<Secret>(&context.client, PACKAGES),
        Key::from(owner.meta()),
    );
    for (index, source) in sources.iter_mut().enumerate() {
        let bundle = source.imgpkg_bundle.as_mut().map(|it| &mut it.secret_ref);
        let Some(secret @ None) = bundle.or(source.image.as_mut().map(|it| &mut it.secret_ref))
        else {
            continue;
        };
        let key = own.with_name(&format!("{}-fetch-{index}", own.name));
        let failed = cannot(format!("make Secret {key}"));
        if api.get_metadata(&key).await.map_err(&failed)?.is_none() {
            let metadata = json!({"name": key.name, "annotations": {IMAGE_PULL_SECRET: ""}, "ownerReferences": [owner.owner_ref(&())]});
            let data = json!({".dockerconfigjson": r#"{"auths":{}}"#});
            let placeholder = json!({"metadata": metadata, "type": "kubernetes.io/dockerconfigjson", "stringData": data});
            api.create::<IgnoredAny>(&key.namespace, &placeholder)
                .await
                .map_err(&failed)?;
        }
        *secret = Some(LocalRef::new(&*key.name));
    }
    Ok(())
}
