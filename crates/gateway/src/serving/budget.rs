//! One budget, in bytes, for all that connections make a replica hold.
//!
//! Refusing newcomers would let a flood lock everyone out. So each is let in, and whoever holds the
//! most loses the connection that has been silent for longest.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use kbind_controller::lock;
use tokio_util::sync::CancellationToken;

use crate::{metrics, rate_limit::Requester};

const TOTAL: usize = 128 << 20;
/// The buffers of one connection when they are full, those of TLS included.
const CONNECTION: usize = 128 << 10;
/// One large answer must not cost everyone else their connections.
const MAX_CHARGE: usize = TOTAL / 4;
/// What is held without a login counts this many times, as one client may have many addresses.
const ANONYMOUS: usize = 8;
/// Requests of one caller that may be worked on at once.
pub const MAX_WORKING: usize = 256;

/// In the order in which connections are shed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// As `Waiting`, with a large body.
    Bulky,
    /// For the client to send, or to read.
    Waiting,
    Working,
}

/// The stage, and when the connection last moved.
type Rank = (Stage, u64);

#[derive(Default)]
struct Holder {
    bytes: usize,
    connections: BTreeMap<Rank, (usize, CancellationToken)>,
}

#[derive(Default)]
struct Ledger {
    bytes: usize,
    clock: u64,
    holders: HashMap<Requester, Holder>,
}

impl Ledger {
    fn add(&mut self, key: &Requester, stage: Stage, body: usize, shed: CancellationToken) -> Rank {
        // Buffers that grow and go leave the allocator with about as much again.
        let bytes = CONNECTION + body.saturating_mul(2).min(MAX_CHARGE);
        self.clock += 1;
        self.bytes += bytes;
        let rank = (stage, self.clock);
        let holder = self.holders.entry(key.clone()).or_default();
        holder.bytes += bytes;
        holder.connections.insert(rank, (bytes, shed));
        while self.bytes > TOTAL {
            self.shed();
        }
        rank
    }

    fn remove(&mut self, key: &Requester, rank: Rank) -> Option<CancellationToken> {
        let holder = self.holders.get_mut(key)?;
        let (bytes, shed) = holder.connections.remove(&rank)?;
        holder.bytes -= bytes;
        self.bytes -= bytes;
        if holder.connections.is_empty() {
            self.holders.remove(key);
        }
        Some(shed)
    }

    fn shed(&mut self) {
        let firsts = self.holders.iter().filter_map(|(key, holder)| {
            let weight = match key {
                Requester::Address(_) => holder.bytes * ANONYMOUS,
                Requester::Subject(_) => holder.bytes,
            };
            Some((key, weight, *holder.connections.first_key_value()?.0))
        });
        let victim = firsts.max_by_key(|(_, weight, rank)| (*weight, Reverse(*rank)));
        if let Some((key, rank)) = victim.map(|(key, _, rank)| (key.clone(), rank))
            && let Some(shed) = self.remove(&key, rank)
        {
            shed.cancel();
            metrics::shed();
        }
    }
}

#[derive(Clone, Default)]
pub struct Budget(Arc<Mutex<Ledger>>);

impl Budget {
    /// Charges for a new connection.
    pub fn open(&self, key: Requester) -> Share {
        let shed = CancellationToken::new();
        let rank = lock(&self.0).add(&key, Stage::Waiting, 0, shed.clone());
        Share {
            budget: self.clone(),
            place: Mutex::new((key, rank)),
            shed,
        }
    }

    /// Sheds one connection, for when something else than memory has run out.
    pub fn shed(&self) {
        lock(&self.0).shed();
    }
}

/// One connection's part of the budget, until this is dropped.
pub struct Share {
    budget: Budget,
    place: Mutex<(Requester, Rank)>,
    /// Cancelled when the connection must close.
    pub shed: CancellationToken,
}

impl Share {
    /// It holds a body of this size, whose rest the client has yet to send or to read.
    pub fn wait(&self, key: Option<&Requester>, body: usize) {
        let stage = if body > CONNECTION {
            Stage::Bulky
        } else {
            Stage::Waiting
        };
        self.charge(&mut lock(&self.budget.0), key, stage, body);
    }

    /// It holds a whole request. False if its caller has too many of those.
    pub fn work(&self, key: &Requester, body: usize) -> bool {
        let mut ledger = lock(&self.budget.0);
        let working = ledger.holders.get(key).map_or(0, |holder| {
            holder.connections.range((Stage::Working, 0)..).count()
        });
        if working < MAX_WORKING {
            self.charge(&mut ledger, Some(key), Stage::Working, body);
        }
        working < MAX_WORKING && !self.shed.is_cancelled()
    }

    fn charge(&self, ledger: &mut Ledger, key: Option<&Requester>, stage: Stage, body: usize) {
        let (holder, rank) = &mut *lock(&self.place);
        if let Some(shed) = ledger.remove(holder, *rank) {
            if let Some(key) = key {
                holder.clone_from(key);
            }
            *rank = ledger.add(holder, stage, body, shed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut ledger = lock(&self.budget.0);
        let (key, rank) = &*lock(&self.place);
        ledger.remove(key, *rank);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const FIT: usize = TOTAL / CONNECTION;

    fn address(n: usize) -> Requester {
        Requester::address(Ipv4Addr::from_bits(n.try_into().unwrap()).into())
    }

    fn live(shares: &[Share]) -> usize {
        shares.iter().filter(|s| !s.shed.is_cancelled()).count()
    }

    #[test]
    fn a_flood_from_one_address_many_or_a_login_sheds_only_its_own() {
        let floods: [fn(usize) -> Requester; 3] = [
            |_| address(0),
            address,
            |_| Requester::Subject("mallory".into()),
        ];
        for key in floods {
            let (budget, alice) = (Budget::default(), Requester::Subject("alice".into()));
            let browser: Vec<_> = (0..6).map(|_| budget.open(alice.clone())).collect();
            let flood: Vec<_> = (0..2 * FIT).map(|n| budget.open(key(n))).collect();
            let newcomer = budget.open(address(0));
            assert!(!newcomer.shed.is_cancelled());
            assert_eq!((live(&browser), live(&flood)), (6, FIT - 7));
            drop((browser, flood, newcomer));
            assert_eq!(lock(&budget.0).bytes, 0);
        }
    }

    #[test]
    fn large_bodies_count_and_go_first() {
        let (budget, key) = (Budget::default(), address(0));
        let working = budget.open(key.clone());
        assert!(working.work(&key, 0));
        let silent = budget.open(key.clone());
        let uploads: Vec<_> = (0..200).map(|_| budget.open(key.clone())).collect();
        for upload in &uploads {
            upload.wait(None, (1 << 20) - CONNECTION);
        }
        assert!(live(&uploads) < 70 && live(&[working, silent]) == 2);
    }

    #[test]
    fn a_caller_has_a_limited_number_of_requests_in_work() {
        let (budget, key) = (Budget::default(), address(0));
        let shares: Vec<_> = (0..300).map(|_| budget.open(key.clone())).collect();
        let working = shares.iter().filter(|share| share.work(&key, 0));
        assert_eq!(working.count(), MAX_WORKING);
    }
}
