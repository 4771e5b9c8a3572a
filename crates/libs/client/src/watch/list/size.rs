//! How many objects a list asks for at once.

use std::time::Duration;

use crate::failure::Failure;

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
pub struct PageSize {
    objects: usize,
    /// This page has taken too long once.
    is_second_try: bool,
}

impl Default for PageSize {
    fn default() -> Self {
        Self {
            objects: FIRST_OBJECTS,
            is_second_try: false,
        }
    }
}

impl PageSize {
    pub fn objects(&self) -> usize {
        self.objects
    }

    pub fn start(&mut self) {
        self.objects = self.objects.min(FIRST_OBJECTS);
    }

    /// Says whether there was a smaller size.
    pub fn shrink(&mut self) -> bool {
        let before = self.objects;
        self.objects = before.div_ceil(6);
        self.objects < before
    }

    /// Notes a page that failed, and says whether to ask for a smaller one at once. If its size is
    /// the cause, starting the list again would only come back to the same page.
    pub fn tries_smaller(&mut self, failure: &Failure, took: Duration) -> bool {
        if took <= SLOW_PAGE || failure.code().is_some_and(|code| code != 504) {
            return false;
        }
        let was_large = self.objects > USUAL_OBJECTS;
        self.shrink() && was_large && !std::mem::replace(&mut self.is_second_try, true)
    }

    /// Sizes the next page by the last one. The collection has at least `known` objects.
    pub fn fit(&mut self, bytes: usize, took: Duration, known: usize) {
        let aim = if known < LONG_LIST {
            USUAL_BYTES
        } else {
            LONG_LIST_BYTES
        };
        let by_size = self.objects.saturating_mul(aim) / bytes.max(1);
        // Part of the time does not depend on the size, so a page that was in time may double.
        let growth = SLOW_PAGE.as_millis() / took.as_millis().max(1);
        let by_time = match usize::try_from(growth).unwrap_or(usize::MAX) {
            0 => self.objects / 2,
            growth => self.objects.saturating_mul(growth.max(2)),
        };
        let by_count = USUAL_OBJECTS.max(known / PAGES);
        self.objects = by_size.min(by_time).min(by_count).max(1);
        self.is_second_try = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of the page after a first one of objects that have `each` bytes.
    fn second_page(each: usize, took: Duration, known: usize) -> usize {
        let mut size = PageSize::default();
        size.fit(FIRST_OBJECTS * each, took, known);
        size.objects
    }

    #[test]
    fn a_page_is_a_fifth_of_the_collection_within_its_bounds() {
        let quick = Duration::ZERO;
        assert_eq!(second_page(2048, quick, 300), 250);
        assert_eq!(second_page(2048, quick, 100_000), 20_000);
        assert_eq!(second_page(2048, quick, usize::MAX), 32_768);
        assert_eq!(second_page(1 << 20, quick, 1000), 8);
        assert_eq!(second_page(2048, Duration::from_millis(500), 100_000), 1000);
        assert_eq!(second_page(2048, Duration::from_secs(9), 100_000), 100);
        assert_eq!(second_page(2048, 2 * SLOW_PAGE, 10_000), 25);
    }

    #[test]
    fn a_large_page_that_took_too_long_gets_one_smaller_try() {
        let (silence, busy) = (Failure::timed_out(), Failure::answered(429, None, b""));
        let mut size = PageSize::default();
        size.fit(1, Duration::ZERO, 90_000);
        assert!(!size.tries_smaller(&silence, Duration::ZERO));
        assert!(!size.tries_smaller(&busy, 3 * SLOW_PAGE));
        assert!(size.tries_smaller(&silence, 3 * SLOW_PAGE));
        assert_eq!(size.objects, 3000);
        assert!(!size.tries_smaller(&silence, 3 * SLOW_PAGE));
    }
}
