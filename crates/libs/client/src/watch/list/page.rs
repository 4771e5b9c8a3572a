//! One page of a list. Its objects can be given away as they arrive, so that it is not held whole.

use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::size::LONG_LIST_BYTES;
use crate::failure::Failure;
use crate::watch::Position;

/// The most that is held of one page. No single object comes near it.
const MAX_HELD: u32 = 16 << 20;
/// A list that holds no more than this needs nothing of [`ROOM`].
const FREELY_HELD: usize = 64 << 10;
const MAX_PAGE: usize = 2 * LONG_LIST_BYTES;
/// No string can contain this, since its quotes would be escaped there.
const ITEMS: &[u8] = br#""items":["#;

/// The bytes that all lists of this process may hold at once.
static ROOM: Semaphore = Semaphore::const_new(4 * MAX_HELD as usize);

/// One list's share of [`ROOM`].
pub struct Room(SemaphorePermit<'static>);

impl Room {
    /// None yet, or all that a page can need, once that is free.
    pub async fn new(is_reserved: bool) -> Result<Self, Failure> {
        let room = ROOM.acquire_many(if is_reserved { MAX_HELD } else { 0 });
        let room = room.await.map(Self);
        room.map_err(|error| Failure::unanswered(error.to_string()))
    }

    /// Never waits, because waiting in the middle of an answer would stall the others on its
    /// connection.
    fn grows_to(&mut self, bytes: usize) -> bool {
        let lacking = bytes.saturating_sub(FREELY_HELD + self.0.num_permits());
        let more = ROOM.try_acquire_many(lacking.try_into().unwrap_or(MAX_HELD));
        more.map(|more| self.0.merge(more)).is_ok()
    }
}

#[derive(Deserialize)]
pub struct Page<'a> {
    pub metadata: Position,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

pub enum Download {
    /// `rest` is the [`Page`] without the objects that were given away. The whole had `bytes`.
    Complete {
        rest: Vec<u8>,
        bytes: usize,
    },
    TooLarge,
    NoRoom,
}

/// Without `give`, the page keeps all its objects.
pub async fn download(
    mut body: Body,
    room: &mut Room,
    mut give: Option<impl FnMut(&RawValue) -> Result<(), Failure>>,
) -> Result<Download, Failure> {
    let (mut rest, mut bytes, mut left_over) = (Vec::new(), 0, 0);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        bytes += data.len();
        rest.extend_from_slice(&data);
        // The start of a large object is not read again for every frame.
        if let Some(give) = &mut give
            && rest.len() > (2 * left_over).max(FREELY_HELD / 2)
        {
            take_objects(&mut rest, give)?;
            left_over = rest.len();
        }
        if rest.len() > MAX_HELD as usize || bytes > MAX_PAGE {
            return Ok(Download::TooLarge);
        }
        if !room.grows_to(rest.len()) {
            return Ok(Download::NoRoom);
        }
    }
    Ok(Download::Complete { rest, bytes })
}

/// Takes each object that a comma follows out of the start of a page. What is left is the start of
/// a page too, so any fault in it shows when that is parsed.
fn take_objects(
    page: &mut Vec<u8>,
    mut give: impl FnMut(&RawValue) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let Some(key) = page.windows(ITEMS.len()).position(|text| text == ITEMS) else {
        return Ok(());
    };
    let (first, mut next) = (key + ITEMS.len(), key + ITEMS.len());
    loop {
        let mut values = serde_json::Deserializer::from_slice(&page[next..]).into_iter();
        let Some(Ok(object)) = values.next() else {
            break;
        };
        // The API server may end each object with a line break.
        let after = page[next + values.byte_offset()..].trim_ascii_start();
        let Some(after) = after.strip_prefix(b",") else {
            break;
        };
        give(object)?;
        next = page.len() - after.len();
    }
    page.drain(first..next);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_gives_each_object_once_wherever_it_is_cut() {
        let objects = [r#"{"a":"],\"items\":["}"#, r#"{"items":[1,2]}"#, "{}"];
        let metadata = r#""metadata":{"continue":"\"items\":[{},"}"#;
        for comma in [",", "\n,"] {
            let items = format!(r#""items":[{}]"#, objects.join(comma));
            for text in [
                format!("{{{metadata},{items}}}"),
                format!("{{{items},{metadata}}}"),
            ] {
                for frame in 1..=text.len() {
                    let (mut rest, mut given) = (Vec::new(), Vec::new());
                    for data in text.as_bytes().chunks(frame) {
                        rest.extend_from_slice(data);
                        let give = |object: &RawValue| {
                            given.push(object.get().to_owned());
                            Ok(())
                        };
                        take_objects(&mut rest, give).unwrap();
                    }
                    let page: Page = serde_json::from_slice(&rest).unwrap();
                    let kept: Vec<_> = page.items.unwrap().iter().map(|it| it.get()).collect();
                    assert_eq!(given, objects[..2], "{text} in frames of {frame}");
                    assert_eq!(kept, objects[2..]);
                    assert_eq!(page.metadata.next, r#""items":[{},"#);
                }
            }
        }
    }
}
