//! What a Grant gets from its Export as that is now: the terms that it follows, whether it may
//! still create objects, and the notice for its clusters.

use kbind_api::catalog::Export;
use kbind_api::conditions::Reason;
use kbind_api::iam::{Grant, Notice};
use kbind_controller::Problem;
use serde_json::json;

use super::planner::Planner;
use crate::kind::Kind;
use crate::step::{Action, Progress, Step};

impl<'a> Planner<'a> {
    fn export_of(&self, grant: &Grant) -> Option<&'a Export> {
        let (_, export) = self.observed.exports.get(&grant.spec.export_name)?;
        Some(export)
    }

    pub fn is_closed(&self, grant: &Grant) -> bool {
        self.export_of(grant)
            .is_some_and(|export| export.lifecycle().closed)
    }

    /// Writes the Export's terms into a Grant with `follow`. An Export that is missing or not Ready
    /// leaves them as they are, so that a mistake in it costs no tenant its rights.
    pub fn follow(&mut self, grant: &Grant) -> Progress {
        let export = self.export_of(grant);
        let export = export.filter(|it| it.is_ready() && grant.follows(it));
        let Some(terms) = export.map(Export::terms) else {
            let name = &grant.spec.export_name;
            let message = match self.export_of(grant) {
                None => format!("there is no Export {name} to follow"),
                Some(_) => format!("waiting for a Ready Export {name} of its isolation to follow"),
            };
            return match grant.spec.apis[..] {
                [] => Err(Problem::new(Reason::Pending, message).into()),
                _ => Ok(()),
            };
        };
        let fields = terms.differences(&grant.spec.terms());
        if fields.is_empty() {
            return Ok(());
        }
        let (terms, mut spec) = (json!(terms), json!({}));
        for field in fields {
            spec[field] = terms[field].clone();
        }
        // A merge would keep a limit that the Export has dropped.
        if let Some(limits) = spec.get_mut("limits").and_then(|it| it.as_object_mut()) {
            for name in ["namespaces", "objectsPerNamespace"] {
                limits.entry(name).or_insert(json!(null));
            }
        }
        let patch = Action::Merge(json!({"spec": spec}));
        self.steps.take(Step::on(Kind::Grant, grant, patch))
    }

    pub fn notice(&self, grant: &Grant) -> Notice {
        let (export, terms) = (self.export_of(grant), grant.spec.terms());
        let behind = export
            .filter(|export| !grant.spec.follow && export.is_ready() && grant.can_follow(export))
            .map(|export| export.terms().differences(&terms));
        Notice {
            export: grant.spec.export_name.clone(),
            behind: behind.into_iter().flatten().map(str::to_owned).collect(),
            lifecycle: export.map(Export::lifecycle).unwrap_or_default(),
            terms,
        }
    }
}
