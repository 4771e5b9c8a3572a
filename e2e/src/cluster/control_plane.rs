//! etcd, kube-apiserver and kube-controller-manager as child processes.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    Access, Cluster,
    etcd::{Backup, Etcd},
};
use crate::{
    machine::{free_port, lock},
    pki::{Authority, password},
    process::Process,
};

const CONTROLLERS: &str = "namespace,garbagecollector,serviceaccount,serviceaccount-token,clusterrole-aggregation,resourcequota";

/// How to start a cluster.
#[must_use]
pub struct Options {
    address: String,
    api_server_flags: Vec<String>,
    backup: Option<Backup>,
    controllers: String,
    users: Vec<(String, Vec<String>)>,
}

impl Default for Options {
    /// Has the users alice and bob in `team-a`, carol in `team-b` and dana in `platform-admins`.
    /// None of them has any rights.
    fn default() -> Self {
        let options = Self {
            address: "127.0.0.1".into(),
            api_server_flags: Vec::new(),
            backup: None,
            controllers: CONTROLLERS.into(),
            users: Vec::new(),
        };
        options
            .user("admin", &["system:masters"])
            .user("alice", &["team-a"])
            .user("bob", &["team-a"])
            .user("carol", &["team-b"])
            .user("dana", &["platform-admins"])
    }
}

impl Options {
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Starts with the data of another cluster, and so with its identity. The address, the
    /// certificates and the tokens are new.
    pub fn clone_of(mut self, backup: &Backup) -> Self {
        self.backup = Some(backup.clone());
        self
    }

    /// Adds a user, whose token [`Cluster::user_token`] gives.
    pub fn user(mut self, name: &str, groups: &[&str]) -> Self {
        self.users.push((
            name.into(),
            groups.iter().map(ToString::to_string).collect(),
        ));
        self
    }

    /// Leaves out one of kube-controller-manager's controllers.
    pub fn without_controller(mut self, name: &str) -> Self {
        let others = self.controllers.split(',').filter(|other| *other != name);
        self.controllers = others.collect::<Vec<_>>().join(",");
        self
    }

    pub fn with_controller(mut self, name: &str) -> Self {
        self.controllers = format!("{},{name}", self.controllers);
        self
    }

    /// For a cluster with a node: serves on the node's address and runs every controller.
    pub fn for_node(mut self, address: &str) -> Self {
        self.address = address.into();
        self.controllers = "*".into();
        self.api_server_flag("--endpoint-reconciler-type=lease")
            .api_server_flag("--enable-aggregator-routing=true")
            .api_server_flag("--kubelet-preferred-address-types=InternalIP")
    }

    pub async fn start(self) -> Result<Cluster> {
        Cluster::start_with(self).await
    }
}

pub(super) struct ControlPlane {
    pub(super) access: Access,
    pub(super) authority: Authority,
    dir: PathBuf,
    secret: String,
    api_server_command: Command,
    controller_manager_command: Command,
    // Fields drop in this order, so clients go before their servers.
    controller_manager: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    pub(super) etcd: Etcd,
}

impl ControlPlane {
    pub(super) async fn start(dir: &Path, options: &Options) -> Result<Self> {
        let etcd = Etcd::start(dir, options.backup.as_ref()).await?;
        let authority = Authority::new("kubernetes")?;
        let secret = password(32)?;
        write_credentials(dir, options, &authority, &secret)?;
        let port = free_port()?;
        let plane = Self {
            access: Access {
                server: format!("https://{}:{port}", options.address),
                ca: authority.pem(),
            },
            authority,
            dir: dir.into(),
            secret,
            api_server_command: api_server(dir, options, etcd.url(), port),
            controller_manager_command: controller_manager(dir, options),
            controller_manager: Mutex::default(),
            api_server: Mutex::default(),
            etcd,
        };
        fs::write(
            dir.join("kubeconfig"),
            plane.access.kubeconfig(&plane.token("admin"), "default"),
        )?;
        plane.start_api_server().await?;
        plane.start_controller_manager()?;
        Ok(plane)
    }

    fn start_controller_manager(&self) -> Result<()> {
        let log = self.dir.join("kube-controller-manager.log");
        *lock(&self.controller_manager) =
            Some(Process::spawn(&self.controller_manager_command, log)?);
        Ok(())
    }

    /// Stops every server, as Kubernetes' guide asks, and starts them on the backup's data.
    pub(super) async fn restore(&self, backup: &Backup) -> Result<()> {
        lock(&self.controller_manager).take();
        self.stop_api_server();
        self.etcd.restore(backup).await?;
        self.start_api_server().await?;
        self.start_controller_manager()
    }

