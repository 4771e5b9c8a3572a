//! Random edits on two consumers among random faults, checked against a model.
//!
//! Both consumers use one bundle and the same names, each with two replicas. The clusters are the
//! soak's own, since their API servers are restarted.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use fastrand::Rng;
use kbind_api::names::annotation::OBJECT_UID;
use kbind_e2e::{Result, Value, ensure, is_ready, json, relay::Relay};
use nix::sys::signal::Signal;

use crate::{
    cases::{self, until},
    consumer::{Consumer, secret_data},
    leaders::Replicas,
    site::{Clusters, Site, await_object},
    supervised::{QUIET, quiet_for},
};

const NAMES: usize = 6;
const STEP: Duration = Duration::from_millis(250);
/// A round has each fault once, with this many steps after each. In the first the faults pile up,
/// and in the last a new leader has time to get to work between them.
const ROUNDS: [usize; 4] = [16, 32, 48, 80];

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillLeader,
    /// SIGTERM, so the Lease is handed over.
    StopLeader,
    /// From its own cluster, until the round ends.
    CutOffLeader,
    ProviderRefuses,
    ProviderIsSilent,
    RestartProvider,
    RestartConsumer,
}

/// What the user of one consumer has asked for, and the provider has answered.
#[derive(Default)]
struct Model {
    widgets: BTreeMap<String, Widget>,
    /// By name: the last edit of the provider's Secret.
    logins: BTreeMap<String, u64>,
    input: Option<u64>,
    /// By name: how often the user has deleted it.
    deleted: BTreeMap<String, usize>,
    /// By the UID of an object: that of its copy.
    copies: BTreeMap<String, String>,
}

struct Widget {
    uid: String,
    spec: u64,
    status: Option<u64>,
}

struct Party {
    replicas: Replicas,
    model: Model,
}

pub async fn run() -> Result<()> {
    let mut rng = Rng::with_seed(cases::seed()?);
    let clusters = Clusters::named("soak").await?;
    let site = Site::issued(&clusters.provider, &["widgets"], &[]).await?;
    let start = async |index: usize| {
        let id = format!("consumer-{index}");
        let replicas = Replicas::start(&site, &clusters.consumers[index], &id).await?;
        replicas.consumer.bind(&["widgets"]).await?;
        await_object(&replicas.consumer.binding(), is_ready).await?;
        let model = Model::default();
        anyhow::Ok(Party { replicas, model })
    };
    let mut parties: [_; 2] = tokio::try_join!(start(0), start(1))?.into();

    let mut edits = 0..;
    let rounds = if cases::is_full() { ROUNDS.len() } else { 1 };
    for steps in ROUNDS.into_iter().take(rounds) {
        let mut faults = vec![
            Some(Fault::KillLeader),
            Some(Fault::StopLeader),
            Some(Fault::CutOffLeader),
            Some(Fault::ProviderRefuses),
            Some(Fault::ProviderIsSilent),
            Some(Fault::RestartProvider),
            Some(Fault::RestartConsumer),
        ];
        rng.shuffle(&mut faults);
        faults.insert(0, None);
        for fault in faults {
            let victim = rng.usize(..2);
            if let Some(fault) = fault {
                println!("soak: {fault:?} for consumer {victim}");
                parties[victim].suffer(fault).await?;
            }
            for edit in edits.by_ref().take(steps) {
                for party in &mut parties {
                    party.replicas.revive()?;
                    party.edit(rng.fork(), edit).await?;
                }
                tokio::time::sleep(STEP).await;
            }
            parties[victim].replicas.consumer.remote.cut();
        }
        for party in &parties {
            party.relays().iter().for_each(|relay| relay.cut());
        }
        for party in &mut parties {
            let outcome = party.settle().await;
            party.replicas.consumer.explain(async { outcome }).await?;
        }
    }
    for Party { replicas, model } in &parties {
        let (terms, copies) = (replicas.terms().len(), model.copies.len());
        let deletions: usize = model.deleted.values().sum();
        println!("soak: {terms} leaders, {copies} copies, {deletions} deletions");
    }
    Ok(())
}

impl Party {
    fn relays(&self) -> [&Relay; 3] {
        let [first, second] = self.replicas.all();
        [&first.relay, &second.relay, &self.replicas.consumer.remote]
    }

    async fn suffer(&self, fault: Fault) -> Result<()> {
        let (consumer, leader) = (&self.replicas.consumer, self.replicas.leader()?);
        match fault {
            Fault::KillLeader => leader.restart()?,
            Fault::StopLeader if leader.has_exited()? => {}
            Fault::StopLeader => leader
                .service
                .borrow_mut()
                .process()?
                .signal(Signal::SIGTERM)?,
            Fault::CutOffLeader => leader.relay.swallow(),
            Fault::ProviderRefuses => consumer.remote.refuse(),
            Fault::ProviderIsSilent => consumer.remote.swallow(),
            Fault::RestartProvider | Fault::RestartConsumer => {
                let cluster = match fault {
                    Fault::RestartProvider => &consumer.site.provider,
                    _ => &consumer.cluster,
                };
                cluster.stop_api_server()?;
                cluster.start_api_server().await?;
                let widgets = cluster
                    .path(&(consumer.site.api("widgets") + "/v1"), "")
                    .await?;
                until("widgets to be served again", async || {
                    cluster
                        .request("GET", widgets.as_deref().unwrap_or_default(), None)
                        .await?
                        .ok()
                })
                .await?;
            }
        }
        Ok(())
    }

