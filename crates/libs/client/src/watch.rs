//! List, then watch, for ever: one collection becomes a series of [`Event`]s.
//!
//! Unlike kube's watcher this parses into any type, so a cache can keep compact bytes. It also
//! honours `Retry-After`, backs off while a watch keeps failing, and says when it works again.
//!
//! An API server whose etcd was restored accepts a watch from a version that it has not reached,
//! and then says nothing. So a watch resumes only if the server was there all along and is not
//! behind us. After any other break the collection is listed again.

mod list;
mod stream;
mod unreadable;

use std::convert::Infallible;
use std::fmt::Write;
use std::time::Duration;

use kube::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;
use crate::failure::Failure;
use crate::key::Key;
use crate::rest::escape;
use crate::untrusted;
pub use list::revision;
use list::{Listed, PageSize};
use stream::End;
use unreadable::Unreadable;

/// How many lists in a row are refused for being older than what the watch has shown. After that,
/// the server has been restored from a backup.
const STALE_LISTS: u32 = 3;
const AFTER_STALE_LIST: Duration = Duration::from_secs(1);
const AFTER_USUAL_DENIAL: Duration = Duration::from_mins(10);

/// Which objects to watch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is an option of its own"
)]
pub struct Query {
    /// The collection, such as `/api/v1/namespaces/kbind/secrets`.
    pub path: String,
    /// A label selector, or empty.
    pub labels: String,
    /// A field selector, or empty.
    pub fields: String,
    /// Ask for each object's metadata alone.
    pub metadata_only: bool,
    /// The service cannot work without this watch, and is not ready while it is refused.
    pub essential: bool,
    /// It is usual to lack the right to this watch, so a denial is tried again only seldom.
    pub optional: bool,
    /// The first list may come from the API server's cache, which costs far less and may be out of
    /// date. A watch then catches up.
    pub may_lag: bool,
}

impl Query {
    pub fn new(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            ..Self::default()
        }
    }

    /// The same, as one that the service cannot work without.
    #[must_use]
    pub fn essential(self) -> Self {
        Self {
            essential: true,
            ..self
        }
    }

    /// The same, for the objects that a label selector selects.
    #[must_use]
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self {
            labels: selector.into(),
            ..self
        }
    }

    /// The same, for the objects that a field selector selects.
    #[must_use]
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self {
            fields: selector.into(),
            ..self
        }
    }

    /// The same, for each object's metadata alone.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    /// The plural name of what is watched.
    pub fn resource(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn url(&self, first: &str) -> String {
        let mut url = format!("{}?{first}", self.path);
        for (name, value) in [
            ("labelSelector", &self.labels),
            ("fieldSelector", &self.fields),
        ] {
            if !value.is_empty() {
                let _ = write!(url, "&{name}={}", escape(value));
            }
        }
        url
    }
}

/// What a watch tells its cache.
#[derive(Debug)]
pub enum Event<T> {
    /// A list begins. Whatever is not shown before [`Event::Listed`] no longer exists.
    Listing,
    /// The object exists, in this state.
    Applied(T),
    /// The object is gone, or is no longer selected.
    Deleted(T),
    /// The object exists, but cannot be read. The watch has reported it.
    Unreadable(Key),
    /// [`Event::Deleted`], for an object that cannot be read.
    UnreadableDeleted(Key),
    /// The list is complete, as of this `resourceVersion`.
    Listed(String),
    /// The watch is open, which ends any earlier failure.
    Watching,
    /// A call failed and will be retried.
    Failed(Failure),
}