    pub(super) async fn replace_signing_key(&self) -> Result<()> {
        lock(&self.controller_manager).take();
        self.stop_api_server();
        write_signing_key(&self.dir)?;
        self.start_api_server().await?;
        self.start_controller_manager()
    }

    pub(super) fn token(&self, user: &str) -> String {
        token(user, &self.secret)
    }

    pub(super) fn audit_log(&self) -> PathBuf {
        self.dir.join("audit.log")
    }

    pub(super) fn api_server_id(&self) -> Option<u32> {
        lock(&self.api_server).as_ref().map(Process::id)
    }

    pub(super) fn stop_api_server(&self) {
        lock(&self.api_server).take();
    }

    pub(super) async fn start_api_server(&self) -> Result<()> {
        let mut process = Process::spawn(
            &self.api_server_command,
            self.dir.join("kube-apiserver.log"),
        )?;
        let client = reqwest::Client::builder()
            .tls_certs_only([reqwest::Certificate::from_pem(self.access.ca.as_bytes())?])
            .no_proxy()
            .timeout(std::time::Duration::from_secs(5))
            .build()?;
        let ready = async || {
            for path in [
                "readyz",
                "api/v1/namespaces/kube-system",
                "api/v1/namespaces/default",
            ] {
                let request = client.get(format!("{}/{path}", self.access.server));
                let answer = request.bearer_auth(self.token("admin")).send().await?;
                ensure!(answer.status().is_success(), "{}", answer.text().await?);
            }
            Ok(())
        };
        process.until("kube-apiserver", ready).await?;
        *lock(&self.api_server) = Some(process);
        Ok(())
    }
}

fn token(user: &str, secret: &str) -> String {
    format!(
        "{}-{secret}",
        user.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    )
}

pub(super) fn server(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    // Spends memory to save CPU, which is what runs out when clusters share a machine.
    command.current_dir(dir).env("GOGC", "200");
    command
}

fn write_credentials(
    dir: &Path,
    options: &Options,
    authority: &Authority,
    secret: &str,
) -> Result<()> {
    let hosts = [
        "api.kbind.test",
        &options.address,
        "localhost",
        "10.96.0.1",
        "kubernetes.default.svc",
    ];
    let serving = authority.server(&hosts)?;
    let proxy_authority = Authority::new("front-proxy-ca")?;
    let proxy = proxy_authority.client("front-proxy", "proxies")?;
    let mut tokens = String::new();
    for (user, groups) in &options.users {
        writeln!(
            tokens,
            "{},{user},{user},\"{}\"",
            token(user, secret),
            groups.join(",")
        )?;
    }
    let audit = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}],
    });
    for (name, content) in [
        ("ca.crt", authority.pem()),
        ("tls.crt", serving.certificate),
        ("tls.key", serving.key),
        ("proxy-ca.crt", proxy_authority.pem()),
        ("proxy.crt", proxy.certificate),
        ("proxy.key", proxy.key),
        ("tokens.csv", tokens),
        ("audit-policy.json", audit.to_string()),
    ] {
        fs::write(dir.join(name), content)?;
    }
    write_signing_key(dir)
}

fn write_signing_key(dir: &Path) -> Result<()> {
    let key = rcgen::KeyPair::generate()?;
    fs::write(dir.join("accounts.key"), key.serialize_pem())?;
    Ok(fs::write(dir.join("accounts.pub"), key.public_key_pem())?)
}

fn api_server(dir: &Path, options: &Options, etcd: &str, port: u16) -> Command {
    let mut command = server("kube-apiserver", dir);
    command
        .args([
            format!("--etcd-servers={etcd}"),
            format!("--secure-port={port}"),
            format!("--bind-address={}", options.address),
            format!("--advertise-address={}", options.address),
        ])
        .args([
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--requestheader-client-ca-file=proxy-ca.crt",
            "--requestheader-allowed-names=front-proxy",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            "--proxy-client-cert-file=proxy.crt",
            "--proxy-client-key-file=proxy.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            // Streaming lists need a newer etcd than some package managers have.
            "--feature-gates=WatchList=false",
        ])
        .args(&options.api_server_flags);
    command
}

fn controller_manager(dir: &Path, options: &Options) -> Command {
    let mut command = server("kube-controller-manager", dir);
    command
        .arg(format!("--controllers={}", options.controllers))
        .args([
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
            "--flex-volume-plugin-dir=volume-plugins",
        ]);
    command
}
