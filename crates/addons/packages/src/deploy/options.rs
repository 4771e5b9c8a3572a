//! The options of a deploy, from its fields and from kapp's flags.

use std::collections::BTreeMap;
use std::time::Duration;

use kbind_api::packages::{App, Kapp, annotation};
use kube::ResourceExt;

use super::manifest::Manifest;
use crate::error::{Reason, Result};

/// Flags that only tune kapp's output or speed, or that ask for what is always done.
const WITHOUT_EFFECT: &str = "app-changes-max-to-keep apply-check-interval apply-concurrency apply-exit-status apply-timeout \
    color dangerous-ignore-failing-api-services dangerous-scope-to-fallback-allowed-namespaces debug \
    diff-against-last-applied diff-changes diff-context diff-exit-status diff-line-numbers diff-mask diff-summary \
    existing-non-labeled-resources-check-concurrency exit-early-on-apply-error exit-early-on-wait-error json \
    kube-api-burst kube-api-qps logs logs-all tty wait-check-interval wait-concurrency wait-ignored wait-resource-timeout";
const FILTERS: [&str; 7] = [
    "kind",
    "name",
    "ns",
    "kind-name",
    "kind-ns",
    "kind-ns-name",
    "labels",
];

#[expect(clippy::struct_excessive_bools, reason = "each is a flag of its own")]
#[derive(Default)]
pub struct Options {
    pub waits: bool,
    pub wait_timeout: Duration,
    /// A deletion also takes what controllers have made with the App's label.
    pub apply_ignored: bool,
    pub update_strategy: String,
    pub never_prunes: bool,
    /// It only reports what it would change.
    pub is_preview: bool,
    pub into_namespace: String,
    pub namespace_map: BTreeMap<String, String>,
    pub record_labels: BTreeMap<String, String>,
    /// It takes over an object that belongs to no App.
    pub adopts: bool,
    /// It takes over an object of another App.
    pub overrides_ownership: bool,
    pub allows_empty: bool,
    pub keeps_data: bool,
    filters: BTreeMap<String, Vec<String>>,
}

impl Options {
    pub fn for_deploy(app: &App) -> Result<Self> {
        let [deploy] = &app.spec.deploy[..] else {
            return Reason::InvalidSpec
                .fail("spec.deploy must have exactly one entry, such as `- kapp: {}`");
        };
        let kapp = deploy
            .kapp
            .as_ref()
            .ok_or_else(|| Reason::InvalidSpec.because("spec.deploy[0] must set kapp"))?;
        let mut options = Self::parse(&kapp.raw_options)?;
        if !kapp.into_ns.is_empty() {
            options.into_namespace.clone_from(&kapp.into_ns);
        }
        options
            .namespace_map
            .extend(pairs("mapNs", kapp.map_ns.iter().map(String::as_str))?);
        options.keeps_data = app.annotations().contains_key(annotation::KEEP_DATA);
        options.is_preview |= app.annotations().contains_key(annotation::PREVIEW_OF);
        // A mistake in these would otherwise show only when the App is deleted.
        Self::for_delete(app)?;
        Ok(options)
    }

    pub fn for_delete(app: &App) -> Result<Self> {
        let kapp: Option<&Kapp> = app
            .spec
            .deploy
            .first()
            .and_then(|deploy| deploy.kapp.as_ref());
        Self::parse(
            kapp.and_then(|kapp| kapp.delete.as_ref())
                .map_or(&[], |it| &it.raw_options),
        )
    }

    fn parse(flags: &[String]) -> Result<Self> {
        let mut options = Self {
            waits: true,
            wait_timeout: Duration::from_mins(15),
            adopts: true,
            ..Self::default()
        };
        for flag in flags {
            let (flag, value) = flag.trim().split_once('=').unwrap_or((flag.trim(), "true"));
            let invalid =
                |why: &str| Reason::InvalidSpec.because(format!("rawOptions: {flag} {why}"));
            let switch = || {
                value
                    .to_lowercase()
                    .parse::<bool>()
                    .map_err(|_| invalid("takes true or false"))
            };
            match flag.strip_prefix("--").unwrap_or_default() {
                "wait" => options.waits = switch()?,
                "wait-timeout" => {
                    options.wait_timeout =
                        kbind_api::duration::parse(value).map_err(|why| invalid(&why))?;
                }
                "apply-ignored" => options.apply_ignored = switch()?,
                "apply-default-update-strategy" => value.clone_into(&mut options.update_strategy),
                "patch" => options.never_prunes = switch()?,
                "diff-run" => options.is_preview = switch()?,
                "into-ns" => value.clone_into(&mut options.into_namespace),
                "map-ns" => options.namespace_map.extend(pairs(flag, value.split(','))?),
                "labels" => options.record_labels.extend(pairs(flag, value.split(','))?),
                "existing-non-labeled-resources-check" => options.adopts = switch()?,
                "dangerous-override-ownership-of-existing-resources" => {
                    options.overrides_ownership = switch()?;
                }
                "dangerous-allow-empty-list-of-resources" => options.allows_empty = switch()?,
                name if name
                    .strip_prefix("filter-")
                    .is_some_and(|it| FILTERS.contains(&it)) =>
                {
                    options
                        .filters
                        .entry(name.to_owned())
                        .or_default()
                        .extend(value.split(',').map(Into::into));
                }
                name if WITHOUT_EFFECT.split_whitespace().any(|known| known == name) => {}
                _ => {
                    return Reason::InvalidSpec.fail(format!(
                        "Unexpected flag '{flag}' specified (either forbidden or unknown)"
                    ));
                }
            }
        }
        Ok(options)
    }

    /// Whether the filters let the deploy touch this object.
    pub fn selects(&self, object: &Manifest) -> bool {
        let (place, name, labels) = (
            &object.id.place,
            &object.id.name,
            &object.value["metadata"]["labels"],
        );
        self.filters.iter().all(|(filter, allowed)| {
            let parts = filter.split('-').skip(1).map(|part| match part {
                "kind" => place.kind.as_str(),
                "ns" => &place.namespace,
                _ => name,
            });
            let own = parts.collect::<Vec<_>>().join("/");
            allowed
                .iter()
                .any(|it| match (filter.as_str(), it.split_once('=')) {
                    ("filter-labels", Some((key, value))) => match key.strip_suffix('!') {
                        Some(key) => labels[key] != value,
                        None => labels[key] == value,
                    },
                    ("filter-labels", None) => {
                        labels.get(it.trim_start_matches('!')).is_some() != it.starts_with('!')
                    }
                    _ => *it == own,
                })
        })
    }
}

fn pairs<'a>(name: &str, texts: impl Iterator<Item = &'a str>) -> Result<Vec<(String, String)>> {
    let pair = |text: &str| {
        text.split_once('=')
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
    };
    let pairs = texts.map(pair).collect::<Option<_>>();
    pairs.ok_or_else(|| {
        Reason::InvalidSpec.because(format!("each entry of {name} must be like a=b"))
    })
}
