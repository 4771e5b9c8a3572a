//! My services: what the caller and their teams have connected, and rotating and revoking it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query, rejection::FormRejection},
    response::Redirect,
};
use jiff::Timestamp;
use kbind_api::{
    catalog::Limits,
    conditions::{OUT_OF_DATE, READY},
    gateway::{Deletion, GrantInfo, GrantState, Refusal},
    names::annotation,
};
use kube::ResourceExt;
use serde::Deserialize;

use super::{
    browse::Tile,
    connect,
    instance::{self, FilledCell},
    page::{Frame, Page, Viewer, render},
    text,
};
use crate::{
    app::{App, State},
    cache::Row,
    error::Result,
    grants,
    inventory::{self, Usage},
    login::Caller,
};

/// For each Grant.
const MAX_INSTANCES: usize = 100;

/// A Grant as the pages show it.
pub struct GrantCard {
    pub tile: Tile,
    pub grant: GrantInfo,
    /// A word for its state, and that word's colour.
    pub state: (&'static str, &'static str),
    pub total: usize,
    /// See [`grants::fingerprint`].
    pub seen: String,
    /// The consumer namespace that its last bundle was limited to, or nothing.
    pub limit: String,
    quota: Limits,
    /// By API.
    rows: Vec<(String, Vec<Arc<Row>>)>,
    /// Why some instances are not known.
    list_errors: Vec<String>,
}

/// An instance in a list.
struct Line {
    kind: String,
    address: String,
    row: Arc<Row>,
    deletion: Option<Deletion>,
    cells: Vec<FilledCell>,
}

impl GrantCard {
    pub fn of(app: &App, usage: &Usage) -> Self {
        let grant = usage.info(Timestamp::now());
        let state = match grant.state {
            _ if grant.suspended => ("Suspended", "bad"),
            GrantState::Revoking => ("Revoking", "warn"),
            GrantState::AwaitingApproval => ("Awaiting approval", "warn"),
            GrantState::Issuing if grant.warnings.contains_key(READY) => ("Not issued", "bad"),
            GrantState::Issuing => ("Issuing", "idle"),
            GrantState::Ready if grant.not_syncing.is_some() => ("Not syncing", "warn"),
            GrantState::Ready if grant.live => ("Connected", "good"),
            GrantState::Ready if grant.last_heartbeat.is_some() => ("Offline", "bad"),
            GrantState::Ready => ("Not connected", "idle"),
        };
        let (mut rows, mut list_errors) = (Vec::new(), Vec::new());
        for api in &grant.apis {
            match usage.rows(&app.caches, api) {
                _ if app.caches.objects(api).is_none() => list_errors.push(format!(
                    "The provider does not export {api} just now, so its instances cannot be listed. That deletes none of them."
                )),
                Ok(listed) => rows.push((api.clone(), listed)),
                Err(error) => list_errors.push(text::sentence(&error.message)),
            }
        }
        let limit = usage.grant.annotations().get(annotation::BOUND_NAMESPACE);
        Self {
            tile: Tile::named(app, &grant.export),
            total: rows.iter().map(|(_, rows)| rows.len()).sum(),
            seen: grants::fingerprint(&usage.grant),
            limit: limit.cloned().unwrap_or_default(),
            quota: usage.grant.spec.limits.unwrap_or_default(),
            rows,
            grant,
            state,
            list_errors,
        }
    }

    /// A sentence for each limit that a further order would run into.
    fn limits_reached(&self) -> Vec<String> {
        let (mut reached, mut namespaces) = (Vec::new(), BTreeSet::new());
        for (api, rows) in &self.rows {
            let mut counts = BTreeMap::<_, u32>::new();
            for namespace in rows.iter().filter_map(|row| row.consumer_namespace()) {
                *counts.entry(namespace).or_default() += 1;
            }
            let most = self.quota.objects_per_namespace.unwrap_or(u32::MAX);
            let full = counts.iter().filter(|(_, count)| **count >= most).take(3);
            reached.extend(full.map(|(namespace, _)| {
                format!("The namespace {namespace} is at its limit of {most} for {api}. The provider refuses any more, and they do not show here.")
            }));
            namespaces.extend(counts.into_keys());
        }
        let most = self
            .quota
            .namespaces
            .filter(|most| namespaces.len() >= *most as usize);
        reached.extend(most.map(|most| {
            format!("The limit on namespaces, which is {most}, is reached. The provider refuses an order in any other, and it does not show here.")
        }));
        reached
    }

    /// Whether an admin has agreed to a request, and its tenant has not bound since.
    fn is_newly_approved(&self) -> bool {
        self.grant.requested_by.is_some()
            && self.grant.state == GrantState::Ready
            && !self.grant.awaiting_approval
            && !self.grant.warnings.contains_key(OUT_OF_DATE)
    }

    fn lines(&self, app: &App) -> Vec<Line> {
        let columns = &instance::view_of(app, &self.grant.export).columns;
        let lines = self.rows.iter().flat_map(|(api, rows)| {
            let definition = app.caches.definitions.get(api).ok().flatten();
            let kind = definition.map_or_else(|| api.clone(), |found| found.resource.kind.clone());
            rows.iter().map(move |row| Line {
                kind: kind.clone(),
                address: instance::address(&self.grant.name, api, row),
                row: Arc::clone(row),
                deletion: app.caches.deletion(row),
                cells: columns
                    .iter()
                    .map(|cell| FilledCell::of(cell, |path| row.values.get(path).cloned()))
                    .collect(),
            })
        });
        lines.take(MAX_INSTANCES).collect()
    }

    pub fn tenant(&self) -> &str {
        self.grant.identity.as_ref().unwrap_or(&self.grant.subject)
    }

