//! One Pacto: its contract is loaded, its revisions are recorded and its target is checked.

use std::time::Duration;

use kbind_api::contracts::{
    CONTRACT_VALID, Endpoints, Pacto, PactoStatus, Resources, TargetObject, Validation,
};
use kbind_client::{Failure, Item, Key};
use kbind_contract::Contract;
use kbind_controller::{Outcome, Polled, Requeue};

use crate::caches::{Observation, observe};
use crate::checks::endpoints::Endpoint;
use crate::checks::{self, Check, PENDING, SERVICE_EXISTS, WORKLOAD_EXISTS};
use crate::context::Context;
use crate::load::{self, Loaded, NotLoaded};
use crate::observed::Service;
use crate::{describe, revisions, status};

/// How long a first answer is waited for before the status says Pending, which saves most Pactos a write.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for a status that is about this spec already, so that a restart changes none.
const PATIENCE_AFTER_START: Duration = Duration::from_secs(20);
/// How many other versions one reconcile records, before other Pactos have their turn.
const REVISIONS_AT_ONCE: usize = 4;

struct Reconcile<'a> {
    context: &'a Context,
    pacto: &'a Pacto,
    shown: &'a PactoStatus,
    status: PactoStatus,
    checks: Vec<Check>,
    requeue: Requeue,
    /// How much longer the status stays as it is, for an answer that is under way.
    wait: Duration,
    failure: Option<Failure>,
}

pub async fn run(context: &Context, pacto: &Pacto, shown: PactoStatus) -> (PactoStatus, Outcome) {
    let mut this = Reconcile {
        context,
        pacto,
        shown: &shown,
        status: PactoStatus::default(),
        checks: Vec::new(),
        requeue: Requeue::OnChange,
        wait: Duration::ZERO,
        failure: None,
    };
    match load::load(context, pacto, &mut this.requeue) {
        Ok(loaded) => {
            this.check(&loaded);
            this.failure = this.record(&loaded).await.err();
            if let Some(failure) = this.failure.as_ref().filter(|it| !it.is_conflict()) {
                revisions::report(context, pacto, failure).await;
            }
        }
        Err(why) => this.without_contract(why),
    }
    let (status, next) = if this.wait.is_zero() {
        status::announce(&context.recorder, pacto, &shown, &this.checks).await;
        status::finish(pacto, &shown, this.status, &this.checks)
    } else {
        (shown.clone(), this.wait)
    };
    (
        status,
        this.failure
            .map_or(Ok(this.requeue.min(Requeue::After(next))), |failure| {
                Err(failure.into())
            }),
    )
}

