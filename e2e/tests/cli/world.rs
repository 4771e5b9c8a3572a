//! What the tests share: one provider, one consumer, and a user with a home folder of their own.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use kbind_e2e::{
    Cluster, Context, Environment, Object, Output, Result, Run, Value, binary, ensure, eventually,
    gateway::Client, json, kbind, samples, scratch_dir, unique,
};

/// Asserts that a text has each of some fragments.
#[track_caller]
pub fn says(text: &str, fragments: &[&str]) {
    for fragment in fragments {
        assert!(text.contains(fragment), "expected {fragment:?} in:\n{text}");
    }
}

/// The words of the first line that has `word`, for checking a row of a table.
#[track_caller]
pub fn row<'a>(table: &'a str, word: &str) -> Vec<&'a str> {
    let mut rows = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|row| row.contains(&word))
        .unwrap_or_else(|| panic!("no row with {word} in:\n{table}"))
}

/// Runs a command that must succeed, and gives all that it printed.
pub async fn transcript(run: Run) -> Result<String> {
    let Output {
        code,
        stdout,
        stderr,
    } = run.output().await?;
    ensure!(code == Some(0), "the command failed:\n{stdout}{stderr}");
    Ok(stdout + &stderr)
}

pub struct User {
    pub home: PathBuf,
    kubeconfig: PathBuf,
}

impl User {
    /// Not logged in, and with no cluster. Their browser only notes the URL that it is given.
    pub fn new() -> Result<Self> {
        let home = scratch_dir("home")?;
        fs::write(
            home.join("browser"),
            "#!/bin/sh\necho \"$1\" > \"$0.url\"\n",
        )?;
        fs::set_permissions(home.join("browser"), fs::Permissions::from_mode(0o700))?;
        Ok(Self {
            kubeconfig: home.join("no-kubeconfig"),
            home,
        })
    }

    /// The same user, with this cluster as the current context.
    pub fn at(&self, cluster: &Cluster) -> Self {
        Self {
            home: self.home.clone(),
            kubeconfig: cluster.kubeconfig().into(),
        }
    }

    pub fn config(&self) -> PathBuf {
        let folder = if cfg!(target_os = "macos") {
            "Library/Application Support"
        } else {
            ".config"
        };
        self.home.join(folder).join("kbind/config.json")
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// `kbind` with these words.
    pub fn kbind(&self, words: &str) -> Result<Run> {
        Ok(self
            .surround(kbind(&self.home)?)
            .args(words.split_whitespace()))
    }

    /// Another program, in the same surroundings.
    pub fn surround(&self, run: Run) -> Run {
        let unset = [
            "KBIND_TOKEN",
            "KBIND_SERVER",
            "KBIND_CONFIG",
            "KBIND_KONNECTOR_IMAGE",
            "KUBERNETES_SERVICE_HOST",
        ];
        unset
            .into_iter()
            .fold(run, |run, name| run.env(name, ""))
            .env("HOME", &self.home)
            .env("XDG_CONFIG_HOME", self.home.join(".config"))
            .env("BROWSER", self.home.join("browser"))
            .env("KUBECONFIG", &self.kubeconfig)
    }

    /// `kbind` on a pseudo-terminal, with `keys` typed ahead. All that it prints is in `stdout`.
    pub fn terminal(&self, words: &str, keys: &str) -> Result<Run> {
        let program = binary("kbind")?;
        let script = if cfg!(target_os = "linux") {
            Run::new("script").args([
                "-qec",
                &format!("'{}' {words}", program.display()),
                "/dev/null",
            ])
        } else {
            Run::new("script")
                .args(["-q", "/dev/null"])
                .arg(program)
                .args(words.split_whitespace())
        };
        Ok(self.surround(script).env("TERM", "xterm").stdin(keys))
    }

    /// Runs a command until it succeeds and prints these fragments.
    pub async fn sees(&self, words: &str, fragments: &[&str]) -> Result<String> {
        eventually(
            &format!("`kbind {words}` to show {fragments:?}"),
            async || {
                let text = transcript(self.kbind(words)?).await?;
                ensure!(
                    fragments.iter().all(|fragment| text.contains(fragment)),
                    "{text}"
                );
                Ok(text)
            },
        )
        .await
    }
}

/// The provider that all tests share. Each test offers an API of its own.
pub struct Provider {
    pub cluster: Cluster,
    pub url: &'static str,
}

impl Provider {
    pub const IMAGE: &str = "registry.example.com/kbind-konnector:1.0";

    pub async fn shared() -> Result<Self> {
        let gateway = |cluster: &Cluster| {
            let image = format!("--konnector-image={}", Self::IMAGE);
            cluster.gateway().args([
                "--kubernetes-auth",
                "--rate-limit=0",
                "--provider-name=Platform",
                &image,
            ])
        };
        let shared = Environment::provider().shared("provider", [Cluster::issuer, gateway]);
        let (cluster, [_, gateway]) = shared.await?;
        Ok(Self {
            cluster,
            url: gateway.url(),
        })
    }

