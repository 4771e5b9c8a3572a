//! Our services as child processes, each under the account that its chart gives it.

use std::{
    path::PathBuf,
    process::{Command, ExitStatus},
    sync::Mutex,
    thread::{self, ThreadId},
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;

use crate::{
    Cluster,
    chart::NAMESPACE,
    machine::{binary, free_port, http_client, lock, scratch_dir},
    process::{Process, read_log, tail},
};

/// Each service's log, with the test that owns it. One that tests share has no owner.
static LOGS: Mutex<Vec<(Option<ThreadId>, PathBuf)>> = Mutex::new(Vec::new());

/// The end of the logs that can bear on the running test.
pub(crate) fn recent_logs() -> String {
    let test = thread::current().id();
    let logs = lock(&LOGS);
    let ours = logs
        .iter()
        .filter(|(owner, _)| owner.is_none_or(|owner| owner == test));
    ours.map(|(_, path)| tail(path)).collect()
}

impl Cluster {
    /// Needs [`install_konnector`](Self::install_konnector).
    pub fn konnector(&self) -> Launch {
        Launch::new(self, "kbind-konnector")
    }

    /// Needs [`install_provider`](Self::install_provider).
    pub fn issuer(&self) -> Launch {
        Launch::new(self, "kbind-issuer")
    }

    /// Needs [`install_provider`](Self::install_provider) with `templates.enabled`.
    pub fn templates(&self) -> Launch {
        Launch::new(self, "kbind-templates")
    }

    /// Needs the provider's chart with `tunnel.enabled`. `--listen-address` is set unless given.
    pub fn tunnel_server(&self) -> Launch {
        Launch::new(self, "kbind-tunnel-server")
    }

    /// Needs the konnector's chart with `tunnel.enabled`. It listens on 127.0.0.1 unless told otherwise.
    pub fn tunnel_agent(&self) -> Launch {
        Launch::new(self, "kbind-tunnel-agent")
    }

    /// Needs either chart, installed with `packages.enabled`. Unless `--listen-address` is given, the
    /// APIService is led to it.
    pub fn packages(&self) -> Launch {
        Launch::new(self, "kbind-packages")
    }

    /// Needs either chart, installed with `contracts.enabled`.
    pub fn contracts(&self) -> Launch {
        Launch::new(self, "kbind-contracts")
    }

    /// Needs either chart, installed with `secretgen.enabled`.
    pub fn secretgen(&self) -> Launch {
        Launch::new(self, "kbind-secretgen")
    }

    /// Needs [`install_provider`](Self::install_provider), and a way to log in among its arguments.
    /// `--listen-address`, `--external-url` and `--external-address` are set unless given.
    pub fn gateway(&self) -> Launch {
        Launch::new(self, "kbind-gateway")
    }
}

/// A service about to start.
#[must_use]
pub struct Launch {
    cluster: Cluster,
    name: &'static str,
    args: Vec<String>,
    left_out: Vec<&'static str>,
    files: Vec<(String, String)>,
    env: Vec<(String, String)>,
    port: Option<u16>,
    program: Option<PathBuf>,
}

impl Launch {
    fn new(cluster: &Cluster, name: &'static str) -> Self {
        Self {
            cluster: cluster.clone(),
            name,
            args: Vec::new(),
            left_out: Vec::new(),
            files: Vec::new(),
            env: Vec::new(),
            port: None,
            program: None,
        }
    }

    /// Adds flags, each as `--name=value`. One that the harness would set replaces the harness's.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Leaves out a flag that the harness would set.
    pub fn without(mut self, flag: &'static str) -> Self {
        self.left_out.push(flag);
        self
    }

    /// Adds a flag whose value is the path of a new file with this content.
    pub fn file(mut self, flag: &str, content: &str) -> Self {
        self.files.push((flag.into(), content.into()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The port of a gateway or a tunnel server, from [`free_port`], for when its URL is needed before it starts.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// Runs this program in place of the built binary.
    pub fn program(mut self, path: PathBuf) -> Self {
        self.program = Some(path);
        self
    }

    /// Starts the service and waits for `/readyz`.
    pub async fn start(self) -> Result<Service> {
        let mut service = self.spawn().await?;
        service.ready().await?;
        Ok(service)
    }

    /// Starts the service and does not wait.
    pub async fn spawn(self) -> Result<Service> {
        let Self {
            cluster,
            name,
            mut args,
            left_out,
            files,
            env,
            port,
            program,
        } = self;
        for (flag, content) in files {
            args.push(format!(
                "{flag}={}",
                cluster.save("file", content)?.display()
            ));
        }
        let token = cluster.account_token(NAMESPACE, name).await?;
        let kubeconfig = cluster.save("kubeconfig", cluster.kubeconfig_for(&token, NAMESPACE))?;
        let [port, probes, metrics] =
            [port.map_or_else(free_port, Ok)?, free_port()?, free_port()?]
                .map(|port| format!("127.0.0.1:{port}"));
        let mut defaults = vec![
            ("--kubeconfig", kubeconfig.display().to_string()),
            ("--health-probe-bind-address", probes.clone()),
            ("--metrics-bind-address", metrics.clone()),
        ];
        match name {
            "kbind-gateway" => defaults.extend([
                ("--listen-address", port.clone()),
                ("--external-url", format!("http://{port}")),
                ("--external-address", cluster.server().into()),
            ]),
            "kbind-tunnel-server" => defaults.push(("--listen-address", port.clone())),
            "kbind-packages" if !args.iter().any(|arg| arg.starts_with("--listen-address")) => {
                cluster.route_packages(&port).await?;
                defaults.push(("--listen-address", port.clone()));
            }
            "kbind-tunnel-agent" => defaults.push(("--listen-host", "127.0.0.1".into())),
            _ => {}
        }
        defaults.retain(|(flag, _)| !args.iter().any(|arg| arg.split('=').next() == Some(flag)));
        defaults.retain(|(flag, _)| !left_out.contains(flag));
        let side = name.strip_prefix("kbind-tunnel-");
        let file = side.map_or(name, |_| "kbind-tunnel");
        let mut command = Command::new(program.map_or_else(|| binary(file), Ok)?);
        command
            .args(side)
            .args(
                defaults
                    .iter()
                    .map(|(flag, value)| format!("{flag}={value}")),
            )
            .args(args)
            .env("TMPDIR", scratch_dir("tmp")?)
            .envs(env);

        let log = cluster.save(name, "")?;
        lock(&LOGS).push((Some(thread::current().id()), log.clone()));
        Ok(Service {
            process: Some(Process::spawn(&command, &log)?),
            url: format!("http://{port}"),
            name,
            command,
            log,
            probes,
            metrics,
        })
    }
}

/// A running service. Dropping it kills it.
pub struct Service {
    name: &'static str,
    command: Command,
    process: Option<Process>,
    log: PathBuf,
    url: String,
    probes: String,
    metrics: String,
}

impl Service {
    /// Where a gateway listens, without a final slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where `/healthz` and `/readyz` are served.
    pub fn probe_url(&self) -> String {
        format!("http://{}", self.probes)
    }

    /// The user name that the API server knows it by.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{NAMESPACE}:{}", self.name)
    }

    /// All that it has logged, across restarts.
    pub fn logs(&self) -> String {
        read_log(&self.log)
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        let answer = http_client()?
            .get(format!("http://{}/metrics", self.metrics))
            .send()
            .await?;
        Ok(answer.error_for_status()?.text().await?)
    }

    /// The sum of the samples in `/metrics` whose line begins with `prefix`.
    pub async fn metric(&self, prefix: &str) -> Result<f64> {
        let text = self.metrics().await?;
        let samples = text.lines().filter(|line| line.starts_with(prefix));
        Ok(samples
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum())
    }

    /// The most memory that its process has held, in MiB.
    pub fn peak_memory(&self) -> Result<u64> {
        let id = self.process.as_ref().context("it is stopped")?.id();
        let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = peak.context("it has ended")?.trim_end_matches("kB").trim();
        Ok(kib.parse::<u64>()? >> 10)
    }

    pub fn process(&mut self) -> Result<&mut Process> {
        self.process
            .as_mut()
            .with_context(|| format!("{} is stopped", self.name))
    }

    /// Waits for `/readyz`.
    pub async fn ready(&mut self) -> Result<()> {
        let (name, url, client) = (
            self.name,
            format!("{}/readyz", self.probe_url()),
            http_client()?,
        );
        let ready = async || {
            Ok(client
                .get(&url)
                .send()
                .await?
                .error_for_status()
                .map(drop)?)
        };
        self.process()?.until(name, ready).await
    }

    /// Waits for it to end by itself.
    pub async fn exit(&mut self) -> Result<ExitStatus> {
        let status = self.process()?.wait().await?;
        self.kill();
        Ok(status)
    }

    /// Sends SIGTERM and requires a clean exit.
    pub async fn stop(&mut self) -> Result<()> {
        self.process()?.signal(Signal::SIGTERM)?;
        let status = self.exit().await?;
        ensure!(
            status.success(),
            "{} ended with {status}\n{}",
            self.name,
            tail(&self.log)
        );
        Ok(())
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, starts it again with the same flags and ports, and waits for `/readyz`.
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn()?;
        self.ready().await
    }

    /// [`restart`](Self::restart), without the wait.
    pub fn respawn(&mut self) -> Result<()> {
        self.kill();
        self.process = Some(Process::spawn(&self.command, &self.log)?);
        Ok(())
    }

    /// Leaves it running until the test binary ends, for a shared cluster.
    pub(crate) fn keep(self) -> &'static Self {
        for (owner, _) in lock(&LOGS).iter_mut().filter(|(_, path)| *path == self.log) {
            *owner = None;
        }
        Box::leak(Box::new(self))
    }
}
