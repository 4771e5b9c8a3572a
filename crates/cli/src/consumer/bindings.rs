//! The Connections and bindings of a cluster, and which of them a name means.

use std::time::Duration;

use clap::Args;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kbind_api::conditions::{self, Condition, Reason};
use kbind_api::core::{Binding, BindingSpec, BindingStatus, BoundApi, ClusterBinding, Connection};
use kube::ResourceExt;
use serde::Serialize;

use super::SEE_CHECK;
use crate::cluster::{Cluster, Ref, decode};
use crate::failure::{Failure, Result, tolerate};
use crate::options;
use crate::wait::{self, Poll};

/// A Binding or a ClusterBinding.
#[derive(Clone)]
pub struct Bound {
    pub at: Ref,
    pub metadata: ObjectMeta,
    pub spec: BindingSpec,
    pub status: BindingStatus,
}

/// An object's Ready condition, as of its current spec.
#[derive(Serialize)]
pub struct Readiness {
    pub ready: bool,
    pub reason: String,
    pub message: String,
    /// Whether a service has looked at the current spec at all.
    #[serde(skip)]
    pub observed: bool,
}

/// What a cluster has bound.
pub struct Setup {
    pub context: String,
    pub connections: Vec<Connection>,
    pub bindings: Vec<Bound>,
}

/// Some bindings, or all of them.
#[derive(Args)]
pub struct Filter {
    /// A binding, a Connection or an Export; by default all
    pub name: Option<String>,
    /// Only Bindings in this namespace
    #[arg(short, long, value_parser = options::namespace)]
    pub namespace: Option<String>,
}

/// One binding.
#[derive(Args)]
pub struct Target {
    /// The binding, or its Connection or Export
    pub name: String,
    /// The namespace of a Binding
    #[arg(short, long, value_parser = options::namespace)]
    pub namespace: Option<String>,
}

impl Readiness {
    pub fn of(metadata: &ObjectMeta, conditions: &[Condition]) -> Self {
        let current = |c: &&Condition| {
            c.observed_generation
                .is_none_or(|seen| Some(seen) >= metadata.generation)
        };
        match conditions::find(conditions, conditions::READY).filter(current) {
            Some(c) => Self {
                ready: c.status == "True",
                reason: c.reason.clone(),
                message: c.message.clone(),
                observed: true,
            },
            None => Self {
                ready: false,
                reason: Reason::Pending.to_string(),
                message: "no controller has reported on it yet".into(),
                observed: false,
            },
        }
    }

    pub fn connection(connection: &Connection) -> Self {
        Self::of(
            &connection.metadata,
            connection
                .status
                .as_ref()
                .map_or(&[], |status| &status.conditions),
        )
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }
}

impl Bound {
    /// The binding as it is now, if it is still there.
    pub async fn read(cluster: &Cluster, at: &Ref) -> Result<Option<Self>> {
        let Some(mut object) = cluster.get(at).await? else {
            return Ok(None);
        };
        Ok(Some(Self {
            at: at.clone(),
            metadata: decode(object["metadata"].take())?,
            spec: decode(object["spec"].take())?,
            status: decode::<Option<_>>(object["status"].take())?.unwrap_or_default(),
        }))
    }

    pub fn readiness(&self) -> Readiness {
        Readiness::of(&self.metadata, &self.status.conditions)
    }

    /// What a rule selects although it is never synced, where no object depends on it.
    pub fn skipped(&self) -> Option<&str> {
        conditions::find(&self.status.conditions, conditions::SYNCED)
            .filter(|synced| synced.status == "True")
            .filter(|synced| synced.reason == Reason::RelatedSkipped.as_str())
            .map(|synced| synced.message.as_str())
    }

    pub fn connection(&self) -> &str {
        &self.spec.connection_ref.name
    }

    pub fn apis(&self) -> impl Iterator<Item = &BoundApi> {
        self.status.bound_apis.iter()
    }

    /// How to name it to another command.
    pub fn arguments(&self) -> String {
        let namespace = self
            .at
            .namespace()
            .map(|namespace| format!(" -n {namespace}"));
        self.at.name().to_owned() + &namespace.unwrap_or_default()
    }

    /// Waits until `missing` has nothing more to say, and gives the binding as it is then.
    pub async fn until(
        &self,
        cluster: &Cluster,
        what: &str,
        timeout: Duration,
        missing: impl Fn(&Self) -> Option<String>,
    ) -> Result<Self> {
        wait::until(what, timeout, SEE_CHECK, async || {
            let Some(now) = Self::read(cluster, &self.at).await? else {
                return Err(
                    Failure::new(format!("{} was deleted meanwhile", self.at)).next(SEE_CHECK)
                );
            };
            Ok(missing(&now).map_or(Poll::Done(now), Poll::Pending))
        })
        .await
    }
}

