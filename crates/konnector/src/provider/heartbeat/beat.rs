//! One beat: read the Lease live, find out whether this process may renew it, and renew it.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kbind_api::conditions::Reason;
use kbind_api::names::{annotation, label};
use kbind_client::untrusted::Untrusted;
use kbind_client::{Failure, Item, watch};
use kbind_controller::Problem;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{Beat, DURATION, Heartbeat, mark};
use crate::problem;
use crate::provider::lineage::{Verdict, holder};
use crate::store::resources;

/// How long a konnector that still runs is given to answer a renewal from its clone.
const ANSWER: Duration = Duration::from_secs(2);

fn unwritten(failure: &Failure) -> Problem {
    problem::remote("write the heartbeat Lease", failure)
}

impl Heartbeat {
    /// Reads the Lease, and renews it if that is due or a clone needs an answer.
    pub async fn beat(&self, beat: Beat) -> Result<(), Problem> {
        let outcome = self.judge_and_renew(beat).await;
        let earlier = self.refusal.replace(outcome.clone().err());
        if let Some(problem) = self.refusal().filter(|it| earlier.as_ref() != Some(it)) {
            let connection = &*self.provider.name;
            tracing::warn!(connection, reason = %problem.reason, "{problem}");
        }
        outcome
    }

    /// The Leases of other Connections that have this cluster's identity and our consumer ID, as
    /// far as they are `wanted`. It is `None` if Leases may not be listed.
    pub(super) async fn siblings(
        &self,
        wanted: impl Fn(&Lease) -> bool,
    ) -> Result<Option<Vec<Lease>>, Problem> {
        let (provider, mut found) = (&self.provider, Vec::new());
        let each = |item: Untrusted<Lease>| {
            found.extend(item.object.filter(|lease| {
                lease.key() != provider.lease
                    && holder(lease) == Some(&provider.cluster)
                    && lease.annotations().get(annotation::CONSUMER) == Some(&provider.consumer_id)
                    && wanted(lease)
            }));
        };
        match watch::list(
            &provider.client,
            &self.resource.query(&provider.namespace),
            each,
        )
        .await
        {
            Ok(_) => Ok(Some(found)),
            Err(failure) if failure.is_denied() => Ok(None),
            Err(failure) => Err(problem::remote("list Leases", &failure)),
        }
    }

    /// A sibling that another process renewed from another copy of this cluster's data.
    async fn stranger(&self) -> Result<Option<Lease>, Problem> {
        let lineage = &self.provider.lineage;
        let Some(search) = self.provider.clone_check.begin().await else {
            return Ok(None);
        };
        let Some(leases) = self
            .siblings(|it| lineage.is_of_another_process(it))
            .await?
        else {
            return Ok(None);
        };
        for lease in leases {
            if !lineage.holds(&lease).await? {
                return Ok(Some(lease));
            }
        }
        search.pass();
        Ok(None)
    }

    /// Reads the Lease, and says what this process may do with it.
    async fn judge(&self) -> Result<(Lease, Verdict), Problem> {
        let (key, lineage) = (&self.provider.lease, &self.provider.lineage);
        let lease = match self.resource.get::<Lease>(key).await {
            Ok(lease) => lease,
            Err(failure) => {
                // Credentials without Leases have no fence, and sync all the same.
                if !self.provider.has_fence && failure.is_inaccessible() {
                    lineage.judge(key, None).await?;
                }
                return Err(unwritten(&failure));
            }
        };
        let verdict = match &lease {
            Some(lease) if self.rival(lease).is_some() => Verdict::Abstain,
            // A clone must not get past the fence with a Connection of a new name.
            None if !lineage.is_trusted() => {
                lineage.judge(key, self.stranger().await?.as_ref()).await?
            }
            _ => lineage.judge(key, lease.as_ref()).await?,
        };
        self.judged.replace(lease.as_ref().and_then(mark));
        if let Some(lease) = &lease {
            self.leases.observe(lease.clone());
        }
        Ok((lease.unwrap_or_default(), verdict))
    }

    async fn judge_and_renew(&self, beat: Beat) -> Result<(), Problem> {
        let began = Instant::now();
        let (lease, verdict) = self.judge().await?;
        // What it has shown may open or close the fence, which must not wait for the renewal.
        self.state_marker.now();
        if verdict == Verdict::Abstain || (verdict == Verdict::Renew && !beat.is_due) {
            return Ok(());
        }
        let renewed = self.renew(lease, &beat.report, beat.taken_back).await;
        // Without an explicit consumer ID, the sync does not depend on a Lease that can be written.
        if verdict == Verdict::Challenge
            && renewed.as_ref().is_err_and(|problem| {
                !problem.is_transient
                    && matches!(problem.reason, Reason::Forbidden | Reason::Refused)
            })
            && !self.provider.has_fence
        {
            self.provider.lineage.trust();
        }
        renewed?;
        self.renewed.replace(Some((began, beat.report)));
        if verdict == Verdict::Challenge {
            sleep(ANSWER).await;
            self.judge().await?;
        }
        Ok(())
    }

    async fn renew(
        &self,
        mut lease: Lease,
        report: &super::Report,
        taken_back: bool,
    ) -> Result<(), Problem> {
        lease.metadata.namespace = Some(self.provider.lease.namespace.to_string());
        lease.metadata.name = Some(self.provider.lease.name.to_string());
        lease
            .labels_mut()
            .insert(label::MANAGED.to_owned(), "true".to_owned());
        let marks = [
            (annotation::CONNECTION, &*self.provider.name),
            (annotation::CONSUMER, &self.provider.consumer_id),
            (annotation::SCHEMAS, &report.schemas),
            (annotation::READS_BY_NAME, "true"),
        ];
        lease
            .annotations_mut()
            .extend(marks.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let overdue = self
            .provider
            .is_token_overdue
            .get()
            .then(|| "true".to_owned());
        for (name, value) in [
            (annotation::TOKEN_OVERDUE, overdue),
            (annotation::NOT_SYNCING, report.not_syncing.clone()),
        ] {
            lease.annotations_mut().remove(name);
            lease
                .annotations_mut()
                .extend(value.map(|value| (name.to_owned(), value)));
        }
        if taken_back {
            lease.annotations_mut().remove(annotation::TAKEN_FROM);
        }
        self.provider.lineage.announce(&mut lease, false).await?;
        let written = async {
            match self.write(lease.clone()).await {
                Err(failure) if failure.is_missing_namespace() => {
                    resources::create_namespace(&self.provider.client, &self.provider.namespace)
                        .await?;
                    self.write(lease).await
                }
                other => other,
            }
        };
        written.await.map_err(|failure| unwritten(&failure))
    }

    /// Writes an announced Lease as ours, unless it has changed since it was read.
    pub(super) async fn write(&self, mut lease: Lease) -> Result<(), Failure> {
        let was_ours = holder(&lease) == Some(&self.provider.cluster);
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.provider.cluster.clone());
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
        if !was_ours {
            spec.acquire_time = spec.renew_time.clone();
        }
        let written: Lease = if lease.metadata.resource_version.is_some() {
            self.resource.replace(&lease.key(), &lease).await?
        } else {
            let created = self.resource.create(&self.provider.namespace, &lease);
            created
                .await
                .inspect_err(|failure| self.unconfirmed.note(failure))?
        };
        if written.key() == self.provider.lease {
            self.provider.lineage.confirm(&written);
            self.judged.replace(mark(&written));
        }
        self.leases.observe(written);
        Ok(())
    }
}
