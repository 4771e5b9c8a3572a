//! One service: its overview, schema, history and form.

use std::sync::Arc;

use askama::Template;
use axum::{
    Json,
    extract::{Path, Query},
    response::Html,
};
use kbind_api::{
    catalog::Export,
    contracts::Compliance,
    gateway::{CatalogContract, ExportDetail, Revision},
};
use kbind_bundle::{example, yaml};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    browse::Tile,
    connect::{self, Review},
    fields::Fields,
    form,
    manifest::{self, FieldError},
    page::{Frame, Page, ParsePermit, Viewer, render},
    text,
};
use crate::{
    app::{App, State},
    body::Body,
    cache::{CachedExport, Definition},
    catalog,
    error::{Error, Result, quoted},
    login::Caller,
};

const TABS: [(&str, &str); 4] = [
    ("", "Overview"),
    ("/schema", "Schema"),
    ("/create", "Create"),
    ("/history", "History"),
];

#[derive(Deserialize)]
pub struct Place {
    /// The CRD's name; the Export's first by default.
    api: Option<String>,
    /// A JSON pointer into its schema.
    #[serde(default)]
    at: String,
    #[serde(default)]
    q: String,
}

/// What every tab shows.
struct Service {
    export: Arc<CachedExport>,
    tile: Tile,
    tab: &'static str,
    docs: Option<String>,
    apis: Vec<Arc<Definition>>,
    api: Arc<Definition>,
}

impl Service {
    fn open(
        app: &App,
        caller: &Caller,
        name: &str,
        place: &Place,
        tab: &'static str,
    ) -> Result<Self> {
        let export = catalog::bindable(&app.caches, caller, name)?;
        let apis = export
            .spec
            .apis
            .iter()
            .map(|api| catalog::definition(&app.caches, &api.name));
        let apis = apis.collect::<Result<Vec<_>>>()?;
        let api = match &place.api {
            Some(name) => apis.iter().find(|api| api.name == *name),
            None => apis
                .iter()
                .find(|api| example_of(&export, api).is_some())
                .or(apis.first()),
        };
        let api = api.cloned().ok_or_else(|| {
            Error::not_found(format!(
                "this service has no API {}",
                quoted(place.api.as_deref().unwrap_or_default())
            ))
        })?;
        Ok(Self {
            tile: Tile::of(app, &export),
            docs: export.spec.docs.as_deref().and_then(text::link),
            export,
            tab,
            apis,
            api,
        })
    }

    fn is_at(&self, tab: &str) -> bool {
        self.tab == tab
    }

    fn form_schema(&self) -> Value {
        form::writable(self.api.schema(), self.api.namespaced)
    }
}

fn example_of<'a>(export: &'a Export, api: &Definition) -> Option<&'a Value> {
    export
        .spec
        .example
        .as_ref()
        .filter(|example| example["kind"] == api.resource.kind)
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::internal(error.to_string())
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    service: Service,
    description: String,
    detail: ExportDetail,
    review: Review,
    example: String,
}

fn span(seconds: u32) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(seconds.into()))
}

fn tone(contract: &CatalogContract) -> &'static str {
    match contract.compliance {
        Compliance::Compliant => "good",
        Compliance::Warning => "warn",
        Compliance::NonCompliant => "bad",
        Compliance::Reference | Compliance::Unknown => "idle",
    }
}

pub async fn overview(
    app: State,
    Viewer(caller): Viewer,
    Path(name): Path<String>,
    Query(place): Query<Place>,
) -> Page {
    let service = Service::open(&app, &caller, &name, &place, "")?;
    let detail = catalog::outline(&app.caches, &service.export);
    let example = match &detail.example {
        Some(example) => example.clone(),
        None => example::from_schema(&catalog::schema(&app.caches, &service.api)?),
    };
    render(&Overview {
        frame: Frame::new(&app, Some(&caller), "catalog"),
        description: text::markdown(detail.export.description.as_deref().unwrap_or_default()),
        review: connect::review(&detail, None),
        example: yaml::to_string(&example).map_err(internal)?,
        service,
        detail,
    })
}

#[derive(Template)]
#[template(path = "schema.html")]
struct Schema {
    frame: Frame,
    service: Service,
    query: String,
    fields: Fields,
}

