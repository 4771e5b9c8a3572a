//! The sweep. A script is played once without a fault, which gives its writes and the state after
//! each phase. Then it is played again for each write and each fault, and must pass through the
//! same states, with no further DELETE and no changed UID, and come to rest.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use kbind_api::names::digest;
use kbind_e2e::{
    Cluster, Context, Result, bail, ensure, is_full,
    relay::{Exchange, Relay, Request},
};
use tokio::time::timeout;

use crate::{
    cases::{self, Case, case, until},
    state::{State, Words},
    strike::{Fault, Link, Strike},
    supervised::{QUIET, is_work, last_writes, quiet_for},
    writes::{Which, Write},
};

/// How many writes the sample aims each fault at.
const SAMPLE: usize = 1;
/// Nothing is read while writes follow each other more closely.
const LULL: Duration = Duration::from_millis(500);

pub struct Script {
    pub name: &'static str,
    pub phases: &'static [&'static str],
    /// Whether a write of a phase is aimed at. No other script has it then.
    pub sweeps: fn(&str, &Write) -> bool,
}

/// One playing of a script, with objects and services of its own.
pub trait Story: Sized + 'static {
    type Stage: Clone;
    /// What Kubernetes may delete before the service does, so the play without a fault may not.
    const COLLECTED: &[&str] = &[];
    const FAULTS: &[Fault] = &Fault::ALL;

    /// Whether Kubernetes would answer this request by doing the work of the write itself.
    fn forestalls(_: &Request, _: &Write) -> bool {
        false
    }

    async fn begin(stage: &Self::Stage, script: &Script) -> Result<Self>;
    /// Does what the user does in a phase.
    async fn act(&self, phase: &str) -> Result<()>;
    /// Requires what the phase is meant to bring about.
    fn check(phase: &str, state: &State) -> Result<()>;
    async fn observe(&self) -> Result<State>;
    fn links(&self) -> Vec<Link<'_>>;
    fn words(&self) -> Words;
    async fn end(&self) -> Result<()>;
}

/// A phase as it goes without a fault.
pub struct Reference {
    state: State,
    writes: Vec<Write>,
    /// Those so far that took effect.
    deletes: BTreeMap<String, usize>,
}

pub struct Aim {
    pub script: &'static Script,
    pub references: Rc<[Reference]>,
    pub phase: usize,
    pub write: Write,
    pub fault: Fault,
}

impl Aim {
    fn name(&self) -> String {
        let (script, phase) = (self.script.name, self.script.phases[self.phase]);
        format!("{:?} at {script} {phase}: {}", self.fault, self.write)
    }

    pub async fn play<S: Story>(&self, stage: &S::Stage) -> Result<()> {
        let story = S::begin(stage, self.script).await?;
        explain(&story, perform(&story, self)).await?;
        story.end().await
    }
}

/// Plays a script without a fault.
pub async fn references<S: Story>(stage: &S::Stage, script: &Script) -> Result<Rc<[Reference]>> {
    let story = S::begin(stage, script).await?;
    let references = explain(&story, rehearse(&story, script)).await;
    story.end().await?;
    let references = references.with_context(|| format!("{} without a fault", script.name))?;
    Ok(references.into())
}

/// A case for each fault and each write of the scripts, or a sample of them.
pub async fn cases<'a, S: Story>(
    stage: S::Stage,
    scripts: &'static [Script],
) -> Result<Vec<Case<'a>>> {
    let rehearsals = scripts.iter().map(|script| references::<S>(&stage, script));
    let references = futures::future::try_join_all(rehearsals).await?;

    let (seed, mut aims) = (cases::seed()?, Vec::new());
    let rank = |aim: &Aim| digest(format!("{seed} {}", aim.name()), 16);
    for &fault in S::FAULTS {
        let mut all = Vec::new();
        for (script, references) in scripts.iter().zip(&references) {
            let before = all.len();
            for (phase, reference) in references.iter().enumerate() {
                let swept = |write: &&Write| (script.sweeps)(script.phases[phase], write);
                all.extend(reference.writes.iter().filter(swept).map(|write| Aim {
                    script,
                    references: references.clone(),
                    phase,
                    write: write.clone(),
                    fault,
                }));
            }
            ensure!(all.len() > before, "{} has no write to aim at", script.name);
        }
        if !is_full()? && cases::only().is_none() {
            // Timing decides whether a play has the others, and a seed must always give the same sample.
            all.retain(|aim| aim.write.which == Which::First && !aim.write.is_renewal());
            all.sort_by_cached_key(rank);
            all.truncate(SAMPLE);
        }
        aims.extend(all);
    }
    // Cases that wait mix with cases that work.
    aims.sort_by_cached_key(rank);
    println!("{} faults to aim", aims.len());
    let cases = aims.into_iter().map(|aim| {
        let stage = stage.clone();
        case(aim.name(), async move { aim.play::<S>(&stage).await })
    });
    Ok(cases.collect())
}

fn relays<'a>(links: &[Link<'a>]) -> Vec<&'a Relay> {
    links.iter().map(|link| link.relay).collect()
}

async fn explain<T>(story: &impl Story, work: impl Future<Output = Result<T>>) -> Result<T> {
    work.await.map_err(|error| {
        let links = story.links();
        let mut logs: Vec<_> = links.iter().map(|link| link.service.log_tail()).collect();
        logs.dedup();
        let writes = last_writes(&relays(&links));
        anyhow!("{error:#}\n{writes}{}", logs.join("\n"))
    })
}

