//! What makes a program a service: [`flags`], logs, probes and [`metrics`], [`leader`] election,
//! [`readiness`], [`tls`], shutdown, and what happens on a [panic](panics). [`run`] ties them together.

pub mod flags;
pub mod leader;
mod lifecycle;
pub mod panics;
pub mod readiness;
mod telemetry;
pub mod tls;

pub use kbind_client::metrics;
pub use lifecycle::{Service, run, run_on_one_thread};
