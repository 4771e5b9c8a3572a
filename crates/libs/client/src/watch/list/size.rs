//! How many objects a list asks for at once.

use std::time::Duration;

/// The first page shows how large the objects are. The server has to build all that is asked for,
/// even if we then refuse it.
const FIRST_OBJECTS: usize = 50;
/// Each page costs etcd a walk over the rest of the collection, so a list has few of them.
const PAGES: usize = 5;
/// A short list is not cut finer than this.
const USUAL_OBJECTS: usize = 250;
const USUAL_BYTES: usize = 8 << 20;
/// From this many objects on, the walks cost the server more than building a large page does.
const LONG_LIST: usize = 10_000;
pub const LONG_LIST_BYTES: usize = 64 << 20;
/// A third of a request's deadline.
const SLOW_PAGE: Duration = Duration::from_secs(10);

/// It outlasts a list that failed, so that a first page which took too long is not asked for again
/// as it was.
pub struct PageSize(usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(FIRST_OBJECTS)
    }
}

impl PageSize {
    pub fn objects(&self) -> usize {
        self.0
    }

    pub fn start(&mut self) {
        self.0 = self.0.min(FIRST_OBJECTS);
    }

    /// Says whether there was a smaller size.
    pub fn shrink(&mut self) -> bool {
        let before = self.0;
        self.0 = before.div_ceil(6);
        self.0 < before
    }

    /// Notes a page that failed, and says whether its size is the likely cause. Starting the list
    /// again would only come back to the same page.
    pub fn tries_smaller(&mut self, took: Duration) -> bool {
        let was_large = self.0 > USUAL_OBJECTS;
        took > SLOW_PAGE && self.shrink() && was_large
    }

    /// Sizes the next page by the last one. The collection has at least `known` objects.
    pub fn fit(&mut self, bytes: usize, took: Duration, known: usize) {
        let aim = if known < LONG_LIST {
            USUAL_BYTES
        } else {
            LONG_LIST_BYTES
        };
        let by_size = self.0.saturating_mul(aim) / bytes.max(1);
        let by_time = self.0 as u128 * SLOW_PAGE.as_millis() / took.as_millis().max(1);
        let by_count = USUAL_OBJECTS.max(known / PAGES);
        let by_time = by_time.try_into().unwrap_or(usize::MAX);
        self.0 = by_size.min(by_time).min(by_count).max(1);
    }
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
    fn a_page_is_a_fifth_of_the_collection_within_its_bounds() {
        let quick = Duration::ZERO;
        assert_eq!(second_page(2048, quick, 300), 250);
        assert_eq!(second_page(2048, quick, 100_000), 20_000);
        assert_eq!(second_page(2048, quick, usize::MAX), 32_768);
        assert_eq!(second_page(1 << 20, quick, 1000), 8);
        assert_eq!(second_page(2048, Duration::from_millis(500), 100_000), 1000);
        assert_eq!(second_page(2048, 2 * SLOW_PAGE, 10_000), 25);
    }

    #[test]
    fn only_a_large_page_that_failed_slowly_is_tried_again_at_once() {
        let mut size = PageSize(1200);
        assert!(!size.tries_smaller(Duration::ZERO));
        assert!(size.tries_smaller(3 * SLOW_PAGE));
        assert_eq!(size.0, 200);
        assert!(!size.tries_smaller(3 * SLOW_PAGE));
        size.start();
        assert_eq!(size.0, 34);
    }
}
