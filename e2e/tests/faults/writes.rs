//! The writes to aim at. Each is named by what it is, and has to come however the timing falls.
//!
//! How often an object is written in a phase depends on timing. But one that ends the phase
//! changed has a first write, and a write that says what it says in the end.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use kbind_api::names::annotation::TAKEN_FROM;
use kbind_e2e::{
    Result, Value, items,
    relay::{Exchange, Request},
    text,
};

use crate::{
    state::{Words, level},
    strike::Link,
};

/// One write of a phase, in words that hold for every case.
#[derive(Clone, Debug)]
pub struct Write {
    pub link: &'static str,
    pub what: String,
    pub which: Which,
}

/// Among the writes with the same `what`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Which {
    First,
    /// The second, where the first finds no namespace.
    Retry,
    /// The first with this [`gist`].
    Saying(String),
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.link, self.what)?;
        match &self.which {
            Which::First => Ok(()),
            Which::Retry => write!(f, ", once its namespace exists"),
            Which::Saying(gist) => write!(f, ", saying {gist}"),
        }
    }
}

impl Write {
    pub fn describe(request: &Request, words: &Words) -> String {
        let (method, resource) = (&request.method, &request.resource);
        words.apply(&match resource.as_str() {
            // Their names are random.
            "events" => format!("{method} events {}", text(&request.body["reason"])),
            // A service has one in each cluster.
            "leases" => format!("{method} leases"),
            "configmaps" if request.name.contains(".app-change-") => {
                format!("{method} configmaps change")
            }
            "rolebindings" | "resourcequotas" | "namespaceclaims" => {
                format!("{method} {resource} {}/{}", request.namespace, request.name)
            }
            _ => format!("{method} {resource} {}", request.name),
        })
    }

    /// Whether a request with its `what` is the one, after so many `earlier` that were not.
    pub fn is(&self, request: &Request, earlier: usize, words: &Words) -> bool {
        match &self.which {
            Which::First => true,
            Which::Retry => earlier == 1,
            Which::Saying(wanted) => gist(request, words) == *wanted,
        }
    }

    pub fn is_status(&self) -> bool {
        self.what.contains("/status ")
    }

    /// One comes every 30 s, so any phase may have one, and a case can wait for it.
    pub fn is_renewal(&self) -> bool {
        self.what == "PUT leases"
    }

    /// How long after the phase has reached its state it may still come.
    pub fn grace(&self) -> Duration {
        Duration::from_secs(if self.is_renewal() { 60 } else { 15 })
    }

    /// Those that a link has had after `mark`, in a phase that has just ended.
    pub async fn since(link: &Link<'_>, mark: usize, words: &Words) -> Result<Vec<Self>> {
        let exchanges = link.relay.exchanges();
        let (before, during) = exchanges.split_at(mark);
        let (before, mut writes) = (by_what(before, words), Vec::new());
        for (what, attempts) in by_what(during, words) {
            let (first, Some(last)) = (attempts[0], last_effective(&attempts)) else {
                continue;
            };
            let earlier = before.get(&what).and_then(|all| last_effective(all));
            if !has_to_come(link, last, earlier).await? {
                continue;
            }
            let retried = first.code() == Some(404) && first.request.method != "DELETE";
            let said = gist(last, words);
            let all = [
                Some(Which::First),
                retried.then_some(Which::Retry),
                (said != gist(&first.request, words)).then_some(Which::Saying(said)),
            ];
            writes.extend(all.into_iter().flatten().map(|which| Self {
                link: link.name,
                what: what.clone(),
                which,
            }));
        }
        Ok(writes)
    }
}

fn by_what<'a>(exchanges: &'a [Exchange], words: &Words) -> BTreeMap<String, Vec<&'a Exchange>> {
    let mut writes = BTreeMap::<_, Vec<_>>::new();
    for exchange in exchanges.iter().filter(|e| e.request.is_write()) {
        let what = Write::describe(&exchange.request, words);
        writes.entry(what).or_default().push(exchange);
    }
    writes
}

/// A DELETE counts even where Kubernetes came first.
fn last_effective<'a>(attempts: &[&'a Exchange]) -> Option<&'a Request> {
    let mut attempts = attempts.iter();
    let last = attempts.rfind(|e| e.succeeded() || e.request.method == "DELETE")?;
    Some(&last.request)
}

/// Not so what only tells of a slow moment: a Warning, or a status that the end of the phase does
/// not show. `earlier` is the last such write of the phases before.
async fn has_to_come(link: &Link<'_>, last: &Request, earlier: Option<&Request>) -> Result<bool> {
    if last.resource == "events" {
        return Ok(last.body["type"] == "Normal");
    }
    if !last.resource.ends_with("/status") {
        return Ok(true);
    }
    let path = last.url.split('?').next().unwrap_or_default();
    let exists = link.relay.cluster().request("GET", path, None).await?.code != 404;
    Ok(exists && earlier.map(status) != Some(status(last)))
}

/// The status that a JSON patch sets, without its times.
fn status(request: &Request) -> Value {
    let step = items(&request.body).find(|step| step["path"] == "/status");
    let mut status = step.map(|step| step["value"].clone()).unwrap_or_default();
    level(&mut status);
    status
}

/// What tells a write from the others to the same object.
fn gist(request: &Request, words: &Words) -> String {
    let (body, status) = (&request.body, status(request));
    let parts: BTreeSet<_> = match request.resource.as_str() {
        "leases" if body["metadata"]["annotations"][TAKEN_FROM].is_null() => ["held"].into(),
        "leases" => ["taken"].into(),
        "configmaps" if text(&body["data"]["spec"]).contains("finishedAt") => ["finished"].into(),
        "roles" => items(&body["rules"][0]["resourceNames"])
            .map(text)
            .collect(),
        _ => items(&status["conditions"])
            .map(|condition| text(&condition["reason"]))
            .collect(),
    };
    words.apply(&Vec::from_iter(parts).join(" and "))
}
