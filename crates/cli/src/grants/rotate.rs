//! `grants rotate`: a new static token, or the move to tokens that expire.

use std::time::Duration;

use clap::Args;
use k8s_openapi::api::core::v1::Secret;
use kbind_api::conditions::{self, TOKEN_RENEWED};
use kbind_api::core::{Connection, SecretKeyRef};
use kbind_api::duration;
use kbind_api::gateway::{GrantInfo, RotateRequest, paths};
use kbind_api::iam::clusters::{ClusterKey, parse_key};
use kbind_api::names::{annotation, manager};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::cluster::{Cluster, Ref};
use crate::consumer::{self, SEE_CHECK};
use crate::failure::{Failure, Result, tolerate};
use crate::gateway::Gateway;
use crate::keys;
use crate::options::{Consent, Global};
use crate::screen::{self, Format, Step, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Rotate {
    /// The Grant, or its Export if you have only one Grant for that
    grant: String,
    /// How long the old token keeps working; 0s ends it at once
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = duration::parse)]
    grace: Duration,
    /// Print the new Secret, or for a Grant with keys a patch for its Connection, and leave the cluster alone
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// With -o, move the Grant to this cluster key, and print a patch for its Connection
    #[arg(long, value_name = "KEY", value_parser = parse_key)]
    public_key: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Rotate {
    pub async fn run(self, gateway: &Gateway, global: &Global) -> Result<()> {
        let GrantInfo { name, clusters, .. } = gateway.grant(&self.grant).await?;
        // The request starts the expiry of the old token, so first check that the new one can be stored.
        let (mut place, mut public_key) = (None, self.public_key);
        if self.output.is_none() {
            let cluster = Cluster::connect(global).await?;
            let at = prepare(&cluster, &name, clusters.as_deref(), &mut public_key).await?;
            place = Some((cluster, at));
        }
        let grace = u32::try_from(self.grace.as_secs()).unwrap_or(u32::MAX);
        let ends = if grace == 0 {
            "at once".to_owned()
        } else {
            format!("in {}", text::span(grace.into()))
        };
        if public_key.is_some() && clusters.is_none() {
            screen::note(&format!(
                "If its Export allows, {name} moves to tokens that expire, for good. The konnector must reach {}, and each other cluster that uses it needs an approval",
                gateway.address
            ));
        }
        if self.consent.dry_run {
            screen::note(&format!(
                "Would give {name} a new token, and end the old one {ends}"
            ));
        }
        if !self.consent.ask(&format!(
            "Give {name} a new token? The old one stops working {ends}."
        ))? {
            return Ok(());
        }
        let (step, has_key) = (Step::begin("Getting a new token"), public_key.is_some());
        let request = RotateRequest {
            grace_period_seconds: Some(grace),
            namespace: None,
            public_key,
        };
        let answer = gateway.post(&paths::rotate(&name), &request).await?;
        let bundle = gateway.pick_up(&answer, false).await?;
        drop(step);
        // Only the token changes. New terms need the review of `kbind bind`.
        let again = "The token was rotated: `kbind bind` puts the new one into the cluster.";
        if let Some((cluster, at)) = &place {
            let same = consumer::ensure_same_provider(cluster, at, &bundle, &answer);
            same.await.map_err(|f| f.next(again))?;
        }
        if let Some(gateway) = &bundle.connection().gateway {
            let patch = json!({"spec": {"gateway": gateway}});
            if let Some((cluster, secret)) = place {
                let moved = renew(&cluster, &name, &secret, &patch, global.timeout).await;
                moved.map_err(|failure| failure.next(format!(
                    "The old token stops working {ends}. Until then, mend what `kubectl describe connection {name}` shows."
                )))?;
            } else {
                screen::data(self.output.unwrap_or(Format::Yaml), &patch)?;
                screen::note(&format!(
                    "Add this to the Connection {name}, unless it has it, and remove its Secret from Git"
                ));
            }
            screen::done(&format!(
                "Approved clusters now get their tokens by themselves. The old token stops working {ends}"
            ));
            return Ok(());
        }
        if has_key {
            screen::warn(&format!(
                "{name} keeps a static token, since its Export or its gateway offers no keys. Keep that token out of Git"
            ));
        }
        let Some((cluster, at)) = place else {
            screen::manifest(self.output.unwrap_or(Format::Yaml), &bundle.objects()[..1])?;
            screen::done(&format!(
                "Rotated {name}. Apply this Secret: the old token stops working {ends}"
            ));
            return Ok(());
        };
        let secret = bundle
            .secret(&at)
            .ok_or_else(|| Failure::new("the bundle has no Secret").next(again))?;
        cluster
            .apply(&Ref::to(&secret), &secret, manager::CLI)
            .await
            .map_err(|failure| failure.next(again))?;
        screen::done(&format!(
            "Put the new token into the context {}. The old one stops working {ends}",
            cluster.context
        ));
        Ok(())
    }
}

