//! A kubeconfig's exec plugin. kube would run it for each part of a client that it builds, and
//! give it our standard input whatever that is.

use std::io::{self, IsTerminal, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::Config;
use kube::config::{ExecConfig, ExecInteractiveMode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::options::Global;

/// How much of a plugin's standard error is repeated in a failure.
const COMPLAINT_BYTES: usize = 1000;

/// The last answer, with the entry that gave it. `kbind mcp` connects anew for each call.
static LAST: Mutex<Option<(Value, Arc<Credential>)>> = Mutex::const_new(None);

/// What a plugin printed.
pub struct Credential {
    token: Option<SecretString>,
    /// A certificate and its key, in PEM.
    identity: Option<(String, SecretString)>,
    expiry: Option<Timestamp>,
    pub obtained: Instant,
}

impl Credential {
    pub fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }

    pub fn put_into(&self, config: &mut Config) {
        let user = &mut config.auth_info;
        user.token.clone_from(&self.token);
        if let Some((certificate, key)) = &self.identity {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key.expose_secret()).into());
        }
    }

    /// No error quotes the output, which may hold a token.
    fn parse(output: &[u8]) -> Option<Self> {
        let status = kbind_text::yaml::documents(output).ok()?.pop()?;
        let status = status.get("status")?;
        let text = |key: &str| status[key].as_str().filter(|text| !text.is_empty());
        let identity = text("clientCertificateData").zip(text("clientKeyData"));
        let credential = Self {
            token: text("token").map(Into::into),
            identity: identity.map(|(certificate, key)| (certificate.into(), key.into())),
            expiry: text("expirationTimestamp")
                .map(str::parse)
                .transpose()
                .ok()?,
            obtained: Instant::now(),
        };
        (credential.token.is_some() || credential.identity.is_some()).then_some(credential)
    }
}

pub struct Plugin {
    exec: ExecConfig,
    /// Whether it gets the terminal. It never gets any other input.
    interactive: bool,
    deadline: Duration,
}

impl Plugin {
    /// Takes the plugin out of `config`. Credentials that are written there come first.
    pub fn take(config: &mut Config, global: &Global) -> Option<Self> {
        let user = &mut config.auth_info;
        let exec = user.exec.take()?;
        let is_needed = user.token.is_none()
            && user.token_file.is_none()
            && user.username.is_none()
            && user.auth_provider.is_none();
        is_needed.then(|| Self {
            interactive: exec.interactive_mode != Some(ExecInteractiveMode::Never)
                && !global.unattended
                && io::stdin().is_terminal(),
            exec,
            deadline: global.timeout,
        })
    }

    /// Its last answer, unless that has expired or is the `refused` one.
    pub async fn credential(
        &self,
        refused: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>, String> {
        let entry = json!([self.exec, self.exec.cluster]);
        let mut last = LAST.lock().await;
        if let Some((from, credential)) = &*last
            && *from == entry
            && !credential.has_expired()
            && refused.is_none_or(|refused| !Arc::ptr_eq(refused, credential))
        {
            return Ok(Arc::clone(credential));
        }
        let credential = Arc::new(self.run().await?);
        *last = Some((entry, Arc::clone(&credential)));
        Ok(credential)
    }

    fn command(&self, program: &str) -> Command {
        let exec = &self.exec;
        let mut spec = json!({"interactive": self.interactive});
        if let Some(cluster) = &exec.cluster {
            spec["cluster"] = json!(cluster);
        }
        let info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
        let variables = exec.env.iter().flatten();
        let (input, errors) = if self.interactive {
            (Stdio::inherit(), Stdio::inherit())
        } else {
            (Stdio::null(), Stdio::piped())
        };
        let mut command = Command::new(program);
        command
            .args(exec.args.iter().flatten())
            .envs(variables.filter_map(|pair| pair.get("name").zip(pair.get("value"))))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(errors)
            .kill_on_drop(true);
        command
    }

    async fn run(&self) -> Result<Credential, String> {
        let program = self.exec.command.as_deref();
        let program = program.ok_or("its exec plugin names no command")?;
        let mut child = self.command(program).spawn().map_err(|error| {
            let hint = self.exec.install_hint.as_deref().unwrap_or_default();
            format!("cannot run its exec plugin {program}: {error} {hint}")
        })?;
        let complaint = tokio::spawn(pass_on(child.stderr.take()));
        let output = timeout(self.deadline, child.wait_with_output())
            .await
            .map_err(|_| format!("its exec plugin {program} did not end in time"))?
            .map_err(|error| format!("its exec plugin {program} failed: {error}"))?;
        if !output.status.success() {
            // A browser that it started may keep the pipe open.
            let complaint = timeout(Duration::from_secs(1), complaint).await;
            let complaint = complaint.ok().and_then(Result::ok).unwrap_or_default();
            return Err(format!(
                "its exec plugin {program} ended with {}. {}",
                output.status,
                String::from_utf8_lossy(&complaint).trim()
            ));
        }
        Credential::parse(&output.stdout)
            .ok_or_else(|| "its exec plugin printed something other than an ExecCredential".into())
    }
}

/// Shows what a plugin says as it says it, which may be where to log in, and gives the end of it.
async fn pass_on(errors: Option<ChildStderr>) -> Vec<u8> {
    let (mut end, mut buffer) = (Vec::new(), [0; 1024]);
    let Some(mut errors) = errors else {
        return end;
    };
    while let Ok(count @ 1..) = errors.read(&mut buffer).await {
        // With no standard error to write to, there is nobody to tell.
        let _ = io::stderr().write_all(&buffer[..count]);
        end.extend(&buffer[..count]);
        end.drain(..end.len().saturating_sub(COMPLAINT_BYTES));
    }
    end
}
