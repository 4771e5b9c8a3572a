//! Which changes wait for which.
//!
//! A change joins groups, and has rules that put it before or after the changes of a group. A rule
//! that is only advice is dropped where it would make a cycle.

use std::collections::{BTreeMap, BTreeSet};

use super::config::Config;
use super::manifest::{Manifest, text};
use crate::error::{Reason, Result, some_of};

const BUILT_IN: &str = "change-groups.kapp.k14s.io/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Upsert,
    Delete,
}

/// For each change, those that must be done first.
pub struct Order(Vec<BTreeSet<usize>>);

struct Rule {
    action: Action,
    is_before: bool,
    others: (Action, String),
    is_advice: bool,
}

impl Order {
    pub fn of(changes: &[(Action, &Manifest)], config: &Config) -> Result<Self> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for (index, (action, object)) in changes.iter().enumerate() {
            for group in groups(object, config) {
                members.entry((*action, group)).or_default().push(index);
            }
        }
        let (mut order, mut advice) = (
            Self(vec![BTreeSet::new(); changes.len()]),
            vec![Vec::new(); changes.len()],
        );
        for (index, (action, object)) in changes.iter().enumerate() {
            for rule in rules(object, config)?
                .iter()
                .filter(|rule| rule.action == *action)
            {
                for other in members
                    .get(&rule.others)
                    .into_iter()
                    .flatten()
                    .filter(|other| **other != index)
                {
                    let (later, first) = if rule.is_before {
                        (*other, index)
                    } else {
                        (index, *other)
                    };
                    if rule.is_advice {
                        advice[later].push(first);
                    } else {
                        order.0[later].insert(first);
                    }
                }
            }
        }
        let mut followers = vec![Vec::new(); changes.len()];
        for (later, firsts) in order.0.iter().enumerate() {
            for first in firsts {
                followers[*first].push(later);
            }
        }
        let cyclic = (0..changes.len()).filter(|index| reach(&followers, *index)[*index]);
        let cyclic: Vec<_> = cyclic.map(|index| &changes[index].1.id).collect();
        if !cyclic.is_empty() {
            return Reason::DeployFailed.fail(format!(
                "the change rules make a cycle: {}",
                some_of(cyclic)
            ));
        }
        for (later, firsts) in advice.into_iter().enumerate() {
            let follows = reach(&followers, later);
            for first in firsts {
                if !follows[first] && order.0[later].insert(first) {
                    followers[first].push(later);
                }
            }
        }
        Ok(order)
    }

    pub fn before(&self, change: usize) -> impl Iterator<Item = usize> {
        self.0[change].iter().copied()
    }

    /// Marks each change that one of `changes` waits for, directly or through others.
    pub fn needed_by(&self, changes: impl Iterator<Item = usize>) -> Vec<bool> {
        let (mut needed, mut next) = (vec![false; self.0.len()], changes.collect::<Vec<_>>());
        while let Some(change) = next.pop() {
            next.extend(
                self.before(change)
                    .filter(|first| !std::mem::replace(&mut needed[*first], true)),
            );
        }
        needed
    }
}

/// Marks each node that an edge or a path of them leads to from `start`.
fn reach(edges: &[Vec<usize>], start: usize) -> Vec<bool> {
    let (mut seen, mut next) = (vec![false; edges.len()], vec![start]);
    while let Some(node) = next.pop() {
        next.extend(
            edges[node]
                .iter()
                .filter(|other| !std::mem::replace(&mut seen[**other], true)),
        );
    }
    seen
}

/// The built-in groups of an object, without their prefix.
fn built_in(object: &Manifest) -> &'static [&'static str] {
    let place = &object.id.place;
    match (place.group.as_str(), place.kind.as_str()) {
        _ if place.is_crd() => &["crds", "crds-{crd-group}-{crd-kind}"],
        ("", "Namespace") => &["namespaces", "namespaces-{name}"],
        ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => &["rbac", "rbac-roles"],
        ("rbac.authorization.k8s.io", _) => &["rbac", "rbac-role-bindings"],
        ("", "ServiceAccount") => &["pod-related", "serviceaccount"],
        ("", "ConfigMap" | "Secret" | "ResourceQuota" | "LimitRange")
        | ("networking.k8s.io", "NetworkPolicy")
        | ("scheduling.k8s.io", "PriorityClass") => &["pod-related"],
        ("", "PersistentVolume" | "PersistentVolumeClaim") => &["storage"],
        ("storage.k8s.io", "StorageClass") => &["storage-class"],
        ("kappctrl.k14s.io", "App") => &["custom", "kapp-controller-app"],
        ("packaging.carvel.dev", "PackageInstall") => &["custom", "kapp-controller-packageinstall"],
        _ if place.is_custom() => &["custom"],
        _ => &[],
    }
}

fn groups(object: &Manifest, config: &Config) -> BTreeSet<String> {
    let own = built_in(object)
        .iter()
        .map(|name| format!("{BUILT_IN}{name}"));
    let bound = config
        .change_group_bindings
        .iter()
        .filter(|it| it.resource_matchers.allow(object))
        .map(|it| it.name.clone());
    own.chain(bound)
        .chain(object.options("change-group").map(Into::into))
        .map(|name| fill(&name, object))
        .collect()
}

