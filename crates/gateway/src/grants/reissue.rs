//! Bringing the Grants of an Export to the terms that it has now.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kbind_api::{
    iam::{Grant, reissue::Standing},
    names,
};
use kube::ResourceExt;

use super::{
    audit::{self, Action},
    await_cache, edit, fingerprint,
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

pub async fn reissue(app: &App, caller: &Caller, export: &str, seen: &str) -> Result<()> {
    let plan = Plan::of(app, caller, export)?;
    if plan.fingerprint() != seen {
        return Err(Error::conflict(
            "the Export or its Grants have changed since your page showed them; nothing was reissued",
        ));
    }
    let behind: Vec<_> = plan.behind().cloned().collect();
    let writes = stream::iter(behind).map(|grant| one(app, caller, &plan.export, grant));
    writes.buffer_unordered(WRITES_AT_ONCE).try_collect().await
}

async fn one(app: &App, caller: &Caller, export: &CachedExport, seen: Grant) -> Result<()> {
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
    await_cache(app, &grant).await;
    Ok(())
}
