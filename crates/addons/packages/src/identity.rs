//! Who deploys an App: one of its namespace's accounts, or a kubeconfig. It is never this service.

use k8s_openapi::api::core::v1::ServiceAccount;
use kbind_api::names::manager::PACKAGES;
use kbind_api::packages::TargetCluster;
use kbind_client::kubeconfig::{self, Allow};
use kbind_client::{Api, connect, impersonating};
use kube::Client;

use crate::context::{Context, Input, Owner};
use crate::error::{Reason, Result, cannot};
use crate::inputs;

pub struct Identity {
    pub client: Client,
    /// Where the App's record is, and where objects go that name no namespace.
    pub namespace: String,
    /// It changes with the credentials.
    pub fingerprint: String,
}

pub async fn of(
    context: &Context,
    owner: &Owner,
    account: &str,
    cluster: Option<&TargetCluster>,
) -> Result<Identity> {
    match cluster {
        _ if !account.is_empty() => of_account(context, owner, account).await,
        Some(cluster) => of_cluster(context, owner, cluster).await,
        None => Reason::InvalidSpec
            .fail("set spec.serviceAccountName to the account that deploys, or set spec.cluster"),
    }
}

async fn of_account(context: &Context, owner: &Owner, account: &str) -> Result<Identity> {
    let key = owner.1.with_name(account);
    context
        .triggers
        .dependents
        .add(owner, (Input::ServiceAccount, key.clone()));
    // Impersonation would also work for an account that does not exist.
    if context.accounts.get(&key).present().is_none() {
        let live = Api::of::<ServiceAccount>(&context.client, PACKAGES)
            .get_metadata(&key)
            .await;
        let missing =
            || Reason::AccountMissing.because(format!("ServiceAccount {key} does not exist"));
        live.map_err(cannot(format!("read ServiceAccount {key}")))?
            .ok_or_else(missing)?;
    }
    let user = format!("system:serviceaccount:{}:{account}", key.namespace);
    let client = impersonating(&context.client, &user)
        .map_err(|error| Reason::InvalidSpec.because(error))?;
    Ok(Identity {
        client,
        namespace: key.namespace.to_string(),
        fingerprint: user,
    })
}

async fn of_cluster(context: &Context, owner: &Owner, cluster: &TargetCluster) -> Result<Identity> {
    let secret = cluster.kubeconfig_secret_ref.as_ref();
    let secret = secret
        .ok_or_else(|| Reason::InvalidSpec.because("spec.cluster needs a kubeconfigSecretRef"))?;
    let key = if secret.key.is_empty() {
        "value"
    } else {
        &secret.key
    };
    let unusable = |why: &dyn std::fmt::Display| {
        Reason::AccountMissing.because(format!(
            "the kubeconfig at {key} of Secret {} cannot be used: {why}",
            secret.name
        ))
    };
    let data = inputs::read(context, owner, Input::Secret, &secret.name)
        .await
        .map_err(|error| unusable(&error.message))?;
    let bytes = data
        .get(key)
        .ok_or_else(|| unusable(&"there is no such key"))?;
    // A program or a file that it names would be this service's own.
    let config = kubeconfig::parse(bytes, Allow::default()).map_err(|error| match error {
        kubeconfig::Error::Refused { field, .. } => unusable(&format!(
            "it uses {field}; give it an https server, its CA and inline credentials"
        )),
        error => unusable(&error),
    })?;
    let document = kbind_text::yaml::documents(bytes)
        .unwrap_or_default()
        .into_iter()
        .next()
        .unwrap_or_default();
    let mut contexts = document["contexts"].as_array().into_iter().flatten();
    let current = contexts
        .find(|it| it["name"] == document["current-context"])
        .and_then(|it| it["context"]["namespace"].as_str());
    let given = [cluster.namespace.as_str(), current.unwrap_or_default()]
        .into_iter()
        .find(|it| !it.is_empty());
    let namespace = given.unwrap_or("default").to_owned();
    let fingerprint = format!("{namespace} {}", kbind_oci::digest(bytes));
    Ok(Identity {
        client: connect(&config, "target").map_err(|error| unusable(&error))?,
        namespace,
        fingerprint,
    })
}
