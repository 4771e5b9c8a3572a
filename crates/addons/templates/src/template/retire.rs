//! Takes a deleted Template out of the catalog, and removes its API once it has no instance left.
//!
//! The CRD has no owner reference: the garbage collector would delete every tenant's objects with it.

use kbind_api::conditions::Reason;
use kbind_api::templates::annotation;
use kbind_client::Failure;
use kbind_client::watch::{self, Query};
use serde_json::json;

use super::Problem;
use crate::compiled::CompiledTemplate;
use crate::context::Context;
use crate::report::{Verdict, condition, is_rejection};
use crate::row::Row;
use crate::store::Address;

/// `Ok` when nothing of `template` is left.
pub async fn retire(
    context: &Context,
    template: &Row,
    compiled: Option<&CompiledTemplate>,
) -> Result<(), Problem> {
    let name = &template.name;
    let is_ours = |object: &Row| object.template.as_ref() == Some(name);
    let draining = |api: &str| {
        let message = format!("waiting for its instances to be deleted: see kubectl get {api} -A");
        Problem::waiting(Reason::DrainingObjects, message)
    };
    if let Some(export) = context.exports.get("", name).filter(|e| is_ours(e)) {
        context.writer(&context.exports).delete(&export).await?;
    }
    let mut crds = context.crds.all();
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
            return Err(Problem {
                needs_retry: in_use.is_none(),
                ..draining(&crd.name)
            });
        }
    }
    let unreadable = context.crds.unreadable_in("");
    let export = || {
        context
            .exports
            .is_unreadable("", name)
            .then(|| name.clone())
    };
    if let Some(other) = unreadable.or_else(export) {
        let message = format!("{other} cannot be read, and may be this Template's");
        return Err(Problem::waiting(Reason::DrainingObjects, message));
    }
    for crd in &crds {
        context.writer(&context.crds).delete(crd).await?;
    }
    // The compiled Template stays open until then, for an object that was created at the last moment.
    match crds.first() {
        Some(crd) => {
            let message = format!("waiting for the CRD {} to be deleted", crd.name);
            Err(Problem::waiting(Reason::DrainingObjects, message))
        }
        None => Ok(()),
    }
}

/// Has the API server refuse new objects of `crd`. It has no rule of ours at its root before that.
async fn close(context: &Context, crd: &Row, template: &str) -> Result<(), Failure> {
    if crd.applied_hash.is_none() {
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
        .writer(&context.crds)
        .edit(crd, steps.collect())
        .await
    {
        // A late order is then still not served.
        Err(failure) if is_rejection(&failure) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Asks the API server itself: a store may lag behind.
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
    let query = Query {
        metadata_only: true,
        ..Query::new(Address::new(&api_version, text("/spec/names/plural")).collection(""))
    };
    let mut found = false;
    watch::list(&context.client, &query, |object: Row| {
        found |= counts(&object);
    })
    .await?;
    Ok(found)
}
