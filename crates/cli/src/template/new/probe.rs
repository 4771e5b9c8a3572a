//! Renders a chart or a package with one value changed at a time, to see what a tenant could do with it.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kbind_api::packages::{AppSpec, ValuesFrom};
use kbind_render::{changed_fields, flatten};
use serde_json::{Value, json};

use super::source::Source;
use super::values::{Leaf, nest};
use crate::failure::{Failure, Result};
use crate::screen::Step;

const AT_ONCE: usize = 4;
/// Fields that decide what runs, with which rights, where, and what it can read or is reached by.
const SENSITIVE: &str = "image imagePullSecrets command securityContext serviceAccountName automountServiceAccountToken \
    volumes volumeName storageClassName dataSource secretKeyRef secretRef secretName configMapKeyRef configMapRef \
    nodeName nodeSelector tolerations affinity priorityClassName runtimeClassName shareProcessNamespace \
    rules subjects roleRef selector podSelector externalName externalIPs loadBalancerIP nodePort ownerReferences finalizers";

/// Objects by their API version, kind, namespace and name.
pub type Objects = BTreeMap<[String; 4], Value>;

/// What changing a value does, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    None,
    Harmless,
    Fails,
    Sensitive(String),
    Objects,
}

/// Adds a source of values to the step that takes them.
pub fn add_values(spec: &mut AppSpec, source: ValuesFrom) -> Result<()> {
    let values = spec.template.iter_mut().find_map(|step| step.values_from());
    values
        .ok_or_else(|| Failure::new("the package has no template step that takes values"))?
        .push(source);
    Ok(())
}

pub struct Probe<'a> {
    source: &'a Source,
    fixed: &'a Value,
    pub objects: Objects,
}

impl<'a> Probe<'a> {
    pub async fn new(source: &'a Source, fixed: &'a Value) -> Result<Self> {
        let mut probe = Self {
            source,
            fixed,
            objects: Objects::new(),
        };
        probe.objects = probe
            .render(&json!({}))
            .await
            .map_err(|failure| failure.next("If it lacks a value, give that with --set."))?;
        Ok(probe)
    }

    async fn render(&self, order: &Value) -> Result<Objects> {
        let (mut spec, mut files) = (self.source.spec.clone(), self.source.files.clone());
        // Pinning images changes no name, and would ask a registry each time.
        spec.template.retain(|step| step.kbld.is_none());
        for (path, values) in [
            ("kbind/fixed.json", self.fixed),
            ("kbind/order.json", order),
        ] {
            files.insert(path, values.to_string())?;
            add_values(&mut spec, ValuesFrom::file(path))?;
        }
        let rendered = self
            .source
            .renderer
            .template(
                &spec.template,
                files,
                &self.source.pinned,
                &self.source.inputs,
            )
            .await?;
        let objects = flatten(rendered.documents)
            .into_iter()
            .filter(|it| it["metadata"]["name"].is_string() && !kbind_render::is_other_hook(it));
        let key = |it: &Value| {
            [
                "/apiVersion",
                "/kind",
                "/metadata/namespace",
                "/metadata/name",
            ]
            .map(|at| {
                it.pointer(at)
                    .and_then(Value::as_str)
                    .unwrap_or_default()
                    .to_owned()
            })
        };
        let is_steering = |api: &str| {
            ["kapp.k14s.io/", "kbld.k14s.io/", "imgpkg.carvel.dev/"]
                .iter()
                .any(|group| api.starts_with(group))
        };
        Ok(objects
            .map(|it| (key(&it), it))
            .filter(|([api, ..], _)| !is_steering(api))
            .collect())
    }

    /// The fields that differ between two renders with the same values.
    async fn unstable(&self, order: &Value) -> Result<Vec<String>> {
        let (first, second) = tokio::try_join!(self.render(order), self.render(order))?;
        let fields = first.iter().flat_map(|(key, object)| {
            let fields = changed_fields(object, second.get(key).unwrap_or(&Value::Null));
            fields
                .into_iter()
                .map(move |field| format!("{field} of {} {}", key[1], key[3]))
        });
        Ok(fields.collect())
    }

    /// Refuses output that is random, which would change a password at every render.
    pub async fn require_stable(&self, leaves: &[Leaf]) -> Result<()> {
        let unstable = self.unstable(&json!({})).await?;
        let Some(first) = unstable.first() else {
            return Ok(());
        };
        let mut flags = Vec::new();
        for leaf in leaves.iter().filter(|leaf| leaf.may_be_password()) {
            if self
                .unstable(&nest([(&leaf.path, json!("sample"))]))
                .await
                .is_ok_and(|left| left.len() < unstable.len())
            {
                flags.push(format!("--password {}", leaf.name()));
            }
        }
        let next = match &flags[..] {
            [] => "Fix the value that it comes from with --set, or feed it from a Password with --password.".into(),
            flags => format!("Feed it from a Password, which is made once: add {}.", flags.join(" ")),
        };
        Err(Failure::new(format!(
            "two renders differ in {first}, so it would change at every upgrade"
        ))
        .next(next))
    }

    /// The effect of changing all of them at once.
    pub async fn together(&self, leaves: &[&Leaf]) -> Effect {
        self.effect(&nest(
            leaves
                .iter()
                .filter_map(|leaf| Some((&leaf.path, leaf.other_values().pop()?))),
        ))
        .await
    }

    async fn worst(&self, leaf: &Leaf) -> Effect {
        let mut worst = Effect::None;
        for value in leaf.other_values() {
            worst = worst.max(self.effect(&nest([(&leaf.path, value)])).await);
        }
        worst
    }

    async fn effect(&self, order: &Value) -> Effect {
        let Ok(changed) = self.render(order).await else {
            return Effect::Fails;
        };
        if !changed.keys().eq(self.objects.keys()) {
            return Effect::Objects;
        }
        let pairs = self.objects.iter().zip(changed.values());
        let mut fields = pairs
            .flat_map(|((key, old), new)| {
                changed_fields(old, new)
                    .into_iter()
                    .map(move |field| (&key[1], field))
            })
            .peekable();
        let is_word = |word: &str| {
            word.starts_with("host") || SENSITIVE.split_whitespace().any(|it| it == word)
        };
        let is_sensitive = |(kind, field): &(&String, String)| {
            let is_data = field.starts_with("data.") || field.starts_with("stringData.");
            !is_data
                && (field.split(['.', '[']).any(is_word)
                    || field.contains("k14s.io/")
                    || *kind == "NetworkPolicy"
                    || field == "spec.type")
        };
        if fields.peek().is_none() {
            return Effect::None;
        }
        fields
            .find(is_sensitive)
            .map_or(Effect::Harmless, |(kind, field)| {
                Effect::Sensitive(format!("{field} of a {kind}"))
            })
    }

    /// The effect of each value by itself.
    pub async fn effects(&self, leaves: &[&Leaf]) -> Vec<Effect> {
        let _step = Step::begin(&format!(
            "Trying {}",
            crate::screen::text::count(leaves.len(), "value")
        ));
        stream::iter(leaves)
            .map(|leaf| self.worst(leaf))
            .buffered(AT_ONCE)
            .collect()
            .await
    }
}