impl<T> Event<T> {
    /// The same event, with what `change` makes of its object.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Event<U> {
        match self {
            Self::Listing => Event::Listing,
            Self::Applied(object) => Event::Applied(change(object)),
            Self::Deleted(object) => Event::Deleted(change(object)),
            Self::Unreadable(key) => Event::Unreadable(key),
            Self::UnreadableDeleted(key) => Event::UnreadableDeleted(key),
            Self::Listed(version) => Event::Listed(version),
            Self::Watching => Event::Watching,
            Self::Failed(failure) => Event::Failed(failure),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    #[serde(default)]
    resource_version: String,
    #[serde(default, rename = "continue")]
    next: String,
    remaining_item_count: Option<i64>,
}

#[derive(Deserialize)]
struct Positioned {
    metadata: Position,
}

/// Feeds `sink` until the future is dropped.
pub async fn run<T: DeserializeOwned>(
    client: Client,
    mut query: Query,
    mut sink: impl FnMut(Event<T>),
) -> Infallible {
    let mut unreadable = Unreadable::new(&query);
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(10));
    let mut page_size = PageSize::default();
    let (mut reached, mut stale_lists) = (0, 0);
    loop {
        // A cache that went back in time would undo edits and bring back what is deleted.
        let is_stale = |listed: &str| {
            let stale = number(listed) < reached && stale_lists < STALE_LISTS;
            stale_lists = if stale { stale_lists + 1 } else { 0 };
            stale
        };
        let mut reader = Reader {
            unreadable: &mut unreadable,
            sink: &mut sink,
        };
        reader.tell(Event::Listing);
        let each = |item: &RawValue| reader.object(item, true);
        let failure = match list::pages(&client, &query, &mut page_size, is_stale, each).await {
            Ok(mut listed) => {
                query.may_lag = false;
                reader.tell(Event::Listed(listed.version.clone()));
                let failure = follow(&client, &query, &mut listed, &mut backoff, &mut reader);
                let failure = failure.await;
                reached = number(&listed.version);
                failure
            }
            Err(failure) => Some(failure),
        };
        let wait = match stale_lists {
            _ if query.optional && failure.as_ref().is_some_and(Failure::is_denied) => {
                AFTER_USUAL_DENIAL
            }
            0 => backoff.failed(),
            _ => AFTER_STALE_LIST,
        };
        let asked = failure.as_ref().and_then(Failure::retry_after);
        // 410 only says that our position is too old.
        if let Some(failure) = failure.filter(|failure| failure.code() != Some(410)) {
            reader.tell(Event::Failed(failure));
        }
        sleep(wait.max(asked.unwrap_or_default())).await;
    }
}

/// Watches from `version` until the collection must be listed again, and gives the failure, if it
/// is for one.
async fn follow<T: DeserializeOwned>(
    client: &Client,
    query: &Query,
    Listed { version, is_http2 }: &mut Listed,
    backoff: &mut Backoff,
    reader: &mut Reader<'_, impl FnMut(Event<T>)>,
) -> Option<Failure> {
    let (mut was_cut, mut has_pings) = (false, *is_http2);
    loop {
        let began = Instant::now();
        let outcome = async {
            if was_cut && number(&list::revision(client, query).await?) < number(version) {
                return Ok(None);
            }
            stream::read(client, query, version, has_pings, reader)
                .await
                .map(Some)
        };
        let outcome = outcome.await;
        if began.elapsed() > Duration::from_secs(2) {
            backoff.reset();
        }
        let failure = match outcome {
            Ok(None) => return None,
            Ok(Some(End::Expired { is_http2 })) => {
                (was_cut, has_pings) = (false, is_http2);
                continue;
            }
            Ok(Some(End::Cut(failure))) => failure,
            // A busy server is still the same server, and a list would only add to its load.
            Err(failure) if failure.code() == Some(429) => Some(failure),
            Err(failure) => return Some(failure),
        };
        (was_cut, has_pings) = (true, false);
        let asked = failure.as_ref().and_then(Failure::retry_after);
        if let Some(failure) = failure {
            reader.tell(Event::Failed(failure));
        }
        sleep(backoff.failed().max(asked.unwrap_or_default())).await;
    }
}

/// Lists the collection as it is now, page by page, and gives its `resourceVersion`. It fails on an
/// object that cannot be read, unless `T` is [`untrusted::Untrusted`].
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    query: &Query,
    mut each: impl FnMut(T),
) -> Result<String, Failure> {
    let each = |item: &RawValue| {
        let Ok(item) = untrusted::parse(item.get().as_bytes()) else {
            let name = Key::of_raw(item)?;
            return Err(Failure::unanswered(format!("{name} cannot be read")));
        };
        each(item);
        Ok(())
    };
    let listed = list::pages(client, query, &mut PageSize::default(), |_| false, each).await?;
    Ok(listed.version)
}

/// A `resourceVersion` as a number. One that is not a number is 0, so none is older than another.
pub fn number(version: &str) -> u64 {
    version.parse().unwrap_or_default()
}

/// Turns what the server sends into events.
struct Reader<'a, S> {
    unreadable: &'a mut Unreadable,
    sink: &'a mut S,
}

impl<S> Reader<'_, S> {
    fn tell<T>(&mut self, event: Event<T>)
    where
        S: FnMut(Event<T>),
    {
        self.unreadable.note(&event);
        (self.sink)(event);
    }

    fn object<T: DeserializeOwned>(&mut self, raw: &RawValue, exists: bool) -> Result<(), Failure>
    where
        S: FnMut(Event<T>),
    {
        let event = match untrusted::parse(raw.get().as_bytes()).ok() {
            Some(object) => {
                self.unreadable.was_read(raw);
                if exists {
                    Event::Applied(object)
                } else {
                    Event::Deleted(object)
                }
            }
            None if exists => Event::Unreadable(Key::of_raw(raw)?),
            None => Event::UnreadableDeleted(Key::of_raw(raw)?),
        };
        self.tell(event);
        Ok(())
    }
}
