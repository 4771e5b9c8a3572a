//! Connecting a cluster: the questions and the review, then the ways to apply the bundle.

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query},
    response::{IntoResponse, Response},
};
use http::StatusCode;
use jiff::Timestamp;
use kbind_api::gateway::{
    BindRequest, BindResponse, ExportDetail, GrantInfo, GrantState, Owner, Refusal, RotateRequest,
    paths,
};
use kbind_bundle::review::{Kind, Permission, Terms};
use kbind_client::rest::escape;
use serde::Deserialize;

use super::{
    browse::Tile,
    page::{Frame, Page, Viewer, render},
    text::{self, shell},
};
use crate::{
    app::{App, State},
    catalog,
    error::{Error, Result},
    grants::{self, owners},
    inventory::Usage,
    login::Caller,
};

/// Sentences under their headings.
pub type Review = Vec<(Kind, Vec<Permission>)>;

pub fn review(export: &ExportDetail, namespace: Option<&str>) -> Review {
    let all = kbind_bundle::review::of_export(export, &Terms::offered(export, namespace));
    Kind::ALL
        .into_iter()
        .map(|kind| {
            (
                kind,
                all.iter()
                    .filter(|line| line.kind == kind)
                    .cloned()
                    .collect(),
            )
        })
        .collect()
}

#[derive(Deserialize)]
pub struct Answers {
    #[serde(default)]
    cluster: String,
    #[serde(default)]
    group: String,
    #[serde(default)]
    namespace: String,
    /// The cluster name for which the owner has been asked about a second time.
    offered: Option<String>,
}

impl Answers {
    /// Whether "Only me" may be an oversight.
    fn is_unsure(&self, caller: &Caller) -> bool {
        self.group.is_empty()
            && self.offered.as_deref().map(str::trim) != Some(self.cluster.trim())
            && caller.teams().next().is_some()
    }

    fn consumer_id(&self) -> Option<&str> {
        Some(self.cluster.trim()).filter(|id| !id.is_empty())
    }

    /// Selects a team if only teams have data, and says so.
    fn offer_team(&mut self, owners: &[Owner]) -> Option<String> {
        let teams = owners.iter().map(|owner| owner.group.as_deref());
        let teams = teams.collect::<Option<Vec<_>>>()?;
        (*teams.first()?).clone_into(&mut self.group);
        self.offered = Some(self.cluster.trim().to_owned());
        Some(format!(
            "Team {} has data of this service under this cluster name, so the owner is now set to team {}. With “Only me” you start empty.",
            teams.join(" and team "),
            self.group
        ))
    }

    fn request(&self, export: &str) -> BindRequest {
        let given = |answer: &str| (!answer.is_empty()).then(|| answer.to_owned());
        BindRequest {
            export: export.to_owned(),
            consumer_id: given(self.cluster.trim()),
            group: given(&self.group),
            namespace: Some(self.namespace.trim().to_owned()),
        }
    }
}

#[derive(Template)]
#[template(path = "connect.html")]
struct Questions<'a> {
    frame: Frame,
    tile: Tile,
    answers: &'a Answers,
    /// Under `Shared` isolation a cluster's name changes nothing.
    isolated: bool,
    teams: Vec<&'a str>,
    clusters: std::collections::BTreeSet<String>,
    review: Review,
    refusals: Vec<Refusal>,
    problem: Option<String>,
}

