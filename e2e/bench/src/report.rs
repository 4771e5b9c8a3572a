//! The lines that a scenario prints.

use std::{fmt::Display, time::Duration};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

/// A figure that explains another.
pub fn note(what: &str, figure: impl Display) {
    println!("{what:<56}{figure}");
}

/// A figure with its target. A miss is no failure: the machine may be busy.
pub fn judge(what: &str, value: f64, unit: &str, target: Target) {
    let (sign, bound, met) = match target {
        Target::AtMost(bound) => ('≤', bound, value <= bound),
        Target::AtLeast(bound) => ('≥', bound, value >= bound),
    };
    let figure = format!("{} {unit}", (value * 100.0).round() / 100.0);
    let target = format!("{sign} {bound} {unit}");
    let verdict = if met { "met" } else { "MISSED" };
    note(what, format!("{figure:<14}{target:<14}{verdict}"));
}

pub fn real(count: usize) -> f64 {
    f64::from(u32::try_from(count).unwrap_or(u32::MAX))
}

/// Prints both rates, and judges their ratio.
pub fn rates(things: &str, count: usize, ours: Duration, direct: Duration, target: f64) {
    let [ours, direct] = [ours, direct].map(|time| real(count) / time.as_secs_f64());
    note(
        &format!("{count} {things}"),
        format!("{ours:.1} a second, direct {direct:.1}"),
    );
    judge(
        "rate to direct",
        ours / direct,
        "×",
        Target::AtLeast(target),
    );
}

#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    /// In milliseconds, by nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort();
        let rank = (sorted.len() * percent).div_ceil(100).saturating_sub(1);
        sorted
            .get(rank)
            .map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
    }
}

impl Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (median, p99, count) = (self.percentile(50), self.percentile(99), self.0.len());
        write!(f, "median {median:.2} ms, p99 {p99:.2} ms of {count}")
    }
}
