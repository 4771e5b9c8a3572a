//! The clusters that may use a Grant: approving a key, and removing one.

use askama::Template;
use axum::{
    Form,
    extract::Path,
    response::{IntoResponse, Redirect, Response},
};
use serde::Deserialize;

use super::{
    mine::GrantCard,
    page::{Frame, Page, Viewer, render},
    text,
};
use crate::{
    app::{App, State},
    error::Result,
    grants::{self, keys},
    inventory::Usage,
    login::Caller,
};

#[derive(Template)]
#[template(path = "clusters.html")]
struct Clusters {
    frame: Frame,
    card: GrantCard,
    /// What was typed, and why it was refused.
    typed: String,
    problem: Option<String>,
}

#[derive(Deserialize)]
pub struct Change {
    #[serde(default)]
    approve: String,
    remove: Option<String>,
}

fn page(app: &App, caller: &Caller, grant: &str, typed: String, problem: Option<String>) -> Page {
    let usage = Usage::of(&app.caches, grants::find(app, caller, grant)?)?;
    render(&Clusters {
        frame: Frame::new(app, Some(caller), "my"),
        card: GrantCard::of(app, &usage),
        typed,
        problem,
    })
}

pub async fn list(app: State, Viewer(caller): Viewer, Path(grant): Path<String>) -> Page {
    page(&app, &caller, &grant, String::new(), None)
}

pub async fn change(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
    Form(change): Form<Change>,
) -> Result<Response> {
    let changed = match &change.remove {
        Some(key) => keys::remove(&app, &caller, &grant, key).await,
        None => keys::add(&app, &caller, &grant, &change.approve).await,
    };
    Ok(match changed {
        Ok(_) => Redirect::to(&format!("/grants/{grant}/clusters")).into_response(),
        Err(error) => {
            let problem = Some(text::sentence(&error.message));
            (
                error.status,
                page(&app, &caller, &grant, change.approve, problem)?,
            )
                .into_response()
        }
    })
}
