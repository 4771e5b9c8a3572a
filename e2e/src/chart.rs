//! The Helm charts, rendered and installed without their pods.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::{Cluster, Run, documents, machine::repository};

/// Where both charts are installed.
pub const NAMESPACE: &str = "kbind";

/// Helm with an empty kubeconfig, for a command that needs no cluster.
pub fn helm() -> Run {
    Run::new("helm").env("KUBECONFIG", "/dev/null")
}

/// `helm template` of `charts/<chart>`, or of the chart at an absolute path, with these values.
pub fn template(chart: &str, values: &Value) -> Run {
    helm()
        .args([
            "template",
            "kbind",
            "--namespace",
            NAMESPACE,
            "--kube-version=1.30.0",
            "--values=-",
        ])
        .arg(repository().join("charts").join(chart))
        .stdin(values.to_string())
}

/// The objects that a chart makes of these values.
pub async fn render(chart: &str, values: &Value) -> Result<Vec<Value>> {
    documents(&template(chart, values).ok().await?)
}

impl Cluster {
    /// Installs the provider's CRDs, accounts, RBAC and admission policy. `values` may be `json!({})`.
    pub async fn install_provider(&self, mut values: Value) -> Result<()> {
        let required = [
            ("externalURL", json!("http://127.0.0.1:8080")),
            ("externalAddress", json!(self.server())),
            ("kubernetesAuth", json!(true)),
            (
                "kubernetesAuthSubjects",
                json!([{"kind": "Group", "name": "system:authenticated"}]),
            ),
        ];
        for (name, value) in required {
            if values[name].is_null() {
                values[name] = value;
            }
        }
        self.install("provider", values, kbind_api::crds::provider())
            .await?;
        self.publish_ca().await
    }

    /// The test clusters leave out the controller that would put their CA into every namespace.
    pub async fn publish_ca(&self) -> Result<()> {
        let metadata = json!({"namespace": NAMESPACE, "name": "kube-root-ca.crt"});
        let data = json!({"ca.crt": self.ca_pem()});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.apply(&map).await.map(drop)
    }

    /// Installs the konnector's CRDs, account and RBAC. `values` may be `json!({})`.
    pub async fn install_konnector(&self, values: Value) -> Result<()> {
        self.install("konnector", values, kbind_api::crds::consumer())
            .await
    }

    async fn install(
        &self,
        chart: &str,
        mut values: Value,
        mut crds: Vec<CustomResourceDefinition>,
    ) -> Result<()> {
        // The CRDs come from the types, so they are current even before hack/generate has run.
        values["installCRDs"] = false.into();
        if values["secretgen"]["enabled"] == true {
            crds.extend(kbind_api::crds::secretgen());
        }
        if values["packages"]["enabled"] == true {
            crds.extend(kbind_api::crds::packages());
        }
        if values["contracts"]["enabled"] == true {
            crds.extend(kbind_api::crds::contracts());
        }
        if values["templates"]["enabled"] == true {
            crds.extend(kbind_api::crds::templates());
        }
        let crds = crds
            .iter()
            .map(async |crd| self.apply(&serde_json::to_value(crd)?).await);
        let (objects, ..) = tokio::try_join!(
            render(chart, &values),
            try_join_all(crds),
            self.namespace(NAMESPACE)
        )?;
        for object in objects
            .iter()
            .filter(|object| object["kind"] != "Deployment")
        {
            self.apply(object).await?;
        }
        Ok(())
    }
}
