//! Takes a deleted Template out of the catalog, and removes its API once it has no instance left.
//!
//! The CRD has no owner reference: the garbage collector would delete every tenant's objects with it.

use kbind_api::conditions::Reason;
use kbind_api::templates::annotation;
use kbind_client::watch;
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::apply::Live;
use serde_json::json;

use super::status::NotReady;
use crate::compiled::CompiledTemplate;
use crate::context::Context;
use crate::report::{Verdict, condition};
use crate::row::Row;

/// `Ok` when nothing of `template` is left.
pub async fn retire(
    context: &Context,
    template: &Row,
    compiled: Option<&CompiledTemplate>,
) -> Result<(), NotReady> {
    let name = template.name();
    let is_ours = |object: &Row| object.template.as_deref() == Some(name);
    let draining = |api: &str| {
        let message = format!(
            "waiting for its instances to be deleted: see kubectl get {api} -A. To cancel its deletion instead, remove its finalizer and apply it again"
        );
        NotReady::waiting(Reason::DrainingObjects, message)
    };
    if let Some(export) = context
        .caches
        .exports
        .last_read(&Key::cluster(name))
        .filter(|e| is_ours(e))
    {
        context.caches.exports.delete(&export).await?;
    }
    let mut crds = context.caches.crds.all();
    crds.retain(|crd| is_ours(crd));
    let is_served = |object: &Row| !object.is_late_for(template);
    let in_use = compiled.filter(|compiled| {
        compiled
            .objects
            .all()
            .iter()
            .any(|object| is_served(object))
    });
    for crd in crds.iter().filter(|crd| !crd.is_deleting()) {
        if in_use.is_some() || has_objects(context, crd, is_served).await? {
            close(context, crd, name).await?;
            return Err(NotReady {
                needs_retry: in_use.is_none(),
                ..draining(crd.name())
            });
        }
    }
    let unreadable = context.caches.crds.unreadable_in("");
    let export = || {
        context
            .caches
            .exports
            .is_unreadable(&Key::cluster(name))
            .then(|| name.into())
    };
    if let Some(other) = unreadable.or_else(export) {
        let message = format!("{other} cannot be read, and may be this Template's");
        return Err(NotReady::waiting(Reason::DrainingObjects, message));
    }
    for crd in &crds {
        context.caches.crds.delete(crd).await?;
    }
    // The compiled Template stays until the CRD has gone, to serve an object that was created at
    // the last moment.
    if let Some(crd) = crds.first() {
        let message = format!("waiting for the CRD {} to be deleted", crd.name());
        return Err(NotReady::waiting(Reason::DrainingObjects, message));
    }
    for revision in super::revisions::rows(context, name) {
        context.caches.revisions.delete(&revision).await?;
    }
    Ok(())
}

/// Has the API server refuse new objects of `crd`. It has no rule of ours at its root before that.
async fn close(context: &Context, crd: &Row, template: &str) -> Result<(), Failure> {
    if !crd.has_applied_hash {
        return Ok(());
    }
    let message = Verdict::too_late(template).message;
    let rules =
        json!([{"rule": "oldSelf.hasValue()", "optionalOldSelf": true, "message": message}]);
    let versions = crd.json()["spec"]["versions"]
        .as_array()
        .map_or(0, Vec::len);
    let add = |index| {
        let path =
            format!("/spec/versions/{index}/schema/openAPIV3Schema/x-kubernetes-validations");
        json!({"op": "add", "path": path, "value": rules})
    };
    // Without the hash, a later Template of this name applies its CRD again.
    let hash = format!(
        "/metadata/annotations/{}",
        annotation::APPLIED_HASH.replace('/', "~1")
    );
    let steps = (0..versions)
        .map(add)
        .chain([json!({"op": "remove", "path": hash})]);
    match context
        .caches
        .crds
        .writer
        .json_patch(crd.object(), steps.collect())
        .await
    {
        // Even without the rule, an object that is created from now on is not served.
        Err(failure) if failure.is_rejection() => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Asks the API server itself: a cache may lag behind.
async fn has_objects(
    context: &Context,
    crd: &Row,
    counts: impl Fn(&Row) -> bool,
) -> Result<bool, Failure> {
    let crd = crd.json();
    let text = |pointer| {
        crd.pointer(pointer)
            .and_then(|v| v.as_str())
            .unwrap_or_default()
    };
    // A CRD whose names were refused has never been served.
    if crd["status"].is_object() && condition(&crd, "Established")["status"] != "True" {
        return Ok(false);
    }
    let api_version = format!("{}/{}", text("/spec/group"), text("/spec/versions/0/name"));
    let resource = Api::resource_named(
        &api_version,
        text("/spec/names/kind"),
        text("/spec/names/plural"),
    );
    let query = context.caches.api(&resource).query("").metadata_only();
    let mut found = false;
    watch::list(&context.caches.client, &query, |object: Object| {
        found |= counts(&object.into());
    })
    .await?;
    Ok(found)
}
