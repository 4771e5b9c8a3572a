//! The admin's page: what needs a decision, and who uses what.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use askama::Template;
use axum::{
    extract::{Path, Query},
    response::Redirect,
};
use jiff::Timestamp;
use kbind_api::{
    conditions::STALE,
    gateway::GrantState,
    iam::{Terms, reissue::Standing},
    names,
};
use kbind_bundle::review::{self, selector_text};
use kube::ResourceExt;
use serde::Deserialize;

use super::{
    mine::{Arrival, Done, GrantCard, Why},
    page::{Frame, Page, Viewer, render},
    text,
};
use crate::{
    app::{App, State},
    catalog,
    error::Result,
    grants,
    inventory::{self, Usage},
    view::View,
};

/// For each table.
const MAX_ROWS: usize = 200;

struct Request<'a> {
    card: &'a GrantCard,
    /// Whether rights are already in force, and this asks for more.
    widening: bool,
    asks: Vec<String>,
}

struct Retained {
    /// The name that `kbind admin purge` takes.
    home: String,
    holder: String,
    cluster: Option<String>,
    objects: usize,
    kinds: BTreeSet<String>,
}

struct Outdated<'a> {
    card: &'a GrantCard,
    api: &'a str,
    used: i64,
    newest: i64,
}

#[derive(Template)]
#[template(path = "admin.html")]
struct Overview<'a> {
    frame: Frame,
    done: Option<Done>,
    query: &'a str,
    figures: [(usize, &'static str); 4],
    requests: Vec<Request<'a>>,
    /// With the number of namespaces that the tenant has.
    tenants: Vec<(&'a GrantCard, usize)>,
    stale: Vec<&'a GrantCard>,
    retained: Vec<Retained>,
    outdated: Vec<Outdated<'a>>,
    /// Exports that need an edit, and why.
    faults: Vec<(String, String)>,
    /// Exports, with the number of their Grants that a reissue would change.
    differing: BTreeMap<&'a str, usize>,
}

pub async fn overview(app: State, Viewer(caller): Viewer, Query(arrival): Query<Arrival>) -> Page {
    caller.require_admin("open this page")?;
    let usages = inventory::usages(&app.caches, &caller)?;
    let cards: Vec<_> = usages
        .iter()
        .map(|usage| GrantCard::of(&app, usage))
        .collect();
    let (mut requests, mut tenants, mut stale, mut outdated) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (usage, card) in usages.iter().zip(&cards) {
        let (spec, grant) = (&usage.grant.spec, &card.grant);
        if grant.awaiting_approval {
            let asked = spec.requested.clone().unwrap_or_else(|| spec.terms());
            requests.push(Request {
                card,
                widening: spec.is_approved(),
                asks: describe(&asked),
            });
        }
        let words = format!(
            "{} {} {} {} {} {}",
            grant.group.as_ref().map_or("", |_| "Team"),
            card.tenant(),
            grant.subject,
            grant.name,
            card.tile.title,
            grant.consumer_id.as_deref().unwrap_or_default()
        );
        if !text::matches(&words, &arrival.q) {
            continue;
        }
        if !card.is_request() {
            let claims = usage
                .home()
                .map(|home| app.caches.claims.list(home))
                .transpose()?;
            let namespaces: HashSet<_> = claims
                .iter()
                .flatten()
                .filter_map(|claim| claim.status.as_ref()?.namespace.as_ref())
                .collect();
            tenants.push((card, namespaces.len()));
        }
        if grant.warnings.contains_key(STALE)
            || (grant.state == GrantState::Ready && grant.last_heartbeat.is_some() && !grant.live)
        {
            stale.push(card);
        }
        for (beat, api) in usage
            .heartbeats
            .iter()
            .flat_map(|beat| spec.apis.iter().map(move |api| (beat, api.name.as_str())))
        {
            outdated.extend(
                inventory::behind(&app.caches, beat, api)?.map(|(used, newest)| Outdated {
                    card,
                    api,
                    used,
                    newest,
                }),
            );
        }
    }
    tenants.sort_by_key(|(card, _)| (card.tenant(), &card.grant.consumer_id));

    render(&Overview {
        frame: Frame::new(&app, Some(&caller), "admin"),
        done: arrival.done,
        query: &arrival.q,
        retained: by_tenant(&inventory::retained(&app.caches, &caller)?, &arrival.q),
        faults: faults(&app)?,
        differing: differing(&app, &usages)?,
        figures: figures(&usages, &cards, requests.len()),
        requests,
        tenants,
        stale,
        outdated,
    })
}

fn figures(usages: &[Usage], cards: &[GrantCard], requests: usize) -> [(usize, &'static str); 4] {
    let now = Timestamp::now();
    let live = usages
        .iter()
        .flat_map(|usage| &usage.heartbeats)
        .filter(|beat| beat.is_live(now) && beat.not_syncing.is_none());
    [
        (
            usages
                .iter()
                .filter_map(Usage::home)
                .collect::<HashSet<_>>()
                .len(),
            "Tenants",
        ),
        (
            live.map(|beat| &beat.cluster_uid)
                .collect::<HashSet<_>>()
                .len(),
            "Connected clusters",
        ),
        (cards.iter().map(|card| card.total).sum(), "Instances"),
        (requests, "Open requests"),
    ]
}

/// What credentials under these terms may do at the provider.
fn describe(terms: &Terms) -> Vec<String> {
    let apis = terms.apis.iter().map(|api| format!("Write {}", api.name));
    let related = terms.binding_rules().into_iter().map(|rule| {
        let verb = if rule.direction == kbind_api::core::Direction::FromConsumer {
            "Send"
        } else {
            "Receive"
        };
        format!(
            "{verb} {}s {}",
            rule.resource.kind(),
            rule.selector
                .as_ref()
                .and_then(selector_text)
                .unwrap_or_default()
        )
    });
    let services = terms
        .services
        .iter()
        .map(|rule| format!("Reach {}", review::service_text(rule)));
    let logs = terms
        .logs
        .iter()
        .map(|rule| format!("Read {}", review::log_text(rule)));
    apis.chain(related)
        .chain(services)
        .chain(logs)
        .chain(review::verbs_text(&terms.verbs).map(|verbs| format!("Call {verbs}")))
        .chain(text::limits(terms.limits.unwrap_or_default()))
        .collect()
}

fn by_tenant(objects: &[inventory::Retained], query: &str) -> Vec<Retained> {
    let mut retained = BTreeMap::new();
    for object in objects {
        let namespace = &object.namespace;
        let entry = retained
            .entry(&namespace.tenant)
            .or_insert_with(|| Retained {
                home: names::home_namespace(&namespace.tenant),
                holder: namespace.holder().unwrap_or_default().to_owned(),
                cluster: namespace.consumer_id.clone(),
                objects: 0,
                kinds: BTreeSet::new(),
            });
        entry.objects += 1;
        entry.kinds.insert(object.definition.resource.kind.clone());
    }
    let is_meant = |it: &Retained| {
        let team = if it.holder.starts_with("group:") {
            "Team"
        } else {
            ""
        };
        let cluster = it.cluster.as_deref().unwrap_or_default();
        text::matches(
            &format!("{team} {} {} {cluster}", it.holder, it.home),
            query,
        )
    };
    retained.into_values().filter(is_meant).collect()
}

fn differing<'a>(app: &App, usages: &'a [Usage]) -> Result<BTreeMap<&'a str, usize>> {
    let mut counts = BTreeMap::new();
    for Usage { grant, .. } in usages {
        let name = grant.spec.export_name.as_str();
        let export = app.caches.exports.get(name)?;
        if grant.metadata.deletion_timestamp.is_none()
            && export.is_some_and(|it| {
                it.is_ready() && matches!(grant.standing(&it), Standing::Behind(_))
            })
        {
            *counts.entry(name).or_default() += 1;
        }
    }
    Ok(counts)
}

fn faults(app: &App) -> Result<Vec<(String, String)>> {
    let exports = app.caches.exports.all()?;
    let faults = exports.iter().filter_map(|export| {
        let fault = match catalog::why_not_ready(export) {
            Some(cause) => format!("is not in the catalog. {}", text::sentence(cause)),
            None => format!(
                "has a view that cannot be read: {}.",
                View::of(export).err()?
            ),
        };
        Some((export.name_any(), fault))
    });
    Ok(faults.collect())
}

#[derive(Deserialize)]
pub struct Decision {
    seen: Option<String>,
}

pub async fn approve(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
    Query(Decision { seen }): Query<Decision>,
) -> Result<Redirect> {
    grants::approve(&app, &caller, &grant, seen.as_deref()).await?;
    Ok(Redirect::to("/admin?done=approved"))
}

pub async fn deny(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
    Query(Decision { seen }): Query<Decision>,
    form: std::result::Result<axum::Form<Why>, axum::extract::rejection::FormRejection>,
) -> Result<Redirect> {
    grants::deny(&app, &caller, &grant, seen.as_deref(), &Why::of(form)).await?;
    Ok(Redirect::to("/admin?done=denied"))
}
