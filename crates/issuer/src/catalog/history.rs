//! From an exported CRD and its SchemaRevisions to the next SchemaRevision.

use std::sync::Arc;

use kbind_api::catalog::{SchemaRevision, SchemaRevisionSpec};
use kbind_api::names;
use kbind_schema::Definition;
use serde_json::json;

use crate::exported::ExportedApi;
use crate::kind::{Id, Kind};
use crate::step::{Action, Step};

const MAX_CHANGES: usize = 200;

/// The next SchemaRevision, unless the latest of the API's `revisions` has its current schema.
pub fn plan(api: &ExportedApi, revisions: &[Arc<SchemaRevision>]) -> Option<Step> {
    let history = revisions.iter().map(|revision| &revision.spec);
    let latest = history.max_by_key(|spec| spec.revision);
    if latest.is_some_and(|latest| latest.crd_hash == api.hash) {
        return None;
    }
    let parse = |json: &str| serde_json::from_str::<Definition>(json).ok();
    let definitions = latest
        .and_then(|latest| parse(&latest.definition))
        .zip(parse(&api.definition));
    let mut changes = definitions
        .map(|(old, new)| old.changes_to(&new))
        .unwrap_or_default();
    changes.truncate(MAX_CHANGES);
    let revision = latest.map_or(1, |latest| latest.revision.saturating_add(1));
    let name = names::fit(&format!("{revision}.{}", api.name), names::MAX_NAME);
    let spec = SchemaRevisionSpec {
        api: api.name.clone(),
        revision,
        crd_hash: api.hash.clone(),
        breaking: changes.iter().any(|change| change.breaking),
        changes,
        definition: api.definition.clone(),
    };
    let action = Action::Create(json!(SchemaRevision::new(&name, spec)));
    Some(Step::on_absent(
        Id::new(Kind::SchemaRevision, "", &name),
        action,
    ))
}
