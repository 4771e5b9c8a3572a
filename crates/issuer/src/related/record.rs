//! What has been released in a namespace, as an annotation of the namespace records it.
//!
//! A restore from a backup changes creation times, and may drop owners and field managers. A name
//! that was released by those would otherwise be withheld afterwards.

use std::collections::BTreeSet;

use kbind_api::names::digest;

use super::rows::Name;

/// An entry is the hash of a name, and then the hash of why it was released.
const DIGITS: usize = 12;
const MAX_ENTRIES: usize = 4000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record(BTreeSet<String>);

fn hash((kind, name): &Name) -> String {
    digest(format!("{}/{name}", kind.plural()), DIGITS)
}

impl Record {
    pub fn parse(text: Option<&str>) -> Self {
        let entries = text.unwrap_or_default().split_terminator(',');
        Self(entries.map(str::to_owned).collect())
    }

    /// The annotation's value, if there is to be one.
    pub fn text(&self) -> Option<String> {
        let entries: Vec<_> = self.0.iter().map(String::as_str).collect();
        (!entries.is_empty()).then(|| entries.join(","))
    }

    pub fn has(&self, name: &Name, cause: &str) -> bool {
        self.0.contains(&(hash(name) + &digest(cause, DIGITS)))
    }

    pub fn add(&mut self, name: &Name, cause: &str) {
        if self.0.len() < MAX_ENTRIES {
            self.0.insert(hash(name) + &digest(cause, DIGITS));
        }
    }

    /// Drops the names that were `seen` and have gone. One that was never seen stays, because a
    /// restore brings the namespace back first.
    pub fn forget_deleted<'a>(
        &mut self,
        seen: &mut BTreeSet<String>,
        present: impl Iterator<Item = &'a Name>,
    ) {
        let present: BTreeSet<_> = present.map(hash).collect();
        let name_of = |entry: &String| entry.get(..DIGITS).unwrap_or_default().to_owned();
        let recorded: BTreeSet<_> = self.0.iter().map(name_of).collect();
        seen.retain(|name| recorded.contains(name) && !present.contains(name));
        self.0.retain(|entry| !seen.contains(&name_of(entry)));
        seen.extend(present);
    }
}
