//! `template render`: checks a Template, and shows what an instance of it would get.

use std::path::{Path, PathBuf};

use clap::Args;
use kbind_api::templates::{GROUP, TemplateSpec};
use kbind_graph::values::{self, Strictness};
use kbind_graph::{Blueprint, FieldError, Run, Settings, Source, Step, as_stored, publish};
use serde_json::Value;

use super::file;
use crate::failure::{Failure, Result};
use crate::input;
use crate::screen::{self, Format, text};

#[derive(Args)]
pub struct Render {
    /// A YAML or JSON file with one or more Templates, or - for standard input
    file: PathBuf,
    /// A file with an instance, or just its spec [default: the Template's sampleValues]
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// A value for ${faros.NAME}, as the provider would give it. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = Settings::parse)]
    setting: Vec<(String, String)>,
    /// The namespace that the instance is taken to be in
    #[arg(short, long, default_value = "default", value_name = "NAME")]
    namespace: String,
    /// Print the CRD and the Export instead
    #[arg(long, conflicts_with = "values")]
    published: bool,
    /// The format to print
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

impl Render {
    pub fn run(&self) -> Result<()> {
        let found = file::templates(&self.file)?;
        let given = self.values.as_deref().map(read_values).transpose()?;
        let (mut manifests, mut remarks) = (Vec::new(), Vec::new());
        let mut compiled = Vec::new();
        for template in &found {
            let name = template["metadata"]["name"].as_str().unwrap_or_default();
            let checked = file::compile(template, &Settings::new(self.setting.clone())).and_then(
                |(spec, blueprint)| {
                    check_beside(&blueprint, &compiled)?;
                    Ok((spec, blueprint))
                },
            );
            let (spec, blueprint) = checked.map_err(|error| file::mistake(name, &error))?;
            remarks.extend(blueprint.caveats.iter().cloned());
            if self.published {
                manifests.push(publish::crd(&blueprint, &file::typed(template, &spec)));
                let export = publish::export(&blueprint, &spec);
                manifests.push(export.map_err(|error| file::mistake(name, &error))?);
                compiled.push(blueprint);
                continue;
            }
            let rendered = self.instance(&blueprint, &spec, given.as_ref());
            let rendered = rendered.and_then(|instance| {
                let made = preview(&blueprint, &instance, &mut remarks)?;
                warn_of_unmade_services(&spec, &instance, &made);
                Ok(made)
            });
            manifests.extend(rendered.map_err(|error| {
                Failure::new(format!("Template {name}: {error}"))
                    .next("Correct the Template, or give other values with --values FILE.")
            })?);
            compiled.push(blueprint);
        }
        screen::manifest(self.output, &manifests)?;
        for remark in &remarks {
            screen::note(remark);
        }
        screen::done(&format!(
            "Checked {}; {}",
            text::count(found.len(), "Template"),
            text::count(manifests.len(), "resource")
        ));
        Ok(())
    }

