//! Who is at the other end of a link, and until when.
//!
//! The API server vouches for a token when a link begins. After that the watch on Grants says when
//! access ends, so links at rest cost the API server nothing, and outlive its outages.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::Namespace;
use kbind_api::iam::Grant;
use kbind_api::names::{self, annotation, label};
use kbind_api::tunnel::{AUDIENCE, SERVER};
use kbind_client::{Api, Failure, Item, Key, Object};
use kbind_controller::{ALL_NAMESPACES, Cache};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::claims::Claims;
use crate::metrics::{self, Cause};

/// How many tokens are reviewed at once.
const REVIEWS: usize = 16;
const REVIEW_DEADLINE: Duration = Duration::from_secs(5);
/// How often a token from before a rotation is reviewed. The API server remembers an answer for 10 s.
const DOUBT: Duration = Duration::from_secs(2);
/// A link's new tokens are reviewed no more often than this.
const RENEWAL_PAUSE: Duration = Duration::from_millis(500);

/// How often a new token that is rejected is tried, since the API server may only have failed to check it.
const RENEWAL_TRIES: u32 = 20;

pub enum Refusal {
    /// It does not say which check has failed, so that it tells a stranger nothing about Grants.
    Rejected,
    Unavailable(Failure),
}

pub struct Caller {
    pub claims: Claims,
    grant_uid: String,
    /// The key of the cluster that the token was made for, if the Grant shows that.
    key: Option<String>,
    token: String,
}

pub struct Access {
    reviews: Api,
    rights: Api,
    places: Semaphore,
    pub grants: Cache<Grant>,
    /// The subject whose tenant each tenant namespace is.
    namespaces: Cache<Object, String>,
}

impl Access {
    pub fn start(client: &Client) -> Self {
        let grants = Api::of::<Grant>(client, SERVER).query(ALL_NAMESPACES);
        let grants = Cache::builder(client, grants.essential()).project(|mut grant: Grant| {
            (grant.metadata.managed_fields, grant.metadata.annotations) = (None, None);
            grant
        });
        let namespaces = Api::of::<Namespace>(client, SERVER).query(ALL_NAMESPACES);
        let namespaces = namespaces.labels(label::CONSUMER_NAMESPACE).metadata_only();
        let namespaces =
            Cache::builder(client, namespaces.essential()).filter_project(|it: Object| {
                it.annotations.get(annotation::SUBJECT).map(str::to_owned)
            });
        Self {
            reviews: Api::of::<TokenReview>(client, SERVER),
            rights: Api::of::<SubjectAccessReview>(client, SERVER),
            places: Semaphore::new(REVIEWS),
            grants: grants.start(),
            namespaces: namespaces.start(),
        }
    }

    pub async fn synced(&self) {
        tokio::join!(self.grants.synced(), self.namespaces.synced());
    }

    /// The Grant of this name, if it may use the tunnel now.
    pub fn grant(&self, name: &str) -> Option<Arc<Grant>> {
        let grant = self.grants.last_read(&Key::cluster(name))?;
        (grant.uses_keys() && grant.spec.is_approved() && !grant.is_deleting()).then_some(grant)
    }

    /// The caller's Grant, if `namespace` is one that the issuer has made for its tenant.
    pub fn grant_in(&self, claims: &Claims, namespace: &str) -> Result<Arc<Grant>, String> {
        let subject = self.namespaces.last_read(&Key::cluster(namespace));
        let grant = self.grant(&claims.grant).filter(|grant| {
            names::tenant_in(namespace) == Some(&claims.tenant)
                && subject.is_some_and(|subject| *subject == grant.spec.identity.subject)
        });
        grant.ok_or_else(|| format!("your tenant has no namespace {namespace:.63} at the provider"))
    }

    pub async fn admit(&self, token: &str) -> Result<Caller, Refusal> {
        let claims = Claims::of(token).ok_or(Refusal::Rejected)?;
        let grant = self.grant(&claims.grant).filter(|grant| {
            let home = grant.status.as_ref().and_then(|it| it.namespace.as_ref());
            home == Some(&claims.home)
        });
        let grant = grant.ok_or(Refusal::Rejected)?;
        self.review(token, &claims).await?;
        Ok(Caller {
            key: key_of(&grant, &claims).map(str::to_owned),
            grant_uid: grant.uid().to_owned(),
            token: token.to_owned(),
            claims,
        })
    }

