//! The way in: the login page and the catalog.

use std::collections::HashSet;

use askama::Template;
use axum::{
    Form,
    extract::Query,
    response::{IntoResponse, Response},
};
use axum_extra::extract::CookieJar;
use http::StatusCode;
use kbind_api::{
    catalog::{Approval, Export},
    gateway::{AUTH_KUBERNETES, AUTH_OIDC},
};
use kube::ResourceExt;
use serde::Deserialize;

use super::{
    page::{Frame, Page, render},
    text,
};
use crate::{
    app::{App, State},
    catalog,
    error::{Error, Result},
    login::{Caller, Target, delivery},
};

/// How much of a description the catalog's search looks in.
const MAX_SEARCHED: usize = 4 << 10;

/// An Export as cards and headings show it.
#[derive(Clone)]
pub struct Tile {
    pub name: String,
    pub title: String,
    pub summary: String,
    pub icon: Option<String>,
    /// Stand in for a missing icon.
    pub initial: String,
    pub hue: u32,
    pub kinds: Vec<String>,
    pub manual: bool,
    /// Whether it is deprecated or closed, as a word and as a sentence.
    pub ending: Option<(&'static str, String)>,
    /// What a search looks in.
    pub words: String,
}

impl Tile {
    pub fn of(app: &App, export: &Export) -> Self {
        let spec = &export.spec;
        let kind = |api: &str| Some(app.caches.definitions.get(api).ok()??.resource.kind.clone());
        let kinds: Vec<_> = spec.apis.iter().filter_map(|api| kind(&api.name)).collect();
        let description = spec.description.as_deref().unwrap_or_default();
        let summary = text::summary(description);
        let lifecycle = export.lifecycle();
        let ending = lifecycle.describe(&export.name_any());
        let apis: Vec<_> = spec.apis.iter().map(|api| api.name.as_str()).collect();
        Self {
            words: format!(
                "{} {} {summary} {} {} {}",
                export.name_any(),
                spec.title,
                &description[..description.floor_char_boundary(MAX_SEARCHED)],
                kinds.join(" "),
                apis.join(" ")
            ),
            icon: spec
                .icon
                .as_ref()
                .and_then(|icon| text::image(&icon.url, &app.flags.icon_hosts)),
            manual: spec.approval == Approval::Manual,
            ending: lifecycle.state().zip(ending.as_deref().map(text::sentence)),
            summary,
            kinds,
            ..Self::bare(&export.name_any(), &spec.title)
        }
    }

    /// For the Export of a Grant, which may be gone.
    pub fn named(app: &App, name: &str) -> Self {
        app.caches
            .exports
            .get(name)
            .ok()
            .flatten()
            .map_or_else(|| Self::bare(name, name), |export| Self::of(app, &export))
    }

    fn bare(name: &str, title: &str) -> Self {
        Self {
            name: name.to_owned(),
            title: title.to_owned(),
            summary: String::new(),
            icon: None,
            initial: title
                .chars()
                .find(|c| c.is_alphanumeric())
                .unwrap_or('·')
                .to_uppercase()
                .collect(),
            hue: name
                .bytes()
                .fold(0, |hash, byte| (hash * 31 + u32::from(byte)) % 1009)
                % 6,
            kinds: Vec::new(),
            manual: false,
            ending: None,
            words: String::new(),
        }
    }
}

struct Section {
    title: String,
    description: Option<String>,
    tiles: Vec<Tile>,
}

impl Section {
    fn words(&self) -> String {
        format!(
            "{} {}",
            self.title,
            self.description.as_deref().unwrap_or_default()
        )
    }

