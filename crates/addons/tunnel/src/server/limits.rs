//! How much one tenant may have open at this replica.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use kbind_controller::lock;
use kbind_link::Budget;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const LINKS: u32 = 256;
/// Each agent watches each namespace in which its binding has objects.
const WATCHES: u32 = 4096;
/// Each takes a connection to the API server.
const LOGS: u32 = 8;
/// Each takes a connection to an instance.
const CALLS: u32 = 128;

pub struct Limit {
    places: Arc<Semaphore>,
    most: u32,
    what: &'static str,
}

impl Limit {
    fn new(most: u32, what: &'static str) -> Self {
        let places = Arc::new(Semaphore::new(most as usize));
        Self { places, most, what }
    }

    pub fn take(&self) -> Result<OwnedSemaphorePermit, String> {
        let (place, Self { most, what, .. }) = (self.places.clone().try_acquire_owned(), self);
        place.map_err(|_| format!("your tenant has {most} {what} open, which is the limit"))
    }
}

pub struct Tenant {
    pub links: Limit,
    pub connections: Limit,
    pub watches: Limit,
    pub logs: Limit,
    pub calls: Limit,
    pub budget: Budget,
}

pub struct Tenants {
    max_connections: u32,
    /// By hash.
    all: Mutex<HashMap<String, Weak<Tenant>>>,
}

impl Tenants {
    pub fn new(max_connections: u32) -> Self {
        Self {
            max_connections,
            all: Mutex::default(),
        }
    }

    pub fn get(&self, hash: &str) -> Arc<Tenant> {
        let mut all = lock(&self.all);
        all.get(hash).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tenant = Arc::new(Tenant {
                links: Limit::new(LINKS, "links"),
                connections: Limit::new(self.max_connections, "connections"),
                watches: Limit::new(WATCHES, "watches on Services"),
                logs: Limit::new(LOGS, "requests for logs"),
                calls: Limit::new(CALLS, "calls of verbs"),
                budget: Budget::default(),
            });
            all.retain(|_, other| other.strong_count() > 0);
            all.insert(hash.to_owned(), Arc::downgrade(&tenant));
            tenant
        })
    }
}
