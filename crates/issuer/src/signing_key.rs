//! Finds the tokens that a change of the cluster's signing key has ended, and marks their Secrets.
//! Each tenant's task then makes a replacement, which is handed out once it has been accepted here.
//!
//! At rest this reads the published keys and nothing else. A token whose key is not among them is
//! only suspect: the verdict is a TokenReview's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use futures::{StreamExt, stream};
use http::Method;
use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::annotation;
use kbind_client::Failure;
use kbind_client::rest;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::Context;
use crate::execute::{IN_FLIGHT, write};
use crate::object::{Id, Kind, Object};
use crate::step::{Action, Step};
use crate::tenant::Serial;

pub const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
pub const REJECTED: &str = "Rejected";
const ACCEPTED: &str = "Accepted";
const REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const PERIOD: Duration = Duration::from_secs(10);
/// For a server to recover from a hiccup, and for a new token to arrive.
const MOMENT: Duration = Duration::from_secs(2);

/// Leaves of a token's Secret only which key signed it, and for which account.
pub fn trim(secret: &mut Object) {
    let traits = token_in(secret).map(|token| {
        let part = |at: usize| -> Option<Value> {
            let json = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(at)?);
            serde_json::from_slice(&json.ok()?).ok()
        };
        let (header, claims) = (part(0).unwrap_or_default(), part(1).unwrap_or_default());
        json!({"key": header["kid"], "account_uid": claims["kubernetes.io/serviceaccount/service-account.uid"]})
    });
    secret.edit_body(|body| *body = json!({"data": {"token": traits}}));
}

fn token_in(secret: &Object) -> Option<String> {
    let bytes = BASE64_STANDARD.decode(secret.body()["data"]["token"].as_str()?);
    String::from_utf8(bytes.ok()?)
        .ok()
        .filter(|token| !token.is_empty())
}

/// The UID of the account that a cached Secret's token is for. Backup tools may drop the annotation.
pub fn account_uid(secret: &Object) -> Option<String> {
    let body = secret.body();
    let signed = body["data"]["token"]["account_uid"].as_str();
    let noted = secret.annotation("kubernetes.io/service-account.uid");
    signed.or(noted).map(str::to_owned)
}

#[derive(Clone)]
struct Token {
    grant: Arc<Grant>,
    secret: Arc<Object>,
    /// A replacement that has not been accepted yet.
    awaits_review: bool,
}

impl Token {
    /// `None` unless it is in use or about to be.
    fn of(context: &Context, secret: Arc<Object>) -> Option<Self> {
        let grant = context
            .cache
            .grants
            .get("", secret.annotation(ACCOUNT_NAME)?)?;
        let (status, verdict) = (
            grant.status.as_ref()?,
            secret.annotation(annotation::TOKEN_REVIEW),
        );
        let awaits_review = verdict.is_none() && Serial::of(secret.name(), &grant)?.replacement > 0;
        let matters = status.namespace == secret.metadata.namespace
            && verdict != Some(REJECTED)
            && !secret.body()["data"]["token"].is_null()
            && (awaits_review || status.token_secret == secret.metadata.name);
        matters.then_some(Self {
            grant,
            secret,
            awaits_review,
        })
    }

    fn mark(&self, verdict: &str) -> Step {
        let mark = json!({"annotations": {annotation::TOKEN_REVIEW: verdict}});
        Step::on(Kind::Secret, &self.secret.metadata, Action::Metadata(mark))
    }
}

pub async fn run(context: &Context) {
    let mut pause = MOMENT;
    for round in 0.. {
        sleep(pause).await;
        let secrets = context.cache.objects(Kind::Secret).all().into_iter();
        let (mut unconfirmed, in_use): (Vec<_>, Vec<_>) = secrets
            .filter_map(|secret| Token::of(context, secret))
            .partition(|token| token.awaits_review);
        unconfirmed.append(&mut suspects(&context.client, in_use, round).await);
        let mut rejected = review_all(context, unconfirmed).await;
        if !rejected.is_empty() {
            sleep(MOMENT).await;
            rejected = review_all(context, rejected).await;
        }
        let replaces = rejected.iter().any(|token| !token.awaits_review);
        pause = if replaces { MOMENT } else { PERIOD };
        stream::iter(rejected)
            .for_each_concurrent(IN_FLIGHT, |token| reject(context, token))
            .await;
    }
}