pub async fn schema(
    app: State,
    Viewer(caller): Viewer,
    Path(name): Path<String>,
    Query(place): Query<Place>,
) -> Page {
    let service = Service::open(&app, &caller, &name, &place, "/schema")?;
    let schema = service.api.schema();
    let query = text::shorten(&place.q, 200);
    let fields = if query.is_empty() {
        Fields::at(&schema, "")
    } else {
        Fields::search(&schema, &query)
    };
    render(&Schema {
        frame: Frame::new(&app, Some(&caller), "catalog"),
        service,
        query,
        fields,
    })
}

pub async fn schema_fields(
    app: State,
    caller: Caller,
    Path(name): Path<String>,
    Query(place): Query<Place>,
) -> Page {
    render(&Fields::at(
        &Service::open(&app, &caller, &name, &place, "")?
            .api
            .schema(),
        &place.at,
    ))
}

#[derive(Template)]
#[template(path = "history.html")]
struct History {
    frame: Frame,
    service: Service,
    revisions: Vec<Revision>,
}

fn is_breaking(revision: &Revision) -> bool {
    revision.changes.iter().any(|change| change.breaking)
}

pub async fn history(
    app: State,
    Viewer(caller): Viewer,
    Path(name): Path<String>,
    Query(place): Query<Place>,
) -> Page {
    let service = Service::open(&app, &caller, &name, &place, "/history")?;
    let revisions = catalog::revisions(&app.caches, &service.api.name)?;
    render(&History {
        frame: Frame::new(&app, Some(&caller), "catalog"),
        service,
        revisions,
    })
}

#[derive(Template)]
#[template(path = "create.html")]
struct Create {
    frame: Frame,
    service: Service,
    form: String,
}

pub async fn create(
    app: State,
    Viewer(caller): Viewer,
    Path(name): Path<String>,
    Query(place): Query<Place>,
) -> Page {
    let service = Service::open(&app, &caller, &name, &place, "/create")?;
    let example = example_of(&service.export, &service.api).unwrap_or(&Value::Null);
    let schema = service.form_schema();
    let form = form::as_input(&schema, example).and_then(|input| form::part(&schema, "", &input));
    let form = form.map_err(internal)?;
    render(&Create {
        frame: Frame::new(&app, Some(&caller), "catalog"),
        service,
        form,
    })
}

pub async fn form_fields(
    app: State,
    caller: Caller,
    Path(name): Path<String>,
    Query(place): Query<Place>,
) -> Page {
    let service = Service::open(&app, &caller, &name, &place, "")?;
    form::part(&service.form_schema(), &place.at, &Value::Null)
        .map(Html)
        .map_err(internal)
}

/// The whole form, with what the browser has kept of it.
pub async fn draft(
    app: State,
    caller: Caller,
    Path(name): Path<String>,
    Query(place): Query<Place>,
    _permit: ParsePermit,
    Body(input): Body<Value>,
) -> Page {
    let schema = Service::open(&app, &caller, &name, &place, "")?.form_schema();
    let (_, mut problems) = manifest::build(&schema, &input);
    problems.retain(|problem| problem.message == manifest::GONE);
    render(&Draft {
        form: form::part(&schema, "", &input).map_err(internal)?,
        gone: problems,
    })
}

#[derive(Template)]
#[template(path = "parts/form_draft.html")]
struct Draft {
    form: String,
    gone: Vec<FieldError>,
}

#[derive(Serialize)]
pub struct Manifest {
    yaml: String,
    problems: Vec<FieldError>,
}

pub async fn manifest(
    app: State,
    caller: Caller,
    Path(name): Path<String>,
    Query(place): Query<Place>,
    _permit: ParsePermit,
    Body(input): Body<Value>,
) -> Result<Json<Manifest>> {
    let service = Service::open(&app, &caller, &name, &place, "")?;
    let (mut object, problems) = manifest::build(&service.form_schema(), &input);
    object["apiVersion"] = service.api.resource.api_version.as_str().into();
    object["kind"] = service.api.resource.kind.as_str().into();
    Ok(Json(Manifest {
        yaml: yaml::to_string(&object).map_err(internal)?,
        problems,
    }))
}
