//! Bringing the Grants of an Export to the terms that it has now.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_api::{
    iam::{Grant, reissue::Standing},
    names,
};
use kube::ResourceExt;
use tokio::time::timeout;

use super::{
    CONFIRMATION,
    audit::{self, Action},
    edit, fingerprint, has_caught_up,
};
use crate::{
    app::App,
    cache::CachedExport,
    catalog,
    error::{Error, Result},
    login::Caller,
};

/// How many Grants one page shows, and so how many one request changes.
const MAX_GRANTS: usize = 200;
const WRITES_AT_ONCE: usize = 8;

/// The Grants of an Export that differ from it.
pub struct Plan {
    pub export: Arc<CachedExport>,
    /// Those that a reissue changes come first.
    pub grants: Vec<(Arc<Grant>, Standing)>,
    /// How many more there are.
    pub left_out: usize,
}

impl Plan {
    pub fn of(app: &App, caller: &Caller, export: &str) -> Result<Self> {
        caller.require_admin("reissue an Export")?;
        let found = app.caches.exports.get(export)?;
        let found = found.ok_or_else(|| catalog::unknown(export))?;
        if let Some(cause) = catalog::why_not_ready(&found) {
            return Err(Error::conflict(format!(
                "Export {export} is not Ready: {cause}"
            )));
        }
        let mut grants = Vec::new();
        for grant in app.caches.grants.all()? {
            if grant.spec.export_name == export && grant.metadata.deletion_timestamp.is_none() {
                let standing = grant.standing(&found);
                grants.extend((standing != Standing::Current).then_some((grant, standing)));
            }
        }
        grants.sort_by_key(|(_, standing)| !matches!(standing, Standing::Behind(_)));
        let left_out = grants.len().saturating_sub(MAX_GRANTS);
        grants.truncate(MAX_GRANTS);
        Ok(Self {
            export: found,
            grants,
            left_out,
        })
    }

    pub fn behind(&self) -> impl Iterator<Item = &Grant> {
        let grants = self.grants.iter();
        grants.filter_map(|(grant, it)| matches!(it, Standing::Behind(_)).then_some(&**grant))
    }

    /// What a page showed of it.
    pub fn fingerprint(&self) -> String {
        let grants: Vec<_> = self.behind().map(fingerprint).collect();
        let shown = serde_json::json!((self.export.terms(), grants));
        names::digest(shown.to_string(), 16)
    }
}

/// Says whether the issuer has confirmed the new rights of all.
pub async fn reissue(app: &App, caller: &Caller, export: &str, seen: &str) -> Result<bool> {
    let plan = Plan::of(app, caller, export)?;
    if plan.fingerprint() != seen {
        return Err(Error::conflict(match plan.behind().next() {
            None => "no Grant of this Export needs new terms any more",
            Some(_) => {
                "the Export or its Grants have changed since your page showed them; nothing was reissued"
            }
        }));
    }
    let behind: Vec<_> = plan.behind().cloned().collect();
    let writes = stream::iter(behind).map(|grant| one(app, caller, &plan.export, grant));
    let written: Vec<_> = writes
        .buffer_unordered(WRITES_AT_ONCE)
        .try_collect()
        .await?;
    let issued = async {
        for grant in &written {
            let is_issued = |seen: &Grant| {
                has_caught_up(seen, grant) && (seen.is_ready() || !seen.spec.is_approved())
            };
            let (grants, name) = (&app.caches.grants, grant.name_any());
            grants
                .until(&name, |seen| {
                    seen.is_none_or(|it| is_issued(it)).then_some(())
                })
                .await;
        }
    };
    Ok(timeout(CONFIRMATION, issued).await.is_ok())
}

async fn one(app: &App, caller: &Caller, export: &CachedExport, seen: Grant) -> Result<Grant> {
    let spec = seen.spec.clone();
    let grant = edit(app, seen, |grant| {
        if grant.spec != spec {
            return Err(Error::conflict(format!(
                "Grant {} has changed since your page showed it; reissue again for the rest",
                grant.name_any()
            )));
        }
        grant.reissue(export);
        Ok(())
    })
    .await?;
    audit::record(app, &grant, Action::Reissued, &caller.subject());
    Ok(grant)
}
