//! Reading a collection page by page, within a bound on memory however large its objects are.

mod page;
mod size;

use std::time::Instant;

use kube::Client;
use serde_json::value::RawValue;

use super::{Positioned, Query};
use crate::failure::Failure;
use crate::rest::{self, escape};
use page::{Download, Page, Room};
pub use size::PageSize;

const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// The end of a list.
pub struct Listed {
    /// Its `resourceVersion`.
    pub version: String,
    pub is_http2: bool,
}

/// Gives each object to `each`.
pub async fn pages(
    client: &Client,
    query: &Query,
    size: &mut PageSize,
    is_stale: impl FnOnce(&str) -> bool,
    mut each: impl FnMut(&RawValue) -> Result<(), Failure>,
) -> Result<Listed, Failure> {
    let accept = if query.metadata_only {
        METADATA_LIST
    } else {
        rest::JSON
    };
    let (mut is_stale, mut position) = (Some(is_stale), String::new());
    let (mut before_page, mut given) = (0_usize, 0_usize);
    let (mut needs_room, mut is_http2) = (false, false);
    if query.may_lag {
        position.push_str("&resourceVersion=0");
    }
    size.start();
    loop {
        let url = query.url(&format!("limit={}{position}", size.objects()));
        let mut reached = before_page;
        // A page that is asked for again starts with the same objects, from the same snapshot.
        let mut give = |item: &RawValue| {
            reached += 1;
            if reached <= given {
                return Ok(());
            }
            each(item)?;
            given = reached;
            Ok(())
        };
        let mut room = Room::new(std::mem::take(&mut needs_room)).await?;
        let began = Instant::now();
        let download = async {
            let answer = rest::open(client, &url, accept).await?;
            is_http2 = answer.version() >= http::Version::HTTP_2;
            // The first page is held whole, since its version may come after its objects.
            let early = is_stale.is_none().then_some(&mut give);
            page::download(answer.into_body(), &mut room, early).await
        };
        let (rest, bytes) = match download.await {
            Ok(Download::Complete { rest, bytes }) => (rest, bytes),
            Ok(Download::NoRoom) => {
                needs_room = true;
                continue;
            }
            Ok(Download::TooLarge) if size.shrink() => continue,
            Ok(Download::TooLarge) => {
                return Err(Failure::unanswered("an object is larger than 16 MiB"));
            }
            Err(failure) if size.tries_smaller(&failure, began.elapsed()) => continue,
            Err(failure) => return Err(failure),
        };
        let took = began.elapsed();
        let Page { metadata, items } = serde_json::from_slice(&rest)?;
        if is_stale
            .take()
            .is_some_and(|is_stale| is_stale(&metadata.resource_version))
        {
            return Err(Failure::unanswered(
                "the list is older than what the API server has shown before",
            ));
        }
        items.into_iter().flatten().try_for_each(&mut give)?;
        if metadata.next.is_empty() {
            let version = metadata.resource_version;
            return Ok(Listed { version, is_http2 });
        }
        before_page = reached;
        // The server does not count what remains of a list with a selector.
        let remaining = metadata.remaining_item_count.unwrap_or_default();
        let known = reached.saturating_add(remaining.try_into().unwrap_or_default());
        size.fit(bytes, took, known);
        position = format!("&continue={}", escape(&metadata.next));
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
    use std::convert::Infallible;

    use http::{Request, Response};
    use serde_json::{Value, json};

    use super::*;

    /// A page of 300 numbered objects. One with more than 100 of them ends in too much to hold.
    fn answer<B>(request: &Request<B>) -> Response<kube::client::Body> {
        let asked = |name: &str| {
            url::form_urlencoded::parse(request.uri().query().unwrap().as_bytes())
                .find(|(key, _)| key == name)
                .map_or(0, |(_, number)| number.parse::<usize>().unwrap())
        };
        let (from, to) = (asked("continue"), asked("continue") + asked("limit"));
        let items: Value = (from..to.min(300))
            .map(|number| json!([number, "x".repeat(40_000)]))
            .collect();
        let next = if to < 300 {
            to.to_string()
        } else {
            String::new()
        };
        let mut page = json!({"items": items, "metadata": {"continue": next}}).to_string();
        if to - from > 100 && from == 50 {
            page.push_str(&" ".repeat(17 << 20));
        }
        Response::new(page.into_bytes().into())
    }

    #[tokio::test]
    async fn a_page_that_is_asked_for_again_gives_no_object_twice() {
        let server = tower::service_fn(async |request| Ok::<_, Infallible>(answer(&request)));
        let (client, query) = (Client::new(server, ""), Query::new("/things"));
        let mut given = Vec::new();
        let each = |object: &RawValue| {
            given.push(serde_json::from_str::<(usize, &str)>(object.get())?.0);
            Ok(())
        };
        let mut size = PageSize::default();
        pages(&client, &query, &mut size, |_| false, each)
            .await
            .unwrap();
        assert_eq!(given, (0..300).collect::<Vec<_>>());
    }
}
