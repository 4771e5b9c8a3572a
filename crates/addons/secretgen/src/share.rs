//! Secrets across namespaces. A copy exists only while both sides agree: a SecretExport whose
//! [`Audience`] has the namespace, and there a SecretImport or a [`pull`] Secret.

mod pull;

use k8s_openapi::api::core::v1::Namespace;
use kbind_api::names::manager::SECRETGEN;
use kbind_api::secretgen::{Marks, SecretImportSpec, WEIGHT};
use kbind_client::Object;
use kbind_client::{Api, Key};
use kube::ResourceExt;
use serde_json::Value;

pub use self::pull::fill_pull_secret;
use crate::audience::Audience;
use crate::caches::Input;
use crate::error::Error;
use crate::kind::{Kind, is_name};
use crate::owner::Owner;
use crate::reconcile::Reconcile;
use crate::secret::Content;

/// An export writes nothing; its status says whether it can be used.
pub async fn export(reconcile: &mut Reconcile<'_>, object: &Object) -> Result<(), Error> {
    let audience = Audience::of(object)?;
    let secret = reconcile
        .secret(&reconcile.request.key)
        .await?
        .ok_or_else(|| {
            Error::Missing(format!(
                "there is no Secret {} to export",
                reconcile.request.key.name
            ))
        })?;
    reconcile.secret_version = secret.resource_version();
    audience.weight.map(drop).ok_or_else(|| {
        Error::Invalid(format!(
            "the annotation {WEIGHT} must be a number, and counts as 0"
        ))
    })
}

pub async fn import(reconcile: &Reconcile<'_>, object: &Object) -> Result<(), Error> {
    let source = source(reconcile, &object.spec()?).await;
    let existing = reconcile.own_secret(object).await;
    match source {
        Ok(mut content) => {
            content.marks = object.marks(Marks::default());
            reconcile.write(object, existing?, content).await.map(drop)
        }
        Err(error @ (Error::Invalid(_) | Error::Missing(_))) => {
            match existing {
                Ok(Some(copy)) => reconcile.delete(&copy).await?,
                Err(unknown @ (Error::Call { .. } | Error::Unreadable(_))) => {
                    return Err(unknown);
                }
                _ => {}
            }
            Err(error)
        }
        // That the offer cannot be read does not mean that it has ended.
        Err(error) => Err(error),
    }
}

async fn source(reconcile: &Reconcile<'_>, spec: &SecretImportSpec) -> Result<Content, Error> {
    let (from, Key { namespace, name }) = (&spec.from_namespace, &reconcile.request.key);
    if !is_name(from) || **from == **namespace {
        return Err(Error::Invalid(
            "spec.fromNamespace must name another namespace".to_owned(),
        ));
    }
    let (at, here) = (Key::new(from, name), own_namespace(reconcile).await?);
    reconcile.depend_on(Input::Export(at.clone()));
    let audience = audience(reconcile, &at).await?;
    // One message for all three, so that an import learns nothing about another namespace.
    if audience
        .and_then(|audience| audience.reaches(&here))
        .is_none()
    {
        return Err(Error::Missing(format!(
            "namespace {from} has no valid SecretExport {name} that includes namespace {namespace}"
        )));
    }
    let secret = reconcile.secret(&at).await?;
    let secret = secret.ok_or_else(|| {
        Error::Missing(format!("the exported Secret {from}/{name} does not exist"))
    })?;
    Ok(Content::of(&secret))
}

/// `None` if there is no such export, or it is not valid.
async fn audience(reconcile: &Reconcile<'_>, at: &Key) -> Result<Option<Audience>, Error> {
    let export = reconcile.object(Kind::Export, at).await?;
    Ok(export.and_then(|export| Audience::of(&export).ok()))
}

async fn own_namespace(reconcile: &Reconcile<'_>) -> Result<Value, Error> {
    let name = &reconcile.request.key.namespace;
    let (api, key) = (
        Api::of::<Namespace>(reconcile.client, SECRETGEN),
        Key::cluster(name),
    );
    reconcile.depend_on(Input::Namespace(key.clone()));
    let namespace = reconcile.read("its namespace", &api, &key).await?;
    namespace.ok_or_else(|| Error::Waiting(format!("namespace {name} does not exist")))
}