fn questions(
    app: &App,
    caller: &Caller,
    export: &str,
    answers: &Answers,
    problem: Option<String>,
) -> Page {
    let export = catalog::bindable(&app.caches, caller, export)?;
    let detail = catalog::outline(&app.caches, &export);
    let grants = app.caches.grants.all()?;
    let own = grants
        .iter()
        .filter(|grant| caller.owns(&grant.spec.holder().subject));
    // A revoked Grant leaves these, and its cluster's name gets the data back.
    let mut namespaces = app.caches.namespaces.all()?;
    namespaces.retain(|namespace| namespace.holder().is_some_and(|it| caller.owns(it)));
    let mut refusals = app.refusals.of(&app.caches, caller);
    refusals.retain(|it| it.export == detail.export.name);
    render(&Questions {
        refusals,
        frame: Frame::new(app, Some(caller), "catalog"),
        tile: Tile::of(app, &export),
        answers,
        isolated: detail.isolation == "Tenant",
        teams: caller.teams().collect(),
        clusters: own
            .filter_map(|grant| grant.spec.consumer_id.clone())
            .chain(namespaces.iter().filter_map(|it| it.consumer_id.clone()))
            .collect(),
        review: review(
            &detail,
            Some(answers.namespace.trim()).filter(|namespace| !namespace.is_empty()),
        ),
        problem,
    })
}

pub async fn ask(
    app: State,
    Viewer(caller): Viewer,
    Path(export): Path<String>,
    Query(mut answers): Query<Answers>,
) -> Page {
    let mut offer = None;
    if answers.is_unsure(&caller) {
        let export = catalog::bindable(&app.caches, &caller, &export)?;
        // Sending the form looks again.
        let owners = owners::known(&app.caches, &caller, &export, answers.consumer_id());
        offer = answers.offer_team(&owners.unwrap_or_default());
    }
    questions(&app, &caller, &export, &answers, offer)
}

/// The Connect page, filled in for a Grant.
pub fn address(grant: &GrantInfo, namespace: &str) -> String {
    let [cluster, group] =
        [&grant.consumer_id, &grant.group].map(|it| it.as_deref().unwrap_or_default());
    let [export, cluster, group, namespace] =
        [&grant.export, cluster, group, namespace].map(escape);
    format!("/services/{export}/connect?cluster={cluster}&group={group}&namespace={namespace}")
}

struct Pickup {
    path: String,
    curl: String,
    lifetime: String,
}

#[derive(Template)]
#[template(path = "issued.html")]
struct Issued<'a> {
    frame: Frame,
    tile: Tile,
    answers: &'a Answers,
    cli: String,
    /// The page that gives a new bundle.
    again: String,
    konnector: Option<String>,
    /// `None` while an admin has to decide.
    pickup: Option<Pickup>,
    /// After a rotation, for how long the old token works.
    grace: Option<u32>,
    progress: Progress,
}

fn issued(
    app: &App,
    caller: &Caller,
    answers: &Answers,
    response: BindResponse,
    grace: Option<u32>,
) -> Page {
    let progress = Progress::of(app, caller, &response.grant, response.pending)?;
    let (grant, origin) = (&progress.grant, shell(&app.origin));
    let namespace =
        Some(answers.namespace.trim().to_owned()).filter(|namespace| !namespace.is_empty());
    let options = [
        ("consumer-id", &grant.consumer_id),
        ("group", &grant.group),
        ("namespace", &namespace),
    ];
    let options = options
        .into_iter()
        .filter_map(|(flag, value)| Some(format!(" --{flag}={}", shell(value.as_ref()?))));
    let token = if caller.has_cluster_token() {
        " --token \"$TOKEN\""
    } else {
        ""
    };
    let curl = |path: &str, flags: &str| {
        format!(
            "curl -fsS {} | kubectl apply {flags}-f -",
            shell(&format!("{}{path}", app.origin))
        )
    };
    render(&Issued {
        frame: Frame::new(
            app,
            Some(caller),
            if grace.is_some() { "my" } else { "catalog" },
        ),
        tile: Tile::named(app, &grant.export),
        answers,
        cli: format!(
            "kbind login {origin}{token} &&\n  kbind bind {}{}",
            shell(&grant.export),
            options.collect::<String>()
        ),
        again: address(grant, answers.namespace.trim()),
        konnector: app
            .konnector
            .as_ref()
            .map(|_| curl(paths::KONNECTOR, "--server-side ")),
        pickup: response.pickup_url.map(|path| Pickup {
            curl: curl(&path, ""),
            path,
            lifetime: text::span(app.flags.pickup_ttl.as_secs()),
        }),
        grace,
        progress,
    })
}