/// Waits for a state that passes `check`, with no write in the `span` before it.
async fn settle(
    story: &impl Story,
    phase: &str,
    span: Duration,
    check: impl Fn(&State) -> Result<()>,
) -> Result<State> {
    let (relays, since) = (relays(&story.links()), Instant::now());
    let answered = || {
        let exchanges = relays.iter().flat_map(|relay| relay.exchanges());
        exchanges.filter(Exchange::succeeded).count()
    };
    // Reading all of a case costs more than its own work, so a miss stands until something happens.
    let mut miss: Option<(usize, Instant, String)> = None;
    until(&format!("the end of {phase}"), async || {
        quiet_for(&relays, since, span)?;
        let (count, began) = (answered(), Instant::now());
        if let Some((seen, next, error)) = &miss
            && began
                < *next
                    + if count == *seen {
                        QUIET
                    } else {
                        Duration::ZERO
                    }
        {
            bail!("{error}");
        }
        let state = story.observe().await?;
        check(&state).inspect_err(|error| {
            let next = Instant::now() + 3 * began.elapsed();
            miss = Some((count, next, format!("{error:#}")));
        })?;
        quiet_for(&relays, since, span)?;
        Ok(state)
    })
    .await
}

async fn rehearse<S: Story>(story: &S, script: &Script) -> Result<Vec<Reference>> {
    let (links, mut references) = (story.links(), Vec::new());
    for phase in script.phases {
        let marks: Vec<_> = links.iter().map(|l| l.relay.exchanges().len()).collect();
        story.act(phase).await?;
        let state = until("the state to last", async || {
            let state = settle(story, phase, LULL, |state| S::check(phase, state)).await?;
            // What the check leaves out gets longer to follow, the slower the machine is.
            let began = Instant::now();
            story.observe().await?;
            tokio::time::sleep(LULL + 5 * began.elapsed()).await;
            story.observe().await?.equals(&state)?;
            let mut exchanges = links.iter().flat_map(|link| link.relay.exchanges());
            ensure!(
                exchanges.all(|e| !is_work(&e) || e.answer.is_some_and(|(_, at)| at < began)),
                "writes go on"
            );
            Ok(state)
        })
        .await?;
        let mut writes = Vec::new();
        for (link, mark) in links.iter().zip(marks) {
            writes.extend(Write::since(link, mark, &story.words()).await?);
        }
        references.push(Reference {
            state,
            writes,
            deletes: deletes(story),
        });
    }
    Ok(references)
}

/// How often each object has been deleted, less once for each time that a late write brought it back.
fn deletes(story: &impl Story) -> BTreeMap<String, usize> {
    let (words, mut counts) = (story.words(), BTreeMap::new());
    for link in story.links() {
        let (exchanges, mut revived) = (link.relay.exchanges(), Vec::new());
        for exchange in exchanges.iter().filter(|exchange| exchange.succeeded()) {
            let request = &exchange.request;
            let object = match request.resource.as_str() {
                // A service has one in each cluster.
                "leases" => "leases".into(),
                resource => format!("{resource} {}/{}", request.namespace, request.name),
            };
            let object = words.apply(&format!("{} {object}", link.name));
            let is_late = |(code, at): (u16, Instant)| {
                code == 201 && at - exchange.arrived > Duration::from_secs(20)
            };
            if request.method == "DELETE" {
                *counts.entry(object).or_default() += 1;
            } else if exchange.answer.is_some_and(is_late) {
                revived.push(object);
            }
        }
        for object in revived {
            counts.entry(object).and_modify(|count| *count -= 1);
        }
    }
    counts
}

async fn revision(cluster: &Cluster) -> Result<String> {
    let list = cluster.request("GET", "/api/v1/namespaces?limit=1", None);
    let list = list.await?.ok()?;
    let revision = list["metadata"]["resourceVersion"].as_str();
    Ok(revision.context("a list has no revision")?.into())
}

/// Plays the script with its fault.
async fn perform<S: Story>(story: &S, aim: &Aim) -> Result<()> {
    let (links, strike, old) = (story.links(), Strike::default(), RefCell::default());
    let link = links.iter().find(|link| link.name == aim.write.link);
    let link = link.context("no such link")?;
    let script = async {
        let mut before = State::default();
        let phases = aim.script.phases.iter().zip(&*aim.references);
        for (index, (phase, reference)) in phases.enumerate() {
            if index == aim.phase.saturating_sub(2) {
                old.replace(revision(link.relay.cluster()).await?);
            }
            if index == aim.phase {
                strike.arm(aim.fault, &aim.write, S::forestalls, &links, story.words());
            }
            story.act(phase).await?;
            let mut reach = async |span| {
                let state = settle(story, phase, span, |s| s.equals(&reference.state)).await?;
                state
                    .continues(&before)
                    .with_context(|| format!("after {phase}"))?;
                before = state;
                anyhow::Ok(())
            };
            reach(LULL).await?;
            if index == aim.phase {
                let came = timeout(aim.write.grace(), strike.struck.cancelled()).await;
                ensure!(came.is_ok(), "the write never came: {}", aim.write);
            }
            // The fault gets the whole of the next phase in which to do harm.
            if index == (aim.phase + 1).min(aim.references.len() - 1) {
                strike.overtaken.cancel();
                strike.spent.cancelled().await;
                reach(QUIET).await?;
            }
            for (object, count) in deletes(story) {
                let collected = S::COLLECTED.contains(&object.as_str()).into();
                let allowed = reference.deletes.get(&object).copied().unwrap_or(collected);
                ensure!(count <= allowed, "an extra DELETE of {object} by {phase}");
            }
        }
        Ok(())
    };
    tokio::select! {
        Err(error) = strike.play(aim.fault, link, || old.take()) => Err(error),
        outcome = script => outcome,
    }
}
