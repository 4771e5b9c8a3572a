//! From a Grant and its Secrets to the name of the token that it should have.

use kbind_api::iam::Grant;
use kbind_api::names::{self, annotation, label};
use kbind_client::Object;
use kube::ResourceExt;

use super::observed::Observed;
use crate::kind::{Id, Kind};
use crate::token_secret::{self, REJECTED};

/// Numbers a Grant's tokens. Each has a name of its own: Kubernetes derives the token from the
/// name, so a Secret that is deleted and made again may bring a leaked one back.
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
        let account = observed
            .objects
            .get(&Id::new(Kind::ServiceAccount, &observed.home, &name));
        let account_uid = account.map(|account| account.uid.to_string());
        let issued = tokens(observed, &name)
            .filter(|secret| token_secret::account_uid(secret) == account_uid)
            .filter_map(|secret| {
                let mut serial = Self::of(secret.name(), grant)?;
                if secret.annotations.get(annotation::TOKEN_REVIEW) == Some(REJECTED) {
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

/// The Secrets of a Grant's tokens.
pub fn tokens<'a>(
    observed: &'a Observed,
    grant: &str,
) -> impl Iterator<Item = &'a Object> + use<'a> {
    let grant = names::fit(grant, names::MAX_LABEL);
    observed.objects.iter().filter_map(move |(id, secret)| {
        let is_token = id.kind == Kind::Secret && secret.labels.get(label::GRANT) == Some(&grant);
        (is_token && secret.deleted.is_none()).then_some(secret.as_ref())
    })
}
