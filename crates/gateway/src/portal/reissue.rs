//! An admin's review of the Grants that differ from their Export.

use askama::Template;
use axum::{Form, extract::Path, response::Redirect};
use kbind_api::iam::reissue::Standing;
use kube::ResourceExt;
use serde::Deserialize;

use super::page::{Frame, Page, Viewer, render};
use crate::{
    app::State,
    error::Result,
    grants::{self, reissue::Plan},
};

#[derive(Template)]
#[template(path = "reissue.html")]
struct Review {
    frame: Frame,
    plan: Plan,
}

pub async fn ask(app: State, Viewer(caller): Viewer, Path(export): Path<String>) -> Page {
    render(&Review {
        plan: Plan::of(&app, &caller, &export)?,
        frame: Frame::new(&app, Some(&caller), "admin"),
    })
}

#[derive(Deserialize)]
pub struct Answer {
    #[serde(default)]
    seen: String,
}

pub async fn reissue(
    app: State,
    Viewer(caller): Viewer,
    Path(export): Path<String>,
    Form(answer): Form<Answer>,
) -> Result<Redirect> {
    let is_issued = grants::reissue::reissue(&app, &caller, &export, &answer.seen).await?;
    let done = if is_issued { "reissued" } else { "reissuing" };
    Ok(Redirect::to(&format!("/admin?done={done}")))
}
