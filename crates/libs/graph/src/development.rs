//! Checks `spec.development`, and says what it adds to a graph.
//!
//! The additions are resources like any other, which only an instance in development mode includes.
//! Such an instance also gets another manifest for each component's Deployment, which [`pod`] completes.

pub mod pod;

use kbind_api::templates::TemplateSpec;
use kbind_api::templates::development::{CONTROL_SECRET, Component, Development};
use kbind_dev::{CONTROL_PORT, EXEC_PORT};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{FieldError, platform};

pub const ROOT: &str = "spec.development";
/// The id of the Secret whose token the service fills in.
pub const CONTROL_ID: &str = "kbindControl";
pub const IN_DEVELOPMENT: &str = r#"${schema.spec.farosMode == "development"}"#;
const MAX_SECONDS: u32 = 7 * 24 * 3600;
const MAX_COMPONENTS: usize = 16;

/// What development mode adds to a graph, written as a Template would write it.
#[derive(Default)]
pub struct Additions {
    pub resources: Vec<Value>,
    /// Each Deployment as it is in development, with its component.
    pub workloads: Vec<(Value, Component)>,
    pub status: Value,
}

/// Reads a part of a Template that its CRD does not check.
pub fn parse<T: DeserializeOwned + Default>(
    json: Option<&Value>,
    root: &str,
) -> Result<T, FieldError> {
    json.map_or_else(
        || Ok(T::default()),
        |json| {
            serde_path_to_error::deserialize(json).map_err(|error| {
                FieldError::new(
                    format!("{root}.{}", error.path()),
                    error.inner().to_string(),
                )
            })
        },
    )
}

pub fn is_word(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.len() <= 63
        && name
            .chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// An empty block declares nothing.
pub fn read(spec: &TemplateSpec) -> Result<Option<Development>, FieldError> {
    let Some(json) = spec.development.as_ref().filter(|it| **it != json!({})) else {
        return Ok(None);
    };
    let development: Development = parse(Some(json), ROOT)?;
    let fault = |path: &str, problem: &str| Err(FieldError::new(format!("{ROOT}{path}"), problem));
    if spec.backend != "kro" {
        return fault("", "needs backend: kro");
    }
    if !(1..=MAX_COMPONENTS).contains(&development.components.len()) {
        return fault(".components", "must have 1 to 16 components");
    }
    if development
        .idle_timeout_seconds
        .max(development.max_lifetime_seconds)
        > MAX_SECONDS
    {
        return fault(
            "",
            "idleTimeoutSeconds and maxLifetimeSeconds may be at most 604800",
        );
    }
    for (name, component) in &development.components {
        let at = |field: &str| format!(".components.{name}{field}");
        let is_plain = |path: &str| path.split('/').all(|it| !matches!(it, "" | "." | ".."));
        let (folder, dir) = (component.folder(name), component.working_dir());
        if !is_word(name) {
            return fault(
                &at(""),
                "a component is named with lower-case letters, digits and dashes",
            );
        } else if folder != "." && !is_plain(folder) {
            return fault(
                &at(".workspacePath"),
                "must be a folder within the project, or . for all of it",
            );
        } else if !dir.strip_prefix('/').is_some_and(is_plain) || dir.starts_with("/faros") {
            return fault(
                &at(".workingDir"),
                "must be an absolute path outside /faros, such as /workspace",
            );
        } else if component.start_command.trim().is_empty() || component.dev_image.is_empty() {
            return fault(&at(""), "needs a devImage and a startCommand");
        } else if component.dev_image.replace("${faros.", "").contains("${") {
            return fault(
                &at(".devImage"),
                "is the provider's choice, as in ${faros.devImage.node}, and takes no expression",
            );
        }
        for (index, rule) in component.reload.rules.iter().enumerate() {
            if let Err(problem) = rule.check() {
                return fault(&at(&format!(".reload.rules[{index}]")), &problem);
            }
        }
    }
    Ok(Some(development))
}

/// `my-api` as `MyApi`.
fn capitalised(name: &str) -> String {
    let capitalise = |word: &str| {
        let (first, rest) = word.split_at(word.len().min(1));
        first.to_uppercase() + rest
    };
    name.split('-').map(capitalise).collect()
}

/// The resource of the graph that is the component's workload.
fn workload<'a>(name: &str, spec: &'a TemplateSpec) -> Result<&'a Value, String> {
    let id = name[..1].to_owned() + &capitalised(name)[1..];
    let ids = [format!("{id}Deployment"), id];
    let resources = spec
        .backend_config
        .as_ref()
        .and_then(|it| it["resources"].as_array());
    let found = resources
        .into_iter()
        .flatten()
        .find(|it| ids.iter().any(|id| it["id"] == *id) && it["template"]["kind"] == "Deployment");
    let found = found.ok_or(format!(
        "the graph has no Deployment with the id {} or {}",
        ids[1], ids[0]
    ))?;
    let containers = found["template"]["spec"]["template"]["spec"]["containers"].as_array();
    if found.get("forEach").is_some()
        || !matches!(containers.map(Vec::as_slice), Some([Value::Object(_)]))
    {
        return Err("its Deployment must have exactly one container, and no forEach".to_owned());
    }
    Ok(found)
}

