//! One change at a time. The two ways take turns, so that whatever else happens falls on both.

use std::time::Duration;

use kbind_e2e::{Result, json};

use crate::{
    Flags,
    pair::{NAMESPACE, Pair, Way},
    report::{Samples, Target, judge, note},
};

const WARM_UP: usize = 20;
/// Lets the echoes of one change pass before the next.
const PAUSE: Duration = Duration::from_millis(3);

/// For each way, the times of its edits and of its statuses.
pub async fn sample<const N: usize>(ways: [&Way; N], count: usize) -> Result<[[Samples; 2]; N]> {
    let mut samples: [[Samples; 2]; N] = std::array::from_fn(|_| Default::default());
    for round in 0..WARM_UP + count {
        for (way, [edits, reports]) in ways.iter().zip(&mut samples) {
            tokio::time::sleep(PAUSE).await;
            let edit = way.edit().await?;
            tokio::time::sleep(PAUSE).await;
            let report = way.report().await?;
            if round >= WARM_UP {
                edits.0.push(edit);
                reports.0.push(report);
            }
        }
    }
    Ok(samples)
}

pub const DIRECTIONS: [&str; 2] = ["edit to provider", "status to consumer"];

pub async fn run(flags: &Flags) -> Result<()> {
    let (pair, api) = Pair::bound(flags, json!([])).await?;
    let (ours, (direct, _)) =
        tokio::try_join!(pair.through_konnector(&api, NAMESPACE), pair.direct())?;
    let [ours, direct] = sample([&ours, &direct], flags.count(1000)).await?;
    for ((what, ours), direct) in DIRECTIONS.into_iter().zip(ours).zip(direct) {
        note(what, &ours);
        note(&format!("{what}, direct"), &direct);
        for (name, percent, bound) in [("median", 50, 1.3), ("p99", 99, 2.0)] {
            let ratio = ours.percentile(percent) / direct.percentile(percent);
            judge(
                &format!("{what}, {name} to direct"),
                ratio,
                "×",
                Target::AtMost(bound),
            );
        }
    }
    Ok(())
}
