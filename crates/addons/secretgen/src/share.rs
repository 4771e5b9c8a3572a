//! Secrets across namespaces. A copy exists only while both sides agree: a SecretExport whose
//! [`audience`] has the namespace, and there a SecretImport or a [`pull`] Secret.

mod audience;
mod pull;

use kbind_api::secretgen::{Marks, SecretImportSpec, WEIGHT};
use kbind_client::rest::escape;
use kube::ResourceExt;
use serde_json::Value;

pub use self::audience::Audience;
pub use self::pull::fill_pull_secret;
use crate::cache::Topic;
use crate::job::{Job, Kind, Name, is_name};
use crate::object::Object;
use crate::pass::Pass;
use crate::problem::Problem;
use crate::secret::Content;

/// An export writes nothing; its status says whether it can be used.
pub async fn export(pass: &mut Pass<'_>, object: &Object) -> Result<(), Problem> {
    let audience = Audience::of(object)?;
    let secret = pass.secret(&pass.job.at).await?.ok_or_else(|| {
        Problem::Missing(format!("there is no Secret {} to export", pass.job.at.name))
    })?;
    pass.secret_version = secret.resource_version();
    audience.weight.map(drop).ok_or_else(|| {
        Problem::Invalid(format!(
            "the annotation {WEIGHT} must be a number, and counts as 0"
        ))
    })
}

pub async fn import(pass: &Pass<'_>, object: &Object) -> Result<(), Problem> {
    let source = source(pass, &object.spec()?).await;
    let existing = pass.own_secret(object).await;
    match source {
        Ok(mut content) => {
            content.marks = object.marks(Marks::default());
            pass.write(object, existing?, content).await.map(drop)
        }
        Err(problem @ (Problem::Invalid(_) | Problem::Missing(_))) => {
            match existing {
                Ok(Some(copy)) => pass.delete(&copy).await?,
                Err(unknown @ (Problem::Call { .. } | Problem::Unreadable(_))) => {
                    return Err(unknown);
                }
                _ => {}
            }
            Err(problem)
        }
        // That the offer cannot be read does not mean that it has ended.
        Err(problem) => Err(problem),
    }
}

async fn source(pass: &Pass<'_>, spec: &SecretImportSpec) -> Result<Content, Problem> {
    let (from, Name { namespace, name }) = (&spec.from_namespace, &pass.job.at);
    if !is_name(from) || from == namespace {
        return Err(Problem::Invalid(
            "spec.fromNamespace must name another namespace".to_owned(),
        ));
    }
    let (at, here) = (Name::new(from, name), own_namespace(pass).await?);
    pass.cache.depend(pass.job, Topic::Export(at.clone()));
    let audience = audience(pass, &at).await?;
    // One message for all three, so that an import learns nothing about another namespace.
    if audience
        .and_then(|audience| audience.reaches(&here))
        .is_none()
    {
        return Err(Problem::Missing(format!(
            "namespace {from} has no valid SecretExport {name} that includes namespace {namespace}"
        )));
    }
    let secret = pass.secret(&at).await?;
    let secret = secret.ok_or_else(|| {
        Problem::Missing(format!("the exported Secret {from}/{name} does not exist"))
    })?;
    Ok(Content::of(&secret))
}

/// `None` if there is no such export, or it is not valid.
async fn audience(pass: &Pass<'_>, at: &Name) -> Result<Option<Audience>, Problem> {
    let (kind, at) = (Kind::Export, at.clone());
    let export = pass.object(&Job { kind, at }).await?;
    Ok(export.and_then(|export| Audience::of(&export).ok()))
}

async fn own_namespace(pass: &Pass<'_>) -> Result<Value, Problem> {
    let name = &pass.job.at.namespace;
    pass.cache.depend(pass.job, Topic::Namespace(name.clone()));
    let path = format!("/api/v1/namespaces/{}", escape(name));
    let namespace = pass.read("its namespace", &path).await?;
    namespace.ok_or_else(|| Problem::Waiting(format!("namespace {name} does not exist")))
}
