//! The little that is kept of a CRD in this cluster.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition as Crd, CustomResourceDefinitionVersion,
};
use kbind_api::conditions::Reason;
use kbind_api::core::ExportedApi;
use kbind_api::names::annotation;
use kbind_client::{Api, Object};
use kbind_controller::Problem;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use crate::problem;
use crate::store::resources;

/// How the objects of one API are synced. A syncer starts anew when this changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The name of its CRD.
    pub api: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    /// kbind installed the CRD.
    pub ours: bool,
    pub status_subresource: bool,
    pub room: Option<Room>,
    /// The CRD's UID and generation: a new schema can default or prune what a cache holds.
    pub revision: (String, Option<i64>),
}

/// What a schema allows of our condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room {
    /// The fields of ours that a condition can have.
    pub fields: BTreeSet<&'static str>,
    /// The other fields that a status must have.
    pub required: Vec<String>,
}

impl Shape {
    pub fn resource(&self, client: &Client) -> Api {
        resources::named(
            client,
            &format!("{}/{}", self.group, self.version),
            &self.kind,
            &self.plural,
        )
    }
}

pub struct Local {
    pub uid: String,
    /// The `resourceVersion` that the metadata cache showed when the CRD was read.
    pub read_for: String,
    pub hash: String,
    pub is_secretgen: bool,
    /// Why the API server does not serve it.
    unserved: Option<Problem>,
    /// One for each served version, the storage version first.
    shapes: Vec<Shape>,
}

impl Local {
    pub async fn read(client: &Client, seen: &Object) -> Result<Option<Self>, Problem> {
        let crd = resources::crds(client).get::<Crd>(&seen.key).await;
        let crd =
            crd.map_err(|failure| problem::local(format!("read the CRD {}", seen.key), &failure))?;
        Ok(crd.map(|crd| {
            let mut versions: Vec<_> = crd
                .spec
                .versions
                .iter()
                .filter(|version| version.served)
                .collect();
            versions.sort_by_key(|version| !version.storage);
            Self {
                uid: crd.uid().unwrap_or_default(),
                read_for: seen.version.to_string(),
                hash: crd
                    .annotations()
                    .get(annotation::SCHEMA_HASH)
                    .cloned()
                    .unwrap_or_else(|| kbind_schema::hash(&crd)),
                // Carvel's have the same names, and not our category.
                is_secretgen: crd.spec.group.starts_with("secretgen.")
                    && crd
                        .spec
                        .names
                        .categories
                        .iter()
                        .flatten()
                        .any(|name| name == "kbind"),
                unserved: unserved(&crd),
                shapes: versions
                    .into_iter()
                    .map(|version| shape(&crd, version))
                    .collect(),
            }
        }))
    }

    /// Its names were refused, so it can have no objects.
    pub fn was_never_served(&self) -> bool {
        self.unserved
            .as_ref()
            .is_some_and(|problem| !problem.is_transient)
    }

    /// The version that the most providers serve, the earlier of them counting first.
    pub fn shape<'a>(
        &self,
        ours: bool,
        providers: impl Iterator<Item = &'a ExportedApi>,
    ) -> Result<Shape, Problem> {
        let has_choice = self.shapes.len() > 1;
        let providers: Vec<_> = providers.take_while(|_| has_choice).collect();
        let lacking = |shape: &&Shape| {
            providers
                .iter()
                .map(|api| !api.versions.contains(&shape.version))
                .collect::<Vec<_>>()
        };
        match (&self.unserved, self.shapes.iter().min_by_key(lacking)) {
            (Some(problem), _) => Err(problem.clone()),
            (None, Some(shape)) => Ok(Shape {
                ours,
                ..shape.clone()
            }),
            (None, None) => Err(Problem::new(
                Reason::SchemaRefused,
                "the CRD in this cluster serves no version",
            )),
        }
    }
}

fn unserved(crd: &Crd) -> Option<Problem> {
    let conditions = || {
        crd.status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten())
    };
    let find = |type_: &str, status: &str| {
        conditions().find(|condition| condition.type_ == type_ && condition.status == status)
    };
    let name = crd.name_any();
    find("Established", "True")
        .is_none()
        .then(|| match find("NamesAccepted", "False") {
            Some(refusal) => {
                let why = refusal.message.as_deref().unwrap_or_default();
                Problem::new(
                    Reason::SchemaRefused,
                    format!("the CRD {name} clashes with another in this cluster: {why}"),
                )
            }
            None => Problem::transient(format!("the CRD {name} is not established yet")),
        })
}

fn shape(crd: &Crd, version: &CustomResourceDefinitionVersion) -> Shape {
    let schema = version
        .schema
        .as_ref()
        .and_then(|schema| schema.open_api_v3_schema.as_ref());
    let status = schema.and_then(|schema| schema.properties.as_ref()?.get("status"));
    let open = schema.and_then(|schema| schema.x_kubernetes_preserve_unknown_fields);
    Shape {
        api: crd.name_any(),
        group: crd.spec.group.clone(),
        version: version.name.clone(),
        kind: crd.spec.names.kind.clone(),
        plural: crd.spec.names.plural.clone(),
        namespaced: crd.spec.scope == "Namespaced",
        ours: false,
        status_subresource: version
            .subresources
            .as_ref()
            .is_some_and(|subresources| subresources.status.is_some()),
        room: room(&status.map_or_else(|| json!({OPEN: open}), |status| json!(status))),
        revision: (crd.uid().unwrap_or_default(), crd.metadata.generation),
    }
}

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
const FIELDS: [&str; 5] = ["type", "status", "reason", "message", "lastTransitionTime"];

/// What the schema of a status allows of our condition.
fn room(status: &Value) -> Option<Room> {
    let required = |schema: &Value| -> Vec<String> {
        schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| Some(name.as_str()?.to_owned()))
            .collect()
    };
    let open = json!({OPEN: true});
    let item = match &status["properties"]["conditions"] {
        Value::Null if status[OPEN] == true => &open,
        conditions => &conditions["items"],
    };
    let takes = |name: &&str| match &item["properties"][name] {
        Value::Null => item[OPEN] == true,
        field => field["type"] == "string" && (*name == "status" || field["enum"].is_null()),
    };
    let fields: BTreeSet<_> = FIELDS.into_iter().filter(takes).collect();
    let needed = required(item);
    let fits = needed
        .iter()
        .map(String::as_str)
        .chain(["type", "status"])
        .all(|name| fields.contains(name));
    fits.then(|| Room {
        fields,
        required: required(status)
            .into_iter()
            .filter(|name| name != "conditions")
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_condition_goes_only_where_the_schema_takes_it() {
        let text = json!({"type": "string"});
        let with = |item| {
            room(&json!({"required": ["phase"], "properties": {"conditions": {"items": item}}}))
        };
        let plain = with(
            json!({"properties": {"type": text, "status": text, "reason": {"type": "string", "enum": ["A"]}}}),
        );
        assert_eq!(
            plain,
            Some(Room {
                fields: ["status", "type"].into(),
                required: vec!["phase".into()]
            })
        );
        assert_eq!(
            with(
                json!({"properties": {"type": {"type": "string", "enum": ["Ready"]}, "status": text}})
            ),
            None
        );
        assert_eq!(
            with(json!({"required": ["severity"], "properties": {"type": text, "status": text}})),
            None
        );
        assert_eq!(room(&json!({"properties": {"phase": text}})), None);
        assert_eq!(room(&json!({OPEN: true})).unwrap().fields.len(), 5);
    }
}
