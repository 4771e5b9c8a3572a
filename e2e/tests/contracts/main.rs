//! kbind-contracts under its chart's RBAC, and `kbind contract`, with a real registry on loopback.
//!
//! The tests share one cluster, whose Services have addresses on loopback, so probes are real.

mod bad_input;
mod catalog;
mod checks;
mod cli;
mod diffs;
mod expected;
mod probes;
mod registry;
mod status;

use std::path::PathBuf;

use kbind_e2e::contracts::{deployment, pacto, service};
use kbind_e2e::sources::{Registry, folder};
use kbind_e2e::{
    Cluster, Environment, Object, Options, Result, Run, Service, Value, ensure, eventually, json,
    merged, scratch_dir, skip, text,
};

pub struct Site {
    pub cluster: Cluster,
    pub service: &'static Service,
    pub namespace: String,
}

/// A registry of the test's own, or the test's end if there is no such program.
#[macro_export]
macro_rules! registry {
    () => {
        match $crate::registry().await? {
            Some(registry) => registry,
            None => return Ok(()),
        }
    };
}

pub async fn registry() -> Result<Option<Registry>> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    if !std::env::split_paths(&path).any(|folder| folder.join("docker-registry").exists()) {
        return skip("no docker-registry").map(|()| None);
    }
    Registry::start().await.map(Some)
}

impl Site {
    pub async fn new() -> Result<Self> {
        let on = json!({"enabled": true});
        let environment = Environment::default()
            .options(Options::default().with_loopback_services())
            .provider_chart(json!({"contracts": on, "templates": on}));
        let shared = environment.shared(
            "contracts",
            [Cluster::contracts, Cluster::templates, Cluster::issuer],
        );
        let (cluster, [service, ..]) = shared.await?;
        let namespace = cluster.new_namespace("site").await?;
        Ok(Self {
            cluster,
            service,
            namespace,
        })
    }

    pub async fn apply(&self, object: Value) -> Result<Object> {
        self.cluster
            .apply(&merged(
                object,
                json!({"metadata": {"namespace": self.namespace}}),
            ))
            .await
    }

    /// A Pacto of an inline contract, whose target has the same name.
    pub async fn inline(&self, name: &str, contract: &Value) -> Result<Object> {
        self.apply(pacto(name, json!({"contractRef": {"inline": contract.to_string()}, "target": {"serviceName": name}}))).await
    }

    /// A Pacto of a bundle, without a target. `more` is merged into its spec.
    pub async fn bundled(&self, name: &str, reference: &str, more: Value) -> Result<Object> {
        self.apply(pacto(
            name,
            merged(json!({"contractRef": {"oci": reference}}), more),
        ))
        .await
    }

    /// A Service and a Deployment that keep the sample contract.
    pub async fn target(&self, name: &str) -> Result<(Object, Object)> {
        tokio::try_join!(self.apply(service(name)), self.apply(deployment(name)))
    }

    pub async fn secret(&self, name: &str, type_: &str, data: Value) -> Result<Object> {
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": type_, "stringData": data})).await
    }

    /// The messages of a Pacto's Events with this reason, once there are so many.
    pub async fn events(&self, pacto: &Object, reason: &str, count: usize) -> Result<Vec<String>> {
        eventually(reason, async || {
            let all = self.cluster.events(&self.namespace, pacto.name()).await?;
            let found: Vec<_> = all
                .iter()
                .filter(|it| it["reason"] == reason)
                .map(|it| text(&it["message"]).to_owned())
                .collect();
            ensure!(found.len() == count, "{found:?}");
            Ok(found)
        })
        .await
    }
}

/// Waits until a Pacto's first error has this code and path, and gives its message.
pub async fn refused(pacto: &Object, code: &str, path: &str) -> Result<String> {
    let has_it = |it: &Value| it["status"]["validation"]["errors"][0]["code"] == code;
    let status = pacto.eventually(code, has_it).await?["status"].take();
    let message = text(&status["conditions"][0]["message"]);
    ensure!(
        message.starts_with(&format!("{code} at {path}: ")),
        "{status}"
    );
    ensure!(
        status["contractStatus"] == "NonCompliant"
            && status["summary"] == json!({"total": 1, "passed": 0, "failed": 1}),
        "{status}"
    );
    Ok(message.to_owned())
}

/// A folder with this contract and these other files.
pub fn bundle(contract: &Value, files: &[(&str, &str)]) -> Result<PathBuf> {
    folder(&[&[("pacto.yaml", contract.to_string().as_str())], files].concat())
}

/// `kbind contract`, with a home of its own.
pub fn kbind(command: &str) -> Result<Run> {
    let home = scratch_dir("home")?;
    Ok(kbind_e2e::kbind(&home)?
        .env("DOCKER_CONFIG", home)
        .args(["contract", command]))
}

/// The JSON that a command prints, and whether it has succeeded.
pub async fn answer(run: Run) -> Result<(Value, bool)> {
    let output = run.arg("-o=json").output().await?;
    let json = serde_json::from_str(&output.stdout)
        .map_err(|_| anyhow::anyhow!("no JSON: {}", output.stderr))?;
    Ok((json, output.code == Some(0)))
}