    /// The instance to render, once its values have passed the schema.
    fn instance(
        &self,
        blueprint: &Blueprint,
        spec: &TemplateSpec,
        given: Option<&Given>,
    ) -> Result<Value, FieldError> {
        let (path, values) = match (given, &spec.sample_values) {
            (Some(given), _) => ("values", given.spec.clone()),
            (None, Some(sample)) => ("spec.sampleValues", sample.clone()),
            (None, None) => ("values", values::stand_in(&blueprint.schema)),
        };
        // Stand-ins need not fit a pattern or a rule.
        if given.is_some() || spec.sample_values.is_some() {
            let filled = values::with_defaults(&blueprint.schema, &values);
            values::check(&blueprint.schema, &filled, path, Strictness::Full)?;
        }
        let name = given.and_then(|given| given.name.clone());
        let name = name.unwrap_or_else(|| publish::sample_name(&blueprint.name));
        let mut instance = publish::instance(blueprint, &name, &values);
        instance["metadata"]["namespace"] = self.namespace.as_str().into();
        Ok(instance)
    }
}

/// Checks that `blueprint` can be published beside the earlier Templates of its file.
fn check_beside(blueprint: &Blueprint, earlier: &[Blueprint]) -> Result<(), FieldError> {
    let api = &blueprint.api;
    let mut others = earlier.iter().filter(|other| other.name != blueprint.name);
    if let Some(other) = others.find(|o| o.api.kind == api.kind || o.api.name() == api.name()) {
        let problem = format!("the Template {} has this kind or resource", other.name);
        return Err(FieldError::new("spec.instanceCRD", problem));
    }
    blueprint.check_nesting(&Vec::from_iter(earlier))
}

/// What `--values` holds.
struct Given {
    name: Option<String>,
    spec: Value,
}

fn read_values(path: &Path) -> Result<Given> {
    let documents = kbind_text::yaml::documents(&input::bytes(path)?);
    let refuse = |why: String| {
        Failure::new(format!("cannot read {}: {why}", path.display()))
            .next("Give a file with one instance, or with the fields of its spec.")
    };
    let documents = documents.map_err(|error| refuse(error.to_string()))?;
    let [document @ Value::Object(_)] = documents.as_slice() else {
        return Err(refuse("it is not exactly one map".to_owned()));
    };
    let is_object = document["apiVersion"].as_str().is_some_and(|v| {
        v.starts_with(GROUP) || (v.contains('/') && document["metadata"].is_object())
    });
    let spec = match document["kind"].as_str().filter(|_| is_object) {
        Some("Instance") => &document["spec"]["values"],
        Some(_) => &document["spec"],
        None => document,
    };
    let name = document["metadata"]["name"].as_str().filter(|_| is_object);
    Ok(Given {
        name: name.map(str::to_owned),
        spec: spec.clone(),
    })
}

/// The manifests, in the order in which they would be applied.
fn preview(
    blueprint: &Blueprint,
    instance: &Value,
    remarks: &mut Vec<String>,
) -> Result<Vec<Value>, FieldError> {
    let mut run = Run::preview(blueprint, instance);
    let mut all = Vec::new();
    for resource in blueprint.resources() {
        let id = &resource.id;
        match run.step(resource) {
            Step::Go(_) if resource.source == Source::External => {}
            Step::Go(manifests) => {
                run.observe(
                    resource,
                    &manifests.iter().map(as_stored).collect::<Vec<_>>(),
                )?;
                all.extend(manifests);
            }
            Step::Skip => remarks.push(format!("{id} is left out by includeWhen.")),
            Step::After(other) => remarks.push(format!("{id} is not shown: it waits for {other}.")),
            Step::Missing(why) => remarks.push(format!("{id} is not shown: {}.", why.problem)),
            Step::Failed(error) => return Err(error),
        }
    }
    let unresolved = run.unresolved().iter();
    remarks.extend(
        unresolved.map(|why| format!("Shown as written, since {} here: {}", why.problem, why.path)),
    );
    run.status().1.map_or(Ok(all), Err)
}

/// A Template that makes no Service leaves them to an operator, whose names are not known here.
fn warn_of_unmade_services(spec: &TemplateSpec, instance: &Value, made: &[Value]) {
    let services = made
        .iter()
        .filter(|it| it["apiVersion"] == "v1" && it["kind"] == "Service");
    let names: Vec<_> = services
        .filter_map(|it| it["metadata"]["name"].as_str())
        .collect();
    for rule in spec.export.iter().flat_map(|it| &it.services) {
        let template = kbind_jsonpath::Template::parse(&rule.name).ok();
        let wanted = template.and_then(|it| it.expand(instance).ok());
        for name in wanted.into_iter().flatten() {
            if !names.is_empty() && !names.contains(&name.as_str()) {
                screen::warn(&format!(
                    "spec.export.services names the Service {name}, but this instance gets only {}",
                    names.join(", ")
                ));
            }
        }
    }
}
