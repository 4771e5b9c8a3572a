//! `catalog`: what a provider offers.

use clap::Args;
use kbind_api::catalog::Lifecycle;
use kbind_api::gateway::{ApiSchema, Catalog, CatalogContract, ExportDetail, paths};
use kbind_bundle::review::{Kind, Permission, Terms};
use kbind_bundle::{example, yaml};
use serde_json::Value;

use crate::account;
use crate::failure::Result;
use crate::options::{self, Global, Output};
use crate::screen::{self, Page, Tone, text};

/// Enough for a first look; `-o yaml` has all.
const MAX_HISTORY: usize = 5;

#[derive(Args)]
pub struct Show {
    /// The service to show
    #[arg(value_parser = options::name)]
    export: Option<String>,
    /// How many levels of fields to show
    #[arg(long, default_value_t = 1, value_name = "LEVELS", requires = "export")]
    depth: u8,
    #[command(flatten)]
    output: Output,
}

impl Show {
    pub async fn run(self, global: &Global) -> Result<()> {
        let gateway = account::session(global)?;
        let Some(name) = &self.export else {
            let catalog = gateway.get(paths::CATALOG).await?;
            return self
                .output
                .format
                .map_or_else(|| list(&catalog), |format| screen::data(format, &catalog));
        };
        let detail = gateway.export(name).await?;
        self.output.format.map_or_else(
            || show(&detail, self.depth),
            |format| screen::data(format, &detail),
        )
    }
}

fn list(catalog: &Catalog) -> Result<()> {
    if catalog.exports.is_empty() {
        screen::note(
            "This provider offers you nothing yet. Its admin decides which groups see a service",
        );
        return Ok(());
    }
    let rows = catalog.exports.iter().map(|export| {
        let collections = catalog
            .collections
            .iter()
            .filter(|c| c.exports.contains(&export.name));
        let contract = export.contract.as_ref();
        let owner = contract.and_then(|it| it.owner.as_ref());
        [
            export.name.clone(),
            text::summary(&export.title, 40),
            export
                .lifecycle
                .as_ref()
                .and_then(Lifecycle::state)
                .unwrap_or_default()
                .to_owned(),
            collections
                .map(|c| c.title.as_str())
                .collect::<Vec<_>>()
                .join(", "),
            owner
                .map(|it| text::summary(it.display(), 30))
                .unwrap_or_default(),
            contract
                .map(|it| it.compliance.to_string())
                .unwrap_or_default(),
            text::summary(export.description.as_deref().unwrap_or_default(), 200),
        ]
    });
    Page::data()
        .prose_table(
            "",
            [
                "NAME",
                "TITLE",
                "STATE",
                "COLLECTION",
                "OWNER",
                "CONTRACT",
                "DESCRIPTION",
            ],
            rows,
        )
        .print()?;
    screen::tip("See one with `kbind catalog NAME`, and bind it with `kbind bind NAME`");
    Ok(())
}

fn show(detail: &ExportDetail, depth: u8) -> Result<()> {
    let export = &detail.export;
    let mut page = Page::data();
    page.heading(&export.title)
        .text("", export.description.as_deref().unwrap_or_default());
    if let Some(ending) = export
        .lifecycle
        .as_ref()
        .and_then(|it| it.describe(&export.name))
    {
        page.gap().item("", Tone::Warn, &ending);
    }
    let limits = detail.limits.iter().flat_map(|limits| {
        let objects = limits
            .objects_per_namespace
            .map(|n| text::count(n, "object") + " per namespace");
        limits
            .namespaces
            .map(|n| text::count(n, "namespace"))
            .into_iter()
            .chain(objects)
    });
    page.gap().fields(
        "",
        &[
            ("Name", export.name.clone()),
            (
                "Docs",
                export
                    .docs
                    .clone()
                    .filter(|url| url.starts_with("https://") || url.starts_with("http://"))
                    .unwrap_or_default(),
            ),
            ("Isolation", detail.isolation.clone()),
            ("Approval", detail.approval.clone()),
            ("Limits", limits.collect::<Vec<_>>().join(", ")),
            ("Retention", export.retention.clone().unwrap_or_default()),
        ],
    );
    export
        .contract
        .iter()
        .for_each(|it| contract(&mut page, it));
    review(
        &mut page,
        &kbind_bundle::review::of_export(detail, &Terms::offered(detail, None)),
        &[],
    );
    for api in &detail.schemas {
        page.heading(&format!(
            "Fields of {} ({}/{})",
            api.kind, api.group, api.version
        ));
        let mut rows = Vec::new();
        fields("", &api.schema, usize::from(depth) + 1, &mut rows);
        page.prose_table("  ", ["FIELD", "TYPE", "DESCRIPTION"], rows);
        history(&mut page, api);
    }
    if let Some(example) = example(detail) {
        page.heading("Example")
            .code("  ", &yaml::to_string(&example)?);
    }
    page.print()?;
    screen::tip(&format!("Bind it with `kbind bind {}`", export.name));
    Ok(())
}

