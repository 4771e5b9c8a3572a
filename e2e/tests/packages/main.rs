//! kbind-packages under its chart's RBAC, with a real registry, git, ytt, helm and cue.
//!
//! All tests share one cluster. Each works in namespaces of its own, apart from the published cases.

mod api;
mod bad_input;
mod cases;
mod cli;
mod deploy;
mod fetch;
mod installs;
mod options;
mod service;
mod takeover;

use kbind_e2e::{
    Cluster, Environment, Object, Result, Service, Value, json, merged, packages, skip, text,
};

pub const GLOBAL: &str = "kapp-controller-packaging-global";
pub const DEPLOYMENTS: &str = "deployments.apps";
pub const PACKAGES: &str = "packages.data.packaging.carvel.dev";

/// A namespace whose account `deployer` may do anything there.
pub struct Site {
    pub cluster: Cluster,
    pub service: &'static Service,
    pub namespace: String,
}

/// The test's [`Site`], or its end if a program is missing.
#[macro_export]
macro_rules! site {
    () => {
        match $crate::Site::new().await? {
            Some(site) => site,
            None => return Ok(()),
        }
    };
}

impl Site {
    pub async fn new() -> Result<Option<Self>> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        for program in ["ytt", "helm", "cue", "git", "docker-registry", "sops"] {
            if !std::env::split_paths(&path).any(|folder| folder.join(program).exists()) {
                return skip(&format!("no {program}")).map(|()| None);
            }
        }
        let on = json!({"enabled": true});
        let environment = Environment::default()
            .provider_chart(json!({"packages": on, "templates": on, "secretgen": on}));
        let packages = |cluster: &Cluster| {
            cluster
                .packages()
                .args(["--program-timeout=15s", "--program-memory=400"])
        };
        let shared = environment.shared_with(
            "packages",
            [packages, Cluster::templates, Cluster::secretgen],
            Cluster::serves_packages,
        );
        let (cluster, [service, ..]) = shared.await?;
        let namespace = cluster.new_namespace("site").await?;
        cluster.add_deployer(&namespace, &["*"]).await?;
        Ok(Some(Self {
            cluster,
            service,
            namespace,
        }))
    }

    pub fn object(&self, resource: &str, name: &str) -> Object {
        self.cluster.object(resource, &self.namespace, name)
    }

    pub async fn apply(&self, object: Value) -> Result<Object> {
        self.cluster
            .apply(&merged(
                object,
                json!({"metadata": {"namespace": self.namespace}}),
            ))
            .await
    }

    /// Applies an App of these objects, with `spec` merged into its own.
    pub async fn app(&self, name: &str, objects: &[Value], spec: Value) -> Result<Object> {
        self.apply(merged(
            packages::app("", name, objects),
            json!({"spec": spec}),
        ))
        .await
    }

    pub async fn secret(&self, name: &str, data: Value) -> Result<Object> {
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})).await
    }

    /// Waits until a ConfigMap's `key` has this value.
    pub async fn shows(&self, name: &str, value: &str) -> Result<Value> {
        self.object("configmaps", name)
            .eventually(value, |map| map["data"]["key"] == value)
            .await
    }

    /// The names of the objects of a resource that an App has deployed.
    pub async fn deployed(&self, resource: &str) -> Result<Vec<String>> {
        let all = self
            .cluster
            .list(resource, &self.namespace, "kapp.k14s.io/app")
            .await?;
        Ok(all
            .iter()
            .map(|object| text(&object["metadata"]["name"]).to_owned())
            .collect())
    }
}

pub fn deployment(name: &str) -> Value {
    let labels = json!({"app": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "example.com/app:1"}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}})
}

/// `object` with annotations of kapp's.
pub fn with(mut object: Value, options: &[(&str, &str)]) -> Value {
    for (name, value) in options {
        object["metadata"]["annotations"][format!("kapp.k14s.io/{name}")] = (*value).into();
    }
    object
}

/// Gives a Deployment the status that its controller would, since no pod runs here.
pub async fn make_ready(deployment: &Object) -> Result<Value> {
    let live = deployment.exists().await?;
    let (count, generation) = (&live["spec"]["replicas"], &live["metadata"]["generation"]);
    deployment
        .set_status(
            json!({"observedGeneration": generation, "replicas": count, "readyReplicas": count}),
        )
        .await
}

/// A Package whose ConfigMap `result` has its version, and the value `greeting` after that.
pub fn package(name: &str, version: &str) -> Value {
    let template = format!(
        "#@ load(\"@ytt:data\", \"data\")\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: result}}\ndata:\n  key: #@ \"{version} \" + data.values.greeting\n"
    );
    let paths =
        json!({"config.yml": template, "values.yml": "#@data/values\n---\ngreeting: hello\n"});
    let app = json!({"fetch": [{"inline": {"paths": paths}}], "template": [{"ytt": {}}], "deploy": [{"kapp": {}}]});
    let schema = json!({"additionalProperties": false, "properties": {"greeting": {"type": "string", "default": "hello", "description": "What it says."}}});
    let spec = json!({"refName": name, "version": version, "template": {"spec": app}, "valuesSchema": {"openAPIv3": schema}});
    json!({"apiVersion": "data.packaging.carvel.dev/v1alpha1", "kind": "Package", "metadata": {"name": format!("{name}.{version}")}, "spec": spec})
}
