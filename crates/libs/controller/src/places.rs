//! A bound on some costly step of the work, of which no group can use up all.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Semaphore;

use crate::{Limits, lock};

pub struct Places {
    all: Semaphore,
    per_group: usize,
    groups: Mutex<BTreeMap<String, Weak<Semaphore>>>,
}

impl Places {
    pub fn new(limits: Limits) -> Self {
        Self {
            all: Semaphore::new(limits.total),
            per_group: limits.per_group,
            groups: Mutex::default(),
        }
    }

    /// Waits for a place, which is held until the result is dropped.
    pub async fn take(&self, group: &str) -> impl Sized + use<'_> {
        let own = {
            let mut groups = lock(&self.groups);
            groups.retain(|_, it| it.strong_count() > 0);
            let own = groups
                .get(group)
                .and_then(Weak::upgrade)
                .unwrap_or_else(|| Semaphore::new(self.per_group).into());
            groups.insert(group.to_owned(), Arc::downgrade(&own));
            own
        };
        // Neither semaphore is ever closed.
        (own.acquire_owned().await, self.all.acquire().await)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_group_that_waits_holds_up_no_other() {
        let places = Places::new(Limits {
            total: 2,
            per_group: 1,
        });
        let (first, mut second) = (
            places.take("a").now_or_never().unwrap(),
            Box::pin(places.take("a")),
        );
        assert!(second.as_mut().now_or_never().is_none());
        let _other = places.take("b").now_or_never().unwrap();
        assert!(places.take("c").now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
