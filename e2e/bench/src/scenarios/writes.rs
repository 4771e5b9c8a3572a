//! What the konnector asks of both API servers, through an object's life and at rest.

use std::time::Duration;

use http::Method;
use kbind_client::rest;
use kbind_e2e::{AuditEntry, AuditMark, Result, json};

use crate::{
    Flags, api,
    client::for_each,
    pair::{NAMESPACE, Pair},
    report::{Target, judge, note, real},
};

struct Audit([AuditMark; 2]);

impl Audit {
    /// The konnector's requests since the last call: to the consumer, and to the provider.
    async fn take(&mut self, pair: &mut Pair) -> Result<[Vec<AuditEntry>; 2]> {
        pair.usage()?.idle().await?;
        let marks = std::mem::replace(&mut self.0, pair.audit_marks()?);
        pair.requests_since(marks)
    }

    /// The counts in a binding's status change in steps of their own, so they are shown apart.
    async fn judge(&mut self, pair: &mut Pair, what: &str, count: usize, most: f64) -> Result<()> {
        let requests = self.take(pair).await?.concat();
        let writes = requests.iter().filter(|request| request.is_write());
        let (own, other): (Vec<_>, Vec<_>) =
            writes.partition(|write| write.group == "core.kbind.io");
        let reads = requests.iter().filter(|request| request.verb == "get");
        let reads = real(reads.count()) / real(count);
        let counted = if most == 0.0 {
            own.len() + other.len()
        } else {
            other.len()
        };
        judge(
            &format!("{what}, writes for each"),
            real(counted) / real(count),
            "",
            Target::AtMost(most),
        );
        note(
            "",
            format!(
                "{reads:.2} reads for each, {} writes of the binding's status",
                own.len()
            ),
        );
        Ok(())
    }
}

pub async fn run(flags: &Flags) -> Result<()> {
    let count = flags.count(200);
    let (mut pair, api) = Pair::bound(flags, json!([])).await?;
    let (user, operator) = (pair.consumer.admin.clone(), pair.provider.admin.clone());
    let (here, there) = (
        pair.consumer.observe(&api).await?,
        pair.provider.observe(&api).await?,
    );
    let paths = || (0..count).map(|number| api.path(NAMESPACE, &format!("widget-{number:06}")));
    pair.usage()?.idle().await?;
    let mut audit = Audit(pair.audit_marks()?);

    pair.consumer.fill(&api, count).await?;
    there.until(|seen| seen.objects.len() == count).await?;
    audit.judge(&mut pair, "create", count, 2.0).await?;

    let edit = json!({"spec": {"mark": 1}});
    for_each(paths(), async |path| user.patch(&path, &edit).await).await?;
    there.until(|seen| seen.edited.len() == count).await?;
    audit.judge(&mut pair, "update", count, 1.0).await?;

    let status = api::status(1);
    for_each(paths(), async |path| {
        operator.patch(&format!("{path}/status"), &status).await
    })
    .await?;
    here.until(|seen| seen.ready.len() == count).await?;
    audit.judge(&mut pair, "status", count, 1.0).await?;

    let span = flags.span(Duration::from_mins(1));
    tokio::time::sleep(span).await;
    let mut asked = pair.provider.cluster.requests_since(audit.0[1])?;
    asked.retain(|request| request.user.ends_with(":consumer"));
    audit.judge(&mut pair, "rest", count, 0.0).await?;
    let renewals = asked.iter().filter(|request| {
        request.resource == "leases" && request.verb != "get" && request.verb != "list"
    });
    note(
        &format!("requests to the provider in {} s at rest", span.as_secs()),
        format!(
            "{}, of which {} renew the Lease",
            asked.len(),
            renewals.count()
        ),
    );

    pair.konnector.restart().await?;
    // Longer than the konnector lets a status stand while it lists.
    tokio::time::sleep(flags.span(Duration::from_secs(16))).await;
    audit.judge(&mut pair, "restart", count, 0.0).await?;

    for_each(paths(), async |path| {
        user.send(Method::DELETE, &path, rest::JSON, &json!({}))
            .await
    })
    .await?;
    here.until(|seen| seen.objects.is_empty()).await?;
    there.until(|seen| seen.objects.is_empty()).await?;
    audit.judge(&mut pair, "delete", count, 2.0).await
}
