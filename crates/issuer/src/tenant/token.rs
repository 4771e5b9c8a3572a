//! A Grant's tokens: the one that it should have, and the end of the earlier ones.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::annotation;
use kbind_client::Object;
use kbind_controller::Problem;

use super::account::Account;
use super::planner::Planner;
use super::serial::{Serial, tokens};
use crate::kind::{Id, Kind};
use crate::manifest::Manifest;
use crate::step::{Action, Progress, Step, Unmet, all};
use crate::token_secret::{self, ACCOUNT_NAME, TokenInfo};

impl<'a> Planner<'a> {
    pub fn token(&mut self, account: &mut Account<'_>) -> Progress {
        if !self.observed.tokens_listed {
            return Err(Unmet::UnderWay);
        }
        if account.grant.uses_keys() {
            return self.keys(account);
        }
        let id = Id::new(Kind::Secret, &self.observed.home, &account.token_name());
        let Some(current) = self.steps.live(&id) else {
            let type_ = Some("kubernetes.io/service-account-token".to_owned());
            let secret = Manifest::new(
                id,
                &Secret {
                    type_,
                    ..Secret::default()
                },
            );
            return self.want(account.mark(secret).annotate(ACCOUNT_NAME, &account.name));
        };
        let holder = self.steps.live(&Id::new(
            Kind::ServiceAccount,
            &id.key.namespace,
            &account.name,
        ));
        let signed_for = token_secret::account_uid(current);
        if signed_for.is_some() && signed_for != holder.map(|holder| holder.uid.to_string()) {
            // The Secret is left from an earlier account of this name, so its token no longer
            // works.
            return self
                .steps
                .take(Step::on(Kind::Secret, current, Action::Delete));
        }
        let awaited = if account.serial.replacement > 0
            && current.annotations.get(annotation::TOKEN_REVIEW).is_none()
        {
            Some("a token that the API server accepts, since the signing key has changed,")
        } else {
            TokenInfo::of(current).is_none().then_some("a token")
        };
        if let Some(token) = awaited {
            let message = format!("waiting for kube-controller-manager to put {token} into {id}");
            return Err(Problem::new(Reason::Pending, message).into());
        }
        account.has_token = true;
        let issued = current.created.unwrap_or(self.observed.now);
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

    /// The tokens of other rotations. A rejected token of this rotation stays, because it works
    /// again if its signing key is put back.
    pub fn earlier_tokens(&self, account: &Account<'_>) -> Vec<&'a Object> {
        let keys = account.key_secrets();
        let is_earlier = |secret: &&Object| {
            if account.grant.uses_keys() {
                return !keys.iter().any(|name| name == secret.name());
            }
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
    pub fn retire(&mut self, grant: &Grant, secret: &Object, due: Option<Timestamp>) -> Progress {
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
            Some(due) => Step::on(
                Kind::Secret,
                secret,
                Action::annotate(annotation::TOKEN_EXPIRY, &due),
            ),
            None => Step::on(Kind::Secret, secret, Action::Delete).with_event(
                Kind::Grant,
                grant,
                Reason::TokenRetired,
                format!("deleted the replaced token {}", secret.name()),
            ),
        };
        self.steps.take(step)
    }
}

fn expiry(secret: &Object) -> Option<Timestamp> {
    secret
        .annotations
        .get(annotation::TOKEN_EXPIRY)?
        .parse()
        .ok()
}
