//! The examples of kapp-controller and kapp, unchanged but for their addresses.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use kbind_e2e::{
    Cluster, Context, Object, Result, Value, documents, fixtures, items, json, merged, packages,
    text,
};

use crate::{DEPLOYMENTS, GLOBAL, PACKAGES, make_ready, site};
use kbind_e2e::sources::{self, Registry, Web};

fn examples() -> Result<Option<PathBuf>> {
    Ok(fixtures()?.map(|folder| folder.join("reference/kapp-controller")))
}

/// The text of a file, or of each file of a folder.
fn read(path: &Path) -> Result<String> {
    if path.is_file() {
        return Ok(fs::read_to_string(path)?);
    }
    let mut paths = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>>>()?
        .join("\n---\n"))
}

struct Cases {
    cluster: Cluster,
    root: PathBuf,
    registry: Registry,
}

impl Cases {
    /// Serves what the case asks for, and gives the address that takes the place of the public one.
    async fn serve(&self, serve: &Value) -> Result<(String, Option<Web>)> {
        let at = |name: &str| serve[name].as_str().map(|path| self.root.join(path));
        if let Some(content) = at("git").or(at("zip")) {
            let folder = sources::copy(&content).await?;
            sources::commit(&folder).await?;
            let prefix = format!("--prefix={}/", text(&serve["under"]));
            sources::git(&folder, &["archive", "--output=app.zip", &prefix, "HEAD"])
                .args(serve["git"].is_string().then_some("--prefix="))
                .ok()
                .await?;
            let web = if serve["git"].is_string() {
                Web::git(&folder).await?
            } else {
                Web::files([("app", fs::read(folder.join("app.zip"))?)]).await?
            };
            return Ok((web.url("app"), Some(web)));
        }
        let Some(bundle) = at("packageBundle") else {
            return Ok((String::new(), None));
        };
        let mut address = self.registry.push("package", &bundle).await?;
        if let Some(repository) = at("repositoryBundle") {
            let folder = sources::copy(&repository).await?;
            let lock = folder.join(".imgpkg/images.yml");
            fs::write(&lock, readdress(&fs::read_to_string(&lock)?, &address))?;
            address = self.registry.push("repository", &folder).await?;
        }
        Ok((address, None))
    }

    async fn kubectl(&self, verb: &[&str], manifests: &str) -> Result<String> {
        self.cluster
            .kubectl(verb)
            .arg("-f=-")
            .stdin(manifests)
            .ok()
            .await
    }

    async fn run(&self, case: &Value) -> Result<()> {
        let (address, _web) = self.serve(&case["serve"]).await?;
        let texts = items(&case["files"]).map(|file| read(&self.root.join(text(file))));
        let manifests = readdress(
            &texts.collect::<Result<Vec<_>>>()?.join("\n---\n"),
            &address,
        );
        self.kubectl(&["apply", "--validate=false"], &manifests)
            .await?;
        let namespace = case["namespace"].as_str().unwrap_or("default");
        let all = documents(&manifests)?;
        let Some(top) = all
            .iter()
            .find(|it| it["kind"] == "App" || it["kind"] == "PackageInstall")
        else {
            return self.local_path_storage().await;
        };
        let resource = if top["kind"] == "App" {
            packages::APPS
        } else {
            "packageinstalls.packaging.carvel.dev"
        };
        let top = self
            .cluster
            .object(resource, namespace, text(&top["metadata"]["name"]));
        let mut made = Vec::new();
        for (kind, name) in items(&case["expect"]).filter_map(|it| text(it).split_once('/')) {
            let resource = if kind == "Deployment" {
                DEPLOYMENTS.into()
            } else {
                format!("{}s", kind.to_lowercase())
            };
            made.push(self.cluster.object(&resource, namespace, name));
            if kind == "Deployment" {
                let spec = make_ready(&made[made.len() - 1]).await?["spec"].take();
                assert_eq!(
                    spec["template"]["spec"]["containers"][0]["env"][0]["value"],
                    case["HELLO_MSG"]
                );
                assert!(
                    case["replicas"].is_null() || spec["replicas"] == case["replicas"],
                    "{spec}"
                );
            }
        }
        assert_eq!(
            top.succeeded().await?["status"]["version"].is_string(),
            resource != packages::APPS
        );
        self.check(case, &top, &made).await?;
        top.delete().await?;
        top.gone().await?;
        for object in made {
            assert_eq!(object.try_get().await?, None);
        }
        self.kubectl(&["delete", "--ignore-not-found"], &manifests)
            .await
            .map(drop)
    }

