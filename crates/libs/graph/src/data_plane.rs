//! Checks `spec.dataPlane`, and adds the resources that let the tunnel server serve it.

use kbind_api::templates::data_plane::{self, DataPlane, EXEC, Endpoint, SYNC};
use kbind_api::templates::{TemplateSpec, development};
use kbind_dev::exec::{MAX_OUTPUT_BYTES, MAX_SECONDS};
use serde_json::{Value, json};

use crate::development::{CONTROL_ID, IN_DEVELOPMENT, is_word, parse};
use crate::{FieldError, Settings, platform};

pub const ROOT: &str = "spec.dataPlane";
const MAX_VERBS: usize = 256;

pub fn read(spec: &TemplateSpec) -> Result<DataPlane, FieldError> {
    let plane: DataPlane = parse(spec.data_plane.as_ref(), ROOT)?;
    for (component, verb, endpoint) in plane.all_endpoints() {
        let within = component.map(|name| format!(".components.{name}"));
        let path = format!("{ROOT}{}.endpoints.{verb}", within.unwrap_or_default());
        if !is_word(verb) || !component.is_none_or(is_word) || verb == "components" {
            let problem = "a verb or a component is named with lower-case letters, digits and dashes, and not components";
            return Err(FieldError::new(path, problem));
        }
        check(endpoint, &plane).map_err(|problem| FieldError::new(path, problem))?;
    }
    for (name, component) in &plane.components {
        let Some(exec) = component.exec else {
            continue;
        };
        let endpoints = &component.endpoints;
        let problem =
            if exec.max_timeout_seconds > MAX_SECONDS || exec.max_output_bytes > MAX_OUTPUT_BYTES {
                "a command has at most 120 seconds, and 262144 bytes of output"
            } else if endpoints.contains_key(EXEC) {
                "the component has an endpoint of this name too"
            } else if endpoints.get(SYNC).is_none_or(|it| it.from_status) {
                "needs an endpoint sync, whose Service runs the commands"
            } else {
                continue;
            };
        let path = format!("{ROOT}.components.{name}.exec");
        return Err(FieldError::new(path, problem));
    }
    if plane.verbs().len() > MAX_VERBS {
        let problem = format!("may have at most {MAX_VERBS} verbs");
        return Err(FieldError::new(ROOT, problem));
    }
    Ok(plane)
}

fn check(endpoint: &Endpoint, plane: &DataPlane) -> Result<(), &'static str> {
    let path = &endpoint.upstream_path;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~%:@+=,".contains(c);
    let is_method = |it: &String| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphabetic());
    if endpoint.from_status {
        Ok(())
    } else if endpoint.service_path.is_empty() || endpoint.port.is_empty() {
        Err("needs servicePath and port, or fromStatus: true")
    } else if plane.runtime_namespace_path.is_empty() {
        Err("needs spec.dataPlane.runtimeNamespacePath, such as status.runtimeNamespace")
    } else if !path.chars().all(is_plain) || path.split('/').any(|it| it == "..") {
        Err("upstreamPath must be a path such as /logs, with no query and no ..")
    } else if !endpoint.methods.iter().all(is_method) {
        Err("methods must be HTTP methods, such as GET and POST")
    } else {
        Ok(())
    }
}

/// A sentence for each verb whose `servicePath` no instance's status will have.
pub fn dead_ends(plane: &DataPlane, spec: &TemplateSpec) -> Vec<String> {
    let config = spec.backend_config.as_ref().unwrap_or(&Value::Null);
    let components = spec
        .development
        .as_ref()
        .map_or(&Value::Null, |it| &it["components"]);
    let is_reported = |path: &str| {
        let fields: Vec<_> = path
            .strip_prefix("status.")
            .unwrap_or(path)
            .split('.')
            .collect();
        // An expression may give a whole map.
        let step = |node: &'_ Value, field: &&str| {
            if node.is_string() {
                node.clone()
            } else {
                node[*field].clone()
            }
        };
        matches!(fields[..], ["components", name, "controlServiceRef"] if components.get(name).is_some())
            || !fields
                .iter()
                .fold(config["status"].clone(), |node, field| step(&node, field))
                .is_null()
    };
    let endpoints = plane
        .all_endpoints()
        .filter(|(.., it)| !it.from_status && !is_reported(&it.service_path));
    let sentences = endpoints.map(|(component, verb, it)| {
        format!(
            "The verb {} cannot work: no status has {}.",
            data_plane::term(component, verb),
            it.service_path
        )
    });
    sentences.take(5).collect()
}

/// The verbs that tenants are offered.
pub fn offered(plane: &DataPlane, spec: &TemplateSpec) -> Result<Vec<String>, FieldError> {
    let declared = plane.verbs();
    let Some(chosen) = spec.export.as_ref().and_then(|it| it.verbs.clone()) else {
        return Ok(declared);
    };
    match chosen.iter().find(|verb| !declared.contains(verb)) {
        Some(verb) => Err(FieldError::new(
            "spec.export.verbs",
            format!(
                "{ROOT} has no verb {verb}; it has [{}]",
                declared.join(", ")
            ),
        )),
        None => Ok(chosen),
    }
}

/// A Role and its binding for each Secret that holds a token. The tunnel server can read no other.
pub fn rights(
    plane: &DataPlane,
    spec: &TemplateSpec,
    has_development: bool,
    settings: &Settings,
) -> Vec<Value> {
    let Some(user) = settings.get(platform::TUNNEL_USER) else {
        return Vec::new();
    };
    let mut resources = Vec::new();
    let mut allow = |id: &str, secret: Value, verbs: &[&str], when: &[&str]| {
        let name = format!(
            "kbind:verbs:{}:${{schema.metadata.name}}:{id}",
            spec.instance_crd.resource
        );
        let role = format!("${{kbind{id}Role.metadata.name}}");
        let rbac = "rbac.authorization.k8s.io";
        let version = format!("{rbac}/v1");
        resources.extend([
            json!({"id": format!("kbind{id}Role"), "includeWhen": when, "template": {
                "apiVersion": version, "kind": "Role", "metadata": {"name": name},
                "rules": [{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret], "verbs": verbs}],
            }}),
            json!({"id": format!("kbind{id}Binding"), "template": {
                "apiVersion": version, "kind": "RoleBinding", "metadata": {"name": role},
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": role},
                "subjects": [{"apiGroup": rbac, "kind": "User", "name": user}],
            }}),
        ]);
    };
    if has_development && !plane.verbs().is_empty() {
        // It records each call in an annotation. The token itself is immutable.
        let secret = format!("${{{CONTROL_ID}.metadata.name}}");
        allow("Control", secret.into(), &["get", "patch"], &[]);
    }
    let status = spec
        .backend_config
        .as_ref()
        .map_or(&Value::Null, |it| &it["status"]);
    let own = data_plane::at(status, &plane.token_secret_path);
    let name = own.get("name").unwrap_or(own);
    if name.is_string() {
        let in_production = IN_DEVELOPMENT.replace("==", "!=");
        let is_replaced = has_development
            && plane
                .token_secret_path
                .ends_with(development::CONTROL_SECRET);
        let when = Vec::from_iter(is_replaced.then_some(&*in_production));
        allow("Token", name.clone(), &["get"], &when);
    }
    resources
}
