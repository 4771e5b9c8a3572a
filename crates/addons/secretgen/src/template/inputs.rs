//! Reading a SecretTemplate's inputs, as its account if it names one.

use std::time::Duration;

use http::Request;
use k8s_openapi::api::core::v1::ServiceAccount;
use kbind_api::names::manager::SECRETGEN;
use kbind_api::secretgen::{InputRef, SecretTemplateSpec};
use kbind_client::{Api, Class, Failure, Key, discovery};
use kube::discovery::Scope;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::expression::Expander;
use crate::caches::Input;
use crate::error::Error;
use crate::kind::is_name;
use crate::reconcile::Reconcile;
use crate::secret::Data;

const MAX_INPUTS: usize = 32;
/// How often what an account reads is read again. We have no right of our own to watch it.
const POLL: Duration = Duration::from_secs(30);

/// Every input, under its name.
pub async fn read(reconcile: &Reconcile<'_>, spec: &SecretTemplateSpec) -> Result<Value, Error> {
    if spec.input_resources.len() > MAX_INPUTS {
        return Err(Error::Invalid(format!(
            "spec.inputResources has more than {MAX_INPUTS} items"
        )));
    }
    let user = match spec.service_account_name.as_str() {
        "" => None,
        account => {
            reconcile.requeue_after(POLL);
            Some(user(reconcile, account).await?)
        }
    };
    let mut inputs = json!({});
    for (index, input) in spec.input_resources.iter().enumerate() {
        let field = format!("spec.inputResources[{index}]");
        let invalid = |why: &str| Err(Error::Invalid(format!("{field}: {why}")));
        // Messages give the name as it is written, since the expanded one may come from a Secret.
        let InputRef {
            api_version,
            kind,
            name: written,
        } = &input.object;
        let name = Expander::over(&inputs).expand(&format!("{field}.ref.name"), written)?;
        let (is_secret, at) = (
            api_version == "v1" && kind == "Secret",
            reconcile.request.key.with_name(&name),
        );
        if inputs.get(&input.name).is_some() {
            return invalid(&format!("an earlier input is called {} too", input.name));
        } else if !is_name(&name) {
            return invalid(&format!("{written:?} does not give the name of an object"));
        } else if !api_version.splitn(2, '/').all(is_name) {
            return invalid(&format!(
                "{api_version:?} is not an apiVersion such as v1 or apps/v1"
            ));
        } else if is_secret && at == reconcile.request.key {
            return invalid("a SecretTemplate cannot read the Secret that it builds");
        }
        let mut object = match &user {
            Some(user) => {
                if is_secret {
                    reconcile.depend_on(Input::Secret(at));
                }
                read_as(reconcile, user, &input.object, &name).await?
            }
            None if is_secret => json!(reconcile.secret(&at).await?.ok_or_else(|| {
                Error::Missing(format!("{field}: Secret {written} does not exist"))
            })?),
            None => {
                return invalid(&format!(
                    "to read a {kind}, set spec.serviceAccountName to an account that may"
                ));
            }
        };
        if is_secret {
            object["decodedData"] = decoded(&object["data"]);
        }
        inputs[&input.name] = object;
    }
    Ok(inputs)
}

/// The keys that hold text, with that text.
fn decoded(data: &Value) -> Value {
    let data = Data::deserialize(data).unwrap_or_default().into_iter();
    let texts =
        data.filter_map(|(key, bytes)| Some((key, String::from_utf8(bytes.0).ok()?.into())));
    texts.collect::<Map<_, _>>().into()
}

/// The account's user name. Impersonation would also work for an account that has been deleted.
async fn user(reconcile: &Reconcile<'_>, account: &str) -> Result<String, Error> {
    if !is_name(account) {
        return Err(Error::Invalid(format!(
            "spec.serviceAccountName: {account:?} is not a name"
        )));
    }
    let namespace = &reconcile.request.key.namespace;
    let accounts = Api::of::<ServiceAccount>(reconcile.client, SECRETGEN);
    let found = accounts
        .get::<IgnoredAny>(&Key::new(namespace, account))
        .await;
    let what = format!("ServiceAccount {account}");
    found
        .map_err(|failure| unread(reconcile, &what, failure))?
        .ok_or_else(|| awaited(reconcile, &what, "it does not exist"))?;
    Ok(format!("system:serviceaccount:{namespace}:{account}"))
}

/// No watch tells when such an input arrives, so it is looked for again soon.
fn awaited(reconcile: &Reconcile<'_>, what: &str, why: &str) -> Error {
    reconcile.retry();
    Error::Missing(format!("cannot read {what}: {why}"))
}

fn unread(reconcile: &Reconcile<'_>, what: &str, failure: Failure) -> Error {
    if failure.class() == Class::NotFound {
        awaited(reconcile, what, "it does not exist")
    } else if failure.is_denied() && failure.to_string().contains("cannot impersonate") {
        let step = format!("read {what}, which needs secretgen.secretTemplates=true in the chart");
        Error::call(step)(failure)
    } else {
        Error::call(format!("read {what}"))(failure)
    }
}

async fn read_as(
    reconcile: &Reconcile<'_>,
    user: &str,
    input: &InputRef,
    name: &str,
) -> Result<Value, Error> {
    let what = format!("{} {}", input.kind, input.name);
    let served = discovery::find_kind(reconcile.client, &input.api_version, &input.kind).await;
    let Some((resource, capabilities)) =
        served.map_err(|failure| unread(reconcile, &what, failure))?
    else {
        let why = format!(
            "the cluster does not serve this kind in {}",
            input.api_version
        );
        return Err(awaited(reconcile, &what, &why));
    };
    let key = match capabilities.scope {
        Scope::Namespaced => reconcile.request.key.with_name(name),
        Scope::Cluster => Key::cluster(name),
    };
    let request = Request::get(Api::new(reconcile.client, &resource, SECRETGEN).path(&key))
        .header("Impersonate-User", user)
        .body(Vec::new())
        .map_err(|error| unread(reconcile, &what, Failure::unanswered(error.to_string())))?;
    match reconcile.client.request::<Box<RawValue>>(request).await {
        Ok(json) => reconcile.parse(&what, json.get()).await,
        Err(error) => Err(match unread(reconcile, &what, error.into()) {
            Error::Call { step, failure } if name != input.name => {
                let code = failure
                    .code()
                    .map(|code| format!(" ({code})"))
                    .unwrap_or_default();
                let message = if failure.is_denied() {
                    format!("cannot {step}: {user} may not get it")
                } else {
                    format!("cannot {step}: the request failed{code}")
                };
                let reason = Error::Call { step, failure }.reason();
                Error::Redacted { reason, message }
            }
            other => other,
        }),
    }
}
