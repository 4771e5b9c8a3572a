//! Reading a SecretTemplate's inputs, as its account if it names one.

use std::time::Duration;

use http::Request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kbind_api::secretgen::{InputRef, SecretTemplateSpec};
use kbind_client::Failure;
use kbind_client::rest::{self, escape};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::expression::Expander;
use crate::cache::Topic;
use crate::job::{api_root, is_name};
use crate::pass::Pass;
use crate::problem::Problem;
use crate::queue::Again;
use crate::secret::Data;

const MAX_INPUTS: usize = 32;
/// How often what an account reads is read again. We have no right of our own to watch it.
const POLL: Duration = Duration::from_secs(30);

/// Every input, under its name.
pub async fn read(pass: &Pass<'_>, spec: &SecretTemplateSpec) -> Result<Value, Problem> {
    if spec.input_resources.len() > MAX_INPUTS {
        return Err(Problem::Invalid(format!(
            "spec.inputResources has more than {MAX_INPUTS} items"
        )));
    }
    let user = match spec.service_account_name.as_str() {
        "" => None,
        account => {
            pass.again.set(Again::After(POLL));
            Some(user(pass, account).await?)
        }
    };
    let mut inputs = json!({});
    for (index, input) in spec.input_resources.iter().enumerate() {
        let field = format!("spec.inputResources[{index}]");
        let invalid = |why: &str| Err(Problem::Invalid(format!("{field}: {why}")));
        // Messages give the name as it is written, since the expanded one may come from a Secret.
        let InputRef {
            api_version,
            kind,
            name: written,
        } = &input.object;
        let name = Expander::over(&inputs).expand(&format!("{field}.ref.name"), written)?;
        let (is_secret, at) = (
            api_version == "v1" && kind == "Secret",
            pass.job.at.beside(&name),
        );
        if inputs.get(&input.name).is_some() {
            return invalid(&format!("an earlier input is called {} too", input.name));
        } else if !is_name(&name) {
            return invalid(&format!("{written:?} does not give the name of an object"));
        } else if !api_version.splitn(2, '/').all(is_name) {
            return invalid(&format!(
                "{api_version:?} is not an apiVersion such as v1 or apps/v1"
            ));
        } else if is_secret && at == pass.job.at {
            return invalid("a SecretTemplate cannot read the Secret that it builds");
        }
        let mut object = match &user {
            Some(user) => {
                if is_secret {
                    pass.cache.depend(pass.job, Topic::Secret(at));
                }
                read_as(pass, user, &input.object, &name).await?
            }
            None if is_secret => json!(pass.secret(&at).await?.ok_or_else(|| {
                Problem::Missing(format!("{field}: Secret {written} does not exist"))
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
async fn user(pass: &Pass<'_>, account: &str) -> Result<String, Problem> {
    if !is_name(account) {
        return Err(Problem::Invalid(format!(
            "spec.serviceAccountName: {account:?} is not a name"
        )));
    }
    let namespace = &pass.job.at.namespace;
    let path = format!(
        "/api/v1/namespaces/{namespace}/serviceaccounts/{}",
        escape(account)
    );
    let found = rest::get::<IgnoredAny>(pass.client, &path).await;
    let what = format!("ServiceAccount {account}");
    found.map_err(|failure| unread(pass, &what, failure))?;
    Ok(format!("system:serviceaccount:{namespace}:{account}"))
}

/// No watch tells when such an input arrives, so it is looked for again soon.
fn awaited(pass: &Pass<'_>, what: &str, why: &str) -> Problem {
    pass.again.set(Again::Backoff);
    Problem::Missing(format!("cannot read {what}: {why}"))
}

fn unread(pass: &Pass<'_>, what: &str, failure: Failure) -> Problem {
    if failure.code() == Some(404) {
        awaited(pass, what, "it does not exist")
    } else {
        Problem::call(format!("read {what}"))(failure)
    }
}

async fn read_as(
    pass: &Pass<'_>,
    user: &str,
    input: &InputRef,
    name: &str,
) -> Result<Value, Problem> {
    let what = format!("{} {}", input.kind, input.name);
    let mut path = api_root(&input.api_version);
    let served = match rest::get::<APIResourceList>(pass.client, &path).await {
        Ok(served) => served.resources,
        Err(failure) if failure.code() == Some(404) => Vec::new(),
        Err(failure) => return Err(unread(pass, &what, failure)),
    };
    let mut resources = served
        .iter()
        .filter(|resource| !resource.name.contains('/'));
    let Some(resource) = resources.find(|resource| resource.kind == input.kind) else {
        let why = format!(
            "the cluster does not serve this kind in {}",
            input.api_version
        );
        return Err(awaited(pass, &what, &why));
    };
    if resource.namespaced {
        path = format!("{path}/namespaces/{}", pass.job.at.namespace);
    }
    let request = Request::get(format!("{path}/{}/{}", resource.name, escape(name)))
        .header("Impersonate-User", user)
        .body(Vec::new())
        .map_err(|error| unread(pass, &what, Failure::unanswered(error.to_string())))?;
    match pass.client.request::<Box<RawValue>>(request).await {
        Ok(json) => pass.parse(&what, json.get()).await,
        Err(error) => Err(match unread(pass, &what, error.into()) {
            Problem::Call { step, failure } if name != input.name => {
                let code = failure
                    .code()
                    .map(|code| format!(" ({code})"))
                    .unwrap_or_default();
                let message = if failure.is_denied() {
                    format!("cannot {step}: {user} may not get it")
                } else {
                    format!("cannot {step}: the request failed{code}")
                };
                let reason = Problem::Call { step, failure }.reason();
                Problem::Redacted { reason, message }
            }
            other => other,
        }),
    }
}
