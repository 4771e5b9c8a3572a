//! The logins that have ended before their time, as the gateway's ConfigMap records them.
//!
//! Each key is the hash of a subject, and each value is a [`Record`] as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::names::digest;

/// The ConfigMap, in the gateway's namespace.
pub const CONFIG_MAP: &str = "kbind-gateway-logouts";
/// One more logout ends all of that person's logins, so that nobody can fill the ConfigMap.
const MAX_LOGINS: usize = 16;

/// One login. Its times are seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session {
    pub id: String,
    pub began: i64,
    pub expiry: i64,
}

/// One person's ended logins.
#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Record {
    /// Every login that began by this time has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    before: Option<i64>,
    /// The expiry of each single one, by its ID.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    logins: BTreeMap<String, i64>,
}

/// The ConfigMap's data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Logouts(pub BTreeMap<String, String>);

impl Logouts {
    pub fn has_ended(&self, subject: &str, session: &Session) -> bool {
        let record = self.record(subject);
        record.logins.contains_key(&session.id) || record.before >= Some(session.began)
    }

    /// Ends one login.
    pub fn end(&mut self, subject: &str, session: &Session, now: i64) {
        let mut record = self.record(subject);
        record.logins.insert(session.id.clone(), session.expiry);
        if record.logins.len() > MAX_LOGINS {
            self.end_all(subject, now);
        } else {
            self.0.insert(key(subject), text(&record));
        }
    }

    /// Ends every login that the subject has now.
    pub fn end_all(&mut self, subject: &str, now: i64) {
        let record = Record {
            before: self.record(subject).before.max(Some(now)),
            logins: BTreeMap::new(),
        };
        self.0.insert(key(subject), text(&record));
    }

    /// Forgets the logins that have expired anyway. None lasts longer than `longest` seconds.
    pub fn prune(&mut self, now: i64, longest: i64) {
        self.0.retain(|_, value| {
            let mut record: Record = serde_json::from_str(value).unwrap_or_default();
            record.logins.retain(|_, expiry| *expiry >= now);
            record.before.take_if(|at| at.saturating_add(longest) < now);
            *value = text(&record);
            record != Record::default()
        });
    }

    fn record(&self, subject: &str) -> Record {
        let value = self.0.get(&key(subject));
        value
            .and_then(|value| serde_json::from_str(value).ok())
            .unwrap_or_default()
    }
}

fn key(subject: &str) -> String {
    digest(subject, 24)
}

fn text(record: &Record) -> String {
    serde_json::to_string(record).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(began: i64) -> Session {
        Session {
            id: began.to_string(),
            began,
            expiry: began + 100,
        }
    }

    #[test]
    fn a_logout_ends_that_login_alone_until_it_expires() {
        let mut logouts = Logouts::default();
        logouts.end("alice", &session(1), 5);
        logouts.prune(101, 100);
        assert!(logouts.has_ended("alice", &session(1)));
        assert!(!logouts.has_ended("alice", &session(2)));
        assert!(!logouts.has_ended("bob", &session(1)));
        logouts.prune(102, 100);
        assert_eq!(logouts, Logouts::default());
    }

    #[test]
    fn many_logouts_take_little_room_and_bring_no_login_back() {
        let mut logouts = Logouts::default();
        for began in 0..1000 {
            logouts.end("alice", &session(began), began);
        }
        assert!((0..1000).all(|began| logouts.has_ended("alice", &session(began))));
        assert!(!logouts.has_ended("alice", &session(1000)));
        assert!(logouts.0.values().map(String::len).sum::<usize>() < 500);
    }
}
