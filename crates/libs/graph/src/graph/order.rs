//! The order in which resources are made.

use std::collections::BTreeMap;

use super::{ROOT, Resource};
use crate::FieldError;

/// Puts each resource after those that it needs, and otherwise keeps the Template's order.
pub fn order(mut waiting: Vec<Resource>) -> Result<Vec<Resource>, FieldError> {
    let mut ordered = Vec::new();
    let mut optional = BTreeMap::new();
    while !waiting.is_empty() {
        let is_free = |r: &Resource| r.needs.iter().all(|id| optional.contains_key(id));
        let Some(next) = waiting.iter().position(is_free) else {
            return Err(cycle(&waiting));
        };
        let mut resource = waiting.remove(next);
        resource.is_optional |= resource.needs.iter().any(|id| optional[id]);
        optional.insert(resource.id.clone(), resource.is_optional);
        ordered.push(resource);
    }
    Ok(ordered)
}

/// Every resource in `stuck` needs another one in it, so following them leads into a cycle.
fn cycle(stuck: &[Resource]) -> FieldError {
    let mut trail: Vec<&Resource> = Vec::new();
    let mut next = stuck.first();
    while let Some(resource) = next {
        if let Some(start) = trail.iter().position(|seen| seen.id == resource.id) {
            let ids = trail[start..].iter().chain([&resource]);
            let ids: Vec<_> = ids.map(|resource| resource.id.as_str()).collect();
            let problem = format!("the references form a cycle: {}", ids.join(" -> "));
            return FieldError::new(&resource.path, problem);
        }
        trail.push(resource);
        next = stuck
            .iter()
            .find(|other| resource.needs.contains(&other.id));
    }
    FieldError::new(ROOT, "the references form a cycle")
}
