//! `call`.

use std::io::{self, IsTerminal};

use clap::Args;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use serde::de::IgnoredAny;
use tokio::io::AsyncReadExt;

use super::target::Target;
use super::verbs::{Ask, Verbs, accepted, lost, path_of};
use crate::failure::{Failure, Result};
use crate::options::Global;
use crate::screen;

const MAX_BODY: u64 = 64 << 20;

#[derive(Args)]
pub struct Call {
    #[command(flatten)]
    target: Target,
    /// The verb, with any path and query after it, as in web/log or proxy/items?page=2
    #[arg(value_name = "[COMPONENT/]VERB")]
    verb: String,
    /// The HTTP method; by default POST if there is a body or the verb takes no GET
    #[arg(short = 'X', long, value_parser = |it: &str| it.to_uppercase().parse::<Method>())]
    method: Option<Method>,
    /// A header, as in "Accept: text/plain". Repeatable
    #[arg(short = 'H', long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parts = text.split_once(':');
    let parsed =
        parts.and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or("write a name, a colon and a value")
}

async fn body() -> Result<Vec<u8>> {
    let mut body = Vec::new();
    if !io::stdin().is_terminal() {
        let read = tokio::io::stdin()
            .take(MAX_BODY + 1)
            .read_to_end(&mut body)
            .await;
        read.map_err(|error| Failure::new(format!("cannot read standard input: {error}")))?;
    }
    if body.len() as u64 > MAX_BODY {
        return Err(Failure::new("standard input is larger than 64 MiB"));
    }
    Ok(body)
}

impl Call {
    fn path(&self, verbs: &Verbs) -> Result<String> {
        let (path, query) = self
            .verb
            .split_at(self.verb.find('?').unwrap_or(self.verb.len()));
        let steps: Vec<_> = path.trim_start_matches('/').split('/').collect();
        let (offered, both) = (&verbs.copy.verbs, steps[..steps.len().min(2)].join("/"));
        // A hidden Export does not list its verbs.
        let (verb, taken) = if offered.contains(&both) || offered.is_empty() {
            (path_of(&both), 2)
        } else if offered
            .iter()
            .any(|it| it.rsplit('/').next() == Some(steps[0]))
        {
            (verbs.path(None, steps[0])?, 1)
        } else {
            (verbs.path(None, &both)?, 2)
        };
        let rest: String = steps
            .iter()
            .skip(taken)
            .flat_map(|step| ["/", step])
            .collect();
        Ok(verb + &rest + query)
    }

    pub async fn run(self, global: &Global) -> Result<()> {
        let verbs = Verbs::of(&self.target, global).await?;
        let (path, body) = (self.path(&verbs)?, body().await?);
        let mut headers = HeaderMap::from_iter(self.header);
        if serde_json::from_slice::<IgnoredAny>(&body).is_ok() {
            headers
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
        }
        let usual = if body.is_empty() {
            Method::GET
        } else {
            Method::POST
        };
        let ask = Ask {
            method: self.method.clone().unwrap_or(usual),
            path,
            headers,
            body: body.into(),
        };
        let call = async {
            let mut answer = verbs.send(ask.clone()).await?;
            let allowed = answer.headers().get(ALLOW).and_then(|it| it.to_str().ok());
            if self.method.is_none()
                && answer.status() == StatusCode::METHOD_NOT_ALLOWED
                && allowed.is_some_and(|it| it.contains("POST"))
            {
                answer = verbs
                    .send(Ask {
                        method: Method::POST,
                        ..ask
                    })
                    .await?;
            }
            let mut body = accepted(answer).await?.into_body();
            while let Some(frame) = body.frame().await.transpose().map_err(|it| lost(&it))?
                && screen::relay(io::stdout(), &frame.into_data().unwrap_or_default())?
            {
            }
            Ok(())
        };
        verbs.session.during(global, call).await
    }
}
