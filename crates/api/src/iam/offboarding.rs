//! What a person who leaves may have of a Grant that is not their own.

use kube::ResourceExt;

use super::Grant;
use super::holders::Holds;
use crate::names::annotation::{PICKUP_BY, PICKUP_EXPIRY, PICKUP_SHA256};

/// A team's credential that a person could still have.
pub struct Remainder {
    pub grant: String,
    pub team: String,
    pub what: &'static str,
    /// The command with which a member of the team ends it.
    pub remedy: String,
}

/// The subject of a person, as it was typed.
pub fn person(text: &str) -> Result<String, &'static str> {
    match text.trim().split_once('#') {
        _ if text.trim().starts_with("group:") => Err("that is a team; revoke its Grants instead"),
        Some((issuer, user)) if !issuer.is_empty() && !user.is_empty() => Ok(text.trim().into()),
        _ => Err("use the whole subject, such as https://id.example.com#alice or kubernetes#alice"),
    }
}

/// What kbind cannot end for this person.
pub fn login_caveat(subject: &str) -> &'static str {
    if subject.starts_with("kubernetes#") {
        "Their token of this cluster still logs them in, so they can bind again for as long as they have the ClusterRole kbind-user"
    } else {
        "They can log in again until the identity provider refuses them"
    }
}

impl Grant {
    /// Ends a pickup URL and the codes that the person got and has not used. It says whether there were any.
    pub fn withdraw_offers(&mut self, subject: &str) -> bool {
        let before = self.annotations().clone();
        if before.get(PICKUP_BY).is_some_and(|by| by == subject) {
            let pickup = [PICKUP_BY, PICKUP_SHA256, PICKUP_EXPIRY];
            self.annotations_mut()
                .retain(|key, _| !pickup.contains(&key.as_str()));
        }
        self.withdraw_codes(Some(subject));
        *self.annotations() != before
    }

    pub fn remainders(&self, subject: &str) -> Vec<Remainder> {
        let (issuer, _) = subject.split_once('#').unwrap_or_default();
        let (name, holder) = (self.name_any(), self.spec.holder());
        if !holder.subject.starts_with(&format!("group:{issuer}#")) {
            return Vec::new();
        }
        let remainder = |what, remedy| Remainder {
            grant: name.clone(),
            team: holder.team().unwrap_or_default().to_owned(),
            what,
            remedy,
        };
        let keys = self.spec.clusters.iter();
        let keys = keys.filter(|it| it.added_by.as_deref() == Some(subject));
        let keys = keys.map(|key| {
            let remove = format!("kbind clusters remove {name} {}", key.public_key);
            remainder("a cluster that they enrolled", remove)
        });
        let token = match self.is_held_by(subject) {
            Holds::Yes => Some("its token"),
            Holds::Perhaps => Some("perhaps its token, which has no record"),
            Holds::No => None,
        };
        let rotate = format!("kbind grants rotate {name} --grace 0s");
        keys.chain(token.map(|what| remainder(what, rotate)))
            .collect()
    }
}
