//! Off-boarding a person: what that ends, and what they could still have.

use askama::Template;
use axum::{
    Form,
    extract::Query,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use kbind_api::gateway::GrantState;
use kbind_api::iam::offboarding::{self, Remainder};
use kbind_client::rest::escape;
use serde::Deserialize;

use super::{
    mine::{Done, GrantCard},
    page::{Frame, Viewer, render},
    text,
};
use crate::{
    app::State,
    error::{Error, Result},
    grants, inventory,
};

#[derive(Template)]
#[template(path = "offboard.html")]
struct Review<'a> {
    frame: Frame,
    subject: &'a str,
    done: Option<Done>,
    problem: Option<String>,
    own: Vec<GrantCard>,
    remainders: Vec<Remainder>,
}

#[derive(Deserialize)]
pub struct Person {
    #[serde(default)]
    subject: String,
    #[serde(default)]
    done: bool,
}

pub async fn ask(
    app: State,
    Viewer(caller): Viewer,
    Query(person): Query<Person>,
) -> Result<Response> {
    caller.require_admin("off-board a person")?;
    let subject = person.subject.trim();
    let problem = offboarding::person(subject)
        .err()
        .filter(|_| !subject.is_empty());
    let usages = inventory::usages(&app.caches, &caller)?;
    let own = usages
        .iter()
        .filter(|it| it.grant.spec.holder().subject == subject);
    let own: Vec<_> = own.map(|usage| GrantCard::of(&app, usage)).collect();
    // It goes by what is left now, since a reload may come after they have bound again.
    let is_ending = |card: &GrantCard| card.grant.state == GrantState::Revoking;
    let done = match own.as_slice() {
        [] => Some(Done::Offboarded),
        own => own.iter().all(is_ending).then_some(Done::Revoking),
    };
    let remainders = usages.iter().flat_map(|it| it.grant.remainders(subject));
    let page = render(&Review {
        frame: Frame::new(&app, Some(&caller), "admin"),
        subject,
        done: done.filter(|_| person.done),
        problem: problem.map(text::sentence),
        own,
        remainders: remainders.collect(),
    })?;
    let status = problem.map_or(StatusCode::OK, |_| StatusCode::BAD_REQUEST);
    Ok((status, page).into_response())
}

pub async fn offboard(
    app: State,
    Viewer(caller): Viewer,
    Form(person): Form<Person>,
) -> Result<Redirect> {
    let subject = offboarding::person(&person.subject).map_err(Error::bad_request)?;
    grants::offboard(&app, &caller, &subject).await?;
    Ok(Redirect::to(&format!(
        "/admin/offboard?subject={}&done=true",
        escape(&subject)
    )))
}
