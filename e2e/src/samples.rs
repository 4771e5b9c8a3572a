//! The manifests that tests apply. Each has the least that is valid, and takes a `spec` to merge in.

use serde_json::{Value, json};

use crate::{
    chart::NAMESPACE,
    values::{merged, text},
};

/// A schema that takes any object.
pub fn open() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A served storage version of a CRD with this schema, and no subresource.
pub fn bare_version(name: &str, schema: &Value) -> Value {
    json!({"name": name, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}})
}

/// A served storage version with this schema for `spec`, and a status subresource that takes anything.
pub fn version(name: &str, spec: &Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": open()}});
    merged(
        bare_version(name, &schema),
        json!({"subresources": {"status": {}}}),
    )
}

/// A namespaced CRD whose version `v1` takes anything. Its plural is the kind with an `s`.
pub fn crd(group: &str, kind: &str, spec: Value) -> Value {
    let names = json!({"kind": kind, "plural": format!("{}s", kind.to_lowercase())});
    let plain = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version("v1", &open())]});
    let spec = merged(plain, spec);
    let name = format!("{}.{group}", text(&spec["names"]["plural"]));
    manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &name,
        spec,
    )
}

/// A CRD with the label that offers it to consumers.
pub fn exported(mut crd: Value) -> Value {
    crd["metadata"]["labels"]["core.kbind.io/exported"] = "true".into();
    crd
}

/// An Export of one API.
pub fn export(name: &str, title: &str, api: &str, spec: Value) -> Value {
    let spec = merged(json!({"title": title, "apis": [{"name": api}]}), spec);
    manifest("catalog.kbind.io/v1alpha1", "Export", name, spec)
}

/// A Grant as an admin would write it. `spec` has at least its `apis`.
pub fn grant(name: &str, subject: &str, export: &str, spec: Value) -> Value {
    let spec = merged(
        json!({"identity": {"subject": subject}, "exportName": export}),
        spec,
    );
    manifest("iam.kbind.io/v1alpha1", "Grant", name, spec)
}

/// An empty Secret.
pub fn secret(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}})
}

/// The Secret that the [`connection`] of this name reads.
pub fn kubeconfig_secret(name: &str, kubeconfig: &str) -> Value {
    merged(
        secret(NAMESPACE, name),
        json!({"stringData": {"kubeconfig": kubeconfig}}),
    )
}

pub fn connection(name: &str, spec: Value) -> Value {
    let plain = json!({"kubeconfigSecretRef": {"namespace": NAMESPACE, "name": name}});
    manifest(
        "core.kbind.io/v1alpha1",
        "Connection",
        name,
        merged(plain, spec),
    )
}

/// A Connection for a konnector that was started with `--watch-label-selector=test=<name>`.
pub fn labelled_connection(name: &str, spec: Value) -> Value {
    merged(
        connection(name, spec),
        json!({"metadata": {"labels": {"test": name}}}),
    )
}

/// A ClusterBinding through the [`connection`] of this name. `spec` has at least its `apis`.
pub fn cluster_binding(name: &str, spec: Value) -> Value {
    let spec = merged(json!({"connectionRef": {"name": name}}), spec);
    manifest("core.kbind.io/v1alpha1", "ClusterBinding", name, spec)
}

/// An order to secretgen for a Secret of this name.
pub fn password(name: &str) -> Value {
    manifest("secretgen.k14s.io/v1alpha1", "Password", name, json!({}))
}

fn manifest(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let mut manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    manifest["spec"] = spec;
    manifest
}
