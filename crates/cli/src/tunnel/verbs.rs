//! Calling the verbs of one instance, each on a stream of its own.

use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use kbind_api::catalog::Source;
use kbind_api::templates::data_plane::term;
use kbind_api::tunnel::{self, DATA_PLANE, ObjectRef};
use kbind_link::Pipe;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::session::Session;
use super::target::{Located, Need, Target, copy_of};
use crate::failure::{Failure, Result, root_cause};
use crate::options::Global;
use crate::{account, screen};

/// Of an answer that is read whole.
const MAX_ANSWER: usize = 32 << 20;
/// Clients of `kbind mcp` commonly give up on a call after a minute.
const AGENTS_PATIENCE: Duration = Duration::from_secs(30);

pub struct Verbs {
    pub session: Session,
    pub copy: Located,
    /// How long a call is repeated while its instance is starting, or cannot be reached.
    patience: Duration,
}

/// One call, below the instance's own path.
#[derive(Clone, Default)]
pub struct Ask {
    pub method: Method,
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The path of a verb that is written as an Export lists it.
pub fn path_of(term: &str) -> String {
    if term.contains('/') {
        format!("components/{term}")
    } else {
        term.to_owned()
    }
}

pub fn lost(error: &dyn std::error::Error) -> Failure {
    Failure::new(format!("the call was cut: {}", root_cause(error))).status(503)
}

async fn whole(answer: Response<Incoming>) -> Result<Bytes> {
    let body = Limited::new(answer.into_body(), MAX_ANSWER).collect().await;
    Ok(body.map_err(|error| lost(&*error))?.to_bytes())
}

/// An answer that is no success becomes a failure, which is transient if the answer says so.
pub async fn accepted(answer: Response<Incoming>) -> Result<Response<Incoming>> {
    let (status, passes) = (answer.status(), answer.headers().contains_key(RETRY_AFTER));
    if !status.is_client_error() && !status.is_server_error() {
        return Ok(answer);
    }
    let body = whole(answer).await?;
    let why = String::from_utf8_lossy(&body);
    let failure = Failure::new(format!(
        "{} ({status})",
        kbind_text::shorten(why.trim(), 2000)
    ));
    Err(if passes { failure.status(503) } else { failure })
}

impl Verbs {
    pub async fn of(target: &Target, global: &Global) -> Result<Self> {
        let copy = target
            .locate(&account::session(global)?, Need::Verbs, global)
            .await?;
        Self::start(copy, global.timeout, global).await
    }

    /// For an object of this API that an agent has read from the user's cluster.
    pub async fn of_object(api: &str, object: &Value, global: &Global) -> Result<Self> {
        let copy = copy_of(&account::session(global)?, api, object, Need::Verbs).await?;
        Self::start(copy, AGENTS_PATIENCE, global).await
    }

    async fn start(copy: Located, patience: Duration, global: &Global) -> Result<Self> {
        let session = Session::start(&account::session(global)?, &copy.grant).await?;
        Ok(Self {
            session,
            copy,
            patience,
        })
    }

    pub fn components(&self) -> Result<&[Source]> {
        let workspace = self.copy.development.as_ref();
        workspace.map(|it| &*it.components).ok_or_else(|| {
            Failure::new(format!(
                "the service of {} has no development mode",
                self.copy.title()
            ))
        })
    }

