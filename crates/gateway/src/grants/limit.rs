//! Creating a Grant within `--max-grants-per-subject`. Each consumer ID is a new tenant with new
//! limits, so their number needs a limit too.
//!
//! A replica creates one Grant of a subject at a time, and so counts rightly by its cache. Two
//! replicas can still take the last place at once. etcd's order then says whose it is, and the
//! other deletes its Grant before anyone has the credentials.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use kbind_api::iam::Grant;
use kbind_client::Failure;
use kbind_client::rest::{self, escape};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Mutex, time::timeout};

use super::{CACHE_LAG, api, await_cache, write};
use crate::{
    app::App,
    error::{Error, Result, is_status},
};

const LOCKS: u8 = 64;

/// Locks, of which a subject's hash picks one.
pub struct Creations {
    hasher: RandomState,
    locks: Vec<Arc<Mutex<()>>>,
}

impl Default for Creations {
    fn default() -> Self {
        Self {
            hasher: RandomState::new(),
            locks: (0..LOCKS).map(|_| Arc::default()).collect(),
        }
    }
}

/// `None` if someone else created it first.
pub async fn create(app: &Arc<App>, grant: Grant) -> Result<Option<Grant>> {
    let Creations { hasher, locks } = &app.creations;
    let [hash, ..] = hasher.hash_one(&grant.spec.identity.subject).to_le_bytes();
    let turn = Arc::clone(&locks[usize::from(hash % LOCKS)]);
    let turn = turn.lock_owned().await;
    if cached_others(app, &grant)? >= app.flags.max_grants_per_subject {
        return Err(full(app, &grant));
    }
    let owned = Arc::clone(app);
    // A caller who hangs up must not escape the second count.
    let task = app.background.spawn(async move {
        let _turn = turn;
        let Some(created) = write(&owned, &grant).await? else {
            return Ok(None);
        };
        if let Err(refusal) = confirm(&owned, &created).await {
            withdraw(&owned, &created).await?;
            return Err(refusal);
        }
        Ok(Some(created))
    });
    task.await
        .map_err(|error| Error::internal(error.to_string()))?
}

fn full(app: &App, grant: &Grant) -> Error {
    Error::forbidden(format!(
        "{} has reached the limit of {} Grants; revoke one that is no longer used",
        grant.spec.identity.subject, app.flags.max_grants_per_subject
    ))
}

fn cached_others(app: &App, grant: &Grant) -> Result<usize> {
    let all = app.caches.grants.all()?;
    let others = all.iter().filter(|other| {
        other.spec.identity.subject == grant.spec.identity.subject
            && other.metadata.name != grant.metadata.name
    });
    Ok(others.count())
}

async fn confirm(app: &App, created: &Grant) -> Result<()> {
    let limit = app.flags.max_grants_per_subject;
    // A cache that shows this Grant shows every earlier one, and perhaps some later ones.
    if await_cache(app, created).await && cached_others(app, created)? < limit {
        return Ok(());
    }
    match held_at_creation(app, created).await {
        Ok(held) if held <= limit => Ok(()),
        Ok(_) => Err(full(app, created)),
        Err(failure) => Err(Error::unavailable(format!(
            "cannot count your Grants at the provider's API server ({failure}); try again shortly"
        ))),
    }
}

/// How many Grants the subject had in the moment that made this one.
async fn held_at_creation(app: &App, created: &Grant) -> Result<usize, Failure> {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
        items: Vec<Item>,
    }
    #[derive(Deserialize)]
    struct Item {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        identity: Identity,
    }
    #[derive(Deserialize)]
    struct Identity {
        subject: String,
    }

    let (subject, mut held) = (&created.spec.identity.subject, 0);
    let mut position = format!(
        "resourceVersionMatch=Exact&resourceVersion={}",
        escape(&created.resource_version().unwrap_or_default())
    );
    loop {
        let path = format!("{}?limit=250&{position}", Grant::url_path(&(), None));
        let page: Page = rest::get(&app.client, &path).await?;
        let subjects = page.items.iter().map(|item| &item.spec.identity.subject);
        held += subjects.filter(|other| *other == subject).count();
        match page.metadata["continue"].as_str() {
            None | Some("") => return Ok(held),
            Some(token) => position = format!("continue={}", escape(token)),
        }
    }
}

async fn withdraw(app: &App, created: &Grant) -> Result<()> {
    let (name, uid) = (created.name_any(), created.uid());
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: uid.clone(),
        resource_version: None,
    });
    if let Err(error) = api(app).delete(&name, &params).await
        && !is_status(&error, 404)
    {
        return Err(Error::cluster("take back a Grant over the limit", &error));
    }
    let gone = app.caches.grants.until(&name, |seen| {
        seen.is_none_or(|seen| seen.uid() != uid).then_some(())
    });
    // It has no credentials to give either way.
    let _ = timeout(CACHE_LAG, gone).await;
    Ok(())
}