    async fn review(&self, token: &str, claims: &Claims) -> Result<(), Refusal> {
        let user = self.authenticate(token, &[AUDIENCE]).await?.username;
        (user.as_ref() == Some(&claims.user))
            .then_some(())
            .ok_or(Refusal::Rejected)
    }

    /// Whose token it is. With no `audiences`, it must be one for the API server.
    pub async fn authenticate(&self, token: &str, audiences: &[&str]) -> Result<UserInfo, Refusal> {
        let spec = json!({"token": token, "audiences": audiences});
        let review: TokenReview = self.ask(&self.reviews, spec).await?;
        let status = review.status.unwrap_or_default();
        let has = |audience: &&str| status.audiences.iter().flatten().any(|it| it == audience);
        let is_good = status.authenticated == Some(true) && audiences.iter().all(has);
        status.user.filter(|_| is_good).ok_or(Refusal::Rejected)
    }

    /// Whether RBAC lets one of the provider's own users do this.
    pub async fn allows(&self, user: &UserInfo, attributes: Value) -> Result<bool, Refusal> {
        let UserInfo {
            extra,
            groups,
            uid,
            username,
        } = user;
        let spec = json!({"user": username, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": attributes});
        let review: SubjectAccessReview = self.ask(&self.rights, spec).await?;
        Ok(review.status.is_some_and(|it| it.allowed))
    }

    async fn ask<T: DeserializeOwned>(&self, api: &Api, spec: Value) -> Result<T, Refusal> {
        let review = async {
            let _place = self.places.acquire().await;
            api.create("", &json!({"spec": spec})).await
        };
        let review = timeout(REVIEW_DEADLINE, review).await;
        review
            .unwrap_or_else(|_| Err(Failure::timed_out()))
            .map_err(Refusal::Unavailable)
    }

    /// Waits until the caller's access ends, and says why. `renewals` has each new token of its link.
    pub async fn until_ended(
        &self,
        mut caller: Caller,
        mut renewals: watch::Receiver<String>,
    ) -> &'static str {
        let (name, mut doubts) = (caller.claims.grant.clone(), interval(DOUBT));
        doubts.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut rejections = 0;
        loop {
            let Some(grant) = self.grant(&name).filter(|it| it.uid() == caller.grant_uid) else {
                return "the Grant has been revoked";
            };
            if caller.key.as_ref().is_some_and(|key| !grant.has_key(key)) {
                return "this cluster's key has been removed from the Grant";
            }
            let left = caller.claims.expiry.duration_since(Timestamp::now());
            let Ok(left) = Duration::try_from(left) else {
                return "the token has expired";
            };
            // Its Secret goes at the end of a grace period, which the Grant does not show.
            let is_doubted =
                caller.claims.secret.is_some() && key_of(&grant, &caller.claims).is_none();
            let has_changed = || {
                self.grant(&name)
                    .is_none_or(|now| !Arc::ptr_eq(&now, &grant))
            };
            tokio::select! {
                () = self.grants.wait_for(|| has_changed().then_some(())) => {}
                () = sleep(left) => {}
                _ = doubts.tick(), if is_doubted => {
                    if let Err(Refusal::Rejected) = self.review(&caller.token, &caller.claims).await {
                        return "the token has been replaced by a rotation";
                    }
                }
                Ok(()) = renewals.changed() => {
                    let token = renewals.borrow_and_update().clone();
                    match self.admit(&token).await {
                        Ok(renewed) if renewed.grant_uid == caller.grant_uid => (caller, rejections) = (renewed, 0),
                        Err(Refusal::Unavailable(_)) => renewals.mark_changed(),
                        _ if rejections < RENEWAL_TRIES => {
                            rejections += 1;
                            renewals.mark_changed();
                        }
                        _ => {
                            rejections = 0;
                            metrics::failed(Cause::Token, &format!("Grant {name}: a link's new token is rejected"));
                        }
                    }
                    sleep(RENEWAL_PAUSE).await;
                }
            }
        }
    }
}

/// The key whose present Secret the token is bound to.
fn key_of<'a>(grant: &'a Grant, claims: &Claims) -> Option<&'a str> {
    let mut keys = grant.spec.clusters.iter().map(|it| it.public_key.as_str());
    keys.find(|key| claims.secret.as_ref() == Some(&grant.key_secret(key)))
}
