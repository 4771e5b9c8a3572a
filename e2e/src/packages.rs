//! What the tests and the benchmark of kbind-packages share.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::chart::NAMESPACE;
use crate::{Cluster, Object, condition, eventually, text};

pub const APPS: &str = "apps.kappctrl.k14s.io";
/// The account of [`Cluster::add_deployer`].
pub const DEPLOYER: &str = "deployer";
const API_SERVICE: &str = "v1alpha1.data.packaging.carvel.dev";

/// An App that runs ytt over one inline file with these objects.
pub fn app(namespace: &str, name: &str, objects: &[Value]) -> Value {
    let spec = json!({"serviceAccountName": DEPLOYER, "fetch": inline(objects), "template": [{"ytt": {}}], "deploy": [{"kapp": {}}]});
    json!({"apiVersion": "kappctrl.k14s.io/v1alpha1", "kind": "App", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

/// The `fetch` of an App that has these objects.
pub fn inline(objects: &[Value]) -> Value {
    let texts: Vec<_> = objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect();
    json!([{"inline": {"paths": {"objects.yml": texts.concat()}}}])
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}

/// Whether one of Carvel's conditions is true, as of the object's generation.
pub fn is_in_state(object: &Value, state: &str) -> bool {
    condition(object, state)["status"] == "True"
        && object["status"]["observedGeneration"] == object["metadata"]["generation"]
}

impl Object {
    pub async fn succeeded(&self) -> Result<Value> {
        self.eventually("reconciled", |object| {
            is_in_state(object, "ReconcileSucceeded")
        })
        .await
    }

    /// Waits for a failure with this reason, whose message has these words.
    pub async fn fails_with(&self, reason: &str, words: &str) -> Result<Value> {
        let has_failed = |object: &Value| {
            let is_failed =
                is_in_state(object, "ReconcileFailed") || is_in_state(object, "DeleteFailed");
            is_failed
                && condition(object, "Ready")["reason"] == reason
                && text(&object["status"]["usefulErrorMessage"]).contains(words)
        };
        self.eventually(&format!("{reason}: {words}"), has_failed)
            .await
    }
}

impl Cluster {
    /// Leads the APIService to a process on this machine.
    pub(crate) async fn route_packages(&self, address: &str) -> Result<()> {
        let port: u16 = address.rsplit(':').next().context("no port")?.parse()?;
        let spec = json!({"type": "ExternalName", "externalName": "localhost", "clusterIP": null, "clusterIPs": null, "ipFamilies": null, "ipFamilyPolicy": null});
        self.object("services", NAMESPACE, "kbind-packages")
            .patch(json!({"spec": spec}))
            .await?;
        self.packages_api()
            .patch(json!({"spec": {"service": {"port": port}}}))
            .await
            .map(drop)
    }

    pub fn packages_api(&self) -> Object {
        self.object("apiservices.apiregistration.k8s.io", "", API_SERVICE)
    }

    /// Waits until Packages are served and discovered.
    pub async fn serves_packages(&self) -> Result<()> {
        eventually("the aggregated API", async || {
            let names = self
                .kubectl([
                    "api-resources",
                    "--api-group=data.packaging.carvel.dev",
                    "-o=name",
                ])
                .ok()
                .await?;
            ensure!(
                names.contains("packages."),
                "{}",
                self.packages_api().get().await?["status"]
            );
            Ok(())
        })
        .await
    }

    /// Gives a namespace the account [`DEPLOYER`], with every verb on these resources there.
    pub async fn add_deployer(&self, namespace: &str, resources: &[&str]) -> Result<()> {
        let (metadata, rbac) = (
            json!({"namespace": namespace, "name": DEPLOYER}),
            "rbac.authorization.k8s.io",
        );
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
        let (role, subject) = (
            json!({"apiGroup": rbac, "kind": "Role", "name": DEPLOYER}),
            json!({"kind": "ServiceAccount", "name": DEPLOYER}),
        );
        for object in [
            json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata, "rules": rules}),
            json!({"apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": [subject]}),
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        ] {
            self.apply(&object).await?;
        }
        Ok(())
    }
}
