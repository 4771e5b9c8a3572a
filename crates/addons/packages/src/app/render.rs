//! An App's output, with the checks on its values.

use std::sync::Arc;

use kbind_api::packages::{App, ValuesFrom, annotation};
use kbind_client::Item;
use kbind_render::{Files, Inputs, Pinned, Rendered, flatten};
use kube::{Client, ResourceExt};
use serde_json::json;

use crate::context::{Context, Kind};
use crate::error::{Reason, Result, some_of};
use crate::sync::Sync;
use crate::{deploy, inputs, values};

/// `name` is what the templates are told that the App is called.
pub async fn output(
    context: &Context,
    app: &App,
    name: &str,
    cluster: &Client,
    sync: &mut Sync,
) -> Result<Arc<str>> {
    let mut metadata = json!(app.metadata);
    metadata["name"] = name.into();
    let inputs = inputs::of(
        context,
        &(Kind::App, app.key()),
        &app.spec,
        metadata,
        cluster,
    )
    .await?;
    check_values(context, app, &inputs)?;
    let untrusted = app
        .annotations()
        .get(annotation::UNTRUSTED_VALUES)
        .map_or("", String::as_str);
    let template = async |files: Files, pinned: &Pinned| {
        let run = async |steps| {
            let rendered = context
                .renderer
                .template(steps, files.clone(), pinned, &inputs)
                .await;
            rendered.map_err(|error| Reason::TemplateFailed.because(error))
        };
        let rendered = run(&app.spec.template).await?;
        let mut trusted = app.spec.template.clone();
        if !untrusted.is_empty() {
            let sources = trusted.iter_mut().filter_map(|step| step.values_from());
            sources.for_each(|sources| {
                sources.retain(|source| *source != ValuesFrom::file(untrusted));
            });
            if trusted == app.spec.template {
                return Reason::InvalidSpec.fail(format!(
                    "{} names the path {untrusted}, which no valuesFrom has",
                    annotation::UNTRUSTED_VALUES
                ));
            }
            same_objects(&rendered, run(&trusted).await?)?;
        }
        Ok(rendered)
    };
    sync.run(context, (&app.spec, &inputs, untrusted), template)
        .await
}

/// The App of a PackageInstall hears of a changed Secret as soon as that does, so it checks too.
fn check_values(context: &Context, app: &App, inputs: &Inputs) -> Result<()> {
    let [name, version] = [annotation::PACKAGE_NAME, annotation::PACKAGE_VERSION]
        .map(|key| app.annotations().get(key));
    let (Some(name), Some(version), Some(install)) =
        (name, version, context.installs.cache.last_read(&app.key()))
    else {
        return Ok(());
    };
    let visible = context
        .catalog
        .visible(&context.namespaces, &app.key().namespace, name);
    let Some(package) = visible.iter().find(|package| package.version == *version) else {
        return Ok(());
    };
    let secrets = values::secrets(&install).map(|name| Some((name, inputs.secrets.get(name)?)));
    // The two differ while an edit of the PackageInstall is on its way here.
    secrets
        .collect::<Option<Vec<_>>>()
        .map_or(Ok(()), |secrets| values::check(package, &secrets))
}

fn same_objects(given: &Rendered, trusted: Rendered) -> Result<()> {
    let [given, trusted] = [given.documents.clone(), trusted.documents].map(flatten);
    let (given, trusted) = (deploy::outline(given)?, deploy::outline(trusted)?);
    let added = given
        .iter()
        .filter(|(name, rules)| trusted.get(*name) != Some(rules));
    match some_of(added.map(|(name, _)| name)) {
        added if added.is_empty() => Ok(()),
        added => Reason::InvalidValues.fail(format!(
            "the values may not add or move an object, or change how one is deployed: {added}"
        )),
    }
}
