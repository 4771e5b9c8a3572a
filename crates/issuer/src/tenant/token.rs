//! A Grant's tokens: the one that it should have, and the end of the earlier ones.

use jiff::{SignedDuration, Timestamp};
use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::{self, annotation, label};
use kube::ResourceExt;
use serde_json::json;

use super::account::Account;
use super::plan::{Observed, Planner};
use crate::object::{Id, Kind, Manifest, Object};
use crate::signing_key::{self, ACCOUNT_NAME, REJECTED};
use crate::step::{Action, Problem, Progress, Step, Unmet, all};

/// Numbers a Grant's tokens. Each has a name of its own: Kubernetes derives the token from the name,
/// so a Secret that is deleted and made again may bring a leaked one back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Serial {
    pub rotation: u32,
    /// How many tokens of this rotation the API server has come to reject.
    pub replacement: u32,
}

impl Serial {
    pub fn name(self, grant: &str) -> String {
        let name = match self.rotation {
            0 => format!("{grant}-token"),
            count => format!("{grant}-token-{count}"),
        };
        match self.replacement {
            0 => names::fit(&name, names::MAX_NAME),
            count => format!("{}-r{count}", names::fit(&name, names::MAX_NAME - 12)),
        }
    }

    /// That of the Secret `name`, if it is one of the Grant's tokens.
    pub fn of(name: &str, grant: &Grant) -> Option<Self> {
        let numbered = |name: &str, mark: &str| {
            let (head, number) = name.rsplit_once(mark)?;
            Some((head.to_owned(), number.parse::<u32>().ok()?))
        };
        let (head, replacement) = numbered(name, "-r").unwrap_or((name.to_owned(), 0));
        let written = numbered(&head, "-").map_or(0, |(_, count)| count);
        // A name that was cut does not show its count.
        [written, grant.rotation_count()]
            .into_iter()
            .map(|rotation| Self {
                rotation,
                replacement,
            })
            .find(|serial| serial.name(&grant.name_any()) == name)
    }

    /// The one that the Grant should have. The Secrets count too, since a restore drops the status.
    pub(super) fn due(grant: &Grant, observed: &Observed) -> Self {
        let name = grant.name_any();
        let account_uid =
            observed
                .objects
                .get(&Id::new(Kind::ServiceAccount, &observed.home, &name));
        let account_uid = account_uid.and_then(|account_uid| account_uid.metadata.uid.clone());
        let issued = tokens(observed, &name)
            .filter(|secret| signing_key::account_uid(secret) == account_uid)
            .filter_map(|secret| {
                let mut serial = Self::of(secret.name(), grant)?;
                if secret.annotation(annotation::TOKEN_REVIEW) == Some(REJECTED) {
                    serial.replacement = serial.replacement.saturating_add(1);
                }
                Some(serial)
            });
        let status = grant.status.as_ref();
        let reported = status.and_then(|status| Self::of(status.token_secret.as_ref()?, grant));
        let asked = Self {
            rotation: grant.rotation_count(),
            replacement: 0,
        };
        issued.chain(reported).fold(asked, Self::max)
    }
}

fn tokens<'a>(observed: &'a Observed, grant: &str) -> impl Iterator<Item = &'a Object> + use<'a> {
    let grant = names::fit(grant, names::MAX_LABEL);
    observed.objects.iter().filter_map(move |(id, secret)| {
        let is_token = id.kind == Kind::Secret && secret.label(label::GRANT) == Some(&grant);
        (is_token && !secret.is_deleting()).then_some(secret.as_ref())
    })
}

impl<'a> Planner<'a> {
    pub fn token(&mut self, account: &mut Account<'_>) -> Progress {
        if !self.observed.tokens_listed {
            return Err(Unmet::UnderWay);
        }
        let id = Id::new(Kind::Secret, &self.observed.home, &account.token_name());
        let Some(current) = self.steps.live(&id) else {
            let secret = Manifest::new(id, json!({"type": "kubernetes.io/service-account-token"}));
            return self.want(account.mark(secret).annotate(ACCOUNT_NAME, &account.name));
        };
        let account_uid =
            self.steps
                .live(&Id::new(Kind::ServiceAccount, &id.namespace, &account.name));
        let signed_for = signing_key::account_uid(current);
        if signed_for.is_some()
            && signed_for != account_uid.and_then(|account_uid| account_uid.metadata.uid.clone())
        {
            // Left from an earlier account of this name, so its token is dead.
            return self
                .steps
                .take(Step::on(Kind::Secret, &current.metadata, Action::Delete));
        }
        let awaited = if account.serial.replacement > 0
            && current.annotation(annotation::TOKEN_REVIEW).is_none()
        {
            Some("a token that the API server accepts, since the signing key has changed,")
        } else {
            current.body()["data"]["token"]
                .is_null()
                .then_some("a token")
        };
        if let Some(token) = awaited {
            let message = format!("waiting for kube-controller-manager to put {token} into {id}");
            return Err(Problem::new(Reason::Pending, message).into());
        }
        account.has_token = true;
        let issued = current
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or(self.observed.now, |time| time.0);
        let due = account
            .grant
            .spec
            .rotation
            .map(|rotation| match rotation.grace_period_seconds {
                0 => Timestamp::MIN,
                seconds => issued
                    .checked_add(SignedDuration::from_secs(seconds.into()))
                    .unwrap_or(Timestamp::MAX),
            });
        let earlier = self.earlier_tokens(account);
        all(earlier
            .into_iter()
            .map(|secret| self.retire(account.grant, secret, due)))
    }

    /// Those of other rotations. A rejected one stays, and works again if its key is put back.
    fn earlier_tokens(&self, account: &Account<'_>) -> Vec<&'a Object> {
        let is_earlier = |secret: &&Object| {
            secret.name() != account.token_name()
                && Serial::of(secret.name(), account.grant)
                    .is_none_or(|serial| serial.rotation != account.serial.rotation)
        };
        tokens(self.observed, &account.name)
            .filter(is_earlier)
            .collect()
    }

    pub fn previous_expiry(&self, account: &Account<'_>) -> Option<Timestamp> {
        self.earlier_tokens(account)
            .into_iter()
            .filter_map(expiry)
            .max()
    }

    /// A later rotation can bring a token's end forward, but never puts it off.
    fn retire(&mut self, grant: &Grant, secret: &Object, due: Option<Timestamp>) -> Progress {
        let noted = expiry(secret);
        let step = match noted
            .into_iter()
            .chain(due)
            .min()
            .filter(|due| *due > self.observed.now)
        {
            Some(due) if Some(due) == noted => {
                self.plan.next_expiry =
                    Some(self.plan.next_expiry.map_or(due, |next| next.min(due)));
                return Ok(());
            }
            Some(due) => {
                let note = json!({"annotations": {annotation::TOKEN_EXPIRY: due}});
                Step::on(Kind::Secret, &secret.metadata, Action::Metadata(note))
            }
            None => Step::on(Kind::Secret, &secret.metadata, Action::Delete).announcing(
                Kind::Grant,
                &grant.metadata,
                Reason::TokenRetired,
                format!("deleted the replaced token {}", secret.name()),
            ),
        };
        self.steps.take(step)
    }
}

fn expiry(secret: &Object) -> Option<Timestamp> {
    secret.annotation(annotation::TOKEN_EXPIRY)?.parse().ok()
}
