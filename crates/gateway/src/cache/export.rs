//! What is kept of an Export.

use std::ops::Deref;

use kbind_api::{
    catalog::Export,
    gateway::{CatalogExport, RelatedSummary},
};
use kbind_bundle::review::selector_text;
use kube::ResourceExt;
use serde_json::value::{RawValue, to_raw_value};

/// An Export with its catalog entry, which is written out once and not for each request.
/// The entry lacks the contract, which changes without the Export.
pub struct CachedExport {
    export: Export,
    pub entry: Box<RawValue>,
}

impl CachedExport {
    pub fn of(export: Export) -> Option<Self> {
        let entry = to_raw_value(&catalog_entry(&export)).ok()?;
        Some(Self { export, entry })
    }
}

impl Deref for CachedExport {
    type Target = Export;

    fn deref(&self) -> &Export {
        &self.export
    }
}

pub fn catalog_entry(export: &Export) -> CatalogExport {
    let related = export
        .terms()
        .binding_rules()
        .into_iter()
        .map(|rule| RelatedSummary {
            resource: rule.resource.plural().to_owned(),
            direction: rule.direction.to_string(),
            selector: rule.selector.as_ref().and_then(selector_text),
        });
    CatalogExport {
        name: export.name_any(),
        title: export.spec.title.clone(),
        description: export.spec.description.clone(),
        icon_url: export.spec.icon.as_ref().map(|icon| icon.url.clone()),
        docs: export.spec.docs.clone(),
        apis: export
            .spec
            .apis
            .iter()
            .map(|api| api.name.clone())
            .collect(),
        related_resources: related.collect(),
        retention: export.spec.retention.as_ref().map(ToString::to_string),
        lifecycle: Some(export.lifecycle()).filter(|it| it.state().is_some()),
        contract: None,
    }
}