    /// Whether it has never given any right.
    pub fn is_request(&self) -> bool {
        self.grant.state == GrantState::AwaitingApproval && !self.grant.suspended
    }

    /// The Connect page, filled in for this Grant.
    pub fn reconnect(&self) -> String {
        connect::address(&self.grant, &self.limit)
    }
}

/// What the last form did. It is one of these, so a link cannot put words on the page.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Done {
    Revoked,
    Revoking,
    Withdrawn,
    Approved,
    Denied,
    Pruned,
    Reissued,
    Reissuing,
    Offboarded,
}

impl Done {
    pub fn tone(self) -> &'static str {
        if matches!(self, Self::Revoking | Self::Reissuing) {
            "warn"
        } else {
            "good"
        }
    }

    pub fn message(self) -> &'static str {
        match self {
            Self::Revoked => {
                "Access is revoked. The data is kept, and connecting again under the same name finds it."
            }
            Self::Revoking => {
                "The revocation is recorded, but the issuer has not confirmed it. Access may last until it does."
            }
            Self::Withdrawn => "The request is withdrawn.",
            Self::Approved => "Approved. The tenant can now fetch the bundle.",
            Self::Denied => "The request is denied.",
            Self::Pruned => "The instance is being deleted for good.",
            Self::Reissued => {
                "The Grants have the new terms. A change of the APIs, or of the rules for Secrets or Services, also needs a new bundle in each cluster."
            }
            Self::Reissuing => {
                "The new terms are recorded, but the issuer has not confirmed them all. The old rights may last until it does."
            }
            Self::Offboarded => {
                "Their own Grants are revoked, and the logins that the gateway has given them have ended. The data is kept."
            }
        }
    }
}

#[derive(Deserialize)]
pub struct Arrival {
    pub done: Option<Done>,
    #[serde(default)]
    pub q: String,
}

#[derive(Template)]
#[template(path = "my.html")]
struct List {
    frame: Frame,
    done: Option<Done>,
    refusals: Vec<(Tile, Refusal)>,
    /// By the cluster's name.
    clusters: BTreeMap<Option<String>, Vec<(GrantCard, Vec<Line>)>>,
}

pub async fn list(app: State, Viewer(caller): Viewer, Query(arrival): Query<Arrival>) -> Page {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    for usage in inventory::usages(&app.caches, &caller)? {
        if caller.owns(&usage.grant.spec.holder().subject) {
            let uid = usage
                .heartbeats
                .first()
                .map(|beat| beat.cluster_uid.clone());
            let card = GrantCard::of(&app, &usage);
            let lines = card.lines(&app);
            clusters
                .entry(usage.grant.spec.consumer_id.clone().or(uid))
                .or_default()
                .push((card, lines));
        }
    }
    render(&List {
        frame: Frame::new(&app, Some(&caller), "my"),
        done: arrival.done,
        refusals: app
            .refusals
            .of(&app.caches, &caller)
            .into_iter()
            .map(|it| (Tile::named(&app, &it.export), it))
            .collect(),
        clusters,
    })
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm {
    frame: Frame,
    card: GrantCard,
    revoke: bool,
    /// Whether the tenant will be told of it as an admin's decision.
    takes_reason: bool,
    back: &'static str,
}

/// The page that lists a subject's Grants for this caller.
fn home(caller: &Caller, subject: &str) -> &'static str {
    if caller.owns(subject) {
        "/my"
    } else {
        "/admin"
    }
}

fn confirm(app: &App, caller: &Caller, grant: &str, revoke: bool) -> Page {
    let card = GrantCard::of(
        app,
        &Usage::of(&app.caches, grants::find(app, caller, grant)?)?,
    );
    let back = home(caller, &card.grant.subject);
    render(&Confirm {
        frame: Frame::new(app, Some(caller), &back[1..]),
        takes_reason: revoke && caller.admin && caller.subject() != card.grant.subject,
        card,
        revoke,
        back,
    })
}

pub async fn ask_rotate(app: State, Viewer(caller): Viewer, Path(grant): Path<String>) -> Page {
    confirm(&app, &caller, &grant, false)
}

pub async fn ask_revoke(app: State, Viewer(caller): Viewer, Path(grant): Path<String>) -> Page {
    confirm(&app, &caller, &grant, true)
}

/// An admin's reason for a denial or a revocation.
#[derive(Deserialize)]
pub struct Why {
    reason: String,
}

impl Why {
    /// A tenant's own form has no such field.
    pub fn of(form: std::result::Result<Form<Self>, FormRejection>) -> String {
        form.map(|Form(why)| why.reason).unwrap_or_default()
    }
}

pub async fn dismiss(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
) -> Result<Redirect> {
    app.refusals.dismiss(&caller, &grant).await?;
    Ok(Redirect::to("/my"))
}

pub async fn revoke(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
    form: std::result::Result<Form<Why>, FormRejection>,
) -> Result<Redirect> {
    let (grant, ended) = grants::revoke(&app, &caller, &grant, &Why::of(form)).await?;
    let done = match ended {
        false => "revoking",
        true if grant.spec.is_approved() || grant.is_suspended() => "revoked",
        true => "withdrawn",
    };
    Ok(Redirect::to(&format!(
        "{}?done={done}",
        home(&caller, &grant.spec.holder().subject)
    )))
}

#[derive(Deserialize)]
pub struct Prune {
    deletion: String,
}

pub async fn prune(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
    Form(form): Form<Prune>,
) -> Result<Redirect> {
    grants::prune(&app, &caller, &grant, vec![form.deletion]).await?;
    Ok(Redirect::to("/my?done=pruned"))
}
