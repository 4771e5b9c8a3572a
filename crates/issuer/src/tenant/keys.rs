//! The Secrets that the tokens of a Grant's clusters are bound to: one for each key. Kubernetes
//! refuses a token once its Secret has gone.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::annotation::{LAST_ASSERTION, PUBLIC_KEY};
use kbind_client::Object;

use super::account::Account;
use super::planner::Planner;
use super::serial::Serial;
use crate::kind::{Id, Kind};
use crate::manifest::Manifest;
use crate::step::{Action, Progress, Step, all};

/// How long a static token stays if the Grant moves to keys without asking for a rotation.
const GRACE_SECONDS: u32 = 3600;

impl Planner<'_> {
    pub fn keys(&mut self, account: &mut Account<'_>) -> Progress {
        let (grant, mut parts) = (account.grant, Vec::new());
        let earlier = self.earlier_tokens(account);
        for key in grant.spec.clusters.iter().map(|it| &it.public_key) {
            let id = Id::new(Kind::Secret, &self.observed.home, &grant.key_secret(key));
            if self.steps.live(&id).is_none() {
                let mut secret = account.mark(Manifest::new(id, &Secret::default()));
                // An assertion from before a rotation must not work a second time.
                let own = earlier.iter().map(|it| &it.annotations);
                let own = own.filter(|marks| marks.get(PUBLIC_KEY) == Some(key));
                let times = own.filter_map(|it| it.get(LAST_ASSERTION)?.parse::<Timestamp>().ok());
                if let Some(last) = times.max() {
                    secret = secret.annotate(LAST_ASSERTION, &last.to_string());
                }
                parts.push(self.want(secret.annotate(PUBLIC_KEY, key)));
            }
        }
        account.has_token = true;
        for secret in earlier {
            parts.push(match secret.annotations.get(PUBLIC_KEY) {
                Some(key) if !grant.has_key(key) => {
                    let message = format!("ended the tokens of the removed key {key}");
                    let step = Step::on(Kind::Secret, secret, Action::Delete);
                    self.steps.take(step.with_event(
                        Kind::Grant,
                        grant,
                        Reason::TokenRetired,
                        message,
                    ))
                }
                _ => self.retire(grant, secret, Some(self.end_of_grace(grant, secret))),
            });
        }
        all(parts)
    }

    fn end_of_grace(&self, grant: &Grant, secret: &Object) -> Timestamp {
        // The rotation that made a static token says nothing about its end.
        let serial = Serial::of(secret.name(), grant);
        let is_rotated = serial.is_none_or(|it| it.rotation < grant.rotation_count());
        let rotation = grant.spec.rotation.filter(|_| is_rotated);
        match rotation.map_or(GRACE_SECONDS, |it| it.grace_period_seconds) {
            0 => Timestamp::MIN,
            seconds => self.observed.now + SignedDuration::from_secs(seconds.into()),
        }
    }
}
