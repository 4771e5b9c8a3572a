//! `recover` and `prune`: restoring or deleting copies that the provider has and this cluster lacks.

mod approve;
mod deleted;

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use kbind_api::conditions::Reason;
use kbind_api::core::{BoundApi, Connection};
use kbind_api::names::annotation::{STRANDED, TAKE_OVER};
use kube::ResourceExt;

use self::deleted::{Deleted, agrees_to_delete};
use super::bindings::Filter;
use super::{Bound, Readiness, SEE_CHECK, Setup};
use crate::cluster::patch::Patch;
use crate::cluster::{Cluster, Ref};
use crate::failure::{Failure, Result};
use crate::options::{Consent, Global};
use crate::screen::{self, Page, Tone, text};
use crate::wait::{self, Poll};

#[derive(Args)]
pub struct Recover {
    #[command(flatten)]
    filter: Filter,
    /// Only this deleted object, which the provider still keeps
    #[arg(long, value_name = "NAMESPACE/NAME")]
    object: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Args)]
pub struct Prune {
    #[command(flatten)]
    filter: Filter,
    /// End the retention of all deleted objects, and leave stranded copies alone
    #[arg(long, conflicts_with = "object")]
    deleted: bool,
    /// Only this deleted object, which the provider still keeps
    #[arg(long, value_name = "NAMESPACE/NAME")]
    object: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Recover {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let mut setup = self.compared(&cluster, global.timeout).await?;
        let waiting = self.unapproved(&setup)?;
        if !waiting.is_empty() {
            if !approve::all(&cluster, &waiting, &self.consent, global).await? {
                return Ok(());
            }
            setup = self.compared(&cluster, global.timeout).await?;
        }
        let (contested, bindings) = self.scope(&setup)?;
        let selected = setup.select(
            self.filter.name.as_deref(),
            self.filter.namespace.as_deref(),
        )?;
        let deleted = Deleted::of(selected, self.object.as_deref())?;
        let has_losses = !bindings.is_empty() || !contested.is_empty();
        if !deleted.is_empty() {
            if !has_losses || self.object.is_some() {
                return deleted.recover(&cluster, &self.consent, global).await;
            }
            screen::note(
                "Objects that were deleted on purpose are left out. Run this again for those",
            );
        }
        if !has_losses {
            if let Some(namespace) = &self.filter.namespace {
                screen::warn(&format!(
                    "Only the Bindings in {namespace} were looked at. For a ClusterBinding, leave out --namespace"
                ));
            }
            screen::done(&format!(
                "Nothing to recover in the context {}: no other cluster holds a consumer ID of this one, and no copy is stranded or kept after a deletion",
                cluster.context
            ));
            screen::note(if setup.connections.is_empty() {
                "To replace a lost cluster, first run `kbind bind NAME --consumer-id ID` with its ID"
            } else {
                "A copy is not stranded while a new object has its name. `kbind status` shows such conflicts"
            });
            return Ok(());
        }

        let mut page = Page::data();
        for (name, (connection, holder)) in &contested {
            let id = connection.spec.consumer_id.as_deref().unwrap_or(holder);
            page.heading(&format!(
                "{name}: the cluster {holder} holds the consumer ID {id}"
            ));
            comparison(&mut page, setup.bindings_of(name));
        }
        for binding in bindings
            .iter()
            .filter(|binding| !contested.contains_key(binding.connection()))
        {
            stranded(&mut page, binding);
        }
        page.gap().print()?;
        let question = if contested.is_empty() {
            "Restore these objects here?"
        } else {
            "Take over, and restore what is missing? If the other cluster still runs, it stops syncing."
        };
        if !self.consent.ask(question)? {
            return Ok(());
        }

        for (connection, holder) in contested.values() {
            take_over(&cluster, connection, holder, global.timeout).await?;
        }
        for binding in bindings {
            let missing: i32 = binding.apis().map(missing).sum();
            if missing > 0 {
                resolve_stranded(&cluster, binding, "Restore", global.timeout).await?;
                screen::done(&format!(
                    "Restored {} of {}",
                    text::count(missing, "object"),
                    binding.at
                ));
            }
        }
        Ok(())
    }

