//! One instance: what its Export's view picks out, its conditions, its spec and its status.

use askama::Template;
use axum::extract::{Path, Query};
use jiff::Timestamp;
use kbind_api::{gateway::Deletion, names::manager, tunnel::ObjectRef};
use kbind_bundle::yaml;
use kbind_client::{Api, Class, Failure, Key, Object, rest::escape};
use serde::Deserialize;
use serde_json::Value;

use super::{
    browse::Tile,
    page::{Frame, Page, ParsePermit, Viewer, render},
    text,
};
use crate::{
    app::{App, State},
    cache::{Row, view_values},
    catalog,
    error::{Error, quoted},
    grants,
    inventory::Usage,
    view::{self, Cell, View},
};

/// A cell of a view, filled in.
pub struct FilledCell {
    pub label: String,
    pub look: String,
    pub text: Option<String>,
    pub link: Option<String>,
}

impl FilledCell {
    pub fn of(cell: &Cell, value_at: impl Fn(&str) -> Option<String>) -> Self {
        let text = cell.text(value_at);
        Self {
            label: cell.label.clone(),
            look: cell.look.clone(),
            link: text
                .as_deref()
                .filter(|_| cell.look == "link")
                .and_then(text::link),
            text,
        }
    }
}

/// The view of a Grant's Export. One that cannot be read is left to the admin's page to report.
pub fn view_of(app: &App, export: &str) -> View {
    let export = app.caches.exports.get(export).ok().flatten();
    export
        .and_then(|export| View::of(&export).ok())
        .unwrap_or_default()
}

pub fn address(grant: &str, api: &str, row: &Row) -> String {
    format!(
        "/grants/{grant}/instances/{api}/{}?namespace={}",
        escape(&row.key.name),
        escape(&row.key.namespace)
    )
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Template)]
#[template(path = "instance.html")]
struct Detail {
    frame: Frame,
    tile: Tile,
    address: String,
    kind: String,
    cluster: Option<String>,
    row: Row,
    grant: String,
    deletion: Option<Deletion>,
    groups: Vec<(String, Vec<FilledCell>)>,
    conditions: Vec<Condition>,
    /// As YAML, under their element's ID and their heading.
    parts: Vec<(&'static str, &'static str, String)>,
    kubectl: String,
    /// The command that opens its Service, if a rule names one.
    port_forward: Option<String>,
    /// The command that follows its logs, if a rule selects any.
    follow_logs: Option<String>,
    /// The command that sends it a folder, if it is in development mode.
    develop: Option<String>,
    /// The command that calls a verb, with the verbs of its Grant.
    call: Option<String>,
}

#[derive(Template)]
#[template(path = "parts/logs.html")]
struct Logs {
    lines: String,
}

pub async fn logs(
    app: State,
    Viewer(caller): Viewer,
    Path((grant, api, name)): Path<(String, String, String)>,
    Query(Place { namespace, .. }): Query<Place>,
) -> Page {
    let object = ObjectRef {
        namespace,
        api,
        name,
    };
    let lines = grants::tunnel::logs(&app, &caller, &grant, object).await?;
    render(&Logs { lines })
}

/// How `kbind port-forward` and `kbind logs` are told of an instance.
fn arguments(kind: &str, row: &Row) -> String {
    let flags = [
        ("-n", row.consumer_namespace()),
        ("--consumer-id", row.consumer_id.as_deref()),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(flag, value)| Some(format!(" {flag} {}", text::shell(value?))));
    text::shell(&format!("{}/{}", kind.to_lowercase(), row.key.name)) + &flags.collect::<String>()
}

#[derive(Deserialize)]
pub struct Place {
    /// The instance's namespace at the provider.
    #[serde(default)]
    namespace: String,
    /// Whether the page that asks has shown it.
    #[serde(default)]
    shown: bool,
}

#[derive(Template)]
#[template(path = "parts/deleted.html")]
struct Deleted {
    name: String,
}