    /// One section for each title, with each Export once.
    fn merge(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for section in all {
            let title = section.title.to_lowercase();
            match merged
                .iter_mut()
                .find(|it| it.title.to_lowercase() == title)
            {
                Some(first) => {
                    first.tiles.extend(section.tiles);
                    first.description = first.description.take().or(section.description);
                }
                None => merged.push(section),
            }
        }
        for section in &mut merged {
            let mut names = HashSet::new();
            section.tiles.retain(|tile| names.insert(tile.name.clone()));
        }
        merged
    }
}

#[derive(Template)]
#[template(path = "catalog.html")]
struct CatalogPage {
    frame: Frame,
    query: String,
    sections: Vec<Section>,
    /// The Exports that the caller has credentials for.
    held: HashSet<String>,
}

impl CatalogPage {
    fn shows(&self, section: &Section, tile: &Tile) -> bool {
        text::matches(&format!("{} {}", section.words(), tile.words), &self.query)
    }

    fn shows_any(&self, section: &Section) -> bool {
        section.tiles.iter().any(|tile| self.shows(section, tile))
    }

    fn found(&self) -> bool {
        self.sections.iter().any(|section| self.shows_any(section))
    }
}

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    pub q: String,
}

pub async fn catalog(app: State, caller: Result<Caller>, Query(search): Query<Search>) -> Page {
    let caller = match caller {
        Err(error) if error.status == StatusCode::UNAUTHORIZED => {
            return sign_in_page(&app, "/", None);
        }
        caller => caller?,
    };
    let listed = catalog::list(&app.caches, &caller)?;
    let tile_of = |name: &String| Tile::named(&app, name);
    let collected: HashSet<_> = listed
        .collections
        .iter()
        .flat_map(|collection| &collection.exports)
        .collect();
    let rest: Vec<_> = listed
        .exports
        .iter()
        .map(|entry| &entry.export)
        .filter(|export| !collected.contains(&export.name_any()))
        .map(|export| Tile::of(&app, export))
        .collect();
    let sections = listed.collections.iter().map(|collection| Section {
        title: collection.title.clone(),
        description: collection.description.clone(),
        tiles: collection.exports.iter().map(tile_of).collect(),
    });
    let title = if collected.is_empty() {
        "All services"
    } else {
        "More services"
    }
    .to_owned();
    let rest = (!rest.is_empty()).then_some(Section {
        title,
        description: None,
        tiles: rest,
    });
    let grants = app.caches.grants.all()?;
    let held = grants
        .iter()
        .filter(|grant| grant.is_ready() && caller.owns(&grant.spec.holder().subject));
    render(&CatalogPage {
        frame: Frame::new(&app, Some(&caller), "catalog"),
        query: search.q,
        sections: Section::merge(sections.chain(rest)),
        held: held.map(|grant| grant.spec.export_name.clone()).collect(),
    })
}

#[derive(Template)]
#[template(path = "login.html")]
struct SignInPage<'a> {
    frame: Frame,
    redirect: &'a str,
    oidc: bool,
    kubernetes: bool,
    problem: Option<String>,
}

fn sign_in_page(app: &App, redirect: &str, problem: Option<String>) -> Page {
    let has = |method: &str| app.login.methods().iter().any(|ours| ours == method);
    render(&SignInPage {
        frame: Frame::new(app, None, ""),
        redirect,
        oidc: has(AUTH_OIDC),
        kubernetes: has(AUTH_KUBERNETES),
        problem,
    })
}

#[derive(Deserialize)]
pub struct SignIn {
    #[serde(default)]
    redirect: String,
    #[serde(default)]
    token: String,
}

impl SignIn {
    fn path(&self) -> Result<String> {
        match Target::parse(&self.redirect)? {
            Target::Local(path) => Ok(path),
            Target::Loopback(_) => Err(Error::bad_request(
                "this page can only lead back to the portal",
            )),
        }
    }
}

pub async fn sign_in(app: State, Query(form): Query<SignIn>) -> Page {
    sign_in_page(&app, &form.path()?, None)
}

pub async fn sign_in_with_token(
    app: State,
    jar: CookieJar,
    Form(form): Form<SignIn>,
) -> Result<Response> {
    let path = form.path()?;
    match app.login.seal_cluster_token(form.token.trim()).await {
        Ok(sealed) => delivery::deliver(&app.login, jar, Target::Local(path), &sealed),
        Err(error) => Ok((
            error.status,
            sign_in_page(&app, &path, Some(text::sentence(&error.message)))?,
        )
            .into_response()),
    }
}
