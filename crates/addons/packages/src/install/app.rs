//! The App that a PackageInstall makes of a Package.

use kbind_api::packages::{
    App, AppSpec, FolderRef, LocalRef, PackageInstall, PackageInstallSpec, PathsFrom, TemplateStep,
    ValuesFrom, annotation,
};
use kube::{Resource, ResourceExt};

use crate::catalog::Package;
use crate::error::{Reason, Result};
use crate::values;

const EXTENSION: &str = "ext.packaging.carvel.dev/";

/// What decides who deploys, and what a deletion does.
pub fn pass_identity(install: &PackageInstallSpec, app: &mut AppSpec) {
    app.service_account_name
        .clone_from(&install.service_account_name);
    app.cluster.clone_from(&install.cluster);
    app.noop_delete = install.noop_delete;
}

/// It keeps the metadata of the `live` App, which it takes over.
pub fn wanted(install: &PackageInstall, package: &Package, live: Option<&App>) -> Result<App> {
    let package_spec = package.spec()?;
    let AppSpec {
        fetch,
        template,
        deploy,
        ..
    } = package_spec.template.spec;
    let sync_period = Some(&*install.spec.sync_period)
        .filter(|it| !it.is_empty())
        .unwrap_or("10m0s")
        .to_owned();
    let default_namespace = install.spec.default_namespace.clone();
    let mut app = App::new(
        &install.name_any(),
        AppSpec {
            fetch,
            template,
            deploy,
            sync_period,
            default_namespace,
            ..AppSpec::default()
        },
    );
    pass_identity(&install.spec, &mut app.spec);
    add_values(install, &mut app.spec.template)?;
    add_extensions(install, &mut app.spec);

    if let Some(live) = live {
        app.metadata = live.metadata.clone();
    }
    app.metadata.namespace = install.namespace();
    let owners = app.owner_references_mut();
    if let Some(other) = owners
        .iter()
        .find(|it| it.controller == Some(true) && it.kind != "PackageInstall")
    {
        return Reason::DeployFailed.fail(format!(
            "the App of this name belongs to {} {}",
            other.kind, other.name
        ));
    }
    if !owners
        .iter()
        .any(|it| Some(&it.uid) == install.metadata.uid.as_ref())
    {
        owners.retain(|it| it.kind != "PackageInstall");
        owners.extend(install.controller_owner_ref(&()));
    }
    let marks = app.annotations_mut();
    marks.insert(annotation::PACKAGE_NAME.into(), package_spec.ref_name);
    marks.insert(annotation::PACKAGE_VERSION.into(), package.version.clone());
    for key in [annotation::KEEP_DATA, annotation::PREVIEW_OF] {
        marks.remove(key);
        marks.extend(
            install
                .annotations()
                .get(key)
                .map(|value| (key.to_owned(), value.clone())),
        );
    }
    Ok(app)
}

/// The values of the annotation `name`, and of those with a suffix after a dot, in order.
fn extensions<'a>(
    install: &'a PackageInstall,
    name: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let prefix = format!("{EXTENSION}{name}");
    let is_meant = move |key: &str| {
        key.strip_prefix(&prefix)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    install
        .annotations()
        .iter()
        .filter(move |(key, _)| is_meant(key))
        .map(|(_, value)| value.as_str())
}

fn overlay(secret: &str) -> PathsFrom {
    PathsFrom {
        secret_ref: Some(FolderRef {
            name: secret.into(),
            ..FolderRef::default()
        }),
        config_map_ref: None,
    }
}

fn add_values(install: &PackageInstall, steps: &mut [TemplateStep]) -> Result<()> {
    if values::secrets(install).count() < install.spec.values.len() {
        return Reason::InvalidSpec.fail("each of spec.values must set secretRef");
    } else if install.spec.values.is_empty() {
        return Ok(());
    }
    let first = steps
        .iter()
        .position(|step| step.ytt.is_some() || step.helm_template.is_some());
    let Some(first) = first.or(steps.iter().position(|step| step.cue.is_some())) else {
        return Reason::InvalidValues.fail("the Package has no template step that takes values");
    };
    let (step, secrets) = (&mut steps[first], values::secrets(install));
    match (
        &mut step.ytt,
        extensions(install, "ytt-data-values-overlays").next(),
    ) {
        (Some(ytt), Some(_)) => ytt
            .inline
            .get_or_insert_default()
            .paths_from
            .extend(secrets.map(overlay)),
        _ => step
            .values_from()
            .unwrap_or(&mut Vec::new())
            .extend(secrets.map(ValuesFrom::secret)),
    }
    Ok(())
}

fn add_extensions(install: &PackageInstall, app: &mut AppSpec) {
    if let Some(ytt) = app.template.iter_mut().find_map(|step| step.ytt.as_mut()) {
        for secret in extensions(install, "ytt-paths-from-secret-name") {
            ytt.inline
                .get_or_insert_default()
                .paths_from
                .push(overlay(secret));
        }
    }
    if let Some(helm) = app
        .template
        .iter_mut()
        .find_map(|step| step.helm_template.as_mut())
    {
        extensions(install, "helm-template-name").for_each(|name| helm.name = name.into());
        extensions(install, "helm-template-namespace")
            .for_each(|name| helm.namespace = name.into());
        helm.values_from.extend(
            extensions(install, "helm-template-values-from-secret-name").map(ValuesFrom::secret),
        );
    }
    for (index, source) in app.fetch.iter_mut().enumerate() {
        if let Some((place, name)) = source
            .secret_ref()
            .zip(extensions(install, &format!("fetch-{index}-secret-name")).next())
        {
            *place = Some(LocalRef::new(name));
        }
    }
}