    async fn check(&self, case: &Value, top: &Object, made: &[Object]) -> Result<()> {
        let first = made[0].get().await?;
        futures::future::try_join_all(made.iter().map(Object::get)).await?;
        if case["data"].is_object() {
            assert_eq!(first["data"], case["data"]);
        }
        let values = documents(text(&first["data"]["values"]))?
            .pop()
            .unwrap_or_default();
        for (name, expected) in case["valuesInclude"].as_object().into_iter().flatten() {
            assert_eq!(values[name], *expected, "{name}");
        }
        if case["packages"].is_array() {
            let stored = self.cluster.list(PACKAGES, GLOBAL, "").await?;
            let own = stored
                .iter()
                .filter(|it| it["spec"]["refName"] == "pkg.test.carvel.dev");
            assert_eq!(
                own.map(|it| it["spec"]["version"].clone())
                    .collect::<Value>(),
                case["packages"]
            );
            self.cluster
                .object(
                    "packagemetadatas.data.packaging.carvel.dev",
                    "default",
                    "pkg.test.carvel.dev",
                )
                .get()
                .await?;
            assert_eq!(top.get().await?["status"]["version"], case["version"]);
        }
        Ok(())
    }

    async fn local_path_storage(&self) -> Result<()> {
        let folder = self.root.join("packages/local-path-storage");
        let lock = documents(&read(&folder.join("bundle/.imgpkg/images.yml"))?)?.remove(0);
        for (values, expected) in [("default", "default"), ("custom-namespace", "namespace")] {
            let values = folder.join(format!("values/{values}.yaml"));
            let install = [
                "package",
                "install",
                "storage",
                "--package=local-path-storage.community.tanzu.vmware.com",
                "--service-account=cluster-admin-sa",
            ];
            let install = self
                .cluster
                .kbind(install)?
                .arg("--values")
                .arg(values)
                .ok();
            let expected = documents(&read(&folder.join(format!("expected/{expected}.yaml")))?)?;
            let workload = &expected
                .iter()
                .find(|it| it["kind"] == "Deployment")
                .context("no Deployment")?["metadata"];
            let workload = self.cluster.object(
                DEPLOYMENTS,
                text(&workload["namespace"]),
                text(&workload["name"]),
            );
            tokio::try_join!(install, make_ready(&workload))?;
            for mut wanted in expected {
                let live = self
                    .kubectl(&["get", "-o=json"], &wanted.to_string())
                    .await?;
                if let Some(image) = wanted.pointer_mut("/spec/template/spec/containers/0/image") {
                    *image = lock["images"][1]["image"].clone();
                }
                let [live, wanted] = [live, wanted.to_string()]
                    .map(|json| serde_json::from_str::<Value>(&json.replace(' ', "")));
                let (live, wanted) = (live?["items"][0].take(), wanted?);
                assert!(
                    kbind_controller::drift::covers(
                        &live,
                        &wanted,
                        kbind_controller::drift::Strictness::Defaulted
                    ),
                    "{live}\n{wanted}"
                );
            }
        }
        self.cluster
            .object("namespaces", "", "local-path-storage")
            .gone()
            .await
    }
}