fn contract(page: &mut Page, contract: &CatalogContract) {
    let owner = contract.owner.clone().unwrap_or_default();
    let mut rows = vec![
        (
            "Compliance",
            format!("{}. {}", contract.compliance, contract.explanation()),
        ),
        ("Version", contract.version.clone()),
        ("Owner", owner.team),
        ("Responsible", owner.dri),
    ];
    rows.extend(owner.contacts.iter().map(|it| {
        let purpose = if it.purpose.is_empty() { "" } else { ", for " };
        (
            "Contact",
            format!("{} ({}{purpose}{})", it.value, it.r#type, it.purpose),
        )
    }));
    rows.extend(contract.interfaces.iter().map(|it| {
        let port = it
            .port
            .map(|port| format!(" on port {port}"))
            .unwrap_or_default();
        (
            "Interface",
            format!("{} ({}{port}, {})", it.name, it.r#type, it.visibility),
        )
    }));
    rows.extend(contract.dependencies.iter().map(|it| {
        let need = if it.required { "required" } else { "optional" };
        (
            "Depends on",
            format!("{} {} ({need})", it.name, it.compatibility),
        )
    }));
    page.heading("Contract").fields("  ", &rows);
}

/// The permission review. With an earlier one, marks what came and what went.
pub fn review(page: &mut Page, now: &[Permission], before: &[Permission]) {
    for kind in Kind::ALL {
        page.heading(kind.heading());
        for gone in before
            .iter()
            .filter(|old| old.kind == kind && !now.contains(old))
        {
            page.hanging(["  ", "  "], (Tone::Dim, "- no longer: "), &gone.text);
        }
        for permission in now.iter().filter(|permission| permission.kind == kind) {
            let tone = if permission.risky {
                Tone::Warn
            } else {
                Tone::Dim
            };
            if before.is_empty() || before.contains(permission) {
                page.item("  ", tone, &permission.text);
            } else {
                page.hanging(["  ", "  "], (Tone::Warn, "+ new: "), &permission.text);
            }
        }
    }
}

/// An object to try. People paste it, so the Export's own counts only if it is of a bound kind.
pub fn example(detail: &ExportDetail) -> Option<Value> {
    let is_bound = |example: &&Value| {
        let group = example["apiVersion"]
            .as_str()
            .and_then(|version| version.split('/').next());
        detail
            .schemas
            .iter()
            .any(|api| group == Some(&api.group) && example["kind"] == api.kind)
    };
    let given = detail.example.as_ref().filter(is_bound).cloned();
    given.or_else(|| detail.schemas.first().map(example::from_schema))
}

/// A row for each field that a user writes, down to `depth` levels.
fn fields(path: &str, schema: &Value, depth: usize, rows: &mut Vec<[String; 3]>) {
    let required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|n| n == name))
    };
    let mut properties: Vec<_> = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .collect();
    properties.sort_by_key(|(name, _)| !required(name));
    for (name, field) in properties {
        let path = if path.is_empty() {
            name.clone()
        } else {
            format!("{path}.{name}")
        };
        if ["apiVersion", "kind", "metadata", "status"].contains(&path.as_str()) {
            continue;
        }
        if path != "spec" || field["properties"].is_null() {
            let mark = if required(name) { ", required" } else { "" };
            rows.push([path.clone(), type_name(field) + mark, meaning(field)]);
        }
        match field.get("items") {
            _ if depth <= 1 => {}
            Some(items) => fields(&format!("{path}[]"), items, depth - 1, rows),
            None => fields(&path, field, depth - 1, rows),
        }
    }
}

fn type_name(schema: &Value) -> String {
    match schema["type"].as_str() {
        Some("array") => format!("[]{}", type_name(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => "map".into(),
        Some(name) => name.into(),
        None if schema["x-kubernetes-int-or-string"] == true => "int or string".into(),
        None => "any".into(),
    }
}

fn meaning(schema: &Value) -> String {
    let plain = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let about = text::summary(schema["description"].as_str().unwrap_or_default(), 200);
    let values = schema["enum"]
        .as_array()
        .map(|values| values.iter().map(plain).collect::<Vec<_>>());
    let values = values.map(|values| format!(" One of: {}.", values.join(", ")));
    let default = schema
        .get("default")
        .map(|value| format!(" Default: {}.", plain(value)));
    (about + &values.unwrap_or_default() + &default.unwrap_or_default())
        .trim()
        .to_owned()
}

fn history(page: &mut Page, api: &ApiSchema) {
    if !api.revisions.is_empty() {
        page.heading(&format!("Schema history of {}", api.kind));
    }
    for revision in api.revisions.iter().take(MAX_HISTORY) {
        let when = format!(
            "  {}  {}",
            revision.created_at.strftime("%F"),
            revision.crd_hash
        );
        page.line(&[
            (Tone::Plain, &format!("  Revision {}", revision.revision)),
            (Tone::Dim, &when),
        ]);
        for change in &revision.changes {
            crate::diff::change(page, "    ", change.breaking, &change.description);
        }
    }
    if api.revisions.len() > MAX_HISTORY {
        page.line(&[(Tone::Dim, "  -o yaml shows the earlier ones")]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_listed_to_the_depth_asked_with_required_ones_first() {
        let users = json!({"type": "array", "items": {"type": "object", "properties": {"name": {"type": "string"}}}});
        let size = json!({"type": "string", "description": "How big. More.", "enum": ["s", "m"], "default": "s"});
        let spec = json!({"required": ["users"], "properties": {"size": size, "users": users}});
        let schema = json!({"properties": {"spec": spec, "status": {"type": "object"}}});
        let rows = |depth| {
            let mut rows = Vec::new();
            fields("", &schema, depth, &mut rows);
            rows
        };
        assert_eq!(
            rows(2),
            [
                ["spec.users", "[]object, required", ""],
                ["spec.size", "string", "How big. One of: s, m. Default: s."],
            ]
        );
        assert_eq!(rows(3)[1][0], "spec.users[].name");
    }
}
