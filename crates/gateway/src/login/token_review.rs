//! Logins by a bearer token of the provider's own cluster.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kbind_api::names;
use kbind_controller::lock;
use kube::{Api, Client, api::PostParams};

use super::caller::{Caller, KUBERNETES};
use crate::error::{Error, Result, quoted};

/// As long as the API server itself remembers a good token.
const REMEMBER: Duration = Duration::from_secs(10);
const MAX_REMEMBERED: usize = 4096;

/// By the token's hash.
type Reviewed = HashMap<String, (Instant, Caller)>;

pub struct Reviewer {
    api: Api<TokenReview>,
    access: Api<SubjectAccessReview>,
    audiences: Vec<String>,
    reviewed: Mutex<Reviewed>,
}

impl Reviewer {
    pub fn new(client: Client, audiences: Vec<String>) -> Self {
        Self {
            api: Api::all(client.clone()),
            access: Api::all(client),
            audiences,
            reviewed: Mutex::default(),
        }
    }

    /// The caller, if the token was reviewed a moment ago.
    pub fn remembered(&self, token: &str) -> Option<Caller> {
        let reviewed = lock(&self.reviewed);
        let (at, caller) = reviewed.get(&names::digest(token, 64))?;
        (at.elapsed() < REMEMBER).then(|| caller.clone())
    }

    pub async fn review(&self, token: &str) -> Result<Caller> {
        let review = TokenReview {
            spec: TokenReviewSpec {
                token: Some(token.to_owned()),
                audiences: (!self.audiences.is_empty()).then(|| self.audiences.clone()),
            },
            ..TokenReview::default()
        };
        let status = self
            .api
            .create(&PostParams::default(), &review)
            .await
            .map_err(|error| Error::cluster("check the token", &error.into()))?
            .status
            .unwrap_or_default();
        // An authenticator that knows nothing of audiences answers with others than we asked for.
        let for_us = self.audiences.is_empty()
            || status
                .audiences
                .iter()
                .flatten()
                .any(|audience| self.audiences.contains(audience));
        let Some(user) = status
            .user
            .filter(|_| for_us && status.authenticated == Some(true))
        else {
            return Err(Error::unauthorized(
                "the provider's cluster does not accept this token; log in again",
            ));
        };
        let name = user.username.clone().unwrap_or_default();
        if is_tenant_account(&name) {
            return Err(Error::unauthorized(
                "credentials from a bundle or a tenant's namespace are not a login; use your own token",
            ));
        }
        if !self.may_use(user.clone()).await? {
            return Err(Error::forbidden(format!(
                "{} may not use this provider, which takes the ClusterRole kbind-user; ask its admin to add you to the chart's kubernetesAuthSubjects",
                quoted(&name)
            )));
        }
        let caller = Caller::new(KUBERNETES, name, None, user.groups.unwrap_or_default())?;
        let mut reviewed = lock(&self.reviewed);
        if reviewed.len() >= MAX_REMEMBERED {
            reviewed.clear();
        }
        reviewed.insert(names::digest(token, 64), (Instant::now(), caller.clone()));
        Ok(caller)
    }

    /// A valid token is not enough: some clusters authenticate every account of their cloud.
    async fn may_use(&self, user: UserInfo) -> Result<bool> {
        let review = SubjectAccessReview {
            spec: SubjectAccessReviewSpec {
                user: user.username,
                uid: user.uid,
                groups: user.groups,
                extra: user.extra,
                resource_attributes: Some(ResourceAttributes {
                    verb: Some("use".to_owned()),
                    group: Some("catalog.kbind.io".to_owned()),
                    resource: Some("exports".to_owned()),
                    ..ResourceAttributes::default()
                }),
                non_resource_attributes: None,
            },
            ..SubjectAccessReview::default()
        };
        let answer = self.access.create(&PostParams::default(), &review).await;
        let answer = answer.map_err(|error| Error::cluster("check your rights", &error.into()))?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

/// If these could log in, each Grant would be a new tenant with new limits, and would outlive
/// its own revocation through the Grants that it made.
fn is_tenant_account(user: &str) -> bool {
    let account = user
        .strip_prefix("system:serviceaccount:")
        .and_then(|rest| rest.split_once(':'));
    account.is_some_and(|(namespace, _)| names::tenant_in(namespace).is_some())
}