    pub async fn log_in(&self, name: &str) -> Result<User> {
        let user = User::new()?;
        user.kbind(&format!(
            "login {} --token {}",
            self.url,
            self.cluster.user_token(name)?
        ))?
        .ok()
        .await?;
        Ok(user)
    }

    pub fn admin(&self) -> Result<User> {
        Ok(User::new()?.at(&self.cluster))
    }

    /// Offers a new API. `spec` adds to its Export.
    pub async fn offer(&self, spec: Value) -> Result<Service> {
        let service = Service::new();
        self.cluster
            .apply(&samples::exported(service.crd()))
            .await?;
        let export = samples::export(&service.name, "Databases", &service.api, spec);
        self.cluster.create(&export).await?.ready().await?;
        self.listed(&service, |_| true).await?;
        Ok(service)
    }

    /// Waits until the gateway's catalog has the service as `check` wants it.
    pub async fn listed(&self, service: &Service, check: impl Fn(&Value) -> bool) -> Result<()> {
        let alice = Client::new(self.url, Some(&self.cluster.user_token("alice")?));
        let path = format!("/api/catalog/{}", service.name);
        alice.until(&path, check).await.map(drop)
    }

    pub async fn grants(&self, service: &Service) -> Result<Vec<Value>> {
        let mut grants = self.cluster.list("grants.iam.kbind.io", "", "").await?;
        grants.retain(|grant| grant["spec"]["exportName"] == service.name);
        Ok(grants)
    }

    /// The name of the service's only Grant, which is also that of its bundle's objects.
    pub async fn grant(&self, service: &Service) -> Result<String> {
        let grants = self.grants(service).await?;
        ensure!(grants.len() == 1, "{grants:?}");
        Ok(grants[0]["metadata"]["name"]
            .as_str()
            .context("no name")?
            .into())
    }

    /// Waits for the copy of the service's object with this name.
    pub async fn copy(&self, service: &Service, name: &str) -> Result<Object> {
        let is_named = |copy: &Value| copy["metadata"]["name"] == name;
        self.cluster.find(&service.api, is_named).await
    }
}

/// The consumer that tests share, with a running konnector.
pub async fn consumer() -> Result<Cluster> {
    let konnector = |cluster: &Cluster| cluster.konnector().args(["--leader-elect"]);
    let shared = Environment::consumer().shared_with("consumer", [konnector], async |cluster| {
        let leader = cluster.object("leases.coordination.k8s.io", "kbind", "kbind-konnector");
        leader.exists().await.map(drop)
    });
    Ok(shared.await?.0)
}

/// An API, and the Export of that name.
pub struct Service {
    pub name: String,
    pub api: String,
}

impl Service {
    pub fn new() -> Self {
        let name = unique("postgres");
        Self {
            api: format!("databases.{name}.example.com"),
            name,
        }
    }

    pub fn crd(&self) -> Value {
        let spec = json!({"type": "object", "required": ["size"], "properties": {
            "size": {"type": "string", "description": "How much storage it gets.", "enum": ["small", "large"]},
            "note": {"type": "string"},
        }});
        let spec = json!({"versions": [samples::version("v1", &spec)]});
        samples::crd(&format!("{}.example.com", self.name), "Database", spec)
    }

    pub fn object(&self, name: &str, size: &str) -> Value {
        json!({
            "apiVersion": format!("{}.example.com/v1", self.name), "kind": "Database",
            "metadata": {"namespace": "default", "name": name}, "spec": {"size": size},
        })
    }
}

/// A service that alice has bound to the shared consumer.
pub struct Bound {
    pub provider: Provider,
    pub consumer: Cluster,
    pub service: Service,
    pub alice: User,
    pub grant: String,
}

impl Bound {
    /// The consumer ID is the service's name, so that each test is a tenant of its own.
    pub async fn new(spec: Value) -> Result<Self> {
        let (provider, consumer) = tokio::try_join!(Provider::shared(), consumer())?;
        let service = provider.offer(spec).await?;
        let alice = provider.log_in("alice").await?.at(&consumer);
        alice
            .kbind(&format!("export {0} --consumer-id {0} --yes", service.name))?
            .ok()
            .await?;
        Ok(Self {
            grant: provider.grant(&service).await?,
            provider,
            consumer,
            service,
            alice,
        })
    }

    /// `kbind COMMAND SERVICE FLAGS`.
    pub fn kbind(&self, command: &str, flags: &str) -> Result<Run> {
        self.alice
            .kbind(&format!("{command} {} {flags}", self.service.name))
    }

    /// Creates an object, and gives it with its copy.
    pub async fn order(&self, name: &str) -> Result<(Object, Object)> {
        let object = self
            .consumer
            .apply(&self.service.object(name, "small"))
            .await?;
        Ok((object, self.provider.copy(&self.service, name).await?))
    }

    pub async fn status(&self, fragments: &[&str]) -> Result<String> {
        self.alice
            .sees(&format!("status {}", self.service.name), fragments)
            .await
    }

    pub fn binding(&self) -> Object {
        self.consumer
            .object("clusterbindings.core.kbind.io", "", &self.grant)
    }

    pub fn secret(&self) -> Object {
        self.consumer.object("secrets", "kbind", &self.grant)
    }
}
