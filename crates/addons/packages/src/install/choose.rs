//! Which version a PackageInstall gets.

use kbind_api::packages::{App, Constraints, KAPP_CONTROLLER_VERSION, PackageInstall, annotation};
use kbind_client::Item;
use kbind_render::versions;
use kube::ResourceExt;

use crate::catalog::Package;
use crate::context::{Context, Kind};
use crate::error::{Reason, Result, some_of};
use crate::{identity, inputs};

/// The highest version that fits, unless that is lower than `attempted` or than the App's.
pub async fn version(
    context: &Context,
    install: &PackageInstall,
    app: Option<&App>,
    attempted: &str,
) -> Result<Package> {
    let reference = install
        .spec
        .package_ref
        .as_ref()
        .filter(|it| !it.ref_name.is_empty());
    let Some((name, Some(selection))) = reference.map(|it| (&it.ref_name, &it.version_selection))
    else {
        return Reason::InvalidSpec.fail("spec.packageRef needs a refName and a versionSelection");
    };
    let namespace = install.key().namespace;
    let visible = context
        .catalog
        .visible(&context.namespaces, &namespace, name);
    if visible.is_empty() {
        return Reason::NoVersion.fail(format!("Package {name} was not found; `kubectl get packages -n {namespace}` lists those that are here"));
    }
    let all = some_of(visible.iter().rev().map(|package| &package.version));
    let fitting = versions::select(selection, visible, |package| &package.version);
    let mut refusals = Vec::new();
    for package in fitting.map_err(|error| {
        Reason::InvalidSpec.because(format!("spec.packageRef.versionSelection: {error}"))
    })? {
        match refusal(context, install, &package).await? {
            Some(why) => refusals.push(format!("{} {why}", package.version)),
            None => {
                return no_downgrade(install, name, app, attempted, &package.version)
                    .map(|()| package);
            }
        }
    }
    let why = if refusals.is_empty() {
        format!("it has {all}")
    } else {
        some_of(refusals)
    };
    Reason::NoVersion.fail(format!(
        "no version of Package {name} fits {:?}: {why}",
        selection.constraints
    ))
}

/// Why the Package does not work on this cluster.
async fn refusal(
    context: &Context,
    install: &PackageInstall,
    package: &Package,
) -> Result<Option<String>> {
    let spec = package.spec()?;
    let applying = |range: Option<Constraints>, what: &str| {
        let is_ignored = install.annotations().contains_key(&format!(
            "packaging.carvel.dev/ignore-{what}-version-selection"
        ));
        range
            .map(|it| it.constraints)
            .filter(|it| !is_ignored && !it.is_empty())
    };
    let misfit = |what: &str, range: &str, actual: &str| {
        let fits = versions::Constraints::parse(range)
            .ok()
            .zip(versions::parse(actual))
            .is_some_and(|(range, it)| range.allow(&it));
        (!fits).then(|| format!("needs {what} {range}, and this is {actual}"))
    };
    let own = applying(spec.kapp_controller_version_selection, "kapp-controller");
    let refusal = own.and_then(|range| misfit("kapp-controller", &range, KAPP_CONTROLLER_VERSION));
    let Some(range) =
        applying(spec.kubernetes_version_selection, "kubernetes").filter(|_| refusal.is_none())
    else {
        return Ok(refusal);
    };
    let (owner, spec) = ((Kind::PackageInstall, install.key()), &install.spec);
    let identity = identity::of(
        context,
        &owner,
        &spec.service_account_name,
        spec.cluster.as_ref(),
    )
    .await?;
    Ok(misfit(
        "Kubernetes",
        &range,
        &inputs::kubernetes_version(&identity.client).await?,
    ))
}

fn no_downgrade(
    install: &PackageInstall,
    name: &str,
    app: Option<&App>,
    attempted: &str,
    chosen: &str,
) -> Result<()> {
    let marked = |key: &str| {
        app.and_then(|app| app.annotations().get(key))
            .map(String::as_str)
    };
    let is_other = marked(annotation::PACKAGE_NAME).is_some_and(|installed| installed != name);
    // The App is written before the status is.
    let floor = [Some(attempted), marked(annotation::PACKAGE_VERSION)]
        .into_iter()
        .flatten()
        .filter_map(versions::parse)
        .max();
    match floor.filter(|floor| Some(floor) > versions::parse(chosen).as_ref()) {
        Some(floor) if !is_other && !install.annotations().contains_key(annotation::DOWNGRADABLE) => Reason::Downgrade.fail(format!(
            "version {chosen} would be a downgrade from {floor}; to allow that, add the annotation {}",
            annotation::DOWNGRADABLE
        )),
        _ => Ok(()),
    }
}
