//! The mark that each renewal leaves on a Lease, and who made it. No two clocks are compared.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kbind_api::names::annotation;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Renewal {
    /// Grows with each renewal.
    pub count: u64,
    pub process: String,
    /// Grows with each process. Of two that both run, the earlier keeps the Lease.
    pub term: u64,
    /// Grows with each take-over, which outranks any term.
    pub take_overs: u64,
    /// The Lease's `renewTime`, by the clock of `process`.
    #[serde(skip)]
    at: Timestamp,
}

/// Who made a renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// This process.
    Us,
    /// A process of this cluster.
    Cluster,
    /// A process elsewhere, which took us for dead.
    Junior,
    /// A process elsewhere that we took for dead, or that was told to take over.
    Senior,
    /// A process elsewhere, before we have made any.
    Stranger,
}

pub fn time(lease: &Lease) -> Timestamp {
    let time = lease.spec.as_ref().and_then(|s| s.renew_time.as_ref());
    time.map(|time| time.0).unwrap_or_default()
}

impl Renewal {
    pub fn of(lease: &Lease) -> Option<Self> {
        let mark = serde_json::from_str(lease.annotations().get(annotation::RENEWAL)?).ok()?;
        Some(Self {
            at: time(lease),
            ..mark
        })
    }

    /// One by a konnector that leaves no mark, such as Go kbind's.
    pub fn unmarked(at: Timestamp) -> Self {
        Self {
            at,
            ..Self::default()
        }
    }

    pub fn is_marked(&self) -> bool {
        self.count > 0
    }

    /// The first of a new term.
    pub fn after(earlier: &[Option<Self>], process: &str) -> Self {
        let most =
            |of: fn(&Self) -> u64| earlier.iter().flatten().map(of).max().unwrap_or_default();
        Self {
            count: most(|renewal| renewal.count).saturating_add(1),
            process: process.to_owned(),
            term: most(|renewal| renewal.term).saturating_add(1),
            take_overs: most(|renewal| renewal.take_overs),
            at: Timestamp::now(),
        }
    }

    pub fn mark(&self, lease: &mut Lease) {
        let marks = lease.annotations_mut();
        marks.insert(annotation::RENEWAL.to_owned(), json!(self).to_string());
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(self.at));
    }

    /// Whether it is a later one. A provider that was restored shows earlier ones.
    pub fn follows(&self, other: &Self) -> bool {
        self.take_overs > other.take_overs
            || self.count > other.count
            || (self.count == other.count && (self.process != other.process || self.at > other.at))
    }

    /// `known` is the latest that this cluster knows of, and `own` the latest that we made.
    pub fn author(&self, known: &Self, own: Option<&Self>) -> Author {
        match own {
            _ if !self.follows(known) => Author::Cluster,
            None => Author::Stranger,
            Some(own) if !self.follows(own) => Author::Cluster,
            Some(own) if self.take_overs <= own.take_overs && self.term > own.term => {
                Author::Junior
            }
            Some(_) => Author::Senior,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by(process: &str, count: u64, term: u64, second: i64) -> Renewal {
        Renewal {
            count,
            process: process.to_owned(),
            term,
            take_overs: 0,
            at: Timestamp::from_second(second).unwrap(),
        }
    }

    #[test]
    fn a_new_process_knows_its_clusters_renewals_whatever_the_clocks_say() {
        let record = by("b", 7, 2, 1000);
        for (seen, author) in [
            (by("b", 7, 2, 1000), Author::Cluster),
            // The recorded one never landed, and the clock before it was fast.
            (by("a", 6, 1, 9000), Author::Cluster),
            (by("b", 8, 2, 1030), Author::Stranger),
            // The other cluster has failed over to a slow clock.
            (by("c", 8, 3, 10), Author::Stranger),
            (by("c", 7, 3, 10), Author::Stranger),
        ] {
            assert_eq!(seen.author(&record, None), author, "{seen:?}");
        }
    }

    #[test]
    fn of_two_that_run_the_earlier_keeps_the_lease_until_a_take_over() {
        let (production, clone) = (by("a", 7, 1, 0), by("b", 8, 2, 0));
        let to = |own: &Renewal, seen: &Renewal| seen.author(own, Some(own));
        assert_eq!(to(&production, &clone), Author::Junior);
        assert_eq!(to(&clone, &by("a", 9, 1, 0)), Author::Senior);
        let taken = Renewal {
            take_overs: 1,
            ..clone
        };
        assert_eq!(to(&production, &taken), Author::Senior);
        // Renewals that failed have moved the record on.
        let ahead = by("a", 20, 1, 0);
        assert_eq!(taken.author(&ahead, Some(&production)), Author::Senior);
    }

    #[test]
    fn a_restore_of_both_clusters_shows_no_rival_to_a_process_that_outlived_it() {
        let (record, seen, own) = (by("a", 3, 1, 0), by("a", 5, 1, 0), by("b", 9, 2, 0));
        assert_eq!(seen.author(&record, Some(&own)), Author::Cluster);
    }
}
