//! Lists and watches: what they leave out, and how they age.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use anyhow::{Result, anyhow};
use axum::body::Body;
use futures::stream;
use http::{Response, header::CONTENT_LENGTH};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::{mpsc, watch};

use super::{Request, Shared};
use crate::machine::lock;

const GONE: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","#,
    r#""message":"too old resource version","reason":"Expired","code":410}}"#,
    "\n"
);

type Test<T> = Option<Arc<dyn Fn(&T) -> bool + Send + Sync>>;

/// By collection: the old revision at which its next list is read.
pub(super) type Outdated = Mutex<HashMap<String, String>>;

#[derive(Clone, Default)]
pub(super) struct Feeds {
    pub hidden: Test<str>,
    pub deaf: Test<Request>,
    /// A watch expires when this changes.
    pub era: u64,
    pub revision: Option<String>,
}

impl Feeds {
    fn hides(&self, json: &str) -> bool {
        self.hidden.as_ref().is_some_and(|hidden| hidden(json))
    }

    fn is_deaf(&self, request: &Request) -> bool {
        self.deaf.as_ref().is_some_and(|deaf| deaf(request))
    }
}

/// What to ask the API server. A stale list is its own answer for an earlier revision.
pub(super) fn url(shared: &Shared, request: &Request) -> String {
    let url = &request.url;
    let is_first_page = request.is_list() && url.contains('?') && !url.contains("continue=");
    let outdated = is_first_page.then(|| lock(&shared.outdated).remove(&request.collection()));
    match outdated.flatten() {
        Some(revision) => format!("{url}&resourceVersion={revision}&resourceVersionMatch=Exact"),
        None => url.clone(),
    }
}

pub(super) async fn pass(
    shared: Arc<Shared>,
    feeds: watch::Receiver<Feeds>,
    request: Arc<Request>,
    response: Response<Incoming>,
) -> Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    let body = if head.status.is_success() && request.is_watch() {
        let (sender, mut events) = mpsc::channel(16);
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                outcome = follow(&shared, feeds, &request, body, &sender) => {
                    if let Err(error) = outcome {
                        let _ = sender.send(Err(error)).await;
                    }
                }
            }
        });
        Body::from_stream(stream::poll_fn(move |context| events.poll_recv(context)))
    } else if head.status.is_success() && request.is_list() {
        head.headers.remove(CONTENT_LENGTH);
        let page = body.collect().await?.to_bytes();
        shown(&feeds.borrow(), &page)?.into()
    } else {
        Body::new(body)
    };
    Ok(Response::from_parts(head, body))
}

fn shown(feeds: &Feeds, page: &[u8]) -> Result<String> {
    let mut page: HashMap<String, Box<RawValue>> = serde_json::from_slice(page)?;
    if let Some(all) = page.get_mut("items") {
        let mut items =
            serde_json::from_str::<Option<Vec<&RawValue>>>(all.get())?.unwrap_or_default();
        items.retain(|item| !feeds.hides(item.get()));
        *all = to_raw_value(&items)?;
    }
    Ok(serde_json::to_string(&page)?)
}

async fn follow(
    shared: &Shared,
    mut changes: watch::Receiver<Feeds>,
    request: &Request,
    mut body: Incoming,
    sender: &mpsc::Sender<Result<String>>,
) -> Result<()> {
    let send = async |line| sender.send(Ok(line)).await.map_err(|_| anyhow!("closed"));
    let (era, mut missed, mut unread) = (changes.borrow().era, false, Vec::new());
    loop {
        // One reading serves the whole round, so no event passes after one that was dropped.
        let feeds = changes.borrow_and_update().clone();
        if feeds.era != era {
            let outdated = feeds.revision.map(|old| (request.collection(), old));
            lock(&shared.outdated).extend(outdated);
            return send(GONE.into()).await;
        }
        if missed && !feeds.is_deaf(request) {
            return send(GONE.into()).await;
        }
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let rest = unread.split_off(end + 1);
            let line = String::from_utf8(std::mem::replace(&mut unread, rest))?;
            match (feeds.hides(&line), feeds.is_deaf(request)) {
                (true, _) => {}
                (false, true) => missed = true,
                (false, false) => send(line).await?,
            }
        }
        tokio::select! {
            outcome = changes.changed() => outcome?,
            frame = body.frame() => match frame {
                Some(frame) => unread.extend_from_slice(&frame?.into_data().unwrap_or_default()),
                None => return Ok(()),
            },
        }
    }
}
