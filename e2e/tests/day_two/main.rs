//! A service over its years, with every program and both charts: narrowed, rolled out, deleted by
//! mistake, handed over and retired.

mod expiry;
mod narrow;
mod recipes;
mod retirement;
mod rollout;
mod transfer;
mod undo;
mod usage;

use std::{fs, path::PathBuf};

use kbind_e2e::{
    Cluster, Context, Environment, Launch, Object, Result, User, Value, World, documents,
    eventually, fixtures, json, text, unique,
};

const GROUP: &str = "platform.example.com";
const DELETED: &str = "core.kbind.io/deleted";

/// The folders of the corpus, each with a CRD and an object of it.
fn corpus() -> Result<Option<Vec<PathBuf>>> {
    let Some(root) = fixtures()? else {
        return Ok(None);
    };
    let entries = fs::read_dir(root.join("corpus"))?;
    let mut folders = entries
        .map(|it| Ok(it?.path()))
        .collect::<Result<Vec<_>>>()?;
    folders.retain(|it| it.is_dir());
    Ok(Some(folders))
}

fn read(path: PathBuf) -> Result<Value> {
    documents(&fs::read_to_string(path)?)?
        .pop()
        .context("it is empty")
}

fn templates(cluster: &Cluster) -> Launch {
    let flags = [
        &format!("--api-group={GROUP}"),
        "--setting=baseDomain=internal.example.com",
    ];
    cluster.templates().args(flags)
}

fn gateway(cluster: &Cluster) -> Launch {
    let flags = [
        "--kubernetes-auth",
        "--rate-limit=0",
        "--admin-group=platform-admins",
    ];
    cluster.gateway().args(flags)
}

async fn world() -> Result<World> {
    let folders = corpus()?;
    let kinds = folders.iter().flatten().filter_map(|folder| {
        let (plural, group) = folder.file_name()?.to_str()?.split_once('.')?;
        Some(json!({"apiGroups": [group], "resources": [plural]}))
    });
    let values = json!({
        "templates": {"enabled": true, "apiGroups": [GROUP], "extraKinds": kinds.collect::<Vec<_>>()},
        "secretgen": {"enabled": true},
        "tunnel": {"enabled": true},
    });
    let services = [
        gateway,
        |it: &Cluster| it.issuer().args([kbind_e2e::network::ISSUER_FLAG]),
        templates,
        Cluster::secretgen,
    ];
    let ((provider, [gateway, ..]), (consumer, _)) = tokio::try_join!(
        Environment::default()
            .provider_chart(values)
            .shared("provider", services),
        Environment::consumer().shared("consumer", [Cluster::konnector])
    )?;
    let url = gateway.url().to_owned();
    Ok(World {
        provider,
        consumer,
        url,
    })
}

/// A Template whose instances each get a volume claim and a generated password.
struct Databases {
    name: String,
    manifest: Value,
}

impl Databases {
    async fn offer(provider: &Cluster, more: Value) -> Result<Self> {
        let name = unique("db").replace('-', "");
        let login = json!({"api": format!("{name}s.{GROUP}"), "name": "{.metadata.name}-login"});
        let spec = json!({
            "version": "1.0.0", "backend": "kro",
            "instanceCRD": {"group": GROUP, "version": "v1", "resource": format!("{name}s"), "kind": name.to_uppercase()},
            "schema": {"type": "object", "properties": {"size": {"type": "string", "default": "1Gi"}}},
            "export": {"defaults": {"relatedResources": [
                {"resource": "secrets", "direction": "FromProvider", "selector": {"references": [login]}},
            ]}},
            "backendConfig": {"resources": [
                {"id": "disk", "template": {
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "${schema.metadata.name}-data"},
                    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "${schema.spec.size}"}}},
                }},
                {"id": "login", "template": {
                    "apiVersion": "secretgen.k14s.io/v1alpha1", "kind": "Password", "metadata": {"name": "${schema.metadata.name}-login"},
                    "spec": {},
                }},
                {"id": "settings", "template": {
                    "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "${schema.metadata.name}"}, "data": {"engine": "16"},
                }},
            ]},
        });
        let manifest = json!({
            "apiVersion": "infrastructure.faros.sh/v1alpha1", "kind": "Template", "metadata": {"name": name},
            "spec": kbind_e2e::merged(spec, more),
        });
        provider.apply(&manifest).await?.ready().await?;
        Ok(Self { name, manifest })
    }

    fn api(&self) -> String {
        format!("{}s.{GROUP}", self.name)
    }

    fn order(&self, namespace: &str, name: &str) -> Value {
        json!({
            "apiVersion": format!("{GROUP}/v1"), "kind": self.name.to_uppercase(),
            "metadata": {"namespace": namespace, "name": name}, "spec": {"size": "5Gi"},
        })
    }

    async fn copy(&self, provider: &Cluster, name: &str) -> Result<Object> {
        provider
            .find(&self.api(), |it| it["metadata"]["name"] == name)
            .await
    }
}

/// Binds with the CLI and these further flags, once the catalog has the Export.
async fn bind(user: &User, export: &str, flags: &[&str]) -> Result<()> {
    eventually("the catalog", async || {
        user.kbind(["catalog", export])?.ok().await
    })
    .await?;
    let run = user.kbind(["export", export, "--yes", "--install-konnector=false"])?;
    run.args(flags).ok().await.map(drop)
}

/// The provider, as the holder of a Ready Grant's static token.
async fn holder(provider: &Cluster, grant: &Value) -> Result<Cluster> {
    let [home, name] = ["namespace", "tokenSecret"].map(|key| text(&grant["status"][key]));
    let token = provider
        .object("secrets", home, name)
        .secret_value("token")
        .await?;
    provider.with_token(&token).await
}

#[track_caller]
fn says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in: {text}");
}
