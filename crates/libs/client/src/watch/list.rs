//! Reading a collection page by page, within a bound on memory however large its objects are.

use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use kube::Client;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Position, Positioned, Query};
use crate::failure::Failure;
use crate::rest::{self, escape};

/// The first page shows how large the objects are. The server has to build all that is asked for,
/// even if we then refuse it.
const FIRST_OBJECTS: usize = 50;
/// Each page costs etcd a walk over the rest of the collection, so a long list needs large pages.
/// A page is held whole beside the cache that it fills, so it has only this part of the collection.
const PAGES: usize = 10;
/// A short list is not cut finer than this.
const USUAL_OBJECTS: usize = 250;
/// A page with more bytes is asked for again with fewer objects. No single object comes near it.
const MAX_PAGE: u32 = 16 << 20;
/// A page of this size never waits for [`ROOM`].
const SMALL_PAGE: usize = 64 << 10;
/// A third of a request's deadline.
const SLOW_PAGE: Duration = Duration::from_secs(10);
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// The bytes that all lists of this process may hold at once.
static ROOM: Semaphore = Semaphore::const_new(4 * MAX_PAGE as usize);

/// How many objects are asked for at once. It outlasts a list that failed, so that one which took
/// too long is not asked for again as it was.
pub struct PageSize(usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(FIRST_OBJECTS)
    }
}

impl PageSize {
    fn shrink(&mut self) {
        self.0 = self.0.div_ceil(6);
    }

    /// Aims the next page at half of [`MAX_PAGE`] or less, going by the last one. The collection
    /// has at least `known` objects.
    fn fit(&mut self, bytes: usize, took: Duration, known: usize) {
        let by_time = if took > SLOW_PAGE {
            self.0 / 2
        } else {
            USUAL_OBJECTS.max(known / PAGES)
        };
        let by_size = self.0 * (MAX_PAGE as usize / 2) / bytes.max(1);
        self.0 = by_size.min(by_time).max(1);
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Gives each object to `each`, and then the list's `resourceVersion`.
pub async fn pages(
    client: &Client,
    query: &Query,
    size: &mut PageSize,
    is_stale: impl FnOnce(&str) -> bool,
    mut each: impl FnMut(&RawValue) -> Result<(), Failure>,
) -> Result<String, Failure> {
    let accept = if query.metadata_only {
        METADATA_LIST
    } else {
        rest::JSON
    };
    let (mut is_stale, mut position) = (Some(is_stale), String::new());
    let mut listed = 0_usize;
    size.0 = size.0.min(FIRST_OBJECTS);
    loop {
        let url = query.url(&format!("limit={}{position}", size.0));
        let began = Instant::now();
        let page = download(client, &url, accept).await;
        let took = began.elapsed();
        if page.is_err() && took > SLOW_PAGE {
            size.shrink();
        }
        let Some((bytes, _room)) = page? else {
            if size.0 == 1 {
                return Err(Failure::unanswered("an object is larger than 16 MiB"));
            }
            size.shrink();
            continue;
        };
        let Page { metadata, items } = serde_json::from_slice(&bytes)?;
        if is_stale
            .take()
            .is_some_and(|is_stale| is_stale(&metadata.resource_version))
        {
            return Err(Failure::unanswered(
                "the list is older than what the API server has shown before",
            ));
        }
        items.into_iter().flatten().try_for_each(&mut each)?;
        if metadata.next.is_empty() {
            return Ok(metadata.resource_version);
        }
        listed += size.0;
        // The server does not count what remains of a list with a selector.
        let remaining = metadata.remaining_item_count.unwrap_or_default();
        let known = listed.saturating_add(remaining.try_into().unwrap_or_default());
        size.fit(bytes.len(), took, known);
        position = format!("&continue={}", escape(&metadata.next));
    }
}

/// One page with its share of [`ROOM`], or `None` if it is larger than [`MAX_PAGE`].
async fn download(
    client: &Client,
    url: &str,
    accept: &str,
) -> Result<Option<(Vec<u8>, SemaphorePermit<'static>)>, Failure> {
    let mut reserved = 0;
    'attempt: loop {
        let room = ROOM.acquire_many(reserved).await;
        let mut room = room.map_err(|error| Failure::unanswered(error.to_string()))?;
        let mut body = rest::open(client, url, accept).await?.into_body();
        let mut page = Vec::new();
        while let Some(frame) = body.frame().await {
            page.extend_from_slice(&frame?.into_data().unwrap_or_default());
            if page.len() > MAX_PAGE as usize {
                return Ok(None);
            }
            let lacking = page.len().saturating_sub(SMALL_PAGE + room.num_permits());
            // Waiting in the middle of an answer would stall the others on its connection.
            let Ok(more) = ROOM.try_acquire_many(lacking.try_into().unwrap_or(MAX_PAGE)) else {
                reserved = MAX_PAGE;
                continue 'attempt;
            };
            room.merge(more);
        }
        return Ok(Some((page, room)));
    }
}

/// The version that the server has reached.
pub async fn revision(client: &Client, query: &Query) -> Result<String, Failure> {
    // A label selector would make the server search. Rights may depend on the field selector.
    let any = Query {
        labels: String::new(),
        ..query.clone()
    };
    let list: Positioned = rest::get_as(client, &any.url("limit=1"), METADATA_LIST).await?;
    Ok(list.metadata.resource_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of the page after a first one of objects that have `each` bytes.
    fn second_page(each: usize, took: Duration, known: usize) -> usize {
        let mut size = PageSize::default();
        size.fit(FIRST_OBJECTS * each, took, known);
        size.0
    }

    #[test]
    fn a_page_is_a_tenth_of_the_collection_within_its_bounds() {
        let quick = Duration::ZERO;
        assert_eq!(second_page(2048, quick, 300), 250);
        assert_eq!(second_page(2048, quick, 10_000), 1000);
        assert_eq!(second_page(2048, quick, usize::MAX), 4096);
        assert_eq!(second_page(1 << 20, quick, 10_000), 8);
        assert_eq!(second_page(2048, 2 * SLOW_PAGE, 10_000), 25);
    }
}