/// Puts `address` in the place of each public source.
fn readdress(text: &str, address: &str) -> String {
    let is_public = |line: &str| {
        [
            "url: https://",
            "image: index.docker.io/k8slt/",
            "image: projects.registry.vmware.com/tce/",
        ]
        .iter()
        .any(|it| line.contains(it))
    };
    let lines = text.lines().map(
        |line| match line.split_once(": ").filter(|_| is_public(line)) {
            Some((field, _)) => format!("{field}: {address}\n"),
            None => format!("{line}\n"),
        },
    );
    lines.collect()
}

#[tokio::test]
async fn every_published_case_gives_what_it_expects() -> Result<()> {
    let (site, Some(root)) = (site!(), examples()?) else {
        return Ok(());
    };
    let cases = Cases {
        cluster: site.cluster,
        registry: Registry::start().await?,
        root,
    };
    cases
        .kubectl(&["apply"], &read(&cases.root.join("rbac"))?)
        .await?;
    let index = documents(&read(&cases.root.join("cases.yml"))?)?.remove(0);
    assert!(items(&index["cases"]).count() >= 10);
    for case in items(&index["cases"]) {
        Box::pin(cases.run(case))
            .await
            .with_context(|| case["files"].to_string())?;
    }
    Ok(())
}

#[tokio::test]
async fn the_published_change_rules_order_a_deploy_and_the_nonce_runs_its_job_again() -> Result<()>
{
    let (site, Some(root)) = (site!(), examples()?) else {
        return Ok(());
    };
    let fetch =
        json!([{"inline": {"paths": {"all.yml": read(&root.join("content/resource-ordering"))?}}}]);
    let app = site
        .app(
            "redis",
            &[],
            json!({"fetch": fetch, "deploy": [{"kapp": {"intoNs": site.namespace}}]}),
        )
        .await?;
    let [primary, replica, job] = [
        (DEPLOYMENTS, "redis-primary"),
        (DEPLOYMENTS, "redis-replica"),
        ("jobs.batch", "sync-check"),
    ]
    .map(|(kind, name)| site.object(kind, name));
    for (first, next) in [(&primary, &replica), (&replica, &job)] {
        first.exists().await?;
        next.stays_absent(Duration::from_secs(1)).await?;
        make_ready(first).await?;
    }
    let first_run = job.exists().await?["metadata"]["uid"].take();
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    job.set_status(json!({"conditions": conditions, "startTime": "2026-01-01T00:00:00Z", "completionTime": "2026-01-01T00:00:01Z"})).await?;
    app.succeeded().await?;
    app.patch(json!({"spec": {"syncPeriod": "1m"}})).await?;
    job.eventually("run again", |job| job["metadata"]["uid"] != first_run)
        .await
        .map(drop)
}

#[tokio::test]
async fn the_published_versioned_config_map_keeps_its_past_and_replaces_its_pod() -> Result<()> {
    let (site, Some(root)) = (site!(), examples()?) else {
        return Ok(());
    };
    site.object("serviceaccounts", "default").exists().await?;
    let (manifests, pod) = (
        read(&root.join("content/redis-with-configmap"))?,
        site.object("pods", "redis"),
    );
    let mut uids = Vec::new();
    for (size, name) in [("3mb", "redis-config-ver-1"), ("4mb", "redis-config-ver-2")] {
        let fetch = json!([{"inline": {"paths": {"all.yml": manifests.replace("3mb", size)}}}]);
        site.apply(merged(
            packages::app("", "redis", &[]),
            json!({"spec": {"fetch": fetch}}),
        ))
        .await?;
        uids.push(
            pod.eventually(name, |pod| {
                pod["spec"]["volumes"][1]["configMap"]["name"] == name
            })
            .await?["metadata"]["uid"]
                .take(),
        );
    }
    assert_ne!(uids[0], uids[1]);
    assert_eq!(
        site.deployed("configmaps").await?,
        ["redis-config-ver-1", "redis-config-ver-2"]
    );
    Ok(())
}