    /// The Connections whose Grant does not list this cluster's key.
    fn unapproved(&self, setup: &Setup) -> Result<Vec<Connection>> {
        let bindings = setup.select(
            self.filter.name.as_deref(),
            self.filter.namespace.as_deref(),
        )?;
        let mut connections = setup.connections.clone();
        connections.retain(|connection| {
            Readiness::connection(connection).is(Reason::KeyNotApproved)
                && bindings
                    .iter()
                    .any(|it| it.connection() == connection.name_any())
        });
        Ok(connections)
    }

    /// The Connections to take over, with their holders, and the bindings to restore.
    #[expect(clippy::type_complexity, reason = "a pair of plain collections")]
    fn scope<'a>(
        &self,
        setup: &'a Setup,
    ) -> Result<(BTreeMap<String, (&'a Connection, &'a str)>, Vec<&'a Bound>)> {
        let mut bindings = setup.select(
            self.filter.name.as_deref(),
            self.filter.namespace.as_deref(),
        )?;
        let contested: BTreeMap<_, _> = bindings
            .iter()
            .filter_map(|binding| setup.connection(binding.connection()))
            .filter_map(|c| {
                Some((
                    c.name_any(),
                    (c, c.status.as_ref()?.consumer_id_holder.as_deref()?),
                ))
            })
            .collect();
        bindings.retain(|binding| binding.apis().any(|api| missing(api) > 0));
        Ok((contested, bindings))
    }

    /// The cluster's state once the konnector has compared it with the provider's.
    async fn compared(&self, cluster: &Cluster, timeout: Duration) -> Result<Setup> {
        wait::until(
            "the konnector to compare both sides",
            timeout,
            SEE_CHECK,
            async || {
                let namespace = self.filter.namespace.as_deref();
                let setup = Setup::read(cluster, namespace).await?;
                let unready = setup
                    .select(self.filter.name.as_deref(), namespace)?
                    .into_iter()
                    .find_map(|binding| {
                        let connectivity =
                            Readiness::connection(setup.connection(binding.connection())?);
                        let counted = binding.apis().count() > 0
                            && binding.apis().all(|api| api.recovery.is_some());
                        let waits = if connectivity.is(Reason::ConsumerIDInUse) {
                            !counted
                        } else {
                            let sync = binding.readiness();
                            let lags = sync.is(Reason::KeyNotApproved) && connectivity.ready;
                            connectivity.is(Reason::Pending) || !sync.observed || lags
                        };
                        waits.then(|| format!("{} has not been compared yet", binding.at))
                    });
                Ok(unready.map_or(Poll::Done(setup), Poll::Pending))
            },
        )
        .await
    }
}

impl Prune {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = Cluster::connect(global).await?;
        let (name, namespace) = (
            self.filter.name.as_deref(),
            self.filter.namespace.as_deref(),
        );
        let setup = Setup::read(&cluster, namespace).await?;
        let mut bindings = setup.select(name, namespace)?;
        let deleted = Deleted::of(bindings.clone(), self.object.as_deref())?;
        if self.deleted || self.object.is_some() {
            return deleted.prune(&setup, &self.consent, global).await;
        }
        if !deleted.is_empty() {
            screen::note(
                "Deleted objects stay until their retention ends. --deleted or --object ends it now",
            );
        }
        // While another cluster holds the consumer ID, the copies are its own.
        let has_stranded = |api: &BoundApi| api.stranded_count > 0 && api.recovery.is_none();
        bindings.retain(|binding| binding.apis().any(has_stranded));
        let apis = bindings.iter().flat_map(|binding| binding.apis());
        let total: i32 = apis.map(|api| api.stranded_count).sum();
        if total == 0 {
            screen::done("No copy is stranded");
            return Ok(());
        }
        let mut page = Page::data();
        for binding in &bindings {
            // The request would wait in the annotation, and later delete what nobody has reviewed.
            if let Some(idle) =
                Some(binding.readiness()).filter(|v| !v.observed || v.is(Reason::Suspended))
            {
                return Err(Failure::new(format!(
                    "{} is not syncing: {}",
                    binding.at, idle.message
                ))
                .next(SEE_CHECK));
            }
            stranded(&mut page, binding);
        }
        page.gap().print()?;
        let copies = text::count(total, "copy");
        if !agrees_to_delete(&self.consent, &copies)? {
            return Ok(());
        }
        let mut is_kept = false;
        for binding in bindings {
            let now = resolve_stranded(&cluster, binding, "Delete", global.timeout).await?;
            let mut kept = now.apis().flat_map(|api| &api.deleted);
            is_kept |= kept.any(|it| binding.apis().any(|api| api.stranded.contains(&it.name)));
        }
        screen::done(&format!("Deleted {copies}"));
        if is_kept {
            screen::warn(
                "The provider keeps those that were stranded until their retention ends. To end that now, run this again with --deleted",
            );
        }
        Ok(())
    }
}

