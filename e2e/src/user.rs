//! A person at a terminal, with the CLI and one cluster.

use std::{ffi::OsStr, path::PathBuf};

use anyhow::Result;

use crate::{Cluster, Run, command::kbind, eventually, machine::scratch_dir};

pub struct User {
    home: PathBuf,
    pub cluster: Cluster,
}

impl User {
    /// Someone who works in `cluster` and has run `kbind login` at the gateway with this token.
    pub async fn log_in(cluster: &Cluster, gateway: &str, token: &str) -> Result<Self> {
        let user = Self {
            home: scratch_dir("home")?,
            cluster: cluster.clone(),
        };
        user.kbind(["login", gateway, "--token", token])?
            .ok()
            .await?;
        Ok(user)
    }

    pub fn kbind(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<Run> {
        Ok(kbind(&self.home)?
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .args(args))
    }

    /// Binds an Export in a cluster whose konnector is a process, and waits until it is Ready.
    pub async fn bind(&self, export: &str, consumer_id: &str) -> Result<()> {
        // The gateway hears of a new Export a moment after the test does.
        eventually("the Export to be in the catalog", async || {
            self.kbind(["catalog", export])?.ok().await
        })
        .await?;
        let args = [
            "export",
            export,
            "--yes",
            "--install-konnector=false",
            "--consumer-id",
            consumer_id,
        ];
        self.kbind(args)?.ok().await.map(drop)
    }
}