/// The tokens of each key that is not published, and of whose tokens a sample is rejected.
async fn suspects(client: &Client, tokens: Vec<Token>, round: usize) -> Vec<Token> {
    if tokens.is_empty() {
        return tokens;
    }
    let keys: Value =
        match rest::get_as(client, "/openid/v1/jwks", "application/jwk-set+json").await {
            Ok(keys) => keys,
            // Not every cluster publishes them.
            Err(failure) if !failure.outcome_unknown() => Value::Null,
            Err(_) => return Vec::new(),
        };
    let keys = keys["keys"].as_array().into_iter().flatten();
    let published: BTreeSet<_> = keys.map(|key| key["kid"].to_string()).collect();
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for token in tokens {
        let key = token.secret.body()["data"]["token"]["key"].to_string();
        if !published.contains(&key) {
            by_key.entry(key).or_default().push(token);
        }
    }
    let mut suspects = Vec::new();
    for mut tokens in by_key.into_values() {
        // Each in turn: old tokens do not name their key.
        if verdict(client, &tokens[round % tokens.len()]).await == Some(false) {
            suspects.append(&mut tokens);
        }
    }
    suspects
}

/// Reviews each token, passes those on trial that are accepted, and gives the rejected.
async fn review_all(context: &Context, tokens: Vec<Token>) -> Vec<Token> {
    let reviews = stream::iter(tokens).map(|token| async move {
        let is_accepted = verdict(&context.client, &token).await?;
        if is_accepted && token.awaits_review {
            // A failure is logged, and the next round tries again.
            let _ = write(context, &token.mark(ACCEPTED)).await;
        }
        (!is_accepted).then_some(token)
    });
    let rejected = reviews
        .buffer_unordered(IN_FLIGHT)
        .filter_map(std::future::ready);
    rejected.collect().await
}

async fn reject(context: &Context, token: Token) {
    let step = if token.awaits_review {
        // kube-controller-manager still signs with a bad key. It fills an empty Secret anew.
        let empty = json!({"data": {"token": null}});
        Step::on(Kind::Secret, &token.secret.metadata, Action::Merge(empty))
    } else {
        let message = format!(
            "the API server no longer accepts the token {}, as after a change of its signing key; \
             a new one is issued, and the tenant must bind again to get it",
            token.secret.name()
        );
        let grant = &token.grant.metadata;
        token
            .mark(REJECTED)
            .announcing(Kind::Grant, grant, Reason::Unauthorized, message)
    };
    // A failure is logged, and the next round tries again.
    let _ = write(context, &step).await;
}

/// Whether the API server accepts a token. `None` if it cannot say, or if more than the key is amiss.
async fn verdict(client: &Client, token: &Token) -> Option<bool> {
    let id = Id::of(Kind::Secret, &token.secret.metadata);
    review(client, &id, token).await.unwrap_or_else(|failure| {
        tracing::warn!("cannot review the token in {id}: {failure}");
        None
    })
}

async fn review(client: &Client, id: &Id, token: &Token) -> Result<Option<bool>, Failure> {
    let live: Object = rest::get(client, &id.path()).await?;
    let Some(text) = token_in(&live) else {
        return Ok(None);
    };
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": text}});
    let body = review.to_string().into_bytes();
    let answer: Value = rest::send(client, Method::POST, REVIEWS, rest::JSON, body).await?;
    if answer["status"]["authenticated"] == true {
        return Ok(Some(true));
    }
    // A server that cannot look up the Secret or the account rejects a good token too.
    let name = live.annotation(ACCOUNT_NAME).unwrap_or_default();
    let account = Id::new(Kind::ServiceAccount, &id.namespace, name);
    let account: Object = rest::get(client, &account.path()).await?;
    let cause = answer["status"]["error"].as_str().unwrap_or_default();
    let is_the_key = account.metadata.uid == account_uid(&token.secret)
        && !account.is_deleting()
        && !cause.contains("invalidated");
    Ok(is_the_key.then_some(false))
}
