//! From the cached token Secrets, through TokenReviews, to a verdict in each Secret's annotation.
//!
//! This finds the tokens that a change of the cluster's signing key has ended. The tenant's
//! reconciler then makes a replacement, which is handed out once it has been accepted here. At rest
//! this reads the published keys and nothing else. A token whose key is not among them is only a
//! suspect until a TokenReview rejects it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kbind_api::conditions::Reason;
use kbind_api::iam::Grant;
use kbind_api::names::annotation;
use kbind_api::names::manager::ISSUER;
use kbind_client::{Api, Failure, Key, Object, rest};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::context::Context;
use crate::execute::{IN_FLIGHT, write};
use crate::kind::Kind;
use crate::step::{Action, Step};
use crate::tenant::Serial;
use crate::token_secret::{self, ACCEPTED, ACCOUNT_NAME, REJECTED, TokenInfo};

const PERIOD: Duration = Duration::from_secs(10);
/// How long an API server gets to recover from a hiccup, and a new token to arrive.
const MOMENT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Token {
    grant: Arc<Grant>,
    secret: Arc<Object>,
    key_id: Option<String>,
    /// Whether it is a replacement that has not been accepted yet.
    awaits_review: bool,
}

impl Token {
    /// Gives `None` unless the token is in use or about to be.
    fn of(context: &Context, secret: Arc<Object>) -> Option<Self> {
        let account = Key::cluster(secret.annotations.get(ACCOUNT_NAME)?);
        let grant = context.caches.grants.cache.last_read(&account)?;
        let key_id = TokenInfo::of(&secret)?.key_id;
        let (status, verdict) = (
            grant.status.as_ref()?,
            secret.annotations.get(annotation::TOKEN_REVIEW),
        );
        let awaits_review = verdict.is_none() && Serial::of(secret.name(), &grant)?.replacement > 0;
        let matters = status.namespace.as_deref() == Some(secret.namespace())
            && verdict != Some(REJECTED)
            && (awaits_review || status.token_secret.as_deref() == Some(secret.name()));
        matters.then_some(Self {
            grant,
            secret,
            key_id,
            awaits_review,
        })
    }

    fn mark(&self, verdict: &str) -> Step {
        let mark = Action::annotate(annotation::TOKEN_REVIEW, &verdict);
        Step::on(Kind::Secret, &*self.secret, mark)
    }
}

pub async fn run(context: &Context) {
    let mut pause = MOMENT;
    for round in 0.. {
        sleep(pause).await;
        let secrets = context.caches.objects(Kind::Secret).all().into_iter();
        let (mut unconfirmed, in_use): (Vec<_>, Vec<_>) = secrets
            .filter_map(|secret| Token::of(context, secret))
            .partition(|token| token.awaits_review);
        unconfirmed.append(&mut suspects(context, in_use, round).await);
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
async fn suspects(context: &Context, tokens: Vec<Token>, round: usize) -> Vec<Token> {
    if tokens.is_empty() {
        return tokens;
    }
    let keys: Value = match rest::get_as(
        &context.client,
        "/openid/v1/jwks",
        "application/jwk-set+json",
    )
    .await
    {
        Ok(keys) => keys,
        // Not every cluster publishes them.
        Err(failure) if !failure.outcome_unknown() => Value::Null,
        Err(_) => return Vec::new(),
    };
    let keys = keys["keys"].as_array().into_iter().flatten();
    let published: BTreeSet<_> = keys.map(|key| key["kid"].as_str()).collect();
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for token in tokens {
        if !published.contains(&token.key_id.as_deref()) {
            by_key.entry(token.key_id.clone()).or_default().push(token);
        }
    }
    let mut suspects = Vec::new();
    for mut tokens in by_key.into_values() {
        // Each round samples another token, since old ones do not name their key and may differ in
        // it.
        if verdict(context, &tokens[round % tokens.len()]).await == Some(false) {
            suspects.append(&mut tokens);
        }
    }
    suspects
}

/// Reviews each token, marks the replacements that are accepted, and gives the rejected.
async fn review_all(context: &Context, tokens: Vec<Token>) -> Vec<Token> {
    let reviews = stream::iter(tokens).map(|token| async move {
        let is_accepted = verdict(context, &token).await?;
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
        Step::on(Kind::Secret, &*token.secret, Action::Merge(empty))
    } else {
        let message = format!(
            "the API server no longer accepts the token {}, as after a change of its signing key; \
             a new one is issued, and the tenant must bind again to get it",
            token.secret.name()
        );
        let grant = &*token.grant;
        token
            .mark(REJECTED)
            .with_event(Kind::Grant, grant, Reason::Unauthorized, message)
    };
    // A failure is logged, and the next round tries again.
    let _ = write(context, &step).await;
}

/// Whether the API server accepts a token. It gives `None` if the server cannot say, or if more
/// than the key is wrong.
async fn verdict(context: &Context, token: &Token) -> Option<bool> {
    review(context, token).await.unwrap_or_else(|failure| {
        tracing::warn!(
            "cannot review the token in Secret {}: {failure}",
            token.secret.key
        );
        None
    })
}

async fn review(context: &Context, token: &Token) -> Result<Option<bool>, Failure> {
    let (caches, key) = (&context.caches, &token.secret.key);
    let Some(live) = caches.writer(Kind::Secret).api.get::<Object>(key).await? else {
        return Ok(None);
    };
    let Some(text) = token_secret::token_in(&live) else {
        return Ok(None);
    };
    let review = TokenReview {
        spec: TokenReviewSpec {
            token: Some(text),
            audiences: None,
        },
        ..TokenReview::default()
    };
    let reviews = Api::of::<TokenReview>(&context.client, ISSUER);
    let answer: TokenReview = reviews.create("", &review).await?;
    let status = answer.status.unwrap_or_default();
    if status.authenticated == Some(true) {
        return Ok(Some(true));
    }
    // A server that cannot look up the Secret or the account rejects a good token too.
    let account = key.with_name(live.annotations.get(ACCOUNT_NAME).unwrap_or_default());
    let account: Option<Object> = caches
        .writer(Kind::ServiceAccount)
        .api
        .get(&account)
        .await?;
    let signed_for = token_secret::account_uid(&token.secret);
    let is_the_key = account.is_some_and(|account| {
        Some(&*account.uid) == signed_for.as_deref() && account.deleted.is_none()
    }) && !status.error.unwrap_or_default().contains("invalidated");
    Ok(is_the_key.then_some(false))
}
