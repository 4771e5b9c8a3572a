//! `list_templates` and `describe_template`.

use kbind_api::gateway::{Catalog, paths};
use kbind_bundle::example;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::report::without_nulls;
use super::service::{Service, is_bound};
use super::{Server, schema};
use crate::consumer::Setup;
use crate::failure::Result;
use crate::screen::text;
use crate::{account, catalog};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Only services with this text in their name, title, description or category.
    #[serde(default)]
    search: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Describe {
    /// The service's name, from list_templates.
    template: String,
    /// Which of its kinds, if it has several; by default the first.
    kind: Option<String>,
    /// Show the schema of this value alone, such as storage.size. For a part marked x-cut-short.
    #[serde(default)]
    field: String,
}

impl Server {
    pub(super) async fn list_templates(&self, List { search }: List) -> Result<Value> {
        let catalog: Catalog = account::session(&self.global)?.get(paths::CATALOG).await?;
        let setup = self.setup_if_known().await;
        let search = search.trim().to_lowercase();
        let templates = catalog.exports.iter().filter_map(|export| {
            let collections = catalog.collections.iter().filter(|c| c.exports.contains(&export.name));
            let categories: Vec<_> = collections.map(|c| c.title.as_str()).collect();
            let description = export.description.as_deref().unwrap_or_default();
            let mut texts = [&export.name, &export.title, description].into_iter().chain(categories.clone());
            texts.any(|text| text.to_lowercase().contains(&search)).then(|| {
                without_nulls(json!({
                    "name": export.name,
                    "title": export.title,
                    "description": text::summary(description, 300),
                    "categories": categories,
                    "bound": setup.as_ref().map(|setup| export.apis.iter().all(|api| is_bound(setup, api, None))),
                }))
            })
        });
        Ok(json!({"templates": templates.collect::<Vec<_>>()}))
    }

    pub(super) async fn describe_template(&self, call: Describe) -> Result<Value> {
        let detail = self.export(&call.template).await?;
        let kind = call
            .kind
            .or_else(|| Some(detail.schemas.first()?.kind.clone()));
        let service = Service::of(detail, kind.as_deref())?;
        let Service { detail, api, .. } = &service;
        let values = service.values_schema();
        if !call.field.is_empty() {
            let part = schema::field(&values, &call.field)?;
            return Ok(
                json!({"name": call.template, "field": call.field, "schema": schema::brief(part, schema::VALUES_BYTES)}),
            );
        }
        let example = catalog::example(detail).filter(|example| example["kind"] == api.kind);
        let example = example.unwrap_or_else(|| example::from_schema(api));
        let status = api.schema["properties"].get("status");
        let setup = self.setup_if_known().await;
        Ok(without_nulls(json!({
            "name": call.template,
            "title": detail.export.title,
            "description": detail.export.description,
            "docs": detail.export.docs,
            "development": detail.development,
            "agent": detail.agent,
            "contract": detail.export.contract,
            "bound": setup.map(|setup| is_bound(&setup, &api.name, None)),
            "limits": detail.limits,
            "relatedResources": detail.export.related_resources,
            "kinds": detail.schemas.iter().map(|api| &api.kind).collect::<Vec<_>>(),
            "kind": api.kind,
            "apiVersion": format!("{}/{}", api.group, api.version),
            "namespaced": api.namespaced,
            "exampleValues": service.values(&example),
            "valuesSchema": schema::brief(&values, schema::VALUES_BYTES),
            "statusSchema": status.map(|status| schema::brief(status, schema::STATUS_BYTES)),
        })))
    }

    /// The catalog can be read with no cluster at all.
    async fn setup_if_known(&self) -> Option<Setup> {
        Self::setup(&self.cluster().await.ok()?).await.ok()?
    }
}