pub async fn bind(
    app: State,
    Viewer(caller): Viewer,
    Path(export): Path<String>,
    Form(mut answers): Form<Answers>,
) -> Result<Response> {
    if answers.is_unsure(&caller) {
        let offer = catalog::bindable(&app.caches, &caller, &export)?;
        let question = match owners::find(&app.caches, &caller, &offer, answers.consumer_id()).await {
            Ok(owners) => answers.offer_team(&owners),
            Err(_) => Some("The gateway cannot tell just now whether one of your teams has data under this cluster name. Check the owner, and send this again.".to_owned()),
        };
        answers.offered = Some(answers.cluster.trim().to_owned());
        if question.is_some() {
            let page = questions(&app, &caller, &export, &answers, question)?;
            return Ok((StatusCode::CONFLICT, page).into_response());
        }
    }
    match grants::bind(&app, &caller, &answers.request(&export)).await {
        Ok(response) => Ok(issued(&app, &caller, &answers, response, None).into_response()),
        // What was typed stays in the form.
        Err(error) => Ok((
            error.status,
            questions(
                &app,
                &caller,
                &export,
                &answers,
                Some(text::sentence(&error.message)),
            )?,
        )
            .into_response()),
    }
}

#[derive(Deserialize)]
pub struct Rotation {
    grace: u32,
    #[serde(default)]
    namespace: String,
    seen: Option<String>,
}

pub async fn rotate(
    app: State,
    Viewer(caller): Viewer,
    Path(grant): Path<String>,
    Form(form): Form<Rotation>,
) -> Page {
    let request = RotateRequest {
        grace_period_seconds: Some(form.grace),
        namespace: Some(form.namespace.trim().to_owned()),
        public_key: None,
    };
    let response = grants::rotate(&app, &caller, &grant, &request, form.seen.as_deref()).await?;
    let answers = Answers {
        cluster: String::new(),
        group: String::new(),
        namespace: form.namespace,
        offered: None,
    };
    issued(&app, &caller, &answers, response, Some(form.grace))
}

/// What the page waits for: an admin's decision, or the first heartbeat.
#[derive(Template)]
#[template(path = "parts/progress.html")]
struct Progress {
    grant: GrantInfo,
    approval: bool,
}

impl Progress {
    fn of(app: &App, caller: &Caller, grant: &str, approval: bool) -> Result<Self> {
        let usage = Usage::of(&app.caches, grants::find(app, caller, grant)?)?;
        Ok(Self {
            grant: usage.info(Timestamp::now()),
            approval,
        })
    }
}

#[derive(Template)]
#[template(path = "parts/withdrawn.html")]
struct Withdrawn {
    /// Where to look once more, since the record of a refusal follows a moment after its Grant has gone.
    again: Option<String>,
    refusal: Option<Refusal>,
}

#[derive(Deserialize)]
pub struct Awaited {
    #[serde(default)]
    approval: bool,
    #[serde(default)]
    last: bool,
}

pub async fn progress(
    app: State,
    caller: Caller,
    Path(grant): Path<String>,
    Query(awaited): Query<Awaited>,
) -> Page {
    let mut refusals = app.refusals.of(&app.caches, &caller).into_iter();
    let refusal = refusals.find(|it| it.grant == grant);
    match Progress::of(&app, &caller, &grant, awaited.approval) {
        Ok(progress)
            if progress.grant.state != GrantState::Revoking
                && !(awaited.approval && refusal.is_some()) =>
        {
            render(&progress)
        }
        Err(error @ Error { status, .. }) if status.is_server_error() => Err(error),
        _ => render(&Withdrawn {
            again: (!awaited.last).then(|| {
                format!(
                    "/grants/{}/progress?approval={}&last=true",
                    escape(&grant),
                    awaited.approval
                )
            }),
            refusal,
        }),
    }
}
