//! Real clusters for black-box tests of the built binaries.
//!
//! A [`Cluster`] is etcd, kube-apiserver and kube-controller-manager on loopback. An [`Environment`]
//! installs the charts' accounts into it and runs the services under those accounts. Tests then apply
//! [`samples`], and watch [`Object`]s as JSON.
//! Nothing is built here: the binaries come from `target/debug`, or from `KBIND_BIN_DIR`.
//! Every process and file goes when the test binary ends, however it ends; `KBIND_KEEP=1` keeps the logs.

pub mod chart;
mod cluster;
mod command;
pub mod contracts;
pub mod development;
mod environment;
pub mod gateway;
mod machine;
pub mod network;
pub mod oidc;
pub mod packages;
pub mod pki;
mod process;
pub mod relay;
pub mod resources;
pub mod samples;
pub mod servers;
mod service;
pub mod sources;
mod user;
mod values;
mod wait;
mod widgets;
mod world;

pub use anyhow::{Context, Result, bail, ensure};
pub use cluster::{
    Answer, AuditEntry, AuditMark, Backup, Cluster, Object, Options, condition, documents, is_ready,
};
pub use command::{Output, Run, kbind};
pub use environment::{Environment, Launcher};
pub use machine::{
    binary, corpus_sample, fixtures, free_port, generated, http_client, is_full, repository,
    scratch_dir, skip, unique,
};
pub use process::Process;
pub use serde_json::{Value, json};
pub use service::{Launch, Service};
pub use user::User;
pub use values::{is_deleting, items, merged, saved, text};
pub use wait::{TIMEOUT, eventually, eventually_within, holds};
pub use widgets::Widgets;
pub use world::World;