async fn read(
    app: &App,
    resource: &kube::api::ApiResource,
    key: &Key,
) -> crate::error::Result<Option<Object>> {
    let instances = Api::new(&app.client, resource, manager::GATEWAY);
    // Every other tenant's page waits for the permit that this request holds.
    let read = tokio::time::timeout(std::time::Duration::from_secs(5), instances.get(key)).await;
    match read.unwrap_or_else(|_| Err(Failure::timed_out())) {
        Err(failure) if failure.class() == Class::NotFound => Ok(None),
        found => found.map_err(|failure| {
            Error::unavailable(format!("cannot read the instance from the provider's API server ({failure}); try again shortly"))
        }),
    }
}

pub async fn show(
    app: State,
    Viewer(caller): Viewer,
    Path((grant, api, name)): Path<(String, String, String)>,
    Query(place): Query<Place>,
    _permit: ParsePermit,
) -> Page {
    let usage = Usage::of(&app.caches, grants::find(&app, &caller, &grant)?)?;
    let spec = &usage.grant.spec;
    if !caller.owns(&spec.holder().subject) {
        return Err(Error::forbidden("only its tenant may open an instance"));
    }
    let unknown = || {
        Error::not_found(format!(
            "you have no instance {}; it may have been deleted",
            quoted(&name)
        ))
    };
    // The gateway can read every tenant's objects, so it reads only one that is known as this one's.
    let key = Key::new(&place.namespace, &name);
    if !spec.apis.iter().any(|granted| granted.name == api)
        || !usage
            .rows(&app.caches, &api)?
            .iter()
            .any(|row| row.key == key)
    {
        let is_listed = app.caches.objects(&api).is_some() && usage.home().is_some();
        return if place.shown && is_listed {
            render(&Deleted { name })
        } else {
            Err(unknown())
        };
    }
    let resource = &catalog::definition(&app.caches, &api)?.resource;
    let object = read(&app, resource, &key).await?.ok_or_else(unknown)?;

    let (row, values) = (Row::of(&object, &[]), view_values(&object));
    let fill = |cells: &[Cell]| -> Vec<_> {
        let filled = |cell| FilledCell::of(cell, |path| view::value_at(&values, path));
        cells.iter().map(filled).collect()
    };
    let view = view_of(&app, &spec.export_name);
    let groups = view.detail.iter();
    let mut groups: Vec<_> = groups
        .map(|group| (group.title.clone(), fill(&group.fields)))
        .collect();
    if groups.is_empty() && !view.columns.is_empty() {
        groups.push(("Summary".to_owned(), fill(&view.columns)));
    }
    let conditions = values["status"]["conditions"].as_array();
    let parts = [("spec", "Spec"), ("status", "Status")].into_iter();
    let within = row.consumer_namespace().map(text::shell);
    let target = arguments(&resource.kind, &row);
    render(&Detail {
        port_forward: spec
            .services
            .iter()
            .any(|rule| rule.api == api)
            .then(|| format!("kbind port-forward {target}")),
        call: spec.verbs.first().map(|verb| {
            format!(
                "kbind call {target} {}\n# The verbs: {}",
                text::shell(verb),
                text::shorten(&spec.verbs.join(", ").replace(char::is_control, " "), 2000)
            )
        }),
        develop: (kbind_api::templates::development::is_asked_for(&values["spec"])
            && !spec.verbs.is_empty())
        .then(|| format!("kbind dev {target}")),
        follow_logs: spec
            .logs
            .iter()
            .any(|rule| rule.api == api)
            .then(|| format!("kbind logs -f {target}")),
        frame: Frame::new(&app, Some(&caller), "my"),
        tile: Tile::named(&app, &spec.export_name),
        address: address(&grant, &api, &row),
        kind: resource.kind.clone(),
        cluster: spec.consumer_id.clone(),
        groups,
        conditions: conditions
            .into_iter()
            .flatten()
            .filter_map(|condition| Condition::deserialize(condition).ok())
            .collect(),
        parts: parts
            .filter_map(|(key, heading)| Some((key, heading, as_yaml(&values[key])?)))
            .collect(),
        kubectl: format!(
            "kubectl describe {api} {}{}",
            text::shell(&name),
            within.map(|name| format!(" -n {name}")).unwrap_or_default()
        ),
        deletion: app.caches.deletion(&row),
        grant,
        row,
    })
}

fn as_yaml(value: &Value) -> Option<String> {
    yaml::to_string(Some(value).filter(|value| !value.is_null())?).ok()
}
