//! Whether each further CRD or Connection costs the konnector what the earlier ones did.
//!
//! One process is given the first, then a quarter, and then all. The first pays for what is needed
//! only once, and is left out. A cost that grows with the square would give a ratio of 4.

use std::ops::Range;

use kbind_e2e::Result;
use tokio::time::Instant;

use crate::{
    pair::Pair,
    quiet::settle,
    report::{Target, judge, note, real},
};

/// The ratios that count as linear. That of CPU is wider, because it includes the heartbeats of
/// the earlier ones while the later ones are added.
pub const LINEAR_CPU: Target = Target::AtMost(1.5);
const LINEAR_MEMORY: Target = Target::AtMost(1.25);

/// A quarter of `count`, and `count`. They differ from each other and from 1 at any scale.
pub fn sizes(count: usize) -> [usize; 2] {
    let quarter = (count / 4).max(2);
    [quarter, count.max(quarter + 1)]
}

/// What the konnector has used for each thing after the first.
#[derive(Clone, Copy)]
pub struct Cost {
    cpu_ms: f64,
    peak_kib: f64,
}

impl Cost {
    pub fn judge_against(self, fewer: Self) {
        let (cpu, memory) = (self.cpu_ms / fewer.cpu_ms, self.peak_kib / fewer.peak_kib);
        judge("CPU to add each, to linear", cpu, "×", LINEAR_CPU);
        judge(
            "peak memory for each, to linear",
            memory,
            "×",
            LINEAR_MEMORY,
        );
    }
}

pub struct Growth<F> {
    things: &'static str,
    /// The share of a core, in percent, under which the konnector counts as finished.
    quiet_cpu: f64,
    /// Adds the things with these numbers, and waits until each of them syncs.
    add: F,
    count: usize,
    cpu_ms: f64,
    first_peak_mib: f64,
}

impl<F: AsyncFn(&Pair, Range<usize>) -> Result<()>> Growth<F> {
    /// Adds the first thing.
    pub async fn start(
        pair: &mut Pair,
        things: &'static str,
        quiet_cpu: f64,
        add: F,
    ) -> Result<Self> {
        add(pair, 0..1).await?;
        settle(pair, quiet_cpu).await?;
        Ok(Self {
            things,
            quiet_cpu,
            add,
            count: 1,
            cpu_ms: 0.0,
            first_peak_mib: pair.usage()?.peak_mib()?,
        })
    }

    /// Adds things until there are `count`, and waits until the konnector is quiet.
    pub async fn grow_to(&mut self, pair: &mut Pair, count: usize) -> Result<Cost> {
        let usage = pair.usage()?;
        let (clock, began) = (usage.start_clock()?, Instant::now());
        (self.add)(pair, self.count..count).await?;
        let took = began.elapsed();
        settle(pair, self.quiet_cpu).await?;
        self.count = count;
        self.cpu_ms += clock.elapsed()?.as_secs_f64() * 1000.0;
        let peak = usage.peak_mib()?;
        let cpu_ms = self.cpu_ms / real(count - 1);
        let peak_kib = (peak - self.first_peak_mib) * 1024.0 / real(count - 1);
        note(
            &format!("{count} {} sync after", self.things),
            format!("{took:.1?}, with a peak of {peak:.1} MiB"),
        );
        note(
            "for each",
            format!("{cpu_ms:.2} ms of CPU, {peak_kib:.0} KiB"),
        );
        Ok(Cost { cpu_ms, peak_kib })
    }
}