fn missing(api: &BoundApi) -> i32 {
    api.recovery
        .map_or(api.stranded_count, |recovery| recovery.missing)
}

fn comparison<'a>(page: &mut Page, bindings: impl Iterator<Item = &'a Bound>) {
    let apis: Vec<_> = bindings
        .flat_map(Bound::apis)
        .filter_map(|api| Some((api, api.recovery?)))
        .collect();
    let rows = apis.iter().map(|(api, r)| {
        [
            api.name.clone(),
            r.matching.to_string(),
            r.differing.to_string(),
            r.missing.to_string(),
        ]
    });
    page.table("  ", ["API", "SAME", "DIFFERENT", "MISSING HERE"], rows);
    let differing: i32 = apis.iter().map(|(_, recovery)| recovery.differing).sum();
    if differing > 0 {
        let copies = text::count(differing, "copy");
        page.item(
            "  ",
            Tone::Warn,
            &format!("{copies} at the provider will be overwritten with what is here"),
        );
    }
}

fn stranded(page: &mut Page, binding: &Bound) {
    page.heading(&format!("Only at the provider, for {}", binding.at));
    for api in binding.apis().filter(|api| api.stranded_count > 0) {
        page.item(
            "  ",
            Tone::Dim,
            &format!(
                "{}: {}",
                api.name,
                text::some_of(&api.stranded, usize::MAX, api.stranded_count)
            ),
        );
    }
}

async fn take_over(
    cluster: &Cluster,
    connection: &Connection,
    holder: &str,
    timeout: Duration,
) -> Result<()> {
    let at = Ref::to(connection);
    cluster
        .patch(&at, &Patch::annotation(TAKE_OVER, Some(holder)))
        .await?;
    wait::until("the take-over", timeout, SEE_CHECK, async || {
        let Some(now) = cluster.get_as::<Connection>(None, at.name()).await? else {
            return Err(Failure::new(format!("{at} was deleted meanwhile")).next(SEE_CHECK));
        };
        let held = now
            .status
            .as_ref()
            .is_some_and(|status| status.consumer_id_holder.is_some());
        let done = !held && !now.annotations().contains_key(TAKE_OVER);
        Ok(if done {
            Poll::Done(())
        } else {
            Poll::Pending(Readiness::connection(&now).message)
        })
    })
    .await?;
    screen::done(&format!("Took over {at}"));
    Ok(())
}

/// Asks the konnector to `Restore` or `Delete` the stranded copies, and sees it done.
async fn resolve_stranded(
    cluster: &Cluster,
    binding: &Bound,
    action: &str,
    timeout: Duration,
) -> Result<Bound> {
    let names = |binding: &Bound| {
        binding
            .apis()
            .map(|api| (api.stranded_count, api.stranded.clone()))
            .collect::<Vec<_>>()
    };
    if action == "Delete"
        && Bound::read(cluster, &binding.at)
            .await?
            .is_none_or(|now| names(&now) != names(binding))
    {
        return Err(Failure::new(format!(
            "the stranded copies of {} changed while you were asked",
            binding.at
        ))
        .next("Run the command again to review them."));
    }
    cluster
        .patch(&binding.at, &Patch::annotation(STRANDED, Some(action)))
        .await?;
    let left = |now: &Bound| {
        let left: i32 = now.apis().map(missing).sum();
        let asked = now
            .metadata
            .annotations
            .as_ref()
            .is_some_and(|all| all.contains_key(STRANDED));
        (asked || left > 0).then(|| format!("{} to go", text::count(left, "copy")))
    };
    let outcome = binding.until(cluster, "the konnector", timeout, left).await;
    if outcome.is_err() && action == "Delete" {
        // A yes to these copies must not stand for those of another day.
        cluster
            .patch(&binding.at, &Patch::annotation(STRANDED, None))
            .await?;
    }
    outcome
}
