//! Real clusters for black-box tests of the built binaries.
//!
//! A [`Cluster`] is etcd, kube-apiserver and kube-controller-manager on loopback. Tests install the
//! charts' accounts into it, run the services under those accounts, and watch [`Object`]s as JSON.
//! Nothing is built here: the binaries come from `target/debug`, or from `KBIND_BIN_DIR`.
//! Every process and file goes when the test binary ends, however it ends; `KBIND_KEEP=1` keeps the logs.

pub mod chart;
mod cluster;
mod command;
mod environment;
pub mod oidc;
pub mod pki;
mod process;
pub mod relay;
mod service;
mod user;
mod wait;
mod widgets;

pub use anyhow::{Context, Result, bail, ensure};
pub use cluster::{
    Answer, AuditEntry, Backup, Cluster, Object, Options, condition, documents, is_ready,
};
pub use command::{Output, Run, kbind};
pub use environment::{
    binary, fixtures, free_port, generated, http_client, repository, scratch_dir, skip, unique,
};
pub use process::Process;
pub use serde_json::{Value, json};
pub use service::{Launch, Service};
pub use user::User;
pub use wait::{TIMEOUT, eventually, eventually_within, holds};
pub use widgets::Widgets;