/// Gives the place of the Connection's Secret, and sets `public_key` if the cluster has yet to move.
async fn prepare(
    cluster: &Cluster,
    name: &str,
    clusters: Option<&[ClusterKey]>,
    public_key: &mut Option<String>,
) -> Result<SecretKeyRef> {
    let Some(connection) = cluster.get_as::<Connection>(None, name).await? else {
        return Err(Failure::new(format!(
            "the context {} has no Connection {name}",
            cluster.context
        ))
        .next(
            "Choose the cluster that uses it with --context, or print the new Secret with -o yaml.",
        ));
    };
    let own = connection.status.and_then(|status| status.public_key);
    let is_listed = |key: &String| {
        clusters
            .unwrap_or_default()
            .iter()
            .any(|it| it.public_key == *key)
    };
    if let Some(key) = own.filter(|key| public_key.is_none() && !is_listed(key)) {
        return Err(Failure::new(format!(
            "{name} does not list the key of the context {}",
            cluster.context
        ))
        .next(format!(
            "To let it in, run `kbind clusters approve {name} {key}`."
        )));
    }
    let at = connection.spec.kubeconfig_secret_ref;
    consumer::ensure_may_write(cluster, &at).await?;
    // A key that was removed must not come back by a rotation.
    if public_key.is_none() && connection.spec.gateway.is_none() {
        *public_key = tolerate(&[403], keys::published(cluster, &at.namespace).await)?.flatten();
    }
    let secret = cluster
        .get_as::<Secret>(Some(&at.namespace), &at.name)
        .await;
    let entries = tolerate(&[403], secret)?.flatten().and_then(|it| it.data);
    let other = entries
        .into_iter()
        .flatten()
        .find(|(key, _)| *key != at.key);
    if let Some((other, _)) = other.filter(|_| public_key.is_some()) {
        return Err(Failure::new(format!("the Secret {} also has the key {other}, so the konnector would not write its tokens there", at.name))
            .next("Move that key to another Secret, and run this again."));
    }
    Ok(at)
}

/// Patches a Connection, and waits until its konnector has got a new token from the gateway.
async fn renew(
    cluster: &Cluster,
    name: &str,
    at: &SecretKeyRef,
    patch: &Value,
    timeout: Duration,
) -> Result<()> {
    cluster
        .patch(&Ref::of::<Connection>(None, name), patch)
        .await?;
    // Without its record, a token is due at once.
    let unrecorded = json!({"metadata": {"annotations": {annotation::TOKEN: null}}});
    let secret = Ref::of::<Secret>(Some(&at.namespace), &at.name);
    tolerate(&[404], cluster.patch(&secret, &unrecorded).await)?;
    wait::until("a new token", timeout, SEE_CHECK, async || {
        let secret = cluster
            .get_as::<Secret>(Some(&at.namespace), &at.name)
            .await?;
        if secret.is_some_and(|it| it.annotations().contains_key(annotation::TOKEN)) {
            return Ok(Poll::Done(()));
        }
        let connection = cluster.get_as::<Connection>(None, name).await?;
        let status = connection.and_then(|it| it.status).unwrap_or_default();
        let renewed = conditions::find(&status.conditions, TOKEN_RENEWED);
        let cause = renewed
            .filter(|it| it.status == "False")
            .map(|it| it.message.clone());
        Ok(Poll::Pending(
            cause.unwrap_or("the konnector has not asked for one".into()),
        ))
    })
    .await
}