impl Reconcile<'_> {
    fn has_target(&self) -> bool {
        self.pacto.spec.workload().is_some()
    }

    fn without_contract(&mut self, why: NotLoaded) {
        // A probe that follows an earlier one is repeated, as a rollout with a new tag needs.
        if !matches!(why, NotLoaded::Pending(_)) {
            self.context.polls.forget_probes(&self.pacto.key());
        }
        let is_current = self.shown.observed_generation == self.pacto.metadata.generation;
        let check = match why {
            NotLoaded::Pending(since) => {
                self.wait = if is_current {
                    PATIENCE_AFTER_START
                } else {
                    PATIENCE
                }
                .saturating_sub(since);
                Check::new(
                    CONTRACT_VALID,
                    None,
                    PENDING,
                    "spec.contractRef.oci: the bundle is being fetched",
                )
            }
            NotLoaded::Failed(issue) => checks::unknown_contract(&issue).unwrap_or_else(|| {
                let validation = self.status.validation.insert(Validation {
                    errors: vec![issue],
                    ..Validation::default()
                });
                checks::contract(validation, true)
            }),
        };
        // Through an outage of the registry, the catalog still says who owns the service.
        if check.holds.is_none() && is_current {
            self.status = describe::remembered(self.shown);
        }
        self.status.tag_digests.clone_from(&self.shown.tag_digests);
        self.checks.push(check);
    }

    fn check(&mut self, loaded: &Loaded) {
        let (verdict, spec, caches, key) = (
            &loaded.verdict,
            &self.pacto.spec,
            &self.context.caches,
            self.pacto.key(),
        );
        self.status = describe::status(loaded, spec.overrides());
        self.checks
            .push(checks::contract(&verdict.validation, self.has_target()));
        let (Some(contract), true, Some((kind, name))) =
            (&verdict.contract, verdict.validation.valid, spec.workload())
        else {
            return self.context.polls.forget_probes(&key);
        };
        let service_key = spec.service().map(|name| key.with_name(name));
        let service = service_key
            .as_ref()
            .map(|key| (key, observe(&caches.services, key)));
        let workload = observe(caches.workloads(kind), &key.with_name(name));
        let path = if spec
            .target
            .as_ref()
            .is_some_and(|it| it.workload_ref.is_some())
        {
            "spec.target.workloadRef"
        } else {
            "spec.target.serviceName"
        };
        if let Some((key, found)) = &service {
            self.checks.push(checks::exists(
                SERVICE_EXISTS,
                "spec.target.serviceName",
                &format!("Service {}", key.name),
                found,
            ));
        }
        self.checks.push(checks::exists(
            WORKLOAD_EXISTS,
            path,
            &format!("{kind:?} {name}"),
            &workload,
        ));
        self.status.resources = Some(Resources {
            service: service
                .as_ref()
                .and_then(|(key, found)| target_object(&key.name, String::new(), found)),
            workload: target_object(name, format!("{kind:?}"), &workload),
        });
        let (service, workload) = (
            service.and_then(|(key, found)| Some((key, found.ok()??))),
            workload.ok().flatten(),
        );
        if let Some((_, service)) = &service {
            let (check, ports) = checks::ports(contract, service);
            self.checks.push(check);
            self.status.ports = Some(ports);
        }
        if let Some(workload) = &workload {
            self.checks
                .extend(checks::workload::all(contract, workload));
            self.status.observed_runtime = Some(workload.runtime.clone());
        }
        match &service {
            Some((key, service)) => self.probe(
                contract,
                (key, service),
                workload.map_or(0, |it| it.ready_replicas),
            ),
            None => self.context.polls.forget_probes(&key),
        }
    }

    fn probe(&mut self, contract: &Contract, service: (&Key, &Service), ready_replicas: i32) {
        let key = self.pacto.key();
        let [health, metrics] = [Endpoint::Health, Endpoint::Metrics].map(|endpoint| {
            let polls = &self.context.polls.probes[endpoint as usize];
            let (check, probed) = match endpoint.probe(contract, service, ready_replicas) {
                Some(Ok(probe)) => match polls.ask(&key, &probe, self.pacto.spec.interval()) {
                    Polled::Answered(answer, due) => {
                        self.requeue = self.requeue.min(due);
                        endpoint.judge(&answer)
                    }
                    Polled::Pending(since) => {
                        self.requeue = self
                            .requeue
                            .min(PATIENCE_AFTER_START.checked_sub(since).into());
                        endpoint
                            .earlier(&probe, self.shown)
                            .filter(|_| since < PATIENCE_AFTER_START)
                            .unwrap_or_else(|| {
                                self.wait = self.wait.max(PATIENCE.saturating_sub(since));
                                (endpoint.pending(&probe), None)
                            })
                    }
                },
                unsent => {
                    polls.forget(&key);
                    endpoint.judge(&Err(unsent?.err()?))
                }
            };
            self.checks.push(check);
            probed
        });
        self.status.endpoints =
            (health.is_some() || metrics.is_some()).then_some(Endpoints { health, metrics });
    }

    async fn record(&mut self, loaded: &Loaded) -> Result<(), Failure> {
        let (context, pacto) = (self.context, self.pacto);
        let others = loaded
            .others
            .iter()
            .flat_map(|answer| answer.iter().flatten());
        let all: Vec<_> = [&loaded.current].into_iter().chain(others).collect();
        self.status.tag_digests.clone_from(&self.shown.tag_digests);
        revisions::note_tags(context, pacto, &all, &mut self.status.tag_digests).await;
        self.status.current_revision = revisions::record(context, pacto, &loaded.current)
            .await?
            .unwrap_or_default();
        let has_room = !pacto.is_deleting() && revisions::has_room(context, pacto);
        let mut missing = all
            .iter()
            .filter(|it| has_room && !revisions::is_recorded(context, pacto, it));
        for version in missing.by_ref().take(REVISIONS_AT_ONCE) {
            revisions::record(context, pacto, version).await?;
        }
        if missing.next().is_some() {
            self.requeue = Requeue::After(Duration::ZERO);
        }
        Ok(())
    }
}

fn target_object<T>(name: &str, kind: String, found: &Observation<T>) -> Option<TargetObject> {
    Some(TargetObject {
        name: name.to_owned(),
        kind,
        exists: found.as_ref().ok()?.is_some(),
    })
}