impl Setup {
    /// With a namespace, someone who may read only that namespace gets its Bindings.
    pub async fn read(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        let excused: &[u16] = if namespace.is_some() { &[403] } else { &[] };
        let connections = tolerate(excused, cluster.list_as(None, "").await)?.unwrap_or_default();
        let wide = tolerate(excused, cluster.list_as::<ClusterBinding>(None, "").await)?
            .unwrap_or_default();
        let narrow = match tolerate(excused, cluster.list_as::<Binding>(None, "").await)? {
            Some(all) => all,
            None => cluster.list_as(namespace, "").await?,
        };
        let bound = |at, metadata, spec, status: Option<_>| Bound {
            at,
            metadata,
            spec,
            status: status.unwrap_or_default(),
        };
        let wide = wide
            .into_iter()
            .map(|b| bound(Ref::to(&b), b.metadata, b.spec.0, b.status));
        let narrow = narrow
            .into_iter()
            .map(|b| bound(Ref::to(&b), b.metadata, b.spec, b.status));
        Ok(Self {
            context: cluster.context.clone(),
            connections,
            bindings: wide.chain(narrow).collect(),
        })
    }

    pub fn connection(&self, name: &str) -> Option<&Connection> {
        self.connections
            .iter()
            .find(|connection| connection.name_any() == name)
    }

    pub fn bindings_of<'a>(&'a self, connection: &'a str) -> impl Iterator<Item = &'a Bound> {
        self.bindings
            .iter()
            .filter(move |binding| binding.connection() == connection)
    }

    /// The bindings that a name means. Its own name counts before a Connection's or an Export's.
    pub fn select(&self, name: Option<&str>, namespace: Option<&str>) -> Result<Vec<&Bound>> {
        let here = self
            .bindings
            .iter()
            .filter(|b| namespace.is_none() || b.at.namespace() == namespace);
        let Some(name) = name else {
            return Ok(here.collect());
        };
        let ways: [fn(&Bound) -> &str; 3] = [
            |b| b.at.name(),
            Bound::connection,
            |b| export_of(b.at.name()),
        ];
        let mut found = ways
            .iter()
            .map(|way| here.clone().filter(|b| way(b) == name).collect::<Vec<_>>());
        found.find(|found| !found.is_empty()).ok_or_else(|| {
            let place = namespace
                .map(|namespace| format!(" in the namespace {namespace}"))
                .unwrap_or_default();
            Failure::new(format!(
                "the context {} has no binding {name}{place}",
                self.context
            ))
            .suggest(name, here.map(|b| export_of(b.at.name())))
            .next("`kbind status` lists what is bound; --context chooses another cluster.")
        })
    }

    pub fn one(&self, target: &Target) -> Result<&Bound> {
        let found = self.select(Some(&target.name), target.namespace.as_deref())?;
        // A ClusterBinding has no namespace to tell it from Bindings of the same name.
        let exact = found
            .iter()
            .find(|b| b.at.namespace().is_none() && b.at.name() == target.name);
        match (&found[..], exact) {
            ([one], _) | (_, Some(one)) => Ok(one),
            _ => {
                let names: Vec<_> = found
                    .iter()
                    .map(|b| format!("`{}`", b.arguments()))
                    .collect();
                Err(Failure::new(format!(
                    "{} could mean {} bindings",
                    target.name,
                    names.len()
                ))
                .next(format!("Name one: {}.", names.join(", "))))
            }
        }
    }
}

/// The Export in a bundle's name, which is `<export>-<10 hex digits>`; any other name as it is.
pub fn export_of(name: &str) -> &str {
    match name.rsplit_once('-') {
        Some((export, hash)) if hash.len() == 10 && hash.bytes().all(|b| b.is_ascii_hexdigit()) => {
            export
        }
        _ => name,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use kbind_api::core::{ApiRef, ConnectionRef};

    use super::*;

    pub fn binding(namespace: Option<&str>, name: &str, connection: &str) -> Bound {
        let spec = BindingSpec {
            connection_ref: ConnectionRef {
                name: connection.into(),
            },
            apis: vec![ApiRef {
                name: "dbs.example.com".into(),
            }],
            ..BindingSpec::default()
        };
        let at = Ref::of::<Binding>(namespace, name);
        Bound {
            at,
            metadata: ObjectMeta::default(),
            spec,
            status: BindingStatus::default(),
        }
    }

    #[test]
    fn a_name_means_one_binding_or_the_command_does_not_guess() {
        let bindings = vec![
            binding(None, "pg-0123456789", "pg-0123456789"),
            binding(Some("web"), "pg-0123456789", "pg-0123456789"),
            binding(None, "pg-backup-aaaaaaaaaa", "pg-backup-aaaaaaaaaa"),
            binding(None, "mine", "lab"),
        ];
        let setup = Setup {
            context: "dev".into(),
            connections: Vec::new(),
            bindings,
        };
        let one = |name: &str, namespace: Option<&str>| {
            let target = Target {
                name: name.into(),
                namespace: namespace.map(Into::into),
            };
            setup
                .one(&target)
                .map(Bound::arguments)
                .map_err(|failure| failure.next.join(" "))
        };
        assert_eq!(one("pg", Some("web")).unwrap(), "pg-0123456789 -n web");
        assert_eq!(one("pg-0123456789", None).unwrap(), "pg-0123456789");
        assert_eq!(one("pg-backup", None).unwrap(), "pg-backup-aaaaaaaaaa");
        assert_eq!(one("lab", None).unwrap(), "mine");
        assert_eq!(
            one("pg", None).unwrap_err(),
            "Name one: `pg-0123456789`, `pg-0123456789 -n web`."
        );
        assert!(
            one("pg-bakup", None)
                .unwrap_err()
                .starts_with("Did you mean pg-backup?")
        );
        assert!(one("mine", Some("web")).is_err());
    }
}