pub fn additions(development: &Development, spec: &TemplateSpec) -> Result<Additions, FieldError> {
    let instance = if spec.schema["properties"]["name"]["type"] == "string" {
        "${has(schema.spec.name) ? schema.spec.name : schema.metadata.name}"
    } else {
        "${schema.metadata.name}"
    };
    let reference = |id: &str| json!({"name": format!("${{{id}.metadata.name}}"), "namespace": "${schema.metadata.namespace}"});
    let mut all = Additions {
        resources: vec![json!({
            "id": CONTROL_ID, "includeWhen": [IN_DEVELOPMENT], "disposable": true,
            "template": {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("{instance}-dev-control")}, "immutable": true},
        })],
        status: json!({CONTROL_SECRET: reference(CONTROL_ID)}),
        ..Additions::default()
    };
    // A label that changes replaces the pod, so it is there only for a graph that selects by it.
    let selects_by_phase = json!(spec.backend_config)
        .to_string()
        .contains(pod::PHASE_LABEL);
    for (name, component) in &development.components {
        let written = workload(name, spec)
            .map_err(|problem| FieldError::new(format!("{ROOT}.components.{name}"), problem))?;
        let conditions = written["includeWhen"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned();
        let when: Vec<_> = [IN_DEVELOPMENT.into()]
            .into_iter()
            .chain(conditions)
            .collect();
        let mut add = |role: &str, kind: &str, suffix: &str, spec: Value| {
            let id = format!("kbind{}{role}", capitalised(name));
            let metadata = json!({"name": format!("{instance}-dev-{name}{suffix}")});
            all.resources.push(json!({
                "id": id, "includeWhen": when, "disposable": role != "Workspace",
                "template": {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec},
            }));
            reference(&id)
        };
        let mut claim = |role, suffix, size| {
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
            add(role, "PersistentVolumeClaim", suffix, spec)["name"].take()
        };
        let deployment = &written["template"]["spec"];
        let container = &deployment["template"]["spec"]["containers"][0];
        let needs_claim = pod::mount_at(container, component.working_dir()).is_none();
        let inputs = json!({
            "image": component.dev_image,
            "agentImage": format!("${{faros.{}}}", platform::DEV_AGENT_IMAGE),
            "secret": reference(CONTROL_ID)["name"],
            "secretUid": format!("${{{CONTROL_ID}.metadata.uid}}"),
            "workspace": needs_claim.then(|| claim("Workspace", "", "${faros.devWorkspaceSize}")),
            "state": claim("State", "-platform-state", "1Gi"),
            "phase": selects_by_phase.then_some("${schema.spec.farosNetworkPhase}"),
        });
        let port = |name, port| json!({"name": name, "port": port, "targetPort": port});
        let selector = deployment["selector"].get("matchLabels");
        let service = json!({
            "selector": selector.unwrap_or(&deployment["template"]["metadata"]["labels"]),
            "ports": [port("control", CONTROL_PORT), port("exec", EXEC_PORT)],
            "publishNotReadyAddresses": true,
        });
        all.status["components"][name]["controlServiceRef"] =
            add("Service", "Service", "-control", service);
        all.workloads
            .push((pod::stripped(written, inputs), component.clone()));
    }
    Ok(all)
}