    /// The path of a component's verb. The component may be left out if only one has that verb.
    pub fn path(&self, component: Option<&str>, verb: &str) -> Result<String> {
        let offered = &self.copy.verbs;
        let mut found: Vec<_> = offered
            .iter()
            .filter(|it| it.rsplit('/').next() == Some(verb))
            .collect();
        let exact = term(component, verb);
        // A service with one component may declare that one's verbs on the instance.
        let is_sole = self
            .components()
            .is_ok_and(|all| matches!(all, [it] if Some(&*it.name) == component));
        found.retain(|it| component.is_none() || (is_sole && *it == verb));
        match found[..] {
            _ if offered.contains(&exact) => Ok(path_of(&exact)),
            [only] => Ok(path_of(only)),
            [] => Err(
                Failure::new(format!("the service does not offer the verb {exact}")).next(format!(
                    "It offers: {}.",
                    Some(offered.join(", "))
                        .filter(|it| !it.is_empty())
                        .unwrap_or("none".to_owned())
                )),
            ),
            _ => {
                let all: Vec<_> = found.iter().map(|it| it.as_str()).collect();
                Err(Failure::new(format!(
                    "several components have the verb {verb}: {}",
                    all.join(", ")
                ))
                .next("Name the component: with --component, as COMPONENT/VERB, or in the argument component of a tool."))
            }
        }
    }

    pub async fn send(&self, ask: Ask) -> Result<Response<Incoming>> {
        let ObjectRef {
            namespace,
            api,
            name,
        } = &self.copy.object;
        let uri = format!(
            "{DATA_PLANE}/namespaces/{namespace}/{api}/{name}/{}",
            ask.path
        );
        let request = Request::builder()
            .method(ask.method)
            .uri(uri)
            .body(Full::new(ask.body));
        let mut request = request.map_err(|_| {
            Failure::new(format!("{} is not a path", ask.path)).next("Write a space in it as %20.")
        })?;
        *request.headers_mut() = ask.headers;
        request
            .headers_mut()
            .insert(HOST, HeaderValue::from_static("instance"));
        let slot = self.session.slot().await.map_err(|it| it.status(503))?;
        let pipe = Pipe::new(|socket| {
            slot.link()
                .open(tunnel::Request::DataPlane.to_json(), socket)
        });
        let (mut sender, connection) = http1::handshake(TokioIo::new(pipe))
            .await
            .map_err(|it| lost(&it))?;
        // The answer or its body tells of a failure.
        tokio::spawn(async move { (connection.await, slot) });
        sender.send_request(request).await.map_err(|it| lost(&it))
    }

    /// For a call that is safe to repeat. It gives the answer's headers and its body.
    pub async fn patiently(&self, ask: Ask) -> Result<(HeaderMap, Bytes)> {
        let (mut deadline, mut said) = (None, String::new());
        loop {
            let call = async {
                let answer = accepted(self.send(ask.clone()).await?).await?;
                Ok::<_, Failure>((answer.headers().clone(), whole(answer).await?))
            };
            match call.await {
                Err(failure) if failure.is_transient() => {
                    if Instant::now() > *deadline.get_or_insert(Instant::now() + self.patience) {
                        return Err(
                            failure.next("`kubectl describe` shows what the instance waits for.")
                        );
                    }
                    if std::mem::replace(&mut said, failure.cause) != said {
                        screen::note(&format!("Waiting: {said}"));
                    }
                    sleep(Duration::from_millis(500)).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        headers: HeaderMap,
        body: &impl Serialize,
    ) -> Result<T> {
        let body = serde_json::to_vec(body).unwrap_or_default().into();
        let ask = Ask {
            method: Method::POST,
            path: path.to_owned(),
            headers,
            body,
        };
        serde_json::from_slice(&self.patiently(ask).await?.1)
            .map_err(|error| Failure::new(format!("the instance's answer cannot be read: {error}")))
    }

    /// The text of the verb `log`, and the cursor for the lines that will follow.
    pub async fn log(&self, path: &str, after: Option<u64>) -> Result<(String, Option<u64>)> {
        let path = after.map_or_else(
            || path.to_owned(),
            |cursor| format!("{path}?after={cursor}"),
        );
        let (headers, text) = self
            .patiently(Ask {
                path,
                ..Ask::default()
            })
            .await?;
        let cursor = headers
            .get(kbind_dev::CURSOR_HEADER)
            .and_then(|it| it.to_str().ok()?.parse().ok());
        Ok((String::from_utf8_lossy(&text).into_owned(), cursor))
    }
}
