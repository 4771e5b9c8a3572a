//! From an exported CRD and its SchemaRevisions to the next SchemaRevision.

use std::sync::Arc;

use kbind_api::catalog::{SchemaChange, SchemaRevision, SchemaRevisionSpec};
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
    let changes = definitions.map(|(old, new)| shortened(old.changes_to(&new)));
    let changes = changes.unwrap_or_default();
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

/// The first of `changes`, with a last entry that counts the rest.
fn shortened(mut changes: Vec<SchemaChange>) -> Vec<SchemaChange> {
    if changes.len() > MAX_CHANGES {
        let rest = changes.split_off(MAX_CHANGES - 1);
        let breaking = rest.iter().filter(|change| change.breaking).count();
        changes.push(SchemaChange {
            description: format!("{} more changes, with {breaking} breaking", rest.len()),
            breaking: breaking > 0,
            ..SchemaChange::default()
        });
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_beyond_the_limit_are_counted() {
        let change = |number| SchemaChange {
            breaking: number < 210,
            ..SchemaChange::default()
        };
        let changes = shortened((0..230).map(change).collect());
        assert_eq!(changes.len(), MAX_CHANGES);
        assert_eq!(
            changes[199].to_string(),
            "31 more changes, with 11 breaking"
        );
    }
}
