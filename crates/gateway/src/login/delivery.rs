//! Handing a login token to the browser, or through it to the CLI.
//!
//! By default nginx passes 4 kB of headers in an answer and 8 kB for each header of a request. A
//! token between the two is set one cookie to an answer. The gateway keeps no state, so the rest
//! travels sealed in the link of a page, which the browser follows by itself.

use std::time::Duration;

use askama::Template;
use axum::{
    extract::Query,
    response::{Html, IntoResponse, Redirect, Response},
};
use axum_extra::extract::CookieJar;
use jiff::Timestamp;
use kbind_api::names;
use serde::{Deserialize, Serialize};

use super::{Login, State, Target, session};
use crate::error::{Error, Result};

pub const PATH: &str = "/login/continue";
/// For a cookie and a `Location` together, beside the headers that every answer has.
const ANSWER_BYTES: usize = 2800;
/// A longer token passes only a proxy whose buffers were raised, so it goes in one answer.
const REQUEST_BYTES: usize = 7600;
const PURPOSE: &str = "rest of a login";
const LIFETIME: Duration = Duration::from_mins(2);

#[derive(Template)]
#[template(path = "onward.html")]
struct Onward<'a> {
    url: &'a str,
}

#[derive(Serialize, Deserialize)]
struct Rest {
    /// The hash of what the browser has so far, so that the link is of no use in another.
    held: String,
    text: String,
    path: String,
}

pub fn deliver(login: &Login, jar: CookieJar, target: Target, token: &str) -> Result<Response> {
    let at_once = token.len() > REQUEST_BYTES;
    match target {
        Target::Loopback(mut url) => {
            url.query_pairs_mut().append_pair("token", token);
            let fits = at_once || url.as_str().len() <= ANSWER_BYTES;
            send_on(jar, url.as_str(), fits)
        }
        Target::Local(path) if at_once => {
            let jar = session::store(jar, token, login.ttl, login.secure);
            send_on(jar, &path, true)
        }
        Target::Local(path) => set_next(login, jar, "", token, path),
    }
}

/// Sets one more cookie after those that make up `held`.
fn set_next(
    login: &Login,
    jar: CookieJar,
    held: &str,
    text: &str,
    path: String,
) -> Result<Response> {
    let (part, text) = text.split_at(text.len().min(ANSWER_BYTES));
    let index = held.len() / ANSWER_BYTES;
    let jar = session::store_from(jar, index, part, login.ttl, login.secure);
    if text.is_empty() {
        return send_on(jar, &path, part.len() + path.len() <= ANSWER_BYTES);
    }
    let rest = Rest {
        held: names::digest(format!("{held}{part}"), 32),
        text: text.to_owned(),
        path,
    };
    let keys = login.keys.get()?;
    let sealed = keys.seal(PURPOSE, &rest, Timestamp::now() + LIFETIME)?;
    send_on(jar, &format!("{PATH}?rest={sealed}"), false)
}

fn send_on(jar: CookieJar, url: &str, by_header: bool) -> Result<Response> {
    if by_header {
        return Ok((jar, Redirect::to(url)).into_response());
    }
    let page = Onward { url }.render();
    let page = page.map_err(|error| Error::internal(format!("cannot draw the page: {error}")))?;
    Ok((jar, Html(page)).into_response())
}

#[derive(Deserialize)]
pub struct Link {
    rest: String,
}

pub async fn resume(login: State, Query(link): Query<Link>, jar: CookieJar) -> Result<Response> {
    let held = session::load(&jar).unwrap_or_default();
    let rest = login.keys.get()?.open::<Rest>(PURPOSE, &link.rest);
    let rest = rest
        .filter(|rest| rest.held == names::digest(&held, 32))
        .ok_or_else(|| {
            Error::bad_request(
                "this login has expired, or was not begun in this browser; log in again",
            )
        })?;
    set_next(&login, jar, &held, &rest.text, rest.path)
}