fn rules(object: &Manifest, config: &Config) -> Result<Vec<Rule>> {
    let (place, groups) = (&object.id.place, built_in(object));
    let is = |group| groups.contains(&group);
    let is_base = is("rbac") || is("storage") || is("pod-related");
    let is_ordinary = !place.namespace.is_empty() && !is_base;
    // Each is: whether it applies, what it says, and whether it is only advice.
    let defaults = [
        (
            true,
            "upsert after upserting",
            "crds-{api-group}-{kind}",
            false,
        ),
        (
            true,
            "upsert after upserting",
            "namespaces-{namespace}",
            false,
        ),
        (
            is("rbac-role-bindings"),
            "upsert after upserting",
            "rbac-roles",
            true,
        ),
        (is_ordinary, "upsert after upserting", "rbac", true),
        (is_ordinary, "upsert after upserting", "storage", true),
        (is_ordinary, "upsert after upserting", "pod-related", true),
        (!is("custom"), "delete after deleting", "custom", true),
        (
            !is("custom") && !is("crds"),
            "delete after deleting",
            "crds",
            true,
        ),
        (
            is("serviceaccount"),
            "delete before deleting",
            "namespaces-{namespace}",
            true,
        ),
    ];
    let defaults = defaults.into_iter().filter(|(applies, ..)| *applies);
    let mut texts: Vec<_> = defaults
        .map(|(_, rule, group, is_advice)| (format!("{rule} {BUILT_IN}{group}"), is_advice))
        .collect();
    texts.extend(
        object
            .options("change-rule")
            .map(|rule| (rule.to_owned(), false)),
    );
    for binding in config
        .change_rule_bindings
        .iter()
        .filter(|it| it.resource_matchers.allow(object))
    {
        texts.extend(
            binding
                .rules
                .iter()
                .map(|rule| (rule.clone(), binding.ignore_if_cyclical)),
        );
    }
    let rules = texts.into_iter().map(|(rule, is_advice)| {
        let action = |word: &str| {
            if word.starts_with("upsert") {
                Action::Upsert
            } else {
                Action::Delete
            }
        };
        match rule.split_whitespace().collect::<Vec<_>>()[..] {
            [
                own @ ("upsert" | "delete"),
                time @ ("before" | "after"),
                other @ ("upserting" | "deleting"),
                group,
            ] => Ok(Rule {
                action: action(own),
                is_before: time == "before",
                others: (action(other), fill(group, object)),
                is_advice,
            }),
            _ => Reason::DeployFailed.fail(format!(
                "{}: the change rule {rule:?} is not like \"upsert after upserting GROUP\"",
                object.id
            )),
        }
    });
    rules.collect()
}

fn fill(name: &str, object: &Manifest) -> String {
    if !name.contains('{') {
        return name.to_owned();
    }
    let (place, spec) = (&object.id.place, &object.value["spec"]);
    let words = [
        ("{name}", object.id.name.as_str()),
        ("{namespace}", &place.namespace),
        ("{kind}", &place.kind),
        ("{api-group}", &place.group),
        ("{crd-kind}", text(&spec["names"]["kind"])),
        ("{crd-group}", text(&spec["group"])),
    ];
    words.iter().fold(name.to_owned(), |name, (word, value)| {
        name.replace(word, value)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::deploy::prepare;

    /// What each object waits for.
    fn order(action: Action, objects: &[(&str, &str, &str)]) -> Result<Vec<Vec<usize>>> {
        let document = |(index, (api_version, kind, rule)): (usize, &(&str, &str, &str))| {
            let mut annotations = serde_json::json!({"kapp.k14s.io/change-group": "{kind}"});
            if !rule.is_empty() {
                annotations["kapp.k14s.io/change-rule.a"] = (*rule).into();
            }
            let namespace = if *kind == "Namespace" { "" } else { "n0" };
            let metadata = serde_json::json!({"name": format!("n{index}"), "namespace": namespace, "annotations": annotations});
            serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
        };
        let manifests = prepare::manifests(objects.iter().enumerate().map(document).collect())?;
        let order = Order::of(
            &manifests.iter().map(|it| (action, it)).collect::<Vec<_>>(),
            &Config::default(),
        )?;
        Ok((0..objects.len())
            .map(|index| order.before(index).collect())
            .collect())
    }

    #[test]
    fn advice_yields_to_a_rule_and_two_rules_cannot() {
        let mut objects = [
            ("v1", "Namespace", ""),
            ("v1", "Secret", ""),
            ("apps/v1", "Deployment", ""),
        ];
        assert_eq!(
            order(Action::Upsert, &objects).unwrap(),
            [vec![], vec![0], vec![0, 1]]
        );
        objects[2].2 = "upsert before upserting Secret";
        assert_eq!(
            order(Action::Upsert, &objects).unwrap(),
            [vec![], vec![0, 2], vec![0]]
        );
        objects[1].2 = "upsert before upserting Deployment";
        assert!(
            order(Action::Upsert, &objects)
                .unwrap_err()
                .message
                .contains("cycle: Secret n0/n1; Deployment")
        );
    }

    #[test]
    fn custom_objects_go_before_their_operator() {
        let objects = [
            ("v1", "Namespace", ""),
            ("v1", "ServiceAccount", ""),
            ("example.com/v1", "Widget", ""),
        ];
        assert_eq!(
            order(Action::Delete, &objects).unwrap(),
            [vec![1, 2], vec![2], vec![]]
        );
    }
}