    /// One thing that a user or the provider's operator does.
    async fn edit(&mut self, mut rng: Rng, edit: u64) -> Result<()> {
        let (consumer, model) = (&self.replicas.consumer, &mut self.model);
        let name = format!("w{}", rng.usize(..NAMES));
        let (object, copy) = (
            consumer.object("widgets", &name),
            consumer.copy("widgets", &name),
        );
        let seen = copy.try_get().await?;
        seen.iter().try_for_each(|copy| model.note(copy))?;
        let Some(widget) = model.widgets.get_mut(&name) else {
            // One that is still being deleted keeps its name.
            if object.try_get().await?.is_none() {
                let uid = consumer
                    .set_spec("widgets", &name, edit)
                    .await?
                    .uid()
                    .await?;
                let (spec, status) = (edit, None);
                model.widgets.insert(name, Widget { uid, spec, status });
            }
            return Ok(());
        };
        match rng.u8(..10) {
            0..2 => {
                object.delete().await?;
                model.widgets.remove(&name);
                *model.deleted.entry(name).or_default() += 1;
            }
            2..5 if seen.is_some() => {
                copy.set_status(json!({"edit": edit})).await?;
                widget.status = Some(edit);
            }
            5 if seen.is_some() => {
                consumer.set_login(&name, edit).await?;
                model.logins.insert(name, edit);
            }
            6 => {
                consumer.set_input(edit).await?;
                model.input = Some(edit);
            }
            _ => {
                object.patch(json!({"spec": {"edit": edit}})).await?;
                widget.spec = edit;
            }
        }
        Ok(())
    }

    /// Waits for both clusters to be as the model says and at rest, and checks how they got there.
    async fn settle(&mut self) -> Result<()> {
        let since = Instant::now();
        let copies = until("the clusters to match the model", async || {
            self.replicas.revive()?;
            let copies = self.model.matches(&self.replicas.consumer).await?;
            quiet_for(&self.relays(), since, QUIET)?;
            Ok(copies)
        })
        .await?;
        copies.iter().try_for_each(|copy| self.model.note(copy))?;
        self.replicas.only_leaders_wrote()?;

        let mut allowed = self.model.deleted.clone();
        for exchange in self.relays().into_iter().flat_map(Relay::exchanges) {
            let request = &exchange.request;
            if request.is("DELETE", "widgets") && exchange.succeeded() {
                let left = allowed.entry(request.name.clone()).or_default();
                ensure!(*left > 0, "no user asked for {request}");
                *left -= 1;
            } else if request.method == "DELETE" && request.resource != "widgets" {
                let owner = request.name.strip_suffix("-login").unwrap_or_default();
                ensure!(
                    self.model.deleted.contains_key(owner),
                    "no user asked for {request}"
                );
            }
        }
        Ok(())
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

impl Model {
    /// Requires that an object only ever has one copy.
    fn note(&mut self, copy: &Value) -> Result<()> {
        let metadata = &copy["metadata"];
        let (owner, uid) = (
            text(&metadata["annotations"][OBJECT_UID]),
            text(&metadata["uid"]),
        );
        let first = self.copies.entry(owner).or_insert_with(|| uid.clone());
        ensure!(
            *first == uid,
            "the copy of {} was replaced",
            metadata["name"]
        );
        Ok(())
    }

    /// Gives the copies.
    async fn matches(&self, consumer: &Consumer) -> Result<Vec<Value>> {
        let (site, api) = (&consumer.site, consumer.site.api("widgets") + "/v1");
        let by_name = |list: &[Value], show: &dyn Fn(&Value) -> Value| -> Value {
            let named = list
                .iter()
                .map(|item| (text(&item["metadata"]["name"]), show(item)));
            named.collect()
        };
        let widget = |uid: &Value, object: &Value| {
            json!([uid, object["spec"]["edit"], object["status"]["edit"]])
        };
        let data = |secret: &Value| secret["data"].clone();
        let objects = consumer.cluster.list(&api, &site.tag, "").await?;
        let copies = site.provider.list(&api, &consumer.there, "").await?;
        let found = json!({
            "objects": by_name(&objects, &|object| widget(&object["metadata"]["uid"], object)),
            "copies": by_name(&copies, &|copy| widget(&copy["metadata"]["annotations"][OBJECT_UID], copy)),
            "secrets here": by_name(&consumer.cluster.list("secrets", &site.tag, "").await?, &data),
            "secrets there": by_name(&site.provider.list("secrets", &consumer.there, "").await?, &data),
        });

        let widgets = self.widgets.iter();
        let widgets: Value = widgets
            .map(|(name, w)| (name, json!([w.uid, w.spec, w.status])))
            .collect();
        let secrets = |shown: &dyn Fn(&String) -> bool| -> Value {
            let logins = self.logins.iter().filter(|(name, _)| shown(name));
            let logins = logins.map(|(name, edit)| (format!("{name}-login"), *edit));
            let all = logins.chain(self.input.map(|edit| ("input".into(), edit)));
            all.map(|(name, edit)| (name, secret_data(edit))).collect()
        };
        let wanted = json!({
            "objects": widgets, "copies": widgets,
            "secrets here": secrets(&|name| self.widgets.contains_key(name)),
            "secrets there": secrets(&|_| true),
        });
        ensure!(
            found == wanted,
            "they have\n{found}\nand the model\n{wanted}"
        );
        let binding = consumer.binding().get().await?;
        ensure!(is_ready(&binding), "{}", binding["status"]);
        Ok(copies)
    }
}
